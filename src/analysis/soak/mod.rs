//! The verdict on a soak: did one long point stay as it began?

pub(super) mod attempts;
mod baseline;
mod bursts;
mod drift;
mod outages;
mod result;
mod slo_misses;
#[cfg(test)]
mod tests;

pub(crate) use self::baseline::baseline_metrics;
pub(crate) use self::bursts::{bursts, persistent_suspects};
pub(crate) use self::drift::{MIN_JUDGED_WINDOWS, drifts, hidden_loss};
pub(crate) use self::result::IncidentKind;
pub use self::result::{BaselineDelta, Drift, Gap, Incident, SoakResult, SoakVerdict};
pub(crate) use self::slo_misses::misses;
use super::tally::Tally;
use super::{PointSummary, Window, slo};
use crate::base::clock::seconds;
use crate::model::plan::{Plan, SoakPlan};

/// A soak passes only if it could have shown a loss of speed of this many times `--max-drift`.
const MAX_HIDDEN_LOSS_FACTOR: f64 = 3.0;
/// The default `--max-drift`. A stricter one does not ask for quieter windows, or few soaks would get a verdict.
const MIN_DRIFT_FOR_HIDDEN_LOSS: f64 = 0.1;
/// One tick of the clock: a window's end is a sum of two rounded numbers.
const ROUNDING_S: f64 = 1e-6;

pub(super) fn judge(
    plan: &Plan,
    soak: &SoakPlan,
    point: &PointSummary,
    tally: &Tally,
    gaps: Vec<Gap>,
) -> SoakResult {
    let planned_s = plan.max_seconds.unwrap_or_default();
    let outages = outages::find(point, tally);
    let mut incidents = outages.incidents;
    incidents.extend(bursts_outside_restarts(&point.windows, &incidents));

    // An outage or a burst explains its own dip in speed, so drift is judged without their windows.
    let steady = steady_windows(point, tally, &incidents);
    let (drift, drift_incidents) = drifts(&steady, soak, planned_s);
    incidents.extend(drift_incidents);
    // A soak whose replies are all empty has no steady window, and must still fail for them.
    let checked_for_suspects =
        if steady.is_empty() { point.windows.iter().collect() } else { steady.clone() };
    incidents.extend(persistent_suspects(&checked_for_suspects, &plan.slos));
    incidents.extend(slo_misses::incidents(point));
    incidents.sort_by(|a, b| a.began_s.unwrap_or(0.0).total_cmp(&b.began_s.unwrap_or(0.0)));

    let (verdict, reason) = if !incidents.is_empty() {
        (SoakVerdict::Fail, None)
    } else if let Some(reason) = why_undecided(soak, point, outages.client_paused, steady.len(), &drift) {
        (SoakVerdict::Undecided, Some(reason))
    } else {
        (SoakVerdict::Pass, None)
    };
    SoakResult {
        verdict,
        reason,
        planned_s,
        elapsed_s: tally.diagnostics.sending_s,
        judged_windows: steady.len() as u64,
        troubles: incidents,
        drift,
        gaps,
        baseline: soak
            .baseline
            .as_ref()
            .map(|baseline| baseline::deltas(baseline, point))
            .unwrap_or_default(),
    }
}

/// A restart explains the requests that fail during it.
fn bursts_outside_restarts(windows: &[Window], outages: &[Incident]) -> Vec<Incident> {
    let is_in_restart = |burst: &Incident| {
        outages.iter().any(|outage| outage.is(IncidentKind::Restart) && outage.overlaps(burst))
    };
    bursts(windows).into_iter().filter(|burst| !is_in_restart(burst)).collect()
}

/// Why a soak without an incident cannot pass, if it cannot.
fn why_undecided(
    soak: &SoakPlan,
    point: &PointSummary,
    client_paused: bool,
    steady_windows: usize,
    drift: &[Drift],
) -> Option<String> {
    if !point.stop_reason.is_complete() {
        return Some("it did not run to its end".to_owned());
    }
    if let Some(target) = point.slo.iter().flat_map(|slo| slo.undecided()).next() {
        return Some(slo::why_undecided(target));
    }
    if client_paused {
        return Some(
            "this machine stood still for a while, so a stall may not have been the server's".to_owned(),
        );
    }
    if steady_windows < MIN_JUDGED_WINDOWS {
        return Some(format!(
            "drift takes {MIN_JUDGED_WINDOWS} steady windows to judge, and there were {steady_windows}: \
             soak for longer, or shorten --window"
        ));
    }
    if let Some(unsettled) = drift.iter().find(|drift| drift.is_unsettled) {
        return Some(format!(
            "{} ended over --max-drift from its start, but its windows are too noisy to be sure: \
             lengthen --window",
            unsettled.figure
        ));
    }
    let max_hidden_loss = MAX_HIDDEN_LOSS_FACTOR * soak.max_drift.max(MIN_DRIFT_FOR_HIDDEN_LOSS);
    if hidden_loss(drift).is_none_or(|loss| loss > max_hidden_loss) {
        return Some(
            "its windows vary too much for a loss of speed to show: lengthen --window, and soak for longer"
                .to_owned(),
        );
    }
    None
}

/// The windows that hold no ramp-up, no drain, no incident and no recovery from one.
fn steady_windows<'a>(point: &'a PointSummary, tally: &Tally, incidents: &[Incident]) -> Vec<&'a Window> {
    let origin_us = tally.spans.whole_span().map_or(0, |span| span.from_us);
    let slow_request_s = point.latencies.e2e_ms.map_or(0.0, |e2e| e2e.p95 / 1e3);
    let mut steady_spans_s = Vec::new();
    for (&number, round) in &tally.rounds {
        let Some(steady) = round.steady else { continue };
        // Where the process was killed, or still runs, the requests in flight have no records.
        let unrecorded_s = if tally.spans.stopped_sending(number) { 0.0 } else { slow_request_s };
        let from_s = seconds(steady.span.from_us - origin_us);
        let to_s = seconds(steady.span.to_us - origin_us) - unrecorded_s;
        steady_spans_s.push(from_s..=to_s);
    }
    let is_in_steady_state = |window: &Window| {
        steady_spans_s
            .iter()
            .any(|span| *span.start() <= window.start_s && window.end_s() <= span.end() + ROUNDING_S)
    };
    // The recovery lasts until the requests that were in flight have ended.
    let is_disturbed = |window: &Window| {
        incidents.iter().any(|incident| {
            incident.began_s.unwrap_or(0.0) < window.end_s()
                && incident.ended_s.is_none_or(|ended_s| ended_s + slow_request_s > window.start_s)
        })
    };
    point.windows.iter().filter(|window| is_in_steady_state(window) && !is_disturbed(window)).collect()
}
