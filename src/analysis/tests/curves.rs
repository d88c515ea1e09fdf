//! Runs that are joined by their label, and what is exported of one.

use crate::render::vllm;
use crate::testing::*;

/// Workers that each get a token every `tpot` milliseconds.
fn run_at(concurrency: u32, tpot: u64, change: impl FnOnce(&mut RunInfo)) -> Analysis {
    let mut run = planned(&format!("--concurrency {concurrency}"));
    change(&mut run);
    analysed(
        &run,
        vec![(
            ClosedLoop {
                workers: concurrency,
                each: 30,
                stagger_ms: 70,
                ttft_ms: 50,
                tpot_ms: tpot,
                tokens: 20,
            }
            .records(),
            None,
        )],
        Vec::new(),
        Vec::new(),
    )
}

fn warnings(summary: &Summary) -> Vec<&str> {
    let warnings = summary.findings.iter().filter(|finding| finding.severity == analysis::Severity::Warning);
    warnings.map(|finding| finding.code.as_str()).collect()
}

#[test]
fn a_curve_of_several_runs_has_the_sweeps_findings() {
    let curves = analysis::curves(vec![
        run_at(2, 10, |_| {}),
        run_at(4, 40, |_| {}),
        run_at(4, 10, |run| run.label = "b".into()),
    ]);
    assert_eq!((warnings(&curves[0].joined), warnings(&curves[1].joined)), (vec!["throughput_drop"], vec![]));
    assert!(curves[0].runs.iter().all(|run| warnings(run).is_empty()));
}

#[test]
fn a_point_that_two_runs_have_becomes_a_repeat_and_is_not_averaged() {
    let joined = analysis::curves(vec![run_at(2, 10, |_| {}), run_at(2, 12, |_| {})]).remove(0).joined;
    let points: Vec<_> = joined.points.iter().map(|point| (point.id.as_str(), medians(point)[2])).collect();
    assert_eq!(points, [("out256-c2-r1", Some(10.0)), ("out256-c2-r2", Some(12.0))]);
}

#[test]
fn unlike_runs_under_one_label_say_so() {
    let with = |change: fn(&mut RunInfo)| {
        analysis::curves(vec![run_at(2, 10, |_| {}), run_at(4, 10, change)]).remove(0).joined
    };
    let other_engine = with(|run| run.server.engine = "sglang".into());
    assert!(
        warnings(&other_engine) == ["mixed_setup"]
            && other_engine.findings[0].message.contains("against sglang")
    );
    assert!(warnings(&with(|run| run.server.slots = Some(4))).is_empty());
}

#[test]
fn a_drop_within_the_noise_of_a_few_requests_is_no_finding() {
    let uneven = |workers: u32, tpots: [u64; 4]| {
        let sent = |index: usize| tpots[..index].iter().map(|tpot| 50 + 19 * tpot).sum();
        (0..workers)
            .flat_map(|worker| {
                (0..4).map(move |index| {
                    OkRequest { worker, sent_ms: sent(index), ttft_ms: 50, tpot_ms: tpots[index], tokens: 20 }
                        .record()
                })
            })
            .collect()
    };
    let drops = |tpots| {
        warnings(&sweep(
            &planned("--concurrency 2,4"),
            vec![(uneven(2, [10; 4]), None), (uneven(4, tpots), None)],
        ))
        .contains(&"throughput_drop")
    };
    assert!(drops([28; 4]) && !drops([14, 42, 14, 42]));
}

#[test]
fn vllms_peaks_are_those_of_whole_seconds() {
    // Chunks at 0.5, 0.9, 1.3 and 1.7 s; at 1.9, 1.95, 2.0 and 2.05 s; and of a failure, which do not count.
    let records = vec![
        OkRequest { worker: 0, sent_ms: 0, ttft_ms: 500, tpot_ms: 400, tokens: 4 }.record(),
        OkRequest { worker: 0, sent_ms: 1800, ttft_ms: 100, tpot_ms: 50, tokens: 4 }.record(),
        failed("reset", OkRequest { worker: 1, sent_ms: 0, ttft_ms: 10, tpot_ms: 1, tokens: 99 }.record()),
    ];
    let (summary, mut extras) = (sweep(&planned(""), vec![(records.clone(), None)]), vllm::Extras::default());
    records.iter().for_each(|record| extras.find_start(record));
    records.iter().for_each(|record| extras.add(record));
    let line: Value = serde_json::from_str(&vllm::line(&summary, &summary.points[0], &extras, &[])).unwrap();
    let found = json!([line["max_output_tokens_per_s"], line["max_concurrent_requests"], line["latencies"]]);
    assert_eq!(found, json!([4.0, 2, [1.7, 0.25, null]]));
}
