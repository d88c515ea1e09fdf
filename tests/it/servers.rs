//! Reaching a server, recognising it, and sending it only what it accepts.

use std::net::TcpListener;
use std::sync::Arc;

use crate::common::mock::Mock;
use crate::common::*;
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;

const ENGINES: [&str; 7] = ["vllm", "trtllm", "llama-server", "sglang", "ollama", "openai", "generic"];

#[test]
fn every_engine_is_recognised_and_gives_exact_lengths_on_both_endpoints() {
    for engine in ENGINES {
        let sim = Sim::start(&format!("instant --engine {engine}"));
        for endpoint in ["chat", "completions"] {
            let flags = format!(
                "--endpoint {endpoint} --input-tokens 40,700 --max-tokens 32 --num-prompts 6 --concurrency 2"
            );
            let run = run(&sim.url, &flags).exits(0);
            assert_eq!(run.json()["run"]["server"]["engine"], engine);
            assert_eq!(run.json()["simulated"], true);
            for record in run.records("measured") {
                assert_eq!(record["outcome"], "ok", "{engine} {endpoint}");
                assert_eq!(record["input_tokens"], record["asked_input_tokens"], "{engine} {endpoint}");
                assert_eq!(record["output_tokens"], 32, "{engine} {endpoint}");
            }
        }
        assert_eq!(sim.truth()["refused"], 0, "{engine}");
    }
}

#[test]
fn every_engines_reasoning_is_timed_and_nothing_is_served_from_its_cache() {
    for engine in ENGINES {
        let sim = Sim::start(&format!(
            "--engine {engine} --model openai/gpt-oss-20b --reasoning-tokens 6 --reply-tokens 6 --step-ms 1"
        ));
        let run = run(&sim.url, "--max-tokens 32 --num-prompts 12 --concurrency 2,4").exits(0);
        let kinds = if engine == "openai" { "cccccc" } else { "rrrrrrcccccc" };
        assert!(run.records("measured").iter().all(|record| record["chunk_kinds"] == kinds), "{engine}");
        let truth = sim.truth();
        for request in array(&truth["requests"]) {
            assert!(count(&request["cached_tokens"]) <= 16, "{engine}: {request}");
        }
        assert_eq!(run.json()["run"]["example_request"]["reasoning_effort"], "medium");
        assert_eq!(truth["refused"], 0, "{engine}");
    }
}

#[test]
fn the_real_servers_own_pages_are_understood() {
    for (engine, version, slots) in
        [("llama-server", "b1-3c585b3", json!(4)), ("vllm", "0.32.0", json!(null))]
    {
        let server = Mock::start(move |request, responder| {
            let name = request.path().rsplit('/').next().unwrap();
            match std::fs::read(format!("{}/tests/captures/{engine}/{name}.http", env!("CARGO_MANIFEST_DIR")))
            {
                Ok(response) => responder.raw(&response),
                Err(_) => responder.respond(404, ""),
            }
        });
        let found = run(&server.url, "--dry-run").exits(0).json()["run"]["server"].clone();
        assert_eq!(found["engine"], engine);
        assert_eq!(found["version"], version);
        assert_eq!(found["model"], "smollm2");
        assert_eq!(found["context_length"], 1024);
        assert_eq!(found["slots"], slots);
    }
}

