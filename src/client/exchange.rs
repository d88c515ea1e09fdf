//! Sends one request and sees it to its end, whatever the server does.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::stream;
use http::response::Parts;
use tokio_util::sync::CancellationToken;

use super::connection::{Answered, TransportError, read_start};
use super::failure::{self, FailureKind, RequestError, Stage};
use super::poll_when_woken::poll_when_woken;
use super::transport::{LATE_READ_US, Link, ReadTurn, Request};
use super::{Connection, Reply, retry_after};
use crate::base::clock::seconds;
use crate::base::error::with_sources;
use crate::model::record::TimeSource;

const MAX_ERROR_BYTES: usize = 64 << 10;
/// The wait before a timeout counts. If this process was paused, the overdue output is waiting to be read.
const TIMEOUT_GRACE: Duration = Duration::from_millis(20);
const ERROR_BODY_LIMIT: Duration = Duration::from_secs(2);
/// How long after the finish reason the usage and `[DONE]` may take.
const TRAILER_LIMIT: Duration = Duration::from_secs(2);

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
    /// How long the last read came after its bytes. A server may have been held back by a full socket that long.
    lateness_us: AtomicU64,
    /// Of all the worker's requests.
    chunks: AtomicU64,
    has_finish_reason: AtomicBool,
    first_read_late: AtomicBool,
    last_read_late: AtomicBool,
}

impl StreamProgress {
    fn on_request(&self) {
        self.last_output_us.store(0, Relaxed);
        self.lateness_us.store(0, Relaxed);
        for flag in [&self.has_finish_reason, &self.first_read_late, &self.last_read_late] {
            flag.store(false, Relaxed);
        }
    }

    /// Token ids without text are output too: the server is still generating.
    pub(super) fn on_output(&self, at_us: u64) {
        self.last_output_us.store(at_us, Relaxed);
    }

