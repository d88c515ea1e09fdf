//! TPOT and its findings, for replies whose tokens do not all arrive one by one as text.

use serde_json::Value;

use crate::analysis::{PointSummary, Severity};
use crate::model::record::{Record, TokenSpan};
use crate::render::vllm;
use crate::testing::*;

const STEP_US: u64 = 20_000;

/// A reply of `tokens` steps after a first event, with a chunk at each of these steps, from 0.
fn with_text_at(steps: impl IntoIterator<Item = u64>, tokens: u64) -> Record {
    let chunk_after_us: Vec<u64> = steps.into_iter().map(|step| (step + 1) * STEP_US).collect();
    Record {
        first_event_us: Some(STEP_US),
        end_us: tokens * STEP_US,
        chunk_bytes: vec![5; chunk_after_us.len()],
        chunk_kinds: "c".repeat(chunk_after_us.len()),
        chunk_after_us,
        ..OkRequest { worker: 0, sent_ms: 0, ttft_ms: 0, tpot_ms: 0, tokens }.record()
    }
}

/// A header, 9 tokens of reasoning, a header, 8 of answer and the end token.
fn harmony_reply() -> Record {
    with_text_at((3..12).chain(18..26), 27)
}

fn spanned(before_first_chunk: u64, after_last_chunk: u64, record: Record) -> Record {
    Record { token_span: Some(TokenSpan { before_first_chunk, after_last_chunk }), ..record }
}

fn alone(record: Record) -> PointSummary {
    figures(&planned(""), vec![record])
}

fn tpot_ms(record: Record) -> Option<f64> {
    alone(record).latencies.tpot_ms.map(|tpot| tpot.p50)
}

#[test]
fn a_known_span_gives_the_true_tpot_and_no_note() {
    let point = figures(&gpt_oss_on("vllm", ""), vec![checked(spanned(3, 1, harmony_reply()))]);
    assert_eq!(point.latencies.tpot_ms.unwrap().p50, 20.0);
    assert_eq!(codes(&point), [""; 0]);
}

#[test]
fn vllms_export_keeps_vllms_formula() {
    let record = spanned(3, 1, harmony_reply());
    let summary = sweep(&planned(""), vec![(vec![record.clone()], None)]);
    let mut extras = vllm::VllmExtras::default();
    extras.find_start(&record);
    extras.add(&record);
    let line: Value = serde_json::from_str(&vllm::line(&summary, &summary.points[0], &extras, &[])).unwrap();
    assert_eq!(line["median_tpot_ms"].as_f64().unwrap().round(), 17.0);
}

#[test]
fn without_a_span_a_note_has_the_size_of_the_error() {
    let without_first_event = Record { first_event_us: None, ..harmony_reply() };
    for (run, record) in
        [(planned(""), harmony_reply()), (gpt_oss_on("llama-server", ""), without_first_event)]
    {
        let point = figures(&run, vec![record]);
        let note = finding(&point, "unstreamed_tokens");
        assert_eq!(note.severity, Severity::Note);
        assert!(note.message.contains("about 15% too low"), "{note:?}");
    }
}

#[test]
fn a_lost_answers_tpot_is_true_or_absent() {
    let lost = suspect("lost_answer", with_text_at(3..12, 27));
    assert_eq!(tpot_ms(spanned(3, 15, lost.clone())), Some(20.0));
    assert_eq!(tpot_ms(lost), None);
}

#[test]
fn thinking_that_completions_stream_as_empty_text_is_a_warning() {
    let run = gpt_oss_on("ollama", "--endpoint completions");
    let point = figures(&run, vec![Record { max_tokens: 220, ..with_text_at(200..220, 220) }]);
    assert_eq!(codes(&point), ["unstreamed_tokens"]);
    let warning = finding(&point, "unstreamed_tokens");
    assert_eq!(warning.severity, Severity::Warning);
    assert!(warning.message.contains("about 200 tokens before"), "{warning:?}");
    assert!(warning.advice.contains("--endpoint chat"), "{warning:?}");
}

