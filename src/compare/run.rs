//! A run, reduced to what a comparison needs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::PointKey;
use super::detection::Detection;
use super::lengths::TokenTotals;
use super::observations::{Measurement, Observations};
use super::requests::PointRequests;
use crate::analysis::{Accuracy, Finding, PointSummary, QueueTrend, SloResult, SoakResult, Summary};
use crate::model::metric::Metric;
use crate::model::plan::Plan;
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
    /// With the requests that hung, or that an outage kept from being sent.
    pub failed: Option<u64>,
    pub cut_off: u64,
    pub queue_trend: Option<QueueTrend>,
    pub harmony: Option<u64>,
    pub suspect: Option<u64>,
    pub has_probes: bool,
    pub detection: Detection,
    pub observations: Observations,
    /// The metrics that token ids corrected, as they would be without. Empty if nothing was corrected.
    pub uncorrected: Observations,
    pub tokens: TokenTotals,
    /// Empty for a result file.
    pub tokens_by_prompt: BTreeMap<String, TokenTotals>,
    pub slo: Option<SloResult>,
    pub accuracy: Option<Accuracy>,
    /// The share of speculative steps that accepted each draft position. Empty where the engine does not tell.
    pub acceptance_by_position: Vec<f64>,
}

impl ComparedRun {
    /// With the metrics of `compare`.
    #[cfg(test)]
    pub fn new(path: String, summary: Summary, requests: Vec<PointRequests>) -> Self {
        Self::with_metrics(path, summary, requests, super::metrics::COMPARED)
    }

    /// `requests` has an item for each of the summary's points.
    pub(super) fn with_metrics(
        path: String,
        summary: Summary,
        requests: Vec<PointRequests>,
        metrics: &[Metric],
    ) -> Self {
        let measured = |(point, requests)| MeasuredPoint::new(&summary.run.plan, point, requests, metrics);
        let points = summary.points.into_iter().zip(requests).map(measured).collect();
        Self {
            path,
            sha256: summary.archive.map(|archive| archive.sha256),
            info: summary.run,
            is_result_file: false,
            partial_reason: summary.partial_reason,
            soak: summary.soak,
            findings: summary.findings,
            points,
        }
    }

    pub fn is_partial(&self) -> bool {
        self.partial_reason.is_some()
    }

    pub(super) fn finding(&self, code: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.code == code)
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
    fn new(plan: &Plan, point: PointSummary, requests: PointRequests, metrics: &[Metric]) -> Self {
        let measurement = Measurement { plan, point: &point, requests: &requests };
        let observations = measurement.observations(metrics);
        let uncorrected = measurement.uncorrected_observations(metrics);
        let unserved = point.unserved.unwrap_or_default();
        Self {
            key: PointKey::of(&point),
            workload_is_inferred: false,
            is_complete: point.stop_reason.is_complete(),
            ok: point.requests.ok,
            failed: Some(point.requests.failed + unserved.hung + unserved.in_outages),
            cut_off: point.requests.cut_off,
            queue_trend: point.queue_trend(),
            harmony: point.harmony.as_ref().map(|kinds| kinds.values().sum()),
            suspect: Some(point.requests.suspect),
            has_probes: point.pooling.is_some_and(|pooling| pooling.probes > 0),
            detection: requests.detection.with_summary(&point),
            observations,
            uncorrected,
            tokens: TokenTotals::sum(requests.tokens_by_prompt.values().copied()),
            tokens_by_prompt: requests.tokens_by_prompt,
            id: point.id,
            slo: point.slo,
            accuracy: point.accuracy,
            acceptance_by_position: point.spec_decode.and_then(|spec| spec.per_position).unwrap_or_default(),
        }
    }

    pub(super) fn has(&self, metric: Metric) -> bool {
        self.observations.contains_key(&metric)
    }
}
