//! Adds a point's telemetry to the point and its windows, one sample at a time.

mod freshness;
mod rows;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::freshness::Freshness;
use self::rows::{Row, known_series, once_for_each_gpu, without_priority_breakdown};
use self::source::{CounterGains, GaugeSum, SourceState};
use super::LoggedLine;
use super::findings::log_kind;
use super::signal_tally::SignalTally;
use super::spans::{PointSpans, Span};
use super::windows::WindowLayout;
use crate::base::clock::seconds;
use crate::engine::series::{LOG_ENDED_IN_HEADER, LOG_KINDS, Refresh};
use crate::engine::{SeriesKind, Signal};
use crate::model::plan::Goal;
use crate::model::record::{Sample, When};

const MAX_LINES_PER_KIND: usize = 5;
/// A damaged archive could name any number of kinds of line, or of sources.
const MAX_LINES: usize = LOG_KINDS.len() * MAX_LINES_PER_KIND;
const MAX_SOURCES: usize = 1000;

#[derive(Debug, Default)]
pub(super) struct Timeline {
    /// Of the analysis whose arithmetic is to be used.
    version: u32,
    pub total: SignalTally,
    pub windows: Vec<(Span, SignalTally)>,
    /// By name: a metrics URL, the GPUs, the log and so on.
    pub sources: BTreeMap<String, SourceState>,
    pub lines: Vec<LoggedLine>,
    /// The times between two readings in which an engine's counter fell.
    pub resets: Vec<Span>,
    /// The greatest value of a token counter, which bounds the error of an engine that rounds its counters.
    pub max_token_count: f64,
    /// When the server's processes were first missing, from the point's start.
    pub process_gone_s: Option<f64>,
    /// Whether a soak was resumed, so that the counters also ran through a gap.
    has_gap: bool,
}

impl Timeline {
    pub fn new(spans: &PointSpans, goal: &Goal, version: u32) -> Self {
        let layout = WindowLayout::new(spans, goal);
        Self {
            version,
            windows: layout.all().map(|span| (span, SignalTally::default())).collect(),
            ..Self::default()
        }
    }

    /// Whether the engine's counters cover the whole point, and none of our other requests.
    pub fn counters_are_complete(&self) -> bool {
        !self.has_gap && !self.sources.values().any(SourceState::may_miss_engine_counts) && !self.is_frozen()
    }

    /// Whether the engine's pages should have changed as requests ended, and none did. One alone may be an idle worker's.
    pub fn is_frozen(&self) -> bool {
        let mut pages = self.refreshed_by(Refresh::RequestEnd).peekable();
        pages.peek().is_some() && pages.all(|(_, source)| source.freshness.is_stale())
    }

    /// The sources that are refreshed in this way, and their names.
    pub fn refreshed_by(&self, refresh: Refresh) -> impl Iterator<Item = (&String, &SourceState)> {
        self.sources.iter().filter(move |(_, source)| source.freshness.refresh == Some(refresh))
    }

    pub fn add(&mut self, sample: &Sample) {
        let Some(point_span) = self.point_span() else { return };
        if self.sources.len() >= MAX_SOURCES {
            return;
        }
        let source = self.sources.entry(sample.source.clone()).or_default();
        let starts_another_attempt = sample.when == When::Before && source.latest_us.is_some();
        if starts_another_attempt {
            *source = SourceState::default();
            self.has_gap = true;
        }
        source.blocked_ms = source.blocked_ms.saturating_add(sample.reading.blocked_ms.unwrap_or(0));
        if let Some(error) = &sample.reading.error {
            source.fail(error);
            return;
        }
        let since_last_reading =
            Span { from_us: source.latest_us.unwrap_or(sample.at_us), to_us: sample.at_us };
        let series = rows(sample, self.version);
        let had_process = source.gauges.contains_key(&Signal::ProcessBytes);
        let mut gains = source.advance(sample, &series);
        if had_process && !source.gauges.contains_key(&Signal::ProcessBytes) {
            self.process_gone_s.get_or_insert(seconds(sample.at_us.saturating_sub(point_span.from_us)));
        }
        if self.version >= 3 {
            source.freshness.read(&series);
            source.count_gpus_by_power();
            gains.has_late_energy = source.freshness.refresh == Some(Refresh::GpuExporter);
        }
        for (signal, gain) in &mut gains.by_signal {
            if matches!(*signal, Signal::LogLines(kind) if is_earlier_harmony_error(kind, sample, self.version))
            {
                *gain = 0.0;
            }
        }
        let gauges: Vec<Signal> =
            source.gauges.keys().copied().filter(|&signal| !source.freshness.repeats(signal)).collect();
        self.total.has_stale_gpus = self.any_gpu_exporter(Freshness::is_stale);
        self.total.has_late_energy = self.any_gpu_exporter(Freshness::is_too_coarse_for_energy);

        for (signal, series) in &series {
            if matches!(signal, Signal::UncachedInputTokens | Signal::OutputTokens) {
                self.max_token_count = self.max_token_count.max(series.value);
            }
        }
        for signal in gauges {
            self.add_gauge(signal, sample, point_span);
        }
        if gains.reset {
            self.resets.push(since_last_reading);
        }
        self.add_gains(&gains, since_last_reading, point_span);
        self.add_lines(sample, point_span);
    }

