//! Plumbing that knows nothing of benchmarks.

pub(crate) mod clock;
pub(crate) mod digest;
pub(crate) mod error;
pub(crate) mod interrupt;
pub(crate) mod json;
pub(crate) mod notes;
pub(crate) mod parse;
pub(crate) mod runtime;
pub(crate) mod text;
pub(crate) mod units;
pub(crate) mod urls;
