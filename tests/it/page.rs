//! The HTML report in a real browser. `scripts/browser-test` installs what it needs and runs this.

use std::path::Path;
use std::process::Command;

use crate::common::mock::Mock;
use crate::common::*;
use serde_json::{Value, json};

/// Text that tries to break out of each HTML context, and then to fetch, run a script, link and reverse the
/// text.
fn hostile(source: &str) -> String {
    format!("{source}\"'></title></pre></svg><img src=x><script>alert(1)</script><a href=x>\u{202e}")
}

fn as_shown(source: &str) -> String {
    hostile(source).replace('\u{202e}', r"\u{202e}")
}

/// What the browser saw of a page that fetched nothing, ran only its own script and fitted every width.
fn observe(page: &Path) -> Value {
    let python = std::env::var_os("PLAYWRIGHT_PYTHON").unwrap_or_else(|| "python3".into());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/observe_page.py");
    let output = Command::new(python).arg(script).arg(page).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();
    for key in ["messages", "requests", "foreign_elements"] {
        assert_eq!(seen[key], json!([]), "{key}");
    }
    assert_eq!(seen["scripts"], 1);
    assert_eq!(seen["overflow_px"], json!({"360": 0, "800": 0, "2000": 0}));
    assert_eq!(seen["latencies_off_a_phone"], json!([]));
    seen
}

/// Adds a hostile title and notes, which stay in `folder`.
fn with_hostile_author(command: &mut Command, folder: &Path) {
    let notes = folder.join("notes.txt");
    std::fs::write(&notes, format!("{}\n\n- {}\n\n{}", hostile("notes"), hostile("item"), "W".repeat(3000)))
        .unwrap();
    command.args(["--title", &hostile("title")]).arg("--notes").arg(notes);
}

#[test]
#[ignore = "needs Chromium and Playwright; run scripts/browser-test"]
fn a_campaigns_page_shows_its_authors_text_as_text_and_suits_a_phone() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("runs");
    crate::campaign::vendors_runs(&out);
    let mut command = binary("report --format html --anonymous --price-per-hour 12USD --gpus 2");
    with_hostile_author(command.arg(&out), folder.path());
    let page = folder.path().join("campaign.html");
    std::fs::write(&page, start(command).finish().exits(0).stdout).unwrap();
    let seen = observe(&page);
    for source in ["title", "notes", "item"] {
        assert!(string(&seen["text"]).contains(&as_shown(source)), "the {source} is not shown");
    }
    assert_within(number(&seen["phone_screens_to_first_chart"]), ..2.0);
}

fn hostile_server() -> Mock {
    Mock::measuring(|number, request, responder| {
        let unbroken = "W".repeat(300);
        if number % 4 == 3 {
            return responder
                .respond(400, &json!({"error": {"message": hostile("error") + &unbroken}}).to_string());
        }
        let event = json!({"choices": [{"delta": {"content": hostile("reply") + &unbroken}}]});
        responder.begin_stream()?;
        responder.chunk(&format!("data: {event}\n\n"))?;
        responder.finish(request, 9)
    })
}

#[test]
#[ignore = "needs Chromium and Playwright; run scripts/browser-test"]
fn a_browser_shows_hostile_text_as_text_and_fetches_nothing() {
    let server = hostile_server();
    let folder = tempfile::tempdir().unwrap();
    let dataset = folder.path().join("<img src=x>.jsonl");
    let page = folder.path().join("report.html");
    std::fs::write(&dataset, format!("{}\n", json!({"prompt": hostile("prompt")}))).unwrap();
    let mut command = run_command(&server.url, "--concurrency 1,2 --num-prompts 8");
    command.arg("--dataset").arg(&dataset).args(["--label", &hostile("label")]);
    command.args(["--meta", &format!("{}={}", "W".repeat(90), hostile("meta"))]);
    std::fs::write(&page, start(command).finish().exits(0).file("report.html")).unwrap();

    let seen = observe(&page);
    for source in ["label", "meta", "prompt", "reply", "error"] {
        assert!(seen["text"].as_str().unwrap().contains(&as_shown(source)), "the {source} is not shown");
    }
    assert_eq!(seen["tip_at_first"], Value::Null);
    for (how, point) in [("tip_on_hover", "concurrency 2"), ("tip_on_key", "concurrency 1")] {
        let tip = seen[how].as_str().unwrap_or_default();
        assert!(tip.starts_with("<img src=x>.jsonl"), "{how}: {tip}");
        assert_contains(tip, point);
        assert_contains(tip, "output tokens/s");
    }
}

#[test]
#[ignore = "needs Chromium and Playwright; run scripts/browser-test"]
fn a_matrixs_page_shows_hostile_commands_and_logs_as_text() {
    let mut command =
        binary("matrix --launches 2 --concurrency 1,2 --num-prompts 4 --max-tokens 8 --format html");
    command
        .args(["--serve", "{start} --port {port}", "--label", &hostile("label")])
        .env("TEXT", hostile("log"));
    command.arg(format!("--vary=start.<b>={BINARY} sim --port {{port}} # {}", hostile("command")));
    command.arg(r#"--vary=start.bad=echo "$TEXT"; false"#);
    let author = tempfile::tempdir().unwrap();
    with_hostile_author(command.args(["--price-per-hour", "2"]), author.path());
    let run = start(command).finish().exits(0);
    let page = run.folder.path().join("matrix.html");
    std::fs::write(&page, &run.stdout).unwrap();
    let seen = observe(&page);
    for source in ["title", "notes", "command", "log"] {
        assert!(string(&seen["text"]).contains(&as_shown(source)), "the {source} is not shown");
    }
}
