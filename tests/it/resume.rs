//! Runs that were cut short and finished later, and runs repeated from an archive.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use crate::common::mock::Mock;
use crate::common::*;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const SWEEP: &str = "--concurrency 1,2,4 --num-prompts 4";

/// A server that hangs in the third point of `SWEEP`, until the flag is lowered.
fn hanging_server() -> (Mock, Arc<AtomicBool>) {
    let hangs = Arc::new(AtomicBool::new(true));
    let told = hangs.clone();
    let server = Mock::measuring(move |number, request, responder| {
        if number >= 9 && told.load(SeqCst) { responder.hang() } else { responder.as_usual(request) }
    });
    (server, hangs)
}

/// A run of `SWEEP` that got this signal in its third point, and its folder.
fn stopped_by(signal: &str, flags: &str) -> (Mock, Run, PathBuf) {
    let (server, hangs) = hanging_server();
    let running = start(run_command(&server.url, &format!("{SWEEP} {flags}")));
    let folder = running.wait_for_record_of("out256-c4");
    wait_until("all requests are out", || server.measured().len() == 12);
    running.signal(signal);
    let run = running.finish();
    hangs.store(false, SeqCst);
    (server, run, folder)
}

fn append(path: &Path, bytes: &str) {
    fs::File::options().append(true).open(path).unwrap().write_all(bytes.as_bytes()).unwrap();
}

fn oks(run: &Run) -> Value {
    run.points().iter().map(|point| point["requests"]["ok"].clone()).collect()
}

