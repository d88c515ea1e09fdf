//! What is sent to each kind of server before the load, and what is said when it refuses.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::common::mock::{Mock, Request};
use crate::common::*;
use serde_json::{Value, json};

/// A status and a body, or `None` to answer as a healthy server does.
type Refusal = Option<(u16, &'static str)>;

/// A server whose model list names `owner`, by which its engine is recognised.
fn server_of(owner: &str, model: &str, refuse: impl Fn(&Request) -> Refusal + Send + Sync + 'static) -> Mock {
    let models = json!({"data": [{"id": model, "owned_by": owner}]}).to_string();
    Mock::start(move |request, responder| {
        if request.path() == "/v1/models" {
            return responder.respond(200, &models);
        }
        let refusal = if request.path().ends_with("completions") { refuse(request) } else { None };
        match refusal {
            Some((status, body)) => responder.respond(status, body),
            None => responder.respond_normally(request),
        }
    })
}

fn generations(server: &Mock) -> Vec<Request> {
    server.seen().into_iter().filter(|request| request.path().ends_with("completions")).collect()
}

fn plan_of(run: &Run) -> Value {
    run.json()["run"]["plan"].clone()
}

#[test]
fn synthetic_prompts_go_to_chat_where_completions_are_not_raw() {
    for engine in ["ollama", "openai"] {
        let sim = Sim::start(&format!("instant --engine {engine}"));
        let flags = "--input-tokens 64 --max-tokens 16 --num-prompts 2";
        let chosen = run(&sim.url, flags).exits(0).stderr_has("go to the chat endpoint");
        assert_eq!(plan_of(&chosen)["endpoint"], "chat");
        assert_eq!(plan_of(&chosen)["request"]["exact_output"], false);
        assert_eq!(column(&chosen.records("measured"), "/input_tokens"), json!([64, 64]));

        let by_flag = run(&sim.url, &format!("{flags} --endpoint completions")).exits(0);
        assert_eq!(plan_of(&by_flag)["endpoint"], "completions");
        let by_url = run(&format!("{}/v1/completions", sim.url), flags).exits(0);
        assert_eq!(plan_of(&by_url)["endpoint"], "completions");
    }
}

#[test]
fn every_replica_follows_the_switch_to_chat() {
    let [first, second] = [(); 2].map(|()| Mock::healthy());
    let flags = format!("--base-url {} --engine ollama --input-tokens 64 --num-prompts 4", second.url);
    run(&first.url, &format!("{flags} --concurrency 2")).exits(0);
    let mut paths: Vec<String> =
        generations(&second).iter().map(|request| request.path().to_owned()).collect();
    paths.dedup();
    assert_eq!(paths, ["/v1/chat/completions"]);
}

#[test]
fn replies_that_could_not_be_forced_are_reported_as_short() {
    for engine in ["generic", "ollama"] {
        let flags = format!("--engine {engine} --input-tokens 64 --max-tokens 16 --num-prompts 2");
        let run = run(&Mock::healthy().url, &flags).exits(0);
        assert_eq!(plan_of(&run)["request"]["exact_output"], false);
        assert_finding(&run.first_point(), "warning", "output_shortfall");
    }
}

#[test]
fn a_model_that_refuses_a_tiny_limit_is_probed_and_warmed_with_a_larger_one() {
    let server = server_of("system", "gpt-5.2", |request| {
        let is_too_low = request.body["max_completion_tokens"].as_u64() < Some(20);
        let error = r#"{"error":{"message":"Could not finish the message because max_tokens or model output limit was reached."}}"#;
        is_too_low.then_some((400, error))
    });
    let run =
        run(&server.url, "--input-tokens 64 --shared-prefix 32 --max-tokens 100 --num-prompts 2").exits(0);
    assert_eq!(column(&run.records("warmup"), "/outcome"), json!(["ok", "ok"]));
    assert_eq!(run.first_point()["requests"]["ok"], 2);
    let limits =
        generations(&server).into_iter().map(|request| count(&request.body["max_completion_tokens"]));
    assert_eq!(limits.filter(|&limit| limit < 20).count(), 1);
}

#[test]
fn a_probe_that_its_limit_cut_in_a_harmony_header_still_gives_the_prompts_length() {
    let server = server_of("vllm", "gpt-oss-20b", |request| {
        let error = "Unexpected EOS while waiting for message header to complete";
        (request.body["max_tokens"].as_u64() < Some(4)).then_some((500, error))
    });
    let run = run(&server.url, "--endpoint chat --input-tokens 64 --num-prompts 2").exits(0);
    assert!(run.json()["run"]["tokenizer"]["added_tokens"]["64"].is_i64(), "{}", run.stderr);
}

#[test]
fn a_server_that_refuses_token_ids_is_measured_without_them() {
    for refusal in ["Unknown parameter: 'return_token_ids'.", "Invalid request"] {
        let server = server_of("vllm", "gpt-oss-20b", move |request| {
            request.body.get("return_token_ids").map(|_| (400, refusal))
        });
        let lenient = run(&server.url, "--num-prompts 2").exits(0).stderr_has("refuses return_token_ids");
        assert_eq!(plan_of(&lenient)["request"]["fields"].get("return_token_ids"), None);
        assert_eq!(lenient.first_point()["requests"]["ok"], 2);
        run(&server.url, r#"--extra-body {"return_token_ids":true}"#)
            .exits(3)
            .stderr_has("check --extra-body");
    }
}

#[test]
fn a_schema_with_ignore_eos_never_reaches_llama_server() {
    let server = server_of("llamacpp", "m", |_| None);
    let schema = r#"--num-prompts 1 --extra-body {"response_format":{"type":"json_object"}}"#;
    run(&server.url, &format!("{schema} --ignore-eos")).exits(2).stderr_has("in place of --ignore-eos");
    run(&server.url, &format!("{schema} --input-tokens 64")).exits(2).stderr_has("pass --no-ignore-eos");
    assert!(server.seen().iter().all(Request::is_get));
    run(&server.url, schema).exits(0);
}

#[test]
fn the_advice_for_a_refusal_fits_what_was_sent() {
    for (owner, flags, status, body, advice) in [
        (
            "llamacpp",
            "",
            400,
            "no",
            "See the request with --dry-run; --engine generic sends the plainest one",
        ),
        ("vllm", "", 400, "maximum context length is 8", "a longer context (--max-model-len)"),
        ("acme", "", 400, "no", "See the request with --dry-run"),
        ("llamacpp", "--engine generic", 400, "no", "See the request with --dry-run"),
        ("acme", "", 400, "no chat template", "For a base model, use --endpoint completions"),
        ("acme", "--endpoint completions", 400, "no chat template", "See the request with --dry-run"),
        ("acme", "--input-tokens 64", 404, "", "try --endpoint chat"),
        ("acme", "--input-tokens 64", 400, "This is a chat model", "Use --endpoint chat"),
        ("acme", "", 503, "Loading", "Pass --wait-ready 10m if it is still starting, or see its log"),
        ("acme", "--wait-ready 0.1", 503, "Loading", "It did not come up within --wait-ready: see its log"),
    ] {
        let server = server_of(owner, "m", move |_| Some((status, body)));
        let refused = run(&server.url, flags).exits(3);
        assert!(refused.stderr.trim_end().ends_with(advice), "{owner} {flags}: {}", refused.stderr);
    }
}

#[test]
fn an_engine_that_is_loading_behind_a_gateway_can_be_waited_for() {
    let asked = AtomicUsize::new(0);
    let server =
        server_of("acme", "m", move |_| (asked.fetch_add(1, SeqCst) < 6).then_some((502, "Bad Gateway")));
    run(&server.url, "--wait-ready 1m --num-prompts 1").exits(0);
}

#[test]
fn a_long_retry_after_ends_the_pre_flight_check_without_another_try() {
    let server = Mock::start(|request, responder| {
        if request.is_get() {
            return responder.respond_normally(request);
        }
        responder.raw("HTTP/1.1 429 X\r\nretry-after: 3600\r\ncontent-length: 0\r\n\r\n")
    });
    run(&server.url, "").exits(3).stderr_has("(Retry-After: 3600 s). It turns requests away");
    assert_eq!(generations(&server).len(), 1);
}

#[test]
fn refused_smoke_questions_are_not_blamed_on_the_weights() {
    let server = server_of("acme", "m", |request| request.number.map(|_| (500, "out of memory")));
    let refused = run(&server.url, "--smoke").exits(3).stderr_has("out of memory");
    assert_lacks(&refused.stderr, "weights");
}

#[test]
fn a_stream_is_asked_for_uncompressed_and_a_compressed_one_is_named() {
    let compresses = |is_allowed: fn(&Request) -> bool| {
        Mock::start(move |request, responder| {
            if request.is_get() || !is_allowed(request) {
                return responder.respond_normally(request);
            }
            responder.raw(b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 2\r\n\r\n\x1f\x8b")
        })
    };
    let polite = compresses(|request| !request.head.contains("accept-encoding: identity"));
    run(&polite.url, "--num-prompts 1").exits(0);
    run(&polite.url, "--header Accept-Encoding:gzip")
        .exits(3)
        .stderr_has("Leave out --header Accept-Encoding");
    run(&compresses(|_| true).url, "")
        .exits(3)
        .stderr_has("compressed with gzip")
        .stderr_has("turn off compression");
}

#[test]
fn a_compressed_model_list_is_named() {
    let server = Mock::start(|_, responder| {
        responder.raw("HTTP/1.1 200 OK\r\ncontent-encoding: br\r\ncontent-length: 1\r\n\r\n?")
    });
    run(&server.url, "").exits(3).stderr_has("compressed with br");
}
