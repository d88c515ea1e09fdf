//! The latencies of one request, and when its tokens arrived. Each is defined here and nowhere else.

use super::{Distribution, Latencies};
use crate::model::metric::Latency;
use crate::model::record::{ChunkKind, Record};

/// All that is kept of an `ok` request with output. It is small because a soak keeps millions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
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
        let streaming_us = e2e_us.saturating_sub(ttft_us);
        let tokens = record.streamed_tokens().filter(|&tokens| tokens >= 2);
        let tpot_us = tokens.map(|tokens| streaming_us as f64 / (tokens - 1) as f64);
        // Chunks that were held back and then came at once are as good as one chunk. No engine
        // makes 5,000 tokens a second for one user after a wait twenty times as long as they take.
        let came_at_once =
            |tpot_us: f64| streaming_us == 0 || (tpot_us < 200.0 && streaming_us < e2e_us / 20);
        Some(Self {
            sent_us: record.sent_us,
            end_us: record.end_us,
            ttft_us,
            e2e_us,
            answer_ms: answer_us.map_or(f64::NAN, |&after_us| after_us as f64 / 1e3),
            tpot_ms: tpot_us
                .filter(|&tpot_us| !came_at_once(tpot_us))
                .map_or(f64::NAN, |tpot_us| tpot_us / 1e3),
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
            Latency::Ttft => Some(self.ttft_ms()),
            Latency::Answer => self.answer_ms(),
            Latency::Tpot => self.tpot_ms(),
            Latency::E2e => Some(self.e2e_ms()),
            // A request has many gaps, and no one value.
            Latency::Itl => None,
        }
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
