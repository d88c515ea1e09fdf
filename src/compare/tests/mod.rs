//! Comparisons and the gate.

mod made_up;
mod rates;
mod sides;
mod verdicts;

use crate::compare::gate::{self, Evidence, Judgement, Rules, Verdict};
use crate::compare::{Requests, Run};
use crate::render::Format;
use crate::render::comparison::gate::render;
use crate::testing::*;

/// A run of one point. A cap is when the time cap stopped the sending.
fn run_of(flags: &str, mut records: Vec<Record>, cap_ms: Option<u64>) -> Run {
    let (info, mut requests) = (planned(flags), Requests::default());
    for (index, record) in records.iter_mut().enumerate() {
        record.prompt_hash = format!("prompt {index}");
        requests.add(&info, record);
    }
    Run::new("run.tar.gz".into(), sweep(&info, vec![(records, cap_ms)]), vec![requests])
}

fn judged_by(rules: &Rules, baselines: Vec<Run>, candidates: Vec<Run>) -> Judgement {
    gate::judge(Evidence { baselines, candidates, ..Evidence::default() }, rules)
}

fn judged(baseline: Run, candidate: Run) -> Judgement {
    judged_by(&Rules::default(), vec![baseline], vec![candidate])
}

fn check(judgement: &Judgement, name: &str) -> Verdict {
    judgement.checks.iter().filter(|check| check.name == name).map(|check| check.verdict).max().unwrap()
}

/// One worker's replies of these lengths, back to back.
fn in_turn(tpot: u64, lengths: impl Iterator<Item = u64>) -> Vec<Record> {
    let mut now = 0;
    let reply = |tokens| {
        let record = OkRequest { worker: 0, sent_ms: now, ttft_ms: tpot, tpot_ms: tpot, tokens }.record();
        now += tpot * tokens;
        record
    };
    lengths.map(reply).collect()
}

#[test]
fn refusing_half_of_the_requests_is_no_speed_up() {
    let baseline = run_of("", in_turn(100, [20; 100].into_iter()), None);
    let refused = |record: &Record| {
        failed(
            "rate_limited",
            OkRequest { worker: 0, sent_ms: record.sent_us / 1000, ttft_ms: 0, tpot_ms: 0, tokens: 0 }
                .record(),
        )
    };
    let fast = in_turn(50, [20; 50].into_iter());
    let records = fast.iter().flat_map(|record| [refused(record), record.clone()]).collect();
    let judgement = judged(baseline, run_of("", records, None));
    assert_eq!((judgement.verdict, check(&judgement, "failures")), (Verdict::Fail, Verdict::Fail));
    assert!(judgement.figures.iter().all(|figure| figure.verdict == Verdict::Pass));
}

#[test]
fn half_as_fast_under_a_time_cap_fails_and_is_comparable() {
    // The prompts that only the baseline reaches have far longer replies.
    let lengths = || [20; 30].into_iter().chain([100; 6]);
    let baseline = run_of("--max-seconds 12", in_turn(10, lengths()), Some(12_000));
    let candidate = run_of("--max-seconds 12", in_turn(20, lengths().take(30)), Some(12_000));
    let judgement = judged(baseline, candidate);
    assert_eq!((judgement.verdict, check(&judgement, "same_work")), (Verdict::Fail, Verdict::Pass));
    assert!((judgement.figures[0].change.unwrap() + 0.5).abs() < 1e-9);
}

#[test]
fn other_reply_lengths_are_not_comparable() {
    let run = |tpot, tokens| run_of("--max-tokens 1024", in_turn(tpot, [tokens; 6].into_iter()), None);
    let judgement = judged(run(10, 1024), run(20, 63));
    assert_eq!(judgement.verdict, Verdict::Undecided);
    assert!(judgement.figures.iter().all(|figure| figure.change.is_none() && figure.at_worst.is_none()));
    insta::assert_snapshot!(render(&judgement, Format::Table));

    let anyway = Rules { allow_different: true, ..Rules::default() };
    assert_eq!(judged_by(&anyway, vec![run(10, 1024)], vec![run(20, 63)]).verdict, Verdict::Fail);
}

#[test]
fn replies_that_only_vary_are_the_same_work() {
    let run = |lengths: [u64; 6]| run_of("", in_turn(10, lengths.into_iter()), None);
    let judgement = judged(run([20, 200, 40, 90, 30, 100]), run([150, 30, 120, 60, 200, 40]));
    assert_eq!(check(&judgement, "same_work"), Verdict::Pass);
}

#[test]
fn replies_of_one_token_have_no_tpot_to_miss() {
    let run = || run_of("--max-tokens 1", in_turn(10, [1; 12].into_iter()), None);
    let judgement = judged(run(), run());
    assert_eq!((judgement.verdict, judgement.figures.len()), (Verdict::Pass, 2));
}

#[test]
fn a_single_wave_does_not_show_its_noise() {
    let run = || {
        run_of(
            "--concurrency 32",
            ClosedLoop { workers: 32, each: 1, stagger_ms: 1, ttft_ms: 100, tpot_ms: 10, tokens: 20 }
                .records(),
            None,
        )
    };
    let judgement = judged(run(), run());
    assert_eq!((judgement.verdict, judgement.settle.unwrap().count), (Verdict::Undecided, Some(5)));
}

#[test]
fn a_server_that_serves_nothing_fails_against_one_as_bad() {
    let run = || {
        run_of(
            "",
            vec![
                failed(
                    "http_5xx",
                    OkRequest { worker: 0, sent_ms: 0, ttft_ms: 5, tpot_ms: 0, tokens: 1 }.record()
                );
                4
            ],
            None,
        )
    };
    assert_eq!(judged(run(), run()).verdict, Verdict::Fail);
}
