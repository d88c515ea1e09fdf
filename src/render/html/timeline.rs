//! What happened during the points: a stack of strips for each series, on one horizontal axis.
//!
//! A single point has an axis of time. Several lie side by side, each in a slot of its own.

use maud::{Markup, html};

use super::chart::{Chart, Line, Mark, Pen, Scale};
use super::series::{Point, Series, count_points};
use super::words::{amount, left_out};
use crate::analysis::Window;

const MAX_STACKS: usize = 4;
const MAX_SLOTS: usize = 10;

struct Strip {
    title: &'static str,
    unit: &'static str,
    scale: Scale,
    /// Whether all zeros are worth a strip.
    shows_zeros: bool,
    /// The first is drawn solid and a second dashed.
    figures: &'static [Figure],
}

/// A name, a colour other than the series', and the value in a window.
type Figure = (&'static str, Option<&'static str>, fn(&Window) -> Option<f64>);

const fn strip(
    title: &'static str,
    unit: &'static str,
    scale: Scale,
    figures: &'static [Figure],
    shows_zeros: bool,
) -> Strip {
    Strip { title, unit, scale, shows_zeros, figures }
}

const OUTPUT: [Figure; 1] = [("output", None, |of| of.rates.output_tokens_per_s)];
const TTFT: [Figure; 2] = [
    ("p50", None, |of| Some(of.latencies.ttft_ms?.p50)),
    ("p95", None, |of| Some(of.latencies.ttft_ms?.p95)),
];
const TPOT: [Figure; 2] = [
    ("p50", None, |of| Some(of.latencies.tpot_ms?.p50)),
    ("p95", None, |of| Some(of.latencies.tpot_ms?.p95)),
];
const QUEUE: [Figure; 2] = [
    ("running", None, |of| Some(of.server.as_ref()?.running?.mean)),
    ("waiting", Some("ink"), |of| Some(of.server.as_ref()?.waiting?.mean)),
];
const KV_USE: [Figure; 1] = [("peak", None, |of| Some(100.0 * of.server.as_ref()?.kv_cache_use?.max))];
const ACCEPTANCE: [Figure; 1] =
    [("accepted", None, |of| Some(100.0 * of.spec_decode.as_ref()?.acceptance_rate?))];
const FAILURES: [Figure; 2] = [
    ("failed", Some("bad"), |of| percent_of_ended(of.failed, of)),
    ("suspect", Some("ink"), |of| percent_of_ended(of.suspect, of)),
];

const STRIPS: [Strip; 7] = [
    strip("Output", "tokens/s", Scale::Linear, &OUTPUT, false),
    strip("TTFT", "ms", Scale::Wide, &TTFT, true),
    strip("TPOT", "ms", Scale::Wide, &TPOT, true),
    strip("Server queue", "requests", Scale::Count, &QUEUE, true),
    strip("KV cache", "% in use", Scale::Linear, &KV_USE, true),
    strip("Acceptance", "% of drafted tokens", Scale::Linear, &ACCEPTANCE, true),
    strip("Failures", "% of requests", Scale::Linear, &FAILURES, false),
];

/// A share, since windows differ in length and points in their number of requests.
fn percent_of_ended(count: u64, window: &Window) -> Option<f64> {
    let ended = window.ok.saturating_add(window.failed);
    (ended > 0).then(|| 100.0 * count as f64 / ended as f64)
}

