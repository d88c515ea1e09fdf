//! The small generations that are not load: how they are sent, and when they are tried again.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Server;
use crate::base::clock::seconds;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::client::failure::RequestError;
use crate::client::{Exchange, ExchangeOutcome, FailureKind};
use crate::engine::errors;
use crate::protocol::{Content, OwnFields, RequestShape, Vector};

pub(super) const PROMPT: &str = "Count from one to ten.";
/// A server that fails some requests is still worth measuring, so one failure does not end the run.
const TRIES: u32 = 4;
/// Long enough for Ollama, which loads the model inside the first request. A long prompt gets the request timeout.
const PROBE_SECONDS: f64 = 600.0;
const LONG_PROMPT_BYTES: usize = 16 << 10;
const HEALTH_CHECK_SECONDS: f64 = 15.0;
/// A longer `Retry-After` is not waited for, and after a rate limit ends the tries.
const MAX_PROBE_RETRY_US: u64 = 60_000_000;
/// A longer one is cut to this, so that an outage is reported soon.
const MAX_HEALTH_RETRY_US: u64 = 5_000_000;
const POLL_US: u64 = 100_000;

/// The token limits to try in turn where a lower one may be all that is wrong.
const LIMITS_PAST_A_HEADER: &[u32] = &[8, 64];
const LIMITS_PAST_REASONING: &[u32] = &[64, 1024];

impl Server {
    /// The prompt's length as the server's `usage` gives it, if it does.
    pub fn input_tokens(&self, content: &Content, notes: &mut dyn Notes) -> Result<Option<u64>> {
        let exchange = self.probe(&self.shape, content, 1, notes)?;
        match refusal(&exchange) {
            Some(error) => Err(self.preflight_error(error, exchange.status)),
            None => Ok(exchange.reply.reported_usage().input_tokens),
        }
    }

    /// The embedding of this one text, in a request by itself. `None` if that fails.
    pub fn embed_alone(&self, text: String, cancel: &CancellationToken) -> Option<Vector> {
        // With a salt that the load never had, so that no cache gives back the load's own result.
        let salt = format!("{:032x}", rand::random::<u128>());
        let body = self.access().protocol.body(&self.shape, &Content::Text(text), OwnFields::NONE, 0, &salt);
        first_vector(&mut self.control.generate(body, Some(PROBE_SECONDS), cancel))
    }

    /// The lowest token limit that this server is known to need.
    pub fn min_reply_tokens(&self) -> u32 {
        self.min_reply_tokens.get()
    }

    /// Why the server no longer generates, if so. Its front end may well outlive its engine, so a GET cannot tell.
    pub fn outage(&self, cancel: &CancellationToken) -> Option<String> {
        let body = self.access().protocol.body(
            &self.shape,
            &Content::Text(PROMPT.to_owned()),
            OwnFields::NONE,
            1,
            "pre-flight",
        );
        let mut attempt = 1;
        loop {
            let exchange = self.control.generate(body.clone(), Some(HEALTH_CHECK_SECONDS), cancel);
            let error = refusal(&exchange).filter(|error| error.kind.suggests_outage())?;
            if attempt == TRIES {
                return Some(error.redacted_message(&self.access().secrets));
            }
            let asked_us = exchange.retry_after_us.unwrap_or(0);
            self.pause(asked_us.clamp(250_000 * u64::from(attempt), MAX_HEALTH_RETRY_US), cancel);
            attempt += 1;
        }
    }

    /// A generation whose reply does not matter. It asks for more than `max_tokens` where that proves too few.
    pub(super) fn probe(
        &self,
        shape: &RequestShape,
        content: &Content,
        max_tokens: u32,
        notes: &mut dyn Notes,
    ) -> Result<Exchange> {
        let mut limit = max_tokens.max(self.min_reply_tokens());
        loop {
            let exchange = self.generate(shape, content, limit, notes)?;
            if let Some(larger) = larger_limit(&exchange, limit) {
                limit = larger;
                continue;
            }
            if exchange.outcome == ExchangeOutcome::Ok && limit > max_tokens {
                self.min_reply_tokens.set(limit);
            }
            return Ok(exchange);
        }
    }

