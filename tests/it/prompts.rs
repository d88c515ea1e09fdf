//! Which prompts are sent: their order, their length, and their freshness.

use std::collections::HashSet;

use crate::common::mock::Mock;
use crate::common::*;
use serde_json::json;

fn prompts(server: &Mock) -> Vec<String> {
    server.measured().iter().map(|request| request.prompt().to_owned()).collect()
}

#[test]
fn every_point_gets_the_same_prompts_behind_a_new_marker() {
    let server = Mock::healthy();
    let file = temp_file("first\nsecond\n");
    run(&server.url, &format!("--dataset {} --num-prompts 3 --repeats 2", file.path().display()))
        .exits(0)
        .stderr_has("they repeat");
    let sent = prompts(&server);
    let (markers, texts): (HashSet<&str>, Vec<&str>) =
        sent.iter().map(|prompt| prompt.split_once(" ] ").unwrap()).unzip();
    assert_eq!(markers.len(), 6);
    assert_eq!(texts, ["first", "second", "first"].repeat(2));
    assert!(markers.iter().all(|marker| marker.split(' ').count() == 5));
}

#[test]
fn no_level_of_a_sweep_and_no_second_run_meets_the_cache() {
    for engine in ["vllm", "llama-server", "trtllm"] {
        let sim = Sim::start(&format!("instant --engine {engine}"));
        let flags = "--input-tokens 256 --max-tokens 4 --concurrency 1,2,4 --num-prompts 8";
        let cold = run(&sim.url, flags).exits(0);
        run(&sim.url, flags).exits(0);
        assert_eq!(sim.truth()["cached_tokens"], 0, "{engine}");
        let hashes: HashSet<String> =
            cold.records("measured").iter().map(|record| record["prompt_hash"].to_string()).collect();
        assert_eq!(hashes.len(), 8, "{engine}");

        run(&sim.url, &format!("{flags} --cache keep")).exits(0);
        assert!(count(&sim.truth()["cached_tokens"]) >= 2 * 8 * 240, "{engine}");
    }
}

#[test]
fn a_cache_that_ignores_its_switch_is_reported() {
    let flags = "--input-tokens 512 --max-tokens 4 --num-prompts 4 --repeats 2 --format json";
    let points = execute(&format!("run --simulate warm-cache {flags}")).points();
    assert_eq!(points.len(), 2);
    assert_no_finding(&points[0], "warning", "prefix_cache_hits");
    assert_finding(&points[1], "warning", "prefix_cache_hits");
}

#[test]
fn synthetic_prompts_are_fresh_unless_the_archives_nonce_is_given() {
    let sent = |flags: &str| {
        let server = Mock::healthy();
        let run = run(&server.url, &format!("--input-tokens 64 --num-prompts 3 {flags}")).exits(0);
        (prompts(&server), run.json()["run"]["plan"]["nonce"].as_str().unwrap().to_owned())
    };
    let (first, nonce) = sent("");
    assert!(sent("").0.iter().all(|prompt| !first.contains(prompt)));
    assert_eq!(sent(&format!("--nonce {nonce}")).0, first);
}

#[test]
fn without_a_tokenizer_prompts_are_fitted_to_the_usage() {
    let server = Mock::healthy();
    let run =
        run(&server.url, "--input-tokens 20,3000 --num-prompts 5").exits(0).stderr_has("fitting prompts");
    let words: Vec<usize> = prompts(&server).iter().map(|prompt| prompt.split_whitespace().count()).collect();
    assert_eq!(words, [[13; 5], [2993; 5]].concat());
    assert_eq!(run.json()["run"]["tokenizer"]["source"], "usage");
}

#[test]
fn a_count_that_no_tokenizer_gives_is_met_roughly_within_a_small_context() {
    let server = Mock::start(|request, responder| {
        if request.is_get() {
            return responder.respond_normally(request);
        }
        let tokens = request.prompt().len() / 4;
        if tokens >= 100 {
            return responder.respond(400, "maximum context length is 100");
        }
        let usage = json!({"prompt_tokens": tokens, "completion_tokens": 1});
        let chunk = json!({"choices": [{"text": "a", "finish_reason": "length"}], "usage": usage});
        responder.respond(200, &format!("data: {chunk}\n\n"))
    });
    let point = run(&server.url, "--input-tokens 48 --max-tokens 1 --num-prompts 20").exits(0).first_point();
    assert_within(count(&point["input_tokens"]), 20 * 40..=20 * 56);
}

#[test]
fn a_tokenizer_is_never_guessed() {
    let sim = Sim::start("instant --engine generic --no-usage");
    run(&sim.url, "--input-tokens 64").exits(2).stderr_has("--tokenizer");
    let named =
        run(&sim.url, "--input-tokens 64 --num-prompts 2 --max-tokens 4 --tokenizer r50k_base").exits(0);
    assert_eq!(named.json()["run"]["tokenizer"]["source"], "flag");
    assert_eq!(named.first_point()["estimated_share"], 1.0);
}

