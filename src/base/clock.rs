//! The one source of time in a run: whole microseconds on a monotonic clock.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    origin: Instant,
    /// The wall time at zero. It only dates the run; nothing is measured with it.
    pub anchor: jiff::Timestamp,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Instant::now(), anchor: jiff::Timestamp::now() }
    }

    pub fn now_us(&self) -> u64 {
        self.origin.elapsed().as_micros() as u64
    }

    pub fn sleep_until(&self, at_us: u64) -> tokio::time::Sleep {
        tokio::time::sleep_until((self.origin + Duration::from_micros(at_us)).into())
    }
}

pub(crate) fn micros(seconds: f64) -> u64 {
    (seconds * 1e6).round() as u64
}

pub(crate) fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

/// The earlier of two deadlines, where `None` is never.
pub(crate) fn earliest(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}
