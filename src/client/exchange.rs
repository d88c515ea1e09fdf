//! Sends one request and sees it to its end, whatever the server does.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use reqwest::{Request, Response};
use tokio_util::sync::CancellationToken;

use super::drowsy::drowsy;
use super::failure::{self, FailureKind, RequestError};
use super::{Connection, Reply, read_bounded};
use crate::base::clock::{earliest, seconds};
use crate::base::error::with_sources;

const MAX_ERROR_BYTES: usize = 64 << 10;
/// If this process was paused, the output that seems overdue is waiting to be read.
const SECOND_LOOK: Duration = Duration::from_millis(20);
const ERROR_BODY_LIMIT: Duration = Duration::from_secs(2);
/// How long after the finish reason the usage and `[DONE]` may take.
const TRAILER_LIMIT: Duration = Duration::from_secs(2);
/// A body must be read to its end for its connection to be reused. The worker waits for that only
/// briefly; after it, the rest is read in the background and the worker takes another connection.
const BODY_END_WAIT: Duration = Duration::from_millis(2);
const BODY_END_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub request_us: u64,
    pub idle_us: u64,
    /// When to cut the request off, on the run's clock.
    pub cut_at_us: Option<u64>,
    /// Whether a request that is still silent by then has had its fair wait, and so has timed out.
    pub silence_fails: bool,
}

/// One worker's signs of life, for its timeouts and the progress display. Only that worker writes it.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct StreamProgress {
    /// Zero until the current request has output.
    last_output_us: AtomicU64,
    chunks: AtomicU64,
    /// Whether the current request has had its finish reason.
    finished: AtomicBool,
}

impl StreamProgress {
    pub(super) fn beat(&self, at_us: u64) {
        self.last_output_us.store(at_us, Relaxed);
        self.chunks.store(self.chunks() + 1, Relaxed);
    }

    pub(super) fn finish(&self) {
        self.finished.store(true, Relaxed);
    }

