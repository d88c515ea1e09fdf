//! `--slo`, `search` and `soak` on the simulator. Its decode steps are slow, so that a busy machine changes
//! no verdict.

use std::fs;

use crate::common::*;
use serde_json::{Value, json};

/// Past its five slots, a request waits for a whole reply of over a second.
const FIVE_SLOTS: &str = "--slots 5 --step-ms 300 --step-ms-per-request 0";
const PROBES: &str = "--input-tokens 32 --max-tokens 5 --num-prompts 1x --warmup 0 --no-telemetry \
    --slo ttft_max<=700ms --format json";

#[test]
fn a_search_finds_the_capacity_that_a_whole_sweep_finds() {
    let _cpu = cpu::timing_sensitive();
    let sim = Sim::start(FIVE_SLOTS);
    let other = Sim::start(FIVE_SLOTS);
    let sweep = start(binary(&format!(
        "run --base-url {} --concurrency 1,2,3,4,5,6,7,8 --stop-on-miss {PROBES}",
        other.url
    )));
    let search = execute(&format!("search --base-url {} --concurrency 2..16 {PROBES}", sim.url)).exits(0);
    let sweep = sweep.finish().exits(0);
    assert_eq!(column(&sweep.points(), "/slo/met"), json!([true, true, true, true, true, false]));
    assert_eq!(sweep.json()["partial"], false);

    assert_eq!(column(&search.points(), "/concurrency"), json!([2, 4, 8, 6, 5, 6, 5]));
    assert_eq!(search.json()["capacity"]["concurrency"], 5);
    execute_on("report", &search.archive())
        .stdout_has("Capacity: concurrency 5.")
        .stdout_has("At concurrency 6, it missed ttft_max<=700ms (1.");
    execute_on("verify", &search.archive()).exits(0);
}

#[test]
fn a_search_tells_no_capacity_from_no_verdict_and_resumes() {
    let _cpu = cpu::timing_sensitive();
    let none = execute("search --simulate --num-prompts 2x --max-tokens 4 --slo ttft_p50<=1ms --format json")
        .exits(1);
    assert_eq!(none.points().len(), 2);
    assert_eq!(none.json()["capacity"], Value::Null);

    execute("search --simulate --max-tokens 4 --slo failed<=0 --no-telemetry --total-seconds 4")
        .exits(4)
        .stdout_has("did not finish");

    let sim = Sim::start(FIVE_SLOTS);
    let running = start(binary(&format!("search --base-url {} --concurrency 4..6 {PROBES}", sim.url)));
    let folder = running.wait_for_record_of("in32-out5-c6");
    running.signal(Signal::KILL);
    let _killed = running.finish();
    let resumed = execute_on("run --format json --resume", &folder).exits(0);
    assert_eq!(resumed.json()["capacity"]["concurrency"], 5);
    assert_eq!(resumed.points().len(), 5);
}

#[test]
fn a_search_whose_harmony_target_rests_on_a_lower_bound_has_no_verdict() {
    execute("search --simulate weak-draft --concurrency 1..1 --warmup 0 --num-prompts 1 --max-tokens 4 --no-token-ids --slo harmony<=0")
        .exits(4)
        .stdout_has("No verdict: harmony<=0");
}

#[test]
fn flags_that_do_not_fit_the_command_are_refused_with_the_fix() {
    for (flags, fix) in [
        ("search", "--slo"),
        ("search --slo failed<=0 --num-prompts 8", "4x"),
        ("search --slo failed<=0 --concurrency 1,2,4", "1..256"),
        ("search --slo failed<=0 --input-tokens 8,16", "one workload"),
        ("run --concurrency 1..8", "bench-serving search"),
        ("run --profile soak", "bench-serving soak"),
        ("run --slo in64:failed<=0", "--input-tokens"),
        ("run --input-tokens 64 --slo harmony<=0", "--endpoint chat"),
        ("soak --concurrency 1,2", "one --concurrency"),
        ("soak --num-prompts 5", "bench-serving run"),
        ("soak --max-seconds 48h --window 1s", "--window 58s"),
        ("soak --max-drift 10", "5%"),
    ] {
        execute(&format!("{flags} --simulate")).exits(2).stderr_has(fix);
    }
}

