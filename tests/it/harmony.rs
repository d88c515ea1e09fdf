//! Each scripted Harmony reply as each real server sent it, replayed through the binary.
//!
//! The tables say what a person who saw the tokens would say. Where a server leaves no trace of a fault, the row
//! says so, and the count of errors must be a lower bound.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::mock::Mock;
use crate::common::*;

/// A finding's code, and words of its advice.
type Advice = (&'static str, &'static str);

const FAILED: Advice = ("failures", "in no latency");
const FAILED_IN_TOKEN_ZERO: Advice = ("failures", "`!` is token 0");
const OLLAMA_BROKE_OFF: Advice = ("failures", "Ollama ends a stream");
const ERROR_BY_TOKEN_ZERO: Advice = ("harmony_errors", "`!` is token 0");
const ERROR_BY_MODEL: Advice = ("harmony_errors", "parser could not read");
const ERROR_BY_IGNORE_EOS: Advice = ("harmony_errors", "--ignore-eos makes");
const SWALLOWED: Advice = ("suspect_output", "server hid");
const TOKEN_ZERO: Advice = ("suspect_output", "`!` is token 0");
const LOST: Advice = ("suspect_output", "parser dropped the answer");
const LEAKED: Advice = ("suspect_output", "passed on what its parser could not read");
const NO_PARSER: Advice = ("suspect_output", "Turn on its reasoning parser");
const DROPPED: Advice = ("suspect_output", "billed and never streamed, so");
const DROPPED_BY_IGNORE_EOS: Advice = ("suspect_output", "under --ignore-eos");
const EMPTY: Advice = ("suspect_output", "ended short of the token limit");
const LIMIT_TOO_LOW: Advice = ("no_answer", "Raise --max-tokens");
/// A row lists every finding with one of these codes.
const CODES: [&str; 4] = ["failures", "harmony_errors", "suspect_output", "no_answer"];

/// The capture; `ok` or the kind of failure, and then any suspects; the kind of Harmony error; the advice.
type Row = (&'static str, &'static str, Option<&'static str>, &'static [Advice]);

const HEALTHY: [Row; 4] = [
    ("tool_call", "ok", None, &[]),
    ("limit_in_first_header", "ok", None, &[LIMIT_TOO_LOW]),
    ("limit_in_reasoning", "ok", None, &[LIMIT_TOO_LOW]),
    ("limit_in_second_header", "ok", None, &[LIMIT_TOO_LOW]),
];
const VALID: Row = ("valid", "ok", None, &[]);
const TOOL_RESULT: Row = ("tool_result", "ok", None, &[]);
const SCHEMA: Row = ("json_schema", "ok", None, &[]);
const ZERO_IN_REASONING: Row = ("zero_in_reasoning", "ok degenerate", None, &[TOKEN_ZERO]);

const MISMATCH: Option<&str> = Some("format_mismatch");
const LLAMA_SERVER: [Row; 15] = [
    VALID,
    TOOL_RESULT,
    SCHEMA,
    ZERO_IN_REASONING,
    ("zero_from_start", "harmony", MISMATCH, &[FAILED, ERROR_BY_TOKEN_ZERO]),
    ("zero_after_end", "harmony", MISMATCH, &[FAILED, ERROR_BY_TOKEN_ZERO]),
    ("zero_once", "harmony", MISMATCH, &[FAILED, ERROR_BY_TOKEN_ZERO]),
    ("bad_role", "harmony", MISMATCH, &[FAILED, ERROR_BY_MODEL]),
    ("bad_header", "harmony", MISMATCH, &[FAILED, ERROR_BY_MODEL]),
    ("bad_channel", "harmony", MISMATCH, &[FAILED, ERROR_BY_MODEL]),
    ("no_header", "harmony", MISMATCH, &[FAILED, ERROR_BY_MODEL]),
    ("eos_in_header", "ok lost_answer", None, &[LOST]),
    ("tool_call_without_tools", "ok lost_answer", None, &[LOST]),
    ("ignore_eos", "ok silent_drop", None, &[DROPPED_BY_IGNORE_EOS]),
    // Its grammar repaired the arguments.
    ("tool_call_bad_json", "ok", None, &[]),
];

const UNEXPECTED_TOKEN: Option<&str> = Some("unexpected_token");
const EOS_IN_HEADER: Option<&str> = Some("eos_in_header");
const BAD_ROLE: Row =
    ("bad_role", "ok harmony_swallowed lost_answer", Some("unknown_role"), &[ERROR_BY_MODEL, SWALLOWED]);
