//! A run from start to end: meet the server, measure every point, seal the result.

mod alarm;
mod baseline;
mod describe;
mod part;
pub(crate) mod provenance;
mod resume;
mod setup;
mod spec;
mod sweep;
mod watch;

use std::path::{Path, PathBuf};

use self::alarm::Alarm;
use self::resume::{Attempt, Resumption};
use self::setup::Setup;
pub(crate) use self::spec::RunSpec;
use self::sweep::Sweep;
use self::watch::Watch;
use crate::analysis::{ArchiveId, Curve, Summary, next_point};
use crate::archive::{self, RunFolder, StoredRun};
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::base::text::shell_quoted;
use crate::driver::progress::Observer;
use crate::model::plan::Shard;
use crate::render::preview::Preview;
use crate::render::{self, phrases};

const DEFAULT_OUT: &str = "results";

/// A run that measured something, however it ended.
pub(crate) struct RunOutcome {
    pub summary: Summary,
    /// Its archive, or its folder if it could not be sealed.
    pub path: PathBuf,
    /// Why it could not finish or be sealed, if so.
    pub fault: Option<Error>,
}

/// Shows what would be sent, and generates nothing.
pub(crate) fn preview(mut job: RunSpec, observer: &mut dyn Observer) -> Result<Preview> {
    let resumption = job.resume.clone().map(|path| Resumption::open(&path, &mut job)).transpose()?;
    if let Some(Shard { index, count }) = job.shard() {
        observer.note(&format!("These points are the share of shard {index} of {count}. Waiting for the others adds to their time."));
    }
    let mut preview = Setup::new(job, observer)?.preview();
    if let Some(resumption) = resumption {
        preview.run.plan.points =
            next_point::left(&resumption.stored.run.plan, &resumption.so_far.points).cloned().collect();
    }
    Ok(preview)
}

pub(crate) fn out_folder(out: Option<&Path>) -> &Path {
    out.unwrap_or(Path::new(DEFAULT_OUT))
}

pub(crate) fn run(job: RunSpec, interrupt: &Interrupt, observer: &mut dyn Observer) -> Result<RunOutcome> {
    if let Some(path) = job.resume.clone() {
        return resume(&path, job, interrupt, observer);
    }
    let out = out_folder(job.out.as_deref()).to_owned();
    RunFolder::check_parent(&out)?;
    let setup = Setup::new(job, observer)?;
    observer.run_started(&setup.run);
    let folder = RunFolder::create(&out, &setup.run)?;
    measure(Sweep { setup, sitting: Attempt::FIRST, folder: &folder, interrupt }, None, observer)
}

fn resume(
    path: &Path,
    mut job: RunSpec,
    interrupt: &Interrupt,
    observer: &mut dyn Observer,
) -> Result<RunOutcome> {
    let resumption = Resumption::open(path, &mut job)?;
    let furthest = resumption.stored.container.path.clone();
    let from = if furthest == path {
        String::new()
    } else {
        format!(" from {}, which got further", furthest.display())
    };
    observer.note(&format!("Resuming{from}: {}.", phrases::progress(&resumption.so_far)));
    let is_done = resumption.next_id().is_none();
    if is_done && resumption.is_sealed() {
        return Ok(RunOutcome { summary: resumption.so_far, path: furthest, fault: None });
    }
    let out = resumption.out(job.out.as_deref()).to_owned();
    RunFolder::check_parent(&out)?;
    if is_done {
        return conclude(&resumption.into_folder(&out)?, None);
    }
    resumption.reminders(&job).for_each(|reminder| observer.note(reminder));
    let setup = Setup::new(job, observer)?;
    let (sitting, so_far) = (resumption.sitting(&setup.run)?, resumption.so_far.clone());
    observer.run_started(&setup.run);
    let folder = resumption.into_folder(&out)?;
    measure(Sweep { setup, sitting, folder: &folder, interrupt }, Some(&so_far), observer)
}

fn measure(sweep: Sweep<'_>, so_far: Option<&Summary>, observer: &mut dyn Observer) -> Result<RunOutcome> {
    let (folder, Setup { run, spec, .. }) = (sweep.folder, &sweep.setup);
    let Some(soak) = run.plan.goal.soak() else { return conclude(folder, sweep.run(observer).err()) };
    let alarm = Alarm::new(spec.on_alert.clone(), run, &folder.path);
    let mut watch = Watch::new(run, soak, so_far, folder.path.clone(), alarm, observer);
    let finished = conclude(folder, sweep.run(&mut watch).err())?;
    watch.finish(&finished);
    Ok(finished)
}

pub(crate) fn conclude(folder: &RunFolder, fault: Option<Error>) -> Result<RunOutcome> {
    // From the files, not from memory: these are the figures that anyone else will get.
    let curve = Curve::from(StoredRun::open(&folder.path)?.analysis()?);
    // Only a failed write can have left a line torn.
    let sealed = fault.as_ref().map_or(Ok(()), |_| folder.mend()).and_then(|()| seal(folder, &curve));
    let summary = curve.joined;
    Ok(match sealed {
        Ok(archive) => RunOutcome {
            path: archive.path.clone().into(),
            summary: Summary { archive: Some(archive), ..summary },
            fault,
        },
        Err(error) => {
            let (error, kept) = (fault.unwrap_or(error), shell_quoted(&folder.path.to_string_lossy()));
            let message = format!(
                "{error}. What was measured is kept: `bench-serving report` reads it, and `bench-serving run --resume {kept}` finishes it"
            );
            RunOutcome { summary, path: folder.path.clone(), fault: Some(Error::System(message)) }
        }
    })
}

fn seal(folder: &RunFolder, curve: &Curve) -> Result<ArchiveId> {
    for (name, contents) in render::derived_files(curve) {
        folder.write(name, contents.as_bytes())?;
    }
    archive::seal(folder)
}
