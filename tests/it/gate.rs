//! `gate` on real archives. No verdict here rests on how long something took: the archives are
//! copies of one run, with their clocks rewritten.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::*;
use serde_json::{Value, json};
use tempfile::TempDir;

const PLAN: &str = "--simulate instant --input-tokens 32 --max-tokens 8 --num-prompts 4 --repeats 3";

/// A folder in which the tests' paths are relative.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A run that started on that day of January, whose requests each took `ms` for every token.
    fn night(&self, folder: &str, day: u32, ms: u64, flags: &str) -> PathBuf {
        let source = execute(&format!("run {PLAN} {flags}")).exits(0);
        let mut files = source.files();
        packing::edit_json(&mut files, "plan.json", |plan| {
            plan["started"] = json!(format!("2026-01-{day:02}T00:00:00Z"));
        });
        packing::edit(&mut files, "requests.jsonl", |all| {
            all.lines().enumerate().map(|(index, line)| retimed(line, index as u64, ms * 1000)).collect()
        });
        // Sealing a folder computes the summary, which then agrees with the new records.
        let unsealed = source.folder.path().join("unsealed");
        fs::create_dir(&unsealed).unwrap();
        for (name, contents) in
            files.iter().filter(|file| file.0 == "plan.json" || file.0.ends_with(".jsonl"))
        {
            fs::write(unsealed.join(name), contents).unwrap();
        }
        let out = self.path(folder);
        let sealed = on(&format!("run --format json --out {} --resume", out.display()), &unsealed).exits(0);
        sealed.json()["archive"]["path"].as_str().unwrap().into()
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command =
            binary(&format!("gate {}", arguments.replace("./", &format!("{}/", self.0.path().display()))));
        command.env_remove("GITHUB_STEP_SUMMARY");
        command
    }

    fn gate(&self, arguments: &str) -> Run {
        start(self.command(arguments)).finish()
    }
}

fn retimed(line: &str, index: u64, step_us: u64) -> String {
    let mut record: Value = serde_json::from_str(line).unwrap();
    let chunks = record["chunk_after_us"].as_array().unwrap().len() as u64;
    let sent_us = index * 8 * step_us;
    record["chunk_after_us"] = (1..=chunks).map(|chunk| chunk * step_us).collect();
    for (key, at_us) in [("scheduled_us", sent_us), ("sent_us", sent_us), ("end_us", sent_us + 8 * step_us)] {
        record[key] = json!(at_us);
    }
    record.to_string() + "\n"
}

fn days(run: &Run) -> Vec<String> {
    let baselines = run.json()["baselines"].as_array().unwrap().clone();
    baselines.iter().map(|one| one["started"].as_str().unwrap()[8..10].to_owned()).collect()
}

fn truncate(path: &Path) {
    fs::write(path, &fs::read(path).unwrap()[..200]).unwrap();
}

