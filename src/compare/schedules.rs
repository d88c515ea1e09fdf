//! The noise that an open loop's random arrivals add, and when it cancels.
//!
//! Each repeat has its own schedule, whose bursts move a tail latency far more than the server's noise does. Runs with
//! one seed meet the same schedules, so their repeats are compared in pairs, as in a randomised block design.

use std::collections::BTreeMap;

use super::noise::SideSample;
use super::variance::{Variance, mean};

/// What a schedule of random arrivals follows from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ScheduleId {
    pub seed: u64,
    pub repeat: u32,
    /// A schedule is scaled so that the arrivals within these limits have just the asked rate.
    pub num_prompts: Option<u64>,
    pub max_us: Option<u64>,
}

/// Of all runs of both sides, at one point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Schedules {
    /// A closed loop, a trace or constant arrivals; or a result file, which does not tell.
    NotRandom,
    /// Every run met the same schedules, in the same order.
    Shared,
    Unshared,
}

impl Schedules {
    pub fn of(sides: &[SideSample; 2]) -> Self {
        let runs: Vec<Vec<Option<ScheduleId>>> =
            sides.iter().flatten().map(|run| run.iter().map(|repeat| repeat.schedule).collect()).collect();
        if runs.iter().flatten().any(Option::is_none) {
            return Self::NotRandom;
        }
        if runs.iter().all(|run| *run == runs[0]) {
            return Self::Shared;
        }
        Self::Unshared
    }
}

pub(super) fn has_repeated_schedule(side: &SideSample) -> bool {
    logs_by_schedule(side).values().any(|logs| logs.len() > 1)
}

fn logs_by_schedule(side: &SideSample) -> BTreeMap<Option<ScheduleId>, Vec<f64>> {
    let mut logs: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for repeat in side.iter().flatten() {
        logs.entry(repeat.schedule).or_default().push(repeat.log);
    }
    logs
}

/// Between the means of each side's different schedules, pooled over the sides.
pub(super) fn variance_between_schedules(sides: &[SideSample; 2]) -> Variance {
    Variance::pooled(sides.iter().map(|side| {
        let means: Vec<f64> = logs_by_schedule(side).into_values().map(mean).collect();
        Variance::of(&means)
    }))
}

/// The share of one schedule's variance that is left in the side's mean. Runs that met the same arrivals agree with
/// each other, and do not average their noise out.
pub(super) fn share_of_schedule_variance(side: &SideSample) -> f64 {
    let all = side.iter().flatten().count() as f64;
    logs_by_schedule(side).values().map(|logs| (logs.len() as f64 / all).powi(2)).sum()
}

/// Each side's variance between repeats, less what each shared schedule does to all runs alike: the residual of a
/// two-way analysis of variance.
pub(super) fn paired_repeat_variances(sides: &[SideSample; 2]) -> [Variance; 2] {
    let all_runs = || sides.iter().flatten();
    let runs = all_runs().count() as f64;
    let schedule_means: Vec<f64> =
        (0..sides[0][0].len()).map(|repeat| mean(all_runs().map(|run| run[repeat].log))).collect();
    // Each schedule's mean uses up one run's worth of the degrees of freedom.
    let share_left = (runs - 1.0) / runs;
    sides.each_ref().map(|side| {
        let residuals = Variance::pooled(side.iter().map(|run| {
            let logs: Vec<f64> = run.iter().zip(&schedule_means).map(|(own, all)| own.log - all).collect();
            Variance::of(&logs)
        }));
        Variance { value: residuals.value / share_left, df: residuals.df * share_left }
    })
}
