//! The choices of a multiple-choice question, in the ways that datasets list them.

use serde_json::Value;

use super::fields::{RowFields, same_letters, unquoted};
use super::skipped::SkipReason;
use crate::base::digest;

pub(super) const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
pub(super) const LIST_NAMES: &[&str] = &["options", "choices"];
/// What comes before the letter in the name of each choice's column.
const COLUMN_PREFIXES: [&str; 3] = ["", "choice_", "option_"];
const NO_LIST: SkipReason = "choices that are no JSON list of texts";

#[derive(Debug, Default)]
pub(super) struct Choices {
    /// From 2 to 26.
    pub texts: Vec<String>,
    /// What the row calls each, if it names them.
    pub labels: Vec<String>,
    /// Known where the row keeps the right one apart.
    pub right: Option<usize>,
}

impl Choices {
    /// `None` for an open question. Their fields count as used.
    pub fn take(row: &RowFields<'_>) -> Result<Option<Self>, SkipReason> {
        let Some(field) = row.first(LIST_NAMES) else {
            return Ok(in_columns(row).or_else(|| right_and_wrong(row)));
        };
        let mut choices = listed(field.parsed_structure().ok_or(NO_LIST)?).ok_or(NO_LIST)?;
        match choices.texts.len() {
            0 => return Ok(None),
            1 => return Err("only one choice"),
            count if count > LETTERS.len() => return Err("over 26 choices"),
            _ => {}
        }
        choices.remove_own_letters();
        field.mark_used();
        Ok(Some(choices))
    }

    /// A line for each, such as `B. Paris`.
    pub fn lettered(&self) -> String {
        let lines = LETTERS.chars().zip(&self.texts).map(|(letter, text)| format!("{letter}. {text}"));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// AQuA's choices are like `A)21`.
    fn remove_own_letters(&mut self) {
        let bare = |(letter, text): (char, &String)| {
            let rest = text.trim_start_matches('(').strip_prefix(letter)?;
            let rest = rest.strip_prefix(')').or(rest.strip_prefix(". ")).or(rest.strip_prefix(": "))?;
            Some(rest.trim().to_owned())
        };
        if let Some(texts) = LETTERS.chars().zip(&self.texts).map(bare).collect() {
            self.texts = texts;
        }
    }
}

/// Whether a template has already put the choices into the prompt.
pub(super) fn are_used(row: &RowFields<'_>) -> bool {
    let first_columns = COLUMN_PREFIXES.map(|prefix| format!("{prefix}A"));
    let names = LIST_NAMES.iter().copied().chain(first_columns.iter().map(String::as_str));
    names.filter_map(|name| row.named(name)).any(|field| field.is_used())
}

fn listed(value: Value) -> Option<Choices> {
    let texts_of = |list: &Value| list.as_array()?.iter().map(scalar_text).collect::<Option<Vec<_>>>();
    let (labels, texts) = match &value {
        Value::Array(items) if items.first().is_some_and(Value::is_object) => {
            let pair = |item: &Value| Some((scalar_text(&item["label"])?, scalar_text(&item["text"])?));
            items.iter().map(pair).collect::<Option<_>>()?
        }
        Value::Object(lists) if lists.contains_key("text") => {
            (texts_of(&value["label"]).unwrap_or_default(), texts_of(&value["text"])?)
        }
        Value::Object(by_letter) => {
            let letters = LETTERS.chars().take(by_letter.len()).map(String::from);
            let text =
                |letter: String| scalar_text(by_letter.iter().find(|(key, _)| same_letters(key, &letter))?.1);
            (Vec::new(), letters.map(text).collect::<Option<_>>()?)
        }
        list => (Vec::new(), texts_of(list)?),
    };
    Some(Choices { texts, labels, right: None })
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::Null | Value::Array(_) | Value::Object(_) => None,
        scalar => Some(unquoted(scalar.clone())),
    }
}

fn in_columns(row: &RowFields<'_>) -> Option<Choices> {
    let name = |prefix: &str, letter: char| format!("{prefix}{letter}");
    let has_two =
        |prefix: &&str| ['A', 'B'].iter().all(|&letter| row.text(&[&name(prefix, letter)]).is_some());
    let prefix = COLUMN_PREFIXES.into_iter().find(has_two)?;
    // Two columns `a` and `b` are as likely to be a sum's operands, unless the answer is a letter or a place.
    let is_answered_by_choice = row
        .text(&["answer"])
        .is_some_and(|answer| ["a", "b", "0", "1"].contains(&answer.to_lowercase().as_str()));
    if prefix.is_empty()
        && row.names().any(|name| name == "a")
        && row.first(&["c"]).is_none()
        && !is_answered_by_choice
    {
        return None;
    }
    let texts = LETTERS.chars().map_while(|letter| row.take_text(&[&name(prefix, letter)])).collect();
    Some(Choices { texts, ..Choices::default() })
}

/// GPQA's. They are ordered by a hash of the row, so that the right one has no fixed place and every run asks alike.
fn right_and_wrong(row: &RowFields<'_>) -> Option<Choices> {
    let right = row.text(&["correct_answer"])?;
    let wrong = (1..LETTERS.len()).map_while(|number| row.text(&[&format!("incorrect_answer_{number}")]));
    let mut texts: Vec<String> = wrong.chain([right]).map(|text| text.trim().to_owned()).collect();
    if texts.len() < 2 {
        return None;
    }
    let right = texts.last().cloned();
    let row_text = row.text(&["question"]).unwrap_or_default() + &texts.concat();
    texts.sort_by_cached_key(|text| digest::raw(format!("{row_text}\n{text}")));
    let right = texts.iter().position(|text| Some(text) == right.as_ref());
    Some(Choices { texts, labels: Vec::new(), right })
}
