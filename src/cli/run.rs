//! `run`, `search`, `soak` and `accuracy`.

use std::sync::atomic::Ordering::SeqCst;

use super::display::ProgressDisplay;
use super::exit::Exit;
use super::output::{self, Results, View};
use super::{console, launch_per_load, signals};
use crate::analysis::{AccuracyVerdict, PointSummary, SoakVerdict, Summary};
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::base::text::shell_quoted;
use crate::flags::{self, RunOptions};
use crate::model::plan::GoalKind;
use crate::model::settings::{as_flags, commands_in};
use crate::render::{self, RunFormat};
use crate::session::{self, RunOutcome, RunSpec};

pub(super) fn run(options: RunOptions) -> Result<Exit> {
    let format = options.format.unwrap_or_default();
    let concurrencies = flags::launched_concurrencies(&options);
    if concurrencies.len() > 1 && !options.dry_run {
        return launch_per_load::run(&options, &concurrencies);
    }
    let spec = flags::resolve(options)?;
    if spec.dry_run {
        let mut display = ProgressDisplay::start()?;
        let preview = session::preview(spec, &mut display);
        display.finish();
        console::print(&render::render(&preview?, format.nearest()))?;
        return Ok(Exit::Done);
    }
    measure(spec, |outcome| present(outcome, format))
}

/// Shows the result, and the command that the user may want next.
pub(super) fn present(outcome: &RunOutcome, format: RunFormat) -> Result<()> {
    let summary = &outcome.summary;
    output::show(Results::Finished(outcome), &View::of(format, &summary.run))?;
    if summary.run.plan.shard.is_some() {
        return Ok(());
    }
    let path = shell_quoted(&outcome.path.to_string_lossy());
    if summary.partial && summary.archive.is_some() && summary.run.shards.is_empty() {
        let command = summary.run.plan.goal.kind().command();
        let run_code = if summary.run.settings.contains_key("run-code") { " --run-code" } else { "" };
        let commands = as_flags(&commands_in(&summary.run.settings));
        console::say(
            format!("To finish it: bench-serving {command}{run_code} --resume {path} {commands}").trim_end(),
        );
    } else if format == RunFormat::Table {
        console::say(&format!("For charts: bench-serving report {path} --format html > report.html"));
    } else if summary.run.is_anonymous() {
        console::say(&format!("The archive is {path}. Its records keep the hosts, addresses and paths."));
    }
    Ok(())
}

/// Makes the run, has `present` show the result, and decides the exit code.
pub(super) fn measure(spec: RunSpec, present: impl FnOnce(&RunOutcome) -> Result<()>) -> Result<Exit> {
    let mut display = ProgressDisplay::start()?;
    let interrupt = signals::watch(display.measuring.clone())?;
    // A signal then lets the server be stopped before this process ends.
    display.measuring.store(spec.launch.is_some(), SeqCst);
    let outcome = session::run(spec, &interrupt, &mut display);
    display.finish();
    let outcome = match (outcome, interrupt.signal()) {
        (Err(_), Some(signal)) => return Ok(signal.into()),
        (outcome, _) => outcome?,
    };
    console::say_block("\n");
    let presented = present(&outcome);
    Ok(exit_of(&outcome.summary, outcome.error.or(presented.err()), &interrupt))
}

/// Also reports the error.
pub(super) fn exit_of(summary: &Summary, error: Option<Error>, interrupt: &Interrupt) -> Exit {
    let exit = if let Some(error) = error {
        Exit::report_error(&error)
    } else if !interrupt.is_raised() && nothing_succeeded(summary) {
        Exit::report_no_success()
    } else {
        exit_by_goal(summary)
    };
    interrupt.signal().map_or(exit, Exit::from)
}

/// False for a shard that was dealt no request at all, which is no failure.
pub(super) fn nothing_succeeded(summary: &Summary) -> bool {
    let sent_nothing = summary.points.iter().all(|point| point.requests.sent == 0);
    let is_idle_shard = summary.run.plan.shard.is_some() && !summary.partial && sent_nothing;
    !is_idle_shard && summary.points.iter().all(|point| point.requests.ok == 0)
}

fn exit_by_goal(summary: &Summary) -> Exit {
    match summary.run.plan.goal.kind() {
        // A sweep is meant to go past its SLOs, so missing one is no failure.
        GoalKind::Sweep => Exit::Done,
        GoalKind::Search => search_exit(summary),
        GoalKind::Soak => soak_exit(summary),
        GoalKind::Accuracy => accuracy_exit(summary),
    }
}

fn search_exit(summary: &Summary) -> Exit {
    if summary.undecided_at_capacity().is_some() {
        Exit::NoVerdict
    } else if summary.capacity.is_some() {
        Exit::Done
    } else if summary.partial || summary.unclear_probe().is_some() {
        Exit::NoVerdict
    } else {
        Exit::Negative
    }
}

fn soak_exit(summary: &Summary) -> Exit {
    match summary.soak.as_ref().map(|soak| soak.verdict) {
        Some(SoakVerdict::Pass) => Exit::Done,
        Some(SoakVerdict::Fail) => Exit::Negative,
        Some(SoakVerdict::Undecided) | None => Exit::NoVerdict,
    }
}

fn accuracy_exit(summary: &Summary) -> Exit {
    let has_score = |point: &PointSummary| {
        point.accuracy.as_ref().is_some_and(|accuracy| accuracy.marks.percent.is_some())
    };
    let is_complete = !summary.partial && summary.points.iter().all(has_score);
    // Without --reference there is no verdict to reach, and a score at every load is all that was asked for.
    match render::verdict::of_accuracy(summary).map(|(worst, _)| worst) {
        Some(AccuracyVerdict::Fail) => Exit::Negative,
        Some(AccuracyVerdict::Pass) | None if is_complete => Exit::Done,
        Some(AccuracyVerdict::Pass | AccuracyVerdict::Undecided) | None => Exit::NoVerdict,
    }
}
