//! Prefill (pp) and generation (tg) speed by depth, in the table that llama-bench and llama-benchy made known.

use std::collections::HashMap;

use super::grid::{Grid, Width};
use super::words;
use crate::analysis::stats::ratio;
use crate::analysis::{Distribution, PointSummary, Summary};
use crate::base::units::{ABSENT, latency};
use crate::model::metric::{Latency, Metric, Statistic};
use crate::model::plan::{Cache, Load};

type PointValue = fn(&PointSummary) -> Option<f64>;

const PREFILL: PointValue = |point| point.measurements().value(Metric::PrefillSpeed);
const GENERATION: PointValue = |point| point.measurements().value(Metric::GenerationSpeed);
const PEAK: PointValue = |point| point.speeds.as_ref()?.peak_tokens_per_s;
const FIRST_RESPONSE_MS: PointValue = |point| point.speeds.as_ref()?.first_response_ms;
const PREFILL_MS: PointValue = |point| point.speeds.as_ref()?.prefill_ms;
const TTFT_MS: PointValue =
    |point| point.measurements().value(Metric::Latency(Latency::Ttft, Statistic::Mean));
const PREFILLED_TOKENS: PointValue = |point| Some(point.speeds.as_ref()?.prefill_tokens);
const GENERATED_TOKENS: PointValue = |point| ratio(point.output_tokens as f64, point.requests.ok as f64);

/// A column of means over the repeats. Its cell is blank in a row that it has no value for.
struct MeanColumn {
    heading: (&'static str, &'static str),
    pp: Option<PointValue>,
    tg: Option<PointValue>,
}

/// The finished repeats of each point with a depth.
pub(super) fn repeats(summary: &Summary) -> Vec<Vec<&PointSummary>> {
    let mut groups: Vec<Vec<&PointSummary>> = Vec::new();
    let mut indices = HashMap::new();
    for point in &summary.points {
        if point.workload.depth.is_none() || !point.stop_reason.is_complete() {
            continue;
        }
        let load = point.load();
        let key = (point.workload, load.kind(), load.value().to_bits());
        let index = *indices.entry(key).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Vec::new());
        }
        groups[index].push(point);
    }
    groups
}

/// Two rows, pp and tg, for each group of repeats. Absent if no point has a depth.
pub(super) fn grid(summary: &Summary, width: Width) -> Option<Grid> {
    let groups = repeats(summary);
    let max_repeats = groups.iter().map(Vec::len).max()?;
    let names_load = groups.iter().any(|group| group[0].load() != Load::Closed(1));
    let columns = mean_columns(width);
    let mut rows = Vec::new();
    for group in &groups {
        let workload = group[0].workload;
        let suffix = test_suffix(group[0], names_load);
        let mut pp = vec![format!("pp{}{suffix}", workload.input_tokens.unwrap_or_default())];
        let mut tg = vec![format!("tg{}{suffix}", workload.max_tokens.unwrap_or_default())];
        let cell = |value| mean_and_deviation(over_repeats(group, value), max_repeats, width);
        for column in &columns {
            pp.push(column.pp.map(cell).unwrap_or_default());
            tg.push(column.tg.map(cell).unwrap_or_default());
        }
        pp.push(whole_mean(over_repeats(group, PREFILLED_TOKENS)));
        tg.push(whole_mean(over_repeats(group, GENERATED_TOKENS)));
        rows.extend([pp, tg]);
    }
    let mut headings = vec![("", "test")];
    headings.extend(columns.iter().map(|column| column.heading));
    headings.push(("tokens", "covered"));
    if matches!(width, Width::Wide) {
        headings.insert(0, ("", "model"));
        rows.iter_mut().for_each(|row| row.insert(0, words::name(&summary.run.server.model)));
    }
    Some(Grid::new(title(summary, max_repeats), &headings, rows))
}

fn mean_columns(width: Width) -> Vec<MeanColumn> {
    let speed = MeanColumn { heading: ("", "t/s"), pp: Some(PREFILL), tg: Some(GENERATION) };
    let peak = MeanColumn { heading: ("peak", "t/s"), pp: None, tg: Some(PEAK) };
    let time = |name, value| MeanColumn { heading: (name, "(ms)"), pp: Some(value), tg: None };
    let prefill_time = time("est_ppt", PREFILL_MS);
    match width {
        // In a terminal the grids above it have the TTFT.
        Width::Narrow => vec![speed, peak, prefill_time],
        Width::Wide => {
            vec![speed, peak, time("ttfr", FIRST_RESPONSE_MS), prefill_time, time("e2e_ttft", TTFT_MS)]
        }
    }
}

/// What follows `pp512` in a test's name, such as ` @ d4096 (c8)`.
fn test_suffix(point: &PointSummary, names_load: bool) -> String {
    let mut suffix = String::new();
    if let Some(depth @ 1..) = point.workload.depth {
        suffix += &format!(" @ d{depth}");
    }
    if names_load {
        suffix += &match point.load() {
            Load::Closed(concurrency) => format!(" (c{concurrency})"),
            load @ (Load::Rate(_) | Load::Trace(_)) => format!(" ({load})"),
        };
    }
    suffix
}

fn over_repeats(group: &[&PointSummary], value: PointValue) -> Option<Distribution> {
    Distribution::of(group.iter().filter_map(|point| value(point)))
}

fn whole_mean(values: Option<Distribution>) -> String {
    values.map_or_else(|| ABSENT.to_owned(), |values| format!("{:.0}", values.mean))
}

/// With the population standard deviation if there are several values, and their number if some repeat has none.
fn mean_and_deviation(values: Option<Distribution>, max_repeats: usize, width: Width) -> String {
    let Some(Distribution { n, mean, std, .. }) = values else { return ABSENT.to_owned() };
    let decimals = match width {
        Width::Narrow if mean >= 100.0 => 0,
        Width::Narrow | Width::Wide => 2,
    };
    let mut cell = format!("{mean:.decimals$}");
    if n > 1 {
        cell += &format!(" ± {std:.decimals$}");
    }
    if n < max_repeats as u64 {
        cell += &format!(" (n={n})");
    }
    cell
}

fn title(summary: &Summary, repeats: usize) -> String {
    let speeds = || summary.points.iter().filter_map(|point| point.speeds.as_ref());
    let context = match summary.run.plan.cache {
        Cache::Cold => "The context is cold, so pp covers it too",
        Cache::Keep if speeds().any(|speeds| speeds.is_cache_assumed) => {
            "The context is taken to have been cached, and pp covers the rest"
        }
        Cache::Keep => "The context was cached, and pp covers the tokens that were not",
    };
    let mut title =
        format!("Prefill (pp) and generation (tg), for all concurrent requests together. {context}");
    if let Some(overhead) = summary.run.server.overhead {
        title += &format!(", less {} of overhead", latency(overhead.ttft_ms));
    }
    title.push('.');
    if repeats > 1 {
        title += &format!(" Mean ± standard deviation of {repeats} repeats.");
    }
    if speeds()
        .any(|speeds| speeds.prefill_tokens_per_s.is_none() || speeds.generation_tokens_per_s.is_none())
    {
        title += " A prompt or a reply that was too short to time has no rate.";
    }
    title
}
