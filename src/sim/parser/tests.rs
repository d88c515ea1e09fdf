use std::fs;

use clap::ValueEnum;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::*;
use crate::sim::test_client::*;
use crate::sim::{Dialect, HarmonyCase, InjectedFault, ServerLog};

fn gpt_oss(engine: Dialect) -> Config {
    Config { model: "openai/gpt-oss-20b".to_owned(), reasoning_tokens: 4, ..instant(engine) }
}

fn failing(engine: Dialect, case: HarmonyCase) -> Config {
    Config { faults: vec![(InjectedFault::Harmony, 1.0)], harmony_cases: vec![case], ..gpt_oss(engine) }
}

fn token_ids(response: &RawResponse) -> Vec<u32> {
    let lists = response.all("/choices/0/token_ids");
    lists.into_iter().flat_map(|ids| serde_json::from_value::<Vec<u32>>(ids).unwrap()).collect()
}

fn decode(ids: &[u32]) -> String {
    tiktoken_rs::o200k_harmony_singleton().decode(ids).unwrap()
}

/// The response to one chat request of at most 40 tokens, and the lines that it added to the log.
fn chat_and_log(config: Config) -> (RawResponse, Vec<String>) {
    let file = NamedTempFile::new().unwrap();
    let simulator = start(Config { log: ServerLog::to(file.reopen().unwrap()), ..config });
    let response = simulator.post(CHAT, &chat(json!({"max_tokens": 40})));
    (response, fs::read_to_string(file.path()).unwrap().lines().map(str::to_owned).collect())
}

/// What an engine made of a reply.
#[derive(Debug, Default, PartialEq)]
struct ParsedReply {
    reasoning: String,
    answer: String,
    error: Value,
}

fn parse(engine: Dialect, ids: &[u32]) -> ParsedReply {
    let mut parser = for_reply(&gpt_oss(engine), ReplyFormat::Harmony, 1);
    let mut reply = ParsedReply::default();
    for &id in ids {
        let token = Token { id, text: decode(&[id]).into() };
        match parser.read(&token) {
            Some(OutputChannel::Reasoning) => reply.reasoning.push_str(&token.text),
            Some(OutputChannel::Answer) => reply.answer.push_str(&token.text),
            Some(OutputChannel::CallStart | OutputChannel::Arguments) | None => {}
        }
    }
    match parser.finish() {
        Ok(text) => reply.answer.push_str(&text),
        Err(error) => reply.error = error.nested_body(engine)["error"].clone(),
    }
    reply
}

#[test]
fn the_real_models_tokens_give_each_real_servers_text_and_error() {
    let names = "valid bad_channel bad_header bad_role eos_in_header no_header zero_after_end zero_from_start \
        zero_in_reasoning zero_once limit_in_first_header limit_in_reasoning limit_in_second_header";
    for name in names.split(' ') {
        let ids = token_ids(&RawResponse::captured(&format!("vllm-harmony-ids/chat_{name}")));
        for (engine, folder) in [(Vllm, "vllm"), (LlamaServer, "llama-server"), (Ollama, "ollama")] {
            let real = RawResponse::captured(&format!("{folder}-harmony/chat_{name}"));
            let expected = ParsedReply {
                reasoning: real.delta_text("reasoning") + &real.delta_text("reasoning_content"),
                answer: real.delta_text("content"),
                error: real.last("/error"),
            };
            assert_eq!(parse(engine, &ids), expected, "{folder} {name}");
        }
    }
}

#[test]
fn a_healthy_replys_ids_spell_its_text_in_harmony_and_number_its_usage() {
    let speculative = Config { speculation: speculating(Vllm).speculation, ..gpt_oss(Vllm) };
    let coarse = Config { stream_interval: 20, ..gpt_oss(Vllm) };
    for config in [gpt_oss(Vllm), speculative, coarse] {
        for prompt in ["Hello there", "What is 12 + 7?"] {
            let body =
                chat(json!({"messages": [{"role": "user", "content": prompt}], "return_token_ids": true}));
            let response = start(config.clone()).post(CHAT, &body);
            let (reasoning, answer) = (response.delta_text("reasoning"), response.delta_text("content"));
            let expected = format!(
                "<|channel|>analysis<|message|>{reasoning}<|end|>\
                 <|start|>assistant<|channel|>final<|message|>{answer}<|return|>"
            );
            let ids = token_ids(&response);
            assert_eq!(decode(&ids), expected);
            assert_eq!(word_count(&answer), 12);
            assert_eq!(response.last("/usage/completion_tokens"), ids.len());
            let prompt_ids = response.last("/prompt_token_ids");
            assert_eq!(response.last("/usage/prompt_tokens"), prompt_ids.as_array().unwrap().len());
        }
    }
}

