//! A list of the user's turns alone, as in MT-Bench, BFCL and aiperf's multi-turn files.

use serde_json::value::RawValue;

use super::transcript::{self, note_unused_keys};
use super::{BLANK_PROMPT, Play, RecordedConversation, messages};
use crate::dataset::fields::RowFields;
use crate::dataset::skipped::SkipReason;
use crate::dataset::{DELAY_FIELD, LaterTurn, json, row_request};
use crate::model::record::ROW_LIMIT_FIELD;

pub(super) fn conversation(
    list: &RawValue,
    row: &RowFields<'_>,
    list_name: &str,
    play: Play,
) -> Result<RecordedConversation, SkipReason> {
    let mut items = json::items(list).into_iter().flatten();
    let first = items.next().ok_or(BLANK_PROMPT)?;
    let mut conversation = if json::is_array(first) {
        RecordedConversation::of_messages(transcript::messages(first, row, list_name)?)
    } else {
        let turn = user_turn(first, row, list_name)?;
        let text = turn.user_text().unwrap_or_default().to_owned();
        RecordedConversation { reply_tokens: turn.reply_tokens, ..RecordedConversation::of_text(text)? }
    };
    // Turns that are not played are only counted, so what they hold is neither sent nor a fault.
    let unplayed = RowFields::default();
    // BFCL has an empty list where the user says nothing.
    for item in items.filter(|item| item.get() != "[]") {
        match play {
            Play::TurnByTurn => conversation.later_turns.push(user_turn(item, row, list_name)?),
            Play::OneRequest => conversation.later_turns.extend(user_turn(item, &unplayed, list_name)),
        }
    }
    if play == Play::TurnByTurn && conversation.later_turns.iter().any(|turn| turn.pause_s.is_some()) {
        row.note_sent(DELAY_FIELD);
    }
    Ok(conversation)
}

/// From a string, an object with the text and perhaps a delay and a limit, or BFCL's list of messages.
fn user_turn(item: &RawValue, row: &RowFields<'_>, list_name: &str) -> Result<LaterTurn, SkipReason> {
    if json::is_array(item) {
        let texts = transcript::messages(item, row, list_name)?.into_iter().map(messages::later_text);
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        return Ok(LaterTurn::of(texts.join("\n\n")));
    }
    let Some(fields) = RowFields::of_object(item) else {
        return Ok(LaterTurn::of(json::text(item)?));
    };
    let text = fields.take(&["content", "text"]).ok_or("a turn without text")?.string()?;
    let reply_tokens = row_request::token_limit(&fields, row_request::LIMIT_NAMES);
    if reply_tokens.is_some() {
        row.note_sent(ROW_LIMIT_FIELD);
    }
    let pause_s = row_request::delay_s(&fields);
    fields.take(&["role"]);
    note_unused_keys(&fields, row, list_name, &text);
    Ok(LaterTurn { pause_s, reply_tokens, ..LaterTurn::of(text) })
}