/// With speculation and without.
const VLLM_WITH_IDS: [Row; 10] = [
    ZERO_IN_REASONING,
    ("tool_parallel", "ok", None, &[]),
    ("zero_from_start", "ok harmony_swallowed degenerate", EOS_IN_HEADER, &[ERROR_BY_TOKEN_ZERO, TOKEN_ZERO]),
    (
        "zero_after_end",
        "ok harmony_swallowed degenerate silent_drop",
        UNEXPECTED_TOKEN,
        &[ERROR_BY_TOKEN_ZERO, TOKEN_ZERO],
    ),
    ("zero_once", "ok harmony_swallowed", UNEXPECTED_TOKEN, &[ERROR_BY_TOKEN_ZERO, SWALLOWED]),
    ("bad_header", "ok harmony_swallowed lost_answer", Some("header_leftover"), &[ERROR_BY_MODEL, SWALLOWED]),
    ("bad_channel", "ok lost_answer", None, &[LOST]),
    ("eos_in_header", "ok harmony_swallowed leaked_tokens", EOS_IN_HEADER, &[ERROR_BY_MODEL, SWALLOWED]),
    ("no_header", "ok harmony_swallowed leaked_tokens", EOS_IN_HEADER, &[ERROR_BY_MODEL, SWALLOWED]),
    ("ignore_eos", "ok harmony_swallowed silent_drop", UNEXPECTED_TOKEN, &[ERROR_BY_IGNORE_EOS, SWALLOWED]),
];
const VLLM_CALLS: [Row; 4] = [
    TOOL_RESULT,
    SCHEMA,
    ("tool_call_without_tools", "ok", None, &[]),
    // A call's arguments are not checked.
    ("tool_call_bad_json", "ok", None, &[]),
];
/// With speculation and without.
const VLLM_WITHOUT_IDS: [Row; 4] = [
    VALID,
    ZERO_IN_REASONING,
    ("zero_after_end", "ok silent_drop", None, &[DROPPED]),
    ("bad_role", "ok lost_answer", None, &[LOST]),
];
const VLLM_WITHOUT_IDS_MORE: [Row; 7] = [
    ("zero_from_start", "ok degenerate", None, &[TOKEN_ZERO]),
    ("bad_header", "ok lost_answer", None, &[LOST]),
    ("bad_channel", "ok lost_answer", None, &[LOST]),
    ("eos_in_header", "ok leaked_tokens", None, &[LEAKED]),
    ("no_header", "ok leaked_tokens", None, &[LEAKED]),
    ("ignore_eos", "ok silent_drop", None, &[DROPPED_BY_IGNORE_EOS]),
    // No trace.
    ("zero_once", "ok", None, &[]),
];

const OLLAMA: [Row; 15] = [
    VALID,
    TOOL_RESULT,
    SCHEMA,
    ("tool_call_without_tools", "ok", None, &[]),
    ("ignore_eos", "ok", None, &[]),
    ("zero_in_reasoning", "truncated degenerate", None, &[FAILED_IN_TOKEN_ZERO]),
    ("zero_from_start", "truncated", None, &[OLLAMA_BROKE_OFF]),
    ("tool_call_bad_json", "truncated", None, &[OLLAMA_BROKE_OFF]),
    ("zero_after_end", "ok silent_drop", None, &[DROPPED]),
    ("eos_in_header", "ok lost_answer", None, &[LOST]),
    ("no_header", "ok empty", None, &[EMPTY]),
    // No trace: it passes the whole answer on.
    ("zero_once", "ok", None, &[]),
    ("bad_role", "ok", None, &[]),
    ("bad_header", "ok", None, &[]),
    ("bad_channel", "ok", None, &[]),
];

/// A server that answers with one folder's captures.
struct Replay {
    folder: &'static str,
    owned_by: &'static str,
    front_page: &'static str,
    flags: &'static str,
}

const VLLM: Replay = Replay { folder: "vllm-harmony-ids", owned_by: "vllm", front_page: "", flags: "" };
const LLAMA: Replay = Replay { folder: "llama-server-harmony", owned_by: "llamacpp", ..VLLM };

