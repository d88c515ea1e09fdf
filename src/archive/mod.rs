//! A run on disk: a folder that is only appended to, then a sealed `.tar.gz`.

mod folder;
mod read;
mod seal;

pub(crate) use folder::{Journal, Position, RunFolder};
pub(crate) use read::Stored;
pub(crate) use seal::seal;

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const PLAN: &str = "plan.json";
pub(crate) const EVENTS: &str = "events.jsonl";
pub(crate) const REQUESTS: &str = "requests.jsonl";
pub(crate) const TELEMETRY: &str = "telemetry.jsonl";
pub(crate) const SUMMARY_JSON: &str = "summary.json";
pub(crate) const SUMMARY_CSV: &str = "summary.csv";
pub(crate) const REPORT: &str = "report.html";
