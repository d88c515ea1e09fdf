//! The one evaluator of SLOs, for a point of any goal and for a soak that still runs.

use super::latency::{LatencyTarget, LeftOut, TimedRequest};
use super::{SloResult, SloTarget};
use crate::analysis::diagnostics::swallowed_error;
use crate::analysis::spans::{PointSpans, Span};
use crate::analysis::stats::ratio;
use crate::analysis::tally::Tally;
use crate::analysis::{PointSummary, QueueTrend, Timing, Unserved};
use crate::model::metric::Metric;
use crate::model::record::{Outcome, Record};
use crate::model::slo::Slo;

/// At 95% of its capacity, a server takes this many times a pause to catch up with it.
const MAX_CATCH_UP_FACTOR: u64 = 19;

#[derive(Debug)]
pub(in crate::analysis) struct SloTally {
    /// In an open loop a latency counts from when the request was due, which avoids coordinated omission.
    counts_wait: bool,
    pub(super) targets: Vec<TargetTally>,
    /// By the window in which the requests ended, and then one for any that ended later.
    pub(super) windows: Vec<WindowCounts>,
    /// The times in which the client's own pauses spoilt latencies, in order.
    disturbed: Vec<Span>,
}

#[derive(Debug)]
pub(super) enum TargetTally {
    Latency(LatencyTarget),
    /// Its metric is in the point's summary.
    Other(Slo),
}

/// What targets need that a window's summary lacks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WindowCounts {
    /// The requests that count towards goodput.
    pub good: u64,
    pub harmony_errors: u64,
}

impl SloTally {
    pub fn new(slos: &[Slo], spans: &PointSpans, windows: usize) -> Self {
        let target = |slo: &Slo| match slo.metric {
            Metric::Latency(latency, statistic) => {
                TargetTally::Latency(LatencyTarget::new(slo, latency, statistic, windows + 1))
            }
            _ => TargetTally::Other(slo.clone()),
        };
        let mut tally = Self {
            counts_wait: spans.point.load.is_open(),
            targets: slos.iter().filter(|slo| slo.applies_to(spans.point.workload)).map(target).collect(),
            windows: vec![WindowCounts::default(); windows + 1],
            disturbed: Vec::new(),
        };
        tally.read_client_pauses(spans);
        tally
    }

    pub fn read_client_pauses(&mut self, spans: &PointSpans) {
        self.disturbed =
            spans.client_pauses.iter().map(|&pause| spans.disturbed_by(pause, MAX_CATCH_UP_FACTOR)).collect();
    }

    pub fn add(&mut self, record: &Record, window: usize) {
        if self.targets.is_empty() {
            return;
        }
        let wait_us = if self.counts_wait { record.wait_us() } else { 0 };
        let timing = Timing::of(record).map(|timing| timing.with_wait(wait_us));
        let request = TimedRequest { record, wait_us, timing };
        let lifetime = Span { from_us: record.sent_us - wait_us, to_us: record.end_us };
        let is_excused = self.disturbed.iter().any(|span| span.overlaps(lifetime));
        let mut is_good = record.outcome == Outcome::Ok && record.suspects.is_empty();
        for target in &mut self.targets {
            let TargetTally::Latency(target) = target else { continue };
            match record.outcome {
                Outcome::Failed => target.add_failed(window),
                Outcome::CutOff => target.add_cut_off(request),
                Outcome::Ok => is_good &= target.add_ok(request, window, is_excused),
            }
        }
        let failed_in_parser = record.failure.as_ref().is_some_and(|failure| failure.harmony.is_some());
        self.windows[window].good += u64::from(is_good);
        self.windows[window].harmony_errors +=
            u64::from(failed_in_parser || swallowed_error(record).is_some());
    }

    /// `None` if no SLO holds for the point.
    pub fn result(&self, point: &PointSummary, tally: &Tally) -> Option<SloResult> {
        if self.targets.is_empty() {
            return None;
        }
        let good: u64 = self.windows.iter().map(|window| window.good).sum();
        let goodput_per_s = point.duration_s.and_then(|duration_s| ratio(good as f64, duration_s));
        let unserved = point.unserved.map_or(0, Unserved::total);
        let timings = tally.workload.timings_from_schedule().unwrap_or(&tally.timings);
        let mut targets = Vec::new();
        for target in &self.targets {
            let (slo, value, counted_as_misses) = match target {
                TargetTally::Latency(target) => {
                    let left_out = left_out(target, point, tally, unserved);
                    let misses = left_out.infinite.saturating_add(left_out.censored_ms.len() as u64);
                    (&target.slo, target.value_ms(timings, &tally.itl, &left_out), misses)
                }
                // The point has no goodput until this result is in it.
                TargetTally::Other(slo) if slo.metric == Metric::Goodput => (slo, goodput_per_s, 0),
                TargetTally::Other(slo) if slo.limits_failures() => {
                    (slo, point.measurements().with_unserved(unserved).value(slo.metric), unserved)
                }
                TargetTally::Other(slo) if slo.metric == Metric::ValidShare => {
                    let broken = point.structured.map_or(0, |counts| counts.broken_before_cut);
                    (slo, point.measurements().value(slo.metric), broken)
                }
                TargetTally::Other(slo) => (slo, point.measurements().value(slo.metric), 0),
            };
            let is_lower_bound =
                tally.version >= 3 && slo.metric == Metric::HarmonyErrors && point.harmony_is_lower_bound;
            targets.push(SloTarget {
                target: slo.clone(),
                value,
                is_lower_bound,
                met: !is_lower_bound && value.is_some_and(|value| slo.is_met_by(value)),
                counted_as_misses,
            });
        }
        let queue_grew = point.queue_trend() == Some(QueueTrend::Growing);
        let met = !queue_grew && targets.iter().all(|target| target.met);
        Some(SloResult { met, queue_grew, goodput_per_s, targets })
    }
}

pub(super) fn left_out(
    target: &LatencyTarget,
    point: &PointSummary,
    tally: &Tally,
    unserved: u64,
) -> LeftOut {
    if tally.version < 4 {
        return target.left_out(tally.spans.unsent, &[]);
    }
    target.left_out(unserved, &tally.diagnostics.cut_offs.hung(point))
}
