//! What outranks what, what is never a pass, and how a verdict is shown.

use super::made_up::{Build, USUAL, reading, throughput};
use super::*;
use crate::analysis::{Finding, Severity};
use crate::compare::Figure;
use crate::compare::gate::{Reason, Tolerance};
use crate::model::record::Gpu;
use crate::render::comparison::junit::junit;

const QUIET: Build = Build { noise: |_, _| 0.005, ..USUAL };
const SLOW: Build = Build { factor: |figure, _| throughput(figure, 0.92), ..QUIET };

fn changed(mut run: Run, change: impl FnOnce(&mut Run)) -> Run {
    change(&mut run);
    run
}

fn with(figure: Figure, value: f64, run: Run) -> Run {
    changed(run, |run| {
        run.points.iter_mut().for_each(|point| _ = point.readings.insert(figure, reading(value)))
    })
}

fn without(figure: Figure, run: Run) -> Run {
    changed(run, |run| run.points.iter_mut().for_each(|point| _ = point.readings.remove(&figure)))
}

fn tolerating(text: &str) -> Rules {
    Rules { tolerances: text.split(',').map(|one| one.parse().unwrap()).collect(), ..Rules::default() }
}

#[test]
fn what_is_missing_is_never_a_pass_and_hides_no_failure() {
    let gaps: [fn(&mut Run); 5] = [
        |run| run.points.retain(|point| point.key.load.concurrency != Some(16)),
        |run| {
            run.points.iter_mut().for_each(|point| point.is_complete = point.key.load.concurrency != Some(16))
        },
        |run| run.partial = Some("it was killed".into()),
        |run| run.points.iter_mut().for_each(|point| _ = point.readings.remove(&Figure::TpotP50)),
        |run| run.points.iter_mut().for_each(|point| _ = point.readings.remove(&Figure::TtftP95)),
    ];
    assert_eq!(judged(QUIET.once(1), QUIET.once(2)).verdict, Verdict::Pass);
    for gap in gaps {
        assert_eq!(judged(QUIET.once(1), changed(QUIET.once(2), gap)).verdict, Verdict::Undecided);
        assert_eq!(judged(changed(QUIET.once(1), gap), QUIET.once(2)).verdict, Verdict::Undecided);
        assert_eq!(judged(QUIET.once(1), changed(SLOW.once(2), gap)).verdict, Verdict::Fail);
    }
    let one_repeat = changed(QUIET.once(2), |run| _ = run.points[0].readings.remove(&Figure::TpotP50));
    assert_eq!(judged(QUIET.once(1), one_repeat).verdict, Verdict::Undecided);
    let [a, b] = [1, 2].map(|seed| without(Figure::TtftP95, QUIET.once(seed)));
    assert_eq!(judged(a, b).verdict, Verdict::Undecided);
}

#[test]
fn acceptance_is_judged_where_the_baseline_has_it() {
    for (figure, usual) in [(Figure::AcceptanceLength, 2.5), (Figure::AcceptanceRate, 0.6)] {
        let speculating = |value| with(figure, value, QUIET.once(1));
        assert_eq!(judged(speculating(usual), speculating(usual)).verdict, Verdict::Pass);
        assert_eq!(judged(speculating(usual), speculating(usual * 0.9)).verdict, Verdict::Fail);
        assert_eq!(judged(speculating(usual), QUIET.once(2)).verdict, Verdict::Undecided);
        assert_eq!(judged(QUIET.once(2), speculating(usual)).verdict, Verdict::Pass);
    }
    let expected = judged_by(&tolerating("acceptance_length=3%"), vec![QUIET.once(1)], vec![QUIET.once(2)]);
    assert_eq!(expected.verdict, Verdict::Undecided);
}

