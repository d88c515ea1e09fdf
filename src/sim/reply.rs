//! Decides what a reply says, how long it is and how it ends.

use std::ops::Range;
use std::sync::LazyLock;

use rand::{Rng, RngExt};

use super::refusal::{Cause, Refusal};
use super::request::{Endpoint, Request};
use super::{Config, Engine, Fault, hash};

/// Nine in ten natural answers are longer than the usual limit of 256 tokens.
const NATURAL_TOKENS: Range<u64> = 200..800;
/// A few words, and then the result.
const ANSWER_TOKENS: u32 = 8;
/// A fault that breaks a stream strikes after at most this many tokens.
const TOKENS_BEFORE_FAULT: u32 = 8;

/// Each is one token and needs no escaping in JSON.
static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "the a of and to in is that it for with as on by from this but not or when while after before under \
     over between river garden window market morning winter letter bridge village harbor kitchen forest \
     station engine teacher neighbor island road field stone paper music water light table story reason \
     answer number picture journey weather evening people carries opens follows builds keeps finds brings \
     turns holds shows reads writes waits moves grows begins returns watches crosses quiet early small \
     bright heavy simple narrow green warm distant careful common steady old new long plain slowly often \
     again almost never always here there soon together rather still every some many few other"
        .split(' ')
        .collect()
});

pub(super) fn word(choice: u64) -> &'static str {
    WORDS[(choice % WORDS.len() as u64) as usize]
}

#[derive(Debug)]
pub(super) struct Reply {
    /// At least 1, reasoning included.
    pub(super) tokens: u32,
    pub(super) reasoning_tokens: u32,
    pub(super) ending: Ending,
    fault: Option<Fault>,
    seed: u64,
    /// What it gives as the result of a sum.
    pub(super) answer: Option<i64>,
}

#[derive(Debug)]
pub(super) enum Ending {
    Finish(&'static str),
    Error(Refusal),
    Malformed,
    Truncated,
    Stalled,
    Reset,
}

impl Reply {
    /// The same prompt gets the same words, as it would at temperature 0.
    pub(super) fn healthy(config: &Config, request: &Request) -> Self {
        let seed = hash::of_tokens(config.seed, &request.prompt);
        let drawn = NATURAL_TOKENS.start + seed % (NATURAL_TOKENS.end - NATURAL_TOKENS.start);
        let reasoning = if request.endpoint == Endpoint::Chat { config.reasoning_tokens } else { 0 };
        let usual = if request.sum.is_some() { ANSWER_TOKENS } else { drawn as u32 };
        let natural = reasoning.saturating_add(config.reply_tokens.unwrap_or(usual));
        let wanted = if request.ignore_eos { u32::MAX } else { natural.max(request.min_tokens) };
        let limit = request.max_tokens.unwrap_or(u32::MAX).min(config.context - request.prompt_tokens());
        let tokens = wanted.min(limit);
        let ending = Ending::Finish(if wanted < limit { "stop" } else { "length" });
        Self {
            tokens,
            reasoning_tokens: reasoning.min(tokens),
            ending,
            fault: None,
            seed,
            answer: request.sum,
        }
    }

    /// Spoils the reply, or refuses the request if the fault strikes before the stream.
    pub(super) fn with_fault(
        mut self,
        fault: Fault,
        config: &Config,
        random: &mut impl Rng,
    ) -> Result<Self, Refusal> {
        let engine = config.engine;
        let early_ending = match fault {
            Fault::RateLimited => {
                return Err(Cause::RateLimited.saying("Too many requests. Try again later."));
            }
            Fault::Http4xx => return Err(Cause::Invalid.saying("The simulator rejected this request.")),
            Fault::Http5xx => return Err(Cause::Internal.saying("The simulated engine failed.")),
            Fault::ContextOverflow => {
                return Err(Refusal::overflow(engine, config.context.saturating_add(1), config.context));
            }
            Fault::Harmony if !engine.has_error_events() => return Err(harmony_error(engine, random)),
            Fault::Harmony => Some(Ending::Error(harmony_error(engine, random))),
            Fault::StreamError => Some(Ending::Error(Cause::Internal.saying("The simulated engine failed."))),
            Fault::Aborted => Some(Ending::Finish("abort")),
            Fault::Malformed => Some(Ending::Malformed),
            Fault::Truncated => Some(Ending::Truncated),
            Fault::Stalled => Some(Ending::Stalled),
            Fault::Reset => Some(Ending::Reset),
            Fault::WrongAnswer => {
                self.answer = self.answer.map(|sum| sum + 1);
                return Ok(self);
            }
            Fault::Empty => {
                self.tokens = 1;
                self.ending = Ending::Finish("stop");
                None
            }
            _ => None,
        };
        // A corrupt reply was never split into channels, and a broken one must show some text first.
        if early_ending.is_none() || !engine.streams_reasoning() {
            self.reasoning_tokens = 0;
        }
        if let Some(ending) = early_ending {
            self.tokens = self.tokens.min(random.random_range(1..=TOKENS_BEFORE_FAULT));
            self.reasoning_tokens = self.reasoning_tokens.min(self.tokens);
            self.ending = ending;
        }
        self.fault = Some(fault);
        Ok(self)
    }

