//! A prompt under one key, with a well-known name or the one that the user gives.

use serde_json::value::RawValue;

use super::messages::OpenAiMessages;
use super::sharegpt::ShareGpt;
use super::{BLANK_PROMPT, Layout, RecordedConversation, user_prompt};
use crate::base::text::printable;
use crate::dataset::json::{self, JsonObject, same_name};
use crate::dataset::skipped::SkipReason;
use crate::protocol::Message;

/// The likeliest first.
const PROMPT_NAMES: &[&str] =
    &["prompt", "prompts", "question", "instruction", "query", "problem", "turns", "input", "text"];

/// The column that holds the prompts, in a JSON row or a table.
pub struct PromptColumn {
    pub name: String,
    /// Other columns that might have been meant, so that the choice is never a silent one.
    passed_over: Vec<&'static str>,
}

impl PromptColumn {
    /// Chooses among `names`: the `wanted` one if the user named one, else the likeliest.
    pub fn among<'a>(names: impl Iterator<Item = &'a str>, wanted: Option<&str>) -> Option<Self> {
        let names: Vec<&str> = names.collect();
        let is_present = |name: &str| names.iter().any(|present| same_name(present, name));
        match wanted {
            Some(name) if is_present(name) => Some(Self { name: name.to_owned(), passed_over: Vec::new() }),
            Some(_) => None,
            None => {
                let mut known = PROMPT_NAMES.iter().copied().filter(|name| is_present(name));
                let likeliest = known.next()?;
                Some(Self { name: likeliest.to_owned(), passed_over: known.collect() })
            }
        }
    }
}

pub(super) fn recognise(row: &JsonObject) -> Option<Box<dyn Layout>> {
    Some(Box::new(PromptColumn::among(row.keys(), None)?))
}

pub(super) fn named(row: &JsonObject, name: &str) -> Option<Box<dyn Layout>> {
    Some(Box::new(PromptColumn::among(row.keys(), Some(name))?))
}

impl Layout for PromptColumn {
    fn description(&self) -> String {
        let column = format!("column \"{}\"", printable(&self.name));
        if self.passed_over.is_empty() {
            return column;
        }
        format!("{column} (not \"{}\"; see --prompt-column)", self.passed_over.join("\" or \""))
    }

    fn prompt_field<'a>(&self, row: &JsonObject<'a>) -> Option<&'a RawValue> {
        row.first_of(&[&self.name])
    }

    /// Takes text, the first of a list of turns, or a conversation in either of the other layouts.
    fn messages(&self, field: &RawValue) -> Result<Vec<Message>, SkipReason> {
        let Some(mut turns) = json::items(field) else {
            return user_prompt(json::text(field)?);
        };
        let first = turns.next().ok_or(BLANK_PROMPT)?;
        let Some(turn) = JsonObject::of(first) else {
            return user_prompt(json::text(first)?);
        };
        match conversation_layout(&turn) {
            Some(layout) => layout.messages(field),
            None => user_prompt(json::text(turn.get("content").unwrap_or(first))?),
        }
    }

    fn conversation(&self, field: &RawValue) -> Result<RecordedConversation, SkipReason> {
        let mut turns = json::items(field).into_iter().flatten();
        let first = turns.next().and_then(JsonObject::of);
        if let Some(layout) = first.as_ref().and_then(conversation_layout) {
            return layout.conversation(field);
        }
        let opening = self.messages(field)?;
        let later_turns = turns.map(turn_text).collect::<Result<_, _>>()?;
        Ok(RecordedConversation { opening, later_turns })
    }
}

/// The layout of a list that starts with this turn, if the turn names its speaker.
fn conversation_layout(turn: &JsonObject) -> Option<&'static dyn Layout> {
    if turn.get("role").is_some() {
        Some(&OpenAiMessages)
    } else if turn.get("from").is_some() {
        Some(&ShareGpt)
    } else {
        None
    }
}

/// A turn without a speaker is a string, or an object with `content`.
fn turn_text(turn: &RawValue) -> Result<String, SkipReason> {
    let content = JsonObject::of(turn).and_then(|turn| turn.get("content"));
    json::text(content.unwrap_or(turn))
}
