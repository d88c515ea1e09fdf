//! A workload's main grid: the requests, throughput and latencies of each point and of its rounds.

use super::grid::{Grid, Width, label, load_heading};
use super::grid_builder::{GridBuilder, LatencyColumn, count};
use crate::analysis::{Latencies, PointSummary, Rates, Requests};
use crate::base::units::number;
use crate::model::metric::{Latency, Statistic};

/// A point or one of its rounds.
struct PointRow {
    label: String,
    requests: Requests,
    rates: Rates,
    latencies: Latencies,
}

pub(super) fn grid(title: &str, points: &[&PointSummary], repeated: bool, width: Width) -> Option<Grid> {
    let rows: Vec<PointRow> = points.iter().flat_map(|point| rows(point, repeated)).collect();
    let labelled = rows.iter().map(|row| (row.label.clone(), Some(row)));
    let mut builder = GridBuilder::new(title, load_heading(points), labelled)
        .column("", "OK", |row| count(row.requests.ok))
        .column("", "Fail", |row| count(row.requests.failed));
    if rows.iter().any(|row| row.requests.cut_off > 0) {
        builder = builder.column("Cut", "off", |row| count(row.requests.cut_off));
    }
    builder = builder.column("", "Req/s", |row| Some(number(row.rates.requests_per_s)));
    builder = match width {
        Width::Narrow => builder,
        Width::Wide => builder.column("Input", "tok/s", |row| Some(number(row.rates.input_tokens_per_s))),
    };
    builder
        .column("Output", "tok/s", |row| Some(number(row.rates.output_tokens_per_s)))
        .fixed_latency_columns(&latency_columns(&rows, width), |row| &row.latencies)
        .finish()
}

fn rows(point: &PointSummary, repeated: bool) -> Vec<PointRow> {
    let mut rows = vec![PointRow {
        label: label(point, repeated),
        requests: point.requests,
        rates: point.rates,
        latencies: point.latencies,
    }];
    rows.extend(point.rounds.iter().map(|round| PointRow {
        label: format!("round {}", round.round),
        requests: round.requests,
        rates: round.rates,
        latencies: round.latencies,
    }));
    rows
}

fn latency_columns(rows: &[PointRow], width: Width) -> Vec<LatencyColumn> {
    let (statistics, shows_answer): (&[Statistic], bool) = match width {
        Width::Narrow => (&[Statistic::P50, Statistic::P95], false),
        Width::Wide => (&[Statistic::P50, Statistic::P95, Statistic::P99], rows.iter().any(has_reasoning)),
    };
    let mut columns = Vec::new();
    for latency in [Latency::Ttft, Latency::Tpot, Latency::E2e] {
        columns.extend(statistics.iter().map(|&statistic| LatencyColumn(latency, statistic)));
    }
    if shows_answer {
        columns.push(LatencyColumn(Latency::Answer, Statistic::P50));
    }
    columns
}

/// Without reasoning, the time to the answer is the TTFT.
fn has_reasoning(row: &PointRow) -> bool {
    row.latencies.answer_ms.is_some() && row.latencies.answer_ms != row.latencies.ttft_ms
}
