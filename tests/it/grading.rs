//! `accuracy` against a server whose replies are scripted.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::mock::Mock;
use crate::common::*;

/// It gives the reply of the first question that its prompt holds.
fn replying(replies: Vec<(String, String)>) -> Mock {
    Mock::measuring(move |_, request, responder| {
        let reply = replies.iter().find(|(question, _)| request.prompt().contains(question));
        responder.say(&reply.unwrap().1)
    })
}

fn accuracy(mock: &Mock, file: &Path, flags: &str) -> std::process::Command {
    binary(&format!("accuracy --base-url {} --format json --dataset {} {flags}", mock.url, file.display()))
}

/// One question for each right answer and reply.
fn grade(cases: &[(&str, &str)], flags: &str) -> Run {
    let question = |index: usize| format!("Q{index}?");
    let numbered = || cases.iter().enumerate();
    let file = rows_file(
        numbered().map(|(index, (answer, _))| json!({"question": question(index), "answer": answer})),
    );
    let mock =
        replying(numbered().map(|(index, (_, reply))| (question(index), (*reply).to_owned())).collect());
    start(accuracy(&mock, file.path(), flags)).finish()
}

#[test]
fn a_reply_is_marked_before_a_secret_is_struck_from_it() {
    let run = grade(&[("90210417", "Answer: 90210417")], "--api-key 90210417").exits(0);
    assert_eq!(run.first_point()["accuracy"]["percent"], 100.0);
    for (_, contents) in run.files() {
        assert_lacks(&contents, "90210417");
    }
    let timeout = grade(&[("300", "Answer: 300")], "--header X-Request-Timeout:300").exits(0);
    assert_eq!(timeout.first_point()["accuracy"]["percent"], 100.0);
}

#[test]
fn replies_without_an_answer_are_counted_apart_and_shown() {
    let cases = [("2", "Answer: 2"), ("2", r"Answer: 2\sqrt{3}"), ("2", "I would rather not say.")];
    let run = grade(&cases, "").exits(0);
    let marks = &run.first_point()["accuracy"];
    assert_eq!(json!([marks["right"], marks["wrong"], marks["unreadable"]]), json!([1, 2, 1]));
    assert_contains(
        string(&finding(&run.json(), "unreadable_answers")["message"]),
        "I would rather not say.",
    );
    let private = grade(&cases, "--save-text none").exits(0);
    assert_eq!(private.first_point()["accuracy"]["unreadable"], 1);
    assert_lacks(&private.stdout, "rather not");
}

#[test]
fn the_reference_test_goes_by_the_scores_unless_a_deviation_is_given() {
    let cases: Vec<_> =
        (0..200).map(|index| ("1", if index < 20 { "Answer: 2" } else { "Answer: 1" })).collect();
    grade(&cases, "--reference 98 --concurrency 4").exits(1);
    grade(&cases, "--reference 98 --reference-sigma 50 --concurrency 4").exits(0);
}

fn task(name: &str) -> Value {
    json!({
        "task_id": name,
        "prompt": format!("def {name}(a, b):\n    \"\"\"The sum.\"\"\"\n"),
        "entry_point": name,
        "test": "def check(candidate):\n    assert candidate(1, 2) == 3\n",
    })
}

#[test]
fn code_is_run_only_when_allowed_and_is_scored_like_any_answer() {
    let replies = [
        ("right", "```python\ndef right(a, b):\n    return a + b\n```"),
        ("body", "    return a + b\n"),
        ("wrong", "def wrong(a, b):\n    return a - b"),
        ("leaves", "import os\ndef leaves(a, b):\n    os._exit(0)"),
        ("silent", "I cannot help with that."),
    ];
    let mut rows: Vec<Value> = replies.iter().map(|(name, _)| task(name)).collect();
    rows.push(json!({"task_id": "mbpp", "text": "Write def twice(", "test_list": ["assert twice(2) == 4"]}));
    let file = rows_file(rows);
    let replies = replies.into_iter().chain([("twice", "```\ndef twice(x):\n    return 2 * x\n```")]);
    let mock = replying(replies.map(|(name, code)| (format!("def {name}("), code.to_owned())).collect());

    start(accuracy(&mock, file.path(), "")).finish().exits(2).stderr_has("--run-code");
    let mut without_bubblewrap = accuracy(&mock, file.path(), "--run-code");
    without_bubblewrap.env("PATH", "/nowhere");
    start(without_bubblewrap).finish().exits(2).stderr_has("bubblewrap");
    assert_eq!(mock.seen().len(), 0);

    let run = start(accuracy(&mock, file.path(), "--run-code --concurrency 1,2")).finish().exits(0);
    for point in run.points() {
        assert_eq!(point["accuracy"]["right_ids"], json!(["body", "mbpp", "right"]));
        assert_eq!(point["accuracy"]["wrong_ids"], json!(["leaves", "silent", "wrong"]));
        assert_eq!(point["accuracy"]["unreadable"], 1);
    }
    execute_on("verify", &run.archive()).exits(0);
    let mut repeat = binary(&format!("accuracy --base-url {} --profile", mock.url));
    repeat.arg(run.archive());
    start(repeat).finish().exits(2).stderr_has("--run-code");
}

#[test]
fn code_that_an_interruption_kept_from_running_has_no_mark() {
    let file = rows_file((0..40).map(|index| task(&format!("f{index}"))));
    let mock =
        replying(vec![("def f".to_owned(), "    import time; time.sleep(1); return a + b".to_owned())]);
    let running = start(accuracy(&mock, file.path(), "--run-code"));
    let stderr = running.folder.path().join("stderr");
    wait_until("the tests to start", || {
        std::fs::read_to_string(&stderr).unwrap().contains("Running the tests")
    });
    running.signal(rustix::process::Signal::INT);
    let point = running.finish().exits(130).first_point();
    assert_eq!(point["stop_reason"], "signal");
    assert_eq!(point["accuracy"]["wrong"], 0);
    assert_within(count(&point["accuracy"]["cut_short"]), 1..);
    assert_eq!(count(&point["accuracy"]["right"]) + count(&point["accuracy"]["cut_short"]), 40);
}

#[test]
fn another_answer_key_is_other_work_and_no_loss() {
    let [before, after] = ["1", "2"].map(|answer| grade(&[(answer, "Answer: 1"); 30], "").exits(0));
    execute_on(&format!("gate --baseline {}", before.archive().display()), &after.archive())
        .exits(4)
        .stdout_has("right answers");
}
