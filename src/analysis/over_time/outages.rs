//! Finds stalls and restarts: the times at which the server gave no output, or went away.

use super::{Incident, IncidentKind};
use crate::analysis::spans::Span;
use crate::analysis::stats::{percentile, sorted};
use crate::analysis::tally::Tally;
use crate::analysis::{PointSummary, Timing};
use crate::base::clock::seconds;
use crate::base::units::number;

/// A shorter silence is never a stall. Like the next three, it is a heuristic.
pub(crate) const MIN_STALL_S: f64 = 3.0;
/// On some engines the prefill of one long prompt silences every stream, so a stall must outlast several.
const MIN_PREFILLS_IN_STALL: f64 = 3.0;
/// A slow server is not a stalled one, so a stall must outlast many of its median ITLs.
const MIN_ITLS_IN_STALL: f64 = 20.0;
/// Replies that come in one chunk have no ITL, and are silent for as long as they take.
const MIN_E2ES_IN_STALL: f64 = 3.0;
/// Up to this many requests may well all be reasoning unseen at once.
const MAX_IN_FLIGHT_FOR_REASONING: f64 = 16.0;
/// The normal TTFT before a silence is the median of at most this many requests.
const RECENT_REQUESTS: usize = 500;

/// A refused connection without this much silence is a full listen backlog, not a restart.
const MIN_RESTART_US: u64 = 200_000;
/// A dying server may refuse connections, or lose its counters, this long before its last output.
const SHUTDOWN_US: u64 = 500_000;
/// A silence that ends within this many slots of the end of sending may not have ended at all.
const MIN_RECOVERY_SLOTS: u64 = 2;
/// Bounds the summary of a server that keeps crashing.
const MAX_OUTAGES: usize = 1000;

#[derive(Default)]
pub(in crate::analysis) struct Outages {
    pub incidents: Vec<Incident>,
    /// The silences of those incidents. Like the next, they count from the first send.
    pub silences: Vec<Span>,
    /// When the client itself stood still.
    pub client_pauses: Vec<Span>,
    /// For how long it held back the load besides, at times that are not known.
    pub held_back_s: f64,
}

/// A time in which no stream had any output.
pub(crate) struct Silence {
    pub began_s: f64,
    pub length_s: f64,
    pub has_ended: bool,
    pub counters_fell: bool,
    pub was_refused: bool,
}

/// How long a silence must last to be a stall.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StallThreshold {
    by_prefill_s: f64,
    by_streaming_s: f64,
}

impl Silence {
    pub const SHUTDOWN_S: f64 = SHUTDOWN_US as f64 / 1e6;

    /// The restart or the stall that it is, if it is one. Without `min_stall_s` it is no stall.
    pub fn incident(&self, min_stall_s: Option<f64>) -> Option<Incident> {
        let Self { began_s, length_s, has_ended, .. } = *self;
        if length_s < seconds(MIN_RESTART_US) {
            return None;
        }
        let length = number(Some(length_s));
        let (kind, message) = if self.counters_fell {
            let message =
                format!("The server restarted: its counters fell, and it gave no output for {length} s.");
            (IncidentKind::Restart, message)
        } else if self.was_refused {
            let outcome = if has_ended { "came back" } else { "had not come back" };
            (
                IncidentKind::Restart,
                format!("The server refused connections, and {outcome} after {length} s."),
            )
        } else if length_s >= min_stall_s? {
            (IncidentKind::Stall, format!("No stream had any output for {length} s."))
        } else {
            return None;
        };
        Some(Incident::new(kind, began_s, has_ended.then_some(began_s + length_s), message))
    }
}

impl StallThreshold {
    /// For a silence on the run's clock. It goes by the requests before it, so that nothing that comes later can
    /// take back a stall that was alerted. `None` if no request was `ok`, so that nothing tells what is normal.
    pub(in crate::analysis) fn for_silence(
        point: &PointSummary,
        tally: &Tally,
        silence: Span,
    ) -> Option<Self> {
        let usual_ttft_ms = point.latencies.first_output_ms()?.p50;
        let prefill = &tally.diagnostics.prefill;
        // Workers in lockstep all wait for their first token at once, so the median TTFT is a normal silence too.
        let prefill_ms = if tally.version >= 4 {
            let ttft_ms = median_ttft_before(&tally.timings, silence.from_us).unwrap_or(usual_ttft_ms);
            prefill.of_longest_prompt_sent_by(silence.to_us).unwrap_or(0.0).max(ttft_ms)
        } else {
            prefill.of_longest_prompt()?.max(usual_ttft_ms)
        };
        let e2e_ms = point.latencies.e2e_ms?.p95;
        let mut threshold = match point.chunk_gap_ms {
            Some(itl) => Self {
                by_prefill_s: MIN_PREFILLS_IN_STALL * prefill_ms / 1e3,
                by_streaming_s: MIN_ITLS_IN_STALL * itl.p50 / 1e3,
            },
            None => Self { by_prefill_s: MIN_E2ES_IN_STALL * e2e_ms / 1e3, by_streaming_s: 0.0 },
        };
        let is_nearly_alone =
            point.mean_in_flight.is_some_and(|in_flight| in_flight <= MAX_IN_FLIGHT_FOR_REASONING);
        if tally.version >= 4 && is_nearly_alone {
            let reasoning_s = tally.diagnostics.hidden_reasoning.longest_possible_s().unwrap_or(0.0);
            threshold.by_streaming_s = threshold.by_streaming_s.max(reasoning_s);
        }
        Some(threshold)
    }

