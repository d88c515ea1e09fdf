//! Reading the server's metrics, log and processes while a run goes on.

use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::common::mock::Mock;
use crate::common::*;
use serde_json::{Value, json};

/// This machine may really be too busy, with other tests running.
fn warnings(of: &Value) -> Vec<String> {
    findings(of, "warning").into_iter().filter(|code| code != "client_lag").collect()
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
            .points()[0]["spec_decode"]
            .clone();
        let truth = sim.truth();
        for key in &with_positions[..3] {
            // The truth also has the pre-flight reply, whose eight tokens take at most seven steps of three.
            let unmeasured = spec[key].as_u64().map(|ours| count(&truth[key]) as i64 - ours as i64);
            assert_eq!(
                unmeasured.map(|more| (0..=21).contains(&more)),
                known.contains(key).then_some(true),
                "{flags} {key}"
            );
        }
        assert_eq!(
            (&spec["source"], spec["per_position"].is_array()),
            (&json!(source), known.len() == 4),
            "{flags}"
        );
    }
}

#[test]
fn the_warm_up_is_in_no_counter_and_the_key_goes_to_no_other_origin() {
    static STEPS: AtomicU64 = AtomicU64::new(1000);
    let server = Mock::start(|request, responder| {
        STEPS.fetch_add(u64::from(request.head.starts_with("POST")), SeqCst);
        responder.as_usual(request)
    });
    let worker = || {
        Mock::start(|_, responder| {
            let steps = STEPS.load(SeqCst);
            responder.plain(200, &format!("vllm:spec_decode_num_drafts_total {steps}\nunused_total 7\n"))
        })
    };
    let (a, b) = (worker(), worker());
    let flags = format!(
        "--num-prompts 5 --warmup 3 --api-key sesame-123 --metrics-url {} --metrics-url {}/own",
        a.url, b.url
    );
    let run = run(&server.url, &flags).exits(0);
    assert_eq!(run.points()[0]["spec_decode"]["steps"], 10);
    for (worker, path) in [(a, "/metrics"), (b, "/own")] {
        assert!(
            worker.seen().iter().all(|request| request.path() == path && !request.head.contains("sesame"))
        );
    }
    let stored = run.file("telemetry.jsonl");
    assert!(stored.contains("vllm:spec_decode_num_drafts_total") && !stored.contains("unused_total"));
    let again = execute(&format!("report {} --format json", run.archive().display()));
    assert_eq!(again.points(), run.points());
}

