//! Follows one source of telemetry from reading to reading.

use std::collections::BTreeMap;

use super::freshness::Freshness;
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
    /// For how long its readings may have blocked the server.
    pub blocked_ms: u64,
    pub freshness: Freshness,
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
    /// Whether the energy may be of a much longer time than that between the readings.
    pub has_late_energy: bool,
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

    /// Under MIG a GPU has no series of utilisation to be counted by.
    pub(super) fn count_gpus_by_power(&mut self) {
        if let Some(&GaugeSum { series, .. }) = self.gauges.get(&Signal::GpuWatts) {
            self.gauges.entry(Signal::GpuCount).or_insert(GaugeSum { sum: series, series });
        }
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
