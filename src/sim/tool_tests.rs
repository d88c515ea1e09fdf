//! Tool calls and JSON replies on chat, from the request to the stream.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Dialect::{self, LlamaServer, Openai, Vllm};
use super::test_client::*;
use super::{Config, InjectedFault};

const MODELS: [&str; 2] = ["sim", "gpt-oss-20b"];

fn reasoning(engine: Dialect, model: &str) -> Config {
    Config { model: model.to_owned(), reasoning_tokens: 4, ..instant(engine) }
}

fn city_schema() -> Value {
    json!({"type": "object", "properties": {"city": {"enum": ["Zürich"]}}, "required": ["city"]})
}

/// A request with two tools, whose prompt differs with `number`.
fn with_tools(number: u32, extra: Value) -> Value {
    let tool = |name| json!({"type": "function", "function": {"name": name, "parameters": city_schema()}});
    let mut body = chat(extra);
    body["tools"] = json!([tool("get_weather"), tool("get_time")]);
    body["messages"][0]["content"] = json!(format!("Question {number}"));
    body
}

fn with_schema(schema: Value) -> Value {
    chat(json!({"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}}))
}

#[derive(Debug, Default)]
struct Call {
    id: String,
    name: String,
    arguments: String,
}

fn calls(response: &RawResponse) -> Vec<Call> {
    let mut calls = Vec::<Call>::new();
    for delta in response.all("/choices/0/delta/tool_calls").iter().flat_map(|list| list.as_array().unwrap())
    {
        let index = integer(delta, "index") as usize;
        calls.resize_with(calls.len().max(index + 1), Call::default);
        let text = |pointer| delta.pointer(pointer).and_then(Value::as_str).unwrap_or("");
        calls[index].id += text("/id");
        calls[index].name += text("/function/name");
        calls[index].arguments += text("/function/arguments");
    }
    calls
}

fn parsed(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok()
}

#[test]
fn every_engine_streams_calls_and_json_that_fit_however_tokens_are_grouped() {
    let expected = Some(json!({"city": "Zürich"}));
    for engine in generating_dialects() {
        for (model, stream_interval) in [("sim", 1), ("sim", 50), ("gpt-oss-20b", 1), ("gpt-oss-20b", 50)] {
            let simulator = start(Config { stream_interval, ..reasoning(engine, model) });
            for number in 0..8 {
                let response = simulator.post(CHAT, &with_tools(number, json!({"tool_choice": "required"})));
                assert_eq!(response.all("/choices/0/finish_reason"), ["tool_calls"], "{engine:?} {model}");
                assert_eq!(response.delta_text("content"), "");
                let calls = calls(&response);
                assert!(!calls.is_empty(), "{engine:?} {model}");
                assert!(calls.iter().all(|call| parsed(&call.arguments) == expected), "{calls:?}");
            }
            let response = simulator.post(CHAT, &with_schema(city_schema()));
            assert_eq!(parsed(&response.delta_text("content")), expected, "{engine:?} {model}");
        }
    }
}

#[test]
fn the_tool_choice_decides_how_many_calls_there_are() {
    let replies = |engine, extra: Value| {
        let simulator = start(instant(engine));
        (0..100)
            .map(|number| calls(&simulator.post(CHAT, &with_tools(number, extra.clone()))))
            .collect::<Vec<_>>()
    };
    let count = |replies: &[Vec<Call>], calls| replies.iter().filter(|reply| reply.len() == calls).count();

    let auto = replies(Vllm, json!({}));
    assert!((10..30).contains(&count(&auto, 0)));
    assert!((6..28).contains(&count(&auto, 2)));
    let ids: HashSet<_> = auto.iter().flatten().map(|call| &call.id).collect();
    assert_eq!(ids.len(), auto.iter().flatten().count());

    assert_eq!(count(&replies(Vllm, json!({"tool_choice": "none"})), 0), 100);
    assert_eq!(
        count(&replies(Vllm, json!({"tool_choice": "required", "parallel_tool_calls": false})), 1),
        100
    );

    let named = json!({"tool_choice": {"type": "function", "function": {"name": "get_time"}}});
    assert!(replies(Vllm, named.clone()).iter().all(|reply| reply.len() == 1 && reply[0].name == "get_time"));
    assert_eq!(count(&replies(LlamaServer, named), 0), count(&auto, 0));
}

#[test]
fn a_harmony_call_has_gpt_osss_ids() {
    let choice = json!({"type": "function", "function": {"name": "get_time"}});
    let request = with_tools(0, json!({"tool_choice": choice, "return_token_ids": true}));
    let response = start(reasoning(Vllm, MODELS[1])).post(CHAT, &request);
    let lists = response.all("/choices/0/token_ids").into_iter();
    let ids: Vec<u32> = lists.flat_map(|ids| serde_json::from_value::<Vec<u32>>(ids).unwrap()).collect();
    let expected = format!(
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>commentary to=functions.get_time \
         <|constrain|>json<|message|>{}<|call|>",
        response.delta_text("reasoning"),
        calls(&response)[0].arguments
    );
    assert_eq!(tiktoken_rs::o200k_harmony_singleton().decode(&ids).unwrap(), expected);
    assert_eq!(response.last("/usage/completion_tokens"), ids.len());
}

fn failing(fault: InjectedFault, model: &str) -> Config {
    Config { faults: vec![(fault, 1.0)], ..reasoning(Vllm, model) }
}

#[test]
fn each_fault_spoils_its_own_part_and_ends_normally() {
    let wrong = Some(json!({"city": "wrong"}));
    let named = with_tools(0, json!({"tool_choice": {"type": "function", "function": {"name": "get_time"}}}));
    for model in MODELS {
        let reply = |fault, request: &Value, reason| {
            let simulator = start(failing(fault, model));
            let response = simulator.post(CHAT, request);
            assert_eq!(response.all("/choices/0/finish_reason"), [reason], "{fault:?}");
            assert_eq!(simulator.truth()["requests"][0]["fault"], json!(fault));
            response
        };
        let json = |fault| parsed(&reply(fault, &with_schema(city_schema()), "stop").delta_text("content"));
        assert_eq!(json(InjectedFault::BadJson), None);
        assert_eq!(json(InjectedFault::SchemaMismatch), wrong);

        let call = |fault| calls(&reply(fault, &named, "tool_calls")).remove(0);
        assert_eq!(call(InjectedFault::UnknownTool).name, "get_time_v2");
        assert_eq!(parsed(&call(InjectedFault::BadToolJson).arguments), None);
        assert_eq!(parsed(&call(InjectedFault::BadToolArguments).arguments), wrong);
        assert_eq!(
            word_count(&reply(InjectedFault::MissingToolCall, &named, "stop").delta_text("content")),
            12
        );
    }
}

#[test]
fn a_fault_that_could_not_show_is_not_counted() {
    for (fault, request) in [
        (InjectedFault::BadJson, chat(json!({}))),
        (InjectedFault::BadJson, with_tools(0, json!({"tool_choice": "required"}))),
        (InjectedFault::SchemaMismatch, with_schema(json!({}))),
        (InjectedFault::SchemaMismatch, chat(json!({"response_format": {"type": "json_object"}}))),
        (InjectedFault::BadToolJson, with_tools(0, json!({"tool_choice": "required", "max_tokens": 8}))),
        (InjectedFault::MissingToolCall, with_tools(0, json!({}))),
    ] {
        let simulator = start(Config { tool_call_share: 1.0, ..failing(fault, "sim") });
        assert!(simulator.post(CHAT, &request).ends_with_done());
        assert_eq!(simulator.truth()["faults"], json!({}), "{request}");
    }
}

#[test]
fn json_and_calls_each_get_the_whole_share_of_their_fault() {
    let faults = Config::preset("corrupt-json").unwrap().faults;
    let simulator = start(Config { faults, ..instant(Vllm) });
    for number in 0..100 {
        simulator.post(CHAT, &with_schema(city_schema()));
        simulator.post(CHAT, &with_tools(number, json!({"tool_choice": "required"})));
    }
    for name in ["bad_json", "bad_tool_json"] {
        assert!((62..88).contains(&integer(&simulator.truth()["faults"], name)), "{name}");
    }
}

fn call_message(id: &str) -> Value {
    let call = json!({"id": id, "type": "function", "function": {"name": "get_time", "arguments": "{}"}});
    json!({"role": "assistant", "content": null, "reasoning": "Let me see", "tool_calls": [call]})
}

fn result_message(id: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": "It is noon"})
}

#[test]
fn a_growing_session_hits_the_cache_for_all_its_previous_prompt() {
    let simulator = start(instant(Vllm));
    let mut request = with_tools(0, json!({}));
    let mut previous_tokens = 0;
    for turn in 0..20 {
        let usage = simulator.post(CHAT, &request).last("/usage");
        assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], previous_tokens / 16 * 16);
        assert!(integer(&usage, "prompt_tokens") > previous_tokens + 30);
        previous_tokens = integer(&usage, "prompt_tokens");
        let id = turn.to_string();
        request["messages"].as_array_mut().unwrap().extend([call_message(&id), result_message(&id)]);
    }
}

#[test]
fn results_and_calls_must_match() {
    for (engine, history, status) in [
        (Vllm, vec![call_message("a"), result_message("b")], 400),
        (Vllm, vec![result_message("a"), call_message("a")], 400),
        (Vllm, vec![call_message("a")], 200),
        (Openai, vec![call_message("a")], 400),
        (Openai, vec![call_message("a"), result_message("a")], 200),
    ] {
        let response = start(instant(engine)).post(CHAT, &chat(json!({"messages": history})));
        assert_eq!(response.status, status, "{engine:?} {history:?}");
    }
}
