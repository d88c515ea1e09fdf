//! Decides what a reply says, how long it is and how it ends.

use std::ops::Range;
use std::sync::LazyLock;

use rand::{Rng, RngExt};

use super::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Trtllm, Vllm};
use super::api_error::{ApiError, ApiErrorKind};
use super::request::{GenerationEndpoint, GenerationRequest};
use super::{Config, InjectedFault, hash};

/// The length of an answer that no limit cuts short. Nine in ten exceed the usual limit of 256 tokens.
const NATURAL_TOKENS: Range<u64> = 200..800;
/// The length of the answer to an arithmetic question: a few words, and then the number.
const ARITHMETIC_ANSWER_TOKENS: u32 = 8;
/// A fault that breaks a stream does so after at most this many tokens.
const MAX_TOKENS_BEFORE_FAULT: u32 = 8;

/// The words of every reply. Each is one token and needs no escaping in JSON.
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

/// The word that an arbitrary number selects.
pub(super) fn word(choice: u64) -> &'static str {
    WORDS[(choice % WORDS.len() as u64) as usize]
}

/// A reply, decided in full before its first token is generated.
#[derive(Debug)]
pub(super) struct PlannedReply {
    /// At least 1, reasoning included.
    pub(super) tokens: u32,
    pub(super) reasoning_tokens: u32,
    pub(super) ending: PlannedEnding,
    corruption: Option<TextCorruption>,
    seed: u64,
    /// If present, this number is the reply's last token.
    arithmetic_answer: Option<i64>,
}

/// How a stream ends after its last token.
#[derive(Debug)]
pub(super) enum PlannedEnding {
    /// A finish reason, any usage, and `[DONE]`.
    Finish(PlannedFinishReason),
    Error(ApiError),
    /// An event whose JSON is cut off, then `[DONE]`.
    Malformed,
    /// The HTTP body ends properly, but with no finish reason and no `[DONE]`.
    Truncated,
    /// Nothing more is sent, and the connection stays open.
    Stalled,
    /// A TCP reset.
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PlannedFinishReason {
    Stop,
    Length,
    Abort,
}

impl PlannedFinishReason {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::Abort => "abort",
        }
    }
}

/// What is wrong with the text of a reply that ends normally.
#[derive(Clone, Copy, Debug)]
enum TextCorruption {
    /// Tokens are billed, but have no text.
    NoText,
    /// Every token is `!`.
    Degenerate,
    /// It starts with a Harmony control token.
    LeakedTokens,
    /// It starts with a Harmony header whose control tokens were stripped.
    LeakedStripped,
}

impl PlannedReply {
    /// The reply without a fault. The same prompt gets the same words, as it would at temperature 0.
    pub(super) fn new(config: &Config, request: &GenerationRequest) -> Self {
        let seed = hash::of_tokens(config.seed, &request.prompt);
        let reasoning_tokens = match request.endpoint {
            GenerationEndpoint::Chat => config.reasoning_tokens,
            GenerationEndpoint::Completions => 0,
        };
        let default_answer_tokens = if request.arithmetic_answer.is_some() {
            ARITHMETIC_ANSWER_TOKENS
        } else {
            (NATURAL_TOKENS.start + seed % (NATURAL_TOKENS.end - NATURAL_TOKENS.start)) as u32
        };
        let natural_tokens =
            reasoning_tokens.saturating_add(config.reply_tokens.unwrap_or(default_answer_tokens));
        let tokens_until_eos =
            if request.ignore_eos { u32::MAX } else { natural_tokens.max(request.min_tokens) };
        let limit = request.max_tokens.unwrap_or(u32::MAX).min(config.context - request.prompt_tokens());
        let tokens = tokens_until_eos.min(limit);
        let reason =
            if tokens_until_eos < limit { PlannedFinishReason::Stop } else { PlannedFinishReason::Length };
        Self {
            tokens,
            reasoning_tokens: reasoning_tokens.min(tokens),
            ending: PlannedEnding::Finish(reason),
            corruption: None,
            seed,
            arithmetic_answer: request.arithmetic_answer,
        }
    }

    /// Changes the reply as `fault` demands. An error means that the request fails before any stream.
    pub(super) fn apply_fault(
        &mut self,
        fault: InjectedFault,
        config: &Config,
        rng: &mut impl Rng,
    ) -> Result<(), ApiError> {
        let engine = config.engine;
        match fault {
            // The caller never responds, so the reply does not matter.
            InjectedFault::Timeout => {}

            InjectedFault::RateLimited => {
                return Err(ApiErrorKind::RateLimited.with_message("Too many requests. Try again later."));
            }
            InjectedFault::Http4xx => {
                return Err(ApiErrorKind::Invalid.with_message("The simulator rejected this request."));
            }
            InjectedFault::Http5xx => return Err(engine_error()),
            InjectedFault::ContextOverflow => {
                return Err(ApiError::context_overflow(
                    engine,
                    config.context.saturating_add(1),
                    config.context,
                ));
            }

            InjectedFault::Harmony => {
                let error = harmony_error(engine, rng);
                if !engine.has_error_events() {
                    return Err(error);
                }
                self.end_early(PlannedEnding::Error(error), engine, rng);
            }
            InjectedFault::StreamError => self.end_early(PlannedEnding::Error(engine_error()), engine, rng),
            InjectedFault::Aborted => {
                self.end_early(PlannedEnding::Finish(PlannedFinishReason::Abort), engine, rng)
            }
            InjectedFault::Malformed => self.end_early(PlannedEnding::Malformed, engine, rng),
            InjectedFault::Truncated => self.end_early(PlannedEnding::Truncated, engine, rng),
            InjectedFault::Stalled => self.end_early(PlannedEnding::Stalled, engine, rng),
            InjectedFault::Reset => self.end_early(PlannedEnding::Reset, engine, rng),

            InjectedFault::LeakedTokens => self.corrupt(TextCorruption::LeakedTokens),
            InjectedFault::LeakedStripped => self.corrupt(TextCorruption::LeakedStripped),
            InjectedFault::Degenerate => self.corrupt(TextCorruption::Degenerate),
            InjectedFault::SilentDrop => self.corrupt(TextCorruption::NoText),
            InjectedFault::Empty => {
                self.tokens = 1;
                self.ending = PlannedEnding::Finish(PlannedFinishReason::Stop);
                self.corrupt(TextCorruption::NoText);
            }
            InjectedFault::WrongAnswer => {
                self.arithmetic_answer = self.arithmetic_answer.map(|answer| answer + 1)
            }
        }
        Ok(())
    }

