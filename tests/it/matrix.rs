//! `matrix`, with the simulator as the served command.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::common::*;
use crate::serve::{LOAD, left_running, lines_of, serving, simulator};

fn matrix(flags: &str, serve: &str, variables: &[&str], state: &Path) -> Command {
    let mut command = serving(&format!("matrix {LOAD} {flags}"), serve, state);
    command.args(variables.iter().map(|variable| format!("--vary={variable}")));
    command
}

fn configurations(result: &Value) -> &[Value] {
    array(&result["configurations"])
}

#[test]
fn the_right_configuration_wins_on_a_machine_that_slows_by_a_tenth() {
    let _cpu = cpu::timing_sensitive();
    let state = tempfile::tempdir().unwrap();
    // Launched one after the other, the last would lose its lead of 6% to the drift.
    let step = r#"$(awk "BEGIN { print {step} * (1 + 0.1 * ($(wc -l < "$STATE/pids") - 1) / 8) }")"#;
    let flags = "--num-prompts 2 --warmup 0 --out m";
    let run =
        start(matrix(flags, &simulator(&format!("--step-ms {step}")), &["step=50,51,47"], state.path()))
            .finish()
            .exits(0);
    let result = run.json();
    assert_eq!(result["best"][0], "step=47", "{result:#}");
    assert_eq!(column(configurations(&result), "/best_load"), json!([1, 1, 1]));
    assert_eq!(configurations(&result)[2]["values"], json!({"step": "47"}));
    assert_eq!(left_running(state.path()), [""; 0]);

    let folder = run.folder.path().join("m");
    let again = execute_on("compare --format json", &folder).exits(0).json();
    assert_eq!(column(configurations(&again), "/interval"), column(configurations(&result), "/interval"));
    execute_on("verify", &folder).exits(0);
    let archives: Vec<&Value> =
        configurations(&result).iter().flat_map(|one| array(&one["archives"])).collect();
    let prompts = |archive: &Value| {
        let files = packing::unpack(&run.folder.path().join(string(archive)));
        let plan: Value = serde_json::from_str(packing::contents_of(&files, "plan.json")).unwrap();
        plan["example_request"].clone()
    };
    assert_eq!(archives.len(), 9);
    assert!(archives.iter().all(|archive| prompts(archive) == prompts(archives[0])));
    let post =
        execute_on("compare --format markdown", &folder).exits(0).stdout_has("sim instant --port {port}");
    post.stdout_has(string(&configurations(&result)[0]["runs"][0]["sha256"]));
}

#[test]
fn one_that_fails_to_start_dies_or_fails_requests_is_a_result_and_cannot_win() {
    let state = tempfile::tempdir().unwrap();
    let die_under_load =
        r#"(until grep -qs measured m/kind=dies/*/requests.jsonl; do sleep 0.05; done; kill -KILL $$) &"#;
    let serve = format!("case '{{kind}}' in *dies) {die_under_load} esac; {}", simulator("{kind}"));
    let kinds = [
        "kind.sound=--step-ms 8",
        "kind.bad=--no-such-flag",
        "kind.dies=--step-ms 40 #dies",
        "kind.drops=--fault reset=0.4 --faults-after 8",
    ];
    let run =
        start(matrix("--num-prompts 40 --concurrency 2 --launches 2 --out m", &serve, &kinds, state.path()))
            .finish()
            .exits(0);
    let result = run.json();
    assert_eq!(
        column(configurations(&result), "/status"),
        json!(["measured", "failed_to_start", "died", "measured"])
    );
    assert_eq!((&result["best"], &result["partial"]), (&json!(["kind=sound"]), &json!(false)));
    assert_contains(&configurations(&result)[1]["failed_launches"][0]["log"].to_string(), "--no-such-flag");
    assert_contains(string(&configurations(&result)[3]["left_out"]), "failures");
    assert_eq!((lines_of(state.path(), "stops").len(), left_running(state.path()).len()), (7, 0));

    start(matrix("", &simulator("{kind}"), &kinds[1..2], state.path()))
        .finish()
        .exits(3)
        .stderr_has("no configuration was measured");
}

