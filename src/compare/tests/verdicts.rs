//! Which verdict outranks which, what is never a pass, and how a verdict is shown.

use super::synthetic::{DEFAULT_BUILD, NOISELESS_BUILD, SyntheticBuild, observation, on_throughput};
use super::{assert_fits_a_terminal, check_verdict, judged, judged_by};
use crate::compare::gate::{GateRules, GateVerdict, Judgement, Tolerance, VerdictReason};
use crate::compare::run::MeasuredPoint;
use crate::compare::{ComparedRun, findings};
use crate::model::metric::Metric;
use crate::model::plan::Cache;
use crate::model::record::Gpu;
use crate::protocol::Protocol;
use crate::render::OutputFormat;
use crate::render::comparison::gate::render;
use crate::render::comparison::junit::junit;

const QUIET: SyntheticBuild = SyntheticBuild { repeat_noise: |_, _| 0.005, ..DEFAULT_BUILD };
const SLOW: SyntheticBuild = SyntheticBuild { factor: |metric, _| on_throughput(metric, 0.92), ..QUIET };

fn edited(mut run: ComparedRun, edit: impl FnOnce(&mut ComparedRun)) -> ComparedRun {
    edit(&mut run);
    run
}

fn with_each_point(mut run: ComparedRun, edit: impl Fn(&mut MeasuredPoint)) -> ComparedRun {
    for point in &mut run.points {
        edit(point);
    }
    run
}

fn with_metric(run: ComparedRun, metric: Metric, value: f64) -> ComparedRun {
    with_each_point(run, |point| {
        point.observations.insert(metric, observation(value));
    })
}

fn without_metric(run: ComparedRun, metric: Metric) -> ComparedRun {
    with_each_point(run, |point| {
        point.observations.remove(&metric);
    })
}

fn with_log_throughput_shifted(run: ComparedRun, shift: f64) -> ComparedRun {
    with_each_point(run, |point| point.observations.get_mut(&Metric::OutputThroughput).unwrap().log += shift)
}

fn tolerating(text: &str) -> GateRules {
    GateRules {
        tolerances: text.split(',').map(|item| item.parse().unwrap()).collect(),
        ..GateRules::default()
    }
}

#[test]
fn what_is_missing_is_never_a_pass_and_hides_no_failure() {
    let gaps: [fn(ComparedRun) -> ComparedRun; 5] = [
        |run| edited(run, |run| run.points.retain(|point| point.key.load.concurrency != Some(16))),
        |run| with_each_point(run, |point| point.is_complete = point.key.load.concurrency != Some(16)),
        |run| ComparedRun { partial_reason: Some("it was killed".into()), ..run },
        |run| without_metric(run, Metric::TPOT_P50),
        |run| without_metric(run, Metric::TTFT_P95),
    ];
    assert_eq!(judged(QUIET.seeded_run(1), QUIET.seeded_run(2)).verdict, GateVerdict::Pass);
    for with_gap in gaps {
        assert_eq!(
            judged(QUIET.seeded_run(1), with_gap(QUIET.seeded_run(2))).verdict,
            GateVerdict::Undecided
        );
        assert_eq!(
            judged(with_gap(QUIET.seeded_run(1)), QUIET.seeded_run(2)).verdict,
            GateVerdict::Undecided
        );
        assert_eq!(judged(QUIET.seeded_run(1), with_gap(SLOW.seeded_run(2))).verdict, GateVerdict::Fail);
    }

    let mut gap_in_one_repeat = QUIET.seeded_run(2);
    gap_in_one_repeat.points[0].observations.remove(&Metric::TPOT_P50);
    assert_eq!(judged(QUIET.seeded_run(1), gap_in_one_repeat).verdict, GateVerdict::Undecided);

    let [baseline, candidate] = [1, 2].map(|seed| without_metric(QUIET.seeded_run(seed), Metric::TTFT_P95));
    assert_eq!(judged(baseline, candidate).verdict, GateVerdict::Undecided);
}

