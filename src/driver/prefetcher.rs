//! Serialises requests on a thread of its own, ahead of the workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::Thread;
use std::time::Duration;

use async_channel::{Receiver, Sender};

use crate::base::error::Result;
use crate::base::runtime;
use crate::model::plan::Point;
use crate::model::record::Phase;
use crate::workload::{PreparedRequest, Prompts, RequestKey};

/// Beyond two for each worker: enough for a server that answers in no time, and few enough to be made in a moment.
const SPARE_REQUESTS: usize = 256;
/// The spare requests take at most about this much memory.
const SPARE_BYTES: usize = 32 << 20;
/// The queue is refilled this often, so that taking a request rarely has to wake the thread.
const REFILL_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Prefetcher {
    queue: RequestQueue,
    was_full: Arc<AtomicBool>,
}

/// Where workers take their requests, in order.
#[derive(Clone)]
pub(super) struct RequestQueue {
    requests: Receiver<PreparedRequest>,
    prefetcher: Thread,
    refill_at: usize,
}

impl Prefetcher {
    pub fn start(
        prompts: Arc<Prompts>,
        point: &Point,
        attempt: u32,
        phase: Phase,
        count: Option<u64>,
    ) -> Result<Self> {
        let point = point.clone();
        // One wave to start with, and one for when all of it ends at once.
        let two_waves = 2 * point.warm_workers() as usize;
        let first = prompts.request(RequestKey { point: &point, attempt, phase, index: 0 });
        let capacity = two_waves + SPARE_REQUESTS.min(SPARE_BYTES / first.body.len());
        let (sender, requests) = async_channel::unbounded();
        let was_full = Arc::new(AtomicBool::new(false));
        let full_flag = was_full.clone();
        let thread = runtime::background_thread("prefetcher", move || {
            let mut schedule = match phase {
                Phase::Warmup => None,
                Phase::Measured => Some(prompts.schedule(&point)),
            };
            let request = |index| PreparedRequest {
                due_us: schedule.as_mut().and_then(Iterator::next),
                ..prompts.request(RequestKey { point: &point, attempt, phase, index })
            };
            fill((0..count.unwrap_or(u64::MAX)).map(request), &sender, capacity, &full_flag);
        })?;
        let queue = RequestQueue { requests, prefetcher: thread.thread().clone(), refill_at: capacity / 2 };
        Ok(Self { queue, was_full })
    }

    pub fn queue(&self) -> RequestQueue {
        self.queue.clone()
    }

    /// Or until every request has been made.
    pub fn wait_until_full(&self, must_stop: impl Fn() -> bool) {
        while !self.was_full.load(Relaxed) && !self.queue.requests.is_closed() && !must_stop() {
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
    capacity: usize,
    was_full: &AtomicBool,
) {
    while !sender.is_closed() {
        if sender.len() >= capacity {
            was_full.store(true, Relaxed);
            std::thread::park_timeout(REFILL_EVERY);
            continue;
        }
        let Some(request) = requests.next() else { return };
        // It fails only on a closed queue, which ends the loop.
        let _ = sender.try_send(request);
    }
}

impl RequestQueue {
    pub async fn take(&self) -> Option<PreparedRequest> {
        if self.requests.len() <= self.refill_at {
            self.prefetcher.unpark();
        }
        self.requests.recv().await.ok()
    }
}
