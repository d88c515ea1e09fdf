//! How each engine turns generated tokens into reasoning and an answer, and what it does when it cannot.

mod harmony_library;
mod llama_server;
mod ollama;
mod sglang;
#[cfg(test)]
mod tests;
mod trtllm;
mod vllm;

use super::Config;
use super::Dialect::{Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use super::api_error::ApiError;
use super::reply::{PlannedEnding, ReplyFormat};
use super::vocabulary::{CALL, CLOSE_CALL, END, OPEN_CALL, RETURN, Token};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OutputChannel {
    Reasoning,
    Answer,
    /// The token after which the engine knows the name of the next call. Its own text is not streamed.
    CallStart,
    Arguments,
}

impl OutputChannel {
    /// The channel of the token that ends the header of a Harmony message in this channel.
    fn of_header_end(self) -> Option<Self> {
        (self == Self::Arguments).then_some(Self::CallStart)
    }
}

pub(super) struct ParsedToken {
    pub(super) token: Token,
    /// Absent if the token's text is not streamed.
    pub(super) channel: Option<OutputChannel>,
}

pub(super) trait ReplyParser: Send {
    /// The channel in which the next token's text is streamed, if any.
    fn read(&mut self, token: &Token) -> Option<OutputChannel>;

    /// Follows the tokens of one engine output. An ending stops generation there.
    fn end_batch(&mut self, _batch: &mut [ParsedToken]) -> Option<PlannedEnding> {
        None
    }

    /// Follows the last token. Gives text to add to the answer, or the error that replaces the finish reason.
    fn finish(&mut self) -> Result<String, ApiError> {
        Ok(String::new())
    }
}

pub(super) fn for_reply(config: &Config, format: ReplyFormat, request_number: u64) -> Box<dyn ReplyParser> {
    let log = config.log.clone();
    let parser: Box<dyn ReplyParser> = match (format, config.engine) {
        (ReplyFormat::NoText, _) => Box::new(NoTextParser),
        (ReplyFormat::Plain { reasoning_tokens }, _) => {
            Box::new(PlainParser { reasoning_tokens, next: Some(OutputChannel::Answer) })
        }
        (ReplyFormat::Harmony, Vllm) => Box::new(vllm::HarmonyParser::new(log)),
        (ReplyFormat::Harmony, Trtllm) => Box::new(trtllm::HarmonyParser::new(log, request_number)),
        (ReplyFormat::Harmony, LlamaServer) => Box::new(llama_server::HarmonyParser::new()),
        (ReplyFormat::Harmony, Sglang) => Box::new(sglang::HarmonyParser::default()),
        (ReplyFormat::Harmony, Ollama) => Box::new(ollama::HarmonyParser::new(log)),
        (ReplyFormat::Harmony, Openai | Generic | Tei) => {
            unreachable!("their replies are never in Harmony's format")
        }
    };
    match config.engine {
        Ollama => Box::new(ollama::RepeatLimit::around(parser)),
        Vllm | Trtllm | LlamaServer | Sglang | Openai | Generic | Tei => parser,
    }
}

struct NoTextParser;

impl ReplyParser for NoTextParser {
    fn read(&mut self, _token: &Token) -> Option<OutputChannel> {
        None
    }
}

struct PlainParser {
    /// How many are still to come.
    reasoning_tokens: u32,
    /// The channel of the next token after the reasoning. Text after a call is dropped.
    next: Option<OutputChannel>,
}

impl ReplyParser for PlainParser {
    fn read(&mut self, token: &Token) -> Option<OutputChannel> {
        if self.reasoning_tokens > 0 {
            self.reasoning_tokens -= 1;
            return Some(OutputChannel::Reasoning);
        }
        match self.next {
            _ if *token == OPEN_CALL => self.next = Some(OutputChannel::CallStart),
            _ if *token == CLOSE_CALL => self.next = None,
            Some(OutputChannel::CallStart) => return self.next.replace(OutputChannel::Arguments),
            channel => return channel,
        }
        None
    }
}

/// Where the strict parsers stream a message of this Harmony channel. They drop one of an unknown channel.
fn known_channel(name: &str) -> Option<OutputChannel> {
    match name {
        "analysis" => Some(OutputChannel::Reasoning),
        "final" => Some(OutputChannel::Answer),
        _ => None,
    }
}

fn ends_message(token: &Token) -> bool {
    [END, RETURN, CALL].contains(token)
}
