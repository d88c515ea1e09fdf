use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::sim::test_client::*;
use crate::sim::{Config, Dialect, Simulator};

/// The values of the series with exactly this name.
fn values(page: &RawResponse, name: &str) -> Vec<f64> {
    let lines = page.body.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

/// A JSON number or array of numbers, as a list.
fn numbers(value: &Value) -> Vec<f64> {
    match value.as_array() {
        Some(list) => list.iter().map(|number| number.as_f64().unwrap()).collect(),
        None => vec![value.as_f64().unwrap()],
    }
}

/// A simulator that has served the same prompt of 40 tokens twice.
fn start_with_history(config: Config) -> Simulator {
    let simulator = start(config);
    for _ in 0..2 {
        simulator.post(COMPLETIONS, &completion(json!("word ".repeat(39)), json!({})));
    }
    simulator
}

/// Each of `series` is a metric's name, and the key of the value in `/truth` that it must equal.
fn assert_equal_to_truth(simulator: &Simulator, path: &str, series: &[(&str, &str)]) {
    let page = simulator.get(path);
    let truth = simulator.truth();
    for (name, key) in series {
        assert!(numbers(&truth[key])[0] > 0.0, "{key}");
        assert_eq!(values(&page, name), numbers(&truth[key]), "{name}");
    }
}

#[test]
fn vllms_counters_equal_the_truth_and_outlive_its_reset() {
    let simulator = start_with_history(speculating(Dialect::Vllm));
    let series = [
        ("vllm:spec_decode_num_drafts_total", "steps"),
        ("vllm:spec_decode_num_draft_tokens_total", "drafted"),
        ("vllm:spec_decode_num_accepted_tokens_total", "accepted"),
        ("vllm:spec_decode_num_accepted_tokens_per_pos_total", "accepted_per_position"),
        ("vllm:prompt_tokens_total", "prompt_tokens"),
        ("vllm:prefix_cache_hits_total", "cached_tokens"),
        ("vllm:generation_tokens_total", "output_tokens"),
    ];
    assert_equal_to_truth(&simulator, "/metrics", &series);
    simulator.reset_truth();
    let page = simulator.get("/metrics");
    assert_eq!(values(&page, "vllm:generation_tokens_total"), [200.0]);
    assert!(values(&page, "vllm:spec_decode_num_drafts_created")[0] > 1e9);

    let without_speculation = start_with_history(instant(Dialect::Vllm)).get("/metrics");
    assert!(!without_speculation.body.contains("spec_decode"));
}

#[test]
fn gauges_follow_the_queue_and_return_to_zero() {
    let simulator = start(Config { slots: 2, step_ms: 1e6, ..instant(Dialect::Vllm) });
    let gauges = || {
        let page = simulator.get("/metrics");
        ["vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"]
            .map(|name| values(&page, name)[0])
    };
    let sockets: Vec<_> = (0..5).map(|_| simulator.send(CHAT, &chat(json!({})))).collect();
    simulator.wait_for("in_flight", 5);
    // Two prompts of 16 tokens and two first tokens take three blocks.
    assert_eq!(gauges(), [2.0, 3.0, 3.0 / 65_536.0]);
    drop(sockets);
    simulator.wait_for("in_flight", 0);
    assert_eq!(gauges(), [0.0; 3]);
}

#[test]
fn llama_server_leaves_cached_tokens_out_of_its_prompt_counter() {
    let simulator = start_with_history(speculating(Dialect::LlamaServer));
    assert_eq!(values(&simulator.get("/metrics"), "llamacpp:prompt_tokens_total"), [48.0]);
    let series = [
        ("llamacpp:spec_decode_num_drafts_total", "steps"),
        ("llamacpp:spec_decode_num_accepted_tokens_per_pos_total", "accepted_per_position"),
    ];
    assert_equal_to_truth(&simulator, "/metrics", &series);
}

#[test]
fn sglangs_acceptance_length_includes_the_bonus_token() {
    let mut config = instant(Dialect::Sglang);
    config.speculation.acceptance = vec![1.0, 0.0];
    let simulator = start_with_history(config);
    let page = simulator.get("/metrics");
    assert_eq!(values(&page, "sglang:spec_accept_length"), [2.0]);
    assert_eq!(values(&page, "sglang:spec_accept_rate"), [0.5]);
    assert_equal_to_truth(&simulator, "/metrics", &[("sglang:spec_verify_calls_total", "steps")]);
}

#[test]
fn trtllms_records_add_up_to_the_truth_and_are_gone_once_read() {
    let simulator = start_with_history(Config { step_ms: 0.5, ..speculating(Dialect::Trtllm) });
    let records = simulator.get("/metrics").json();
    for (field, key) in [
        ("numRequestsWithDraftTokens", "steps"),
        ("numDraftTokens", "drafted"),
        ("numAcceptedTokens", "accepted"),
    ] {
        let counts = records
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|record| record["specDecodingStats"][field].as_u64());
        assert_eq!(counts.sum::<u64>(), simulator.truth()[key]);
    }
    assert_eq!(simulator.get("/metrics").json(), json!([]));
    assert_eq!(simulator.get("/prometheus/metrics").status, 404);
}