    /// While a prompt is in flight that is this many times as long as any that was answered.
    pub fn with_longer_prompt(self, factor: f64) -> Self {
        Self { by_prefill_s: self.by_prefill_s * factor.max(1.0), ..self }
    }

    pub fn seconds(self) -> f64 {
        self.by_prefill_s.max(self.by_streaming_s).max(MIN_STALL_S)
    }
}

/// `timings` are in the order of sending.
fn median_ttft_before(timings: &[Timing], at_us: u64) -> Option<f64> {
    let sent = &timings[..timings.partition_point(|timing| timing.sent_us < at_us)];
    let ended = sent.iter().rev().filter(|timing| timing.end_us <= at_us);
    percentile(&sorted(ended.take(RECENT_REQUESTS).map(Timing::first_output_ms)), 50.0)
}

pub(super) fn find(point: &PointSummary, tally: &Tally) -> Outages {
    let Some(sending) = tally.spans.sending_span() else { return Outages::default() };
    let origin_us = sending.from_us;
    let pauses: Vec<Span> = tally.spans.client_pauses.iter().map(|pause| pause.since(origin_us)).collect();
    let mut outages = Outages {
        client_pauses: pauses.clone(),
        held_back_s: point.client.held_back_s.unwrap_or(0.0),
        ..Outages::default()
    };
    let mut resets: Vec<Span> = tally.timeline.resets.iter().map(|reset| reset.since(origin_us)).collect();
    let tracker = &tally.diagnostics.silence;
    let until_us = tally.spans.recorded_until_us.unwrap_or(sending.to_us).saturating_sub(origin_us);

    for span in tracker.all(until_us, tally.version) {
        if span.length_us() < MIN_RESTART_US {
            continue;
        }
        let with_shutdown = with_shutdown(span);
        let silence = Silence {
            began_s: seconds(span.from_us),
            length_s: seconds(span.length_us()),
            has_ended: span.to_us.saturating_add(MIN_RECOVERY_SLOTS * tracker.slot_us) <= until_us,
            counters_fell: resets.iter().any(|reset| reset.overlaps(with_shutdown)),
            was_refused: refused_connections(tally, origin_us, with_shutdown),
        };
        resets.retain(|reset| !reset.overlaps(with_shutdown));
        let paused_s = seconds(pauses.iter().map(|pause| pause.overlap_us(span)).sum());
        let min_stall_s = min_stall_s(point, tally, span.after(origin_us));
        let Some(incident) = silence.incident(min_stall_s.map(|min_s| min_s + paused_s)) else { continue };
        // An archive without `client_paused` events tells only how long its longest pause was.
        let longest_pause_s = point.client.loop_lag_ms.map_or(0.0, |lag| lag.max / 1e3);
        if incident.is(IncidentKind::Stall) && pauses.is_empty() && longest_pause_s >= silence.length_s / 2.0
        {
            outages.client_pauses.push(span);
            continue;
        }
        outages.incidents.push(incident);
        outages.silences.push(span);
    }
    outages.incidents.extend(resets.into_iter().map(reset_without_silence));
    outages.incidents.truncate(MAX_OUTAGES);
    outages
}

/// A silence, and the time before it in which its first failures may lie.
pub(in crate::analysis) fn with_shutdown(silence: Span) -> Span {
    Span { from_us: silence.from_us.saturating_sub(SHUTDOWN_US), ..silence }
}

fn min_stall_s(point: &PointSummary, tally: &Tally, silence: Span) -> Option<f64> {
    // A shortcut, since a load may have a short silence before each of a million requests.
    if seconds(silence.length_us()) < MIN_STALL_S {
        return None;
    }
    Some(StallThreshold::for_silence(point, tally, silence)?.seconds())
}

/// `span` counts from `origin_us`.
fn refused_connections(tally: &Tally, origin_us: u64, span: Span) -> bool {
    if tally.version >= 4 {
        return tally.diagnostics.silence.failures_in(span).refused > 0;
    }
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

impl Outages {
    /// Whether the client stood still for so long that a stall of the server could have gone unseen.
    pub fn may_hide_a_stall(&self) -> bool {
        self.client_pauses.iter().any(|pause| seconds(pause.length_us()) >= MIN_STALL_S)
    }

    pub fn client_paused_s(&self) -> f64 {
        self.client_pauses.iter().map(|pause| seconds(pause.length_us())).sum()
    }

    /// All the time for which the client did not offer its load.
    pub fn client_fault_s(&self) -> f64 {
        self.client_paused_s() + self.held_back_s
    }

    pub fn downtime_s(&self) -> f64 {
        self.silences.iter().map(|silence| seconds(silence.length_us())).sum()
    }
}