const SLOW_STEPS: &str = "--prefill-ms 400 --step-ms 50 --step-ms-per-request 0 --prefill-jitter-ms 20";

fn soak(url: &str, flags: &str) -> Running {
    let load = "--concurrency 16 --max-tokens 12 --max-seconds 20 --window 2";
    let mut command = binary(&format!("soak --base-url {url} {load} --format json {flags}"));
    command.args([
        "--on-alert",
        r#"echo "$BENCH_SERVING_ALERT_KIND $BENCH_SERVING_ALERT_FIGURE" | tee -a alerts"#,
    ]);
    start(command)
}

fn wait_for_window(running: &Running, end: &str) {
    wait_until("that window has ended", || {
        fs::read_to_string(running.folder.path().join("stderr")).unwrap().contains(&format!("[{end}/"))
    });
}

/// The soak failed with an incident of that kind or metric, which began within `began_s`, and the
/// `--on-alert` command ran once for it.
#[track_caller]
fn assert_incident(run: Run, kind_or_metric: &str, began_s: std::ops::Range<f64>) -> Run {
    let soak = run.json()["soak"].take();
    let is_it =
        |incident: &&Value| incident["kind"] == kind_or_metric || incident["figure"] == kind_or_metric;
    let Some(incident) = array(&soak["troubles"]).iter().find(is_it) else {
        panic!("no {kind_or_metric} in {soak}");
    };
    assert_within(number(&incident["began_s"]), began_s);
    let alerts = fs::read_to_string(run.folder.path().join("alerts")).unwrap();
    assert_eq!(alerts.matches(kind_or_metric).count(), 1, "{}", run.stderr);
    run.exits(1)
}

#[test]
fn soaks_pass_when_steady_and_fail_on_what_goes_wrong_by_itself() {
    let _cpu = cpu::timing_sensitive();
    let sim_with = |flags| Sim::start(&format!("{SLOW_STEPS} {flags}"));
    let steady_sim = sim_with("");
    let sliding_sim = sim_with("--slide 0.2@10..12");
    let decaying_sim = sim_with("--acceptance 0.9,0.8,0.7 --acceptance-half-life 20");
    let failing_sim = sim_with("--fault http_5xx=0.06 --faults-after 20");
    let short = run(&steady_sim.url, "--concurrency 16 --max-tokens 12 --max-seconds 3").exits(0);
    let baseline = format!("--baseline {}", short.archive().display());
    execute(&format!("soak --simulate {baseline}")).exits(2).stderr_has("(out12-c16)");
    let soaks = [
        soak(&steady_sim.url, &baseline),
        soak(&sliding_sim.url, "--slo e2e_p50<=1ms"),
        soak(&decaying_sim.url, ""),
        soak(&failing_sim.url, ""),
    ];
    let [steady, sliding, decaying, failing] = soaks.map(Running::finish);

    let steady = steady.exits(0);
    assert!(!steady.folder.path().join("alerts").exists(), "{}", steady.stderr);
    assert_eq!(steady.stderr.matches("/0:20] ").count(), 10, "{}", steady.stderr);
    let deltas = &steady.json()["soak"]["baseline"];
    let tpot_delta = array(deltas).iter().find(|delta| delta["figure"] == "tpot_p50_ms").unwrap();
    assert_within(number(&tpot_delta["change"]).abs(), ..0.1);
    execute_on("verify", &steady.archive()).exits(0);
    assert_contains(&sliding.stderr, "so far missing e2e_p50<=1ms");
    assert_contains(&sliding.stderr, "So far the soak has missed e2e_p50<=1ms");
    assert_incident(sliding, "tpot_p50_ms", 7.0..13.0);
    assert_incident(decaying, "acceptance_length", 0.0..9.0);
    assert_incident(failing, "success>=99%", 0.0..5.0);
}

