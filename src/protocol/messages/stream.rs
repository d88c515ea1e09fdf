//! The events of a Messages stream. Its usage comes in two parts, at the start and at the end.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::protocol::lazy_json::{BoundedVec, JsonBytes, non_empty};
use crate::protocol::openai::MAX_TOOL_CALLS_PER_EVENT;
use crate::protocol::{CallKey, DecodeError, Delta, EventType};

const EXPECTED: &str = "an event of the Messages API";

/// An event, or a whole message from a server that ignored `stream`.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
    index: Option<u64>,
    /// In an error it is a string.
    message: Option<&'a RawValue>,
    content_block: Option<Block<'a>>,
    delta: Option<Block<'a>>,
    usage: Option<&'a RawValue>,
    content: Option<BoundedVec<Block<'a>, MAX_TOOL_CALLS_PER_EVENT>>,
    stop_reason: Option<Cow<'a, str>>,
    error: Option<IgnoredAny>,
    /// A chat chunk has these, and would otherwise pass for an event of an unknown type.
    choices: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct StartedMessage<'a> {
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
}

/// A block of content, or a delta of one or of the message.
#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
    text: Option<JsonBytes<'a>>,
    thinking: Option<JsonBytes<'a>>,
    partial_json: Option<JsonBytes<'a>>,
    id: Option<JsonBytes<'a>>,
    name: Option<JsonBytes<'a>>,
    input: Option<&'a RawValue>,
    stop_reason: Option<Cow<'a, str>>,
}

pub(super) fn decode<'a>(event: EventType<'_>, data: &'a str) -> Result<Vec<Delta<'a>>, DecodeError> {
    if event == EventType::Named("error") {
        return Err(DecodeError::Reported);
    }
    if data == "[DONE]" {
        return Ok(vec![Delta::Done]);
    }
    let Some(parsed) = event.parse::<Event<'_>>(data, EXPECTED)? else { return Ok(Vec::new()) };
    if parsed.choices.is_some() {
        let why = format!("not {EXPECTED}, but a chunk of chat");
        return Err(DecodeError::Malformed { why, is_cut_short: false });
    }
    let kind = match (&parsed.kind, event) {
        (Some(kind), _) => kind.as_ref(),
        (None, EventType::Named(name)) => name,
        (None, EventType::WholeBody | EventType::StrayLines) => "",
    };
    let is_no_message = event == EventType::WholeBody && parsed.content.is_none();
    if parsed.error.is_some() || kind.ends_with("error") || is_no_message {
        return Err(DecodeError::Reported);
    }
    let mut deltas = Vec::new();
    if let Some(blocks) = parsed.content {
        deltas.extend(blocks.0.into_iter().zip(0..).filter_map(|(block, index)| block.output(Some(index))));
        deltas.extend(parsed.usage.map(Delta::Usage));
        deltas.extend(parsed.stop_reason.as_deref().map(finish));
        return Ok(deltas);
    }
    match kind {
        "message_start" => {
            let message =
                parsed.message.and_then(|json| serde_json::from_str::<StartedMessage<'_>>(json.get()).ok());
            deltas.extend(message.and_then(|message| message.usage).map(Delta::InputUsage));
        }
        "content_block_start" => {
            deltas.extend(parsed.content_block.and_then(|block| block.output(parsed.index)))
        }
        "content_block_delta" => deltas.extend(parsed.delta.and_then(|delta| delta.output(parsed.index))),
        "message_delta" => {
            deltas.extend(parsed.usage.map(Delta::MoreUsage));
            deltas.extend(parsed.delta.and_then(|delta| delta.stop_reason).as_deref().map(finish));
        }
        "message_stop" => deltas.push(Delta::Done),
        _ => {}
    }
    Ok(deltas)
}

fn finish(stop_reason: &str) -> Delta<'static> {
    let reason = match stop_reason {
        "end_turn" | "stop_sequence" => "stop",
        "max_tokens" | "model_context_window_exceeded" => "length",
        "tool_use" => "tool_calls",
        other => other,
    };
    Delta::Finish(reason.as_bytes().to_vec().into())
}

impl<'a> Block<'a> {
    fn output(self, index: Option<u64>) -> Option<Delta<'a>> {
        match self.kind.as_deref()? {
            "text" | "text_delta" => non_empty(self.text).map(Delta::Text),
            "thinking" | "thinking_delta" => non_empty(self.thinking).map(Delta::Reasoning),
            "tool_use" | "server_tool_use" => {
                let is_placeholder = |input: &&str| input.chars().all(|letter| "{} \n".contains(letter));
                let input = self.input.map(RawValue::get).filter(|input| !is_placeholder(input));
                Some(Delta::ToolCall {
                    key: CallKey { index, id: non_empty(self.id).map(Cow::into_owned) },
                    name: non_empty(self.name).unwrap_or_default(),
                    arguments: input.unwrap_or_default().as_bytes().into(),
                })
            }
            "input_json_delta" => Some(Delta::ToolCall {
                key: CallKey { index, id: None },
                name: Cow::default(),
                arguments: non_empty(self.partial_json)?,
            }),
            _ => None,
        }
    }
}
