//! The standard error of a change, from a variance-components model.
//!
//! Metrics are taken as logs, where a ratio is a difference, and a fast point and a slow one have noise
//! of one size. Each side follows the one-way random-effects model (Searle, Casella and McCulloch,
//! *Variance Components*, 1992): an observation is the side's true value, plus an effect of its run (the
//! machine on that day, a start of the server), plus an error of its repeat. More repeats average out only
//! the last. The components are estimated by the method of moments, from the unweighted means of the runs.
//!
//! A side has few runs and repeats, so three steps are this project's own heuristics. `campaign::gate`
//! and `tests/rates.rs` measure their error rates.
//!
//! - Variances are pooled across points and sides, unless a preliminary F test tells them apart.
//! - Student's t takes the smaller of the two sides' degrees of freedom. That is simpler than the
//!   Welch-Satterthwaite approximation (Satterthwaite, 1946; Welch, 1947), which is not used.
//! - The degrees of freedom between runs have a floor, [`MIN_RUN_DF`].

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, FisherSnedecor, StudentsT};

use super::metrics::CLOCK_RESOLUTION;
use super::observations::LogObservation;
use super::schedules::{self, Schedules, paired_repeat_variances};
use super::variance::{Variance, mean};
use super::{BOTH_SIDES, FIRST, SECOND, other_side};

/// The level of the F test at which a point or a side counts as noisier than another.
const NOISIER_ALPHA: f64 = 0.05;
/// The level at which a point counts as quieter than another. It is far stricter, because a variance that
/// is too small causes false failures.
const QUIETER_ALPHA: f64 = 0.001;
/// With fewer, Student's t is so wide that a halved throughput would not fail against two baseline runs.
pub(super) const MIN_RUN_DF: f64 = 3.0;
/// What a point without repeats of its own needs from the other points, to use their variance.
const MIN_BORROWED_REPEAT_DF: f64 = 3.0;
/// Beyond this, Student's t is as good as the normal distribution.
const MAX_DF: f64 = 1000.0;

/// What a variance is estimated from. Each source sees more kinds of noise than the one before it, and the
/// last one that the data has is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NoiseSource {
    /// The jackknife within a single repeat.
    WithinRun,
    Repeats,
    Runs,
}

/// Why nothing shows a metric's noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnknownNoise {
    TooShort,
    /// It lasted for much of the one measurement.
    LongQueue,
    /// The sides differ in their arrivals, and no runs of one side do.
    OtherArrivals,
}

/// One side's observations of one metric at one point: for each run, its repeats. No run is empty.
pub(super) type SideSample = Vec<Vec<LogObservation>>;

/// The noise of a difference between two sides.
#[derive(Clone, Copy, Debug)]
pub(super) struct Noise {
    pub source: NoiseSource,
    /// The degrees of freedom of its standard error.
    pub df: f64,
    pub sides: [VarianceComponents; 2],
    /// Whether the sides met the same random arrivals, whose noise is then left out.
    pub is_paired: bool,
    /// The least standard error.
    pub resolution: f64,
}

/// One side's variance components, and the sample sizes that average them out.
#[derive(Clone, Copy, Debug)]
pub(super) struct VarianceComponents {
    pub run_variance: f64,
    pub repeat_variance: f64,
    pub runs: f64,
    /// The harmonic mean of the runs' numbers of repeats.
    pub repeats: f64,
}

/// One metric's sample variances at each level of the model, for each point and side.
struct SampleVariances {
    between_runs: Vec<[Variance; 2]>,
    between_repeats: Vec<[Variance; 2]>,
    within_repeats: Vec<[Variance; 2]>,
}

impl Noise {
    pub fn standard_error(&self) -> f64 {
        let variance: f64 = self.sides.iter().map(VarianceComponents::variance_of_mean).sum();
        variance.sqrt().max(self.resolution)
    }

    /// The one-sided margin of error by Student's t, which noise alone exceeds with probability `alpha`.
    pub fn margin(&self, alpha: f64) -> f64 {
        critical_t(self.df, alpha) * self.standard_error()
    }
}

/// The value that Student's t exceeds with probability `alpha`.
pub(super) fn critical_t(df: f64, alpha: f64) -> f64 {
    StudentsT::new(0.0, 1.0, df.min(MAX_DF))
        .expect("known noise has degrees of freedom")
        .inverse_cdf(1.0 - alpha)
}

impl VarianceComponents {
    fn variance_of_mean(&self) -> f64 {
        (self.run_variance + self.repeat_variance / self.repeats) / self.runs
    }

    fn raise_variance_of_mean_to(&mut self, least: f64) {
        self.run_variance += (least - self.variance_of_mean()).max(0.0) * self.runs;
    }
}

/// The mean of the runs' means, so that each run weighs the same however many repeats it has. Absent for
/// a sample without runs.
pub(super) fn grand_mean(sample: &SideSample) -> Option<f64> {
    (!sample.is_empty()).then(|| mean(run_means(sample)))
}

pub(super) fn run_means(sample: &SideSample) -> Vec<f64> {
    sample.iter().map(|run| mean(logs(run))).collect()
}

