//! The tables that have a row for every point of the page, whatever its kind of run.

use super::sections::RowBudget;
use super::{Campaign, SeriesPoint, WorkloadSeries};
use crate::analysis::{PointSummary, SloTarget, target_with_value};
use crate::base::text::distinct;
use crate::base::units::{duration, number, or_absent};
use crate::model::metric::{Latency, Metric};
use crate::model::plan::LoadKind;
use crate::model::record::StopReason;
use crate::render::document::Block;
use crate::render::grid::{self, Grid, Width};
use crate::render::{cost, server_grids, slo};

const MAX_ROWS: usize = 3000;

/// The points of one workload and kind of load, of every section.
struct RowGroup<'a> {
    title: &'a str,
    load_kind: LoadKind,
    series: Vec<&'a WorkloadSeries<'a>>,
}

fn groups<'a>(campaign: &'a Campaign<'a>) -> Vec<RowGroup<'a>> {
    let mut groups: Vec<RowGroup<'a>> = Vec::new();
    for series in campaign.series() {
        let (title, load_kind) = (series.full_name.as_str(), series.curve.load_kind());
        match groups.iter_mut().find(|group| group.title == title && group.load_kind == load_kind) {
            Some(group) => group.series.push(series),
            None => groups.push(RowGroup { title, load_kind, series: vec![series] }),
        }
    }
    groups
}

impl<'a> RowGroup<'a> {
    fn points(&self) -> impl Iterator<Item = (&'a WorkloadSeries<'a>, &'a SeriesPoint<'a>)> {
        self.series.iter().flat_map(|&series| series.points.iter().map(move |point| (series, point)))
    }

    /// `grid_of` makes a row for each of the points that it is given. This puts each one's kind before it.
    fn grid(
        &self,
        is_wanted: impl Fn(&SeriesPoint<'_>) -> bool,
        grid_of: impl Fn(&[&PointSummary]) -> Option<Grid>,
    ) -> Option<Grid> {
        let points: Vec<_> = self.points().filter(|(_, point)| is_wanted(point)).collect();
        let mut grid = grid_of(&points.iter().map(|(_, point)| point.summary).collect::<Vec<_>>())?;
        grid.columns.insert(0, grid::GridColumn { name: "", detail: "Kind".to_owned() });
        for (row, (series, point)) in grid.rows.iter_mut().zip(points) {
            row[0] = load_cell(series, point);
            row.insert(0, series.curve.curve.kind().name().to_owned());
        }
        Some(grid)
    }
}

fn load_cell(series: &WorkloadSeries<'_>, point: &SeriesPoint<'_>) -> String {
    let flag = if point.is_flagged() { "⚠ " } else { "" };
    format!("{flag}{}", grid::label(point.summary, series.has_repeats()))
}

fn within_budget(grids: impl Iterator<Item = Grid>) -> Vec<Block> {
    let mut budget = RowBudget::new(MAX_ROWS);
    let mut blocks: Vec<Block> = grids.filter_map(|grid| budget.take(grid)).collect();
    blocks.extend(budget.left_out());
    blocks
}

pub(super) fn cost(campaign: &Campaign<'_>) -> Vec<Block> {
    let mut grids = Vec::new();
    for group in groups(campaign) {
        // Runs may have been priced differently, and each table states its price.
        for basis in distinct(group.points().filter_map(|(_, point)| cost::basis(&point.run.run))) {
            let has_basis = |point: &SeriesPoint<'_>| cost::basis(&point.run.run).as_ref() == Some(&basis);
            let grid = group.grid(has_basis, |points| cost::grid(points, false, &basis));
            grids.extend(grid.map(|grid| Grid { title: format!("{}, {basis}", group.title), ..grid }));
        }
    }
    within_budget(grids.into_iter())
}

pub(super) fn resources(campaign: &Campaign<'_>) -> Vec<Block> {
    let grid_of = |group: &RowGroup<'_>| {
        let grid = group.grid(|_| true, |points| server_grids::resources(points, false, Width::Wide))?;
        Some(Grid { title: group.title.to_owned(), ..grid })
    };
    let mut blocks = within_budget(groups(campaign).iter().filter_map(grid_of));
    let resources =
        || campaign.runs().flat_map(|run| &run.points).filter_map(|point| point.resources.as_ref());
    let mut sentences = Vec::new();
    if resources()
        .any(|used| used.gpu_memory_peak_bytes.is_some() || used.process_memory_peak_bytes.is_some())
    {
        sentences.push("An engine's peak includes the KV cache that it reserves.");
    } else {
        sentences.push("The server's own memory was not measured.");
    }
    if resources().all(|used| used.gpu_power_w.is_none() && used.gpu_joules.is_none()) {
        sentences.push("Power and energy were not measured.");
    }
    blocks.push(Block::Text(sentences.join(" ")));
    blocks
}

