//! ShareGPT: `conversations` is a list of `from` and `value`. The prompt is the user's first turn.
//!
//! An agent's transcript in this layout is sent whole, since its first turn is a sliver of it.

use serde_json::value::RawValue;

use super::transcript::{RecordedTurn, Speaker, is_blank, note_unused_keys};
use super::{Layout, NO_PROMPT, Play, RecordedConversation, list_field, messages};
use crate::dataset::fields::{RowField, RowFields};
use crate::dataset::skipped::SkipReason;
use crate::dataset::{LaterTurn, json};
use crate::protocol::Role;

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
    if !row.prompt_alone && turns.iter().any(RecordedTurn::has_tool_result) {
        return messages::conversation(list, row, list_name, play);
    }
    let mut rest = turns.iter();
    let mut opening = Vec::new();
    loop {
        let turn = rest.next().ok_or("no turn with text by human or user")?;
        let Speaker::Role(role @ (Role::System | Role::Developer | Role::User)) = turn.speaker else {
            continue;
        };
        if role != Role::User && row.prompt_alone {
            continue;
        }
        let message = turn.message(role)?;
        if is_blank(&message) {
            continue;
        }
        note_unused_keys(&turn.fields, row, list_name, &message.text());
        opening.push(message);
        if role == Role::User {
            break;
        }
        row.note_sent("system");
    }
    let later_turns = match play {
        Play::TurnByTurn => later_turns(rest.as_slice(), row, list_name)?,
        // One is enough to tell that the row has turns which are not played.
        Play::OneRequest => {
            let next = rest.find(|turn| turn.is_by(Role::User));
            next.and_then(|turn| turn.text().ok()).map(LaterTurn::of).into_iter().collect()
        }
    };
    Ok(RecordedConversation { opening, later_turns, ..RecordedConversation::default() })
}

fn later_turns(
    turns: &[RecordedTurn<'_>],
    row: &RowFields<'_>,
    list_name: &str,
) -> Result<Vec<LaterTurn>, SkipReason> {
    if turns.iter().any(|turn| turn.is_by(Role::System) || turn.is_by(Role::Developer)) {
        messages::note_later_system_message(row, list_name);
    }
    let by_user = turns.iter().filter(|turn| turn.is_by(Role::User));
    by_user.map(|turn| messages::later_text(turn.message(Role::User)?).map(LaterTurn::of)).collect()
}
