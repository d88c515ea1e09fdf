//! Times at which the server stood still or went away.

use super::Incident;
use crate::analysis::PointSummary;
use crate::analysis::outline::Span;
use crate::analysis::silence::{SHORTEST_STALL_S, ordinary_silence_s};
use crate::analysis::tally::Tally;
use crate::base::clock::seconds;
use crate::base::units::number;

/// A refused connection while output goes on is a full backlog, not a restart.
const SHORTEST_RESTART_US: u64 = 200_000;
/// Between a server's last output and the first connection that it refuses, it may linger this long.
const SLACK_US: u64 = 500_000;
const MAX_TROUBLES: usize = 1000;

#[derive(Default)]
pub(super) struct Incidents {
    pub troubles: Vec<Incident>,
    /// Whether a silence was left out because the client itself stood still about as long.
    pub client_paused: bool,
}

pub(super) fn of(point: &PointSummary, tally: &Tally) -> Incidents {
    let Some(sending) = tally.outline.sending_span() else { return Incidents::default() };
    let relative = |at_us: u64| at_us.saturating_sub(sending.from_us);
    let mut resets: Vec<Span> = tally
        .timeline
        .resets
        .iter()
        .map(|span| Span { from_us: relative(span.from_us), to_us: relative(span.to_us) })
        .collect();
    // Workers that move in step all wait for their first token at once.
    let prefill_ms = point
        .latencies
        .ttft_ms
        .zip(tally.evidence.longest_prefill_ms())
        .map(|(ttft, longest_ms)| longest_ms.max(ttft.p50));
    // Replies that come in one chunk have no gaps, and may be silent for as long as they take.
    let ordinary_s = prefill_ms.and_then(|prefill_ms| {
        ordinary_silence_s(point, prefill_ms)
            .or(Some((3e-3 * point.latencies.e2e_ms?.p95).max(SHORTEST_STALL_S)))
    });
    let paused_s = point.client.loop_lag_ms.map_or(0.0, |lag| lag.max / 1e3);

    let mut incidents = Incidents::default();
    for silence in tally.evidence.silence.all().filter(|silence| silence.length_us() >= SHORTEST_RESTART_US) {
        let near = Span { from_us: silence.from_us.saturating_sub(SLACK_US), to_us: silence.to_us };
        let refusal =
            tally.evidence.unreachable_us.range(sending.from_us.saturating_add(near.from_us)..).next();
        let was_refused = refusal.is_some_and(|&at_us| near.holds(relative(at_us)));
        let counters_fell =
            resets.extract_if(.., |reset| reset.from_us <= near.to_us && near.from_us <= reset.to_us).count()
                > 0;
        let (began_s, length_s) = (seconds(silence.from_us), seconds(silence.length_us()));
        let came_back =
            silence.to_us.saturating_add(2 * tally.evidence.silence.slot_us) <= sending.length_us();
        let (ended_s, length) = (came_back.then_some(began_s + length_s), number(Some(length_s)));
        let (kind, message) = match (counters_fell, was_refused, came_back) {
            (true, ..) => (
                "restart",
                format!("The server restarted: its counters fell, and it gave no output for {length} s."),
            ),
            (_, true, true) => {
                ("restart", format!("The server refused connections, and came back after {length} s."))
            }
            (_, true, false) => (
                "restart",
                format!("The server refused connections, and had not come back after {length} s."),
            ),
            _ if ordinary_s.is_none_or(|ordinary_s| length_s < ordinary_s) => continue,
            _ if paused_s >= length_s / 2.0 => {
                incidents.client_paused = true;
                continue;
            }
            _ => ("stall", format!("No stream had any output for {length} s.")),
        };
        incidents.troubles.push(Incident::new(kind, began_s, ended_s, message));
    }
    let unnoticed = resets.into_iter().map(|reset| {
        let message =
            "The server's counters fell: it restarted, or a balancer showed another replica.".to_owned();
        Incident::new("restart", seconds(reset.from_us), Some(seconds(reset.to_us)), message)
    });
    incidents.troubles.extend(unnoticed);
    incidents.troubles.truncate(MAX_TROUBLES);
    incidents
}
