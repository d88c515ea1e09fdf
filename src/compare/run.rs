//! A run, reduced to what a comparison needs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::detection::Detection;
use super::lengths::TokenTotals;
use super::requests::{PointRequests, TimedRequest, metric_value, sort_by_send_time};
use super::variance::Variance;
use super::{PointKey, jackknife, metrics};
use crate::analysis::{Accuracy, Finding, PointSummary, SloResult, SoakResult, Summary};
use crate::model::metric::Metric;
use crate::model::record::RunInfo;

#[derive(Clone, Debug)]
pub(crate) struct ComparedRun {
    pub path: String,
    pub sha256: Option<String>,
    /// A result file gives only the label, start, model, protocol, arrivals, meta and whether it is simulated.
    pub info: RunInfo,
    /// Whether it is from a file in the format of `vllm bench serve`, which has no records.
    pub is_result_file: bool,
    /// Why it was not finished.
    pub partial_reason: Option<String>,
    pub soak: Option<SoakResult>,
    pub findings: Vec<Finding>,
    pub points: Vec<MeasuredPoint>,
}

/// How the output of `compare` and `gate` identifies a run.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RunOrigin {
    pub path: String,
    pub sha256: Option<String>,
    pub label: String,
    pub started: String,
    pub simulated: bool,
    pub partial: bool,
}

/// One repeat of one point. A count is absent where a result file does not give it.
#[derive(Clone, Debug)]
pub(crate) struct MeasuredPoint {
    pub id: String,
    pub key: PointKey,
    /// Whether the key's workload is only the mean lengths that were delivered.
    pub workload_is_inferred: bool,
    pub is_complete: bool,
    pub ok: u64,
    pub failed: Option<u64>,
    pub harmony: Option<u64>,
    pub suspect: Option<u64>,
    pub detection: Detection,
    pub observations: BTreeMap<Metric, LogObservation>,
    /// The metrics that token ids corrected, as they would be without. Empty if nothing was corrected.
    pub uncorrected: BTreeMap<Metric, LogObservation>,
    pub tokens: TokenTotals,
    /// Empty for a result file.
    pub tokens_by_prompt: BTreeMap<String, TokenTotals>,
    pub slo: Option<SloResult>,
    pub accuracy: Option<Accuracy>,
}

/// The log of one metric in one repeat.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogObservation {
    pub log: f64,
    /// The variance of `log`, as the jackknife estimates it from this repeat alone.
    pub within_variance: Variance,
}

impl ComparedRun {
    /// `requests` has an item for each of the summary's points.
    pub fn new(path: String, summary: Summary, requests: Vec<PointRequests>) -> Self {
        let points = summary.points.into_iter().zip(requests);
        Self {
            path,
            sha256: summary.archive.map(|archive| archive.sha256),
            info: summary.run,
            is_result_file: false,
            partial_reason: summary.partial_reason,
            soak: summary.soak,
            findings: summary.findings,
            points: points.map(|(point, requests)| MeasuredPoint::new(point, requests)).collect(),
        }
    }

    pub fn is_partial(&self) -> bool {
        self.partial_reason.is_some()
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.info.server.simulated
    }

    pub(super) fn origin(&self) -> RunOrigin {
        RunOrigin {
            path: self.path.clone(),
            sha256: self.sha256.clone(),
            label: self.info.label.clone(),
            started: self.info.started.clone(),
            simulated: self.is_simulated(),
            partial: self.is_partial(),
        }
    }
}

impl MeasuredPoint {
    fn new(point: PointSummary, mut requests: PointRequests) -> Self {
        let uncorrected = uncorrected_observations(&point, &requests);
        sort_by_send_time(&mut requests.timed);
        Self {
            key: PointKey::of(&point),
            workload_is_inferred: false,
            is_complete: point.stop_reason.is_complete(),
            ok: point.requests.ok,
            failed: Some(point.requests.failed),
            harmony: point.harmony.as_ref().map(|kinds| kinds.values().sum()),
            suspect: Some(point.requests.suspect),
            detection: requests.detection.with_summary(&point),
            observations: observations(&point, &requests.timed),
            uncorrected,
            tokens: TokenTotals::sum(requests.tokens_by_prompt.values().copied()),
            tokens_by_prompt: requests.tokens_by_prompt,
            id: point.id,
            slo: point.slo,
            accuracy: point.accuracy,
        }
    }

    pub(super) fn has(&self, metric: Metric) -> bool {
        self.observations.contains_key(&metric)
    }
}

/// `requests` are in the order of sending.
fn observations(point: &PointSummary, requests: &[TimedRequest]) -> BTreeMap<Metric, LogObservation> {
    let measurements = point.measurements_from_schedule();
    let observe = |&metric: &Metric| {
        let log = metrics::log(metric, measurements.value(metric)?)?;
        let within_variance = if metrics::is_acceptance(metric) {
            jackknife::over_windows(metric, &point.windows)
        } else {
            jackknife::over_requests(metric, requests, in_flight(point))
        };
        Some((metric, LogObservation { log, within_variance }))
    };
    metrics::COMPARED.iter().filter_map(observe).collect()
}

/// `requests` are still in the order of their records.
fn uncorrected_observations(
    point: &PointSummary,
    requests: &PointRequests,
) -> BTreeMap<Metric, LogObservation> {
    let Some(correction) = &requests.correction else { return BTreeMap::new() };
    let mut timed = requests.timed.clone();
    for &(index, tpot_ms) in &correction.uncorrected_ms {
        timed[index].tpot_ms = tpot_ms;
    }
    sort_by_send_time(&mut timed);
    let speed = point.measurements().value(Metric::GenerationSpeed);
    let values = [
        (Metric::TPOT_P50, metric_value(Metric::TPOT_P50, &timed)),
        (
            Metric::GenerationSpeed,
            speed.map(|speed| speed * (1.0 + correction.tokens_left_out / requests.generated_tokens)),
        ),
    ];
    let observe = |(metric, value): (Metric, Option<f64>)| {
        let log = metrics::log(metric, value?)?;
        let within_variance = jackknife::over_requests(metric, &timed, in_flight(point));
        Some((metric, LogObservation { log, within_variance }))
    };
    values.into_iter().filter_map(observe).collect()
}

fn in_flight(point: &PointSummary) -> usize {
    point.closed_concurrency().map(f64::from).or(point.mean_in_flight).unwrap_or(1.0).ceil() as usize
}