#[test]
fn trtllms_exporter_has_two_families_and_empties_the_records() {
    let simulator = start_with_history(Config { trtllm_prometheus: true, ..speculating(Dialect::Trtllm) });
    assert_eq!(simulator.get("/metrics").json(), json!([]));
    let series = [
        ("trtllm_spec_decode_num_draft_tokens_total", "drafted"),
        ("trtllm_spec_decode_num_accepted_tokens_total", "accepted"),
        ("trtllm_spec_decode_accepted_tokens_total", "accepted_per_position"),
    ];
    assert_equal_to_truth(&simulator, "/prometheus/metrics", &series);
}

#[test]
fn metrics_that_are_off_look_as_they_do_on_the_engine() {
    for (engine, status) in [(Dialect::Vllm, 404), (Dialect::LlamaServer, 501), (Dialect::Trtllm, 200)] {
        let page = start_with_history(Config { metrics: false, ..instant(engine) }).get("/metrics");
        assert_eq!(page.status, status);
        assert_eq!(page.body == "[]", engine == Dialect::Trtllm);
    }
    assert_eq!(start(instant(Dialect::Ollama)).get("/metrics").status, 404);
}

#[test]
fn trtllms_records_stall_the_server_when_statistics_are_off_or_it_is_idle() {
    let stalls_after_reads = |config, reads| {
        let simulator = start_with_history(config);
        for _ in 0..reads {
            simulator.get("/metrics");
        }
        simulator.truth()["metrics_stalls"].clone()
    };
    assert_eq!(stalls_after_reads(instant(Dialect::Trtllm), 1), 0);
    assert_eq!(stalls_after_reads(instant(Dialect::Trtllm), 2), 1);
    assert_eq!(stalls_after_reads(Config { metrics: false, ..instant(Dialect::Trtllm) }, 1), 1);

    let with_exporter = start_with_history(Config { trtllm_prometheus: true, ..instant(Dialect::Trtllm) });
    assert_eq!(with_exporter.get("/prometheus/metrics").status, 200);
    assert_eq!(with_exporter.truth()["metrics_stalls"], 0);
}

#[test]
fn a_stall_holds_up_the_streams_and_its_read_takes_twice_as_long() {
    let stall = Duration::from_millis(50);
    let config = Config { metrics: false, metrics_stall: stall, step_ms: 1.0, ..instant(Dialect::Trtllm) };
    let simulator = start(config);
    let _stream = simulator.send(CHAT, &endless_chat());
    simulator.wait_for("prompt_tokens", 16);
    let started = Instant::now();
    let read = simulator.send_raw("GET", "/metrics", CONNECTION_CLOSE, "");
    // The stall is counted before it begins, so only a server that goes on serving could show it sooner.
    simulator.wait_for("metrics_stalls", 1);
    assert!(started.elapsed() >= stall);
    assert_eq!(RawResponse::read(read).body, "[]");
    assert!(started.elapsed() >= 2 * stall);
}