#[test]
fn acceptance_is_judged_where_the_baseline_has_it() {
    for (metric, value) in [(Metric::AcceptanceLength, 2.5), (Metric::AcceptanceRate, 0.6)] {
        let speculating = |value| with_metric(QUIET.seeded_run(1), metric, value);
        assert_eq!(judged(speculating(value), speculating(value)).verdict, GateVerdict::Pass);
        assert_eq!(judged(speculating(value), speculating(value * 0.9)).verdict, GateVerdict::Fail);
        assert_eq!(judged(speculating(value), QUIET.seeded_run(2)).verdict, GateVerdict::Undecided);
        assert_eq!(judged(QUIET.seeded_run(2), speculating(value)).verdict, GateVerdict::Pass);
    }
    let expecting_acceptance = tolerating("acceptance_length=3%");
    let judgement = judged_by(&expecting_acceptance, vec![QUIET.seeded_run(1)], vec![QUIET.seeded_run(2)]);
    assert_eq!(judgement.verdict, GateVerdict::Undecided);
}

#[test]
fn without_any_noise_the_tolerance_alone_decides() {
    let verdict = |factor| {
        let candidate = SyntheticBuild { factor, ..NOISELESS_BUILD };
        judged(NOISELESS_BUILD.seeded_run(0), candidate.seeded_run(0)).verdict
    };
    assert_eq!(verdict(|metric, _| on_throughput(metric, 0.951)), GateVerdict::Pass);
    assert_eq!(verdict(|metric, _| on_throughput(metric, 0.949)), GateVerdict::Fail);
    assert_eq!(verdict(|metric, _| if metric == Metric::TTFT_P95 { 1.049 } else { 1.0 }), GateVerdict::Pass);
    assert_eq!(verdict(|metric, _| if metric == Metric::TTFT_P95 { 1.051 } else { 1.0 }), GateVerdict::Fail);
}

#[test]
fn a_metrics_own_tolerance_wins() {
    for (tolerances, expected) in [
        ("10%", GateVerdict::Pass),
        ("throughput=10%,2%", GateVerdict::Pass),
        ("ttft_p95=10%", GateVerdict::Fail),
        ("output_tokens_per_s=5%,20%", GateVerdict::Fail),
    ] {
        let judgement =
            judged_by(&tolerating(tolerances), vec![QUIET.seeded_run(1)], vec![SLOW.seeded_run(2)]);
        assert_eq!(judgement.verdict, expected, "{tolerances}");
    }
}

#[test]
fn any_metric_is_judged_once_it_has_a_tolerance() {
    for name in ["itl_p99", "ttft_p99", "e2e_mean", "gpu_memory"] {
        let run = |value| vec![with_metric(QUIET.seeded_run(1), Metric::named(name).unwrap(), value)];
        let verdict = |tolerances: &str| judged_by(&tolerating(tolerances), run(10.0), run(12.0)).verdict;
        assert_eq!(verdict("5%"), GateVerdict::Pass, "{name}");
        assert_eq!(verdict(&format!("{name}=10%")), GateVerdict::Fail, "{name}");
        assert_eq!(verdict(&format!("{name}=25%")), GateVerdict::Pass, "{name}");
    }
    let unmeasured =
        judged_by(&tolerating("gpu_memory=5%"), vec![QUIET.seeded_run(1)], vec![QUIET.seeded_run(2)]);
    assert_eq!(unmeasured.verdict, GateVerdict::Undecided);
}

#[test]
fn no_verdict_names_the_tolerance_that_the_noise_supports_whatever_the_loss() {
    let noisy = SyntheticBuild {
        repeat_noise: |metric, _| if metric == Metric::TTFT_P95 { 0.08 } else { 0.005 },
        ..DEFAULT_BUILD
    };
    let judgement = judged(noisy.seeded_run(1), noisy.seeded_run(2));
    assert_eq!(judgement.verdict, GateVerdict::Undecided);
    let json: serde_json::Value = serde_json::from_str(&render(&judgement, OutputFormat::Json)).unwrap();
    let percent = (100.0 * json["supported_tolerances"]["ttft_p95"].as_f64().unwrap()).round();
    let tolerance = format!("ttft_p95={percent}%");
    let conclusion = json["conclusion"].as_str().unwrap();
    assert!(conclusion.contains("--repeats"), "{conclusion}");
    assert!(conclusion.ends_with(&format!("supports --tolerance {tolerance}.")), "{conclusion}");

    let followed = judged_by(&tolerating(&tolerance), vec![noisy.seeded_run(1)], vec![noisy.seeded_run(2)]);
    assert_eq!(followed.verdict, GateVerdict::Pass);
    let slower =
        SyntheticBuild { factor: |metric, _| if metric == Metric::TTFT_P95 { 1.03 } else { 1.0 }, ..noisy };
    assert_eq!(
        judged(noisy.seeded_run(1), slower.seeded_run(2)).supported_tolerances,
        judgement.supported_tolerances
    );
}

