//! Tool calls, schemas, Responses and Messages. The real models chose other texts than the simulator does, so only
//! the outlines are compared: see [`outline`].

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::*;
use crate::sim::reply::{Outline, PlannedReply};
use crate::sim::request::{GenerationEndpoint, GenerationRequest};

const TOOL_CAPTURES: [(Dialect, &str); 2] = [(Vllm, "vllm-tools"), (LlamaServer, "llama-server-tools")];
const ITEM_PROTOCOLS: [&str; 2] = ["responses", "messages"];

/// Keeps every key, every `null`, and the words that tell what an event is and how a reply ended.
fn skeleton(key: &str, value: &Value) -> Value {
    match (key, value) {
        ("type" | "status" | "reason" | "finish_reason" | "stop_reason" | "role" | "object" | "index", _) => {
            value.clone()
        }
        // They echo the request, or depend on the clock.
        ("tools" | "tool_choice" | "prompt_token_ids" | "timings", _) => json!("any"),
        ("response", Value::Object(fields)) => {
            let kept = fields.iter().filter(|(key, _)| *key != "text");
            kept.map(|(key, value)| (key.clone(), skeleton(key, value))).collect()
        }
        // With gpt-oss, vLLM's items differ in stray fields and in their status from one event to the next.
        ("item" | "output", Value::Object(fields)) => {
            let is_stray = |name: &str| {
                ["output_index", "sequence_number"].contains(&name) || (key, name) == ("output", "status")
            };
            let kept = fields.iter().filter(|(key, _)| !is_stray(key));
            kept.map(|(key, value)| (key.clone(), skeleton(key, value))).collect()
        }
        (_, Value::Object(fields)) => {
            fields.iter().map(|(key, value)| (key.clone(), skeleton(key, value))).collect()
        }
        (_, Value::Array(items)) => items.iter().map(|item| skeleton(key, item)).collect(),
        (_, Value::String(text)) => json!(if text.is_empty() { "" } else { "text" }),
        (_, Value::Number(_)) => json!(0),
        (_, Value::Null | Value::Bool(_)) => value.clone(),
    }
}

/// The status, and then the body or the events, of which each run of like ones counts as one.
fn outline(response: &RawResponse) -> Vec<Value> {
    if response.status != 200 {
        return vec![json!(response.status), masked("", &response.json())];
    }
    let mut names: Vec<_> = response.body.lines().filter(|line| line.starts_with("event: ")).collect();
    names.dedup();
    let mut parts = vec![json!(response.header("content-type"))];
    parts.extend(response.events().iter().map(|event| skeleton("", event)));
    parts.dedup();
    parts.push(json!({"names": names, "ends_with_done": response.ends_with_done()}));
    parts
}

#[track_caller]
fn assert_same_outline(capture: &str, config: Config) {
    assert_same_shape(capture, &outline(&replay(capture, config)), &outline(&RawResponse::captured(capture)));
}

/// With the first seed that gives the captured request this many calls.
fn calling(calls: usize, capture: &str, config: Config) -> Config {
    let body = captured_request(capture);
    let endpoint = GenerationEndpoint::at(config.engine, path_of(capture, &body)).unwrap();
    let mut configs = (0..100).map(|seed| Config { seed, tool_call_share: 1.0, ..config.clone() });
    let has_the_calls = |config: &Config| {
        let request = GenerationRequest::parse(config, endpoint, body.to_string().as_bytes()).unwrap();
        let outline = Outline::new(config, &request);
        let reply = PlannedReply::new(config, &request, outline, None, &mut ChaCha8Rng::seed_from_u64(0));
        reply.unwrap().tool_names.len() == calls
    };
    configs.find(has_the_calls).expect(capture)
}

fn with_tools(engine: Dialect) -> Config {
    Config { cache_report: true, reply_tokens: Some(8), ..smollm2(engine) }
}

#[test]
fn tool_calls_follow_the_captures() {
    for (engine, folder) in TOOL_CAPTURES {
        for (name, calls) in [
            ("chat_tool_auto", 1),
            ("chat_tool_parallel_auto", 2),
            ("responses_tool_auto", 1),
            ("responses_tool_forced", 1),
            ("messages_tool_auto", 1),
            ("messages_tool_forced", 1),
        ] {
            let capture = format!("{folder}/{name}");
            assert_same_outline(&capture, calling(calls, &capture, with_tools(engine)));
        }
    }
    assert_same_outline("vllm-tools/chat_tool_ignore_eos", with_tools(Vllm));
}

#[test]
fn a_call_that_the_limit_cuts_follows_the_captures() {
    for (engine, folder) in TOOL_CAPTURES {
        let capture = format!("{folder}/chat_tool_cut_by_limit");
        let mut request = captured_request(&capture);
        // The real model spent 17 tokens before its arguments, and the simulated one spends 2.
        request["max_tokens"] = json!(5);
        let simulated = start(with_tools(engine)).post(CHAT, &request);
        assert_same_shape(&capture, &outline(&simulated), &outline(&RawResponse::captured(&capture)));
    }
}

