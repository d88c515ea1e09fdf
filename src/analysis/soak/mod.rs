//! The verdict on one long point: did it stay as it began?

mod bursts;
mod drift;
mod incidents;
mod result;
pub(super) mod splice;

pub(crate) use self::bursts::{bursts, steady_suspects};
pub(crate) use self::drift::{baseline_figures, drifts};
pub use self::result::{BaselineDelta, Drift, Gap, Incident, SoakResult, SoakVerdict};
use super::tally::Tally;
use super::{PointSummary, SloTarget, Window};
use crate::analysis::with_value;
use crate::base::clock::seconds;
use crate::model::metric::{Latency, Metric, Statistic};
use crate::model::plan::{Plan, SoakPlan};
use crate::model::slo::Slo;

/// With fewer, the start cannot be told from the end.
pub(crate) const MIN_JUDGED_WINDOWS: usize = 4;

pub(super) fn judge(
    plan: &Plan,
    soak: &SoakPlan,
    point: &PointSummary,
    tally: &Tally,
    gaps: Vec<Gap>,
) -> SoakResult {
    let planned_s = plan.max_seconds.unwrap_or_default();
    let incidents = incidents::of(point, tally);
    let mut troubles = incidents.troubles;
    // A restart explains its own failures, and either explains a dip.
    let is_explained =
        |burst: &Incident| troubles.iter().any(|other| other.kind == "restart" && other.overlaps(burst));
    let unexplained: Vec<Incident> =
        bursts(&point.windows).into_iter().filter(|burst| !is_explained(burst)).collect();
    troubles.extend(unexplained);

    let judged = steady_windows(point, tally, &troubles);
    let (drift, drifting) = drifts(&judged, soak, planned_s);
    troubles.extend(drifting);
    // With no output at all there is no steady window, and that is the worst case.
    let calm = if judged.is_empty() { point.windows.iter().collect() } else { judged.clone() };
    troubles.extend(steady_suspects(&calm, &plan.slos));
    troubles.extend(point.slo.iter().flat_map(|slo| slo.missed()).map(|missed| Incident {
        kind: "slo".to_owned(),
        figure: Some(missed.target()),
        began_s: first_miss(&point.windows, missed),
        ended_s: None,
        message: format!("The soak missed {}.", with_value(missed)),
    }));
    troubles.sort_by(|a, b| a.began_s.unwrap_or(0.0).total_cmp(&b.began_s.unwrap_or(0.0)));

    let doubts = [
        (!point.stop_reason.is_complete()).then(|| "it did not run to its end".to_owned()),
        incidents.client_paused.then(|| "this machine stood still for a while, so a stall may not have been the server's".to_owned()),
        (judged.len() < MIN_JUDGED_WINDOWS).then(|| {
            format!("drift takes {MIN_JUDGED_WINDOWS} steady windows to judge, and there were {}: soak for longer, or shorten --window", judged.len())
        }),
        drift.iter().find(|one| one.is_unsettled).map(|one| {
            format!("{} ended over --max-drift from its start, but its windows are too noisy to be sure: lengthen --window", one.figure)
        }),
        is_blind(&drift, soak).then(|| "its windows vary too much for a loss of speed to show: lengthen --window, and soak for longer".to_owned()),
    ];
    let doubt = doubts.into_iter().flatten().next();
    SoakResult {
        verdict: match (troubles.is_empty(), &doubt) {
            (false, _) => SoakVerdict::Fail,
            (true, Some(_)) => SoakVerdict::Undecided,
            (true, None) => SoakVerdict::Pass,
        },
        reason: doubt.filter(|_| troubles.is_empty()),
        planned_s,
        elapsed_s: tally.evidence.sending_s,
        judged_windows: judged.len() as u64,
        troubles,
        drift,
        gaps,
        baseline: soak.baseline.iter().flat_map(|baseline| drift::distances(baseline, point)).collect(),
    }
}

/// Whether even three times the allowed drift could have hidden in the noise of both measures of speed.
fn is_blind(drift: &[Drift], soak: &SoakPlan) -> bool {
    hidden_loss(drift).is_none_or(|hidden| hidden > 3.0 * soak.max_drift.max(0.1))
}

