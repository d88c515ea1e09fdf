//! What is asked of a server besides the load must not disturb it.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use crate::common::mock::{Mock, Request, Responder};
use crate::common::*;
use serde_json::{Value, json};

/// Just over the time from which a reading counts as slow.
const BLOCK: Duration = Duration::from_millis(1100);
const ITERATION: &str =
    r#"[{"numActiveRequests":1,"specDecodingStats":{"numDraftTokens":6,"numAcceptedTokens":3}}]"#;

/// A server whose model has this owner. `page` answers the GETs of its metrics routes, and each measured reply
/// streams a token every 50 ms, `tokens` times.
fn server(
    owner: &'static str,
    tokens: usize,
    page: impl Fn(&str, &mut Responder<'_>) -> io::Result<()> + Send + Sync + 'static,
) -> Mock {
    Mock::start(move |request, responder| match request.path() {
        "/v1/models" => {
            responder.respond(200, &json!({"data": [{"id": "a", "owned_by": owner}]}).to_string())
        }
        path if path.ends_with("/metrics") => page(path, responder),
        _ if request.number.is_some() => stream(request, responder, tokens),
        _ => responder.respond_normally(request),
    })
}

fn stream(request: &Request, responder: &mut Responder<'_>, tokens: usize) -> io::Result<()> {
    responder.begin_stream()?;
    for _ in 0..tokens {
        responder.token()?;
        sleep(Duration::from_millis(50));
    }
    responder.finish(request, tokens)
}

fn times_asked(server: &Mock, path: &str) -> usize {
    server.seen().iter().filter(|request| request.path() == path).count()
}

#[test]
fn statistics_that_are_slow_or_empty_are_asked_for_only_once() {
    for (owner, delay, body) in [
        ("tensorrt_llm", BLOCK, "[]"),
        ("tensorrt_llm", BLOCK, ITERATION),
        ("tensorrt_llm", Duration::ZERO, "[]"),
        ("a proxy", BLOCK, "[]"),
    ] {
        let server = server(owner, 8, move |path, responder| {
            if path != "/metrics" {
                return responder.respond(404, "");
            }
            sleep(delay);
            responder.respond(200, body)
        });
        let point = run(&server.url, "--num-prompts 1").exits(0).first_point();
        assert_eq!(times_asked(&server, "/metrics"), 1, "{owner} {body}");
        assert_eq!(point["server"], Value::Null, "{owner} {body}");
    }
}

#[test]
fn a_prometheus_page_is_read_and_the_statistics_are_left_alone() {
    for owner in ["tensorrt_llm", "a proxy"] {
        let readings = AtomicU64::new(0);
        let server = server(owner, 1, move |path, responder| {
            if path == "/metrics" {
                return responder.hang();
            }
            let count = readings.fetch_add(1, SeqCst);
            let drafted = format!("trtllm_spec_decode_num_draft_tokens_total {}", 10 * count);
            responder.respond(
                200,
                &format!("{drafted}\ntrtllm_spec_decode_num_accepted_tokens_total {}", 4 * count),
            )
        });
        let point = run(&server.url, "--num-prompts 1").exits(0).first_point();
        assert_eq!(times_asked(&server, "/metrics"), 0, "{owner}");
        assert_eq!(point["spec_decode"]["acceptance_rate"], 0.4, "{owner}");
    }
}

#[test]
fn an_unknown_servers_prometheus_page_outlives_a_slow_start_or_two_refusals() {
    for refusals in [0, 2] {
        let readings = AtomicU64::new(0);
        let server = server("a gateway", 1, move |path, responder| {
            if path != "/metrics" {
                return responder.respond(404, "");
            }
            let count = readings.fetch_add(1, SeqCst);
            if count < refusals {
                return responder.respond(503, "");
            }
            if count == 0 {
                sleep(BLOCK);
            }
            responder.respond(200, &format!("vllm:spec_decode_num_drafts_total {count}"))
        });
        let point = run(&server.url, "--num-prompts 1").exits(0).first_point();
        assert_eq!(point["spec_decode"]["source"], "vllm_metrics", "{refusals}");
    }
}

#[test]
fn an_unknown_servers_page_that_is_given_up_gets_a_note() {
    for (page, status, why) in [
        ("/metrics", 503, "HTTP 503"),
        ("/prometheus/metrics", 503, "HTTP 503"),
        ("/metrics", 200, "no statistics"),
    ] {
        let server = server("a gateway", 1, move |path, responder| {
            responder.respond(if path == page { status } else { 404 }, "[]")
        });
        let note = finding(&run(&server.url, "--num-prompts 1").exits(0).first_point(), "no_metrics");
        assert_contains(string(&note["message"]), why);
        assert_contains(string(&note["advice"]), "--metrics-url");
    }
}

#[test]
fn statistics_that_turn_slow_are_given_up_with_a_warning() {
    let readings = AtomicU64::new(0);
    let server = server("tensorrt_llm", 40, move |path, responder| {
        if path != "/metrics" {
            return responder.respond(404, "");
        }
        let is_first = readings.fetch_add(1, SeqCst) == 0;
        if is_first {
            return responder.respond(200, ITERATION);
        }
        sleep(BLOCK);
        responder.respond(200, "[]")
    });
    let point = run(&server.url, "--num-prompts 1 --warmup 0").exits(0).first_point();
    assert_eq!(times_asked(&server, "/metrics"), 2);
    assert_finding(&point, "warning", "slow_metrics");
    assert_contains(string(&finding(&point, "no_metrics")["message"]), "it turned slow");
}

#[test]
fn an_idle_engine_is_not_asked_for_statistics() {
    let server = Mock::start(|request, responder| {
        if request.path() == "/metrics" {
            return responder.respond(200, ITERATION);
        }
        if request.number.is_some() {
            sleep(BLOCK);
        }
        responder.respond_normally(request)
    });
    run(&server.url, "--engine trtllm --num-prompts 1 --warmup 0").exits(0);
    // Once in the trial, and once for the reply's one token.
    assert_eq!(times_asked(&server, "/metrics"), 2);
}

#[test]
fn statistics_that_the_user_names_are_read_though_they_block() {
    let server = server("tensorrt_llm", 30, |_, responder| {
        sleep(BLOCK);
        responder.respond(200, "[]")
    });
    let flags = format!("--num-prompts 1 --warmup 0 --metrics-url {}/metrics", server.url);
    assert_finding(&run(&server.url, &flags).exits(0).first_point(), "warning", "slow_metrics");
}

#[test]
fn a_forbidden_page_is_not_blamed_on_the_servers_flags() {
    let server = server("vllm", 1, |_, responder| responder.respond(403, ""));
    let point = run(&server.url, "--num-prompts 1").exits(0).first_point();
    assert_lacks(string(&finding(&point, "no_metrics")["advice"]), "--disable-log-stats");
}

/// docs/engines.md has what each of these costs. Among those that are missing: `/health`, which generates on SGLang
/// and calls every model on LiteLLM, and the routes that reset a cache.
#[test]
fn each_engine_is_asked_only_for_what_is_known_to_be_cheap() {
    for (engine, expected) in [
        ("vllm", &["/metrics", "/version"][..]),
        ("trtllm", &["/metrics", "/prometheus/metrics", "/version"]),
        ("llama-server", &["/metrics", "/metrics?model=a&autoload=false", "/props"]),
        ("sglang", &["/get_server_info", "/metrics", "/server_info"]),
        ("ollama", &["/api/ps", "/api/version"]),
        ("dynamo", &["/metrics"]),
        ("litellm", &[]),
        ("openai", &[]),
        ("generic", &["/metrics", "/prometheus/metrics"]),
    ] {
        let server = Mock::healthy();
        run(&server.url, &format!("--engine {engine} --num-prompts 1")).exits(0);
        let seen = server.seen();
        let mut paths: Vec<&str> =
            seen.iter().map(Request::path).filter(|path| !path.starts_with("/v1/")).collect();
        paths.sort_unstable();
        paths.dedup();
        assert_eq!(paths, expected, "{engine}");
    }
}
