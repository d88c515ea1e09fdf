//! The faults that can be injected, named as the client should classify them.

use rand::{Rng, RngExt};
use serde::Serialize;

use super::Config;
use super::reply::MIN_TOKENS_FOR_CASE;
use super::request::{GenerationEndpoint, GenerationRequest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum InjectedFault {
    Reset,
    Timeout,
    Stalled,
    Truncated,
    Malformed,
    Aborted,
    RateLimited,
    ContextOverflow,
    Harmony,
    #[serde(rename = "http_4xx")]
    #[value(name = "http_4xx")]
    Http4xx,
    #[serde(rename = "http_5xx")]
    #[value(name = "http_5xx")]
    Http5xx,
    StreamError,
    // The rest end normally, with a corrupt reply.
    LeakedTokens,
    LeakedStripped,
    Degenerate,
    SilentDrop,
    Empty,
    WrongAnswer,
    BadJson,
    SchemaMismatch,
    UnknownTool,
    BadToolJson,
    BadToolArguments,
    MissingToolCall,
    WrongCount,
    WrongDimensions,
    NotFinite,
    ZeroVector,
    DuplicateVector,
    EqualScores,
    UnstableVector,
}

/// The replies that a fault can strike. No reply is both JSON and tool calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FaultScope {
    AnyReply,
    Json,
    ToolCalls,
    /// Embeddings and rerank.
    Pooling,
}

impl InjectedFault {
    /// The most that the shares add up to for any one request.
    pub(crate) fn highest_total(shares: &[(Self, f64)]) -> f64 {
        let total = |scope| Self::within(shares, scope).map(|(_, share)| share).sum::<f64>();
        total(FaultScope::Json).max(total(FaultScope::ToolCalls)).max(total(FaultScope::Pooling))
    }

    fn within(shares: &[(Self, f64)], scope: FaultScope) -> impl Iterator<Item = (Self, f64)> {
        shares
            .iter()
            .copied()
            .filter(move |(fault, _)| [FaultScope::AnyReply, scope].contains(&fault.scope()))
    }

    pub(super) fn scope(self) -> FaultScope {
        match self {
            Self::BadJson | Self::SchemaMismatch => FaultScope::Json,
            Self::UnknownTool | Self::BadToolJson | Self::BadToolArguments | Self::MissingToolCall => {
                FaultScope::ToolCalls
            }
            Self::WrongCount
            | Self::WrongDimensions
            | Self::NotFinite
            | Self::ZeroVector
            | Self::DuplicateVector
            | Self::EqualScores
            | Self::UnstableVector => FaultScope::Pooling,
            _ => FaultScope::AnyReply,
        }
    }

    /// Draws at most one fault, each with the probability of its share.
    pub(super) fn draw(shares: &[(Self, f64)], scope: FaultScope, rng: &mut impl Rng) -> Option<Self> {
        let mut remaining: f64 = rng.random();
        for (fault, share) in Self::within(shares, scope) {
            remaining -= share;
            if remaining < 0.0 {
                return Some(fault);
            }
        }
        None
    }

    pub(super) fn applies_to(self, request: &GenerationRequest, config: &Config) -> bool {
        match request.endpoint {
            GenerationEndpoint::Completions => !self.comes_from_chat_parser(),
            _ if self == Self::Harmony && request.is_harmony => {
                request.token_limit(config) >= MIN_TOKENS_FOR_CASE
            }
            GenerationEndpoint::Chat | GenerationEndpoint::Responses | GenerationEndpoint::Messages => true,
        }
    }

