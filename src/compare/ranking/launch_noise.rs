//! How much launches differ at one load, on the log scale.
//!
//! A launch's value is its configuration's, plus a steady drift of the machine, plus an error: a one-way analysis of
//! covariance, with the launch's place in time as the covariate. The errors' variance is pooled over the
//! configurations, but for any that an F test finds noisier than the rest.

use crate::compare::noise::is_larger;
use crate::compare::variance::{Variance, mean};

/// Shared among the configurations.
const NOISIER_ALPHA: f64 = 0.05;
/// Fitting the drift costs a degree of freedom. With fewer left, that costs more than it gains.
const MIN_DF_AFTER_DRIFT: f64 = 3.0;

#[derive(Clone, Copy)]
pub(super) struct LaunchValue {
    /// Its rank in time, among the launches of all configurations.
    pub place: f64,
    pub log: f64,
}

/// Of one configuration's mean.
#[derive(Clone, Copy, Debug)]
pub(super) struct LaunchNoise {
    /// With the drift in it, since another matrix would meet another drift.
    pub whole: Variance,
    /// Without the drift, which the other configurations met too.
    pub relative: Variance,
    /// What the drift adds to the mean, where the launches could not be placed evenly.
    pub bias: f64,
}

/// For each configuration, each with at least one launch. Absent if none has two.
pub(super) fn of_each(all: &[Vec<LaunchValue>]) -> Vec<Option<LaunchNoise>> {
    let df: f64 = all.iter().map(|launches| launches.len() as f64 - 1.0).sum();
    // An erratic configuration would pass its noise to the others as a drift.
    let own: Vec<Variance> = all.iter().map(|launches| variance_around(0.0, launches)).collect();
    let steady: Vec<&[LaunchValue]> = all
        .iter()
        .zip(are_noisier(&own))
        .filter(|(_, is_noisier)| !is_noisier)
        .map(|(launches, _)| launches.as_slice())
        .collect();
    let fits_drift = df - 1.0 >= MIN_DF_AFTER_DRIFT && steady.len() > 1 && are_interleaved(all);
    let slope = if fits_drift { drift_per_place(&steady) } else { None };
    let df_share = if slope.is_some() { (df - 1.0) / df } else { 1.0 };
    let variances = |slope: f64, df_share: f64| {
        let around_drift = |launches: &Vec<LaunchValue>| {
            let own = variance_around(slope, launches);
            Variance { value: own.value / df_share, df: own.df * df_share }
        };
        pooled_unless_noisier(&all.iter().map(around_drift).collect::<Vec<_>>())
    };
    let slope = slope.unwrap_or(0.0);
    let middle = mean(all.iter().flatten().map(|launch| launch.place));
    let mut noises = Vec::new();
    for ((launches, whole), relative) in all.iter().zip(variances(0.0, 1.0)).zip(variances(slope, df_share)) {
        let of_mean =
            |variance: Variance| Variance { value: variance.value / launches.len() as f64, ..variance };
        let bias = slope * (mean_place(launches) - middle);
        noises.push(whole.is_known().then(|| LaunchNoise {
            whole: of_mean(whole),
            relative: of_mean(relative),
            bias,
        }));
    }
    noises
}

fn variance_around(slope: f64, launches: &[LaunchValue]) -> Variance {
    Variance::of(&launches.iter().map(|launch| launch.log - slope * launch.place).collect::<Vec<_>>())
}

fn mean_place(launches: &[LaunchValue]) -> f64 {
    mean(launches.iter().map(|launch| launch.place))
}

/// Otherwise a drift could not be told from a difference between them.
fn are_interleaved(all: &[Vec<LaunchValue>]) -> bool {
    let repeated = || {
        all.iter()
            .filter(|launches| launches.len() > 1)
            .map(|launches| launches.iter().map(|launch| launch.place))
    };
    let latest_first = repeated().filter_map(|places| places.reduce(f64::min)).reduce(f64::max);
    let earliest_last = repeated().filter_map(|places| places.reduce(f64::max)).reduce(f64::min);
    latest_first < earliest_last
}

/// By least squares within each configuration.
fn drift_per_place(all: &[&[LaunchValue]]) -> Option<f64> {
    let (mut products, mut squares) = (0.0, 0.0);
    for &launches in all {
        let middle = mean_place(launches);
        for launch in launches {
            products += (launch.place - middle) * launch.log;
            squares += (launch.place - middle).powi(2);
        }
    }
    (squares > 0.0).then(|| products / squares)
}

fn are_noisier(own: &[Variance]) -> Vec<bool> {
    let rest = |index: usize| Variance::pooled([&own[..index], &own[index + 1..]].concat());
    (0..own.len()).map(|index| is_larger(own[index], rest(index), NOISIER_ALPHA / own.len() as f64)).collect()
}

fn pooled_unless_noisier(own: &[Variance]) -> Vec<Variance> {
    let is_noisier = are_noisier(own);
    let pooled = Variance::pooled(
        own.iter().zip(&is_noisier).filter(|(_, is_noisier)| !**is_noisier).map(|(one, _)| *one),
    );
    // With three launches the F test misses much, so none gets less than its own.
    let at_least = |one: Variance| Variance { value: pooled.value.max(one.value), ..pooled };
    own.iter()
        .zip(is_noisier)
        .map(|(&one, is_noisier)| if is_noisier { one } else { at_least(one) })
        .collect()
}
