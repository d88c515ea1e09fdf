//! llama-server streams nothing after the first text that its grammar lacks, and fails when generation ends.

use super::{OutputChannel, ReplyParser};
use crate::sim::api_error::{ApiError, ApiErrorKind};
use crate::sim::vocabulary::{CALL, END, MESSAGE, RETURN, Token};

/// Begins each message. The prompt ends with it, and the position in an error counts it.
const ROLE: &str = "<|start|>assistant";
const ANALYSIS_HEADER: &str = "<|channel|>analysis<|message|>";
const FINAL_HEADER: &str = "<|channel|>final<|message|>";
const JSON_HEADER: &str = "<|channel|>final <|constrain|>json<|message|>";
const CALL_HEADER_START: &str = "<|channel|>commentary to=";

#[derive(Clone, Copy)]
enum State {
    Role,
    Header,
    /// The rest of the header of a call.
    Recipient,
    Body(OutputChannel),
    /// Whatever follows the answer is ignored.
    Answered,
}

pub(super) struct HarmonyParser {
    state: State,
    parsed_bytes: usize,
    /// The text that is not yet a whole role or header. Once it can no longer become one, it only grows.
    pending: String,
}

impl HarmonyParser {
    pub(super) fn new() -> Self {
        Self { state: State::Header, parsed_bytes: ROLE.len(), pending: String::new() }
    }

    /// The texts that may come next, each with the state after it.
    fn expected(&self) -> &'static [(&'static str, State)] {
        match self.state {
            State::Role => &[(ROLE, State::Header)],
            State::Header => &[
                (ANALYSIS_HEADER, State::Body(OutputChannel::Reasoning)),
                (FINAL_HEADER, State::Body(OutputChannel::Answer)),
                (JSON_HEADER, State::Body(OutputChannel::Answer)),
                (CALL_HEADER_START, State::Recipient),
            ],
            State::Recipient | State::Body(_) | State::Answered => &[],
        }
    }

    fn read_framing(&mut self, text: &str) {
        self.pending.push_str(text);
        if let Some(&(_, next)) = self.expected().iter().find(|(whole, _)| *whole == self.pending) {
            self.parsed_bytes += self.pending.len();
            self.pending.clear();
            self.state = next;
        }
    }
}

impl ReplyParser for HarmonyParser {
    fn read(&mut self, token: &Token) -> Option<OutputChannel> {
        // The end-of-generation tokens have no text.
        if [RETURN, CALL].contains(token) {
            return None;
        }
        match self.state {
            State::Role | State::Header => self.read_framing(&token.text),
            State::Recipient => {
                self.parsed_bytes += token.text.len();
                if *token == MESSAGE {
                    self.state = State::Body(OutputChannel::Arguments);
                    return Some(OutputChannel::CallStart);
                }
            }
            State::Body(channel) => {
                self.parsed_bytes += token.text.len();
                if *token != END {
                    return Some(channel);
                }
                self.state = match channel {
                    OutputChannel::Reasoning | OutputChannel::CallStart | OutputChannel::Arguments => {
                        State::Role
                    }
                    OutputChannel::Answer => State::Answered,
                };
            }
            State::Answered => {}
        }
        None
    }

    fn finish(&mut self) -> Result<String, ApiError> {
        let could_go_on = self.expected().iter().any(|(whole, _)| whole.starts_with(&self.pending));
        if self.pending.is_empty() || could_go_on {
            return Ok(String::new());
        }
        let message = format!("Failed to parse input at pos {}: {}", self.parsed_bytes, self.pending);
        Err(ApiErrorKind::Internal.with_message(message))
    }
}
