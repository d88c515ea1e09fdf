use std::io::Read;

use clap::ValueEnum;
use serde_json::{Value, json};

use crate::sim::Dialect::{Generic, LlamaServer, Ollama, Openai, Sglang, Trtllm, Vllm};
use crate::sim::test_client::*;
use crate::sim::{Config, InjectedFault};

fn hello(path: &str) -> Value {
    let turns = json!([{"role": "user", "content": "Hello there"}]);
    match path {
        RESPONSES => json!({"stream": true, "input": turns}),
        _ => json!({"stream": true, "messages": turns, "max_tokens": 100}),
    }
}

/// One conversation with every kind of turn, for chat, Responses and Messages.
fn session() -> [(&'static str, Value); 3] {
    let schema = json!({"properties": {"city": {"type": "string"}}, "required": ["city"]});
    let function = json!({"name": "look", "description": "Looks", "parameters": schema});
    let question = json!({"role": "user", "content": "Where?"});
    let chat = json!({
        "stream": true, "tool_choice": "required", "reasoning_effort": "low",
        "tools": [{"type": "function", "function": function}],
        "messages": [
            {"role": "system", "content": "Be brief"},
            question,
            {"role": "assistant", "content": null, "reasoning_content": "Let me see", "tool_calls": [
                {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{\"city\": \"Rome\"}"}},
            ]},
            {"role": "tool", "tool_call_id": "a", "content": "Sunny"},
        ],
    });
    let responses = json!({
        "stream": true, "tool_choice": "required", "reasoning": {"effort": "low"}, "instructions": "Be brief",
        "tools": [super::joined(function, json!({"type": "function"}))],
        "input": [
            question,
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Let me see"}]},
            {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{\"city\":\"Rome\"}"},
            {"type": "function_call_output", "call_id": "a", "output": "Sunny"},
        ],
    });
    let messages = json!({
        "stream": true, "tool_choice": {"type": "any"}, "output_config": {"effort": "low"}, "system": "Be brief",
        "max_tokens": 500, "tools": [{"name": "look", "description": "Looks", "input_schema": schema}],
        "messages": [
            question,
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Let me see", "signature": ""},
                {"type": "tool_use", "id": "a", "name": "look", "input": {"city": "Rome"}},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Sunny"}]},
        ],
    });
    [(CHAT, chat), (RESPONSES, responses), (MESSAGES, messages)]
}

fn text_at(response: &RawResponse, pointer: &str) -> String {
    response.all(pointer).iter().filter_map(Value::as_str).collect()
}

fn deltas(response: &RawResponse, name: &str) -> String {
    response
        .events()
        .iter()
        .filter(|event| event["type"] == name)
        .filter_map(|event| event["delta"].as_str())
        .collect()
}

#[test]
fn one_conversation_is_one_prompt_and_one_reply_on_every_protocol() {
    for engine in [Vllm, LlamaServer, Sglang, Ollama, Generic] {
        for model in ["sim", "gpt-oss-20b"] {
            let simulator = start(Config { model: model.to_owned(), reasoning_tokens: 4, ..instant(engine) });
            let [_, responses, messages] = session().map(|(path, body)| simulator.post(path, &body));
            let truth = simulator.truth();
            let chat = &truth["requests"][0];
            let prompt_tokens = integer(chat, "prompt_tokens");
            for record in [&truth["requests"][1], &truth["requests"][2]] {
                assert_eq!(record["prompt_tokens"], prompt_tokens, "{engine:?}");
                assert_eq!(record["cached_tokens"], (prompt_tokens - 1) / 16 * 16, "{engine:?}");
                assert_eq!(record["output_tokens"], chat["output_tokens"], "{engine:?}");
                assert_eq!(record["reasoning_effort"], "low");
            }
            let arguments = deltas(&responses, "response.function_call_arguments.delta");
            assert!(arguments.starts_with(r#"{"city":""#), "{engine:?}: {arguments}");
            assert_eq!(text_at(&messages, "/delta/partial_json"), arguments);
            assert_eq!(word_count(&deltas(&responses, "response.reasoning_text.delta")), 4);
            assert_eq!(word_count(&text_at(&messages, "/delta/thinking")), 4);

            assert_eq!(responses.last("/response/usage/input_tokens"), prompt_tokens);
            let usage = super::joined(messages.last("/message/usage"), messages.last("/usage"));
            let billed: u64 = usage.as_object().unwrap().values().filter_map(Value::as_u64).sum();
            assert_eq!(billed, prompt_tokens + integer(chat, "output_tokens"), "{engine:?}: {usage}");
        }
    }
}

#[test]
fn a_response_is_announced_before_prefill_on_vllm() {
    let simulator = start(Config { prefill_ms: 1e6, ..instant(Vllm) });
    let mut socket = simulator.send(RESPONSES, &hello(RESPONSES));
    let mut received = Vec::new();
    while !String::from_utf8_lossy(&received).contains("response.in_progress") {
        let mut buffer = [0; 4096];
        let length = socket.read(&mut buffer).unwrap();
        assert_ne!(length, 0);
        received.extend(&buffer[..length]);
    }
    assert_eq!(simulator.truth()["prompt_tokens"], 0);
}

#[test]
fn an_error_inside_a_stream_follows_the_dialect() {
    for (engine, path, last_event, pointer) in [
        (Vllm, RESPONSES, "response.output_text.delta", "/delta"),
        (Ollama, RESPONSES, "response.output_text.delta", "/delta"),
        (Sglang, RESPONSES, "response.failed", "/response/error/message"),
        (Trtllm, RESPONSES, "error", "/message"),
        (Vllm, MESSAGES, "error", "/error/message"),
    ] {
        let config = Config { faults: vec![(InjectedFault::StreamError, 1.0)], ..instant(engine) };
        let response = start(config).post(path, &hello(path));
        let last = response.events().pop().unwrap();
        assert_eq!(last["type"], last_event, "{engine:?}");
        assert!(last.pointer(pointer).is_some(), "{engine:?}: {last}");
        assert_eq!(response.is_complete, (engine, path) != (Vllm, RESPONSES), "{engine:?}");
    }
}

#[test]
fn every_fault_has_the_outcome_that_it_has_on_chat() {
    let faults = InjectedFault::value_variants().iter();
    for &fault in faults.filter(|fault| ![InjectedFault::Timeout, InjectedFault::Stalled].contains(fault)) {
        for engine in [Vllm, LlamaServer, Ollama] {
            let simulator = start(Config { faults: vec![(fault, 1.0)], ..instant(engine) });
            for (path, body) in session() {
                simulator.post(path, &body);
            }
            let truth = simulator.truth();
            let [chat, responses, messages] =
                [0, 1, 2].map(|index| ["fault", "outcome"].map(|key| &truth["requests"][index][key]));
            assert_eq!([responses, messages], [chat, chat], "{engine:?} {fault:?}");
        }
    }
}

#[test]
fn openai_streams_reasoning_only_as_a_summary_and_names_an_incomplete_response() {
    let simulator = start(Config { reasoning_tokens: 4, ..instant(Openai) });
    for (reasoning, words) in [(json!({}), 0), (json!({"summary": "auto"}), 4)] {
        let request =
            super::joined(hello(RESPONSES), json!({"reasoning": reasoning, "max_output_tokens": 6}));
        let response = simulator.post(RESPONSES, &request);
        assert_eq!(word_count(&deltas(&response, "response.reasoning_summary_text.delta")), words);
        assert_eq!(response.last("/type"), "response.incomplete");
        assert_eq!(response.last("/response/usage/output_tokens_details/reasoning_tokens"), 4);
    }
}

#[test]
fn only_some_engines_have_messages() {
    for engine in generating_dialects() {
        let simulator = start(instant(engine));
        assert_eq!(simulator.post(RESPONSES, &hello(RESPONSES)).last("/type"), "response.completed");
        let status = if [Trtllm, Openai].contains(&engine) { 404 } else { 200 };
        assert_eq!(simulator.post(MESSAGES, &hello(MESSAGES)).status, status, "{engine:?}");
    }
}

#[test]
fn only_messages_takes_the_key_as_x_api_key() {
    let simulator = start(Config { api_key: Some("right".to_owned()), ..instant(Vllm) });
    for (path, key, status) in [(MESSAGES, "right", 200), (MESSAGES, "wrong", 401), (RESPONSES, "right", 401)]
    {
        let headers = format!("{CONNECTION_CLOSE}x-api-key: {key}\r\n");
        let socket = simulator.send_raw("POST", path, &headers, &hello(path).to_string());
        assert_eq!(RawResponse::read(socket).status, status, "{path} {key}");
    }
}
