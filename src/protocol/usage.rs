//! The token counts that a server reports.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::Protocol;

const MAX_USAGE_BYTES: usize = 64 << 10;
/// Those of Messages, whose sum is the prompt.
const INPUT_KEYS: [&str; 3] = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub total_tokens: Option<u64>,
    /// Those of the input tokens that stand for images.
    pub image_tokens: Option<u64>,
    /// vLLM's Responses counts a tool call's arguments as reasoning.
    pub reasoning_includes_calls: bool,
}

impl Usage {
    /// llama-server may have its cached tokens only in its `timings`.
    pub fn of(usage: Option<&Value>, timings: Option<&Value>) -> Self {
        let usage = usage.map(Self::read).unwrap_or_default();
        Self { cached_tokens: usage.cached_tokens.or_else(|| timings?["cache_n"].as_u64()), ..usage }
    }

    /// The output tokens with the reasoning, which xAI, Gemini and some gateways count beside them and not within them.
    pub fn generated_tokens(&self) -> Option<u64> {
        let output = self.output_tokens?;
        let reasoning = self.reasoning_tokens.unwrap_or(0);
        let beside = match (self.input_tokens, self.total_tokens) {
            (Some(input), Some(total)) if input > 0 => {
                let surplus = total.saturating_sub(input + output);
                // Some gateways count cached tokens beside the prompt's.
                let is_reasoning =
                    if reasoning > 0 { surplus == reasoning } else { Some(surplus) != self.cached_tokens };
                if is_reasoning { surplus } else { 0 }
            }
            _ if reasoning > output => reasoning,
            _ => 0,
        };
        Some(output + beside)
    }

    /// The output tokens alone, cheaply enough for a usage in every chunk.
    pub fn output_tokens_in(usage: &RawValue) -> Option<u64> {
        #[derive(Deserialize)]
        struct Counts {
            completion_tokens: u32,
        }
        serde_json::from_str::<Counts>(usage.get()).ok().map(|counts| counts.completion_tokens.into())
    }

    /// By the first protocol that knows its counts, since a record does not name its protocol.
    pub fn read(usage: &Value) -> Self {
        let read_as = |protocol: Protocol| (protocol.definition().read_usage)(usage);
        let has_counts = |reading: &Self| reading.input_tokens.is_some() || reading.output_tokens.is_some();
        Protocol::all().map(read_as).find(has_counts).unwrap_or_else(|| read_as(Protocol::Chat))
    }

    /// `later` over `earlier`, key by key. A null replaces nothing, and neither does a prompt of no tokens.
    pub fn merged(earlier: Option<&RawValue>, later: &RawValue) -> Box<RawValue> {
        let mut fields = earlier.map(fields_of).unwrap_or_default();
        let mut later = fields_of(later);
        if INPUT_KEYS.iter().all(|&key| later.get(key).is_none_or(|count| count.get() == "0"))
            && fields.contains_key(INPUT_KEYS[0])
        {
            later.retain(|key, _| !INPUT_KEYS.contains(&key.as_str()));
        }
        fields.extend(later);
        to_raw_value(&fields).expect("maps with string keys always serialise")
    }

    /// So that a reply which breaks off does not seem to have been counted.
    pub fn without_output(usage: &RawValue) -> Box<RawValue> {
        let mut fields = fields_of(usage);
        fields.remove("output_tokens");
        to_raw_value(&fields).expect("maps with string keys always serialise")
    }
}

/// Those that are not null. Empty for anything but an object of a usage's size.
fn fields_of(usage: &RawValue) -> BTreeMap<String, &RawValue> {
    if usage.get().len() > MAX_USAGE_BYTES {
        return BTreeMap::new();
    }
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(usage.get()).unwrap_or_default();
    fields.retain(|_, value| value.get() != "null");
    fields
}

/// Responses and Messages have the same names for their counts. Only Messages has the cache's two, and leaves them
/// out of `input_tokens`.
pub(super) fn read_input_and_output(usage: &Value) -> Usage {
    let cache_read = count(&usage["cache_read_input_tokens"]);
    let cache_written = count(&usage["cache_creation_input_tokens"]);
    let cached_within = count(&usage["input_tokens_details"]["cached_tokens"]);
    let cached_beside =
        if cached_within.is_some() { 0 } else { cache_read.unwrap_or(0) + cache_written.unwrap_or(0) };
    Usage {
        input_tokens: count(&usage["input_tokens"]).map(|tokens| tokens + cached_beside),
        output_tokens: count(&usage["output_tokens"]),
        reasoning_tokens: count(&usage["output_tokens_details"]["reasoning_tokens"]),
        cached_tokens: cached_within.or(cache_read),
        total_tokens: count(&usage["total_tokens"]),
        image_tokens: None,
        reasoning_includes_calls: usage["output_tokens_details"].get("tool_output_tokens").is_some(),
    }
}

/// The limit is far above any context length, and low enough that no total overflows.
pub(super) fn count(value: &Value) -> Option<u64> {
    value.as_u64().filter(|&count| count <= u64::from(u32::MAX))
}