fn logs(run: &[LogObservation]) -> Vec<f64> {
    run.iter().map(|observation| observation.log).collect()
}

/// The noise of one metric at each of these points. It is absent where nothing shows it.
pub(super) fn estimate(points: &[[SideSample; 2]], resolution: f64) -> Vec<Option<Noise>> {
    let variances = SampleVariances::of(points);
    let noise_at = |(point, samples)| variances.noise_at(point, samples, resolution);
    points.iter().enumerate().map(noise_at).collect()
}

impl SampleVariances {
    fn of(points: &[[SideSample; 2]]) -> Self {
        let for_each_sample = |variance: fn(&SideSample) -> Variance| -> Vec<[Variance; 2]> {
            points.iter().map(|samples| samples.each_ref().map(variance)).collect()
        };
        Self {
            between_runs: for_each_sample(|sample| Variance::of(&run_means(sample))),
            between_repeats: points.iter().map(repeat_variances).collect(),
            within_repeats: for_each_sample(|sample| {
                Variance::pooled(sample.iter().flatten().map(|observation| observation.within_variance))
            }),
        }
    }

    fn noise_at(&self, point: usize, samples: &[SideSample; 2], resolution: f64) -> Option<Noise> {
        let runs = pool(&self.between_runs, point);
        let repeats = pool(&self.between_repeats, point);
        let source = self.source_at(point, runs[FIRST], repeats[FIRST])?;
        let schedules = Schedules::of(samples);
        if source == NoiseSource::WithinRun && has_long_queue(samples) {
            return None;
        }
        let residual = match source {
            NoiseSource::Runs | NoiseSource::Repeats => repeats,
            NoiseSource::WithinRun => pool(&self.within_repeats, point),
        };
        let mut df = match source {
            NoiseSource::Runs => smaller_df(runs).min(self.max_run_df()).max(MIN_RUN_DF),
            NoiseSource::Repeats | NoiseSource::WithinRun => smaller_df(residual),
        };
        let mut sides = components(samples, runs, residual);
        if schedules == Schedules::Unshared && samples.iter().any(schedules::has_repeated_schedule) {
            // The repeats of a run have different schedules. Without repeats, only other seeds show their noise.
            let mut of_schedule = residual;
            if !residual[FIRST].is_known() {
                of_schedule = [schedules::variance_between_schedules(samples); 2];
                df = df.min(of_schedule[FIRST].df);
            }
            if !of_schedule[FIRST].is_known() {
                return None;
            }
            for side in BOTH_SIDES {
                let share = schedules::share_of_schedule_variance(&samples[side]);
                sides[side].raise_variance_of_mean_to(of_schedule[side].value * share);
            }
        }
        Some(Noise { source, df, sides, is_paired: schedules == Schedules::Shared, resolution })
    }

    fn source_at(
        &self,
        point: usize,
        pooled_runs: Variance,
        pooled_repeats: Variance,
    ) -> Option<NoiseSource> {
        if pooled_runs.is_known() {
            return Some(NoiseSource::Runs);
        }
        // A search repeats only the point at its limit, which is too little to speak for the other points.
        let has_own_repeats = Variance::pooled(self.between_repeats[point]).is_known();
        if has_own_repeats || pooled_repeats.df >= MIN_BORROWED_REPEAT_DF {
            return Some(NoiseSource::Repeats);
        }
        // A point that is too short for the jackknife cannot borrow: a longer point's variance says
        // nothing about its few requests.
        if Variance::pooled(self.within_repeats[point]).is_known() {
            return Some(NoiseSource::WithinRun);
        }
        None
    }

    /// A run's effect is the same at all its points, so pooling them adds no degrees of freedom.
    fn max_run_df(&self) -> f64 {
        self.between_runs.iter().map(|[first, second]| first.df + second.df).fold(0.0, f64::max)
    }
}

fn has_long_queue(samples: &[SideSample; 2]) -> bool {
    samples.iter().flatten().flatten().any(|repeat| repeat.is_autocorrelated)
}

impl UnknownNoise {
    /// For samples whose noise could not be estimated.
    pub(super) fn of(samples: &[SideSample; 2]) -> Self {
        let has_several_runs = samples.iter().any(|runs| runs.len() > 1);
        if has_several_runs && Schedules::of(samples) == Schedules::Unshared {
            Self::OtherArrivals
        } else if has_long_queue(samples) {
            Self::LongQueue
        } else {
            Self::TooShort
        }
    }
}

fn repeat_variances(samples: &[SideSample; 2]) -> [Variance; 2] {
    if Schedules::of(samples) == Schedules::Shared {
        return paired_repeat_variances(samples);
    }
    samples.each_ref().map(|runs| Variance::pooled(runs.iter().map(|run| Variance::of(&logs(run)))))
}

fn smaller_df([first, second]: [Variance; 2]) -> f64 {
    first.df.min(second.df)
}

/// The one-sided F test of two variances. The floor keeps their ratio finite where one is 0.
pub(super) fn is_larger(variance: Variance, other: Variance, alpha: f64) -> bool {
    let floor = CLOCK_RESOLUTION.powi(2);
    let ratio = (variance.value + floor) / (other.value + floor);
    ratio > 1.0 && FisherSnedecor::new(variance.df, other.df).is_ok_and(|f| f.sf(ratio) < alpha)
}

