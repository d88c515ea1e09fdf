//! SLOs, the course of a sweep that stops on a miss, and the search.

use crate::analysis::next_point::{self, Next};
use crate::analysis::{Severity, SloResult};
use crate::model::plan::{Load, SearchPlan};
use crate::testing::*;

fn judged(slos: &str, records: Vec<Record>) -> SloResult {
    figures(&planned(&format!("--slo {}", slos.replace(' ', " --slo "))), records).slo.unwrap()
}

/// One a second, each with a TTFT of 100 and 10 tokens that come 100 apart.
fn steady(count: u64) -> Vec<Record> {
    ClosedLoop { workers: 1, each: count, stagger_ms: 0, ttft_ms: 100, tpot_ms: 100, tokens: 10 }.records()
}

fn cut_off(mut record: Record, after_ms: u64) -> Record {
    record.chunk_after_us.retain(|&after_us| after_us <= after_ms * 1000);
    Record { outcome: Outcome::CutOff, end_us: record.sent_us + after_ms * 1000, ..record }
}

#[test]
fn goodput_counts_what_is_ok_sound_and_within_every_limit() {
    let mut records = steady(10);
    records[0] = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 300, tpot_ms: 50, tokens: 10 }.record();
    records[1] = OkRequest { worker: 0, sent_ms: 1000, ttft_ms: 10, tpot_ms: 110, tokens: 10 }.record();
    records[2].suspects = vec!["degenerate".into()];
    records[3] = failed("reset", records[3].clone());
    records[4] = OkRequest { worker: 0, sent_ms: 4000, ttft_ms: 100, tpot_ms: 0, tokens: 1 }.record();
    let result = judged("ttft_p50<=200ms tpot_p50<=100ms", records);
    assert_eq!((result.met, result.goodput_per_s), (true, Some(0.6)));
}

#[test]
fn failed_requests_count_as_misses_of_a_latency_target() {
    let with_failures = |count: usize| {
        let spoil = |(index, record)| if index < count { failed("http_5xx", record) } else { record };
        judged("ttft_p95<=2s", steady(100).into_iter().enumerate().map(spoil).collect()).targets.remove(0)
    };
    assert_eq!(
        [4, 6].map(with_failures).map(|target| (target.met, target.value)),
        [(true, Some(100.0)), (false, None)]
    );
}

#[test]
fn cut_off_requests_count_only_once_they_are_past_the_limit() {
    let with_cut_offs = |after_ms: u64| {
        let waiting = (1..4).map(|worker| {
            cut_off(
                OkRequest { worker, sent_ms: 0, ttft_ms: 9000, tpot_ms: 10, tokens: 10 }.record(),
                after_ms,
            )
        });
        judged("ttft_p95<=2s", steady(10).into_iter().chain(waiting).collect()).targets.remove(0)
    };
    let found =
        [1500, 2500].map(with_cut_offs).map(|target| (target.met, target.value, target.counted_as_misses));
    assert_eq!(found, [(true, Some(100.0), 0), (false, Some(2500.0), 3)]);
}

#[test]
fn an_absent_figure_meets_no_target() {
    let all_at_once =
        vec![OkRequest { worker: 0, sent_ms: 0, ttft_ms: 100, tpot_ms: 0, tokens: 10 }.record()];
    let result = judged("tpot_p95<=1s acceptance_length>=0 success>=1", all_at_once);
    let met: Vec<bool> = result.targets.iter().map(|target| target.met).collect();
    assert_eq!((met, result.goodput_per_s), (vec![false, false, true], Some(0.0)));
    assert!(
        !judged(
            "failed<=0",
            vec![cut_off(
                OkRequest { worker: 0, sent_ms: 0, ttft_ms: 100, tpot_ms: 10, tokens: 10 }.record(),
                50
            )]
        )
        .met
    );
}

#[test]
fn a_target_for_one_length_leaves_the_others_alone() {
    let run = planned("--input-tokens 64,8192 --slo in8192:ttft_p95<=50ms");
    let points = sweep(&run, vec![(steady(5), None), (steady(5), None)]).points;
    assert_eq!((&points[0].slo, points[1].slo.as_ref().unwrap().met), (&None, false));
    let few_samples = |point: &PointSummary| {
        point.findings.iter().find(|finding| finding.code == "few_samples").unwrap().severity
    };
    assert_eq!([few_samples(&points[0]), few_samples(&points[1])], [Severity::Note, Severity::Warning]);
}

