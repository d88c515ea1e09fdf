//! The grids of the figures that only some workloads have.

use super::grid::{Grid, label};
use super::server_grids::{Builder, amount, percent};
use crate::analysis::{AccuracyVerdict, Marks, Part, PointSummary};
use crate::base::text::shortened;

const MAX_CATEGORIES: usize = 20;

/// `points` are those of one workload, by rising load.
pub(super) fn all(points: &[&PointSummary], repeated: bool) -> Vec<Grid> {
    [open_loop, sharing, turns, accuracy, by_category, replicas, shards]
        .into_iter()
        .filter_map(|grid| grid(points, repeated))
        .collect()
}

/// A row for each point.
fn builder<'a, T>(
    title: &str,
    points: &[&'a PointSummary],
    repeated: bool,
    of: fn(&PointSummary) -> Option<&T>,
) -> Builder<'a, T> {
    let rows = points.iter().map(|&point| (label(point, repeated), of(point)));
    Builder::new(title.to_owned(), points.first().map_or("", |point| point.load().kind().heading()), rows)
}

pub(super) fn open_loop(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    builder("From the schedule, with the wait for a free worker", points, repeated, |point| {
        point.open_loop.as_ref()
    })
    .column("Offered", "req/s", |open| amount(open.offered_per_s))
    .column("", "Unsent", |open| Some(open.unsent.to_string()))
    .column("Wait", "p95 ms", |open| amount(Some(open.wait_ms?.p95)))
    .column("TTFT", "p50 ms", |open| amount(Some(open.from_schedule.ttft_ms?.p50)))
    .column("TTFT", "p95 ms", |open| amount(Some(open.from_schedule.ttft_ms?.p95)))
    .column("E2E", "p50 s", |open| amount(Some(open.from_schedule.e2e_ms?.p50 / 1e3)))
    .column("E2E", "p95 s", |open| amount(Some(open.from_schedule.e2e_ms?.p95 / 1e3)))
    .finish()
}

pub(super) fn sharing(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    builder("Prompt tokens from the prefix cache", points, repeated, |point| point.prefix_sharing.as_ref())
        .column("Intended", "%", |sharing| percent(Some(sharing.intended_hit_rate)))
        .column("Achieved", "%", |sharing| percent(sharing.hit_rate))
        .finish()
}

pub(super) fn turns(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let rows = points
        .iter()
        .flat_map(|point| point.turns.iter().map(move |turn| (label(point, repeated), Some(turn))));
    Builder::new("By turn".to_owned(), points.first()?.load().kind().heading(), rows)
        .column("", "Turn", |turn| Some(turn.turn.to_string()))
        .column("", "OK", |turn| Some(turn.requests.ok.to_string()))
        .column("", "Fail", |turn| Some(turn.requests.failed.to_string()))
        .column("Input", "tokens", |turn| amount(turn.mean_input_tokens))
        .column("Cached", "%", |turn| percent(turn.prefix_cache_hit_rate))
        .column("TTFT", "p50 ms", |turn| amount(Some(turn.latencies.ttft_ms?.p50)))
        .column("TTFT", "p95 ms", |turn| amount(Some(turn.latencies.ttft_ms?.p95)))
        .column("TPOT", "p50 ms", |turn| amount(Some(turn.latencies.tpot_ms?.p50)))
        .finish()
}

pub(super) fn replicas(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    parts(("By replica, in the order of --base-url", "Replica"), points, repeated, |point| &point.replicas)
}

pub(super) fn shards(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    parts(("By shard", "Shard"), points, repeated, |point| &point.shards)
}

fn parts(
    (title, name): (&str, &'static str),
    points: &[&PointSummary],
    repeated: bool,
    of: fn(&PointSummary) -> &[Part],
) -> Option<Grid> {
    let rows = points
        .iter()
        .flat_map(|&point| of(point).iter().map(move |part| (label(point, repeated), Some(part))));
    Builder::new(title.to_owned(), points.first()?.load().kind().heading(), rows)
        .column("", name, |part| Some(part.index.to_string()))
        .column("", "OK", |part| Some(part.requests.ok.to_string()))
        .column("", "Fail", |part| Some(part.requests.failed.to_string()))
        .column("Output", "tok/s", |part| amount(part.output_tokens_per_s))
        .column("TTFT", "p50 ms", |part| amount(Some(part.latencies.ttft_ms?.p50)))
        .column("TTFT", "p95 ms", |part| amount(Some(part.latencies.ttft_ms?.p95)))
        .column("TPOT", "p50 ms", |part| amount(Some(part.latencies.tpot_ms?.p50)))
        .finish()
}

fn score(percent: Option<f64>) -> Option<String> {
    percent.map(|percent| format!("{percent:.1}"))
}

pub(super) fn accuracy(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let verdict = |verdict| match verdict {
        AccuracyVerdict::Pass => "pass",
        AccuracyVerdict::Undecided => "undecided",
        AccuracyVerdict::Fail => "FAIL",
    };
    builder("Accuracy", points, repeated, |point| point.accuracy.as_ref())
        .column("", "Right", |all| Some(all.marks.right.to_string()))
        .column("", "Wrong", |all| Some(all.marks.wrong.to_string()))
        .column("", "Failed", |all| Some(all.marks.failed.to_string()))
        .column("Cut", "short", |all| Some(all.marks.cut_short.to_string()))
        .column("Score", "%", |all| score(all.marks.percent))
        .column("95%", "interval", |all| all.interval.map(|[low, high]| format!("{low:.1} to {high:.1}")))
        .column("", "Reference", |all| Some(verdict(all.test?.verdict).to_owned()))
        .finish()
}

/// At the highest load, where a fault is likeliest to show.
pub(super) fn by_category(points: &[&PointSummary], _: bool) -> Option<Grid> {
    let point = points.last()?;
    let categories = Some(&point.accuracy.as_ref()?.by_category)
        .filter(|all| (2..=MAX_CATEGORIES).contains(&all.len()))?;
    let rows = categories.iter().map(|(name, marks)| (shortened(name, 30), Some(marks)));
    Builder::<Marks>::new(format!("Accuracy by category, with {}", point.load()), "Category", rows)
        .column("", "Marked", |marks| Some((marks.right + marks.wrong).to_string()))
        .column("Score", "%", |marks| score(marks.percent))
        .finish()
}
