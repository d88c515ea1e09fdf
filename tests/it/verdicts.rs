//! `--slo`, `search` and `soak` on the simulator. Its steps are long, so that a busy machine changes no verdict.

use std::fs;

use crate::common::*;
use serde_json::{Value, json};

/// Past its five slots, a request waits for a whole reply of over a second.
const FIVE_SLOTS: &str = "--slots 5 --step-ms 300 --step-ms-per-request 0";
const PROBES: &str = "--input-tokens 32 --max-tokens 5 --num-prompts 1x --warmup 0 --no-telemetry --slo ttft_max<=700ms --format json";

#[test]
fn a_search_finds_the_edge_that_a_whole_sweep_finds() {
    let (sim, other) = (Sim::start(FIVE_SLOTS), Sim::start(FIVE_SLOTS));
    let sweep = start(binary(&format!(
        "run --base-url {} --concurrency 1,2,3,4,5,6,7,8 --stop-on-miss {PROBES}",
        other.url
    )));
    let search = execute(&format!("search --base-url {} --concurrency 2..16 {PROBES}", sim.url)).exits(0);
    let sweep = sweep.finish().exits(0);
    let met: Vec<Value> = sweep.points().iter().map(|point| point["slo"]["met"].clone()).collect();
    assert_eq!(
        (json!(met), &sweep.json()["partial"]),
        (json!([true, true, true, true, true, false]), &json!(false))
    );

    let loads: Vec<Value> = search.points().iter().map(|point| point["concurrency"].clone()).collect();
    assert_eq!(
        (json!(loads), &search.json()["capacity"]["concurrency"]),
        (json!([2, 4, 8, 6, 5, 6, 5]), &json!(5))
    );
    on("report", &search.archive())
        .shows("Capacity: 5 users.")
        .shows("With 6 users, it missed ttft_max<=700ms (1.");
    on("verify", &search.archive()).exits(0);
}

#[test]
fn a_search_tells_no_capacity_from_no_verdict_and_resumes() {
    let none = execute("search --simulate --num-prompts 2x --max-tokens 4 --slo ttft_p50<=1ms --format json")
        .exits(1);
    assert_eq!((none.points().len(), &none.json()["capacity"]), (2, &Value::Null));

    execute("search --simulate --max-tokens 4 --slo failed<=0 --no-telemetry --total-seconds 4")
        .exits(4)
        .shows("did not finish");

    let sim = Sim::start(FIVE_SLOTS);
    let running = start(binary(&format!("search --base-url {} --concurrency 4..6 {PROBES}", sim.url)));
    let folder = running.wait_for_record_of("in32-out5-c6");
    running.signal("KILL");
    let _killed = running.finish();
    let resumed = on("run --format json --resume", &folder).exits(0);
    assert_eq!((&resumed.json()["capacity"]["concurrency"], resumed.points().len()), (&json!(5), 5));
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
        execute(&format!("{flags} --simulate")).exits(2).says(fix);
    }
}

const SLOW_STEPS: &str = "--prefill-ms 400 --step-ms 50 --step-ms-per-request 0 --prefill-jitter-ms 20";