#[test]
fn a_dry_run_shows_the_request_and_generates_nothing() {
    let server = Mock::healthy();
    let run = execute(&format!(
        "run --base-url {} --dry-run --input-tokens 64 --concurrency 1,2 --max-seconds 10",
        server.url
    ));
    for shown in
        ["2 points, taking at most 4m 40s", "in64-out256-c2", "/v1/completions", r#""max_tokens": 256"#]
    {
        assert_contains(&run.stdout, shown);
    }
    assert!(server.seen().iter().all(|request| request.is_get()));
    assert!(run.exits(0).results().is_empty());
}

#[test]
fn a_wrong_url_is_one_clear_message() {
    let closed_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let refused = run(&closed_port.to_string(), "")
        .exits(3)
        .stderr_has("cannot reach the server")
        .stderr_has("--wait-ready");
    assert_eq!(refused.stderr.lines().count(), 1);
    assert!(refused.results().is_empty());
    assert_eq!(refused.stdout, "");
    let website = Mock::start(|_, responder| responder.respond(404, "<html>"));
    run(&website.url, "").exits(3).stderr_has("lists no model (HTTP 404)");
    run(&website.url, "--model a").exits(3).stderr_has("Check --base-url");
}

#[test]
fn a_wrong_model_shows_the_servers_message_and_the_right_one() {
    let server = Mock::start(|request, responder| match request.body["model"].as_str() {
        Some("b") => responder.respond(404, r#"{"error":{"message":"The model `b` does not exist."}}"#),
        _ => responder.respond_normally(request),
    });
    run(&server.url, "--model b").exits(3).stderr_has("The model `b` does not exist").stderr_has("lists `a`");
    assert!(server.measured().is_empty());
    let two = Mock::start(|_, responder| responder.respond(200, r#"{"data":[{"id":"a"},{"id":"b"}]}"#));
    run(&two.url, "").exits(2).stderr_has("`a`, `b`: choose one with --model");
}

#[test]
fn a_missing_key_is_asked_for_and_the_environments_is_used() {
    let sim = Sim::start("instant --api-key sesame-123");
    run(&sim.url, "").exits(3).stderr_has("Give the key with --api-key");
    run(&sim.url, "--model sim --api-key wrong").exits(3).stderr_has("Check --api-key");
    let mut command = run_command(&sim.url, "--num-prompts 1");
    command.env("OPENAI_API_KEY", "sesame-123");
    start(command).finish().exits(0);
}

#[test]
fn lengths_beyond_the_context_are_refused_before_measuring() {
    let flags = "--input-tokens 100,2000 --max-tokens 50";
    run(&Sim::start("instant --context 1024").url, flags)
        .exits(2)
        .stderr_has("2050 tokens")
        .stderr_has("context length is 1024");
    // This engine does not tell its context length, so a request has to find it out.
    run(&Sim::start("instant --context 1024 --engine trtllm").url, flags)
        .exits(3)
        .stderr_has("Lower --input-tokens");
}

#[test]
fn a_server_that_is_still_loading_can_be_waited_for() {
    run(&Sim::start("instant --engine llama-server --loading-seconds 600").url, "")
        .exits(3)
        .stderr_has("Loading model");
    let sim = Sim::start("instant --engine llama-server --loading-seconds 1");
    run(&sim.url, "--wait-ready 1m --num-prompts 1").exits(0);
}

#[test]
fn a_gateways_prefix_query_and_headers_reach_every_request_and_no_file() {
    let server = Mock::measuring(|_, request, responder| responder.respond(400, &request.head));
    let url = format!("{}/team/v1/chat/completions?sig=query-secret", server.url);
    let secrets =
        r#"--api-key bearer-secret --header X-Team:header-secret --extra-body {"api_key":"body-secret"}"#;
    let run = run(&url, &format!("--num-prompts 1 {secrets}")).exits(1);
    for request in server.seen() {
        for part in [" /team/", "?sig=query-secret", "Bearer bearer-secret", "x-team: header-secret"] {
            assert_contains(&request.head, part);
        }
    }
    let everything = format!("{:?} {} {}", run.files(), run.stdout, run.stderr);
    assert_contains(&everything, "Bearer REDACTED");
    assert_lacks(&everything, "-secret");
}

#[test]
fn a_proxy_is_not_used_for_loopback() {
    let server = Mock::healthy();
    let proxy = Mock::healthy();
    let mut command = run_command(&server.url, "--num-prompts 1");
    command
        .env("http_proxy", &proxy.url)
        .env("ALL_PROXY", &proxy.url)
        .env_remove("no_proxy")
        .env_remove("NO_PROXY");
    start(command).finish().exits(0);
    assert_eq!(server.measured().len(), 1);
    assert!(proxy.seen().is_empty());
}

#[test]
fn https_needs_a_trusted_certificate_or_the_users_word() {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(issued.signing_key.serialize_der()).unwrap();
    let config =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let server = Mock::wrapped(
        move |socket| {
            Box::new(rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket))
        },
        |request, responder| responder.respond_normally(request),
    );
    let url = server.url.replace("http://127.0.0.1", "https://localhost");
    let pem = temp_file(issued.cert.pem());

    run(&url, "").exits(3).stderr_has("--ca-cert");
    for trust in [format!("--ca-cert {}", pem.path().display()), "--insecure".to_owned()] {
        let run = run(&url, &format!("{trust} --concurrency 2 --num-prompts 4")).exits(0);
        assert_eq!(run.first_point()["requests"]["ok"], 4);
    }
    let stranger = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(&pem, stranger.cert.pem()).unwrap();
    run(&url, &format!("--ca-cert {}", pem.path().display())).exits(3).stderr_has("certificate");
}
