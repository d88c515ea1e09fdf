//! Tool calls and JSON under load, on chat, Responses and Messages.

use serde_json::{Value, json};

use crate::common::mock::{Mock, Request};
use crate::common::*;

const ENDPOINTS: [&str; 3] = ["chat", "responses", "messages"];
const SCHEMA: &str = r#"{"type":"object","properties":{"city":{"enum":["Paris"]}},"required":["city"]}"#;

#[test]
fn json_that_breaks_above_a_load_is_found_and_fails_the_gate() {
    let flags = "--profile json-schema --concurrency 4,32 --num-prompts 64 --format json";
    let [healthy, corrupt] =
        ["speculative", "corrupt-json"].map(|preset| run(&Sim::start(preset).url, flags).exits(0));
    assert_eq!(column(&healthy.points(), "/structured/valid_share"), json!([1.0, 1.0]));
    assert_no_finding(&healthy.json(), "warning", "validity_falls");

    let points = corrupt.points();
    assert_eq!(
        points[0]["structured"],
        json!({"checked": 64, "valid": 64, "cut_short": 0, "valid_share": 1.0})
    );
    assert_within(number(&points[1]["structured"]["valid_share"]), 0.1..0.6);
    assert_eq!(points[1]["finish_reasons"], json!({"stop": 64}));
    assert_eq!(finding(&corrupt.json(), "validity_falls")["points"], json!([points[1]["id"]]));
    let records = corrupt.records("measured");
    assert!(records.iter().any(|record| record["suspects"][0] == "bad_json" && record["text"].is_object()));

    let (baseline, candidate) = (healthy.archive(), corrupt.archive());
    let gate =
        execute(&format!("gate --baseline {} {} --format json", baseline.display(), candidate.display()));
    let checks = gate.exits(1).json()["checks"].clone();
    assert!(
        array(&checks).iter().any(|check| check["name"] == "suspects" && check["verdict"] == "fail"),
        "{checks}"
    );
    execute_on("verify", &candidate).exits(0);
}

#[test]
fn each_fault_is_counted_as_often_as_it_was_injected() {
    let of_calls = ["unknown_tool", "bad_tool_json", "bad_tool_arguments", "missing_tool_call"];
    let cases = [
        (&of_calls[..], "--dataset builtin:tools --tool-choice required"),
        (&["bad_json", "schema_mismatch"], "--dataset builtin:schemas"),
    ];
    for endpoint in ENDPOINTS {
        for (kinds, flags) in cases {
            let faults: String = kinds.iter().map(|kind| format!(" --fault {kind}=0.15")).collect();
            // The pre-flight request and the trial come first.
            let sim = Sim::start(&format!("instant --faults-after 2{faults}"));
            let load = "--max-tokens 2000 --num-prompts 96 --concurrency 4 --warmup 0";
            let point =
                run(&sim.url, &format!("--endpoint {endpoint} {flags} {load}")).exits(0).first_point();
            assert_eq!(point["suspects"].as_object().unwrap().len(), kinds.len(), "{endpoint}");
            assert_eq!(point["suspects"], sim.truth()["faults"], "{endpoint}");
            assert_eq!(count(&point["structured"]["valid"]), 96 - count(&point["requests"]["suspect"]));
        }
    }
}

#[test]
fn every_protocol_counts_what_the_server_counts_with_a_cold_cache_and_a_warm_one() {
    for engine in ["vllm", "llama-server"] {
        let sim = Sim::start(&format!("instant --engine {engine} --model gpt-oss --reasoning-tokens 6"));
        let totals = |endpoint: &str, cache: &str| {
            let flags = format!(
                "--endpoint {endpoint} --cache {cache} --dataset builtin:tools --num-prompts 64 --max-tokens 2000"
            );
            let point = run(&sim.url, &flags).exits(0).first_point();
            assert_eq!(
                (&point["requests"]["ok"], &point["suspects"]),
                (&json!(64), &json!({})),
                "{engine} {endpoint}"
            );
            json!([
                point["input_tokens"],
                point["output_tokens"],
                point["structured"],
                point["finish_reasons"]
            ])
        };
        let on_chat = totals("chat", "keep");
        for endpoint in ["responses", "messages"] {
            assert_eq!(totals(endpoint, "keep"), on_chat, "{engine} {endpoint}");
            let cold = run(
                &sim.url,
                &format!(
                    "--endpoint {endpoint} --input-tokens 500 --max-tokens 40 --num-prompts 4 --repeats 2"
                ),
            );
            for record in cold.exits(0).records("measured") {
                assert_eq!(record["input_tokens"], 500);
                let usage = &record["usage"];
                let cached = usage["cache_read_input_tokens"]
                    .as_u64()
                    .or(usage["input_tokens_details"]["cached_tokens"].as_u64());
                assert!(cached < Some(100), "{engine} {endpoint}: {usage}");
            }
        }
    }
}

#[test]
fn what_an_engine_ignores_is_said() {
    let llama = Sim::start("instant --engine llama-server --tool-call-share 0 --reply-tokens 20");
    let codes =
        |flags: &str| finding_codes(&run(&llama.url, &format!("--num-prompts 2 {flags}")).json(), "warning");
    let has = |flags: &str, code: &str| codes(flags).iter().any(|found| found == code);
    assert!(!has(&format!("--json-schema {SCHEMA}"), "schema_ignored"));
    assert!(has(&format!("--json-schema {SCHEMA} --endpoint responses"), "schema_ignored"));
    assert!(has(&format!("--json-schema {SCHEMA} --endpoint messages"), "schema_ignored"));
    assert!(!has("--tools builtin:coding --tool-choice required", "tool_choice_ignored"));
    assert!(has("--tools builtin:coding --tool-choice search", "tool_choice_ignored"));
    run(&llama.url, "--num-prompts 1 --endpoint messages --ignore-eos")
        .stderr_has("cannot force a reply's length on Messages");
    let without = Sim::start("instant --engine trtllm");
    run(&without.url, "--endpoint messages").exits(3).stderr_has("no Messages API: try --endpoint chat");
}

