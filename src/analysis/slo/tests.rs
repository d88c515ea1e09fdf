use crate::analysis::{PointSummary, Severity, SloResult};
use crate::model::record::{Outcome, Record};
use crate::testing::*;

fn judged(slos: &str, records: Vec<Record>) -> SloResult {
    figures(&planned(&format!("--slo {}", slos.replace(' ', " --slo "))), records).slo.unwrap()
}

/// One a second, each with a TTFT of 100 ms and 10 tokens that come 100 ms apart.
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
    assert!(result.met);
    assert_eq!(result.goodput_per_s, Some(0.6));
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
fn an_absent_metric_meets_no_target() {
    let all_at_once =
        vec![OkRequest { worker: 0, sent_ms: 0, ttft_ms: 100, tpot_ms: 0, tokens: 10 }.record()];
    let result = judged("tpot_p95<=1s acceptance_length>=0 success>=1", all_at_once);
    let met: Vec<bool> = result.targets.iter().map(|target| target.met).collect();
    assert_eq!(met, [false, false, true]);
    assert_eq!(result.goodput_per_s, Some(0.0));

    let request = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 100, tpot_ms: 10, tokens: 10 };
    assert!(!judged("failed<=0", vec![cut_off(request.record(), 50)]).met);
}

#[test]
fn a_target_for_one_length_leaves_the_others_alone() {
    let run = planned("--input-tokens 64,8192 --slo in8192:ttft_p95<=50ms");
    let points = sweep(&run, vec![(steady(5), None), (steady(5), None)]).points;
    assert_eq!(points[0].slo, None);
    assert!(!points[1].slo.as_ref().unwrap().met);
    let few_samples = |point: &PointSummary| {
        point.findings.iter().find(|finding| finding.code == "few_samples").unwrap().severity
    };
    assert_eq!(few_samples(&points[0]), Severity::Note);
    assert_eq!(few_samples(&points[1]), Severity::Warning);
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
    assert!(!slo.met);
    assert_eq!(slo.targets[0].counted_as_misses, 18);
}

/// A hundred replies, of which the first `slow` have one gap of a second among their nine.
fn with_slow_gaps(slow: usize) -> Vec<Record> {
    let mut records = steady(100);
    for record in &mut records[..slow] {
        record.chunk_after_us[9] += 900_000;
        record.end_us += 900_000;
    }
    records
}

#[test]
fn itl_is_judged_over_all_gaps_and_goodput_by_each_replys_own() {
    let point = |slow| figures(&planned("--slo itl_p99<=200ms --slo itl_mean<=115ms"), with_slow_gaps(slow));
    for (slow, is_met) in [(5, true), (20, false)] {
        let point = point(slow);
        let slo = point.slo.unwrap();
        let table = point.chunk_gap_ms.unwrap();
        let found: Vec<_> = slo.targets.iter().map(|target| (target.value, target.met)).collect();
        assert_eq!(found, [(Some(table.p99), is_met), (Some(table.mean), is_met)]);
        assert_eq!(slo.goodput_per_s, Some((100 - slow) as f64 / 100.0));
    }
}

#[test]
fn a_failed_request_weighs_as_a_whole_reply_in_an_itl_target() {
    let with_failures = |count: usize| {
        let spoil = |(index, record)| if index < count { failed("http_5xx", record) } else { record };
        judged("itl_p95<=200ms", steady(100).into_iter().enumerate().map(spoil).collect()).met
    };
    assert_eq!([4, 6].map(with_failures), [true, false]);
}

#[test]
fn requests_that_hang_until_the_drain_ends_miss_every_target() {
    let with_cut_offs = |tokens: u64, after_ms: u64| {
        let request = |worker| OkRequest { worker, sent_ms: 0, ttft_ms: 100, tpot_ms: 100, tokens }.record();
        let records = steady(10).into_iter().chain((1..4).map(|worker| cut_off(request(worker), after_ms)));
        let run = planned("--slo success>=99% --slo failed<=0 --slo tpot_p95<=1s --slo ttft_p95<=1m");
        figures(&run, records.collect())
    };
    for tokens in [0, 5] {
        let point = with_cut_offs(tokens, 9000);
        assert_eq!(point.unserved.unwrap().hung, 3);
        assert!(message(&point, "unserved").unwrap().contains("3 requests hung"));
        let targets = point.slo.unwrap().targets;
        assert_eq!(targets[0].value, Some(10.0 / 13.0));
        assert!(targets.iter().all(|target| !target.met && target.counted_as_misses == 3), "{targets:?}");
    }
    let trickling = OkRequest { worker: 1, sent_ms: 0, ttft_ms: 100, tpot_ms: 2000, tokens: 20 }.record();
    let point = figures(&planned(""), steady(10).into_iter().chain([cut_off(trickling, 9000)]).collect());
    assert_eq!(point.unserved.unwrap().hung, 1);
    // These were still streaming, or had only just been sent.
    for point in [with_cut_offs(200, 9000), with_cut_offs(0, 500)] {
        assert_eq!(point.unserved, None);
        assert!(point.slo.unwrap().met);
    }
}