/// The largest loss of speed that neither of its measures would have shown.
pub(crate) fn hidden_loss(drift: &[Drift]) -> Option<f64> {
    let of_speed =
        drift.iter().filter(|one| ["output_tokens_per_s", "tpot_p50_ms"].contains(&one.figure.as_str()));
    of_speed.map(|one| one.detectable).min_by(f64::total_cmp)
}

/// Those that hold neither a start of the load, nor its end, nor a trouble or the recovery from one.
fn steady_windows<'a>(point: &'a PointSummary, tally: &Tally, troubles: &[Incident]) -> Vec<&'a Window> {
    let origin_us = tally.outline.whole_span().map_or(0, |span| span.from_us);
    let request_s = point.latencies.e2e_ms.map_or(0.0, |e2e| e2e.p95 / 1e3);
    let steady = tally.rounds.iter().filter_map(|(&round, tallied)| {
        let span = tallied.steady?.span;
        // Where the process was killed, or still runs, the requests in flight have no records.
        let unrecorded_s = if tally.outline.stopped_sending(round) { 0.0 } else { request_s };
        Some((seconds(span.from_us - origin_us), seconds(span.to_us - origin_us) - unrecorded_s))
    });
    let steady: Vec<(f64, f64)> = steady.collect();
    let is_steady = |window: &&Window| {
        let (from_s, to_s) = (window.start_s, window.start_s + window.duration_s);
        let is_troubled = |trouble: &Incident| {
            trouble.began_s.unwrap_or(0.0) < to_s
                && trouble.ended_s.is_none_or(|ended_s| ended_s + request_s > from_s)
        };
        steady.iter().any(|&(first_s, last_s)| first_s <= from_s && to_s <= last_s + 1e-6)
            && !troubles.iter().any(is_troubled)
    };
    point.windows.iter().filter(is_steady).collect()
}

fn first_miss(windows: &[Window], target: &SloTarget) -> Option<f64> {
    let is_by_failures = matches!(target.target.metric, Metric::Latency(..)) && target.value.is_none();
    let shows_it = |window: &&Window| misses(window, &target.target) || (is_by_failures && window.failed > 0);
    windows.iter().find(shows_it).map(|window| window.start_s)
}

/// Whether a window shows what the whole soak missed, as nearly as its own figures can.
pub(crate) fn misses(window: &Window, slo: &Slo) -> bool {
    let ended = window.ok + window.failed;
    let value = match slo.metric {
        Metric::SuccessRate => (ended > 0).then(|| window.ok as f64 / ended as f64),
        Metric::FailedRequests | Metric::HarmonyErrors => return window.failed > 0,
        Metric::SuspectReplies => return window.suspect > 0,
        Metric::OutputThroughput => window.rates.output_tokens_per_s,
        Metric::InputThroughput => window.rates.input_tokens_per_s,
        Metric::RequestThroughput | Metric::Goodput => window.rates.requests_per_s,
        Metric::AcceptanceLength => window.spec_decode.as_ref().and_then(|spec| spec.acceptance_length),
        Metric::AcceptanceRate => window.spec_decode.as_ref().and_then(|spec| spec.acceptance_rate),
        Metric::PrefillSpeed | Metric::GenerationSpeed | Metric::ServerMemory | Metric::GpuMemory => None,
        Metric::Latency(latency, statistic) => {
            let of = match latency {
                Latency::Ttft => window.latencies.ttft_ms,
                Latency::Answer => window.latencies.answer_ms,
                Latency::Tpot => window.latencies.tpot_ms,
                Latency::E2e => window.latencies.e2e_ms,
                Latency::Itl => None,
            };
            of.map(|of| match statistic {
                Statistic::Mean => of.mean,
                Statistic::Percentile(..=50.0) => of.p50,
                Statistic::Percentile(..=90.0) => of.p90,
                Statistic::Percentile(..=95.0) => of.p95,
                Statistic::Percentile(..=99.0) => of.p99,
                Statistic::Percentile(_) => of.max,
            })
        }
    };
    value.is_some_and(|value| !slo.is_met_by(value))
}
