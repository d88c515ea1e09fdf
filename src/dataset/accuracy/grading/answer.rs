//! Grades a statement against answers that are numbers, mathematics or words.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use super::plain_numbers::plain_number;
use super::quantity::Quantity;
use super::statement::{MAX_STATEMENT_BYTES, Source, Statement};
use super::{Grade, notation, pattern, prose, start_of};

/// A longer number loses digits in floating point.
const MAX_EXACT_DIGITS: usize = 15;

static DECIMAL_COMMA: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(-?[0-9]+),([0-9]{1,2}%?)$"));
static BOLD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\*\*([^*]+)\*\*"));

/// One right answer.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Answer {
    text: String,
    pub plain_number: Option<f64>,
}

impl Answer {
    pub fn new(text: &str) -> Self {
        let text = text.trim();
        let plain_number = plain_number(text);
        let is_long_integer = text.len() > MAX_EXACT_DIGITS && !text.contains(['.', '/']);
        let text = match plain_number {
            Some(number) if !is_long_integer => number.to_string(),
            _ => text.to_owned(),
        };
        Self { text, plain_number }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.plain_number {
            Some(number) => write!(formatter, "{number}"),
            None => formatter.write_str(&self.text),
        }
    }
}

pub(super) fn grade(statement: &Statement, answers: &[Answer]) -> Grade {
    let mut first_reading = Grade::UNREADABLE;
    for answer in answers {
        let grade = grade_against(statement, &answer.text);
        if grade.is_right {
            return grade;
        }
        if first_reading.given.is_none() {
            first_reading = grade;
        }
    }
    first_reading
}

fn grade_against(statement: &Statement, answer: &str) -> Grade {
    let text = notation::plain(&statement.text);
    let is_opening = statement.source == Source::Opening;
    let answer = start_of(answer, MAX_STATEMENT_BYTES);
    let plain_answer = notation::plain(answer);
    let Some(expected) = as_mathematics(answer) else {
        let is_yes_or_no = |text: &str| prose::opening_yes_or_no(text).is_some();
        if is_opening && !(is_yes_or_no(&plain_answer) && is_yes_or_no(&text)) {
            return Grade::UNREADABLE;
        }
        return grade_words(text, &plain_answer);
    };
    if is_opening && plain_number(&text).is_none() {
        return Grade::UNREADABLE;
    }
    let Some(given) = quantity(statement, &text) else {
        return Grade::UNREADABLE;
    };
    let with_point = Quantity::alone(&DECIMAL_COMMA.replace(&given.text, "$1.$2"))
        .filter(|other| other.text != given.text);
    let is_right = text == plain_answer
        || given.equals(&expected)
        || with_point.is_some_and(|given| given.equals(&expected));
    Grade { given: Some(given.text), is_right }
}

/// A lone letter is a word here, although it could be read as a variable.
fn as_mathematics(answer: &str) -> Option<Quantity> {
    let formula = notation::plain(&format!("${answer}$"));
    let has_symbols = formula.contains(|letter: char| !letter.is_alphabetic() && !" ()".contains(letter));
    let quantity = Quantity::alone(&formula)?;
    let was_number_words = quantity.text != formula;
    (has_symbols || was_number_words).then_some(quantity)
}

fn grade_words(text: String, answer: &str) -> Grade {
    // Comparing them as written serves answers that are nothing but punctuation.
    let is_right = !text.is_empty() && text == answer || prose::says(&text, answer);
    let is_readable = is_right || text.contains(char::is_alphanumeric) && !prose::is_refusal(&text);
    Grade { given: is_readable.then_some(text), is_right }
}

/// `text` is the statement in plain notation.
fn quantity(statement: &Statement, text: &str) -> Option<Quantity> {
    let is_closing = statement.source == Source::Closing;
    let clause = prose::without_remarks(text);
    if prose::is_refusal(&clause) {
        return None;
    }
    let whole = if is_closing { Quantity::last_in(&clause) } else { Quantity::stated_in(&clause) }?;
    // In a sentence with several numbers, the only one in bold is the answer.
    let bold: Vec<_> = BOLD
        .captures_iter(&statement.text)
        .filter_map(|bold| Quantity::alone(&notation::plain(&bold[1])))
        .collect();
    let is_sentence =
        clause.starts_with(char::is_alphabetic) && !clause.contains(" or ") && !clause.contains("not ");
    match <[Quantity; 1]>::try_from(bold) {
        Ok([only]) if is_sentence && clause.contains(&only.text) && !whole.text.starts_with(&only.text) => {
            Some(only)
        }
        _ => Some(whole),
    }
}
