//! Sends the simulator the requests that real servers were sent, and holds its responses against theirs.
//!
//! Only what depends on the model, the clock or the build is masked: see [`masked`].

mod images;
mod pooling;
mod protocols;

use clap::ValueEnum;
use serde_json::{Value, json};

use super::Dialect::{self, LlamaServer, Ollama, Vllm};
use super::test_client::*;
use super::vocabulary::{self, FIRST_CONTROL_ID};
use super::{Config, HarmonyCase, InjectedFault};

const COMPARED_HEADERS: [&str; 4] = ["content-type", "server", "keep-alive", "vary"];

/// Replaces each run of ordinary text with `_`. Harmony's control tokens and token 0 stay.
fn masked_text(mut text: &str) -> String {
    let mut masked = String::new();
    while let Some(first) = text.chars().next() {
        let control_bytes = text.strip_prefix("<|").and_then(|rest| rest.find("|>")).map(|name| name + 4);
        let (piece, rest) = text.split_at(control_bytes.unwrap_or(first.len_utf8()));
        if control_bytes.is_some() || first == '!' {
            masked.push_str(piece);
        } else if !masked.ends_with('_') {
            masked.push('_');
        }
        text = rest;
    }
    masked
}

fn masked_message(message: &str) -> String {
    let quotes_reply = message.starts_with("Failed to parse input");
    let (wording, reply) = if quotes_reply { message.split_once(": ").unwrap() } else { (message, "") };
    wording.replace(|letter: char| letter.is_ascii_digit(), "") + &masked_text(reply)
}

fn masked_token_id(id: &Value) -> Value {
    use vocabulary::{ANALYSIS, ASSISTANT, FINAL, UNKNOWN_CHANNEL, UNKNOWN_ROLE, ZERO};
    let id = id.as_u64().unwrap() as u32;
    let kept = [ZERO, ASSISTANT, ANALYSIS, FINAL, UNKNOWN_ROLE, UNKNOWN_CHANNEL].map(|token| token.id);
    if id >= FIRST_CONTROL_ID || kept.contains(&id) { json!(id) } else { json!("word") }
}

/// Every key, type, `null` and empty text stays, as do finish reasons and the counts of output tokens.
fn masked(key: &str, value: &Value) -> Value {
    match (key, value) {
        ("timings", Value::Object(timings)) => timings.keys().map(|key| (key.clone(), 0)).collect(),
        (_, Value::Object(fields)) => {
            fields.iter().map(|(key, value)| (key.clone(), masked(key, value))).collect()
        }
        ("token_ids", Value::Array(ids)) => ids.iter().map(masked_token_id).collect(),
        ("prompt_token_ids", Value::Array(ids)) => json!(ids[ids.len() - 3..]),
        (_, Value::Array(items)) => items.iter().map(|item| masked(key, item)).collect(),
        ("id", Value::String(id)) => json!(id.split('-').next()),
        ("system_fingerprint", Value::String(_)) => json!(""),
        ("message", Value::String(message)) => json!(masked_message(message)),
        ("content" | "reasoning" | "reasoning_content" | "text", Value::String(text)) => {
            json!(masked_text(text))
        }
        (
            "created"
            | "prompt_tokens"
            | "total_tokens"
            | "cached_tokens"
            | "created_cache_tokens"
            | "n_prompt_tokens",
            Value::Number(_),
        ) => json!(0),
        _ => value.clone(),
    }
}

/// The status, the headers, and then the body or each event.
fn shape(response: &RawResponse) -> Vec<Value> {
    // A JSON body's charset varies by route.
    let headers = COMPARED_HEADERS
        .map(|name| response.header(name).map(|value| value.replace("json; charset=utf-8", "json")));
    let mut parts = vec![json!(response.status), json!(headers)];
    if response.status != 200 {
        parts.push(masked("", &response.json()));
        return parts;
    }
    parts.extend(response.events().iter().map(|event| masked("", event)));
    parts.push(json!({"ends_with_done": response.ends_with_done()}));
    parts
}

fn replay(capture: &str, config: Config) -> RawResponse {
    let request = captured_request(capture);
    start(config).post(path_of(capture, &request), &request)
}

fn path_of(capture: &str, request: &Value) -> &'static str {
    if capture.contains("/responses_") {
        RESPONSES
    } else if capture.contains("/messages_") {
        MESSAGES
    } else if request["messages"].is_null() {
        COMPLETIONS
    } else {
        CHAT
    }
}

#[track_caller]
fn assert_same_shape(capture: &str, simulated: &[Value], real: &[Value]) {
    for (index, (simulated, real)) in simulated.iter().zip(real).enumerate() {
        assert!(simulated == real, "{capture}, part {index}:\nsimulated {simulated}\nreal      {real}");
    }
    assert_eq!(simulated.len(), real.len(), "{capture}");
}

#[track_caller]
fn assert_follows(capture: &str, config: Config) {
    assert_same_shape(capture, &shape(&replay(capture, config)), &shape(&RawResponse::captured(capture)));
}

/// As the servers of the plain captures ran. vLLM's did not report cached tokens.
fn smollm2(engine: Dialect) -> Config {
    let model = "smollm2".to_owned();
    Config { model, context: 1024, reply_tokens: None, cache_report: engine != Vllm, ..instant(engine) }
}

