//! The gate on runs that are analysed from records.

use super::{check_verdict, judged, judged_by};
use crate::compare::ComparedRun;
use crate::compare::gate::{GateRules, GateVerdict, VerdictReason};
use crate::compare::observations::in_flight;
use crate::compare::requests::PointRequests;
use crate::model::metric::Metric;
use crate::model::record::{Outcome, Record};
use crate::render::OutputFormat;
use crate::render::comparison::gate::render;
use crate::testing::{ClosedLoop, OkRequest, failed, planned, sweep};

/// A run of one point that sent all its prompts.
fn run_of(flags: &str, records: Vec<Record>) -> ComparedRun {
    capped_run_of(flags, records, None)
}

/// `cap_ms` is when the time cap stopped the sending.
fn capped_run_of(flags: &str, mut records: Vec<Record>, cap_ms: Option<u64>) -> ComparedRun {
    let info = planned(flags);
    for (index, record) in records.iter_mut().enumerate() {
        record.prompt_hash = format!("prompt {index}");
    }
    let summary = sweep(&info, vec![(records.clone(), cap_ms)]);
    let mut requests = PointRequests::new(records.len(), in_flight(&summary.points[0]));
    for record in &records {
        requests.add(&info, record);
    }
    ComparedRun::new("run.tar.gz".into(), summary, vec![requests])
}

/// One worker's replies, back to back.
struct SerialReplies<'a> {
    ms_per_token: u64,
    lengths: &'a [u64],
}

impl SerialReplies<'_> {
    fn records(&self) -> Vec<Record> {
        let mut records = Vec::new();
        let mut sent_ms = 0;
        for &tokens in self.lengths {
            let request = OkRequest {
                worker: 0,
                sent_ms,
                ttft_ms: self.ms_per_token,
                tpot_ms: self.ms_per_token,
                tokens,
            };
            records.push(request.record());
            sent_ms += self.ms_per_token * tokens;
        }
        records
    }
}

#[test]
fn refusing_half_of_the_requests_is_no_speed_up() {
    let baseline = run_of("", SerialReplies { ms_per_token: 100, lengths: &[20; 100] }.records());
    let fast_replies = SerialReplies { ms_per_token: 50, lengths: &[20; 50] }.records();
    let mut records = Vec::new();
    for reply in fast_replies {
        let refused =
            OkRequest { worker: 0, sent_ms: reply.sent_us / 1000, ttft_ms: 0, tpot_ms: 0, tokens: 0 };
        records.push(failed("rate_limited", refused.record()));
        records.push(reply);
    }
    let judgement = judged(baseline, run_of("", records));
    assert_eq!(judgement.verdict, GateVerdict::Fail);
    assert_eq!(check_verdict(&judgement, "failures"), GateVerdict::Fail);
    for judged in &judgement.metrics {
        assert_eq!(judged.verdict, GateVerdict::Pass, "{}", judged.metric);
    }
}

#[test]
fn requests_that_hang_until_the_drain_ends_are_failures() {
    let answered = SerialReplies { ms_per_token: 10, lengths: &[20; 100] }.records();
    let hung = (1..=12).map(|worker| Record {
        outcome: Outcome::CutOff,
        end_us: 20_000_000,
        ..OkRequest { worker, sent_ms: 0, ttft_ms: 0, tpot_ms: 0, tokens: 0 }.record()
    });
    let candidate = run_of("", answered.iter().cloned().chain(hung).collect());
    let judgement = judged(run_of("", answered), candidate);
    assert_eq!(check_verdict(&judgement, "failures"), GateVerdict::Fail);
}

#[test]
fn half_as_fast_under_a_time_cap_fails_and_is_comparable() {
    // The prompts that only the baseline reaches have far longer replies.
    let lengths = [[20; 30].as_slice(), &[100; 6]].concat();
    let capped =
        |replies: SerialReplies<'_>| capped_run_of("--max-seconds 12", replies.records(), Some(12_000));
    let baseline = capped(SerialReplies { ms_per_token: 10, lengths: &lengths });
    let candidate = capped(SerialReplies { ms_per_token: 20, lengths: &lengths[..30] });
    let judgement = judged(baseline, candidate);
    assert_eq!(judgement.verdict, GateVerdict::Fail);
    assert_eq!(check_verdict(&judgement, "same_work"), GateVerdict::Pass);
    assert!((judgement.metrics[0].change.unwrap() + 0.5).abs() < 1e-9);
}

#[test]
fn other_reply_lengths_are_not_comparable() {
    let baseline =
        run_of("--max-tokens 1024", SerialReplies { ms_per_token: 10, lengths: &[1024; 6] }.records());
    let candidate =
        run_of("--max-tokens 1024", SerialReplies { ms_per_token: 20, lengths: &[63; 6] }.records());
    let judgement = judged(baseline.clone(), candidate.clone());
    assert_eq!(judgement.verdict, GateVerdict::Undecided);
    for judged in &judgement.metrics {
        assert_eq!(judged.change, None);
        assert_eq!(judged.at_worst, None);
    }
    insta::assert_snapshot!(render(&judgement, OutputFormat::Table));

    let allowing = GateRules { allow_different: true, ..GateRules::default() };
    assert_eq!(judged_by(&allowing, vec![baseline], vec![candidate]).verdict, GateVerdict::Fail);
}

