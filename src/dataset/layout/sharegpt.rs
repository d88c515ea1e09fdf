//! ShareGPT: `conversations` is a list of `from` and `value`. The prompt is the user's first turn.

use serde_json::value::RawValue;

use super::{Layout, RecordedConversation, user_prompt};
use crate::dataset::json::{self, JsonObject, same_name};
use crate::dataset::skipped::SkipReason;
use crate::protocol::Message;

pub const NAME: &str = "ShareGPT";

pub(super) struct ShareGpt;

pub(super) fn recognise(row: &JsonObject) -> Option<Box<dyn Layout>> {
    if turns(row).is_some() { Some(Box::new(ShareGpt)) } else { None }
}

pub fn turns<'a>(row: &JsonObject<'a>) -> Option<&'a RawValue> {
    row.first_of(&["conversations", "conversation"]).filter(|turns| json::is_array(turns))
}

pub fn turn_value<'a>(turn: &JsonObject<'a>) -> Option<&'a RawValue> {
    turn.first_of(&["value", "content"])
}

/// The values of the user's turns, still unparsed.
fn user_values(turns: &RawValue) -> impl Iterator<Item = &RawValue> {
    let turns = json::items(turns).into_iter().flatten().filter_map(JsonObject::of);
    turns.filter(is_by_user).filter_map(|turn| turn_value(&turn))
}

fn is_by_user(turn: &JsonObject) -> bool {
    let speaker = turn.first_of(&["from", "role"]).and_then(json::label);
    speaker.is_some_and(|speaker| same_name(&speaker, "human") || same_name(&speaker, "user"))
}

impl Layout for ShareGpt {
    fn description(&self) -> String {
        NAME.to_owned()
    }

    fn prompt_field<'a>(&self, row: &JsonObject<'a>) -> Option<&'a RawValue> {
        turns(row)
    }

    fn messages(&self, field: &RawValue) -> Result<Vec<Message>, SkipReason> {
        for value in user_values(field) {
            // A blank turn is passed over.
            if let Ok(messages) = user_prompt(json::text(value)?) {
                return Ok(messages);
            }
        }
        match json::items(field).into_iter().flatten().next() {
            Some(_) => Err("no turn with text by human or user"),
            None => Err("an empty conversation"),
        }
    }

    fn conversation(&self, field: &RawValue) -> Result<RecordedConversation, SkipReason> {
        let opening = self.messages(field)?;
        let texts = user_values(field).filter_map(|value| json::text(value).ok());
        let later_turns = texts.filter(|text| !text.trim().is_empty()).skip(1).collect();
        Ok(RecordedConversation { opening, later_turns })
    }
}
