//! A recorded conversation as the messages of one request, with its tool calls and their results.

use std::collections::VecDeque;

use serde_json::value::RawValue;

use super::steps::MessageTime;
use super::{BLANK_PROMPT, Play, content_parts};
use crate::dataset::fields::RowFields;
use crate::dataset::skipped::SkipReason;
use crate::dataset::unused::unused_fields;
use crate::dataset::{REASONING_FIELD, TOOL_CALLS_FIELD, images, json};
use crate::model::record::UnusedKind;
use crate::protocol::{Message, MessagePart, Role};

const NO_ROLE: SkipReason = "a message without a role";
const CONTENT_NAMES: &[&str] = &["content", "value"];

/// One item of a conversation's list, of which only the speaker has been read.
pub(super) struct RecordedTurn<'a> {
    pub speaker: Speaker,
    pub fields: RowFields<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Speaker {
    Role(Role),
    /// The assistant, in a turn that is nothing but a call.
    ToolCall,
    /// The assistant, in a turn that is nothing but reasoning.
    Reasoning,
}

impl<'a> RecordedTurn<'a> {
    fn of(value: &'a RawValue) -> Result<Self, SkipReason> {
        Self::with_fields(RowFields::of_object(value).ok_or(NO_ROLE)?)
    }

    pub fn with_fields(fields: RowFields<'a>) -> Result<Self, SkipReason> {
        // The Responses API gives calls and results a type in place of a role.
        let name = fields.take_text(&["role", "from", "type"]).ok_or(NO_ROLE)?;
        let speaker = match name.trim().to_lowercase().as_str() {
            "system" => Speaker::Role(Role::System),
            "developer" => Speaker::Role(Role::Developer),
            "user" | "human" => Speaker::Role(Role::User),
            "assistant" | "gpt" | "chatgpt" | "model" | "ai" => Speaker::Role(Role::Assistant),
            "tool"
            | "function"
            | "observation"
            | "ipython"
            | "tool_response"
            | "function_response"
            | "custom_tool_call_output"
            | "function_call_output" => Speaker::Role(Role::Tool),
            "function_call" | "tool_call" | "custom_tool_call" => Speaker::ToolCall,
            "reasoning" => Speaker::Reasoning,
            _ => return Err("a role other than system, developer, user, assistant and tool"),
        };
        Ok(Self { speaker, fields })
    }

    pub fn is_by(&self, role: Role) -> bool {
        self.speaker == Speaker::Role(role)
    }

    /// Of a turn that is only text.
    pub fn text(&self) -> Result<String, SkipReason> {
        self.content().map_or(Ok(String::new()), content_parts::text)
    }

    /// Of a turn that is only text, and images if it is the user's.
    pub fn message(&self, role: Role) -> Result<Message, SkipReason> {
        if role == Role::User
            && let Some(content) = self.content().filter(|content| json::is_array(content))
            && let Ok(parts) = content_parts::parts(content)
            && parts.iter().any(images::is_image)
        {
            return Ok(Message { role, parts, name: None });
        }
        Ok(Message::new(role, self.text()?))
    }

    pub fn has_tool_result(&self) -> bool {
        let lists_result =
            |content: &RawValue| json::is_array(content) && content.get().contains("\"tool_result\"");
        self.is_by(Role::Tool)
            || (self.is_by(Role::User)
                && self.fields.named("content").and_then(|field| field.json()).is_some_and(lists_result))
    }

    fn has_providers_own_part(&self) -> bool {
        self.content()
            .and_then(json::items)
            .is_some_and(|mut items| items.any(content_parts::is_providers_own))
    }

    fn content(&self) -> Option<&RawValue> {
        let named = CONTENT_NAMES.iter().filter_map(|name| self.fields.named(name));
        let field =
            named.into_iter().find(|field| field.json().is_some_and(|value| value.get() != "null"))?;
        field.mark_used();
        field.json()
    }

    fn parts(&self) -> Result<Vec<MessagePart>, SkipReason> {
        match self.speaker {
            Speaker::Role(Role::Tool) => Ok(vec![self.tool_result()?]),
            Speaker::Role(_) => self.spoken_parts(),
            Speaker::ToolCall => self.bare_calls(),
            Speaker::Reasoning => self.bare_reasoning(),
        }
    }

