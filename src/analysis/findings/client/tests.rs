use crate::analysis::PointSummary;
use crate::model::record::{ClientStats, Event, Record, TimeSource};
use crate::testing::{ClosedLoop, OkRequest, codes, figures, message, planned, sweep_with};

#[test]
fn a_load_that_waited_for_the_recorder_says_so() {
    let held_back = |held_back_us| {
        let stats = ClientStats { held_back_us: Some(held_back_us), ..Default::default() };
        let event = Event::ClientStats { point: "out256-c1".into(), attempt: 1, stats };
        let load = ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms: 100, tpot_ms: 100, tokens: 10 };
        let summary = sweep_with(&planned(""), vec![(load.records(), None)], vec![event], Vec::new());
        message(&summary.points[0], "client_lag").map(str::to_owned)
    };
    assert!(held_back(4_000_000).unwrap().contains("held back the load for 4.0 of 10.0 s"));
    assert_eq!(held_back(100_000), None);
}

#[derive(Clone, Copy)]
struct LagCase {
    ttft_ms: u64,
    lag_mean_us: u64,
    lag_p99_us: u64,
    cpu_percent: u64,
}

fn has_client_lag(LagCase { ttft_ms, lag_mean_us, lag_p99_us, cpu_percent }: LagCase) -> bool {
    let stats = ClientStats {
        watched_us: 100,
        lag_samples: 500,
        lag_mean_us,
        lag_p99_us,
        thread_cpu_us: vec![0, cpu_percent],
        ..Default::default()
    };
    let event = Event::ClientStats { point: "out256-c1".into(), attempt: 1, stats };
    let load = ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms, tpot_ms: 10, tokens: 10 };
    let summary = sweep_with(&planned(""), vec![(load.records(), None)], vec![event], Vec::new());
    codes(&summary.points[0]) == ["client_lag"]
}

#[test]
fn the_clients_own_delay_matters_only_beside_what_it_measured() {
    let high_mean = LagCase { ttft_ms: 50, lag_mean_us: 5000, lag_p99_us: 9000, cpu_percent: 50 };
    assert!(has_client_lag(high_mean));
    assert!(!has_client_lag(LagCase { ttft_ms: 500, ..high_mean }));
    assert!(!has_client_lag(LagCase { ttft_ms: 5, lag_mean_us: 300, lag_p99_us: 4000, cpu_percent: 50 }));

    let high_tail = LagCase { ttft_ms: 50, lag_mean_us: 500, lag_p99_us: 30_000, cpu_percent: 50 };
    assert!(has_client_lag(high_tail));
    assert!(!has_client_lag(LagCase { lag_p99_us: 15_000, ..high_tail }));
    // However long TTFT is, this much lag ruins an ITL of 10 ms.
    assert!(has_client_lag(LagCase { ttft_ms: 5000, ..high_tail }));

    let saturated = LagCase { ttft_ms: 50, lag_mean_us: 100, lag_p99_us: 200, cpu_percent: 95 };
    assert!(has_client_lag(saturated));
    assert!(!has_client_lag(LagCase { cpu_percent: 80, ..saturated }));
}

#[test]
fn workers_that_are_slow_to_send_again_are_client_lag() {
    let with_pauses = |pause_ms: u64| {
        let request = |index: u64| {
            let sent_ms = 1000 + index * (100 + pause_ms);
            let delay_ms = if index == 0 { 900 } else { pause_ms };
            let record = OkRequest { worker: 0, sent_ms, ttft_ms: 10, tpot_ms: 10, tokens: 10 }.record();
            Record { scheduled_us: (sent_ms - delay_ms) * 1000, ..record }
        };
        figures(&planned(""), (0..10).map(request).collect())
    };
    assert_eq!(codes(&with_pauses(10)), ["client_lag"]);

    let quick = with_pauses(1);
    assert_eq!(codes(&quick), [""; 0]);
    assert_eq!(quick.client.first_wave_ms, Some(0.0));
    // A worker's first request follows no other, so its wait is no send delay.
    let send_delay = quick.client.send_delay_ms.unwrap();
    assert_eq!(send_delay.n, 9);
    assert_eq!(send_delay.max, 1.0);
}

