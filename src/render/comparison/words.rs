//! The words and cells that `compare` and `gate` share. Nothing here is escaped.

use serde::Serialize;
use serde_json::{Value, json};

use crate::analysis::setup::Difference;
use crate::base::units::{ABSENT, number};
use crate::compare::{Figure, Load, Origin, PointKey};
use crate::model::plan::Workload;
use crate::model::record::FORMAT_VERSION;
use crate::render::document::Block;
use crate::render::grid::{Column, Grid};

pub(super) fn figure(figure: Figure) -> &'static str {
    match figure {
        Figure::Throughput => "Output tok/s",
        Figure::Prefill => "pp tok/s",
        Figure::Generation => "tg tok/s",
        Figure::TtftP50 => "TTFT p50 ms",
        Figure::TtftP95 => "TTFT p95 ms",
        Figure::TtftP99 => "TTFT p99 ms",
        Figure::TpotP50 => "TPOT p50 ms",
        Figure::E2eP50 => "E2E p50 ms",
        Figure::AcceptanceLength => "Accept. length",
        Figure::AcceptanceRate => "Accept. rate",
    }
}

/// `+4.2%`, `-35%`, and a factor for what is too large to read as a percentage.
pub(super) fn change(share: Option<f64>) -> String {
    match share.map(|share| share * 100.0) {
        None => ABSENT.to_owned(),
        Some(percent) if percent >= 99_900.0 => ">1000x".to_owned(),
        Some(percent) if percent >= 900.0 => format!("{:.0}x", 1.0 + percent / 100.0),
        Some(percent) if percent.abs() >= 19.95 => format!("{percent:+.0}%"),
        Some(percent) if percent.abs() >= 0.05 => format!("{percent:+.1}%"),
        Some(_) => "0.0%".to_owned(),
    }
}

/// A tolerance, as it was typed.
pub(super) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

pub(super) fn workload(Workload { input_tokens, max_tokens, depth }: Workload) -> String {
    let input = input_tokens.map_or("Dataset prompts".to_owned(), |tokens| format!("{tokens} tokens in"));
    let output = max_tokens.map(|tokens| format!(", up to {tokens} tokens out")).unwrap_or_default();
    input + &output + &depth.map(|tokens| format!(", at depth {tokens}")).unwrap_or_default()
}

pub(super) struct Line {
    pub key: PointKey,
    pub figure: Figure,
    pub values: [Option<f64>; 2],
    pub cells: Vec<String>,
}

/// One for each curve. `headings` are those of the two values and the cells.
pub(super) fn grids(lines: &[Line], headings: &[&str]) -> Vec<Block> {
    let grid = |lines: &[Line]| {
        let row = |(index, line): (usize, &Line)| {
            let is_first = index == 0 || lines[index - 1].key != line.key;
            let names =
                [if is_first { load(line.key.load) } else { String::new() }, figure(line.figure).to_owned()];
            names.into_iter().chain(line.values.map(number)).chain(line.cells.iter().cloned()).collect()
        };
        let names = [lines[0].key.load.heading(), "Figure"];
        let column = |heading: &&str| Column { name: "", detail: (*heading).to_owned() };
        Block::Grid(Grid {
            title: workload(lines[0].key.workload),
            columns: names.iter().chain(headings).map(column).collect(),
            rows: lines.iter().enumerate().map(row).collect(),
        })
    };
    lines.chunk_by(|a, b| a.key.shares_curve_with(&b.key)).map(grid).collect()
}

fn load(load: Load) -> String {
    match (load.rate.or(load.trace_speed), load.concurrency) {
        (Some(rate), Some(most)) => format!("{rate} c{most}"),
        (Some(rate), None) => rate.to_string(),
        (None, Some(users)) => users.to_string(),
        (None, None) => "all".to_owned(),
    }
}

/// The first and the last of them.
pub(super) fn origins(runs: &[Origin]) -> String {
    match runs {
        [] => "none".to_owned(),
        [one] => one.path.clone(),
        [first, .., last] if first.path == last.path => format!("{} runs in {}", runs.len(), first.path),
        [first, .., last] => format!("{} runs, from {} to {}", runs.len(), first.path, last.path),
    }
}

pub(super) fn simulated(is_simulated: bool) -> Option<Block> {
    is_simulated
        .then(|| Block::Strong("SIMULATED: these figures are not all those of a real server.".to_owned()))
}

pub(super) fn differences(differences: &[Difference]) -> Option<Block> {
    let all: Vec<String> = differences.iter().map(Difference::to_string).collect();
    (!all.is_empty()).then(|| Block::Text(format!("The set-up differs in {}.", all.join(", "))))
}

/// The result's own keys, after the format's version and those of `more`.
pub(super) fn json(more: Value, result: &impl Serialize) -> String {
    let parts = [json!({"format_version": FORMAT_VERSION}), more, json!(result)];
    let keys: serde_json::Map<String, Value> =
        parts.iter().filter_map(Value::as_object).flat_map(|part| part.clone()).collect();
    crate::render::json(&keys)
}

pub(super) const KEY_COLUMNS: &str = "point concurrency rate asked_input_tokens max_tokens depth";

pub(super) fn key_cells(key: Option<PointKey>) -> Vec<Value> {
    let Some(key @ PointKey { load, workload }) = key else { return vec![Value::Null; 6] };
    let lengths = [workload.input_tokens, workload.max_tokens, workload.depth].map(|tokens| json!(tokens));
    [json!(key.to_string()), json!(load.concurrency), json!(load.rate)].into_iter().chain(lengths).collect()
}
