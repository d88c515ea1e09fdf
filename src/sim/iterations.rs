//! A log of recent iterations, for the engines that report on those instead of keeping counters.
//!
//! Simulated requests do not step together as a real batch does, so an iteration here is all the steps that
//! end within a short interval.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::batch::{BatchLoad, RunningBatch};
use super::speculation::DraftTally;

pub(super) const ITERATION_TIME: Duration = Duration::from_millis(10);
/// Past this many unread iterations, the oldest are dropped.
const MAX_ITERATIONS: usize = 4096;

#[derive(Default)]
pub(super) struct IterationLog {
    recent: VecDeque<LoggedIteration>,
    /// How many iterations there have been, including those dropped or drained.
    count: u64,
}

pub(super) struct LoggedIteration {
    pub(super) number: u64,
    pub(super) load: BatchLoad,
    pub(super) drafts: DraftTally,
    start: Instant,
}

impl IterationLog {
    /// Returns the iteration of a step that ends at `now`, starting a new one if the latest is over.
    pub(super) fn record_step(&mut self, now: Instant, batch: &RunningBatch) -> &mut LoggedIteration {
        if self.recent.back().is_none_or(|latest| now >= latest.start + ITERATION_TIME) {
            if self.recent.len() == MAX_ITERATIONS {
                self.recent.pop_front();
            }
            self.count += 1;
            self.recent.push_back(LoggedIteration {
                number: self.count,
                load: batch.load(),
                drafts: DraftTally::default(),
                start: now,
            });
        }
        self.recent.back_mut().expect("one was there or has just been added")
    }

    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty()
    }

    pub(super) fn drain(&mut self) -> VecDeque<LoggedIteration> {
        std::mem::take(&mut self.recent)
    }

    /// The drafts of the latest `count` iterations, added up.
    pub(super) fn drafts_of_latest(&self, count: usize) -> DraftTally {
        let mut sum = DraftTally::default();
        for iteration in self.recent.iter().rev().take(count) {
            sum.add(&iteration.drafts);
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_close_in_time_share_an_iteration_and_the_oldest_are_lost() {
        let start = Instant::now();
        let batch = RunningBatch::new(1);
        let mut iterations = IterationLog::default();
        for half_iterations in 0..10_000 {
            iterations
                .record_step(start + ITERATION_TIME / 2 * half_iterations, &batch)
                .drafts
                .add_step(3, 1);
        }
        assert_eq!(iterations.drafts_of_latest(5).accepted_per_position, [10, 0, 0]);
        let kept = iterations.drain();
        assert_eq!(kept.len(), 4096);
        assert_eq!(kept[0].number, 905);
    }
}
