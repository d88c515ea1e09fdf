//! The routes that generate, and what each engine does differently on each.

use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::engine::StreamErrorStyle;

use GenerationEndpoint::{Chat, Completions, Messages, Responses};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::sim) enum GenerationEndpoint {
    Chat,
    Completions,
    Responses,
    Messages,
}

impl GenerationEndpoint {
    /// `None` also if the engine lacks the route.
    pub(in crate::sim) fn at(engine: Dialect, path: &str) -> Option<Self> {
        match (path, engine) {
            (_, Tei) => None,
            ("/v1/chat/completions", _) => Some(Chat),
            ("/v1/completions", _) => Some(Completions),
            ("/v1/responses", _) => Some(Responses),
            ("/v1/messages", Vllm | LlamaServer | Sglang | Ollama | Generic) => Some(Messages),
            _ => None,
        }
    }

    pub(in crate::sim) fn stream_error_style(self, engine: Dialect) -> StreamErrorStyle {
        match (self, engine) {
            (Chat | Completions, _) | (_, Ollama) => engine.stream_error_style(),
            (Responses, Vllm) => StreamErrorStyle::DroppedConnection,
            (Responses | Messages, Vllm | Trtllm | LlamaServer | Sglang | Openai | Generic | Tei) => {
                StreamErrorStyle::EventOnly
            }
        }
    }

    pub(super) fn honours_ignore_eos(self, engine: Dialect) -> bool {
        match self {
            Chat | Completions => engine.honours_ignore_eos(),
            Responses => matches!(engine, Vllm | LlamaServer),
            Messages => false,
        }
    }

    pub(super) fn honours_min_tokens(self, engine: Dialect) -> bool {
        match self {
            Chat | Completions => engine.honours_min_tokens(),
            Responses => false,
            Messages => engine == Vllm,
        }
    }

    pub(super) fn honours_cache_salt(self, engine: Dialect) -> bool {
        match self {
            Chat | Completions => engine.honours_cache_salt(),
            Responses => matches!(engine, Vllm | Sglang),
            Messages => engine == Vllm,
        }
    }

    pub(super) fn honours_cache_prompt(self, engine: Dialect) -> bool {
        self != Messages && engine.honours_cache_prompt()
    }

    pub(super) fn honours_json_format(self, engine: Dialect) -> bool {
        self == Chat || engine != LlamaServer
    }
}
