//! The grids of what the server told: speculation, its state and its machine. A column that is
//! empty for every point is left out, and so is a grid without columns.

use std::collections::BTreeSet;

use super::grid::{Column, Grid, Width, label};
use crate::analysis::{PointSummary, Resources, ServerState, SpecDecode};
use crate::base::units::{ABSENT, number};

const GIB: f64 = (1u64 << 30) as f64;
const NARROW_POSITIONS: usize = 6;
const MAX_CATEGORIES: usize = 12;

/// Rows of one kind of figures, to which columns are added.
pub(super) struct Builder<'a, T> {
    figures: Vec<Option<&'a T>>,
    grid: Grid,
}

impl<'a, T> Builder<'a, T> {
    pub fn new(title: String, first: &str, rows: impl Iterator<Item = (String, Option<&'a T>)>) -> Self {
        let (rows, figures) = rows.map(|(label, figures)| (vec![label], figures)).unzip();
        Self {
            figures,
            grid: Grid { title, columns: vec![Column { name: "", detail: first.to_owned() }], rows },
        }
    }

    pub fn column(mut self, name: &'static str, detail: &str, cell: impl Fn(&T) -> Option<String>) -> Self {
        let cells: Vec<Option<String>> = self.figures.iter().map(|figures| cell((*figures)?)).collect();
        if cells.iter().any(Option::is_some) {
            self.grid.columns.push(Column { name, detail: detail.to_owned() });
            self.grid
                .rows
                .iter_mut()
                .zip(cells)
                .for_each(|(row, cell)| row.push(cell.unwrap_or_else(|| ABSENT.to_owned())));
        }
        self
    }

    pub fn finish(self) -> Option<Grid> {
        (self.grid.columns.len() > 1).then_some(self.grid)
    }
}

pub(super) fn amount(value: Option<f64>) -> Option<String> {
    value.map(|value| number(Some(value)))
}

fn tenths(value: Option<f64>) -> Option<String> {
    value.map(|value| format!("{value:.1}"))
}

pub(super) fn percent(share: Option<f64>) -> Option<String> {
    tenths(share.map(|share| 100.0 * share))
}

fn gibibytes(bytes: Option<u64>) -> Option<String> {
    amount(bytes.map(|bytes| bytes as f64 / GIB))
}

pub(super) fn server_grids(points: &[&PointSummary], repeated: bool, width: Width) -> Vec<Grid> {
    let heading = points.first().map_or("", |point| point.load().kind().heading());
    let labelled = || points.iter().map(|&point| (label(point, repeated), point));
    let speculation = labelled().map(|(label, point)| (label, point.spec_decode.as_ref()));
    let sources: BTreeSet<&str> =
        points.iter().filter_map(|point| Some(point.spec_decode.as_ref()?.source.as_str())).collect();
    let title = format!("Speculation, from {}", sources.into_iter().collect::<Vec<_>>().join(" and "));
    let grids = [
        acceptance(Builder::new(title, heading, speculation), width),
        by_category(points, width),
        state(heading, labelled().map(|(label, point)| (label, point.server.as_ref()))),
        resources(
            heading,
            labelled().map(|(label, point)| (label, point.resources.as_ref())).collect(),
            width,
        ),
    ];
    grids.into_iter().flatten().collect()
}

fn acceptance<'a>(builder: Builder<'a, SpecDecode>, width: Width) -> Option<Grid> {
    let longest =
        builder.figures.iter().flatten().filter_map(|spec| Some(spec.per_position.as_ref()?.len())).max();
    let positions =
        longest.unwrap_or(0).min(if width == Width::Narrow { NARROW_POSITIONS } else { usize::MAX });
    let overall = builder
        .column("Accepted", "%", |spec| percent(spec.acceptance_rate))
        .column("Tokens", "a step", |spec| amount(spec.acceptance_length))
        .column("Drafted", "tok/s", |spec| amount(spec.drafted_per_s))
        .column("Accepted", "tok/s", |spec| amount(spec.accepted_per_s));
    let with_position = |builder: Builder<'a, SpecDecode>, position: usize| {
        let share = |spec: &SpecDecode| percent(spec.per_position.as_ref()?.get(position).copied());
        builder.column("Pos", &format!("{} %", position + 1), share)
    };
    (0..positions).fold(overall, with_position).finish()
}

/// Of the point that drafted the most, which has the best support for it.
fn by_category(points: &[&PointSummary], width: Width) -> Option<Grid> {
    let (point, spec) = points
        .iter()
        .filter_map(|point| Some((point, point.spec_decode.as_ref()?)))
        .max_by_key(|(_, spec)| spec.drafted)?;
    let categories = Some(&spec.by_category).filter(|all| (2..=MAX_CATEGORIES).contains(&all.len()))?;
    let rows = categories.iter().map(|(name, spec)| (crate::base::text::shortened(name, 20), Some(spec)));
    acceptance(Builder::new(format!("Speculation by category, at {}", point.id), "Category", rows), width)
}

fn state<'a>(heading: &str, rows: impl Iterator<Item = (String, Option<&'a ServerState>)>) -> Option<Grid> {
    Builder::new("The server's own view".to_owned(), heading, rows)
        .column("Running", "mean", |state| tenths(Some(state.running?.mean)))
        .column("Waiting", "mean", |state| tenths(Some(state.waiting?.mean)))
        .column("KV cache", "peak %", |state| percent(Some(state.kv_cache_use?.max)))
        .column("Prefix", "hits %", |state| percent(state.prefix_cache_hit_rate))
        .column("", "Preemptions", |state| Some(state.preemptions?.to_string()))
        .finish()
}

fn resources(heading: &str, rows: Vec<(String, Option<&Resources>)>, width: Width) -> Option<Grid> {
    let about_the_server = |used: &Resources| {
        used.gpus.is_some() || used.gpu_memory_peak_bytes.or(used.process_memory_peak_bytes).is_some()
    };
    // The host's memory alone says too little to earn room in a terminal.
    if width == Width::Narrow && !rows.iter().filter_map(|row| row.1).any(about_the_server) {
        return None;
    }
    Builder::new(
        "Resources; an engine's peak includes the KV cache that it reserves".to_owned(),
        heading,
        rows.into_iter(),
    )
    .column("GPU peak", "GiB", |used| gibibytes(used.gpu_memory_peak_bytes))
    .column("GPU busy", "%", |used| percent(used.gpu_utilization))
    .column("Power", "W", |used| amount(Some(used.gpu_power_w?.mean)))
    .column("Throttled", "%", |used| percent(used.gpu_throttled_share))
    .column("Joules", "a token", |used| amount(used.joules_per_output_token))
    .column("Server peak", "GiB", |used| gibibytes(used.process_memory_peak_bytes))
    .column("Host peak", "GiB", |used| gibibytes(used.host_memory_peak_bytes))
    .finish()
}
