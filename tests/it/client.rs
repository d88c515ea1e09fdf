//! The client's checks of its own health, and the resources that it needs.

use std::time::Duration;

use serde_json::json;

use crate::common::mock::Mock;
use crate::common::*;

#[test]
fn a_client_that_is_frozen_for_a_while_says_so() {
    let _cpu = cpu::timing_sensitive();
    let sim = Sim::start("");
    let running =
        start(run_command(&sim.url, "--concurrency 2 --max-tokens 80 --max-seconds 5 --idle-timeout 2"));
    running.wait_for_record_of("out80-c2");
    running.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(2500));
    running.signal(Signal::CONT);
    let point = running.finish().exits(0).first_point();
    assert_within(number(&point["client"]["loop_lag_ms"]["max"]), 2400.0..);
    assert_finding(&point, "warning", "client_lag");
    assert_eq!(point["requests"]["failed"], 0, "the server never paused");
}

#[test]
fn workers_are_spread_over_the_threads() {
    let run = execute("run --simulate --concurrency 6 --threads 3 --num-prompts 12 --max-tokens 20").exits(0);
    let events = json_lines(&run.file("events.jsonl"));
    let vitals = events.iter().find(|event| event["event"] == "client_vitals").unwrap();
    let threads = array(&vitals["thread_cpu_us"]);
    assert_eq!(threads.len(), 3);
    assert!(threads.iter().all(|cpu_us| count(cpu_us) > 0), "{vitals}");
}

#[test]
fn the_open_file_limit_is_raised_or_the_run_refused_with_the_fix() {
    let server = Mock::healthy();
    let arguments =
        format!("run --base-url {} --concurrency 100 --num-prompts 100 --format json", server.url);
    let under = |limit: &str| start(binary_with_ulimit(limit, &arguments)).finish();
    under("-n 64").exits(3).stderr_has("ulimit -n");
    assert!(server.seen().is_empty());
    assert_eq!(under("-S -n 64").exits(0).first_point()["requests"]["ok"], 100);
}

#[test]
fn calibrate_compares_each_load_with_the_simulators_own_times() {
    let found = execute("calibrate --concurrency 4,1 --tokens-per-s 50 --format json").exits(0);
    let loads = array(&found.json()["loads"]).to_vec();
    assert_eq!(column(&loads, "/concurrency"), json!([1, 4]));
    // The client's clock starts before the server has the request and stops after the server has sent.
    assert!(loads.iter().all(|load| number(&load["ttft_p50_error_ms"]) > 0.0), "{loads:?}");
    let source = if cfg!(target_os = "linux") { "kernel" } else { "clock" };
    assert_eq!(column(&loads, "/time_source"), json!([source, source]));
    assert!(found.results().is_empty());
}

#[test]
fn a_server_that_is_late_to_end_the_body_is_no_send_delay() {
    let _cpu = cpu::timing_sensitive();
    let server = Mock::measuring(|_, _, responder| {
        responder.begin_stream()?;
        responder.token()?;
        responder
            .chunk("data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n")?;
        std::thread::sleep(Duration::from_millis(50));
        responder.end_stream()
    });
    let records = run(&server.url, "--num-prompts 20").exits(0).records("measured");
    // The worker is free once it has given up on the body's end, which takes 2 ms.
    let waits = records.windows(2).map(|pair| count(&pair[1]["scheduled_us"]) - count(&pair[0]["end_us"]));
    assert!(waits.max().unwrap() >= 2000);
}
