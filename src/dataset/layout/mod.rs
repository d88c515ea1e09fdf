//! Where a JSON row keeps its prompt.

pub(super) mod column;
mod messages;
pub(super) mod sharegpt;
#[cfg(test)]
mod tests;

use serde_json::value::RawValue;

use super::json::{self, JsonObject};
use super::skipped::SkipReason;
use crate::base::text::{printable, shortened};
use crate::protocol::Message;

/// Tried in this order.
const LAYOUTS: &[LayoutRecogniser] = &[sharegpt::recognise, messages::recognise, column::recognise];

pub(super) const ID_NAMES: &[&str] =
    &["id", "uid", "custom_id", "question_id", "prompt_id", "conversation_id", "task_id"];
pub(super) const CATEGORY_NAMES: &[&str] = &["category"];
const BLANK_PROMPT: SkipReason = "a blank prompt";
const MAX_NAME_LIST_BYTES: usize = 200;

type LayoutRecogniser = fn(&JsonObject) -> Option<Box<dyn Layout>>;

pub(super) trait Layout {
    fn description(&self) -> String;

    /// The field of a row that holds the prompt.
    fn prompt_field<'a>(&self, row: &JsonObject<'a>) -> Option<&'a RawValue>;

    /// That field as the messages of one request.
    fn messages(&self, field: &RawValue) -> Result<Vec<Message>, SkipReason>;

    /// That field as a conversation to play turn by turn.
    fn conversation(&self, field: &RawValue) -> Result<RecordedConversation, SkipReason>;
}

pub(super) struct RecordedConversation {
    /// The messages of the first request.
    pub opening: Vec<Message>,
    /// What the user says after each reply.
    pub later_turns: Vec<String>,
}

/// `column` is `--prompt-column`.
pub(super) fn recognise(row: &JsonObject, column: Option<&str>) -> Option<Box<dyn Layout>> {
    match column {
        Some(name) => column::named(row, name),
        None => LAYOUTS.iter().find_map(|recognise| recognise(row)),
    }
}

/// Why no layout fits `row`, and what to do about it.
pub(super) fn why_unrecognised(row: &JsonObject, column: Option<&str>) -> String {
    let keys = name_list(row.keys());
    if let Some(name) = column {
        return format!("no key \"{}\", which --prompt-column names, among {keys}", printable(name));
    }
    let mut reason = format!("no known prompt key among {keys}; name one with --prompt-column");
    if row.keys().any(|key| row.get(key).is_some_and(could_list_rows)) {
        reason.push_str(", or if one key holds the list of rows, save that list by itself");
    }
    reason
}

fn could_list_rows(value: &RawValue) -> bool {
    let first_item = json::items(value).and_then(|mut items| items.next());
    first_item.is_some_and(|item| item.get().starts_with(['{', '"']))
}

/// A file's keys or column names as `[a, b]`, short and safe to print.
pub(super) fn name_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names = names.collect::<Vec<_>>().join(", ");
    format!("[{}]", printable(&shortened(&names, MAX_NAME_LIST_BYTES)))
}

pub(super) fn user_prompt(text: String) -> Result<Vec<Message>, SkipReason> {
    if text.trim().is_empty() { Err(BLANK_PROMPT) } else { Ok(vec![Message::user(text)]) }
}
