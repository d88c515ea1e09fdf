//! Serialises requests on a thread of its own, ahead of the workers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::Thread;
use std::time::Duration;

use async_channel::{Receiver, Sender};

use crate::base::error::Result;
use crate::base::runtime;
use crate::model::plan::Point;
use crate::model::record::Phase;
use crate::workload::{PreparedRequest, Prompts, RequestKey};

/// Beyond two waves: enough for a server that answers in no time, and few enough to be made in a moment.
const SPARE_REQUESTS: usize = 256;
/// The spare requests take at most about this much memory.
const SPARE_BYTES: usize = 32 << 20;
/// The queue is refilled this often, so that taking a request rarely has to wake the thread.
const REFILL_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Prefetcher {
    queue: RequestQueue,
}

/// How full the queue is.
#[derive(Default)]
struct QueueLevel {
    /// A request for each worker. It holds one wave whatever its size, and a second among the spare ones.
    wave: usize,
    body_bytes: AtomicUsize,
    was_full: AtomicBool,
    /// Half of the requests that it had when it was last full.
    refill_at: AtomicUsize,
    /// For how long an open loop's next request was due and not yet made.
    overdue_us: AtomicU64,
}

/// Where workers take their requests, in order.
#[derive(Clone)]
pub(super) struct RequestQueue {
    requests: Receiver<PreparedRequest>,
    prefetcher: Thread,
    level: Arc<QueueLevel>,
}

impl Prefetcher {
    pub fn start(
        prompts: Arc<Prompts>,
        point: &Point,
        attempt: u32,
        phase: Phase,
        indices: Range<u64>,
    ) -> Result<Self> {
        let point = point.clone();
        let level = Arc::new(QueueLevel { wave: point.warm_workers() as usize, ..QueueLevel::default() });
        let thread_level = level.clone();
        let (sender, requests) = async_channel::unbounded();
        let thread = runtime::background_thread("prefetcher", move || {
            let mut schedule = match phase {
                Phase::Warmup => None,
                Phase::Measured => Some(prompts.schedule(&point)),
            };
            let request = |index| PreparedRequest {
                due_us: schedule.as_mut().and_then(Iterator::next),
                ..prompts.request(RequestKey { point: &point, attempt, phase, index })
            };
            fill(indices.map(request), &sender, &thread_level);
        })?;
        let queue = RequestQueue { requests, prefetcher: thread.thread().clone(), level };
        Ok(Self { queue })
    }

    pub fn queue(&self) -> RequestQueue {
        self.queue.clone()
    }

    pub fn overdue_us(&self) -> u64 {
        self.queue.level.overdue_us.load(Relaxed)
    }

    /// Or until every request has been made.
    pub fn wait_until_full(&self, must_stop: impl Fn() -> bool) {
        while !self.queue.level.was_full.load(Relaxed) && !self.queue.requests.is_closed() && !must_stop() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        self.queue.requests.close();
    }
}

fn fill(
    mut requests: impl Iterator<Item = PreparedRequest>,
    sender: &Sender<PreparedRequest>,
    level: &QueueLevel,
) {
    while !sender.is_closed() {
        let queued = sender.len();
        if level.is_full(queued) {
            level.refill_at.store(queued / 2, Relaxed);
            level.was_full.store(true, Relaxed);
            std::thread::park_timeout(REFILL_EVERY);
            continue;
        }
        let Some(request) = requests.next() else { return };
        level.body_bytes.fetch_add(request.body.len(), Relaxed);
        // It fails only on a closed queue, which ends the loop.
        let _ = sender.try_send(request);
    }
}

impl QueueLevel {
    fn is_full(&self, requests: usize) -> bool {
        let Some(spare_requests) = requests.checked_sub(self.wave) else { return false };
        let mean_bytes = self.body_bytes.load(Relaxed) / requests.max(1);
        spare_requests >= self.wave + SPARE_REQUESTS || spare_requests * mean_bytes >= SPARE_BYTES
    }
}

impl RequestQueue {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn add_overdue(&self, overdue_us: u64) {
        self.level.overdue_us.fetch_add(overdue_us, Relaxed);
    }

    pub async fn take(&self) -> Option<PreparedRequest> {
        if self.requests.len() <= self.level.refill_at.load(Relaxed) {
            self.prefetcher.unpark();
        }
        let request = self.requests.recv().await.ok()?;
        self.level.body_bytes.fetch_sub(request.body.len(), Relaxed);
        Some(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spare_requests_are_bounded_by_count_and_by_bytes() {
        let is_full = |requests: usize, each_bytes: usize| {
            let body_bytes = AtomicUsize::new(requests * each_bytes);
            QueueLevel { wave: 8, body_bytes, ..QueueLevel::default() }.is_full(requests)
        };
        assert!(!is_full(7, 1 << 30));
        assert!(!is_full(8 + 31, 1 << 20));
        assert!(is_full(8 + 32, 1 << 20));
        assert!(!is_full(16 + 255, 100));
        assert!(is_full(16 + 256, 100));
    }
}