#[test]
fn a_prefill_after_the_first_event_is_no_unstreamed_token() {
    let single_tokens = with_text_at(50..80, 31);
    let speculated = Record { chunk_bytes: vec![13; 30], ..with_text_at(60..90, 90) };
    for record in [single_tokens, speculated] {
        assert_eq!(message(&alone(record), "unstreamed_tokens"), None);
    }
}

/// 256 tokens, each held until the block of this many that it is in is full.
fn in_blocks(first: u64, later: u64) -> Record {
    let release = |token: u64| {
        if token < first { first - 1 } else { first - 1 + ((token - first) / later + 1) * later }
    };
    let record = with_text_at((0..256).map(|token| release(token).min(255)), 256);
    Record { first_event_us: record.chunk_after_us.first().copied(), ..record }
}

#[test]
fn a_proxy_that_buffers_in_blocks_is_found() {
    for size in [5, 17, 64, 200] {
        let point = alone(in_blocks(size, size));
        assert!(finding(&point, "buffered_stream").advice.contains("proxy_buffering off"), "{size}");
    }
}

#[test]
fn speculative_steps_are_no_blocks() {
    assert_eq!(message(&alone(in_blocks(1, 16)), "buffered_stream"), None);
}

#[test]
fn text_that_a_parser_held_back_is_not_blamed_on_a_proxy() {
    let held = Record { chunk_bytes: vec![200], ..with_text_at([39], 40) };
    assert!(finding(&alone(held.clone()), "buffered_stream").advice.starts_with("The server's parser"));
    let behind_a_proxy = Record { first_event_us: Some(40 * STEP_US), ..held.clone() };
    assert!(finding(&alone(behind_a_proxy), "buffered_stream").advice.contains("proxy"));
    assert_eq!(codes(&alone(suspect("degenerate", held))), ["suspect_output"]);
}

#[test]
fn tokens_after_the_last_text_are_in_the_stated_error() {
    let point = figures(&gpt_oss_on("llama-server", ""), vec![with_text_at((3..12).chain(19..25), 43)]);
    let warning = finding(&point, "unstreamed_tokens");
    assert_eq!(warning.severity, Severity::Warning);
    assert!(warning.message.contains("about 50% too low"), "{warning:?}");
    assert!(warning.advice.starts_with("The server dropped"), "{warning:?}");
}

#[test]
fn a_late_usage_is_no_unstreamed_token() {
    let late = Record { end_us: 100 * STEP_US, ..harmony_reply() };
    assert!(finding(&alone(late), "unstreamed_tokens").message.contains("about 15% too low"));
}

#[test]
fn the_wrapping_of_a_short_call_is_a_warning() {
    let call = with_text_at(26..30, 30);
    let first_event_us = call.chunk_after_us.first().copied();
    let point = alone(Record { first_event_us, chunk_kinds: "tttt".into(), ..call });
    assert_eq!(finding(&point, "unstreamed_tokens").severity, Severity::Warning);
}

/// Blocks of these sizes, 300 ms apart.
fn paced(sizes: &[u64], gap_us: u64) -> Record {
    let block = |(&size, index): (&u64, u64)| (0..size).map(move |chunk| index * 300_000 + chunk * gap_us);
    let chunk_after_us: Vec<u64> = sizes.iter().zip(1..).flat_map(block).collect();
    let tokens = chunk_after_us.len() as u64;
    Record { end_us: *chunk_after_us.last().unwrap(), chunk_after_us, ..with_text_at(0..tokens, tokens) }
}

#[test]
fn even_blocks_whose_chunks_come_a_moment_apart_are_buffered() {
    let is_buffered = |sizes, gap_us| message(&alone(paced(sizes, gap_us)), "buffered_stream").is_some();
    assert!(is_buffered(&[15, 15, 15], 1_500));
    assert!(is_buffered(&[15, 16, 15, 3], 1_500));
    // Speculation, and decoding that pauses for prefills.
    assert!(!is_buffered(&[5, 5, 5, 5], 1_500));
    assert!(!is_buffered(&[15, 40, 9, 22], 1_500));
    assert!(!is_buffered(&[15, 15, 15], 8_000));
}
