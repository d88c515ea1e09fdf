//! From the bytes of a response to its record and metrics.

mod agent_captures;
mod captures;
mod pooling;
mod protocols;
mod reasoning;
mod stream;
mod token_ids;
mod usage;
