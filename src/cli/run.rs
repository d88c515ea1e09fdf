//! `run`, `search`, `soak` and `accuracy`.

use super::display::Display;
use super::exit::Exit;
use super::{console, signals};
use crate::analysis::{AccuracyVerdict, SoakVerdict, Summary};
use crate::archive::StoredRun;
use crate::base::error::Result;
use crate::base::text::shell_quoted;
use crate::flags::RunOptions;
use crate::model::plan::GoalKind;
use crate::render::{self, RunFormat, preview};
use crate::session::{self, RunOutcome, RunSpec};

pub(super) fn run(options: RunOptions) -> Result<Exit> {
    let format = options.format.unwrap_or_default();
    let job = crate::flags::resolve(options)?;
    if job.dry_run {
        let mut display = Display::start()?;
        let preview = session::preview(job, &mut display);
        display.finish();
        console::print(&preview::render(&preview?, format.nearest()))?;
        return Ok(Exit::Done);
    }
    measure(job, |finished| present(finished, format))
}

pub(super) fn present(RunOutcome { summary, path, .. }: &RunOutcome, format: RunFormat) -> Result<()> {
    match format {
        RunFormat::Table | RunFormat::Markdown | RunFormat::Json => {
            console::print(&render::render(summary, format.nearest()))?
        }
        _ => super::report::show(&[StoredRun::open(path)?], format)?,
    }
    let path = shell_quoted(&path.to_string_lossy());
    if summary.run.plan.shard.is_some() {
        return Ok(());
    } else if summary.partial && summary.archive.is_some() && summary.run.shards.is_empty() {
        console::say(&format!(
            "To finish it: bench-serving {} --resume {path}",
            summary.run.plan.goal.kind().command()
        ));
    } else if format == RunFormat::Table {
        console::say(&format!("For charts: bench-serving report {path} --format html > report.html"));
    }
    Ok(())
}

/// Runs the job, has `present` show the result, and decides the exit code.
pub(super) fn measure(job: RunSpec, present: impl FnOnce(&RunOutcome) -> Result<()>) -> Result<Exit> {
    let mut display = Display::start()?;
    let interrupt = signals::watch(display.measuring.clone())?;
    let finished = session::run(job, &interrupt, &mut display);
    display.finish();
    let finished = finished?;
    console::say_block("\n");
    let presented = present(&finished);

    let RunOutcome { summary, fault, .. } = finished;
    let exit = match fault.or(presented.err()) {
        Some(error) => Exit::after_saying(&error),
        None if interrupt.is_raised() => verdict(&summary),
        None => nothing_succeeded(&summary).unwrap_or_else(|| verdict(&summary)),
    };
    Ok(interrupt.signal().map_or(exit, Exit::from))
}

/// Says so, if it is so. A shard may rightly have been dealt no request at all.
pub(super) fn nothing_succeeded(summary: &Summary) -> Option<Exit> {
    let points = || summary.points.iter().map(|point| point.requests);
    let was_idle =
        summary.run.plan.shard.is_some() && !summary.partial && points().all(|requests| requests.sent == 0);
    (points().all(|requests| requests.ok == 0) && !was_idle).then(|| {
        console::say("error: no request succeeded");
        Exit::Negative
    })
}

/// A sweep only marks its SLOs, since it is meant to go past them.
fn verdict(summary: &Summary) -> Exit {
    match (summary.run.plan.goal.kind(), summary.soak.as_ref().map(|soak| soak.verdict)) {
        (GoalKind::Sweep, _) | (GoalKind::Soak, Some(SoakVerdict::Pass)) => Exit::Done,
        (GoalKind::Search, _) if summary.capacity.is_some() => Exit::Done,
        (GoalKind::Search, _) if !summary.partial => Exit::Negative,
        (GoalKind::Soak, Some(SoakVerdict::Fail)) => Exit::Negative,
        (GoalKind::Accuracy, _) => match render::verdict::of_accuracy(summary).map(|(worst, _)| worst) {
            Some(AccuracyVerdict::Fail) => Exit::Negative,
            Some(AccuracyVerdict::Undecided) => Exit::NoVerdict,
            _ if summary.partial
                || summary
                    .points
                    .iter()
                    .any(|point| point.accuracy.as_ref().is_none_or(|all| all.marks.percent.is_none())) =>
            {
                Exit::NoVerdict
            }
            _ => Exit::Done,
        },
        _ => Exit::NoVerdict,
    }
}
