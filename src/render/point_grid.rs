//! A workload's main grid: the requests, throughput and latencies of each point and of its rounds.

use super::grid::{Grid, Width, label, load_heading};
use super::grid_builder::{GridBuilder, LatencyColumn, POOLING_LATENCIES, amount, count};
use super::words::ValueRange;
use crate::analysis::{Distribution, Latencies, PointSummary, Rates, Requests};
use crate::base::units::number;
use crate::model::metric::{Latency, Statistic};

/// A point or one of its rounds.
struct PointRow {
    label: String,
    requests: Requests,
    rates: Rates,
    latencies: Latencies,
    /// A round has none of these.
    itl_ms: Option<Distribution>,
    mean_input_tokens: Option<f64>,
    mean_output_tokens: Option<f64>,
}

type Builder<'a> = GridBuilder<'a, PointRow>;

pub(super) fn grid(title: &str, points: &[&PointSummary], repeated: bool, width: Width) -> Option<Grid> {
    let rows: Vec<PointRow> = points.iter().flat_map(|point| rows(point, repeated)).collect();
    let labelled = rows.iter().map(|row| (row.label.clone(), Some(row)));
    let is_pooling = points.iter().any(|point| point.workload.is_pooling());
    match width {
        _ if is_pooling => pooling(GridBuilder::new(title, load_heading(points), labelled)),
        Width::Narrow => {
            let title = format!("{title}{}", measured_lengths(points).unwrap_or_default());
            narrow(GridBuilder::new(&title, load_heading(points), labelled))
        }
        Width::Wide => wide(GridBuilder::new(title, load_heading(points), labelled)),
    }
    .finish()
}

fn narrow(builder: Builder<'_>) -> Builder<'_> {
    let builder = outcomes(builder).column("", "Req/s", |row| Some(number(row.rates.requests_per_s))).column(
        "Output",
        "tok/s",
        |row| Some(number(row.rates.output_tokens_per_s)),
    );
    latencies(builder, &[Statistic::P50, Statistic::P95])
}

/// Latency comes early, so that a phone shows it without scrolling.
fn wide(builder: Builder<'_>) -> Builder<'_> {
    let builder = builder.column("Output", "tok/s", |row| Some(number(row.rates.output_tokens_per_s)));
    let mut builder = latencies(builder, &[Statistic::P50, Statistic::P95, Statistic::P99]);
    if builder.sources().any(has_reasoning) {
        builder = builder
            .fixed_latency_columns(&[LatencyColumn::of(Latency::Answer, Statistic::P50)], |row| {
                &row.latencies
            });
    }
    let builder = builder
        .column("", "Req/s", |row| Some(number(row.rates.requests_per_s)))
        .column("Input", "tok/s", |row| Some(number(row.rates.input_tokens_per_s)))
        .column("ISL", "mean", |row| row.mean_input_tokens.map(whole))
        .column("OSL", "mean", |row| row.mean_output_tokens.map(whole));
    outcomes(builder)
}

fn pooling(builder: Builder<'_>) -> Builder<'_> {
    let builder = builder
        .column("", "Inputs/s", |row| Some(number(row.rates.inputs_per_s)))
        .fixed_latency_columns(&POOLING_LATENCIES, |row| &row.latencies)
        .column("", "Req/s", |row| Some(number(row.rates.requests_per_s)))
        .column("Input", "tok/s", |row| Some(number(row.rates.input_tokens_per_s)))
        .column("ISL", "mean", |row| row.mean_input_tokens.map(whole));
    outcomes(builder)
}

fn outcomes(builder: Builder<'_>) -> Builder<'_> {
    let has_cut_offs = builder.sources().any(|row| row.requests.cut_off > 0);
    builder
        .column("", "OK", |row| count(row.requests.ok))
        .column("", "Fail", |row| count(row.requests.failed))
        .column("Cut", "off", |row| count(row.requests.cut_off).filter(|_| has_cut_offs))
}

fn latencies<'a>(builder: Builder<'a>, statistics: &[Statistic]) -> Builder<'a> {
    let columns = |latency| {
        statistics.iter().map(|&statistic| LatencyColumn::of(latency, statistic)).collect::<Vec<_>>()
    };
    builder
        .fixed_latency_columns(&columns(Latency::Ttft), |row| &row.latencies)
        .fixed_latency_columns(&columns(Latency::Tpot), |row| &row.latencies)
        .column("ITL", "p50 ms", |row| amount(Some(row.itl_ms?.p50)))
        .column("ITL", "p99 ms", |row| amount(Some(row.itl_ms?.p99)))
        .fixed_latency_columns(&columns(Latency::E2e), |row| &row.latencies)
}

fn whole(tokens: f64) -> String {
    format!("{tokens:.0}")
}

/// `; measured mean ISL 71–85, OSL 61`. Absent if every point had the lengths that it asked for.
fn measured_lengths(points: &[&PointSummary]) -> Option<String> {
    let is_as_asked = |point: &&PointSummary| {
        point.mean_input_tokens == point.workload.input_tokens.map(f64::from)
            && point.mean_output_tokens == point.workload.max_tokens.map(f64::from)
    };
    if points.iter().all(is_as_asked) {
        return None;
    }
    let input = ValueRange::of(points.iter().filter_map(|point| point.mean_input_tokens), whole)?;
    let output = ValueRange::of(points.iter().filter_map(|point| point.mean_output_tokens), whole)?;
    Some(format!("; measured mean ISL {input}, OSL {output}"))
}

fn rows(point: &PointSummary, repeated: bool) -> Vec<PointRow> {
    let mut rows = vec![PointRow {
        label: label(point, repeated),
        requests: point.requests,
        rates: point.rates,
        latencies: point.latencies,
        itl_ms: point.chunk_gap_ms,
        mean_input_tokens: point.mean_input_tokens,
        mean_output_tokens: point.mean_output_tokens,
    }];
    rows.extend(point.rounds.iter().map(|round| PointRow {
        label: format!("round {}", round.round),
        requests: round.requests,
        rates: round.rates,
        latencies: round.latencies,
        itl_ms: None,
        mean_input_tokens: None,
        mean_output_tokens: None,
    }));
    rows
}

/// Without reasoning, the time to the answer is the TTFT.
fn has_reasoning(row: &PointRow) -> bool {
    row.latencies.answer_ms.is_some() && row.latencies.answer_ms != row.latencies.ttft_ms
}
