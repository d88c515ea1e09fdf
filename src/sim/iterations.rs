//! A log of recent iterations, for the engines that report on those instead of keeping counters.
//!
//! Requests step on clocks of their own, so an iteration here is all the steps of a short slice of time.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::batch::{Batch, Load};
use super::speculation::Drafts;

pub(super) const SLICE: Duration = Duration::from_millis(10);
/// A reader that stays away for longer than this many slices loses the oldest.
const KEPT: usize = 4096;

#[derive(Default)]
pub(super) struct Iterations {
    recent: VecDeque<Iteration>,
    begun: u64,
}

pub(super) struct Iteration {
    pub(super) number: u64,
    pub(super) load: Load,
    pub(super) drafts: Drafts,
    start: Instant,
}

impl Iterations {
    /// The iteration that a step at `now` belongs to.
    pub(super) fn at(&mut self, now: Instant, batch: &Batch) -> &mut Iteration {
        if self.recent.back().is_none_or(|latest| now >= latest.start + SLICE) {
            if self.recent.len() == KEPT {
                self.recent.pop_front();
            }
            self.begun += 1;
            let (number, load) = (self.begun, batch.load());
            self.recent.push_back(Iteration { number, load, drafts: Drafts::default(), start: now });
        }
        self.recent.back_mut().expect("one was there or has just been added")
    }

    pub(super) fn drain(&mut self) -> VecDeque<Iteration> {
        std::mem::take(&mut self.recent)
    }

    pub(super) fn drafts_of_latest(&self, count: usize) -> Drafts {
        let mut sum = Drafts::default();
        self.recent.iter().rev().take(count).for_each(|iteration| sum.add(&iteration.drafts));
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_close_in_time_share_an_iteration_and_the_oldest_are_lost() {
        let (start, batch) = (Instant::now(), Batch::new(1));
        let mut iterations = Iterations::default();
        for half_slices in 0..10_000 {
            iterations.at(start + SLICE / 2 * half_slices, &batch).drafts.add_step(3, 1);
        }
        assert_eq!(iterations.drafts_of_latest(5).accepted_per_position, [10, 0, 0]);
        let kept = iterations.drain();
        assert_eq!((kept.len(), kept[0].number), (4096, 905));
    }
}
