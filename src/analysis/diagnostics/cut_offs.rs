//! Tells the requests that were cut off while they hung from those that only ran out of time.

use crate::analysis::PointSummary;
use crate::analysis::over_time::MIN_STALL_S;
use crate::base::clock::seconds;
use crate::model::record::{Outcome, Record};

/// A request hung if it was silent for this many times the p99 of TTFT and of ITL. A heuristic.
const MIN_SLOW_WAITS_IN_HANG: f64 = 3.0;

/// There is at most one for each worker and round.
#[derive(Debug, Default)]
pub(in crate::analysis) struct CutOffs {
    all: Vec<CutOff>,
    pub max_age_us: u64,
    max_ok_prompt_size: u64,
}

#[derive(Debug)]
struct CutOff {
    age_us: u64,
    silent_us: u64,
    /// From its first output to its end, over its chunks. Zero without any.
    us_per_chunk: u64,
    had_output: bool,
    prompt_size: u64,
}

impl CutOffs {
    pub(super) fn add(&mut self, record: &Record) {
        // Only a reply tells its prompt's tokens. The prompts of one point all have the same measure.
        let prompt_size = record.prompt_bytes.or(record.asked_input_tokens.map(u64::from)).unwrap_or(0);
        match record.outcome {
            Outcome::Ok => self.max_ok_prompt_size = self.max_ok_prompt_size.max(prompt_size),
            Outcome::Failed => {}
            Outcome::CutOff => {
                let age_us = record.end_us.saturating_sub(record.sent_us);
                self.max_age_us = self.max_age_us.max(age_us);
                let streamed_us =
                    record.chunk_after_us.first().map_or(0, |&ttft_us| age_us.saturating_sub(ttft_us));
                self.all.push(CutOff {
                    age_us,
                    silent_us: record.silent_at_end_us(),
                    us_per_chunk: streamed_us / record.chunk_after_us.len().max(1) as u64,
                    had_output: !record.chunk_after_us.is_empty(),
                    prompt_size,
                });
            }
        }
    }

    pub fn without_output(&self) -> u64 {
        self.all.iter().filter(|cut_off| !cut_off.had_output).count() as u64
    }

    /// For each, in the order of the records, whether it hung. None did if no `ok` request tells what is normal.
    pub fn hung(&self, point: &PointSummary) -> Vec<bool> {
        let Some(ttft) = point.latencies.first_output_ms() else { return vec![false; self.all.len()] };
        let slow_wait_s = ttft.p99.max(point.chunk_gap_ms.map_or(0.0, |itl| itl.p99)) / 1e3;
        let has_hung = |cut_off: &CutOff| {
            let mut min_silence_s = MIN_SLOW_WAITS_IN_HANG * slow_wait_s;
            if !cut_off.had_output {
                min_silence_s *=
                    (cut_off.prompt_size as f64 / self.max_ok_prompt_size.max(1) as f64).max(1.0);
            }
            seconds(cut_off.silent_us) >= min_silence_s.max(MIN_STALL_S)
        };
        self.all.iter().map(|cut_off| has_hung(cut_off) || cut_off.has_crawled(point)).collect()
    }
}

impl CutOff {
    /// A reply that only trickles is as good as hung. A long one at the usual pace is not.
    fn has_crawled(&self, point: &PointSummary) -> bool {
        let (Some(e2e), Some(itl)) = (point.latencies.e2e_ms, point.chunk_gap_ms) else { return false };
        let min_age_s = (MIN_SLOW_WAITS_IN_HANG * e2e.p99 / 1e3).max(MIN_STALL_S);
        seconds(self.age_us) >= min_age_s
            && seconds(self.us_per_chunk) >= MIN_SLOW_WAITS_IN_HANG * itl.p99 / 1e3
    }
}
