//! A soak's metrics beside those of the short run that `--baseline` names.

use std::collections::BTreeMap;

use super::BaselineDelta;
use crate::analysis::stats::ratio;
use crate::analysis::{Measurements, PointSummary};
use crate::model::metric::Metric;

const COMPARED_METRICS: [Metric; 5] = [
    Metric::OutputThroughput,
    Metric::TTFT_P50,
    Metric::TTFT_P95,
    Metric::TPOT_P50,
    Metric::AcceptanceLength,
];
const COMPARED_POOLING_METRICS: [Metric; 4] =
    [Metric::PooledThroughput, Metric::InputThroughput, Metric::E2E_P50, Metric::E2E_P95];

/// The compared metrics by key. They are the steady state's if it has a throughput and a latency,
/// since ramp-up and drain weigh more in a short run than in a soak.
fn baseline_metrics(point: &PointSummary) -> BTreeMap<String, f64> {
    let main = point.main_metrics();
    let is_usable = |steady: &Measurements<'_>| {
        steady.value(main.throughput).is_some() && steady.value(main.latency_p50()).is_some()
    };
    let measurements = point.steady_measurements().filter(is_usable).unwrap_or_else(|| point.measurements());
    let compared: &[Metric] =
        if point.workload.is_pooling() { &COMPARED_POOLING_METRICS } else { &COMPARED_METRICS };
    compared.iter().filter_map(|&metric| Some((metric.key(), measurements.value(metric)?))).collect()
}

/// Each is the mean over the short run's repeats.
pub(crate) fn mean_baseline_metrics<'a>(
    repeats: impl IntoIterator<Item = &'a PointSummary>,
) -> BTreeMap<String, f64> {
    let mut values: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for (key, value) in repeats.into_iter().flat_map(baseline_metrics) {
        values.entry(key).or_default().push(value);
    }
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    values.into_iter().map(|(key, values)| (key, mean(&values))).collect()
}

pub(crate) fn baseline_deltas(baseline: &BTreeMap<String, f64>, point: &PointSummary) -> Vec<BaselineDelta> {
    let soak_values = baseline_metrics(point);
    let delta = |(key, &baseline): (&String, &f64)| {
        let soak = soak_values.get(key).copied();
        let change = soak.and_then(|soak| ratio(soak - baseline, baseline));
        BaselineDelta { figure: key.clone(), baseline, soak, change }
    };
    baseline.iter().map(delta).collect()
}
