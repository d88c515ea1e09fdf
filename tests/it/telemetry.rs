//! Reading the server's metrics, log and processes while a run goes on.

use std::io::{Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::common::mock::Mock;
use crate::common::*;
use serde_json::{Value, json};

/// The codes of the warnings, less `client_lag`, which other tests can cause by keeping the machine busy.
fn warnings(of: &Value) -> Vec<String> {
    finding_codes(of, "warning").into_iter().filter(|code| code != "client_lag").collect()
}

#[test]
fn every_engines_source_gives_the_simulators_own_acceptance() {
    let with_positions = ["steps", "drafted", "accepted", "per_position"];
    for (flags, source, known) in [
        ("--engine vllm", "vllm_metrics", &with_positions[..]),
        ("--engine vllm --per-request-spec", "vllm_replies", &with_positions),
        ("--engine trtllm", "trtllm_iteration_stats", &with_positions[..3]),
        ("--engine trtllm --trtllm-prometheus", "trtllm_request_metrics", &with_positions),
        ("--engine trtllm --per-request-spec", "trtllm_replies", &with_positions),
        ("--engine llama-server", "llama_server_timings+llama_server_metrics", &with_positions),
        ("--engine llama-server --no-metrics", "llama_server_timings", &with_positions[1..3]),
        ("--engine sglang", "sglang_replies", &with_positions),
    ] {
        let sim = Sim::start(&format!("--acceptance 0.7,0.35,0.15 --step-ms 1 {flags}"));
        let spec = run(&sim.url, "--max-tokens 40 --concurrency 4 --num-prompts 16 --warmup 0")
            .exits(0)
            .first_point()["spec_decode"]
            .clone();
        let truth = sim.truth();
        for key in ["steps", "drafted", "accepted"] {
            if known.contains(&key) {
                // The simulator also counts the pre-flight reply, whose 8 tokens take at most 7 steps of 3
                // drafts.
                let unmeasured = count(&truth[key]) as i64 - count(&spec[key]) as i64;
                assert!((0..=21).contains(&unmeasured), "{flags} {key}: {unmeasured}");
            } else {
                assert_eq!(spec[key], Value::Null, "{flags} {key}");
            }
        }
        assert_eq!(spec["source"], source, "{flags}");
        assert_eq!(spec["per_position"].is_array(), known.contains(&"per_position"), "{flags}");
    }
}

#[test]
fn the_warm_up_is_in_no_counter_and_the_key_goes_to_no_other_origin() {
    static STEPS: AtomicU64 = AtomicU64::new(1000);
    let server = Mock::start(|request, responder| {
        if request.is_post() {
            STEPS.fetch_add(1, SeqCst);
        }
        responder.respond_normally(request)
    });
    let worker = || {
        Mock::start(|_, responder| {
            let steps = STEPS.load(SeqCst);
            responder.respond(200, &format!("vllm:spec_decode_num_drafts_total {steps}\nunused_total 7\n"))
        })
    };
    let a = worker();
    let b = worker();
    let flags = format!(
        "--num-prompts 5 --warmup 3 --api-key sesame-123 --metrics-url {} --metrics-url {}/own",
        a.url, b.url
    );
    let run = run(&server.url, &flags).exits(0);
    assert_eq!(run.first_point()["spec_decode"]["steps"], 10);
    for (worker, path) in [(a, "/metrics"), (b, "/own")] {
        for request in worker.seen() {
            assert_eq!(request.path(), path);
            assert_lacks(&request.head, "sesame");
        }
    }
    let stored = run.file("telemetry.jsonl");
    assert_contains(&stored, "vllm:spec_decode_num_drafts_total");
    assert_lacks(&stored, "unused_total");
    let again = execute_on("report --format json", &run.archive());
    assert_eq!(again.points(), run.points());
}

#[test]
fn a_missing_slow_huge_or_broken_endpoint_harms_nothing() {
    let _cpu = cpu::timing_sensitive();
    let metrics = Mock::start(|request, responder| match request.path() {
        "/slow" => responder.hang(),
        "/huge" => {
            responder.begin_stream()?;
            loop {
                responder.chunk(&"vllm:num_requests_running 1\n".repeat(50_000))?;
            }
        }
        "/broken" => responder.respond(200, "[{\"iter\":"),
        "/packed" => responder.raw("HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 1\r\n\r\nx"),
        "/junk" => responder.respond(200, "<html>\nvllm:num_requests_running{oops\n"),
        _ => responder.respond(404, ""),
    });
    let server = Mock::healthy();
    for (path, why) in [
        ("slow", "no answer"),
        ("huge", "over 32 MiB"),
        ("broken", "broken JSON"),
        ("packed", "gzip"),
        ("junk", "no series"),
        ("none", "404"),
    ] {
        let point = run(&server.url, &format!("--num-prompts 3 --metrics-url {}/{path}", metrics.url))
            .exits(0)
            .first_point();
        assert_eq!(point["requests"]["ok"], 3, "{path}");
        assert_eq!(point["server"], Value::Null, "{path}");
        let note = finding(&point, "no_metrics");
        assert_contains(string(&note["message"]), why);
    }
}

#[test]
fn an_empty_page_is_no_starting_point_and_like_urls_are_kept_apart() {
    let pages = AtomicU64::new(0);
    let metrics = Mock::start(move |request, responder| {
        let steps = match request.path() {
            "/m?replica=a" => 1000,
            "/m?replica=b" => 5,
            _ => {
                let earlier_pages = pages.fetch_add(1, SeqCst);
                if earlier_pages == 1 {
                    return responder.respond(200, "");
                }
                3_000_000
            }
        };
        responder.respond(200, &format!("vllm:spec_decode_num_drafts_total {steps}\n"))
    });
    let server = Mock::healthy();
    for paths in [&["flaky"][..], &["m?replica=a", "m?replica=b"]] {
        let flags: String =
            paths.iter().map(|path| format!(" --metrics-url {}/{path}", metrics.url)).collect();
        let point = run(&server.url, &format!("--num-prompts 2 {flags}")).exits(0).first_point();
        assert_eq!(point["spec_decode"], Value::Null, "{paths:?}");
        assert_eq!(warnings(&point), [""; 0], "{paths:?}");
    }
}

#[test]
fn the_summary_names_the_flag_that_turns_metrics_on() {
    for (engine, flag) in [
        ("vllm", "--disable-log-stats"),
        ("llama-server", "--metrics"),
        ("sglang", "--enable-metrics"),
        ("trtllm", "enable_iter_perf_stats"),
    ] {
        let sim = Sim::start(&format!("instant --engine {engine} --no-metrics"));
        assert_contains(&run(&sim.url, "--num-prompts 1").exits(0).json()["findings"].to_string(), flag);
    }
    let unknown = run(&Mock::healthy().url, "--num-prompts 1").exits(0);
    assert_no_finding(&unknown.json(), "note", "no_metrics");
}

#[test]
fn the_servers_log_is_followed_through_the_point() {
    let log = tempfile::NamedTempFile::new().unwrap();
    writeln!(&log, "CUDA out of memory, yesterday").unwrap();
    let file = log.reopen().unwrap();
    let server = Mock::measuring(move |_, request, responder| {
        (&file).seek(SeekFrom::End(0))?;
        writeln!(&file, "[TRT-LLM] [W] Harmony parsing failed for key sesame-123")?;
        responder.respond_normally(request)
    });
    let run = run(
        &server.url,
        &format!("--num-prompts 3 --api-key sesame-123 --server-log {}", log.path().display()),
    )
    .exits(0);
    let point = run.first_point();
    assert_eq!(point["server_log"]["counts"], json!({"harmony": 3, "out_of_memory": 0, "crash": 0}));
    assert_eq!(warnings(&point), ["harmony_errors"]);
    assert_lacks(&format!("{:?}", run.files()), "sesame");
    execute("run --simulate --server-log no-such.log").exits(2).stderr_has("--server-log no-such.log");
}

#[test]
#[cfg(target_os = "linux")]
fn a_processs_memory_includes_its_children() {
    use std::io::Read;
    use std::process::{Command, Stdio};

    let holds_30_mb = r#"x=$(head -c 30000000 /dev/zero | tr '\0' a); echo ready; read -r _"#;
    let mut shell = Command::new("sh");
    // The `true` keeps the outer shell from replacing itself with the inner one.
    shell.args(["-c", "sh -c \"$0\"; true", holds_30_mb]);
    let mut parent = Process(shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    parent.0.stdout.as_mut().unwrap().read_exact(&mut [0; "ready".len()]).unwrap();
    let run = run(&Mock::healthy().url, &format!("--num-prompts 1 --server-pid {}", parent.0.id())).exits(0);
    let used = &run.first_point()["resources"];
    let process_bytes = count(&used["process_memory_peak_bytes"]);
    assert_within(process_bytes, 30_000_000..200_000_000);
    assert!(count(&used["host_memory_peak_bytes"]) > process_bytes, "{used}");
    execute("run --simulate --server-pid 4000000000").exits(2).stderr_has("--server-pid");
}

#[test]
fn each_unhealthy_preset_gets_its_findings() {
    let _cpu = cpu::timing_sensitive();
    for (preset, flags, expected) in [
        (
            "weak-draft",
            "--concurrency 4,32 --num-prompts 96 --max-tokens 80",
            &["harmony_errors", "suspect_output", "low_acceptance", "acceptance_falls"][..],
        ),
        ("few-slots", "--concurrency 32 --num-prompts 64 --max-tokens 20", &["queueing"]),
        ("coarse-stream", "--num-prompts 2 --max-tokens 80", &["coarse_chunks"]),
    ] {
        let summary = execute(&format!("run --simulate {preset} {flags} --format json")).exits(0).json();
        for code in expected {
            assert_finding(&summary, "warning", code);
        }
    }
}

#[test]
fn healthy_servers_get_no_warning() {
    let _cpu = cpu::timing_sensitive();
    let engines = ["vllm", "trtllm", "llama-server", "sglang", "ollama", "openai", "generic"];
    for (seed, engine) in engines.into_iter().enumerate() {
        let sim = Sim::start(&format!("speculative --engine {engine} --seed {seed}"));
        let run = run(
            &sim.url,
            &format!("--concurrency 8 --num-prompts 24 --max-tokens 64 --sampling shuffled --seed {seed}"),
        );
        assert_eq!(warnings(&run.exits(0).json()), [""; 0], "{engine}");
    }
}
