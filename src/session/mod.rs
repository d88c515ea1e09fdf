//! A run from start to end: meet the server, measure every point, seal the result.

mod setup;
mod sweep;

use std::path::Path;

use self::setup::Setup;
use self::sweep::Sweep;
use crate::analysis::Summary;
use crate::archive::{self, RunFolder, Stored};
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::plan::Job;
use crate::progress::Observer;
use crate::report::preview::Preview;
use crate::report::{self, Format};

const DEFAULT_OUT: &str = "results";

/// A run that measured something, however it ended.
pub(crate) struct Finished {
    pub summary: Summary,
    /// Why it could not finish or be sealed, if so.
    pub fault: Option<Error>,
}

/// Shows what would be sent, and generates nothing.
pub(crate) fn preview(job: Job, observer: &mut dyn Observer) -> Result<Preview> {
    Ok(Setup::new(job, observer)?.preview())
}

pub(crate) fn out_folder(out: Option<&Path>) -> &Path {
    out.unwrap_or(Path::new(DEFAULT_OUT))
}

pub(crate) fn run(job: Job, interrupt: &Interrupt, observer: &mut dyn Observer) -> Result<Finished> {
    let out = out_folder(job.options.out.as_deref()).to_owned();
    RunFolder::check_parent(&out)?;
    let setup = Setup::new(job, observer)?;
    observer.run_started(&setup.run);
    let folder = RunFolder::create(&out, &setup.run)?;
    let fault = Sweep { setup: &setup, folder: &folder, interrupt }.run(observer).err();
    drop(setup);

    // From the files, not from memory: these are the figures that anyone else will get.
    let curve = crate::analysis::Curve::from(Stored::open(&folder.path)?.analysis()?);
    let mut summary = curve.joined.clone();
    match seal(&folder, curve) {
        Ok(archive) => {
            summary.archive = Some(archive);
            Ok(Finished { summary, fault })
        }
        Err(error) => {
            let kept = folder.path.display();
            let message = format!(
                "{}. What was measured is in {kept}: `bench-serving report` reads it",
                fault.unwrap_or(error)
            );
            Ok(Finished { summary, fault: Some(Error::System(message)) })
        }
    }
}

fn seal(folder: &RunFolder, curve: crate::analysis::Curve) -> Result<crate::ArchiveId> {
    let summary = &curve.joined;
    folder.write(archive::SUMMARY_JSON, report::render(summary, Format::Json).as_bytes())?;
    folder.write(archive::SUMMARY_CSV, report::render(summary, Format::Csv).as_bytes())?;
    folder.write(archive::REPORT, report::html(&[curve]).as_bytes())?;
    archive::seal(folder)
}