    pub(super) fn on_chunk(&self, at_us: u64, is_first: bool) {
        let is_late = self.lateness_us.load(Relaxed) >= LATE_READ_US;
        if is_first {
            self.first_read_late.store(is_late, Relaxed);
        }
        self.last_read_late.store(is_late, Relaxed);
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
    /// When its last bytes were handed to the kernel. Absent without a response, like the next.
    pub written_us: Option<u64>,
    pub headers_us: Option<u64>,
    pub end_us: u64,
    /// How long it then waited for the server to end the body, which is no delay of the client's.
    pub body_end_wait_us: u64,
    /// Absent without a response.
    pub time_source: Option<TimeSource>,
    pub first_read_late: bool,
    pub last_read_late: bool,
    pub status: Option<u16>,
    pub engine: Option<crate::engine::NamedInHeaders>,
    /// How long a refusal asked the client to wait.
    pub retry_after_us: Option<u64>,
    pub reply: Reply,
    pub outcome: ExchangeOutcome,
    /// Whether the response was read as far as the server meant it to go.
    pub is_read_whole: bool,
}

impl Connection {
    /// `upload_permit` is held while the request is being written, so that whoever waits for it does not start a
    /// clock behind it.
    pub async fn exchange(
        &self,
        request: Request,
        limits: RequestLimits,
        progress: &StreamProgress,
        cancel: &CancellationToken,
        upload_permit: Option<impl Send>,
    ) -> Exchange {
        progress.on_request();
        let kept = self.take_kept();
        let mut exchange = Exchange { reply: Reply::new(self.protocol), ..Exchange::default() };
        let mut answered = None;
        let sent_us = self.clock.now_us();
        exchange.sent_us = sent_us;
        let send_and_read = async {
            match self.send(request, kept, sent_us, &mut exchange.connected_us, upload_permit).await {
                Ok(response) => exchange.read(answered.insert(response), progress).await,
                Err(error) => error.into(),
            }
        };
        let limit_or_cancel = poll_when_woken(async {
            let limit = cancel.run_until_cancelled(self.wait_for_limit(sent_us, limits, progress)).await;
            limit.unwrap_or(ExchangeOutcome::CutOff)
        });
        let outcome = tokio::select! {
            biased;
            outcome = send_and_read => outcome,
            outcome = limit_or_cancel => outcome,
            () = wait_for_trailer_limit(progress) => ExchangeOutcome::Ok,
        };
        exchange.end_us = self.clock.now_us();
        exchange.first_read_late = progress.first_read_late.load(Relaxed);
        exchange.last_read_late = progress.last_read_late.load(Relaxed);
        exchange.classify(outcome);
        if let Some(Answered { link, .. }) = answered {
            exchange.time_source =
                Some(if link.socket.has_clock_time() { TimeSource::Clock } else { TimeSource::Kernel });
            if exchange.is_read_whole && exchange.outcome == ExchangeOutcome::Ok {
                exchange.end_us = link.socket.arrival_us();
            }
            // Otherwise the server may still be generating, and closing the connection is what stops it.
            if exchange.is_read_whole {
                let since_us = self.clock.now_us();
                self.keep(link).await;
                exchange.body_end_wait_us = self.clock.now_us() - since_us;
            }
        }
        exchange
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
            let last_read_us = last_output_us.map(|at_us| at_us + progress.lateness_us.load(Relaxed));
            let stall_at_us = last_read_us.unwrap_or(now_us) + limits.idle_us;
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

impl From<TransportError> for ExchangeOutcome {
    fn from(TransportError { stage, cause }: TransportError) -> Self {
        if failure::is_local_shortage(&*cause) {
            return Self::Unsent(with_sources(&*cause));
        }
        Self::Failed(failure::transport(&*cause, stage))
    }
}

impl Exchange {
    async fn read(
        &mut self,
        Answered { head, link }: &mut Answered,
        progress: &StreamProgress,
    ) -> ExchangeOutcome {
        self.written_us = Some(link.socket.last_write_us());
        self.headers_us = Some(link.socket.arrival_us());
        self.engine = crate::engine::named_in(&head.headers);
        self.status = Some(head.status.as_u16());
        if !head.status.is_success() {
            self.retry_after_us = retry_after::wait_us(&head.headers, jiff::Timestamp::now());
            let error = read_error(head, link, self.retry_after_us).await;
            self.is_read_whole = true;
            return ExchangeOutcome::Failed(error);
        }
        if let Some(error) = failure::compressed(&head.headers) {
            return ExchangeOutcome::Failed(error);
        }
        let mut turn = ReadTurn::after(progress.chunks());
        let reads = stream::poll_fn(|context| {
            if progress.last_output_us().is_some() {
                ready!(turn.poll_due(context));
            }
            let Poll::Ready(read) = link.poll_body(context) else {
                turn.end(progress.chunks(), link.socket.lateness_us());
                return Poll::Pending;
            };
            progress.lateness_us.store(link.socket.lateness_us(), Relaxed);
            let read = Poll::Ready(read).map_err(|error| failure::transport(&error, Stage::Body));
            read.map_ok(|bytes| (link.socket.arrival_us(), bytes))
        });
        let read = if self.reply.protocol.task().is_pooling() {
            self.reply.read_pooled(&head.headers, reads, progress).await
        } else {
            self.reply.read(reads, progress).await
        };
        self.is_read_whole = read.is_ok();
        read.into()
    }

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

async fn wait_for_trailer_limit(progress: &StreamProgress) {
    // No waker is needed: the same task sets the flag, and polls this right afterwards.
    poll_fn(|_| if progress.has_finish_reason.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending }).await;
    tokio::time::sleep(TRAILER_LIMIT).await;
}

async fn read_error(head: &Parts, link: &mut Link, retry_after_us: Option<u64>) -> RequestError {
    let status = head.status;
    if status.is_redirection() {
        let location = failure::redirected_to(&head.headers).unwrap_or("nowhere");
        return FailureKind::Malformed.error(format!("HTTP {}: redirected to {location}", status.as_u16()));
    }
    let mut error = failure::reported(Some(status.as_u16()), &error_text(head, link).await);
    // The record then explains why its worker paused.
    if let Some(wait_us) = retry_after_us {
        error.message += &format!(" (Retry-After: {} s)", seconds(wait_us));
    }
    error
}

/// Empty if the body breaks off or never ends. The status alone still tells the kind.
async fn error_text(head: &Parts, link: &mut Link) -> String {
    if let Some(error) = failure::compressed(&head.headers) {
        return error.message;
    }
    let body = tokio::time::timeout(ERROR_BODY_LIMIT, read_start(link, MAX_ERROR_BYTES)).await;
    String::from_utf8_lossy(&body.ok().and_then(Result::ok).unwrap_or_default()).into_owned()
}
