//! Charts with a marker for each point: metrics against the load, and against each other.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::chart::{
    AxisSpec, Chart, ChartLine, DataPoint, LegendEntry, Marker, Pen, Scale, ThemeColour, gallery, legend,
};
use super::left_out;
use super::series::MAX_CHARTED;
use crate::analysis::SloTarget;
use crate::analysis::stats::sorted;
use crate::base::units;
use crate::model::metric::{Latency, Metric, Statistic};
use crate::model::plan::LoadKind;
use crate::render::campaign::{SeriesPoint, WorkloadSeries, count_points};
use crate::render::slo;
use crate::render::words::{self, abbreviation, amount};

const MAX_POINTS_PER_SERIES: usize = 48;
/// With more series than this, p95 gets charts of its own and markers get no labels.
const MAX_DETAILED_SERIES: usize = 3;
const LATENCY_TITLES: [(Latency, &str); 3] = [
    (Latency::Ttft, "Time to first token"),
    (Latency::Tpot, "Time per output token"),
    (Latency::E2e, "End-to-end latency"),
];

pub(super) fn load_title(kind: Option<LoadKind>) -> &'static str {
    match kind {
        Some(LoadKind::Rate) => "Request rate, requests/s",
        Some(LoadKind::Trace) => "Times the trace's speed",
        Some(LoadKind::Closed) | None => "Concurrency",
    }
}

/// The series and points that the charts by load have room for.
pub(super) struct LoadCharts<'a> {
    series: Vec<(&'a WorkloadSeries<'a>, Vec<&'a SeriesPoint<'a>>)>,
}

