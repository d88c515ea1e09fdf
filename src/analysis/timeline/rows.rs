//! Picks the rows of a metrics page that count, so that nothing is counted twice.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::acceptance::MAX_POSITIONS;
use crate::engine::series::meaning;
use crate::engine::{Draft, SeriesKind, Signal};
use crate::model::record::Series;

pub(super) type Row<'a> = (Signal, &'a Series);

/// The series that count, each with its meaning. Of several names for one signal, only the preferred counts.
pub(super) fn known_series(all: &[Series]) -> Vec<Row<'_>> {
    let mut known = Vec::new();
    let mut best_ranks = BTreeMap::new();
    for series in all.iter().filter(|series| !repeats_rank_zero(series)) {
        let Some((signal, rank)) = meaning(&series.name) else { continue };
        let best_rank = best_ranks.entry(signal).or_insert(rank);
        *best_rank = rank.min(*best_rank);
        known.push((signal, rank, series));
    }
    known.retain(|(signal, rank, _)| best_ranks[signal] == *rank);
    known
        .into_iter()
        .filter_map(|(signal, _, series)| Some((with_position(signal, series)?, series)))
        .collect()
}

/// SGLang's tensor-parallel and pipeline ranks each repeat their replica's values.
fn repeats_rank_zero(series: &Series) -> bool {
    let is_above_zero = |label: &str| series.labels.get(label).is_some_and(|rank| rank != "0");
    is_above_zero("pp_rank") || (is_above_zero("tp_rank") && !series.labels.contains_key("dp_rank"))
}

/// Fills in the draft position of a signal that has one. `None` if its label is missing or out of range.
fn with_position(signal: Signal, series: &Series) -> Option<Signal> {
    let position = || {
        let label = series.labels.get("position").or(series.labels.get("token_position"))?;
        label.parse().ok().filter(|&position| usize::from(position) < MAX_POSITIONS)
    };
    Some(match signal {
        Signal::Spec(family, Draft::DraftedAt(_)) => Signal::Spec(family, Draft::DraftedAt(position()?)),
        Signal::Spec(family, Draft::AcceptedAt(_)) => Signal::Spec(family, Draft::AcceptedAt(position()?)),
        other => other,
    })
}

/// SGLang's gauges have a total under `priority=""`, beside a row for each priority. Its counters have no total.
pub(super) fn without_priority_breakdown(mut rows: Vec<Row<'_>>) -> Vec<Row<'_>> {
    let is_total = |series: &Series| series.labels.get("priority").map(String::is_empty);
    let with_total: BTreeSet<Signal> = rows
        .iter()
        .filter(|(signal, series)| signal.kind() != SeriesKind::Counter && is_total(series) == Some(true))
        .map(|&(signal, _)| signal)
        .collect();
    rows.retain(|(signal, series)| !with_total.contains(signal) || is_total(series) != Some(false));
    rows
}

/// A DCGM exporter repeats a card's values for each MIG instance or pod on it. Only memory is the instance's own.
pub(super) fn once_for_each_gpu(rows: Vec<Row<'_>>) -> Vec<Row<'_>> {
    let mut kept = Vec::new();
    let mut by_gpu = BTreeMap::new();
    for (signal, series) in rows {
        let uuid = if signal.is_engines() { None } else { series.labels.get("UUID") };
        let Some(uuid) = uuid else {
            kept.push((signal, series));
            continue;
        };
        let instance = if signal == Signal::GpuMemoryMib { series.labels.get("GPU_I_ID") } else { None };
        let chosen = by_gpu.entry((signal, uuid, instance)).or_insert(series);
        // The same row at every reading, in whatever order the page has them, since a counter is known by its labels.
        if series.labels < chosen.labels {
            *chosen = series;
        }
    }
    kept.extend(by_gpu.into_iter().map(|((signal, ..), series)| (signal, series)));
    kept
}
