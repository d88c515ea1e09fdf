//! Soaks of five minutes in windows of 15 s, with four workers whose requests take about a second.

mod alerts;

use std::ffi::OsString;

use super::{SoakResult, SoakVerdict};
use crate::analysis::{ANALYSIS_VERSION, Severity, Summary, analyse};
use crate::flags;
use crate::model::plan::GoalKind;
use crate::model::record::{Event, Reading, Record, RunInfo, Sample, Series, StopReason, When};
use crate::testing::*;

const LENGTH_MS: u64 = 300_000;

fn soak_plan() -> RunInfo {
    let arguments =
        ["--base-url=h", "--concurrency=4", "--max-seconds=5m", "--window=15s"].map(OsString::from);
    RunInfo {
        plan: flags::resolve(flags::parse_as(GoalKind::Soak, &arguments).unwrap()).unwrap().plan,
        ..RunInfo::default()
    }
}

/// `change` gets each ordinary request and the second in which it is sent.
fn load(length_ms: u64, mut change: impl FnMut(Record, f64) -> Record) -> Vec<Record> {
    let mut records = Vec::new();
    for worker in 0..4 {
        let mut at_ms = 250 * u64::from(worker);
        while at_ms < length_ms {
            records.push(change(
                OkRequest { worker, sent_ms: at_ms, ttft_ms: 100, tpot_ms: 100, tokens: 10 }.record(),
                at_ms as f64 / 1e3,
            ));
            at_ms = records[records.len() - 1].end_us.div_ceil(1000);
        }
    }
    records
}

/// An ordinary request of the same worker and time.
fn sent_like(record: &Record) -> OkRequest {
    OkRequest {
        worker: record.worker,
        sent_ms: record.sent_us / 1000,
        ttft_ms: 100,
        tpot_ms: 100,
        tokens: 10,
    }
}

fn at_speed(speed: f64, mut record: Record) -> Record {
    for after_us in &mut record.chunk_after_us {
        *after_us = (*after_us as f64 / speed) as u64;
    }
    Record { end_us: record.sent_us + record.chunk_after_us[9], ..record }
}

