//! Sends one request and reads its reply: HTTP, server-sent events, timeouts and failure kinds.

mod access;
mod chunk_template;
mod connection;
mod exchange;
pub(crate) mod failure;
mod inline_reasoning;
mod pages;
mod poll_when_woken;
mod pooled;
mod reply;
mod retry_after;
pub(crate) mod secrets;
mod sse;
mod target;
#[cfg(test)]
mod tests;
mod tls;
mod token_progress;
mod tool_calls;
mod transport;

pub(crate) use access::{Access, AccessOptions};
pub(crate) use connection::{Connection, Connector};
pub(crate) use exchange::{Exchange, ExchangeOutcome, RequestLimits, StreamProgress};
pub(crate) use failure::FailureKind;
pub(crate) use inline_reasoning::Asked;
pub(crate) use pages::{FetchedPage, PageClient};
pub(crate) use reply::Reply;
pub(crate) use secrets::Secrets;
pub(crate) use target::Target;
pub(crate) use transport::{PendingSend, WRITE_PIECE_BYTES, gather_reads, wait_for_read_turn};
