//! The gate on runs that are analysed from records.

use super::{check_verdict, judged, judged_by};
use crate::compare::ComparedRun;
use crate::compare::gate::{GateRules, GateVerdict};
use crate::compare::requests::PointRequests;
use crate::model::record::Record;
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
    let mut requests = PointRequests::default();
    for (index, record) in records.iter_mut().enumerate() {
        record.prompt_hash = format!("prompt {index}");
        requests.add(&info, record);
    }
    ComparedRun::new("run.tar.gz".into(), sweep(&info, vec![(records, cap_ms)]), vec![requests])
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
