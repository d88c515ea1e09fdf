//! The engines whose API dialects the simulator speaks, and how their behaviour differs.

use Dialect::{Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Dialect {
    Vllm,
    Trtllm,
    LlamaServer,
    Sglang,
    Ollama,
    Openai,
    Generic,
    // Text Embeddings Inference, which generates nothing.
    Tei,
}

/// What a client sees when generation fails after the 200 status has been sent.
#[derive(Clone, Copy)]
pub(super) enum StreamErrorStyle {
    /// An event with the error's message, then `[DONE]`.
    EventThenDone,
    /// An event with the error's message, and no `[DONE]`.
    EventOnly,
    /// On chat and completions, an event with empty text. No `[DONE]`.
    EmptyText,
    /// No event: the connection is dropped.
    DroppedConnection,
}

impl StreamErrorStyle {
    /// Whether the error reaches the client with its message.
    pub(super) fn has_message(self) -> bool {
        match self {
            Self::EventThenDone | Self::EventOnly => true,
            Self::EmptyText | Self::DroppedConnection => false,
        }
    }
}

impl Dialect {
    /// The `owned_by` field of `/v1/models`.
    pub(super) fn owned_by(self) -> &'static str {
        match self {
            Vllm => "vllm",
            Trtllm => "tensorrt_llm",
            LlamaServer => "llamacpp",
            Sglang => "sglang",
            Ollama => "library",
            Openai => "openai",
            Generic | Tei => "simulator",
        }
    }

    pub(super) fn version(self) -> &'static str {
        match self {
            Vllm => "0.32.0",
            Trtllm => "1.3.0",
            LlamaServer => "b10434-0000000",
            Sglang => "0.5.9",
            Ollama => "0.24.0",
            Tei => "1.9.3",
            Openai | Generic => "",
        }
    }

    /// The headers that the engine adds to a response, as name and value.
    pub(super) fn response_headers(self, is_error: bool) -> &'static [(&'static str, &'static str)] {
        match self {
            Vllm => &[("server", "uvicorn"), ("vary", "Origin")],
            Trtllm | Sglang => &[("server", "uvicorn")],
            LlamaServer if is_error => &[("server", "llama.cpp"), ("connection", "close")],
            LlamaServer => &[("server", "llama.cpp"), ("keep-alive", "timeout=5, max=100")],
            Openai => &[("openai-version", "2020-10-01")],
            Ollama | Generic | Tei => &[],
        }
    }

    pub(super) fn stream_content_type(self) -> &'static str {
        match self {
            Vllm | Trtllm | Sglang | Openai | Generic | Tei => "text/event-stream; charset=utf-8",
            LlamaServer | Ollama => "text/event-stream",
        }
    }

    /// The content type of a stream that ends before its first event.
    pub(super) fn empty_stream_content_type(self) -> &'static str {
        match self {
            Ollama => "application/x-ndjson",
            Vllm | Trtllm | LlamaServer | Sglang | Openai | Generic | Tei => self.stream_content_type(),
        }
    }

    pub(super) fn stream_error_style(self) -> StreamErrorStyle {
        match self {
            Vllm | Sglang | Generic | Tei => StreamErrorStyle::EventThenDone,
            LlamaServer | Openai => StreamErrorStyle::EventOnly,
            Ollama => StreamErrorStyle::EmptyText,
            Trtllm => StreamErrorStyle::DroppedConnection,
        }
    }

    /// Whether the 200 status is sent before queueing and prefill. If not, it comes with the first output.
    pub(super) fn sends_headers_before_prefill(self) -> bool {
        match self {
            Vllm | Trtllm | Openai | Generic | Tei => true,
            LlamaServer | Sglang | Ollama => false,
        }
    }

    /// Whether it closes the connection after each stream, although its headers promise keep-alive.
    pub(super) fn closes_connection_after_stream(self) -> bool {
        match self {
            LlamaServer => true,
            Vllm | Trtllm | Sglang | Ollama | Openai | Generic | Tei => false,
        }
    }

    pub(super) fn checks_model_name(self) -> bool {
        match self {
            Vllm | Ollama | Openai | Generic => true,
            Trtllm | LlamaServer | Sglang | Tei => false,
        }
    }

    pub(super) fn accepts_token_ids(self) -> bool {
        match self {
            Vllm | Trtllm | LlamaServer | Sglang | Openai | Tei => true,
            Ollama | Generic => false,
        }
    }

    pub(super) fn honours_max_completion_tokens(self) -> bool {
        match self {
            Vllm | Trtllm | LlamaServer | Sglang | Openai | Generic | Tei => true,
            Ollama => false,
        }
    }

    pub(super) fn honours_ignore_eos(self) -> bool {
        match self {
            Vllm | Trtllm | LlamaServer | Sglang => true,
            Ollama | Openai | Generic | Tei => false,
        }
    }

    /// Whether `ignore_eos` keeps the end-of-text token from being sampled. If not, generation goes on after it.
    pub(super) fn bans_ignored_eos(self) -> bool {
        match self {
            LlamaServer => true,
            Vllm | Trtllm | Sglang | Ollama | Openai | Generic | Tei => false,
        }
    }

    /// Whether it honours `return_token_ids`.
    pub(super) fn returns_token_ids(self) -> bool {
        match self {
            Vllm => true,
            Trtllm | LlamaServer | Sglang | Ollama | Openai | Generic | Tei => false,
        }
    }

    /// Whether its parser for gpt-oss is known. If not, gpt-oss is served as any other model.
    pub(super) fn parses_harmony(self) -> bool {
        match self {
            Vllm | Trtllm | LlamaServer | Sglang | Ollama => true,
            Openai | Generic | Tei => false,
        }
    }

    /// Whether it takes the prompt of a completions request for a user's message.
    pub(super) fn templates_completions(self) -> bool {
        match self {
            Ollama => true,
            Vllm | Trtllm | LlamaServer | Sglang | Openai | Generic | Tei => false,
        }
    }

    /// Whether it silently drops the oldest tokens, so that no prompt or reply overflows the context.
    pub(super) fn truncates_to_fit_context(self) -> bool {
        match self {
            Ollama => true,
            Vllm | Trtllm | LlamaServer | Sglang | Openai | Generic | Tei => false,
        }
    }

    pub(super) fn honours_named_tool(self) -> bool {
        match self {
            Vllm | Trtllm | Sglang | Ollama | Openai | Generic | Tei => true,
            LlamaServer => false,
        }
    }

    pub(super) fn honours_min_tokens(self) -> bool {
        match self {
            Vllm | Trtllm | Sglang => true,
            LlamaServer | Ollama | Openai | Generic | Tei => false,
        }
    }

    pub(super) fn honours_cache_salt(self) -> bool {
        match self {
            Vllm | Trtllm | Sglang => true,
            LlamaServer | Ollama | Openai | Generic | Tei => false,
        }
    }

    pub(super) fn honours_cache_prompt(self) -> bool {
        match self {
            LlamaServer => true,
            Vllm | Trtllm | Sglang | Ollama | Openai | Generic | Tei => false,
        }
    }

    pub(super) fn honours_continuous_usage(self) -> bool {
        match self {
            Vllm | Trtllm | Sglang => true,
            LlamaServer | Ollama | Openai | Generic | Tei => false,
        }
    }

    /// Whether it refuses a request whose prompt and token limit together exceed the context.
    /// If not, it cuts the reply short.
    pub(super) fn reserves_context_for_reply(self) -> bool {
        match self {
            Sglang | Openai => true,
            Vllm | Trtllm | LlamaServer | Ollama | Generic | Tei => false,
        }
    }

    pub(super) fn streams_reasoning(self) -> bool {
        match self {
            Vllm | Trtllm | LlamaServer | Sglang | Ollama | Generic | Tei => true,
            Openai => false,
        }
    }

    /// Whether the tokens that one speculative step yields each get an event of their own.
    pub(super) fn sends_one_token_per_event(self) -> bool {
        match self {
            LlamaServer => true,
            Vllm | Trtllm | Sglang | Ollama | Openai | Generic | Tei => false,
        }
    }

    pub(super) fn reports_cached_tokens(self) -> bool {
        match self {
            Vllm | Trtllm | LlamaServer | Sglang | Openai => true,
            Ollama | Generic | Tei => false,
        }
    }

    /// Whether its metrics describe recent iterations, so that a log of them must be kept.
    pub(super) fn logs_iterations(self) -> bool {
        match self {
            Trtllm | Sglang => true,
            Vllm | LlamaServer | Ollama | Openai | Generic | Tei => false,
        }
    }
}