#[test]
fn replies_that_only_vary_are_the_same_work() {
    let run = |lengths: &[u64]| run_of("", SerialReplies { ms_per_token: 10, lengths }.records());
    let judgement = judged(run(&[20, 200, 40, 90, 30, 100]), run(&[150, 30, 120, 60, 200, 40]));
    assert_eq!(check_verdict(&judgement, "same_work"), GateVerdict::Pass);
}

#[test]
fn replies_of_one_token_have_no_tpot_to_miss() {
    let run = run_of("--max-tokens 1", SerialReplies { ms_per_token: 10, lengths: &[1; 12] }.records());
    let judgement = judged(run.clone(), run);
    assert_eq!(judgement.verdict, GateVerdict::Pass);
    assert_eq!(judgement.metrics.len(), 2);
}

#[test]
fn a_single_wave_does_not_show_its_noise() {
    let wave = ClosedLoop { workers: 32, each: 1, stagger_ms: 1, ttft_ms: 100, tpot_ms: 10, tokens: 20 };
    let run = run_of("--concurrency 32", wave.records());
    let judgement = judged(run.clone(), run);
    assert_eq!(judgement.verdict, GateVerdict::Undecided);
    assert_eq!(judgement.sample_size.unwrap().count, Some(5));
}

#[test]
fn a_server_that_serves_nothing_fails_against_one_as_bad() {
    let request = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 5, tpot_ms: 0, tokens: 1 };
    let run = run_of("", vec![failed("http_5xx", request.record()); 4]);
    assert_eq!(judged(run.clone(), run).verdict, GateVerdict::Fail);
}

/// 80 arrivals, one a second. Each is served in the same time, after its wait for a worker.
fn capped_open_loop(wait_ms: fn(u64) -> u64) -> ComparedRun {
    let arrival = |index: u64| {
        let request = OkRequest {
            worker: 0,
            sent_ms: 1000 * index + wait_ms(index),
            ttft_ms: 100,
            tpot_ms: 10,
            tokens: 5,
        };
        Record { scheduled_us: 1_000_000 * index, ..request.record() }
    };
    run_of("--rate 1 --concurrency 1", (0..80).map(arrival).collect())
}

fn ttft_reason(baseline: ComparedRun, candidate: ComparedRun) -> VerdictReason {
    judged(baseline, candidate)
        .metrics
        .iter()
        .find(|judged| judged.metric == Metric::TTFT_P95)
        .unwrap()
        .reason
}

#[test]
fn the_wait_for_a_worker_counts_in_the_noise_as_it_does_in_the_value() {
    let one_burst = capped_open_loop(|index| if (30..35).contains(&index) { 300 } else { 0 });
    assert_eq!(ttft_reason(capped_open_loop(|_| 0), one_burst), VerdictReason::TooNoisy);
    assert_eq!(ttft_reason(capped_open_loop(|_| 0), capped_open_loop(|_| 300)), VerdictReason::Worse);
}

#[test]
fn a_queue_that_lasts_for_much_of_one_measurement_does_not_show_its_noise() {
    let long_queue = capped_open_loop(|index| if (25..55).contains(&index) { 300 } else { 0 });
    assert_eq!(ttft_reason(capped_open_loop(|_| 0), long_queue), VerdictReason::NoiseUnknown);
}

#[test]
fn pauses_in_the_stream_fail_a_tolerance_for_itl_with_one_measurement() {
    let smooth = SerialReplies { ms_per_token: 10, lengths: &[20; 24] }.records();
    let mut pausing = smooth.clone();
    for record in &mut pausing {
        // The last chunk stays, so that TPOT and throughput do.
        record.chunk_after_us[10] += 9000;
    }
    let verdict = |rules| {
        judged_by(&rules, vec![run_of("", smooth.clone())], vec![run_of("", pausing.clone())]).verdict
    };
    assert_eq!(verdict(GateRules::default()), GateVerdict::Pass);
    let tolerances = vec!["itl_p99=10%".parse().unwrap()];
    assert_eq!(verdict(GateRules { tolerances, ..GateRules::default() }), GateVerdict::Fail);
}

#[test]
fn a_few_more_rare_pauses_by_chance_are_no_loss_in_the_tail_of_itl() {
    // Of 1,216 gaps, 8 or 17 are pauses, so that p99 is either an ordinary gap or a pause.
    let with_pauses = |count: usize| {
        let mut records = SerialReplies { ms_per_token: 40, lengths: &[20; 64] }.records();
        for index in 0..count {
            records[index * 64 / count].chunk_after_us[19] += 300_000;
        }
        vec![run_of("", records)]
    };
    let rules = GateRules { tolerances: vec!["itl_p99=10%".parse().unwrap()], ..GateRules::default() };
    assert_eq!(judged_by(&rules, with_pauses(8), with_pauses(17)).verdict, GateVerdict::Undecided);
    assert_eq!(judged_by(&rules, with_pauses(0), with_pauses(64)).verdict, GateVerdict::Fail);
}
