//! What one event tells of the generated tokens.

use super::calls::CallDelta;
use crate::sim::parser::{OutputChannel, ParsedToken};

#[derive(Default)]
pub(in crate::sim) struct Delta {
    pub(super) reasoning: String,
    pub(super) answer: String,
    pub(in crate::sim) calls: Vec<CallDelta>,
    /// Also of the tokens that have no text.
    pub(super) token_ids: Vec<u32>,
}

impl Delta {
    /// Keeps the allocations.
    pub(in crate::sim) fn clear(&mut self) {
        self.reasoning.clear();
        self.answer.clear();
        self.calls.clear();
        self.token_ids.clear();
    }

    /// Whether the token fits without mixing reasoning with the answer.
    pub(in crate::sim) fn accepts(&self, parsed: &ParsedToken) -> bool {
        match parsed.channel {
            Some(OutputChannel::Reasoning) => self.answer.is_empty(),
            Some(OutputChannel::Answer | OutputChannel::CallStart | OutputChannel::Arguments) => {
                self.reasoning.is_empty()
            }
            None => true,
        }
    }

    pub(in crate::sim) fn add(&mut self, parsed: &ParsedToken) {
        self.token_ids.push(parsed.token.id);
        match parsed.channel {
            Some(OutputChannel::Reasoning) => self.reasoning.push_str(&parsed.token.text),
            Some(OutputChannel::Answer) => self.answer.push_str(&parsed.token.text),
            Some(OutputChannel::CallStart | OutputChannel::Arguments) | None => {}
        }
    }

    pub(in crate::sim) fn add_to_answer(&mut self, text: &str) {
        self.answer.push_str(text);
    }

    pub(in crate::sim) fn tokens(&self) -> u32 {
        self.token_ids.len() as u32
    }
}
