//! The latencies of one request, and when its tokens arrived. Each is defined here and nowhere else.

use super::{Distribution, Latencies};
use crate::record::{ChunkKind, Record};

/// All that is kept of an `ok` request with output. It is small because a soak keeps millions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub sent_us: u64,
    pub end_us: u64,
    pub ttft_us: u64,
    pub e2e_us: u64,
    /// NaN where absent, like the next.
    answer_ms: f64,
    tpot_ms: f64,
}

impl Timing {
    pub fn of(record: &Record) -> Option<Self> {
        let (&ttft_us, &e2e_us) = (record.chunk_after_us.first()?, record.chunk_after_us.last()?);
        let first_answer = record.chunk_kinds.bytes().position(|kind| kind != ChunkKind::Reasoning as u8);
        let answer_us = first_answer.and_then(|index| record.chunk_after_us.get(index));
        // Chunks that came in one read are as good as one chunk: no time between tokens was seen.
        let tokens = record.streamed_tokens().filter(|&tokens| tokens >= 2 && e2e_us > ttft_us);
        Some(Self {
            sent_us: record.sent_us,
            end_us: record.end_us,
            ttft_us,
            e2e_us,
            answer_ms: answer_us.map_or(f64::NAN, |&after_us| after_us as f64 / 1e3),
            tpot_ms: tokens.map_or(f64::NAN, |tokens| (e2e_us - ttft_us) as f64 / 1e3 / (tokens - 1) as f64),
        })
    }

    pub fn ttft_ms(&self) -> f64 {
        self.ttft_us as f64 / 1e3
    }

    pub fn e2e_ms(&self) -> f64 {
        self.e2e_us as f64 / 1e3
    }

    pub fn answer_ms(&self) -> Option<f64> {
        Some(self.answer_ms).filter(|ms| !ms.is_nan())
    }

    pub fn tpot_ms(&self) -> Option<f64> {
        Some(self.tpot_ms).filter(|ms| !ms.is_nan())
    }
}

pub(super) fn latencies<'a>(timings: impl Iterator<Item = &'a Timing> + Clone) -> Latencies {
    Latencies {
        ttft_ms: Distribution::of(timings.clone().map(Timing::ttft_ms)),
        answer_ms: Distribution::of(timings.clone().filter_map(Timing::answer_ms)),
        tpot_ms: Distribution::of(timings.clone().filter_map(Timing::tpot_ms)),
        e2e_ms: Distribution::of(timings.map(Timing::e2e_ms)),
    }
}

/// Each chunk's arrival and its output tokens. Servers count only the whole reply, so a chunk
/// gets one token, and the rest are shared out by size.
pub(super) fn token_arrivals(record: &Record) -> impl Iterator<Item = (u64, f64)> {
    let (tokens, chunks) = (record.output_tokens.unwrap_or(0) as f64, record.chunk_after_us.len() as f64);
    let each = (tokens / chunks).min(1.0);
    let per_byte = (tokens - each * chunks) / record.streamed_bytes().max(1) as f64;
    let chunks = record.chunk_after_us.iter().zip(&record.chunk_bytes);
    chunks.map(move |(&after_us, &bytes)| {
        (record.sent_us.saturating_add(after_us), each + per_byte * f64::from(bytes))
    })
}
