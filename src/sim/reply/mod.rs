//! Decides what the model generates for a request, and how its stream ends.

mod harmony;
mod plain;
mod script;

use std::ops::Range;

use rand::{Rng, RngExt};

use super::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Trtllm, Vllm};
use super::api_error::{ApiError, ApiErrorKind};
use super::request::GenerationRequest;
use super::{Config, InjectedFault, hash};

pub(crate) use harmony::HarmonyCase;
pub(super) use harmony::MIN_TOKENS_FOR_CASE;
pub(super) use script::HarmonyError;
use script::Script;

/// The length of an answer that no limit cuts short. Nine in ten exceed the usual limit of 256 tokens.
const NATURAL_TOKENS: Range<u64> = 200..800;
/// The length of the answer to an arithmetic question: a few words, and then the number.
const ARITHMETIC_ANSWER_TOKENS: u32 = 8;
/// A fault that breaks a stream does so after at most this many tokens of text.
const MAX_TOKENS_BEFORE_FAULT: u32 = 8;

/// A reply, decided in full before its first token is generated. The engine's parser may still end it otherwise.
#[derive(Debug)]
pub(super) struct PlannedReply {
    pub(super) script: Script,
    /// At least 1, reasoning and Harmony's headers included.
    pub(super) tokens: u32,
    pub(super) format: ReplyFormat,
    pub(super) ending: PlannedEnding,
}

/// How the engine finds the text among a reply's tokens.
#[derive(Clone, Copy, Debug)]
pub(super) enum ReplyFormat {
    Plain {
        /// So many first tokens are reasoning.
        reasoning_tokens: u32,
    },
    Harmony,
    /// It finds none, although the tokens are billed.
    NoText,
}

/// How a stream ends after its last token.
#[derive(Debug)]
pub(super) enum PlannedEnding {
    /// A finish reason, any usage, and `[DONE]`.
    Finish(PlannedFinishReason),
    /// `stop` and usage, then `cancelled` and usage again: TensorRT-LLM aborts a reply that it has ended.
    StopThenCancelled,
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
    Cancelled,
}

impl PlannedFinishReason {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::Abort => "abort",
            Self::Cancelled => "cancelled",
        }
    }
}

/// What the model generates in place of a good reply.
#[derive(Clone, Copy, Debug)]
enum TextFlaw {
    NoText,
    /// It ends at once.
    Empty,
    /// Token 0, again and again.
    Degenerate,
    /// It starts with the text of a Harmony control token.
    LeakedTokens,
    /// It starts with a Harmony header whose control tokens were stripped.
    LeakedStripped,
    Harmony(HarmonyCase),
}

/// What the model means to say.
struct Outline {
    seed: u64,
    reasoning_tokens: u32,
    /// At least 1.
    answer_tokens: u32,
    /// If present, the answer ends with this number.
    arithmetic_answer: Option<i64>,
    limit: u32,
    min_tokens: u32,
    ignore_eos: bool,
    is_eos_banned: bool,
}

/// What a fault does to a reply.
enum FaultEffect {
    Nothing,
    /// The request fails before any stream.
    Refusal(ApiError),
    EarlyEnd(PlannedEnding),
    Flaw(TextFlaw),
    WrongAnswer,
}

impl PlannedReply {
    /// The same prompt gets the same words, as it would at temperature 0. An error means that `fault` fails the
    /// request before any stream.
    pub(super) fn new(
        config: &Config,
        request: &GenerationRequest,
        fault: Option<InjectedFault>,
        rng: &mut impl Rng,
    ) -> Result<Self, ApiError> {
        let mut outline = Outline::new(config, request);
        let plan = if request.is_harmony { Self::harmony } else { Self::plain };
        match fault.map_or(FaultEffect::Nothing, |fault| FaultEffect::of(fault, config, request, rng)) {
            FaultEffect::Nothing => Ok(plan(&outline, None)),
            FaultEffect::Refusal(error) => Err(error),
            FaultEffect::EarlyEnd(ending) => Ok(plan(&outline, None).ended_early(ending, config.engine, rng)),
            FaultEffect::Flaw(flaw) => Ok(plan(&outline, Some(flaw))),
            FaultEffect::WrongAnswer => {
                outline.arithmetic_answer = outline.arithmetic_answer.map(|answer| answer + 1);
                Ok(plan(&outline, None))
            }
        }
    }

    fn harmony(outline: &Outline, flaw: Option<TextFlaw>) -> Self {
        let script = harmony::script(outline, flaw);
        // `<|return|>` is one of the script's tokens, so a reply may stop exactly at its limit.
        let is_cut = script.len() > outline.limit;
        Self {
            tokens: script.len().min(outline.limit),
            format: if let Some(TextFlaw::NoText) = flaw {
                ReplyFormat::NoText
            } else {
                ReplyFormat::Harmony
            },
            ending: PlannedEnding::finish(is_cut),
            script,
        }
    }

    fn plain(outline: &Outline, flaw: Option<TextFlaw>) -> Self {
        let natural_tokens = outline.reasoning_tokens.saturating_add(outline.answer_tokens);
        let tokens_until_eos =
            if outline.ignore_eos { u32::MAX } else { natural_tokens.max(outline.min_tokens) };
        let (tokens, is_cut) = match flaw {
            Some(TextFlaw::Empty) => (1, false),
            _ => (tokens_until_eos.min(outline.limit), tokens_until_eos >= outline.limit),
        };
        let format = match flaw {
            None => ReplyFormat::Plain { reasoning_tokens: outline.reasoning_tokens },
            Some(TextFlaw::NoText | TextFlaw::Empty) => ReplyFormat::NoText,
            // An engine fails to split corrupt output into reasoning and answer, so all of it is the answer.
            Some(_) => ReplyFormat::Plain { reasoning_tokens: 0 },
        };
        Self {
            script: plain::script(outline, flaw, tokens),
            tokens,
            format,
            ending: PlannedEnding::finish(is_cut),
        }
    }

