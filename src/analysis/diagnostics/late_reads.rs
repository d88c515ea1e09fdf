//! Replies whose first or last chunk was read late, and has the time of something that came after it.
//! A few such chunks are a tiny share of all, and yet decide TTFT, TPOT and E2E.

use super::delivery::median_gap_us;
use crate::analysis::Timing;
use crate::model::record::Record;

const MIN_ERROR_US: u64 = 2000;
/// Of the latency that the error is in.
const MIN_ERROR_SHARE: f64 = 0.05;

/// Counts of `ok` replies.
#[derive(Debug, Default)]
pub(in crate::analysis) struct LateReads {
    pub high_ttft: u64,
    /// The last chunk has the time of the usage, of the body's end or of the connection's.
    pub high_e2e: u64,
    /// Of a single chunk, so that no pace tells whether the end came with it or later.
    pub without_pace: u64,
}

impl LateReads {
    pub(super) fn add(&mut self, record: &Record, timing: Timing) {
        if !record.first_read_late && !record.last_read_late {
            return;
        }
        let ends_with_last_chunk =
            record.last_read_late && record.end_us == record.sent_us.saturating_add(timing.e2e_us);
        let Some(gap_us) = median_gap_us(record) else {
            self.without_pace += u64::from(ends_with_last_chunk);
            return;
        };
        // With most of its chunks sharing a time, the reply has no pace, and the point's share of those tells.
        if gap_us == 0 {
            return;
        }
        let times = &record.chunk_after_us;
        let time_of_chunks_at =
            |at_us: u64| gap_us.saturating_mul(times.iter().filter(|&&other| other == at_us).count() as u64);
        let matters = |error_us: u64, of_us: u64| {
            error_us >= MIN_ERROR_US && error_us as f64 >= MIN_ERROR_SHARE * of_us as f64
        };
        let ttft_error_us = time_of_chunks_at(timing.ttft_us) - gap_us;
        self.high_ttft += u64::from(record.first_read_late && matters(ttft_error_us, timing.ttft_us));

        let before_us = times.iter().rev().find(|&&at_us| at_us < timing.e2e_us).unwrap_or(&timing.e2e_us);
        let e2e_error_us = (timing.e2e_us - before_us).saturating_sub(time_of_chunks_at(timing.e2e_us));
        self.high_e2e += u64::from(
            ends_with_last_chunk && matters(e2e_error_us, timing.e2e_us.saturating_sub(timing.ttft_us)),
        );
    }
}
