//! The slots of the running batch, and the first-in, first-out queue in front of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use super::cache::{BLOCK_TOKENS, CAPACITY_BLOCKS};

pub(super) struct RunningBatch {
    size: u32,
    /// Tokio's semaphore serves its waiters in order.
    free: Arc<Semaphore>,
    waiting: Arc<AtomicU64>,
    kv_tokens: Arc<AtomicU64>,
}

/// A request's place in the batch, freed on drop.
pub(super) struct BatchSlot {
    pub(super) acquired_at: Instant,
    /// The tokens of this request's prompt and reply so far.
    pub(super) kv_tokens: GaugeShare,
    _permit: OwnedSemaphorePermit,
}

#[derive(Clone, Copy)]
pub(super) struct BatchLoad {
    pub(super) running: u32,
    pub(super) waiting: u64,
    pub(super) kv_blocks: u64,
}

impl RunningBatch {
    pub(super) fn new(size: u32) -> Self {
        let free = Arc::new(Semaphore::new(size as usize));
        Self { size, free, waiting: Arc::default(), kv_tokens: Arc::default() }
    }

    /// Waits for a free slot. One that is free at once counts as acquired at `arrival`, so that the time
    /// taken to parse the request adds nothing to its prefill.
    pub(super) async fn acquire_slot(&self, arrival: Instant) -> BatchSlot {
        let kv_tokens = GaugeShare::of(&self.kv_tokens);
        if let Ok(permit) = Arc::clone(&self.free).try_acquire_owned() {
            return BatchSlot { acquired_at: arrival, kv_tokens, _permit: permit };
        }
        let mut waiting = GaugeShare::of(&self.waiting);
        waiting.add(1);
        let permit = Arc::clone(&self.free).acquire_owned().await.expect("the semaphore is never closed");
        BatchSlot { acquired_at: Instant::now(), kv_tokens, _permit: permit }
    }

    pub(super) fn running(&self) -> u32 {
        self.size - self.free.available_permits() as u32
    }

    pub(super) fn load(&self) -> BatchLoad {
        // The simulator never preempts a request: past its capacity, the KV cache just reads as full.
        let kv_blocks =
            self.kv_tokens.load(Relaxed).div_ceil(BLOCK_TOKENS.into()).min(CAPACITY_BLOCKS.into());
        BatchLoad { running: self.running(), waiting: self.waiting.load(Relaxed), kv_blocks }
    }
}

impl BatchLoad {
    /// The share of the KV cache that is in use, from 0 to 1.
    pub(super) fn kv_cache_usage(self) -> f64 {
        self.kv_blocks as f64 / f64::from(CAPACITY_BLOCKS)
    }
}

/// What one request has added to a shared gauge. It is subtracted on drop, which also covers a client that
/// disconnects.
pub(super) struct GaugeShare {
    gauge: Arc<AtomicU64>,
    amount: u64,
}

impl GaugeShare {
    fn of(gauge: &Arc<AtomicU64>) -> Self {
        Self { gauge: Arc::clone(gauge), amount: 0 }
    }

    pub(super) fn add(&mut self, amount: u64) {
        self.amount += amount;
        self.gauge.fetch_add(amount, Relaxed);
    }
}

impl Drop for GaugeShare {
    fn drop(&mut self) {
        self.gauge.fetch_sub(self.amount, Relaxed);
    }
}

/// Sets no timer for a deadline that has passed, since tokio would round it up to the next millisecond.
pub(super) async fn wait_until(deadline: Instant) {
    if deadline > Instant::now() {
        sleep_until(deadline).await;
    } else {
        // Yields now and then, so that a request with no delays cannot starve the others.
        tokio::task::coop::consume_budget().await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::sim::test_client::*;
    use crate::sim::{Config, Dialect};

    #[test]
    fn the_queue_is_served_in_order_once_a_client_leaves_its_slot() {
        let simulator = start(Config { slots: 1, step_ms: 1.0, ..instant(Dialect::Sglang) });
        let mut sockets = Vec::new();
        for body in [endless_chat(), chat(json!({})), endless_chat(), chat(json!({}))] {
            sockets.push(simulator.send(CHAT, &body));
            simulator.wait_for("in_flight", sockets.len() as u64);
        }
        assert_eq!(simulator.truth()["prompt_tokens"], 16);
        // The queued endless request disconnects first, and then the running one.
        drop(sockets.remove(2));
        simulator.wait_for("disconnected", 1);
        drop(sockets.remove(0));
        for socket in sockets {
            assert!(RawResponse::read(socket).ends_with_done());
        }

        let truth = simulator.truth();
        let records = truth["requests"].as_array().unwrap();
        let order: Vec<_> = records.iter().map(|record| integer(record, "number")).collect();
        assert_eq!(order, [3, 1, 2, 4]);
        assert!(records[0]["slot_us"].is_null());
        assert!(integer(&records[3], "slot_us") >= integer(&records[2], "last_token_us"));
        assert_eq!(truth["peak_in_flight"], 4);
    }
}
