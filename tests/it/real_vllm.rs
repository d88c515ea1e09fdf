//! The scripted Harmony replies through a vLLM that was started by hand, at `$VLLM_URL`. CI does not run these.

use serde_json::json;

use crate::common::*;
use crate::real_server::replies::*;

fn url() -> String {
    std::env::var("VLLM_URL").expect("VLLM_URL names a vLLM with the scripted model: see docs/development.md")
}

#[test]
#[ignore = "needs vLLM"]
fn healthy_replies_raise_nothing() {
    assert_rows(&url(), healthy_rows());
    assert_rows(&url(), [say("FORMAT").with_schema()]);
    // Arguments that are not JSON are no fault of Harmony's.
    assert_rows(&url(), [say("BOTH").with_tools(), say("ARG").with_tools(), say("TOOL")]);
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
