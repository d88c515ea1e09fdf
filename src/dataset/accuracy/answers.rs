//! A row's right answer, as the file writes it.

use serde_json::Value;

use super::Expected;
use super::grading::GSM8K_PREFIX;
use crate::dataset::choices::{Choices, LETTERS};
use crate::dataset::fields::{PYTHON_LIST, RowFields, unquoted};
use crate::dataset::skipped::SkipReason;

const ANSWER_NAMES: &[&str] = &[
    "answer",
    "answer_key",
    "answer_index",
    "target",
    "expected",
    "label",
    "answers",
    "correct_answer",
    "final_answer",
    "ground_truth",
    "correct",
];
/// What spreadsheets and pandas write in place of a value.
const MISSING_VALUES: [&str; 11] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "NaN", "nan", "N/A", "n/a"];
const NO_ANSWER: SkipReason = "no answer, target or label";

pub(super) enum RowAnswer {
    /// Any one of these is right. Never empty.
    Open(Vec<String>),
    /// GSM8K's: the steps, and then the result.
    Worked {
        steps: String,
        result: String,
    },
    Choice {
        choices: Choices,
        named: String,
        is_json_number: bool,
    },
}

impl RowAnswer {
    pub fn take(row: &RowFields<'_>, choices: Option<Choices>) -> Result<Self, SkipReason> {
        let field = row.take(ANSWER_NAMES).ok_or(NO_ANSWER)?;
        let lists_alternatives = field.name.eq_ignore_ascii_case("answers");
        let value = if lists_alternatives {
            if field.is_python_list() {
                return Err(PYTHON_LIST);
            }
            field.parsed_structure().or_else(|| field.value())
        } else {
            // Under any other name, a string such as `[1, 2]` is the answer itself.
            field.value()
        };
        let value = value.ok_or(NO_ANSWER)?;
        if !lists_alternatives && value.as_array().is_some_and(|items| items.len() > 1) {
            return Err(
                "a list as its answer; write it as text, or name the field answers if any one is right",
            );
        }
        let is_json_number = value.is_number();
        let mut texts = alternatives(value);
        texts.retain(|text| {
            !text.is_empty() && (choices.is_some() || !MISSING_VALUES.contains(&text.as_str()))
        });
        match (choices, texts.as_slice()) {
            (_, []) => Err(NO_ANSWER),
            (Some(choices), [named]) => Ok(Self::Choice { choices, named: named.clone(), is_json_number }),
            (Some(_), _) => Err("several right choices"),
            (None, [only]) if let Some((steps, result)) = only.rsplit_once(GSM8K_PREFIX) => {
                Ok(Self::Worked { steps: without_calculator_notes(steps), result: result.trim().to_owned() })
            }
            (None, _) => Ok(Self::Open(texts)),
        }
    }

    pub fn take_steps(&mut self) -> Option<String> {
        match self {
            Self::Worked { steps, .. } => Some(std::mem::take(steps)),
            Self::Open(_) | Self::Choice { .. } => None,
        }
    }

    /// What tells it from any other answer.
    pub fn identity(&self, first_place: usize) -> String {
        match self {
            Self::Open(answers) => answers.join("\0"),
            Self::Worked { result, .. } => result.clone(),
            Self::Choice { choices, named, is_json_number } => {
                choice_index(named, *is_json_number, choices, first_place).unwrap_or_default().to_string()
            }
        }
    }

    /// `first_place` is the number by which the file means a question's first choice.
    pub fn into_expected(self, first_place: usize) -> Result<Expected, SkipReason> {
        match self {
            Self::Open(answers) => Ok(Expected::any_of(&answers)),
            Self::Worked { result, .. } if result.is_empty() => Err(NO_ANSWER),
            Self::Worked { result, .. } => Ok(Expected::any_of(&[result])),
            Self::Choice { choices, named, is_json_number } => {
                let index = choice_index(&named, is_json_number, &choices, first_place)?;
                Ok(Expected::choice(index, choices.texts))
            }
        }
    }
}

/// From a text, a list, SQuAD's `{"text": [...]}` or TriviaQA's `{"value": ..., "aliases": [...]}`.
fn alternatives(value: Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.into_iter().flat_map(alternatives).collect(),
        Value::Object(mut fields) => ["value", "text", "aliases"]
            .iter()
            .filter_map(|key| fields.remove(*key))
            .flat_map(alternatives)
            .collect(),
        scalar => vec![unquoted(scalar).trim().to_owned()],
    }
}

/// The choice that `named` means by its label, its letter, its place or its text.
fn choice_index(
    named: &str,
    is_json_number: bool,
    choices: &Choices,
    first_place: usize,
) -> Result<usize, SkipReason> {
    let is_a_choice = |index: &usize| *index < choices.texts.len();
    let by_label = choices.labels.iter().position(|label| label == named);
    if let Some(index) = choices.right.or(by_label).or(letter_index(named)).filter(is_a_choice) {
        return Ok(index);
    }
    let by_place = place(named).and_then(|place| place.checked_sub(first_place)).filter(is_a_choice);
    match (by_place, by_text(named, choices)) {
        // A string of digits can be a place or a choice's text. A JSON number is a place.
        (Some(index), Some(other)) if index != other && !is_json_number => {
            Err("an answer that is one choice's text and another's place; give its letter")
        }
        (Some(index), _) | (None, Some(index)) => Ok(index),
        (None, None) if first_place == 0 && place(named) == Some(choices.texts.len()) => Err(
            "an answer that is one past the last choice; if the file counts from 1, pass --first-choice 1",
        ),
        (None, None) => Err("an answer that is none of the choices"),
    }
}

/// A table with a missing value has its whole numbers written as `2.0`.
fn place(named: &str) -> Option<usize> {
    named.trim_end_matches(".0").parse().ok()
}

fn by_text(named: &str, choices: &Choices) -> Option<usize> {
    choices.texts.iter().position(|text| text.trim() == named)
}

/// 1 for `B`, `b` or `(B).`
fn letter_index(answer: &str) -> Option<usize> {
    let letter = answer.trim_matches(['(', ')', '.']).to_uppercase();
    if letter.len() == 1 { LETTERS.find(&letter) } else { None }
}

/// GSM8K has `<<48/2=24>>` before each result.
fn without_calculator_notes(steps: &str) -> String {
    let kept = steps.split("<<").map(|part| part.split_once(">>").map_or(part, |(_, rest)| rest));
    kept.collect::<String>().trim().to_owned()
}
