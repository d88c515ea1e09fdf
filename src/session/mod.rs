//! A run from start to end: connect to the server, measure every point, seal the result.

mod alert_hook;
mod baseline;
mod code_grading;
mod file_limit;
pub(crate) mod provenance;
mod resume;
mod resumed_setup;
mod sanitize;
mod setup;
mod soak_monitor;
mod spec;
mod sweep;

use std::path::{Path, PathBuf};

use self::alert_hook::AlertHook;
pub(crate) use self::resume::changed_flags;
use self::resume::{Attempt, Resumption};
use self::setup::Setup;
use self::soak_monitor::SoakMonitor;
pub(crate) use self::spec::RunSpec;
use self::sweep::SweepRunner;
use crate::analysis::{ArchiveId, Curve, Summary, next_point};
use crate::archive::{self, RunFolder, StoredRun};
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::base::notes::Notes;
use crate::base::text::shell_quoted;
use crate::driver::progress::Observer;
use crate::launch;
use crate::model::plan::{Goal, Shard};
use crate::render::preview::DryRun;
use crate::render::{self, phrases};
use crate::workload::Inputs;

const DEFAULT_OUT: &str = "results";

/// A run that measured something, however it ended.
pub(crate) struct RunOutcome {
    pub summary: Summary,
    /// Its archive, or its folder if it could not be sealed.
    pub path: PathBuf,
    /// What kept it from finishing, or from being sealed.
    pub error: Option<Error>,
}

/// Shows what would be sent, without sending any load.
pub(crate) fn preview(mut spec: RunSpec, observer: &mut dyn Observer) -> Result<DryRun> {
    let resumption = match spec.resume.clone() {
        Some(path) => Some(Resumption::open(&path, &mut spec)?),
        None => None,
    };
    if let Some(Shard { index, count }) = spec.shard() {
        observer.note(&format!(
            "These points are the share of shard {index} of {count}. Waiting for the others adds to their time."
        ));
    }
    let mut preview = Setup::new(spec, &Interrupt::default(), observer)?.preview();
    if let Some(resumption) = resumption {
        let remaining = next_point::remaining(&resumption.stored.run.plan, &resumption.so_far.points);
        preview.run.plan.points = remaining.cloned().collect();
    }
    Ok(preview)
}

/// Finds the mistakes in the prompts' files that show without a server.
pub(crate) fn check_inputs(mut spec: RunSpec, notes: &mut dyn Notes) -> Result<()> {
    let secrets = spec.access_options.secrets.clone();
    Inputs::read(&mut spec.plan, &spec.prompts, notes)
        .map(drop)
        .map_err(|error| error.map(|message| secrets.redact(message)))
}

pub(crate) fn out_folder(out: Option<&Path>) -> &Path {
    out.unwrap_or(Path::new(DEFAULT_OUT))
}

pub(crate) fn run(spec: RunSpec, interrupt: &Interrupt, observer: &mut dyn Observer) -> Result<RunOutcome> {
    let log = spec.launch.as_ref().map(|launch| launch.log.clone());
    let secrets = spec.access_options.secrets.clone();
    let outcome = start_or_resume(spec, interrupt, observer);
    let error = outcome.as_ref().map_or_else(Some, |outcome| outcome.error.as_ref());
    if let (Some(log), Some(Error::Server(_))) = (log, error)
        && !interrupt.is_raised()
    {
        let tail = launch::log_tail(&log, &secrets);
        let state = if tail.is_empty() { "is empty." } else { "ends:" };
        observer.note(&format!("The server's log, {}, {state}", log.display()));
        for line in tail {
            observer.note(&format!("  | {line}"));
        }
    }
    outcome
}

fn start_or_resume(spec: RunSpec, interrupt: &Interrupt, observer: &mut dyn Observer) -> Result<RunOutcome> {
    if let Some(path) = spec.resume.clone() {
        let secrets = spec.access_options.secrets.clone();
        let outcome = resume(&path, spec, interrupt, observer);
        return outcome.map_err(|error| error.map(|message| secrets.redact_name(message)));
    }
    let out = out_folder(spec.out.as_deref()).to_owned();
    RunFolder::check_parent(&out)?;
    let setup = Setup::new(spec, interrupt, observer)?;
    observer.run_started(&setup.run);
    let folder = RunFolder::create(&out, &setup.run)?;
    measure(SweepRunner { setup, attempt: Attempt::FIRST, folder: &folder, interrupt }, None, observer)
}