    pub(super) fn write_text(&self, tokens: Range<u32>, text: &mut String) {
        for index in tokens {
            match (self.fault, index) {
                (Some(Fault::SilentDrop | Fault::Empty), _) => {}
                (Some(Fault::Degenerate), _) => text.push('!'),
                (Some(Fault::LeakedStripped), 0) => text.push_str("assistantfinal"),
                (Some(Fault::LeakedTokens), 0) if self.tokens == 1 => text.push_str("<|channel|>"),
                // Split, so that only a client that looks across chunks finds it.
                (Some(Fault::LeakedTokens), 0) => text.push_str("<|chan"),
                (Some(Fault::LeakedTokens), 1) => text.push_str("nel|>"),
                _ if self.answer.is_some() && index + 1 == self.tokens => {
                    text.extend(self.answer.map(|sum| format!(" {sum}")))
                }
                _ => text.extend([" ", word(hash::mix(self.seed, index.into()))]),
            }
        }
    }
}

fn harmony_error(engine: Engine, random: &mut impl Rng) -> Refusal {
    const PARSER_ERRORS: [&str; 3] = [
        "Unexpected token 0 while expecting start token 200006",
        "Unknown role: assistant<|end|>!!!<|end|><|start|>!!",
        "Unexpected EOS while waiting for message header to complete",
    ];
    Cause::Internal.saying(match engine {
        Engine::LlamaServer => "The model produced output that does not match the expected peg-native format",
        Engine::Ollama => "error parsing tool call: raw='!!!'",
        _ => PARSER_ERRORS[random.random_range(0..PARSER_ERRORS.len())],
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::tokenizer;
    use super::*;

    fn reply(config: &Config, mut body: Value) -> Reply {
        body["stream"] = json!(true);
        let request = Request::read(config, Endpoint::Completions, body.to_string().as_bytes()).unwrap();
        Reply::healthy(config, &request)
    }

    #[test]
    fn every_word_is_one_token() {
        for word in WORDS.iter() {
            assert!(!word.is_empty() && tokenizer::encode(&format!(" {word}")).len() == 1, "{word:?}");
        }
    }

    #[test]
    fn length_follows_the_limit_the_context_and_ignore_eos() {
        let config = Config { reply_tokens: Some(10), context: 50, ..Config::default() };
        for (mut body, tokens, reason) in [
            (json!({}), 10, "stop"),
            (json!({"max_tokens": 4}), 4, "length"),
            (json!({"max_tokens": 30, "min_tokens": 20}), 20, "stop"),
            (json!({"max_tokens": 30, "ignore_eos": true}), 30, "length"),
            (json!({"max_tokens": 99, "ignore_eos": true}), 47, "length"),
        ] {
            body["prompt"] = json!([1, 2, 3]);
            let reply = reply(&config, body);
            assert_eq!(reply.tokens, tokens);
            assert!(matches!(reply.ending, Ending::Finish(given) if given == reason), "{reply:?}");
        }
    }

    #[test]
    fn the_prompt_decides_the_natural_length() {
        let length = |id: u32| reply(&Config::default(), json!({"prompt": [id]})).tokens;
        assert_eq!(length(7), length(7));
        assert!((160..200).contains(&(0..200).filter(|&id| length(id) > 256).count()));
    }
}