#[test]
fn a_dry_run_shows_every_command_and_runs_none() {
    let state = tempfile::tempdir().unwrap();
    let flags = "--dry-run --concurrency 1,2 --launches 2 --max-seconds 10 --drain-seconds 0 --warmup 0 --wait-ready 5";
    let run = start(matrix(
        flags,
        &simulator("--slots {concurrency} --step-ms {step}"),
        &["step=1,2"],
        state.path(),
    ))
    .finish()
    .exits(0);
    let order: Vec<String> = array(&run.json()["launches"])
        .iter()
        .map(|launch| string(&launch["command"]).rsplit("--slots ").next().unwrap().replace(" --step-ms", ""))
        .collect();
    assert_eq!(order, ["1 1", "1 2", "2 1", "2 2", "1 2", "1 1", "2 2", "2 1"]);
    assert_eq!(run.json()["longest_seconds"], 120.0);
    assert!(run.results().is_empty() && lines_of(state.path(), "pids").is_empty());
}

#[test]
fn a_matrix_that_is_killed_at_any_moment_leaves_no_server_and_resumes() {
    let state = tempfile::tempdir().unwrap();
    let folder = state.path().join("m");
    let serve = simulator("--loading-seconds 0.2 --step-ms {step}");
    let attempt = |flags: &str| {
        let place = if folder.join("matrix.json").exists() { "--resume" } else { "--out" };
        start(matrix(
            &format!("--num-prompts 3 {place} {} {flags}", folder.display()),
            &serve,
            &["step=5,15"],
            state.path(),
        ))
    };
    let mut random = SmallRng::seed_from_u64(17);
    for signal in
        [Signal::KILL, Signal::KILL, Signal::INT, Signal::KILL, Signal::TERM, Signal::KILL, Signal::KILL]
    {
        let mut running = attempt("");
        std::thread::sleep(Duration::from_millis(random.random_range(50..1800)));
        if !running.process.has_exited() {
            running.signal(signal);
        }
        running.finish();
        let launches = lines_of(state.path(), "pids").len();
        wait_until("the server is gone", || {
            left_running(state.path()).is_empty() && lines_of(state.path(), "stops").len() >= launches
        });
    }
    execute_on("matrix --resume", &folder).exits(2).stderr_has("a stored command is never run");
    attempt("--seed 9").finish().exits(2).stderr_has("cannot change --seed");
    let result = attempt("").finish().exits(0).json();
    assert_eq!(result["partial"], false);
    assert!(configurations(&result).iter().all(|one| array(&one["archives"]).len() == 3), "{result:#}");

    let cut_short = attempt("--launches 50 --total-seconds 2").finish().exits(0).stderr_has("To finish it");
    assert_eq!((&cut_short.json()["partial"], left_running(state.path()).len()), (&json!(true), 0));
}

#[test]
fn a_load_whose_launch_fails_leaves_the_configurations_other_loads() {
    let state = tempfile::tempdir().unwrap();
    let serve = format!(
        "[ {{concurrency}} -le {{most}} ] || exit 1; {}",
        simulator("--step-ms 10 --slots {concurrency}")
    );
    let flags = "--concurrency 1,4 --num-prompts 1x --launches 2 --base-url localhost:{port}/v1";
    let result = start(matrix(flags, &serve, &["most=1,4"], state.path())).finish().exits(0).json();
    assert_eq!(column(configurations(&result), "/best_load"), json!([1, 4]));
    assert_eq!((&result["best"][0], &result["partial"]), (&json!("most=4"), &json!(false)));
    assert_eq!(lines_of(state.path(), "stops").len(), 7);
}

#[test]
fn a_kept_matrix_is_ranked_verified_and_can_be_continued() {
    let result = execute_on("compare --format json", &kept("matrix")).exits(0).json();
    assert_eq!(result["best"], json!(["step=5"]));
    assert_eq!(
        column(configurations(&result), "/status"),
        json!(["measured", "measured", "failed_to_start"])
    );
    execute_on("verify", &kept("matrix")).exits(0);
    let mut command = binary("matrix --dry-run --format json --launches 3 --vary step=5,20,bad --resume");
    command.arg(kept("matrix")).args(["--serve", "bench-serving sim instant --port {port} --step-ms {step}"]);
    assert_eq!(array(&start(command).finish().exits(0).json()["launches"]).len(), 2);
}
