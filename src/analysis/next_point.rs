//! Which point comes next, as a function of those measured so far.
//!
//! A live run follows it, a resumed one picks it up, and a run is partial if it has a next point.

use std::collections::HashSet;

use super::PointSummary;
use super::search::{self, Step};
use crate::model::plan::{Load, Plan, Point};

pub(crate) enum Next<'a> {
    Planned(&'a Point),
    /// Of a search. `repeat` counts the measurements at that load.
    Probe {
        load: Load,
        repeat: u32,
    },
}

pub(crate) fn next<'a>(plan: &'a Plan, measured: &[PointSummary]) -> Option<Next<'a>> {
    match plan.goal.search().map(|range| search::step(range, measured)) {
        Some(Step::Probe { load, repeat }) => Some(Next::Probe { load, repeat }),
        Some(Step::Done(_)) => None,
        None => left(plan, measured).next().map(Next::Planned),
    }
}

/// The planned points that have not finished, and are still worth measuring.
pub(crate) fn left<'a>(plan: &'a Plan, measured: &[PointSummary]) -> impl Iterator<Item = &'a Point> {
    let finished = || measured.iter().filter(|point| point.stop_reason.is_complete());
    let done: HashSet<&str> = finished().map(|point| point.id.as_str()).collect();
    let is_overloaded = |point: &&PointSummary| {
        plan.stop_on_miss && point.slo.as_ref().is_some_and(|slo| slo.is_overloaded())
    };
    let overloaded: Vec<&PointSummary> = finished().filter(is_overloaded).collect();
    plan.points.iter().filter(move |point| {
        let is_beyond = |missed: &&PointSummary| {
            (missed.workload, missed.repeat) == (point.workload, point.repeat) && missed.load() < point.load
        };
        !done.contains(point.id.as_str()) && !overloaded.iter().any(is_beyond)
    })
}
