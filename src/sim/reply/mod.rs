//! Decides what the model generates for a request, and how its stream ends.

mod answer;
mod fault_effect;
mod harmony;
mod plain;
mod script;

use std::ops::Range;

use rand::{Rng, RngExt};

use super::api_error::ApiError;
use super::fault::FaultScope;
use super::request::GenerationRequest;
use super::{Config, Dialect, InjectedFault};

use answer::Answer;
use fault_effect::FaultEffect;
pub(crate) use harmony::HarmonyCase;
pub(super) use harmony::MIN_TOKENS_FOR_CASE;
pub(super) use script::HarmonyError;
use script::Script;

/// The length of an answer that no limit cuts short. Nine in ten exceed the usual limit of 256 tokens.
const NATURAL_TOKENS: Range<u64> = 200..800;
/// The length of the answer to an arithmetic question: a few words, and then the number.
const ARITHMETIC_ANSWER_TOKENS: u32 = 8;
/// The length of the text that stands where a call is missing: short, so that it ends before the limit.
const TOKENS_IN_PLACE_OF_CALL: u32 = 12;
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
    /// Of its calls, in order.
    pub(super) tool_names: Vec<String>,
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
    ToolCalls,
    Length,
    Abort,
    Cancelled,
}

impl PlannedFinishReason {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::ToolCalls => "tool_calls",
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
#[derive(Clone)]
pub(super) struct Outline {
    seed: u64,
    reasoning_tokens: u32,
    answer: Answer,
    /// Of an answer in text. At least 1.
    answer_tokens: u32,
    /// If present, the answer ends with this number.
    arithmetic_answer: Option<i64>,
    limit: u32,
    min_tokens: u32,
    ignore_eos: bool,
    is_eos_banned: bool,
    is_harmony: bool,
}

impl PlannedReply {
    /// The same prompt gets the same words, as it would at temperature 0. An error means that `fault` fails the
    /// request before any stream.
    pub(super) fn new(
        config: &Config,
        request: &GenerationRequest,
        mut outline: Outline,
        fault: Option<InjectedFault>,
        rng: &mut impl Rng,
    ) -> Result<Self, ApiError> {
        match fault.map_or(FaultEffect::Nothing, |fault| FaultEffect::of(fault, config, request, rng)) {
            FaultEffect::Nothing => Ok(Self::of(&outline, None).unless_grammar_crashes(&outline)),
            FaultEffect::Refusal(error) => Err(error),
            FaultEffect::EarlyEnd(ending) => {
                Ok(Self::of(&outline, None).ended_early(ending, config.engine, rng))
            }
            FaultEffect::Flaw(TextFlaw::NoText) => Ok(Self::of(&outline, Some(TextFlaw::NoText))),
            FaultEffect::Flaw(flaw) => Ok(Self::of(&Outline { answer: Answer::Text, ..outline }, Some(flaw))),
            FaultEffect::SpoiledAnswer(fault) => {
                Ok(outline.spoiled_reply(fault, request).expect("the fault was chosen because it shows"))
            }
            FaultEffect::WrongAnswer => {
                outline.arithmetic_answer = outline.arithmetic_answer.map(|answer| answer + 1);
                Ok(Self::of(&outline, None))
            }
        }
    }

    fn of(outline: &Outline, flaw: Option<TextFlaw>) -> Self {
        let (script, tokens, is_cut) = outline.script(flaw);
        let format = match flaw {
            Some(TextFlaw::NoText) => ReplyFormat::NoText,
            _ if outline.is_harmony => ReplyFormat::Harmony,
            None => ReplyFormat::Plain { reasoning_tokens: outline.reasoning_tokens },
            Some(TextFlaw::Empty) => ReplyFormat::NoText,
            // An engine fails to split corrupt output into reasoning and answer, so all of it is the answer.
            Some(_) => ReplyFormat::Plain { reasoning_tokens: 0 },
        };
        let reason = match (&outline.answer, flaw) {
            _ if is_cut => PlannedFinishReason::Length,
            (Answer::Calls(_), None) => PlannedFinishReason::ToolCalls,
            _ => PlannedFinishReason::Stop,
        };
        let tool_names = outline.answer.tool_names();
        Self { script, tokens, format, ending: PlannedEnding::Finish(reason), tool_names }
    }