#[test]
fn a_header_takes_its_steps_before_the_first_text() {
    let simulator = start(Config { step_ms: 5.0, ..gpt_oss(Vllm) });
    simulator.post(CHAT, &chat(json!({"max_tokens": 4})));
    let record = &simulator.truth()["requests"][0];
    assert!(integer(record, "first_token_us") - integer(record, "arrival_us") >= 14_999);
}

#[test]
fn the_truth_names_the_error_that_the_harmony_library_raised_on_the_real_reply() {
    let verdicts: Value = serde_json::from_str(&capture_text("vllm-harmony/library_errors.json")).unwrap();
    for (case, keyword, kind, wording) in [
        (HarmonyCase::ZeroFromStart, "ZERO", "eos_in_header", "Unexpected EOS"),
        (HarmonyCase::ZeroAfterEnd, "GAP", "unexpected_token", "Unexpected token"),
        (HarmonyCase::ZeroOnce, "EXTRA", "unexpected_token", "Unexpected token"),
        (HarmonyCase::BadRole, "ROLE", "unknown_role", "Unknown role"),
        (HarmonyCase::BadHeader, "HEADER", "header_leftover", "unexpected tokens remaining"),
        (HarmonyCase::EosInHeader, "CUT", "eos_in_header", "Unexpected EOS"),
        (HarmonyCase::NoHeader, "RAW", "eos_in_header", "Unexpected EOS"),
    ] {
        assert!(verdicts[keyword].as_str().unwrap().starts_with(wording), "{keyword}");
        // The lowest limit that gets the fault, although the reasoning alone would fill it.
        let simulator = start(Config { reasoning_tokens: 64, ..failing(Vllm, case) });
        simulator.post(CHAT, &chat(json!({"max_tokens": 16})));
        let truth = simulator.truth();
        assert_eq!(truth["harmony_errors"], json!({kind: 1}), "{case:?}");
        assert_eq!(truth["requests"][0]["harmony_error"], kind, "{case:?}");
    }
}

#[test]
fn a_reply_too_short_to_show_a_harmony_error_gets_none() {
    let simulator = start(failing(Vllm, HarmonyCase::BadHeader));
    simulator.post(CHAT, &chat(json!({"max_tokens": 15})));
    assert_eq!(simulator.truth()["faults"], json!({}));
    assert_eq!(simulator.truth()["harmony_errors"], json!({}));
}

#[test]
fn ignore_eos_is_an_error_only_once_the_reply_runs_past_its_end() {
    for (max_tokens, errors) in [(26, json!({})), (27, json!({"unexpected_token": 1}))] {
        let simulator = start(gpt_oss(Vllm));
        simulator.post(CHAT, &chat(json!({"max_tokens": max_tokens, "ignore_eos": true})));
        assert_eq!(simulator.truth()["harmony_errors"], errors);
    }
}

#[test]
fn vllm_logs_only_replies_that_end_in_a_header() {
    use HarmonyCase::{EosInHeader, NoHeader, ZeroFromStart};
    let real_line = capture_text("vllm-harmony/server.log");
    let message = |line: &str| line.trim_end().split_once(" [harmony.py").unwrap().1.to_owned();
    for &case in HarmonyCase::value_variants() {
        let (_, log) = chat_and_log(failing(Vllm, case));
        let is_logged = [ZeroFromStart, EosInHeader, NoHeader].contains(&case);
        let expected = if is_logged { vec![message(&real_line)] } else { Vec::new() };
        assert_eq!(log.iter().map(|line| message(line)).collect::<Vec<_>>(), expected, "{case:?}");
    }
}