fn resume(
    path: &Path,
    mut spec: RunSpec,
    interrupt: &Interrupt,
    observer: &mut dyn Observer,
) -> Result<RunOutcome> {
    let resumption = Resumption::open(path, &mut spec)?;
    let furthest = resumption.stored.container.path.clone();
    let from = if furthest == path {
        String::new()
    } else {
        format!(" from {}, which got further", furthest.display())
    };
    observer.note(&format!("Resuming{from}: {}.", phrases::progress(&resumption.so_far)));

    let is_done = resumption.next_id().is_none();
    if is_done && resumption.is_sealed() {
        return Ok(RunOutcome { summary: resumption.so_far, path: furthest, error: None });
    }
    let out = resumption.out(spec.out.as_deref()).to_owned();
    RunFolder::check_parent(&out)?;
    if is_done {
        return conclude(&resumption.into_folder(&out)?, None);
    }

    for reminder in resumption.reminders(&spec) {
        observer.note(reminder);
    }
    let setup = Setup::new(spec, interrupt, observer)?;
    let attempt = resumption.next_attempt(&setup.run, &setup.spec)?;
    let so_far = resumption.so_far.clone();
    observer.run_started(&setup.run);
    let folder = resumption.into_folder(&out)?;
    measure(SweepRunner { setup, attempt, folder: &folder, interrupt }, Some(&so_far), observer)
}

/// `so_far` is what the earlier attempts of a resumed run measured.
fn measure(
    runner: SweepRunner<'_>,
    so_far: Option<&Summary>,
    observer: &mut dyn Observer,
) -> Result<RunOutcome> {
    let folder = runner.folder;
    let Setup { run, spec, .. } = &runner.setup;
    match &run.plan.goal {
        Goal::Sweep | Goal::Search(_) | Goal::Accuracy(_) => conclude(folder, runner.run(observer).err()),
        Goal::Soak(_) => {
            let hook = AlertHook::new(spec.on_alert.clone(), run, &folder.path);
            let mut monitor = SoakMonitor::start(so_far, folder.path.clone(), hook, observer)?;
            let outcome = conclude(folder, runner.run(&mut monitor).err())?;
            monitor.finish(&outcome);
            Ok(outcome)
        }
    }
}

/// Summarises a folder and seals it. `run_error` is what ended the run early, if anything did.
pub(crate) fn conclude(folder: &RunFolder, run_error: Option<Error>) -> Result<RunOutcome> {
    // From the files, not from memory, so that these are the metrics that any later reader gets.
    let curve = Curve::from(StoredRun::open(&folder.path)?.analysis()?);
    let sealed = match run_error {
        // The error may have been a failed write, which leaves a torn line.
        Some(_) => folder.repair_journals().and_then(|()| seal(folder, &curve)),
        None => seal(folder, &curve),
    };
    let summary = curve.joined;
    match sealed {
        Ok(archive) => Ok(RunOutcome {
            path: archive.path.clone().into(),
            summary: Summary { archive: Some(archive), ..summary },
            error: run_error,
        }),
        Err(seal_error) => {
            let error = run_error.unwrap_or(seal_error);
            let kept = shell_quoted(&folder.path.to_string_lossy());
            let message = format!(
                "{error}. What was measured is kept: `bench-serving report` reads it, \
                 and `bench-serving run --resume {kept}` finishes it"
            );
            Ok(RunOutcome { summary, path: folder.path.clone(), error: Some(Error::System(message)) })
        }
    }
}

fn seal(folder: &RunFolder, curve: &Curve) -> Result<ArchiveId> {
    for (name, contents) in render::derived_files(curve) {
        folder.write(name, contents.as_bytes())?;
    }
    archive::seal(folder)
}
