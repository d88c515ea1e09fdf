//! Whether a missed target has used up its error budget, and so is missed whatever is in doubt; and since when.

use super::latency::LatencyCounts;
use super::tally::{TargetTally, left_out};
use super::{SloTally, SloTarget};
use crate::analysis::over_time::MIN_JUDGED_WINDOWS;
use crate::analysis::stats::ratio;
use crate::analysis::tally::Tally;
use crate::analysis::{PointSummary, QueueTrend, Window};
use crate::model::metric::Metric;

/// What may still speak for the server.
#[derive(Clone, Copy)]
pub(in crate::analysis) struct Doubts<'a> {
    /// The most that a running soak has yet to send, over what it has sent.
    pub share_to_come: f64,
    pub client_paused_s: f64,
    /// Into the point's windows. The best of them is the best that the rest of the soak is taken to do.
    pub steady_windows: &'a [usize],
}

impl SloTally {
    /// For the target of that index, which the point so far has missed.
    pub fn is_miss_certain(
        &self,
        index: usize,
        point: &PointSummary,
        tally: &Tally,
        doubts: Doubts<'_>,
    ) -> bool {
        let Some(missed) = point.slo.as_ref().map(|slo| &slo.targets[index]) else { return false };
        let unserved = point.unserved.unwrap_or_default();
        // A queue that may yet have drained would have sent its arrivals.
        let doubtful_unsent =
            if point.queue_trend() == Some(QueueTrend::Unclear) { unserved.unsent } else { 0 };
        if doubts.share_to_come == 0.0 && doubts.client_paused_s == 0.0 && doubtful_unsent == 0 {
            return true;
        }
        if !missed.is_measured() {
            return doubts.share_to_come == 0.0;
        }
        let certainly_unserved = unserved.total() - doubtful_unsent;
        match &self.targets[index] {
            // It is not known which arrivals waited for the recorder.
            TargetTally::Latency(_) if point.load().is_open() && point.significant_hold_s().is_some() => {
                false
            }
            TargetTally::Latency(target) => {
                let left_out = left_out(target, point, tally, certainly_unserved);
                let mut counts =
                    target.windows.iter().copied().fold(LatencyCounts::default(), LatencyCounts::plus);
                counts.infinite = left_out.infinite as f64;
                for &bound_ms in &left_out.censored_ms {
                    counts.add_reply(&[bound_ms], &target.slo, false);
                }
                counts.miss(target, doubts.share_to_come)
            }
            TargetTally::Other(slo) => best_outcome(missed, point, certainly_unserved, doubts)
                .is_some_and(|value| !slo.is_met_by(value)),
        }
    }

    /// When the first window began that shows the miss of the target of that index.
    pub fn first_miss_s(&self, index: usize, point: &PointSummary) -> Option<f64> {
        // A limit on a count is missed in the window in which the count passes it.
        let mut count = 0;
        for (number, (window, counts)) in point.windows.iter().zip(&self.windows).enumerate() {
            let is_missed = match &self.targets[index] {
                TargetTally::Latency(target) => target.windows[number].miss(target, 0.0),
                TargetTally::Other(slo) => {
                    let mut add = |more: u64| {
                        count += more;
                        Some(count as f64)
                    };
                    let value = match slo.metric {
                        Metric::FailedRequests => add(window.failed),
                        Metric::SuspectReplies => add(window.suspect),
                        Metric::HarmonyErrors => add(counts.harmony_errors),
                        Metric::Goodput => ratio(counts.good as f64, window.duration_s),
                        metric => window.measurements().value(metric),
                    };
                    value.is_some_and(|value| !slo.is_met_by(value))
                }
            };
            if is_missed {
                return Some(window.start_s);
            }
        }
        None
    }
}

/// The best value that the doubts allow, for a metric that is no latency. `None` if there is no telling yet.
fn best_outcome(missed: &SloTarget, point: &PointSummary, unserved: u64, doubts: Doubts<'_>) -> Option<f64> {
    let to_come = doubts.share_to_come;
    let with_best_window = |so_far: f64, metric: Metric| {
        if to_come == 0.0 {
            return Some(so_far);
        }
        let steady: Vec<&Window> = doubts.steady_windows.iter().map(|&index| &point.windows[index]).collect();
        let best = steady.iter().filter_map(|window| window.measurements().value(metric)).reduce(f64::max)?;
        (steady.len() >= MIN_JUDGED_WINDOWS).then_some((so_far + to_come * best) / (1.0 + to_come))
    };
    let without_pauses = |rate: f64| {
        let duration_s = point.duration_s?;
        ratio(rate * duration_s, duration_s - doubts.client_paused_s)
    };
    let measurements = point.measurements().with_unserved(unserved);
    match missed.target.metric {
        Metric::SuccessRate => Some((measurements.value(Metric::SuccessRate)? + to_come) / (1.0 + to_come)),
        Metric::ValidShare => Some((missed.value? + to_come) / (1.0 + to_come)),
        Metric::FailedRequests => measurements.value(Metric::FailedRequests),
        Metric::HarmonyErrors | Metric::SuspectReplies => missed.value,
        // A pause spoils the latencies that goodput goes by, and at best those requests were good.
        Metric::Goodput if doubts.client_paused_s > 0.0 => {
            let served = measurements.value(Metric::RequestThroughput)?;
            with_best_window(without_pauses(served)?, Metric::RequestThroughput)
        }
        Metric::Goodput => with_best_window(missed.value?, Metric::RequestThroughput),
        metric if metric.improves_with_load() => with_best_window(without_pauses(missed.value?)?, metric),
        metric => with_best_window(missed.value?, metric),
    }
}