#[test]
fn a_killed_run_is_finished_without_redoing_its_finished_points() {
    let (server, killed, folder) = stopped_by("KILL", "");
    append(&folder.join("requests.jsonl"), r#"{"point":"out2"#);
    append(&folder.join("events.jsonl"), "{\"eve\0\0\0\0");
    let before = on("report --format json", &folder).exits(0).points();
    on("verify", &folder).exits(4).shows("not sealed");
    on("run --dry-run --resume", &folder).exits(0).shows("1 point,");

    let resumed = on("run --format json --resume", &folder).exits(0).says("2 of 3 points finished");
    assert_eq!((&resumed.points()[..2], oks(&resumed)), (&before[..2], json!([4, 4, 4])));
    assert_eq!((server.measured().len(), &resumed.json()["partial"]), (16, &json!(false)));
    assert!(findings(&resumed.json(), "note").contains(&"resumed".into()));
    // The same prompts, behind other markers, or the first attempt would have warmed the cache.
    let prompts: Vec<String> = server.measured().iter().map(|request| request.prompt().to_owned()).collect();
    assert!(prompts[12..].iter().all(|prompt| !prompts[..12].contains(prompt)));
    assert_eq!(killed.results().len(), 2);
    on("verify", &killed.archive()).exits(0);
}

#[test]
fn an_interrupted_archive_is_finished_beside_itself_and_counts_once() {
    let (server, interrupted, _) = stopped_by("INT", "");
    let interrupted = interrupted.exits(130).says("--resume");
    let (partial, bytes) = (interrupted.archive(), fs::read(interrupted.archive()).unwrap());
    let whole = on("run --format json --resume", &partial).exits(0);
    assert_eq!((oks(&whole), fs::read(&partial).unwrap()), (json!([4, 4, 4]), bytes));

    let both = on("report --format json", partial.parent().unwrap()).exits(0).says("Leaving out");
    assert_eq!(both.points(), whole.points());
    let requests = server.seen().len();
    on("run --resume", &partial).exits(0).says("which got further");
    on("run --resume", Path::new(whole.json()["archive"]["path"].as_str().unwrap())).exits(0).says("3 of 3");
    assert_eq!((server.seen().len(), interrupted.results().len()), (requests, 4));
}

#[test]
fn a_resumed_run_must_stay_the_same_run() {
    let data = tempfile::tempdir().unwrap();
    let prompts = data.path().join("prompts.txt");
    fs::write(&prompts, "one\ntwo\nthree\nfour\n").unwrap();
    let flags = format!("--dataset {} --header X-Team:reds --label nightly", prompts.display());
    let (server, _killed, folder) = stopped_by("KILL", &flags);
    let resume = |flags: &str| on(&format!("run {flags} --resume"), &folder);

    resume("").exits(2).says("header x-team");
    resume("--header X-Team:reds --concurrency 8").exits(2).says("cannot change --concurrency");
    let other = Sim::start("instant --model b");
    resume(&format!("--header X-Team:reds --base-url {}", other.url)).exits(2).says("model (a against b)");
    fs::write(&prompts, "one\ntwo\nthree\nfive\n").unwrap();
    resume("--header X-Team:reds").exits(2).says("does not give the prompts");
    assert_eq!(server.measured().len(), 12);

    fs::write(&prompts, "one\ntwo\nthree\nfour\n").unwrap();
    fs::write(folder.join("notes.txt"), "mine").unwrap();
    resume(&format!("--base-url {} {SWEEP} {flags}", server.url)).exits(0);
    assert_eq!(
        fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(),
        ["notes.txt"]
    );
}

#[test]
fn a_run_that_is_still_going_cannot_be_resumed() {
    let (server, _) = hanging_server();
    let running = start(run_command(&server.url, SWEEP));
    on("run --resume", &running.wait_for_record_of("out256-c4")).exits(2).says("still going");
}

#[test]
fn a_full_disk_loses_no_finished_point() {
    let server = Mock::healthy();
    let mut limited = Command::new("sh");
    let script = format!(
        "ulimit -f 100; exec \"$0\" run --base-url {} --concurrency 1,2,4 --num-prompts 50",
        server.url
    );
    limited.args(["-c", &script, env!("CARGO_BIN_EXE_bench-serving")]);
    let full = start(limited).finish().exits(3).says("cannot write").says("--resume");
    let stored =
        full.results().into_iter().find(|path| path.extension().is_none_or(|end| end == "gz")).unwrap();
    let before = on("report --format json", &stored).exits(0);
    assert_eq!((&before.json()["partial"], &oks(&before)[0]), (&json!(true), &json!(50)));

    let resumed = on("run --format json --out results --resume", &stored).exits(0);
    assert_eq!((oks(&resumed), &resumed.points()[0]), (json!([50, 50, 50]), &before.points()[0]));
    on("verify", &resumed.archive()).exits(0);
}

#[test]
fn killed_at_any_moment_a_run_opens_and_resumes() {
    let sim = Sim::start("--prefill-ms 1 --step-ms 1");
    let flags = format!("run --base-url {} --concurrency 1,4,8 --num-prompts 16 --max-tokens 9", sim.url);
    let started = Instant::now();
    execute(&flags).exits(0);
    let whole_run = started.elapsed();

    let mut folders_resumed = 0;
    for seed in 0..20 {
        let (mut random, home) = (ChaCha8Rng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let mut finished = BTreeMap::new();
        let mut check = |points: Vec<Value>| {
            for point in points.into_iter().filter(|point| point["stop_reason"] == "num_prompts") {
                assert_eq!(point["requests"]["ok"], 16, "seed {seed}");
                assert_eq!(
                    *finished.entry(point["id"].to_string()).or_insert(point.clone()),
                    point,
                    "seed {seed}"
                );
            }
        };
        let folder = || results_in(home.path()).into_iter().find(|path| path.is_dir());
        let archive = || {
            results_in(home.path()).into_iter().find(|path| path.extension().is_some_and(|end| end == "gz"))
        };
        // Up to three kills, each of which may also hit a resumed run, and then it may finish.
        for kills_left in (0..=3).rev() {
            let next = match folder() {
                Some(folder) => {
                    folders_resumed += 1;
                    check(on("report --format json", &folder).exits(0).points());
                    format!("run --resume {}", folder.display())
                }
                None if archive().is_some() => break,
                None => format!("{flags} --out {}", home.path().join("results").display()),
            };
            let running = start(binary(&next));
            if kills_left == 0 {
                running.finish().exits(0);
            } else {
                std::thread::sleep(whole_run.mul_f64(random.random()));
            }
        }
        let sealed = archive().unwrap();
        on("verify", &sealed).exits(0);
        check(on("report --format json", &sealed).exits(0).points());
        assert_eq!(finished.len(), 3, "seed {seed}");
    }
    assert!(folders_resumed >= 10, "only {folders_resumed} kills hit a run");
}

#[test]
fn an_archive_repeats_its_run_and_flags_win() {
    let flags = r#"--input-tokens 32,48 --max-tokens 9 --concurrency 2 --num-prompts 2x --rounds 2 --seed 7 --no-ignore-eos --extra-body {"top_p":0.5,"temperature":null}"#;
    let first = execute(&format!("run --simulate instant --format json --meta image=old {flags}")).exits(0);
    let again = on("run --format json --profile", &first.archive()).exits(0).says("image (old against none)");
    let plan = |run: &Run| {
        let mut plan = run.json()["run"]["plan"].take();
        plan.as_object_mut()
            .unwrap()
            .retain(|key, _| !["base_url", "nonce", "profile"].contains(&key.as_str()));
        plan
    };
    assert_eq!((plan(&again), &again.json()["run"]["meta"]), (plan(&first), &json!({})));
    let wider = on("run --format json --concurrency 4 --profile", &first.archive()).exits(0);
    assert_eq!(oks(&wider), json!([16, 16]));
}

#[test]
fn a_strangers_archive_chooses_neither_the_server_nor_the_files_that_are_sent() {
    let (server, folder) = (Mock::healthy(), tempfile::tempdir().unwrap());
    let files = run(&server.url, "--num-prompts 1").exits(0).files();
    let with = |key: &str, value: &str| {
        let mut files = files.clone();
        packing::edit_json(&mut files, "plan.json", |run| run["settings"][key] = json!(value));
        packing::reseal(files, folder.path())
    };
    let elsewhere = with("base-url", "http://elsewhere.invalid");
    on("run --profile", &elsewhere).exits(2).says("name it yourself");
    on("run --resume", &elsewhere).exits(2).says("name it yourself");
    on(&format!("run --base-url {} --profile", server.url), &elsewhere).exits(0);

    let private = folder.path().join("private.txt");
    fs::write(&private, "my diary").unwrap();
    on("run --profile", &with("dataset", private.to_str().unwrap())).exits(2).says("is not the file");
    on("run --input-tokens 64 --profile", &with("corpus", private.to_str().unwrap()))
        .exits(2)
        .says("is not the file");
    assert!(server.seen().iter().all(|request| !request.body.to_string().contains("my diary")));
    for key in ["on-alert", "BASE_URL"] {
        on("run --profile", &with(key, "x")).exits(2).says("never stores");
    }

    let copied = folder.path().join("copied");
    fs::create_dir(&copied).unwrap();
    packing::unpack(&elsewhere)
        .iter()
        .skip(1)
        .for_each(|(name, contents)| fs::write(copied.join(name), contents).unwrap());
    on("run --resume", &copied).exits(2).says("name it yourself");
    std::os::unix::fs::symlink(&private, copied.join("lock")).unwrap();
    on(&format!("run --base-url {} --resume", server.url), &copied).exits(2).says("is a link");
    assert_eq!(fs::read_to_string(private).unwrap(), "my diary");
}