    fn any_gpu_exporter(&self, test: impl Fn(&Freshness) -> bool) -> bool {
        self.refreshed_by(Refresh::GpuExporter).any(|(_, source)| test(&source.freshness))
    }

    fn point_span(&self) -> Option<Span> {
        let (first, _) = self.windows.first()?;
        let (last, _) = self.windows.last()?;
        Some(Span { from_us: first.from_us, to_us: last.to_us })
    }

    /// The first window that has not ended before `at_us`.
    fn window_index(&self, at_us: u64) -> usize {
        self.windows.partition_point(|(span, _)| span.to_us < at_us)
    }

    fn add_gauge(&mut self, signal: Signal, sample: &Sample, point_span: Span) {
        let is_of_point = match signal {
            // Only their peak is used, and memory stays allocated after the requests have ended.
            Signal::GpuMemoryMib | Signal::ProcessBytes | Signal::HostBytes | Signal::GpuCount => true,
            // These describe the engine's latest work. After a point too short to be sampled, that is the point.
            Signal::Spec(..) if sample.when == When::After => self.total.level(signal).is_none(),
            _ => sample.when == When::During && point_span.contains(sample.at_us),
        };
        // A sum over exporters is of the point only once each of them has collected in it.
        let is_partly_old = self.any_gpu_exporter(|freshness| freshness.predates_point(signal));
        if !is_of_point || is_partly_old {
            return;
        }
        let value = self.gauge_over_sources(signal);
        self.total.add_gauge(signal, value);
        let index = self.window_index(sample.at_us);
        if let Some((span, window)) = self.windows.get_mut(index)
            && span.contains(sample.at_us)
        {
            window.add_gauge(signal, value);
        }
    }

    /// With each source at its latest reading.
    fn gauge_over_sources(&self, signal: Signal) -> f64 {
        let mut total = GaugeSum::default();
        for gauge in self.sources.values().filter_map(|source| source.gauges.get(&signal)) {
            total.sum += gauge.sum;
            total.series += gauge.series;
        }
        match signal.kind() {
            SeriesKind::Share => total.sum / total.series,
            SeriesKind::Amount | SeriesKind::Counter | SeriesKind::Tally => total.sum,
        }
    }

    /// Shares what was gained between two readings among the windows, in proportion to their time.
    fn add_gains(&mut self, gains: &CounterGains, between: Span, point_span: Span) {
        let clamp = |at_us: u64| at_us.clamp(point_span.from_us, point_span.to_us.max(point_span.from_us));
        let in_point = Span { from_us: clamp(between.from_us), to_us: clamp(between.to_us) };
        // Tokens are made only during the point, but a GPU also uses energy just before and after it.
        let energy_share = in_point.length_us() as f64 / between.length_us().max(1) as f64;
        let add_share = |tally: &mut SignalTally, share: f64, takes_energy: bool| {
            tally.reset |= gains.reset;
            for (&signal, &gain) in &gains.by_signal {
                if signal != Signal::GpuMillijoules {
                    tally.add_gain(signal, gain * share);
                } else if takes_energy {
                    tally.add_gain(signal, gain * share * energy_share);
                }
            }
        };
        add_share(&mut self.total, 1.0, true);
        let first = self.window_index(in_point.from_us);
        for (span, window) in &mut self.windows[first..] {
            if span.from_us > in_point.to_us {
                break;
            }
            let overlap_us = span.overlap_us(in_point);
            if overlap_us > 0 {
                add_share(window, overlap_us as f64 / in_point.length_us() as f64, !gains.has_late_energy);
            } else if in_point.length_us() == 0 && span.contains(in_point.to_us) {
                add_share(window, 1.0, !gains.has_late_energy);
                break;
            }
        }
    }

    fn add_lines(&mut self, sample: &Sample, point_span: Span) {
        for line in &sample.reading.lines {
            if is_earlier_harmony_error(&line.kind, sample, self.version) {
                continue;
            }
            let of_kind = self.lines.iter().filter(|kept| kept.kind == line.kind).count();
            if of_kind < MAX_LINES_PER_KIND && self.lines.len() < MAX_LINES {
                let at_s = seconds(sample.at_us.saturating_sub(point_span.from_us));
                self.lines.push(LoggedLine { at_s, kind: line.kind.clone(), text: line.text.clone() });
            }
        }
    }
}

/// Harmony lines count as errors of the point's requests, which those of the pre-flight check and the warm-up are not.
fn is_earlier_harmony_error(kind: &str, sample: &Sample, version: u32) -> bool {
    version >= 3 && sample.when == When::Before && [log_kind::HARMONY, LOG_ENDED_IN_HEADER.0].contains(&kind)
}

fn rows(sample: &Sample, version: u32) -> Vec<Row<'_>> {
    let known = known_series(&sample.reading.series);
    if version < 3 { known } else { once_for_each_gpu(without_priority_breakdown(known)) }
}
