//! Sorts whatever went wrong into one failure kind.

use std::error::Error;
use std::io;

use serde_json::Value;

use super::Secrets;
use crate::base::error::with_sources;
use crate::base::json;
use crate::base::text::shortened;
use crate::engine::errors;
use crate::model::record::Failure;
use crate::protocol::Protocol;

const MAX_MESSAGE_BYTES: usize = 600;
const MAX_ERROR_VALUES: usize = 50_000;
/// Dynamo and Anthropic answer 529 when they are overloaded.
const BUSY_STATUSES: [u16; 2] = [429, 529];
/// Some servers wrongly name a character set as the encoding of a plain body.
const COMPRESSIONS: [&str; 6] = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress"];
const COMPRESSED: &str = "the reply is compressed";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    Connect,
    Reset,
    Timeout,
    Stalled,
    Truncated,
    Malformed,
    Aborted,
    RateLimited,
    ContextOverflow,
    Harmony(&'static str),
    Http4xx,
    Http5xx,
    StreamError,
}

impl FailureKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Reset => "reset",
            Self::Timeout => "timeout",
            Self::Stalled => "stalled",
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::Aborted => "aborted",
            Self::RateLimited => "rate_limited",
            Self::ContextOverflow => "context_overflow",
            Self::Harmony(_) => "harmony",
            Self::Http4xx => "http_4xx",
            Self::Http5xx => "http_5xx",
            Self::StreamError => "stream_error",
        }
    }

    /// Whether a server whose engine has died or hung may fail a request this way. TensorRT-LLM
    /// reports even its own errors as 400, and vLLM as events inside a 200.
    pub fn suggests_outage(self) -> bool {
        !matches!(self, Self::RateLimited | Self::ContextOverflow | Self::Harmony(_))
    }

    pub fn error(self, message: impl Into<String>) -> RequestError {
        RequestError { kind: self, message: message.into() }
    }
}

/// A failure as it happened. Its message may still hold a secret that the server echoed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RequestError {
    pub kind: FailureKind,
    pub message: String,
}

impl RequestError {
    pub fn redacted_message(&self, secrets: &Secrets) -> String {
        shortened(&secrets.redact(&self.message), MAX_MESSAGE_BYTES)
    }

    pub fn message_bytes(&self) -> usize {
        self.message.len()
    }

    pub fn is_compressed_reply(&self) -> bool {
        self.message.starts_with(COMPRESSED)
    }

    /// Where the server parses no replies, an error in the Harmony parser's words is an ordinary one.
    pub fn to_record(&self, protocol: Protocol, status: Option<u16>, secrets: &Secrets) -> Failure {
        let (kind, harmony) = match self.kind {
            FailureKind::Harmony(which) if protocol.capabilities().parses_replies => {
                (self.kind, Some(which.to_owned()))
            }
            FailureKind::Harmony(_) => (by_status(status.filter(|status| *status >= 300)), None),
            kind => (kind, None),
        };
        Failure { kind: kind.name().to_owned(), harmony, message: self.redacted_message(secrets) }
    }
}

/// An error that the server reported, with an error `status` or inside a 200.
pub(crate) fn reported(status: Option<u16>, body: &str) -> RequestError {
    let parsed = json::parse_within(body.as_bytes(), MAX_ERROR_VALUES).unwrap_or_default();
    let mut places = [&parsed["error"], &parsed["response"]["error"]].into_iter();
    let error = places.find(|error| !error.is_null()).unwrap_or(&parsed);
    let said = [&error["message"], error, &parsed["detail"]].into_iter().find_map(Value::as_str);
    let said = said.filter(|said| !said.is_empty()).unwrap_or(body).trim();
    let labels = format!("{said} {} {}", error["type"], error["code"]);
    let is_bad_request = matches!(status, Some(400..=499)) && errors::refuses_chat_role(said);

    let kind = if !is_bad_request && let Some(which) = errors::harmony_kind(said) {
        FailureKind::Harmony(which)
    } else if errors::is_context_overflow(&labels) {
        FailureKind::ContextOverflow
    } else if has_busy_status(status, error) || errors::is_queue_full(&labels) {
        FailureKind::RateLimited
    } else {
        by_status(status)
    };
    let mut message = match status {
        Some(status) if said.is_empty() => format!("HTTP {status}"),
        Some(status) => format!("HTTP {status}: {said}"),
        None => said.to_owned(),
    };
    // Only the message is recorded, and the advice depends on this.
    if labels.contains(errors::QUOTA_CODE) && !errors::is_out_of_quota(said) {
        message += &format!(" ({})", errors::QUOTA_CODE);
    }
    kind.error(message)
}

/// Inside a stream the status is the error's `code`, which LiteLLM writes as a string.
fn has_busy_status(status: Option<u16>, error: &Value) -> bool {
    let code = &error["code"];
    BUSY_STATUSES.into_iter().any(|busy| {
        status == Some(busy)
            || *code == busy
            || code.as_str().and_then(|code| code.parse().ok()) == Some(busy)
    })
}