/// Each side's variance at one point, pooled over the points with similar noise, and with the other side
/// unless it is the noisier. A side with a single run or repeat thus takes the other side's variance.
fn pool(points: &[[Variance; 2]], point: usize) -> [Variance; 2] {
    let over_similar = pool_similar_points(points, point, Variance::pooled);
    let over_all = BOTH_SIDES.map(|side| Variance::pooled(points.iter().map(|sides| sides[side])));
    BOTH_SIDES.map(|side| {
        let is_noisier =
            |sides: [Variance; 2]| is_larger(sides[side], sides[other_side(side)], NOISIER_ALPHA);
        let pooled =
            if is_noisier(over_similar) { over_similar[side] } else { Variance::pooled(over_similar) };
        if !is_noisier(over_all) {
            return pooled;
        }
        // A few repeats of a noisy side may agree by chance, and be pooled with those of the quiet side.
        let own = pool_similar_points(points, point, |sides| sides[side])[side];
        if own.value > pooled.value { own } else { pooled }
    })
}

/// Each side's variance, pooled over the points that the F test cannot tell from `point`. `tested` gives
/// the variance of a point that the test looks at.
fn pool_similar_points(
    points: &[[Variance; 2]],
    point: usize,
    tested: impl Fn([Variance; 2]) -> Variance,
) -> [Variance; 2] {
    let own = tested(points[point]);
    let is_similar = |other| !is_larger(own, other, NOISIER_ALPHA) && !is_larger(other, own, QUIETER_ALPHA);
    let similar: Vec<[Variance; 2]> =
        points.iter().copied().filter(|&sides| is_similar(tested(sides))).collect();
    BOTH_SIDES.map(|side| Variance::pooled(similar.iter().map(|sides| sides[side])))
}

/// The error of the repeats explains part of the variance between the runs' means. The rest, or 0 if
/// nothing is left, is the variance of the run effect.
fn components(
    samples: &[SideSample; 2],
    between_runs: [Variance; 2],
    residual: [Variance; 2],
) -> [VarianceComponents; 2] {
    let repeats = samples.each_ref().map(|runs| 1.0 / mean(runs.iter().map(|run| 1.0 / run.len() as f64)));
    let runs = [samples[FIRST].len() as f64, samples[SECOND].len() as f64];
    let explained = Variance::pooled(
        BOTH_SIDES.map(|side| Variance { value: residual[side].value / repeats[side], df: runs[side] - 1.0 }),
    );
    BOTH_SIDES.map(|side| VarianceComponents {
        run_variance: (between_runs[side].value - explained.value).max(0.0),
        repeat_variance: residual[side].value,
        runs: runs[side],
        repeats: repeats[side],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::schedules::ScheduleId;

    fn sample(runs: &[&[f64]]) -> SideSample {
        let observation = |&log: &f64| LogObservation {
            log,
            within_variance: Variance::UNKNOWN,
            is_autocorrelated: false,
            schedule: None,
        };
        runs.iter().map(|run| run.iter().map(observation).collect()).collect()
    }

    #[test]
    fn repeats_give_students_interval() {
        let sides = [sample(&[&[1.0, 2.0, 3.0]]), sample(&[&[2.0, 4.0, 6.0]])];
        let noise = estimate(&[sides], 0.0)[0].unwrap();
        // A pooled variance of 2.5, and 2.776445 from a table of t at 4 degrees of freedom.
        assert!((noise.margin(0.025) - 2.776445 * (2.5_f64 * 2.0 / 3.0).sqrt()).abs() < 1e-5);
    }

    #[test]
    fn repeats_with_the_same_arrivals_give_the_paired_interval() {
        let mut sides = [sample(&[&[1.0, 12.0, 23.0]]), sample(&[&[2.0, 14.0, 26.0]])];
        for run in sides.iter_mut().flatten() {
            for (observation, repeat) in run.iter_mut().zip(1..) {
                observation.schedule = Some(ScheduleId { seed: 0, repeat, num_prompts: None, max_us: None });
            }
        }
        let noise = estimate(&[sides], 0.0)[0].unwrap();
        // The differences are 1, 2 and 3, and t at 2 degrees of freedom is 4.302653.
        assert!((noise.margin(0.025) - 4.302653 / 3.0_f64.sqrt()).abs() < 1e-5);
    }

    #[test]
    fn one_run_against_several_gives_a_prediction_interval() {
        let baselines = sample(&[&[1.0, 1.0], &[2.0, 2.0], &[3.0, 3.0], &[4.0, 4.0], &[5.0, 5.0]]);
        let noise = estimate(&[[baselines, sample(&[&[3.0; 50]])]], 0.0)[0].unwrap();
        assert_eq!(noise.source, NoiseSource::Runs);
        assert_eq!(noise.df, 4.0);
        assert!((noise.standard_error() - (2.5_f64 * (1.0 + 1.0 / 5.0)).sqrt()).abs() < 1e-9);
    }
}
