//! The threads that send and receive. Each has its own event loop, and a worker stays on one.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::base::error::Result;
use crate::base::runtime;

/// With a single permit, requests would queue behind the chunks of a busy thread. Each further one can add the
/// time of one write to a TTFT.
const SEND_PERMITS: usize = 2;

pub(crate) struct LoadThreads {
    threads: Vec<LoadThread>,
    _shutdown: DropGuard,
}

#[derive(Clone)]
pub(super) struct LoadThread {
    pub runtime: Handle,
    /// A worker holds one from reading the clock until it has written its request. Otherwise all of a wave
    /// would read the clock first, and the last one's TTFT would include the others' writes.
    pub send_permits: Arc<Semaphore>,
}

impl LoadThreads {
    pub fn start(count: u32) -> Result<Self> {
        let shutdown = CancellationToken::new();
        let guard = shutdown.clone().drop_guard();
        let mut threads = Vec::new();
        for index in 0..count.max(1) {
            let event_loop = runtime::single_threaded()?;
            let send_permits = Arc::new(Semaphore::new(SEND_PERMITS));
            threads.push(LoadThread { runtime: event_loop.handle().clone(), send_permits });
            let shutdown = shutdown.clone();
            runtime::thread(&format!("load-{index}"), move || event_loop.block_on(shutdown.cancelled()))?;
        }
        Ok(Self { threads, _shutdown: guard })
    }

    pub(super) fn event_loops(&self) -> impl Iterator<Item = &Handle> {
        self.threads.iter().map(|thread| &thread.runtime)
    }

    pub(super) fn thread_of(&self, worker: u32) -> LoadThread {
        self.threads[worker as usize % self.threads.len()].clone()
    }
}