    fn tool_result(&self) -> Result<MessagePart, SkipReason> {
        let content = self.content().or_else(|| self.fields.take(&["output"])?.json());
        // SWE-agent has a list of one.
        let listed_id = || Some(self.fields.first(&["tool_call_ids"])?.value()?[0].as_str()?.to_owned());
        Ok(MessagePart::ToolResult {
            call_id: self.fields.text(&["tool_call_id", "call_id"]).or_else(listed_id).unwrap_or_default(),
            text: content.map_or(Ok(String::new()), content_parts::result_text)?,
        })
    }

    fn spoken_parts(&self) -> Result<Vec<MessagePart>, SkipReason> {
        let mut parts = self.content().map_or(Ok(Vec::new()), content_parts::parts)?;
        if !self.is_by(Role::User) && parts.iter().any(images::is_image) {
            return Err("an image in a message that is not the user's");
        }
        if let Some(text) = self.fields.take_text(&["reasoning_content", "reasoning", "thinking"]) {
            parts.push(MessagePart::Reasoning(text));
        }
        for name in ["tool_calls", "function_call"] {
            if let Some(field) = self.fields.take(&[name]) {
                parts.extend(calls(&field.structure().ok_or("a tool call that is not JSON")?)?);
            }
        }
        if parts.is_empty() && !self.has_providers_own_part() {
            return Err("a message without content");
        }
        Ok(parts)
    }

    /// The call is the turn's content, or in the Responses API the turn itself.
    fn bare_calls(&self) -> Result<Vec<MessagePart>, SkipReason> {
        if let Some(field) = self.fields.take(CONTENT_NAMES) {
            return calls(&field.structure().ok_or("a tool call that is not JSON")?);
        }
        Ok(vec![MessagePart::ToolCall(content_parts::call_in(&self.fields)?)])
    }

    /// Empty if it is only encrypted.
    fn bare_reasoning(&self) -> Result<Vec<MessagePart>, SkipReason> {
        let recorded = self.content().or_else(|| self.fields.take(&["summary"])?.json());
        let text = recorded.map_or(Ok(String::new()), content_parts::text)?;
        Ok(if text.is_empty() { Vec::new() } else { vec![MessagePart::Reasoning(text)] })
    }
}

/// Notes with `row` what one of its turns holds besides. `list` is the name of the row's field that the turn is in.
pub(super) fn note_unused_keys(turn: &RowFields<'_>, row: &RowFields<'_>, list: &str, sent_text: &str) {
    for (key, kind) in unused_fields(turn, &|text| sent_text.contains(text)) {
        row.note_unused(format!("{list}[].{key}"), kind);
    }
}

/// One call, or a list of them.
fn calls(value: &RawValue) -> Result<Vec<MessagePart>, SkipReason> {
    let listed: Vec<&RawValue> = json::items(value).map_or_else(|| vec![value], Iterator::collect);
    listed.into_iter().map(|call| content_parts::tool_call(call).map(MessagePart::ToolCall)).collect()
}

/// The conversation up to the last message that a model would answer, which is a user's or a tool's.
pub(super) fn messages(
    list: &RawValue,
    row: &RowFields<'_>,
    list_name: &str,
) -> Result<Vec<Message>, SkipReason> {
    Ok(timed_messages(list, row, list_name, Play::OneRequest)?.0)
}

/// With what each message says of its time, if it is an agent's transcript that is to be played.
pub(super) fn timed_messages(
    list: &RawValue,
    row: &RowFields<'_>,
    list_name: &str,
    play: Play,
) -> Result<(Vec<Message>, Vec<MessageTime>), SkipReason> {
    let mut turns = Vec::new();
    for item in json::items(list).into_iter().flatten() {
        let turn = RecordedTurn::of(item);
        if turn.is_err() && content_parts::is_providers_own(item) {
            note_providers_own(row, list_name)?;
        } else {
            turns.push(turn);
        }
    }
    let is_by = |turn: &Result<RecordedTurn<'_>, _>, role| turn.as_ref().is_ok_and(|turn| turn.is_by(role));
    if !turns.iter().any(|turn| is_by(turn, Role::User)) {
        return Err("no user message");
    }
    let is_answered = |turn: &_| is_by(turn, Role::User) || (is_by(turn, Role::Tool) && !row.prompt_alone);
    let sent_turns = turns.iter().rposition(is_answered).map_or(0, |last| last + 1);
    if turns.drain(sent_turns..).any(|turn| !turn.as_ref().is_ok_and(is_recorded_reply)) {
        row.note_unused(format!("{list_name}: a last message that is no reply"), UnusedKind::Content);
    }
    let mut messages = Vec::with_capacity(turns.len());
    let mut times = Vec::new();
    let reads_times = play == Play::TurnByTurn && turns.iter().flatten().any(RecordedTurn::has_tool_result);
    for turn in turns {
        let turn = turn?;
        let time = if reads_times { MessageTime::of(&turn.fields) } else { MessageTime::default() };
        add_turn(&mut messages, &turn, row, list_name)?;
        times.resize(messages.len(), time);
    }
    if messages.last().is_some_and(|last| last.role == Role::User && is_blank(last)) {
        return Err(BLANK_PROMPT);
    }
    if row.prompt_alone && messages.iter().any(Message::uses_tools) {
        return Err("a tool call");
    }
    fill_call_ids(&mut messages);
    for part in messages.iter().flat_map(|message| &message.parts) {
        match part {
            MessagePart::Text(_) | MessagePart::Image(_) => {}
            MessagePart::Reasoning(_) => row.note_sent(REASONING_FIELD),
            MessagePart::ToolCall(_) | MessagePart::ToolResult { .. } => row.note_sent(TOOL_CALLS_FIELD),
        }
    }
    Ok((messages, times))
}

