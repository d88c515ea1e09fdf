//! Polls a future only when it has asked to be.
//!
//! A task polls all that it waits on whenever any of it is ready. For a stream's time limits and its
//! cancellation that would be once a chunk, and each of those polls takes a lock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

struct Alarm {
    rang: AtomicBool,
    task: Waker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rang.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

/// The result must stay in the task that first polls it.
pub(super) async fn drowsy<T>(future: impl Future<Output = T>) -> T {
    let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let alarm = Arc::new(Alarm { rang: AtomicBool::new(true), task });
    let (waker, mut future) = (Waker::from(alarm.clone()), pin!(future));
    poll_fn(|_| {
        if alarm.rang.load(Ordering::Relaxed) && alarm.rang.swap(false, Ordering::Acquire) {
            future.as_mut().poll(&mut Context::from_waker(&waker))
        } else {
            Poll::Pending
        }
    })
    .await
}
