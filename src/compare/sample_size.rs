//! How much more measuring would give the gate a verdict, or settle a change that `compare` cannot tell.
//!
//! This is a power analysis by the normal approximation, over a fixed list of sample sizes. Since the
//! variance is itself an estimate, it plans for an upper confidence limit of it (Browne, 1995). Which
//! losses it takes for real, and that it treats the metrics as independent, are this project's heuristics.

use serde::Serialize;
use statrs::distribution::{ChiSquared, ContinuousCDF, Normal};

use super::NoiseSource;
use super::error_rates::{FALSE_FAIL_RATE, FALSE_PASS_RATE};
use super::noise::{Noise, VarianceComponents};
use super::variance::mean;
use crate::model::metric::Metric;

/// The chance of a verdict that the advice aims for.
pub(super) const TARGET_POWER: f64 = 0.9;
/// The level of the upper confidence limit of the variance.
const VARIANCE_CONFIDENCE: f64 = 0.8;
const SAMPLE_SIZES: [u32; 19] = [2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100, 200];
/// Enough repeats to estimate the noise where nothing shows it yet.
const PILOT_REPEATS: u32 = 5;

/// The observed change of one metric at one point. Losses are on the log scale, and positive for the worse.
#[derive(Clone, Copy)]
pub(super) struct Effect {
    pub metric: Metric,
    pub loss: f64,
    pub tolerated_loss: f64,
    pub noise: Option<Noise>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct SampleSizeAdvice {
    /// Absent if no practical sample size would do.
    pub count: Option<u32>,
    #[serde(rename = "of")]
    pub remedy: Remedy,
    /// Whether it assumes that the observed changes are real, and not that the build is unchanged.
    pub assumes_change: bool,
    /// Whether the noise between repeats is not known yet, so that more may be needed.
    pub is_lower_bound: bool,
}

/// What to measure more of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Remedy {
    RepeatsEachSide,
    CandidateRepeats,
    CandidateRuns,
    RunsEachSide,
}

/// An effect with a known noise, as further measurements are expected to show it.
#[derive(Clone, Copy)]
struct Projection {
    metric: Metric,
    loss: f64,
    tolerated_loss: f64,
    noise: Noise,
}

impl Effect {
    /// Exactly as it was observed. Absent if its noise is unknown.
    fn as_projection(&self) -> Option<Projection> {
        let Self { metric, loss, tolerated_loss, noise } = *self;
        Some(Projection { metric, loss, tolerated_loss, noise: noise? })
    }
}

impl Remedy {
    /// The most that is worth advising.
    fn max_count(self) -> u32 {
        match self {
            Self::RepeatsEachSide => 200,
            Self::CandidateRepeats => 30,
            Self::CandidateRuns => 10,
            Self::RunsEachSide => 100,
        }
    }

    fn counts(self) -> impl Iterator<Item = u32> {
        SAMPLE_SIZES.into_iter().filter(move |&count| count <= self.max_count())
    }

    /// Like `10 repeats a side (--repeats 10)`.
    pub fn in_words(self, count: u32) -> String {
        match self {
            Self::RepeatsEachSide => format!("{count} repeats a side (--repeats {count})"),
            Self::CandidateRepeats => format!("{count} repeats of the candidate (--repeats {count})"),
            Self::CandidateRuns => format!("{count} separate runs of the candidate"),
            Self::RunsEachSide => format!("{count} separate runs a side"),
        }
    }
}

pub(super) fn advise(effects: &[Effect]) -> SampleSizeAdvice {
    let Some(observed) = effects.iter().map(Effect::as_projection).collect::<Option<Vec<_>>>() else {
        return SampleSizeAdvice {
            count: Some(PILOT_REPEATS),
            remedy: Remedy::RepeatsEachSide,
            assumes_change: false,
            is_lower_bound: true,
        };
    };
    let project = |effect: &Projection| Projection {
        loss: expected_loss(effect, &observed),
        noise: upper_confidence_limit(effect.noise),
        ..*effect
    };
    let projections: Vec<Projection> = observed.iter().map(project).collect();
    let has_noise_from = |source| projections.iter().any(|projection| projection.noise.source == source);
    // Past baselines cannot be measured again, so whatever the candidate can do alone comes first.
    let remedies: &[Remedy] = if !has_noise_from(NoiseSource::Runs) {
        &[Remedy::RepeatsEachSide]
    } else if projections.iter().any(|projection| projection.noise.is_paired) {
        // Further repeats would meet arrivals that the baselines never did.
        &[Remedy::CandidateRuns, Remedy::RunsEachSide]
    } else {
        &[Remedy::CandidateRepeats, Remedy::CandidateRuns, Remedy::RunsEachSide]
    };
    let advice = |remedy, count| SampleSizeAdvice {
        count,
        remedy,
        assumes_change: projections.iter().any(|projection| projection.loss != 0.0),
        is_lower_bound: has_noise_from(NoiseSource::WithinRun),
    };
    for &remedy in remedies {
        if let Some(count) =
            remedy.counts().find(|&count| has_enough_power(&projections, remedy, count.into()))
        {
            return advice(remedy, Some(count));
        }
    }
    advice(remedies[remedies.len() - 1], None)
}

