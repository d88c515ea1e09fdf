use std::io::Read;
use std::time::Duration;

use serde_json::json;

use crate::sim::test_client::*;
use crate::sim::{Config, Dialect};

#[test]
fn other_running_requests_slow_each_step() {
    let simulator = start(Config { step_ms_per_request: 2.0, ..instant(Dialect::Vllm) });
    let _others: Vec<_> = (0..4).map(|_| simulator.send(CHAT, &endless_chat())).collect();
    simulator.wait_for("prompt_tokens", 64);
    simulator.post(CHAT, &chat(json!({"max_tokens": 6})));
    let record = &simulator.truth()["requests"][0];
    // Five steps, each of 2 ms for each of five running requests.
    assert!(integer(record, "last_token_us") - integer(record, "arrival_us") >= 49_999);
}

#[test]
fn a_stream_interval_groups_all_but_the_first_token() {
    let simulator = start(Config { stream_interval: 20, reply_tokens: Some(32), ..instant(Dialect::Vllm) });
    let response = simulator.post(COMPLETIONS, &completion(json!("Hi"), json!({})));
    assert_eq!(response.words_per_chunk(), [1, 20, 11]);
}

#[test]
fn accepted_tokens_leave_as_one_chunk_or_as_a_burst() {
    let words_per_chunk = |engine| {
        let mut config = instant(engine);
        config.speculation.acceptance = vec![1.0, 1.0, 0.0];
        start(config).post(COMPLETIONS, &completion(json!("Hi"), json!({}))).words_per_chunk()
    };
    assert_eq!(words_per_chunk(Dialect::Vllm), [1, 3, 3, 3, 2]);
    assert_eq!(words_per_chunk(Dialect::LlamaServer), [1; 12]);
}

#[test]
fn headers_leave_before_prefill_only_on_some_engines() {
    for (engine, is_early) in [(Dialect::Vllm, true), (Dialect::LlamaServer, false), (Dialect::Sglang, false)]
    {
        let simulator = start(Config { prefill_ms: 1e6, ..instant(engine) });
        let mut socket = simulator.send(CHAT, &chat(json!({})));
        if !is_early {
            simulator.wait_for("in_flight", 1);
            socket.set_read_timeout(Some(Duration::from_millis(30))).unwrap();
        }
        assert_eq!(socket.read(&mut [0; 64]).is_ok(), is_early, "{engine:?}");
    }
}
