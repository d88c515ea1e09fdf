use std::io::ErrorKind;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::*;
use crate::sim::Dialect::{LlamaServer, Ollama, Tei, Vllm};
use crate::sim::test_client::*;
use crate::sim::{Simulator, Slowdown};

/// Of 7 tokens.
fn two_texts() -> Value {
    json!({"input": ["one", "two words"]})
}

fn two_documents() -> Value {
    json!({"query": "a red fox", "documents": ["the sky", "the red fox"]})
}

fn failing(fault: InjectedFault) -> Simulator {
    start(Config { faults: vec![(fault, 1.0)], ..instant(Vllm) })
}

/// In either encoding. A `null` becomes NaN.
fn vectors(simulator: &Simulator, request: &Value) -> Vec<Vec<f32>> {
    let body = simulator.post(EMBEDDINGS, request).json();
    let vector = |item: &Value| match &item["embedding"] {
        Value::String(text) => {
            let bytes = BASE64_STANDARD.decode(text).unwrap();
            bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
        }
        numbers => {
            numbers.as_array().unwrap().iter().map(|one| one.as_f64().unwrap_or(f64::NAN) as f32).collect()
        }
    };
    body["data"].as_array().unwrap().iter().map(vector).collect()
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn column(rows: &Value, key: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn a_vector_has_unit_length_and_depends_on_its_text_alone() {
    let simulator = start(instant(Vllm));
    let batch = vectors(&simulator, &two_texts());
    assert!((dot(&batch[0], &batch[0]) - 1.0).abs() < 1e-5);
    assert!(dot(&batch[0], &batch[1]).abs() < 0.3);
    assert_eq!(vectors(&simulator, &json!({"input": "two words", "encoding_format": "base64"})), batch[1..]);

    let short = &vectors(&simulator, &json!({"input": [5, 6], "dimensions": 8}))[0];
    assert_eq!(short.len(), 8);
    assert!((dot(short, short) - 1.0).abs() < 1e-5);
}

#[test]
fn malformed_requests_are_refused() {
    let simulator = start(instant(Vllm));
    for (path, request) in [
        (EMBEDDINGS, json!({})),
        (EMBEDDINGS, json!({"input": ["one", 2]})),
        (EMBEDDINGS, json!({"input": "one", "dimensions": 0})),
        (EMBEDDINGS, json!({"input": "one", "dimensions": 385})),
        (EMBEDDINGS, json!({"input": "one", "encoding_format": "hex"})),
        (RERANK, json!({"documents": ["one"]})),
    ] {
        assert_eq!(simulator.post(path, &request).status, 400, "{request}");
    }
    assert_eq!(simulator.truth()["refused"], 6);
}

#[test]
fn ollama_and_tei_cut_an_input_that_vllm_refuses() {
    let request = json!({"input": ["a b c", "a b c d"]});
    for engine in [Ollama, Tei] {
        let simulator = start(Config { context: 5, ..instant(engine) });
        let batch = vectors(&simulator, &request);
        assert_eq!(batch[0], batch[1], "{engine:?}");
        assert_eq!(simulator.truth()["prompt_tokens"], 10, "{engine:?}");
    }
    let status = |context| start(Config { context, ..instant(Vllm) }).post(EMBEDDINGS, &request).status;
    assert_eq!([status(5), status(6)], [400, 200]);
}

#[test]
fn each_fault_spoils_the_vectors_in_its_own_way() {
    for encoding in ["float", "base64"] {
        let request = json!({"input": ["one", "two words"], "encoding_format": encoding});
        let healthy = vectors(&start(instant(Vllm)), &request);
        let with = |fault| vectors(&failing(fault), &request);
        assert_eq!(with(WrongCount), healthy[..1]);
        assert_eq!(with(WrongDimensions).iter().map(Vec::len).collect::<Vec<_>>(), [384, 385]);
        assert_eq!(with(NotFinite)[1].iter().filter(|value| value.is_nan()).count(), 1);
        assert_eq!(with(ZeroVector), [healthy[0].clone(), vec![0.0; 384]]);
        let duplicates = with(DuplicateVector);
        assert_eq!(duplicates[0], duplicates[1]);
        assert!(dot(&with(UnstableVector)[0], &healthy[0]) < 0.9);
        assert_eq!(with(EqualScores), healthy);
    }
}

#[test]
fn a_single_vector_is_unstable_only_beside_another_request() {
    let simulator = start(Config { faults: vec![(UnstableVector, 1.0)], step_ms: 1e6, ..instant(Vllm) });
    let request = json!({"input": "one"});
    let alone = vectors(&simulator, &request);
    assert_eq!(vectors(&simulator, &request), alone);
    let _running = simulator.send(CHAT, &endless_chat());
    simulator.wait_for("output_tokens", 1);
    assert!(dot(&vectors(&simulator, &request)[0], &alone[0]) < 0.9);
    assert_eq!(simulator.truth()["faults"], json!({"unstable_vector": 1}));
}

#[test]
fn each_fault_spoils_the_ranking_in_its_own_way() {
    let with = |fault, key| column(&failing(fault).post("/rerank", &two_documents()).json()["results"], key);
    assert_eq!(with(ZeroVector, "index"), [1, 0]);
    assert_eq!(with(WrongCount, "index"), [1]);
    assert_eq!(with(EqualScores, "relevance_score"), [0.5, 0.5]);
    assert_eq!(with(NotFinite, "relevance_score")[1], Value::Null);
}

#[test]
fn faults_refuse_the_request_or_break_its_body() {
    let with = |fault| {
        let simulator = failing(fault);
        let response = simulator.post(EMBEDDINGS, &two_texts());
        simulator.wait_for("failed", 1);
        response
    };
    let statuses = [RateLimited, Http4xx, Http5xx, ContextOverflow].map(|fault| with(fault).status);
    assert_eq!(statuses, [429, 400, 500, 400]);
    for (fault, is_whole, error) in
        [(Malformed, true, None), (Truncated, false, None), (Reset, false, Some(ErrorKind::ConnectionReset))]
    {
        let response = with(fault);
        let promised: usize = response.header("content-length").unwrap().parse().unwrap();
        assert_eq!((response.body.len() == promised, response.error), (is_whole, error), "{fault:?}");
        assert!(serde_json::from_str::<Value>(&response.body).is_err(), "{fault:?}");
    }
}

#[test]
fn a_stalled_request_holds_its_slot_until_its_client_leaves() {
    let simulator = start(Config { slots: 1, faults: vec![(Stalled, 1.0)], ..instant(Tei) });
    let first = simulator.send(EMBEDDINGS, &two_texts());
    simulator.wait_for("inputs", 2);
    let _second = simulator.send(EMBEDDINGS, &two_texts());
    simulator.wait_for("in_flight", 2);
    assert!(simulator.get("/metrics").body.contains("\nte_queue_size 1\n"));
    drop(first);
    simulator.wait_for("inputs", 4);
    assert_eq!(simulator.truth()["disconnected"], 1);
}

#[test]
fn a_request_takes_at_least_the_slowed_prefill_of_all_its_tokens() {
    let slide = Some(Slowdown { share: 0.5, from_s: 0.0, to_s: 0.0 });
    let simulator = start(Config { prefill_tokens_per_s: 700.0, slide, ..instant(Vllm) });
    for _ in 0..2 {
        simulator.post(EMBEDDINGS, &two_texts());
    }
    let record = &simulator.truth()["requests"][1];
    assert!(integer(record, "last_token_us") - integer(record, "slot_us") >= 19_999, "{record}");
}

#[test]
fn vllm_counts_embedded_tokens_and_llama_server_does_not() {
    for (engine, line) in [
        (Vllm, "\nvllm:prompt_tokens_total{engine=\"0\",model_name=\"sim\"} 7.0\n"),
        (LlamaServer, "\nllamacpp:prompt_tokens_total 0\n"),
    ] {
        let simulator = start(instant(engine));
        simulator.post(EMBEDDINGS, &two_texts());
        assert_eq!(simulator.truth()["prompt_tokens"], 7);
        assert!(simulator.get("/metrics").body.contains(line), "{engine:?}");
    }
}

#[test]
fn tei_answers_with_bare_lists_and_counts_in_a_header() {
    let simulator = start(Config { context: 100, ..instant(Tei) });
    assert_eq!(simulator.get("/info").json()["max_input_length"], 100);
    assert_eq!(simulator.get("/health").status, 200);
    assert_eq!(simulator.get("/v1/models").status, 404);
    assert_eq!(simulator.post(CHAT, &chat(json!({}))).status, 404);

    let texts = json!({"inputs": ["one", "two words"]});
    let embedded = simulator.post("/embed", &texts);
    assert_eq!(embedded.header("x-compute-tokens"), Some("7"));
    assert_eq!(
        serde_json::from_str::<Vec<Vec<f32>>>(&embedded.body).unwrap(),
        vectors(&simulator, &two_texts())
    );
    assert_eq!(
        column(&simulator.post("/tokenize", &texts).json()[1], "text"),
        ["[CLS]", "two", " words", "[SEP]"]
    );
    let bare = simulator.post("/tokenize", &json!({"inputs": "two words", "add_special_tokens": false}));
    assert_eq!(column(&bare.json()[0], "stop"), [3, 9]);

    let ranked =
        simulator.post("/rerank", &json!({"query": "a red fox", "texts": ["the sky", "the red fox"]}));
    assert_eq!(ranked.header("x-compute-tokens"), Some("17"));
    assert_eq!(column(&ranked.json(), "index"), [1, 0]);
    assert!(
        column(&ranked.json(), "score").iter().all(|score| (0.0..1.0).contains(&score.as_f64().unwrap()))
    );
}

#[test]
fn tei_refuses_in_its_own_words() {
    let simulator = start(Config { context: 3, ..instant(Tei) });
    let too_many = "batch size 33 > maximum allowed batch size 32";
    let too_long = "Input validation error: `inputs` must have less than 3 tokens. Given: 4";
    for (path, request, error) in [
        ("/embed", json!({"inputs": vec!["a"; 33]}), json!({"error": too_many, "error_type": "Validation"})),
        (
            EMBEDDINGS,
            json!({"input": vec!["a"; 33]}),
            json!({"message": too_many, "code": 422, "type": "Validation"}),
        ),
        (
            "/embed",
            json!({"inputs": "a b", "truncate": false}),
            json!({"error": too_long, "error_type": "Validation"}),
        ),
    ] {
        let response = simulator.post(path, &request);
        assert_eq!((response.status, response.json()), (422, error));
    }
    assert_eq!(simulator.post("/embed", &json!({"inputs": vec!["a"; 32]})).status, 200);
}

#[test]
fn a_key_guards_the_routes_of_tei_but_for_its_health() {
    let simulator = start(Config { api_key: Some("key".to_owned()), ..instant(Tei) });
    assert_eq!(["/info", "/health"].map(|path| simulator.get(path).status), [401, 200]);
}