/// What would probably bring each of these intervals within `reach` of 0, if nothing has changed. `tail_alpha` is the
/// chance that an interval misses at one end. The count is absent if no practical one would do.
pub(super) fn to_narrow(noises: &[Noise], tail_alpha: f64, reach: f64) -> (Remedy, Option<u32>) {
    let has_runs = noises.iter().any(|noise| noise.source == NoiseSource::Runs);
    let remedy = if has_runs { Remedy::RunsEachSide } else { Remedy::RepeatsEachSide };
    let is_enough = |&count: &u32| {
        let reduces_error = |&noise: &Noise| {
            noise_after(noise, remedy, count.into()).standard_error() < noise.standard_error()
        };
        let is_narrow = |&noise: &Noise| {
            let noise = noise_after(noise, remedy, count.into());
            noise.margin(tail_alpha) + noise.margin((1.0 - TARGET_POWER) / 2.0) <= reach
        };
        noises.iter().any(reduces_error) && noises.iter().all(is_narrow)
    };
    (remedy, remedy.counts().find(is_enough))
}

/// The worst of many noisy losses is mostly noise, and regresses to the mean. So a loss is expected again
/// only if it is significant by itself, or if its metric's mean loss over all points is.
fn expected_loss(effect: &Projection, all: &[Projection]) -> f64 {
    if effect.loss.abs() > effect.noise.margin(FALSE_FAIL_RATE / all.len() as f64) {
        return effect.loss;
    }
    let points: Vec<&Projection> = all.iter().filter(|other| other.metric == effect.metric).collect();
    let mean_loss = mean(points.iter().map(|point| point.loss));
    let independent_points = match effect.noise.source {
        // A run's effect is the same at all its points, and so does not average out over them.
        NoiseSource::Runs => 1.0,
        NoiseSource::Repeats | NoiseSource::WithinRun => points.len() as f64,
    };
    let mean_margin = mean(points.iter().map(|point| point.noise.margin(FALSE_FAIL_RATE)));
    if mean_loss.abs() > mean_margin / independent_points.sqrt() { mean_loss } else { 0.0 }
}

/// Raises each variance to its one-sided chi-squared confidence limit.
fn upper_confidence_limit(noise: Noise) -> Noise {
    let chi_squared = ChiSquared::new(noise.df).expect("known noise has degrees of freedom");
    let factor = noise.df / chi_squared.inverse_cdf(1.0 - VARIANCE_CONFIDENCE);
    let raise = |side: VarianceComponents| VarianceComponents {
        run_variance: side.run_variance * factor,
        repeat_variance: side.repeat_variance * factor,
        ..side
    };
    Noise { sides: noise.sides.map(raise), ..noise }
}

/// Whether the gate would probably pass or probably fail, and this is more than was measured already.
fn has_enough_power(projections: &[Projection], remedy: Remedy, count: f64) -> bool {
    let normal = Normal::standard();
    let mut all_pass_chance = 1.0;
    let mut max_fail_chance = 0.0_f64;
    let mut reduces_error = false;
    for &Projection { loss, tolerated_loss, noise: noise_before, .. } in projections {
        let noise = noise_after(noise_before, remedy, count);
        let error = noise.standard_error();
        reduces_error |= error < noise_before.standard_error();

        let max_passing_loss = tolerated_loss - noise.margin(FALSE_PASS_RATE);
        all_pass_chance *= normal.cdf((max_passing_loss - loss) / error);
        let min_failing_loss = tolerated_loss.max(noise.margin(FALSE_FAIL_RATE / projections.len() as f64));
        max_fail_chance = max_fail_chance.max(normal.cdf((loss - min_failing_loss) / error));
    }
    reduces_error && all_pass_chance.max(max_fail_chance) >= TARGET_POWER
}

fn noise_after(noise: Noise, remedy: Remedy, count: f64) -> Noise {
    let [mut baseline, mut candidate] = noise.sides;
    let mut df = noise.df;
    match remedy {
        Remedy::RepeatsEachSide => {
            baseline.repeats = baseline.repeats.max(count);
            candidate.repeats = candidate.repeats.max(count);
            let repeat_df = match noise.source {
                NoiseSource::Repeats => df,
                NoiseSource::WithinRun | NoiseSource::Runs => 0.0,
            };
            let independent_sides = if noise.is_paired { 1.0 } else { 2.0 };
            df = repeat_df.max(independent_sides * (count - 1.0));
        }
        Remedy::CandidateRepeats => candidate.repeats = candidate.repeats.max(count),
        Remedy::CandidateRuns => {
            candidate.runs = candidate.runs.max(count);
            df = df.max(baseline.runs + candidate.runs - 2.0);
        }
        Remedy::RunsEachSide => {
            baseline.runs = baseline.runs.max(count);
            candidate.runs = candidate.runs.max(count);
            df = df.max(baseline.runs + candidate.runs - 2.0);
        }
    }
    Noise { sides: [baseline, candidate], df, ..noise }
}