impl<'a> LoadCharts<'a> {
    /// `None` unless there are several loads to draw a curve through.
    pub fn of(all: &'a [WorkloadSeries<'a>]) -> Option<Self> {
        let series =
            all.iter().take(MAX_CHARTED).map(|series| (series, series.downsample(MAX_POINTS_PER_SERIES)));
        let charts = Self { series: series.collect() };
        (charts.loads().len() > 1).then_some(charts)
    }

    /// Drops the series in which no point `is_wanted`.
    pub fn retain_series(&mut self, is_wanted: impl Fn(&SeriesPoint<'_>) -> bool) {
        self.series.retain(|(_, points)| points.iter().any(|point| is_wanted(point)));
    }

    fn points(&self) -> impl Iterator<Item = &SeriesPoint<'a>> {
        self.series.iter().flat_map(|(_, points)| points.iter().copied())
    }

    /// The first point's. Loads of another kind cannot share its axis, and are left out.
    fn load_kind(&self) -> Option<LoadKind> {
        Some(self.points().next()?.summary.load().kind())
    }

    fn x(&self, point: &SeriesPoint<'_>) -> Option<f64> {
        let load = point.summary.load();
        (load.kind() == self.load_kind()?).then_some(load.value())
    }

    /// The distinct loads at which requests were sent, in rising order.
    fn loads(&self) -> Vec<f64> {
        let measured = self.points().filter(|point| point.summary.requests.sent > 0);
        let mut loads = sorted(measured.filter_map(|point| self.x(point)));
        loads.dedup();
        loads
    }

    /// A line for each repeat of each series.
    fn lines(&self, data_point: impl Fn(&SeriesPoint<'_>) -> Option<DataPoint>) -> Vec<ChartLine> {
        let mut lines = Vec::new();
        for (series, points) in &self.series {
            let repeats: BTreeSet<u32> = points.iter().map(|point| point.summary.repeat).collect();
            for repeat in repeats {
                let of_repeat = points.iter().filter(|point| point.summary.repeat == repeat);
                let data = of_repeat.map(|point| data_point(point)).collect();
                lines.push(ChartLine { name: series.name.clone(), pen: series.pen(), data });
            }
        }
        lines
    }

    /// `value_of` gives a point's value, and the text for its tooltip.
    pub fn chart(
        &self,
        title: &str,
        y: AxisSpec,
        value_of: impl Fn(&SeriesPoint<'_>) -> Option<(f64, String)>,
    ) -> Chart {
        let lines = self.lines(|point| {
            let (value, text) = value_of(point)?;
            Some(point.data_point(self.x(point)?, value, &text))
        });
        Chart::new(
            title,
            AxisSpec::new(load_title(self.load_kind()), Scale::Log2).covering(self.loads()),
            y,
            lines,
        )
    }

    /// `suffix` follows the value in a tooltip.
    pub fn metric_chart(&self, title: &str, metric: Metric, y: AxisSpec, suffix: &str) -> Chart {
        self.chart(title, y, |point| {
            let value = point.value(metric)?;
            Some((value, format!("{}{suffix}", amount(value))))
        })
    }

    pub fn legend(&self, extra_entry: Option<LegendEntry>) -> Markup {
        let mut entries: Vec<LegendEntry> =
            self.series.iter().map(|(series, _)| LegendEntry::marked(&series.name, series.pen())).collect();
        if let Some(entry) = extra_entry {
            entries.push(entry);
        }
        if self.points().any(SeriesPoint::is_flagged) {
            entries.push(LegendEntry {
                name: "hollow: has a warning or is unfinished".to_owned(),
                pen: Pen::themed(ThemeColour::Muted),
                marker: Marker::Hollow,
            });
        }
        legend(entries)
    }

    fn is_detailed(&self) -> bool {
        self.series.len() <= MAX_DETAILED_SERIES
    }

    fn output_throughput(&self) -> Chart {
        let unit = words::unit(Metric::OutputThroughput);
        let y = AxisSpec::new(unit, Scale::Linear);
        self.metric_chart("Output throughput", Metric::OutputThroughput, y, &format!(" output {unit}"))
    }

    /// Of inputs and of their tokens. Both are empty for generation.
    fn pooling_throughputs(&self) -> [Chart; 2] {
        [("Throughput", Metric::PooledThroughput), ("Input tokens", Metric::InputThroughput)].map(
            |(title, metric)| {
                let unit = words::unit(metric);
                self.chart(title, AxisSpec::new(unit, Scale::Linear), |point| {
                    let rate = point.value(metric).filter(|_| point.summary.workload.is_pooling())?;
                    Some((rate, format!("{} {unit}", amount(rate))))
                })
            },
        )
    }

    fn request_throughput(&self) -> Chart {
        let unit = words::unit(Metric::RequestThroughput);
        let y = AxisSpec::new("per second", Scale::Linear);
        self.metric_chart("Successful requests", Metric::RequestThroughput, y, &format!(" {unit}"))
    }

    fn goodput(&self) -> Chart {
        let unit = words::unit(Metric::Goodput);
        let have_same_targets = slo::by_targets(self.points().map(|point| point.summary)).len() <= 1;
        let slos = if have_same_targets { "the SLOs" } else { "each point's own SLOs" };
        let y = AxisSpec::new(format!("{unit} within {slos}"), Scale::Linear);
        self.chart("Goodput", y, |point| {
            let goodput = point.value(Metric::Goodput)?;
            let targets: Vec<String> =
                point.summary.slo.as_ref()?.targets.iter().map(SloTarget::target).collect();
            Some((
                goodput,
                format!("{} good {unit}\nSLOs: {}", amount(goodput), words::name(&targets.join(", "))),
            ))
        })
    }

    fn latency(&self, title: &str, latency: Latency, statistic: Statistic) -> Chart {
        let unit = words::unit(Metric::Latency(latency, statistic));
        let y = AxisSpec::new(format!("{} {statistic}, {unit}", abbreviation(latency)), Scale::Wide);
        self.chart(title, y, |point| {
            let distribution = point.summary.measurements().distribution(latency)?;
            let [p50, p95, p99] = [distribution.p50, distribution.p95, distribution.p99].map(units::latency);
            Some((distribution.statistic(statistic)?, format!("p50 {p50} · p95 {p95} · p99 {p99}")))
        })
    }

    fn median_with_p95(&self, title: &str, latency: Latency) -> Chart {
        let mut chart = self.latency(title, latency, Statistic::P50);
        let p95_lines = self.latency(title, latency, Statistic::P95).lines;
        chart.lines = p95_lines.into_iter().map(ChartLine::secondary).chain(chart.lines).collect();
        chart.y.title =
            format!("{}, {}", abbreviation(latency), words::unit(Metric::Latency(latency, Statistic::P50)));
        chart
    }

    fn latencies(&self) -> Vec<Chart> {
        if self.is_detailed() {
            return LATENCY_TITLES.map(|(latency, title)| self.median_with_p95(title, latency)).into();
        }
        let charts_of =
            |statistic| LATENCY_TITLES.map(|(latency, title)| self.latency(title, latency, statistic));
        [Statistic::P50, Statistic::P95].into_iter().flat_map(charts_of).collect()
    }

    /// Each user's speed against the total throughput.
    fn speed_trade_off(&self) -> Chart {
        let lines = self.lines(|point| {
            let total = point.value(Metric::OutputThroughput)?;
            let per_user = point.speed_per_user()?;
            let text = format!("{} tokens/s for each, {} in total", amount(per_user), amount(total));
            let label = self.is_detailed().then(|| point.summary.load().value().to_string());
            Some(DataPoint { label, ..point.data_point(total, per_user, &text) })
        });
        let load_name = self.load_kind().map_or("", LoadKind::heading).to_lowercase();
        let labels_note = if self.is_detailed() { format!("; labels: {load_name}") } else { String::new() };
        let x = AxisSpec::new(format!("Total output tokens/s{labels_note}"), Scale::Linear);
        let y = AxisSpec::new("tokens/s, 1 / median TPOT", Scale::Linear);
        Chart::new("Speed per user", x, y, lines)
    }
}

pub(super) fn section(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    let by_load = LoadCharts::of(all)?;
    if by_load.points().all(|point| point.summary.requests.ok == 0) {
        return None;
    }
    let mut charts = vec![by_load.output_throughput()];
    charts.extend(by_load.pooling_throughputs());
    charts.extend(by_load.latencies());
    charts.push(by_load.speed_trade_off());
    let has_slos = by_load.points().any(|point| point.summary.slo.is_some());
    charts.push(if has_slos { by_load.goodput() } else { by_load.request_throughput() });
    let p95_entry = by_load
        .is_detailed()
        .then(|| LegendEntry::line("dashed: p95; solid: median", Pen::themed(ThemeColour::Muted).dashed()));
    let shown_points = by_load.points().filter(|point| by_load.x(point).is_some()).count();
    let charts = gallery(charts)?;
    Some(html! {
        (by_load.legend(p95_entry))
        (charts)
        @if by_load.points().any(|point| point.summary.repeat > 1) {
            p.hint { "Each repeat has its own line." }
        }
        (left_out(shown_points, count_points(all), "points"))
    })
}
