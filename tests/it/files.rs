//! What a server receives of a user's file, and what the run says about the rest.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::mock::Mock;
use crate::common::*;

fn run_file(mock: &Mock, file: &Path, flags: &str) -> Run {
    run(&mock.url, &format!("--dataset {} --cache keep {flags}", file.display()))
}

fn bodies(mock: &Mock) -> Vec<Value> {
    mock.measured().into_iter().map(|request| request.body).collect()
}

fn tools() -> Value {
    json!([{"type": "function", "function": {"name": "look", "description": "Private words."}}])
}

fn transcript(steps: usize) -> Value {
    let mut messages = vec![json!({"role": "user", "content": "Mend it."})];
    for step in 0..steps {
        let id = format!("c{step}");
        let function = json!({"name": "look", "arguments": "{\"path\": \"Private words.\"}"});
        let calls = json!([{"id": id, "type": "function", "function": function}]);
        messages.push(json!({"role": "assistant", "content": "", "tool_calls": calls}));
        messages.push(json!({"role": "tool", "content": "line\n".repeat(200), "tool_call_id": id}));
    }
    messages.into()
}

#[test]
fn a_long_transcript_arrives_whole_and_stays_out_of_the_archive() {
    let mock = Mock::healthy();
    let file = rows_file([json!({"messages": transcript(600), "tools": tools(), "max_tokens": 33})]);
    let run = run_file(&mock, file.path(), "--num-prompts 1 --save-text none").exits(0);
    let body = bodies(&mock).remove(0);
    assert_eq!((&body["messages"], &body["tools"]), (&transcript(600), &tools()));
    assert_eq!(body["max_tokens"], 33);
    assert_eq!(run.json()["run"]["dataset"]["sent_fields"], json!(["max_tokens", "tool_calls", "tools"]));
    assert_no_finding(&run.json(), "warning", "unused_fields");
    for (_, contents) in run.files() {
        assert_lacks(&contents, "Private words");
    }
}

