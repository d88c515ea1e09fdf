//! The grids of what the server reported: speculation, its state and its machine's resources.

use std::collections::BTreeSet;

use super::grid::{Grid, Width};
use super::grid_builder::{GIB, GridBuilder, amount, count, percent, tenths};
use crate::analysis::{PointSummary, Resources, ServerState, SpecDecode};
use crate::base::text::shortened;

const MAX_QUIET_WAITING: f64 = 0.5;
const MAX_QUIET_KV_CACHE_USE: f64 = 0.5;
const MAX_QUIET_HIT_RATE: f64 = 0.01;
const MAX_NARROW_POSITIONS: usize = 5;
const MAX_CATEGORIES: usize = 12;
const MAX_CATEGORY_BYTES: usize = 20;

/// `points` are those of one workload, by rising load.
pub(super) fn of_speculation(points: &[&PointSummary], repeated: bool, width: Width) -> Vec<Grid> {
    [speculation(points, repeated, width), speculation_by_category(points, width)]
        .into_iter()
        .flatten()
        .collect()
}

fn speculation(points: &[&PointSummary], repeated: bool, width: Width) -> Option<Grid> {
    let sources: BTreeSet<&str> =
        points.iter().filter_map(|point| Some(point.spec_decode.as_ref()?.source.as_str())).collect();
    let title = format!("Speculation, from {}", Vec::from_iter(sources).join(" and "));
    acceptance(GridBuilder::by_point(&title, points, repeated, |point| point.spec_decode.as_ref()), width)
}

/// Of the point that drafted the most tokens, since it has the largest sample.
fn speculation_by_category(points: &[&PointSummary], width: Width) -> Option<Grid> {
    let (point, spec) = points
        .iter()
        .filter_map(|point| Some((point, point.spec_decode.as_ref()?)))
        .max_by_key(|(_, spec)| spec.drafted)?;
    if !(2..=MAX_CATEGORIES).contains(&spec.by_category.len()) {
        return None;
    }
    let rows = spec.by_category.iter().map(|(name, spec)| (shortened(name, MAX_CATEGORY_BYTES), Some(spec)));
    let title = format!("Speculation by category, at {}", point.id);
    acceptance(GridBuilder::new(&title, "Category", rows), width)
}

fn acceptance(builder: GridBuilder<'_, SpecDecode>, width: Width) -> Option<Grid> {
    let measured = builder.sources().filter_map(|spec| Some(spec.per_position.as_ref()?.len())).max();
    let positions = match width {
        Width::Narrow => measured.unwrap_or(0).min(MAX_NARROW_POSITIONS),
        Width::Wide => measured.unwrap_or(0),
    };
    let mut builder = builder
        .column("Acceptance", "rate %", |spec| percent(spec.acceptance_rate))
        .column("Acceptance", "length", |spec| amount(spec.acceptance_length))
        .column("Drafted", "tok/s", |spec| amount(spec.drafted_per_s))
        .column("Accepted", "tok/s", |spec| amount(spec.accepted_per_s));
    for position in 0..positions {
        let accepted = |spec: &SpecDecode| percent(spec.per_position.as_ref()?.get(position).copied());
        builder = builder.column("Pos", &format!("{} %", position + 1), accepted);
    }
    builder.finish()
}

/// Stands for the grid of the server's state in a terminal, if nothing in that grid calls for a look.
pub(super) fn quiet_state(points: &[&PointSummary]) -> Option<String> {
    let states: Vec<&ServerState> =
        points.iter().map(|point| point.server.as_ref()).collect::<Option<_>>()?;
    let is_quiet = |state: &&ServerState| {
        state.waiting.is_some_and(|waiting| waiting.mean < MAX_QUIET_WAITING)
            && state.kv_cache_use.is_none_or(|used| used.max < MAX_QUIET_KV_CACHE_USE)
            && state.prefix_cache_hit_rate.is_none_or(|share| share < MAX_QUIET_HIT_RATE)
            && state.preemptions.is_none_or(|count| count == 0)
    };
    if !states.iter().all(is_quiet) {
        return None;
    }
    let mut parts = vec!["no queue".to_owned()];
    if states.iter().all(|state| state.preemptions.is_some()) {
        parts.push("no preemption".to_owned());
    }
    let kv_cache_peak = states.iter().filter_map(|state| Some(state.kv_cache_use?.max)).reduce(f64::max);
    parts.extend(percent(kv_cache_peak).map(|peak| format!("KV cache peak {peak}%")));
    Some(format!("The server's own view: {}.", parts.join(", ")))
}

pub(super) fn state(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    GridBuilder::by_point("The server's own view", points, repeated, |point| point.server.as_ref())
        .column("Running", "mean", |state| tenths(Some(state.running?.mean)))
        .column("Waiting", "mean", |state| tenths(Some(state.waiting?.mean)))
        .column("KV cache", "peak %", |state| percent(Some(state.kv_cache_use?.max)))
        .column("Prefix", "hits %", |state| percent(state.prefix_cache_hit_rate))
        .column("", "Preemptions", |state| count(state.preemptions?))
        .finish()
}

pub(super) fn resources(points: &[&PointSummary], repeated: bool, width: Width) -> Option<Grid> {
    let title = "Resources; an engine's peak includes the KV cache that it reserves";
    let builder = GridBuilder::by_point(title, points, repeated, |point| point.resources.as_ref());
    let is_shown = match width {
        // The host's memory alone says too little to earn room in a terminal.
        Width::Narrow => builder.sources().any(covers_the_server),
        Width::Wide => true,
    };
    if !is_shown {
        return None;
    }
    builder
        .column("GPU peak", "GiB", |used| gibibytes(used.gpu_memory_peak_bytes))
        .column("GPU busy", "%", |used| percent(used.gpu_utilization))
        .column("Power", "W", |used| amount(Some(used.gpu_power_w?.mean)))
        .column("Throttled", "%", |used| percent(used.gpu_throttled_share))
        .column("Joules", "per token", |used| amount(used.joules_per_output_token))
        .column("Server peak", "GiB", |used| gibibytes(used.process_memory_peak_bytes))
        .column("Host peak", "GiB", |used| gibibytes(used.host_memory_peak_bytes))
        .finish()
}

fn covers_the_server(used: &Resources) -> bool {
    used.gpus.is_some() || used.gpu_memory_peak_bytes.is_some() || used.process_memory_peak_bytes.is_some()
}

fn gibibytes(bytes: Option<u64>) -> Option<String> {
    amount(bytes.map(|bytes| bytes as f64 / GIB))
}
