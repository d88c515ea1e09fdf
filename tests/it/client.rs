//! The client's watch over itself, and its needs of this machine.

use std::process::Command;
use std::time::Duration;

use crate::common::mock::Mock;
use crate::common::*;

#[test]
fn a_client_that_is_frozen_for_a_while_says_so() {
    let sim = Sim::start("");
    let running =
        start(run_command(&sim.url, "--concurrency 2 --max-tokens 80 --max-seconds 5 --idle-timeout 2"));
    running.wait_for_record_of("out80-c2");
    running.signal("STOP");
    std::thread::sleep(Duration::from_millis(2500));
    running.signal("CONT");
    let point = running.finish().exits(0).points().remove(0);
    assert!(point["client"]["loop_lag_ms"]["max"].as_f64().unwrap() >= 2400.0, "{}", point["client"]);
    assert!(findings(&point, "warning").contains(&"client_lag".into()));
    assert_eq!(point["requests"]["failed"], 0, "the server never paused");
}

#[test]
fn workers_are_spread_over_the_threads() {
    let run = execute("run --simulate --concurrency 6 --threads 3 --num-prompts 12 --max-tokens 20").exits(0);
    let events = run.file("events.jsonl");
    let vitals: serde_json::Value =
        serde_json::from_str(events.lines().find(|line| line.contains("client_vitals")).unwrap()).unwrap();
    let threads = vitals["thread_cpu_us"].as_array().unwrap();
    assert!(threads.len() == 3 && threads.iter().all(|cpu_us| count(cpu_us) > 0), "{vitals}");
}

#[test]
fn the_open_file_limit_is_raised_or_the_run_refused_with_the_fix() {
    let server = Mock::healthy();
    let under = |limit: &str| {
        let flags =
            format!("run --base-url {} --concurrency 100 --num-prompts 100 --format json", server.url);
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!("ulimit {limit} && exec \"$0\" {flags}"),
            env!("CARGO_BIN_EXE_bench-serving"),
        ]);
        start(shell).finish()
    };
    under("-n 64").exits(3).says("ulimit -n");
    assert!(server.seen().is_empty());
    assert_eq!(under("-S -n 64").exits(0).points()[0]["requests"]["ok"], 100);
}

#[test]
fn calibrate_compares_each_load_with_the_simulators_own_times() {
    let found = execute("calibrate --concurrency 4,1 --tokens-per-s 50 --format json").exits(0);
    let loads = found.json()["loads"].as_array().unwrap().clone();
    assert_eq!(loads.iter().map(|load| count(&load["concurrency"])).collect::<Vec<_>>(), [1, 4]);
    // The client's clock starts before the server has the request and stops after the server has sent.
    assert!(loads.iter().all(|load| load["ttft_p50_error_ms"].as_f64().unwrap() > 0.0), "{loads:?}");
    assert!(found.results().is_empty());
}