    /// When the JSON is whole and the end-of-text token is banned, no token is left, and llama-server aborts.
    fn unless_grammar_crashes(self, outline: &Outline) -> Self {
        if !(outline.ignore_eos && outline.is_eos_banned && matches!(outline.answer, Answer::Json(_))) {
            return self;
        }
        let whole = Self::of(&Outline { ignore_eos: false, ..outline.clone() }, None);
        if whole.is_cut() { whole } else { Self { ending: PlannedEnding::Reset, ..whole } }
    }

    fn is_cut(&self) -> bool {
        matches!(self.ending, PlannedEnding::Finish(PlannedFinishReason::Length))
    }

    /// The stream shows some text before it breaks.
    fn ended_early(mut self, ending: PlannedEnding, engine: Dialect, rng: &mut impl Rng) -> Self {
        let mut tokens = rng.random_range(1..=MAX_TOKENS_BEFORE_FAULT);
        tokens += match (self.script.opening_tokens, self.format) {
            (Some(opening_tokens), _) => opening_tokens,
            (None, ReplyFormat::Harmony) => harmony::FIRST_HEADER_TOKENS,
            (None, ReplyFormat::Plain { .. } | ReplyFormat::NoText) => 0,
        };
        if !engine.streams_reasoning() {
            self.format = ReplyFormat::Plain { reasoning_tokens: 0 };
        }
        Self { tokens: self.tokens.min(tokens), ending, ..self }
    }
}

impl Outline {
    pub(super) fn new(config: &Config, request: &GenerationRequest) -> Self {
        let seed = request.prompt_hash;
        let default_answer_tokens = if request.arithmetic_answer.is_some() {
            ARITHMETIC_ANSWER_TOKENS
        } else {
            (NATURAL_TOKENS.start + seed % (NATURAL_TOKENS.end - NATURAL_TOKENS.start)) as u32
        };
        Self {
            seed,
            reasoning_tokens: if request.is_templated { config.reasoning_tokens } else { 0 },
            answer: Answer::new(&request.rules, config.tool_call_share, seed),
            answer_tokens: config.reply_tokens.unwrap_or(default_answer_tokens),
            arithmetic_answer: request.arithmetic_answer,
            limit: request.token_limit(config),
            min_tokens: request.min_tokens,
            ignore_eos: request.ignore_eos,
            is_harmony: request.is_harmony,
            is_eos_banned: config.engine.bans_ignored_eos(),
        }
    }

    pub(super) fn fault_scope(&self) -> FaultScope {
        self.answer.fault_scope()
    }

    /// Whether a client could tell that the fault has struck.
    pub(super) fn shows(&self, fault: InjectedFault, request: &GenerationRequest) -> bool {
        fault.scope() == FaultScope::AnyReply || self.spoiled_reply(fault, request).is_some()
    }

    /// `None` also if the token limit would cut the reply, which would hide the fault.
    fn spoiled_reply(&self, fault: InjectedFault, request: &GenerationRequest) -> Option<PlannedReply> {
        let answer = self.answer.spoiled(fault, &request.rules)?;
        let answer_tokens = self.answer_tokens.min(TOKENS_IN_PLACE_OF_CALL);
        let reply = PlannedReply::of(&Self { answer, answer_tokens, ..self.clone() }, None);
        (!reply.is_cut()).then_some(reply)
    }

    /// The script, how many of its tokens are generated, and whether the limit cuts it.
    fn script(&self, flaw: Option<TextFlaw>) -> (Script, u32, bool) {
        if self.is_harmony {
            let script = harmony::script(self, flaw);
            let whole = script.len();
            // The stop token is one of the script's, so a reply may stop exactly at its limit.
            return (script, whole.min(self.limit), whole > self.limit);
        }
        if let Some(script) = plain::structured_script(self) {
            let whole = script.len();
            return (script, whole.min(self.limit), whole >= self.limit);
        }
        let natural_tokens = self.reasoning_tokens.saturating_add(self.answer_tokens);
        let tokens_until_eos = if self.ignore_eos { u32::MAX } else { natural_tokens.max(self.min_tokens) };
        let (tokens, is_cut) = match flaw {
            Some(TextFlaw::Empty) => (1, false),
            _ => (tokens_until_eos.min(self.limit), tokens_until_eos >= self.limit),
        };
        (plain::script(self, flaw, tokens), tokens, is_cut)
    }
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
        PlannedReply::new(
            config,
            &request,
            Outline::new(config, &request),
            None,
            &mut ChaCha8Rng::seed_from_u64(0),
        )
        .unwrap()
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
