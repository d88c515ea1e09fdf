//! The exit code that a run's summary stands for.

use super::exit::Exit;
use crate::analysis::{AccuracyVerdict, PointSummary, SoakVerdict, Summary};
use crate::base::error::Error;
use crate::base::interrupt::Interrupt;
use crate::model::plan::GoalKind;
use crate::render;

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
