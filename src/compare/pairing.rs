//! Pairs two sides' points, and finds how each metric changed.

use super::noise::{self, Noise, SideSample, UnknownNoise};
use super::run::MeasuredPoint;
use super::{BOTH_SIDES, ComparedRun, PointKey, SECOND, metrics, other_side};
use crate::base::text::listed;
use crate::model::metric::Metric;

/// A point that either side has.
pub(super) struct PointPair<'a> {
    pub key: PointKey,
    /// For each side, the repeats of each run that has the point.
    pub sides: [Vec<Vec<&'a MeasuredPoint>>; 2],
}

/// One metric at a point that both sides have.
pub(super) struct MetricPair {
    pub key: PointKey,
    pub metric: Metric,
    /// Each side's geometric mean.
    pub values: [Option<f64>; 2],
    /// Whether the second side lacks the metric in any repeat.
    pub has_gaps: bool,
    /// Whether the values are without the correction that token ids allow.
    pub is_uncorrected: bool,
    /// Absent if a side lacks the metric, or the point is not comparable.
    pub change: Option<LogChange>,
    /// It holds only if the change has no noise.
    pub why_noise_is_unknown: UnknownNoise,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LogChange {
    /// The log of the second side's value over the first's.
    pub log_ratio: f64,
    /// Absent where nothing shows the noise.
    pub noise: Option<Noise>,
}

impl<'a> PointPair<'a> {
    /// Whether both sides have the point.
    pub fn is_shared(&self) -> bool {
        self.sides.iter().all(|runs| !runs.is_empty())
    }

    /// The repeats of all of one side's runs.
    pub fn repeats(&self, side: usize) -> impl Iterator<Item = &'a MeasuredPoint> {
        self.sides[side].iter().flatten().copied()
    }

    fn sample(&self, side: usize, metric: Metric) -> SideSample {
        let is_uncorrected = self.is_uncorrected(metric);
        let observation = |repeat: &&MeasuredPoint| {
            let uncorrected = if is_uncorrected { repeat.uncorrected.get(&metric) } else { None };
            uncorrected.or(repeat.observations.get(&metric)).copied()
        };
        let observed =
            |repeats: &Vec<&MeasuredPoint>| -> Vec<_> { repeats.iter().filter_map(observation).collect() };
        self.sides[side].iter().map(observed).filter(|run| !run.is_empty()).collect()
    }

    /// Whether token ids corrected the metric in only some repeats, so that all are compared without that.
    fn is_uncorrected(&self, metric: Metric) -> bool {
        let repeats =
            || BOTH_SIDES.into_iter().flat_map(|side| self.repeats(side)).filter(|repeat| repeat.has(metric));
        let is_corrected = |repeat: &MeasuredPoint| repeat.uncorrected.contains_key(&metric);
        repeats().any(is_corrected) && !repeats().all(is_corrected)
    }

    /// Scripts give the acceptance rate a tolerance in case it stands in, also for servers without speculation.
    fn may_ask_for(&self, metric: Metric) -> bool {
        let mut repeats = BOTH_SIDES.into_iter().flat_map(|side| self.repeats(side));
        metric != Metric::AcceptanceRate || repeats.any(|repeat| repeat.has(metric))
    }

    /// A stand-in is needed only where a side has it and lacks the metric that it replaces.
    fn needs(&self, metric: Metric) -> bool {
        let Some(preferred) = metrics::stands_in_for(metric) else { return true };
        let has = |side, metric| self.repeats(side).any(|repeat| repeat.has(metric));
        BOTH_SIDES.into_iter().any(|side| has(side, metric) && !has(side, preferred))
    }
}

impl MetricPair {
    pub fn noise(&self) -> Option<Noise> {
        self.change?.noise
    }

    pub fn is_measured_on_both_sides(&self) -> bool {
        self.values.iter().all(Option::is_some)
    }
}

/// In the order of their keys, including points that were cut short.
pub(super) fn all_points(sides: [&[ComparedRun]; 2]) -> Vec<PointPair<'_>> {
    pair_points(sides, |_| true)
}

