//! How long a worker waits after failures, and when it takes them for an outage.

use crate::base::clock::micros;
use crate::client::FailureKind;

const MIN_WAIT_US: u64 = 10_000;
const MAX_WAIT_US: u64 = 1_000_000;
/// An outage is suspected after this many signs of one in a row, over the time below.
const MIN_OUTAGE_SIGNS: u32 = 3;
const MIN_UNREACHABLE_US: u64 = 3_000_000;
/// A server that still answers may only be overloaded, so it gets longer.
const MIN_FAILING_US: u64 = 10_000_000;
/// For a failure other than a rate limit. A longer pause would put off noticing an outage.
const MAX_FAILURE_RETRY_US: u64 = 3_000_000;
/// A soak must not run out of `--max-outage` while its workers only wait.
const MIN_TRIES_PER_MAX_OUTAGE: u64 = 4;

/// How much of a `Retry-After` is waited for.
pub(super) fn retry_wait_us(asked_us: u64, kind: FailureKind, max_outage_s: Option<f64>) -> u64 {
    let mut wait_us = asked_us;
    if kind != FailureKind::RateLimited {
        wait_us = wait_us.min(MAX_FAILURE_RETRY_US);
    }
    if let Some(max_outage_s) = max_outage_s {
        wait_us = wait_us.min(micros(max_outage_s) / MIN_TRIES_PER_MAX_OUTAGE);
    }
    wait_us
}

/// A worker's failures since it last got any output.
#[derive(Debug, Default)]
pub(super) struct Backoff {
    pub wait_us: u64,
    pub suspects_outage: bool,
    outage_signs: u32,
    outage_since_us: u64,
}

impl Backoff {
    /// `failure` is absent for a request that had output.
    pub fn update(&mut self, failure: Option<FailureKind>, now_us: u64) {
        let Some(kind) = failure else {
            *self = Self::default();
            return;
        };
        self.wait_us = (self.wait_us * 2).clamp(MIN_WAIT_US, MAX_WAIT_US);
        self.outage_signs = if kind.suggests_outage() { self.outage_signs + 1 } else { 0 };
        if self.outage_signs <= 1 {
            self.outage_since_us = now_us;
        }
        let min_us = if kind == FailureKind::Connect { MIN_UNREACHABLE_US } else { MIN_FAILING_US };
        self.suspects_outage =
            self.outage_signs >= MIN_OUTAGE_SIGNS && now_us - self.outage_since_us >= min_us;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_from_10_ms_to_a_second_and_output_resets_it() {
        let mut backoff = Backoff::default();
        let mut waits_ms = Vec::new();
        for _ in 0..9 {
            backoff.update(Some(FailureKind::RateLimited), 0);
            waits_ms.push(backoff.wait_us / 1000);
        }
        assert_eq!(waits_ms, [10, 20, 40, 80, 160, 320, 640, 1000, 1000]);
        backoff.update(None, 0);
        assert_eq!(backoff.wait_us, 0);
    }

    #[test]
    fn only_a_long_unbroken_outage_is_suspected() {
        let suspects_outage = |failures: &[(FailureKind, u64)]| {
            let mut backoff = Backoff::default();
            for &(kind, at_s) in failures {
                backoff.update(Some(kind), at_s * 1_000_000);
            }
            backoff.suspects_outage
        };
        let (dead, busy) = (FailureKind::Connect, FailureKind::RateLimited);
        assert!(suspects_outage(&[(dead, 0), (dead, 1), (dead, 3)]));
        assert!(!suspects_outage(&[(dead, 0), (dead, 1), (dead, 2)]));
        assert!(!suspects_outage(&[(dead, 0), (dead, 600)]));
        let refusing = |last_s| [0, 1, last_s].map(|at_s| (FailureKind::Http5xx, at_s));
        assert!(suspects_outage(&refusing(10)));
        assert!(!suspects_outage(&refusing(9)));
        assert!(!suspects_outage(&[(dead, 0), (busy, 1), (dead, 3), (dead, 4), (dead, 5)]));
    }

    #[test]
    fn only_a_rate_limit_outside_a_soak_gets_the_whole_wait() {
        let wait_s = |kind, max_outage_s| retry_wait_us(3_600_000_000, kind, max_outage_s) / 1_000_000;
        assert_eq!(wait_s(FailureKind::RateLimited, None), 3600);
        assert_eq!(wait_s(FailureKind::RateLimited, Some(600.0)), 150);
        assert_eq!(wait_s(FailureKind::Http5xx, None), 3);
        assert_eq!(wait_s(FailureKind::Http5xx, Some(4.0)), 1);
    }
}
