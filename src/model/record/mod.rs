//! The flat, versioned types that a run saves and that everything else reads.
//!
//! Readers ignore unknown keys and take a missing key as absent, so a key may be added without a
//! new format version. Times named `_us` are whole microseconds since the latest clock anchor.

mod dataset;
mod event;
mod matrix;
mod provenance;
mod request;
mod run;
mod sample;
mod structure;

pub(crate) use dataset::{
    DatasetInfo, HashedFile, HubOrigin, ROW_LIMIT_FIELD, Skipped, UnusedField, UnusedKind,
};
pub(crate) use event::{ClientStats, Event, StopReason};
pub(crate) use matrix::{FailedLaunch, LaunchStatus, MatrixPlan, PlannedConfiguration, PlannedLaunch};
pub(crate) use provenance::{Checkout, CiJob, Gpu, Host};
pub use request::TimeSource;
pub(crate) use request::{
    Answer, ChunkKind, CountSource, Failure, GrammarError, HarmonyCheck, ImageBytes, Outcome, Phase,
    PoolingRecord, Record, SessionEnd, Text, TokenSpan,
};
pub(crate) use run::{
    ImageTokens, Launch, MergedShard, MetricsSource, Overhead, Resumed, RunInfo, ServerInfo, Smoke,
    TokenizerInfo, Tool,
};
pub(crate) use sample::{LOG_SOURCE, LogLine, Reading, Sample, Series, When};
pub(crate) use structure::{Enforced, Enforcement, StructureCheck, StructureVerdict};

pub(crate) const FORMAT_VERSION: u32 = 1;
/// The round of a warm-up that has the unmeasured steps of the sessions that start midway.
pub(crate) const LEAD_IN_ROUND: u32 = 2;
