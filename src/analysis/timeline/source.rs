//! Follows one source of telemetry from reading to reading.

use std::collections::BTreeMap;

use crate::analysis::acceptance::MAX_POSITIONS;
use crate::engine::series::meaning;
use crate::engine::{Draft, SeriesKind, Signal};
use crate::model::record::{Sample, Series, When};

/// NVML's bits for the power cap, and for the slowdowns for heat or power. The others are idleness and settings.
const THROTTLING_BITS: u64 = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;

#[derive(Debug, Default)]
pub(in crate::analysis) struct SourceState {
    /// Whether it was read both before and after the point.
    pub bracketed: bool,
    pub has_engine_counters: bool,
    pub has_series: bool,
    /// Of its latest reading that failed.
    pub error: Option<String>,
    /// When it last answered.
    pub(super) latest_us: Option<u64>,
    pub(super) gauges: BTreeMap<Signal, GaugeSum>,
    counters: BTreeMap<CounterId, f64>,
    was_read_before_point: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct CounterId {
    signal: Signal,
    name: String,
    labels: BTreeMap<String, String>,
}

/// A gauge over its series, such as one for each GPU.
#[derive(Debug, Default)]
pub(super) struct GaugeSum {
    pub sum: f64,
    pub series: f64,
}

/// What the counters gained between two readings.
#[derive(Default)]
pub(super) struct CounterGains {
    pub by_signal: BTreeMap<Signal, f64>,
    /// Whether one of the engine's counters fell.
    pub reset: bool,
}

impl SourceState {
    /// A source that never answered may have had counters of the engine too.
    pub(super) fn may_miss_engine_counts(&self) -> bool {
        let never_answered = self.error.is_some() && self.latest_us.is_none();
        !self.bracketed && (self.has_engine_counters || never_answered)
    }

    pub(super) fn fail(&mut self, error: &str) {
        self.error = Some(error.to_owned());
        self.gauges.clear();
    }

    /// Takes in a sample's `series`, and gives what the counters gained since the last one.
    pub(super) fn advance(&mut self, sample: &Sample, series: &[(Signal, &Series)]) -> CounterGains {
        let mut gains = self.read(series);
        if self.latest_us.is_none() {
            // A counter's first reading is only its starting value. A tally is a gain already, here the warm-up's.
            gains.by_signal.retain(|signal, _| signal.kind() == SeriesKind::Tally);
        }
        self.latest_us = Some(sample.at_us);
        self.was_read_before_point |= sample.when == When::Before;
        self.bracketed = self.was_read_before_point && sample.when == When::After;
        gains
    }

    /// Each series is compared with its own earlier value, so that one engine's restart cannot hide
    /// behind another's progress. Some series appear only once they are above zero, so an absent one is zero.
    fn read(&mut self, all: &[(Signal, &Series)]) -> CounterGains {
        let mut gains = CounterGains::default();
        let mut earlier = std::mem::take(&mut self.counters);
        // Draft gauges that are all zero mean that nothing was drafted lately, or that speculation is off.
        let is_drafting = all.iter().any(|&(signal, series)| is_draft_gauge(signal) && series.value > 0.0);
        self.gauges.clear();
        for &(signal, series) in all {
            self.has_series = true;
            match signal.kind() {
                SeriesKind::Counter => {
                    let id = CounterId { signal, name: series.name.clone(), labels: series.labels.clone() };
                    let gain = series.value - earlier.remove(&id).unwrap_or(0.0);
                    self.counters.insert(id, series.value);
                    self.has_engine_counters |= signal.is_engines();
                    gains.reset |= gain < 0.0 && signal.is_engines();
                    *gains.by_signal.entry(signal).or_default() += gain.max(0.0);
                }
                SeriesKind::Tally => *gains.by_signal.entry(signal).or_default() += series.value,
                SeriesKind::Amount | SeriesKind::Share => {
                    if is_drafting || !is_draft_gauge(signal) {
                        self.read_gauge(signal, series.value);
                    }
                }
            }
        }
        let any_vanished = earlier.iter().any(|(id, &value)| id.signal.is_engines() && value > 0.0);
        gains.reset |= any_vanished;
        gains
    }

    fn read_gauge(&mut self, signal: Signal, mut value: f64) {
        if signal == Signal::GpuThrottleReasons {
            // The mean of these is the share of the samples that were throttled.
            value = if value as u64 & THROTTLING_BITS == 0 { 0.0 } else { 1.0 };
        }
        // Each GPU has one series of utilisation.
        if signal == Signal::GpuBusyPercent {
            self.read_gauge(Signal::GpuCount, 1.0);
        }
        let gauge = self.gauges.entry(signal).or_default();
        gauge.sum += value;
        gauge.series += 1.0;
    }
}

fn is_draft_gauge(signal: Signal) -> bool {
    matches!(signal, Signal::Spec(_, Draft::RateGauge | Draft::LengthGauge))
}

/// The series that count, each with its meaning. Of several names for one signal, only the preferred counts.
pub(super) fn known_series(all: &[Series]) -> Vec<(Signal, &Series)> {
    let mut known = Vec::new();
    let mut best_ranks = BTreeMap::new();
    for series in all.iter().filter(|series| !repeats_rank_zero(series)) {
        let Some((signal, rank)) = meaning(&series.name) else { continue };
        let best_rank = best_ranks.entry(signal).or_insert(rank);
        *best_rank = rank.min(*best_rank);
        known.push((signal, rank, series));
    }
    known.retain(|(signal, rank, _)| best_ranks[signal] == *rank);
    known
        .into_iter()
        .filter_map(|(signal, _, series)| Some((with_position(signal, series)?, series)))
        .collect()
}

/// SGLang's tensor-parallel and pipeline ranks each repeat their replica's values.
fn repeats_rank_zero(series: &Series) -> bool {
    let is_above_zero = |label: &str| series.labels.get(label).is_some_and(|rank| rank != "0");
    is_above_zero("pp_rank") || (is_above_zero("tp_rank") && !series.labels.contains_key("dp_rank"))
}

/// Fills in the draft position of a signal that has one. `None` if its label is missing or out of range.
fn with_position(signal: Signal, series: &Series) -> Option<Signal> {
    let position = || {
        let label = series.labels.get("position").or(series.labels.get("token_position"))?;
        label.parse().ok().filter(|&position| usize::from(position) < MAX_POSITIONS)
    };
    Some(match signal {
        Signal::Spec(family, Draft::DraftedAt(_)) => Signal::Spec(family, Draft::DraftedAt(position()?)),
        Signal::Spec(family, Draft::AcceptedAt(_)) => Signal::Spec(family, Draft::AcceptedAt(position()?)),
        other => other,
    })
}
