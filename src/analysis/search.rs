//! Finds the highest load that meets the SLOs: double, bisect, then measure both sides of the edge again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::PointSummary;
use crate::plan::SearchPlan;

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
    Probe { concurrency: u32, repeat: u32 },
    Done(Option<Capacity>),
}

/// What a load's measurements say about the side of the edge that it lies on.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Below,
    Above,
    Disputed,
}

/// The measurements at one load, each with whether it was too much.
struct Load<'a>(Vec<(&'a PointSummary, bool)>);

impl Load<'_> {
    /// A pass that does not repeat is a miss. A miss that does not repeat may have been a hiccup, and a third decides.
    fn side(&self) -> Side {
        match self.0[..] {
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
    let probe = |concurrency: u32| Step::Probe {
        concurrency,
        repeat: 1 + loads.get(&concurrency).map_or(0, |load| load.0.len() as u32),
    };
    if let Some((&disputed, _)) = loads.iter().find(|(_, load)| load.side() == Side::Disputed) {
        return probe(disputed);
    }
    let above = loads.iter().find(|(_, load)| load.side() == Side::Above);
    let below = loads.iter().rfind(|(at, _)| above.is_none_or(|(limit, _)| *at < limit));
    match (below, above) {
        (None, None) => probe(range.lowest),
        (Some((&low, _)), None) if low < range.highest => probe(low.saturating_mul(2).min(range.highest)),
        (Some((&low, _)), Some((&high, _))) if high - low > 1 => probe(low + (high - low) / 2),
        _ => match [above, below].into_iter().flatten().find(|(_, load)| load.0.len() < 2) {
            Some((&unconfirmed, _)) => probe(unconfirmed),
            None => Step::Done(below.and_then(|(&at, load)| capacity(at, load, above.map(|(_, load)| load)))),
        },
    }
}

/// Too little throughput calls for more load, unless less load had enough.
fn by_load(measured: &[PointSummary]) -> BTreeMap<u32, Load<'_>> {
    let finished = || measured.iter().filter(|point| point.stop_reason.is_complete());
    let lowest_met = finished().filter(|point| is_met(point)).filter_map(|point| point.concurrency).min();
    let mut loads = BTreeMap::new();
    for (point, at) in finished().filter_map(|point| Some((point, point.concurrency?))) {
        let is_overloaded = point.slo.as_ref().is_none_or(|slo| slo.is_overloaded());
        let is_too_much = is_overloaded || (!is_met(point) && lowest_met.is_some_and(|lowest| lowest < at));
        loads.entry(at).or_insert(Load(Vec::new())).0.push((point, is_too_much));
    }
    loads
}

fn capacity(concurrency: u32, load: &Load<'_>, above: Option<&Load<'_>>) -> Option<Capacity> {
    let met_by: Vec<String> =
        load.0.iter().filter(|(point, _)| is_met(point)).map(|(point, _)| point.id.clone()).collect();
    let missed_by = above.and_then(|load| load.0.last()).map(|(point, _)| point.id.clone());
    (met_by.len() >= 2).then_some(Capacity { concurrency: Some(concurrency), rate: None, met_by, missed_by })
}
