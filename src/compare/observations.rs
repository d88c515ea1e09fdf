//! Each metric's value in one measurement, with the noise that the measurement alone shows.

use std::collections::BTreeMap;

use super::requests::{PointRequests, TimedRequest, latency_ms, metric_value, put_in_order};
use super::schedules::ScheduleId;
use super::variance::Variance;
use super::{jackknife, metrics};
use crate::analysis::PointSummary;
use crate::base::clock::micros;
use crate::model::metric::{Latency, Metric};
use crate::model::plan::Plan;

/// The log of one metric in one repeat.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogObservation {
    pub log: f64,
    /// The variance of `log`, as the jackknife estimates it from this repeat alone.
    pub within_variance: Variance,
    /// Whether a queue swung too slowly for that estimate to hold.
    pub is_autocorrelated: bool,
    /// Present if the repeat had random arrivals.
    pub schedule: Option<ScheduleId>,
}

pub(super) type Observations = BTreeMap<Metric, LogObservation>;

/// One repeat of one point of an archive.
pub(super) struct Measurement<'a> {
    pub plan: &'a Plan,
    pub point: &'a PointSummary,
    pub requests: &'a PointRequests,
}

impl Measurement<'_> {
    pub fn observations(&self, metrics: &[Metric]) -> Observations {
        let timed = put_in_order(self.requests.timed.clone(), self.point.load().is_open());
        let measurements = self.point.measurements_from_schedule();
        let observe = |&metric: &Metric| {
            // The summary keeps only the usual percentiles.
            let value = measurements.value(metric).or_else(|| latency_ms(metric, &timed, &self.requests.itl));
            Some((metric, self.observation(metric, value?, &timed)?))
        };
        metrics.iter().filter_map(observe).collect()
    }

    /// Those of the metrics that token ids corrected, as they would be without. Empty if nothing was corrected.
    pub fn uncorrected_observations(&self, metrics: &[Metric]) -> Observations {
        let Some(correction) = &self.requests.correction else { return Observations::new() };
        let mut timed = self.requests.timed.clone();
        for &(index, tpot_ms) in &correction.uncorrected_ms {
            timed[index].tpot_ms = tpot_ms;
        }
        let timed = put_in_order(timed, self.point.load().is_open());
        let observe = |&metric: &Metric| {
            let value = match metric {
                Metric::Latency(Latency::Tpot, _) => metric_value(metric, &timed)?,
                Metric::GenerationSpeed => {
                    let share_left_out = correction.tokens_left_out / self.requests.generated_tokens;
                    self.point.measurements().value(metric)? * (1.0 + share_left_out)
                }
                _ => return None,
            };
            Some((metric, self.observation(metric, value, &timed)?))
        };
        metrics.iter().filter_map(observe).collect()
    }

    fn observation(&self, metric: Metric, value: f64, timed: &[TimedRequest]) -> Option<LogObservation> {
        let log = metrics::log(metric, value)?;
        let is_autocorrelated =
            self.point.load().is_open() && jackknife::queue_outlasts_blocks(metric, timed);
        let mut within_variance = if metrics::is_acceptance(metric) {
            jackknife::over_windows(metric, &self.point.windows)
        } else {
            jackknife::over_requests(metric, timed, &self.requests.itl, in_flight(self.point))
        };
        if metric.improves_with_load()
            && let Some(workers) = self.point.closed_concurrency()
        {
            within_variance.value += jackknife::drain_variance(timed, workers as usize);
        }
        Some(LogObservation { log, within_variance, is_autocorrelated, schedule: self.schedule() })
    }

    fn schedule(&self) -> Option<ScheduleId> {
        self.plan.workload_options.arrivals?.burstiness?;
        let planned = self.plan.points.iter().find(|planned| planned.id == self.point.id)?;
        Some(ScheduleId {
            seed: self.plan.seed,
            repeat: self.point.repeat,
            num_prompts: planned.num_prompts,
            max_us: self.plan.max_seconds.map(micros),
        })
    }
}

/// How many of the point's requests overlap.
pub(super) fn in_flight(point: &PointSummary) -> usize {
    point.closed_concurrency().map(f64::from).or(point.mean_in_flight).unwrap_or(1.0).ceil() as usize
}
