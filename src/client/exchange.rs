//! Sends one request and sees it to its end, whatever the server does.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use reqwest::{Request, Response};
use tokio_util::sync::CancellationToken;

use super::failure::{self, FailureKind, RequestError};
use super::poll_when_woken::poll_when_woken;
use super::{Connection, Reply, read_bounded, retry_after};
use crate::base::clock::seconds;
use crate::base::error::with_sources;

const MAX_ERROR_BYTES: usize = 64 << 10;
/// The wait before a timeout counts. If this process was paused, the overdue output is waiting to be read.
const TIMEOUT_GRACE: Duration = Duration::from_millis(20);
const ERROR_BODY_LIMIT: Duration = Duration::from_secs(2);
/// How long after the finish reason the usage and `[DONE]` may take.
const TRAILER_LIMIT: Duration = Duration::from_secs(2);
/// A body must be read to its end for its connection to be reused. The worker waits for that only
/// briefly; after it, the rest is read in the background and the worker takes another connection.
const BODY_END_WAIT: Duration = Duration::from_millis(2);
const BODY_END_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestLimits {
    pub request_us: u64,
    pub idle_us: u64,
    /// When to cut the request off, on the run's clock.
    pub cut_at_us: Option<u64>,
    /// Whether a request without any output by then has waited long enough to count as timed out, not cut off.
    pub silence_fails: bool,
}

/// How far one worker's stream has got, for its timeouts and the progress display. Only that worker writes it.
#[derive(Debug, Default)]
// A cache line each, so that workers on different threads do not slow each other.
#[repr(align(64))]
pub(crate) struct StreamProgress {
    /// Zero until the current request has output.
    last_output_us: AtomicU64,
    /// Of all the worker's requests.
    chunks: AtomicU64,
    has_finish_reason: AtomicBool,
}

impl StreamProgress {
    fn on_request(&self) {
        self.last_output_us.store(0, Relaxed);
        self.has_finish_reason.store(false, Relaxed);
    }

    /// Token ids without text are output too: the server is still generating.
    pub(super) fn on_output(&self, at_us: u64) {
        self.last_output_us.store(at_us, Relaxed);
    }

    pub(super) fn on_chunk(&self, at_us: u64) {
        self.on_output(at_us);
        self.chunks.store(self.chunks() + 1, Relaxed);
    }

    pub(super) fn on_finish_reason(&self) {
        self.has_finish_reason.store(true, Relaxed);
    }

