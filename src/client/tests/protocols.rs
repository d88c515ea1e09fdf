//! Responses and Messages in the forms that no capture has.

use serde_json::{Value, json};

use crate::model::record::{CountSource, Outcome, Record, StructureVerdict};
use crate::testing::*;

const TOOLS: &str = r#"[{"name":"look","parameters":{"type":"object","required":["at"]}}]"#;

/// The events come 10 ms apart, the first at once.
fn received(endpoint: &str, events: &[Value]) -> Record {
    let mut run = planned(&format!("--endpoint {endpoint}"));
    run.server.context_length = Some(1000);
    run.plan.request.fields.insert("tools".into(), serde_json::from_str(TOOLS).unwrap());
    receive(&run, events.iter().zip(0..).map(|(data, index)| event(10 * index, data.clone())).collect())
}

fn text_delta(text: &str) -> Value {
    json!({"type": "response.output_text.delta", "delta": text})
}

fn completed(output: Value, usage: Value) -> Value {
    json!({"type": "response.completed", "response": {"status": "completed", "output": output, "usage": usage}})
}

fn usage() -> Value {
    json!({"input_tokens": 20, "output_tokens": 9})
}

#[test]
fn announcements_and_repeats_are_not_output() {
    let message = json!({"type": "message", "content": [{"type": "output_text", "text": "Hi there"}]});
    let record = received(
        "responses",
        &[
            json!({"type": "response.created", "response": {"status": "in_progress"}}),
            json!({"type": "response.output_item.added", "item": {"type": "message", "content": []}}),
            text_delta("Hi"),
            json!({"type": "response.in_progress"}),
            text_delta(" there"),
            json!({"type": "response.output_text.done", "text": "Hi there"}),
            json!({"type": "response.output_item.done", "item": message}),
            completed(json!([message]), usage()),
        ],
    );
    assert_eq!(record.chunk_after_us, [20_000, 40_000]);
    assert_eq!(record.text.unwrap().answer, "Hi there");
}

#[test]
fn a_call_that_comes_only_whole_is_output_once() {
    let call = |arguments: &str| json!({"type": "function_call", "call_id": "c", "name": "look", "arguments": arguments});
    let whole = call(r#"{"at":1}"#);
    let added = |item: &Value| json!({"type": "response.output_item.added", "output_index": 0, "item": item});
    let done = json!({"type": "response.output_item.done", "output_index": 0, "item": whole});
    let end = completed(json!([whole]), usage());
    for events in [
        vec![added(&whole), done.clone(), end.clone()],
        vec![added(&call("")), done.clone(), end.clone()],
        vec![done, end.clone()],
        vec![end],
    ] {
        let record = received("responses", &events);
        assert_eq!(record.text.unwrap().answer, r#"look{"at":1}"#, "{events:?}");
        assert_eq!(record.structured.unwrap().verdict, StructureVerdict::Valid);
        assert_eq!(record.finish_reason.as_deref(), Some("tool_calls"));
    }
}

#[test]
fn a_response_that_filled_the_context_was_cut_whatever_it_says() {
    let end = completed(json!([]), json!({"input_tokens": 990, "output_tokens": 10}));
    assert_eq!(received("responses", &[text_delta("Hi"), end]).finish_reason.as_deref(), Some("length"));
}

#[test]
fn arguments_that_vllm_counts_as_reasoning_are_not_hidden_reasoning() {
    let call = json!({"type": "function_call", "call_id": "c", "name": "look", "arguments": r#"{"at":1}"#});
    let details = json!({"reasoning_tokens": 90, "tool_output_tokens": 0});
    let end = completed(
        json!([call]),
        json!({"input_tokens": 20, "output_tokens": 100, "output_tokens_details": details}),
    );
    let record =
        received("responses", &[json!({"type": "response.reasoning_text.delta", "delta": "Hm"}), end]);
    assert!(!record.reasoning_is_summary);
    assert_eq!(record.streamed_tokens(), Some(100));
}

#[test]
fn every_form_of_an_error_fails_the_request() {
    let failed =
        json!({"type": "response.failed", "response": {"status": "failed", "error": {"message": "Boom"}}});
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let chat = json!({"choices": [{"delta": {"content": "Hi"}}]});
    for (endpoint, event, kind, message) in [
        ("responses", failed, "stream_error", "Boom"),
        (
            "responses",
            json!({"type": "error", "code": "server_error", "message": "Boom"}),
            "stream_error",
            "Boom",
        ),
        ("responses", text_delta("Hi"), "truncated", "no finish reason"),
        ("responses", chat.clone(), "malformed", "a chunk of chat"),
        ("messages", overloaded, "rate_limited", "Overloaded"),
        ("messages", chat, "malformed", "a chunk of chat"),
    ] {
        let failure = received(endpoint, &[event]).failure.unwrap();
        assert_eq!(failure.kind, kind, "{failure:?}");
        assert!(failure.message.contains(message), "{failure:?}");
    }
}

#[test]
fn the_input_of_messages_has_the_cached_tokens_added() {
    let counts = json!({"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1});
    let start = json!({"type": "message_start", "message": {"usage": counts}});
    let word =
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " word"}});
    let end = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": null, "output_tokens": 3}});
    let record = received("messages", &[start.clone(), word.clone(), word.clone(), end]);
    assert_eq!((record.input_tokens, record.output_tokens), (Some(125), Some(3)));
    assert_eq!(record.reported().cached_tokens, Some(100));

    let zeroed = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": 0, "output_tokens": 1}});
    assert_eq!(received("messages", &[start.clone(), word.clone(), zeroed]).input_tokens, Some(125));

    // The start's count of the output is a placeholder.
    let end = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}});
    let record = received("messages", &[start, word.clone(), word, end]);
    assert_eq!((record.outcome, record.output_tokens), (Outcome::Ok, Some(2)));
    assert_eq!(record.counts_from, Some(CountSource::StandIn));
}