#[test]
fn a_soak_survives_a_stall_and_a_restart_and_gives_up_on_an_outage() {
    let _cpu = cpu::timing_sensitive();
    let [stalling, restarting, dying] = [(); 3].map(|()| Sim::start(SLOW_STEPS));
    let [stalled, restarted, abandoned] = [(&stalling, ""), (&restarting, ""), (&dying, "--max-outage 3")]
        .map(|(sim, flags)| soak(&sim.url, flags));
    for running in [&stalled, &restarted, &abandoned] {
        wait_for_window(running, "0:06");
    }
    let port = restarting.url.rsplit(':').next().unwrap().to_owned();
    stalling.signal(Signal::STOP);
    drop(restarting);
    drop(dying);
    wait_for_window(&stalled, "0:12");
    stalling.signal(Signal::CONT);
    let _back = Sim::start(&format!("{SLOW_STEPS} --port {port}"));

    let stalled = assert_incident(stalled.finish(), "stall", 5.0..9.0);
    assert_lacks(&stalled.stderr, "ALERT (drift");
    let restarted = assert_incident(restarted.finish(), "restart", 5.0..9.0);
    assert!(
        restarted.stderr.find("ALERT (restart") < restarted.stderr.find("[0:14/"),
        "{}",
        restarted.stderr
    );
    assert!(count(&restarted.first_point()["windows"][9]["ok"]) > 0);
    assert_within(number(&restarted.json()["soak"]["availability"]), 0.4..0.8);
    assert_eq!(restarted.first_point()["slo"]["met"], false);
    let abandoned = abandoned.finish().exits(3).stderr_has("--max-outage");
    assert_eq!(abandoned.json()["partial"], true);
    assert_eq!(abandoned.json()["soak"]["verdict"], "fail");
}

#[test]
fn a_soak_tells_its_own_pause_from_a_stall_and_fails_on_arrivals_that_it_cannot_send() {
    let _cpu = cpu::timing_sensitive();
    let [healthy, full] = [(); 2].map(|()| Sim::start(SLOW_STEPS));
    let paused = soak(&healthy.url, "--slo e2e_p99<=4s --max-outage 4");
    // Sixteen at a time take about a second each.
    let overloaded = soak(&full.url, "--rate 32");
    wait_for_window(&paused, "0:06");
    paused.signal(Signal::STOP);
    wait_for_window(&overloaded, "0:12");
    paused.signal(Signal::CONT);

    let paused = paused.finish().exits(4);
    assert_lacks(&paused.stderr, "ALERT");
    assert_contains(string(&paused.json()["soak"]["reason"]), "this machine stood still");
    assert_finding(&paused.json(), "warning", "client_paused");
    execute_on("verify", &paused.archive()).exits(0);

    let overloaded = assert_incident(overloaded.finish(), "overload", 0.0..4.0);
    assert!(
        overloaded.stderr.find("ALERT (overload") < overloaded.stderr.find("[0:20/"),
        "{}",
        overloaded.stderr
    );
    assert_eq!(overloaded.first_point()["open_loop"]["queue"]["trend"], "growing");
}

#[test]
fn a_soak_is_reported_on_while_it_runs_and_resumes_its_remaining_time() {
    let _cpu = cpu::timing_sensitive();
    let sim = Sim::start(SLOW_STEPS);
    let running = soak(&sim.url, "");
    wait_for_window(&running, "0:08");
    let folder = running.wait_for_record_of("out12-c16");
    execute_on("report", &folder).exits(0).stdout_has("no verdict");
    running.signal(Signal::KILL);
    let _killed = running.finish();

    let resumed =
        execute_on("soak --format json --resume", &folder).exits(0).stderr_has("give --on-alert again");
    let soak = &resumed.json()["soak"];
    assert_within((number(&soak["elapsed_s"]) - 20.0).abs(), ..1.5);
    assert_eq!(array(&soak["gaps"]).len(), 1, "{soak}");
    let archive = resumed.printed_archive();
    execute_on("verify", &archive).exits(0);
    let rows = execute_on("report --format requests-csv", &archive).stdout.lines().count() as u64 - 1;
    assert_eq!(rows, count(&resumed.first_point()["requests"]["sent"]));
    assert!(packing::unpack(&archive).iter().all(|(_, contents)| !contents.contains("tee -a")));
}
