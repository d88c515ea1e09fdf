//! One row for each request that the figures are made of. It is streamed, since a soak has millions.

use serde_json::{Value, json};

use super::csv;
use crate::analysis::{PointSummary, Timing};
use crate::base::clock::seconds;
use crate::model::record::{Record, RunInfo};

type Column = (&'static str, fn(&Record) -> Value);

const COLUMNS: &[Column] = &[
    ("attempt", |record| json!(record.attempt)),
    ("round", |record| json!(record.round)),
    ("shard", |record| json!(record.shard)),
    ("replica", |record| json!(record.replica)),
    ("worker", |record| json!(record.worker)),
    ("prompt_id", |record| json!(record.prompt_id)),
    ("prompt_hash", |record| json!(record.prompt_hash)),
    ("category", |record| json!(record.category)),
    ("outcome", |record| json!(record.outcome)),
    ("sent_s", |record| json!(seconds(record.sent_us))),
    ("end_s", |record| json!(seconds(record.end_us))),
    ("ttft_ms", |record| json!(Timing::of(record).map(|timing| timing.ttft_ms()))),
    ("answer_ms", |record| json!(Timing::of(record).and_then(|timing| timing.answer_ms()))),
    ("tpot_ms", |record| json!(Timing::of(record).and_then(|timing| timing.tpot_ms()))),
    ("e2e_ms", |record| json!(Timing::of(record).map(|timing| timing.e2e_ms()))),
    ("chunks", |record| json!(record.chunk_after_us.len())),
    ("asked_input_tokens", |record| json!(record.asked_input_tokens)),
    ("max_tokens", |record| json!(record.max_tokens)),
    ("input_tokens", |record| json!(record.input_tokens)),
    ("output_tokens", |record| json!(record.output_tokens)),
    ("cached_tokens", |record| json!(record.reported().cached_tokens)),
    ("reasoning_tokens", |record| json!(record.reported().reasoning_tokens)),
    ("counts_from", |record| json!(record.counts_from)),
    ("status", |record| json!(record.status)),
    ("finish_reason", |record| json!(record.finish_reason)),
    ("suspects", |record| json!(record.suspects.join(" "))),
    ("failure", |record| json!(record.failure.as_ref().map(|failure| &failure.kind))),
    ("harmony", |record| json!(record.failure.as_ref().map(|failure| &failure.harmony))),
    ("wait_ms", |record| json!(record.wait_us() as f64 / 1e3)),
    ("conversation", |record| json!(record.conversation)),
    ("turn", |record| json!(record.turn)),
    ("reusable_tokens", |record| json!(record.reusable_tokens)),
    ("score", |record| json!(record.score)),
    ("expected", |record| json!(record.answer.as_ref().map(|answer| &answer.expected))),
    ("given", |record| json!(record.answer.as_ref().map(|answer| &answer.given))),
    ("message", |record| json!(record.failure.as_ref().map(|failure| &failure.message))),
];
const CONTEXT: [&str; 4] = ["concurrency", "label", "started", "simulated"];

pub(crate) fn header() -> String {
    csv::rows(std::iter::once(
        ["point"]
            .into_iter()
            .chain(COLUMNS.iter().map(|(name, _)| *name))
            .chain(CONTEXT)
            .map(str::to_owned)
            .collect(),
    ))
}

pub(crate) fn row(run: &RunInfo, point: &PointSummary, record: &Record) -> String {
    let context =
        [json!(point.concurrency), json!(run.label), json!(run.started), json!(run.server.simulated)];
    let cells = [json!(point.id)].into_iter().chain(COLUMNS.iter().map(|(_, of)| of(record))).chain(context);
    csv::rows(std::iter::once(cells.map(|value| csv::cell(&value)).collect()))
}