#[test]
fn a_tokenizer_is_fetched_from_the_hub_by_its_id() {
    let tokenizer = r#"{
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    }"#;
    let hub = Mock::start(|request, responder| match request.path() {
        "/acme/tiny/resolve/main/tokenizer.json" => responder.respond(200, tokenizer),
        _ => responder.respond(404, ""),
    });
    let server = Mock::healthy();
    let cache = tempfile::tempdir().unwrap();
    let with = |id: &str| {
        let mut command =
            run_command(&server.url, &format!("--input-tokens 64 --num-prompts 2 --tokenizer {id}"));
        command.env("HF_ENDPOINT", &hub.url).env("XDG_CACHE_HOME", cache.path()).env_remove("HF_HUB_OFFLINE");
        start(command).finish()
    };
    assert_eq!(with("acme/tiny").exits(0).first_point()["input_tokens"], 128);
    with("acme/none").exits(2).stderr_has("could not be downloaded");
}

#[test]
fn the_token_of_a_hub_login_goes_to_the_hub_and_nowhere_else() {
    let tokenizer = r#"{"model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}}"#;
    let storage = Mock::start(|_, responder| responder.respond(200, tokenizer));
    let redirect = format!("HTTP/1.1 302 X\r\nlocation: {}/blob\r\ncontent-length: 0\r\n\r\n", storage.url);
    let hub = Mock::start(move |_, responder| responder.raw(&redirect));
    let server = Mock::healthy();
    let cache = tempfile::tempdir().unwrap();
    let token = temp_file("hf_made_up\n");
    let with_offline = |offline: &str| {
        let mut command = run_command(&server.url, "--num-prompts 1 --tokenizer acme/gated");
        for name in ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN"] {
            command.env_remove(name);
        }
        command.env("HF_ENDPOINT", &hub.url).env("XDG_CACHE_HOME", cache.path());
        command.env("HF_TOKEN_PATH", token.path()).env("HF_HUB_OFFLINE", offline);
        start(command).finish()
    };

    with_offline("true").exits(2).stderr_has("HF_HUB_OFFLINE forbids");
    assert!(hub.seen().is_empty());
    with_offline("false").exits(0);
    assert_contains(&hub.seen()[0].head, "authorization: Bearer hf_made_up\r\n");
    assert_lacks(&format!("{:?} {:?}", storage.seen(), server.seen()), "hf_made_up");
}

#[test]
fn a_length_shorter_than_the_template_is_refused() {
    execute("run --simulate instant --endpoint chat --input-tokens 10")
        .exits(2)
        .stderr_has("Ask for at least 17");
}

#[test]
fn a_corpus_supplies_the_words() {
    let server = Mock::healthy();
    let corpus = temp_file("Quokkas nap daily. Wombats dig.\r\n");
    run(&server.url, &format!("--input-tokens 200 --num-prompts 1 --corpus {}", corpus.path().display()))
        .exits(0);
    assert!(prompts(&server)[0].matches("Quokkas nap daily.").count() > 10);
}

#[test]
fn bad_rows_are_told_and_a_broken_file_sends_nothing() {
    let server = Mock::healthy();
    let flawed = temp_file("{\"prompt\":\"a\"}\n{\"prompt\":\"\"}\n{\"prompt\":\"b\"}\n");
    let run_on = |file: &tempfile::NamedTempFile| {
        run(&server.url, &format!("--num-prompts 2 --dataset {}", file.path().display()))
    };
    run_on(&temp_file("[\n{\"prompt\":\"a\"},\n{\"prompt\":")).exits(2).stderr_has("line 3");
    assert!(server.seen().is_empty());
    assert_eq!(
        run_on(&flawed).exits(0).stderr_has("line 2").json()["run"]["dataset"]["skipped"][0]["rows"],
        1
    );
}

#[test]
fn the_scripts_wrapper_gets_its_prompts_and_its_two_lines() {
    let rows: Vec<_> = ["one", "two", "three"]
        .map(|value| json!({"conversations": [{"from": "human", "value": value}]}))
        .into();
    let file = temp_file(json!(rows).to_string());
    let script = |url: &str| {
        let flags = "--num-prompts 500 --max-seconds 300 --concurrency 1 --max-tokens 256";
        execute(&format!("--base-url {url} --model a --dataset {} {flags}", file.path().display()))
    };
    let server = Mock::measuring(|number, request, responder| {
        if number == 1 { responder.respond(400, "no") } else { responder.respond_normally(request) }
    });
    let run = script(&server.url).exits(0).stderr_has("Warning (failures)");
    assert_eq!(prompts(&server), ["one", "two", "three"]);
    assert!(run.records("warmup").is_empty());

    let [result, json] = run.stdout.lines().collect::<Vec<_>>()[..] else { panic!("{}", run.stdout) };
    let json: serde_json::Value = serde_json::from_str(json.strip_prefix("JSON ").unwrap()).unwrap();
    let expected = format!(
        "RESULT prefill_toks={} decode_toks={} completed=2 errors=1 duration_s={} hit_time_cap=False",
        json["prefill_toks"], json["decode_toks"], json["duration_s"]
    );
    assert_eq!(result, expected);
    assert_eq!(json["prompt_tokens"], 16);
    assert_eq!(json["tpot_median_ms"], json!(null));

    let refusing = Mock::measuring(|_, _, responder| responder.respond(400, "no"));
    assert_eq!(script(&refusing.url).exits(1).stdout, "RESULT error=no_successful_requests errors=3\n");
}
