//! The data that every layer above shares. Nothing here parses flags or does I/O.

pub(crate) mod flag_policy;
pub(crate) mod main_metrics;
pub(crate) mod metric;
pub(crate) mod plan;
pub(crate) mod pricing;
pub(crate) mod record;
pub(crate) mod settings;
pub(crate) mod slo;