#[test]
fn a_wrong_tolerance_is_refused_with_the_fix() {
    for (text, fix) in [
        ("ttft=5%", "ttft_p95"),
        ("5", "like 5%"),
        ("1", "1%"),
        ("ttft_p95=", "like 5%"),
        ("failed=5%", "--slo 'failed<=0'"),
        ("success=1%", "--slo 'success>=99%'"),
    ] {
        assert!(text.parse::<Tolerance>().unwrap_err().contains(fix), "{text}");
    }
}

#[test]
fn other_work_or_hardware_gets_no_percentage() {
    let edits: [fn(&mut ComparedRun); 7] = [
        |run| run.info.plan.protocol = Protocol::Completions,
        |run| run.info.plan.cache = Cache::Keep,
        |run| {
            run.info.plan.request.fields.insert("reasoning_effort".into(), "high".into());
        },
        |run| run.info.server.gpus.push(Gpu { name: "L4".into(), ..Gpu::default() }),
        |run| {
            run.info.meta.insert("GPU".into(), "L4".into());
        },
        |run| run.info.server.model = "another".into(),
        |run| run.info.server.simulated = true,
    ];
    let allowing = GateRules { allow_different: true, ..GateRules::default() };
    for edit in edits {
        let candidate = edited(SLOW.seeded_run(2), edit);
        let judgement = judged(QUIET.seeded_run(1), candidate.clone());
        assert_eq!(judgement.verdict, GateVerdict::Undecided);
        for judged in &judgement.metrics {
            assert_eq!(judged.reason, VerdictReason::NotComparable);
            assert_eq!(judged.change, None);
        }
        let when_allowed = if candidate.is_simulated() { GateVerdict::Undecided } else { GateVerdict::Fail };
        assert_eq!(judged_by(&allowing, vec![QUIET.seeded_run(1)], vec![candidate]).verdict, when_allowed);
    }
    let new_build = edited(QUIET.seeded_run(2), |run| run.info.server.version = Some("2".into()));
    assert_eq!(judged(QUIET.seeded_run(1), new_build).verdict, GateVerdict::Pass);
}

#[test]
fn new_failures_are_never_a_pass_and_outrank_other_work() {
    let with_harmony_errors = |count| edited(QUIET.seeded_run(2), |run| run.points[0].harmony = Some(count));
    let with_nine_suspects = |run| edited(run, |run| run.points[0].suspect = Some(9));

    let one_error = judged(QUIET.seeded_run(1), with_harmony_errors(1));
    assert_eq!(check_verdict(&one_error, "harmony"), GateVerdict::Undecided);
    let nine_suspects = judged(QUIET.seeded_run(1), with_nine_suspects(QUIET.seeded_run(2)));
    assert_eq!(check_verdict(&nine_suspects, "suspects"), GateVerdict::Fail);

    let with_both = with_nine_suspects(with_harmony_errors(9));
    assert_eq!(judged(with_both.clone(), with_both).verdict, GateVerdict::Pass);
    let other_model = edited(with_harmony_errors(9), |run| run.info.server.model = "another".into());
    assert_eq!(judged(QUIET.seeded_run(1), other_model).verdict, GateVerdict::Fail);
}

#[test]
fn failures_at_one_point_do_not_hide_among_the_others() {
    let is_first = |point: &MeasuredPoint| point.key.load.concurrency == Some(1);
    let baseline = with_each_point(QUIET.seeded_run(1), |point| {
        point.failed = Some(if is_first(point) { 0 } else { 20 });
    });
    let candidate = with_each_point(QUIET.seeded_run(1), |point| {
        point.failed = Some(if is_first(point) { 6 } else { 18 });
    });
    assert_eq!(judged(baseline, candidate).verdict, GateVerdict::Fail);
}

