//! The threads that send and receive. Each has its own event loop, and a worker stays on one.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::base::error::Result;
use crate::base::runtime;

/// With one, requests queue behind chunks on a busy thread. Each more can add one write's time to a TTFT.
const TURNS_AT_ONCE: usize = 2;

pub(crate) struct LoadThreads {
    seats: Vec<Seat>,
    _dismissal: DropGuard,
}

/// A worker's place on one thread.
#[derive(Clone)]
pub(super) struct Seat {
    pub runtime: Handle,
    /// The thread's workers take turns from reading the clock to having written the request.
    /// Otherwise all of a wave would read the clock first, and the last would time the others' writes.
    pub turns: Arc<Semaphore>,
}

impl LoadThreads {
    pub fn start(threads: u32) -> Result<Self> {
        let dismissed = CancellationToken::new();
        let dismissal = dismissed.clone().drop_guard();
        let start_thread = |index: u32| {
            let (event_loop, dismissed) = (runtime::single_threaded()?, dismissed.clone());
            let seat =
                Seat { runtime: event_loop.handle().clone(), turns: Arc::new(Semaphore::new(TURNS_AT_ONCE)) };
            runtime::thread(&format!("load-{index}"), move || event_loop.block_on(dismissed.cancelled()))?;
            Ok(seat)
        };
        Ok(Self {
            seats: (0..threads.max(1)).map(start_thread).collect::<Result<_>>()?,
            _dismissal: dismissal,
        })
    }

    pub(super) fn event_loops(&self) -> impl Iterator<Item = &Handle> {
        self.seats.iter().map(|seat| &seat.runtime)
    }

    pub(super) fn seat(&self, worker: u32) -> Seat {
        self.seats[worker as usize % self.seats.len()].clone()
    }
}
