//! From the bytes of a response to its record and metrics.

mod captures;
mod reasoning;
mod stream;
mod token_ids;
mod usage;