#[test]
fn a_missing_slow_huge_or_broken_endpoint_harms_nothing() {
    let metrics = Mock::start(|request, responder| match request.path() {
        "/slow" => responder.hang(),
        "/huge" => {
            responder.begin()?;
            loop {
                responder.chunk(&"vllm:num_requests_running 1\n".repeat(50_000))?;
            }
        }
        "/broken" => responder.plain(200, "[{\"iter\":"),
        "/junk" => responder.plain(200, "<html>\nvllm:num_requests_running{oops\n"),
        _ => responder.plain(404, ""),
    });
    let server = Mock::healthy();
    for (path, why) in [
        ("slow", "no answer"),
        ("huge", "over 32 MiB"),
        ("broken", "broken JSON"),
        ("junk", "no series"),
        ("none", "404"),
    ] {
        let point = run(&server.url, &format!("--num-prompts 3 --metrics-url {}/{path}", metrics.url))
            .exits(0)
            .points()
            .remove(0);
        assert_eq!((&point["requests"]["ok"], &point["server"]), (&json!(3), &json!(null)));
        let note = point["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["code"] == "no_metrics")
            .unwrap();
        assert!(note["message"].as_str().unwrap().contains(why), "{note}");
    }
}

#[test]
fn an_empty_page_is_no_starting_point_and_like_urls_are_kept_apart() {
    let pages = AtomicU64::new(0);
    let metrics = Mock::start(move |request, responder| {
        let steps = match request.path() {
            "/m?replica=a" => 1000,
            "/m?replica=b" => 5,
            _ if pages.fetch_add(1, SeqCst) == 1 => return responder.plain(200, ""),
            _ => 3_000_000,
        };
        responder.plain(200, &format!("vllm:spec_decode_num_drafts_total {steps}\n"))
    });
    let server = Mock::healthy();
    for paths in [&["flaky"][..], &["m?replica=a", "m?replica=b"]] {
        let flags: String =
            paths.iter().map(|path| format!(" --metrics-url {}/{path}", metrics.url)).collect();
        let point = run(&server.url, &format!("--num-prompts 2 {flags}")).exits(0).points().remove(0);
        assert_eq!((&point["spec_decode"], warnings(&point)), (&json!(null), vec![]), "{paths:?}");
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
        assert!(
            run(&sim.url, "--num-prompts 1").exits(0).json()["findings"].to_string().contains(flag),
            "{engine}"
        );
    }
    let unknown = run(&Mock::healthy().url, "--num-prompts 1").exits(0);
    assert!(!findings(&unknown.json(), "note").contains(&"no_metrics".into()));
}

#[test]
fn the_servers_log_is_followed_through_the_point() {
    let log = tempfile::NamedTempFile::new().unwrap();
    writeln!(&log, "CUDA out of memory, yesterday").unwrap();
    let file = log.reopen().unwrap();
    let server = Mock::measuring(move |_, request, responder| {
        std::io::Seek::seek(&mut &file, std::io::SeekFrom::End(0))?;
        writeln!(&file, "[TRT-LLM] [W] Harmony parsing failed for key sesame-123")?;
        responder.as_usual(request)
    });
    let run = run(
        &server.url,
        &format!("--num-prompts 3 --api-key sesame-123 --server-log {}", log.path().display()),
    )
    .exits(0);
    let point = run.points().remove(0);
    assert_eq!(point["server_log"]["counts"], json!({"harmony": 3, "out_of_memory": 0, "crash": 0}));
    assert!(warnings(&point) == ["harmony_errors"] && !format!("{:?}", run.files()).contains("sesame"));
    execute("run --simulate --server-log no-such.log").exits(2).says("--server-log no-such.log");
}

#[test]
#[cfg(target_os = "linux")]
fn a_processs_memory_includes_its_children() {
    let holding = r#"x=$(head -c 30000000 /dev/zero | tr '\0' a); echo ready; read -r _"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", "sh -c \"$0\"; true", holding]);
    let mut parent = Process(
        shell.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn().unwrap(),
    );
    std::io::Read::read_exact(parent.0.stdout.as_mut().unwrap(), &mut [0; 5]).unwrap();
    let used = run(&Mock::healthy().url, &format!("--num-prompts 1 --server-pid {}", parent.0.id()))
        .exits(0)
        .points()[0]["resources"]
        .clone();
    let (process, host) = (count(&used["process_memory_peak_bytes"]), count(&used["host_memory_peak_bytes"]));
    assert!((30_000_000..200_000_000).contains(&process) && host > process, "{used}");
    execute("run --simulate --server-pid 4000000000").exits(2).says("--server-pid");
}

#[test]
fn each_troubled_preset_gets_its_findings() {
    for (preset, flags, expected) in [
        (
            "weak-draft",
            "--concurrency 4,32 --num-prompts 96 --max-tokens 80",
            &["harmony_errors", "suspect_output", "low_acceptance", "acceptance_falls"][..],
        ),
        ("few-slots", "--concurrency 32 --num-prompts 64 --max-tokens 20", &["queueing"]),
        ("coarse-stream", "--num-prompts 2 --max-tokens 80", &["coarse_chunks"]),
    ] {
        let found =
            warnings(&execute(&format!("run --simulate {preset} {flags} --format json")).exits(0).json());
        assert!(expected.iter().all(|code| found.contains(&(*code).to_owned())), "{preset}: {found:?}");
    }
}

#[test]
fn healthy_servers_get_no_warning() {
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
