//! Benchmarks OpenAI-compatible LLM servers, and seals each run in an archive from which every
//! number can be recomputed.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let out = folder.path().to_str().unwrap();
//! let summary = bench_serving::run(["--simulate", "instant", "--num-prompts", "8", "--out", out])?;
//! assert_eq!(summary.points[0].requests.ok, 8);
//!
//! let archive = summary.archive.as_ref().unwrap();
//! assert_eq!(bench_serving::open(&archive.path)?, summary);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// A module imports only from the groups above its own: see docs/architecture.md.
mod base;
mod sim;

mod protocol;

mod model;

mod dataset;
mod engine;

mod analysis;
mod client;

mod archive;
mod sandbox;
mod server;

mod compare;
mod merge;
mod telemetry;
mod workload;

mod driver;
mod launch;
mod render;

mod session;
mod verify;

mod flags;

mod cli;

#[cfg(test)]
mod campaign;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
#[cfg(test)]
mod layers;
#[cfg(test)]
mod testing;

use std::ffi::OsString;
use std::path::Path;

pub use analysis::{
    Accuracy, AccuracyVerdict, ArchiveId, BaselineDelta, Capacity, ClientHealth, ContextRange, Distribution,
    Drift, Finding, Gap, Images, Incident, Lag, Latencies, Level, LoggedLine, Marks, OpenLoop, Part,
    PointSummary, Pooling, PrefixSharing, Queue, QueueTrend, Rates, ReferenceTest, Requests, Resources,
    Round, ServerLog, ServerState, Sessions, Severity, SloResult, SloTarget, SoakResult, SoakVerdict,
    SpecDecode, Speeds, Steady, Structured, Summary, Turn, Unserved, Window,
};
// The names under which these two were first released.
pub use analysis::{BaselineDelta as Distance, Incident as Trouble};
pub use base::error::Error;
#[doc(hidden)]
pub use cli::main;
pub use model::plan::Workload;
pub use model::pricing::Cost;
pub use model::record::TimeSource;

/// Runs a benchmark, given the flags of `bench-serving run`, and seals its archive.
///
/// It blocks until the run has ended, so async code must call it through `spawn_blocking`. It shows
/// no progress and leaves signals alone. A run that was cut short after it had begun, as by a dead
/// server, is sealed too and comes back as a [`Summary`] marked `partial`.
pub fn run(flags: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Summary, Error> {
    let options = flags::parse(&flags.into_iter().map(Into::into).collect::<Vec<_>>())?;
    if options.dry_run {
        return Err(Error::Input("--dry-run gives no summary: use the command line for it".to_owned()));
    }
    let finished = session::run(
        flags::resolve(options)?,
        &base::interrupt::Interrupt::default(),
        &mut driver::progress::Silent,
    )?;
    match finished.error {
        Some(unsealed) if finished.summary.archive.is_none() => Err(unsealed),
        _ => Ok(finished.summary),
    }
}

/// Computes a run's figures from the records in its archive, or in its unfinished folder.
pub fn open(archive: impl AsRef<Path>) -> Result<Summary, Error> {
    archive::StoredRun::open(archive.as_ref())?.summary()
}
