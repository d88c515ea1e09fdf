//! The closed loop and its limits, on real sockets. No test depends on how fast this machine is.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use crate::common::mock::Mock;
use crate::common::*;
use serde_json::json;

#[test]
fn a_slow_request_holds_up_only_its_own_worker() {
    let others = AtomicUsize::new(0);
    let server = Mock::measuring(move |number, request, responder| {
        if number == 0 {
            wait_until("the other worker has sent twenty", || others.load(SeqCst) == 20);
        } else {
            others.fetch_add(1, SeqCst);
        }
        responder.respond_normally(request)
    });
    let run = run(&server.url, "--concurrency 2 --num-prompts 21").exits(0);
    let records = run.records("measured");
    let mut sent_by_worker =
        [0, 1].map(|worker| records.iter().filter(|record| record["worker"] == worker).count());
    sent_by_worker.sort_unstable();
    assert_eq!(sent_by_worker, [1, 20]);
}

#[test]
fn no_pool_limit_hides_behind_the_concurrency() {
    let all_open = Barrier::new(256);
    let server = Mock::measuring(move |_, request, responder| {
        all_open.wait();
        responder.respond_normally(request)
    });
    assert_eq!(
        run(&server.url, "--concurrency 256 --num-prompts 256").exits(0).first_point()["requests"]["ok"],
        256
    );
}

#[test]
fn each_worker_keeps_the_one_connection_that_a_get_opened() {
    let server = Mock::healthy();
    let run = run(&server.url, "--concurrency 4 --num-prompts 200 --warmup 0").exits(0);
    let used: HashSet<usize> = server.measured().iter().map(|request| request.connection).collect();
    assert_within(used.len(), ..=4);
    for connection in used {
        let first_request =
            server.seen().into_iter().find(|request| request.connection == connection).unwrap();
        assert_eq!(first_request.path(), "/v1/models");
    }
    assert!(run.records("measured").iter().all(|record| record["connected_us"].is_null()));
}

#[test]
fn a_reconnect_is_inside_the_request_and_recorded() {
    let server = Mock::healthy();
    let run = run(&server.url, "--num-prompts 5 --header Connection:close").exits(0);
    for record in run.records("measured") {
        let [sent, connected, headers] =
            ["sent_us", "connected_us", "headers_us"].map(|key| count(&record[key]));
        assert!(sent < connected, "{record}");
        assert!(connected <= headers, "{record}");
    }
}

#[test]
fn without_a_drain_the_cap_cuts_requests_off_and_keeps_their_tokens() {
    let _cpu = cpu::timing_sensitive();
    let server = Mock::measuring(|number, request, responder| {
        responder.begin_stream()?;
        for _ in 0..10 {
            responder.token()?;
        }
        if number < 4 { responder.finish(request, 10) } else { responder.hang() }
    });
    let point = run(&server.url, "--concurrency 4 --max-seconds 2 --drain-seconds 0").exits(0).first_point();
    assert_eq!(point["requests"], json!({"sent": 8, "ok": 4, "failed": 0, "cut_off": 4, "suspect": 0}));
    assert_eq!(point["output_tokens"], 80);
    assert_eq!(point["estimated_share"], 0.5);
    assert_eq!(point["hit_time_cap"], true);
    assert_finding(&point, "warning", "censored_latency");
}

#[test]
fn requests_that_are_never_answered_fail_when_the_drain_ends() {
    let _cpu = cpu::timing_sensitive();
    let server =
        Mock::measuring(
            |number, request, responder| {
                if number % 4 == 3 { responder.hang() } else { responder.respond_normally(request) }
            },
        );
    let flags = "--concurrency 4 --max-seconds 2 --drain-seconds 1 --idle-timeout 1";
    let point = run(&server.url, flags).exits(0).first_point();
    assert_eq!(point["failures"], json!({"timeout": 4}));
    assert_eq!(point["success_rate"], 0.75);
}

#[test]
fn a_reply_that_falls_silent_stalls_whatever_pings_follow() {
    let server = Mock::measuring(|number, request, responder| {
        if number > 0 {
            return responder.respond_normally(request);
        }
        responder.begin_stream()?;
        responder.token()?;
        loop {
            responder.chunk(": ping\n\n")?;
            std::thread::sleep(Duration::from_millis(50));
        }
    });
    let point = run(&server.url, "--num-prompts 3 --idle-timeout 1").exits(0).first_point();
    assert_eq!(point["failures"], json!({"stalled": 1}));
    assert_eq!(point["requests"]["ok"], 2);
}