/// As the scripted model that the Harmony captures came from: 9 tokens of reasoning and an answer of 8.
fn scripted_gpt_oss(engine: Dialect) -> Config {
    Config {
        model: "gpt-oss-scripted".to_owned(),
        reasoning_tokens: 9,
        reply_tokens: Some(8),
        ..instant(engine)
    }
}

const HARMONY_CAPTURES: [(Dialect, &str); 4] = [
    (Vllm, "vllm-harmony"),
    (Vllm, "vllm-harmony-ids"),
    (LlamaServer, "llama-server-harmony"),
    (Ollama, "ollama-harmony"),
];

#[test]
fn replies_that_the_limit_ends_follow_the_captures() {
    for (engine, folder) in [(Vllm, "vllm"), (LlamaServer, "llama-server")] {
        for name in [
            "unknown_field",
            "chat_stream_no_usage",
            "chat_stream_continuous_usage",
            "completions_stream_text",
            "completions_stream_token_ids",
            "context_overflow_by_output",
        ] {
            assert_follows(&format!("{folder}/{name}"), smollm2(engine));
        }
    }
    assert_follows("ollama/chat_cache_warm", smollm2(Ollama));
}

#[test]
fn replies_that_end_by_themselves_follow_the_captures_but_bill_no_end_of_text_token() {
    for (engine, capture, words) in
        [(Vllm, "vllm/chat_stream", 7), (LlamaServer, "llama-server/chat_stream_eos", 7)]
    {
        let mut real = shape(&RawResponse::captured(capture));
        let billed = real.iter_mut().find_map(|part| part.pointer_mut("/usage/completion_tokens")).unwrap();
        assert_eq!(*billed, words + 1, "{capture}");
        *billed = json!(words);
        let simulated = replay(capture, Config { reply_tokens: Some(words), ..smollm2(engine) });
        assert_same_shape(capture, &shape(&simulated), &real);
    }
}

#[test]
fn refusals_follow_the_captures() {
    for (engine, folder) in [(Vllm, "vllm"), (LlamaServer, "llama-server")] {
        // llama-server does not refuse another model.
        for name in
            ["error_context_overflow_chat", "error_context_overflow_completions", "error_unknown_model"]
        {
            assert_follows(&format!("{folder}/{name}"), smollm2(engine));
        }
    }
}

#[test]
fn unknown_routes_follow_the_captures() {
    for (engine, capture, path) in
        [(Vllm, "vllm/props", "/props"), (LlamaServer, "llama-server/version", "/version")]
    {
        let simulated = start(smollm2(engine)).get(path);
        assert_same_shape(capture, &shape(&simulated), &shape(&RawResponse::captured(capture)));
    }
}

#[test]
fn an_error_inside_a_stream_ends_it_as_in_the_captures() {
    // The errors differ from the simulator's, so only their keys are compared.
    let ending = |response: &RawResponse| {
        let mut last = masked("", &response.events().pop().unwrap());
        if let Some(error) = last.get_mut("error") {
            error.as_object_mut().unwrap().values_mut().for_each(|value| *value = Value::Null);
        }
        (response.status, last, response.ends_with_done())
    };
    for (capture, config) in [
        ("vllm-tools/chat_json_schema_invalid", smollm2(Vllm)),
        ("llama-server/error_random_ids_http200", smollm2(LlamaServer)),
        ("ollama-harmony/chat_tool_call_bad_json", scripted_gpt_oss(Ollama)),
    ] {
        let simulated = replay(capture, Config { faults: vec![(InjectedFault::StreamError, 1.0)], ..config });
        assert_eq!(ending(&simulated), ending(&RawResponse::captured(capture)), "{capture}");
    }
}

#[test]
fn healthy_harmony_replies_follow_the_captures_wherever_they_end() {
    for (engine, folder) in HARMONY_CAPTURES {
        for name in
            ["valid", "limit_in_first_header", "limit_in_reasoning", "limit_in_second_header", "ignore_eos"]
        {
            assert_follows(&format!("{folder}/chat_{name}"), scripted_gpt_oss(engine));
        }
    }
    for limit in [1, 3, 4, 12, 13, 14, 15, 18, 19, 26, 27] {
        assert_follows(&format!("vllm-harmony-ids/chat_limit_{limit:02}"), scripted_gpt_oss(Vllm));
    }
}

#[test]
fn continuous_usage_on_harmony_follows_the_captures() {
    for name in ["chat_continuous_usage", "chat_continuous_usage_no_ids"] {
        assert_follows(&format!("vllm-harmony-ids/{name}"), scripted_gpt_oss(Vllm));
    }
}

#[test]
fn each_harmony_case_follows_the_captures() {
    // The scripted model has no reply with a third message.
    let cases = HarmonyCase::value_variants().iter().filter(|&&case| case != HarmonyCase::ThirdMessage);
    for &case in cases {
        let name = case.to_possible_value().unwrap().get_name().to_owned();
        for (engine, folder) in HARMONY_CAPTURES {
            let faults = vec![(InjectedFault::Harmony, 1.0)];
            let config = Config { faults, harmony_cases: vec![case], ..scripted_gpt_oss(engine) };
            assert_follows(&format!("{folder}/chat_{name}"), config);
        }
    }
}

#[test]
fn token_0_in_the_reasoning_follows_the_captures() {
    for (engine, folder) in HARMONY_CAPTURES {
        let config = Config { faults: vec![(InjectedFault::Degenerate, 1.0)], ..scripted_gpt_oss(engine) };
        assert_follows(&format!("{folder}/chat_zero_in_reasoning"), config);
    }
}