#[test]
fn every_verdict_reaches_every_output() {
    let scene = Scene::new();
    scene.night("base", 1, 100, "");
    scene.night("same", 2, 101, "");
    scene.night("slow", 2, 120, "");
    fs::write(scene.path("summary.md"), "earlier step").unwrap();
    for (arguments, code, verdict, tag) in [
        ("./same --baseline ./base", 0, "pass", r#"failures="0" errors="0""#),
        ("./slow --baseline ./base", 1, "fail", "<failure"),
        ("./same --baseline ./none", 4, "no_verdict", "<error"),
    ] {
        let mut command = scene.command(&format!("{arguments} --format json --junit ./reports/gate.xml"));
        command.env("GITHUB_STEP_SUMMARY", scene.path("summary.md"));
        let run = start(command).finish().exits(code);
        assert_eq!((&run.json()["verdict"], run.stderr.as_str()), (&json!(verdict), ""));
        let xml = fs::read_to_string(scene.path("reports/gate.xml")).unwrap();
        assert!(xml.contains(tag), "{xml}");
        let csv = scene.gate(&format!("{arguments} --format csv")).exits(code).says("SIMULATED");
        assert!(csv.stdout.lines().nth(1).unwrap().starts_with(&format!("gate,{verdict},")));
    }
    let summary = fs::read_to_string(scene.path("summary.md")).unwrap();
    let headings: Vec<&str> = summary.lines().filter(|line| line.starts_with(['#', 'e'])).collect();
    assert_eq!(headings, ["earlier step", "### Gate: PASS", "### Gate: FAIL", "### Gate: NO VERDICT"]);

    scene.gate("./slow --baseline ./base --tolerance 25%").exits(0);
    // A report that cannot be written outranks the verdict, which is still shown.
    scene.gate("./slow --baseline ./base --junit ./base").exits(3).says("cannot write").shows("Gate: FAIL");
}

#[test]
fn the_last_baselines_are_the_latest_that_can_be_used() {
    let scene = Scene::new();
    let oldest = scene.night("nights", 1, 10, "");
    // Names sort the other way round.
    for (day, name) in [(2, "z"), (3, "y")] {
        fs::rename(scene.night("made", day, 100, ""), scene.path(&format!("nights/{name}.tar.gz"))).unwrap();
    }
    fs::copy(scene.path("nights/y.tar.gz"), scene.path("nights/copy.tar.gz")).unwrap();
    scene.night("nights", 4, 10, "--cache keep");
    let candidate = scene.night("tonight", 5, 100, "");
    fs::copy(&candidate, scene.path("nights/tonight.tar.gz")).unwrap();

    let run = scene.gate("./tonight --baseline ./nights --last 2 --format json").exits(0);
    assert_eq!(days(&run), ["02", "03"]);
    run.shows("it is the candidate").shows("it differs in cache mode (keep against cold)");
    assert_eq!(days(&scene.gate("./tonight --baseline ./nights --last 1 --format json")), ["03"]);

    truncate(&oldest);
    scene.gate("./tonight --baseline ./nights --last 2").exits(0);
    scene.gate("./tonight --baseline ./nights").exits(1).shows("is damaged");
}

#[test]
fn without_a_baseline_only_slos_can_decide() {
    let scene = Scene::new();
    scene.night("tonight", 1, 100, "");
    fs::create_dir(scene.path("empty")).unwrap();
    scene.gate("./tonight --baseline ./empty").exits(4).shows("no baseline yet");
    scene.gate("./tonight --baseline ./tonight").exits(4).shows("not its own baseline");
    scene.gate("./tonight --baseline ./missing --slo ttft_p95<=1s").exits(4);
    scene.gate("./tonight --baseline ./missing --slo ttft_p95<=99ms").exits(1).shows("(100 ms)");
    scene.gate("./tonight --slo in32:ttft_p95<=100ms").exits(0);
    scene.gate("./tonight --slo acceptance_length>=2").exits(1).shows("not measured");

    scene.gate("./tonight").exits(2).says("--baseline, --slo");
    scene.gate("./tonight --slo in33:ttft_p95<=1s").exits(2).says("holds for no point");
    scene.gate("./tonight --baseline ./missing.tar.gz").exits(2).says("cannot open");
    scene.gate("./empty --baseline ./tonight").exits(2).says("holds no archive");
    scene.gate("./tonight --baseline ./empty --tolerance ttft=5%").exits(2).says("ttft_p95");
    fs::write(scene.path("old.json"), "{}").unwrap();
    scene.gate("./tonight --baseline ./old.json").exits(2).says("use `compare`");
}

#[test]
fn a_candidates_own_slos_hold_unless_others_are_given() {
    let scene = Scene::new();
    scene.night("base", 1, 100, "");
    scene.night("tonight", 2, 100, "--slo ttft_p95<=50ms");
    scene.gate("./tonight").exits(1).shows("the candidate's own");
    scene.gate("./tonight --baseline ./base").exits(1);
    scene.gate("./tonight --baseline ./base --slo ttft_p95<=1s").exits(0);
    scene.gate("./tonight --baseline ./base --no-slo").exits(0);
}

#[test]
fn an_edited_archive_fails_and_bad_input_outranks_that() {
    let scene = Scene::new();
    scene.night("base", 1, 100, "");
    let mut files = packing::unpack(&scene.night("made", 2, 100, ""));
    packing::edit_json(&mut files, "summary.json", |summary| {
        summary["points"][0]["output_tokens"] = json!(1)
    });
    fs::create_dir(scene.path("edited")).unwrap();
    packing::reseal(files, &scene.path("edited"));
    scene.gate("./edited --baseline ./base").exits(1).shows("is damaged");
    scene.gate("./edited --baseline ./missing").exits(1);
    scene.gate("./edited --baseline ./missing.tar.gz").exits(2);
}

#[test]
fn a_run_killed_in_its_third_point_does_not_pass_and_is_no_baseline() {
    let scene = Scene::new();
    let whole = scene.night("base", 1, 100, "");
    let killed = scene.path("killed");
    fs::create_dir(&killed).unwrap();
    for (name, contents) in packing::unpack(&scene.night("made", 3, 100, "")) {
        let is_before_the_end = |line: &&str| !(line.contains("point_ended") && line.contains("-r3"));
        let kept: String = contents.split_inclusive('\n').take_while(is_before_the_end).collect();
        if name == "plan.json" || name.ends_with(".jsonl") {
            fs::write(killed.join(name), kept).unwrap();
        }
    }
    scene.gate(&format!("./killed --baseline {}", whole.display())).exits(4).shows("is partial");
    scene.gate("./killed --slo success>=99%").exits(4);

    scene.night("tonight", 4, 100, "");
    scene.gate("./tonight --baseline ./killed").exits(4).shows("is partial");
    let run = scene.gate("./tonight --baseline ./killed --baseline ./base --last 1 --format json").exits(0);
    assert_eq!(days(&run), ["01"]);
}

#[test]
fn new_harmony_errors_fail() {
    let [clean, broken] = ["", "--fault harmony=0.5 --faults-after 4"].map(|faults| {
        run(
            &Sim::start(&format!("instant {faults}")).url,
            "--num-prompts 64 --max-tokens 16 --concurrency 16",
        )
    });
    let scene = Scene::new();
    let arguments =
        format!("{} --baseline {} --format csv", broken.archive().display(), clean.archive().display());
    scene.gate(&arguments).exits(1).shows("harmony,fail");
}

#[test]
fn the_profile_fixes_the_prompts_and_repeats_them() {
    let plan = execute("run --simulate instant --profile ci-gate --dry-run --format csv").exits(0);
    assert!(plan.stdout.contains("in512-out128-c32-r5"), "{}", plan.stdout);
}
