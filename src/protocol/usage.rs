//! The token counts that a server reports.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Protocol;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub total_tokens: Option<u64>,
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

    /// By the first protocol that knows its keys, since a record does not name its protocol.
    pub fn read(usage: &Value) -> Self {
        let mut readings = Protocol::all().map(|protocol| (protocol.definition().read_usage)(usage));
        readings.find(|reading| *reading != Self::default()).unwrap_or_default()
    }
}

/// The limit is far above any context length, and low enough that no total overflows.
pub(super) fn count(value: &Value) -> Option<u64> {
    value.as_u64().filter(|&count| count <= u64::from(u32::MAX))
}