/// A reading each second of the series that `at` gives.
fn readings(at: impl Fn(f64) -> Vec<(&'static str, f64)>) -> Vec<Sample> {
    let sample = |second: u64| Sample {
        point: "out256-c4".into(),
        attempt: 1,
        when: match second {
            0 => When::Before,
            1..=300 => When::During,
            _ => When::After,
        },
        at_us: second * 1_000_000,
        source: "metrics".into(),
        reading: Reading::of(
            at(second as f64).into_iter().map(|(name, value)| Series::new(name, value)).collect(),
        ),
    };
    (0..=301).map(sample).collect()
}

fn soaked(records: Vec<Record>, samples: Vec<Sample>) -> Summary {
    sweep_with(&soak_plan(), vec![(records, Some(LENGTH_MS))], Vec::new(), samples)
}

fn result(change: impl FnMut(Record, f64) -> Record) -> SoakResult {
    soaked(load(LENGTH_MS, change), Vec::new()).soak.unwrap()
}

/// Each incident's metric, target or kind, and the second in which it began.
fn incidents(soak: &SoakResult) -> Vec<(&str, u64)> {
    assert_eq!(soak.verdict == SoakVerdict::Fail, !soak.troubles.is_empty());
    soak.troubles
        .iter()
        .map(|one| (one.figure.as_deref().unwrap_or(&one.kind), one.began_s.unwrap().round() as u64))
        .collect()
}

#[test]
fn a_steady_soak_passes_without_a_warning() {
    let summary = soaked(load(LENGTH_MS, |record, _| record), Vec::new());
    let soak = summary.soak.as_ref().unwrap();
    assert_eq!(soak.verdict, SoakVerdict::Pass);
    assert_eq!(soak.judged_windows, 19);
    assert_eq!(summary.points[0].windows.len(), 20);
    assert!(summary.findings.iter().all(|finding| finding.severity == Severity::Note));
}

#[test]
fn a_slide_fails_from_when_it_began_and_a_small_one_passes() {
    let sliding = |loss: f64| {
        result(|record, at_s| at_speed(1.0 - loss * ((at_s - 150.0) / 60.0).clamp(0.0, 1.0), record))
    };
    let soak = sliding(0.2);
    assert!(incidents(&soak).contains(&("output_tokens_per_s", 150)), "{soak:?}");
    assert!(soak.troubles.iter().any(|incident| incident.message.starts_with("Output fell by 20%")));
    assert_eq!(sliding(0.07).verdict, SoakVerdict::Pass);
}

#[test]
fn a_slide_over_the_whole_soak_and_a_dip_in_its_middle_both_fail() {
    assert_eq!(result(|record, at_s| at_speed(1.0 - 0.2 * at_s / 300.0, record)).verdict, SoakVerdict::Fail);
    let dip = result(|record, at_s| at_speed(if (120.0..180.0).contains(&at_s) { 0.7 } else { 1.0 }, record));
    assert_eq!(dip.troubles[0].began_s, Some(120.0));
    assert_eq!(dip.troubles[0].ended_s, Some(180.0));
}

#[test]
fn acceptance_that_decays_and_memory_that_grows_fail() {
    let decayed = |at_s: f64| {
        let late_s = (at_s - 150.0).max(0.0);
        let accepted = 200.0 * at_s - late_s * late_s / 2.0;
        vec![
            ("vllm:spec_decode_num_drafts_total", 100.0 * at_s),
            ("vllm:spec_decode_num_draft_tokens_total", 300.0 * at_s),
            ("vllm:spec_decode_num_accepted_tokens_total", accepted),
        ]
    };
    let summary = soaked(load(LENGTH_MS, |record, _| record), readings(decayed));
    assert_eq!(incidents(summary.soak.as_ref().unwrap()), [("acceptance_length", 150)]);
    assert!(codes(&summary.points[0]).contains(&"acceptance_falls"));

    let leaking = readings(|at_s| vec![("process_tree_pss_bytes", 4e9 + 1e7 * (at_s - 90.0).max(0.0))]);
    assert_eq!(
        incidents(&soaked(load(LENGTH_MS, |record, _| record), leaking).soak.unwrap()),
        [("server_memory_gib", 90)]
    );
}

#[test]
fn a_stall_is_one_incident_with_its_own_time() {
    let held_up = |record: Record, at_s: f64| match at_s {
        100.0..101.0 => OkRequest { ttft_ms: 20_000, ..sent_like(&record) }.record(),
        _ => record,
    };
    assert_eq!(incidents(&result(held_up)), [("stall", 101)]);
}

#[test]
fn a_restart_is_no_burst_and_its_outage_counts_against_success() {
    let records = load(LENGTH_MS, |record, _| record).into_iter().filter_map(|record| {
        match record.sent_us / 1_000_000 {
            200 => Some(failed(
                "connect",
                OkRequest { worker: record.worker, sent_ms: 201_000, ttft_ms: 0, tpot_ms: 0, tokens: 0 }
                    .record(),
            )),
            201..230 => None,
            _ => Some(record),
        }
    });
    let records: Vec<Record> = records.collect();
    let counter = readings(|at_s| {
        vec![(
            "vllm:generation_tokens_total",
            40.0 * if at_s < 215.0 { at_s } else { (at_s - 230.0).max(0.0) },
        )]
    });
    for samples in [counter, Vec::new()] {
        let summary = soaked(records.clone(), samples);
        let soak = summary.soak.unwrap();
        assert_eq!(incidents(&soak), [("success>=99%", 195), ("restart", 201)]);
        // Four requests failed, in an outage of a tenth of the soak.
        let point = &summary.points[0];
        assert!(point.success_rate.unwrap() > 0.99);
        assert!((0.89..0.91).contains(&point.slo.as_ref().unwrap().targets[0].value.unwrap()));
        assert!((0.89..0.91).contains(&soak.availability.unwrap()));
    }
    let gone =
        soaked(records.into_iter().filter(|record| record.sent_us < 210_000_000).collect(), Vec::new());
    let soak = gone.soak.unwrap();
    assert_eq!(incidents(&soak), [("success>=99%", 195), ("restart", 201)]);
    assert_eq!(soak.troubles[1].ended_s, None);
    assert_eq!(soak.elapsed_s, 300.0);
}

#[test]
fn steady_errors_miss_the_default_slo_and_a_burst_is_told_apart() {
    let mut count = 0;
    let constant = result(|record, _| {
        count += 1;
        if count % 16 == 0 { failed("http_5xx", record) } else { record }
    });
    assert_eq!(incidents(&constant), [("success>=99%", 0)]);
    let burst =
        result(|record, at_s| if (61.0..63.0).contains(&at_s) { failed("http_5xx", record) } else { record });
    assert_eq!(incidents(&burst), [("error_burst", 60)]);
}

#[test]
fn windows_too_noisy_to_show_drift_give_no_verdict() {
    let speeds = [0.5, 1.5, 0.9, 1.2, 0.6, 1.4, 1.0];
    let soak = result(|record, at_s| at_speed(speeds[at_s as usize / 15 % 7], record));
    assert_eq!(soak.verdict, SoakVerdict::Undecided);
    assert!(soak.reason.unwrap().contains("vary too much"));
}

#[test]
fn a_long_prompt_explains_only_the_silence_that_it_takes() {
    let with_long_prompts = |record: Record, at_s: f64| match at_s {
        100.0..101.0 => OkRequest { ttft_ms: 8000, ..sent_like(&record) }.record(),
        _ if at_s % 10.0 == 5.0 => Record { input_tokens: Some(20_000), ..record },
        _ => record,
    };
    assert_eq!(incidents(&result(with_long_prompts)), [("stall", 101)]);
}

#[test]
fn too_few_windows_give_no_verdict() {
    let short = sweep(&soak_plan(), vec![(load(45_000, |record, _| record), Some(45_000))]).soak.unwrap();
    assert_eq!(short.verdict, SoakVerdict::Undecided);
    assert!(short.reason.unwrap().contains("there were 2"));
}

#[test]
fn a_resumed_soak_is_one_point_with_its_gap_marked_and_left_out() {
    let run = soak_plan();
    let point = || "out256-c4".to_owned();
    let anchor = |time: &str| Event::Anchor { utc: format!("2026-01-02T{time}Z") };
    let events = [
        anchor("03:00:00"),
        Event::PointStarted { point: point(), attempt: 1, at_us: 0 },
        anchor("04:00:00"),
        Event::PointStarted { point: point(), attempt: 2, at_us: 0 },
        Event::SendingStopped { point: point(), attempt: 2, round: 1, at_us: 200_000_000 },
        Event::PointEnded {
            point: point(),
            attempt: 2,
            at_us: 0,
            stop_reason: StopReason::MaxSeconds,
            records: None,
        },
    ];
    let attempt_records =
        |attempt, length_ms| load(length_ms, |record, _| Record { point: point(), attempt, ..record });
    let samples = readings(|at_s| vec![("vllm:generation_tokens_total", 40.0 * at_s)]);
    let samples = samples[..100]
        .iter()
        .cloned()
        .chain(samples[..200].iter().map(|sample| Sample { attempt: 2, ..sample.clone() }));
    let saved = Saved {
        records: [attempt_records(1, 100_000), attempt_records(2, 200_000)].concat(),
        samples: samples.collect(),
    };
    let summary = analyse(&run, &events, &saved, ANALYSIS_VERSION).unwrap().summary;
    let soak = summary.soak.unwrap();
    let point = &summary.points[0];
    assert_eq!(soak.verdict, SoakVerdict::Pass);
    assert_eq!(point.requests.ok, 1200);
    assert_eq!(point.duration_s, Some(301.5));
    assert_eq!(soak.gaps[0].at_s, 100.75);
    assert_eq!(soak.gaps[0].length_s, Some(3499.25));
}

#[test]
fn a_lasting_fall_within_the_first_windows_fails_at_its_true_size() {
    let soak = result(|record, at_s| at_speed(if at_s < 30.0 { 1.0 } else { 0.77 }, record));
    assert!(incidents(&soak).contains(&("output_tokens_per_s", 30)), "{soak:?}");
    assert!(
        soak.troubles.iter().any(|incident| incident.message.starts_with("Output fell by 2")),
        "{soak:?}"
    );
}

#[test]
fn replies_that_are_corrupt_all_along_fail_and_a_rare_one_does_not() {
    let one_in = |every: u32| {
        let mut sent = 0;
        result(|record, _| {
            sent += 1;
            Record {
                suspects: if sent % every == 0 { vec!["degenerate".into()] } else { Vec::new() },
                ..record
            }
        })
    };
    assert_eq!(incidents(&one_in(1)), [("suspect", 15)]);
    assert_eq!(one_in(50).verdict, SoakVerdict::Pass);
}

#[test]
fn a_harmony_target_is_judged_by_what_the_soak_could_see() {
    let mut run = soak_plan();
    run.server.model = "gpt-oss".into();
    run.plan.slos = vec!["harmony<=0".parse().unwrap()];
    let judged = |change: fn(Record, f64) -> Record| {
        sweep(&run, vec![(load(LENGTH_MS, change), Some(LENGTH_MS))]).soak.unwrap()
    };
    assert_eq!(judged(|record, _| checked(record)).verdict, SoakVerdict::Pass);
    let unseen = judged(|record, _| record);
    assert_eq!(unseen.verdict, SoakVerdict::Undecided);
    assert!(unseen.reason.unwrap().contains("lower bound"));
    let one_error = judged(|record, at_s| if at_s == 100.0 { swallowed(record) } else { checked(record) });
    assert_eq!(one_error.troubles[0].began_s, Some(90.0));
}

#[test]
fn memory_that_is_no_longer_measured_is_said_and_not_shown_as_the_end() {
    let memory =
        readings(|at_s| if at_s < 150.0 { vec![("process_tree_pss_bytes", 4e9)] } else { Vec::new() });
    let summary = soaked(load(LENGTH_MS, |record, _| record), memory);
    assert!(message(&summary.points[0], "server_pid_gone").unwrap().contains("from 2:30 on"));
    let sentences = crate::render::verdict::sentences(&summary).join(" ");
    assert!(sentences.contains("server_memory_gib was last measured at 2:30"), "{sentences}");
}

#[test]
fn a_prefix_cache_that_stops_working_is_drift_and_not_the_workload() {
    let mut sent = 0;
    let soak = result(|mut record, at_s| {
        sent += 1;
        let is_hit = (sent % 9 > 0) == (at_s < 150.0);
        let cached = if is_hit { 90 } else { 0 };
        record.usage.as_mut().unwrap()["prompt_tokens_details"] =
            serde_json::json!({"cached_tokens": cached});
        record.reusable_tokens = Some(90);
        if !is_hit {
            record.chunk_after_us.iter_mut().for_each(|after_us| *after_us += 400_000);
            record.end_us += 400_000;
        }
        record
    });
    assert!(incidents(&soak).contains(&("ttft_p50_ms", 150)), "{soak:?}");
}

#[test]
fn replies_that_the_server_begins_to_cut_short_are_drift() {
    let soak = result(|record, at_s| {
        let tokens = if at_s < 150.0 { 10 } else { 2 };
        OkRequest { ttft_ms: 500, tpot_ms: 50, tokens, ..sent_like(&record) }.record()
    });
    assert_eq!(incidents(&soak), [("output_tokens_per_s", 150)]);
}

#[test]
fn memory_that_was_read_too_seldom_gives_no_verdict() {
    let mut memory = readings(|at_s| vec![("process_tree_pss_bytes", 4e9 + 1e7 * at_s)]);
    memory.retain(|sample| sample.at_us % 140_000_000 == 0);
    let soak = soaked(load(LENGTH_MS, |record, _| record), memory).soak.unwrap();
    assert!(soak.reason.unwrap().contains("--server-pid"));
}

#[test]
fn hidden_reasoning_is_no_stall_up_to_the_token_limit() {
    let stalls = |silent_ms: u64| {
        let soak = result(|record, at_s| {
            let ttft_ms = if (100.0..101.0).contains(&at_s) { silent_ms } else { 100 };
            let request = OkRequest { ttft_ms, ..sent_like(&record) };
            let hidden = (ttft_ms / 50).min(246);
            let usage = serde_json::json!({"prompt_tokens": 100, "completion_tokens": 10 + hidden,
                "completion_tokens_details": {"reasoning_tokens": hidden}});
            Record { usage: Some(usage), output_tokens: Some(10 + hidden), ..request.record() }
        });
        soak.troubles.iter().filter(|incident| incident.kind == "stall").count()
    };
    assert_eq!([10_000, 40_000].map(stalls), [0, 1]);
}

#[test]
fn an_outage_that_asks_for_one_long_wait_counts_in_full() {
    let records = load(LENGTH_MS, |record, at_s| {
        if !(100.0..101.0).contains(&at_s) {
            return record;
        }
        let refused = OkRequest { ttft_ms: 0, tpot_ms: 0, tokens: 0, ..sent_like(&record) };
        Record { end_us: record.sent_us + 1000, ..failed("rate_limited", refused.record()) }
    });
    // Each worker fails once, and then waits until 130 s.
    let is_sent = |record: &Record| {
        !(record.worker as u64 * 250_000 + 100_000_001..130_000_000).contains(&record.sent_us)
    };
    let summary = soaked(records.into_iter().filter(is_sent).collect(), Vec::new());
    let point = &summary.points[0];
    assert_eq!(point.requests.failed, 4);
    assert!((110..120).contains(&point.unserved.unwrap().in_outages), "{:?}", point.unserved);
}
