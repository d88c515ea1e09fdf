//! The SLOs that a soak missed, and the windows in which each miss shows.

use super::{Incident, IncidentKind};
use crate::analysis::{PointSummary, SloTarget, Window, target_with_value};
use crate::model::metric::{Metric, Statistic};
use crate::model::slo::Slo;

/// One for each target that the soak as a whole missed.
pub(super) fn incidents(point: &PointSummary) -> Vec<Incident> {
    let Some(result) = &point.slo else { return Vec::new() };
    let incident = |missed: &SloTarget| Incident {
        kind: IncidentKind::Slo.name().to_owned(),
        figure: Some(missed.target()),
        began_s: first_miss_s(&point.windows, missed),
        ended_s: None,
        message: format!("The soak missed {}.", target_with_value(missed)),
    };
    result.missed().map(incident).collect()
}

fn first_miss_s(windows: &[Window], missed: &SloTarget) -> Option<f64> {
    // A latency has no value if its percentile falls among the failed requests.
    let is_due_to_failures = matches!(missed.target.metric, Metric::Latency(..)) && missed.value.is_none();
    let shows_miss =
        |window: &&Window| misses(window, &missed.target) || (is_due_to_failures && window.failed > 0);
    windows.iter().find(shows_miss).map(|window| window.start_s)
}

/// Whether one window misses an SLO. A window keeps less than a point, so this only approximates
/// the point's verdict:
///
/// - A limit on failures, Harmony errors or suspect replies is missed by the first one, whatever the
///   limit is, and any failure passes for a Harmony error.
/// - Request throughput stands in for goodput.
/// - A percentile is rounded up to the next that a window keeps.
/// - Latencies are those of the `ok` requests alone, and count from the send even in an open loop.
/// - A metric that the window lacks is no miss.
pub(crate) fn misses(window: &Window, slo: &Slo) -> bool {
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
