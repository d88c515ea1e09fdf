//! The latencies of one request, and when its tokens arrived. Each is defined here and nowhere else.

use super::diagnostics::has_lost_answer;
use super::{Distribution, Latencies};
use crate::model::metric::Latency;
use crate::model::record::{ChunkKind, Record};

/// A heuristic for chunks that a proxy held back and then let through at once: no engine makes 5,000
/// tokens a second for one request, after a wait twenty times as long as they take.
pub(super) const MIN_PLAUSIBLE_TPOT_US: f64 = 200.0;
const MAX_E2E_PER_STREAMING_TIME: u64 = 20;

/// All that is kept of an `ok` request with output. It is small because a soak keeps millions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub sent_us: u64,
    pub end_us: u64,
    /// Of a pooled reply it is the E2E latency, which the detectors of stalls and queues can use as well.
    pub ttft_us: u64,
    pub e2e_us: u64,
    /// Without those that the workload repeats on purpose. What the server really cached is its own doing.
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// NaN where absent, like the next: an `Option` would double their size.
    answer_ms: f64,
    tpot_ms: f64,
    is_pooled: bool,
}

impl Timing {
    /// `None` for a request without output.
    pub fn of(record: &Record) -> Option<Self> {
        let ttft_us = *record.chunk_after_us.first()?;
        let e2e_us = *record.chunk_after_us.last()?;
        let answer_us = first_answer_chunk(record).and_then(|index| record.chunk_after_us.get(index));
        let new_tokens = record.input_tokens.unwrap_or(0).saturating_sub(record.reusable_tokens.unwrap_or(0));
        Some(Self {
            sent_us: record.sent_us,
            end_us: record.end_us,
            ttft_us,
            e2e_us,
            prompt_tokens: new_tokens.try_into().unwrap_or(u32::MAX),
            output_tokens: record.output_tokens.unwrap_or(0).try_into().unwrap_or(u32::MAX),
            answer_ms: answer_us.map_or(f64::NAN, |&after_us| after_us as f64 / 1e3),
            tpot_ms: tpot_ms(record).unwrap_or(f64::NAN),
            is_pooled: record.pooling.is_some(),
        })
    }

    /// As if the request had been sent that much earlier.
    pub fn with_wait(self, wait_us: u64) -> Self {
        Self {
            sent_us: self.sent_us.saturating_sub(wait_us),
            ttft_us: self.ttft_us.saturating_add(wait_us),
            e2e_us: self.e2e_us.saturating_add(wait_us),
            answer_ms: self.answer_ms + wait_us as f64 / 1e3,
            ..self
        }
    }

    pub fn latency_ms(&self, latency: Latency) -> Option<f64> {
        match latency {
            Latency::Ttft => self.ttft_ms(),
            Latency::Answer => self.answer_ms(),
            Latency::Tpot => self.tpot_ms(),
            Latency::E2e => Some(self.e2e_ms()),
            // A request has many ITLs, and no one value.
            Latency::Itl => None,
        }
    }

    pub fn ttft_ms(&self) -> Option<f64> {
        (!self.is_pooled).then(|| self.first_output_ms())
    }

    pub fn first_output_ms(&self) -> f64 {
        self.ttft_us as f64 / 1e3
    }

    pub fn e2e_ms(&self) -> f64 {
        self.e2e_us as f64 / 1e3
    }

    pub fn answer_ms(&self) -> Option<f64> {
        unless_nan(self.answer_ms)
    }

    pub fn tpot_ms(&self) -> Option<f64> {
        unless_nan(self.tpot_ms)
    }

    /// TPOT as `vllm bench serve` has it: over all tokens, also those before the first chunk and after the last.
    pub fn uncorrected_tpot_ms(record: &Record) -> Option<f64> {
        ms_per_token(record, record.streamed_tokens()?)
    }
}

fn unless_nan(value: f64) -> Option<f64> {
    if value.is_nan() { None } else { Some(value) }
}

fn first_answer_chunk(record: &Record) -> Option<usize> {
    let index = record.chunk_kinds.bytes().position(ChunkKind::is_answer)?;
    // vLLM sends a header that the limit cut as a last chunk of content.
    let is_cut_header = record.harmony_check.as_ref().is_some_and(|check| check.cut_in_header)
        && &record.chunk_kinds.as_bytes()[index..] == [ChunkKind::Content as u8].as_slice();
    if is_cut_header { None } else { Some(index) }
}

/// The tokens from the first output chunk to the last. `None` if an unknown part of them came outside that time.
pub(crate) fn timed_tokens(record: &Record) -> Option<u64> {
    match record.token_span {
        Some(span) => {
            let outside = span.before_first_chunk.saturating_add(span.after_last_chunk);
            Some(record.output_tokens?.saturating_sub(outside))
        }
        None if has_lost_answer(record) || record.reasoning_is_summary => None,
        None => record.streamed_tokens(),
    }
}

fn tpot_ms(record: &Record) -> Option<f64> {
    ms_per_token(record, timed_tokens(record)?)
}

/// `None` for a reply of one token, and for one whose chunks all came at once.
fn ms_per_token(record: &Record, tokens: u64) -> Option<f64> {
    let e2e_us = *record.chunk_after_us.last()?;
    let streaming_us = e2e_us.saturating_sub(*record.chunk_after_us.first()?);
    if tokens < 2 || streaming_us == 0 {
        return None;
    }
    let tpot_us = streaming_us as f64 / (tokens - 1) as f64;
    let was_buffered = tpot_us < MIN_PLAUSIBLE_TPOT_US && streaming_us < e2e_us / MAX_E2E_PER_STREAMING_TIME;
    if was_buffered { None } else { Some(tpot_us / 1e3) }
}

pub(super) fn latencies<'a>(timings: impl Iterator<Item = &'a Timing> + Clone) -> Latencies {
    Latencies {
        ttft_ms: Distribution::of(timings.clone().filter_map(Timing::ttft_ms)),
        answer_ms: Distribution::of(timings.clone().filter_map(Timing::answer_ms)),
        tpot_ms: Distribution::of(timings.clone().filter_map(Timing::tpot_ms)),
        e2e_ms: Distribution::of(timings.map(Timing::e2e_ms)),
    }
}

/// Each chunk's arrival and its output tokens. Servers count only the whole reply, so a chunk
/// gets one token, and the rest are shared out by size.
pub(super) fn token_arrivals(record: &Record) -> impl Iterator<Item = (u64, f64)> {
    let tokens = record.output_tokens.unwrap_or(0) as f64;
    let chunks = record.chunk_after_us.len() as f64;
    let per_chunk = (tokens / chunks).min(1.0);
    let per_byte = (tokens - per_chunk * chunks) / record.streamed_bytes().max(1) as f64;
    record.chunk_after_us.iter().zip(&record.chunk_bytes).map(move |(&after_us, &bytes)| {
        (record.sent_us.saturating_add(after_us), per_chunk + per_byte * f64::from(bytes))
    })
}