    /// Whether, on a real engine, the fault arises in the parser of chat output.
    fn comes_from_chat_parser(self) -> bool {
        matches!(self, Self::Harmony | Self::LeakedTokens | Self::LeakedStripped)
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;
    use std::time::Duration;

    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;
    use serde_json::{Value, json};

    use super::*;
    use crate::sim::test_client::*;
    use crate::sim::{Config, Dialect, Simulator};

    /// A simulator that injects `fault` into every request.
    fn start_failing(fault: InjectedFault, engine: Dialect) -> Simulator {
        start(Config { faults: vec![(fault, 1.0)], ..instant(engine) })
    }

    fn chat_with_fault(fault: InjectedFault, engine: Dialect) -> RawResponse {
        start_failing(fault, engine).post(CHAT, &chat(json!({})))
    }

    #[test]
    fn each_fault_gets_its_share() {
        let shares =
            [(InjectedFault::Reset, 0.1), (InjectedFault::Stalled, 0.0), (InjectedFault::Empty, 0.3)];
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let draws: Vec<_> =
            (0..10_000).map(|_| InjectedFault::draw(&shares, FaultScope::AnyReply, &mut rng)).collect();
        let count = |fault| draws.iter().filter(|&&drawn| drawn == Some(fault)).count();
        assert!((900..1100).contains(&count(InjectedFault::Reset)));
        assert!((2850..3150).contains(&count(InjectedFault::Empty)));
        assert_eq!(count(InjectedFault::Stalled), 0);
    }

    #[test]
    fn http_errors_have_their_status_and_are_counted_under_their_name() {
        for (fault, name, status) in [
            (InjectedFault::RateLimited, "rate_limited", 429),
            (InjectedFault::ContextOverflow, "context_overflow", 400),
            (InjectedFault::Http4xx, "http_4xx", 400),
            (InjectedFault::Http5xx, "http_5xx", 500),
        ] {
            let simulator = start_failing(fault, Dialect::Vllm);
            assert_eq!(simulator.post(CHAT, &chat(json!({}))).status, status);
            let truth = simulator.truth();
            assert_eq!(truth["faults"], json!({name: 1}));
            assert_eq!(truth["failed"], 1);
            assert_eq!(truth["requests"][0]["fault"], name);
        }
    }

    #[test]
    fn broken_streams_break_each_in_its_own_way() {
        let reset = chat_with_fault(InjectedFault::Reset, Dialect::Vllm);
        assert_eq!(reset.status, 200);
        assert_eq!(reset.error, Some(ErrorKind::ConnectionReset));

        let truncated = chat_with_fault(InjectedFault::Truncated, Dialect::Vllm);
        assert!(truncated.is_complete);
        assert!(!truncated.ends_with_done());
        assert!(!truncated.delta_text("content").is_empty());
        assert!(truncated.all("/choices/0/finish_reason").is_empty());

        let malformed = chat_with_fault(InjectedFault::Malformed, Dialect::Vllm);
        let event = malformed.body.rsplit("data: ").nth(1).unwrap();
        assert!(serde_json::from_str::<Value>(event).is_err());

        let aborted = chat_with_fault(InjectedFault::Aborted, Dialect::Vllm);
        assert_eq!(aborted.all("/choices/0/finish_reason"), ["abort"]);
    }

    #[test]
    fn an_error_after_the_200_follows_the_dialect() {
        struct StreamErrorCase {
            engine: Dialect,
            has_event: bool,
            has_done: bool,
            is_complete: bool,
        }
        for StreamErrorCase { engine, has_event, has_done, is_complete } in [
            StreamErrorCase { engine: Dialect::Vllm, has_event: true, has_done: true, is_complete: true },
            StreamErrorCase {
                engine: Dialect::LlamaServer,
                has_event: true,
                has_done: false,
                is_complete: true,
            },
            StreamErrorCase { engine: Dialect::Ollama, has_event: false, has_done: false, is_complete: true },
            StreamErrorCase {
                engine: Dialect::Trtllm,
                has_event: false,
                has_done: false,
                is_complete: false,
            },
        ] {
            let response = chat_with_fault(InjectedFault::StreamError, engine);
            assert!(!response.delta_text("content").is_empty(), "{engine:?}");
            assert_eq!(!response.all("/error/message").is_empty(), has_event, "{engine:?}");
            assert_eq!(response.ends_with_done(), has_done, "{engine:?}");
            assert_eq!(response.is_complete, is_complete, "{engine:?}");
        }
    }

    #[test]
    fn harmony_errors_affect_only_chat() {
        let simulator = start_failing(InjectedFault::Harmony, Dialect::LlamaServer);
        let error = simulator.post(CHAT, &chat(json!({}))).last("/error/message");
        assert!(error.as_str().unwrap().contains("peg-native"));
        assert!(simulator.post(COMPLETIONS, &completion(json!("Hi"), json!({}))).ends_with_done());
        assert_eq!(simulator.truth()["faults"]["harmony"], 1);
    }

    #[test]
    fn timeouts_and_stalls_last_until_the_client_disconnects() {
        for (fault, has_output) in [(InjectedFault::Timeout, false), (InjectedFault::Stalled, true)] {
            let simulator = start_failing(fault, Dialect::Vllm);
            let socket = simulator.send(CHAT, &chat(json!({})));
            if has_output {
                simulator.wait_for("prompt_tokens", 16);
            } else {
                simulator.wait_for("in_flight", 1);
            }
            socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
            let response = RawResponse::read(socket);
            assert!(response.error.is_some(), "{fault:?}");
            assert!(!response.ends_with_done(), "{fault:?}");
            assert_eq!(response.status == 200, has_output, "{fault:?}");
            assert_eq!(!response.delta_text("content").is_empty(), has_output, "{fault:?}");
            simulator.wait_for("disconnected", 1);
        }
    }

    #[test]
    fn corrupt_replies_end_normally() {
        for (fault, prefix, billed_tokens) in [
            (InjectedFault::LeakedTokens, "<|channel|> ", 12),
            (InjectedFault::LeakedStripped, "assistantfinal ", 12),
            (InjectedFault::Degenerate, "!!!!!!!!!!!!", 12),
            (InjectedFault::SilentDrop, "", 12),
            (InjectedFault::Empty, "", 1),
        ] {
            let response = chat_with_fault(fault, Dialect::Vllm);
            let text = response.delta_text("content");
            assert!(text.starts_with(prefix), "{fault:?}: {text}");
            assert_eq!(text.is_empty(), prefix.is_empty(), "{fault:?}: {text}");
            assert_eq!(response.all("/choices/0/finish_reason"), ["stop"]);
            assert_eq!(response.last("/usage/completion_tokens"), billed_tokens);
        }
    }

    #[test]
    fn the_seed_decides_which_requests_fail_after_the_exempt_ones() {
        let statuses = |seed| {
            let faults = vec![(InjectedFault::Http5xx, 0.5)];
            let simulator = start(Config { faults, faults_after: 8, seed, ..instant(Dialect::Vllm) });
            (0..24).map(|_| simulator.post(CHAT, &chat(json!({}))).status).collect::<Vec<_>>()
        };
        let first = statuses(1);
        assert_eq!(first[..8], [200; 8]);
        assert_eq!(first, statuses(1));
        assert_ne!(first, statuses(2));
    }
}
