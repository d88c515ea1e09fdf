//! How much more measuring would give the gate a verdict.

use serde::Serialize;
use statrs::distribution::{ChiSquared, ContinuousCDF, Normal};

use super::gate::{FALSE_FAILS, FALSE_PASSES};
use super::noise::{Noise, SideNoise, mean};
use super::{Figure, NoiseSource};

/// The chance of a verdict that the advice aims for.
const AIM: f64 = 0.9;
/// The noise is itself an estimate, so the advice plans for a size that it is under this often.
const CAUTION: f64 = 0.8;
const AMOUNTS: [u32; 19] = [2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100, 200];
/// Enough to see the noise where nothing shows it yet.
const FIRST_REPEATS: u32 = 5;

/// A figure at a point. Losses are logs.
#[derive(Clone, Copy)]
pub(super) struct Doubt {
    pub figure: Figure,
    pub loss: f64,
    pub allowed: f64,
    pub noise: Option<Noise>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Settle {
    /// Absent if no likely amount would do.
    pub count: Option<u32>,
    pub of: Effort,
    /// Whether it counts on the changes that were seen being real, and not on an unchanged build.
    pub assumes_change: bool,
    /// Whether the noise between repeats is not known yet, so that more may be needed.
    pub is_lower_bound: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effort {
    RepeatsEachSide,
    CandidateRepeats,
    CandidateRuns,
    RunsEachSide,
}

#[derive(Clone, Copy)]
struct Prospect {
    loss: f64,
    allowed: f64,
    noise: Noise,
}

pub(super) fn advise(doubts: &[Doubt]) -> Settle {
    let seen = |doubt: &Doubt| {
        Some((doubt.figure, Prospect { loss: doubt.loss, allowed: doubt.allowed, noise: doubt.noise? }))
    };
    let Some(seen) = doubts.iter().map(seen).collect::<Option<Vec<_>>>() else {
        let count = Some(FIRST_REPEATS);
        return Settle { count, of: Effort::RepeatsEachSide, assumes_change: false, is_lower_bound: true };
    };
    let prospects: Vec<Prospect> = seen
        .iter()
        .map(|(figure, one)| Prospect {
            loss: likely_loss(*figure, one, &seen),
            noise: cautious(one.noise),
            ..*one
        })
        .collect();
    let has = |source: NoiseSource| prospects.iter().any(|one| one.noise.source == source);
    // Past nights cannot be measured again, so whatever the candidate can do alone comes first.
    let efforts: &[(Effort, u32)] = match has(NoiseSource::Runs) {
        true => &[(Effort::CandidateRepeats, 30), (Effort::CandidateRuns, 10), (Effort::RunsEachSide, 100)],
        false => &[(Effort::RepeatsEachSide, 200)],
    };
    let mut plans = efforts.iter().flat_map(|&(effort, most)| {
        AMOUNTS.into_iter().filter(move |&count| count <= most).map(move |count| (effort, count))
    });
    let enough = plans.find(|&(effort, count)| would_settle(&prospects, effort, count.into()));
    Settle {
        count: enough.map(|(_, count)| count),
        of: enough.map_or(efforts[efforts.len() - 1].0, |(effort, _)| effort),
        assumes_change: prospects.iter().any(|one| one.loss != 0.0),
        is_lower_bound: has(NoiseSource::WithinRun),
    }
}

/// The worst of many noisy figures is mostly bad luck, which will not come again. So a loss counts
/// only if it is beyond noise by itself, or if the figure has one over all its points.
fn likely_loss(figure: Figure, one: &Prospect, all: &[(Figure, Prospect)]) -> f64 {
    if one.loss.abs() > one.noise.margin(FALSE_FAILS / all.len() as f64) {
        return one.loss;
    }
    let points = || all.iter().filter(|(other, _)| *other == figure).map(|(_, point)| point);
    let overall = mean(points().map(|point| point.loss));
    // A run's luck is shared by its points, and so does not average out over them.
    let independent = if one.noise.source == NoiseSource::Runs { 1.0 } else { points().count() as f64 };
    let margin = mean(points().map(|point| point.noise.margin(FALSE_FAILS))) / independent.sqrt();
    if overall.abs() > margin { overall } else { 0.0 }
}

fn cautious(noise: Noise) -> Noise {
    let squares = ChiSquared::new(noise.freedom).expect("known noise has some freedom");
    let factor = noise.freedom / squares.inverse_cdf(1.0 - CAUTION);
    let widen = |side: SideNoise| SideNoise {
        run_variance: side.run_variance * factor,
        repeat_variance: side.repeat_variance * factor,
        ..side
    };
    Noise { sides: noise.sides.map(widen), ..noise }
}

fn would_settle(prospects: &[Prospect], effort: Effort, count: f64) -> bool {
    let normal = Normal::standard();
    let (mut all_pass, mut one_fails, mut is_more) = (1.0, 0.0_f64, false);
    for &Prospect { loss, allowed, noise: before } in prospects {
        let noise = after(before, effort, count);
        let error = noise.standard_error();
        is_more |= error < before.standard_error();
        all_pass *= normal.cdf((allowed - noise.margin(FALSE_PASSES) - loss) / error);
        let failing = allowed.max(noise.margin(FALSE_FAILS / prospects.len() as f64));
        one_fails = one_fails.max(normal.cdf((loss - failing) / error));
    }
    is_more && all_pass.max(one_fails) >= AIM
}

fn after(noise: Noise, effort: Effort, count: f64) -> Noise {
    let [mut baseline, mut candidate] = noise.sides;
    let mut freedom = noise.freedom;
    match effort {
        Effort::RepeatsEachSide => {
            (baseline.repeats, candidate.repeats) =
                (baseline.repeats.max(count), candidate.repeats.max(count));
            let known = if noise.source == NoiseSource::Repeats { freedom } else { 0.0 };
            freedom = known.max(2.0 * (count - 1.0));
        }
        Effort::CandidateRepeats => candidate.repeats = candidate.repeats.max(count),
        Effort::CandidateRuns | Effort::RunsEachSide => {
            candidate.runs = candidate.runs.max(count);
            baseline.runs = baseline.runs.max(if effort == Effort::RunsEachSide { count } else { 0.0 });
            freedom = freedom.max(baseline.runs + candidate.runs - 2.0);
        }
    }
    Noise { sides: [baseline, candidate], freedom, ..noise }
}
