//! How much waits to be recorded. The load pauses while that is more than memory or a crash should cost.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::base::runtime::lock;

const MAX_BYTES: usize = 64 << 20;
/// Until the first record shows the speed. It may have to wait for a vocabulary to load.
const FIRST_MAX_BYTES: usize = 4 << 20;
/// With the writing itself, a record is then on disk within a second.
const MAX_WORK: Duration = Duration::from_millis(400);

pub(super) struct RecordQueue {
    bytes: AtomicUsize,
    max_bytes: AtomicUsize,
    has_room: Notify,
    pauses: Mutex<LoadPauses>,
}

/// A request's share of the queue, until it is dropped.
pub(super) struct QueuedBytes {
    queue: Arc<RecordQueue>,
    pub bytes: usize,
}

#[derive(Default)]
struct LoadPauses {
    waiting_workers: usize,
    /// When the first of them began to wait.
    since: Option<Instant>,
    total: Duration,
}

/// Counts a worker as waiting, until it is dropped.
struct WaitingWorker<'a>(&'a Mutex<LoadPauses>);

/// How fast records have been made of late. Counting a prompt's tokens takes a thousand times longer than copying them.
#[derive(Default)]
pub(super) struct RecordingSpeed {
    bytes: usize,
    time: Duration,
}

impl RecordQueue {
    pub fn new() -> Self {
        Self {
            bytes: AtomicUsize::new(0),
            max_bytes: AtomicUsize::new(FIRST_MAX_BYTES),
            has_room: Notify::new(),
            pauses: Mutex::default(),
        }
    }

    /// A request that has ended is always taken, since it is in memory either way.
    pub fn add(self: &Arc<Self>, bytes: usize) -> QueuedBytes {
        self.bytes.fetch_add(bytes, SeqCst);
        QueuedBytes { queue: self.clone(), bytes }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.load(SeqCst) > self.max_bytes.load(SeqCst)
    }

    pub fn fit_to(&self, speed: &RecordingSpeed) {
        self.max_bytes.store(speed.bytes_in(MAX_WORK).min(MAX_BYTES), SeqCst);
    }

    pub async fn wait_for_room(&self) {
        let _waiting = WaitingWorker::new(&self.pauses);
        loop {
            // Made before the check, so that no notification is lost in between.
            let has_room = self.has_room.notified();
            if !self.is_full() {
                return;
            }
            has_room.await;
        }
    }

    /// For how long any worker has waited since the last call.
    pub fn take_pause(&self) -> Duration {
        std::mem::take(&mut lock(&self.pauses).total)
    }
}

impl Drop for QueuedBytes {
    fn drop(&mut self) {
        self.queue.bytes.fetch_sub(self.bytes, SeqCst);
        if !self.queue.is_full() {
            self.queue.has_room.notify_waiters();
        }
    }
}

impl<'a> WaitingWorker<'a> {
    fn new(pauses: &'a Mutex<LoadPauses>) -> Self {
        let mut locked = lock(pauses);
        locked.waiting_workers += 1;
        locked.since.get_or_insert_with(Instant::now);
        Self(pauses)
    }
}

impl Drop for WaitingWorker<'_> {
    fn drop(&mut self) {
        let mut pauses = lock(self.0);
        pauses.waiting_workers -= 1;
        if pauses.waiting_workers == 0
            && let Some(since) = pauses.since.take()
        {
            pauses.total += since.elapsed();
        }
    }
}

impl RecordingSpeed {
    pub fn add(&mut self, bytes: usize, time: Duration) {
        // Older records weigh less and less.
        if self.time > MAX_WORK {
            self.bytes /= 2;
            self.time /= 2;
        }
        self.bytes += bytes;
        self.time += time;
    }

    fn bytes_in(&self, time: Duration) -> usize {
        (self.bytes as f64 * time.div_duration_f64(self.time)) as usize
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_worker_waits_while_too_many_bytes_are_queued_and_that_is_counted() {
        let queue = Arc::new(RecordQueue::new());
        let _first = queue.add(FIRST_MAX_BYTES);
        assert!(!queue.is_full());
        let second = queue.add(1);
        let mut room = pin!(queue.wait_for_room());
        assert_eq!(room.as_mut().now_or_never(), None);
        std::thread::sleep(Duration::from_millis(1));
        drop(second);
        assert_eq!(room.now_or_never(), Some(()));
        assert!(queue.take_pause() >= Duration::from_millis(1));
        assert_eq!(queue.take_pause(), Duration::ZERO);
    }

    #[test]
    fn the_queue_holds_what_can_be_recorded_in_time_at_the_latest_speed() {
        let queue = Arc::new(RecordQueue::new());
        let _queued = queue.add(100 * 100_000);
        let mut speed = RecordingSpeed::default();
        let mut is_full_at = |each: Duration| {
            for _ in 0..2000 {
                speed.add(100_000, each);
            }
            queue.fit_to(&speed);
            queue.is_full()
        };
        assert!(!is_full_at(Duration::from_micros(10)));
        assert!(is_full_at(Duration::from_millis(10)));
        assert!(!is_full_at(Duration::from_millis(1)));
    }
}
