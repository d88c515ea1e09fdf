//! The windows that drift is judged by: those with no ramp-up, no drain, no incident and no recovery from one.

use std::ops::RangeInclusive;

use super::Incident;
use super::outages::Outages;
use crate::analysis::stats::ratio;
use crate::analysis::tally::Tally;
use crate::analysis::{PointSummary, Window};
use crate::base::clock::seconds;
use crate::model::plan::Plan;

/// One tick of the clock: a window's end is a sum of two rounded numbers.
const ROUNDING_S: f64 = 1e-6;
/// With fewer, a block shows mostly which prompt came when.
const MIN_REQUESTS_PER_BLOCK: f64 = 3.0;

pub(in crate::analysis) struct SteadyWindows {
    /// Into the point's windows.
    pub indices: Vec<usize>,
    /// Windows that are shorter than a request show the waves of the load, and are not independent of each other.
    /// So this many are judged together, as a block.
    pub windows_per_block: usize,
}

/// From when to when something kept the windows from being steady.
struct Disturbance {
    from_s: f64,
    /// Absent if it lasted to the end.
    to_s: Option<f64>,
}

impl SteadyWindows {
    pub(super) fn of(
        point: &PointSummary,
        tally: &Tally,
        plan: &Plan,
        outages: &Outages,
        bursts: &[Incident],
    ) -> Self {
        let slow_request_s = point.latencies.e2e_ms.map_or(0.0, |e2e| e2e.p95 / 1e3);
        let steady_spans_s = steady_spans_s(point, tally, plan, slow_request_s);
        let disturbances = disturbances(tally, outages, bursts);
        let is_in_steady_state = |window: &Window| {
            steady_spans_s
                .iter()
                .any(|span| *span.start() <= window.start_s && window.end_s() <= span.end() + ROUNDING_S)
        };
        // The recovery lasts until the requests that were in flight have ended.
        let is_disturbed = |window: &Window| {
            disturbances.iter().any(|Disturbance { from_s, to_s }| {
                *from_s < window.end_s() && to_s.is_none_or(|to_s| to_s + slow_request_s > window.start_s)
            })
        };
        let mut indices = Vec::new();
        for (index, window) in point.windows.iter().enumerate() {
            if is_in_steady_state(window) && !is_disturbed(window) {
                indices.push(index);
            }
        }
        let mut windows_per_block = 1;
        if tally.version >= 4
            && let Some(first) = point.windows.first()
        {
            let for_requests_s = ratio(MIN_REQUESTS_PER_BLOCK * tally.sending_s(), point.requests.ok as f64);
            let block_s = cycle_s(point, plan).max(for_requests_s.unwrap_or(0.0));
            windows_per_block = ((block_s / first.duration_s).ceil() as usize).max(1);
        }
        Self { indices, windows_per_block }
    }

    /// The indices of each whole block's windows.
    pub fn blocks(&self) -> impl Iterator<Item = &[usize]> {
        self.indices.chunks_exact(self.windows_per_block)
    }

    pub fn block_count(&self) -> usize {
        self.indices.len() / self.windows_per_block
    }
}

/// Without the drain, at whose end the requests that hung fail together, whenever they were sent.
pub(super) fn while_sending<'a>(point: &'a PointSummary, tally: &Tally) -> &'a [Window] {
    let sending_s = tally.sending_s();
    let ends_in_time = |window: &Window| window.end_s() <= sending_s + window.duration_s / 10.0;
    &point.windows[..point.windows.partition_point(ends_in_time)]
}

/// From one of a worker's requests to its next, on average.
fn cycle_s(point: &PointSummary, plan: &Plan) -> f64 {
    let think_s = plan.workload_options.conversations.map_or(0.0, |conversations| conversations.think_s);
    point.latencies.e2e_ms.map_or(0.0, |e2e| e2e.mean / 1e3) + think_s
}

/// One for each round that has a steady state.
fn steady_spans_s(
    point: &PointSummary,
    tally: &Tally,
    plan: &Plan,
    slow_request_s: f64,
) -> Vec<RangeInclusive<f64>> {
    let origin_us = tally.spans.whole_span().map_or(0, |span| span.from_us);
    let since_origin_s = |at_us: u64| seconds(at_us.saturating_sub(origin_us));
    let mut spans_s = Vec::new();
    for &number in tally.rounds.keys() {
        let Some(steady) = tally.spans.steady_span(number) else { continue };
        let mut from_s = since_origin_s(steady.from_us);
        if tally.version >= 4 {
            // At first all conversations are at their first turn, which has the shortest history.
            from_s += (tally.workload.turns_per_conversation() - 1.0) * cycle_s(point, plan);
        }
        let mut to_s = since_origin_s(steady.to_us);
        // Where the process was killed, or still runs, the requests in flight have no records.
        if !tally.spans.stopped_sending(number) {
            to_s -= slow_request_s;
        }
        if let Some(until_us) = tally.spans.recorded_until_us {
            to_s = to_s.min(since_origin_s(until_us));
        }
        spans_s.push(from_s..=to_s);
    }
    spans_s
}

fn disturbances(tally: &Tally, outages: &Outages, bursts: &[Incident]) -> Vec<Disturbance> {
    let mut all = Vec::new();
    for incident in outages.incidents.iter().chain(bursts) {
        all.push(Disturbance { from_s: incident.began_s.unwrap_or(0.0), to_s: incident.ended_s });
    }
    if tally.version >= 4 {
        for &pause in &outages.client_pauses {
            // Drift allows for any queue that is left after that.
            let disturbed = tally.spans.disturbed_by(pause, 1);
            all.push(Disturbance {
                from_s: seconds(disturbed.from_us),
                to_s: Some(seconds(disturbed.to_us)),
            });
        }
    }
    all
}
