//! `hf:` datasets, against a local server that follows the Hub's documented API. The real Hub is not reached.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::mock::Mock;
use crate::common::*;

const FIRST_COMMIT: &str = "1111111111111111111111111111111111111111";
const LATER_COMMIT: &str = "2222222222222222222222222222222222222222";
const PARTS: [&str; 2] = ["main/test 0.jsonl", "main/test 1.jsonl"];

struct LocalHub {
    mock: Mock,
    has_moved_on: Arc<AtomicBool>,
    home: TempDir,
}

fn contents(commit: &str, part: usize) -> String {
    format!("{{\"prompt\": \"{commit} {part}a\"}}\n{{\"prompt\": \"{commit} {part}b\"}}\n")
}

fn listing(commit: &str) -> Value {
    let file = |part: usize| {
        let text = contents(commit, part);
        json!({"rfilename": PARTS[part], "size": text.len(), "lfs": {"sha256": packing::sha256(text)}})
    };
    let configs = json!([{"config_name": "main", "data_files": [{"split": "test", "path": "main/test*"}]}]);
    json!({"sha": commit, "siblings": [{"rfilename": "README.md"}, file(0), file(1)], "cardData": {"configs": configs}})
}

impl LocalHub {
    /// It has the gated dataset `ada/sums`, whose token is `hf_letmein`.
    fn start() -> Self {
        let has_moved_on = Arc::new(AtomicBool::new(false));
        let moved = has_moved_on.clone();
        let mock = Mock::start(move |request, responder| {
            if !request.head.contains("Bearer hf_letmein") {
                return responder.respond(401, "{}");
            }
            let main = if moved.load(SeqCst) { LATER_COMMIT } else { FIRST_COMMIT };
            let path = request.path().replace("/main?", &format!("/{main}?"));
            for commit in [FIRST_COMMIT, LATER_COMMIT] {
                if path == format!("/api/datasets/ada/sums/revision/{commit}?blobs=true") {
                    return responder.respond(200, &listing(commit).to_string());
                }
                for part in 0..PARTS.len() {
                    if path == format!("/datasets/ada/sums/resolve/{commit}/main/test%20{part}.jsonl") {
                        return responder.respond(200, &contents(commit, part));
                    }
                }
            }
            responder.respond(404, "{}")
        });
        Self { mock, has_moved_on, home: tempfile::tempdir().unwrap() }
    }

