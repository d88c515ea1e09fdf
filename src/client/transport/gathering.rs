//! Under heavy load, lets reads gather for a moment before a thread looks at its sockets.
//!
//! Waking a thread costs more than reading a chunk. A chunk that the kernel has timed loses nothing by waiting,
//! unless the next one catches up with it, or a worker is waiting for it in order to send.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_millis(20);
/// From one look at the sockets to the next.
const MAX_PERIOD: Duration = Duration::from_micros(2500);
/// A period that gathers fewer reads than this saves too little.
const MIN_READS_PER_PERIOD: f64 = 16.0;
/// Of the time between a stream's reads, so that its chunks keep times of their own.
const MAX_SHARE_OF_GAP: f64 = 0.25;
/// Of the time between a worker's requests, so that the load is still held.
const MAX_SHARE_OF_REQUEST: f64 = 0.0025;

thread_local! {
    static ACTIVITY: RefCell<Activity> = RefCell::default();
    /// When the window began, and the period that the one before it called for.
    static PACE: Cell<(Instant, Duration)> = Cell::new((Instant::now(), Duration::ZERO));
    static LAST_LOOK: Cell<Instant> = Cell::new(Instant::now());
    static PENDING_SENDS: Cell<u32> = const { Cell::new(0) };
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

/// Held where a send may have to wait for the event loop: for its time, its connection or room to write. Until it is
/// dropped the thread gathers nothing, since that wait would be part of a latency.
pub(crate) struct PendingSend(());

impl PendingSend {
    pub fn begin() -> Self {
        PENDING_SENDS.set(PENDING_SENDS.get() + 1);
        Self(())
    }
}

impl Drop for PendingSend {
    fn drop(&mut self) {
        PENDING_SENDS.set(PENDING_SENDS.get().saturating_sub(1));
    }
}

pub(in crate::client) fn count_request() {
    ACTIVITY.with_borrow_mut(|activity| activity.requests = activity.requests.saturating_add(1));
}

/// For an event loop to call when it has nothing to do, before it waits.
pub(crate) fn gather_reads() {
    let now = Instant::now();
    let pause = pause_at(now);
    LAST_LOOK.set(now + pause);
    if !pause.is_zero() {
        std::thread::sleep(pause);
    }
}

fn pause_at(now: Instant) -> Duration {
    let (since, mut period) = PACE.get();
    if now - since >= WINDOW {
        let activity = ACTIVITY.take();
        ACTIVITY.set(Activity { window: activity.window + 1, ..Activity::default() });
        period = activity.period(now - since);
        PACE.set((now, period));
    }
    if PENDING_SENDS.get() > 0 {
        return Duration::ZERO;
    }
    // Reads have also gathered while the thread worked.
    period.saturating_sub(now - LAST_LOOK.get())
}

impl Activity {
    fn period(self, elapsed: Duration) -> Duration {
        let socket_seconds = f64::from(self.sockets) * elapsed.as_secs_f64();
        let gap_s = socket_seconds / f64::from(self.reads.max(1));
        let mut period_s = MAX_PERIOD.as_secs_f64().min(MAX_SHARE_OF_GAP * gap_s);
        if self.requests > 0 {
            period_s = period_s.min(MAX_SHARE_OF_REQUEST * socket_seconds / f64::from(self.requests));
        }
        let gathered_reads = f64::from(self.reads) * period_s / elapsed.as_secs_f64();
        if gathered_reads < MIN_READS_PER_PERIOD { Duration::ZERO } else { Duration::from_secs_f64(period_s) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In microseconds, for streams with these times between their chunks and between their requests.
    fn period(streams: u32, gap_ms: u32, request_ms: u32) -> u128 {
        let activity = Activity {
            window: 0,
            reads: streams * 1000 / gap_ms,
            sockets: streams,
            requests: streams * 1000 / request_ms,
        };
        (activity.period(Duration::from_secs(1)).as_nanos() + 500) / 1000
    }

    #[test]
    fn a_light_load_waits_for_nothing() {
        assert_eq!(
            [period(0, 10, 1000), period(1, 1, 1000), period(60, 10, 1000), period(60, 1, 1000)],
            [0; 4]
        );
    }

    #[test]
    fn a_heavy_load_waits_less_for_fast_streams_and_short_requests() {
        assert_eq!([period(256, 10, 1000), period(256, 2, 1000), period(2048, 10, 40)], [2500, 500, 100]);
    }

    #[test]
    fn work_counts_towards_the_period_and_a_pending_send_ends_the_gathering() {
        let start = Instant::now();
        PACE.set((start, MAX_PERIOD));
        LAST_LOOK.set(start);
        let pause_after = |work_us| pause_at(start + Duration::from_micros(work_us)).as_micros();
        assert_eq!([pause_after(1000), pause_after(3000)], [1500, 0]);
        let send = PendingSend::begin();
        assert_eq!(pause_after(1000), 0);
        drop(send);
        assert_eq!(pause_after(1000), 1500);
    }
}
