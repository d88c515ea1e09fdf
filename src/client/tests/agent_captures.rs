//! Real servers' tool calls, JSON, Responses and Messages, each replayed against the request that it answered.

use serde_json::{Value, json};

use super::captures::{body, capture};
use crate::client::{Exchange, ExchangeOutcome, failure};
use crate::model::record::{Record, RunInfo};
use crate::testing::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures");
const EXPECTED: &str = include_str!("../../../tests/captures/agents.txt");

fn run_of(name: &str) -> RunInfo {
    let request: Value =
        serde_json::from_slice(&std::fs::read(format!("{FOLDER}/{name}.request.json")).unwrap()).unwrap();
    let endpoint = name.split(['/', '_']).nth(1).unwrap();
    let limit = request["max_tokens"].as_u64().or(request["max_output_tokens"].as_u64()).unwrap_or(16);
    let mut run = planned(&format!("--endpoint {endpoint} --max-tokens {limit}"));
    run.plan.request.fields = request.as_object().unwrap().clone();
    run
}

fn replay(name: &str) -> Record {
    let status: u16 = str::from_utf8(&capture(name)[9..12]).unwrap().parse().unwrap();
    let (run, body) = (run_of(name), body(name));
    if status != 200 {
        let outcome =
            ExchangeOutcome::Failed(failure::reported(Some(status), &String::from_utf8_lossy(&body)));
        return recorded(&run, Exchange { status: Some(status), outcome, ..Exchange::default() });
    }
    let byte_by_byte = receive(&run, body.iter().map(|&byte| (1, vec![byte])).collect());
    assert_eq!(receive(&run, vec![(1, body)]), byte_by_byte, "{name}");
    byte_by_byte
}

/// As a line of `agents.txt` has it.
fn described(record: &Record) -> String {
    if let Some(failure) = &record.failure {
        return failure.kind.clone();
    }
    let verdict = match json!(record.structured)["verdict"].as_str() {
        Some("invalid") => record.suspects.join(","),
        verdict => verdict.unwrap_or("-").to_owned(),
    };
    format!(
        "{} {} {} {} {} {} {verdict}",
        record.finish_reason.as_deref().unwrap(),
        record.chunk_kinds.len(),
        record.input_tokens.unwrap(),
        record.reported().cached_tokens.map_or("-".to_owned(), |tokens| tokens.to_string()),
        record.reported().output_tokens.unwrap(),
        record.tool_calls.unwrap_or(0),
    )
}

#[test]
fn each_has_its_chunks_counts_and_verdict() {
    let mut mistakes = Vec::new();
    for (name, expected) in EXPECTED.lines().map(|line| line.split_once(' ').unwrap()) {
        let found = described(&replay(name));
        if found != expected {
            mistakes.push(format!("{name}: {found}, not {expected}"));
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
fn none_is_left_out() {
    let mut names = Vec::new();
    for start in ["responses_", "messages_", "chat_tool", "chat_json"] {
        for path in glob::glob(&format!("{FOLDER}/*/{start}*.http")).unwrap() {
            let path = path.unwrap().with_extension("");
            names.push(path.strip_prefix(FOLDER).unwrap().to_str().unwrap().to_owned());
        }
    }
    names.sort();
    let mut listed: Vec<&str> = EXPECTED.lines().map(|line| line.split(' ').next().unwrap()).collect();
    listed.sort_unstable();
    assert_eq!(names, listed);
}

#[test]
fn harmony_faults_show_on_every_protocol() {
    for protocol in ["responses", "messages"] {
        for (case, suspects) in [
            ("valid", &[][..]),
            ("tool_call", &[]),
            ("bad_role", &["lost_answer"]),
            ("eos_in_header", &["leaked_tokens"]),
            ("zero_after_end", &["silent_drop"]),
        ] {
            let name = format!("vllm-harmony/{protocol}_{case}");
            assert_eq!(replay(&name).suspects, suspects, "{name}");
        }
        assert_eq!(
            replay(&format!("llama-server-harmony/{protocol}_eos_in_header")).suspects,
            ["lost_answer"]
        );
        let valid = replay(&format!("llama-server-harmony/{protocol}_valid"));
        assert_eq!(valid.chunk_kinds, "r".repeat(9) + &"c".repeat(8));
    }
}

#[test]
fn ollamas_constant_zero_is_no_count_of_cached_tokens() {
    let name = "ollama/responses_cache_warm";
    let mut run = run_of(name);
    run.server.engine = "ollama".to_owned();
    let usage = receive(&run, vec![(1, body(name))]).reported();
    assert_eq!((usage.input_tokens, usage.cached_tokens), (Some(78), None));
}
