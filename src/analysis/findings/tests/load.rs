//! Each finding about load, with a case that raises it and a near miss that does not.

use crate::analysis::Severity;
use crate::model::record::ClientStats;
use crate::testing::*;

/// A server with `slots` that serves a closed loop in order, each request in 50 + 200 ms.
fn through_slots(slots: u32, workers: u32, requests: u32) -> Vec<Record> {
    let start = |index: u32| u64::from(index / slots) * 250;
    let request = |index: u32| {
        let sent = index.checked_sub(workers).map_or(0, |earlier| start(earlier) + 250);
        OkRequest {
            worker: index % workers,
            sent_ms: sent,
            ttft_ms: start(index) - sent + 50,
            tpot_ms: 10,
            tokens: 21,
        }
        .record()
    };
    (0..requests).map(request).collect()
}

#[test]
fn a_healthy_point_has_no_findings() {
    assert_eq!(
        figures(
            &planned("--concurrency 4"),
            ClosedLoop { workers: 4, each: 30, stagger_ms: 60, ttft_ms: 50, tpot_ms: 10, tokens: 20 }
                .records()
        )
        .findings,
        []
    );
}

#[test]
fn four_slots_behind_32_workers_queue() {
    let point = figures(&planned("--concurrency 32"), through_slots(4, 32, 128));
    assert!(message(&point, "queueing").unwrap().contains("about 4 of the 32"));
    assert_eq!(message(&figures(&planned("--concurrency 32"), through_slots(32, 32, 128)), "queueing"), None);
}

#[test]
fn long_prompts_are_not_a_queue() {
    let equal =
        ClosedLoop { workers: 8, each: 10, stagger_ms: 130, ttft_ms: 1000, tpot_ms: 5, tokens: 10 }.records();
    let mut uneven = equal.clone();
    uneven[0] = Record {
        input_tokens: Some(2),
        ..OkRequest { worker: 0, sent_ms: 0, ttft_ms: 20, tpot_ms: 5, tokens: 10 }.record()
    };
    for records in [equal, uneven] {
        assert_eq!(message(&figures(&planned("--concurrency 8"), records), "queueing"), None);
    }
}

#[test]
fn known_slots_name_the_queue_however_short() {
    let mut run = planned("--concurrency 5");
    run.server.slots = Some(4);
    assert!(
        message(&figures(&run, through_slots(4, 5, 20)), "queueing").unwrap().contains("about 4 of the 5")
    );
    run.server.slots = Some(5);
    assert_eq!(message(&figures(&run, through_slots(5, 5, 20)), "queueing"), None);
}

#[test]
fn workers_that_send_together_are_in_lockstep() {
    let run = planned("--concurrency 8");
    assert_eq!(
        codes(&figures(
            &run,
            ClosedLoop { workers: 8, each: 5, stagger_ms: 1, ttft_ms: 50, tpot_ms: 10, tokens: 76 }.records()
        )),
        ["lockstep"]
    );
    assert_eq!(
        codes(&figures(
            &run,
            ClosedLoop { workers: 8, each: 5, stagger_ms: 100, ttft_ms: 50, tpot_ms: 10, tokens: 76 }
                .records()
        )),
        [""; 0]
    );
}

#[test]
fn p99_needs_a_hundred_requests() {
    let has_few = |count| {
        message(
            &figures(
                &planned(""),
                ClosedLoop { workers: 1, each: count, stagger_ms: 0, ttft_ms: 5, tpot_ms: 5, tokens: 2 }
                    .records(),
            ),
            "few_samples",
        )
        .is_some()
    };
    assert!(has_few(99) && !has_few(100));
}

#[test]
fn cache_hits_beyond_the_template_spoil_only_a_cold_run() {
    let hits = |flags, cached: u64| {
        let mut run = planned(flags);
        run.server.preflight_input_tokens = Some(30);
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": cached}});
        codes(&figures(
            &run,
            vec![Record {
                usage: Some(usage),
                ..OkRequest { worker: 0, sent_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 }.record()
            }],
        )) == ["prefix_cache_hits"]
    };
    assert!(hits("", 96) && !hits("", 24) && !hits("--cache keep", 96));
}

#[test]
fn a_slight_estimate_is_only_a_note() {
    let severity = |tokens| {
        let mut records =
            ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms: 10, tpot_ms: 1, tokens: 100 }
                .records();
        records.push(Record {
            counts_from: Some(CountSource::Chunks),
            usage: None,
            ..OkRequest { worker: 0, sent_ms: 2000, ttft_ms: 10, tpot_ms: 1, tokens }.record()
        });
        figures(&planned(""), records)
            .findings
            .iter()
            .find(|finding| finding.code == "estimated_tokens")
            .unwrap()
            .severity
    };
    assert_eq!((severity(5), severity(50)), (Severity::Note, Severity::Warning));
}