pub(super) fn every_point(campaign: &Campaign<'_>) -> Vec<Block> {
    let grid_of = |group: &RowGroup<'_>| {
        let main = group.series[0].main_metrics();
        let headings = [
            ("", "Kind"),
            ("", group.load_kind.heading()),
            (main.title, main.unit),
            (main.latency.title(), "p95 ms"),
            ("TPOT", "p95 ms"),
            ("E2E", "p95 s"),
            ("", "Duration"),
            ("", "OK"),
            ("", "Fail"),
            ("Goodput", "req/s"),
            ("", "Targets"),
            ("", "SLOs"),
            ("", "Warnings"),
            ("", "Ended by"),
            ("Steady", main.unit),
            ("In flight", "mean"),
            ("", "Archive"),
        ];
        let rows = group.points().map(|(series, point)| row(campaign, series, point)).collect();
        Grid::new(group.title.to_owned(), &headings, rows).without_empty_columns()
    };
    let mut blocks = within_budget(groups(campaign).iter().map(grid_of));
    let mut hints = Vec::new();
    if campaign.series().flat_map(|series| &series.points).any(SeriesPoint::is_flagged) {
        hints.push("⚠ marks a point that has a warning or is unfinished.");
    }
    if campaign.sections.iter().any(|section| section.load_kind != LoadKind::Closed) {
        hints.push("In an open loop, latencies here and at a glance count from when a request was due.");
    }
    blocks.extend((!hints.is_empty()).then(|| Block::Text(hints.join(" "))));
    blocks
}

fn row(campaign: &Campaign<'_>, series: &WorkloadSeries<'_>, point: &SeriesPoint<'_>) -> Vec<String> {
    let summary = point.summary;
    let main = summary.main_metrics();
    let value = |metric| summary.measurements_from_schedule().value(metric);
    let archive =
        campaign.runs().position(|run| std::ptr::eq(run, point.run)).map(|index| (index + 1).to_string());
    let slo = summary.slo.as_ref();
    let verdict = slo.map(|result| {
        let targets: Vec<String> =
            result.misses().into_iter().chain(result.undecided().map(target_with_value)).collect();
        format!("{} {}", slo::verdict(result), targets.join(", ")).trim_end().to_owned()
    });
    vec![
        series.curve.curve.kind().name().to_owned(),
        load_cell(series, point),
        number(value(main.throughput)),
        number(value(main.latency_p95())),
        number(value(Metric::TPOT_P95)),
        number(value(Metric::E2E_P95).filter(|_| main.latency != Latency::E2e).map(|ms| ms / 1e3)),
        or_absent(summary.duration_s.map(rounded_duration)),
        summary.requests.ok.to_string(),
        summary.requests.failed.to_string(),
        number(value(Metric::Goodput)),
        or_absent(
            slo.map(|result| result.targets.iter().map(SloTarget::target).collect::<Vec<_>>().join(", ")),
        ),
        or_absent(verdict),
        or_absent(point.flags()),
        ended_by(summary.stop_reason).to_owned(),
        number(summary.steady.as_ref().and_then(|steady| steady.rates.main())),
        number(summary.mean_in_flight),
        or_absent(archive),
    ]
}

fn rounded_duration(seconds: f64) -> String {
    if seconds < 60.0 { format!("{}s", number(Some(seconds))) } else { duration(seconds.round()) }
}

fn ended_by(reason: StopReason) -> &'static str {
    match reason {
        StopReason::NumPrompts => "request count",
        StopReason::MaxSeconds => "time cap",
        StopReason::DatasetEnd => "end of the dataset",
        StopReason::TotalSeconds => "the job's time cap",
        StopReason::Signal => "a signal",
        StopReason::ServerDown => "a server that stopped serving",
        StopReason::ClientFault => "a fault of the client",
        StopReason::MissingShard => "a missing shard",
        StopReason::Unfinished => "no recorded end",
    }
}
