//! Judges a point by its SLOs. A slow request must not vanish by failing or by being cut off.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::PointSummary;
use super::spans::PointSpans;
use super::stats::{percentile, ratio, sorted};
use super::summary::is_default;
use super::timing::{Timing, timed_tokens};
use crate::base::units;
use crate::model::metric::{Latency, Metric, Statistic, Unit};
use crate::model::record::{Outcome, Record};
use crate::model::slo::Slo;

/// With this many infinite latencies for each finite one, even p1 is infinite. A backlog may hold far
/// more, and they are not worth their memory.
const MAX_INFINITE_PER_FINITE: u64 = 100;
/// Keeps a share such as 0.29, which binary holds as a little less, from being rounded down a whole step.
const SHARE_EPSILON: f64 = 1e-9;

/// A point against the SLOs that hold for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SloResult {
    /// Whether every target is met.
    pub met: bool,
    /// Requests a second that were ok, not suspect, and within every latency limit.
    pub goodput_per_s: Option<f64>,
    pub targets: Vec<SloTarget>,
}

/// One SLO at one point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SloTarget {
    pub(crate) target: Slo,
    /// In milliseconds for a latency, and from 0 to 1 for a share. It is absent if it was not
    /// measured, or falls among the requests that have no such latency, and then the target is missed.
    pub value: Option<f64>,
    pub met: bool,
    /// For a latency: the failed, unsent, cut-off, empty or answerless requests that count as slower than the limit.
    pub counted_as_misses: u64,
    /// Whether the true value may be higher. Such a value can miss a target, but cannot meet it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_lower_bound: bool,
}

impl SloTarget {
    /// Such as `ttft_p95<=2s`.
    pub fn target(&self) -> String {
        self.target.to_string()
    }

    /// Whether it is neither met nor missed, since what this run could not see would decide it.
    pub(crate) fn is_undecided(&self) -> bool {
        self.is_lower_bound && self.value.is_some_and(|value| self.target.is_met_by(value))
    }

    pub(crate) fn is_missed(&self) -> bool {
        !self.met && !self.is_undecided()
    }
}

impl SloResult {
    pub(crate) fn missed(&self) -> impl Iterator<Item = &SloTarget> {
        self.targets.iter().filter(|target| target.is_missed())
    }

    pub(crate) fn has_miss(&self) -> bool {
        self.missed().next().is_some()
    }

    pub(crate) fn undecided(&self) -> impl Iterator<Item = &SloTarget> {
        self.targets.iter().filter(|target| target.is_undecided())
    }

    /// Whether it missed a target that more load would miss too.
    pub(crate) fn is_overloaded(&self) -> bool {
        self.missed().any(|missed| !missed.target.metric.improves_with_load())
    }
}

#[derive(Debug)]
pub(super) struct SloTally {
    /// The requests that count towards goodput.
    good: u64,
    /// In an open loop a latency counts from when the request was due, which avoids coordinated omission.
    counts_wait: bool,
    targets: Vec<TargetTally>,
}

/// An SLO, with the requests that its latency's percentiles leave out and that it must count.
#[derive(Debug)]
struct TargetTally {
    slo: Slo,
    /// The requests that count as infinitely slow: failed, unsent, empty or without an answer.
    infinite: u64,
    /// Right-censored latencies: lower bounds, from cut-off requests that were already past the limit.
    censored_ms: Vec<f64>,
}

impl SloTally {
    pub fn new(slos: &[Slo], spans: &PointSpans) -> Self {
        let target = |slo: &Slo| TargetTally {
            slo: slo.clone(),
            infinite: if matches!(slo.metric, Metric::Latency(..)) { spans.unsent } else { 0 },
            censored_ms: Vec::new(),
        };
        Self {
            good: 0,
            counts_wait: spans.point.load.is_open(),
            targets: slos.iter().filter(|slo| slo.applies_to(spans.point.workload)).map(target).collect(),
        }
    }