/// Ten replies with a TTFT of 50 ms and an ITL of 10 ms, each changed by `change`, on a saturated thread.
fn timed_by_kernel(lag_p99_ms: u64, change: impl Fn(&mut Record)) -> PointSummary {
    let stats = ClientStats {
        watched_us: 100,
        lag_samples: 500,
        lag_mean_us: lag_p99_ms * 300,
        lag_p99_us: lag_p99_ms * 1000,
        thread_cpu_us: vec![99],
        ..Default::default()
    };
    let event = Event::ClientStats { point: "out256-c1".into(), attempt: 1, stats };
    let mut records =
        ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms: 50, tpot_ms: 10, tokens: 21 }.records();
    for record in &mut records {
        record.time_source = Some(TimeSource::Kernel);
        record.written_us = Some(record.sent_us + 20);
        change(record);
    }
    sweep_with(&planned(""), vec![(records, None)], vec![event], Vec::new()).points.remove(0)
}

#[test]
fn a_late_read_is_no_fault_where_the_kernel_timed_it() {
    let point = timed_by_kernel(9, |_| {});
    assert_eq!(codes(&point), [""; 0]);
    assert_eq!(point.client.time_source, Some(TimeSource::Kernel));
    assert_eq!(point.client.shared_time_share, Some(0.0));
    assert_eq!(point.client.upload_ms.unwrap().max, 0.02);

    let one_by_clock = timed_by_kernel(9, |record| {
        if record.sent_us > 2_000_000 {
            record.time_source = Some(TimeSource::Clock);
        }
    });
    assert_eq!(one_by_clock.client.time_source, Some(TimeSource::Mixed));
    assert_eq!(codes(&one_by_clock), ["client_lag"]);
}

#[test]
fn chunks_that_share_a_time_piled_up_only_if_the_reader_was_late() {
    let first_three_together = |record: &mut Record| record.chunk_after_us[..2].fill(70_000);
    let late = timed_by_kernel(25, first_three_together);
    assert_eq!(late.client.shared_time_share, Some(0.1));
    assert!(message(&late, "client_lag").unwrap().contains("up to 10% of the chunks piled up"));
    assert_eq!(codes(&timed_by_kernel(2, first_three_together)), [""; 0]);
}

#[test]
fn a_whole_reply_that_piled_up_is_not_blamed_on_a_proxy() {
    let all_together = |record: &mut Record| record.chunk_after_us.fill(250_000);
    assert_eq!(codes(&timed_by_kernel(300, all_together)), ["client_lag"]);
    assert_eq!(codes(&timed_by_kernel(20, all_together)), ["buffered_stream"]);
}

#[test]
fn a_slow_upload_is_the_clients_fault_only_as_far_as_it_lagged() {
    let slow_upload = |record: &mut Record| record.written_us = Some(record.sent_us + 30_000);
    assert!(
        message(&timed_by_kernel(20, slow_upload), "client_lag")
            .unwrap()
            .contains("6.0 ms on average to write")
    );
    assert_eq!(codes(&timed_by_kernel(1, slow_upload)), [""; 0]);
}

#[test]
fn an_upload_keeps_its_length_on_a_merged_clock() {
    let point = timed_by_kernel(1, |record| *record = record.clone().later_by(1_000_000));
    assert_eq!(point.client.upload_ms.unwrap().min, 0.02);
}

#[test]
fn a_short_stop_at_a_replys_first_or_last_chunk_is_named_however_rare_the_lag() {
    let said = |is_late: bool, change: fn(&mut Record)| {
        let point = timed_by_kernel(1, |record| {
            (record.first_read_late, record.last_read_late) = (is_late, is_late);
            change(record);
        });
        message(&point, "client_lag").map(str::to_owned)
    };
    let first_with_third = |record: &mut Record| record.chunk_after_us[..2].fill(70_000);
    let last_with_late_usage = |record: &mut Record| {
        record.chunk_after_us[20] += 100_000;
        record.end_us = record.sent_us + record.chunk_after_us[20];
    };
    assert!(said(true, first_with_third).unwrap().contains(": TTFT may be too high in"));
    assert!(said(true, last_with_late_usage).unwrap().contains(": TPOT and E2E may be too high in"));
    assert_eq!(
        [said(false, first_with_third), said(false, last_with_late_usage), said(true, |_| {})],
        [None, None, None]
    );
}

#[test]
fn chunks_sent_in_pairs_did_not_pile_up_behind_a_lag_that_is_shorter_than_their_gap() {
    let in_pairs = |record: &mut Record| {
        record.chunk_after_us.iter_mut().for_each(|at_us| *at_us -= (*at_us - 50_000) % 20_000)
    };
    assert_eq!(codes(&timed_by_kernel(12, in_pairs)), [""; 0]);
}
