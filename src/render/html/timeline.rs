//! What happened during the points: a stack of strip charts for each series, on one horizontal axis.
//!
//! A single point has an axis of time. Several lie side by side, each in a slot of its own.

use maud::{Markup, html};

use super::chart::{AxisSpec, Chart, ChartLine, DataPoint, Pen, Scale, ThemeColour};
use super::left_out;
use crate::analysis::Window;
use crate::model::main_metrics::MainMetrics;
use crate::model::metric::{Latency, Metric, Statistic};
use crate::render::campaign::{SeriesPoint, WorkloadSeries, count_points};
use crate::render::words::{self, abbreviation, amount, in_page_unit};

const MAX_STACKS: usize = 4;
const MAX_SLOTS: usize = 10;

/// One chart of a stack.
struct Strip {
    title: String,
    unit: &'static str,
    scale: Scale,
    /// Whether it is drawn even if every value is zero.
    shows_zeros: bool,
    /// The first is drawn solid and a second dashed.
    lines: Vec<StripLine>,
}

struct StripLine {
    name: String,
    value: WindowValue,
    /// Absent for the series' own.
    colour: Option<ThemeColour>,
}

#[derive(Clone, Copy)]
enum WindowValue {
    Metric(Metric),
    /// A count, in percent of the requests that ended, since windows differ in length and in load.
    PercentOfEnded(Metric),
    MeanRunning,
    MeanWaiting,
    PeakKvCachePercent,
}

impl WindowValue {
    fn of(self, window: &Window) -> Option<f64> {
        match self {
            Self::Metric(metric) => Some(in_page_unit(metric, window.measurements().value(metric)?)),
            Self::PercentOfEnded(metric) => {
                let count = window.measurements().value(metric)?;
                Some(100.0 * count / window.ok.saturating_add(window.failed) as f64)
            }
            Self::MeanRunning => Some(window.server.as_ref()?.running?.mean),
            Self::MeanWaiting => Some(window.server.as_ref()?.waiting?.mean),
            Self::PeakKvCachePercent => Some(100.0 * window.server.as_ref()?.kv_cache_use?.max),
        }
    }
}

impl StripLine {
    fn new(name: impl ToString, value: WindowValue) -> Self {
        Self { name: name.to_string(), value, colour: None }
    }

    fn coloured(self, colour: ThemeColour) -> Self {
        Self { colour: Some(colour), ..self }
    }
}

fn strips(main: &MainMetrics) -> [Strip; 7] {
    let throughput = Strip {
        title: main.title.to_owned(),
        unit: words::unit(main.throughput),
        scale: Scale::Linear,
        shows_zeros: false,
        lines: vec![StripLine::new(main.title.to_lowercase(), WindowValue::Metric(main.throughput))],
    };
    let queue = Strip {
        title: "Server queue".to_owned(),
        unit: "requests",
        scale: Scale::Count,
        shows_zeros: true,
        lines: vec![
            StripLine::new("running", WindowValue::MeanRunning),
            StripLine::new("waiting", WindowValue::MeanWaiting).coloured(ThemeColour::Ink),
        ],
    };
    let kv_cache = Strip {
        title: "KV cache".to_owned(),
        unit: "% in use",
        scale: Scale::Linear,
        shows_zeros: true,
        lines: vec![StripLine::new("peak", WindowValue::PeakKvCachePercent)],
    };
    let acceptance = Strip {
        title: "Acceptance".to_owned(),
        unit: "% of drafted tokens",
        scale: Scale::Linear,
        shows_zeros: true,
        lines: vec![StripLine::new("accepted", WindowValue::Metric(Metric::AcceptanceRate))],
    };
    let percent_of_ended = |metric: Metric| StripLine::new(metric, WindowValue::PercentOfEnded(metric));
    let failures = Strip {
        title: "Failures".to_owned(),
        unit: "% of requests",
        scale: Scale::Linear,
        shows_zeros: false,
        lines: vec![
            percent_of_ended(Metric::FailedRequests).coloured(ThemeColour::Bad),
            percent_of_ended(Metric::SuspectReplies).coloured(ThemeColour::Ink),
        ],
    };
    [
        throughput,
        latency_strip(main.latency),
        latency_strip(Latency::Tpot),
        queue,
        kv_cache,
        acceptance,
        failures,
    ]
}

fn latency_strip(latency: Latency) -> Strip {
    let line =
        |statistic| StripLine::new(statistic, WindowValue::Metric(Metric::Latency(latency, statistic)));
    Strip {
        title: abbreviation(latency),
        unit: words::unit(Metric::Latency(latency, Statistic::P50)),
        scale: Scale::Wide,
        shows_zeros: true,
        lines: vec![line(Statistic::P50), line(Statistic::P95)],
    }
}