    fn last_output_us(&self) -> Option<u64> {
        match self.last_output_us.load(Relaxed) {
            0 => None,
            at_us => Some(at_us),
        }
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

/// One request and what came of it.
#[derive(Debug, Default)]
pub(crate) struct Exchange {
    pub sent_us: u64,
    /// Absent if an open connection was reused.
    pub connected_us: Option<u64>,
    pub headers_us: Option<u64>,
    pub end_us: u64,
    pub status: Option<u16>,
    pub engine: Option<crate::engine::NamedInHeaders>,
    /// How long a refusal asked the client to wait.
    pub retry_after_us: Option<u64>,
    pub reply: Reply,
    pub outcome: ExchangeOutcome,
}

impl Connection {
    /// `send_permit` is held until the request has been written, so that whoever waits for it does not
    /// start a clock while this request is still in a queue on this side.
    pub async fn exchange(
        &self,
        request: Request,
        limits: RequestLimits,
        progress: &StreamProgress,
        cancel: &CancellationToken,
        send_permit: impl Send,
    ) -> Exchange {
        progress.on_request();
        let sent_us = self.clock.now_us();
        let mut exchange = Exchange { sent_us, reply: Reply::new(self.protocol), ..Exchange::default() };
        let stopped =
            poll_when_woken(cancel.run_until_cancelled(self.wait_for_limit(sent_us, limits, progress)));
        let outcome = tokio::select! {
            biased;
            outcome = self.send_and_read(request, &mut exchange, progress, send_permit) => outcome,
            outcome = stopped => outcome.unwrap_or(ExchangeOutcome::CutOff),
            () = wait_for_trailer_limit(progress) => ExchangeOutcome::Ok,
        };
        // A reply that was read to its end has its time and outcome, whatever stopped the wait for the body's end.
        if exchange.end_us == 0 {
            exchange.end_us = self.clock.now_us();
            exchange.classify(outcome);
        }
        let connected_us = self.connected_us.load(Relaxed);
        if connected_us > sent_us {
            exchange.connected_us = Some(connected_us);
        }
        exchange
    }

    async fn send_and_read(
        &self,
        request: Request,
        exchange: &mut Exchange,
        progress: &StreamProgress,
        send_permit: impl Send,
    ) -> ExchangeOutcome {
        let mut sending = pin!(self.send(request).map(|response| (self.clock.now_us(), response)));
        let early = tokio::select! {
            biased;
            answer = &mut sending => Some(answer),
            // The connection's own task does the writing, and is now ahead of this one in the run queue.
            () = go_to_back_of_queue() => None,
        };
        drop(send_permit);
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
        exchange.engine = crate::engine::named_in(response.headers());
        exchange.status = Some(response.status().as_u16());
        if !response.status().is_success() {
            exchange.retry_after_us = retry_after::wait_us(response.headers(), jiff::Timestamp::now());
            return ExchangeOutcome::Failed(read_error(response, exchange.retry_after_us).await);
        }
        if let Some(error) = failure::compressed(response.headers()) {
            return ExchangeOutcome::Failed(error);
        }

        let clock = self.clock;
        let mut reads = response.bytes_stream().map(move |read| {
            let at_us = clock.now_us();
            read.map(|bytes| (at_us, bytes)).map_err(|error| failure::transport(error, true))
        });
        let read = exchange.reply.read(&mut reads, progress).await;
        exchange.end_us = self.clock.now_us();
        exchange.classify(read.into());
        if exchange.outcome == ExchangeOutcome::Ok {
            let mut rest = Box::pin(async move { while let Some(Ok(_)) = reads.next().await {} });
            if tokio::time::timeout(BODY_END_WAIT, &mut rest).await.is_err() {
                tokio::spawn(tokio::time::timeout(BODY_END_LIMIT, rest));
            }
        }
        exchange.outcome.clone()
    }

    /// Ends when a limit has passed. It sleeps through chunks, so that none has to reset a timer.
    async fn wait_for_limit(
        &self,
        sent_us: u64,
        limits: RequestLimits,
        progress: &StreamProgress,
    ) -> ExchangeOutcome {
        let timeout_at_us = sent_us + limits.request_us;
        let mut had_grace = false;
        loop {
            let now_us = self.clock.now_us();
            let last_output_us = progress.last_output_us();
            let stall_at_us = last_output_us.unwrap_or(now_us) + limits.idle_us;
            let deadline_us = stall_at_us.min(timeout_at_us);
            if now_us >= deadline_us && !had_grace {
                had_grace = true;
                tokio::time::sleep(TIMEOUT_GRACE).await;
                continue;
            }
            had_grace = false;
            if now_us >= stall_at_us {
                let message =
                    format!("no output for {} s after the reply had begun", seconds(limits.idle_us));
                return ExchangeOutcome::Failed(FailureKind::Stalled.error(message));
            }
            if now_us >= timeout_at_us {
                let message =
                    format!("not finished within the request timeout of {} s", seconds(limits.request_us));
                return ExchangeOutcome::Failed(FailureKind::Timeout.error(message));
            }
            let cut_at_us = limits.cut_at_us.unwrap_or(u64::MAX);
            if now_us >= cut_at_us {
                if limits.silence_fails && last_output_us.is_none() {
                    return ExchangeOutcome::Failed(
                        FailureKind::Timeout.error("no output by the end of the drain"),
                    );
                }
                return ExchangeOutcome::CutOff;
            }
            self.clock.sleep_until(deadline_us.min(cut_at_us)).await;
        }
    }
}

impl From<Result<(), RequestError>> for ExchangeOutcome {
    fn from(result: Result<(), RequestError>) -> Self {
        match result {
            Ok(()) => Self::Ok,
            Err(error) => Self::Failed(error),
        }
    }
}

impl Exchange {
    /// Decides the outcome from how the reading stopped and from what the reply had said by then.
    pub fn classify(&mut self, stopped: ExchangeOutcome) {
        use FailureKind::{Reset, Stalled, Timeout, Truncated};
        // Once the server has finished a reply, losing the connection loses only its usage and `[DONE]`.
        let reply_decides = match &stopped {
            ExchangeOutcome::Ok => true,
            ExchangeOutcome::Failed(error) => {
                self.reply.is_finished() && matches!(error.kind, Reset | Stalled | Timeout | Truncated)
            }
            ExchangeOutcome::CutOff | ExchangeOutcome::Unsent(_) => self.reply.is_finished(),
        };
        self.outcome = if reply_decides { self.reply.check_complete().into() } else { stopped };
    }
}

/// Unlike tokio's `yield_now`, this does not also wait for every socket that has become ready,
/// which would let a wave of requests out only one for each turn of a busy event loop.
async fn go_to_back_of_queue() {
    let mut is_queued = false;
    poll_fn(|context| {
        if is_queued {
            return Poll::Ready(());
        }
        is_queued = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

async fn wait_for_trailer_limit(progress: &StreamProgress) {
    // No waker is needed: the same task sets the flag, and polls this right afterwards.
    poll_fn(|_| if progress.has_finish_reason.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending }).await;
    tokio::time::sleep(TRAILER_LIMIT).await;
}

async fn read_error(response: Response, retry_after_us: Option<u64>) -> RequestError {
    let status = response.status();
    if status.is_redirection() {
        let location = failure::redirected_to(response.headers()).unwrap_or("nowhere");
        return FailureKind::Malformed.error(format!("HTTP {}: redirected to {location}", status.as_u16()));
    }
    let mut error = failure::reported(Some(status.as_u16()), &error_text(response).await);
    // The record then explains why its worker paused.
    if let Some(wait_us) = retry_after_us {
        error.message += &format!(" (Retry-After: {} s)", seconds(wait_us));
    }
    error
}

/// Empty if the body breaks off or never ends. The status alone still tells the kind.
async fn error_text(response: Response) -> String {
    if let Some(error) = failure::compressed(response.headers()) {
        return error.message;
    }
    let body = tokio::time::timeout(ERROR_BODY_LIMIT, read_bounded(response, MAX_ERROR_BYTES)).await;
    String::from_utf8_lossy(&body.ok().and_then(Result::ok).unwrap_or_default()).into_owned()
}
