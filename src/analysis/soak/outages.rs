//! Finds stalls and restarts: the times at which the server gave no output, or went away.

use super::{Incident, IncidentKind};
use crate::analysis::PointSummary;
use crate::analysis::silence::{MIN_STALL_S, stall_threshold_s};
use crate::analysis::spans::Span;
use crate::analysis::tally::Tally;
use crate::base::clock::seconds;
use crate::base::units::number;

/// A refused connection without this much silence is a full listen backlog, not a restart.
const MIN_RESTART_US: u64 = 200_000;
/// A dying server may refuse connections, or lose its counters, this long before its last output.
const SHUTDOWN_US: u64 = 500_000;
/// Where replies come in one chunk, a stall lasts three times the p95 of E2E. This also converts to seconds.
const STALL_S_PER_E2E_MS: f64 = 3e-3;
/// A silence that ends within this many slots of the end of sending may not have ended at all.
const MIN_RECOVERY_SLOTS: u64 = 2;
/// Bounds the summary of a server that keeps crashing.
const MAX_OUTAGES: usize = 1000;

#[derive(Default)]
pub(super) struct Outages {
    pub incidents: Vec<Incident>,
    /// Whether a stall was left out because the client itself was paused for half of it or more.
    pub client_paused: bool,
}

pub(super) fn find(point: &PointSummary, tally: &Tally) -> Outages {
    let mut outages = Outages::default();
    let Some(sending) = tally.spans.sending_span() else { return outages };
    let mut resets: Vec<Span> =
        tally.timeline.resets.iter().map(|reset| reset.since(sending.from_us)).collect();
    let min_stall_s = min_stall_s(point, tally);
    let client_pause_s = point.client.loop_lag_ms.map_or(0.0, |lag| lag.max / 1e3);
    let min_recovery_us = MIN_RECOVERY_SLOTS * tally.diagnostics.silence.slot_us;

    for silence in tally.diagnostics.silence.all() {
        if silence.length_us() < MIN_RESTART_US {
            continue;
        }
        let with_shutdown = Span { from_us: silence.from_us.saturating_sub(SHUTDOWN_US), ..silence };
        let counters_fell = resets.iter().any(|reset| reset.overlaps(with_shutdown));
        resets.retain(|reset| !reset.overlaps(with_shutdown));
        let came_back = silence.to_us.saturating_add(min_recovery_us) <= sending.length_us();
        let began_s = seconds(silence.from_us);
        let length_s = seconds(silence.length_us());
        let length = number(Some(length_s));

        let (kind, message) = if counters_fell {
            let message =
                format!("The server restarted: its counters fell, and it gave no output for {length} s.");
            (IncidentKind::Restart, message)
        } else if refused_connections(tally, sending.from_us, with_shutdown) {
            let outcome = if came_back { "came back" } else { "had not come back" };
            (
                IncidentKind::Restart,
                format!("The server refused connections, and {outcome} after {length} s."),
            )
        } else if min_stall_s.is_none_or(|min_stall_s| length_s < min_stall_s) {
            continue;
        } else if client_pause_s >= length_s / 2.0 {
            outages.client_paused = true;
            continue;
        } else {
            (IncidentKind::Stall, format!("No stream had any output for {length} s."))
        };
        let ended_s = came_back.then_some(began_s + length_s);
        outages.incidents.push(Incident::new(kind, began_s, ended_s, message));
    }
    outages.incidents.extend(resets.into_iter().map(reset_without_silence));
    outages.incidents.truncate(MAX_OUTAGES);
    outages
}

/// `None` if no request had any output, so that nothing tells how long a silence is normal.
fn min_stall_s(point: &PointSummary, tally: &Tally) -> Option<f64> {
    // Workers in lockstep all wait for their first token at once, so the median TTFT is a normal silence too.
    let prefill_ms = tally.diagnostics.max_prefill_ms()?.max(point.latencies.ttft_ms?.p50);
    // Replies that come in one chunk have no ITL, and are silent for as long as they take.
    let without_itl_s = (STALL_S_PER_E2E_MS * point.latencies.e2e_ms?.p95).max(MIN_STALL_S);
    Some(stall_threshold_s(point, prefill_ms).unwrap_or(without_itl_s))
}

/// `span` counts from `origin_us`.
fn refused_connections(tally: &Tally, origin_us: u64, span: Span) -> bool {
    let first = tally.diagnostics.unreachable_us.range(origin_us.saturating_add(span.from_us)..).next();
    first.is_some_and(|&at_us| span.contains(at_us.saturating_sub(origin_us)))
}

fn reset_without_silence(reset: Span) -> Incident {
    let message = "The server's counters fell: it restarted, or a balancer showed another replica.";
    Incident::new(
        IncidentKind::Restart,
        seconds(reset.from_us),
        Some(seconds(reset.to_us)),
        message.to_owned(),
    )
}