#[test]
fn rows_limit_their_own_replies_unless_a_flag_does() {
    let file =
        rows_file([json!({"prompt": "a", "output_tokens": 40, "tools": tools()}), json!({"prompt": "b"})]);
    let mock = Mock::healthy();
    let own = run_file(&mock, file.path(), "--num-prompts 2").exits(0);
    assert_eq!(column(&bodies(&mock), "/max_tokens"), json!([40, 256]));
    assert_eq!([&bodies(&mock)[0]["tools"], &bodies(&mock)[1]["tools"]], [&tools(), &Value::Null]);
    assert_eq!(own.first_point()["id"], "c1");

    let mock = Mock::healthy();
    let typed =
        run_file(&mock, file.path(), r#"--num-prompts 2 --max-tokens 20 --extra-body {"tools":null}"#);
    assert_eq!(column(&bodies(&mock), "/max_tokens"), json!([20, 20]));
    assert_eq!(bodies(&mock)[0].get("tools"), None);
    assert_eq!(typed.first_point()["id"], "out20-c1");
    assert_finding(&typed.json(), "note", "unused_fields");
}

#[test]
fn a_run_with_its_rows_limits_can_be_resumed_searched_and_sharded() {
    let file = rows_file([json!({"prompt": "a", "max_tokens": 12})]);
    let flags = format!("--simulate instant --format json --dataset {}", file.path().display());
    let stopped = execute(&format!("run {flags} --concurrency 1,2 --max-seconds 1 --total-seconds 1.5"));
    let resumed = execute_on("run --format json --total-seconds 60 --resume", &stopped.archive()).exits(0);
    assert_eq!(column(&resumed.points(), "/id"), json!(["c1", "c2"]));

    let searched = execute(&format!("search {flags} --concurrency 1..2 --num-prompts 4x --slo success>=99%"));
    assert_eq!(searched.exits(0).first_point()["workload"]["max_tokens"], Value::Null);

    let sync = tempfile::tempdir().unwrap();
    let mock = Mock::healthy();
    let flags = format!(
        "--dataset {} --concurrency 2 --num-prompts 4 --sync {}",
        file.path().display(),
        sync.path().display()
    );
    let shards = [0, 1].map(|index| start(run_command(&mock.url, &format!("{flags} --shard {index}/2"))));
    for shard in shards {
        shard.finish().exits(0);
    }
    assert_eq!(column(&bodies(&mock), "/max_tokens"), json!([12, 12, 12, 12]));
}

#[test]
fn what_is_left_out_travels_with_the_archive() {
    let rows = [
        json!({"text": "What is shown?", "image": "/pictures/a.png", "audio": "a.wav", "tools": tools()}),
        json!({"text": ""}),
    ];
    let file = rows_file(rows);
    let run = run_file(&Mock::healthy(), file.path(), "--num-prompts 2 --endpoint completions").exits(0);
    let report = execute_on("report --format json", &run.archive()).exits(0).json();
    assert_finding(&report, "warning", "unused_fields");
    assert_finding(&report, "warning", "skipped_rows");
    let finding = finding(&report, "unused_fields");
    assert_contains(
        string(&finding["message"]),
        r#""audio" (an image or a recording, in 1 row), "tools" (only chat takes it, in 1 row), "images""#,
    );
    assert_contains(string(&finding["advice"]), "--endpoint chat");
}

#[test]
fn a_rows_tools_are_refused_with_ignore_eos_where_that_crashes_the_server() {
    let file = rows_file([json!({"prompt": "a", "tools": tools()})]);
    let flags = "run --simulate instant --engine llama-server --ignore-eos --num-prompts 1 --dataset";
    execute_on(flags, file.path()).exits(2).stderr_has("--no-ignore-eos");
}

#[test]
fn later_turns_wait_as_the_file_says_and_carry_its_tools() {
    let turns = json!([{"text": "a", "output_length": 11}, {"text": "b", "delay": 300}]);
    let file = rows_file([json!({"turns": turns, "tools": tools()})]);
    let mock = Mock::healthy();
    let run = run_file(&mock, file.path(), "--num-prompts 1 --turns 2").exits(0);
    assert_eq!(column(&bodies(&mock), "/max_tokens"), json!([11, 256]));
    assert_eq!(column(&bodies(&mock), "/tools"), json!([tools(), tools()]));
    let records = run.records("measured");
    assert_within(count(&records[1]["sent_us"]) - count(&records[0]["end_us"]), 300_000..);
}

#[test]
fn a_traces_session_goes_on_behind_its_history() {
    let file = rows_file([
        json!({"session_id": "s", "input_length": 90, "output_length": 12}),
        json!({"session_id": "s", "delay": 200, "input_length": 60, "output_length": 9}),
    ]);
    let run = execute_on("run --simulate instant --format json --trace", file.path()).exits(0);
    let records = run.records("measured");
    assert_eq!(column(&records, "/turn"), json!([1, 2]));
    assert_eq!(column(&records, "/output_tokens"), json!([12, 9]));
    assert_eq!(records[0]["input_tokens"], 90);
    assert_within(count(&records[1]["input_tokens"]), 162..=166);
    assert_within(count(&records[1]["sent_us"]) - count(&records[0]["end_us"]), 200_000..);
    execute_on("verify", &run.archive()).exits(0);
}

#[test]
fn a_trace_in_other_units_is_replayed_in_them_or_doubted() {
    let row = |index: u64| {
        let hashes: Vec<u64> =
            [1, 2].into_iter().chain((0..62).map(|block| 100 * (index + 1) + block)).collect();
        json!({"parent_chat_id": -1, "timestamp": index as f64 * 0.1, "input_length": 1024, "output_length": 4, "hash_ids": hashes})
    };
    let bailian = rows_file((0..4).map(row));
    let point =
        execute_on("run --simulate instant --format json --trace", bailian.path()).exits(0).first_point();
    assert_within(number(&point["open_loop"]["offered_per_s"]), 9.99..10.01);
    assert_eq!(point["prefix_sharing"]["intended_hit_rate"], 3.0 * 32.0 / 4096.0);

    let unclear = temp_file("timestamp,input_length,output_length\n0,40,4\n0.1,40,4\n");
    let replay =
        |flags| execute_on(&format!("run --simulate instant --format json {flags} --trace"), unclear.path());
    assert_finding(&replay("").json(), "warning", "trace_unclear");
    assert_no_finding(&replay("--trace-time-unit s").json(), "warning", "trace_unclear");
}

#[test]
fn tools_that_the_server_did_not_count_are_reported() {
    let tools = json!([{"name": "look", "description": "It looks at things. ".repeat(40)}]);
    let file = rows_file([json!({"prompt": "a", "tools": tools})]);
    let ignoring = run_file(&Mock::healthy(), file.path(), "--num-prompts 2").exits(0);
    assert_finding(&ignoring.json(), "warning", "tools_ignored");
    let counting = Mock::measuring(|_, request, responder| {
        let mut rendered = request.clone();
        rendered.body["messages"][0]["content"] = request.body["tools"].to_string().into();
        responder.respond_normally(&rendered)
    });
    assert_no_finding(
        &run_file(&counting, file.path(), "--num-prompts 2").json(),
        "warning",
        "tools_ignored",
    );
}

/// `tests/archives/prompt-alone` has these rows, and an unfinished run of them by a release that sent only their
/// prompts.
#[test]
fn a_run_that_sent_only_prompts_is_finished_as_it_began_and_is_other_work_than_a_new_one() {
    let rows = kept("prompt-alone/rows.jsonl");
    let out = tempfile::tempdir().unwrap();
    let resume = format!(
        "run --format json --total-seconds 60 --dataset {} --out {} --resume",
        rows.display(),
        out.path().display()
    );
    let older = execute_on(&resume, &kept("prompt-alone/partial.tar.gz")).exits(0);
    assert_eq!(column(&older.points(), "/id"), json!(["out256-c1", "out256-c2"]));

    let now = execute_on(
        "run --simulate instant --concurrency 1,2 --num-prompts 1 --max-tokens 256 --dataset",
        &rows,
    );
    execute_on(&format!("compare {}", older.printed_archive().display()), &now.archive())
        .stdout_has("fields sent with a prompt (none against context, system)");
}

#[test]
fn rows_that_repeat_the_default_limit_keep_their_points_name() {
    let file = rows_file([json!({"prompt": "a", "max_tokens": 256})]);
    let run = run_file(&Mock::healthy(), file.path(), "--num-prompts 1").exits(0);
    assert_eq!(run.first_point()["id"], "out256-c1");
    assert_eq!(run.json()["run"]["dataset"]["sent_fields"], json!([]));
}
