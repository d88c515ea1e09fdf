//! The figures of every point.

use maud::{Markup, html};

use super::series::{self, Point, Series};
use super::words::{self, left_out};
use crate::analysis::Curve;
use crate::base::units::{ABSENT, number};
use crate::model::record::StopReason;
use crate::render::grid::{self, Column, Grid, Width};

const MAX_ROWS: usize = 3000;
const MAX_COLUMNS: usize = 24;

/// A workload's main table, and those that say more about the same points.
struct Tables {
    main: Grid,
    more: Vec<Grid>,
}

pub(super) fn section(curves: &[Curve], series: &[Series<'_>]) -> Option<Markup> {
    let is_flagged = series.iter().flat_map(|series| &series.points).any(|point| point.doubts().is_some());
    let mut all: Vec<Tables> = curves.iter().flat_map(|curve| of_curve(curve, curves.len() > 1)).collect();
    let (mains, more): (Vec<_>, Vec<_>) =
        all.iter_mut().map(|tables| (&mut tables.main, &mut tables.more)).unzip();
    // The main tables get their rows first.
    let (mut room, mut rows) = (MAX_ROWS, 0);
    for grid in mains.into_iter().chain(more.into_iter().flatten()) {
        rows += grid.rows.len();
        grid.rows.truncate(room);
        room -= grid.rows.len();
    }
    all.iter_mut().for_each(|tables| tables.more.retain(|grid| !grid.rows.is_empty()));
    all.retain(|tables| !tables.main.rows.is_empty());
    (!all.is_empty()).then(|| {
        html! {
            @for Tables { main, more } in &all {
                h3 { (crate::base::text::shortened(&main.title, 250)) }
                (table(main))
                @if !more.is_empty() { details open[all.len() == 1] {
                    summary { "More about these points" }
                    .tables { @for grid in more { div { h4 { (words::name(&grid.title)) } (table(grid)) } } }
                } }
            }
            @if is_flagged { p.hint { "⚠ marks a point that has a warning or is unfinished." } }
            (left_out(MAX_ROWS, rows, "rows"))
        }
    })
}

fn of_curve(curve: &Curve, has_label: bool) -> Vec<Tables> {
    let repeated = curve.joined.run.plan.points.iter().any(|point| point.repeat > 1);
    // Both lists have the workloads in the order in which they first appear.
    let mut series = series::of(std::slice::from_ref(curve)).into_iter();
    let mut all: Vec<Tables> = Vec::new();
    for mut grid in grid::grids(&curve.joined, Width::Wide) {
        let is_main = grid.columns.iter().any(|column| column.detail == "Req/s");
        if !is_main {
            if let Some(tables) = all.last_mut() {
                tables.more.push(grid);
            }
        } else if let Some(series) = series.next() {
            if has_label {
                grid.title = format!("{}: {}", series.label, grid.title);
            }
            flag_doubts(&mut grid, &series.points);
            all.push(Tables { main: grid, more: vec![next_point(&series.points, repeated)] });
        }
    }
    all
}

/// A point's row is followed by one for each of its rounds.
fn flag_doubts(main: &mut Grid, points: &[Point<'_>]) {
    let mut row = 0;
    for point in points {
        if let Some(label) =
            main.rows.get_mut(row).and_then(|cells| cells.first_mut()).filter(|_| point.doubts().is_some())
        {
            label.insert_str(0, "⚠ ");
        }
        row += 1 + point.figures.rounds.len();
    }
}

fn next_point(points: &[Point<'_>], repeated: bool) -> Grid {
    let headings = [
        ("", points.first().map_or("", |point| point.figures.load().kind().heading())),
        ("Duration", "s"),
        ("In flight", "mean"),
        ("Steady", "tok/s"),
        ("", "Ended by"),
        ("", "Warnings"),
    ];
    let row = |point: &Point<'_>| {
        let figures = point.figures;
        vec![
            grid::label(figures, repeated),
            number(figures.duration_s),
            number(figures.mean_in_flight),
            number(figures.steady.as_ref().and_then(|steady| steady.rates.output_tokens_per_s)),
            ending(figures.stop_reason).to_owned(),
            point.doubts().unwrap_or_else(|| ABSENT.to_owned()),
        ]
    };
    Grid {
        title: "How each point went".to_owned(),
        columns: headings.map(|(name, detail)| Column { name, detail: detail.to_owned() }).into(),
        rows: points.iter().map(row).collect(),
    }
}

fn ending(reason: StopReason) -> &'static str {
    match reason {
        StopReason::NumPrompts => "request count",
        StopReason::MaxSeconds => "time cap",
        StopReason::DatasetEnd => "end of the dataset",
        StopReason::TotalSeconds => "the job's time cap",
        StopReason::Signal => "a signal",
        StopReason::ServerDown => "a dead server",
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
