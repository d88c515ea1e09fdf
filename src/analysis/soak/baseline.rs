//! A soak's metrics beside those of the short run that `--baseline` names.

use std::collections::BTreeMap;

use super::BaselineDelta;
use crate::analysis::stats::ratio;
use crate::analysis::{Measurements, PointSummary};
use crate::model::metric::Metric;
use crate::model::plan::SoakBaseline;

const COMPARED_METRICS: [Metric; 5] = [
    Metric::OutputThroughput,
    Metric::TTFT_P50,
    Metric::TTFT_P95,
    Metric::TPOT_P50,
    Metric::AcceptanceLength,
];

/// The compared metrics by key. They are the steady state's if it has a throughput and a TTFT,
/// since ramp-up and drain weigh more in a short run than in a soak.
pub(crate) fn baseline_metrics(point: &PointSummary) -> BTreeMap<String, f64> {
    let is_usable = |steady: &Measurements<'_>| {
        steady.value(Metric::OutputThroughput).is_some() && steady.value(Metric::TTFT_P50).is_some()
    };
    let measurements = point.steady_measurements().filter(is_usable).unwrap_or_else(|| point.measurements());
    COMPARED_METRICS
        .into_iter()
        .filter_map(|metric| Some((metric.key(), measurements.value(metric)?)))
        .collect()
}

pub(super) fn deltas(baseline: &SoakBaseline, point: &PointSummary) -> Vec<BaselineDelta> {
    let soak_values = baseline_metrics(point);
    let delta = |(key, &baseline): (&String, &f64)| {
        let soak = soak_values.get(key).copied();
        let change = soak.and_then(|soak| ratio(soak - baseline, baseline));
        BaselineDelta { figure: key.clone(), baseline, soak, change }
    };
    baseline.metrics.iter().map(delta).collect()
}
