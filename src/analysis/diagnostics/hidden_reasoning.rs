//! For how long a reply may be silent because its reasoning is billed and not streamed.

use crate::analysis::Timing;
use crate::analysis::stats::ratio;
use crate::base::clock::seconds;
use crate::model::record::Record;

/// Over the replies that had such reasoning.
#[derive(Debug, Default)]
pub(in crate::analysis) struct HiddenReasoning {
    tokens: f64,
    ttft_s: f64,
    max_tokens: u32,
}

impl HiddenReasoning {
    pub(super) fn add(&mut self, record: &Record, timing: Timing) {
        let tokens = record.hidden_reasoning_tokens();
        if tokens > 0 {
            self.tokens += tokens as f64;
            self.ttft_s += seconds(timing.ttft_us);
            self.max_tokens = self.max_tokens.max(record.max_tokens);
        }
    }

    /// Of a reply that reasons up to its token limit.
    pub fn longest_possible_s(&self) -> Option<f64> {
        ratio(self.ttft_s * f64::from(self.max_tokens), self.tokens)
    }
}
