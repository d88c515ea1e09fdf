//! While chunks pile up on a thread, streams that already have output queue up, and a few are read in each turn of
//! the event loop. So a first chunk is still read before the second catches up with it, and TTFT stays true.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::Semaphore;

/// Several chunks that are read sooner than this after their arrival were probably sent together.
pub(in crate::client) const LATE_READ_US: u64 = 3000;
const READS_PER_TURN: usize = 16;

thread_local! {
    /// Whether the last read was late, and found several chunks.
    static IS_BEHIND: Cell<bool> = const { Cell::new(false) };
    static QUEUE: Arc<Semaphore> = Arc::new(Semaphore::new(READS_PER_TURN));
}

/// One stream's place in the queue.
#[derive(Default)]
pub(in crate::client) struct ReadTurn {
    is_reading: bool,
    queued: Option<BoxFuture<'static, ()>>,
    chunks_before: u64,
}

impl ReadTurn {
    /// `chunks` is a running count, here and in `end`.
    pub fn after(chunks: u64) -> Self {
        Self { chunks_before: chunks, ..Self::default() }
    }

    pub fn poll_due(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !self.is_reading && IS_BEHIND.get() {
            self.queued = Some(wait_in(QUEUE.with(Arc::clone)).boxed());
        }
        self.is_reading = true;
        if let Some(queued) = &mut self.queued {
            ready!(queued.poll_unpin(context));
            self.queued = None;
        }
        Poll::Ready(())
    }

    /// The socket is empty.
    pub fn end(&mut self, chunks: u64, lateness_us: u64) {
        if self.is_reading && chunks > self.chunks_before {
            let has_several = chunks > self.chunks_before + 1;
            IS_BEHIND.set(has_several && lateness_us >= LATE_READ_US);
        }
        *self = Self::after(chunks);
    }
}

/// Waits as long as a chunk in the middle of a reply would.
pub(crate) async fn wait_for_read_turn() {
    let mut turn = ReadTurn::default();
    poll_fn(|context| turn.poll_due(context)).await;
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

    /// How many of 100 woken streams are read before a first chunk that came after them all.
    fn read_first(chunks_in_last_read: u64, lateness_us: u64) -> usize {
        ReadTurn { is_reading: true, ..ReadTurn::default() }.end(chunks_in_last_read, lateness_us);
        let order = Arc::new(Mutex::new(Vec::new()));
        let task = |has_output: bool| {
            let order = order.clone();
            tokio::spawn(async move {
                if has_output {
                    wait_for_read_turn().await;
                }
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
    fn a_first_chunk_overtakes_the_others_only_while_chunks_pile_up() {
        assert_eq!(read_first(3, 100), 100);
        assert!(read_first(3, 10_000) <= READS_PER_TURN);
        assert_eq!(read_first(1, 10_000), 100);
    }
}
