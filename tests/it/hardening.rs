//! Servers that misbehave without end, and every fault at once.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::common::mock::{Mock, Responder};
use crate::common::*;
use serde_json::{Value, json};

type Misdeed = fn(&mut Responder<'_>) -> io::Result<()>;

fn for_ever(responder: &mut Responder<'_>, piece: &str) -> io::Result<()> {
    let block = piece.repeat(1 + (64 << 10) / piece.len());
    loop {
        responder.chunk(&block)?;
    }
}

fn drip(responder: &mut Responder<'_>, start: &str) -> io::Result<()> {
    responder.0.write_all(start.as_bytes())?;
    loop {
        responder.0.write_all(b"a")?;
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The failure of the one measured request.
fn failure_of(server: &Mock, flags: &str) -> Value {
    let run = run(&server.url, &format!("--num-prompts 1 --warmup 0 {flags}")).exits(1);
    assert!(run.file("requests.jsonl").len() < 32 << 20);
    run.records("measured").remove(0)["failure"].take()
}

#[test]
fn a_flood_meets_a_limit_of_size() {
    let floods: [(Misdeed, &str); 4] = [
        (|to| for_ever(to, "a"), "limit of 16 MiB"),
        (|to| for_ever(to, "data:\n"), "limit of 16 MiB"),
        (
            |to| for_ever(to, &format!("data: {}\n\n", json!({"choices": [{"text": "a".repeat(4000)}]}))),
            "32 MiB",
        ),
        (
            |to| {
                to.chunk(&format!("data: {{\"choices\":{}\n\n", "[".repeat(1 << 20)))
                    .and_then(|()| to.chunk(""))
            },
            "not an OpenAI stream",
        ),
    ];
    for (flood, words) in floods {
        let server =
            Mock::measuring(move |_, _, responder| responder.begin().and_then(|()| flood(responder)));
        let failure = failure_of(&server, "");
        assert!(
            failure["kind"] == "malformed" && failure["message"].as_str().unwrap().contains(words),
            "{failure}"
        );
    }
}

#[test]
fn json_that_is_wide_does_not_bloat_the_run() {
    let wide = |start: &str, end: &str| format!("{start}{}{{}}{end}", "{},".repeat(4 << 20));
    for (event, exit) in [
        (wide(r#"data: {"choices":[{"text":"a"},"#, "]}\n\ndata: [DONE]\n\n"), 0),
        (wide(r#"data: {"choices":[{"delta":{"content":"a","tool_calls":["#, "]}}]}\n\ndata: [DONE]\n\n"), 0),
        (wide(r#"data: {"error":["#, "]}\n\n"), 1),
    ] {
        let page = wide(r#"{"data":["#, "]}");
        let server = Mock::start(move |request, to| match request.number {
            Some(_) => to.begin().and_then(|()| to.chunk(&event)).and_then(|()| to.chunk("")),
            None if request.path() == "/props" => to.plain(200, &page),
            None => to.as_usual(request),
        });
        // Parsed whole, each of them takes more than the process is allowed.
        let flags = format!("run --base-url {} --num-prompts 1 --warmup 0 --threads 1", server.url);
        let mut shell = std::process::Command::new("sh");
        shell.args([
            "-c",
            &format!("ulimit -d 280000 && exec \"$0\" {flags}"),
            env!("CARGO_BIN_EXE_bench-serving"),
        ]);
        start(shell).finish().exits(exit);
    }
}

#[test]
fn a_drip_or_endless_chatter_meets_a_limit_of_time() {
    let misdeeds: [(Misdeed, &str); 5] = [
        (|to| drip(to, "HTTP/1.1 200 OK\r\nx-slow: "), "timeout"),
        (|to| drip(to, "HTTP/1.1 200 OK\r\ncontent-length: 99999999\r\n\r\ndata: "), "timeout"),
        (|to| drip(to, "HTTP/1.1 500 X\r\ncontent-length: 99999999\r\n\r\n"), "http_5xx"),
        (|to| to.begin().and_then(|()| for_ever(to, ": ping\n\n")), "timeout"),
        (|to| to.begin().and_then(|()| for_ever(to, "data: {\"choices\":[]}\n\n")), "timeout"),
    ];
    std::thread::scope(|scope| {
        for (misdeed, kind) in misdeeds {
            let server = Mock::measuring(move |_, _, responder| misdeed(responder));
            scope.spawn(move || assert_eq!(failure_of(&server, "--request-timeout 4")["kind"], kind));
        }
    });
}

#[test]
fn a_redirect_is_never_followed() {
    let elsewhere = Mock::healthy();
    let moved = format!(
        "HTTP/1.1 307 X\r\nlocation: {}/v1/chat/completions\r\ncontent-length: 0\r\n\r\n",
        elsewhere.url
    );
    let redirect = moved.clone();
    let server = Mock::measuring(move |_, _, responder| responder.0.write_all(redirect.as_bytes()));
    assert_eq!(failure_of(&server, "--api-key sk-123456")["kind"], "malformed");
    run(&Mock::start(move |_, responder| responder.0.write_all(moved.as_bytes())).url, "--model a").exits(3);
    assert!(elsewhere.seen().is_empty());
}

#[test]
fn pages_without_end_do_not_hold_up_the_start() {
    for misdeed in [(|to| to.begin().and_then(|()| for_ever(to, "[1,"))) as Misdeed, |to| {
        drip(to, "HTTP/1.1 200 OK\r\nx: ")
    }] {
        run(&Mock::start(move |_, responder| misdeed(responder)).url, "--request-timeout 1").exits(3);
    }
}

/// Stops reading for good at the first request that is too long for any socket's buffers.
struct Deaf(TcpStream, usize, Arc<AtomicBool>);

impl Read for Deaf {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1 > 64 << 10 {
            self.2.store(true, Relaxed);
            std::thread::sleep(Duration::MAX);
        }
        self.0.read(&mut buffer[..1]).inspect(|read| self.1 += read)
    }
}

impl Write for Deaf {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[test]
fn a_request_that_is_never_read_times_out() {
    let (dataset, went_deaf) = (tempfile::NamedTempFile::new().unwrap(), Arc::new(AtomicBool::new(false)));
    std::fs::write(&dataset, json!({"prompt": "word ".repeat(3 << 20)}).to_string()).unwrap();
    let told = went_deaf.clone();
    let server = Mock::wrapped(
        move |socket| Box::new(Deaf(socket, 0, told.clone())),
        |request, to| to.as_usual(request),
    );
    let failure = failure_of(&server, &format!("--request-timeout 3 --dataset {}", dataset.path().display()));
    assert!(failure["kind"] == "timeout" && went_deaf.load(Relaxed), "{failure}");
}

/// Every request has a token limit of its own, by which the simulator's account of it is found.
fn campaign(requests: u64, share: f64) {
    let kinds = "reset timeout stalled truncated malformed aborted rate_limited context_overflow harmony http_4xx http_5xx \
        stream_error leaked_tokens leaked_stripped degenerate silent_drop empty wrong_answer";
    let faults: String = kinds.split(' ').map(|kind| format!("--fault {kind}={share} ")).collect();
    let sim =
        Sim::start(&format!("instant --seed 7 --context 200000 --reply-tokens 40 --faults-after 4 {faults}"));
    let trace = tempfile::NamedTempFile::new().unwrap();
    let rows: String = (0..requests).map(|index| format!("0,32,{}\n", 100 + index)).collect();
    std::fs::write(&trace, format!("timestamp,input_length,output_length\n{rows}")).unwrap();
    let flags = "--endpoint chat --concurrency 64 --warmup 0 --idle-timeout 5 --request-timeout 10 --trace";
    let mut running = start(run_command(&sim.url, &format!("{flags} {}", trace.path().display())));
    // Its own timeouts end it.
    running.process.0.wait().unwrap();
    let run = running.finish().exits(0);

    wait_until("the simulator has seen every client leave", || sim.truth()["in_flight"] == 0);
    let truth = sim.truth();
    let served = truth["requests"].as_array().unwrap().iter().filter(|one| count(&one["max_tokens"]) >= 100);
    let mut injected: BTreeMap<u64, &str> = BTreeMap::new();
    for one in served {
        assert!(
            injected.insert(count(&one["max_tokens"]), one["fault"].as_str().unwrap_or("none")).is_none(),
            "{one} was sent twice"
        );
    }
    assert_eq!((injected.len() as u64, injected.values().collect::<BTreeSet<_>>().len()), (requests, 19));

    let mut counted: BTreeMap<String, u64> = BTreeMap::new();
    for line in run.file("requests.jsonl").lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        let suspects = record["suspects"].as_array().unwrap();
        let found: Vec<&str> =
            suspects.iter().chain([&record["failure"]["kind"]]).filter_map(Value::as_str).collect();
        let kind = injected.remove(&count(&record["max_tokens"])).expect("each request has one record");
        // Only `accuracy` can tell a wrong answer.
        assert_eq!(
            found,
            if ["none", "wrong_answer"].contains(&kind) { vec![] } else { vec![kind] },
            "{record}"
        );
        found.into_iter().for_each(|kind| *counted.entry(kind.to_owned()).or_default() += 1);
    }
    let point = run.points().remove(0);
    let mut summed = point["failures"].as_object().unwrap().clone();
    summed.extend(point["suspects"].as_object().unwrap().clone());
    assert_eq!(
        (json!(summed), count(&point["requests"]["sent"]), injected.len()),
        (json!(counted), requests, 0)
    );
}

#[test]
fn every_request_is_accounted_for_once_under_the_injected_kind() {
    campaign(600, 0.02);
}

#[test]
#[ignore = "takes minutes"]
fn so_is_each_of_a_hundred_thousand() {
    campaign(100_000, 0.004);
}
