//! Findings about what changed during a point, and healthy noise that must raise none.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::analysis::Severity;
use crate::testing::*;

/// Workers that send for a minute. `reply` gets the time of sending, and gives TTFT, TPOT and tokens.
fn minute(workers: u32, mut reply: impl FnMut(u64) -> (u64, u64, u64)) -> Vec<Record> {
    let mut records = Vec::new();
    for worker in 0..workers {
        let mut sent = u64::from(worker) * 130;
        while sent < 60_000 {
            let (ttft, tpot, tokens) = reply(sent);
            records.push(OkRequest { worker, sent_ms: sent, ttft_ms: ttft, tpot_ms: tpot, tokens }.record());
            sent += ttft + (tokens - 1) * tpot;
        }
    }
    records
}

fn judged(workers: u32, records: Vec<Record>) -> PointSummary {
    sweep(&planned(&format!("--concurrency {workers}")), vec![(records, Some(60_000))]).points.remove(0)
}

#[test]
fn acceptance_that_slides_over_ten_windows_falls() {
    let over_windows = |lengths: [f64; 10]| {
        let pages = (0..=10).map(|done| {
            let accepted: f64 = lengths[..done].iter().map(|length| (length - 1.0) * 100.0).sum();
            vllm(0, 100 * done as u64, 300 * done as u64, &[accepted.round() as u64])
        });
        message(&observed(&pages.collect::<Vec<_>>()), "acceptance_falls").is_some()
    };
    assert!(over_windows(std::array::from_fn(|index| 3.0 - 1.5 * index as f64 / 9.0)));
    let slow = (0..=10u64).map(|done| vllm(0, 20 * done, 60 * done, &[55 * done - 5 * done * done / 2]));
    assert!(message(&observed(&slow.collect::<Vec<_>>()), "acceptance_falls").is_some());
    assert!(!over_windows([3.0, 2.0, 3.0, 3.0, 2.5, 2.0, 2.0, 2.6, 1.8, 1.9]));
}

#[test]
fn a_server_that_slows_down_drifts_and_one_that_speeds_up_does_not() {
    let drift = |tpot: fn(u64) -> u64| {
        message(&judged(4, minute(4, |sent| (50, tpot(sent), 20))), "drift").map(str::to_owned)
    };
    assert!(drift(|sent| 20 + sent / 5000).unwrap().starts_with("Output fell from"));
    assert_eq!([drift(|sent| 20 + sent / 30_000), drift(|sent| 32 - sent / 5000)], [None, None]);
}

#[test]
fn a_silence_of_all_streams_is_a_stall_with_its_time() {
    let frozen = |workers_frozen: u32, input_tokens: u64| {
        let mut records = minute(2, |_| (50, 50, 20));
        records.retain(|record| {
            record.worker >= workers_frozen || !(20_000_000..25_000_000).contains(&record.sent_us)
        });
        records[25].input_tokens = Some(input_tokens);
        message(&judged(2, records), "stall").map(str::to_owned)
    };
    assert_eq!(
        frozen(2, 100).as_deref(),
        Some("No stream had any output for 4.8 s, from 20.2 s into the point.")
    );
    assert_eq!([frozen(1, 100), frozen(2, 10_000)], [None, None]);
}

#[test]
fn failures_that_come_together_are_a_burst() {
    let burst = |fails: fn(usize, u64) -> bool| {
        let spoil = |(index, record): (usize, Record)| {
            if fails(index, record.end_us / 1000) { failed("http_5xx", record) } else { record }
        };
        message(
            &judged(4, minute(4, |_| (50, 10, 20)).into_iter().enumerate().map(spoil).collect()),
            "error_burst",
        )
        .map(str::to_owned)
    };
    assert!(burst(|_, end| (31_000..34_000).contains(&end)).unwrap().contains("between 30 and 35 s"));
    assert_eq!(burst(|index, _| index % 17 == 0), None);
}

#[test]
fn healthy_noise_raises_no_warning_on_any_seed() {
    for seed in 0..60 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let workers = [1, 2, 8][seed as usize % 3];
        let records = minute(workers, |_| {
            (random.random_range(30..300), random.random_range(27..34), random.random_range(5..200))
        });
        let point = judged(workers, records);
        assert!(
            point.findings.iter().all(|finding| finding.severity == Severity::Note),
            "{seed}: {:?}",
            point.findings
        );
    }
}
