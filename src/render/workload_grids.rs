//! The grids of the metrics that only some workloads have.

use super::grid::Grid;
use super::grid_builder::{
    GridBuilder, LatencyColumn, MAIN_LATENCIES, POOLING_LATENCIES, amount, count, main_latencies, percent,
    tenths,
};
use super::words::valid_percent;
use crate::analysis::{AccuracyVerdict, ContextRange, Images, Part, PointSummary, Sessions, Structured};
use crate::base::text::shortened;
use crate::model::metric::{Latency, Statistic};

const MAX_LISTED_TURNS: u32 = 6;
const MAX_CATEGORIES: usize = 20;
const MAX_CATEGORY_BYTES: usize = 30;
/// The latencies that grow when a request waits for a free worker.
const LATENCIES_FROM_SCHEDULE: [LatencyColumn; 4] = [
    LatencyColumn::of(Latency::Ttft, Statistic::P50),
    LatencyColumn::of(Latency::Ttft, Statistic::P95),
    LatencyColumn::of(Latency::E2e, Statistic::P50),
    LatencyColumn::of(Latency::E2e, Statistic::P95),
];

/// `points` are those of one workload, by rising load.
pub(super) fn all(points: &[&PointSummary], repeated: bool) -> Vec<Grid> {
    [
        accuracy,
        by_category,
        validity,
        vectors,
        images,
        open_loop,
        sharing,
        sessions,
        by_context,
        turns,
        replicas,
        shards,
    ]
    .into_iter()
    .filter_map(|grid| grid(points, repeated))
    .collect()
}

fn validity(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let has_any = |replies: fn(&Structured) -> u64| {
        points.iter().filter_map(|point| point.structured).any(|counts| replies(&counts) > 0)
    };
    let has_no_call = has_any(|counts| counts.no_call);
    let has_unchecked = has_any(|counts| counts.unchecked);
    GridBuilder::by_point("Tool calls and JSON", points, repeated, |point| point.structured.as_ref())
        .column("", "Checked", |counts| count(counts.checked))
        .column("", "Valid", |counts| count(counts.valid))
        .column("Valid", "%", |counts| counts.valid_share.map(valid_percent))
        .column("Cut", "short", |counts| count(counts.cut_short))
        .column("No", "call", |counts| count(counts.no_call).filter(|_| has_no_call))
        .column("", "Unchecked", |counts| count(counts.unchecked).filter(|_| has_unchecked))
        .finish()
}

fn vectors(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    // Rounded down, so that a difference never reads as none.
    let cosine = |similarity: f64| format!("{:.4}", (similarity * 1e4 + 1e-6).floor() / 1e4);
    let title = "Vectors, and probes embedded again alone";
    GridBuilder::by_point(title, points, repeated, |point| {
        point.pooling.as_ref().filter(|pooling| pooling.dimensions.is_some())
    })
    .column("", "Dimensions", |pooling| count(pooling.dimensions?))
    .column("", "Probes", |pooling| count(pooling.probes))
    .column("Lowest", "cosine", |pooling| pooling.probe_similarity.map(cosine))
    .finish()
}

fn images(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let are_reported =
        points.iter().filter_map(|point| point.images).all(|images| images.tokens_are_reported);
    let source = if are_reported { "the replies report" } else { "pre-flight requests showed" };
    let has_tokens = |images: Images| images.tokens_per_image.is_some() || images.tokens_range.is_some();
    let title = if points.iter().filter_map(|point| point.images).any(has_tokens) {
        format!("Images, and the prompt tokens that {source}")
    } else {
        "Images, whose tokens the server does not tell and the ISL leaves out".to_owned()
    };
    let per_request = |images: &Images| images.sent as f64 / images.requests as f64;
    GridBuilder::by_point(&title, points, repeated, |point| point.images.as_ref())
        .column("", "Images", |images| count(images.sent))
        .column("kB", "per image", |images| amount(Some(images.bytes_per_image / 1e3)))
        .column("Lightest row", "tok/image", |images| tenths(images.tokens_range.map(|[least, _]| least)))
        .column("Heaviest row", "tok/image", |images| tenths(images.tokens_range.map(|[_, most]| most)))
        .column("Tokens", "per image", |images| tenths(images.tokens_per_image))
        .column("Tokens", "per request", |images| {
            tenths(Some(images.tokens_per_image? * per_request(images)))
        })
        .finish()
}

fn is_pooling(points: &[&PointSummary]) -> bool {
    points.iter().any(|point| point.workload.is_pooling())
}

fn open_loop(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let latencies: &[LatencyColumn] =
        if is_pooling(points) { &POOLING_LATENCIES } else { &LATENCIES_FROM_SCHEDULE };
    let title = "From the schedule, with the wait before the send";
    GridBuilder::by_point(title, points, repeated, |point| point.open_loop.as_ref())
        .column("Offered", "req/s", |open| amount(open.offered_per_s))
        .column("", "Unsent", |open| count(open.unsent))
        .column("Wait", "p95 ms", |open| amount(Some(open.wait_ms?.p95)))
        .latency_columns(latencies, |open| &open.from_schedule)
        .finish()
}

fn sharing(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let title = "Prompt tokens from the prefix cache";
    GridBuilder::by_point(title, points, repeated, |point| point.prefix_sharing.as_ref())
        .column("Intended", "%", |sharing| percent(Some(sharing.intended_hit_rate)))
        .column("Achieved", "%", |sharing| percent(sharing.hit_rate))
        .finish()
}

