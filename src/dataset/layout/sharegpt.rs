//! ShareGPT: `conversations` is a list of `from` and `value`. The prompt is the user's first turn.
//!
//! An agent's transcript in this layout is sent whole, since its first turn is a sliver of it.

use serde_json::value::RawValue;

use super::transcript::RecordedTurn;
use super::{Layout, NO_PROMPT, Play, RecordedConversation, list_field, messages};
use crate::dataset::fields::{RowField, RowFields};
use crate::dataset::skipped::SkipReason;
use crate::dataset::{LaterTurn, json};
use crate::protocol::{Message, Role};

pub const NAME: &str = "ShareGPT";
pub const NAMES: &[&str] = &["conversations", "conversation"];

struct ShareGpt;

pub(super) fn recognise(row: &RowFields<'_>) -> Option<Box<dyn Layout>> {
    turns_field(row)?;
    Some(Box::new(ShareGpt))
}

pub fn turns_field<'r, 'a>(row: &'r RowFields<'a>) -> Option<&'r RowField<'a>> {
    list_field(row, NAMES)
}

impl Layout for ShareGpt {
    fn description(&self) -> String {
        NAME.to_owned()
    }

    fn read(&self, row: &RowFields<'_>, play: Play) -> Result<RecordedConversation, &str> {
        let field = turns_field(row).ok_or(NO_PROMPT)?;
        field.mark_used();
        conversation(&field.structure().ok_or(NO_PROMPT)?, row, &field.name, play)
    }
}

pub(super) fn conversation(
    list: &RawValue,
    row: &RowFields<'_>,
    list_name: &str,
    play: Play,
) -> Result<RecordedConversation, SkipReason> {
    let turns = RowFields::of_each_object(list)
        .into_iter()
        .filter_map(|fields| RecordedTurn::with_fields(fields).ok());
    let turns: Vec<RecordedTurn<'_>> = turns.collect();
    if turns.is_empty() && json::items(list).is_none_or(|mut items| items.next().is_none()) {
        return Err("an empty conversation");
    }
    if turns.iter().any(|turn| turn.is_by(Role::Tool)) {
        return messages::conversation(list, row, list_name, play);
    }
    let mut by_user = turns.iter().filter(|turn| turn.is_by(Role::User));
    let mut opening = Vec::new();
    // A blank turn is passed over.
    for turn in by_user.by_ref() {
        let text = turn.text()?;
        if !text.trim().is_empty() {
            turn.note_unused(row, list_name, &text);
            opening.push(Message::user(text));
            break;
        }
    }
    if opening.is_empty() {
        return Err("no turn with text by human or user");
    }
    if let Some(system) = system_prompt(&turns[0]) {
        opening.insert(0, system);
        row.note_sent("system");
    }
    // One is enough to tell that the row has turns which are not played.
    let wanted = if play == Play::TurnByTurn { usize::MAX } else { 1 };
    let texts = by_user.filter_map(|turn| turn.text().ok()).filter(|text| !text.trim().is_empty());
    let later_turns = texts.take(wanted).map(LaterTurn::of).collect();
    Ok(RecordedConversation { opening, later_turns, reply_tokens: None })
}

fn system_prompt(first: &RecordedTurn<'_>) -> Option<Message> {
    if !first.is_by(Role::System) {
        return None;
    }
    let text = first.text().ok()?;
    if text.trim().is_empty() { None } else { Some(Message::new(Role::System, text)) }
}
