//! One request becomes one record: HTTP, server-sent events, chunks, failure kinds and output checks.

mod access;
pub(crate) mod checks;
mod chunk;
mod connection;
mod drowsy;
mod exchange;
pub(crate) mod failure;
mod mould;
mod reply;
mod secrets;
mod sse;
mod target;
mod tls;

pub(crate) use access::Access;
pub(crate) use connection::{Connection, Connector, read_bounded};
pub(crate) use exchange::{Ending, Exchange, Limits, Pulse};
pub(crate) use failure::FailureKind;
pub(crate) use reply::Reply;
pub(crate) use secrets::{REDACTED, Secrets};
pub(crate) use target::Target;
