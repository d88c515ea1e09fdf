//! How the versions before 4 found the first window that missed an SLO. Only `verify` needs it.

use crate::analysis::{SloTarget, Window};
use crate::model::metric::{Metric, Statistic};
use crate::model::slo::Slo;

pub(super) fn first_miss_s(windows: &[Window], missed: &SloTarget) -> Option<f64> {
    // A latency has no value if its percentile falls among the failed requests.
    let is_due_to_failures = matches!(missed.target.metric, Metric::Latency(..)) && missed.value.is_none();
    let shows_miss =
        |window: &&Window| misses(window, &missed.target) || (is_due_to_failures && window.failed > 0);
    windows.iter().find(shows_miss).map(|window| window.start_s)
}

fn misses(window: &Window, slo: &Slo) -> bool {
    let metric = match slo.metric {
        Metric::FailedRequests => return window.failed > 0,
        Metric::HarmonyErrors => return window.failed > 0 || window.harmony_swallowed > 0,
        Metric::SuspectReplies => return window.suspect > 0,
        Metric::Goodput => Metric::RequestThroughput,
        Metric::Latency(latency, statistic) => Metric::Latency(latency, rounded_up_to_kept(statistic)),
        metric => metric,
    };
    window.measurements().value(metric).is_some_and(|value| !slo.is_met_by(value))
}

fn rounded_up_to_kept(statistic: Statistic) -> Statistic {
    match statistic {
        Statistic::Mean => Statistic::Mean,
        Statistic::Percentile(..=50.0) => Statistic::P50,
        Statistic::Percentile(..=90.0) => Statistic::Percentile(90.0),
        Statistic::Percentile(..=95.0) => Statistic::P95,
        Statistic::Percentile(..=99.0) => Statistic::P99,
        Statistic::Percentile(_) => Statistic::Percentile(100.0),
    }
}
