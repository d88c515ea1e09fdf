//! Prefill and generation speed, as llama-bench and llama-benchy name them: pp and tg.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::Timing;
use crate::analysis::outline::Span;
use crate::analysis::stats::ratio;
use crate::analysis::timing::token_arrivals;
use crate::base::clock::seconds;
use crate::model::record::{Overhead, Record};

const SLOT_US: u64 = 10_000;
const SLOTS_A_SECOND: u64 = 100;

/// What a point with `--depth` adds, over its `ok` requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Speeds {
    /// The mean number of tokens that a request had to have read: its context and prompt, less what was cached.
    pub prefill_tokens: f64,
    /// Whether the server did not say what was cached, so that the context is taken to have been.
    pub is_cache_assumed: bool,
    /// All those tokens, over the time in which any request was being read. Absent if that time is lost in the overhead.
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
    read_tokens: f64,
    is_cache_assumed: bool,
    reading: Vec<Span>,
    first_responses_us: Vec<f64>,
    later_tokens: f64,
    streaming: Vec<Span>,
    arrivals: BTreeMap<u64, f64>,
}

impl SpeedTally {
    pub fn add(&mut self, record: &Record, timing: Timing) {
        let cached = record.reported().cached_tokens;
        self.is_cache_assumed |= cached.is_none() && record.reusable_tokens.is_some();
        self.read_tokens +=
            record.input_tokens.unwrap_or(0).saturating_sub(cached.or(record.reusable_tokens).unwrap_or(0))
                as f64;
        let [first_us, last_us] =
            [timing.ttft_us, timing.e2e_us].map(|after_us| record.sent_us.saturating_add(after_us));
        self.reading.push(Span { from_us: record.sent_us, to_us: first_us });
        self.first_responses_us
            .extend(record.first_event_us.map(|at_us| at_us.saturating_sub(record.sent_us) as f64));
        if timing.tpot_ms().is_some() {
            self.later_tokens += record.streamed_tokens().unwrap_or(1).saturating_sub(1) as f64;
            self.streaming.push(Span { from_us: first_us, to_us: last_us });
            // Without each reply's first token, which the prefill made, as in the mean.
            let mut first = 1.0;
            for (at_us, tokens) in token_arrivals(record) {
                *self.arrivals.entry(at_us / SLOT_US).or_default() +=
                    (tokens - std::mem::take(&mut first)).max(0.0);
            }
        }
    }

    pub fn figures(&self, overhead: Option<Overhead>) -> Option<Speeds> {
        let requests = self.reading.len() as f64;
        let ttft_ms = ratio(self.reading.iter().map(|span| span.length_us() as f64 / 1e3).sum(), requests)?;
        // The tiny prompt's own tokens go with its time. Requests that are read together wait for the overhead once.
        let (stretches, reading_s) = united(&self.reading);
        let prefill_tokens_per_s = overhead.and_then(|Overhead { ttft_ms, input_tokens }| {
            let (tokens, seconds) = (
                self.read_tokens - stretches * input_tokens.unwrap_or(0) as f64,
                reading_s - stretches * ttft_ms / 1e3,
            );
            ratio(tokens, seconds).filter(|_| tokens > 0.0 && seconds >= reading_s / 5.0)
        });
        let generation_tokens_per_s = ratio(self.later_tokens, united(&self.streaming).1);
        Some(Speeds {
            prefill_tokens: self.read_tokens / requests,
            is_cache_assumed: self.is_cache_assumed,
            prefill_tokens_per_s,
            prefill_ms: overhead
                .filter(|_| prefill_tokens_per_s.is_some())
                .map(|overhead| ttft_ms - overhead.ttft_ms),
            first_response_ms: ratio(
                self.first_responses_us.iter().sum::<f64>() / 1e3,
                self.first_responses_us.len() as f64,
            ),
            // Replies shorter than a second never fill one.
            peak_tokens_per_s: generation_tokens_per_s.map(|mean| self.most_in_a_second().max(mean)),
            generation_tokens_per_s,
        })
    }

    fn most_in_a_second(&self) -> f64 {
        let from = |&first: &u64| {
            self.arrivals.range(first..first.saturating_add(SLOTS_A_SECOND)).map(|(_, tokens)| tokens).sum()
        };
        self.arrivals.keys().map(from).fold(0.0, f64::max)
    }
}

/// How many separate stretches the spans make, and their seconds in all.
fn united(spans: &[Span]) -> (f64, f64) {
    let mut spans = spans.to_vec();
    spans.sort_unstable_by_key(|span| span.from_us);
    let (mut stretches, mut total_us, mut covered_us) = (0.0, 0_u64, None);
    for span in spans {
        stretches += f64::from(covered_us.is_none_or(|covered_us| covered_us <= span.from_us));
        total_us =
            total_us.saturating_add(span.to_us.saturating_sub(span.from_us.max(covered_us.unwrap_or(0))));
        covered_us = covered_us.max(Some(span.to_us));
    }
    (stretches, seconds(total_us))
}
