//! Under heavy load, lets reads gather for a moment before a thread looks at its sockets.
//!
//! Waking a thread costs more than reading a chunk. A chunk that the kernel has timed loses nothing by waiting,
//! unless the next one catches up with it, or a worker is waiting for it in order to send.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(1);
/// A pause that gathers fewer reads than this saves nothing.
const MIN_READS_PER_PAUSE: f64 = 4.0;
/// Of the time between a stream's reads, so that its chunks keep times of their own.
const MAX_SHARE_OF_GAP: f64 = 0.1;
/// Of the time between a worker's requests, so that the load is still held.
const MAX_SHARE_OF_REQUEST: f64 = 0.002;

thread_local! {
    static ACTIVITY: RefCell<Activity> = RefCell::default();
    /// When the window began, and the pause that the one before it called for.
    static PACE: Cell<(Instant, Duration)> = Cell::new((Instant::now(), Duration::ZERO));
}

/// A thread's work in the current window. Reads count only if the kernel timed them.
#[derive(Clone, Copy, Default)]
struct Activity {
    window: u64,
    reads: u32,
    sockets: u32,
    requests: u32,
}

#[derive(Default)]
pub(super) struct GatheredSocket {
    last_window: Option<u64>,
}

impl GatheredSocket {
    pub fn count_read(&mut self) {
        ACTIVITY.with_borrow_mut(|activity| {
            activity.reads = activity.reads.saturating_add(1);
            if self.last_window.replace(activity.window) != Some(activity.window) {
                activity.sockets = activity.sockets.saturating_add(1);
            }
        });
    }
}

pub(in crate::client) fn count_request() {
    ACTIVITY.with_borrow_mut(|activity| activity.requests = activity.requests.saturating_add(1));
}

/// For an event loop to call when it has nothing to do, before it waits.
pub(crate) fn gather_reads() {
    let (since, mut pause) = PACE.get();
    let elapsed = since.elapsed();
    if elapsed >= WINDOW {
        let activity = ACTIVITY.take();
        ACTIVITY.set(Activity { window: activity.window + 1, ..Activity::default() });
        pause = activity.pause(elapsed);
        PACE.set((since + elapsed, pause));
    }
    if !pause.is_zero() {
        std::thread::sleep(pause);
    }
}

impl Activity {
    fn pause(self, elapsed: Duration) -> Duration {
        let socket_seconds = f64::from(self.sockets) * elapsed.as_secs_f64();
        let gap_s = socket_seconds / f64::from(self.reads.max(1));
        let mut pause_s = MAX_PAUSE.as_secs_f64().min(MAX_SHARE_OF_GAP * gap_s);
        if self.requests > 0 {
            pause_s = pause_s.min(MAX_SHARE_OF_REQUEST * socket_seconds / f64::from(self.requests));
        }
        let gathered_reads = f64::from(self.reads) * pause_s / elapsed.as_secs_f64();
        if gathered_reads < MIN_READS_PER_PAUSE { Duration::ZERO } else { Duration::from_secs_f64(pause_s) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In microseconds, for streams with these times between their chunks and between their requests.
    fn pause(streams: u32, gap_ms: u32, request_ms: u32) -> u128 {
        let activity = Activity {
            window: 0,
            reads: streams * 1000 / gap_ms,
            sockets: streams,
            requests: streams * 1000 / request_ms,
        };
        (activity.pause(Duration::from_secs(1)).as_nanos() + 500) / 1000
    }

    #[test]
    fn a_light_load_waits_for_nothing() {
        assert_eq!([pause(0, 10, 1000), pause(1, 1, 1000), pause(32, 10, 1000), pause(32, 1, 1000)], [0; 4]);
    }

    #[test]
    fn a_heavy_load_waits_less_for_fast_streams_and_short_requests() {
        assert_eq!([pause(256, 10, 1000), pause(256, 2, 1000), pause(1024, 10, 50)], [1000, 200, 100]);
    }
}
