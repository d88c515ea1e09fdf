//! Grades a statement against answers that are numbers, mathematics or words.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use super::plain_numbers::plain_number;
use super::quantity::Quantity;
use super::statement::{MAX_STATEMENT_BYTES, Source, Statement};
use super::{Grade, notation, pattern, prose, start_of, working};

/// A longer number loses digits in floating point.
const MAX_EXACT_DIGITS: usize = 15;

static DECIMAL_COMMA: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(-?[0-9]+),([0-9]{1,2}%?)$"));
static CLOSING_BOLD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\*\*([^*]+)\*\*[.!]?\s*$"));
/// In a right answer, the letter of `2k` or `3s` may be a variable.
static TERM: LazyLock<Regex> = LazyLock::new(|| pattern(r"^-?[0-9.]+([a-z])$"));
static IN_BASE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([0-9]+)_\{?[0-9]{1,2}\}?$"));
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
            Some(number) if text.starts_with('$') && !text.ends_with('$') => format!("${number}"),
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

pub(super) fn grade(statement: &Statement, answers: &[Answer]) -> Option<Grade> {
    let mut first_reading = None;
    for grade in answers.iter().filter_map(|answer| grade_against(statement, &answer.text)) {
        if grade.is_right {
            return Some(grade);
        }
        first_reading.get_or_insert(grade);
    }
    first_reading
}

fn grade_against(statement: &Statement, answer: &str) -> Option<Grade> {
    let text = notation::plain(&statement.text);
    let is_opening = statement.source == Source::Opening;
    let answer = start_of(answer, MAX_STATEMENT_BYTES);
    let plain_answer = notation::plain(answer);
    let Some(expected) = as_mathematics(answer) else {
        let is_yes_or_no = |text: &str| prose::opening_yes_or_no(text).is_some();
        if is_opening && !(is_yes_or_no(&plain_answer) && is_yes_or_no(&text)) {
            return None;
        }
        return grade_words(statement, text, &plain_answer);
    };
    if is_opening && plain_number(&text).is_none() {
        return None;
    }
    let mut given = quantity(statement, &text)?;
    if let Some(step) = working::last_step(statement) {
        let Some(result) = working::result(given, &step) else {
            return Some(Grade::UNREADABLE);
        };
        given = result;
    }
    let given = given.noting_dollar_sign(&statement.text);
    let is_right =
        text == plain_answer || is_same(&given, &expected.noting_dollar_sign(answer), &plain_answer);
    if given.is_unclear && !is_right {
        return Some(Grade::UNREADABLE);
    }
    Some(Grade { given: Some(given.text), is_right })
}

/// `answer` is the whole of `expected`, in plain notation.
fn is_same(given: &Quantity, expected: &Quantity, answer: &str) -> bool {
    if TERM.captures(answer).is_some_and(|term| given.unit.is_none() && !given.text.contains(&term[1])) {
        return false;
    }
    let with_point = Quantity::alone(&DECIMAL_COMMA.replace(&given.text, "$1.$2"))
        .filter(|other| other.text != given.text);
    given.equals(expected) || with_point.is_some_and(|given| given.equals(expected))
}

/// A lone letter is a word here, although it could be read as a variable.
fn as_mathematics(answer: &str) -> Option<Quantity> {
    let formula = notation::plain(&format!("${answer}$"));
    let has_symbols = formula.contains(|letter: char| !letter.is_alphabetic() && !" ()".contains(letter));
    let quantity = Quantity::alone(&formula)?;
    let was_number_words = quantity.text != formula;
    (has_symbols || was_number_words).then_some(quantity)
}

fn grade_words(statement: &Statement, text: String, answer: &str) -> Option<Grade> {
    let names_one_thing = !prose::has_doubt(&text) && !text.contains(',') && !text.contains(" and ");
    let bold = CLOSING_BOLD.captures(&statement.text).filter(|_| names_one_thing);
    let is_in_bold = bold.is_some_and(|bold| prose::says(&notation::plain(&bold[1]), answer));
    // The question names the base, so a reply may leave it out.
    let lacks_only_base = IN_BASE.captures(answer).is_some_and(|number| prose::says(&text, &number[1]));
    // Comparing them as written serves answers that are nothing but punctuation.
    let is_right =
        !text.is_empty() && text == answer || prose::says(&text, answer) || is_in_bold || lacks_only_base;
    let is_readable = is_right || text.contains(char::is_alphanumeric) && !prose::is_refusal(&text);
    is_readable.then_some(Grade { given: Some(text), is_right })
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