fn sessions(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let miss_share =
        |sessions: &Sessions| Some(sessions.cache_misses? as f64 / sessions.cacheable_steps as f64);
    GridBuilder::by_point("Sessions", points, repeated, |point| point.sessions.as_ref())
        .column("", "Begun", |sessions| count(sessions.started))
        .column("", "Done", |sessions| count(sessions.finished))
        .column("Context", "full", |sessions| count(sessions.context_full))
        .column("", "Fail", |sessions| count(sessions.failed))
        .column("Step", "p50 s", |sessions| amount(Some(sessions.step_ms?.p50 / 1e3)))
        .column("Step", "p95 s", |sessions| amount(Some(sessions.step_ms?.p95 / 1e3)))
        .column("Session", "p50 s", |sessions| amount(Some(sessions.duration_s?.p50)))
        .column("Cache", "miss %", |sessions| percent(miss_share(sessions)))
        .finish()
}

/// It takes the place of a long table by turn.
fn by_context(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    if !has_long_sessions(points) {
        return None;
    }
    let ranges: fn(&PointSummary) -> &[ContextRange] =
        |point| point.sessions.as_ref().map_or(&[], |sessions| &sessions.by_context);
    GridBuilder::by_part("By the length of the context", points, repeated, ranges)
        .column("Tokens", "up to", |range| count(range.up_to_tokens))
        .column("", "OK", |range| count(range.requests))
        .column("Intended", "hits %", |range| percent(range.intended_hit_rate))
        .column("Cached", "%", |range| percent(range.hit_rate))
        .latency_columns(&MAIN_LATENCIES, |range| &range.latencies)
        .finish()
}

fn has_long_sessions(points: &[&PointSummary]) -> bool {
    points.iter().any(|point| {
        point.sessions.is_some() && point.turns.last().is_some_and(|last| last.turn > MAX_LISTED_TURNS)
    })
}

fn turns(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    if has_long_sessions(points) {
        return None;
    }
    GridBuilder::by_part("By turn", points, repeated, |point| &point.turns)
        .column("", "Turn", |turn| count(turn.turn))
        .column("", "OK", |turn| count(turn.requests.ok))
        .column("", "Fail", |turn| count(turn.requests.failed))
        .column("Input", "tokens", |turn| amount(turn.mean_input_tokens))
        .column("Cached", "%", |turn| percent(turn.prefix_cache_hit_rate))
        .latency_columns(&MAIN_LATENCIES, |turn| &turn.latencies)
        .finish()
}

fn replicas(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let title = "By replica, in the order of --base-url";
    parts(
        GridBuilder::by_part(title, points, repeated, |point| &point.replicas),
        "Replica",
        is_pooling(points),
    )
}

fn shards(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    parts(
        GridBuilder::by_part("By shard", points, repeated, |point| &point.shards),
        "Shard",
        is_pooling(points),
    )
}

fn parts(builder: GridBuilder<'_, Part>, index_heading: &str, is_pooling: bool) -> Option<Grid> {
    builder
        .column("", index_heading, |part| count(part.index))
        .column("", "OK", |part| count(part.requests.ok))
        .column("", "Fail", |part| count(part.requests.failed))
        .column("Output", "tok/s", |part| amount(part.output_tokens_per_s))
        .column("", "Inputs/s", |part| amount(part.inputs_per_s))
        .latency_columns(main_latencies(is_pooling), |part| &part.latencies)
        .finish()
}

fn accuracy(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let word = |verdict| match verdict {
        AccuracyVerdict::Pass => "pass",
        AccuracyVerdict::Undecided => "undecided",
        AccuracyVerdict::Fail => "FAIL",
    };
    let interval = |[low, high]: [f64; 2]| format!("{low:.1} to {high:.1}");
    GridBuilder::by_point("Accuracy", points, repeated, |point| point.accuracy.as_ref())
        .column("", "Right", |accuracy| count(accuracy.marks.right))
        .column("", "Wrong", |accuracy| count(accuracy.marks.wrong))
        .column("of them", "unreadable", |accuracy| count(accuracy.unreadable?))
        .column("", "Failed", |accuracy| count(accuracy.marks.failed))
        .column("Cut", "short", |accuracy| count(accuracy.marks.cut_short))
        .column("Score", "%", |accuracy| tenths(accuracy.marks.percent))
        .column("95%", "interval", |accuracy| accuracy.interval.map(interval))
        .column("", "Reference", |accuracy| Some(word(accuracy.test?.verdict).to_owned()))
        .finish()
}

/// Accuracy at the highest load, where a fault is likeliest to show.
fn by_category(points: &[&PointSummary], _repeated: bool) -> Option<Grid> {
    let point = points.last()?;
    let categories = &point.accuracy.as_ref()?.by_category;
    if !(2..=MAX_CATEGORIES).contains(&categories.len()) {
        return None;
    }
    let rows = categories.iter().map(|(name, grades)| (shortened(name, MAX_CATEGORY_BYTES), Some(grades)));
    GridBuilder::new(&format!("Accuracy by category, at {}", point.load()), "Category", rows)
        .column("", "Graded", |grades| count(grades.right + grades.wrong))
        .column("Score", "%", |grades| tenths(grades.percent))
        .finish()
}
