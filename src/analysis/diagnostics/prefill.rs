//! How long the server takes to read a prompt, going by the requests that waited least.

use std::collections::BTreeMap;

use crate::analysis::Timing;
use crate::model::record::Record;

#[derive(Debug, Default)]
pub(in crate::analysis) struct Prefill {
    /// The TTFT of a prompt of mean length that did not queue.
    pub unqueued_ttft_ms: Option<f64>,
    /// By the base-2 logarithm of the uncached tokens.
    by_length: BTreeMap<u32, SimilarPrompts>,
    mean_input_tokens: f64,
    max_input_tokens: u64,
}

#[derive(Clone, Copy, Debug)]
struct SimilarPrompts {
    min_ms_per_token: f64,
    max_tokens: f64,
    first_sent_us: u64,
}

impl SimilarPrompts {
    fn longest_ms(self) -> f64 {
        self.min_ms_per_token * self.max_tokens
    }
}

impl Prefill {
    pub(super) fn new(mean_input_tokens: f64) -> Self {
        Self { mean_input_tokens, ..Self::default() }
    }

    /// For an `ok` request.
    pub(super) fn add(&mut self, record: &Record, timing: Option<Timing>) {
        self.max_input_tokens = self.max_input_tokens.max(record.input_tokens.unwrap_or(0));
        let Some(timing) = timing else { return };
        let cached = record.reported().cached_tokens.unwrap_or(0);
        let uncached = record.input_tokens.unwrap_or(0).saturating_sub(cached).max(1);

        // At worst, prefill takes time in proportion to the uncached tokens.
        let at_mean_length_ms =
            timing.first_output_ms() * (self.mean_input_tokens / uncached as f64).max(1.0);
        let unqueued_ms = self.unqueued_ttft_ms.get_or_insert(at_mean_length_ms);
        *unqueued_ms = unqueued_ms.min(at_mean_length_ms);

        let this = SimilarPrompts {
            min_ms_per_token: timing.first_output_ms() / uncached as f64,
            max_tokens: uncached as f64,
            first_sent_us: timing.sent_us,
        };
        let similar = self.by_length.entry(uncached.ilog2()).or_insert(this);
        similar.min_ms_per_token = similar.min_ms_per_token.min(this.min_ms_per_token);
        similar.max_tokens = similar.max_tokens.max(this.max_tokens);
        similar.first_sent_us = similar.first_sent_us.min(this.first_sent_us);
    }

    /// In milliseconds, as versions before 4 had it.
    pub fn of_longest_prompt(&self) -> Option<f64> {
        let (_, longest) = self.by_length.last_key_value()?;
        Some(longest.min_ms_per_token * self.max_input_tokens as f64)
    }

    /// In milliseconds.
    pub fn of_longest_prompt_sent_by(&self, at_us: u64) -> Option<f64> {
        let mut sent = self.by_length.values().filter(|similar| similar.first_sent_us <= at_us);
        let longest = *sent.next_back()?;
        // The only prompt of its length may itself have been stalled. Attention costs at most the square of a length.
        let by_shorter_ms =
            sent.map(|shorter| shorter.longest_ms() * (longest.max_tokens / shorter.max_tokens).powi(2));
        Some(by_shorter_ms.fold(longest.longest_ms(), f64::min))
    }
}
