//! Ollama accepts any header and drops what lies between messages. It gives up on a token that repeats.

use super::{OutputChannel, ParsedToken, ReplyParser, ends_message};
use crate::sim::ServerLog;
use crate::sim::reply::PlannedEnding;
use crate::sim::vocabulary::{ANALYSIS, COMMENTARY, MESSAGE, START, Token};

/// One more of the same token in a row ends the stream.
const MAX_REPEATS: u32 = 31;

enum State {
    /// With the text that was skipped so far.
    ExpectStart(String),
    Header(OutputChannel),
    Body(OutputChannel),
}

pub(super) struct HarmonyParser {
    state: State,
    log: ServerLog,
}

impl HarmonyParser {
    pub(super) fn new(log: ServerLog) -> Self {
        Self { state: State::Header(OutputChannel::Answer), log }
    }
}

impl ReplyParser for HarmonyParser {
    fn read(&mut self, token: &Token) -> Option<OutputChannel> {
        match &mut self.state {
            State::ExpectStart(skipped) if *token == START => {
                if !skipped.is_empty() {
                    self.log.ollama_skipped(&format!("{skipped}{}", START.text));
                }
                self.state = State::Header(OutputChannel::Answer);
            }
            State::ExpectStart(skipped) => skipped.push_str(&token.text),
            State::Header(channel) if *token == MESSAGE => {
                let channel = *channel;
                self.state = State::Body(channel);
                return channel.of_header_end();
            }
            State::Header(channel) if *token == COMMENTARY[0] => *channel = OutputChannel::Arguments,
            State::Header(channel) if *token == ANALYSIS => *channel = OutputChannel::Reasoning,
            State::Header(_) => {}
            State::Body(_) if ends_message(token) => self.state = State::ExpectStart(String::new()),
            State::Body(channel) => return Some(*channel),
        }
        None
    }
}

/// Applies to every model and both endpoints.
pub(super) struct RepeatLimit {
    parser: Box<dyn ReplyParser>,
    latest_id: Option<u32>,
    repeats: u32,
}

impl RepeatLimit {
    pub(super) fn around(parser: Box<dyn ReplyParser>) -> Self {
        Self { parser, latest_id: None, repeats: 0 }
    }

    fn is_exceeded(&self) -> bool {
        self.repeats > MAX_REPEATS
    }
}

impl ReplyParser for RepeatLimit {
    fn read(&mut self, token: &Token) -> Option<OutputChannel> {
        if self.latest_id != Some(token.id) {
            self.latest_id = Some(token.id);
            self.repeats = 0;
        }
        self.repeats += 1;
        if self.is_exceeded() { None } else { self.parser.read(token) }
    }

    fn end_batch(&mut self, _batch: &mut [ParsedToken]) -> Option<PlannedEnding> {
        self.is_exceeded().then_some(PlannedEnding::Truncated)
    }
}
