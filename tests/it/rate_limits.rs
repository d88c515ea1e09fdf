//! A server that turns load away: full queues and `Retry-After`.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::common::mock::{Mock, Responder};
use crate::common::*;
use serde_json::json;

fn refuse(responder: &mut Responder<'_>, retry_after: &str) -> io::Result<()> {
    let headers = format!("date: Sun, 06 Nov 1994 08:49:37 GMT\r\nretry-after: {retry_after}");
    responder.raw(format!("HTTP/1.1 429 X\r\n{headers}\r\ncontent-length: 0\r\n\r\n"))
}

fn unavailable(responder: &mut Responder<'_>) -> io::Result<()> {
    responder.raw("HTTP/1.1 503 X\r\nretry-after: 3600\r\ncontent-length: 0\r\n\r\n")
}

fn refusing_the_first(retry_after: &'static str) -> Mock {
    Mock::measuring(move |number, request, responder| {
        if number == 0 { refuse(responder, retry_after) } else { responder.respond_normally(request) }
    })
}

#[test]
fn a_full_queue_is_a_rate_limit_and_starts_no_health_check() {
    let busy =
        r#"{"error":{"message":"The engine is currently busy and cannot accept new requests.","code":503}}"#;
    let full =
        "data: {\"error\":{\"message\":\"The request queue is full.\",\"code\":503}}\n\ndata: [DONE]\n\n";
    for (status, body) in [(503, busy), (200, full)] {
        let server = Mock::measuring(move |number, request, responder| {
            if number == 0 { responder.respond_normally(request) } else { responder.respond(status, body) }
        });
        let run = run(&server.url, "--num-prompts 4 --warmup 0").exits(0);
        assert_eq!(run.first_point()["failures"], json!({"rate_limited": 3}));
        assert_eq!(server.seen().last().unwrap().number, Some(3));
    }
}

#[test]
fn a_worker_waits_as_long_as_it_is_asked_and_the_wait_is_in_no_latency() {
    for retry_after in ["2", "Sun, 06 Nov 1994 08:49:39 GMT"] {
        let run = run(&refusing_the_first(retry_after).url, "--num-prompts 2").exits(0);
        let [refused, next] = &run.records("measured")[..] else { panic!("two records") };
        assert_eq!(refused["failure"]["message"], "HTTP 429 (Retry-After: 2 s)");
        assert_within(count(&next["scheduled_us"]) - count(&refused["end_us"]), 2_000_000..);
    }
}

#[test]
fn the_time_cap_ends_the_wait_and_the_point_lasts_until_then() {
    let _cpu = cpu::timing_sensitive();
    let server = Mock::measuring(|number, request, responder| {
        if number == 0 { responder.respond_normally(request) } else { refuse(responder, "3600") }
    });
    let point = run(&server.url, "--max-seconds 2").exits(0).first_point();
    assert_eq!(point["requests"]["sent"], 2);
    assert_within(number(&point["duration_s"]), 1.0..=2.0);
}

#[test]
fn without_a_time_cap_the_request_timeout_ends_the_wait() {
    let run = run(&refusing_the_first("3600").url, "--num-prompts 2 --request-timeout 2").exits(0);
    assert_eq!(run.first_point()["requests"]["ok"], 1);
}

#[test]
fn nobody_waits_once_the_other_workers_have_sent_the_rest() {
    let run = run(&refusing_the_first("3600").url, "--num-prompts 50 --concurrency 2").exits(0);
    assert_eq!(run.first_point()["requests"]["ok"], 49);
}

#[test]
fn arrivals_keep_their_schedule_and_each_refusal_counts() {
    let server = Mock::measuring(|number, request, responder| {
        if number % 2 == 0 { refuse(responder, "3600") } else { responder.respond_normally(request) }
    });
    let point = run(&server.url, "--rate 50 --num-prompts 10 --concurrency 1").exits(0).first_point();
    assert_eq!(point["failures"], json!({"rate_limited": 5}));
    assert_eq!(point["success_rate"], 0.5);
}

#[test]
fn one_refusal_of_the_pre_flight_or_the_health_check_ends_nothing() {
    let generations = AtomicU64::new(0);
    let server = Mock::start(move |request, responder| {
        if !request.is_post() {
            return responder.respond_normally(request);
        }
        // The first pre-flight request, the last measured one and the first health check.
        let number = generations.fetch_add(1, SeqCst);
        if [0, 3, 4].contains(&number) { unavailable(responder) } else { responder.respond_normally(request) }
    });
    let point = run(&server.url, "--num-prompts 2 --warmup 0").exits(0).first_point();
    assert_eq!(point["stop_reason"], "num_prompts");
    assert_eq!(server.seen().iter().filter(|request| request.is_post()).count(), 6);
}

#[test]
fn a_maintenance_page_is_an_outage_whatever_pause_it_asks_for() {
    let is_down = AtomicBool::new(false);
    let server = Mock::start(move |request, responder| {
        is_down.fetch_or(request.number == Some(1), SeqCst);
        if is_down.load(SeqCst) { unavailable(responder) } else { responder.respond_normally(request) }
    });
    let point = run(&server.url, "--num-prompts 100 --total-seconds 50").exits(3).first_point();
    assert_eq!(point["stop_reason"], "server_down");
}

#[test]
fn a_soak_that_is_only_refused_keeps_trying_and_says_that_the_server_is_up() {
    let server = Mock::measuring(|_, _, responder| refuse(responder, "3600"));
    let soak = format!("soak --base-url {} --concurrency 1 --max-seconds 30 --max-outage 4", server.url);
    execute(&soak).exits(3).stderr_has("it is up, but gave only rate limits");
    assert_within(server.measured().len() as u64, 2..);
}
