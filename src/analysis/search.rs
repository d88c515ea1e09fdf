//! Finds the highest load that meets the SLOs: double, bisect, then measure both sides of the edge again.

use serde::{Deserialize, Serialize};

use super::PointSummary;
use crate::model::plan::{Load, SearchPlan};

/// The edge among rates is found to within this share.
const RATE_PRECISION: f64 = 0.05;

/// The highest load that met the SLOs, twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Capacity {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    /// The ids of the points that met the SLOs there.
    pub met_by: Vec<String>,
    /// A point just above it that missed them. Absent if the top of the range was met, so that more may be.
    pub missed_by: Option<String>,
}

pub(super) enum Step {
    Probe { load: Load, repeat: u32 },
    Done(Option<Capacity>),
}

/// What a load's measurements say about the side of the edge that it lies on.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Below,
    Above,
    Disputed,
}

struct Tried<'a> {
    at: f64,
    /// The measurements at that load, each with whether it was too much.
    trials: Vec<(&'a PointSummary, bool)>,
}

impl Tried<'_> {
    /// A pass that does not repeat is a miss. A miss that does not repeat may have been a hiccup, and a third decides.
    fn side(&self) -> Side {
        match self.trials[..] {
            [(_, true), (_, false)] => Side::Disputed,
            [.., (_, true)] => Side::Above,
            _ => Side::Below,
        }
    }
}

fn is_met(point: &PointSummary) -> bool {
    point.slo.as_ref().is_some_and(|slo| slo.met)
}

pub(super) fn step(range: SearchPlan, measured: &[PointSummary]) -> Step {
    let loads = by_load(measured);
    let probe = |at: f64| {
        let earlier = loads.iter().find(|load| load.at == at).map_or(0, |load| load.trials.len() as u32);
        Step::Probe { load: range.load(at), repeat: 1 + earlier }
    };
    if let Some(disputed) = loads.iter().find(|load| load.side() == Side::Disputed) {
        return probe(disputed.at);
    }
    let edge = loads.iter().position(|load| load.side() == Side::Above).unwrap_or(loads.len());
    let (below, above) = (loads[..edge].last(), loads.get(edge));
    let untried = match (below, above) {
        (None, None) => Some(range.lowest),
        (Some(low), None) => (low.at < range.highest).then(|| (2.0 * low.at).min(range.highest)),
        (Some(low), Some(high)) => between(low.at, high.at, range.by_rate),
        (None, Some(_)) => None,
    };
    let unconfirmed =
        || [above, below].into_iter().flatten().find(|load| load.trials.len() < 2).map(|load| load.at);
    untried
        .or_else(unconfirmed)
        .map_or_else(|| Step::Done(below.and_then(|load| capacity(load, above))), probe)
}

/// Absent once the edge is as sharp as it gets.
fn between(low: f64, high: f64, by_rate: bool) -> Option<f64> {
    let middle = (low + high) / 2.0;
    // A rate keeps three digits, to be fit for a table.
    let rounded = if by_rate { format!("{middle:.2e}").parse().ok()? } else { middle.floor() };
    (rounded > low && (!by_rate || high > low * (1.0 + RATE_PRECISION))).then_some(rounded)
}

/// By rising load. Too little throughput calls for more load, unless less load had enough.
fn by_load(measured: &[PointSummary]) -> Vec<Tried<'_>> {
    let mut finished: Vec<&PointSummary> =
        measured.iter().filter(|point| point.stop_reason.is_complete()).collect();
    finished.sort_by(|a, b| a.load().order(b.load()));
    let lowest_met = finished.iter().find(|point| is_met(point)).map(|point| point.load());
    let is_too_much = |point: &PointSummary| {
        let is_overloaded = point.slo.as_ref().is_none_or(|slo| slo.is_overloaded());
        is_overloaded || (!is_met(point) && lowest_met.is_some_and(|lowest| lowest < point.load()))
    };
    let alike = finished.chunk_by(|a, b| a.load() == b.load());
    alike
        .map(|points| Tried {
            at: points[0].load().value(),
            trials: points.iter().map(|&point| (point, is_too_much(point))).collect(),
        })
        .collect()
}

fn capacity(load: &Tried<'_>, above: Option<&Tried<'_>>) -> Option<Capacity> {
    let met: Vec<&PointSummary> =
        load.trials.iter().map(|(point, _)| *point).filter(|point| is_met(point)).collect();
    let missed_by = above.and_then(|load| load.trials.last()).map(|(point, _)| point.id.clone());
    let (confirmed, met_by) = (met.get(1)?, met.iter().map(|point| point.id.clone()).collect());
    Some(Capacity { concurrency: confirmed.users(), rate: confirmed.rate, met_by, missed_by })
}
