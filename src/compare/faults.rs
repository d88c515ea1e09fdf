//! Whether failures, Harmony errors or suspect replies became more common.
//!
//! If they did not, each of them fell on the second side with the chance of that side's share of its
//! point's requests. The binomial tail of that is exact for rare faults, and cautious for common ones.

use statrs::function::beta::beta_reg;

use super::PointKey;
use super::pairing::Pair;
use super::run::Measurement;

/// For each kind, over all points; and again shared among the single points.
const CLEARLY_WORSE: f64 = 0.002;
const PERHAPS_WORSE: f64 = 0.025;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Failure,
    Harmony,
    Suspect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trend {
    NoWorse,
    /// New, or more common, and yet too few to rule out chance.
    Unclear,
    Worse,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub faults: f64,
    pub requests: f64,
}

pub(super) struct FaultChange {
    pub trend: Trend,
    /// The one point that is worse, where the whole is not clearly so.
    pub at: Option<PointKey>,
    pub counts: [Count; 2],
}

impl Fault {
    pub const ALL: [Self; 3] = [Self::Failure, Self::Harmony, Self::Suspect];

    fn count(self, one: &Measurement) -> Option<Count> {
        let ended = one.ok.saturating_add(one.failed.unwrap_or(0));
        let (faults, requests) = match self {
            Self::Failure => (one.failed?, ended),
            Self::Harmony => (one.harmony?, ended),
            Self::Suspect => (one.suspect?, one.ok),
        };
        Some(Count { faults: faults as f64, requests: requests as f64 })
    }

    fn total<'a>(self, all: impl Iterator<Item = &'a Measurement>) -> Count {
        sum(all.filter_map(|one| self.count(one)))
    }

    /// `The candidate has 3 failures in 40 requests, and the baseline 0 in 40`.
    pub fn sentence(self, change: &FaultChange, [first, second]: [&str; 2]) -> String {
        let (noun, among) = match self {
            Self::Failure => ("failure", "requests"),
            Self::Harmony => ("Harmony error", "requests"),
            Self::Suspect => ("suspect", "replies"),
        };
        let [before, after] = change.counts;
        let place = change.at.map(|key| format!(" at {key}")).unwrap_or_default();
        let faults = crate::base::text::counted(after.faults as u64, noun);
        format!(
            "{second} has {faults} in {} {among}{place}, and {first} {} in {}",
            after.requests, before.faults, before.requests
        )
    }
}

fn sum(counts: impl Iterator<Item = Count>) -> Count {
    counts.fold(Count::default(), |a, b| Count {
        faults: a.faults + b.faults,
        requests: a.requests + b.requests,
    })
}

/// Absent if no point has a count on both sides.
pub(super) fn change(fault: Fault, pairs: &[Pair<'_>]) -> Option<FaultChange> {
    let of_pair = |pair: &Pair<'_>| (pair.key, [0, 1].map(|side| fault.total(pair.measurements(side))));
    let (keys, points): (Vec<PointKey>, Vec<[Count; 2]>) =
        pairs.iter().map(of_pair).filter(|(_, sides)| sides.iter().all(|side| side.requests > 0.0)).unzip();
    if points.is_empty() {
        return None;
    }
    let burst = burst_size(fault, pairs);
    let counts = [0, 1].map(|side| sum(points.iter().map(|sides| sides[side])));
    let overall = chance(&points, burst);
    if overall < CLEARLY_WORSE {
        return Some(FaultChange { trend: Trend::Worse, at: None, counts });
    }
    let is_worse = |point: &[Count; 2]| chance(&[*point], burst) < CLEARLY_WORSE / points.len() as f64;
    if let Some(index) = points.iter().position(is_worse) {
        return Some(FaultChange { trend: Trend::Worse, at: Some(keys[index]), counts: points[index] });
    }
    let is_new = counts[0].faults == 0.0 && counts[1].faults > 0.0;
    let trend = if is_new || overall < PERHAPS_WORSE { Trend::Unclear } else { Trend::NoWorse };
    Some(FaultChange { trend, at: None, counts })
}

/// That the second side has as many of the faults as it does, or more, by luck alone.
fn chance(points: &[[Count; 2]], burst: f64) -> f64 {
    let [before, after] = [0, 1].map(|side| points.iter().map(|sides| sides[side].faults).sum::<f64>());
    if after == 0.0 {
        return 1.0;
    }
    let due = |[a, b]: &[Count; 2]| (a.faults + b.faults) * b.requests / (a.requests + b.requests);
    let share = points.iter().map(due).sum::<f64>() / (before + after);
    beta_reg(after / burst, before / burst + 1.0, share.min(1.0))
}

/// How many faults come as one, by how much more the first side's runs or repeats differ than
/// independent faults would make them (Pearson's dispersion). The second side's own bursts are no excuse.
fn burst_size(fault: Fault, pairs: &[Pair<'_>]) -> f64 {
    let (mut squares, mut freedom) = (0.0, 0.0);
    for pair in pairs {
        let mut parts: Vec<Count> = match pair.sides[0].as_slice() {
            [repeats] => repeats.iter().filter_map(|one| fault.count(one)).collect(),
            runs => runs.iter().map(|run| fault.total(run.iter().copied())).collect(),
        };
        parts.retain(|part| part.requests > 0.0);
        let whole = sum(parts.iter().copied());
        let rate = whole.faults / whole.requests;
        if rate > 0.0 && rate < 1.0 {
            let square = |part: &Count| {
                (part.faults - rate * part.requests).powi(2) / (rate * (1.0 - rate) * part.requests)
            };
            squares += parts.iter().map(square).sum::<f64>();
            freedom += parts.len() as f64 - 1.0;
        }
    }
    if freedom > 0.0 { (squares / freedom).max(1.0) } else { 1.0 }
}
