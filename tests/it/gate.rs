//! `gate` on real archives. No verdict here rests on how long something took, because the records' timestamps
//! are rewritten.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::*;
use serde_json::{Value, json};
use tempfile::TempDir;

const PLAN: &str = "--simulate instant --input-tokens 32 --max-tokens 8 --num-prompts 4 --repeats 3";

/// What `Workspace::add_run` makes.
#[derive(Clone, Copy)]
struct RunSpec {
    /// The day of January on which it started.
    day: u32,
    /// How long each token of each request took.
    token_ms: u64,
    /// Besides those of `PLAN`.
    flags: &'static str,
}

const NORMAL: RunSpec = RunSpec { day: 1, token_ms: 100, flags: "" };

/// A scratch folder of runs. In the arguments of `gate`, `./` stands for it.
struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Seals a run in that subfolder, and returns its archive.
    fn add_run(&self, folder: &str, RunSpec { day, token_ms, flags }: RunSpec) -> PathBuf {
        let source = execute(&format!("run {PLAN} {flags}")).exits(0);
        let mut files = source.files();
        packing::edit_json(&mut files, "plan.json", |plan| {
            plan["started"] = json!(format!("2026-01-{day:02}T00:00:00Z"));
        });
        packing::edit(&mut files, "requests.jsonl", |all| {
            all.lines()
                .enumerate()
                .map(|(index, line)| retimed(line, index as u64, token_ms * 1000))
                .collect()
        });
        // Sealing a folder computes the summary, which then agrees with the new records.
        let unsealed = source.folder.path().join("unsealed");
        files.retain(|(name, _)| is_written_before_sealing(name));
        packing::write_files(&files, &unsealed);
        let out = self.path(folder);
        execute_on(&format!("run --format json --out {} --resume", out.display()), &unsealed)
            .exits(0)
            .printed_archive()
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        binary(&format!("gate {}", arguments.replace("./", &format!("{}/", self.0.path().display()))))
    }

    fn gate(&self, arguments: &str) -> Run {
        start(self.command(arguments)).finish()
    }
}

fn is_written_before_sealing(name: &str) -> bool {
    name == "plan.json" || name.ends_with(".jsonl")
}

/// The record as one of a series of requests sent back to back, whose 8 tokens come `step_us` apart.
fn retimed(line: &str, index: u64, step_us: u64) -> String {
    let mut record: Value = serde_json::from_str(line).unwrap();
    let chunks = array(&record["chunk_after_us"]).len() as u64;
    let sent_us = index * 8 * step_us;
    record["chunk_after_us"] = (1..=chunks).map(|chunk| chunk * step_us).collect();
    record["scheduled_us"] = json!(sent_us);
    record["sent_us"] = json!(sent_us);
    record["end_us"] = json!(sent_us + 8 * step_us);
    record.to_string() + "\n"
}

fn baseline_days(run: &Run) -> Vec<String> {
    let baselines = array(&run.json()["baselines"]).to_vec();
    baselines.iter().map(|one| one["started"].as_str().unwrap()[8..10].to_owned()).collect()
}

fn truncate(path: &Path) {
    fs::write(path, &fs::read(path).unwrap()[..200]).unwrap();
}

