//! The scripted Harmony replies through a vLLM that was started by hand, at `$VLLM_URL`. CI does not run these.

use serde_json::json;

use crate::common::*;
use crate::real_server::replies::*;
use crate::real_server::{agents, pooling};

fn url() -> String {
    std::env::var("VLLM_URL").expect("VLLM_URL names a vLLM with the scripted model: see docs/development.md")
}

#[test]
#[ignore = "needs vLLM"]
fn healthy_replies_raise_nothing() {
    assert_rows(&url(), healthy_rows());
    assert_rows(&url(), [say("FORMAT").with_schema()]);
    assert_rows(&url(), [say("BOTH").with_tools(), say("TOOL")]);
}

#[test]
#[ignore = "needs vLLM"]
fn arguments_that_are_not_json_are_caught_on_every_protocol() {
    // They are no fault of Harmony's.
    assert_rows(&url(), [say("ARG").with_tools().suspects(&["bad_tool_json"])]);
    let prompts = temp_file("Say TOOL hello.\nSay ARG hello.\n");
    let tools =
        format!(r#"[{{"name":"get_weather","description":"Weather","parameters":{}}}]"#, agents::CITY_SCHEMA);
    for endpoint in ["chat", "responses", "messages"] {
        let flags = format!(
            "--endpoint {endpoint} --dataset {} --tools {tools} --num-prompts 2",
            prompts.path().display()
        );
        let point = run(&url(), &flags).first_point();
        assert_eq!(
            json!([point["structured"]["valid"], point["suspects"]]),
            json!([1, {"bad_tool_json": 1}]),
            "{endpoint}"
        );
    }
}

#[test]
#[ignore = "needs vLLM"]
fn gpt_oss_gets_its_reasoning_back_on_every_protocol() {
    agents::assert_reasoning_goes_back(&url());
}

#[test]
#[ignore = "needs vLLM with SmolLM2"]
fn smollm2_has_the_same_counts_valid_calls_and_cached_sessions_on_every_protocol() {
    let url =
        std::env::var("VLLM_SMOLLM2_URL").expect("VLLM_SMOLLM2_URL names a vLLM: see docs/development.md");
    agents::assert_same_counts_and_valid_calls(&url);
    agents::assert_schema_is_enforced_only_on(&url, &["chat", "responses", "messages"]);
    agents::assert_sessions_hit_the_cache(&url);
}

#[test]
#[ignore = "needs vLLM"]
fn each_corrupt_reply_is_named() {
    let lost = |keyword, kind| say(keyword).harmony(kind).suspects(&["harmony_swallowed", "lost_answer"]);
    let leaked =
        |keyword| say(keyword).harmony("eos_in_header").suspects(&["harmony_swallowed", "leaked_tokens"]);
    let rows = [
        say("ZERO")
            .harmony("eos_in_header")
            .suspects(&["harmony_swallowed", "degenerate"])
            .advice(TOKEN_ZERO),
        say("BODY").suspects(&["degenerate"]).advice(TOKEN_ZERO),
        say("GAP")
            .harmony("unexpected_token")
            .suspects(&["harmony_swallowed", "degenerate", "silent_drop"])
            .advice(TOKEN_ZERO),
        say("EXTRA").harmony("unexpected_token").suspects(&["harmony_swallowed"]).advice(TOKEN_ZERO),
        lost("ROLE", "unknown_role").advice(BAD_FORMAT),
        lost("HEADER", "header_leftover").advice(BAD_FORMAT),
        // Harmony's grammar allows any channel.
        say("CHANNEL").suspects(&["lost_answer"]),
        leaked("CUT").advice(BAD_FORMAT),
        leaked("RAW").advice(BAD_FORMAT),
        say("a")
            .with_flags("--ignore-eos")
            .harmony("unexpected_token")
            .suspects(&["harmony_swallowed", "silent_drop"])
            .advice(PAST_THE_END),
    ];
    assert_rows(&url(), rows);
}

#[test]
#[ignore = "needs vLLM"]
fn a_mixed_run_has_the_errors_that_the_harmony_library_finds() {
    let run = run_mixed_prompts(&url(), "--slo harmony<=0");
    let point = run.first_point();
    let kinds = json!({"eos_in_header": 3, "header_leftover": 1, "unexpected_token": 2, "unknown_role": 1});
    assert_eq!(point["harmony"], kinds);
    assert_eq!(point["harmony_is_lower_bound"], false);
    assert_eq!(point["requests"]["ok"], 12);
    assert_eq!(point["requests"]["suspect"], 9);
    assert_eq!(point["slo"]["met"], false);
    execute_on("verify", &run.archive()).exits(0);
}

#[test]
#[ignore = "needs vLLM"]
fn without_token_ids_the_count_is_a_lower_bound() {
    let point = run_mixed_prompts(&url(), "--no-token-ids --slo harmony<=0").first_point();
    assert_eq!(point["harmony_is_lower_bound"], true);
    assert_finding(&point, "warning", "harmony_lower_bound");
}

#[test]
#[ignore = "needs vLLM with two pooling models"]
fn embeddings_and_rerank_have_the_servers_counts() {
    let url = |name| std::env::var(name).expect("it names a vLLM: see docs/development.md");
    pooling::assert_embeddings(&url("VLLM_EMBEDDINGS_URL"));
    pooling::assert_rerank(&url("VLLM_RERANK_URL"));
}