/// The error for a body that is compressed. It is not decoded: a compressor may hold output back, and
/// decoding would be part of every measured time.
pub(crate) fn compressed(headers: &http::HeaderMap) -> Option<RequestError> {
    let values = headers.get_all(http::header::CONTENT_ENCODING).iter();
    let mut encodings =
        values.filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(',')).map(str::trim);
    let encoding =
        encodings.find(|name| COMPRESSIONS.iter().any(|known| name.eq_ignore_ascii_case(known)))?;
    Some(FailureKind::Malformed.error(format!("{COMPRESSED} with {encoding}, so it cannot be read")))
}

fn by_status(status: Option<u16>) -> FailureKind {
    match status {
        None => FailureKind::StreamError,
        Some(400..=499) => FailureKind::Http4xx,
        Some(500..) => FailureKind::Http5xx,
        Some(_) => FailureKind::Malformed,
    }
}

/// How far a request had got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Connect,
    Head,
    Body,
}

fn io_causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a io::Error> {
    std::iter::successors(Some(error), |&cause| cause.source()).filter_map(|cause| cause.downcast_ref())
}

/// Whether this machine ran out of sockets or ports, which is no failure of the server's.
pub(super) fn is_local_shortage(error: &(dyn Error + 'static)) -> bool {
    const SHORTAGES: [i32; 5] =
        [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM, libc::EADDRNOTAVAIL];
    io_causes(error).filter_map(io::Error::raw_os_error).any(|code| SHORTAGES.contains(&code))
}

/// An error of the connection.
pub(super) fn transport(error: &(dyn Error + 'static), stage: Stage) -> RequestError {
    use io::ErrorKind::{
        BrokenPipe, ConnectionAborted, ConnectionReset, InvalidData, InvalidInput, UnexpectedEof,
    };
    let cause = io_causes(error).last().map(io::Error::kind);
    let message = with_sources(error);
    let kind = match cause {
        Some(ConnectionReset | ConnectionAborted | BrokenPipe) => FailureKind::Reset,
        _ if stage == Stage::Connect => FailureKind::Connect,
        Some(UnexpectedEof) if stage == Stage::Body => FailureKind::Truncated,
        Some(InvalidData | InvalidInput) => FailureKind::Malformed,
        None if message.contains("invalid HTTP") => FailureKind::Malformed,
        _ => FailureKind::Reset,
    };
    kind.error(message)
}

/// Without its query, which may hold a secret.
pub(crate) fn redirected_to(headers: &http::HeaderMap) -> Option<&str> {
    headers.get(http::header::LOCATION)?.to_str().ok()?.split('?').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_engines_error_shape_gives_its_message() {
        for body in [
            r#"{"error":{"message":"no","type":"BadRequestError","param":null,"code":400}}"#,
            r#"{"error":{"message":"no","type":"api_error","param":null,"code":null}}"#,
            r#"{"error":{"message":"no","code":"invalid_value"}}"#,
            r#"{"object":"error","message":"no","type":"internal_error","param":null,"code":400}"#,
            r#"{"error":"no"}"#,
            r#"{"detail":"no"}"#,
            "no\n",
        ] {
            assert_eq!(reported(Some(400), body), FailureKind::Http4xx.error("HTTP 400: no"), "{body}");
            assert_eq!(reported(None, body), FailureKind::StreamError.error("no"), "{body}");
        }
        assert_eq!(reported(Some(503), ""), FailureKind::Http5xx.error("HTTP 503"));
    }

    #[test]
    fn overflow_and_overload_are_told_apart_from_their_status() {
        let kind = |status, body| reported(Some(status), body).kind;
        let by_code = r#"{"error":{"message":"Too long.","code":"context_length_exceeded"}}"#;
        assert_eq!(kind(400, by_code), FailureKind::ContextOverflow);
        assert_eq!(kind(500, "Context size has been exceeded."), FailureKind::ContextOverflow);
        assert_eq!(
            kind(400, "prompt length (9000) should not exceed max_num_tokens"),
            FailureKind::ContextOverflow
        );
        assert_eq!(kind(429, ""), FailureKind::RateLimited);
        let ollama = "server busy, please try again.  maximum pending requests exceeded";
        assert_eq!(kind(503, ollama), FailureKind::RateLimited);
    }

    #[test]
    fn every_engines_words_for_a_prompt_that_does_not_fit_are_an_overflow() {
        for message in [
            "`default_max_tokens` (-5) must be greater than 0, `default_max_tokens` (-5) = max_seq_len (1024)",
            "`prompt_token_ids` length (1029) is greater than `max_seq_len` (1024)",
            "Prompt length (9000) exceeds maximum input length (8192).",
            "The sum of prompt length (4000) and query length (0) max_tokens (2048) should not exceed max_seq_len (4096)",
            "max_tokens must be at least 1, got -140.",
            "max_tokens=2000 cannot be greater than max_model_len=max_total_tokens=1024.",
            "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 4000 `inputs` tokens",
            "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000",
            "The number of tokens to keep from the initial prompt is greater than the context length (n_keep: 9000 >= n_ctx: 4096).",
            "Trying to keep the first 9000 tokens when context the overflows. However, the model is loaded with context length of only 4096 tokens",
            "Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)",
            "Reached context length of 4096 tokens with model (arch: gpt-oss) that does not currently support mid-generation context overflow.",
            "litellm.ContextWindowExceededError: too long",
            "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
            "Please reduce the length of the messages or completion.",
            "Prompt is too long: 210000 tokens > 200000 maximum",
        ] {
            let body = serde_json::json!({"error": message}).to_string();
            for status in [Some(400), Some(422), Some(500), None] {
                assert_eq!(reported(status, &body).kind, FailureKind::ContextOverflow, "{message}");
            }
        }
    }

    #[test]
    fn a_full_queue_is_a_rate_limit_under_any_status_and_inside_a_stream() {
        for body in [
            r#"{"error":{"message":"The engine is currently busy and cannot accept new requests.","code":503}}"#,
            r#"{"error":{"message":"The engine has reached its prefill token backlog limit.","code":503}}"#,
            r#"{"object":"error","message":"The request queue is full.","type":"503","code":503}"#,
            r#"{"object":"error","message":"The request is aborted by a higher priority request."}"#,
            r#"{"error":{"message":"Model is overloaded","http_status_code":422}}"#,
            r#"{"message":"Service temporarily unavailable: All workers are busy, please retry later"}"#,
            r#"{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}"#,
            r#"{"error":{"message":"Slow down","code":"429"}}"#,
            r#"{"error":{"message":"Slow down","code":529}}"#,
            "no slot available",
            "Request dropped due to backpressure (num_queued_requests=2, max_queued_requests=2).",
        ] {
            for status in [Some(503), Some(500), None] {
                assert_eq!(reported(status, body).kind, FailureKind::RateLimited, "{body}");
            }
        }
        assert_eq!(reported(Some(529), "").kind, FailureKind::RateLimited);
    }

    #[test]
    fn other_errors_about_limits_and_availability_keep_their_status() {
        for message in [
            "Loading model",
            "LLM is unavailable. Please check the server logs for more details.",
            "Request running timeout reached.",
            "`max_tokens` must be set when `default_max_tokens` cannot be deduced",
            "`max_new_tokens` must be strictly positive",
        ] {
            assert_eq!(reported(Some(503), message).kind, FailureKind::Http5xx, "{message}");
        }
    }

    #[test]
    fn only_a_compression_makes_a_reply_unreadable() {
        let message = |encoding: &'static str| {
            let value = http::HeaderValue::from_static(encoding);
            compressed(&[(http::header::CONTENT_ENCODING, value)].into_iter().collect())
                .map(|error| error.message)
        };
        assert_eq!(message("identity, BR").unwrap(), "the reply is compressed with BR, so it cannot be read");
        for plain in ["identity", "none", "utf-8", ""] {
            assert_eq!(message(plain), None, "{plain}");
        }
    }

    #[test]
    fn a_refused_role_of_the_request_is_no_harmony_error() {
        for message in ["Unknown role: tool", "Unknown role: 'developer'. Use user.", "Unknown role: human"] {
            assert_eq!(reported(Some(400), message).kind, FailureKind::Http4xx, "{message}");
        }
        assert_eq!(reported(Some(500), "Unknown role: tool").kind, FailureKind::Http5xx);
        for (status, role) in [(400, "final"), (400, "assistant<|channel|>final"), (500, "function")] {
            let kind = reported(Some(status), &format!("Unknown role: {role}")).kind;
            assert_eq!(kind, FailureKind::Harmony("unknown_role"), "{role}");
        }
    }

    #[test]
    fn a_used_up_quota_shows_in_the_message() {
        let body = r#"{"error":{"message":"No.","code":"insufficient_quota"}}"#;
        assert_eq!(reported(Some(429), body).message, "HTTP 429: No. (insufficient_quota)");
    }

    #[test]
    fn harmony_errors_are_named_whatever_they_quote() {
        for (message, which) in [
            ("Unexpected token 0 while expecting start token 200006", "unexpected_token"),
            ("Unknown role: assistant<|end|>!!!<|end|><|start|>!!", "unknown_role"),
            ("Unknown role: the maximum context length is", "unknown_role"),
            ("Unexpected EOS while waiting for message header to complete", "eos_in_header"),
            (r#"unexpected tokens remaining in message header: Some("to")"#, "header_leftover"),
            ("Could not decode tokens: Invalid utf-8 sequence: x", "decode"),
            ("HarmonyError: something new", "other"),
        ] {
            assert_eq!(reported(Some(500), message).kind, FailureKind::Harmony(which));
            assert_eq!(reported(None, message).kind, FailureKind::Harmony(which));
        }
    }
}
