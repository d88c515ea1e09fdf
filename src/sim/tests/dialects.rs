use clap::ValueEnum;

use super::*;
use Engine::{Generic, LlamaServer, Ollama, Openai, Sglang, Trtllm, Vllm};

#[test]
fn every_engine_streams_as_many_words_as_it_bills() {
    for &engine in Engine::value_variants() {
        let simulator = start(instant(engine));
        let answer = simulator.post(CHAT, &chat(json!({})));
        assert!(answer.is_done() && answer.whole, "{engine:?}: {answer:?}");
        assert_eq!(words(&answer.text("content")), 12);
        assert_eq!(answer.all("/choices/0/delta/role"), ["assistant"]);
        assert_eq!(answer.all("/choices/0/finish_reason"), ["stop"]);
        assert_eq!(answer.last("/usage/prompt_tokens"), 16);
        assert_eq!(answer.last("/usage/completion_tokens"), 12);

        let answer = simulator.post(COMPLETIONS, &completion(json!("Once upon"), json!({"max_tokens": 3})));
        assert_eq!(answer.words_per_chunk(), [1, 1, 1], "{engine:?}");
        assert_eq!(answer.all("/choices/0/finish_reason"), ["length"]);
        assert_eq!(answer.last("/usage/total_tokens"), 5);
    }
}

#[test]
fn reasoning_comes_under_each_engines_keys() {
    for (engine, model, expected) in [
        (Vllm, "sim", (4, 0)),
        (Ollama, "sim", (4, 0)),
        (LlamaServer, "sim", (0, 4)),
        (Sglang, "sim", (0, 4)),
        (Trtllm, "sim", (0, 4)),
        (Trtllm, "gpt-oss-20b", (4, 4)),
        (Openai, "sim", (0, 0)),
    ] {
        let config =
            Config { model: model.to_owned(), reasoning_tokens: 4, stream_interval: 5, ..instant(engine) };
        let answer = start(config).post(CHAT, &chat(json!({})));
        let counts = (words(&answer.text("reasoning")), words(&answer.text("reasoning_content")));
        assert_eq!(counts, expected, "{engine:?}");
        assert_eq!(words(&answer.text("content")), 12);
        assert_eq!(answer.last("/usage/completion_tokens"), 16);
    }
}

#[test]
fn finish_and_usage_sit_where_the_engine_puts_them() {
    let events = |engine| {
        let body = completion(json!("Hi"), json!({"max_tokens": 2}));
        start(instant(engine)).post(COMPLETIONS, &body).events()
    };
    let vllm = events(Vllm);
    assert_eq!((vllm.len(), &vllm[1]["choices"][0]["finish_reason"]), (3, &json!("length")));
    assert_eq!(vllm[2]["choices"], json!([]));

    let llama = events(LlamaServer);
    assert_eq!((llama.len(), &llama[2]["choices"][0]["finish_reason"]), (3, &json!("length")));
    assert_eq!(llama[2]["usage"]["completion_tokens"], 2);
    assert_eq!(llama[2]["timings"]["predicted_n"], 2);

    let totals: Vec<_> = events(Ollama).iter().map(|event| event["usage"]["total_tokens"].clone()).collect();
    assert_eq!(totals, [0, 0, 0, 3]);
}

#[test]
fn usage_can_be_continuous_or_absent() {
    let options = json!({"include_usage": true, "continuous_usage_stats": true});
    let body = chat(json!({"max_tokens": 2, "stream_options": options}));
    assert_eq!(start(instant(Vllm)).post(CHAT, &body).all("/usage/completion_tokens"), [0, 1, 2, 2]);
    let answer = start(Config { usage: false, ..instant(Vllm) }).post(CHAT, &body);
    assert!(answer.is_done() && answer.all("/usage").is_empty());
}

#[test]
fn headers_leave_before_prefill_only_on_some_engines() {
    for (engine, early) in [(Vllm, true), (LlamaServer, false), (Sglang, false)] {
        let simulator = start(Config { prefill_ms: 1e6, ..instant(engine) });
        let mut socket = simulator.send(CHAT, &chat(json!({})));
        if !early {
            simulator.wait_for("in_flight", 1);
            socket.set_read_timeout(Some(Duration::from_millis(30))).unwrap();
        }
        assert_eq!(socket.read(&mut [0; 64]).is_ok(), early, "{engine:?}");
    }
}