#[test]
fn without_any_noise_the_tolerance_alone_decides() {
    let exact = |factor| Build { factor, noise: |_, _| 0.0, ..USUAL }.once(0);
    let verdict = |factor| judged(exact(|_, _| 1.0), exact(factor)).verdict;
    assert_eq!(verdict(|figure, _| throughput(figure, 0.951)), Verdict::Pass);
    assert_eq!(verdict(|figure, _| throughput(figure, 0.949)), Verdict::Fail);
    assert_eq!(verdict(|figure, _| if figure == Figure::TtftP95 { 1.049 } else { 1.0 }), Verdict::Pass);
    assert_eq!(verdict(|figure, _| if figure == Figure::TtftP95 { 1.051 } else { 1.0 }), Verdict::Fail);
}

#[test]
fn a_figures_own_tolerance_wins() {
    let verdict = |text| judged_by(&tolerating(text), vec![QUIET.once(1)], vec![SLOW.once(2)]).verdict;
    assert_eq!(["10%", "throughput=10%,2%"].map(verdict), [Verdict::Pass; 2]);
    assert_eq!(["ttft_p95=10%", "output_tokens_per_s=5%,20%"].map(verdict), [Verdict::Fail; 2]);
    for (text, fix) in [("ttft_p99=5%", "ttft_p95"), ("5", "like 5%"), ("1", "1%"), ("ttft_p95=", "like 5%")]
    {
        assert!(text.parse::<Tolerance>().unwrap_err().contains(fix), "{text}");
    }
}

#[test]
fn other_work_or_hardware_gets_no_percentage() {
    let others: [fn(&mut Run); 7] = [
        |run| run.info.plan.protocol = Protocol::Completions,
        |run| run.info.plan.cache = crate::model::plan::Cache::Keep,
        |run| _ = run.info.plan.request.fields.insert("reasoning_effort".into(), "high".into()),
        |run| run.info.server.gpus.push(Gpu { name: "L4".into(), ..Gpu::default() }),
        |run| _ = run.info.meta.insert("GPU".into(), "L4".into()),
        |run| run.info.server.model = "another".into(),
        |run| run.info.server.simulated = true,
    ];
    let anyway = Rules { allow_different: true, ..Rules::default() };
    for other in others {
        let candidate = changed(SLOW.once(2), other);
        let judgement = judged(QUIET.once(1), candidate.clone());
        assert_eq!(judgement.verdict, Verdict::Undecided);
        assert!(
            judgement.figures.iter().all(|one| one.reason == Reason::NotComparable && one.change.is_none())
        );
        let allowed = if candidate.info.server.simulated { Verdict::Undecided } else { Verdict::Fail };
        assert_eq!(judged_by(&anyway, vec![QUIET.once(1)], vec![candidate]).verdict, allowed);
    }
    let new_build = changed(QUIET.once(2), |run| run.info.server.version = Some("2".into()));
    assert_eq!(judged(QUIET.once(1), new_build).verdict, Verdict::Pass);
}

#[test]
fn new_faults_are_never_a_pass_and_outrank_other_work() {
    let with_faults = |harmony, suspect| {
        changed(QUIET.once(2), |run| {
            (run.points[0].harmony, run.points[0].suspect) = (Some(harmony), Some(suspect))
        })
    };
    assert_eq!(check(&judged(QUIET.once(1), with_faults(1, 0)), "harmony"), Verdict::Undecided);
    assert_eq!(check(&judged(QUIET.once(1), with_faults(0, 9)), "suspects"), Verdict::Fail);
    assert_eq!(judged(with_faults(9, 9), with_faults(9, 9)).verdict, Verdict::Pass);
    let elsewhere = changed(with_faults(9, 0), |run| run.info.server.model = "another".into());
    assert_eq!(judged(QUIET.once(1), elsewhere).verdict, Verdict::Fail);
}

#[test]
fn failures_at_one_point_do_not_hide_among_the_others() {
    let failing = |at_first: u64, at_others: u64| {
        let count = |users| Some(if users == Some(1) { at_first } else { at_others });
        changed(QUIET.once(1), |run| {
            run.points.iter_mut().for_each(|one| one.failed = count(one.key.load.concurrency))
        })
    };
    assert_eq!(judged(failing(0, 20), failing(6, 18)).verdict, Verdict::Fail);
}

