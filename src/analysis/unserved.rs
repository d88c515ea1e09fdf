//! The load that was offered and not served, although no request failed for it.

use serde::{Deserialize, Serialize};

use super::over_time::{OverTime, with_shutdown};
use super::tally::Tally;
use super::{PointSummary, QueueTrend};
use crate::base::clock::seconds;
use crate::base::json::is_default;
use crate::base::text::{counted, listed};

/// Requests that count as failed in every SLO, besides those that did fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unserved {
    /// Arrivals that were never sent. Those that a steady queue held when sending stopped are not among them.
    pub unsent: u64,
    /// Requests that were cut off after a far longer silence, or at a far slower pace, than the answered ones had.
    pub hung: u64,
    /// What a closed loop would have sent during its outages, at its rate of the other times, and held back.
    pub in_outages: u64,
    /// Agents that were to start midway, and whose history the server failed to read. They began new, shorter sessions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_starts: u64,
}

impl Unserved {
    /// `None` if there are none.
    pub(super) fn of(point: &PointSummary, tally: &Tally, over_time: &OverTime) -> Option<Self> {
        if tally.version < 4 {
            return None;
        }
        let is_queue_steady = point.queue_trend() == Some(QueueTrend::Steady);
        let unserved = Self {
            unsent: if is_queue_steady { 0 } else { tally.spans.unsent },
            hung: tally.diagnostics.cut_offs.hung(point).into_iter().filter(|&hung| hung).count() as u64,
            in_outages: if point.load().is_open() {
                0
            } else {
                held_back_in_outages(point, tally, over_time)
            },
            failed_starts: tally.spans.failed_lead_ins,
        };
        (!is_default(&unserved)).then_some(unserved)
    }

    pub(crate) fn total(self) -> u64 {
        self.unsent
            .saturating_add(self.hung)
            .saturating_add(self.in_outages)
            .saturating_add(self.failed_starts)
    }

    /// Such as `3 requests hung, 20 arrivals never got sent`.
    pub(crate) fn describe(self) -> String {
        let parts = [
            (self.hung, "request", "hung"),
            (self.unsent, "arrival", "never got sent"),
            (self.in_outages, "request", "fell into outages"),
            (self.failed_starts, "session", "failed to start midway"),
        ];
        let present = parts.into_iter().filter(|&(count, ..)| count > 0);
        listed(present.map(|(count, noun, what)| format!("{} {what}", counted(count, noun))))
            .unwrap_or_default()
    }
}

/// Workers back off from a failing server, so an outage leaves few failures however long it lasts. A stall
/// without failures only makes requests slow.
fn held_back_in_outages(point: &PointSummary, tally: &Tally, over_time: &OverTime) -> u64 {
    let outages = &over_time.outages;
    let uptime_s = tally.sending_s() - outages.downtime_s();
    // A point of a fixed count sends those requests later.
    if uptime_s <= 0.0 || point.stop_reason.sent_every_request() {
        return 0;
    }
    let mut held_back = 0.0;
    for &silence in &outages.silences {
        let failed = tally.diagnostics.silence.failures_in(with_shutdown(silence)).failed;
        if failed > 0 {
            let expected = point.requests.ok as f64 / uptime_s * seconds(silence.length_us());
            held_back += (expected - failed as f64).max(0.0);
        }
    }
    held_back.round() as u64
}
