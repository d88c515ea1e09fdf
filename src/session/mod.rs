//! A run from start to end: meet the server, measure every point, seal the result.

mod describe;
mod resume;
mod setup;
mod sweep;

use std::path::{Path, PathBuf};

use self::resume::{Resumption, Sitting};
use self::setup::Setup;
use self::sweep::Sweep;
use crate::analysis::{ArchiveId, Curve, Summary};
use crate::archive::{self, RunFolder, Stored};
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::plan::Job;
use crate::progress::Observer;
use crate::report;
use crate::report::preview::Preview;
use crate::text::shell_quoted;

const DEFAULT_OUT: &str = "results";

/// A run that measured something, however it ended.
pub(crate) struct Finished {
    pub summary: Summary,
    /// Its archive, or its folder if it could not be sealed.
    pub path: PathBuf,
    /// Why it could not finish or be sealed, if so.
    pub fault: Option<Error>,
}

/// Shows what would be sent, and generates nothing.
pub(crate) fn preview(mut job: Job, observer: &mut dyn Observer) -> Result<Preview> {
    let resumption = job.options.resume.clone().map(|path| Resumption::open(&path, &mut job)).transpose()?;
    let mut preview = Setup::new(job, observer)?.preview();
    if let Some(resumption) = resumption {
        preview.run.plan.points = resumption.left;
    }
    Ok(preview)
}

pub(crate) fn out_folder(out: Option<&Path>) -> &Path {
    out.unwrap_or(Path::new(DEFAULT_OUT))
}

pub(crate) fn run(job: Job, interrupt: &Interrupt, observer: &mut dyn Observer) -> Result<Finished> {
    if let Some(path) = job.options.resume.clone() {
        return resume(&path, job, interrupt, observer);
    }
    let out = out_folder(job.options.out.as_deref()).to_owned();
    RunFolder::check_parent(&out)?;
    let setup = Setup::new(job, observer)?;
    observer.run_started(&setup.run);
    let folder = RunFolder::create(&out, &setup.run)?;
    let sitting = Sitting::first(&setup.run);
    let fault = Sweep { setup, sitting, folder: &folder, interrupt }.run(observer).err();
    conclude(&folder, fault)
}

fn resume(path: &Path, mut job: Job, interrupt: &Interrupt, observer: &mut dyn Observer) -> Result<Finished> {
    let resumption = Resumption::open(path, &mut job)?;
    let (planned, left) = (job.plan.points.len(), resumption.left.len());
    observer.note(&format!("Resuming: {} of {planned} points are finished.", planned - left));
    if left == 0 && resumption.is_sealed() {
        return Ok(Finished { summary: resumption.stored.summary()?, path: path.to_owned(), fault: None });
    }
    let out = resumption.out(job.options.out.as_deref()).to_owned();
    RunFolder::check_parent(&out)?;
    if left == 0 {
        return conclude(&resumption.into_folder(&out)?, None);
    }
    if resumption.stored.run.settings.contains_key("server-pid") && job.options.server_pid.is_empty() {
        observer.note("The server's memory is not sampled, since its process may have changed: give --server-pid again.");
    }
    let setup = Setup::new(job, observer)?;
    let sitting = resumption.sitting(&setup.run)?;
    observer.run_started(&setup.run);
    let folder = resumption.into_folder(&out)?;
    let fault = Sweep { setup, sitting, folder: &folder, interrupt }.run(observer).err();
    conclude(&folder, fault)
}

fn conclude(folder: &RunFolder, fault: Option<Error>) -> Result<Finished> {
    // From the files, not from memory: these are the figures that anyone else will get.
    let curve = Curve::from(Stored::open(&folder.path)?.analysis()?);
    // Only a failed write can have left a line torn.
    let sealed = fault.as_ref().map_or(Ok(()), |_| folder.mend()).and_then(|()| seal(folder, &curve));
    let summary = curve.joined;
    Ok(match sealed {
        Ok(archive) => Finished {
            path: archive.path.clone().into(),
            summary: Summary { archive: Some(archive), ..summary },
            fault,
        },
        Err(error) => {
            let (error, kept) = (fault.unwrap_or(error), shell_quoted(&folder.path.to_string_lossy()));
            let message = format!(
                "{error}. What was measured is kept: `bench-serving report` reads it, and `bench-serving run --resume {kept}` finishes it"
            );
            Finished { summary, path: folder.path.clone(), fault: Some(Error::System(message)) }
        }
    })
}

fn seal(folder: &RunFolder, curve: &Curve) -> Result<ArchiveId> {
    for (name, contents) in report::derived_files(curve) {
        folder.write(name, contents.as_bytes())?;
    }
    archive::seal(folder)
}