    /// The stream shows some text before it breaks.
    fn ended_early(mut self, ending: PlannedEnding, engine: Dialect, rng: &mut impl Rng) -> Self {
        let mut tokens = rng.random_range(1..=MAX_TOKENS_BEFORE_FAULT);
        if let ReplyFormat::Harmony = self.format {
            tokens += harmony::FIRST_HEADER_TOKENS;
        }
        if !engine.streams_reasoning() {
            self.format = ReplyFormat::Plain { reasoning_tokens: 0 };
        }
        Self { tokens: self.tokens.min(tokens), ending, ..self }
    }
}

impl PlannedEnding {
    fn finish(is_cut_by_limit: bool) -> Self {
        Self::Finish(if is_cut_by_limit { PlannedFinishReason::Length } else { PlannedFinishReason::Stop })
    }
}

impl Outline {
    fn new(config: &Config, request: &GenerationRequest) -> Self {
        let seed = hash::of_tokens(config.seed, &request.prompt);
        let default_answer_tokens = if request.arithmetic_answer.is_some() {
            ARITHMETIC_ANSWER_TOKENS
        } else {
            (NATURAL_TOKENS.start + seed % (NATURAL_TOKENS.end - NATURAL_TOKENS.start)) as u32
        };
        Self {
            seed,
            reasoning_tokens: if request.is_templated { config.reasoning_tokens } else { 0 },
            answer_tokens: config.reply_tokens.unwrap_or(default_answer_tokens),
            arithmetic_answer: request.arithmetic_answer,
            limit: request.token_limit(config),
            min_tokens: request.min_tokens,
            ignore_eos: request.ignore_eos,
            is_eos_banned: config.engine.bans_ignored_eos(),
        }
    }
}

impl FaultEffect {
    fn of(fault: InjectedFault, config: &Config, request: &GenerationRequest, rng: &mut impl Rng) -> Self {
        let engine = config.engine;
        match fault {
            // The caller never responds, so the reply does not matter.
            InjectedFault::Timeout => Self::Nothing,

            InjectedFault::RateLimited => {
                Self::Refusal(ApiErrorKind::RateLimited.with_message("Too many requests. Try again later."))
            }
            InjectedFault::Http4xx => {
                Self::Refusal(ApiErrorKind::Invalid.with_message("The simulator rejected this request."))
            }
            InjectedFault::Http5xx => Self::Refusal(engine_error()),
            InjectedFault::ContextOverflow => Self::Refusal(ApiError::context_overflow(
                engine,
                config.context.saturating_add(1),
                config.context,
            )),

            InjectedFault::Harmony if request.is_harmony => {
                Self::Flaw(TextFlaw::Harmony(HarmonyCase::draw(&config.harmony_cases, rng)))
            }
            InjectedFault::Harmony if engine.has_error_events() => {
                Self::EarlyEnd(PlannedEnding::Error(parser_error(engine, rng)))
            }
            InjectedFault::Harmony => Self::Refusal(parser_error(engine, rng)),

            InjectedFault::StreamError => Self::EarlyEnd(PlannedEnding::Error(engine_error())),
            InjectedFault::Aborted => Self::EarlyEnd(PlannedEnding::Finish(PlannedFinishReason::Abort)),
            InjectedFault::Malformed => Self::EarlyEnd(PlannedEnding::Malformed),
            InjectedFault::Truncated => Self::EarlyEnd(PlannedEnding::Truncated),
            InjectedFault::Stalled => Self::EarlyEnd(PlannedEnding::Stalled),
            InjectedFault::Reset => Self::EarlyEnd(PlannedEnding::Reset),

            InjectedFault::LeakedTokens => Self::Flaw(TextFlaw::LeakedTokens),
            InjectedFault::LeakedStripped => Self::Flaw(TextFlaw::LeakedStripped),
            InjectedFault::Degenerate => Self::Flaw(TextFlaw::Degenerate),
            InjectedFault::SilentDrop => Self::Flaw(TextFlaw::NoText),
            InjectedFault::Empty => Self::Flaw(TextFlaw::Empty),
            InjectedFault::WrongAnswer => Self::WrongAnswer,
        }
    }
}

fn engine_error() -> ApiError {
    ApiErrorKind::Internal.with_message("The simulated engine failed.")
}

/// A parser error for a reply that is not in the Harmony format, so that no parser can find one.
fn parser_error(engine: Dialect, rng: &mut impl Rng) -> ApiError {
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
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;
    use serde_json::{Value, json};

    use super::PlannedFinishReason::{Length, Stop};
    use super::*;
    use crate::sim::request::GenerationEndpoint;

    fn plan_completion(config: &Config, mut body: Value) -> PlannedReply {
        body["stream"] = json!(true);
        let body = body.to_string();
        let request =
            GenerationRequest::parse(config, GenerationEndpoint::Completions, body.as_bytes()).unwrap();
        PlannedReply::new(config, &request, None, &mut ChaCha8Rng::seed_from_u64(0)).unwrap()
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