pub(super) fn is_blank(message: &Message) -> bool {
    message.text().trim().is_empty() && !images::are_in(message)
}

fn note_providers_own(row: &RowFields<'_>, list_name: &str) -> Result<(), SkipReason> {
    const WHAT: SkipReason = "a part that only its provider can read";
    if row.prompt_alone {
        return Err(WHAT);
    }
    row.note_unused(format!("{list_name}: {WHAT}"), UnusedKind::Provider);
    Ok(())
}

/// One with a `prefix` is the start of a reply, which the model is meant to go on with.
fn is_recorded_reply(turn: &RecordedTurn<'_>) -> bool {
    let is_by_assistant =
        matches!(turn.speaker, Speaker::Role(Role::Assistant) | Speaker::ToolCall | Speaker::Reasoning);
    is_by_assistant && turn.fields.text(&["prefix"]).as_deref() != Some("true")
}

fn add_turn(
    messages: &mut Vec<Message>,
    turn: &RecordedTurn<'_>,
    row: &RowFields<'_>,
    list_name: &str,
) -> Result<(), SkipReason> {
    let is_result = |part: &MessagePart| matches!(part, MessagePart::ToolResult { .. });
    let (results, parts): (Vec<_>, Vec<_>) = turn.parts()?.into_iter().partition(is_result);
    if turn.is_by(Role::Assistant) && turn.has_providers_own_part() {
        note_providers_own(row, list_name)?;
    }
    let name = match turn.speaker {
        Speaker::Role(_) => turn.fields.take_text(&["name"]),
        Speaker::ToolCall | Speaker::Reasoning => None,
    };
    // The Messages API puts results in a user's message, and chat gives each a message of its own.
    for result in results {
        messages.push(Message { role: Role::Tool, parts: vec![result], name: name.clone() });
    }
    match (turn.speaker, messages.last_mut()) {
        _ if parts.is_empty() => {}
        // Calls that are made at once belong to one message.
        (Speaker::ToolCall, Some(last)) if last.role == Role::Assistant => last.parts.extend(parts),
        (Speaker::Role(Role::Assistant), Some(last))
            if matches!(last.parts[..], [MessagePart::Reasoning(_)]) =>
        {
            last.parts.extend(parts);
        }
        (Speaker::ToolCall | Speaker::Reasoning, _) => {
            messages.push(Message { role: Role::Assistant, parts, name })
        }
        (Speaker::Role(role), _) => messages.push(Message { role, parts, name }),
    }
    note_unused_keys(&turn.fields, row, list_name, &messages.last().map(Message::text).unwrap_or_default());
    Ok(())
}

/// Servers require ids, and many datasets have none. A result without one answers the earliest open call.
fn fill_call_ids(messages: &mut [Message]) {
    let mut open_calls = VecDeque::new();
    for (number, part) in messages.iter_mut().flat_map(|message| &mut message.parts).enumerate() {
        // Mistral's templates insist on nine letters and digits.
        let new_id = || format!("call{number:05}");
        match part {
            MessagePart::Text(_) | MessagePart::Image(_) | MessagePart::Reasoning(_) => {}
            MessagePart::ToolCall(call) => {
                if call.id.is_empty() {
                    call.id = new_id();
                }
                open_calls.push_back(call.id.clone());
            }
            MessagePart::ToolResult { call_id, .. } if call_id.is_empty() => {
                *call_id = open_calls.pop_front().unwrap_or_else(new_id);
            }
            MessagePart::ToolResult { call_id, .. } => open_calls.retain(|open| open != call_id),
        }
    }
}
