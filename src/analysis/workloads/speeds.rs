//! Prefill and generation speed, as llama-bench and llama-benchy name them: pp and tg.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::Timing;
use crate::analysis::spans::Span;
use crate::analysis::stats::ratio;
use crate::analysis::timing::{timed_tokens, token_arrivals};
use crate::base::clock::seconds;
use crate::model::record::{Overhead, Record};

/// The peak rate is found with a window of one second that slides by a bucket at a time.
const BUCKET_US: u64 = 10_000;
const BUCKETS_PER_SECOND: u64 = 1_000_000 / BUCKET_US;

/// What a point with `--depth` adds, over its `ok` requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Speeds {
    /// The mean number of tokens that a request needed prefilled: its context and prompt, less what was
    /// cached.
    pub prefill_tokens: f64,
    /// Whether the server did not say what was cached, so that the context is assumed to have been cached.
    pub is_cache_assumed: bool,
    /// All those tokens, over the time in which any request was in prefill. Absent if that time is mostly
    /// overhead.
    pub prefill_tokens_per_s: Option<f64>,
    /// The mean TTFT, less the overhead that a tiny prompt has too.
    pub prefill_ms: Option<f64>,
    /// The mean time to the first event of any kind, which on some servers comes before the prefill.
    pub first_response_ms: Option<f64>,
    /// All tokens after each reply's first, over the time in which any reply was streaming.
    pub generation_tokens_per_s: Option<f64>,
    /// The most tokens that arrived within any one second.
    pub peak_tokens_per_s: Option<f64>,
}

#[derive(Default)]
pub(super) struct SpeedTally {
    prefill_tokens: f64,
    is_cache_assumed: bool,
    /// From each request's send to its first token.
    prefills: Vec<Span>,
    first_responses_us: Vec<f64>,
    /// Without each reply's first token, which the prefill made.
    generated_tokens: f64,
    generated_by_bucket: BTreeMap<u64, f64>,
    /// From each reply's first token to its last.
    generations: Vec<Span>,
}

impl SpeedTally {
    pub fn add(&mut self, record: &Record, timing: Timing) {
        let reported_cached = record.reported().cached_tokens;
        self.is_cache_assumed |= reported_cached.is_none() && record.reusable_tokens.is_some();
        let cached = reported_cached.or(record.reusable_tokens).unwrap_or(0);
        self.prefill_tokens += record.input_tokens.unwrap_or(0).saturating_sub(cached) as f64;
        let first_token_us = record.sent_us.saturating_add(timing.ttft_us);
        self.prefills.push(Span { from_us: record.sent_us, to_us: first_token_us });
        if let Some(at_us) = record.first_event_us {
            self.first_responses_us.push(at_us.saturating_sub(record.sent_us) as f64);
        }

        // A reply of one token, or one that came all at once, has no generation speed.
        if timing.tpot_ms().is_none() {
            return;
        }
        self.generated_tokens += timed_tokens(record).unwrap_or(1).saturating_sub(1) as f64;
        self.generations
            .push(Span { from_us: first_token_us, to_us: record.sent_us.saturating_add(timing.e2e_us) });
        for (chunk, (at_us, tokens)) in token_arrivals(record).enumerate() {
            let generated = if chunk == 0 { tokens - 1.0 } else { tokens };
            *self.generated_by_bucket.entry(at_us / BUCKET_US).or_default() += generated.max(0.0);
        }
    }

    pub fn summary(&self, overhead: Option<Overhead>) -> Option<Speeds> {
        let requests = self.prefills.len() as f64;
        let mean_ttft_ms =
            ratio(self.prefills.iter().map(|span| span.length_us() as f64 / 1e3).sum(), requests)?;
        let prefill_tokens_per_s = overhead.and_then(|overhead| self.prefill_tokens_per_s(overhead));
        let prefill_ms = match overhead {
            Some(overhead) if prefill_tokens_per_s.is_some() => Some(mean_ttft_ms - overhead.ttft_ms),
            _ => None,
        };
        let first_responses_ms = self.first_responses_us.iter().sum::<f64>() / 1e3;
        let generation_tokens_per_s = ratio(self.generated_tokens, SpanUnion::of(&self.generations).total_s);
        Some(Speeds {
            prefill_tokens: self.prefill_tokens / requests,
            is_cache_assumed: self.is_cache_assumed,
            prefill_tokens_per_s,
            prefill_ms,
            first_response_ms: ratio(first_responses_ms, self.first_responses_us.len() as f64),
            // Replies shorter than a second never fill one, so the peak is at least the mean.
            peak_tokens_per_s: generation_tokens_per_s.map(|mean| self.max_tokens_in_one_second().max(mean)),
            generation_tokens_per_s,
        })
    }

    /// Leaves out the overhead: the time and the tokens of a tiny prompt. Requests whose prefills overlap
    /// pay it once.
    fn prefill_tokens_per_s(&self, overhead: Overhead) -> Option<f64> {
        let SpanUnion { intervals, total_s } = SpanUnion::of(&self.prefills);
        let net_tokens = self.prefill_tokens - intervals as f64 * overhead.input_tokens.unwrap_or(0) as f64;
        let net_s = total_s - intervals as f64 * overhead.ttft_ms / 1e3;
        let is_measurable = net_tokens > 0.0 && net_s >= total_s / 5.0;
        if is_measurable { ratio(net_tokens, net_s) } else { None }
    }

    fn max_tokens_in_one_second(&self) -> f64 {
        let in_second_from = |&first: &u64| {
            let buckets = self.generated_by_bucket.range(first..first.saturating_add(BUCKETS_PER_SECOND));
            buckets.map(|(_, tokens)| tokens).sum()
        };
        self.generated_by_bucket.keys().map(in_second_from).fold(0.0, f64::max)
    }
}

/// The time that any of some spans covers.
struct SpanUnion {
    /// Spans that overlap make one interval, and spans that only touch make two.
    intervals: u64,
    total_s: f64,
}

impl SpanUnion {
    fn of(spans: &[Span]) -> Self {
        let mut spans = spans.to_vec();
        spans.sort_unstable_by_key(|span| span.from_us);
        let mut intervals = 0;
        let mut total_us: u64 = 0;
        let mut covered_to_us = 0;
        for span in spans {
            if covered_to_us <= span.from_us {
                intervals += 1;
            }
            total_us = total_us.saturating_add(span.to_us.saturating_sub(span.from_us.max(covered_to_us)));
            covered_to_us = covered_to_us.max(span.to_us);
        }
        Self { intervals, total_s: seconds(total_us) }
    }
}