/// In the order of their keys.
pub(super) fn complete_points(sides: [&[ComparedRun]; 2]) -> Vec<PointPair<'_>> {
    pair_points(sides, |point| point.is_complete)
}

fn pair_points<'a>(
    sides: [&'a [ComparedRun]; 2],
    is_included: fn(&MeasuredPoint) -> bool,
) -> Vec<PointPair<'a>> {
    let included = |run: &'a ComparedRun| run.points.iter().filter(move |point| is_included(point));
    let mut keys: Vec<PointKey> =
        sides.into_iter().flatten().flat_map(included).map(|point| point.key).collect();
    keys.sort_by(PointKey::order);
    keys.dedup();
    let pair_at = |key: PointKey| {
        let repeats =
            |run: &'a ComparedRun| included(run).filter(|point| point.key == key).collect::<Vec<_>>();
        let sides = sides.map(|runs| runs.iter().map(repeats).filter(|run| !run.is_empty()).collect());
        PointPair { key, sides }
    };
    keys.into_iter().map(pair_at).collect()
}

/// By point, and then in the order of `usual_metrics`, which is told whether the point is of embeddings or rerank.
/// Those that are `asked_for` follow, and are paired even where they stand in for nothing.
pub(super) fn pair_metrics(
    pairs: &[PointPair<'_>],
    usual_metrics: fn(is_pooling: bool) -> &'static [Metric],
    asked_for: &[Metric],
    is_comparable: &dyn Fn(PointKey) -> bool,
) -> Vec<MetricPair> {
    let mut paired = Vec::new();
    for is_pooling in [false, true] {
        let mut metrics = usual_metrics(is_pooling).to_vec();
        for metric in asked_for {
            if !metrics.contains(metric) {
                metrics.push(*metric);
            }
        }
        for metric in metrics {
            let is_needed = |pair: &&PointPair<'_>| {
                pair.needs(metric) || (asked_for.contains(&metric) && pair.may_ask_for(metric))
            };
            let points =
                pairs.iter().filter(|pair| pair.is_shared() && pair.key.workload.is_pooling() == is_pooling);
            paired.extend(pair_metric(metric, points.filter(is_needed), is_comparable));
        }
    }
    paired.sort_by(|a, b| a.key.order(&b.key));
    paired
}

fn pair_metric<'a>(
    metric: Metric,
    pairs: impl Iterator<Item = &'a PointPair<'a>>,
    is_comparable: &dyn Fn(PointKey) -> bool,
) -> Vec<MetricPair> {
    let mut paired = Vec::new();
    let mut comparable_samples = Vec::new();
    for pair in pairs {
        let samples = BOTH_SIDES.map(|side| pair.sample(side, metric));
        let means = samples.each_ref().map(noise::grand_mean);
        let why_noise_is_unknown = UnknownNoise::of(&samples);
        let mut change = None;
        if let [Some(first), Some(second)] = means
            && is_comparable(pair.key)
        {
            change = Some(LogChange { log_ratio: second - first, noise: None });
            comparable_samples.push(samples);
        }
        paired.push(MetricPair {
            key: pair.key,
            metric,
            values: means.map(|mean| mean.map(f64::exp)),
            has_gaps: pair.repeats(SECOND).any(|repeat| !repeat.has(metric)),
            is_uncorrected: pair.is_uncorrected(metric),
            change,
            why_noise_is_unknown,
        });
    }
    // Variances are pooled across points, so the noise can be estimated only once all samples are known.
    let changes = paired.iter_mut().filter_map(|pair| pair.change.as_mut());
    for (change, noise) in changes.zip(noise::estimate(&comparable_samples, metrics::resolution(metric))) {
        change.noise = noise;
    }
    paired
}

/// A list, for a sentence, of the points that only this side has.
pub(super) fn points_only_in(pairs: &[PointPair<'_>], side: usize) -> Option<String> {
    let unpaired = pairs.iter().filter(|pair| pair.sides[other_side(side)].is_empty());
    listed(unpaired.map(|pair| pair.key.to_string()))
}
