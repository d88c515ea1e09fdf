//! Polls a future only when it has asked to be.
//!
//! A task polls all that it waits on whenever any of it is ready. For a stream's time limits and its
//! cancellation that would be once a chunk, and each of those polls takes a lock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

struct WakeFlag {
    is_set: AtomicBool,
    task: Waker,
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

/// It keeps the waker of the task that first polls it, so it must not move to another task.
pub(super) async fn poll_when_woken<T>(future: impl Future<Output = T>) -> T {
    let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let flag = Arc::new(WakeFlag { is_set: AtomicBool::new(true), task });
    let waker = Waker::from(flag.clone());
    let mut future = pin!(future);
    poll_fn(|_| {
        if !flag.is_set.load(Ordering::Relaxed) {
            return Poll::Pending;
        }
        // A swap and not a store, so that all that happened before the wake is visible to the poll.
        flag.is_set.swap(false, Ordering::Acquire);
        future.as_mut().poll(&mut Context::from_waker(&waker))
    })
    .await
}