#[test]
fn a_loss_at_the_tolerance_is_not_promised_a_verdict() {
    let at_tolerance = SyntheticBuild { factor: |metric, _| on_throughput(metric, 0.95), ..NOISELESS_BUILD };
    let just_within = with_log_throughput_shifted(at_tolerance.seeded_run(2), 1e-6);
    let judgement = judged(NOISELESS_BUILD.seeded_run(1), just_within);
    assert_eq!(judgement.verdict, GateVerdict::Undecided);
    assert_eq!(judgement.sample_size.unwrap().count, None);
}

/// A judgement with metrics of each verdict, and `text` as the candidate's path, version and warning.
fn mixed_judgement(text: &str) -> Judgement {
    let baseline = SyntheticBuild {
        repeat_noise: |metric, _| if metric == Metric::TTFT_P95 { 0.08 } else { 0.01 },
        ..DEFAULT_BUILD
    };
    let slower_at_the_top = SyntheticBuild {
        factor: |metric, concurrency| on_throughput(metric, if concurrency == 64 { 0.8 } else { 1.0 }),
        ..baseline
    };
    let mut candidate = slower_at_the_top.seeded_run(2);
    candidate.path = text.into();
    candidate.info.server.version = Some(text.into());
    candidate.findings.push(findings::warning("client_lag", text, "Use more cores."));
    judged(baseline.seeded_run(1), candidate)
}

#[test]
fn each_format() {
    let judgement = mixed_judgement("tonight");
    let table = render(&judgement, OutputFormat::Table);
    assert_fits_a_terminal(&table);
    insta::assert_snapshot!("gate_table", table);
    insta::assert_snapshot!("gate_markdown", render(&judgement, OutputFormat::Markdown));
}

#[test]
fn each_format_escapes_text() {
    let text = "=1+1 <b>|[a](b)\u{1b}[2J\n\u{ffff}]]>";
    let mut judgement = mixed_judgement(text);
    judgement.checks[0].message = text.into();
    let [table, markdown, json, csv] =
        [OutputFormat::Table, OutputFormat::Markdown, OutputFormat::Json, OutputFormat::Csv]
            .map(|format| render(&judgement, format));
    let xml = junit(&judgement);
    for output in [&table, &markdown, &json, &csv, &xml] {
        assert!(!output.contains('\u{1b}'), "{output:?}");
    }
    assert!(markdown.contains(r"\<b\>\|\[a\](b)"));
    assert!(!markdown.contains("<b>"));
    assert!(csv.contains("'=1+1"));
    assert!(xml.contains("&lt;b&gt;"));
    assert!(!xml.contains("<b>"));
    assert!(!xml.contains('\u{ffff}'));
}

/// `spoil` is applied to one of seven baselines, and to a candidate that must then get `expected`.
fn assert_outlier_is_left_out(spoil: fn(ComparedRun) -> ComparedRun, expected: GateVerdict) {
    let mut baselines: Vec<ComparedRun> = (0..6).map(|seed| DEFAULT_BUILD.seeded_run(seed)).collect();
    baselines.insert(2, ComparedRun { path: "odd.tar.gz".into(), ..spoil(DEFAULT_BUILD.seeded_run(6)) });

    let spoiled =
        judged_by(&GateRules::default(), baselines.clone(), vec![spoil(DEFAULT_BUILD.seeded_run(7))]);
    assert_eq!(spoiled.verdict, expected);
    assert_eq!(spoiled.baselines.len(), 6);
    assert!(render(&spoiled, OutputFormat::Json).contains("Left out: odd.tar.gz (it"));

    let healthy = judged_by(&GateRules::default(), baselines, vec![DEFAULT_BUILD.seeded_run(7)]);
    assert_eq!(healthy.verdict, GateVerdict::Pass);
}

#[test]
fn a_slow_baseline_is_named_and_hides_no_loss() {
    assert_outlier_is_left_out(|run| with_log_throughput_shifted(run, -0.3), GateVerdict::Fail);
}

#[test]
fn a_failing_baseline_is_named_and_hides_no_failures() {
    assert_outlier_is_left_out(
        |run| with_each_point(run, |point| point.failed = Some(15)),
        GateVerdict::Fail,
    );
}

#[test]
fn a_baseline_with_short_replies_is_named_and_hides_no_change_of_length() {
    assert_outlier_is_left_out(
        |run| with_each_point(run, |point| point.tokens.output /= 10.0),
        GateVerdict::Undecided,
    );
}
