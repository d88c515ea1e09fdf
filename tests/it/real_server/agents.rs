//! Tools, schemas and sessions on chat, Responses and Messages. The checks also serve for a vLLM, by hand.

use serde_json::json;

use super::servers::Server;
use crate::common::*;

const ENDPOINTS: [&str; 3] = ["chat", "responses", "messages"];
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tool_calls");
pub const CITY_SCHEMA: &str = r#"{"type":"object","properties":{"city":{"type":"string","enum":["Paris","Rome"]}},"required":["city"],"additionalProperties":false}"#;

fn on(url: &str, endpoint: &str, flags: &str) -> Run {
    run(url, &format!("--wait-ready 1m --warmup 0 --endpoint {endpoint} {flags}")).exits(0)
}

/// SmolLM2 calls a tool once earlier turns have shown it how.
pub fn assert_same_counts_and_valid_calls(url: &str) {
    let counts = ENDPOINTS.map(|endpoint| {
        let run = on(
            url,
            endpoint,
            &format!("--dataset {FOLDER}/weather.jsonl --num-prompts 2 --max-tokens 48 --cache keep"),
        );
        let point = run.first_point();
        assert_eq!(
            point["structured"],
            json!({"checked": 2, "valid": 2, "cut_short": 0, "valid_share": 1.0}),
            "{endpoint}"
        );
        assert_eq!(point["finish_reasons"], json!({"tool_calls": 2}), "{endpoint}");
        let records = run.records("measured");
        let cut = on(url, endpoint, "--num-prompts 2 --max-tokens 6 --cache keep").first_point();
        assert_eq!(cut["finish_reasons"], json!({"length": 2}), "{endpoint}");
        json!([
            column(&records, "/input_tokens"),
            column(&records, "/output_tokens"),
            cut["input_tokens"],
            cut["output_tokens"]
        ])
    });
    assert_eq!(counts[1..], [counts[0].clone(), counts[0].clone()]);
}

pub fn assert_schema_is_enforced_only_on(url: &str, enforcing: &[&str]) {
    let question = temp_file("What is the capital of France? Answer in one word.\n");
    let flags = format!(
        "--dataset {} --json-schema {CITY_SCHEMA} --num-prompts 1 --max-tokens 32",
        question.path().display()
    );
    for endpoint in ENDPOINTS {
        let run = on(url, endpoint, &flags);
        let is_enforced = enforcing.contains(&endpoint);
        assert_eq!(run.first_point()["structured"]["valid"], u64::from(is_enforced), "{endpoint}");
        assert_eq!(
            finding_codes(&run.json(), "warning").contains(&"schema_ignored".into()),
            !is_enforced,
            "{endpoint}"
        );
    }
}

pub fn assert_sessions_hit_the_cache(url: &str) {
    for endpoint in ENDPOINTS {
        let flags =
            "--input-tokens 160 --shared-prefix 96 --turns 3 --turn-tokens 24 --max-tokens 6 --num-prompts 1";
        let run = on(url, endpoint, flags);
        let point = run.first_point();
        assert_eq!(point["turns"][0]["mean_input_tokens"], 160.0, "{endpoint}");
        let sessions = &point["sessions"];
        assert_eq!(
            json!([sessions["finished"], sessions["cacheable_steps"], sessions["cache_misses"]]),
            json!([1, 2, 0]),
            "{endpoint}"
        );
    }
}

/// For the scripted model. Its template writes a call's reasoning only if that is sent back.
pub fn assert_reasoning_goes_back(url: &str) {
    let call =
        json!({"id": "call00001", "function": {"name": "get_weather", "arguments": r#"{"city":"Paris"}"#}});
    let file = rows_file([json!({
        "tools": [{"name": "get_weather", "description": "Weather", "parameters": serde_json::from_str::<serde_json::Value>(CITY_SCHEMA).unwrap()}],
        "messages": [
            {"role": "user", "content": "Say TOOL hello."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call00001", "content": "Say DONE hello."},
        ],
    })]);
    for endpoint in ENDPOINTS {
        let flags =
            format!("--dataset {} --num-prompts 1 --max-tokens 64 --cache keep", file.path().display());
        let without = count(&on(url, endpoint, &flags).first_point()["input_tokens"]);
        let records = on(url, endpoint, &format!("{flags} --turns 2")).records("measured");
        assert_eq!(records[0]["structured"]["verdict"], "valid", "{endpoint}");
        // The reasoning has nine tokens.
        assert_within(count(&records[1]["input_tokens"]), without + 9..without + 20);
    }
}

#[test]
#[ignore = "needs llama-server"]
fn every_protocol_has_the_same_counts_valid_calls_and_cached_sessions() {
    let llama =
        Server::llama(&format!("--parallel 1 --ctx-size 2048 --chat-template-file {FOLDER}/tools.jinja"));
    assert_same_counts_and_valid_calls(&llama.url);
    assert_schema_is_enforced_only_on(&llama.url, &["chat"]);
    assert_sessions_hit_the_cache(&llama.url);
}

#[test]
#[ignore = "needs llama-server"]
fn gpt_oss_gets_its_reasoning_back_on_every_protocol() {
    assert_reasoning_goes_back(&Server::scripted_llama("").url);
}