#[test]
fn a_target_for_validity_decides_a_search_and_a_soak() {
    let sim = Sim::start("corrupt-json");
    let flags = format!(
        "--base-url {} --dataset builtin:schemas --max-tokens 1024 --slo valid>=99% --format json",
        sim.url
    );
    let search = execute(&format!("search {flags} --concurrency 4..16 --num-prompts 6x")).exits(0);
    assert_within(number(&search.json()["capacity"]["concurrency"]), 7.0..=8.0);
    let soak = execute(&format!("soak {flags} --concurrency 16 --max-seconds 2 --window 1")).exits(1);
    assert_eq!(soak.json()["soak"]["troubles"][0]["figure"], "valid>=99%");
}

#[test]
fn files_of_json_are_read_beside_a_profile_and_kept_in_the_archive() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write(
        "tools.json",
        &format!("\u{feff}{{\"tools\": [{{\"name\": \"look\", \"input_schema\": {SCHEMA}}}]}}\r\n"),
    );
    write("body.json", r#"{"top_p": 0.5}"#);
    write(
        "plan.toml",
        "tools = 'tools.json'\ntool-choice = 'look'\nextra-body = '@body.json'\nnum-prompts = 2",
    );
    let sim = Sim::start("instant");
    let first = run(&sim.url, &format!("--profile {}", folder.path().join("plan.toml").display())).exits(0);
    drop(folder);
    let again = run(&sim.url, &format!("--profile {}", first.archive().display())).exits(0);
    for run in [&first, &again] {
        let request: Value = run.json()["run"]["example_request"].clone();
        assert_eq!(
            (&request["tools"][0]["function"]["name"], &request["top_p"]),
            (&json!("look"), &json!(0.5))
        );
        assert_eq!(run.first_point()["structured"]["valid"], 2);
    }
}

#[test]
fn mistakes_with_tools_and_schemas_name_their_fix() {
    for (flags, fix) in [
        ("--tools missing.json", "cannot read the file"),
        ("--tools [1]", "a JSON list of tools"),
        (r#"--json-schema {"type":"banana"}"#, "no usable JSON Schema"),
        (r#"--json-schema {"$ref":"http://127.0.0.1:1/a"}"#, "must lie within it"),
        ("--tools builtin:coding --tool-choice grep", "one of read_file"),
        ("--dataset builtin:tools --tool-choice get_forecast", "has no tool named get_forecast"),
        ("--tool-choice required", "needs tools"),
        ("--tools builtin:coding --endpoint completions", "need --endpoint chat"),
        ("--slo valid>=99%", "nothing to check"),
        ("--dataset builtin:nothing", "builtin:schemas"),
    ] {
        execute(&format!("run --simulate instant {flags}")).exits(2).stderr_has(fix);
    }
}

#[test]
fn messages_gets_its_own_headers() {
    let mock = Mock::healthy();
    run(&format!("{}/v1/messages", mock.url), "--api-key sk-123456789").exits(3);
    let head = mock.seen().into_iter().find(Request::is_post).unwrap().head;
    for part in [
        "POST /v1/messages ",
        "x-api-key: sk-123456789",
        "authorization: Bearer sk-123456789",
        "anthropic-version: ",
    ] {
        assert_contains(&head, part);
    }
}

#[test]
fn json_that_breaks_and_then_runs_on_to_its_limit_is_suspect() {
    for (content, suspects) in
        [(r#"{"city":]] and on"#, json!({"bad_json": 2})), (r#"{"city": "Pa"#, json!({}))]
    {
        let mock = Mock::start(move |request, responder| {
            if !request.is_post() {
                return responder.respond_normally(request);
            }
            responder.begin_stream()?;
            let event = json!({"choices": [{"delta": {"content": content}, "finish_reason": "length"}]});
            responder.chunk(&format!("data: {event}\n\ndata: [DONE]\n\n"))?;
            responder.end_stream()
        });
        let point = run(&mock.url, &format!("--json-schema {SCHEMA} --num-prompts 2")).exits(0).first_point();
        assert_eq!(json!([point["structured"]["cut_short"], point["suspects"]]), json!([2, suspects]));
    }
}

#[test]
fn replies_that_run_on_under_load_fall_in_validity_and_meet_no_target() {
    let mock = Mock::measuring(|number, _, responder| {
        let (content, reason) =
            if number < 22 { (r#"{"city": "Paris"}"#, "stop") } else { (r#"{"city": "#, "length") };
        responder.begin_stream()?;
        let event = json!({"choices": [{"delta": {"content": content}, "finish_reason": reason}]});
        responder.chunk(&format!("data: {event}\n\ndata: [DONE]\n\n"))?;
        responder.end_stream()
    });
    let run = run(
        &mock.url,
        &format!("--json-schema {SCHEMA} --num-prompts 20 --concurrency 1,2 --slo valid>=99%"),
    )
    .exits(0);
    assert_eq!(column(&run.points(), "/slo/met"), json!([true, false]));
    assert_contains(string(&finding(&run.json(), "validity_falls")["message"]), "ran on with load");
}
