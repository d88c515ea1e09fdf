//! Replies that the server ended, and requests that it refused for good.

use serde_json::json;

use crate::analysis::PointSummary;
use crate::testing::*;

fn ended_by(key: &str, reason: &str) -> PointSummary {
    one_stream("", [words(&[key], 3, 10, 10), ending(40, reason, Some((9, 3)))].concat())
}

#[test]
fn an_interrupted_reply_is_aborted() {
    for reason in ["insufficient_system_resource", "network_error", "ERROR", "canceled"] {
        assert_eq!(ended_by("content", reason).failures.get("aborted"), Some(&1), "{reason}");
    }
}

#[test]
fn a_reply_that_a_filter_or_a_guard_ended_is_reported() {
    for reason in ["content_filter", "repetition", "from_the_future"] {
        let point = ended_by("content", reason);
        let message = &finding(&point, "unusual_endings").message;
        assert!(message.starts_with("1 of 1 replies (100%)"), "{message}");
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!(codes(&ended_by("reasoning", "content_filter")), ["unusual_endings"]);
}

#[test]
fn a_stop_a_call_and_the_limit_are_usual() {
    for reason in ["stop", "STOP", "eos_token", "stop_sequence", "tool_calls", "length", "model_length"] {
        assert_eq!(message(&ended_by("content", reason), "unusual_endings"), None, "{reason}");
    }
}

/// The advice on a reply that was cut after 14 tokens, to a prompt of 242.
fn advice_on_cut(flags: &str, context: Option<u64>, chunks: u64, code: &str) -> String {
    let mut run = planned(flags);
    run.server.engine = "llama-server".into();
    run.server.context_length = context;
    let reads = [words(&["reasoning"], chunks, 10, 10), ending(200, "length", Some((242, 14)))].concat();
    finding(&figures(&run, vec![receive(&run, reads)]), code).advice.clone()
}

#[test]
fn a_full_context_is_not_blamed_on_the_token_limit() {
    for (flags, chunks, code) in [
        ("--max-tokens 200", 14, "no_answer"),
        ("--max-tokens 200", 0, "suspect_output"),
        ("--max-tokens 200 --input-tokens 242", 14, "output_shortfall"),
    ] {
        let advice = advice_on_cut(flags, Some(256), chunks, code);
        assert!(advice.contains("context of 256 tokens is full"), "{advice}");
        assert!(advice.contains("--ctx-size"), "{advice}");
    }
    assert!(advice_on_cut("--max-tokens 200", None, 14, "no_answer").contains("short of --max-tokens"));
    assert!(advice_on_cut("--max-tokens 14", Some(4096), 14, "no_answer").contains("Raise --max-tokens"));
}

#[test]
fn a_used_up_quota_is_not_blamed_on_the_load() {
    let advice =
        |error| finding(&one_stream("", vec![event(10, json!({"error": error}))]), "failures").advice.clone();
    assert!(advice(json!({"message": "No.", "type": "insufficient_quota", "code": 429})).contains("billing"));
    assert!(advice(json!({"message": "Slow down.", "code": 429})).contains("--concurrency"));
}