pub(super) fn section(all: &[Series<'_>]) -> Option<Markup> {
    let shown: Vec<_> =
        all.iter().take(MAX_STACKS).map(|series| (series, series.sample(MAX_SLOTS))).collect();
    let stack_of = |(series, points): &(&Series<'_>, Vec<&Point<'_>>)| {
        // Stacks of one workload share their vertical axes, since they are there to be compared.
        let alike = shown.iter().filter(|(other, _)| other.workload == series.workload);
        let alike: Vec<&Window> =
            alike.flat_map(|(_, points)| points).flat_map(|point| &point.figures.windows).collect();
        let strips = stack(series, points, &alike)?;
        Some(html! { div { @if all.len() > 1 { h3 { (series.name) } } (strips) } })
    };
    let stacks: Vec<Markup> = shown.iter().filter_map(stack_of).collect();
    (!stacks.is_empty()).then(|| {
        html! {
            p.hint {
                "Each value covers a window of time: the tokens that arrived and the requests that ended in it. "
                "Warm-ups are left out, and a gap has no measurement, as when no request ended."
            }
            .stacks { @for stack in stacks { (stack) } }
            (left_out(shown.iter().map(|(_, points)| points.len()).sum(), count_points(all), "points"))
        }
    })
}

fn stack(series: &Series<'_>, points: &[&Point<'_>], alike: &[&Window]) -> Option<Markup> {
    if points.iter().all(|point| point.figures.windows.len() < 2) {
        return None;
    }
    let (x_title, x, x_also) = match points {
        [only] => (format!("Time since the first request, {}", only.name), Scale::Time, vec![length_s(only)]),
        _ => {
            let names = points.iter().map(|point| slot_name(point)).collect();
            (
                format!("{}; each point from start to end", points[0].figures.load().kind().heading()),
                Scale::Slots(names),
                Vec::new(),
            )
        }
    };
    let draw = |strip: Strip| {
        let line = |(index, &(name, colour, value)): (usize, &Figure)| {
            let pen = colour.map_or_else(|| series.pen.clone(), Pen::named);
            let pen = if index > 0 { pen.dashed() } else { pen };
            Line { name: name.to_owned(), pen, marks: marks(points, value, strip.unit) }
        };
        let lines: Vec<Line> = strip.figures.iter().enumerate().map(line).collect();
        let is_telling =
            strip.shows_zeros || lines.iter().flat_map(|line| &line.marks).flatten().any(|mark| mark.y > 0.0);
        let chart = Chart::new(strip.title, (strip.unit, strip.scale), (&x_title, x.clone()), lines);
        let y_also =
            strip.figures.iter().flat_map(|(.., value)| alike.iter().filter_map(|of| value(of))).collect();
        is_telling.then(|| Chart { x_also: x_also.clone(), y_also, is_strip: true, ..chart }.draw())?
    };
    let drawn: Vec<Markup> = STRIPS.into_iter().filter_map(draw).collect();
    (!drawn.is_empty()).then(|| html! { @for strip in drawn { (strip) } })
}

fn slot_name(point: &Point<'_>) -> String {
    let load = point.figures.load().value().to_string();
    if point.doubts().is_some() { load + "⚠" } else { load }
}

fn length_s(point: &Point<'_>) -> f64 {
    point.figures.windows.last().map_or(0.0, |last| last.start_s + last.duration_s)
}

fn marks(points: &[&Point<'_>], value: fn(&Window) -> Option<f64>, unit: &str) -> Vec<Option<Mark>> {
    let mut marks = Vec::new();
    let space = if unit.starts_with('%') { "" } else { " " };
    for (slot, point) in points.iter().enumerate() {
        let mark = |window: &Window| {
            let (y, middle_s) = (value(window)?, window.start_s + window.duration_s / 2.0);
            let x = if points.len() == 1 { middle_s } else { slot as f64 + middle_s / length_s(point) };
            let (from, to) = (brief(window.start_s), brief(window.start_s + window.duration_s));
            let tip = format!("{}, {from}–{to} s\n{}{space}{unit}", point.name, brief(y));
            Some(Mark { x, y, tip: Some(tip), ..Mark::default() })
        };
        marks.extend(point.figures.windows.iter().map(mark).chain([None]));
    }
    marks
}

/// A whole number has no decimals.
fn brief(value: f64) -> String {
    if value.fract() == 0.0 { value.to_string() } else { amount(value) }
}
