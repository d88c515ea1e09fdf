//! Lays a point's telemetry on the client's timeline, one sample at a time.

use std::collections::BTreeMap;

use super::LoggedLine;
use super::activity::Activity;
use super::outline::Span;
use crate::base::clock::seconds;
use crate::engine::series::meaning;
use crate::engine::{Draft, SeriesKind, Signal};
use crate::model::record::{Sample, Series, When};

/// The power cap, and the slowdowns for heat or power. The other bits are idleness and settings.
const THROTTLING: u64 = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;
const LINES_PER_KIND: usize = 5;
const MAX_SOURCES: usize = 1000;

#[derive(Debug, Default)]
pub(super) struct Timeline {
    pub total: Activity,
    pub windows: Vec<(Span, Activity)>,
    pub sources: BTreeMap<String, SourceState>,
    pub lines: Vec<LoggedLine>,
    /// The times between two readings in which an engine's counter fell.
    pub resets: Vec<Span>,
    /// Whether a soak was resumed, so that the counters also ran through a gap.
    has_gap: bool,
    /// The greatest value of a token counter, which bounds what rounding it can have cost.
    pub greatest_count: f64,
}

#[derive(Debug, Default)]
pub(super) struct SourceState {
    /// Whether it was read both before and after the point.
    pub bracketed: bool,
    pub has_engine_counters: bool,
    pub has_series: bool,
    pub error: Option<String>,
    read_before: bool,
    latest_us: Option<u64>,
    counters: BTreeMap<(Signal, String, BTreeMap<String, String>), f64>,
    /// The sum over its series, and their number.
    gauges: BTreeMap<Signal, (f64, f64)>,
}

impl Timeline {
    pub fn new(windows: impl Iterator<Item = Span>) -> Self {
        Self { windows: windows.map(|span| (span, Activity::default())).collect(), ..Self::default() }
    }

    fn span(&self) -> Option<Span> {
        Some(Span { from_us: self.windows.first()?.0.from_us, to_us: self.windows.last()?.0.to_us })
    }

    /// Whether the engine's counters cover the whole point, and nothing else of ours.
    pub fn counts_are_whole(&self) -> bool {
        let never_answered = |source: &SourceState| source.error.is_some() && source.latest_us.is_none();
        !self.has_gap
            && self
                .sources
                .values()
                .all(|source| source.bracketed || !(source.has_engine_counters || never_answered(source)))
    }

    pub fn add(&mut self, sample: &Sample) {
        let Some(span) = self.span().filter(|_| self.sources.len() < MAX_SOURCES) else { return };
        let source = self.sources.entry(sample.source.clone()).or_default();
        if sample.when == When::Before && source.latest_us.is_some() {
            (*source, self.has_gap) = (SourceState::default(), true);
        }
        if let Some(error) = &sample.reading.error {
            source.error = Some(error.clone());
            return source.gauges.clear();
        }
        source.read_before |= sample.when == When::Before;
        source.bracketed = source.read_before && sample.when == When::After;
        let since_us = source.latest_us.replace(sample.at_us);
        let series = meaningful(&sample.reading.series);
        let mut gains = source.advance(&series);
        // A counter's first reading is only its starting point. A tally's covers the warm-up.
        gains.by_signal.retain(|signal, _| since_us.is_some() || signal.kind() == SeriesKind::Tally);
        let shown: Vec<Signal> = source.gauges.keys().copied().collect();

        let counts = series
            .iter()
            .filter(|(signal, _)| matches!(signal, Signal::UncachedInputTokens | Signal::OutputTokens));
        self.greatest_count = counts.fold(self.greatest_count, |most, (_, series)| most.max(series.value));
        shown.into_iter().for_each(|signal| self.show(signal, sample, span));
        let between = Span { from_us: since_us.unwrap_or(sample.at_us), to_us: sample.at_us };
        self.resets.extend(gains.reset.then_some(between));
        self.spread(&gains, between, span);
        self.keep_lines(sample, span);
    }

    /// Notes a gauge's value over all sources, each at its latest reading.
    fn show(&mut self, signal: Signal, sample: &Sample, span: Span) {
        let readings = self.sources.values().filter_map(|source| source.gauges.get(&signal));
        let (sum, count) = readings.fold((0.0, 0.0), |(sum, count), (more, of)| (sum + more, count + of));
        let value = if signal.kind() == SeriesKind::Share { sum / count } else { sum };
        let counts = match signal {
            // Only their peak is used, and memory that is held outlasts the requests.
            Signal::GpuMemoryMib | Signal::ProcessBytes | Signal::HostBytes | Signal::GpuCount => true,
            // These describe the engine's latest work, which after a short point is that point.
            Signal::Spec(..) if sample.when == When::After => self.total.level(signal).is_none(),
            _ => sample.when == When::During && span.holds(sample.at_us),
        };
        if counts {
            self.total.show(signal, value);
            let first = self.windows.partition_point(|(window, _)| window.to_us < sample.at_us);
            if let Some((_, window)) =
                self.windows.get_mut(first).filter(|(window, _)| window.holds(sample.at_us))
            {
                window.show(signal, value);
            }
        }
    }

