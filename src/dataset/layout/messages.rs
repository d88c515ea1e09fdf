//! OpenAI's `messages`. The prompt is the whole conversation, up to the reply that was recorded last.

use serde_json::value::RawValue;

use super::{Layout, NO_PROMPT, Play, RecordedConversation, list_field, sharegpt, steps, transcript};
use crate::dataset::fields::RowFields;
use crate::dataset::skipped::SkipReason;
use crate::dataset::{LaterTurn, images};
use crate::model::record::UnusedKind;
use crate::protocol::{Message, Role};

pub const NAMES: &[&str] = &["messages"];

struct OpenAiMessages {
    names: &'static [&'static str],
}

pub(super) fn recognise(row: &RowFields<'_>) -> Option<Box<dyn Layout>> {
    under(row, NAMES)
}

/// For `--dataset-format messages`, which sends ShareGPT's conversations whole too.
pub(super) fn under_any_name(row: &RowFields<'_>) -> Option<Box<dyn Layout>> {
    under(row, NAMES).or_else(|| under(row, sharegpt::NAMES))
}

fn under(row: &RowFields<'_>, names: &'static [&'static str]) -> Option<Box<dyn Layout>> {
    list_field(row, names)?;
    Some(Box::new(OpenAiMessages { names }))
}

impl Layout for OpenAiMessages {
    fn description(&self) -> String {
        "OpenAI messages".to_owned()
    }

    fn read(&self, row: &RowFields<'_>, play: Play) -> Result<RecordedConversation, &str> {
        let field = list_field(row, self.names).ok_or(NO_PROMPT)?;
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
    let (mut opening, times) = transcript::timed_messages(list, row, list_name, play)?;
    if play == Play::OneRequest {
        return Ok(RecordedConversation::of_messages(opening));
    }
    if opening.iter().any(Message::uses_tools) {
        return Ok(steps::conversation(opening, &times, row));
    }
    let is_by_user = |message: &Message| message.role == Role::User;
    let first_by_user = opening.iter().position(is_by_user).unwrap_or(0);
    let later = opening.split_off(first_by_user + 1);
    if later.iter().any(|message| matches!(message.role, Role::System | Role::Developer)) {
        note_later_system_message(row, list_name);
    }
    let later_turns = later.into_iter().filter(is_by_user).map(|turn| later_text(turn).map(LaterTurn::of));
    let later_turns = later_turns.collect::<Result<_, _>>()?;
    Ok(RecordedConversation { later_turns, ..RecordedConversation::of_messages(opening) })
}

/// A later turn is only text.
pub(super) fn later_text(message: Message) -> Result<String, SkipReason> {
    if images::are_in(&message) { Err(images::IN_LATER_TURN) } else { Ok(message.into_text()) }
}

/// Of a conversation that is played turn by turn, only the user's later words are sent.
pub(super) fn note_later_system_message(row: &RowFields<'_>, list_name: &str) {
    row.note_unused(format!("{list_name}: a later system message"), UnusedKind::Content);
}