    fn execute(&self, arguments: &str, variables: &[(&str, &str)]) -> Run {
        let mut command = binary(arguments);
        command.env("HF_ENDPOINT", &self.mock.url).env("HF_HUB_CACHE", self.home.path());
        command.env("HF_TOKEN", "hf_letmein").env_remove("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        command.envs(variables.iter().copied());
        start(command).finish()
    }

    fn downloads(&self) -> usize {
        self.mock.seen().iter().filter(|request| request.path().contains("/resolve/")).count()
    }

    fn cached(&self, path: &str) -> std::path::PathBuf {
        self.home.path().join("datasets--ada--sums").join(path)
    }
}

const RUN: &str = "run --simulate instant --format json --single-pass";

fn origin(run: &Run) -> Value {
    run.json()["run"]["dataset"]["hub"].take()
}

#[test]
fn only_the_files_that_are_needed_are_downloaded_and_only_once() {
    let hub = LocalHub::start();
    let few = hub.execute(&format!("{RUN} --dataset hf:ada/sums --num-prompts 2"), &[]).exits(0);
    let file = json!({"path": PARTS[0], "sha256": packing::sha256(contents(FIRST_COMMIT, 0))});
    let expected = json!({"id": "ada/sums", "config": "main", "split": "test", "revision": FIRST_COMMIT, "files": [file]});
    assert_eq!(origin(&few), expected);
    assert_eq!(hub.downloads(), 1);
    assert_eq!(std::fs::read_to_string(hub.cached("refs/main")).unwrap(), FIRST_COMMIT);
    for (_, contents) in few.files() {
        assert_lacks(&contents, "hf_letmein");
    }

    let all = hub.execute(&format!("{RUN} --dataset hf:ada/sums/main:test --num-prompts 9"), &[]).exits(0);
    assert_eq!(column(&all.records("measured"), "/prompt_id"), json!(["1", "2", "3", "4"]));
    assert_eq!(all.json()["run"]["dataset"]["sha256"], few.json()["run"]["dataset"]["sha256"]);
    assert_eq!(hub.downloads(), 2);
}

#[test]
fn a_repeat_gets_the_stored_revision_after_the_dataset_has_changed() {
    let hub = LocalHub::start();
    let flags = format!("{RUN} --dataset hf:ada/sums --num-prompts 2");
    let first = hub.execute(&flags, &[]).exits(0);
    hub.has_moved_on.store(true, SeqCst);
    let later = hub.execute(&flags, &[]).exits(0);
    assert_eq!(origin(&later)["revision"], LATER_COMMIT);
    let repeat =
        hub.execute(&format!("run --format json --profile {}", first.archive().display()), &[]).exits(0);
    assert_eq!(origin(&repeat), origin(&first));
    execute_on(&format!("compare {}", first.archive().display()), &later.archive())
        .stdout_has("dataset (hf:ada/sums");
}

#[test]
fn the_cache_serves_without_the_hub_and_is_checked() {
    let hub = LocalHub::start();
    let inspect = "dataset inspect hf:ada/sums --format json";
    let offline = [("HF_HUB_OFFLINE", "1")];
    hub.execute(inspect, &offline).exits(2).stderr_has("HF_HUB_OFFLINE");
    hub.execute(inspect, &[]).exits(0);
    let asked = hub.mock.seen().len();
    assert_eq!(hub.execute(inspect, &offline).exits(0).json()["prompts"], 4);
    assert_eq!(hub.mock.seen().len(), asked);

    let down = Mock::start(|_, responder| responder.respond(503, ""));
    hub.execute(inspect, &[("HF_ENDPOINT", &down.url)]).exits(0).stderr_has("may be old");

    // As Hugging Face's own tools leave it.
    std::fs::remove_dir_all(hub.cached(".bench-serving")).unwrap();
    assert_eq!(hub.execute(inspect, &offline).exits(0).json()["prompts"], 4);

    let part = hub.cached(&format!("snapshots/{FIRST_COMMIT}/{}", PARTS[1]));
    std::fs::write(part, contents(LATER_COMMIT, 1)).unwrap();
    hub.execute(inspect, &[]).exits(2).stderr_has("delete it");
}

#[test]
fn each_mistake_names_its_fix() {
    let hub = LocalHub::start();
    for (name, fix) in [
        ("hf:ada/other", "check the name"),
        ("hf:ada/sums:train", "its splits are [test]"),
        ("hf:ada/sums/socratic", "its configurations are [main]"),
        ("hf:sums", "hf:OWNER/NAME"),
        ("ada/sums", "write hf:ada/sums"),
    ] {
        hub.execute(&format!("dataset inspect {name}"), &[]).exits(2).stderr_has(fix);
    }
    hub.execute("dataset inspect hf:ada/sums", &[("HF_TOKEN", "hf_wrong")]).exits(2).stderr_has("your token");
}

#[test]
fn a_listing_cannot_write_outside_the_cache() {
    let hub = LocalHub::start();
    let listing =
        json!({"sha": FIRST_COMMIT, "siblings": [{"rfilename": "../../../escaped.jsonl"}]}).to_string();
    let mirror = Mock::start(move |_, responder| responder.respond(200, &listing));
    hub.execute("dataset inspect hf:ada/sums", &[("HF_ENDPOINT", &mirror.url)]).exits(3);
    assert!(!Path::exists(&hub.home.path().join("escaped.jsonl")));
}
