//! The client's Harmony counts against the simulator's truth, on each dialect that speaks Harmony.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::common::mock::Mock;
use crate::common::*;

const ENGINES: [&str; 5] = ["vllm", "llama-server", "ollama", "trtllm", "sglang"];
/// The cases that the Harmony library rejects.
const ERROR_CASES: [&str; 7] = [
    "zero_from_start",
    "zero_after_end",
    "zero_once",
    "bad_role",
    "bad_header",
    "eos_in_header",
    "no_header",
];
/// No request but the measured ones has this limit.
const MAX_TOKENS: u64 = 77;
const REQUESTS: u64 = 24;

/// One point against a simulated gpt-oss.
struct Measured {
    point: Value,
    /// The truth's errors by kind, in the point's requests.
    true_errors: BTreeMap<String, u64>,
}

impl Measured {
    /// `LOG` in the run's flags stands for the simulator's log.
    fn new(sim_flags: &str, run_flags: &str) -> Self {
        let log = NamedTempFile::new().unwrap();
        let log = log.path().display().to_string();
        let reasoning = if sim_flags.contains("--reasoning-tokens") { "" } else { "--reasoning-tokens 9" };
        let model = format!("--model openai/gpt-oss-20b {reasoning} --reply-tokens 30");
        let sim = Sim::start(&format!("instant {model} --log-file {log} {sim_flags}"));
        let load = format!("--num-prompts {REQUESTS} --max-tokens {MAX_TOKENS} --concurrency 4 --warmup 0");
        let point = run(&sim.url, &format!("{load} {}", run_flags.replace("LOG", &log))).first_point();

        let mut true_errors = BTreeMap::new();
        let truth = sim.truth();
        for request in array(&truth["requests"]).iter().filter(|request| request["max_tokens"] == MAX_TOKENS)
        {
            if let Some(kind) = request["harmony_error"].as_str() {
                *true_errors.entry(kind.to_owned()).or_default() += 1;
            }
        }
        Self { point, true_errors }
    }

    fn true_total(&self) -> u64 {
        self.true_errors.values().sum()
    }

    fn counted_total(&self) -> u64 {
        self.point["harmony"].as_object().unwrap().values().map(count).sum()
    }

    fn is_lower_bound(&self) -> bool {
        self.point["harmony_is_lower_bound"] == true
    }

    #[track_caller]
    fn assert_exact_or_lower_bound(&self, what: &str) {
        assert!(self.true_total() > 0, "{what}");
        if self.is_lower_bound() {
            assert!(self.counted_total() <= self.true_total(), "{what}: {}", self.point["harmony"]);
        } else {
            assert_eq!(self.counted_total(), self.true_total(), "{what}");
        }
    }
}

#[test]
fn healthy_replies_raise_nothing_on_any_dialect() {
    for engine in ENGINES {
        for speculation in ["", "--acceptance 0.8,0.6,0.4"] {
            let measured = Measured::new(&format!("--engine {engine} {speculation}"), "--server-log LOG");
            assert_eq!(measured.point["requests"]["ok"], REQUESTS, "{engine} {speculation}");
            assert_eq!(measured.point["harmony"], json!({}), "{engine} {speculation}");
            assert_eq!(measured.point["suspects"], json!({}), "{engine} {speculation}");
        }
    }
}

#[test]
fn a_limit_inside_a_header_raises_nothing_on_any_dialect() {
    // The limit falls on the third token of the answer's header.
    let reasoning_tokens = MAX_TOKENS - 7;
    for (engine, flags) in ENGINES.map(|engine| (engine, "")).into_iter().chain([("vllm", "--no-token-ids")])
    {
        let sim_flags = format!("--engine {engine} --reasoning-tokens {reasoning_tokens}");
        let measured = Measured::new(&sim_flags, &format!("--server-log LOG {flags}"));
        assert_eq!(measured.point["requests"]["ok"], REQUESTS, "{engine} {flags}");
        assert_eq!(measured.point["harmony"], json!({}), "{engine} {flags}");
        assert_eq!(measured.point["suspects"], json!({}), "{engine} {flags}");
    }
}

#[test]
fn vllms_token_ids_give_the_true_count_of_each_kind() {
    for streaming in ["", "--acceptance 0.8,0.6,0.4", "--stream-interval 20"] {
        let measured = Measured::new(&format!("--fault harmony=0.8 {streaming}"), "--server-log LOG");
        assert_eq!(measured.true_errors.len(), 4, "{streaming}");
        assert_eq!(measured.point["harmony"], json!(measured.true_errors), "{streaming}");
        assert_eq!(measured.point["suspects"]["harmony_swallowed"], measured.true_total(), "{streaming}");
        assert_eq!(measured.point["requests"]["ok"], REQUESTS, "{streaming}");
        assert!(!measured.is_lower_bound(), "{streaming}");
    }
}

