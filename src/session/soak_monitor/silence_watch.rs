//! Follows a silence from tick to tick, since the requests that it holds up have no records until it ends.

use crate::analysis::{FailureCounts, Silence};
use crate::base::clock::{micros, seconds};
use crate::driver::progress::LiveStats;

#[derive(Default)]
pub(super) struct SilenceWatch {
    /// Whether the load may have nothing in flight although the server is well.
    has_pauses: bool,
    latest: LiveStats,
    /// The latest tick that brought output.
    last_output: LiveStats,
    last_refusal_us: Option<u64>,
    /// On the run's clock. Absent until there has been output or an outage: the wait for the first is a TTFT.
    pub silent_since_us: Option<u64>,
}

impl SilenceWatch {
    pub fn new(has_pauses: bool) -> Self {
        Self { has_pauses, ..Self::default() }
    }

    pub fn add(&mut self, tick: LiveStats) {
        let previous = std::mem::replace(&mut self.latest, tick);
        if tick.unreachable > previous.unreachable {
            self.last_refusal_us = Some(tick.at_us);
        }
        if tick.chunks > previous.chunks {
            self.last_output = tick;
            self.silent_since_us = Some(tick.at_us);
        }
        let failures = FailureCounts {
            failed: tick.failed - self.last_output.failed,
            refused: tick.unreachable - self.last_output.unreachable,
        };
        if failures.show_outage() {
            self.silent_since_us.get_or_insert(tick.at_us);
        }
        let is_idle = self.has_pauses && tick.in_flight == 0 && !failures.show_outage();
        if self.silent_since_us.is_some() && (is_idle || tick.follows_pause(previous)) {
            self.silent_since_us = Some(tick.at_us);
        }
    }

    /// `elapsed_s` is how far into the soak the latest tick is.
    pub fn silence(&self, elapsed_s: f64) -> Option<Silence> {
        let since_us = self.silent_since_us?;
        let length_s = seconds(self.latest.at_us - since_us);
        Some(Silence {
            began_s: elapsed_s - length_s,
            length_s,
            has_ended: false,
            counters_fell: false,
            was_refused: self
                .last_refusal_us
                .is_some_and(|at_us| at_us + micros(Silence::SHUTDOWN_S) >= since_us),
        })
    }
}
