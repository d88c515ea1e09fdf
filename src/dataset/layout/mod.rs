//! Where a JSON row keeps its prompt.

pub(super) mod column;
mod messages;
pub(super) mod sharegpt;

use serde_json::value::RawValue;

use super::Message;
use super::json::{self, Object};
use crate::base::text::{printable, shortened};

/// Tried in this order.
const LAYOUTS: &[Recognise] = &[sharegpt::recognise, messages::recognise, column::recognise];

pub(super) const ID_NAMES: &[&str] =
    &["id", "uid", "custom_id", "question_id", "prompt_id", "conversation_id", "task_id"];
pub(super) const CATEGORY_NAMES: &[&str] = &["category"];
const BLANK: &str = "a blank prompt";

type Recognise = fn(&Object) -> Option<Box<dyn Layout>>;

pub(super) trait Layout {
    fn description(&self) -> String;

    /// The part of a row that holds the prompt.
    fn field<'a>(&self, row: &Object<'a>) -> Option<&'a RawValue>;

    /// The messages to send for that part, or why the row is skipped.
    fn messages(&self, field: &RawValue) -> Result<Vec<Message>, &'static str>;

    /// The messages up to the user's first, and what the user says later.
    fn conversation(&self, field: &RawValue) -> Result<(Vec<Message>, Vec<String>), &'static str>;
}

pub(super) fn recognise(row: &Object, column: Option<&str>) -> Option<Box<dyn Layout>> {
    match column {
        Some(name) => column::named(row, name),
        None => LAYOUTS.iter().find_map(|recognise| recognise(row)),
    }
}

/// Why no layout fits `row`, and what to do about it.
pub(super) fn unrecognised(row: &Object, column: Option<&str>) -> String {
    let keys = listed(row.keys());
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
    json::items(value)
        .and_then(|mut items| items.next())
        .is_some_and(|item| item.get().starts_with(['{', '"']))
}

/// Names from a file, fit for a message.
pub(super) fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("[{}]", printable(&shortened(&names.collect::<Vec<_>>().join(", "), 200)))
}

pub(super) fn user_prompt(text: String) -> Result<Vec<Message>, &'static str> {
    if text.trim().is_empty() { Err(BLANK) } else { Ok(vec![Message::user(text)]) }
}
