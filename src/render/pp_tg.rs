//! Prefill and generation speed by depth, in the table that llama-bench and llama-benchy made known.

use super::grid::{Column, Grid, Width};
use super::markdown;
use crate::analysis::stats::ratio;
use crate::analysis::{Curve, Distribution, PointSummary, Summary};
use crate::model::plan::Cache;

type Figure = fn(&PointSummary) -> Option<f64>;

pub(super) const PREFILL: Figure = |point| point.speeds.as_ref()?.prefill_tokens_per_s;
pub(super) const GENERATION: Figure = |point| point.speeds.as_ref()?.generation_tokens_per_s;
const PEAK: Figure = |point| point.speeds.as_ref()?.peak_tokens_per_s;
const READ: Figure = |point| Some(point.speeds.as_ref()?.prefill_tokens);
const WRITTEN: Figure = |point| ratio(point.output_tokens as f64, point.requests.ok as f64);
const TIMES: [Figure; 3] = [
    |point| point.speeds.as_ref()?.first_response_ms,
    |point| point.speeds.as_ref()?.prefill_ms,
    |point| Some(point.latencies.ttft_ms?.mean),
];

/// As Markdown, since that is what gets pasted.
pub(crate) fn render(curves: &[Curve]) -> String {
    let of_curve = |Curve { joined, runs, .. }: &Curve| {
        markdown::around(joined, runs, grid(joined, Width::Wide).into_iter().collect())
    };
    curves.iter().map(of_curve).collect::<Vec<_>>().join("\n")
}

/// The finished repeats of each point with a depth.
pub(super) fn repeats(summary: &Summary) -> Vec<Vec<&PointSummary>> {
    let mut groups: Vec<Vec<&PointSummary>> = Vec::new();
    for point in summary
        .points
        .iter()
        .filter(|point| point.workload.depth.is_some() && point.stop_reason.is_complete())
    {
        match groups
            .iter_mut()
            .find(|group| (group[0].workload, group[0].load()) == (point.workload, point.load()))
        {
            Some(group) => group.push(point),
            None => groups.push(vec![point]),
        }
    }
    groups
}

pub(super) fn grid(summary: &Summary, width: Width) -> Option<Grid> {
    let groups = Some(repeats(summary)).filter(|groups| !groups.is_empty())?;
    let names_load = groups.iter().any(|group| group[0].concurrency != Some(1) || group[0].load().is_open());
    let (mut rows, most_repeats) = (Vec::new(), groups.iter().map(Vec::len).max()?);
    for group in &groups {
        let (workload, load) = (group[0].workload, group[0].load());
        let depth =
            workload.depth.filter(|&depth| depth > 0).map(|depth| format!(" @ d{depth}")).unwrap_or_default();
        let load = if load.is_open() { format!(" ({load})") } else { format!(" (c{})", load.value()) };
        let test = |kind: &str, tokens: Option<u32>| {
            format!("{kind}{}{depth}{}", tokens.unwrap_or_default(), if names_load { &load } else { "" })
        };
        let cell = |figure: Figure| over_repeats(group, figure, most_repeats, width);
        let covered = |figure: Figure| {
            let tokens = Distribution::of(group.iter().filter_map(|point| figure(point)));
            tokens
                .map_or_else(|| crate::base::units::ABSENT.to_owned(), |tokens| format!("{:.0}", tokens.mean))
        };
        rows.push(
            [test("pp", workload.input_tokens), cell(PREFILL), String::new()]
                .into_iter()
                .chain(TIMES.map(cell))
                .chain([covered(READ)])
                .collect::<Vec<_>>(),
        );
        rows.push(
            [test("tg", workload.max_tokens), cell(GENERATION), cell(PEAK)]
                .into_iter()
                .chain(vec![String::new(); 3])
                .chain([covered(WRITTEN)])
                .collect(),
        );
    }
    let mut headings = vec![
        ("", "test"),
        ("", "t/s"),
        ("peak", "t/s"),
        ("ttfr", "(ms)"),
        ("est_ppt", "(ms)"),
        ("e2e_ttft", "(ms)"),
        ("tokens", "covered"),
    ];
    if width == Width::Narrow {
        // The tables above have the TTFT.
        for column in [5, 3] {
            headings.remove(column);
            rows.iter_mut().for_each(|row: &mut Vec<String>| drop(row.remove(column)));
        }
    }
    let columns =
        headings.into_iter().map(|(name, detail)| Column { name, detail: detail.to_owned() }).collect();
    Some(Grid { title: title(summary, most_repeats), columns, rows })
}

/// The mean, and the population's deviation if there are several.
fn over_repeats(group: &[&PointSummary], figure: Figure, most_repeats: usize, width: Width) -> String {
    let Some(all) = Distribution::of(group.iter().filter_map(|point| figure(point))) else {
        return crate::base::units::ABSENT.to_owned();
    };
    let decimals = if width == Width::Wide || all.mean < 100.0 { 2 } else { 0 };
    let deviation = if all.n > 1 { format!(" ± {:.decimals$}", all.std) } else { String::new() };
    let fewer = if all.n < most_repeats as u64 { format!(" (n={})", all.n) } else { String::new() };
    format!("{:.decimals$}{deviation}{fewer}", all.mean)
}

fn title(summary: &Summary, repeats: usize) -> String {
    let is_assumed = summary
        .points
        .iter()
        .any(|point| point.speeds.as_ref().is_some_and(|speeds| speeds.is_cache_assumed));
    let context = match (summary.run.plan.cache, is_assumed) {
        (Cache::Cold, _) => "The context is cold, so pp covers it too",
        (Cache::Keep, false) => "The context was cached, and pp covers the tokens that were not",
        (Cache::Keep, true) => "The context is taken to have been cached, and pp covers the rest",
    };
    let overhead = summary
        .run
        .server
        .overhead
        .map(|overhead| format!(", less {} of overhead", crate::base::units::latency(overhead.ttft_ms)));
    let over = if repeats > 1 { format!(" Mean ± deviation of {repeats} repeats.") } else { String::new() };
    let lacks_a_rate = summary
        .points
        .iter()
        .any(|point| point.speeds.is_some() && PREFILL(point).and(GENERATION(point)).is_none());
    let lacking =
        if lacks_a_rate { " A prompt or a reply that was too short to time has no rate." } else { "" };
    format!(
        "Prefill (pp) and generation (tg), for all users together. {context}{}.{over}{lacking}",
        overhead.unwrap_or_default()
    )
}
