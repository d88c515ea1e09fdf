//! What the metrics on the page mean. One that the page does not show is not defined.

use super::Campaign;
use crate::analysis::PointSummary;

struct GlossaryEntry {
    term: &'static str,
    meaning: &'static str,
    applies_to: fn(&PointSummary) -> bool,
}

const GLOSSARY: &[GlossaryEntry] = &[
    GlossaryEntry {
        term: "Concurrency",
        meaning: "The number of requests that the client keeps in flight.",
        applies_to: |point| point.closed_concurrency().is_some(),
    },
    GlossaryEntry {
        term: "Request rate",
        meaning: "The requests a second (QPS) that are due, however slow the server is.",
        applies_to: |point| point.rate.is_some(),
    },
    GlossaryEntry {
        term: "ISL, OSL",
        meaning: "Input and output sequence length, in tokens. The measured means are over the successful requests.",
        applies_to: |point| point.pooling.is_none(),
    },
    GlossaryEntry {
        term: "Point",
        meaning: "One combination of load, lengths and repeat. Only a table of pp and tg averages repeats.",
        applies_to: |_| true,
    },
    GlossaryEntry {
        term: "Throughput",
        meaning: "The tokens of successful requests, and those that cut-off requests had delivered, over \
                  the time from the first send to the last end; for fixed rounds, over the sum of the \
                  rounds. Failed requests add nothing.",
        applies_to: |point| point.pooling.is_none(),
    },
    GlossaryEntry {
        term: "Inputs/s",
        meaning: "The inputs that got a result, over the time from the first send to the last end; for fixed rounds, \
                  over the sum of the rounds. Failed requests add nothing.",
        applies_to: |point| point.pooling.is_some(),
    },
    GlossaryEntry {
        term: "Input",
        meaning: "One text to embed, or one document to score together with its query. The ISL is its length in tokens.",
        applies_to: |point| point.pooling.is_some(),
    },
    GlossaryEntry {
        term: "Probe",
        meaning: "An input of the load that was embedded again alone. The cosine of its two vectors should be about 1.",
        applies_to: |point| point.pooling.is_some_and(|pooling| pooling.probes > 0),
    },
    GlossaryEntry {
        term: "Steady",
        meaning: "Output throughput from when the first wave of requests has ended until sending stops.",
        applies_to: |point| point.steady.is_some() && point.pooling.is_none(),
    },
    GlossaryEntry {
        term: "Steady inputs/s",
        meaning: "From when the first wave of requests has ended until sending stops.",
        applies_to: |point| point.steady.is_some() && point.pooling.is_some(),
    },
    GlossaryEntry {
        term: "TTFT",
        meaning: "Time to first token: from sending to the first chunk of output, reasoning included.",
        applies_to: |point| point.latencies.ttft_ms.is_some(),
    },
    GlossaryEntry {
        term: "Answer",
        meaning: "The time to the first chunk that is not reasoning.",
        applies_to: |point| {
            point.latencies.answer_ms.is_some_and(|answer| Some(answer) != point.latencies.ttft_ms)
        },
    },
    GlossaryEntry {
        term: "TPOT",
        meaning: "Time per output token: (E2E − TTFT) / (output tokens − 1), without the tokens that are \
                  known to lie before the first chunk or after the last. A user's speed is 1 / the median TPOT.",
        applies_to: |point| point.latencies.tpot_ms.is_some(),
    },
    GlossaryEntry {
        term: "ITL",
        meaning: "Inter-token latency: the time from one chunk of output to the next. A chunk may hold several tokens.",
        applies_to: |point| point.chunk_gap_ms.is_some(),
    },
    GlossaryEntry {
        term: "E2E",
        meaning: "End-to-end latency: from sending to the last chunk of output.",
        applies_to: |point| point.latencies.e2e_ms.is_some() && point.pooling.is_none(),
    },
    GlossaryEntry {
        term: "E2E latency",
        meaning: "From sending to the last byte of the reply.",
        applies_to: |point| point.latencies.e2e_ms.is_some() && point.pooling.is_some(),
    },
    GlossaryEntry {
        term: "p50, p95, p99",
        meaning: "Exact percentiles over the successful requests, interpolated as NumPy does. p50 is the \
                  median.",
        applies_to: |point| point.requests.ok > 0,
    },
    GlossaryEntry {
        term: "SLO, goodput",
        meaning: "An SLO is a target such as e2e_p95<=5s. Goodput is the requests a second that succeeded within \
                  every latency limit. The best load is the one with the highest throughput of those that met every target.",
        applies_to: |point| point.slo.is_some(),
    },
    GlossaryEntry {
        term: "Cost",
        meaning: "The price of the time that the server takes for a million tokens at that load, held all the time: \
                  of output alone, or of input and output together.",
        applies_to: |point| point.cost.is_some() && point.pooling.is_none(),
    },
    GlossaryEntry {
        term: "Cost of tokens",
        meaning: "The price of the time that the server takes for a million input tokens at that load, held all the time.",
        applies_to: |point| point.cost.is_some() && point.pooling.is_some(),
    },
    GlossaryEntry {
        term: "Cut off",
        meaning: "Still running when the point was ended. It is in no latency, so upper percentiles are \
                  lower bounds.",
        applies_to: |point| point.requests.cut_off > 0,
    },
    GlossaryEntry {
        term: "Suspect",
        meaning: "Counted as a success, but its reply looks corrupt or is empty.",
        applies_to: |point| point.requests.suspect > 0,
    },
    GlossaryEntry {
        term: "Acceptance",
        meaning: "With N steps that drafted D tokens and accepted A: the rate is A / D, the length is 1 + A \
                  / N, and a position's rate is the share of all steps that accepted it.",
        applies_to: |point| point.spec_decode.is_some(),
    },
    GlossaryEntry {
        term: "Dash",
        meaning: "In a table, a metric that was not measured. It is never shown as zero.",
        applies_to: |_| true,
    },
];

pub(super) fn glossary(campaign: &Campaign<'_>) -> Vec<(String, String)> {
    let points = || campaign.runs().flat_map(|run| &run.points);
    let shown = GLOSSARY.iter().filter(|entry| points().any(entry.applies_to));
    shown.map(|entry| (entry.term.to_owned(), entry.meaning.to_owned())).collect()
}
