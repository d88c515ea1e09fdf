//! A prompt under one key, with a well-known name or the one that the user gives.

use serde_json::value::RawValue;

use super::messages::Messages;
use super::sharegpt::ShareGpt;
use super::{BLANK, Layout, user_prompt};
use crate::base::text::printable;
use crate::dataset::json::{self, Object, same_name};
use crate::protocol::Message;

/// The likeliest first.
const PROMPT_NAMES: &[&str] =
    &["prompt", "prompts", "question", "instruction", "query", "problem", "turns", "input", "text"];

/// The column that holds the prompts, in a JSON row or a table.
pub struct Column {
    pub name: String,
    /// Other columns that might have been meant, so that the choice is never a silent one.
    passed_over: Vec<&'static str>,
}

impl Column {
    /// Chooses among `names`: the one that is `wanted`, or without a wish the likeliest.
    pub fn among(names: &[&str], wanted: Option<&str>) -> Option<Self> {
        let is_present = |name: &&str| names.iter().any(|present| same_name(present, name));
        if wanted.is_some() {
            return wanted
                .filter(is_present)
                .map(|name| Self { name: name.to_owned(), passed_over: Vec::new() });
        }
        let mut known = PROMPT_NAMES.iter().copied().filter(is_present);
        Some(Self { name: known.next()?.to_owned(), passed_over: known.collect() })
    }
}

pub(super) fn recognise(row: &Object) -> Option<Box<dyn Layout>> {
    Some(Box::new(Column::among(&row.keys().collect::<Vec<_>>(), None)?))
}

pub(super) fn named(row: &Object, name: &str) -> Option<Box<dyn Layout>> {
    Some(Box::new(Column::among(&row.keys().collect::<Vec<_>>(), Some(name))?))
}

impl Layout for Column {
    fn description(&self) -> String {
        let column = format!("column \"{}\"", printable(&self.name));
        if self.passed_over.is_empty() {
            return column;
        }
        format!("{column} (not \"{}\"; see --prompt-column)", self.passed_over.join("\" or \""))
    }

    fn field<'a>(&self, row: &Object<'a>) -> Option<&'a RawValue> {
        row.first_of(&[&self.name])
    }

    fn conversation(&self, field: &RawValue) -> Result<(Vec<Message>, Vec<String>), &'static str> {
        let turns: Vec<&RawValue> = json::items(field).into_iter().flatten().collect();
        match turns.first().and_then(|first| Object::of(first)) {
            Some(turn) if turn.get("role").is_some() => Messages.conversation(field),
            Some(turn) if turn.get("from").is_some() => ShareGpt.conversation(field),
            _ => {
                let text = |turn: &&RawValue| {
                    json::text(Object::of(turn).and_then(|turn| turn.get("content")).unwrap_or(turn))
                };
                Ok((self.messages(field)?, turns.iter().skip(1).map(text).collect::<Result<_, _>>()?))
            }
        }
    }

    /// Takes text, the first of a list of turns, or a conversation in either of the other layouts.
    fn messages(&self, field: &RawValue) -> Result<Vec<Message>, &'static str> {
        let Some(mut turns) = json::items(field) else {
            return user_prompt(json::text(field)?);
        };
        let first = turns.next().ok_or(BLANK)?;
        match Object::of(first) {
            Some(turn) if turn.get("role").is_some() => Messages.messages(field),
            Some(turn) if turn.get("from").is_some() => ShareGpt.messages(field),
            Some(turn) => user_prompt(json::text(turn.get("content").unwrap_or(first))?),
            None => user_prompt(json::text(first)?),
        }
    }
}