#[test]
fn ollama_logs_the_text_that_it_skips_before_a_message() {
    let (_, log) = chat_and_log(failing(Ollama, HarmonyCase::ZeroOnce));
    assert_eq!(log.len(), 1);
    assert!(log[0].ends_with(r#"in the middle of the content" content=!<|start|>"#), "{log:?}");
}

#[test]
fn ollama_gives_up_on_token_0_from_any_model() {
    let faults = vec![(InjectedFault::Degenerate, 1.0)];
    let simulator = start(Config { faults, reply_tokens: Some(100), ..instant(Ollama) });
    let response = simulator.post(CHAT, &chat(json!({})));
    assert_eq!(response.delta_text("content"), "!".repeat(31));
    assert!(!response.ends_with_done());
    assert_eq!(simulator.truth()["failed"], 1);
}

#[test]
fn trtllm_logs_every_step_that_fails_and_ends_the_stream_normally() {
    let (response, log) = chat_and_log(failing(Trtllm, HarmonyCase::BadRole));
    // `<|message|>`, the answer's 12 words and `<|return|>`.
    assert_eq!(log.len(), 14);
    for line in log {
        assert!(
            line.ends_with("Streaming: Failed to process token batch of 1 tokens for request 1"),
            "{line}"
        );
    }
    assert_eq!(word_count(&response.delta_text("reasoning")), 4);
    assert_eq!(response.delta_text("content"), "");
    assert_eq!(response.all("/choices/0/finish_reason"), ["stop"]);
    assert!(response.ends_with_done());
}

#[test]
fn trtllm_drops_the_good_text_of_a_step_that_fails() {
    // After the first token, one batch holds the reasoning, `<|end|>` and the stray token 0.
    let (response, _) = chat_and_log(Config { stream_interval: 8, ..failing(Trtllm, HarmonyCase::ZeroOnce) });
    assert_eq!(response.delta_text("reasoning"), "");
    assert_eq!(word_count(&response.delta_text("content")), 12);
}

#[test]
fn trtllm_ends_a_third_message_with_stop_and_then_cancelled() {
    let (response, _) = chat_and_log(failing(Trtllm, HarmonyCase::ThirdMessage));
    let events = response.events();
    let [stop, first_usage, cancelled, second_usage] = &events[events.len() - 4..] else { unreachable!() };
    assert_eq!(stop["choices"][0]["finish_reason"], "stop");
    assert_eq!(first_usage["usage"]["completion_tokens"], 32);
    assert_eq!(cancelled["choices"][0]["finish_reason"], "cancelled");
    assert_eq!(second_usage["usage"], first_usage["usage"]);
    assert_eq!(word_count(&response.delta_text("reasoning")), 4);
    assert!(response.ends_with_done());
}

#[test]
fn sglang_streams_stray_text_and_drops_an_unknown_channel() {
    let answer = |case| chat_and_log(failing(Sglang, case)).0.delta_text("content");
    assert!(answer(HarmonyCase::ZeroOnce).starts_with("! "));
    assert_eq!(word_count(&answer(HarmonyCase::BadHeader)), 12);
    assert_eq!(answer(HarmonyCase::BadChannel), "");
}

#[test]
fn the_other_corrupt_replies_are_well_formed_harmony() {
    for (fault, prefix) in [
        (InjectedFault::LeakedTokens, "<|channel|> "),
        (InjectedFault::LeakedStripped, "assistantfinal "),
        (InjectedFault::SilentDrop, ""),
        (InjectedFault::Empty, ""),
    ] {
        let simulator = start(Config { faults: vec![(fault, 1.0)], ..gpt_oss(Vllm) });
        let response = simulator.post(CHAT, &chat(json!({"return_token_ids": true})));
        let text = response.delta_text("content");
        assert!(text.starts_with(prefix), "{fault:?}: {text}");
        assert_eq!(text.is_empty(), prefix.is_empty(), "{fault:?}: {text}");
        assert_eq!(parse(LlamaServer, &token_ids(&response)).error, Value::Null, "{fault:?}");
    }
}
