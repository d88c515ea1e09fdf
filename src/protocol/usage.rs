//! The token counts that a server reports.

use serde_json::Value;

/// The figures of a `usage` object, wherever each engine puts them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
}

impl Usage {
    /// llama-server may have its cached tokens only in its `timings`.
    pub fn of(usage: Option<&Value>, timings: Option<&Value>) -> Self {
        let usage = usage.map(Self::read).unwrap_or_default();
        Self { cached_tokens: usage.cached_tokens.or_else(|| timings?["cache_n"].as_u64()), ..usage }
    }

    pub fn read(usage: &Value) -> Self {
        // Far above any context length, and low enough that no total overflows.
        let count = |value: &Value| value.as_u64().filter(|&count| count <= u64::from(u32::MAX));
        Self {
            input_tokens: count(&usage["prompt_tokens"]),
            output_tokens: count(&usage["completion_tokens"]),
            reasoning_tokens: count(&usage["completion_tokens_details"]["reasoning_tokens"])
                .or(count(&usage["reasoning_tokens"])),
            cached_tokens: count(&usage["prompt_tokens_details"]["cached_tokens"]),
        }
    }
}
