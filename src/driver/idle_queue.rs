//! In an open loop one idle worker at a time takes the next request and waits until it is due.
//!
//! It is always the idle worker with the lowest index, so that few are ever used and their connections stay open.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tokio::sync::oneshot;

use crate::base::runtime::lock;

#[derive(Default)]
pub(super) struct IdleQueue(Mutex<IdleWorkers>);

#[derive(Default)]
struct IdleWorkers {
    has_dispatcher: bool,
    waiting: BTreeMap<u32, oneshot::Sender<()>>,
}

/// Held by the worker that takes the next request. Dropping it wakes the next idle worker.
pub(super) struct DispatchGuard<'a>(&'a IdleQueue);

impl IdleQueue {
    pub async fn wait_for_dispatch(&self, worker: u32) -> DispatchGuard<'_> {
        if let Some(woken) = self.enqueue(worker) {
            // The sender lives as long as the queue does.
            let _ = woken.await;
        }
        DispatchGuard(self)
    }

    /// `None` if the worker need not wait.
    fn enqueue(&self, worker: u32) -> Option<oneshot::Receiver<()>> {
        let mut workers = lock(&self.0);
        if !workers.has_dispatcher {
            workers.has_dispatcher = true;
            return None;
        }
        let (wake, woken) = oneshot::channel();
        workers.waiting.insert(worker, wake);
        Some(woken)
    }

    fn wake_next(&self) {
        let mut workers = lock(&self.0);
        while let Some((_, wake)) = workers.waiting.pop_first() {
            let sent = wake.send(());
            if sent.is_ok() {
                return;
            }
        }
        workers.has_dispatcher = false;
    }
}

impl Drop for DispatchGuard<'_> {
    fn drop(&mut self) {
        self.0.wake_next();
    }
}
