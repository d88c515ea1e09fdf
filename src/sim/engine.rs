//! The engines whose dialects are spoken, and the traits by which they differ.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Engine {
    Vllm,
    Trtllm,
    LlamaServer,
    Sglang,
    Ollama,
    Openai,
    Generic,
}

use Engine::{Generic, LlamaServer, Ollama, Openai, Sglang, Trtllm, Vllm};

impl Engine {
    pub(super) fn owned_by(self) -> &'static str {
        match self {
            Vllm => "vllm",
            Trtllm => "tensorrt_llm",
            LlamaServer => "llamacpp",
            Sglang => "sglang",
            Ollama => "library",
            Openai => "openai",
            Generic => "simulator",
        }
    }

    pub(super) fn version(self) -> &'static str {
        match self {
            Vllm => "0.32.0",
            Trtllm => "1.3.0",
            LlamaServer => "b10434-0000000",
            Sglang => "0.5.9",
            Ollama => "0.20.0",
            Openai | Generic => "",
        }
    }

    pub(super) fn server_header(self) -> Option<&'static str> {
        match self {
            Vllm | Trtllm | Sglang => Some("uvicorn"),
            LlamaServer => Some("llama.cpp"),
            Ollama | Openai | Generic => None,
        }
    }

    /// Whether the 200 leaves before queueing and prefill, or only with the first output.
    pub(super) fn sends_headers_at_once(self) -> bool {
        matches!(self, Vllm | Trtllm | Openai | Generic)
    }

    pub(super) fn checks_model_name(self) -> bool {
        matches!(self, Vllm | Ollama | Openai | Generic)
    }

    pub(super) fn takes_token_ids(self) -> bool {
        !matches!(self, Ollama | Generic)
    }

    pub(super) fn honours_ignore_eos(self) -> bool {
        matches!(self, Vllm | Trtllm | LlamaServer | Sglang)
    }

    pub(super) fn honours_min_tokens(self) -> bool {
        matches!(self, Vllm | Trtllm | Sglang)
    }

    pub(super) fn honours_cache_salt(self) -> bool {
        matches!(self, Vllm | Trtllm | Sglang)
    }

    pub(super) fn honours_continuous_usage(self) -> bool {
        matches!(self, Vllm | Trtllm | Sglang)
    }

    /// The others cut the reply short when prompt and limit together exceed the context.
    pub(super) fn reserves_context_for_reply(self) -> bool {
        matches!(self, Sglang | Openai)
    }

    pub(super) fn streams_reasoning(self) -> bool {
        self != Openai
    }

    pub(super) fn reports_cached_tokens(self) -> bool {
        !matches!(self, Ollama | Generic)
    }

    /// Whether its metrics describe recent iterations, so that a log of them must be kept.
    pub(super) fn logs_iterations(self) -> bool {
        matches!(self, Trtllm | Sglang)
    }

    /// Whether an error after the 200 reaches the client with its message.
    pub(super) fn has_error_events(self) -> bool {
        !matches!(self, Trtllm | Ollama)
    }
}
