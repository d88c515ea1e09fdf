//! From the bytes of a response to its record and metrics.

mod captures;
mod stream;