#[test]
fn vllms_token_ids_show_a_reply_that_ignore_eos_ran_past_its_end() {
    let measured = Measured::new("", "--ignore-eos");
    assert_eq!(measured.point["harmony"], json!({"unexpected_token": REQUESTS}));
    assert_eq!(measured.true_total(), REQUESTS);
}

#[test]
fn without_token_ids_vllms_count_is_a_lower_bound() {
    let measured = Measured::new("--fault harmony=0.8", "--no-token-ids --server-log LOG");
    assert!(measured.is_lower_bound());
    assert_within(measured.counted_total(), 1..measured.true_total());
}

#[test]
fn every_case_is_counted_exactly_or_marked_a_lower_bound() {
    // The only dialects on which a count can be exact without token ids.
    for engine in ["llama-server", "trtllm"] {
        for case in ERROR_CASES {
            let sim_flags = format!("--engine {engine} --fault harmony=0.5 --harmony-case {case}");
            Measured::new(&sim_flags, "--server-log LOG").assert_exact_or_lower_bound(&sim_flags);
        }
    }
}

#[test]
fn mixed_cases_are_counted_exactly_or_marked_a_lower_bound() {
    for engine in ENGINES {
        for flags in ["", "--server-log LOG"] {
            let measured = Measured::new(&format!("--engine {engine} --fault harmony=0.8"), flags);
            measured.assert_exact_or_lower_bound(&format!("{engine} {flags}"));
        }
    }
}

#[test]
fn a_log_that_lacks_the_replies_which_ended_in_a_header_is_no_exact_count() {
    // TensorRT-LLM logs a stray token, which loses no text, but not an end in a header, which loses the answer.
    let cases = "--harmony-case zero_once,zero_once,eos_in_header";
    let measured = Measured::new(&format!("--engine trtllm --fault harmony=0.8 {cases}"), "--server-log LOG");
    assert_within(measured.counted_total(), 1..measured.true_total());
    assert!(measured.is_lower_bound());
}

#[test]
fn no_error_from_llama_server_under_ignore_eos_is_no_exact_count() {
    let measured = Measured::new("--engine llama-server", "--ignore-eos");
    assert_eq!(measured.true_total(), REQUESTS);
    assert!(measured.is_lower_bound());
}

#[test]
fn trtllms_log_lines_count_once_a_request() {
    let measured =
        Measured::new("--engine trtllm --fault harmony=0.5 --harmony-case bad_role", "--server-log LOG");
    assert!(measured.true_total() > 0);
    assert_eq!(measured.point["server_log"]["counts"]["harmony"], measured.true_total());
}

#[test]
fn trtllms_cancelled_after_stop_fails_no_request() {
    let measured = Measured::new("--engine trtllm --fault harmony=1 --harmony-case third_message", "");
    assert_eq!(measured.point["requests"]["ok"], REQUESTS);
}

#[test]
fn trtllms_records_are_never_read_when_that_would_stall_a_measurement() {
    // With statistics off, the one read before the load finds that out.
    for (flags, stalls) in [("--trtllm-prometheus", 0), ("--no-metrics", 1)] {
        let sim = Sim::start(&format!("--engine trtllm --metrics-stall-seconds 0 --step-ms 1 {flags}"));
        run(&sim.url, "--num-prompts 8 --max-tokens 32 --concurrency 1,4").exits(0);
        assert_eq!(sim.truth()["metrics_stalls"], stalls, "{flags}");
    }
}

#[test]
fn errors_that_the_warm_up_logged_are_not_the_points() {
    let log = NamedTempFile::new().unwrap();
    let file = log.reopen().unwrap();
    let warm_ups = 3;
    let server = Mock::measuring(move |number, request, responder| {
        // The last warm-up's line is repeated during the point, as by a stream that was cut off and runs on.
        let id = number.min(warm_ups - 1);
        writeln!(
            &file,
            "[TRT-LLM] [E] Streaming: Failed to process token batch of 1 tokens for request {id}"
        )?;
        responder.respond_normally(request)
    });
    let flags =
        format!("--engine trtllm --num-prompts 4 --warmup {warm_ups} --server-log {}", log.path().display());
    let point = run(&server.url, &flags).exits(0).first_point();
    assert_eq!(server.measured().len(), warm_ups + 4);
    assert_eq!(point["harmony"], json!({}));
    assert_eq!(point["server_log"]["counts"]["harmony"], 0);
}
