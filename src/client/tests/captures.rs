//! What real servers sent, replayed whole and byte by byte.

use crate::client::{Exchange, ExchangeOutcome, failure};
use crate::model::record::{CountSource, Outcome, Record};
use crate::testing::*;

/// For each capture: its output chunks, those of them that are reasoning, its input and output tokens, and its finish reason.
/// Counted from the files by a script that shares nothing with the client.
const REPLIES: [(&str, usize, usize, u64, u64, &str); 27] = [
    ("llama-server-forced-reasoning/chat_stream_reasoning", 21, 6, 19, 24, "length"),
    ("llama-server-spec-ngram/chat_stream", 24, 0, 37, 24, "length"),
    ("llama-server-spec-ngram/completions_stream_repetitive", 24, 0, 23, 24, "length"),
    ("llama-server/chat_stream", 24, 0, 37, 24, "length"),
    ("llama-server/chat_stream_continuous_usage", 6, 0, 36, 6, "length"),
    ("llama-server/chat_stream_eos", 7, 0, 42, 8, "stop"),
    ("llama-server/chat_stream_eos_ignored", 24, 0, 42, 24, "length"),
    ("llama-server/chat_stream_ignore_eos", 24, 0, 37, 24, "length"),
    ("llama-server/chat_stream_multibyte", 8, 0, 58, 24, "length"),
    ("llama-server/completions_stream_multibyte", 4, 0, 24, 13, "length"),
    ("llama-server/completions_stream_repetitive", 24, 0, 23, 24, "length"),
    ("llama-server/completions_stream_text", 16, 0, 5, 16, "length"),
    ("llama-server/completions_stream_token_ids", 24, 0, 5, 24, "length"),
    ("llama-server/context_overflow_by_output", 9, 0, 1015, 9, "length"),
    ("llama-server/error_unknown_model", 4, 0, 37, 4, "length"),
    ("vllm-forced-reasoning/chat_stream_reasoning", 7, 7, 37, 8, "stop"),
    ("vllm-spec-ngram/chat_stream", 6, 0, 37, 8, "stop"),
    ("vllm-spec-ngram/completions_stream_repetitive", 7, 0, 23, 24, "length"),
    ("vllm/chat_stream", 7, 0, 37, 8, "stop"),
    ("vllm/chat_stream_continuous_usage", 6, 0, 36, 6, "length"),
    ("vllm/chat_stream_ignore_eos", 19, 0, 37, 24, "length"),
    ("vllm/chat_stream_multibyte", 8, 0, 58, 24, "length"),
    ("vllm/completions_stream_multibyte", 4, 0, 24, 13, "length"),
    ("vllm/completions_stream_repetitive", 24, 0, 23, 24, "length"),
    ("vllm/completions_stream_text", 16, 0, 5, 16, "length"),
    ("vllm/completions_stream_token_ids", 24, 0, 5, 24, "length"),
    ("vllm/context_overflow_by_output", 9, 0, 1015, 9, "length"),
];

const FAILURES: [(&str, &str, &str); 9] = [
    ("llama-server/error_bad_token_id", "http_4xx", "Prompt contains invalid tokens"),
    ("llama-server/error_context_overflow_chat", "context_overflow", "exceeds the available context size"),
    (
        "llama-server/error_context_overflow_completions",
        "context_overflow",
        "exceeds the available context size",
    ),
    ("llama-server/error_random_ids_http200", "stream_error", "Failed to parse input at pos 0"),
    ("llama-server/error_random_ids_http500", "http_5xx", "Failed to parse input at pos 0"),
    ("vllm/error_bad_token_id", "stream_error", "Token id 999999 is out of vocabulary"),
    ("vllm/error_context_overflow_chat", "context_overflow", "maximum context length is 1024"),
    ("vllm/error_context_overflow_completions", "context_overflow", "maximum context length is 1024"),
    ("vllm/error_unknown_model", "http_4xx", "The model `no-such-model` does not exist"),
];

pub(super) fn capture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/captures/{name}.http", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub(super) fn body(name: &str) -> Vec<u8> {
    let mut capture = capture(name);
    capture.split_off(memchr::memmem::find(&capture, b"\r\n\r\n").unwrap() + 4)
}

pub(super) fn replay(name: &str) -> Record {
    let status: u16 = str::from_utf8(&capture(name)[9..12]).unwrap().parse().unwrap();
    let body = &body(name);
    let run = planned(if name.contains("chat") { "--endpoint chat" } else { "--endpoint completions" });
    if status != 200 {
        let outcome =
            ExchangeOutcome::Failed(failure::reported(Some(status), &String::from_utf8_lossy(body)));
        return recorded(&run, Exchange { status: Some(status), outcome, ..Exchange::default() });
    }
    let record = receive(&run, vec![(1, body.to_vec())]);
    assert_eq!(receive(&run, body.iter().map(|&byte| (1, vec![byte])).collect()), record, "{name}");
    record
}

#[test]
fn replies_have_their_chunks_and_counts() {
    for (name, chunks, reasoning, input, output, finish) in REPLIES {
        let record = replay(name);
        // The forced parser took that model's whole answer for reasoning.
        let suspects: &[&str] =
            if name.starts_with("vllm-forced-reasoning") { &["lost_answer"] } else { &[] };
        assert_eq!(record.outcome, Outcome::Ok, "{name}");
        assert_eq!(record.suspects, suspects, "{name}");
        assert_eq!(
            (record.chunk_kinds.len(), record.chunk_kinds.matches('r').count()),
            (chunks, reasoning),
            "{name}"
        );
        assert_eq!((record.input_tokens, record.output_tokens), (Some(input), Some(output)), "{name}");
        assert_eq!(record.finish_reason.as_deref(), Some(finish), "{name}");
    }
}

#[test]
fn errors_have_their_kind_and_message() {
    for (name, kind, message) in FAILURES {
        let failure = replay(name).failure.unwrap();
        assert_eq!(failure.kind, kind, "{name}");
        assert!(failure.message.contains(message), "{name}: {failure:?}");
    }
}

#[test]
fn replies_without_usage_are_estimated() {
    for name in ["llama-server/chat_stream_no_usage", "vllm/chat_stream_no_usage"] {
        let record = replay(name);
        assert_eq!(
            (record.output_tokens, record.counts_from),
            (Some(4), Some(CountSource::StandIn)),
            "{name}"
        );
    }
}

#[test]
fn replies_that_were_not_streamed_are_one_chunk() {
    for name in ["llama-server/chat", "llama-server/completions", "vllm/chat", "vllm/completions"] {
        let record = replay(&format!("{name}_nonstream"));
        assert_eq!(
            (record.chunk_kinds.as_str(), record.counts_from),
            ("c", Some(CountSource::Usage)),
            "{name}"
        );
    }
}

#[test]
fn text_and_the_servers_timings_are_kept_as_sent() {
    let record = replay("llama-server/chat_stream_multibyte");
    assert_eq!(record.server_stats["timings"]["predicted_ms"], 1501.618);
    assert_eq!((record.reported().cached_tokens, record.text.unwrap().answer), (Some(24), "🦀".repeat(8)));
}
