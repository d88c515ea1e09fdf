//! A conversation's messages so far: how a reply and what follows it are added.

use std::collections::HashSet;

use crate::client::Reply;
use crate::dataset::RecordedStep;
use crate::protocol::{Content, Message, MessagePart, Role, ToolCall};

/// Fewer than prose or code has, so that an estimate errs towards ending a session early.
const BYTES_PER_TOKEN: u64 = 3;
/// For a chat template's tokens around a message or a call.
const TOKENS_PER_PART: u64 = 12;

/// With running totals, since counting a long history anew for each turn would take as long as writing it.
pub(super) struct History {
    /// Always messages.
    content: Content,
    pub bytes: u64,
    pub words: u64,
    calls: usize,
}

impl History {
    pub fn new(messages: Vec<Message>) -> Self {
        let mut history = Self { content: Content::Messages(Vec::new()), bytes: 0, words: 0, calls: 0 };
        messages.into_iter().for_each(|message| history.push(message));
        history
    }

    pub fn content(&self) -> &Content {
        &self.content
    }

    fn messages(&mut self) -> &mut Vec<Message> {
        match &mut self.content {
            Content::Messages(messages) => messages,
            Content::Text(_) | Content::Ids(_) | Content::Inputs(_) => unreachable!("it is made of messages"),
        }
    }

    pub fn push(&mut self, message: Message) {
        let text = message.text();
        self.bytes += text.len() as u64;
        self.words += text.split_ascii_whitespace().count() as u64;
        self.calls += message.tool_calls().count();
        self.messages().push(message);
    }

    /// After a final answer, since that ends the chain of thought.
    pub fn drop_reasoning(&mut self) {
        for message in self.messages() {
            message.parts.retain(|part| !matches!(part, MessagePart::Reasoning(_)));
        }
    }

    /// The reply's calls in a form that a server takes back: each has a name, an id of its own and an object.
    pub fn usable_calls(&self, reply: &Reply) -> Vec<ToolCall> {
        let mut calls = reply.tool_calls.to_vec();
        calls.retain(|call| !call.name.is_empty());
        let mut ids = HashSet::new();
        for (index, call) in calls.iter_mut().enumerate() {
            if call.id.is_empty() || !ids.insert(call.id.clone()) {
                // Mistral's templates insist on nine letters and digits.
                call.id = format!("step{:05}", self.calls + index);
            }
            if call.parsed_arguments().is_none() {
                "{}".clone_into(&mut call.arguments);
            }
        }
        calls
    }
}

/// `reasoning` is kept only beside calls, since chat clients leave out that of an answer.
pub(super) fn assistant_message(content: String, calls: Vec<ToolCall>, reasoning: Option<String>) -> Message {
    let mut message = Message::assistant(content);
    if !calls.is_empty() {
        message.parts.extend(reasoning.map(MessagePart::Reasoning));
        message.parts.extend(calls.into_iter().map(MessagePart::ToolCall));
    }
    message
}

/// The real reply and the recorded inputs, if those can follow it: it calls the same tools, or like the recorded one
/// answers in text.
pub(super) fn following_real_reply(step: &RecordedStep, real: &Message) -> Option<Vec<Message>> {
    let names = |message| Message::tool_calls(message).map(|call| &call.name);
    let is_empty = !real.uses_tools() && real.text().trim().is_empty();
    if is_empty || !names(real).eq(names(&step.reply)) {
        return None;
    }
    let real_id = |recorded_id: &str| {
        let mut pairs = step.reply.tool_calls().zip(real.tool_calls());
        pairs.find(|(recorded, _)| recorded.id == recorded_id).map(|(_, real)| real.id.clone())
    };
    let mut inputs = step.inputs.clone();
    for part in inputs.iter_mut().flat_map(|message| &mut message.parts) {
        if let MessagePart::ToolResult { call_id, .. } = part
            && let Some(id) = real_id(call_id)
        {
            *call_id = id;
        }
    }
    Some(inputs)
}

/// Where only the text is known.
pub(super) fn estimated_tokens(message: &Message) -> u64 {
    let bytes = message.text().len() + message.other_texts().map(str::len).sum::<usize>();
    tokens_in_bytes(bytes) + wrapping_tokens(message)
}

pub(super) fn tokens_in_bytes(bytes: usize) -> u64 {
    (bytes as u64).div_ceil(BYTES_PER_TOKEN)
}

pub(super) fn wrapping_tokens(message: &Message) -> u64 {
    let is_result = u64::from(message.role == Role::Tool);
    TOKENS_PER_PART * (message.parts.len() as u64 + is_result)
}