    /// Tries a few times, and gives the last exchange.
    pub(super) fn generate(
        &self,
        shape: &RequestShape,
        content: &Content,
        max_tokens: u32,
        notes: &mut dyn Notes,
    ) -> Result<Exchange> {
        let access = self.access();
        let body = access.protocol.body(shape, content, OwnFields::NONE, max_tokens, "pre-flight");
        let max_wait_s = (body.len() <= LONG_PROMPT_BYTES).then_some(PROBE_SECONDS);
        let never_cancelled = CancellationToken::new();
        let mut tries_left = TRIES;
        loop {
            let exchange = self.control.generate(body.clone(), max_wait_s, &never_cancelled);
            self.control.check_time()?;
            let error = match &exchange.outcome {
                ExchangeOutcome::Unsent(why) => {
                    return Err(Error::System(format!("cannot open a connection: {why}")));
                }
                ExchangeOutcome::Failed(error) => error,
                ExchangeOutcome::Ok | ExchangeOutcome::CutOff => return Ok(exchange),
            };
            // A timeout takes long, so it uses up two tries.
            tries_left = tries_left.saturating_sub(if error.kind == FailureKind::Timeout { 2 } else { 1 });
            let usual_pause_us = if error.kind == FailureKind::RateLimited { 1_000_000 } else { 20_000 };
            let is_long_wait = exchange.retry_after_us > Some(MAX_PROBE_RETRY_US);
            let asked_us = if is_long_wait { 0 } else { exchange.retry_after_us.unwrap_or(0) };
            let pause_us = asked_us.max(usual_pause_us);
            let is_out_of_quota = is_long_wait && error.kind == FailureKind::RateLimited;
            if tries_left == 0 || is_out_of_quota || larger_limit(&exchange, max_tokens).is_some() {
                return Ok(exchange);
            }
            if error.kind == FailureKind::Timeout {
                notes.note(&format!("A pre-flight request failed ({}); trying again.", error.message));
            } else if pause_us > usual_pause_us {
                notes.note(&format!("The server asks for a pause; trying again in {} s.", seconds(pause_us)));
            }
            self.pause(pause_us, &never_cancelled);
            self.control.check_time()?;
        }
    }

    /// It ends early when the run does.
    pub(super) fn pause(&self, pause_us: u64, cancel: &CancellationToken) {
        let clock = self.control.connector.clock;
        let until_us = clock.now_us() + pause_us;
        while clock.now_us() < until_us && !cancel.is_cancelled() && !self.control.is_out_of_time() {
            std::thread::sleep(Duration::from_micros(until_us.saturating_sub(clock.now_us()).min(POLL_US)));
        }
    }
}

pub(super) fn first_vector(exchange: &mut Exchange) -> Option<Vector> {
    exchange.decode_pooled()?.vectors.into_iter().next().map(|(_, vector)| vector)
}

/// The failure, unless the request was taken and only its reply went wrong.
pub(super) fn refusal(exchange: &Exchange) -> Option<&RequestError> {
    let ExchangeOutcome::Failed(error) = &exchange.outcome else { return None };
    let was_taken = match error.kind {
        FailureKind::Harmony(_) | FailureKind::Aborted | FailureKind::Stalled => true,
        FailureKind::Truncated | FailureKind::Reset => exchange.reply.first_event_us.is_some(),
        _ => !exchange.reply.chunks.is_empty() || errors::is_limit_too_low(&error.message),
    };
    if was_taken { None } else { Some(error) }
}

/// The next limit to try, if `limit` may be why the request failed.
fn larger_limit(exchange: &Exchange, limit: u32) -> Option<u32> {
    let ExchangeOutcome::Failed(error) = &exchange.outcome else { return None };
    let limits = match error.kind {
        FailureKind::Harmony(kind) if errors::may_be_cut_header(kind) => LIMITS_PAST_A_HEADER,
        _ if errors::is_limit_too_low(&error.message) => LIMITS_PAST_REASONING,
        _ => return None,
    };
    limits.iter().copied().find(|&larger| larger > limit)
}
