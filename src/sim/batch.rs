//! The slots of the running batch, and the first-come queue in front of them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

pub(super) struct Batch {
    size: u32,
    /// Tokio's semaphore serves its waiters in order.
    free: Arc<Semaphore>,
}

/// A place in the batch, given back on drop.
pub(super) struct Slot {
    pub(super) since: Instant,
    _permit: OwnedSemaphorePermit,
}

impl Batch {
    pub(super) fn new(size: u32) -> Self {
        Self { size, free: Arc::new(Semaphore::new(size as usize)) }
    }

    /// A request that need not wait starts at its arrival, so that parsing it adds nothing to its prefill.
    pub(super) async fn join(&self, arrival: Instant) -> Slot {
        if let Ok(permit) = Arc::clone(&self.free).try_acquire_owned() {
            return Slot { since: arrival, _permit: permit };
        }
        let permit = Arc::clone(&self.free).acquire_owned().await.expect("the semaphore is never closed");
        Slot { since: Instant::now(), _permit: permit }
    }

    pub(super) fn running(&self) -> u32 {
        self.size - self.free.available_permits() as u32
    }
}
