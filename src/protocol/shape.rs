//! What every request of a run has in common.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What each request carries besides its prompt, once the engine is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RequestShape {
    /// The fields that are the same in every request.
    pub fields: Map<String, Value>,
    /// `max_tokens` or `max_completion_tokens`.
    pub limit_field: String,
    /// Whether replies are meant to be exactly as long as their limit.
    pub exact_output: bool,
    pub token_ids: bool,
    /// How requests are kept out of the prefix cache; absent when they are not.
    pub cache_bust: Option<CacheBust>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CacheBust {
    /// A few words before the prompt, different in every request.
    Marker,
    /// vLLM's `cache_salt`, different in every request.
    CacheSalt,
    /// llama-server's `cache_prompt: false`.
    CachePrompt,
}
