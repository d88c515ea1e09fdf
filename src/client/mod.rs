//! One request becomes one record: HTTP, server-sent events, chunks, failure kinds and output checks.

mod access;
mod chunk;
mod connection;
mod drowsy;
mod exchange;
pub(crate) mod failure;
mod mould;
mod reply;
pub(crate) mod secrets;
mod sse;
mod target;
#[cfg(test)]
mod tests;
mod tls;

pub(crate) use access::{Access, AccessOptions};
pub(crate) use connection::{Connection, Connector, read_bounded};
pub(crate) use exchange::{Exchange, ExchangeOutcome, Limits, StreamProgress};
pub(crate) use failure::FailureKind;
pub(crate) use reply::Reply;
pub(crate) use secrets::Secrets;
pub(crate) use target::Target;
