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

type BadResponse = fn(&mut Responder<'_>) -> io::Result<()>;

/// Streams `piece` over and over, as fast as the client reads.
fn flood(responder: &mut Responder<'_>, piece: &str) -> io::Result<()> {
    let block = piece.repeat(1 + (64 << 10) / piece.len());
    responder.begin_stream()?;
    loop {
        responder.chunk(&block)?;
    }
}

/// Sends `start`, and then one byte every 20 ms.
fn drip(responder: &mut Responder<'_>, start: &str) -> io::Result<()> {
    responder.raw(start)?;
    loop {
        responder.raw("a")?;
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn stream_once(responder: &mut Responder<'_>, events: &str) -> io::Result<()> {
    responder.begin_stream()?;
    responder.chunk(events)?;
    responder.end_stream()
}

/// The failure of the one measured request.
fn failure_of(server: &Mock, flags: &str) -> Value {
    let run = run(&server.url, &format!("--num-prompts 1 --warmup 0 {flags}")).exits(1);
    assert_within(run.file("requests.jsonl").len(), ..32 << 20);
    run.records("measured").remove(0)["failure"].take()
}

#[test]
fn a_flood_meets_a_limit_of_size() {
    let _cpu = cpu::heavy();
    let cases: [(BadResponse, &str); 4] = [
        (|responder| flood(responder, "a"), "limit of 16 MiB"),
        (|responder| flood(responder, "data:\n"), "limit of 16 MiB"),
        (
            |responder| {
                flood(responder, &format!("data: {}\n\n", json!({"choices": [{"text": "a".repeat(4000)}]})))
            },
            "32 MiB",
        ),
        (
            |responder| stream_once(responder, &format!("data: {{\"choices\":{}\n\n", "[".repeat(1 << 20))),
            "not an OpenAI stream",
        ),
    ];
    for (respond, words) in cases {
        let server = Mock::measuring(move |_, _, responder| respond(responder));
        let failure = failure_of(&server, "");
        assert_eq!(failure["kind"], "malformed", "{failure}");
        assert_contains(string(&failure["message"]), words);
    }
}

#[test]
fn json_that_is_wide_does_not_bloat_the_run() {
    let _cpu = cpu::heavy();
    let wide = |start: &str, end: &str| format!("{start}{}{{}}{end}", "{},".repeat(4 << 20));
    for (event, exit) in [
        (wide(r#"data: {"choices":[{"text":"a"},"#, "]}\n\ndata: [DONE]\n\n"), 0),
        (wide(r#"data: {"choices":[{"delta":{"content":"a","tool_calls":["#, "]}}]}\n\ndata: [DONE]\n\n"), 0),
        (wide(r#"data: {"error":["#, "]}\n\n"), 1),
    ] {
        let page = wide(r#"{"data":["#, "]}");
        let server = Mock::start(move |request, responder| match request.number {
            Some(_) => stream_once(responder, &event),
            None if request.path() == "/props" => responder.respond(200, &page),
            None => responder.respond_normally(request),
        });
        // Parsed into a tree, each of these documents would take more memory than the limit allows.
        let flags = format!("run --base-url {} --num-prompts 1 --warmup 0 --threads 1", server.url);
        start(binary_with_ulimit("-d 280000", &flags)).finish().exits(exit);
    }
}

#[test]
fn a_drip_or_endless_chatter_meets_a_limit_of_time() {
    let _cpu = cpu::heavy();
    let cases: [(BadResponse, &str); 5] = [
        (|responder| drip(responder, "HTTP/1.1 200 OK\r\nx-slow: "), "timeout"),
        (|responder| drip(responder, "HTTP/1.1 200 OK\r\ncontent-length: 99999999\r\n\r\ndata: "), "timeout"),
        (|responder| drip(responder, "HTTP/1.1 500 X\r\ncontent-length: 99999999\r\n\r\n"), "http_5xx"),
        (|responder| flood(responder, ": ping\n\n"), "timeout"),
        (|responder| flood(responder, "data: {\"choices\":[]}\n\n"), "timeout"),
    ];
    std::thread::scope(|scope| {
        for (respond, kind) in cases {
            let server = Mock::measuring(move |_, _, responder| respond(responder));
            scope.spawn(move || assert_eq!(failure_of(&server, "--request-timeout 4")["kind"], kind));
        }
    });
}

#[test]
fn no_text_becomes_a_command_to_a_ci_runner() {
    let forged = "::error::forged ##[error]forged\n".repeat(12);
    let error = json!({"error": {"message": forged}}).to_string();
    let server = Mock::measuring(move |number, request, responder| match number {
        0 => responder.respond_normally(request),
        _ => responder.respond(500, &error),
    });
    let measured = run(&server.url, "--num-prompts 3 --warmup 0 --label ::notice::forged").exits(0);
    assert_eq!(measured.json()["run"]["label"], "::notice::forged");
    let mut runs = Vec::new();
    for format in ["table", "markdown", "csv", "requests-csv", "vllm-json", "html"] {
        runs.push(execute_on(&format!("report --format {format}"), &measured.archive()).exits(0));
    }
    runs.push(execute_on("verify", &measured.archive()).exits(0));
    runs.push(execute_on("run --concurrency", forged.as_ref()).exits(2));
    runs.push(measured);
    for run in runs {
        let output = run.stdout + &run.stderr;
        assert_contains(&output, "forged");
        assert_lacks(&output, "##[");
        assert_eq!(output.lines().find(|line| line.trim_start().starts_with("::")), None);
    }
}

#[test]
fn a_redirect_is_never_followed() {
    let elsewhere = Mock::healthy();
    let moved = format!(
        "HTTP/1.1 307 X\r\nlocation: {}/v1/chat/completions\r\ncontent-length: 0\r\n\r\n",
        elsewhere.url
    );
    let redirect = moved.clone();
    let server = Mock::measuring(move |_, _, responder| responder.raw(&redirect));
    assert_eq!(failure_of(&server, "--api-key sk-123456")["kind"], "malformed");
    run(&Mock::start(move |_, responder| responder.raw(&moved)).url, "--model a").exits(3);
    assert!(elsewhere.seen().is_empty());
}

#[test]
fn pages_without_end_do_not_hold_up_the_start() {
    let cases: [BadResponse; 2] =
        [|responder| flood(responder, "[1,"), |responder| drip(responder, "HTTP/1.1 200 OK\r\nx: ")];
    for respond in cases {
        run(&Mock::start(move |_, responder| respond(responder)).url, "--request-timeout 1").exits(3);
    }
}

/// Stops reading for good after 64 KiB, so that a request larger than the socket's buffers is never fully
/// sent.
struct StopsReading {
    socket: TcpStream,
    bytes_read: usize,
    has_stopped: Arc<AtomicBool>,
}

impl Read for StopsReading {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_read > 64 << 10 {
            self.has_stopped.store(true, Relaxed);
            std::thread::sleep(Duration::MAX);
        }
        let read = self.socket.read(&mut buffer[..1])?;
        self.bytes_read += read;
        Ok(read)
    }
}

impl Write for StopsReading {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}

#[test]
fn a_request_that_is_never_read_times_out() {
    let dataset = temp_file(json!({"prompt": "word ".repeat(3 << 20)}).to_string());
    let has_stopped = Arc::new(AtomicBool::new(false));
    let for_server = has_stopped.clone();
    let server = Mock::wrapped(
        move |socket| Box::new(StopsReading { socket, bytes_read: 0, has_stopped: for_server.clone() }),
        |request, responder| responder.respond_normally(request),
    );
    let failure = failure_of(&server, &format!("--request-timeout 3 --dataset {}", dataset.path().display()));
    assert_eq!(failure["kind"], "timeout", "{failure}");
    assert!(has_stopped.load(Relaxed));
}

const FAULT_KINDS: &str = "reset timeout stalled truncated malformed aborted rate_limited context_overflow \
    harmony http_4xx http_5xx stream_error leaked_tokens leaked_stripped degenerate silent_drop empty \
    wrong_answer";
/// Each request has its own `max_tokens`, from this one up, which matches its record with the simulator's.
const FIRST_MAX_TOKENS: u64 = 100;

fn run_with_distinct_max_tokens(sim: &Sim, requests: u64) -> Run {
    let rows: String = (0..requests).map(|index| format!("0,32,{}\n", FIRST_MAX_TOKENS + index)).collect();
    let trace = temp_file(format!("timestamp,input_length,output_length\n{rows}"));
    let flags = "--endpoint chat --concurrency 64 --warmup 0 --idle-timeout 5 --request-timeout 10 --trace";
    let mut running = start(run_command(&sim.url, &format!("{flags} {}", trace.path().display())));
    // It may take longer than `finish` waits, and its request timeouts rule out a hang.
    running.process.0.wait().unwrap();
    running.finish().exits(0)
}

/// The fault that the simulator injected, or `none`, by the request's `max_tokens`.
fn injected_faults(sim: &Sim) -> BTreeMap<u64, String> {
    wait_until("the simulator has seen every client leave", || sim.truth()["in_flight"] == 0);
    let mut injected = BTreeMap::new();
    for request in array(&sim.truth()["requests"]) {
        let max_tokens = count(&request["max_tokens"]);
        if max_tokens >= FIRST_MAX_TOKENS {
            let earlier = injected.insert(max_tokens, request["fault"].as_str().unwrap_or("none").to_owned());
            assert_eq!(earlier, None, "{request} was sent twice");
        }
    }
    injected
}

fn assert_faults_are_classified(requests: u64, share_of_each_fault: f64) {
    let _cpu = cpu::heavy();
    let faults: String =
        FAULT_KINDS.split(' ').map(|kind| format!("--fault {kind}={share_of_each_fault} ")).collect();
    let sim =
        Sim::start(&format!("instant --seed 7 --context 200000 --reply-tokens 40 --faults-after 4 {faults}"));
    let run = run_with_distinct_max_tokens(&sim, requests);
    let mut injected = injected_faults(&sim);
    assert_eq!(injected.len() as u64, requests);
    assert_eq!(injected.values().collect::<BTreeSet<_>>().len(), 19, "the 18 kinds, and `none`");

    let mut counted: BTreeMap<String, u64> = BTreeMap::new();
    for line in run.file("requests.jsonl").lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        let found: Vec<&str> = array(&record["suspects"])
            .iter()
            .chain([&record["failure"]["kind"]])
            .filter_map(Value::as_str)
            .collect();
        let kind = injected.remove(&count(&record["max_tokens"])).expect("each request has one record");
        // Only `accuracy` can tell a wrong answer.
        if kind == "none" || kind == "wrong_answer" {
            assert!(found.is_empty(), "{record}");
        } else {
            assert_eq!(found, [&kind], "{record}");
            *counted.entry(kind).or_default() += 1;
        }
    }
    assert!(injected.is_empty(), "requests without a record: {injected:?}");
    let point = run.first_point();
    let mut summed = point["failures"].as_object().unwrap().clone();
    summed.extend(point["suspects"].as_object().unwrap().clone());
    assert_eq!(json!(summed), json!(counted));
    assert_eq!(point["requests"]["sent"], requests);
}

#[test]
fn every_request_is_accounted_for_once_under_the_injected_kind() {
    assert_faults_are_classified(600, 0.02);
}

#[test]
#[ignore = "takes minutes"]
fn each_of_a_hundred_thousand_requests_is_accounted_for_once() {
    assert_faults_are_classified(100_000, 0.004);
}
