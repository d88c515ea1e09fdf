//! The metrics of every point.

use maud::{Markup, html};

use super::series::{self, SeriesPoint, WorkloadSeries};
use super::words::{self, left_out};
use crate::analysis::Curve;
use crate::base::text::shortened;
use crate::base::units::{ABSENT, number};
use crate::model::record::StopReason;
use crate::render::grid::{self, Grid, GridColumn, Width};

const MAX_ROWS: usize = 3000;
const MAX_COLUMNS: usize = 24;
const MAX_TITLE_BYTES: usize = 250;
/// Only a workload's main grid has this column.
const MAIN_GRID_COLUMN: &str = "Req/s";

/// A workload's main table, and those that say more about the same points.
struct WorkloadTables {
    main: Grid,
    more: Vec<Grid>,
}

pub(super) fn section(curves: &[Curve], all_series: &[WorkloadSeries<'_>]) -> Option<Markup> {
    let mut all: Vec<WorkloadTables> =
        curves.iter().flat_map(|curve| of_curve(curve, curves.len() > 1)).collect();
    let all_rows = all.iter().map(WorkloadTables::row_count).sum();
    limit_rows(&mut all);
    if all.is_empty() {
        return None;
    }
    let has_flags = all_series.iter().flat_map(|series| &series.points).any(SeriesPoint::is_flagged);
    Some(html! {
        @for WorkloadTables { main, more } in &all {
            h3 { (shortened(&main.title, MAX_TITLE_BYTES)) }
            (table(main))
            @if !more.is_empty() { details open[all.len() == 1] {
                summary { "More about these points" }
                .tables { @for grid in more { div { h4 { (words::passage(&grid.title)) } (table(grid)) } } }
            } }
        }
        @if has_flags { p.hint { "⚠ marks a point that has a warning or is unfinished." } }
        (left_out(MAX_ROWS, all_rows, "rows"))
    })
}

impl WorkloadTables {
    fn row_count(&self) -> usize {
        self.main.rows.len() + self.more.iter().map(|grid| grid.rows.len()).sum::<usize>()
    }
}

/// Keeps [`MAX_ROWS`] in all, for the main tables first, and drops the tables that are left without any.
fn limit_rows(all: &mut Vec<WorkloadTables>) {
    let mut rows_left = MAX_ROWS;
    let mut truncate = |grid: &mut Grid| {
        grid.rows.truncate(rows_left);
        rows_left -= grid.rows.len();
    };
    for tables in all.iter_mut() {
        truncate(&mut tables.main);
    }
    for tables in all.iter_mut() {
        for grid in &mut tables.more {
            truncate(grid);
        }
        tables.more.retain(|grid| !grid.rows.is_empty());
    }
    all.retain(|tables| !tables.main.rows.is_empty());
}

fn of_curve(curve: &Curve, shows_label: bool) -> Vec<WorkloadTables> {
    let has_repeats = curve.joined.run.plan.points.iter().any(|point| point.repeat > 1);
    // The series and the main grids both have the workloads in the order in which they first appear.
    let mut remaining_series = series::from_curves(std::slice::from_ref(curve)).into_iter();
    let mut all: Vec<WorkloadTables> = Vec::new();
    for mut grid in grid::grids(&curve.joined, Width::Wide) {
        let is_main = grid.columns.iter().any(|column| column.detail == MAIN_GRID_COLUMN);
        if !is_main {
            if let Some(tables) = all.last_mut() {
                tables.more.push(grid);
            }
            continue;
        }
        let Some(series) = remaining_series.next() else { continue };
        if shows_label {
            grid.title = format!("{}: {}", series.label, grid.title);
        }
        flag_rows(&mut grid, &series.points);
        all.push(WorkloadTables { main: grid, more: vec![status_grid(&series.points, has_repeats)] });
    }
    all
}

fn flag_rows(main: &mut Grid, points: &[SeriesPoint<'_>]) {
    let mut row = 0;
    for point in points {
        if point.is_flagged()
            && let Some(label) = main.rows.get_mut(row).and_then(|cells| cells.first_mut())
        {
            label.insert_str(0, "⚠ ");
        }
        // A point's row is followed by one for each of its rounds.
        row += 1 + point.summary.rounds.len();
    }
}

fn status_grid(points: &[SeriesPoint<'_>], has_repeats: bool) -> Grid {
    let headings = [
        ("", points.first().map_or("", |point| point.summary.load().kind().heading())),
        ("Duration", "s"),
        ("In flight", "mean"),
        ("Steady", "tok/s"),
        ("", "Ended by"),
        ("", "Warnings"),
    ];
    let row = |point: &SeriesPoint<'_>| {
        let summary = point.summary;
        vec![
            grid::label(summary, has_repeats),
            number(summary.duration_s),
            number(summary.mean_in_flight),
            number(summary.steady.as_ref().and_then(|steady| steady.rates.output_tokens_per_s)),
            ended_by(summary.stop_reason).to_owned(),
            point.flags().unwrap_or_else(|| ABSENT.to_owned()),
        ]
    };
    Grid {
        title: "How each point went".to_owned(),
        columns: headings.map(|(name, detail)| GridColumn { name, detail: detail.to_owned() }).into(),
        rows: points.iter().map(row).collect(),
    }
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

pub(super) fn table(grid: &Grid) -> Markup {
    html! {
        .scroll tabindex="0" { table {
            thead {
                tr {
                    @for column in grid.columns.iter().take(MAX_COLUMNS) {
                        th { (column.name) " " span { (column.detail) } }
                    }
                }
            }
            tbody {
                @for row in &grid.rows { tr { @for cell in row.iter().take(MAX_COLUMNS) { td { (cell) } } } }
            }
        } }
        (left_out(MAX_COLUMNS, grid.columns.len(), "columns"))
    }
}