#[test]
fn harmony_calls_follow_the_captures() {
    for (engine, folder) in HARMONY_CAPTURES {
        let has_items = ["vllm-harmony", "llama-server-harmony"].contains(&folder);
        for protocol in ["chat"].into_iter().chain(ITEM_PROTOCOLS.into_iter().filter(|_| has_items)) {
            let capture = format!("{folder}/{protocol}_tool_call");
            // Less reasoning leaves room for the name and the arguments, which take a token for each letter here.
            let config = Config { reasoning_tokens: 2, ..scripted_gpt_oss(engine) };
            assert_same_outline(&capture, calling(1, &capture, config));
        }
    }
}

#[test]
fn schemas_follow_the_captures() {
    for (engine, folder) in TOOL_CAPTURES {
        for name in ["", "_cut_by_limit", "_ignore_eos", "_invalid"] {
            assert_same_outline(&format!("{folder}/chat_json_schema{name}"), with_tools(engine));
        }
        for protocol in ITEM_PROTOCOLS {
            let response = replay(&format!("{folder}/{protocol}_json_schema"), with_tools(engine));
            assert_eq!(response.body.contains(r#":"{""#), engine == Vllm);
        }
    }
    // Under Ollama's grammar, the scripted model wrote spaces up to the limit.
    for (engine, folder) in HARMONY_CAPTURES.into_iter().filter(|&(engine, _)| engine != Ollama) {
        assert_same_outline(&format!("{folder}/chat_json_schema"), scripted_gpt_oss(engine));
    }
    assert_same_outline("ollama/chat_json_schema", with_tools(Ollama));
}

#[test]
fn text_on_responses_and_messages_follows_the_captures() {
    for (engine, folder) in TOOL_CAPTURES.into_iter().chain([(Ollama, "ollama")]) {
        for protocol in ITEM_PROTOCOLS {
            for name in ["text", "token_limit", "ignore_eos", "cache_warm"] {
                assert_same_outline(&format!("{folder}/{protocol}_{name}"), with_tools(engine));
            }
        }
    }
}

#[test]
fn the_cache_switches_work_where_they_did_in_the_captures() {
    let has_hit = |response: &RawResponse| {
        [
            "/response/usage/input_tokens_details/cached_tokens",
            "/usage/cache_read_input_tokens",
            "/message/usage/cache_read_input_tokens",
        ]
        .iter()
        .any(|pointer| response.last(pointer).as_u64() > Some(0))
    };
    for (engine, folder) in TOOL_CAPTURES {
        for protocol in ITEM_PROTOCOLS {
            let simulator = start(with_tools(engine));
            let send = |capture: &str| {
                let request = captured_request(capture);
                simulator.post(path_of(capture, &request), &request)
            };
            send(&format!("{folder}/{protocol}_cache_warm"));
            for name in ["warm", "salt", "prompt_false"] {
                let capture = format!("{folder}/{protocol}_cache_{name}");
                assert_eq!(has_hit(&send(&capture)), has_hit(&RawResponse::captured(&capture)), "{capture}");
            }
        }
    }
}

#[test]
fn harmony_on_responses_and_messages_follows_the_captures() {
    for (engine, folder) in [(Vllm, "vllm-harmony"), (LlamaServer, "llama-server-harmony")] {
        for protocol in ITEM_PROTOCOLS {
            assert_same_outline(&format!("{folder}/{protocol}_valid"), scripted_gpt_oss(engine));
            for name in ["bad_role", "eos_in_header", "zero_after_end"] {
                let harmony_cases = vec![HarmonyCase::from_str(name, false).unwrap()];
                let faults = vec![(InjectedFault::Harmony, 1.0)];
                let config = Config { faults, harmony_cases, ..scripted_gpt_oss(engine) };
                assert_same_outline(&format!("{folder}/{protocol}_{name}"), config);
            }
        }
    }
}

#[test]
fn refusals_on_responses_and_messages_follow_the_captures() {
    for (engine, folder) in TOOL_CAPTURES {
        for name in ["responses_error_context", "responses_error_previous_id", "messages_error_context"] {
            assert_same_outline(&format!("{folder}/{name}"), with_tools(engine));
        }
    }
    for protocol in ITEM_PROTOCOLS {
        assert_same_outline(
            &format!("llama-server-tools/{protocol}_error_bad_request"),
            with_tools(LlamaServer),
        );
        // The simulator does not copy the wording of Python's validation errors.
        let capture = format!("vllm-tools/{protocol}_error_bad_request");
        let gist = |response: RawResponse| (response.status, response.json()["error"]["code"].clone());
        assert_eq!(gist(replay(&capture, with_tools(Vllm))), gist(RawResponse::captured(&capture)));
    }
}
