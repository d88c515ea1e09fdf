//! Finds the final answer of a reply, and compares the whole of it with the right one, as a value.
//!
//! A reply is untrusted and may be megabytes long. It is scanned a fixed number of times, and only a few
//! statements of bounded length are parsed.

mod afterthought;
mod answer;
mod choice;
mod dates;
mod expression;
mod notation;
mod number_words;
mod plain_numbers;
mod prose;
mod quantity;
mod reply;
mod runs;
mod statement;
#[cfg(test)]
mod tests;
mod tokens;
mod units;
mod value;
mod working;

use std::fmt;

use regex::Regex;

use self::answer::Answer;
use self::plain_numbers::numbers;
pub(crate) use self::reply::without_reasoning;
use self::statement::{Source, Statement};

/// What precedes the answer in GSM8K's solutions.
pub(crate) const GSM8K_PREFIX: &str = "####";
const MAX_GIVEN_BYTES: usize = 4096;

/// The right answer to a question.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expected(Kind);

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    AnyOf(Vec<Answer>),
    Choice { index: usize, choices: Vec<String> },
}

#[derive(Debug)]
pub(crate) struct Grade {
    /// `None` if no answer can be read in the reply.
    pub given: Option<String>,
    pub is_right: bool,
}

impl Grade {
    const UNREADABLE: Self = Self { given: None, is_right: false };
}

impl fmt::Display for Expected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::AnyOf(answers) => answers.first().map_or(Ok(()), |first| first.fmt(formatter)),
            Kind::Choice { index, .. } => write!(formatter, "{}", choice::letter(*index)),
        }
    }
}

impl Expected {
    pub(crate) fn number(value: f64) -> Self {
        Self(Kind::AnyOf(vec![Answer::new(&value.to_string())]))
    }

    /// Each answer may be a number, mathematics or words. The first decides the instruction.
    pub(crate) fn any_of(answers: &[String]) -> Self {
        Self(Kind::AnyOf(answers.iter().map(|answer| Answer::new(answer)).collect()))
    }

    /// `choices` are 2 to 26, lettered from A.
    pub(crate) fn choice(index: usize, choices: Vec<String>) -> Self {
        Self(Kind::Choice { index, choices })
    }

    pub(crate) fn instruction(&self) -> &'static str {
        if matches!(self.0, Kind::Choice { .. }) {
            "Work it out, and end with a line that has \"Answer:\" and only the letter of your choice."
        } else if self.plain_number().is_some() {
            "Work it out, and end with a line that has \"Answer:\" and only the number."
        } else {
            "End with a line that has \"Answer:\" and only the answer."
        }
    }

    pub(crate) fn grade(&self, reply: &str) -> Grade {
        for statement in statement::candidates(reply::own_turn(reply)) {
            if let Some(grade) = self.grade_statement(&statement) {
                let given = grade.given.map(|given| start_of(&given, MAX_GIVEN_BYTES).to_owned());
                return Grade { given, ..grade };
            }
            // "Answer: I cannot tell" withdraws whatever came before it.
            if statement.source == Source::LastLabel {
                break;
            }
        }
        Grade::UNREADABLE
    }

    /// Whether the number is anywhere in the text, which is all that a smoke check asks.
    pub(crate) fn is_mentioned_in(&self, text: &str) -> bool {
        self.plain_number().is_some_and(|expected| numbers(text).any(|number| number == expected))
    }

    fn plain_number(&self) -> Option<f64> {
        match &self.0 {
            Kind::AnyOf(answers) => answers.first()?.plain_number,
            Kind::Choice { .. } => None,
        }
    }

    /// `None` if it holds no answer, and unreadable if it is unclear which answer it holds.
    fn grade_statement(&self, statement: &Statement) -> Option<Grade> {
        match &self.0 {
            Kind::AnyOf(answers) => answer::grade(statement, answers),
            Kind::Choice { index, choices } => choice::grade(statement, *index, choices),
        }
    }
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are constants, which the tests compile")
}

fn start_of(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

fn end_of(text: &str, max_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
}

/// Whether `word` is in `list`, whose words are separated by spaces.
fn is_one_of(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}