#[test]
fn llama_server_closes_a_connection_that_it_promised_to_keep() {
    let simulator = start(instant(LlamaServer));
    let answer = Answer::read(simulator.send_with("POST", CHAT, "", &chat(json!({})).to_string()));
    assert!(answer.head.contains("keep-alive: timeout=5") && !answer.head.contains("connection: close"));
    assert!(answer.whole && answer.is_done() && answer.error.is_none(), "{answer:?}");
}

#[test]
fn an_overflow_has_each_engines_shape_and_words() {
    for (engine, pointer, phrase) in [
        (Vllm, "/error/message", "maximum context length is 10"),
        (Trtllm, "/message", "should not exceed max_num_tokens"),
        (LlamaServer, "/error/type", "exceed_context_size_error"),
        (Sglang, "/message", "is longer than the model's context length"),
        (Ollama, "/error/message", "exceeds the context length"),
        (Openai, "/error/code", "context_length_exceeded"),
    ] {
        let simulator = start(Config { context: 10, ..instant(engine) });
        let answer = simulator.post(CHAT, &chat(json!({})));
        assert_eq!(answer.status, 400);
        assert!(answer.json().pointer(pointer).unwrap().as_str().unwrap().contains(phrase), "{answer:?}");
        assert_eq!(simulator.truth()["refused"], 1);
    }
}

#[test]
fn engines_differ_on_unknown_models_and_token_ids() {
    for (engine, other_model, token_ids) in [(Vllm, 404, 200), (LlamaServer, 200, 200), (Ollama, 404, 400)] {
        let simulator = start(instant(engine));
        assert_eq!(simulator.post(CHAT, &chat(json!({"model": "other"}))).status, other_model);
        assert_eq!(simulator.post(COMPLETIONS, &completion(json!([1, 2]), json!({}))).status, token_ids);
    }
}

#[test]
fn each_engine_has_only_its_own_discovery_routes() {
    let routes = ["/version", "/props", "/server_info", "/api/version"];
    for (engine, owner, own_route) in [
        (Vllm, "vllm", "/version"),
        (Trtllm, "tensorrt_llm", "/version"),
        (LlamaServer, "llamacpp", "/props"),
        (Sglang, "sglang", "/server_info"),
        (Ollama, "library", "/api/version"),
        (Generic, "simulator", ""),
    ] {
        let simulator = start(instant(engine));
        assert_eq!(simulator.get("/v1/models").json()["data"][0]["owned_by"], owner);
        for route in routes {
            assert_eq!(simulator.get(route).status, if route == own_route { 200 } else { 404 });
        }
    }
}

#[test]
fn the_tokenize_routes_agree_with_usage() {
    let vllm = start(instant(Vllm));
    assert_eq!(vllm.post("/tokenize", &chat(json!({}))).json()["count"], 16);
    let tokens = vllm.post("/tokenize", &json!({"prompt": "Grüße, world"})).json();
    assert_eq!(vllm.post("/detokenize", &tokens).json()["prompt"], "Grüße, world");
    assert_eq!(vllm.post("/tokenize", &json!({"content": "Hi"})).status, 400);

    let llama = start(instant(LlamaServer));
    let prompt = &llama.post("/apply-template", &chat(json!({}))).json()["prompt"];
    let count = |body| llama.post("/tokenize", &body).json()["tokens"].as_array().unwrap().len();
    assert_eq!((count(json!({"content": prompt})), count(json!({"prompt": prompt}))), (16, 0));
}

#[test]
fn a_key_and_loading_keep_clients_out() {
    let locked = start(Config { api_key: Some("open".to_owned()), ..instant(Vllm) });
    let status = |key| {
        let headers = format!("connection: close\r\nauthorization: Bearer {key}\r\n");
        Answer::read(locked.send_with("GET", "/v1/models", &headers, "")).status
    };
    assert_eq!((status("open"), status("shut"), locked.get("/v1/models").status), (200, 401, 401));

    let loading = start(Config { loading: Duration::from_secs(1000), ..instant(LlamaServer) });
    assert_eq!((loading.get("/health").status, loading.get("/truth").status), (503, 200));
}