#[test]
fn every_verdict_reaches_every_output() {
    let workspace = Workspace::new();
    workspace.add_run("base", NORMAL);
    workspace.add_run("same", RunSpec { day: 2, token_ms: 101, ..NORMAL });
    workspace.add_run("slow", RunSpec { day: 2, token_ms: 120, ..NORMAL });
    fs::write(workspace.path("summary.md"), "earlier step").unwrap();
    for (arguments, code, verdict, tag) in [
        ("./same --baseline ./base", 0, "pass", r#"failures="0" errors="0""#),
        ("./slow --baseline ./base", 1, "fail", "<failure"),
        ("./same --baseline ./none", 4, "no_verdict", "<error"),
    ] {
        let mut command = workspace.command(&format!("{arguments} --format json --junit ./reports/gate.xml"));
        command.env("GITHUB_STEP_SUMMARY", workspace.path("summary.md"));
        let run = start(command).finish().exits(code);
        assert_eq!(run.json()["verdict"], verdict);
        assert_eq!(run.stderr, "");
        assert_contains(&fs::read_to_string(workspace.path("reports/gate.xml")).unwrap(), tag);
        let csv = workspace.gate(&format!("{arguments} --format csv")).exits(code).stderr_has("SIMULATED");
        assert!(csv.stdout.lines().nth(1).unwrap().starts_with(&format!("gate,{verdict},")));
    }
    let summary = fs::read_to_string(workspace.path("summary.md")).unwrap();
    let headings: Vec<&str> = summary.lines().filter(|line| line.starts_with(['#', 'e'])).collect();
    assert_eq!(headings, ["earlier step", "### Gate: PASS", "### Gate: FAIL", "### Gate: NO VERDICT"]);

    workspace.gate("./slow --baseline ./base --tolerance 25%").exits(0);
    // A report that cannot be written outranks the verdict, which is still shown.
    workspace
        .gate("./slow --baseline ./base --junit ./base")
        .exits(3)
        .stderr_has("cannot write")
        .stdout_has("Gate: FAIL");
}

#[test]
fn the_last_baselines_are_the_latest_that_can_be_used() {
    let workspace = Workspace::new();
    let oldest = workspace.add_run("baselines", RunSpec { token_ms: 10, ..NORMAL });
    // The names sort against the dates, so that choosing by name would fail.
    for (day, name) in [(2, "z"), (3, "y")] {
        fs::rename(
            workspace.add_run("made", RunSpec { day, ..NORMAL }),
            workspace.path(&format!("baselines/{name}.tar.gz")),
        )
        .unwrap();
    }
    fs::copy(workspace.path("baselines/y.tar.gz"), workspace.path("baselines/copy.tar.gz")).unwrap();
    workspace.add_run("baselines", RunSpec { day: 4, token_ms: 10, flags: "--cache keep" });
    let candidate = workspace.add_run("candidate", RunSpec { day: 5, ..NORMAL });
    fs::copy(&candidate, workspace.path("baselines/candidate.tar.gz")).unwrap();

    let run = workspace.gate("./candidate --baseline ./baselines --last 2 --format json").exits(0);
    assert_eq!(baseline_days(&run), ["02", "03"]);
    run.stdout_has("it is the candidate").stdout_has("it differs in cache mode (keep against cold)");
    assert_eq!(
        baseline_days(&workspace.gate("./candidate --baseline ./baselines --last 1 --format json")),
        ["03"]
    );

    truncate(&oldest);
    workspace.gate("./candidate --baseline ./baselines --last 2").exits(0);
    workspace.gate("./candidate --baseline ./baselines").exits(1).stdout_has("is damaged");
}

#[test]
fn without_a_baseline_only_slos_can_decide() {
    let workspace = Workspace::new();
    workspace.add_run("candidate", NORMAL);
    fs::create_dir(workspace.path("empty")).unwrap();
    workspace.gate("./candidate --baseline ./empty").exits(4).stdout_has("no baseline yet");
    workspace.gate("./candidate --baseline ./candidate").exits(4).stdout_has("not its own baseline");
    workspace.gate("./candidate --baseline ./missing --slo ttft_p95<=1s").exits(4);
    workspace.gate("./candidate --baseline ./missing --slo ttft_p95<=99ms").exits(1).stdout_has("(100 ms)");
    workspace.gate("./candidate --slo in32:ttft_p95<=100ms").exits(0);
    workspace.gate("./candidate --slo acceptance_length>=2").exits(1).stdout_has("not measured");

    workspace.gate("./candidate").exits(2).stderr_has("--baseline, --slo");
    workspace.gate("./candidate --slo in33:ttft_p95<=1s").exits(2).stderr_has("holds for no point");
    workspace.gate("./candidate --baseline ./missing.tar.gz").exits(2).stderr_has("cannot open");
    workspace.gate("./empty --baseline ./candidate").exits(2).stderr_has("holds no archive");
    workspace.gate("./candidate --baseline ./empty --tolerance ttft=5%").exits(2).stderr_has("ttft_p95");
    fs::write(workspace.path("old.json"), "{}").unwrap();
    workspace.gate("./candidate --baseline ./old.json").exits(2).stderr_has("use `compare`");
}

#[test]
fn a_candidates_own_slos_hold_unless_others_are_given() {
    let workspace = Workspace::new();
    workspace.add_run("base", NORMAL);
    workspace.add_run("candidate", RunSpec { day: 2, flags: "--slo ttft_p95<=50ms", ..NORMAL });
    workspace.gate("./candidate").exits(1).stdout_has("the candidate's own");
    workspace.gate("./candidate --baseline ./base").exits(1);
    workspace.gate("./candidate --baseline ./base --slo ttft_p95<=1s").exits(0);
    workspace.gate("./candidate --baseline ./base --no-slo").exits(0);
}

#[test]
fn any_figure_with_a_tolerance_is_read_from_the_archives_and_judged() {
    let workspace = Workspace::new();
    workspace.add_run("base", NORMAL);
    workspace.add_run("slow", RunSpec { day: 2, token_ms: 120, ..NORMAL });
    let figures = ["itl_p99", "itl_p99.9", "e2e_p75", "answer_mean", "requests_per_s", "goodput_per_s"];
    let tolerances = figures.map(|figure| format!("{figure}=10%")).join(",");
    // The baseline was run without this SLO, and its goodput is counted by it too.
    let flags = format!("--tolerance 25%,{tolerances} --slo ttft_p95<=1s --format json");
    let judgement = workspace.gate(&format!("./slow --baseline ./base {flags}")).exits(1).json();
    let failed = array(&judgement["figures"]).iter().filter(|figure| figure["verdict"] == "fail");
    assert_eq!(failed.map(|figure| figure["figure"].as_str().unwrap()).collect::<Vec<_>>(), figures);
}

#[test]
fn an_edited_archive_fails_and_bad_input_outranks_that() {
    let workspace = Workspace::new();
    workspace.add_run("base", NORMAL);
    let mut files = packing::unpack(&workspace.add_run("made", RunSpec { day: 2, ..NORMAL }));
    packing::edit_json(&mut files, "summary.json", |summary| {
        summary["points"][0]["output_tokens"] = json!(1)
    });
    fs::create_dir(workspace.path("edited")).unwrap();
    packing::reseal(files, &workspace.path("edited"));
    workspace.gate("./edited --baseline ./base").exits(1).stdout_has("is damaged");
    workspace.gate("./edited --baseline ./missing").exits(1);
    workspace.gate("./edited --baseline ./missing.tar.gz").exits(2);
}

#[test]
fn a_run_killed_in_its_third_point_does_not_pass_and_is_no_baseline() {
    let workspace = Workspace::new();
    let whole = workspace.add_run("base", NORMAL);
    let killed = workspace.path("killed");
    let mut files = packing::unpack(&workspace.add_run("made", RunSpec { day: 3, ..NORMAL }));
    files.retain(|(name, _)| is_written_before_sealing(name));
    packing::edit(&mut files, "events.jsonl", |events| {
        let ends_third_point = |line: &str| line.contains("point_ended") && line.contains("-r3");
        events.split_inclusive('\n').take_while(|line| !ends_third_point(line)).collect()
    });
    packing::write_files(&files, &killed);
    workspace.gate(&format!("./killed --baseline {}", whole.display())).exits(4).stdout_has("is partial");
    workspace.gate("./killed --slo success>=99%").exits(4);

    workspace.add_run("candidate", RunSpec { day: 4, ..NORMAL });
    workspace.gate("./candidate --baseline ./killed").exits(4).stdout_has("is partial");
    let run =
        workspace.gate("./candidate --baseline ./killed --baseline ./base --last 1 --format json").exits(0);
    assert_eq!(baseline_days(&run), ["01"]);
}

#[test]
fn new_harmony_errors_fail() {
    let [clean, broken] = ["", "--fault harmony=0.5 --faults-after 4"].map(|faults| {
        run(
            &Sim::start(&format!("instant {faults}")).url,
            "--num-prompts 64 --max-tokens 16 --concurrency 16",
        )
    });
    let workspace = Workspace::new();
    let arguments =
        format!("{} --baseline {} --format csv", broken.archive().display(), clean.archive().display());
    workspace.gate(&arguments).exits(1).stdout_has("harmony,fail");
}

#[test]
fn the_profile_fixes_the_prompts_and_repeats_them() {
    let plan = execute("run --simulate instant --profile ci-gate --dry-run --format csv").exits(0);
    assert_contains(&plan.stdout, "in512-out128-c32-r5");
}
