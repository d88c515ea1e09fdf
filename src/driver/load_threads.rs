//! The threads that send and receive. Each has its own event loop, and a worker stays on one.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::base::error::Result;
use crate::base::runtime;
use crate::client::gather_reads;

pub(crate) struct LoadThreads {
    threads: Vec<LoadThread>,
    _shutdown: DropGuard,
}

#[derive(Clone)]
pub(super) struct LoadThread {
    pub runtime: Handle,
    /// Held while a large request is written. Otherwise all of a wave would be written at once, piece by piece,
    /// and each one's TTFT would include the others' writes.
    pub upload: Arc<Mutex<()>>,
}

impl LoadThreads {
    pub fn start(count: u32) -> Result<Self> {
        let shutdown = CancellationToken::new();
        let guard = shutdown.clone().drop_guard();
        let mut threads = Vec::new();
        for index in 0..count.max(1) {
            let event_loop = runtime::with_idle_hook(gather_reads)?;
            threads.push(LoadThread { runtime: event_loop.handle().clone(), upload: Arc::default() });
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
