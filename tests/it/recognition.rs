//! Telling which server a URL leads to.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::common::mock::Mock;
use crate::common::*;
use serde_json::{Value, json};

/// A server with these pages, and otherwise the one model `a`. A page of `null` is absent.
fn with_pages(pages: Value) -> Mock {
    Mock::start(move |request, responder| match pages.get(request.path()) {
        Some(Value::Null) => responder.respond(404, r#"{"detail":"Not Found"}"#),
        Some(page) => responder.respond(200, &page.to_string()),
        None => responder.respond_normally(request),
    })
}

fn described(server: &Mock, flags: &str) -> Value {
    run(&server.url, &format!("--num-prompts 1 {flags}")).exits(0).json()["run"]["server"].clone()
}

/// Replays LiteLLM 1.108's own bytes, with its front page turned off.
fn litellm() -> Mock {
    Mock::start(|request, responder| {
        if request.path() == "/v1/models" {
            return responder.raw(include_str!("../captures/litellm/models.http"));
        }
        if !request.is_post() {
            return responder.respond(404, "{}");
        }
        let (head, body) =
            include_str!("../captures/litellm/chat_cache_warm.http").split_once("\r\n\r\n").unwrap();
        responder.raw(format!("{head}\r\n\r\n"))?;
        responder.chunk(body)?;
        responder.end_stream()
    })
}

#[test]
fn litellm_is_named_by_its_reply_and_nothing_is_assumed_of_the_engine_behind_it() {
    let gateway = litellm();
    let server = described(&gateway, "");
    assert_eq!(server["engine"], "litellm");
    assert_eq!(server["version"], "1.108.22");
    assert_eq!(server["context_length"], Value::Null);
    assert_eq!(gateway.measured()[0].body.get("cache_prompt"), None);
}

#[test]
fn a_chosen_engine_is_not_overruled_by_a_reply() {
    let server = described(&litellm(), "--engine vllm");
    assert_eq!(server["engine"], "vllm");
    assert_eq!(server["version"], Value::Null);
}

#[test]
fn the_model_lists_owner_names_a_front_end() {
    for (owners, engine) in
        [(&["vllm-frontend-rs"][..], "vllm"), (&["nvidia"], "dynamo"), (&["nvidia", "meta"], "generic")]
    {
        let models: Vec<Value> =
            owners.iter().zip(["a", "b"]).map(|(owner, id)| json!({"id": id, "owned_by": owner})).collect();
        let server = with_pages(json!({"/v1/models": {"data": models}}));
        assert_eq!(described(&server, "--model a")["engine"], engine, "{owners:?}");
    }
}

#[test]
fn a_server_that_finishes_loading_during_the_pre_flight_check_is_recognised() {
    let has_loaded = AtomicBool::new(false);
    let loading = Mock::start(move |request, responder| {
        if request.is_post() {
            has_loaded.store(true, SeqCst);
        }
        if !has_loaded.load(SeqCst) {
            return responder.respond(503, r#"{"error":{"message":"Loading model"}}"#);
        }
        if request.path() == "/v1/models" {
            return responder.respond(200, r#"{"data":[{"id":"a","owned_by":"llamacpp"}]}"#);
        }
        responder.respond_normally(request)
    });
    assert_eq!(described(&loading, "--model a")["engine"], "llama-server");
}

#[test]
fn disaggregated_trtllm_serve_is_recognised_without_a_model_list() {
    let disaggregated =
        with_pages(json!({"/v1/models": null, "/version": {"version": "1.2.0rc4"}, "/cluster_info": {}}));
    let server = described(&disaggregated, "--model a");
    assert_eq!(server["engine"], "trtllm");
    assert_eq!(server["version"], "1.2.0rc4");

    let other = with_pages(json!({"/v1/models": null, "/version": {"version": "3.1"}}));
    assert_eq!(described(&other, "--model a")["engine"], "generic");
}

#[test]
fn a_model_list_may_be_a_bare_array() {
    assert_eq!(described(&with_pages(json!({"/v1/models": [{"id": "m"}]})), "")["model"], "m");
}

#[test]
fn llama_servers_router_is_asked_about_the_model_without_loading_it() {
    const QUERY: &str = "?key=1&model=org%2Fm%3AQ4&autoload=false";
    let is_loaded = AtomicBool::new(false);
    let router = Mock::start(move |request, responder| {
        is_loaded.fetch_or(request.is_post(), SeqCst);
        let for_model = request.path().strip_suffix(QUERY).filter(|_| is_loaded.load(SeqCst));
        let page = match for_model.unwrap_or(request.path()) {
            "/v1/models?key=1" => json!({"data": [{"id": "org/m:Q4", "owned_by": "llamacpp"}]}).to_string(),
            "/props?key=1" => json!({"role": "router", "model_path": "none"}).to_string(),
            "/props" => json!({"model_path": "/models/m.gguf", "total_slots": 4}).to_string(),
            "/metrics" => "llamacpp:tokens_predicted_total 5".to_owned(),
            _ if request.is_post() => return responder.respond_normally(request),
            _ => return responder.respond(400, "{}"),
        };
        responder.respond(200, &page)
    });
    let summary = run(&format!("{}/?key=1", router.url), "--num-prompts 1").exits(0).json();
    assert_eq!(summary["run"]["server"]["model_root"], "m.gguf");
    assert_eq!(summary["run"]["server"]["slots"], 4);
    assert_no_finding(&summary, "note", "no_metrics");
}

#[test]
fn a_compressed_model_list_is_named_as_the_cause() {
    let proxy = Mock::start(|_, responder| {
        responder.raw("HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 1\r\n\r\nx")
    });
    run(&proxy.url, "--num-prompts 1").exits(3).stderr_has("gzip");
}
