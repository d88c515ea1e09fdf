//! Latency from the schedule, so that a request's wait for a free worker is never hidden (coordinated
//! omission).

use serde::{Deserialize, Serialize};

use crate::analysis::over_time::{Arrival, ItlHistory};
use crate::analysis::spans::{PointSpans, Span};
use crate::analysis::stats::ratio;
use crate::analysis::timing::latencies;
use crate::analysis::{Distribution, Latencies, Queue, Timing};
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
    /// Absent if no arrival was answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Queue>,
}

pub(super) struct OpenLoopTally {
    pub timings: Vec<Timing>,
    pub arrivals: Vec<Arrival>,
    pub itl: ItlHistory,
    waits_ms: Vec<f64>,
    /// From when the first arrival that was sent was due, to when the last was.
    due: Option<Span>,
}

impl OpenLoopTally {
    pub fn new(spans: &PointSpans) -> Self {
        let itl = ItlHistory::during(spans.sending_span().unwrap_or(Span { from_us: 0, to_us: 0 }));
        Self { timings: Vec::new(), arrivals: Vec::new(), itl, waits_ms: Vec::new(), due: None }
    }

    pub fn add(&mut self, record: &Record, timing: Option<Timing>) {
        self.itl.add(record);
        if let Some(timing) = timing {
            self.timings.push(timing.with_wait(record.wait_us()));
        }
        let is_arrival = record.turn.unwrap_or(1) == 1;
        if is_arrival {
            self.arrivals.extend(timing.map(|timing| Arrival::new(timing, record.wait_us())));
            self.waits_ms.push(record.wait_us() as f64 / 1e3);
            let due_us = record.scheduled_us;
            let due = self.due.get_or_insert(Span { from_us: due_us, to_us: due_us });
            due.from_us = due.from_us.min(due_us);
            due.to_us = due.to_us.max(due_us);
        }
    }

    pub fn summary(&self, spans: &PointSpans) -> OpenLoop {
        OpenLoop {
            offered_per_s: self.offered_per_s(spans),
            unsent: spans.unsent,
            wait_ms: Distribution::of(self.waits_ms.iter().copied()),
            from_schedule: latencies(self.timings.iter()),
            queue: None,
        }
    }

    fn offered_per_s(&self, spans: &PointSpans) -> Option<f64> {
        let due = self.due?;
        let sent = self.waits_ms.len() as f64;
        // Under a time cap, the arrivals that were never sent were offered too.
        let is_time_capped = spans.stopped_sending(1) && spans.rounds.len() == 1;
        if is_time_capped && let Some(sending) = spans.sending_span() {
            return ratio(sent + spans.unsent as f64, seconds(sending.to_us.saturating_sub(due.from_us)));
        }
        let gaps = sent - 1.0;
        ratio(gaps, seconds(due.to_us - due.from_us))
    }
}
