//! What decides when the next request is sent.

use crate::model::plan::Load;

/// Time for all workers of an open loop to become idle before its first request is due.
const SCHEDULE_LEAD_US: u64 = 50_000;
/// About 35 years. A trace may have a request that is due later than the clock can count.
const MAX_OFFSET_US: u64 = 1 << 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pacer {
    /// The server: a worker sends when its last request has ended.
    ClosedLoop,
    /// A schedule of arrivals, which starts at `origin_us` on the run's clock.
    OpenLoop { origin_us: u64 },
}

impl Pacer {
    pub fn start(load: Load, now_us: u64) -> Self {
        match load {
            Load::Closed(_) => Self::ClosedLoop,
            Load::Rate(_) | Load::Trace(_) => Self::OpenLoop { origin_us: now_us + SCHEDULE_LEAD_US },
        }
    }

    /// When the first request may be sent, and so when a point's time cap starts to count.
    pub fn first_send_us(self, now_us: u64) -> u64 {
        match self {
            Self::ClosedLoop => now_us,
            Self::OpenLoop { origin_us } => origin_us,
        }
    }

    /// On the run's clock, for a request that the schedule has at `offset_us`. A conversation's later turn has none.
    pub fn due_us(self, offset_us: Option<u64>) -> Option<u64> {
        match self {
            Self::ClosedLoop => None,
            Self::OpenLoop { origin_us } => Some(origin_us + offset_us?.min(MAX_OFFSET_US)),
        }
    }

    /// Whether a worker slows down for a failing server. Arrivals do not.
    pub fn backs_off(self) -> bool {
        match self {
            Self::ClosedLoop => true,
            Self::OpenLoop { .. } => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scheduled_request_of_an_open_loop_has_a_due_time() {
        let open = Pacer::start(Load::Rate(5.0), 1000);
        assert_eq!(open.due_us(Some(200)), Some(51_200));
        assert_eq!(open.due_us(Some(u64::MAX)), Some(51_000 + MAX_OFFSET_US));
        assert_eq!(open.due_us(None), None);
        assert_eq!(Pacer::start(Load::Closed(4), 1000).due_us(Some(200)), None);
    }
}