    pub fn add(&mut self, record: &Record) {
        let wait_us = if self.counts_wait { record.wait_us() } else { 0 };
        let timing = Timing::of(record).map(|timing| timing.with_wait(wait_us));
        let mut is_good = record.outcome == Outcome::Ok && record.suspects.is_empty();
        for target in &mut self.targets {
            let Metric::Latency(latency, _) = target.slo.metric else { continue };
            let measured_ms = timing.and_then(|timing| timing.latency_ms(latency));
            match record.outcome {
                Outcome::Failed => target.infinite = target.infinite.saturating_add(1),
                Outcome::CutOff => {
                    if let Some(ms) = lower_bound_ms(record, wait_us, latency, measured_ms)
                        && !target.slo.is_met_by(ms)
                    {
                        target.censored_ms.push(ms);
                    }
                }
                Outcome::Ok => {
                    let lacks_answer = latency == Latency::Answer && measured_ms.is_none();
                    if record.chunk_after_us.is_empty() || lacks_answer {
                        target.infinite += 1;
                    }
                    // A reply of one token has no TPOT, and cannot miss a limit on it.
                    let is_exempt = latency == Latency::Tpot && timed_tokens(record) == Some(1);
                    is_good &= is_exempt || measured_ms.is_some_and(|ms| target.slo.is_met_by(ms));
                }
            }
        }
        if is_good {
            self.good += 1;
        }
    }

    /// `timings` are those of the `ok` requests. `None` if no SLO holds for the point.
    pub fn result(&self, point: &PointSummary, timings: &[Timing], version: u32) -> Option<SloResult> {
        if self.targets.is_empty() {
            return None;
        }
        let goodput_per_s = point.duration_s.and_then(|duration_s| ratio(self.good as f64, duration_s));
        let mut targets = Vec::new();
        for target in &self.targets {
            let value = match target.slo.metric {
                Metric::Latency(latency, statistic) => target.latency_ms(timings, latency, statistic),
                // The point has no goodput until this result is in it.
                Metric::Goodput => goodput_per_s,
                metric => point.measurements().value(metric),
            };
            let is_lower_bound =
                version >= 3 && target.slo.metric == Metric::HarmonyErrors && point.harmony_is_lower_bound;
            targets.push(SloTarget {
                target: target.slo.clone(),
                value,
                is_lower_bound,
                met: !is_lower_bound && value.is_some_and(|value| target.slo.is_met_by(value)),
                counted_as_misses: target.infinite.saturating_add(target.censored_ms.len() as u64),
            });
        }
        Some(SloResult { met: targets.iter().all(|target| target.met), goodput_per_s, targets })
    }
}

impl TargetTally {
    /// Over the measured, the censored and the infinite latencies. `None` if the result is infinite.
    fn latency_ms(&self, timings: &[Timing], latency: Latency, statistic: Statistic) -> Option<f64> {
        let measured_ms = timings.iter().filter_map(|timing| timing.latency_ms(latency));
        let mut all_ms = sorted(measured_ms.chain(self.censored_ms.iter().copied()));
        let infinite = self.infinite.min(MAX_INFINITE_PER_FINITE * all_ms.len() as u64);
        all_ms.extend(std::iter::repeat_n(f64::INFINITY, infinite as usize));
        let value = match statistic {
            Statistic::Mean => ratio(all_ms.iter().sum(), all_ms.len() as f64),
            Statistic::Percentile(percent) => percentile(&all_ms, percent),
        };
        value.filter(|value| value.is_finite())
    }
}

/// What a cut-off request's latency is known to be at least. For TPOT it is the pace until the cut-off.
fn lower_bound_ms(record: &Record, wait_us: u64, latency: Latency, measured_ms: Option<f64>) -> Option<f64> {
    let waited_ms = record.end_us.saturating_sub(record.sent_us - wait_us) as f64 / 1e3;
    match latency {
        Latency::Ttft | Latency::Answer => measured_ms.or(Some(waited_ms)),
        Latency::E2e => Some(waited_ms),
        Latency::Tpot | Latency::Itl => measured_ms,
    }
}

/// The target and what was measured, such as `ttft_p95<=2s (2.41 s)`.
pub(crate) fn target_with_value(target: &SloTarget) -> String {
    let value = match target.value {
        Some(value) if target.is_lower_bound => format!("{value} seen, a lower bound"),
        Some(value) => format_value(value, target.target.metric.unit()),
        None if target.counted_as_misses > 0 => format!("{} never got there", target.counted_as_misses),
        None => "not measured".to_owned(),
    };
    format!("{} ({value})", target.target)
}

/// Why a target that is undecided is so, as a clause.
pub(crate) fn why_undecided(target: &SloTarget) -> String {
    format!("{} cannot be judged, since this server may hide errors", target_with_value(target))
}

fn format_value(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Milliseconds => units::latency(value),
        // Rounded down, so that a miss never reads as the limit.
        Unit::Share => format!("{}%", (value * 1e4 + SHARE_EPSILON).floor() / 100.0),
        Unit::Count => value.to_string(),
        Unit::TokensPerSecond | Unit::RequestsPerSecond | Unit::TokensPerStep | Unit::Gibibytes => {
            units::number(Some(value))
        }
    }
}
