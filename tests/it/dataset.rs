//! The `dataset` subcommands, as a user runs them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use assert_cmd::{Command, cargo_bin_cmd};
use serde_json::{Value, json};

fn inspect(input: &str, format: &str) -> String {
    let mut command = cargo_bin_cmd!("bench-serving");
    command.args(["dataset", "inspect", "/dev/stdin", "--show", "2", "--format", format]).write_stdin(input);
    String::from_utf8(command.assert().success().get_output().stdout.clone()).unwrap()
}

fn message_of_failure(command: &mut Command, code: i32) -> String {
    String::from_utf8(command.assert().code(code).stdout("").get_output().stderr.clone()).unwrap()
}

#[test]
fn inspect_describes_a_piped_file() {
    let table = "id,category,prompt\na,chat,Hello world\nb,chat,Hello world\nc,code,\nd,art,é\n";
    let report: Value = serde_json::from_str(&inspect(table, "json")).unwrap();
    let expected = json!({
        "file": "/dev/stdin",
        "layout": "CSV, column \"prompt\"",
        "rows": 4,
        "prompts": 3,
        "distinct_prompts": 2,
        "categories": [{"name": "chat", "prompts": 2}, {"name": "art", "prompts": 1}],
        "characters": {"min": 1, "mean": 23.0 / 3.0, "p50": 11.0, "p90": 11.0, "p99": 11.0, "max": 11, "total": 23},
        "tokenizer": "o200k_base",
        "tokens": {"min": 1, "mean": 5.0 / 3.0, "p50": 2.0, "p90": 2.0, "p99": 2.0, "max": 2, "total": 5},
        "skipped": [{"reason": "a blank prompt", "rows": 1, "first_line": 4}],
        "first_prompts": [
            {"id": "a", "category": "chat", "messages": 1, "text": "Hello world"},
            {"id": "b", "category": "chat", "messages": 1, "text": "Hello world"},
        ],
    });
    assert_eq!(report, expected);
}

#[test]
fn a_files_text_is_harmless_in_every_format() {
    let rows = "{\"id\": \"@a\", \"category\": \"\\u001b[2J\", \"prompt\": \"=1|<b>\"}\n{\"prompt\": \"x\"}";
    let [table, markdown, csv] = ["table", "markdown", "csv"].map(|format| inspect(rows, format));
    assert!(table.contains("\\u{1b}[2J") && table.contains("o200k_base"), "{table}");
    assert!(markdown.contains(r"=1\|\<b\>"), "{markdown}");
    assert!(csv.contains("\nprompt,'@a,'=1|<b>\n") && csv.contains("\ncharacters,p90,5.5\n"), "{csv}");
    assert!(![table, markdown, csv].concat().contains('\u{1b}'));
}

#[test]
fn a_broken_file_exits_with_2() {
    let mut command = cargo_bin_cmd!("bench-serving");
    command.args(["dataset", "inspect", "/dev/stdin"]).write_stdin("[\n{\"prompt\": \"a");
    assert!(message_of_failure(&mut command, 2).contains("/dev/stdin, line 2: the JSON is cut off"));
}

#[test]
fn fetch_asks_for_the_pinned_revision_and_keeps_only_the_pinned_contents() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let head = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head: Vec<String> = head.collect();
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n[]").unwrap();
        head
    });
    let folder = tempfile::tempdir().unwrap();
    let mut command = cargo_bin_cmd!("bench-serving");
    command.args(["dataset", "fetch", "sharegpt", "--out"]).arg(folder.path());
    command.env("HF_ENDPOINT", endpoint).env_remove("HF_TOKEN");

    assert!(message_of_failure(&mut command, 3).contains("not 35f0e213ce091ed9"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    assert_eq!(
        server.join().unwrap()[0],
        "GET /datasets/anon8231489123/ShareGPT_Vicuna_unfiltered/resolve/\
         192ab2185289094fc556ec8ce5ce1e8e587154ca/ShareGPT_V3_unfiltered_cleaned_split.json HTTP/1.1"
    );

    let own_file = folder.path().join("ShareGPT_V3_unfiltered_cleaned_split.json");
    std::fs::write(&own_file, "mine").unwrap();
    assert!(message_of_failure(&mut command, 2).contains("remove it, or choose another --out"));
    assert_eq!(std::fs::read(own_file).unwrap(), b"mine");
}
