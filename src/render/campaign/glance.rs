//! For each workload, the few rows that a reader looks for: one request, the best load within the SLOs, the soak.

use super::series::LoadRepeats;
use super::{Campaign, WorkloadSeries};
use crate::analysis::SoakVerdict;
use crate::base::text::distinct;
use crate::base::units::{ABSENT, duration, latency, or_absent};
use crate::model::main_metrics::MainMetrics;
use crate::model::metric::Metric;
use crate::model::plan::{Load, RunKind};
use crate::render::document::Block;
use crate::render::grid::Grid;
use crate::render::slo;
use crate::render::words::{self, ValueRange, amount};

const MAX_WORKLOADS: usize = 6;
const MAX_ROWS: usize = 24;
const NOT_JUDGED: &str = "not judged";
const COLUMNS: usize = 11;

fn headings(main: &MainMetrics) -> [(&'static str, &'static str); COLUMNS] {
    [
        ("", ""),
        (main.title, main.unit),
        ("TTFT", "p95"),
        ("TPOT", "p95"),
        ("E2E", "p95"),
        (main.latency.title(), "p50"),
        ("ITL", "p99"),
        ("Input", "tok/s"),
        ("Per GPU", main.unit),
        ("Cost per 1M", main.priced_tokens_in_short),
        ("", "SLOs"),
    ]
}

struct Case<'a> {
    name: String,
    /// Absent if there is no such load.
    repeats: Option<LoadRepeats<'a>>,
}

pub(in crate::render) fn tables(campaign: &Campaign<'_>) -> Vec<Block> {
    let timed = || campaign.series().filter(|series| series.curve.curve.kind() != RunKind::Accuracy);
    let workloads = distinct(timed().map(|series| series.workload.clone()));
    let mut blocks = Vec::new();
    for workload in workloads.iter().take(MAX_WORKLOADS) {
        let all: Vec<&WorkloadSeries<'_>> = timed().filter(|series| series.workload == *workload).collect();
        let mut rows = Vec::new();
        for series in &all {
            let has_sweep = all.iter().any(|other| {
                other.curve.curve.kind() == RunKind::Sweep
                    && (!campaign.has_rivals || other.curve.name == series.curve.name)
            });
            let owner = series.curve.subject();
            rows.extend(cases(series, has_sweep).iter().map(|case| row(&owner, case)));
        }
        let all_rows = rows.len();
        rows.truncate(MAX_ROWS);
        if !rows.is_empty() {
            blocks.push(Block::Grid(
                Grid::new(workload.clone(), &headings(all[0].main_metrics()), rows).without_empty_columns(),
            ));
            blocks.extend(words::left_out(MAX_ROWS, all_rows, "rows").map(Block::Text));
        }
    }
    blocks.extend(words::left_out(MAX_WORKLOADS, workloads.len(), "workloads").map(Block::Text));
    blocks
}

fn cases<'a>(series: &'a WorkloadSeries<'a>, has_sweep: bool) -> Vec<Case<'a>> {
    let summary = &series.curve.curve.joined;
    let loads = series.successful_loads();
    let case = |name: &str, repeats: &LoadRepeats<'a>| Case {
        name: format!("{name}, {}", repeats.load),
        repeats: Some(repeats.clone()),
    };
    let absent = |name: &str| Case { name: name.to_owned(), repeats: None };
    let Some(lowest) = loads.first() else { return Vec::new() };
    match series.curve.curve.kind() {
        RunKind::Rounds if has_sweep => Vec::new(),
        kind @ (RunKind::Sweep | RunKind::Rounds) => {
            let first = match lowest.load {
                _ if kind == RunKind::Rounds => case("Rounds", lowest),
                Load::Closed(1) => Case { name: "One request".to_owned(), repeats: Some(lowest.clone()) },
                _ if loads.len() == 1 => {
                    Case { name: words::capitalised(lowest.load.to_string()), repeats: Some(lowest.clone()) }
                }
                _ => case("Lowest load", lowest),
            };
            let axis = lowest.load.kind().heading().to_lowercase();
            let best = match series.best_within_slos() {
                _ if series.finished_loads().len() <= 1 => None,
                Some(best) => Some(case("Best within the SLOs", &best)),
                None if series.has_slos() => Some(absent(&format!("No {axis} is known to meet the SLOs"))),
                None => Some(series.fastest_served().map_or_else(
                    || absent(&format!("No {axis} was served in full")),
                    |peak| case(&format!("Most {}", peak.main_metrics().delivered), &peak),
                )),
            };
            [first].into_iter().chain(best).collect()
        }
        RunKind::Search => {
            let capacity = summary.capacity.as_ref().filter(|_| summary.undecided_at_capacity().is_none());
            let is_edge = |repeats: &&LoadRepeats<'_>| {
                repeats
                    .points
                    .iter()
                    .any(|point| capacity.is_some_and(|capacity| capacity.met_by.contains(&point.summary.id)))
            };
            vec![
                loads
                    .iter()
                    .find(is_edge)
                    .map_or_else(|| absent("The search found no capacity"), |edge| case("Capacity", edge)),
            ]
        }
        RunKind::Soak => {
            let Some(soak) = &summary.soak else { return Vec::new() };
            let verdict = match soak.verdict {
                SoakVerdict::Pass => "",
                SoakVerdict::Fail => " (FAILED)",
                SoakVerdict::Undecided => " (no verdict)",
            };
            vec![case(&format!("Soak of {}{verdict}", duration(soak.elapsed_s.round())), lowest)]
        }
        RunKind::Accuracy => Vec::new(),
    }
}

fn row(owner: &str, Case { name, repeats }: &Case<'_>) -> Vec<String> {
    let Some(repeats) = repeats else {
        return [format!("{owner}{name}")].into_iter().chain(vec![ABSENT.to_owned(); COLUMNS - 1]).collect();
    };
    let cell = |range: Option<ValueRange>| or_absent(range.map(|range| range.to_string()));
    let flag = if repeats.points.iter().any(|point| point.is_flagged()) { " ⚠" } else { "" };
    let main = repeats.main_metrics();
    let mut cells = vec![format!("{owner}{name}{flag}"), cell(repeats.range(main.throughput, amount))];
    let latencies =
        [Metric::TTFT_P95, Metric::TPOT_P95, Metric::E2E_P95, main.latency_p50(), Metric::ITL_P99];
    cells.extend(latencies.map(|metric| cell(repeats.range(metric, latency))));
    let is_pooling = repeats.points[0].summary.workload.is_pooling();
    cells.push(cell(repeats.range(Metric::InputThroughput, amount).filter(|_| is_pooling)));
    cells.push(cell(repeats.throughput_per_gpu()));
    cells.push(or_absent(repeats.cost()));
    let finished = repeats.points.iter().filter(|point| point.is_finished());
    let verdicts = finished.map(|point| point.summary.slo.as_ref().map_or(NOT_JUDGED, slo::verdict));
    let verdicts = distinct(verdicts.map(str::to_owned));
    let is_judged = verdicts.iter().any(|verdict| verdict != NOT_JUDGED);
    cells.push(if is_judged { verdicts.join(", ") } else { ABSENT.to_owned() });
    cells
}