#[test]
fn a_sweep_stops_only_on_a_miss_that_more_load_cannot_cure() {
    let after_one_point = |slo: &str| {
        sweep(&planned(&format!("--concurrency 1,2,4 --stop-on-miss --slo {slo}")), vec![(steady(5), None)])
    };
    let too_slow = after_one_point("ttft_p50<=50ms");
    assert!(
        !too_slow.partial
            && too_slow.findings.iter().any(|finding| finding.message.starts_with("2 points of higher load"))
    );
    assert!(after_one_point("output_tokens_per_s>=900").partial);
}

/// Searches a server whose TTFT is `ttft(load, repeat)` and that gives each user 10 tokens a second.
fn search(range: (u32, u32), slos: &str, ttft: impl Fn(u32, u32) -> u64) -> (Vec<u32>, Option<u32>) {
    let mut run = planned(&format!("--slo ttft_p50<=100ms {slos}"));
    let pattern = run.plan.points.remove(0);
    let (mut measured, mut events) = (Vec::new(), Vec::new());
    loop {
        let plan = crate::model::plan::Plan {
            goal: crate::model::plan::Goal::Search(SearchPlan {
                lowest: range.0.into(),
                highest: range.1.into(),
                by_rate: false,
            }),
            ..run.plan.clone()
        };
        let summary = sweep_with(
            &RunInfo { plan: plan.clone(), ..run.clone() },
            measured.clone(),
            events.clone(),
            Vec::new(),
        );
        let Some(Next::Probe { load: Load::Closed(concurrency), repeat }) =
            next_point::next(&plan, &summary.points)
        else {
            assert!(!summary.partial);
            let loads = summary.points.iter().filter_map(|point| point.concurrency).collect();
            return (loads, summary.capacity.and_then(|capacity| capacity.concurrency));
        };
        assert!(summary.partial && summary.capacity.is_none() && measured.len() < 40);
        let point = crate::model::plan::Point {
            id: measured.len().to_string(),
            load: Load::Closed(concurrency),
            repeat,
            ..pattern.clone()
        };
        let ttft = ttft(concurrency, repeat);
        measured.push((
            ClosedLoop {
                workers: concurrency,
                each: 1,
                stagger_ms: 0,
                ttft_ms: ttft,
                tpot_ms: 1000 - ttft,
                tokens: 2,
            }
            .records()
            .into_iter()
            .map(|record| Record { output_tokens: Some(10), ..record })
            .collect(),
            None,
        ));
        events.push(Event::Probe { point: point.clone() });
        run.plan.points.push(point);
    }
}

fn edge_at(edge: u32) -> impl Fn(u32, u32) -> u64 {
    move |load, _| if load <= edge { 100 } else { 500 }
}

#[test]
fn a_search_doubles_bisects_and_confirms_both_sides() {
    assert_eq!(search((1, 256), "", edge_at(11)), (vec![1, 2, 4, 8, 16, 12, 10, 11, 12, 11], Some(11)));
    assert_eq!(search((3, 20), "", edge_at(99)), (vec![3, 6, 12, 20, 20], Some(20)));
    assert_eq!(search((4, 20), "", edge_at(3)), (vec![4, 4], None));
    (1..=24).for_each(|edge| assert_eq!(search((1, 24), "", edge_at(edge)).1, Some(edge)));
}

#[test]
fn a_search_trusts_neither_one_pass_nor_one_miss() {
    let lucky_once = |load, repeat| if (load, repeat) == (11, 1) { 100 } else { edge_at(10)(load, repeat) };
    let unlucky_once = |load, repeat| if (load, repeat) == (4, 1) { 500 } else { edge_at(10)(load, repeat) };
    assert_eq!([search((1, 64), "", lucky_once).1, search((1, 64), "", unlucky_once).1], [Some(10); 2]);
}

#[test]
fn too_little_throughput_sends_a_search_upwards() {
    assert_eq!(search((1, 64), "--slo output_tokens_per_s>=70", edge_at(10)).1, Some(10));
    assert_eq!(search((1, 64), "--slo output_tokens_per_s>=200", edge_at(10)).1, None);
}

#[test]
fn an_empty_reply_misses_every_latency_target() {
    let reply = |n: u64| {
        OkRequest {
            worker: 0,
            sent_ms: n * 1000,
            ttft_ms: 100,
            tpot_ms: 10,
            tokens: if n < 2 { 5 } else { 0 },
        }
        .record()
    };
    let slo = figures(&planned("--slo ttft_p95<=1s"), (0..20).map(reply).collect()).slo.unwrap();
    assert_eq!((slo.met, slo.targets[0].counted_as_misses), (false, 18));
}
