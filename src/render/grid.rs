//! The points as rows of text, one grid for each workload, for the table, Markdown and HTML to lay out.

use super::phrases;
use super::server_grids::server_grids;
use super::workload_grids;
use crate::analysis::{Distribution, Latencies, PointSummary, Rates, Requests, Summary};
use crate::base::units::number;

pub(crate) struct Grid {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
}

/// A heading in two parts, such as `TTFT` and `p50 ms`.
pub(crate) struct Column {
    pub name: &'static str,
    pub detail: String,
}

impl Column {
    pub fn heading(&self) -> String {
        format!("{} {}", self.name, self.detail).trim().to_owned()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Width {
    /// Fits a terminal of 80 columns.
    Narrow,
    Wide,
}

/// A point or one of its rounds.
struct Line {
    label: String,
    requests: Requests,
    rates: Rates,
    latencies: Latencies,
}

type Cell = Box<dyn Fn(&Line) -> String>;
type Percentile = (&'static str, fn(Distribution) -> f64);
type Latency = (&'static str, &'static str, f64, fn(&Latencies) -> Option<Distribution>);

const PERCENTILES: [Percentile; 3] = [("p50", |of| of.p50), ("p95", |of| of.p95), ("p99", |of| of.p99)];
/// With each one's unit, and the milliseconds in it.
const LATENCIES: [Latency; 3] = [
    ("TTFT", "ms", 1.0, |all| all.ttft_ms),
    ("TPOT", "ms", 1.0, |all| all.tpot_ms),
    ("E2E", "s", 1e3, |all| all.e2e_ms),
];

pub(crate) fn grids(summary: &Summary, width: Width) -> Vec<Grid> {
    let mut workloads = Vec::new();
    for point in &summary.points {
        if !workloads.contains(&point.workload) {
            workloads.push(point.workload);
        }
    }
    let repeated = summary.run.plan.points.iter().any(|point| point.repeat > 1);
    let grid = |workload| {
        let mut points: Vec<&PointSummary> =
            summary.points.iter().filter(|point| point.workload == workload).collect();
        points.sort_by(|a, b| a.load().order(b.load()).then(a.repeat.cmp(&b.repeat)));
        let lines: Vec<Line> = points.iter().flat_map(|point| lines(point, repeated)).collect();
        let (columns, cells): (Vec<Column>, Vec<Cell>) =
            columns(points[0].load().kind().heading(), &lines, width).into_iter().unzip();
        let rows = lines.iter().map(|line| cells.iter().map(|cell| cell(line)).collect()).collect();
        let main = Grid { title: phrases::workload(&summary.run, workload), columns, rows };
        std::iter::once(main)
            .chain(super::slo::grid(&points, repeated))
            .chain(workload_grids::all(&points, repeated))
            .chain(server_grids(&points, repeated, width))
    };
    workloads
        .into_iter()
        .flat_map(grid)
        .chain(super::soak::grids(summary))
        .chain(super::pp_tg::grid(summary, width))
        .collect()
}

/// A point's load, and its repeat if there are several.
pub(crate) fn label(point: &PointSummary, repeated: bool) -> String {
    let load = point.load().value().to_string();
    if repeated { format!("{load} #{}", point.repeat) } else { load }
}

fn lines(point: &PointSummary, repeated: bool) -> impl Iterator<Item = Line> {
    let label = label(point, repeated);
    let rounds = point.rounds.iter().map(|round| Line {
        label: format!("round {}", round.round),
        requests: round.requests,
        rates: round.rates,
        latencies: round.latencies,
    });
    std::iter::once(Line { label, requests: point.requests, rates: point.rates, latencies: point.latencies })
        .chain(rounds)
}

fn columns(heading: &str, lines: &[Line], width: Width) -> Vec<(Column, Cell)> {
    let mut columns: Vec<(Column, Cell)> = Vec::new();
    let mut add =
        |name, detail: &str, cell: Cell| columns.push((Column { name, detail: detail.to_owned() }, cell));
    add("", heading, Box::new(|line| line.label.clone()));
    add("", "OK", Box::new(|line| line.requests.ok.to_string()));
    add("", "Fail", Box::new(|line| line.requests.failed.to_string()));
    if lines.iter().any(|line| line.requests.cut_off > 0) {
        add("Cut", "off", Box::new(|line| line.requests.cut_off.to_string()));
    }
    add("", "Req/s", Box::new(|line| number(line.rates.requests_per_s)));
    if width == Width::Wide {
        add("Input", "tok/s", Box::new(|line| number(line.rates.input_tokens_per_s)));
    }
    add("Output", "tok/s", Box::new(|line| number(line.rates.output_tokens_per_s)));
    let percentiles = &PERCENTILES[..if width == Width::Wide { 3 } else { 2 }];
    for (name, unit, unit_ms, latency) in LATENCIES {
        for &(label, percentile) in percentiles {
            let cell = move |line: &Line| number(latency(&line.latencies).map(|of| percentile(of) / unit_ms));
            add(name, &format!("{label} {unit}"), Box::new(cell));
        }
    }
    let reasoned =
        |line: &Line| line.latencies.answer_ms.is_some_and(|answer| Some(answer) != line.latencies.ttft_ms);
    if width == Width::Wide && lines.iter().any(reasoned) {
        add("Answer", "p50 ms", Box::new(|line| number(line.latencies.answer_ms.map(|of| of.p50))));
    }
    columns
}
