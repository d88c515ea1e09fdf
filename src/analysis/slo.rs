//! Judges a point by its SLOs. A slow request must not vanish by failing or by being cut off.

use serde::{Deserialize, Serialize};

use super::PointSummary;
use super::outline::Outline;
use super::stats::{percentile, ratio, sorted};
use super::timing::Timing;
use crate::base::units;
use crate::model::metric::{Latency, Metric, Statistic, Unit};
use crate::model::record::{Outcome, Record};
use crate::model::slo::Slo;

/// A point against the SLOs that hold for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SloResult {
    /// Whether every target is.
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
    /// measured, or falls among the requests that never got there, and then the target is missed.
    pub value: Option<f64>,
    pub met: bool,
    /// For a latency: the failed, unsent, cut-off, empty or answerless requests that count as slower than the limit.
    pub counted_as_misses: u64,
}

impl SloTarget {
    /// Such as `ttft_p95<=2s`.
    pub fn target(&self) -> String {
        self.target.to_string()
    }
}

impl SloResult {
    pub(crate) fn missed(&self) -> impl Iterator<Item = &SloTarget> {
        self.targets.iter().filter(|target| !target.met)
    }

    /// Whether it missed a target that more load would miss too.
    pub(crate) fn is_overloaded(&self) -> bool {
        self.missed().any(|missed| !missed.target.metric.improves_with_load())
    }
}

#[derive(Debug, Default)]
pub(super) struct SloTally {
    good: u64,
    /// In an open loop a latency counts from when the request was due.
    counts_wait: bool,
    targets: Vec<(Slo, Misses)>,
}

/// The requests that a latency's percentiles leave out, and that an SLO must not.
#[derive(Debug, Default)]
struct Misses {
    never: u64,
    /// Of cut-off requests that were already past the limit: how far they had got.
    at_least_ms: Vec<f64>,
}

impl SloTally {
    pub fn new(slos: &[Slo], outline: &Outline) -> Self {
        let applying = slos.iter().filter(|slo| slo.applies_to(outline.point.workload));
        let misses = |slo: &Slo| Misses {
            never: if matches!(slo.metric, Metric::Latency(..)) { outline.unsent } else { 0 },
            ..Misses::default()
        };
        Self {
            good: 0,
            counts_wait: outline.point.load.is_open(),
            targets: applying.map(|slo| (slo.clone(), misses(slo))).collect(),
        }
    }

    pub fn add(&mut self, record: &Record) {
        let wait_us = if self.counts_wait { record.wait_us() } else { 0 };
        let timing = Timing::of(record).map(|timing| timing.with_wait(wait_us));
        let mut is_good = record.outcome == Outcome::Ok && record.suspects.is_empty();
        for (slo, misses) in &mut self.targets {
            let Metric::Latency(latency, _) = slo.metric else { continue };
            let value = timing.and_then(|timing| timing.latency_ms(latency));
            match record.outcome {
                Outcome::Failed => misses.never = misses.never.saturating_add(1),
                Outcome::CutOff => misses
                    .at_least_ms
                    .extend(so_far_ms(record, wait_us, latency, value).filter(|&ms| !slo.is_met_by(ms))),
                Outcome::Ok => {
                    let is_empty = record.chunk_after_us.is_empty();
                    misses.never += u64::from(value.is_none() && (is_empty || latency == Latency::Answer));
                    // A reply of one token has no pace to be slow at.
                    let is_exempt = latency == Latency::Tpot && record.streamed_tokens() == Some(1);
                    is_good &= is_exempt || value.is_some_and(|ms| slo.is_met_by(ms));
                }
            }
        }
        self.good += u64::from(is_good);
    }

    /// `timings` are those of the `ok` requests.
    pub fn result(&self, point: &PointSummary, timings: &[Timing]) -> Option<SloResult> {
        let goodput_per_s = point.duration_s.and_then(|seconds| ratio(self.good as f64, seconds));
        let judge = |(slo, misses): &(Slo, Misses)| {
            let value = match slo.metric {
                Metric::Latency(latency, statistic) => {
                    misses.among(timings.iter().filter_map(|timing| timing.latency_ms(latency)), statistic)
                }
                Metric::Goodput => goodput_per_s,
                metric => point.measurements().value(metric),
            };
            let counted_as_misses = misses.never.saturating_add(misses.at_least_ms.len() as u64);
            SloTarget {
                target: slo.clone(),
                value,
                met: value.is_some_and(|value| slo.is_met_by(value)),
                counted_as_misses,
            }
        };
        let targets: Vec<SloTarget> = self.targets.iter().map(judge).collect();
        (!targets.is_empty()).then(|| SloResult {
            met: targets.iter().all(|target| target.met),
            goodput_per_s,
            targets,
        })
    }
}

impl Misses {
    fn among(&self, measured_ms: impl Iterator<Item = f64>, statistic: Statistic) -> Option<f64> {
        let mut all = sorted(measured_ms.chain(self.at_least_ms.iter().copied()));
        // A hundred for each that was measured are past any percentile, and a backlog may hold far more.
        all.extend(std::iter::repeat_n(f64::INFINITY, self.never.min(100 * all.len() as u64) as usize));
        let value = match statistic {
            Statistic::Mean => ratio(all.iter().sum(), all.len() as f64),
            Statistic::Percentile(percent) => percentile(&all, percent),
        };
        value.filter(|value| value.is_finite())
    }
}

/// What a cut-off request's latency is known to be at least; for TPOT, its pace until then.
fn so_far_ms(record: &Record, wait_us: u64, latency: Latency, measured_ms: Option<f64>) -> Option<f64> {
    let waited_ms = record.end_us.saturating_sub(record.sent_us - wait_us) as f64 / 1e3;
    match latency {
        Latency::Ttft | Latency::Answer => measured_ms.or(Some(waited_ms)),
        Latency::E2e => Some(waited_ms),
        Latency::Tpot | Latency::Itl => measured_ms,
    }
}

/// `ttft_p95<=2s (2.41 s)`.
pub(crate) fn with_value(target: &SloTarget) -> String {
    let value = match (target.value, target.target.metric.unit()) {
        (None, _) if target.counted_as_misses > 0 => format!("{} never got there", target.counted_as_misses),
        (None, _) => "not measured".to_owned(),
        (Some(ms), Unit::Milliseconds) => units::latency(ms),
        // Rounded down, so that a miss never reads as the limit.
        (Some(share), Unit::Share) => format!("{}%", (share * 1e4 + 1e-9).floor() / 100.0),
        (Some(count), Unit::Count) => count.to_string(),
        (
            Some(value),
            Unit::TokensPerSecond | Unit::RequestsPerSecond | Unit::TokensPerStep | Unit::Gibibytes,
        ) => units::number(Some(value)),
    };
    format!("{} ({value})", target.target)
}
