//! Charts with a mark for each point: figures against the load, and against each other.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::chart::{Chart, Key, Line, Mark, Marker, Pen, Scale, gallery, legend};
use super::series::{MAX_CHARTED, Point, Series, count_points};
use super::words::{amount, left_out, time};
use crate::analysis::stats::sorted;
use crate::analysis::{Distribution, Latencies};
use crate::model::plan::Load;

const MAX_POINTS_A_SERIES: usize = 48;
/// With more series than this, p95 gets charts of its own and marks get no labels.
const FEW_SERIES: usize = 3;

/// A latency's short name, its long name, and where to find it.
type Latency = (&'static str, &'static str, fn(&Latencies) -> Option<Distribution>);

const LATENCIES: [Latency; 3] = [
    ("TTFT", "Time to first token", |all| all.ttft_ms),
    ("TPOT", "Time per output token", |all| all.tpot_ms),
    ("E2E", "End-to-end latency", |all| all.e2e_ms),
];

/// The series and points that these charts have room for.
pub(super) struct Sweep<'a> {
    series: Vec<(&'a Series<'a>, Vec<&'a Point<'a>>)>,
    all_points: usize,
}

impl<'a> Sweep<'a> {
    /// `None` unless there are several loads to draw a curve through.
    pub fn of(all: &'a [Series<'a>]) -> Option<Self> {
        let series = all.iter().take(MAX_CHARTED).map(|series| (series, series.sample(MAX_POINTS_A_SERIES)));
        let sweep = Self { series: series.collect(), all_points: count_points(all) };
        (sweep.loads().len() > 1).then_some(sweep)
    }

    /// Without the series in which no point is `wanted`.
    pub fn only(mut self, wanted: impl Fn(&Point<'_>) -> bool) -> Self {
        self.series.retain(|(_, points)| points.iter().any(|point| wanted(point)));
        self
    }

    fn points(&self) -> impl Iterator<Item = &Point<'a>> {
        self.series.iter().flat_map(|(_, points)| points.iter().copied())
    }

    /// That of the first point. Users and rates cannot share an axis.
    fn heading(&self) -> &'static str {
        self.points().next().map_or("", |point| point.figures.load().kind().heading())
    }

    fn x(&self, point: &Point<'_>) -> Option<f64> {
        Some(point.figures.load()).filter(|load| load.kind().heading() == self.heading()).map(Load::value)
    }

    fn loads(&self) -> Vec<f64> {
        let mut loads = sorted(
            self.points().filter(|point| point.figures.requests.sent > 0).filter_map(|point| self.x(point)),
        );
        loads.dedup();
        loads
    }

    /// A line for each repeat of each series.
    fn lines(&self, mark: impl Fn(&Point<'_>) -> Option<Mark>) -> Vec<Line> {
        let mut lines = Vec::new();
        for (series, points) in &self.series {
            for repeat in points.iter().map(|point| point.figures.repeat).collect::<BTreeSet<_>>() {
                let marks =
                    points.iter().filter(|point| point.figures.repeat == repeat).map(|point| mark(point));
                lines.push(Line {
                    name: series.name.clone(),
                    pen: series.pen.clone(),
                    marks: marks.collect(),
                });
            }
        }
        lines
    }

    /// `figure` gives a point's value, and the words for it.
    pub fn chart(
        &self,
        title: &str,
        y: (&str, Scale),
        figure: impl Fn(&Point<'_>) -> Option<(f64, String)>,
    ) -> Chart {
        let lines = self.lines(|point| {
            let ((y, words), x) = (figure(point)?, self.x(point)?);
            Some(Mark { x, y, marker: point.marker(), tip: Some(point.tip(&words)), label: None })
        });
        let x_title = match self.points().next().map(|point| point.figures.load()) {
            Some(Load::Rate(_)) => "Arrivals a second",
            Some(Load::Trace(_)) => "Times the trace's speed",
            _ => "Concurrent users",
        };
        Chart { x_also: self.loads(), ..Chart::new(title, y, (x_title, Scale::Log2), lines) }
    }

    pub fn legend(&self, more: impl IntoIterator<Item = Key>) -> Markup {
        let series = self.series.iter().map(|(series, _)| Key::marked(&series.name, series.pen.clone()));
        let doubtful = self.points().any(|point| point.doubts().is_some()).then(|| Key {
            marker: Marker::Hollow,
            ..Key::line("hollow: has a warning or is unfinished", Pen::named("muted"))
        });
        legend(series.chain(more).chain(doubtful))
    }

    fn has_few_series(&self) -> bool {
        self.series.len() <= FEW_SERIES
    }

    fn throughput(&self) -> Chart {
        self.chart("Output throughput", ("tokens/s", Scale::Linear), |point| {
            let rate = point.figures.rates.output_tokens_per_s?;
            Some((rate, format!("{} output tokens/s", amount(rate))))
        })
    }

    fn request_rate(&self) -> Chart {
        self.chart("Successful requests", ("per second", Scale::Linear), |point| {
            let rate = point.figures.rates.requests_per_s?;
            Some((rate, format!("{} requests/s", amount(rate))))
        })
    }

    fn goodput(&self) -> Chart {
        self.chart("Goodput", ("requests/s within the SLOs", Scale::Linear), |point| {
            let rate = point.figures.slo.as_ref()?.goodput_per_s?;
            Some((rate, format!("{} good requests/s", amount(rate))))
        })
    }

    fn latency(&self, (short, long, of): Latency, name: &str, percentile: fn(Distribution) -> f64) -> Chart {
        self.chart(long, (&format!("{short} {name}, ms"), Scale::Wide), |point| {
            let all = of(&point.figures.latencies)?;
            let words = format!("p50 {} · p95 {} · p99 {}", time(all.p50), time(all.p95), time(all.p99));
            Some((percentile(all), words))
        })
    }

    fn latencies(&self) -> Vec<Chart> {
        let medians = LATENCIES.map(|latency| self.latency(latency, "p50", |all| all.p50));
        let tails = LATENCIES.map(|latency| self.latency(latency, "p95", |all| all.p95));
        if !self.has_few_series() {
            return medians.into_iter().chain(tails).collect();
        }
        let both = |((median, tail), (short, ..)): ((Chart, Chart), Latency)| {
            let lines = tail.lines.into_iter().map(Line::secondary).chain(median.lines).collect();
            Chart { unit: format!("{short}, ms"), lines, ..median }
        };
        medians.into_iter().zip(tails).zip(LATENCIES).map(both).collect()
    }

    fn trade_off(&self) -> Chart {
        let lines = self.lines(|point| {
            let (x, y) = (point.figures.rates.output_tokens_per_s?, point.user_speed()?);
            let tip = point.tip(&format!("{} tokens/s for each, {} in total", amount(y), amount(x)));
            let label = self.has_few_series().then(|| point.figures.load().value().to_string());
            Some(Mark { x, y, marker: point.marker(), tip: Some(tip), label })
        });
        let x_title =
            format!("Total output tokens/s{}", if self.has_few_series() { "; labels are loads" } else { "" });
        Chart::new(
            "Speed per user",
            ("tokens/s, 1 / median TPOT", Scale::Linear),
            (&x_title, Scale::Linear),
            lines,
        )
    }
}

pub(super) fn section(all: &[Series<'_>]) -> Option<Markup> {
    let sweep = Sweep::of(all).filter(|sweep| sweep.points().any(|point| point.figures.requests.ok > 0))?;
    let charts = gallery(
        [sweep.throughput(), sweep.trade_off(), sweep.request_rate()]
            .into_iter()
            .chain(sweep.latencies())
            .chain([sweep.goodput()]),
    )?;
    let tail =
        sweep.has_few_series().then(|| Key::line("dashed: p95; solid: median", Pen::named("muted").dashed()));
    Some(html! {
        (sweep.legend(tail))
        (charts)
        @if sweep.points().any(|point| point.figures.repeat > 1) {
            p.hint { "Each repeat has its own line." }
        }
        (left_out(sweep.points().filter(|point| sweep.x(point).is_some()).count(), sweep.all_points, "points"))
    })
}
