//! Runs that could see different things: with and without token ids, or from an earlier release.

use super::{check_verdict, judged};
use crate::compare::gate::{GateVerdict, Judgement};
use crate::compare::requests::PointRequests;
use crate::compare::{ComparedRun, findings};
use crate::model::metric::Metric;
use crate::model::record::{Record, RunInfo, TokenSpan};
use crate::testing::{ClosedLoop, checked, gpt_oss_on, suspect, swallowed, sweep};

/// 100 replies with 4 tokens outside their chunks.
fn replies() -> impl Iterator<Item = Record> {
    let load = ClosedLoop { workers: 1, each: 100, stagger_ms: 0, ttft_ms: 40, tpot_ms: 10, tokens: 20 };
    load.records().into_iter().map(|record| Record { output_tokens: Some(24), ..record })
}

fn run_of(info: &RunInfo, records: Vec<Record>) -> ComparedRun {
    let mut requests = PointRequests::default();
    for record in &records {
        requests.add(info, record);
    }
    ComparedRun::new("run.tar.gz".into(), sweep(info, vec![(records, None)]), vec![requests])
}

fn with_ids(errors: usize) -> ComparedRun {
    let mut info = gpt_oss_on("vllm", "");
    info.plan.request.fields.insert("return_token_ids".into(), true.into());
    let token_span = Some(TokenSpan { before_first_chunk: 3, after_last_chunk: 1 });
    let reply = |(index, record)| {
        let record = Record { token_span, ..record };
        if index < errors { swallowed(record) } else { checked(record) }
    };
    run_of(&info, replies().enumerate().map(reply).collect())
}

fn without_ids(flags: &str) -> ComparedRun {
    run_of(&gpt_oss_on("vllm", flags), replies().collect())
}

fn has_finding(judgement: &Judgement, code: &str) -> bool {
    judgement.findings.iter().any(|finding| finding.code == code)
}

#[test]
fn token_ids_are_no_difference_and_no_change_of_tpot() {
    for judgement in [judged(without_ids(""), with_ids(0)), judged(with_ids(0), without_ids(""))] {
        assert_eq!(judgement.verdict, GateVerdict::Pass);
        assert_eq!(judgement.differences, []);
        let tpot = judgement.metrics.iter().find(|judged| judged.metric == Metric::TPOT_P50).unwrap();
        assert_eq!(tpot.change, Some(0.0));
        assert!(has_finding(&judgement, "uncorrected_tpot"));
    }
}

#[test]
fn swallowed_errors_fail_against_a_baseline_that_could_have_seen_them() {
    assert_eq!(check_verdict(&judged(with_ids(0), with_ids(20)), "harmony"), GateVerdict::Fail);
}

#[test]
fn errors_that_the_baseline_could_not_see_are_no_regression_and_no_pass() {
    let judgement = judged(without_ids(""), with_ids(20));
    assert_eq!(check_verdict(&judgement, "harmony"), GateVerdict::Undecided);
    assert_eq!(check_verdict(&judgement, "suspects"), GateVerdict::Undecided);
}

#[test]
fn a_lower_bound_is_no_improvement() {
    let judgement = judged(with_ids(20), without_ids(""));
    assert!(judgement.checks.iter().all(|check| check.name != "harmony"));
    assert!(has_finding(&judgement, "harmony_lower_bound"));
    let found = findings::about_failures([&[with_ids(20)], &[without_ids("")]], ["A", "B"]);
    assert!(found[0].message.ends_with("only one side had the means to see them all."), "{found:?}");
}

#[test]
fn lost_answers_are_no_regression_from_a_release_that_did_not_look_for_them() {
    let info = gpt_oss_on("llama-server", "");
    let without_answer = |record: Record| Record {
        chunk_kinds: "r".repeat(record.chunk_kinds.len()),
        finish_reason: Some("stop".into()),
        max_tokens: 100,
        ..record
    };
    let verdict = |baseline| {
        let losing = replies().map(|record| suspect("lost_answer", without_answer(record))).collect();
        check_verdict(&judged(run_of(&info, baseline), run_of(&info, losing)), "suspects")
    };
    assert_eq!(verdict(replies().map(without_answer).collect()), GateVerdict::Undecided);
    assert_eq!(verdict(replies().collect()), GateVerdict::Fail);
}

#[test]
fn a_target_that_rests_on_a_lower_bound_has_no_verdict() {
    let judgement = judged(without_ids(""), without_ids("--slo harmony<=0"));
    assert_eq!(check_verdict(&judgement, "slo"), GateVerdict::Undecided);
}
