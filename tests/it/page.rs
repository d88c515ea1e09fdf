//! The HTML report in a real browser. `scripts/browser-test` installs what it needs and runs this.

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

    let python = std::env::var_os("PLAYWRIGHT_PYTHON").unwrap_or_else(|| "python3".into());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/observe_page.py");
    let output = Command::new(python).arg(script).arg(&page).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();

    for key in ["messages", "requests", "foreign_elements"] {
        assert_eq!(seen[key], json!([]), "{key}");
    }
    assert_eq!(seen["scripts"], 1);
    for source in ["label", "meta", "prompt", "reply", "error"] {
        assert!(seen["text"].as_str().unwrap().contains(&as_shown(source)), "the {source} is not shown");
    }
    assert_eq!(seen["tip_at_first"], Value::Null);
    for (how, point) in [("tip_on_hover", "2 users"), ("tip_on_key", "1 user")] {
        let tip = seen[how].as_str().unwrap_or_default();
        assert!(tip.starts_with("<img src=x>.jsonl"), "{how}: {tip}");
        assert_contains(tip, point);
        assert_contains(tip, "output tokens/s");
    }
    assert_eq!(seen["overflow_px"], json!({"360": 0, "800": 0, "2000": 0}));
}
