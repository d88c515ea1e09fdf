//! `--serve`: the server is started, watched and never left behind.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::common::*;

pub const LOAD: &str = "--input-tokens 16 --max-tokens 12 --format json";

/// The simulator behind a shell, beside a second process. It lists their ids in `$STATE/pids`.
pub fn simulator(flags: &str) -> String {
    format!(r#"sleep 600 & echo $$ $! >> "$STATE/pids"; exec {BINARY} sim instant --port {{port}} {flags}"#)
}

/// Its stop command adds a line to `$STATE/stops`.
pub fn serving(arguments: &str, serve: &str, state: &Path) -> Command {
    let mut command = binary(arguments);
    command.args(["--serve", serve, "--stop", r#"echo {port} >> "$STATE/stops""#]).env("STATE", state);
    command
}

pub fn lines_of(state: &Path, name: &str) -> Vec<String> {
    fs::read_to_string(state.join(name)).unwrap_or_default().lines().map(str::to_owned).collect()
}

pub fn left_running(state: &Path) -> Vec<String> {
    let is_alive = |pid: &String| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    lines_of(state, "pids")
        .iter()
        .flat_map(|line| line.split(' '))
        .map(str::to_owned)
        .filter(is_alive)
        .collect()
}

#[track_caller]
fn assert_all_stopped(state: &Path, launches: usize) {
    assert_eq!(left_running(state), [""; 0]);
    assert_eq!(lines_of(state, "stops").len(), launches);
}

#[test]
fn a_launched_server_is_waited_for_sampled_recorded_and_stopped() {
    let state = tempfile::tempdir().unwrap();
    let serve = simulator("--loading-seconds 1 --log-file /dev/stderr --api-key hunter22key");
    let arguments = format!("run {LOAD} --num-prompts 4 --api-key hunter22key");
    let run = start(serving(&arguments, &serve, state.path())).finish().exits(0);
    assert_all_stopped(state.path(), 1);
    let launch = &run.json()["run"]["launch"];
    assert_within(number(&launch["startup_s"]), 1.0..);
    assert_contains(string(&launch["command"]), &format!("--port {} ", lines_of(state.path(), "stops")[0]));
    assert!(count(&launch["idle_process_memory_bytes"]) > 1 << 20);
    assert!(count(&run.first_point()["resources"]["process_memory_peak_bytes"]) > 1 << 20);
    assert!(run.first_point()["server_log"].is_object());
    for text in [run.file("plan.json"), run.file("report.html"), run.stderr.clone()] {
        assert_lacks(&text, "hunter22key");
    }
    execute_on("verify", &run.archive()).exits(0);

    execute_on("run --profile", &run.archive()).exits(2).stderr_has("a stored command is never run");
    execute_on("run --simulate instant --profile", &run.archive()).exits(0);
    assert_all_stopped(state.path(), 1);
}

#[test]
fn a_server_that_exits_or_never_gets_ready_is_reported_with_its_log() {
    let state = tempfile::tempdir().unwrap();
    let fails = |serve: &str, flags: &str| {
        start(serving(&format!("run {LOAD} {flags}"), serve, state.path())).finish().exits(3)
    };
    let exited = fails("echo out of mem''ory, HF_TOKEN=hunter''22key >&2; exit 7 # {port}", "");
    assert_lacks(
        &exited.stderr_has("exited with code 7").stderr_has("| out of memory").stderr,
        "hunter22key",
    );
    fails(&simulator("--loading-seconds 600"), "--wait-ready 2").stderr_has("not ready within --wait-ready");
    assert_all_stopped(state.path(), 2);
}

#[test]
fn a_server_that_dies_ends_even_a_soak_at_once() {
    let state = tempfile::tempdir().unwrap();
    let running =
        start(serving(&format!("soak {LOAD} --max-seconds 600"), &simulator("--step-ms 5"), state.path()));
    running.wait_for_record_of("in16-out12-c1");
    let server: i32 = lines_of(state.path(), "pids")[0].split(' ').next().unwrap().parse().unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(server).unwrap(), Signal::KILL).unwrap();
    let run = running.finish().exits(3).stderr_has("was killed by SIGKILL");
    assert_eq!(run.first_point()["stop_reason"], "server_down");
    assert_all_stopped(state.path(), 1);
}

#[test]
fn a_port_that_answers_is_refused_and_nothing_is_run() {
    let state = tempfile::tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments = format!("run {LOAD} --base-url {}", taken.local_addr().unwrap());
    start(serving(&arguments, &simulator(""), state.path())).finish().exits(3).stderr_has("answers at");
    assert_eq!(fs::read_dir(state.path()).unwrap().count(), 0);
}

#[test]
fn a_server_in_the_background_is_measured_and_ended_by_the_stop_command() {
    let state = tempfile::tempdir().unwrap();
    let detached = format!(
        "setsid sh -c 'echo $$ >> \"$STATE/pids\"; exec timeout 100 {BINARY} sim instant --port {{port}}' &"
    );
    let mut command = serving(&format!("run {LOAD} --num-prompts 2"), &detached, state.path());
    command.args(["--stop", r#"kill $(cat "$STATE/pids")"#]);
    let run = start(command).finish().exits(0);
    assert_eq!(run.json()["run"]["launch"]["idle_process_memory_bytes"], json!(null));
    wait_until("the server has ended", || left_running(state.path()).is_empty());
}

#[test]
fn no_signal_leaves_a_server_even_one_that_ignores_sigterm() {
    std::thread::scope(|scope| {
        for signals in [&[Signal::INT][..], &[Signal::TERM], &[Signal::INT, Signal::INT], &[Signal::KILL]] {
            scope.spawn(move || {
                let state = tempfile::tempdir().unwrap();
                let serve = format!("trap '' TERM; {}", simulator("--step-ms 20"));
                let running = start(serving(&format!("run {LOAD} --max-seconds 100"), &serve, state.path()));
                running.wait_for_record_of("in16-out12-c1");
                for &signal in signals {
                    running.signal(signal);
                    std::thread::sleep(Duration::from_millis(1500));
                }
                running.finish();
                wait_until("the stop command has run", || !lines_of(state.path(), "stops").is_empty());
                wait_until("the server has ended", || left_running(state.path()).is_empty());
            });
        }
    });
}

#[test]
fn a_command_with_the_concurrency_is_launched_for_each_load() {
    let state = tempfile::tempdir().unwrap();
    let arguments = format!("run {LOAD} --num-prompts 2x --concurrency 1,3");
    let run = start(serving(&arguments, &simulator("--slots {concurrency}"), state.path())).finish().exits(0);
    assert_eq!(column(&run.points(), "/concurrency"), json!([1, 3]));
    assert_all_stopped(state.path(), 2);
    let last = run.folder.path().join(string(&run.json()["archives"][1]["path"]));
    let summary = execute_on("report --format json", &last).exits(0).json();
    assert_contains(string(&summary["run"]["launch"]["command"]), "--slots 3");
}

#[test]
fn a_resumed_run_needs_its_command_typed_and_takes_a_new_port() {
    let state = tempfile::tempdir().unwrap();
    let serve = simulator("--step-ms 20");
    let running =
        start(serving(&format!("run {LOAD} --max-seconds 2 --concurrency 1,2"), &serve, state.path()));
    let unfinished = running.wait_for_record_of("in16-out12-c2");
    running.signal(Signal::KILL);
    let _killed = running.finish();
    execute_on("run --resume", &unfinished).exits(2).stderr_has("a stored command is never run");
    let arguments = format!("run --format json --resume {}", unfinished.display());
    let resumed = start(serving(&arguments, &serve, state.path())).finish().exits(0);
    assert_eq!(resumed.json()["partial"], false);
    assert_all_stopped(state.path(), 2);
}

#[test]
fn a_server_that_is_its_shells_child_is_gone_without_a_zombie_when_the_run_ends() {
    let state = tempfile::tempdir().unwrap();
    let serve = format!(
        r#"sh -c 'echo $$ >> "$STATE/pids"; exec {BINARY} sim instant --port {{port}}'; touch "$STATE/went-on""#
    );
    start(serving(&format!("run {LOAD} --num-prompts 2"), &serve, state.path())).finish().exits(0);
    assert!(!Path::new("/proc").join(&lines_of(state.path(), "pids")[0]).exists());
    assert!(!state.path().join("went-on").exists());
}