    pub fn chunks(&self) -> u64 {
        self.chunks.load(Relaxed)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum ExchangeOutcome {
    #[default]
    Ok,
    Failed(RequestError),
    CutOff,
    /// The request never left: this machine had no socket for it.
    Unsent(String),
}

#[derive(Debug, Default)]
pub(crate) struct Exchange {
    pub sent_us: u64,
    pub connected_us: Option<u64>,
    pub headers_us: Option<u64>,
    pub end_us: u64,
    pub status: Option<u16>,
    pub reply: Reply,
    pub ending: ExchangeOutcome,
}

impl Connection {
    /// `turn` is held until the request has been written, so that whoever waits for it does not
    /// start a clock while this request is still in a queue on this side.
    pub async fn exchange(
        &self,
        request: Request,
        limits: Limits,
        pulse: &StreamProgress,
        cut: &CancellationToken,
        turn: impl Send,
    ) -> Exchange {
        pulse.last_output_us.store(0, Relaxed);
        pulse.finished.store(false, Relaxed);
        let sent_us = self.clock.now_us();
        let mut exchange = Exchange { sent_us, ..Exchange::default() };
        let stopped = drowsy(cut.run_until_cancelled(self.watch(sent_us, limits, pulse)));
        let ending = tokio::select! {
            biased;
            ending = self.converse(request, &mut exchange, pulse, turn) => ending,
            ending = stopped => ending.unwrap_or(ExchangeOutcome::CutOff),
            () = trailer_is_overdue(pulse) => ExchangeOutcome::Ok,
        };
        if exchange.end_us == 0 {
            exchange.end_us = self.clock.now_us();
            exchange.settle(ending);
        }
        exchange.connected_us = Some(self.connected_us.load(Relaxed)).filter(|&at_us| at_us > sent_us);
        exchange
    }

    async fn converse(
        &self,
        request: Request,
        exchange: &mut Exchange,
        pulse: &StreamProgress,
        turn: impl Send,
    ) -> ExchangeOutcome {
        let mut sending = pin!(self.send(request).map(|response| (self.clock.now_us(), response)));
        let early = tokio::select! {
            biased;
            answer = &mut sending => Some(answer),
            // The connection's own task does the writing, and is now ahead of us in the queue.
            () = go_to_back_of_queue() => None,
        };
        drop(turn);
        let (headers_us, response) = match early {
            Some(answer) => answer,
            None => sending.await,
        };
        let response = match response {
            Ok(response) => response,
            Err(error) if failure::is_local_shortage(&error) => {
                return ExchangeOutcome::Unsent(with_sources(&error.without_url()));
            }
            Err(error) => return ExchangeOutcome::Failed(failure::transport(error, false)),
        };
        exchange.headers_us = Some(headers_us);
        exchange.status = Some(response.status().as_u16());
        if !response.status().is_success() {
            return ExchangeOutcome::Failed(refusal(response).await);
        }

        let clock = self.clock;
        let mut reads = response.bytes_stream().map(move |read| {
            let at_us = clock.now_us();
            read.map(|bytes| (at_us, bytes)).map_err(|error| failure::transport(error, true))
        });
        let read = exchange.reply.read(&mut reads, pulse).await;
        exchange.end_us = self.clock.now_us();
        exchange.settle(read.map_or_else(ExchangeOutcome::Failed, |()| ExchangeOutcome::Ok));
        if exchange.ending == ExchangeOutcome::Ok {
            let mut rest = Box::pin(async move { while let Some(Ok(_)) = reads.next().await {} });
            if tokio::time::timeout(BODY_END_WAIT, &mut rest).await.is_err() {
                tokio::spawn(tokio::time::timeout(BODY_END_LIMIT, rest));
            }
        }
        exchange.ending.clone()
    }

    /// Ends when a limit has passed. It sleeps through chunks, so that none resets a timer.
    async fn watch(&self, sent_us: u64, limits: Limits, pulse: &StreamProgress) -> ExchangeOutcome {
        let timeout_at_us = sent_us + limits.request_us;
        let mut was_overdue = false;
        loop {
            let now_us = self.clock.now_us();
            let last_output_us = Some(pulse.last_output_us.load(Relaxed)).filter(|&at_us| at_us > 0);
            let stall_at_us = last_output_us.unwrap_or(now_us) + limits.idle_us;
            let cut = limits.cut_at_us.is_some_and(|at_us| now_us >= at_us);
            let is_overdue = now_us >= stall_at_us.min(timeout_at_us);
            if !std::mem::replace(&mut was_overdue, is_overdue) && is_overdue {
                tokio::time::sleep(SECOND_LOOK).await;
                continue;
            } else if now_us >= stall_at_us {
                let message =
                    format!("no output for {} s after the reply had begun", seconds(limits.idle_us));
                return ExchangeOutcome::Failed(FailureKind::Stalled.fault(message));
            } else if now_us >= timeout_at_us {
                let message =
                    format!("not finished within the request timeout of {} s", seconds(limits.request_us));
                return ExchangeOutcome::Failed(FailureKind::Timeout.fault(message));
            } else if cut && limits.silence_fails && last_output_us.is_none() {
                return ExchangeOutcome::Failed(
                    FailureKind::Timeout.fault("no output by the end of the drain"),
                );
            } else if cut {
                return ExchangeOutcome::CutOff;
            }
            let next_us = stall_at_us.min(timeout_at_us);
            self.clock.sleep_until(earliest(Some(next_us), limits.cut_at_us).unwrap_or(next_us)).await;
        }
    }
}

impl Exchange {
    /// Decides the ending from how the reading stopped and from what the reply had said by then.
    pub fn settle(&mut self, stopped: ExchangeOutcome) {
        use FailureKind::{Reset, Stalled, Timeout, Truncated};
        let only_the_trailer_is_lost = self.reply.is_finished()
            && match &stopped {
                ExchangeOutcome::Failed(fault) => matches!(fault.kind, Reset | Stalled | Timeout | Truncated),
                _ => true,
            };
        self.ending = if stopped == ExchangeOutcome::Ok || only_the_trailer_is_lost {
            self.reply.verdict().map_or_else(ExchangeOutcome::Failed, |()| ExchangeOutcome::Ok)
        } else {
            stopped
        };
    }
}

/// Unlike tokio's `yield_now`, this does not also wait for every socket that has become ready,
/// which would let a wave of requests out only one for each turn of a busy event loop.
async fn go_to_back_of_queue() {
    let mut queued = false;
    poll_fn(|context| {
        if std::mem::replace(&mut queued, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

async fn trailer_is_overdue(pulse: &StreamProgress) {
    // No waker is needed: the same task sets the flag, and polls this right afterwards.
    poll_fn(|_| if pulse.finished.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending }).await;
    tokio::time::sleep(TRAILER_LIMIT).await;
}

async fn refusal(response: Response) -> RequestError {
    let status = response.status();
    if status.is_redirection() {
        let location = failure::redirected_to(response.headers()).unwrap_or("nowhere");
        return FailureKind::Malformed.fault(format!("HTTP {}: redirected to {location}", status.as_u16()));
    }
    // The status alone still tells the kind, should the body break off or never end.
    let body = tokio::time::timeout(ERROR_BODY_LIMIT, read_bounded(response, MAX_ERROR_BYTES)).await;
    let body = body.ok().and_then(Result::ok).unwrap_or_default();
    failure::reported(Some(status.as_u16()), &String::from_utf8_lossy(&body))
}