    fn end_early(&mut self, ending: PlannedEnding, engine: Dialect, rng: &mut impl Rng) {
        self.tokens = self.tokens.min(rng.random_range(1..=MAX_TOKENS_BEFORE_FAULT));
        // The stream must show some text before it breaks, and hidden reasoning would show none.
        self.reasoning_tokens =
            if engine.streams_reasoning() { self.reasoning_tokens.min(self.tokens) } else { 0 };
        self.ending = ending;
    }

    fn corrupt(&mut self, corruption: TextCorruption) {
        self.corruption = Some(corruption);
        // An engine fails to split corrupt output into reasoning and answer, so all of it is the answer.
        self.reasoning_tokens = 0;
    }

    /// Appends the text of the tokens at these positions.
    pub(super) fn write_text(&self, positions: Range<u32>, text: &mut String) {
        for position in positions {
            if let Some(corrupt) = self.corrupt_token(position) {
                text.push_str(corrupt);
                continue;
            }
            text.push(' ');
            match self.arithmetic_answer {
                Some(answer) if position + 1 == self.tokens => text.push_str(&answer.to_string()),
                _ => text.push_str(word(hash::mix(self.seed, position.into()))),
            }
        }
    }

    /// The text that replaces the token at `position`, if that token is corrupt.
    fn corrupt_token(&self, position: u32) -> Option<&'static str> {
        match (self.corruption?, position) {
            (TextCorruption::NoText, _) => Some(""),
            (TextCorruption::Degenerate, _) => Some("!"),
            (TextCorruption::LeakedStripped, 0) => Some("assistantfinal"),
            (TextCorruption::LeakedTokens, 0) if self.tokens == 1 => Some("<|channel|>"),
            // Split in two, so that only a client that looks across chunks finds it.
            (TextCorruption::LeakedTokens, 0) => Some("<|chan"),
            (TextCorruption::LeakedTokens, 1) => Some("nel|>"),
            (TextCorruption::LeakedStripped | TextCorruption::LeakedTokens, _) => None,
        }
    }
}

fn engine_error() -> ApiError {
    ApiErrorKind::Internal.with_message("The simulated engine failed.")
}

/// What the engine says when it cannot parse gpt-oss output, which is in the Harmony format.
fn harmony_error(engine: Dialect, rng: &mut impl Rng) -> ApiError {
    const PARSER_ERRORS: [&str; 3] = [
        "Unexpected token 0 while expecting start token 200006",
        "Unknown role: assistant<|end|>!!!<|end|><|start|>!!",
        "Unexpected EOS while waiting for message header to complete",
    ];
    let message = match engine {
        LlamaServer => "The model produced output that does not match the expected peg-native format",
        Ollama => "error parsing tool call: raw='!!!'",
        Vllm | Trtllm | Sglang | Openai | Generic => PARSER_ERRORS[rng.random_range(0..PARSER_ERRORS.len())],
    };
    ApiErrorKind::Internal.with_message(message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::PlannedFinishReason::{Length, Stop};
    use super::*;
    use crate::sim::tokenizer;

    fn plan_completion(config: &Config, mut body: Value) -> PlannedReply {
        body["stream"] = json!(true);
        let body = body.to_string();
        let request =
            GenerationRequest::parse(config, GenerationEndpoint::Completions, body.as_bytes()).unwrap();
        PlannedReply::new(config, &request)
    }

    #[test]
    fn every_word_is_one_token() {
        for word in WORDS.iter() {
            assert!(!word.is_empty());
            assert_eq!(tokenizer::encode(&format!(" {word}")).len(), 1, "{word:?}");
        }
    }

    #[test]
    fn length_follows_the_limit_the_context_and_ignore_eos() {
        let config = Config { reply_tokens: Some(10), context: 50, ..Config::default() };
        for (mut body, tokens, expected_reason) in [
            (json!({}), 10, Stop),
            (json!({"max_tokens": 4}), 4, Length),
            (json!({"max_tokens": 30, "min_tokens": 20}), 20, Stop),
            (json!({"max_tokens": 30, "ignore_eos": true}), 30, Length),
            (json!({"max_tokens": 99, "ignore_eos": true}), 47, Length),
        ] {
            body["prompt"] = json!([1, 2, 3]);
            let reply = plan_completion(&config, body);
            assert_eq!(reply.tokens, tokens);
            let PlannedEnding::Finish(reason) = reply.ending else { panic!("no finish reason: {reply:?}") };
            assert_eq!(reason, expected_reason, "{reply:?}");
        }
    }

    #[test]
    fn the_prompt_decides_the_natural_length() {
        let length = |id: u32| plan_completion(&Config::default(), json!({"prompt": [id]})).tokens;
        assert_eq!(length(7), length(7));
        let long_replies = (0..200).filter(|&id| length(id) > 256).count();
        assert!((160..200).contains(&long_replies), "{long_replies}");
    }
}
