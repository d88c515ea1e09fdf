//! What the figures on the page mean. One that the page does not show is not defined.

use maud::{Markup, html};

use crate::analysis::{Curve, PointSummary};

/// A term, its meaning, and whether a point has it.
type Definition = (&'static str, &'static str, fn(&PointSummary) -> bool);

const DEFINITIONS: [Definition; 12] = [
    (
        "Point",
        "One combination of load, lengths and repeat. Only a table of pp and tg averages repeats.",
        |_| true,
    ),
    (
        "Throughput",
        "The tokens of successful requests, and those that cut-off requests had delivered, over the time from the \
         first send to the last end; for fixed rounds, over the sum of the rounds. Failed requests add nothing.",
        |_| true,
    ),
    (
        "Steady",
        "Output throughput from when every user has finished a request until sending stops.",
        |point| point.steady.is_some(),
    ),
    (
        "TTFT",
        "Time to first token: from sending to the first chunk of output, reasoning included.",
        |point| point.latencies.ttft_ms.is_some(),
    ),
    ("Answer", "The time to the first chunk that is not reasoning.", |point| {
        point.latencies.answer_ms.is_some_and(|answer| Some(answer) != point.latencies.ttft_ms)
    }),
    (
        "TPOT",
        "Time per output token: (E2E − TTFT) / (output tokens − 1). A user's speed is 1 / the median TPOT.",
        |point| point.latencies.tpot_ms.is_some(),
    ),
    ("E2E", "End-to-end latency: from sending to the last chunk of output.", |point| {
        point.latencies.e2e_ms.is_some()
    }),
    (
        "p50, p95, p99",
        "Exact percentiles over the successful requests, interpolated as NumPy does. p50 is the median.",
        |point| point.requests.ok > 0,
    ),
    (
        "Cut off",
        "Still running when the point was ended. It is in no latency, so upper percentiles are lower bounds.",
        |point| point.requests.cut_off > 0,
    ),
    ("Suspect", "Counted as a success, but its output looks corrupt or is empty.", |point| {
        point.requests.suspect > 0
    }),
    (
        "Acceptance",
        "With N steps that drafted D tokens and accepted A: the rate is A / D, the length is 1 + A / N, and a \
         position's figure is the share of all steps that accepted it.",
        |point| point.spec_decode.is_some(),
    ),
    ("Dash", "In a table, a figure that was not measured. It is never shown as zero.", |_| true),
];

pub(super) fn list(curves: &[Curve]) -> Markup {
    let is_shown =
        |has: fn(&PointSummary) -> bool| curves.iter().flat_map(|curve| &curve.joined.points).any(has);
    html! {
        dl {
            @for (term, meaning, has) in DEFINITIONS { @if is_shown(has) { dt { (term) } dd { (meaning) } } }
        }
    }
}
