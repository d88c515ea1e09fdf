//! The tolerance that a metric's noise supports, for a gate that has no verdict.
//!
//! It follows from the noise alone and not from the observed loss, so it is never chosen to let this candidate pass.

use std::collections::BTreeMap;

use super::JudgedMetric;
use crate::compare::error_rates::FALSE_PASS_RATE;
use crate::compare::metrics;
use crate::compare::pairing::MetricPair;
use crate::compare::sample_size::TARGET_POWER;
use crate::model::metric::Metric;

/// A gate with a wider tolerance is not worth advising.
const MAX_PERCENT: f64 = 95.0;

/// For each metric whose noise is too large for its tolerance. Empty if wider tolerances cannot give a verdict.
/// `judged` has an item for each of `pairs`.
pub(super) fn advise(pairs: &[MetricPair], judged: &[JudgedMetric]) -> BTreeMap<Metric, f64> {
    let is_undecided = |metric| judged.iter().any(|one| one.metric == metric && one.reason.needs_more_data());
    let tests: Vec<_> = pairs
        .iter()
        .zip(judged)
        .filter(|(pair, _)| pair.change.is_some() && is_undecided(pair.metric))
        .collect();
    let miss_alpha = (1.0 - TARGET_POWER) / tests.len() as f64;
    let mut supported = BTreeMap::new();
    for (pair, judged) in tests {
        let Some(noise) = pair.noise() else { return BTreeMap::new() };
        // A pass needs room for the apparent loss from noise alone, and for the margin on top of that.
        let log_loss = noise.margin(miss_alpha) + noise.margin(FALSE_PASS_RATE);
        let share = metrics::as_loss(pair.metric, log_loss).exp_m1().abs();
        if share <= judged.tolerance {
            continue;
        }
        let percent = rounded_up(100.0 * share);
        if percent > MAX_PERCENT {
            return BTreeMap::new();
        }
        let widest = supported.entry(pair.metric).or_insert(0.0);
        *widest = f64::max(*widest, percent / 100.0);
    }
    supported
}

fn rounded_up(percent: f64) -> f64 {
    let step = if percent <= 20.0 { 1.0 } else { 5.0 };
    (percent / step).ceil() * step
}
