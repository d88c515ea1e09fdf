//! Latency from the schedule, so that a request's wait for a free worker is never hidden.

use serde::{Deserialize, Serialize};

use crate::analysis::outline::Outline;
use crate::analysis::stats::ratio;
use crate::analysis::timing::latencies;
use crate::analysis::{Distribution, Latencies, Timing};
use crate::base::clock::seconds;
use crate::model::record::Record;

/// What a point with `--rate` or `--trace` adds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenLoop {
    /// The arrivals that the schedule really had, over their time. With turns, an arrival is a conversation.
    pub offered_per_s: Option<f64>,
    /// Arrivals that were still waiting for a worker when sending stopped.
    pub unsent: u64,
    /// From when a request was due until it was sent.
    pub wait_ms: Option<Distribution>,
    /// The latencies with that wait in them.
    pub from_schedule: Latencies,
}

#[derive(Default)]
pub(super) struct OpenLoopTally {
    pub timings: Vec<Timing>,
    waits_ms: Vec<f64>,
    /// When the first and the last arrival that was sent were due.
    due_us: Option<(u64, u64)>,
}

impl OpenLoopTally {
    pub fn add(&mut self, record: &Record, timing: Option<Timing>) {
        self.timings.extend(timing.map(|timing| timing.with_wait(record.wait_us())));
        if record.turn.unwrap_or(1) == 1 {
            self.waits_ms.push(record.wait_us() as f64 / 1e3);
            let (first_us, last_us) = self.due_us.unwrap_or((record.scheduled_us, record.scheduled_us));
            self.due_us = Some((first_us.min(record.scheduled_us), last_us.max(record.scheduled_us)));
        }
    }

    pub fn figures(&self, outline: &Outline) -> OpenLoop {
        let gaps = self.waits_ms.len().saturating_sub(1) as f64;
        // Under a time cap, the arrivals that were never sent were offered too.
        let capped =
            outline.sending_span().filter(|_| outline.stopped_sending(1) && outline.rounds.len() == 1);
        let offered = |(first_us, last_us): (u64, u64)| match capped {
            Some(sending) => {
                ratio(gaps + 1.0 + outline.unsent as f64, seconds(sending.to_us.saturating_sub(first_us)))
            }
            None => ratio(gaps, seconds(last_us - first_us)),
        };
        OpenLoop {
            offered_per_s: self.due_us.and_then(offered),
            unsent: outline.unsent,
            wait_ms: Distribution::of(self.waits_ms.iter().copied()),
            from_schedule: latencies(self.timings.iter()),
        }
    }
}
