//! What an archive says about where it was made, and what it must never say.

use std::fs;
use std::process::Command;

use crate::common::mock::Mock;
use crate::common::*;
use serde_json::json;

#[test]
fn the_checkout_the_ci_job_and_the_servers_gpus_are_noted_unasked() {
    let repository = tempfile::tempdir().unwrap();
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.args("-c user.name=a -c user.email=a@b -c commit.gpgsign=false".split(' '))
            .args(arguments.split(' '));
        String::from_utf8(git.current_dir(&repository).output().unwrap().stdout).unwrap()
    };
    fs::write(repository.path().join("file"), "1").unwrap();
    for step in ["init -b tuning", "add file", "commit -m first"] {
        git(step);
    }
    fs::write(repository.path().join("file"), "2").unwrap();

    let gpu = |index| {
        let labels = format!(r#"gpu="{index}",modelName="NVIDIA L4",DCGM_FI_DRIVER_VERSION="580.1""#);
        format!("DCGM_FI_DEV_GPU_UTIL{{{labels}}} 5\n")
    };
    let exporter = Mock::start(move |_, responder| responder.respond(200, &(gpu(0) + &gpu(1))));
    let mut command = binary(&format!(
        "run --simulate instant --num-prompts 2 --format markdown --meta tp=2 --metrics-url {}",
        exporter.url
    ));
    let job = [
        ("GITHUB_RUN_ID", "42"),
        ("GITHUB_JOB", "gate"),
        ("GITHUB_SERVER_URL", "https://ann:pw@hub"),
        ("GITHUB_REPOSITORY", "a/b"),
    ];
    let shown =
        String::from_utf8(command.envs(job).current_dir(&repository).output().unwrap().stdout).unwrap();
    for part in ["Hardware: 2 x NVIDIA L4, driver 580.1.", "- tp: 2\n", "Raw archive SHA256: `"] {
        assert_contains(&shown, part);
    }

    let run = &execute_on("report --format json", &repository.path().join("results")).exits(0).json()["run"];
    assert_eq!(
        run["checkout"],
        json!({"commit": git("rev-parse HEAD").trim(), "branch": "tuning", "dirty": true})
    );
    assert_eq!(
        run["ci"],
        json!({
            "system": "GitHub Actions",
            "id": "42",
            "name": "gate",
            "url": "https://hub/a/b/actions/runs/42",
        })
    );
}

/// Every secret in these tests starts with `s3cr`, which is what `assert_no_secret` looks for.
const CREDENTIALS: [&str; 5] = [
    "--api-key=s3cr/key+1",
    "--header=X-Auth: Token s3cr-header",
    r#"--extra-body={"api_key":"s3cr-body"}"#,
    "--meta=flags=--port 1 --api-key s3cr/key+1 --hf-token s3cr-hub",
    "--label=with s3cr-header",
];

fn with_credentials(url: &str, flags: &str) -> Run {
    let mut command =
        binary(&format!("run --base-url {}?sig=s3cr-query {flags}", url.replace("//", "//ann:s3cr%40pw@")));
    command.args(CREDENTIALS);
    start(command).finish()
}

#[track_caller]
fn assert_no_secret(run: &Run) {
    let assert_clean = |name: &str, text: &str| {
        let leak = text.lines().find(|line| line.contains("s3cr"));
        assert_eq!(leak, None, "in {name}");
    };
    assert_clean("stdout", &run.stdout);
    assert_clean("stderr", &run.stderr);
    for path in run.results() {
        assert_clean("a file's name", &path.display().to_string());
    }
    if !run.results().is_empty() {
        for (name, contents) in run.files() {
            assert_clean(&name, &contents);
        }
    }
}

#[test]
fn no_secret_is_kept_although_the_server_echoes_them_everywhere() {
    let server = Mock::start(|request, responder| {
        let echo = format!("{} {}", request.head, request.body["api_key"]);
        match (request.path().split('?').next().unwrap(), request.number) {
            ("/v1/models", _) => responder.respond(
                200,
                &json!({"data": [{"id": echo, "root": echo.repeat(2), "owned_by": "vllm"}]}).to_string(),
            ),
            ("/version", _) => responder.respond(200, &json!({"version": echo}).to_string()),
            ("/metrics", _) => {
                responder.respond(200, &format!("vllm:num_requests_running{{a={}}} 1\n", json!(echo)))
            }
            (_, Some(0)) => responder.respond(500, &json!({"unusual": echo}).to_string().replace('/', "\\/")),
            (_, Some(_)) => {
                let choice = json!({"delta": {"content": echo, "reasoning": echo}, "finish_reason": echo});
                let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, &echo: echo});
                responder.begin_stream()?;
                responder.chunk(&format!(
                    "data: {}\n\ndata: [DONE]\n\n",
                    json!({"choices": [choice], "usage": usage, "timings": usage})
                ))?;
                responder.end_stream()
            }
            _ => responder.respond_normally(request),
        }
    });
    let run = with_credentials(&server.url, "--num-prompts 3 --format json --save-text all").exits(0);
    assert_no_secret(&run);
    assert_contains(&run.file("requests.jsonl"), "x-auth: REDACTED");
    assert_contains(&run.file("telemetry.jsonl"), "REDACTED");
    assert_no_secret(&with_credentials(&server.url, "--dry-run --format json").exits(0));
    execute_on("run --profile", &run.archive()).exits(2).stderr_has("held a secret");
}