    /// Shares what was gained between two readings among the windows that lie between them.
    fn spread(&mut self, gains: &Gains, between: Span, span: Span) {
        let clamp = |at_us: u64| at_us.clamp(span.from_us, span.to_us.max(span.from_us));
        let inside = Span { from_us: clamp(between.from_us), to_us: clamp(between.to_us) };
        // Tokens are made only during the point, but a GPU also burns energy just before and after it.
        let energy_share = inside.length_us() as f64 / between.length_us().max(1) as f64;
        let add = |activity: &mut Activity, share: f64| {
            activity.reset |= gains.reset;
            for (&signal, &gain) in &gains.by_signal {
                activity.gain(
                    signal,
                    gain * share * if signal == Signal::GpuMillijoules { energy_share } else { 1.0 },
                );
            }
        };
        add(&mut self.total, 1.0);
        let first = self.windows.partition_point(|(window, _)| window.to_us < inside.from_us);
        for (window, activity) in
            self.windows[first..].iter_mut().take_while(|(window, _)| window.from_us <= inside.to_us)
        {
            let overlap_us =
                window.to_us.min(inside.to_us).saturating_sub(window.from_us.max(inside.from_us));
            if overlap_us > 0 {
                add(activity, overlap_us as f64 / inside.length_us() as f64);
            } else if inside.length_us() == 0 && window.holds(inside.to_us) {
                return add(activity, 1.0);
            }
        }
    }

    fn keep_lines(&mut self, sample: &Sample, span: Span) {
        for line in &sample.reading.lines {
            let kept = self.lines.iter().filter(|kept| kept.kind == line.kind).count();
            if kept < LINES_PER_KIND && self.lines.len() < 3 * LINES_PER_KIND {
                let at_s = seconds(sample.at_us.saturating_sub(span.from_us));
                self.lines.push(LoggedLine { at_s, kind: line.kind.clone(), text: line.text.clone() });
            }
        }
    }
}

#[derive(Default)]
struct Gains {
    by_signal: BTreeMap<Signal, f64>,
    reset: bool,
}

impl SourceState {
    /// Takes in a reading, and gives what its counters gained. Each series is compared with its
    /// own earlier value, so that one engine's restart cannot hide behind another's progress.
    fn advance(&mut self, series: &[(Signal, &Series)]) -> Gains {
        let mut gains = Gains::default();
        let mut earlier = std::mem::take(&mut self.counters);
        let is_drafting = series.iter().any(|(signal, series)| is_draft_gauge(*signal) && series.value > 0.0);
        self.gauges.clear();
        for &(signal, series) in series {
            self.has_series = true;
            match signal.kind() {
                SeriesKind::Counter => {
                    let key = (signal, series.name.clone(), series.labels.clone());
                    // Some series appear only once they are above zero.
                    let gain = series.value - earlier.remove(&key).unwrap_or(0.0);
                    self.counters.insert(key, series.value);
                    self.has_engine_counters |= signal.is_engines();
                    gains.reset |= gain < 0.0 && signal.is_engines();
                    *gains.by_signal.entry(signal).or_default() += gain.max(0.0);
                }
                SeriesKind::Tally => *gains.by_signal.entry(signal).or_default() += series.value,
                // All at zero, they mean that nothing was drafted lately, or that speculation is off.
                _ if is_draft_gauge(signal) && !is_drafting => {}
                SeriesKind::Amount | SeriesKind::Share => self.note_gauge(signal, series.value),
            }
        }
        // For the same reason, a counter that is gone has fallen.
        gains.reset |= earlier.iter().any(|((signal, ..), &value)| signal.is_engines() && value > 0.0);
        gains
    }

    fn note_gauge(&mut self, signal: Signal, value: f64) {
        let value = if signal == Signal::GpuThrottleReasons {
            f64::from(value as u64 & THROTTLING != 0)
        } else {
            value
        };
        if signal == Signal::GpuBusyPercent {
            self.note_gauge(Signal::GpuCount, 1.0);
        }
        let (sum, count) = self.gauges.entry(signal).or_default();
        (*sum, *count) = (*sum + value, *count + 1.0);
    }
}

fn is_draft_gauge(signal: Signal) -> bool {
    matches!(signal, Signal::Spec(_, Draft::RateGauge | Draft::LengthGauge))
}

/// The series that count, with their meanings.
fn meaningful(all: &[Series]) -> Vec<(Signal, &Series)> {
    let known = || {
        all.iter()
            .filter(|series| !is_copy(series))
            .filter_map(|series| Some((meaning(&series.name)?, series)))
    };
    let mut best_rank = BTreeMap::new();
    for ((signal, rank), _) in known() {
        best_rank.entry(signal).and_modify(|best: &mut usize| *best = rank.min(*best)).or_insert(rank);
    }
    let preferred = known().filter(|((signal, rank), _)| best_rank[signal] == *rank);
    preferred.filter_map(|((signal, _), series)| Some((with_position(signal, series)?, series))).collect()
}

/// SGLang's tensor-parallel and pipeline ranks each repeat their replica's figures.
fn is_copy(series: &Series) -> bool {
    let is_later = |rank: &str| series.labels.get(rank).is_some_and(|value| value != "0");
    is_later("pp_rank") || (is_later("tp_rank") && !series.labels.contains_key("dp_rank"))
}

fn with_position(signal: Signal, series: &Series) -> Option<Signal> {
    let position = || {
        let label = series.labels.get("position").or(series.labels.get("token_position"))?;
        label.parse().ok().filter(|&position| usize::from(position) < super::acceptance::MAX_POSITIONS)
    };
    Some(match signal {
        Signal::Spec(family, Draft::DraftedAt(_)) => Signal::Spec(family, Draft::DraftedAt(position()?)),
        Signal::Spec(family, Draft::AcceptedAt(_)) => Signal::Spec(family, Draft::AcceptedAt(position()?)),
        other => other,
    })
}
