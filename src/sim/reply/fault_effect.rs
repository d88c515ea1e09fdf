//! What each injected fault does to a reply.

use rand::{Rng, RngExt};

use super::{HarmonyCase, PlannedEnding, PlannedFinishReason, TextFlaw};
use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::api_error::{ApiError, ApiErrorKind};
use crate::sim::request::GenerationRequest;
use crate::sim::{Config, InjectedFault};

pub(super) enum FaultEffect {
    Nothing,
    /// The request fails before any stream.
    Refusal(ApiError),
    EarlyEnd(PlannedEnding),
    Flaw(TextFlaw),
    WrongAnswer,
    SpoiledAnswer(InjectedFault),
}

impl FaultEffect {
    pub(super) fn of(
        fault: InjectedFault,
        config: &Config,
        request: &GenerationRequest,
        rng: &mut impl Rng,
    ) -> Self {
        let engine = config.engine;
        match fault {
            // The caller never responds, so the reply does not matter.
            InjectedFault::Timeout => Self::Nothing,

            InjectedFault::RateLimited => Self::Refusal(ApiError::rate_limited()),
            InjectedFault::Http4xx => Self::Refusal(ApiError::rejected()),
            InjectedFault::Http5xx => Self::Refusal(ApiError::engine_failed()),
            InjectedFault::ContextOverflow => Self::Refusal(ApiError::context_overflow(
                engine,
                config.context.saturating_add(1),
                config.context,
            )),

            InjectedFault::Harmony if request.is_harmony => {
                Self::Flaw(TextFlaw::Harmony(HarmonyCase::draw(&config.harmony_cases, rng)))
            }
            InjectedFault::Harmony if request.endpoint.stream_error_style(engine).has_message() => {
                Self::EarlyEnd(PlannedEnding::Error(parser_error(engine, rng)))
            }
            InjectedFault::Harmony => Self::Refusal(parser_error(engine, rng)),

            InjectedFault::StreamError => Self::EarlyEnd(PlannedEnding::Error(ApiError::engine_failed())),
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

            InjectedFault::BadJson
            | InjectedFault::SchemaMismatch
            | InjectedFault::UnknownTool
            | InjectedFault::BadToolJson
            | InjectedFault::BadToolArguments
            | InjectedFault::MissingToolCall => Self::SpoiledAnswer(fault),

            // These are never drawn for a generation.
            InjectedFault::WrongCount
            | InjectedFault::WrongDimensions
            | InjectedFault::NotFinite
            | InjectedFault::ZeroVector
            | InjectedFault::DuplicateVector
            | InjectedFault::EqualScores
            | InjectedFault::UnstableVector => Self::Nothing,
        }
    }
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
        Vllm | Trtllm | Sglang | Openai | Generic | Tei => {
            PARSER_ERRORS[rng.random_range(0..PARSER_ERRORS.len())]
        }
    };
    ApiErrorKind::Internal.with_message(message)
}
