//! Judges each metric at each point against its tolerance.
//!
//! A metric passes a one-sided non-inferiority test, with the tolerance as its margin. It fails if its loss
//! is beyond the tolerance and significantly above 0. Between the two it has no verdict.

use serde::Serialize;

use super::GateVerdict;
use super::tolerance::{self, Tolerance};
use crate::compare::error_rates::{FALSE_FAIL_RATE, FALSE_PASS_RATE};
use crate::compare::pairing::MetricPair;
use crate::compare::sample_size::{self, Effect, SampleSizeAdvice};
use crate::compare::{FIRST, NoiseSource, PointKey, SECOND, UnknownNoise, metrics};
use crate::model::metric::{Latency, Metric};

/// One metric at one point. Changes are shares of the baseline: -0.1 is 10% less.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct JudgedMetric {
    pub point: String,
    #[serde(flatten)]
    pub key: PointKey,
    #[serde(rename = "figure")]
    pub metric: Metric,
    pub baseline: Option<f64>,
    pub candidate: Option<f64>,
    pub change: Option<f64>,
    /// The one-sided 90% confidence bound of the change, on the side of the worse.
    pub at_worst: Option<f64>,
    pub tolerance: f64,
    pub noise_from: Option<NoiseSource>,
    pub verdict: GateVerdict,
    pub reason: VerdictReason,
    #[serde(skip)]
    pub why_noise_is_unknown: UnknownNoise,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum VerdictReason {
    WithinTolerance,
    Worse,
    TooNoisy,
    NoiseUnknown,
    NotMeasured,
    NotComparable,
}

impl VerdictReason {
    fn verdict(self) -> GateVerdict {
        match self {
            Self::WithinTolerance => GateVerdict::Pass,
            Self::Worse => GateVerdict::Fail,
            Self::TooNoisy | Self::NoiseUnknown | Self::NotMeasured | Self::NotComparable => {
                GateVerdict::Undecided
            }
        }
    }

    /// Whether only noise keeps the metric from a verdict.
    pub(super) fn needs_more_data(self) -> bool {
        match self {
            Self::TooNoisy | Self::NoiseUnknown => true,
            Self::WithinTolerance | Self::Worse | Self::NotMeasured | Self::NotComparable => false,
        }
    }
}

/// False where there is nothing that could have got worse: replies of one token have no TPOT, and a
/// baseline without speculation has no acceptance. A metric with a tolerance of its own is always expected.
pub(super) fn is_applicable(pair: &MetricPair, tolerances: &[Tolerance]) -> bool {
    let has_own_tolerance = tolerances.iter().any(|tolerance| tolerance.metric == Some(pair.metric));
    if has_own_tolerance || pair.values[FIRST].is_some() {
        return true;
    }
    let neither_has_tpot =
        matches!(pair.metric, Metric::Latency(Latency::Tpot, _)) && pair.values[SECOND].is_none();
    !neither_has_tpot && !metrics::is_acceptance(pair.metric)
}

pub(super) fn judge(pairs: &[MetricPair], tolerances: &[Tolerance]) -> Vec<JudgedMetric> {
    let tests = pairs.iter().filter(|pair| pair.change.is_some()).count() as f64;
    let fail_alpha = FALSE_FAIL_RATE / tests;
    pairs.iter().map(|pair| judge_metric(pair, tolerances, fail_alpha)).collect()
}

fn judge_metric(pair: &MetricPair, tolerances: &[Tolerance], fail_alpha: f64) -> JudgedMetric {
    let effect = effect(pair, tolerances);
    let worst_loss = effect.and_then(|effect| Some(effect.loss + effect.noise?.margin(FALSE_PASS_RATE)));
    let reason = match effect {
        None if pair.is_measured_on_both_sides() => VerdictReason::NotComparable,
        None => VerdictReason::NotMeasured,
        Some(effect) if is_regression(effect, fail_alpha) => VerdictReason::Worse,
        // A repeat that lacks the metric cannot hide a regression in the others, but it forbids a pass.
        Some(_) if pair.has_gaps => VerdictReason::NotMeasured,
        Some(effect) => match worst_loss {
            None => VerdictReason::NoiseUnknown,
            Some(loss) if loss <= effect.tolerated_loss => VerdictReason::WithinTolerance,
            Some(_) => VerdictReason::TooNoisy,
        },
    };
    JudgedMetric {
        point: pair.key.to_string(),
        key: pair.key,
        metric: pair.metric,
        baseline: pair.values[FIRST],
        candidate: pair.values[SECOND],
        change: pair.change.map(|change| change.log_ratio.exp_m1()),
        at_worst: worst_loss.map(|loss| metrics::as_loss(pair.metric, loss).exp_m1()),
        tolerance: tolerance::share_for(pair.metric, tolerances),
        noise_from: pair.noise().map(|noise| noise.source),
        verdict: reason.verdict(),
        reason,
        why_noise_is_unknown: pair.why_noise_is_unknown,
    }
}

fn is_regression(effect: Effect, alpha: f64) -> bool {
    effect.loss > effect.tolerated_loss && effect.noise.is_some_and(|noise| effect.loss > noise.margin(alpha))
}

pub(super) fn advise_sample_size(pairs: &[MetricPair], tolerances: &[Tolerance]) -> SampleSizeAdvice {
    let effects: Vec<Effect> = pairs.iter().filter_map(|pair| effect(pair, tolerances)).collect();
    sample_size::advise(&effects)
}

fn effect(pair: &MetricPair, tolerances: &[Tolerance]) -> Option<Effect> {
    let change = pair.change?;
    let metric = pair.metric;
    Some(Effect {
        metric,
        loss: metrics::as_loss(metric, change.log_ratio),
        tolerated_loss: metrics::log_loss(metric, tolerance::share_for(metric, tolerances)),
        noise: change.noise,
    })
}
