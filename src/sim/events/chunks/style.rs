//! The fixed parts of each dialect's events.

use super::ChunkKind::{self, Chat, Completions};
use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::request::GenerationRequest;

const NO_LOGPROBS_NO_FINISH: &str = r#","logprobs":null,"finish_reason":null"#;
const NO_LOGPROBS: &str = r#","logprobs":null"#;
const NO_FINISH: &str = r#","finish_reason":null"#;

/// Fields are JSON to append to an open object, each with its leading comma.
pub(super) struct EventStyle {
    /// The delta of the event that opens a chat stream, if there is one.
    pub(super) role_delta: Option<&'static str>,
    /// The keys under which a chat delta has its reasoning. With none, reasoning is only counted.
    pub(super) reasoning_keys: &'static [&'static str],
    pub(super) has_role_in_every_delta: bool,
    /// Whether every chat delta has `content`, even if that is empty.
    pub(super) has_empty_content: bool,
    /// Whether a delta with a tool call has a `content` of `null`.
    pub(super) has_null_content_with_calls: bool,
    /// Whether a call's first delta has `arguments`, even if they are empty.
    pub(super) has_empty_arguments: bool,
    /// The fields that follow the text in a choice without a finish reason.
    pub(super) unfinished_fields: &'static str,
    /// The fields that follow the text in a choice with a finish reason, besides that.
    pub(super) finished_fields: &'static str,
    /// What comes between the role event's JSON and its two newlines.
    pub(super) after_role_event: &'static str,
}

const OPENAI: EventStyle = EventStyle {
    role_delta: Some(r#"{"role":"assistant","content":""}"#),
    reasoning_keys: &["reasoning_content"],
    has_role_in_every_delta: false,
    has_empty_content: false,
    has_null_content_with_calls: false,
    has_empty_arguments: true,
    unfinished_fields: NO_LOGPROBS_NO_FINISH,
    finished_fields: NO_LOGPROBS,
    after_role_event: "",
};

impl EventStyle {
    pub(super) fn of(engine: Dialect, request: &GenerationRequest, kind: ChunkKind) -> Self {
        let with_stop_reason = r#","logprobs":null,"stop_reason":null"#;
        let bare = Self { unfinished_fields: NO_FINISH, finished_fields: "", ..OPENAI };
        match (engine, kind) {
            (Vllm, Chat) => Self {
                reasoning_keys: &["reasoning"],
                has_empty_content: !request.has_reasoning_parser && request.rules.is_plain_text(),
                has_null_content_with_calls: !request.is_harmony,
                has_empty_arguments: request.is_harmony,
                finished_fields: with_stop_reason,
                ..OPENAI
            },
            (Vllm, Completions) => Self {
                unfinished_fields: r#","logprobs":null,"finish_reason":null,"stop_reason":null"#,
                finished_fields: with_stop_reason,
                ..OPENAI
            },
            // Its code for Harmony leaves out every null.
            (Trtllm, _) if request.is_harmony => Self {
                role_delta: Some(r#"{"role":"assistant"}"#),
                reasoning_keys: &["reasoning", "reasoning_content"],
                unfinished_fields: "",
                ..bare
            },
            (Trtllm, _) => Self {
                role_delta: Some(r#"{"role":"assistant"}"#),
                finished_fields: with_stop_reason,
                after_role_event: " ",
                ..OPENAI
            },
            (LlamaServer, Chat) => {
                Self { role_delta: Some(r#"{"role":"assistant","content":null}"#), ..bare }
            }
            (Sglang, _) => Self { finished_fields: r#","logprobs":null,"matched_stop":null"#, ..OPENAI },
            (Ollama, _) => Self {
                role_delta: None,
                reasoning_keys: &["reasoning"],
                has_role_in_every_delta: true,
                has_empty_content: true,
                ..bare
            },
            (Openai, _) => Self { reasoning_keys: &[], ..OPENAI },
            (LlamaServer, Completions) | (Generic | Tei, _) => OPENAI,
        }
    }
}
