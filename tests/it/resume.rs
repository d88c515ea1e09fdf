//! Runs that were cut short and finished later, and runs repeated from an archive.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use crate::common::mock::Mock;
use crate::common::*;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const SWEEP: &str = "--concurrency 1,2,4 --num-prompts 4";

/// A server that hangs in the third point of `SWEEP`, for as long as the returned value is true.
fn hanging_server() -> (Mock, Arc<AtomicBool>) {
    let hangs = Arc::new(AtomicBool::new(true));
    let hangs_for_server = hangs.clone();
    let server = Mock::measuring(move |number, request, responder| {
        if number >= 9 && hangs_for_server.load(SeqCst) {
            responder.hang()
        } else {
            responder.respond_normally(request)
        }
    });
    (server, hangs)
}

/// Sends the signal to a run of `SWEEP` in its third point. Returns the server, which no longer hangs, the
/// run and its unfinished folder.
fn stopped_by(signal: Signal, flags: &str) -> (Mock, Run, PathBuf) {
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

fn ok_counts(run: &Run) -> Value {
    column(&run.points(), "/requests/ok")
}

#[test]
fn a_killed_run_is_finished_without_redoing_its_finished_points() {
    let (server, killed, folder) = stopped_by(Signal::KILL, "");
    append(&folder.join("requests.jsonl"), r#"{"point":"out2"#);
    append(&folder.join("events.jsonl"), "{\"eve\0\0\0\0");
    let before = execute_on("report --format json", &folder).exits(0).points();
    execute_on("verify", &folder).exits(4).stdout_has("not sealed");
    execute_on("run --dry-run --resume", &folder).exits(0).stdout_has("1 point:");

    let resumed =
        execute_on("run --format json --resume", &folder).exits(0).stderr_has("2 of 3 points finished");
    assert_eq!(resumed.points()[..2], before[..2]);
    assert_eq!(ok_counts(&resumed), json!([4, 4, 4]));
    assert_eq!(server.measured().len(), 16);
    assert_eq!(resumed.json()["partial"], false);
    assert_finding(&resumed.json(), "note", "resumed");
    // The prompts get new cache markers, since the first attempt has warmed the cache.
    let prompts: Vec<String> = server.measured().iter().map(|request| request.prompt().to_owned()).collect();
    assert!(prompts[12..].iter().all(|prompt| !prompts[..12].contains(prompt)));
    assert_eq!(killed.results().len(), 2);
    execute_on("verify", &killed.archive()).exits(0);
}

#[test]
fn an_interrupted_archive_is_finished_beside_itself_and_counts_once() {
    let (server, interrupted, _) = stopped_by(Signal::INT, "");
    let interrupted = interrupted.exits(130).stderr_has("--resume");
    let partial = interrupted.archive();
    let bytes = fs::read(&partial).unwrap();
    let whole = execute_on("run --format json --resume", &partial).exits(0);
    assert_eq!(ok_counts(&whole), json!([4, 4, 4]));
    assert_eq!(fs::read(&partial).unwrap(), bytes);

    let both =
        execute_on("report --format json", partial.parent().unwrap()).exits(0).stderr_has("Leaving out");
    assert_eq!(both.points(), whole.points());
    let requests = server.seen().len();
    execute_on("run --resume", &partial).exits(0).stderr_has("which got further");
    execute_on("run --resume", &whole.printed_archive()).exits(0).stderr_has("3 of 3");
    assert_eq!(server.seen().len(), requests);
    assert_eq!(interrupted.results().len(), 4);
}

#[test]
fn a_resumed_run_must_stay_the_same_run() {
    let data = tempfile::tempdir().unwrap();
    let prompts = data.path().join("prompts.txt");
    fs::write(&prompts, "one\ntwo\nthree\nfour\n").unwrap();
    let flags = format!("--dataset {} --header X-Team:reds --label nightly", prompts.display());
    let (server, _killed, folder) = stopped_by(Signal::KILL, &flags);
    let resume = |flags: &str| execute_on(&format!("run {flags} --resume"), &folder);

    resume("").exits(2).stderr_has("header x-team");
    resume("--header X-Team:reds --concurrency 8").exits(2).stderr_has("cannot change --concurrency");
    let other = Sim::start("instant --model b");
    resume(&format!("--header X-Team:reds --base-url {}", other.url))
        .exits(2)
        .stderr_has("model (a against b)");
    fs::write(&prompts, "one\ntwo\nthree\nfive\n").unwrap();
    resume("--header X-Team:reds").exits(2).stderr_has("does not give the prompts");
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
    execute_on("run --resume", &running.wait_for_record_of("out256-c4")).exits(2).stderr_has("still going");
}

#[test]
fn a_full_disk_loses_no_finished_point() {
    let server = Mock::healthy();
    let arguments = format!("run --base-url {} --concurrency 1,2,4 --num-prompts 50", server.url);
    let full = start(binary_with_ulimit("-f 100", &arguments))
        .finish()
        .exits(3)
        .stderr_has("cannot write")
        .stderr_has("--resume");
    let stored =
        full.results().into_iter().find(|path| path.extension().is_none_or(|end| end == "gz")).unwrap();
    let before = execute_on("report --format json", &stored).exits(0);
    assert_eq!(before.json()["partial"], true);
    assert_eq!(ok_counts(&before)[0], 50);

    let resumed = execute_on("run --format json --out results --resume", &stored).exits(0);
    assert_eq!(ok_counts(&resumed), json!([50, 50, 50]));
    assert_eq!(resumed.first_point(), before.first_point());
    execute_on("verify", &resumed.archive()).exits(0);
}

#[test]
fn killed_at_any_moment_a_run_opens_and_resumes() {
    let _cpu = cpu::heavy();
    let sim = Sim::start("--prefill-ms 1 --step-ms 1");
    let flags = format!("run --base-url {} --concurrency 1,4,8 --num-prompts 16 --max-tokens 9", sim.url);
    let started = Instant::now();
    execute(&flags).exits(0);
    let whole_run = started.elapsed();

    let mut folders_resumed = 0;
    for seed in 0..20 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let home = tempfile::tempdir().unwrap();
        let mut finished = BTreeMap::new();
        let mut check = |points: Vec<Value>| {
            for point in points.into_iter().filter(|point| point["stop_reason"] == "num_prompts") {
                assert_eq!(point["requests"]["ok"], 16, "seed {seed}");
                let first_seen = finished.entry(point["id"].to_string()).or_insert(point.clone());
                assert_eq!(*first_seen, point, "seed {seed}");
            }
        };
        let folder = || results_in(home.path()).into_iter().find(|path| path.is_dir());
        let archive = || archive_in(home.path());
        // Each of the first three attempts is killed at a random moment, when `running` is dropped.
        for kills_left in (0..=3).rev() {
            let next = match folder() {
                Some(folder) => {
                    folders_resumed += 1;
                    check(execute_on("report --format json", &folder).exits(0).points());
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
        execute_on("verify", &sealed).exits(0);
        check(execute_on("report --format json", &sealed).exits(0).points());
        assert_eq!(finished.len(), 3, "seed {seed}");
    }
    assert!(folders_resumed >= 10, "only {folders_resumed} kills hit a run");
}

#[test]
fn an_archive_repeats_its_run_and_flags_win() {
    let flags = concat!(
        "--input-tokens 32,48 --max-tokens 9 --concurrency 2 --num-prompts 2x --rounds 2 --seed 7 ",
        r#"--no-ignore-eos --extra-body {"top_p":0.5,"temperature":null}"#
    );
    let first = execute(&format!("run --simulate instant --format json --meta image=old {flags}")).exits(0);
    let again = execute_on("run --format json --profile", &first.archive())
        .exits(0)
        .stderr_has("image (old against none)");
    let plan = |run: &Run| {
        let mut plan = run.json()["run"]["plan"].take();
        plan.as_object_mut()
            .unwrap()
            .retain(|key, _| !["base_url", "nonce", "profile"].contains(&key.as_str()));
        plan
    };
    assert_eq!(plan(&again), plan(&first));
    assert_eq!(again.json()["run"]["meta"], json!({}));
    let wider = execute_on("run --format json --concurrency 4 --profile", &first.archive()).exits(0);
    assert_eq!(ok_counts(&wider), json!([16, 16]));
}

#[test]
fn a_strangers_archive_chooses_neither_the_server_nor_the_files_that_are_sent() {
    let server = Mock::healthy();
    let folder = tempfile::tempdir().unwrap();
    let files = run(&server.url, "--num-prompts 1").exits(0).files();
    let with = |key: &str, value: &str| {
        let mut files = files.clone();
        packing::edit_json(&mut files, "plan.json", |run| run["settings"][key] = json!(value));
        packing::reseal(files, folder.path())
    };
    let elsewhere = with("base-url", "http://elsewhere.invalid");
    execute_on("run --profile", &elsewhere).exits(2).stderr_has("name it yourself");
    execute_on("run --resume", &elsewhere).exits(2).stderr_has("name it yourself");
    execute_on(&format!("run --base-url {} --profile", server.url), &elsewhere).exits(0);

    let private = folder.path().join("private.txt");
    fs::write(&private, "my diary").unwrap();
    execute_on("run --profile", &with("dataset", private.to_str().unwrap()))
        .exits(2)
        .stderr_has("is not the file");
    execute_on("run --input-tokens 64 --profile", &with("corpus", private.to_str().unwrap()))
        .exits(2)
        .stderr_has("is not the file");
    assert!(server.seen().iter().all(|request| !request.body.to_string().contains("my diary")));
    for key in ["on-alert", "BASE_URL"] {
        execute_on("run --profile", &with(key, "x")).exits(2).stderr_has("never stores");
    }

    let copied = folder.path().join("copied");
    // Without the manifest, which comes first, the folder counts as an unfinished run.
    packing::write_files(&packing::unpack(&elsewhere)[1..], &copied);
    execute_on("run --resume", &copied).exits(2).stderr_has("name it yourself");
    std::os::unix::fs::symlink(&private, copied.join("lock")).unwrap();
    execute_on(&format!("run --base-url {} --resume", server.url), &copied).exits(2).stderr_has("is a link");
    assert_eq!(fs::read_to_string(private).unwrap(), "my diary");
}
