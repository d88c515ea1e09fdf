//! The slots of the running batch, and the first-come queue in front of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::cache::{BLOCK_TOKENS, CAPACITY_BLOCKS};

pub(super) struct Batch {
    size: u32,
    /// Tokio's semaphore serves its waiters in order.
    free: Arc<Semaphore>,
    waiting: Arc<AtomicU64>,
    kv_tokens: Arc<AtomicU64>,
}

/// A place in the batch, given back on drop.
pub(super) struct Slot {
    pub(super) since: Instant,
    /// The tokens of this request's prompt and reply so far.
    pub(super) kv_tokens: Part,
    _permit: OwnedSemaphorePermit,
}

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) running: u32,
    pub(super) waiting: u64,
    pub(super) kv_blocks: u64,
}

impl Batch {
    pub(super) fn new(size: u32) -> Self {
        let free = Arc::new(Semaphore::new(size as usize));
        Self { size, free, waiting: Arc::default(), kv_tokens: Arc::default() }
    }

    /// A request that need not wait starts at its arrival, so that parsing it adds nothing to its prefill.
    pub(super) async fn join(&self, arrival: Instant) -> Slot {
        let kv_tokens = Part::of(&self.kv_tokens);
        if let Ok(permit) = Arc::clone(&self.free).try_acquire_owned() {
            return Slot { since: arrival, kv_tokens, _permit: permit };
        }
        let mut waiting = Part::of(&self.waiting);
        waiting.add(1);
        let permit = Arc::clone(&self.free).acquire_owned().await.expect("the semaphore is never closed");
        Slot { since: Instant::now(), kv_tokens, _permit: permit }
    }

    pub(super) fn running(&self) -> u32 {
        self.size - self.free.available_permits() as u32
    }

    pub(super) fn load(&self) -> Load {
        // Memory never runs out here, so nothing is preempted: use just reads as full.
        let kv_blocks =
            self.kv_tokens.load(Relaxed).div_ceil(BLOCK_TOKENS.into()).min(CAPACITY_BLOCKS.into());
        Load { running: self.running(), waiting: self.waiting.load(Relaxed), kv_blocks }
    }
}

impl Load {
    /// From 0 to 1.
    pub(super) fn kv_use(self) -> f64 {
        self.kv_blocks as f64 / f64::from(CAPACITY_BLOCKS)
    }
}

/// One request's part of a shared sum. It is taken out on drop, which also covers a client that leaves.
pub(super) struct Part {
    sum: Arc<AtomicU64>,
    amount: u64,
}

impl Part {
    fn of(sum: &Arc<AtomicU64>) -> Self {
        Self { sum: Arc::clone(sum), amount: 0 }
    }

    pub(super) fn add(&mut self, amount: u64) {
        self.amount += amount;
        self.sum.fetch_add(amount, Relaxed);
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.sum.fetch_sub(self.amount, Relaxed);
    }
}
