//! `run`.

use super::display::Display;
use super::exit::Exit;
use super::{console, signals};
use crate::analysis::Summary;
use crate::error::Result;
use crate::plan::{Job, RunOptions};
use crate::report::{self, Format, phrases, preview};
use crate::session::{self, Finished};

pub(super) fn run(options: RunOptions) -> Result<Exit> {
    let format = options.format.unwrap_or_default();
    let job = Job::new(options)?;
    if job.options.dry_run {
        let mut display = Display::start()?;
        let preview = session::preview(job, &mut display);
        display.finish();
        console::print(&preview::render(&preview?, format))?;
        return Ok(Exit::Done);
    }
    measure(job, |summary| {
        // A row has no room for sentences, nor for the hash of the archive that holds it.
        if format == Format::Csv {
            say_remarks(summary);
        }
        console::print(&report::render(summary, format))
    })
}

/// Runs the job, has `present` show the result, and decides the exit code.
pub(super) fn measure(job: Job, present: impl FnOnce(&Summary) -> Result<()>) -> Result<Exit> {
    let mut display = Display::start()?;
    let interrupt = signals::watch(display.measuring.clone())?;
    let finished = session::run(job, &interrupt, &mut display);
    display.finish();
    let Finished { summary, fault } = finished?;
    console::say_block("\n");
    let presented = present(&summary);

    let exit = match fault.or(presented.err()) {
        Some(error) => Exit::after_saying(&error),
        None if summary.points.iter().all(|point| point.requests.ok == 0) && !interrupt.is_raised() => {
            console::say("error: no request succeeded");
            Exit::Negative
        }
        None => Exit::Done,
    };
    Ok(interrupt.signal().map_or(exit, Exit::from))
}

/// What an output without sentences leaves out.
pub(super) fn say_remarks(summary: &Summary) {
    phrases::caveats(summary).iter().for_each(|caveat| console::say(caveat));
    console::say_block(&report::findings_text(&summary.findings));
    if let Some(archive) = &summary.archive {
        console::say(&format!("Archive  {}", archive.path));
        console::say(&format!("SHA-256  {}", archive.sha256));
    }
}
