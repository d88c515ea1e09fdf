//! One row for each request that the metrics are computed from. It is streamed, since a soak has millions.

use serde_json::{Value, json};

use super::anonymous::Anonymizer;
use super::csv;
use crate::analysis::{PointSummary, Timing, swallowed_error};
use crate::base::clock::seconds;
use crate::model::metric::Latency;
use crate::model::record::{Record, RunInfo};

type RecordColumn = (&'static str, fn(&Record) -> Value);

const COLUMNS: &[RecordColumn] = &[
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
    ("ttft_ms", |record| latency_ms(record, Latency::Ttft)),
    ("answer_ms", |record| latency_ms(record, Latency::Answer)),
    ("tpot_ms", |record| latency_ms(record, Latency::Tpot)),
    ("e2e_ms", |record| latency_ms(record, Latency::E2e)),
    ("chunks", |record| json!(record.chunk_after_us.len())),
    ("asked_input_tokens", |record| json!(record.asked_input_tokens)),
    ("max_tokens", |record| json!(record.pooling.is_none().then_some(record.max_tokens))),
    ("input_tokens", |record| json!(record.input_tokens)),
    ("output_tokens", |record| json!(record.output_tokens)),
    ("cached_tokens", |record| json!(record.reported().cached_tokens)),
    ("reasoning_tokens", |record| json!(record.reported().reasoning_tokens)),
    ("counts_from", |record| json!(record.counts_from)),
    ("status", |record| json!(record.status)),
    ("finish_reason", |record| json!(record.finish_reason)),
    ("suspects", |record| json!(record.suspects.join(" "))),
    ("failure", |record| json!(record.failure.as_ref().map(|failure| &failure.kind))),
    ("harmony", |record| json!(harmony_kind(record))),
    ("wait_ms", |record| json!(record.wait_us() as f64 / 1e3)),
    ("conversation", |record| json!(record.conversation)),
    ("turn", |record| json!(record.turn)),
    ("reusable_tokens", |record| json!(record.reusable_tokens)),
    ("score", |record| json!(record.score)),
    ("expected", |record| json!(record.answer.as_ref().map(|answer| &answer.expected))),
    ("given", |record| json!(record.answer.as_ref().map(|answer| &answer.given))),
    ("message", |record| json!(error_message(record))),
];
const CONTEXT: [&str; 4] = ["concurrency", "label", "started", "simulated"];
/// Scripts read columns by position, so a new one goes here.
const LAST_COLUMNS: &[RecordColumn] = &[
    ("inputs", |record| json!(record.pooling.map(|pooling| pooling.inputs))),
    ("images", |record| json!(record.images.join(" "))),
];

pub(crate) fn header() -> String {
    let mut names = vec!["point"];
    names.extend(COLUMNS.iter().map(|(name, _)| name));
    names.extend(CONTEXT);
    names.extend(LAST_COLUMNS.iter().map(|(name, _)| name));
    csv::rows([names.into_iter().map(str::to_owned).collect()])
}

pub(crate) fn row(
    run: &RunInfo,
    point: &PointSummary,
    record: &Record,
    anonymizer: Option<&Anonymizer>,
) -> String {
    let mut values = vec![json!(point.id)];
    values.extend(COLUMNS.iter().map(|(_, value)| value(record)));
    if let Some(anonymizer) = anonymizer {
        values.iter_mut().for_each(|value| anonymizer.clean_json(value));
    }
    values.extend([
        json!(point.concurrency),
        json!(run.label),
        json!(run.started),
        json!(run.server.simulated),
    ]);
    values.extend(LAST_COLUMNS.iter().map(|(_, value)| value(record)));
    csv::rows([values.iter().map(csv::cell).collect()])
}

fn latency_ms(record: &Record, latency: Latency) -> Value {
    json!(Timing::of(record).and_then(|timing| timing.latency_ms(latency)))
}

fn harmony_kind(record: &Record) -> Option<&String> {
    match swallowed_error(record) {
        Some(error) => Some(&error.kind),
        None => record.failure.as_ref()?.harmony.as_ref(),
    }
}

fn error_message(record: &Record) -> Option<&String> {
    match &record.failure {
        Some(failure) => Some(&failure.message),
        None => swallowed_error(record).map(|error| &error.message),
    }
}
