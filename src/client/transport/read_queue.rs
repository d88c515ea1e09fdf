//! On a thread that has fallen behind, streams that already have output queue up, and a few are read in each turn of
//! the event loop. So a first chunk is still read before the second catches up with it, and TTFT stays true.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::Semaphore;

/// Above what gathering reads adds.
const MAX_LATENESS_US: u64 = 3000;
const READS_PER_TURN: usize = 16;

thread_local! {
    static LAST_LATENESS_US: Cell<u64> = const { Cell::new(0) };
    static QUEUE: Arc<Semaphore> = Arc::new(Semaphore::new(READS_PER_TURN));
}

pub(super) fn note_lateness(lateness_us: u64) {
    LAST_LATENESS_US.set(lateness_us);
}

/// One stream's place in the queue.
#[derive(Default)]
pub(in crate::client) enum ReadTurn {
    #[default]
    Reading,
    /// Its socket was empty.
    Idle,
    Queued(BoxFuture<'static, ()>),
}

impl ReadTurn {
    pub fn poll_due(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if matches!(self, Self::Idle) && is_behind() {
            *self = Self::Queued(wait_in(QUEUE.with(Arc::clone)).boxed());
        }
        if let Self::Queued(waiting) = self {
            ready!(waiting.poll_unpin(context));
        }
        *self = Self::Reading;
        Poll::Ready(())
    }

    pub fn end(&mut self) {
        *self = Self::Idle;
    }
}

/// Waits as long as a chunk in the middle of a reply would.
pub(crate) async fn wait_for_read_turn() {
    let mut turn = ReadTurn::Idle;
    poll_fn(|context| turn.poll_due(context)).await;
}

fn is_behind() -> bool {
    LAST_LATENESS_US.get() > MAX_LATENESS_US || QUEUE.with(|queue| queue.available_permits() == 0)
}

async fn wait_in(queue: Arc<Semaphore>) {
    let _permit = queue.acquire().await;
    // It returns only after the event loop has looked at its sockets.
    tokio::task::yield_now().await;
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::base::runtime;

    /// How many of 100 woken streams are read before a task that was woken after them all.
    fn read_first(lateness_us: u64) -> usize {
        note_lateness(lateness_us);
        let order = Arc::new(Mutex::new(Vec::new()));
        let task = |has_output: bool| {
            let order = order.clone();
            tokio::spawn(async move {
                let mut turn = if has_output { ReadTurn::Idle } else { ReadTurn::Reading };
                poll_fn(|context| turn.poll_due(context)).await;
                order.lock().unwrap().push(has_output);
            })
        };
        runtime::single_threaded().unwrap().block_on(async {
            futures_util::future::join_all((0..=100).map(|index| task(index < 100))).await;
        });
        let order = order.lock().unwrap();
        assert_eq!(order.len(), 101);
        order.iter().position(|has_output| !has_output).unwrap()
    }

    #[test]
    fn a_first_chunk_overtakes_the_others_only_on_a_thread_that_is_behind() {
        assert_eq!(read_first(100), 100);
        assert!(read_first(10_000) <= READS_PER_TURN);
    }
}