#[test]
fn a_loss_at_the_tolerance_is_not_promised_a_verdict() {
    let edge = Build { factor: |figure, _| throughput(figure, 0.95), noise: |_, _| 0.0, ..USUAL };
    let judgement = judged(
        Build { noise: |_, _| 0.0, ..USUAL }.once(1),
        changed(edge.once(2), |run| {
            run.points
                .iter_mut()
                .for_each(|one| one.readings.get_mut(&Figure::Throughput).unwrap().log += 1e-6)
        }),
    );
    assert_eq!((judgement.verdict, judgement.settle.unwrap().count), (Verdict::Undecided, None));
}

fn shown(text: &str) -> Judgement {
    let mixed = Build {
        factor: |figure, users| throughput(figure, if users == 64 { 0.8 } else { 1.0 }),
        noise: |figure, _| if figure == Figure::TtftP95 { 0.08 } else { 0.01 },
        ..USUAL
    };
    let candidate = changed(mixed.once(2), |run| {
        (run.path, run.info.server.version) = (text.into(), Some(text.into()));
        let (code, message, advice) = ("client_lag".into(), text.into(), "Use more cores.".into());
        run.findings.push(Finding { code, severity: Severity::Warning, message, advice, points: Vec::new() });
    });
    judged(Build { factor: USUAL.factor, ..mixed }.once(1), candidate)
}

#[test]
fn each_format() {
    let judgement = shown("tonight");
    let table = render(&judgement, Format::Table);
    assert!(table.lines().all(|line| line.chars().count() <= 80));
    insta::assert_snapshot!("gate_table", table);
    insta::assert_snapshot!("gate_markdown", render(&judgement, Format::Markdown));
}

#[test]
fn text_stays_text() {
    let text = "=1+1 <b>|[a](b)\u{1b}[2J\n\u{ffff}]]>";
    let mut judgement = shown(text);
    judgement.checks[0].message = text.into();
    let [table, markdown, json, csv] =
        [Format::Table, Format::Markdown, Format::Json, Format::Csv].map(|format| render(&judgement, format));
    let xml = junit(&judgement);
    assert!([&table, &markdown, &json, &csv, &xml].iter().all(|output| !output.contains('\u{1b}')));
    assert!(markdown.contains(r"\<b\>\|\[a\](b)") && !markdown.contains("<b>"));
    assert!(csv.contains("'=1+1"));
    assert!(xml.contains("&lt;b&gt;") && !xml.contains("<b>") && !xml.contains('\u{ffff}'));
}

#[test]
fn one_odd_night_among_the_baselines_is_named_and_hides_no_loss() {
    let slow = |mut run: Run| {
        let readings = run.points.iter_mut().filter_map(|point| point.readings.get_mut(&Figure::Throughput));
        readings.for_each(|reading| reading.log -= 0.3);
        run
    };
    let failing = |mut run: Run| {
        run.points.iter_mut().for_each(|point| point.failed = Some(15));
        run
    };
    let curt = |mut run: Run| {
        run.points.iter_mut().for_each(|point| point.delivered.output /= 10.0);
        run
    };
    let spoilers: [(&dyn Fn(Run) -> Run, _); 3] =
        [(&slow, Verdict::Fail), (&failing, Verdict::Fail), (&curt, Verdict::Undecided)];
    for (spoil, verdict) in spoilers {
        let mut nights: Vec<Run> = (0..6).map(|seed| USUAL.once(seed)).collect();
        nights.insert(2, Run { path: "odd.tar.gz".into(), ..spoil(USUAL.once(6)) });
        let judgement = judged_by(&Rules::default(), nights.clone(), vec![spoil(USUAL.once(7))]);
        assert_eq!((judgement.verdict, judgement.baselines.len()), (verdict, 6));
        assert!(render(&judgement, Format::Json).contains("Left out: odd.tar.gz (it"));
        assert_eq!(judged_by(&Rules::default(), nights, vec![USUAL.once(7)]).verdict, Verdict::Pass);
    }
}