/// A series with the points that its strips have room for.
struct StripStack<'a> {
    series: &'a WorkloadSeries<'a>,
    points: Vec<&'a SeriesPoint<'a>>,
}

pub(super) fn section(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    let stacks: Vec<StripStack<'_>> = all
        .iter()
        .take(MAX_STACKS)
        .map(|series| StripStack { series, points: series.downsample(MAX_SLOTS) })
        .collect();
    let drawn: Vec<_> =
        stacks.iter().filter_map(|stack| Some((stack.series, stack.draw(&stacks)?))).collect();
    if drawn.is_empty() {
        return None;
    }
    Some(html! {
        p.hint {
            "Each value covers a window of time: the tokens that arrived and the requests that ended in it. "
            "Warm-ups are left out, and a gap has no measurement, as when no request ended."
        }
        .stacks {
            @for (series, strips) in drawn { div { @if all.len() > 1 { h3 { (series.name) } } (strips) } }
        }
        (left_out(stacks.iter().map(|stack| stack.points.len()).sum(), count_points(all), "points"))
    })
}

impl StripStack<'_> {
    fn draw(&self, all_stacks: &[Self]) -> Option<Markup> {
        if self.points.iter().all(|point| point.summary.windows.len() < 2) {
            return None;
        }
        // Stacks of one workload share their vertical axes, since they are there to be compared.
        let comparable_windows: Vec<&Window> = all_stacks
            .iter()
            .filter(|other| other.series.workload == self.series.workload)
            .flat_map(|other| &other.points)
            .flat_map(|point| &point.summary.windows)
            .collect();
        let drawn: Vec<Markup> = strips(self.series.main_metrics())
            .into_iter()
            .filter_map(|strip| self.draw_strip(strip, &comparable_windows))
            .collect();
        if drawn.is_empty() {
            return None;
        }
        Some(html! { @for strip in drawn { (strip) } })
    }

    fn draw_strip(&self, strip: Strip, comparable_windows: &[&Window]) -> Option<Markup> {
        let mut lines = Vec::new();
        let mut shared_values = Vec::new();
        for (index, line) in strip.lines.into_iter().enumerate() {
            let pen = line.colour.map_or_else(|| self.series.pen(), Pen::themed);
            let pen = if index > 0 { pen.dashed() } else { pen };
            lines.push(ChartLine { name: line.name, pen, data: self.data(line.value, strip.unit) });
            shared_values.extend(comparable_windows.iter().filter_map(|window| line.value.of(window)));
        }
        let has_positive_value = lines.iter().flat_map(ChartLine::points).any(|point| point.y > 0.0);
        if !strip.shows_zeros && !has_positive_value {
            return None;
        }
        let y = AxisSpec::new(strip.unit, strip.scale).covering(shared_values);
        Chart { is_strip: true, ..Chart::new(&strip.title, self.x_axis(), y, lines) }.draw()
    }

    fn x_axis(&self) -> AxisSpec {
        if let [only] = self.points.as_slice() {
            let title = format!("Time since the first request, {}", only.name);
            return AxisSpec::new(title, Scale::Time).covering(vec![length_s(only)]);
        }
        let heading = self.points[0].summary.load().kind().heading();
        let names = self.points.iter().map(|point| slot_name(point)).collect();
        AxisSpec::new(format!("{heading}; each point from start to end"), Scale::Slots(names))
    }

    fn data(&self, value: WindowValue, unit: &str) -> Vec<Option<DataPoint>> {
        let space = if unit.starts_with('%') { "" } else { " " };
        let mut data = Vec::new();
        for (slot, point) in self.points.iter().enumerate() {
            let of_window = |window: &Window| {
                let y = value.of(window)?;
                let middle_s = window.start_s + window.duration_s / 2.0;
                let x =
                    if self.points.len() == 1 { middle_s } else { slot as f64 + middle_s / length_s(point) };
                let from = short_number(window.start_s);
                let to = short_number(window.start_s + window.duration_s);
                let tooltip = format!("{}, {from}–{to} s\n{}{space}{unit}", point.name, short_number(y));
                Some(DataPoint { x, y, tooltip: Some(tooltip), ..DataPoint::default() })
            };
            data.extend(point.summary.windows.iter().map(of_window));
            // A gap, so that the line does not join one point to the next.
            data.push(None);
        }
        data
    }
}

fn slot_name(point: &SeriesPoint<'_>) -> String {
    let load = point.summary.load().value().to_string();
    if point.is_flagged() { load + "⚠" } else { load }
}

fn length_s(point: &SeriesPoint<'_>) -> f64 {
    point.summary.windows.last().map_or(0.0, |last| last.start_s + last.duration_s)
}

/// A whole number has no decimals.
fn short_number(value: f64) -> String {
    if value.fract() == 0.0 { value.to_string() } else { amount(value) }
}
