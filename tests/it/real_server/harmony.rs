//! The scripted Harmony replies through llama-server's parser, which reports what it cannot read.

use serde_json::json;

use super::replies::*;
use super::servers::Server;
use crate::common::*;

#[test]
#[ignore = "needs llama-server"]
fn healthy_replies_raise_nothing() {
    let llama = Server::scripted_llama("");
    assert_rows(&llama.url, healthy_rows());
    assert_rows(&llama.url, [say("FORMAT").with_schema()]);
    // Its grammar ends the turn after one call, and repairs arguments that are not JSON.
    assert_rows(&llama.url, [say("BOTH").with_tools(), say("ARG").with_tools()]);
}

#[test]
#[ignore = "needs llama-server"]
fn each_corrupt_reply_is_named() {
    let llama = Server::scripted_llama("");
    let refused = |keyword| say(keyword).fails_as("harmony").harmony("format_mismatch");
    let rows = [
        refused("ZERO").advice(TOKEN_ZERO),
        refused("GAP").advice(TOKEN_ZERO),
        refused("EXTRA").advice(TOKEN_ZERO),
        refused("ROLE").advice(BAD_FORMAT),
        refused("HEADER").advice(BAD_FORMAT),
        refused("CHANNEL").advice(BAD_FORMAT),
        refused("RAW").advice(BAD_FORMAT),
        say("BODY").suspects(&["degenerate"]).advice(TOKEN_ZERO),
        say("CUT").suspects(&["lost_answer"]),
        // It drops a call when the request has no tools.
        say("TOOL").suspects(&["lost_answer"]),
    ];
    assert_rows(&llama.url, rows);
}

#[test]
#[ignore = "needs llama-server"]
fn a_mixed_run_counts_its_errors_and_verifies() {
    let llama = Server::scripted_llama("");
    let run = run_mixed_prompts(&llama.url, "--slo harmony<=0");
    let point = run.first_point();
    assert_eq!(point["harmony"], json!({"format_mismatch": 7}));
    assert_eq!(point["suspects"], json!({"degenerate": 1, "lost_answer": 1}));
    // The good replies, BODY up to the limit, and CUT.
    assert_eq!(point["output_tokens"], 3 * 27 + 48 + 17);
    assert_eq!(point["slo"]["met"], false);
    execute_on("verify", &run.archive()).exits(0);
}

#[test]
#[ignore = "needs llama-server"]
fn a_run_without_errors_meets_a_harmony_target() {
    let llama = Server::scripted_llama("");
    let point = llama.run("--num-prompts 4 --max-tokens 48 --slo harmony<=0").exits(0).first_point();
    assert_eq!(point["harmony_is_lower_bound"], false);
    assert_eq!(point["slo"]["met"], true);
}