#[test]
fn a_reply_without_end_meets_the_request_timeout() {
    let server = Mock::measuring(|_, _, responder| {
        responder.begin_stream()?;
        loop {
            responder.token()?;
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    let run =
        run(&server.url, "--num-prompts 1 --request-timeout 1").exits(1).stderr_has("no request succeeded");
    assert_eq!(run.first_point()["failures"], json!({"timeout": 1}));
}

#[test]
fn a_finished_reply_is_ok_even_if_the_stream_never_closes() {
    let server = Mock::measuring(|number, _, responder| {
        responder.begin_stream()?;
        responder.token()?;
        let finish = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n";
        responder.chunk(if number == 0 { finish } else { "data: [DONE]\n\n" })?;
        responder.hang()
    });
    let point = run(&server.url, "--num-prompts 2").exits(0).first_point();
    assert_eq!(point["requests"]["ok"], 2);
    assert_finding(&point, "warning", "slow_trailer");
}

#[test]
fn a_connection_limit_gives_resets_and_no_busy_loop() {
    let _cpu = cpu::timing_sensitive();
    let sim = Sim::start("--max-connections 32 --step-ms 20");
    let point =
        run(&sim.url, "--concurrency 64 --max-seconds 2 --max-tokens 16 --warmup 0").exits(0).first_point();
    let resets = count(&point["failures"]["reset"]);
    // Backing off from 10 ms, a worker fails at most nine times in two seconds.
    assert_within(resets, 32..=32 * 9 + 32);
    assert_within(count(&point["requests"]["ok"]), 32..);
    assert_eq!(point["requests"]["failed"], resets);
}

#[test]
fn a_dead_server_stops_the_sweep_without_using_up_the_prompts() {
    let sim = Sim::start("");
    let running = start(run_command(&sim.url, "--concurrency 4,8 --num-prompts 5000 --max-tokens 16"));
    running.wait_for_record_of("out16-c4");
    drop(sim);
    let run = running.finish().exits(3).stderr_has("the server stopped serving during out16-c4");
    let points = run.points();
    assert_eq!(column(&points, "/stop_reason"), json!(["server_down"]));
    assert_eq!(run.json()["partial"], true);
    assert!(count(&points[0]["requests"]["failed"]) <= 4 * 3, "{}", points[0]["failures"]);
    assert!(run.archive().exists());
}

#[test]
fn a_server_that_dies_on_a_points_last_requests_is_noticed() {
    let dead = AtomicBool::new(false);
    let server = Mock::start(move |request, responder| {
        dead.fetch_or(request.number == Some(2), SeqCst);
        if dead.load(SeqCst) {
            responder.respond(502, "Bad Gateway")
        } else {
            responder.respond_normally(request)
        }
    });
    let run = run(&server.url, "--concurrency 1,2 --num-prompts 3").exits(3).stderr_has("Bad Gateway");
    assert_eq!(run.points().len(), 1);
    assert_eq!(server.measured().len(), 3);
}

#[test]
fn a_dead_engine_behind_a_live_front_end_stops_the_sweep() {
    let error = r#"{"object":"error","message":"engine is dead"}"#;
    let error_event = format!("data: {error}\n\ndata: [DONE]\n\n");
    for (status, body) in [(200, error_event), (400, error.to_owned())] {
        let dead = AtomicBool::new(false);
        let server = Mock::start(move |request, responder| {
            dead.fetch_or(request.number == Some(2), SeqCst);
            if dead.load(SeqCst) && request.is_post() {
                responder.respond(status, &body)
            } else {
                responder.respond_normally(request)
            }
        });
        let run = run(&server.url, "--concurrency 1,2 --num-prompts 4").exits(3).stderr_has("engine is dead");
        assert_eq!(run.points().len(), 1);
    }
}

#[test]
fn a_body_that_ends_late_does_not_hold_up_its_worker() {
    let next_has_come = AtomicBool::new(false);
    let server = Mock::measuring(move |number, request, responder| {
        if number == 1 {
            next_has_come.store(true, SeqCst);
            return responder.respond_normally(request);
        }
        responder.begin_stream()?;
        responder.token()?;
        responder.chunk("data: [DONE]\n\n")?;
        wait_until("the next request has come", || next_has_come.load(SeqCst));
        responder.end_stream()
    });
    assert_eq!(run(&server.url, "--num-prompts 2").exits(0).first_point()["requests"]["ok"], 2);
}

#[test]
fn the_whole_job_has_a_cap() {
    let _cpu = cpu::timing_sensitive();
    let server = Mock::hanging_after(2);
    let run = run(&server.url, "--concurrency 1,2,4 --num-prompts 2 --total-seconds 3").exits(0);
    assert_eq!(column(&run.points(), "/stop_reason"), json!(["num_prompts", "total_seconds"]));
    assert_eq!(run.json()["partial"], true);
}

#[test]
fn a_warm_up_that_hangs_does_not_hang_the_run() {
    let server = Mock::start(|request, responder| {
        let is_warmup = request.body["max_tokens"] == 8 && request.prompt().starts_with('[');
        if is_warmup { responder.hang() } else { responder.respond_normally(request) }
    });
    let run = run(&server.url, "--max-seconds 1 --num-prompts 2").exits(0).stderr_has("1 ran out of time");
    assert_eq!(run.records("warmup")[0]["outcome"], "cut_off");
    assert_eq!(run.first_point()["requests"]["ok"], 2);
}

#[test]
fn fixed_rounds_wait_for_each_other_after_a_warm_up_with_other_prompts() {
    let sim = Sim::start("");
    let run = run(&sim.url, "--concurrency 4 --num-prompts 8 --rounds 3 --warmup 4 --max-tokens 4").exits(0);
    let warmups = run.records("warmup");
    let records = run.records("measured");
    let hashes: HashSet<_> =
        warmups.iter().chain(&records).map(|record| record["prompt_hash"].to_string()).collect();
    assert_eq!(warmups.len(), 4);
    assert_eq!(records.len(), 24);
    assert_eq!(hashes.len(), 28);
    for (earlier, later) in
        [(&warmups[..], &records[..8]), (&records[..8], &records[8..16]), (&records[8..16], &records[16..])]
    {
        assert!(earlier.iter().all(|record| count(&record["end_us"]) <= count(&later[0]["sent_us"])));
    }
    assert_eq!(column(array(&run.first_point()["rounds"]), "/output_tokens"), json!([32, 32, 32]));
}

#[test]
fn a_signal_seals_what_was_measured() {
    for (signal, name, code) in [(Signal::INT, "SIGINT", 130), (Signal::TERM, "SIGTERM", 143)] {
        let server = Mock::hanging_after(5);
        let running = start(run_command(&server.url, "--concurrency 1,2,4 --num-prompts 4"));
        wait_until("both workers hang", || server.measured().len() == 7);
        running.signal(signal);
        let run = running.finish().exits(code);
        let last = run.points().pop().unwrap();
        assert_eq!(last["requests"], json!({"sent": 3, "ok": 1, "failed": 0, "cut_off": 2, "suspect": 0}));
        assert_eq!(last["stop_reason"], "signal");
        assert_eq!(run.json()["partial"], true);
        assert_contains(&run.file("events.jsonl"), name);
    }
}

#[test]
fn a_lost_terminal_does_not_end_the_run() {
    let hung_up = Arc::new(AtomicBool::new(false));
    let hung_up_for_server = hung_up.clone();
    let server = Mock::measuring(move |_, request, responder| {
        wait_until("the terminal is gone", || hung_up_for_server.load(SeqCst));
        responder.respond_normally(request)
    });
    let folder = tempfile::tempdir().unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = run_command(&server.url, "--concurrency 1,2 --num-prompts 4");
    let child = command
        .current_dir(folder.path())
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let running = Running { process: Process(child), folder };
    wait_until("the run has begun", || !server.measured().is_empty());
    drop(reader);
    running.signal(Signal::HUP);
    hung_up.store(true, SeqCst);
    // `finish` reads these files, and this run wrote to a pipe instead.
    for name in ["stdout", "stderr"] {
        std::fs::write(running.folder.path().join(name), "").unwrap();
    }
    assert!(running.finish().exits(0).file("summary.json").contains(r#""partial": false"#));
}
