//! The `dataset` subcommands, as a user runs them.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::common::mock::Mock;
use crate::common::*;

fn inspect_piped(input: &str, flags: &str) -> Run {
    let mut command = binary(&format!("dataset inspect /dev/stdin {flags}"));
    command.stdin(Stdio::piped());
    let mut running = start(command);
    running.process.0.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    running.finish()
}

#[test]
fn inspect_describes_a_piped_file() {
    let table = "id,category,prompt\na,chat,Hello world\nb,chat,Hello world\nc,code,\nd,art,é\n";
    let report = inspect_piped(table, "--show 2 --format json").exits(0).json();
    let expected = json!({
        "file": "/dev/stdin",
        "layout": "CSV, column \"prompt\"",
        "rows": 4,
        "prompts": 3,
        "distinct_prompts": 2,
        "categories": [{"name": "chat", "prompts": 2}, {"name": "art", "prompts": 1}],
        "characters": {
            "min": 1, "mean": 23.0 / 3.0, "p50": 11.0, "p90": 11.0, "p99": 11.0, "max": 11, "total": 23,
        },
        "tokenizer": "o200k_base",
        "tokens": {"min": 1, "mean": 5.0 / 3.0, "p50": 2.0, "p90": 2.0, "p99": 2.0, "max": 2, "total": 5},
        "skipped": [{"reason": "a blank prompt", "rows": 1, "first_line": 4}],
        "first_prompts": [
            {"id": "a", "category": "chat", "messages": 1, "text": "Hello world"},
            {"id": "b", "category": "chat", "messages": 1, "text": "Hello world"},
        ],
        "sent_fields": [],
        "unused_fields": [],
        "conversations": 0,
        "images": 0,
        "image_bytes": 0,
        "hub": null,
    });
    assert_eq!(report, expected);
}

#[test]
fn inspect_counts_images_apart_from_the_text() {
    let rows = "prompt,image\nWhat?,\"data:image/png;base64,iVBORw0KGgo=\"\nAnd this?,a.png\n";
    let report = inspect_piped(rows, "--format json").exits(0).json();
    assert_eq!([&report["images"], &report["image_bytes"], &report["characters"]["total"]], [1, 8, 14]);
    assert_eq!(report["first_prompts"][0]["text"], "<image> What?");
    assert_contains(string(&report["unused_fields"][0]["reason"]), "a piped dataset has no folder");
}

#[test]
fn a_files_text_is_harmless_in_every_format() {
    let rows = "{\"id\": \"@a\", \"category\": \"\\u001b[2J\", \"prompt\": \"=1|<b>\"}\n{\"prompt\": \"x\"}";
    let [table, markdown, csv] = ["table", "markdown", "csv"]
        .map(|format| inspect_piped(rows, &format!("--show 2 --format {format}")).exits(0).stdout);
    assert_contains(&table, "\\u{1b}[2J");
    assert_contains(&table, "o200k_base");
    assert_contains(&markdown, r"=1\|\<b\>");
    assert_contains(&csv, "\nprompt,'@a,'=1|<b>\n");
    assert_contains(&csv, "\ncharacters,p90,5.5\n");
    for output in [table, markdown, csv] {
        assert_lacks(&output, "\u{1b}");
    }
}

#[test]
fn a_broken_file_exits_with_2() {
    let run = inspect_piped("[\n{\"prompt\": \"a", "")
        .exits(2)
        .stderr_has("/dev/stdin, line 2: the JSON is cut off");
    assert_eq!(run.stdout, "");
}

#[test]
fn fetch_asks_for_the_pinned_revision_and_keeps_only_the_pinned_contents() {
    let hub = Mock::start(|_, responder| responder.respond(200, "[]"));
    let folder = tempfile::tempdir().unwrap();
    let fetch = || {
        let mut command = binary("dataset fetch sharegpt --out");
        command.arg(folder.path()).env("HF_ENDPOINT", format!("{}/", hub.url)).env_remove("HF_TOKEN");
        start(command).finish()
    };

    assert_eq!(fetch().exits(3).stderr_has("not 35f0e213ce091ed9").stdout, "");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    assert_eq!(
        hub.seen()[0].head.lines().next().unwrap(),
        "GET /datasets/anon8231489123/ShareGPT_Vicuna_unfiltered/resolve/\
         192ab2185289094fc556ec8ce5ce1e8e587154ca/ShareGPT_V3_unfiltered_cleaned_split.json HTTP/1.1"
    );

    let own_file = folder.path().join("ShareGPT_V3_unfiltered_cleaned_split.json");
    std::fs::write(&own_file, "mine").unwrap();
    assert_eq!(fetch().exits(2).stderr_has("remove it, or choose another --out").stdout, "");
    assert_eq!(std::fs::read(own_file).unwrap(), b"mine");
}

#[test]
fn inspect_names_what_is_not_sent_in_every_format() {
    let row = r#"{"prompt": "Who?", "system": "Be brief.", "story": "Ada keeps the old lighthouse."}"#;
    let report = inspect_piped(row, "--format json").exits(0).json();
    assert_eq!(report["sent_fields"], json!(["system"]));
    assert_eq!(report["unused_fields"], json!([{"name": "story", "rows": 1, "kind": "content"}]));
    for format in ["table", "markdown", "csv"] {
        inspect_piped(row, &format!("--format {format}")).stdout_has("story");
    }
    let joined = inspect_piped(row, "--format json --prompt-template {story}{prompt}").exits(0).json();
    assert_eq!(joined["unused_fields"], json!([]));
}
