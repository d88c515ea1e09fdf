//! What a decoder yields, the same for every protocol.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

/// One thing that an event says. Text is bytes, since a chunk may end in half of a surrogate pair.
#[derive(Debug)]
pub(crate) enum Delta<'a> {
    /// Of the answer. Never empty.
    Text(Cow<'a, [u8]>),
    /// Never empty.
    Reasoning(Cow<'a, [u8]>),
    /// Reasoning in a form that may repeat what earlier events gave as `Reasoning`. Never empty.
    ReasoningDetails(Cow<'a, [u8]>),
    /// The next bytes of a call's name and arguments. Either may be empty.
    ToolCall { key: CallKey, name: Cow<'a, [u8]>, arguments: Cow<'a, [u8]> },
    /// A call as the server sums it up at its end. It is output only as far as it was not streamed.
    WholeToolCall { key: CallKey, name: Cow<'a, [u8]>, arguments: Cow<'a, [u8]> },
    /// Likewise all of the answer's text. Never empty.
    WholeText(Cow<'a, [u8]>),
    /// What follows sums up the whole reply. Its calls may have other ids than those that were streamed.
    Summary,
    /// A step of generation that gave no text.
    NoText,
    /// The event is of a choice other than the first, as with `n` above 1.
    OtherChoice,
    /// The ids of this event's tokens, as a JSON list.
    TokenIds(&'a RawValue),
    /// The ids of all of the reply's tokens, as a JSON list.
    AllTokenIds(&'a RawValue),
    /// The last two ids of the prompt, from a server that echoes them all.
    PromptEnd([u32; 2]),
    /// The token counts so far, as the server wrote them.
    Usage(&'a RawValue),
    /// The counts of the prompt, before any output. Whatever it says of the output is a placeholder.
    InputUsage(&'a RawValue),
    /// Counts that add to those before, or replace some of them.
    MoreUsage(&'a RawValue),
    /// An engine's own statistics, and the key that they came under.
    Stats(&'static str, &'a RawValue),
    /// Why generation ended, in OpenAI's words. Usage may still follow.
    Finish(Cow<'a, [u8]>),
    /// Nothing follows.
    Done,
}

/// What tells one tool call from the next. Servers leave out either.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CallKey {
    pub index: Option<u64>,
    pub id: Option<Vec<u8>>,
}

impl CallKey {
    /// Whether a delta that has a name only continues or repeats that of the `earlier` one.
    pub fn is_same_call(&self, earlier: &Self) -> bool {
        match self.id {
            Some(_) => self == earlier,
            None => self.index.is_some() && self.index == earlier.index,
        }
    }
}

/// Where the data that is decoded came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventType<'a> {
    /// A server-sent event of this name, which is `message` if it had none.
    Named(&'a str),
    /// A body without any event, as from a server that ignored `stream`.
    WholeBody,
    /// Lines among the events that were no fields of theirs.
    StrayLines,
}

impl EventType<'_> {
    /// `None` for lines that the standard for server-sent events has a client ignore. `expected` is for the error.
    pub(super) fn parse<'a, T: Deserialize<'a>>(
        self,
        data: &'a str,
        expected: &str,
    ) -> Result<Option<T>, DecodeError> {
        match serde_json::from_str(data) {
            Ok(parsed) => Ok(Some(parsed)),
            Err(_) if self == Self::StrayLines => Ok(None),
            Err(error) => Err(DecodeError::Malformed {
                why: format!("not {expected} ({error})"),
                is_cut_short: error.is_eof(),
            }),
        }
    }
}

#[derive(Debug)]
pub(crate) enum DecodeError {
    /// The data is the server's report of an error.
    Reported,
    /// `is_cut_short` if it could be the start of a valid event.
    Malformed { why: String, is_cut_short: bool },
}

/// What a finish reason means for the measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FinishReason {
    /// The model ended its reply, or called a tool.
    Stop,
    /// The token limit or the context cut it.
    Length,
    /// The server gave up on it.
    Aborted,
    /// Something else ended it, such as a content filter or a guard against repetition.
    Other,
}

impl FinishReason {
    /// Gateways pass on their providers' own words, some in upper case.
    pub fn of(reason: &str) -> Self {
        match reason.to_ascii_lowercase().as_str() {
            "stop" | "stop_sequence" | "eos" | "eos_token" | "end_turn" | "complete" | "completed" => {
                Self::Stop
            }
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::Stop,
            "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => Self::Length,
            "abort" | "aborted" | "error" | "cancelled" | "canceled" | "timeout" => Self::Aborted,
            // DeepSeek's word for an interruption.
            "insufficient_system_resource" => Self::Aborted,
            // Such as Z.ai's `network_error`.
            other if other.ends_with("_error") => Self::Aborted,
            _ => Self::Other,
        }
    }
}
