//! ShareGPT: `conversations` is a list of `from` and `value`. The prompt is a person's first turn.

use serde_json::value::RawValue;

use super::{Layout, user_prompt};
use crate::dataset::json::{self, Object, same_name};
use crate::protocol::Message;

pub const NAME: &str = "ShareGPT";

pub(super) struct ShareGpt;

pub(super) fn recognise(row: &Object) -> Option<Box<dyn Layout>> {
    turns(row).map(|_| Box::new(ShareGpt) as _)
}

pub fn turns<'a>(row: &Object<'a>) -> Option<&'a RawValue> {
    row.first_of(&["conversations", "conversation"]).filter(|turns| json::items(turns).is_some())
}

pub fn words<'a>(turn: &Object<'a>) -> Option<&'a RawValue> {
    turn.first_of(&["value", "content"])
}

fn is_by_person(turn: &Object) -> bool {
    let speaker = turn.first_of(&["from", "role"]).and_then(json::label);
    speaker.is_some_and(|speaker| same_name(&speaker, "human") || same_name(&speaker, "user"))
}

impl Layout for ShareGpt {
    fn description(&self) -> String {
        NAME.to_owned()
    }

    fn field<'a>(&self, row: &Object<'a>) -> Option<&'a RawValue> {
        turns(row)
    }

    fn conversation(&self, field: &RawValue) -> Result<(Vec<Message>, Vec<String>), &'static str> {
        let by_person = json::items(field).into_iter().flatten().filter_map(Object::of).filter(is_by_person);
        let said = by_person
            .filter_map(|turn| json::text(words(&turn)?).ok())
            .filter(|text| !text.trim().is_empty());
        Ok((self.messages(field)?, said.skip(1).collect()))
    }

    fn messages(&self, field: &RawValue) -> Result<Vec<Message>, &'static str> {
        let mut reason = "an empty conversation";
        for turn in json::items(field).into_iter().flatten() {
            reason = "no turn with text by human or user";
            if let Some(words) = Object::of(turn).filter(is_by_person).and_then(|turn| words(&turn))
                && let Ok(messages) = user_prompt(json::text(words)?)
            {
                return Ok(messages);
            }
        }
        Err(reason)
    }
}
