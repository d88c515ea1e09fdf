//! `compare` on the result files of `vllm bench serve`.

use serde_json::{Value, json};

use crate::compare::changes::{ComparisonReport, compare};
use crate::compare::metric_change::{ChangeOutcome, MetricChange};
use crate::compare::sides::{PathRuns, sides};
use crate::compare::{NoiseSource, vllm};
use crate::model::metric::Metric;

const DETAILED: &str = include_str!("../../../tests/captures/vllm-bench-serve/detailed.json");
const PLAIN: &str = include_str!("../../../tests/captures/vllm-bench-serve/plain.json");

fn compare_files(texts: [&str; 2]) -> ComparisonReport {
    let file = |text| PathRuns { name: "f".into(), is_folder: false, runs: vllm::read("f", text).unwrap() };
    compare(&sides(texts.map(file).into(), &[], &mut |_| {}).unwrap(), false)
}

fn changes_between(texts: [&str; 2]) -> Vec<MetricChange> {
    compare_files(texts).comparisons.remove(0).changes
}

fn change_of(changes: &[MetricChange], metric: Metric) -> &MetricChange {
    changes.iter().find(|change| change.metric == metric).unwrap()
}

/// The result with the keys of `edits` replaced, as one line.
fn edited(text: &str, edits: Value) -> String {
    let mut result: Value = serde_json::from_str(text).unwrap();
    result.as_object_mut().unwrap().extend(edits.as_object().unwrap().clone());
    result.to_string() + "\n"
}

#[test]
fn a_detailed_file_gives_vllms_own_metrics_and_their_noise() {
    let stated: Value = serde_json::from_str(DETAILED).unwrap();
    let without_medians = edited(DETAILED, json!({"median_ttft_ms": null, "median_tpot_ms": null}));
    let changes = changes_between([DETAILED, &without_medians]);
    for (metric, key) in [(Metric::TTFT_P50, "median_ttft_ms"), (Metric::TPOT_P50, "median_tpot_ms")] {
        let change = change_of(&changes, metric);
        assert!((change.second.unwrap() / stated[key].as_f64().unwrap() - 1.0).abs() < 1e-4, "{key}");
        assert_eq!(change.noise_from, Some(NoiseSource::WithinRun));
    }
    assert!(changes.iter().any(|change| change.metric == Metric::TTFT_P95));
}

#[test]
fn itl_is_read_as_stated_or_from_the_requests() {
    let stated: Value = serde_json::from_str(DETAILED).unwrap();
    let changes = changes_between([DETAILED, &edited(DETAILED, json!({"median_itl_ms": null}))]);
    assert_eq!(
        change_of(&changes, Metric::ITL_P99).second,
        stated["p99_itl_ms"].as_f64().map(|ms| ms.ln().exp())
    );
    let median = change_of(&changes, Metric::ITL_P50);
    assert!(median.change.unwrap().abs() < 0.02, "{median:?}");
    assert_eq!(median.noise_from, Some(NoiseSource::WithinRun));
}

#[test]
fn a_plain_file_shows_no_noise_and_its_zeros_are_no_measurements() {
    let other = edited(PLAIN, json!({"median_tpot_ms": 0.0, "output_throughput": 5.0}));
    let changes = changes_between([PLAIN, &other]);
    assert_eq!(change_of(&changes, Metric::OutputThroughput).outcome, ChangeOutcome::NoiseUnknown);
    assert_eq!(change_of(&changes, Metric::TTFT_P99).outcome, ChangeOutcome::NoiseUnknown);
    assert_eq!(change_of(&changes, Metric::TPOT_P50).outcome, ChangeOutcome::NotMeasured);
}

#[test]
fn appended_results_are_runs_and_pair_by_their_lengths() {
    let file = |throughput: f64| {
        let results = [
            json!({"output_throughput": throughput, "total_input_tokens": 256}),
            json!({"output_throughput": throughput / 4.0, "total_input_tokens": 8192}),
            json!({"output_throughput": throughput + 0.1, "total_input_tokens": 260}),
            json!({"output_throughput": throughput / 4.0, "total_input_tokens": 8200}),
        ];
        results.map(|edits| edited(PLAIN, edits)).concat()
    };
    let mut changes = changes_between([&file(10.0), &file(20.0)]);
    changes.retain(|change| change.metric == Metric::OutputThroughput);
    let found: Vec<_> =
        changes.iter().map(|change| (change.key.workload.input_tokens, change.outcome)).collect();
    assert_eq!(found, [(Some(32), ChangeOutcome::Better), (Some(1024), ChangeOutcome::Better)]);

    let longer = compare_files([PLAIN, &edited(PLAIN, json!({"total_output_tokens": 8192}))]);
    assert!(longer.comparisons[0].not_comparable[0].contains("8 tokens against 1024"));
    assert!(!longer.is_complete());
}

#[test]
fn other_files_are_refused_with_the_reason() {
    let ramp = edited(PLAIN, json!({"ramp_up_strategy": "linear"}));
    for (text, reason) in [
        ("", "holds no result"),
        (&PLAIN[..100], "not valid JSON"),
        ("{\"a\": 1}", "no `completed`"),
        ("{\"format_version\": 1}", "name the run's archive"),
        (&ramp, "rising load"),
    ] {
        assert!(vllm::read("f", text).unwrap_err().contains(reason), "{reason}");
    }
}

#[test]
fn an_open_loop_without_start_times_may_have_had_a_longer_schedule_by_chance() {
    let with_duration = |duration: f64| {
        let edits = json!({
            "request_rate": 5.0, "max_concurrency": null, "start_times": null, "completed": 50, "duration": duration,
            "output_throughput": 150.0 / duration, "total_input_tokens": 500, "total_output_tokens": 150,
            "ttfts": vec![0.02; 50], "itls": vec![[0.01; 2]; 50], "output_lens": vec![3; 50], "errors": vec![""; 50],
        });
        edited(DETAILED, edits)
    };
    let changes = changes_between([&with_duration(11.0), &with_duration(9.0)]);
    assert_eq!(change_of(&changes, Metric::OutputThroughput).outcome, ChangeOutcome::Inconclusive);
}
