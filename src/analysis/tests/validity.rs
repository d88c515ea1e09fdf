//! Validity in the summary, in SLOs and against the load.

use crate::analysis::stats::fisher_p_value;
use crate::model::record::{Record, StructureCheck, StructureVerdict};
use crate::testing::*;

/// One request after another, each with the verdict that its number gives. There are `prompts` different ones.
fn replies(count: u64, prompts: u64, check: impl Fn(u64) -> (StructureVerdict, bool)) -> Vec<Record> {
    let load = ClosedLoop { workers: 1, each: count, stagger_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 };
    let judged = |(record, number): (Record, u64)| {
        let (verdict, is_broken) = check(number);
        let structured = Some(StructureCheck { verdict, problem: is_broken.then(|| "no JSON".into()) });
        let record = Record { structured, prompt_hash: (number % prompts).to_string(), ..record };
        if verdict == StructureVerdict::Invalid { suspect("bad_json", record) } else { record }
    };
    load.records().into_iter().zip(0..).map(judged).collect()
}

fn valid_unless(is_broken: bool) -> (StructureVerdict, bool) {
    (if is_broken { StructureVerdict::Invalid } else { StructureVerdict::Valid }, is_broken)
}

#[test]
fn fishers_test_gives_the_hypergeometric_tail() {
    // The lady who tasted tea.
    assert!((fisher_p_value([0, 4], [4, 4]) - 1.0 / 70.0).abs() < 1e-12);
    assert!((fisher_p_value([1, 4], [3, 4]) - 17.0 / 70.0).abs() < 1e-12);
    assert_eq!(fisher_p_value([3, 4], [0, 4]), 1.0);
}

#[test]
fn a_reply_that_was_broken_when_it_was_cut_is_a_miss_and_a_sound_one_is_not() {
    let with_cut_ones = |is_broken: bool| {
        let check =
            |number| if number < 10 { (StructureVerdict::CutShort, is_broken) } else { valid_unless(false) };
        figures(&planned("--slo valid>=99%"), replies(40, 40, check))
    };
    for (is_broken, value) in [(false, 1.0), (true, 0.75)] {
        let point = with_cut_ones(is_broken);
        let counts = point.structured.unwrap();
        assert_eq!(
            (counts.checked, counts.valid, counts.cut_short, counts.valid_share),
            (30, 30, 10, Some(1.0))
        );
        let slo = point.slo.as_ref().unwrap();
        assert_eq!((slo.targets[0].value, slo.met), (Some(value), !is_broken));
        assert!(codes(&point).contains(&"replies_cut_short"));
    }
}

#[test]
fn without_a_checked_reply_there_is_no_share_and_no_pass() {
    let point = figures(&planned("--slo valid>=99%"), replies(20, 20, |_| (StructureVerdict::NoCall, false)));
    assert_eq!(point.structured.unwrap().valid_share, None);
    assert!(!point.slo.unwrap().met);
}

#[test]
fn validity_falls_only_where_the_same_prompts_fare_worse() {
    let falls = |lower: Vec<Record>, higher: Vec<Record>| {
        run_codes(&sweep(&planned("--concurrency 1,8"), vec![(lower, None), (higher, None)]))
            .contains(&"validity_falls")
    };
    let healthy = || replies(40, 40, |_| valid_unless(false));
    assert!(falls(healthy(), replies(40, 40, |number| valid_unless(number % 2 == 0))));
    assert!(!falls(healthy(), replies(40, 40, |number| valid_unless(number == 7))));
    // The higher load got as far as the file's hard prompts.
    assert!(!falls(healthy(), replies(400, 400, |number| valid_unless(number >= 40))));
    let a_third = |number| valid_unless(number % 3 == 0);
    assert!(!falls(replies(60, 60, a_third), replies(600, 60, a_third)));
}
