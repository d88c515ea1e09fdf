//! Where a row keeps its prompt.

pub(super) mod column;
pub(super) mod content_parts;
mod corpus;
pub(super) mod joins;
mod messages;
pub(super) mod sharegpt;
mod steps;
pub(super) mod template;
#[cfg(test)]
mod tests;
mod transcript;
mod turns;

use serde_json::value::RawValue;

use self::template::PromptTemplate;
use super::fields::{RowField, RowFields};
use super::skipped::SkipReason;
use super::{DatasetFormat, LaterTurn, RowOptions, json};
use crate::base::text::{printable, shortened};
use crate::protocol::Message;

/// Tried in this order, before a prompt column.
const LAYOUTS: &[LayoutRecogniser] = &[sharegpt::recognise, messages::recognise];

pub(super) const ID_NAMES: &[&str] =
    &["id", "uid", "custom_id", "question_id", "prompt_id", "conversation_id", "task_id"];
pub(super) const CATEGORY_NAMES: &[&str] = &["category"];
const BLANK_PROMPT: SkipReason = "a blank prompt";
const NO_PROMPT: SkipReason = "no prompt where other rows have theirs";
const MAX_NAME_LIST_BYTES: usize = 200;

type LayoutRecogniser = fn(&RowFields) -> Option<Box<dyn Layout>>;

pub(super) trait Layout {
    fn description(&self) -> String;

    /// The row's conversation, or why the row is skipped. The fields that it takes count as used.
    fn read(&self, row: &RowFields<'_>, play: Play) -> Result<RecordedConversation, &str>;
}

/// How a conversation is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Play {
    OneRequest,
    /// From its first user message on, with the model's own replies.
    TurnByTurn,
}

#[derive(Default)]
pub(super) struct RecordedConversation {
    /// The messages of the first request.
    pub opening: Vec<Message>,
    /// The limit on the first reply, if the first turn has its own.
    pub reply_tokens: Option<u32>,
    /// What the user says after each reply, and the opening does not hold.
    pub later_turns: Vec<LaterTurn>,
    /// For embeddings and rerank, the texts after the first in a column that lists several.
    pub further_inputs: Vec<String>,
}

impl RecordedConversation {
    fn of_messages(opening: Vec<Message>) -> Self {
        Self { opening, ..Self::default() }
    }

    pub fn of_text(text: String) -> Result<Self, SkipReason> {
        if text.trim().is_empty() {
            return Err(BLANK_PROMPT);
        }
        Ok(Self::of_messages(vec![Message::user(text)]))
    }
}

pub(super) fn recognise(row: &RowFields<'_>, options: RowOptions<'_>) -> Option<Box<dyn Layout>> {
    if let Some(text) = options.template {
        return Some(Box::new(PromptTemplate::parse(text)));
    }
    let column = if options.task.is_pooling() { corpus::recognise } else { column::recognise };
    if options.column.is_some() {
        return column(row, options);
    }
    match options.format {
        Some(DatasetFormat::Sharegpt) => sharegpt::recognise(row),
        Some(DatasetFormat::Messages) => messages::under_any_name(row),
        _ => LAYOUTS.iter().find_map(|recognise| recognise(row)).or_else(|| column(row, options)),
    }
}

/// Why no layout fits `row`, and what to do about it.
pub(super) fn why_unrecognised(row: &RowFields<'_>, options: RowOptions<'_>) -> String {
    let keys = name_list(row.names());
    if let Some(name) = options.column {
        return format!("no key \"{}\", which --prompt-column names, among {keys}", printable(name));
    }
    if matches!(options.format, Some(DatasetFormat::Sharegpt | DatasetFormat::Messages)) {
        return format!("no list of turns, which --dataset-format asks for, among {keys}");
    }
    if row.first(&["input_length", "request_tokens", "context_tokens", "block_size"]).is_some() {
        return "lengths and no text, as a trace has; replay it with --trace".to_owned();
    }
    let mut reason = format!("no known prompt key among {keys}; name one with --prompt-column");
    if row.first(&["role", "message"]).is_some() {
        reason.push_str(r#", or if each row is a message, join those of a session as {"messages": [...]}"#);
    }
    if row.all().filter_map(RowField::json).any(could_list_rows) {
        reason.push_str(", or if one key holds the list of rows, save that list by itself");
    }
    reason
}

fn could_list_rows(value: &RawValue) -> bool {
    let first_item = json::items(value).and_then(|mut items| items.next());
    first_item.is_some_and(|item| item.get().starts_with(['{', '"']))
}

/// The first of these fields that holds a list.
fn list_field<'r, 'a>(row: &'r RowFields<'a>, names: &[&str]) -> Option<&'r RowField<'a>> {
    let holds_list = |field: &&RowField<'_>| field.structure().is_some_and(|value| json::is_array(&value));
    names.iter().filter_map(|name| row.named(name)).find(holds_list)
}

/// A file's keys or column names as `[a, b]`, short and safe to print.
pub(super) fn name_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names = names.collect::<Vec<_>>().join(", ");
    format!("[{}]", printable(&shortened(&names, MAX_NAME_LIST_BYTES)))
}