#[test]
fn resets_on_a_reused_connection_are_told_apart() {
    let reset =
        failed("reset", OkRequest { worker: 0, sent_ms: 0, ttft_ms: 0, tpot_ms: 0, tokens: 0 }.record());
    let advice = |record| figures(&planned(""), vec![record]).findings.remove(0).advice;
    assert!(advice(reset.clone()).contains("Connection: close"));
    assert!(!advice(Record { connected_us: Some(1), ..reset }).contains("Connection: close"));
}

#[test]
fn less_output_under_more_load_is_a_drop() {
    let drops = |tpot| {
        let points = vec![
            (
                ClosedLoop { workers: 1, each: 20, stagger_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 20 }
                    .records(),
                None,
            ),
            (
                ClosedLoop {
                    workers: 2,
                    each: 20,
                    stagger_ms: 100,
                    ttft_ms: tpot,
                    tpot_ms: tpot,
                    tokens: 20,
                }
                .records(),
                None,
            ),
        ];
        run_codes(&sweep(&planned("--concurrency 1,2"), points)).contains(&"throughput_drop")
    };
    assert!(drops(30) && !drops(21));
}

#[test]
fn a_time_cap_can_give_points_unequal_prompts() {
    let unequal = |prompts| {
        let mut run = planned("--concurrency 1,2");
        run.dataset.prompts = prompts;
        let points = [1, 2].map(|workers| {
            (
                ClosedLoop { workers, each: 10, stagger_ms: 100, ttft_ms: 10, tpot_ms: 10, tokens: 20 }
                    .records(),
                Some(1900),
            )
        });
        run_codes(&sweep(&run, points.into())).contains(&"unequal_prompts")
    };
    assert!(unequal(Some(500)) && !unequal(Some(10)) && !unequal(None));
}

#[test]
fn one_remark_covers_its_points_and_warnings_come_first() {
    let with_failures = |count: usize| {
        let mut records =
            ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 }
                .records();
        records[..count].iter_mut().for_each(|record| *record = failed("http_5xx", record.clone()));
        (records, None)
    };
    let summary = sweep(&planned("--repeats 3"), vec![with_failures(1), with_failures(4), with_failures(0)]);
    assert_eq!(run_codes(&summary), ["failures", "few_samples"]);
    assert_eq!(summary.findings[0].points, ["out256-c1-r1", "out256-c1-r2"]);
    assert!(
        summary.findings[0].message.starts_with("At 2 of 3 points. At out256-c1-r2, 4 of 10 requests (40%)")
    );
}

#[test]
fn the_clients_own_delay_matters_only_beside_what_it_measured() {
    let lags = |ttft, lag_mean_us, lag_p99_us, cpu_us| {
        let thread_cpu_us = vec![0, cpu_us];
        let vitals = ClientStats {
            watched_us: 100,
            lag_samples: 500,
            lag_mean_us,
            lag_p99_us,
            thread_cpu_us,
            ..Default::default()
        };
        let event = Event::ClientStats { point: "out256-c1".into(), attempt: 1, vitals };
        let summary = sweep_with(
            &planned(""),
            vec![(
                ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms: ttft, tpot_ms: 10, tokens: 10 }
                    .records(),
                None,
            )],
            vec![event],
            Vec::new(),
        );
        codes(&summary.points[0]) == ["client_lag"]
    };
    assert!(lags(50, 5000, 9000, 50) && !lags(500, 5000, 9000, 50) && !lags(5, 300, 4000, 50));
    assert!(lags(50, 500, 30_000, 50) && !lags(50, 500, 15_000, 50));
    // However long TTFT is, this much lag ruins gaps of 10 ms.
    assert!(lags(5000, 500, 30_000, 50));
    assert!(lags(50, 100, 200, 95) && !lags(50, 100, 200, 80));
}

#[test]
fn workers_that_are_slow_to_send_again_are_client_lag() {
    let with_pauses = |pause_ms: u64| {
        let request = |index: u64| {
            let record = OkRequest {
                worker: 0,
                sent_ms: 1000 + index * (100 + pause_ms),
                ttft_ms: 10,
                tpot_ms: 10,
                tokens: 10,
            }
            .record();
            Record {
                scheduled_us: record.sent_us - if index == 0 { 900_000 } else { pause_ms * 1000 },
                ..record
            }
        };
        figures(&planned(""), (0..10).map(request).collect())
    };
    assert_eq!((codes(&with_pauses(10)), codes(&with_pauses(1))), (vec!["client_lag"], vec![]));
    assert_eq!(with_pauses(1).client.first_wave_ms, Some(0.0));
    // The first wave's wait for its turn follows no request.
    assert_eq!(with_pauses(1).client.send_delay_ms.map(|delay| (delay.n, delay.max)), Some((9, 1.0)));
}
