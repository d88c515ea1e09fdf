//! Ollama, which reports no Harmony error, cuts long prompts and has no raw completions.

use serde_json::json;

use super::replies::*;
use super::servers::{OLLAMA_CONTEXT_LENGTH, Server};
use crate::common::*;

/// The two reasons for which it ends a stream without a word. The client cannot always tell them apart.
const REPEATS: &str = "the model repeats one token";
const BAD_CALL: &str = "a tool call is not JSON";

#[test]
#[ignore = "needs Ollama"]
fn healthy_replies_raise_nothing() {
    let ollama = Server::scripted_ollama();
    assert_rows(&ollama.url, healthy_rows());
}

#[test]
#[ignore = "needs Ollama"]
fn a_json_reply_is_healthy_but_its_usage_lacks_the_reasoning() {
    let ollama = Server::scripted_ollama();
    let point = say("FORMAT").with_schema().send(&ollama.url).first_point();
    assert_eq!(point["requests"]["ok"], 1);
    assert_eq!(point["requests"]["suspect"], 0);
    assert_finding(&point, "warning", "undercounted_tokens");
}

#[test]
#[ignore = "needs Ollama"]
fn each_reply_that_it_breaks_off_or_loses_is_named() {
    let ollama = Server::scripted_ollama();
    let broken_off = |keyword| say(keyword).fails_as("truncated");
    let rows = [
        broken_off("BODY").suspects(&["degenerate"]).advice(TOKEN_ZERO),
        // Its parser drops these runs of token 0, so the client sees none of them.
        broken_off("ZERO").advice(REPEATS),
        broken_off("GAP").advice(REPEATS),
        broken_off("ARG").with_tools().advice(BAD_CALL),
        // It joins the arguments of two calls, and then cannot parse them.
        broken_off("BOTH").with_tools().advice(BAD_CALL),
        say("CUT").suspects(&["lost_answer"]),
        say("RAW").suspects(&["empty"]),
    ];
    assert_rows(&ollama.url, rows);
}

#[test]
#[ignore = "needs Ollama"]
fn errors_that_its_parser_forgives_leave_a_lower_bound() {
    let ollama = Server::scripted_ollama();
    assert_rows(&ollama.url, ["EXTRA", "ROLE", "HEADER", "CHANNEL"].map(say));

    let point = run_mixed_prompts(&ollama.url, "--slo harmony<=0").first_point();
    assert_eq!(point["harmony"], json!({}));
    assert_eq!(point["harmony_is_lower_bound"], true);
    assert_finding(&point, "warning", "harmony_lower_bound");
    assert_ne!(point["slo"]["targets"][0]["met"], true);
}

#[test]
#[ignore = "needs Ollama"]
fn a_prompt_that_it_cuts_is_noticed() {
    let ollama = Server::scripted_ollama();
    let run_sentences = |sentences| {
        let prompts = temp_file("The quick brown fox jumps over the lazy dog. ".repeat(sentences) + "\n");
        ollama
            .run(&format!("--dataset {} --num-prompts 2 --max-tokens 32", prompts.path().display()))
            .exits(0)
    };
    // A sentence has 10 tokens.
    let cut = run_sentences(137).first_point();
    assert_eq!(cut["input_tokens"], 2 * OLLAMA_CONTEXT_LENGTH);
    assert_finding(&cut, "warning", "prompts_truncated");
    assert_contains(&cut["findings"].to_string(), "OLLAMA_CONTEXT_LENGTH");

    assert_no_finding(&run_sentences(95).first_point(), "warning", "prompts_truncated");
}

#[test]
#[ignore = "needs Ollama"]
fn older_messages_that_it_drops_are_noticed() {
    let ollama = Server::scripted_ollama();
    let run_conversation = |sentences, flags: &str| {
        let sentence = "The quick brown fox jumps over the lazy dog. ";
        let messages = json!([
            {"role": "user", "content": sentence.repeat(sentences)},
            {"role": "assistant", "content": "Yes."},
            {"role": "user", "content": sentence.repeat(40)},
        ]);
        let file = tempfile::Builder::new().suffix(".jsonl").tempfile().unwrap();
        std::fs::write(&file, format!("{}\n", json!({"messages": messages}))).unwrap();
        let dataset = file.path().display();
        ollama
            .run(&format!("--dataset {dataset} --num-prompts 1 --max-tokens 32 {flags}"))
            .exits(0)
            .first_point()
    };
    // A session that would overflow a known context ends before the server can drop anything.
    assert_finding(&run_conversation(80, "--turns 2"), "warning", "context_full");
    for flags in ["", "--engine litellm"] {
        assert_finding(&run_conversation(80, flags), "warning", "prompts_truncated");
        assert_no_finding(&run_conversation(40, flags), "warning", "prompts_truncated");
    }
}

#[test]
#[ignore = "needs Ollama"]
fn synthetic_prompts_go_to_chat_at_their_length() {
    let ollama = Server::ollama();
    let run = ollama.run("--input-tokens 64 --max-tokens 4 --num-prompts 3 --warmup 0").exits(0);
    assert_eq!(run.json()["run"]["server"]["engine"], "ollama");
    assert_eq!(run.json()["run"]["plan"]["endpoint"], "chat");
    assert_eq!(column(&run.records("measured"), "/input_tokens"), json!([64, 64, 64]));
}
