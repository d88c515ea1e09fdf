use super::*;

fn micros(record: &Value, key: &str) -> u64 {
    record[key].as_u64().unwrap()
}

fn endless() -> Value {
    chat(json!({"ignore_eos": true}))
}

#[test]
fn the_truth_has_the_times_and_counts_of_a_request_until_it_is_reset() {
    let simulator = start(Config { prefill_ms: 20.0, step_ms: 2.0, ..instant(Engine::Vllm) });
    let started = Instant::now();
    simulator.post(CHAT, &chat(json!({"max_tokens": 11})));
    let seen = started.elapsed().as_micros() as u64;

    let truth = simulator.truth();
    let record = &truth["requests"][0];
    let since_arrival = |key| micros(record, key) - micros(record, "arrival_us");
    assert!(since_arrival("first_token_us") >= 19_999);
    assert!((39_999..=seen).contains(&since_arrival("last_token_us")));
    assert_eq!((&record["max_tokens"], &record["outcome"]), (&json!(11), &json!("completed")));
    assert_eq!((&truth["prompt_tokens"], &truth["output_tokens"]), (&json!(16), &json!(11)));

    Answer::read(simulator.send_with("DELETE", "/truth", "connection: close\r\n", ""));
    let truth = simulator.truth();
    assert_eq!((&truth["received"], &truth["requests"]), (&json!(0), &json!([])));
}

#[test]
fn the_queue_is_served_in_order_once_a_client_leaves_its_slot() {
    let simulator = start(Config { slots: 1, step_ms: 1.0, ..instant(Engine::Sglang) });
    let mut sockets = Vec::new();
    for body in [endless(), chat(json!({})), endless(), chat(json!({}))] {
        sockets.push(simulator.send(CHAT, &body));
        simulator.wait_for("in_flight", sockets.len() as u64);
    }
    assert_eq!(simulator.truth()["prompt_tokens"], 16);
    drop(sockets.remove(2));
    simulator.wait_for("disconnected", 1);
    drop(sockets.remove(0));
    assert!(sockets.into_iter().all(|socket| Answer::read(socket).is_done()));

    let truth = simulator.truth();
    let records = truth["requests"].as_array().unwrap();
    assert_eq!(records.iter().map(|record| micros(record, "number")).collect::<Vec<_>>(), [3, 1, 2, 4]);
    assert!(records[0]["slot_us"].is_null());
    assert!(micros(&records[3], "slot_us") >= micros(&records[2], "last_token_us"));
    assert_eq!(truth["peak_in_flight"], 4);
}

#[test]
fn other_running_requests_slow_each_step() {
    let simulator = start(Config { step_ms_per_request: 2.0, ..instant(Engine::Vllm) });
    let _others: Vec<_> = (0..4).map(|_| simulator.send(CHAT, &endless())).collect();
    simulator.wait_for("prompt_tokens", 64);
    simulator.post(CHAT, &chat(json!({"max_tokens": 6})));
    let record = &simulator.truth()["requests"][0];
    assert!(micros(record, "last_token_us") - micros(record, "arrival_us") >= 49_999);
}

#[test]
fn the_cache_switch_works_only_in_its_own_dialect() {
    let cached = |config: Config, switch: Value| {
        let simulator = start(config);
        let prompt = json!("word ".repeat(40));
        simulator.post(COMPLETIONS, &completion(prompt.clone(), json!({})));
        let answer = simulator.post(COMPLETIONS, &completion(prompt, switch));
        assert_eq!(
            answer.last("/usage/prompt_tokens_details/cached_tokens"),
            simulator.truth()["cached_tokens"]
        );
        simulator.truth()["cached_tokens"].clone()
    };
    let (salt, no_reuse) = (json!({"cache_salt": "fresh"}), json!({"cache_prompt": false}));
    assert_eq!(cached(instant(Engine::Vllm), salt.clone()), 0);
    assert_eq!(cached(instant(Engine::Vllm), no_reuse.clone()), 32);
    assert_eq!(cached(instant(Engine::LlamaServer), salt.clone()), 32);
    assert_eq!(cached(instant(Engine::LlamaServer), no_reuse), 0);
    assert_eq!(cached(Config { cache_switch: false, ..instant(Engine::Vllm) }, salt), 32);
    assert_eq!(cached(Config { prefix_cache: false, ..instant(Engine::Vllm) }, json!({})), 0);
}

#[test]
fn a_cache_hit_shortens_prefill() {
    let simulator = start(Config { prefill_tokens_per_s: 1000.0, ..instant(Engine::LlamaServer) });
    let body = completion(json!(vec![7; 40]), json!({}));
    let prefill_ms =
        || simulator.post(COMPLETIONS, &body).last("/timings/prompt_ms").as_f64().unwrap().round();
    assert_eq!((prefill_ms(), prefill_ms()), (40.0, 8.0));
}

#[test]
fn a_stream_interval_groups_all_but_the_first_token() {
    let simulator = start(Config { stream_interval: 20, reply_tokens: Some(32), ..instant(Engine::Vllm) });
    assert_eq!(
        simulator.post(COMPLETIONS, &completion(json!("Hi"), json!({}))).words_per_chunk(),
        [1, 20, 11]
    );
}

#[test]
fn dropping_the_simulator_ends_its_streams() {
    let simulator = start(Config { step_ms: 1e6, ..instant(Engine::Vllm) });
    let socket = simulator.send(CHAT, &endless());
    simulator.wait_for("output_tokens", 1);
    drop(simulator);
    let answer = Answer::read(socket);
    assert!(!answer.whole && answer.error.is_none(), "{answer:?}");
}

#[test]
fn a_port_in_use_is_an_error() {
    let first = start(Config::default());
    let error = Simulator::start(Config::default(), first.address).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
}
