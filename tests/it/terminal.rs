//! What is typed into a terminal, and what it shows.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::common::*;

#[test]
fn the_quick_starts_result_fits_80_by_24() {
    let run = execute("run --simulate --profile quick-start").exits(0);
    // A busy machine adds a warning, which is then the client's own doing.
    let warnings: Vec<&str> = run.stdout.matches("Warning (").collect();
    assert_within(run.stdout.lines().count(), ..=21 + 10 * warnings.len());
    assert!(run.stdout.lines().all(|line| line.chars().count() <= 80), "{}", run.stdout);
    run.stdout_has("ITL").stdout_has("Concurrency").stdout_has("measured mean ISL");
}

/// All that a short sweep writes to a terminal of this name and size.
fn on_terminal(name: &str, size: &str) -> String {
    let sweep = "run --simulate --concurrency 1,2 --max-tokens 16 --max-seconds 1.5";
    let mut command = Command::new("script");
    command.args(["-qec", &format!("stty {size}; '{BINARY}' {sweep}"), "/dev/null"]);
    command.env("TERM", name).env("SHELL", "/bin/sh").stdin(Stdio::null());
    start(command).finish().exits(0).stdout
}

#[test]
#[cfg(target_os = "linux")]
fn a_terminal_with_room_has_a_live_view_and_any_other_plain_lines() {
    let live = on_terminal("xterm", "cols 80 rows 24");
    for part in ["Points so far", "Mean TTFT", "tok/s", "█"] {
        assert_contains(&live, part);
    }
    for (name, size) in
        [("dumb", "cols 80 rows 24"), ("xterm", "cols 40 rows 24"), ("xterm", "cols 80 rows 8")]
    {
        let plain = on_terminal(name, size);
        assert_contains(&plain, "[1/2] out16-c1: ");
        assert_lacks(&plain, "\u{1b}");
    }
}

fn planned(flags: &str, pointer: &str) -> serde_json::Value {
    column(&execute(&format!("run --simulate --dry-run --format json {flags}")).exits(0).points(), pointer)
}

#[test]
fn lengths_take_a_k_and_come_in_pairs() {
    assert_eq!(
        planned("--input-tokens 1k,1.5K --max-tokens 2k", "/id"),
        json!(["in1024-out2048-c1", "in1536-out2048-c1"])
    );
    let pairs = json!(["in1024-out8192-c1", "in8192-out1024-c1"]);
    assert_eq!(planned("--lengths 1k:8k 8k/1k --slo in8k:ttft_p95<=1s", "/id"), pairs);
    let profile = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&profile, "lengths = ['1k:8k', '8k:1k']").unwrap();
    assert_eq!(planned(&format!("--profile {}", profile.path().display()), "/id"), pairs);
    assert_eq!(
        planned("--profile sustained-sweep --lengths 64:8 --concurrency 2", "/id"),
        json!(["in64-out8-c2"])
    );
    execute("run --simulate --dry-run --max-tokens 8,192").exits(0).stderr_has("For one, write 8192.");
    assert_lacks(&execute("run --simulate --dry-run --max-tokens 64,128").stderr, "For one");
    execute("run --simulate --input-tokens 1k:8k").exits(2).stderr_has("--lengths");
    execute("search --simulate --lengths 1k:8k,1k:1k --slo failed<=0").exits(2).stderr_has("one workload");
}

#[test]
fn num_prompts_may_have_a_number_for_each_load() {
    assert_eq!(planned("--concurrency 1 2 4 --num-prompts 10 20 3x", "/num_prompts"), json!([10, 20, 12]));
    assert_eq!(
        planned("--concurrency 1,2 --num-prompts 10 --num-prompts 20", "/num_prompts"),
        json!([20, 20])
    );
    let profile = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&profile, "rate = [1, 2]\nnum-prompts = [5, 7]").unwrap();
    assert_eq!(planned(&format!("--profile {}", profile.path().display()), "/num_prompts"), json!([5, 7]));
    execute("run --simulate --concurrency 1,2 --num-prompts 1,500").exits(2).stderr_has("without its comma");
    execute("run --simulate --concurrency 1,2 --num-prompts 1 2 4")
        .exits(2)
        .stderr_has("3 numbers for 2 loads");

    let first =
        execute("run --simulate instant --lengths 32:4,64:2 --concurrency 1,2 --num-prompts 3,2x").exits(0);
    let repeated = execute_on("run --format json --profile", &first.archive()).exits(0);
    assert_eq!(column(&repeated.points(), "/requests/sent"), json!([3, 4, 3, 4]));
    assert_eq!(column(&repeated.points(), "/mean_output_tokens"), json!([4.0, 4.0, 2.0, 2.0]));
}

#[test]
fn another_tools_flag_gets_its_translation_and_no_lookalike() {
    for flag in ["--request-rate", "--qps"] {
        let run = execute(&format!("run --simulate {flag} 5")).exits(2).stderr_has("use --rate");
        assert_lacks(&run.stderr, "similar argument");
    }
}

#[test]
fn a_dry_run_does_not_pass_the_timeouts_off_as_its_length() {
    let questions =
        rows_file((0..12).map(|number| json!({"question": format!("{number} + 1?"), "answer": number + 1})));
    let run = execute_on("accuracy --simulate --dry-run --dataset", questions.path()).exits(0);
    run.stdout_has("There is no time cap. If every request timed out, it would take 2h 2m.");
}