fn soak(url: &str, flags: &str) -> Running {
    let mut command = binary(&format!(
        "soak --base-url {url} --concurrency 16 --max-tokens 12 --max-seconds 20 --window 2 --format json {flags}"
    ));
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

/// The soak failed with a trouble of that kind or figure, which began in that time, and the command was told once.
#[track_caller]
fn assert_trouble(run: Run, what: &str, began_s: std::ops::Range<f64>) -> Run {
    let soak = run.json()["soak"].take();
    let found = soak["troubles"]
        .as_array()
        .unwrap()
        .iter()
        .find(|trouble| trouble["kind"] == what || trouble["figure"] == what);
    assert!(found.is_some_and(|trouble| began_s.contains(&trouble["began_s"].as_f64().unwrap())), "{soak}");
    assert_eq!(
        fs::read_to_string(run.folder.path().join("alerts")).unwrap().matches(what).count(),
        1,
        "{}",
        run.stderr
    );
    run.exits(1)
}

#[test]
fn soaks_pass_when_steady_and_fail_on_what_goes_wrong_by_itself() {
    let flags = [
        "",
        "--slide 0.2@10..12",
        "--acceptance 0.9,0.8,0.7 --acceptance-half-life 20",
        "--fault http_5xx=0.06 --faults-after 20",
    ];
    let sims = flags.map(|flags| Sim::start(&format!("{SLOW_STEPS} {flags}")));
    let short = run(&sims[0].url, "--concurrency 16 --max-tokens 12 --max-seconds 3").exits(0);
    let baseline = format!("--baseline {}", short.archive().display());
    execute(&format!("soak --simulate {baseline}")).exits(2).says("(out12-c16)");
    let [steady, sliding, decaying, failing] = [0, 1, 2, 3]
        .map(|index| soak(&sims[index].url, [&baseline, "--slo e2e_p50<=1ms", "", ""][index]))
        .map(Running::finish);

    let steady = steady.exits(0);
    assert!(
        !steady.folder.path().join("alerts").exists() && steady.stderr.matches("/0:20] ").count() == 10,
        "{}",
        steady.stderr
    );
    let distance = steady.json()["soak"]["baseline"]
        .as_array()
        .unwrap()
        .iter()
        .find(|one| one["figure"] == "tpot_p50_ms")
        .unwrap()
        .clone();
    assert!(distance["change"].as_f64().unwrap().abs() < 0.1);
    on("verify", &steady.archive()).exits(0);
    assert!(sliding.stderr.contains("The last 3 windows missed e2e_p50<=1ms."), "{}", sliding.stderr);
    assert_trouble(sliding, "tpot_p50_ms", 7.0..13.0);
    assert_trouble(decaying, "acceptance_length", 0.0..9.0);
    assert_trouble(failing, "success>=99%", 0.0..5.0);
}

#[test]
fn a_soak_rides_out_a_stall_and_a_restart_and_gives_up_on_an_outage() {
    let [stalling, restarting, dying] = [(); 3].map(|()| Sim::start(SLOW_STEPS));
    let [stalled, restarted, abandoned] = [(&stalling, ""), (&restarting, ""), (&dying, "--max-outage 3")]
        .map(|(sim, flags)| soak(&sim.url, flags));
    [&stalled, &restarted, &abandoned].iter().for_each(|running| wait_for_window(running, "0:06"));
    let port = restarting.url.rsplit(':').next().unwrap().to_owned();
    stalling.signal("STOP");
    drop((restarting, dying));
    wait_for_window(&stalled, "0:12");
    stalling.signal("CONT");
    let _back = Sim::start(&format!("{SLOW_STEPS} --port {port}"));

    let stalled = assert_trouble(stalled.finish(), "stall", 5.0..9.0);
    assert!(!stalled.stderr.contains("ALERT (drift"), "{}", stalled.stderr);
    let restarted = assert_trouble(restarted.finish(), "restart", 5.0..9.0);
    assert!(
        restarted.stderr.find("ALERT (restart") < restarted.stderr.find("[0:14/"),
        "{}",
        restarted.stderr
    );
    assert!(count(&restarted.points()[0]["windows"][9]["ok"]) > 0);
    let abandoned = abandoned.finish().exits(3).says("--max-outage");
    assert_eq!(
        (&abandoned.json()["partial"], &abandoned.json()["soak"]["verdict"]),
        (&json!(true), &json!("fail"))
    );
}

#[test]
fn a_soak_is_reported_on_while_it_runs_and_resumes_its_remaining_time() {
    let sim = Sim::start(SLOW_STEPS);
    let running = soak(&sim.url, "");
    wait_for_window(&running, "0:08");
    let folder = running.wait_for_record_of("out12-c16");
    on("report", &folder).exits(0).shows("no verdict");
    running.signal("KILL");
    let _killed = running.finish();

    let resumed = on("soak --format json --resume", &folder).exits(0).says("give --on-alert again");
    let soak = &resumed.json()["soak"];
    assert!(
        (soak["elapsed_s"].as_f64().unwrap() - 20.0).abs() < 1.5
            && soak["gaps"].as_array().unwrap().len() == 1,
        "{soak}"
    );
    let archive = std::path::PathBuf::from(resumed.json()["archive"]["path"].as_str().unwrap());
    on("verify", &archive).exits(0);
    let rows = on("report --format requests-csv", &archive).stdout.lines().count() as u64 - 1;
    assert_eq!(rows, count(&resumed.points()[0]["requests"]["sent"]));
    assert!(packing::unpack(&archive).iter().all(|(_, contents)| !contents.contains("tee -a")));
}
