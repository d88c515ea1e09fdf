//! Which metrics are compared and gated, and the log scale on which that is done.

use crate::model::metric::{Direction, Latency, Metric};

/// The metrics that `compare` shows, in this order.
pub(crate) const COMPARED: &[Metric] = &[
    Metric::OutputThroughput,
    Metric::PrefillSpeed,
    Metric::GenerationSpeed,
    Metric::TTFT_P50,
    Metric::TTFT_P95,
    Metric::TTFT_P99,
    Metric::TPOT_P50,
    Metric::ITL_P50,
    Metric::ITL_P99,
    Metric::E2E_P50,
    Metric::AcceptanceLength,
    Metric::AcceptanceRate,
];

/// Likewise for embeddings and rerank.
const COMPARED_FOR_POOLING: &[Metric] =
    &[Metric::PooledThroughput, Metric::InputThroughput, Metric::E2E_P50, Metric::E2E_P95, Metric::E2E_P99];

/// The metrics that the gate judges without being given a tolerance for them, in this order.
const GATED: &[Metric] = &[
    Metric::OutputThroughput,
    Metric::TTFT_P95,
    Metric::TPOT_P50,
    Metric::AcceptanceLength,
    Metric::AcceptanceRate,
];

const GATED_FOR_POOLING: &[Metric] = &[Metric::PooledThroughput, Metric::E2E_P50, Metric::E2E_P95];

/// A stand-in, and the metric that it replaces where that one was not measured.
const STAND_INS: [(Metric, Metric); 2] = [
    // llama-server does not count its speculative steps.
    (Metric::AcceptanceRate, Metric::AcceptanceLength),
    // vLLM's client saves only the 99th percentile unless it is asked for more.
    (Metric::TTFT_P99, Metric::TTFT_P95),
];

/// An acceptance rate of 0 is a real result but has no log, so it is raised to this.
const MIN_ACCEPTANCE_RATE: f64 = 0.001;

/// 0.01%. Measurements that agree exactly are still no finer than their clocks.
pub(super) const CLOCK_RESOLUTION: f64 = 1e-4;
/// ITL's percentiles come from histograms, whose buckets hide the noise below this.
const ITL_RESOLUTION: f64 = 1e-3;

pub(super) fn compared(is_pooling: bool) -> &'static [Metric] {
    if is_pooling { COMPARED_FOR_POOLING } else { COMPARED }
}

pub(super) fn gated(is_pooling: bool) -> &'static [Metric] {
    if is_pooling { GATED_FOR_POOLING } else { GATED }
}

/// The least standard error of a change.
pub(super) fn resolution(metric: Metric) -> f64 {
    if matches!(metric, Metric::Latency(Latency::Itl, _)) { ITL_RESOLUTION } else { CLOCK_RESOLUTION }
}

/// The metric that this one replaces, if it is a stand-in.
pub(super) fn stands_in_for(metric: Metric) -> Option<Metric> {
    STAND_INS.into_iter().find(|&(stand_in, _)| stand_in == metric).map(|(_, preferred)| preferred)
}

/// Whether only a server with speculative decoding has this metric.
pub(crate) fn is_acceptance(metric: Metric) -> bool {
    matches!(metric, Metric::AcceptanceLength | Metric::AcceptanceRate)
}

/// Absent for a value that has no finite log, such as 0.
pub(super) fn log(metric: Metric, value: f64) -> Option<f64> {
    let value = if metric == Metric::AcceptanceRate { value.max(MIN_ACCEPTANCE_RATE) } else { value };
    let log = value.ln();
    log.is_finite().then_some(log)
}

/// Signs a change so that it is positive for the worse. Applied to a loss, it gives the change back.
pub(crate) fn as_loss(metric: Metric, change: f64) -> f64 {
    match metric.direction() {
        Direction::HigherIsBetter => -change,
        Direction::LowerIsBetter => change,
    }
}

/// The loss, on the log scale, of a metric that is worse by this share.
pub(super) fn log_loss(metric: Metric, share: f64) -> f64 {
    // No metric can fall by more than 100%.
    let change = as_loss(metric, share).max(-1.0);
    as_loss(metric, change.ln_1p())
}