impl Replay {
    fn body(&self, case: &str) -> String {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures").join(self.folder);
        let capture = std::fs::read_to_string(folder.join(format!("chat_{case}.http"))).unwrap();
        capture.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// Its measured requests get these bodies, in order.
    fn serve(&self, bodies: Vec<String>) -> Mock {
        let models = json!({"data": [{"id": "gpt-oss-scripted", "owned_by": self.owned_by}]}).to_string();
        let front_page = self.front_page;
        Mock::start(move |request, responder| {
            if let Some((_, number)) = request.prompt().split_once("Replay ") {
                return responder.respond(200, &bodies[number.parse::<usize>().unwrap()]);
            }
            match request.path() {
                "/v1/models" => responder.respond(200, &models),
                "/" => responder.respond(200, front_page),
                _ => responder.respond_normally(request),
            }
        })
    }

    fn run(&self, cases: &[&str], flags: &str) -> Run {
        let server = self.serve(cases.iter().map(|case| self.body(case)).collect());
        let prompts: Vec<String> = (0..cases.len()).map(|number| format!("Replay {number}\n")).collect();
        let mut dataset = tempfile::Builder::new().suffix(".txt").tempfile().unwrap();
        std::io::Write::write_all(&mut dataset, prompts.concat().as_bytes()).unwrap();
        let load = format!("--dataset {} --num-prompts {} --warmup 0", dataset.path().display(), cases.len());
        run(&server.url, &format!("{load} {} {flags}", self.flags))
    }

    /// As the capture was asked for.
    fn flags_of(&self, case: &str) -> String {
        let body = self.body(case);
        let reached_limit = body.contains(r#""finish_reason":"length""#);
        let tokens = body.rsplit(r#""completion_tokens":"#).next().unwrap().split([',', '}']).next().unwrap();
        let ignore_eos = if case == "ignore_eos" { "--ignore-eos" } else { "" };
        format!("--max-tokens {} {ignore_eos}", if reached_limit { tokens } else { "64" })
    }

    /// How the run differs from the row.
    fn differences(&self, &(case, verdict, harmony, advice): &Row) -> Vec<String> {
        let run = self.run(&[case], &self.flags_of(case));
        let point = run.first_point();
        let mut found = Vec::new();
        let mut expect = |got: Value, wanted: Value| {
            if got != wanted {
                found.push(format!("{}/{case}: {got} instead of {wanted}", self.folder));
            }
        };
        expect(json!(verdict_of(&run.records("measured")[0])), json!(verdict));
        expect(point["harmony"].clone(), harmony.map_or(json!({}), |kind| json!({kind: 1})));
        for code in CODES {
            let given = array(&point["findings"]).iter().find(|finding| finding["code"] == code);
            let given = given.map(|finding| string(&finding["advice"]));
            let wanted = advice.iter().find(|(of, _)| *of == code).map(|(_, words)| *words);
            if !given.zip(wanted).is_some_and(|(given, wanted)| given.contains(wanted)) {
                expect(json!({code: given}), json!({code: wanted}));
            }
        }
        found
    }

    #[track_caller]
    fn gives(&self, rows: &[&[Row]]) {
        let _cpu = cpu::heavy();
        let differences: Vec<String> = rows.concat().iter().flat_map(|row| self.differences(row)).collect();
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }
}

fn verdict_of(record: &Value) -> String {
    let outcome = record["failure"]["kind"].as_str().unwrap_or(string(&record["outcome"]));
    let suspects = array(&record["suspects"]).iter().map(string);
    std::iter::once(outcome).chain(suspects).collect::<Vec<_>>().join(" ")
}

#[test]
fn llama_server() {
    LLAMA.gives(&[&HEALTHY, &LLAMA_SERVER]);
}

#[test]
fn llama_server_without_its_reasoning_parser() {
    Replay { folder: "llama-server-harmony-reasoning-none", ..LLAMA }.gives(&[&[(
        "valid",
        "ok leaked_tokens",
        None,
        &[NO_PARSER],
    )]]);
}

#[test]
fn vllm_with_token_ids() {
    VLLM.gives(&[
        &HEALTHY,
        &VLLM_WITH_IDS,
        &VLLM_CALLS,
        &[VALID, BAD_ROLE, ("tool_preamble", "ok", None, &[])],
    ]);
}

#[test]
fn vllm_with_token_ids_and_speculation() {
    let drafted =
        [("valid_drafted", "ok", None, VALID.3), ("bad_role_drafted", BAD_ROLE.1, BAD_ROLE.2, BAD_ROLE.3)];
    Replay { folder: "vllm-harmony-ids-spec-ngram", ..VLLM }.gives(&[&HEALTHY, &VLLM_WITH_IDS, &drafted]);
}

#[test]
fn vllm_without_token_ids() {
    let replay = Replay { folder: "vllm-harmony", flags: "--no-token-ids", ..VLLM };
    replay.gives(&[&HEALTHY, &VLLM_WITHOUT_IDS, &VLLM_WITHOUT_IDS_MORE, &VLLM_CALLS]);
    Replay { folder: "vllm-harmony-spec-ngram", ..replay }.gives(&[&VLLM_WITHOUT_IDS]);
}

const OLLAMA_REPLAY: Replay =
    Replay { folder: "ollama-harmony", owned_by: "library", front_page: "Ollama is running", flags: "" };

#[test]
fn ollama() {
    OLLAMA_REPLAY.gives(&[&HEALTHY, &OLLAMA]);
}

#[test]
fn ollama_leaves_the_reasoning_out_of_a_json_replys_usage() {
    let point = |case| {
        OLLAMA_REPLAY.run(&[case], r#"--extra-body {"response_format":{"type":"json_object"}}"#).first_point()
    };
    let warning = finding(&point("json_schema"), "undercounted_tokens");
    assert_contains(string(&warning["message"]), "under a response_format");
    assert_no_finding(&point("limit_in_reasoning"), "warning", "undercounted_tokens");
    assert_no_finding(&OLLAMA_REPLAY.run(&["valid"], "").first_point(), "warning", "undercounted_tokens");
}

#[test]
fn litellm_before_llama_server() {
    Replay { folder: "litellm-harmony", owned_by: "openai", front_page: "LiteLLM: RUNNING", flags: "" }
        .gives(&[&[
            VALID,
            ("bad_role", "harmony", MISMATCH, &[FAILED, ERROR_BY_MODEL]),
            ("zero_from_start", "harmony", MISMATCH, &[FAILED, ERROR_BY_TOKEN_ZERO]),
        ]]);
}

#[test]
fn a_fault_that_leaves_no_trace_makes_the_count_a_lower_bound() {
    let without_ids = Replay { folder: "vllm-harmony", flags: "--no-token-ids", ..VLLM };
    for replay in [without_ids, OLLAMA_REPLAY] {
        assert_eq!(replay.run(&["zero_once"], "").first_point()["harmony_is_lower_bound"], true);
    }
}

#[test]
fn a_missing_answer_that_a_stop_string_may_explain_makes_the_count_a_lower_bound() {
    let point = |case| LLAMA.run(&[case], r#"--extra-body {"stop":["END"]}"#).first_point();
    let unanswered = point("eos_in_header");
    assert_eq!(unanswered["requests"]["suspect"], 0);
    assert_eq!(unanswered["harmony_is_lower_bound"], true);
    assert_eq!(point("valid")["harmony_is_lower_bound"], false);
}

#[test]
fn a_reply_that_goes_on_in_ids_alone_does_not_stall_and_its_error_counts() {
    let start: String = VLLM.body("zero_after_end").split_inclusive("\n\n").take(20).collect();
    let server = Mock::measuring(move |_, _, responder| {
        responder.begin_stream()?;
        responder.chunk(&start)?;
        loop {
            responder.chunk("data: {\"choices\":[{\"delta\":{},\"token_ids\":[0]}]}\n\n")?;
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    });
    let run = run(&server.url, "--num-prompts 1 --idle-timeout 1 --request-timeout 2");
    let point = run.first_point();
    assert_eq!(point["failures"], json!({"timeout": 1}));
    assert_eq!(point["harmony"], json!({"unexpected_token": 1}));
    execute_on("verify", &run.archive()).exits(0);
}

#[test]
fn vllms_twelve_replies_have_exactly_the_harmony_librarys_seven_errors() {
    let _cpu = cpu::heavy();
    let cases = "valid valid zero_from_start zero_in_reasoning zero_after_end zero_once bad_role bad_header \
                 bad_channel eos_in_header no_header valid";
    let run = VLLM.run(&cases.split_whitespace().collect::<Vec<_>>(), "--max-tokens 40");
    let point = run.first_point();
    let kinds = json!({"eos_in_header": 3, "header_leftover": 1, "unexpected_token": 2, "unknown_role": 1});
    assert_eq!(point["harmony"], kinds);
    assert_eq!(point["harmony_is_lower_bound"], false);
    assert_eq!(point["requests"], json!({"sent": 12, "ok": 12, "failed": 0, "cut_off": 0, "suspect": 9}));
    execute_on("verify", &run.archive()).exits(0);
}

#[test]
fn a_later_turn_has_the_answer_without_its_think_tags_and_counts_the_whole_prompt() {
    let server = Mock::measuring(|_, request, responder| {
        responder.begin_stream()?;
        let chunk = json!({"choices": [{"delta": {"content": "<think>Hm</think>\n\nYes"}}]});
        responder.chunk(&format!("data: {chunk}\n\n"))?;
        responder.finish(request, 5)
    });
    let dataset = temp_file(r#"{"turns": ["One?", "Two?"]}"#);
    let flags = format!("--dataset {} --turns 2 --num-prompts 1 --cache keep", dataset.path().display());
    let run = run(&server.url, &flags).exits(0);
    assert_eq!(server.measured()[1].body["messages"][1]["content"], "Yes");
    assert_eq!(column(&run.records("measured"), "/prompt_bytes"), json!([4, 11]));
}
