//! The arithmetic of a whole point.

use crate::model::record::{Outcome, Phase, Record};
use crate::testing::*;

fn near(found: Option<f64>, expected: f64) -> bool {
    found.is_some_and(|found| (found - expected).abs() < 1e-9 * expected)
}

#[test]
fn tokens_of_cut_off_requests_count_and_their_latencies_do_not() {
    let whole =
        (0..4).map(|worker| OkRequest { worker, sent_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 200 }.record());
    let cut = (0..4).map(|worker| Record {
        outcome: Outcome::CutOff,
        ..OkRequest { worker, sent_ms: 2000, ttft_ms: 10, tpot_ms: 10, tokens: 100 }.record()
    });
    let point =
        sweep(&planned("--concurrency 4"), vec![(whole.chain(cut).collect(), Some(3000))]).points.remove(0);
    assert_eq!(point.duration_s, Some(3.0));
    assert_eq!(point.rates.output_tokens_per_s, Some(400.0));
    assert_eq!(point.requests.ok, 4);
    assert_eq!(point.requests.cut_off, 4);
    assert_eq!(point.requests.failed, 0);
    assert_eq!(point.success_rate, Some(1.0));
    assert_eq!(point.mean_in_flight, Some(4.0));
    assert_eq!(point.latencies.e2e_ms.unwrap().n, 4);
    assert_eq!(point.latencies.e2e_ms.unwrap().min, 2000.0);
    assert!(codes(&point).contains(&"censored_latency"));
}

#[test]
fn a_cut_off_request_without_output_delivered_nothing() {
    let silent = Record {
        outcome: Outcome::CutOff,
        end_us: 1_000_000,
        ..OkRequest { worker: 0, sent_ms: 0, ttft_ms: 0, tpot_ms: 0, tokens: 0 }.record()
    };
    let point = figures(&planned(""), vec![silent]);
    assert_eq!(point.input_tokens, 0);
    assert_eq!(point.success_rate, None);
    assert_eq!(medians(&point), [None; 4]);
}

#[test]
fn success_is_out_of_the_requests_that_ended() {
    let mut records =
        ClosedLoop { workers: 1, each: 163, stagger_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 }.records();
    for record in &mut records[153..] {
        *record = failed("http_5xx", record.clone());
    }
    let point =
        sweep(&planned("--num-prompts 500 --max-seconds 16"), vec![(records, Some(16_250))]).points.remove(0);
    assert!(point.hit_time_cap);
    assert!(near(point.success_rate, 153.0 / 163.0));
    assert_eq!(point.requests.sent, 163);
    assert_eq!(point.output_tokens, 1530);
    assert_eq!(point.latencies.ttft_ms.unwrap().n, 153);
}

#[test]
fn the_steady_state_leaves_out_the_first_wave() {
    let first: Vec<Record> = (0..8)
        .map(|worker| OkRequest { worker, sent_ms: 0, ttft_ms: 1000, tpot_ms: 10, tokens: 11 }.record())
        .collect();
    let later = (0..8).flat_map(|worker| {
        (0..5).map(move |n| {
            OkRequest { worker, sent_ms: 1100 + 200 * n, ttft_ms: 100, tpot_ms: 10, tokens: 11 }.record()
        })
    });
    let run = planned("--concurrency 8");
    let point = figures(&run, first.iter().cloned().chain(later).collect());
    let steady = point.steady.as_ref().unwrap();
    assert_eq!(steady.duration_s, 0.8);
    assert_eq!(steady.latencies.ttft_ms.unwrap().max, 100.0);
    assert_eq!(point.latencies.ttft_ms.unwrap().max, 1000.0);
    // Four waves of 88 tokens and 8 requests. What ended as the span began belongs to the first wave.
    assert!(near(steady.rates.output_tokens_per_s, 440.0), "{steady:?}");
    assert!(near(steady.rates.requests_per_s, 40.0), "{steady:?}");
    assert!(!codes(&point).contains(&"single_wave"));

    let single = figures(&run, first);
    assert_eq!(single.steady, None);
    assert_eq!(codes(&single), ["single_wave"]);
}

#[test]
fn a_sliver_of_steady_state_gives_no_rate() {
    let records = vec![
        OkRequest { worker: 0, sent_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 100 }.record(),
        OkRequest { worker: 1, sent_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 100 }.record(),
        OkRequest { worker: 0, sent_ms: 1000, ttft_ms: 10, tpot_ms: 10, tokens: 100 }.record(),
        OkRequest { worker: 1, sent_ms: 1002, ttft_ms: 10, tpot_ms: 10, tokens: 100 }.record(),
    ];
    let steady = figures(&planned("--concurrency 2"), records).steady.unwrap();
    assert_eq!(steady.rates.output_tokens_per_s, None);
    assert_eq!(steady.latencies.ttft_ms.unwrap().n, 2);
}

#[test]
fn rounds_add_up_without_the_pauses_between_them() {
    let round = |round, request: OkRequest| {
        (0..2).map(move |worker| Record { round, ..OkRequest { worker, ..request }.record() })
    };
    let first = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 500, tpot_ms: 10, tokens: 51 };
    let second = OkRequest { sent_ms: 5000, ttft_ms: 1500, ..first };
    let records = round(1, first).chain(round(2, second)).collect();
    let point = figures(&planned("--concurrency 2 --num-prompts 2 --rounds 2"), records);
    assert_eq!(point.duration_s, Some(3.0));
    assert_eq!(point.rates.output_tokens_per_s, Some(68.0));
    let rounds: Vec<_> = point
        .rounds
        .iter()
        .map(|round| (round.rates.output_tokens_per_s, round.latencies.ttft_ms.unwrap().max))
        .collect();
    assert_eq!(rounds, [(Some(102.0), 500.0), (Some(51.0), 1500.0)]);
}

#[test]
fn windows_hold_tokens_by_arrival_and_requests_by_their_end() {
    let records = vec![
        OkRequest { worker: 0, sent_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 150 }.record(),
        failed(
            "reset",
            OkRequest { worker: 0, sent_ms: 1500, ttft_ms: 10, tpot_ms: 10, tokens: 20 }.record(),
        ),
        OkRequest { worker: 0, sent_ms: 1700, ttft_ms: 1000, tpot_ms: 10, tokens: 31 }.record(),
    ];
    let point = figures(&planned(""), records);
    let windows: Vec<_> = point
        .windows
        .iter()
        .map(|window| (window.start_s, window.rates.output_tokens_per_s, window.ok, window.failed))
        .collect();
    assert_eq!(windows, [(0.0, Some(100.0), 0, 0), (1.0, Some(50.0), 1, 1), (2.0, Some(31.0), 1, 0)]);
    assert_eq!(point.windows[2].latencies.ttft_ms.unwrap().p50, 1000.0);
}

#[test]
fn warm_ups_and_earlier_attempts_are_in_no_metric() {
    let slow = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 900, tpot_ms: 10, tokens: 10 }.record();
    let records = vec![
        Record { phase: Phase::Warmup, ..slow.clone() },
        Record { attempt: 0, ..slow },
        OkRequest { worker: 0, sent_ms: 1000, ttft_ms: 10, tpot_ms: 10, tokens: 10 }.record(),
    ];
    let point = figures(&planned(""), records);
    assert_eq!(point.requests.sent, 1);
    assert_eq!(point.duration_s, Some(0.1));
}

#[test]
fn a_point_without_requests_has_no_metrics() {
    let point = figures(&planned(""), Vec::new());
    assert_eq!(point.duration_s, None);
    assert_eq!(point.rates.output_tokens_per_s, None);
    assert_eq!(point.mean_in_flight, None);
}