#[test]
fn no_secret_is_in_an_error() {
    let refusing = Mock::start(|request, responder| responder.respond(401, &request.head));
    assert_no_secret(&with_credentials(&refusing.url, "").exits(3).stderr_has("REDACTED"));
    for mistake in ["run --header X-Auth: s3cr-header", "run http://ann:s3cr-pw@h", "--model m s3cr-key"] {
        assert_no_secret(&execute(mistake).exits(2).stderr_has("a value without a flag"));
    }
    for (mistake, words) in [
        (r#"run --extra-body {"api_key":"s3cr-body",}"#, "trailing comma"),
        (r#"run --extra-body "s3cr-body""#, "write a JSON object"),
        ("run --meta s3cr-key", "KEY=VALUE"),
        ("run --api-key s3cr-key --concurrency s3cr-key", "whole numbers"),
        ("run --api-key s3cr-key --profile s3cr-key", "cannot read the profile"),
        ("run --simulate --api-key s3cr-key --dataset s3cr-key", "REDACTED"),
        ("run --base-url localhost/s3cr-key --api-key s3cr-key --slo s3cr-key", "--slo"),
        ("--api-key s3cr-key --num-prompts s3cr-key", "--num-prompts"),
        ("api_key=s3cr-key", "unrecognized subcommand"),
    ] {
        assert_no_secret(&execute(mistake).exits(2).stderr_has(words));
    }
    let profile = temp_file(r#"extra-body = '{"api_key":"s3cr-body",}'"#);
    assert_no_secret(&execute_on("run --profile", profile.path()).exits(2).stderr_has("trailing comma"));
}

#[test]
fn a_known_key_is_redacted_in_urls_paths_names_and_logs() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = folder.path().join("s3cr-key.jsonl");
    std::fs::write(&dataset, r#"{"id": "s3cr-key", "category": "s3cr-key", "prompt": "s3cr-key"}"#).unwrap();
    let log = temp_file("");
    let log_path = log.path().to_owned();
    let server = Mock::start(move |request, responder| match request.number {
        Some(_) => {
            std::fs::write(
                &log_path,
                "ERROR out of memory headers={'authorization': 'bearer s3cr-other'}\n",
            )?;
            responder.respond_normally(request)
        }
        None if request.path().ends_with("/metrics") => {
            responder.respond(200, "vllm:num_requests_running 1\n")
        }
        None => responder.respond_normally(request),
    });
    let url = format!("{}/s3cr-key/v1", server.url);
    let flags = format!(
        "--num-prompts 1 --model s3cr-key --reasoning-effort s3cr-key --nonce s3cr-key --meta s3cr-key=1 \
         --metrics-url {url}/metrics --dataset {} --server-log {}",
        dataset.display(),
        log.path().display()
    );
    let with_key = |more: &str| {
        let mut command = run_command(&url, &format!("{flags} {more}"));
        command.env("OPENAI_API_KEY", "s3cr-key");
        start(command).finish().exits(0)
    };
    assert_no_secret(&with_key("--dry-run"));
    let run = with_key("");
    assert_no_secret(&run);
    assert_contains(&run.file("telemetry.jsonl"), "out of memory");
    assert_contains(server.measured()[0].path(), "/s3cr-key/v1");
    execute_on("verify", &run.archive()).exits(0);
    execute_on("run --profile", &run.archive()).exits(2).stderr_has("held a secret");
}

#[test]
fn credentials_go_to_no_other_origin() {
    let other = Mock::start(|_, responder| responder.respond(200, "vllm:num_requests_running 1\n"));
    let moved = format!("HTTP/1.1 307 X\r\nlocation: {}/moved\r\ncontent-length: 0\r\n\r\n", other.url);
    let server = Mock::measuring(move |number, request, responder| {
        if number == 0 { responder.raw(&moved) } else { responder.respond_normally(request) }
    });
    with_credentials(&server.url, &format!("--num-prompts 2 --metrics-url {}", other.url)).exits(0);
    assert!(!other.seen().is_empty());
    for request in other.seen() {
        assert!(request.head.starts_with("GET /metrics "), "{}", request.head);
        assert_lacks(&request.head, "auth");
    }
}
