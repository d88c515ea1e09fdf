//! Who wins, on made-up launches.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::synthetic::{empty_point, run_with};
use crate::analysis::SloResult;
use crate::compare::metric_change::ChangeOutcome;
use crate::compare::observations::LogObservation;
use crate::compare::ranking::{self, Configuration, Ranking, Tie};
use crate::compare::run::MeasuredPoint;
use crate::compare::variance::Variance;
use crate::model::metric::Metric;
use crate::model::record::{FailedLaunch, LaunchStatus};
use crate::model::settings::Settings;
use crate::render::ComparisonFormat;
use crate::render::comparison::ranking::render_matrix;
use crate::testing::planned;

const LOADS: [u32; 2] = [1, 8];
const NOISE: [f64; 3] = [0.99, 1.0, 1.0 / 0.99];

fn set(point: &mut MeasuredPoint, metric: Metric, value: f64) {
    let observation = LogObservation {
        log: value.ln(),
        within_variance: Variance::UNKNOWN,
        is_autocorrelated: false,
        schedule: None,
    };
    point.observations.insert(metric, observation);
}

/// Named like `slots=1 draft=off`, with three launches of these throughputs at the two loads.
fn configuration(name: &str, throughputs: [f64; 2]) -> Configuration {
    let launch = |noise: f64| {
        let point = |(load, throughput): (u32, f64)| {
            let mut point = empty_point(load);
            set(&mut point, Metric::OutputThroughput, throughput * noise);
            set(&mut point, Metric::TPOT_P50, 1e3 * f64::from(load) / throughput);
            point
        };
        run_with(LOADS.into_iter().zip(throughputs).map(point).collect())
    };
    let values = name
        .split(' ')
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, label)| (name.into(), label.into()));
    Configuration {
        name: name.into(),
        values: values.collect(),
        runs: NOISE.map(launch).into(),
        ..Configuration::default()
    }
}

fn edited(mut configuration: Configuration, load: u32, edit: impl Fn(&mut MeasuredPoint)) -> Configuration {
    let points = configuration.runs.iter_mut().flat_map(|run| &mut run.points);
    points.filter(|point| point.key.load.concurrency == Some(load)).for_each(edit);
    configuration
}

/// `met_at_8` has the verdict of each launch at the higher load.
fn with_slo(mut configuration: Configuration, met_at_8: [bool; 3]) -> Configuration {
    for (run, met) in configuration.runs.iter_mut().zip(met_at_8) {
        run.info.plan.slos = vec!["ttft_p95<=2s".parse().unwrap()];
        for (point, met) in run.points.iter_mut().zip([true, met]) {
            point.slo = Some(SloResult { met, queue_grew: false, goodput_per_s: None, targets: Vec::new() });
        }
    }
    configuration
}

fn rank(configurations: &[Configuration]) -> Ranking {
    ranking::of_matrix(configurations, Metric::OutputThroughput)
}

fn text(ranking: &Ranking) -> String {
    render_matrix(ranking, &Settings::new(), ComparisonFormat::Markdown, &Default::default())
        .replace('\\', "")
}

#[test]
fn the_interval_is_students_with_the_pooled_variance_shared_among_all_cells() {
    let ranking = rank(&[configuration("a", [100.0, 500.0]), configuration("b", [100.0, 600.0])]);
    assert_eq!(ranking.first.best, ["b"]);
    let [low, high] = ranking.first.configurations[1].interval.unwrap();
    // Four cells, so 0.625% in each tail; from a table, t is then 4.3147 at 4 degrees of freedom.
    let margin = 4.3147 * -(0.99_f64.ln()) / 3.0_f64.sqrt();
    assert!(
        (high / 600.0 - margin.exp()).abs() < 1e-5 && (low * high - 360_000.0).abs() < 1e-3,
        "{low} {high}"
    );
}

#[test]
fn a_small_lead_or_a_single_launch_is_no_win() {
    assert_eq!(
        rank(&[configuration("a", [100.0, 500.0]), configuration("b", [100.0, 505.0])]).first.best,
        ["b", "a"]
    );
    let mut once = [configuration("a", [100.0, 500.0]), configuration("b", [100.0, 900.0])];
    once.iter_mut().for_each(|one| one.runs.truncate(1));
    let ranking = rank(&once);
    assert_eq!((ranking.first.best.len(), ranking.first.configurations[1].interval), (2, None));
}

#[test]
fn a_steady_drift_widens_the_values_intervals_and_not_their_difference() {
    let mut both = [configuration("a", [100.0, 500.0]), configuration("b", [100.0, 500.0])];
    for (one, (speed, places)) in both.iter_mut().zip([(500.0, [0, 3, 4]), (510.0, [1, 2, 5])]) {
        for (run, place) in one.runs.iter_mut().zip(places) {
            run.info.started = place.to_string();
            set(&mut run.points[1], Metric::OutputThroughput, speed * 0.98_f64.powi(place));
        }
    }
    let ranking = rank(&both);
    assert_eq!(ranking.first.best, ["b"]);
    let [low, high] = ranking.first.configurations[0].against_best.unwrap().interval.unwrap();
    assert!((low..high).contains(&(500.0 / 510.0 - 1.0)), "{low} {high}");
    assert!(ranking.first.configurations[1].interval.unwrap()[0] < 450.0);
}

#[test]
fn a_load_counts_if_it_always_met_the_slos_and_is_not_ruled_out_if_it_sometimes_did() {
    let against = |met_at_8| {
        rank(&[
            with_slo(configuration("a", [100.0, 900.0]), met_at_8),
            with_slo(configuration("b", [100.0, 500.0]), [true; 3]),
        ])
        .first
    };
    assert_eq!(against([true; 3]).best, ["a"]);
    assert_eq!(against([true, false, true]).best, ["b", "a"]);
    let missed = against([false; 3]);
    assert_eq!(missed.best, ["b"]);
    assert_eq!(missed.configurations[0].best_load.unwrap().load.concurrency, Some(1));
}

#[test]
fn the_lowest_latency_wins_when_that_is_the_objective() {
    let both = [configuration("a", [100.0, 700.0]), configuration("b", [150.0, 500.0])];
    assert_eq!(ranking::of_matrix(&both, Metric::TPOT_P50).first.best, ["b"]);
}

#[test]
fn failures_rule_out_their_load_and_corrupt_replies_the_whole_configuration() {
    let spoiled = |edit: fn(&mut MeasuredPoint)| {
        rank(&[
            edited(configuration("fast", [200.0, 900.0]), 8, edit),
            configuration("sound", [100.0, 500.0]),
        ])
    };
    let failing = spoiled(|point| point.failed = Some(10));
    assert_eq!(
        (&failing.first.best[..], &failing.first.best_by_load[0].best[..]),
        (&["sound".to_owned()][..], &["fast".to_owned()][..])
    );
    assert!(text(&failing).contains("fast has 30 failures in 330 requests"));
    for corrupt in [spoiled(|point| point.suspect = Some(10)), spoiled(|point| point.harmony = Some(10))] {
        assert_eq!(corrupt.first.best, ["sound"]);
        assert_eq!(corrupt.first.best_by_load[0].best, ["sound"]);
        assert!(text(&corrupt).contains("fast has a better result, but is not ranked: fast has 30"));
    }
    let too_few_to_tell = spoiled(|point| point.suspect = Some(2));
    assert_eq!(too_few_to_tell.first.best, ["fast", "sound"]);
    assert!(text(&too_few_to_tell).contains("fast had 6 suspects"));
    let too_few_to_matter = spoiled(|point| (point.ok, point.failed) = (200, Some(1)));
    assert_eq!(too_few_to_matter.first.best, ["fast"]);
    assert!(
        text(&too_few_to_matter).contains("Among its 903 requests at all loads, fast had 3 failed requests.")
    );
}

#[test]
fn one_that_died_cannot_win_and_one_that_was_not_tried_has_not_lost() {
    let failure = FailedLaunch {
        status: LaunchStatus::Died,
        concurrency: None,
        message: "it crashed".into(),
        log: Vec::new(),
        archive: None,
    };
    let died = Configuration { failures: vec![failure], ..configuration("died", [200.0, 900.0]) };
    let untried = edited(configuration("untried", [90.0, 0.0]), 8, |point| point.is_complete = false);
    let ranking = rank(&[died, configuration("sound", [100.0, 500.0]), untried]);
    assert_eq!(ranking.first.best, ["sound", "untried"]);
    assert!(text(&ranking).contains("not ruled out: untried"));
}

#[test]
fn variables_and_speculation_are_judged_between_like_configurations() {
    let drafting = |name, throughputs| {
        let accept = |point: &mut MeasuredPoint| {
            set(point, Metric::AcceptanceLength, 2.1);
            point.acceptance_by_position = vec![0.7, 0.4];
        };
        edited(edited(configuration(name, throughputs), 1, accept), 8, accept)
    };
    let ranking = rank(&[
        configuration("draft=off slots=1", [100.0, 100.0]),
        configuration("draft=off slots=8", [100.0, 500.0]),
        drafting("draft=on slots=1", [160.0, 160.0]),
        drafting("draft=on slots=8", [160.0, 400.0]),
    ]);
    let slots = &ranking.first.variables[1];
    assert!((slots.mean.unwrap().change - ((5.0_f64 * 2.5).sqrt() - 1.0)).abs() < 1e-9);
    let speculation = &ranking.first.speculation[1];
    assert_eq!(speculation.against, "draft=off slots=8");
    assert_eq!(
        [0, 1].map(|load| speculation.loads[load].change.outcome),
        [ChangeOutcome::Better, ChangeOutcome::Worse]
    );
    let on_front: Vec<bool> = ranking
        .first
        .configurations
        .iter()
        .flat_map(|one| &one.points)
        .map(|point| point.on_pareto_front)
        .collect();
    assert_eq!(on_front, [false, false, false, true, true, false, true, false]);
    insta::assert_snapshot!(render_matrix(
        &ranking,
        &Settings::new(),
        ComparisonFormat::Table,
        &Default::default()
    ));
}

#[test]
fn a_configurations_name_stays_text_on_the_page() {
    let ranking =
        rank(&[configuration("x=<img/src=a>", [100.0, 500.0]), configuration("x=b", [100.0, 400.0])]);
    let page = render_matrix(&ranking, &Settings::new(), ComparisonFormat::Html, &Default::default());
    assert!(page.contains("Pareto front") && page.contains("&lt;img") && !page.contains("<img"));
}

#[test]
fn a_load_that_launches_skipped_after_a_miss_did_not_always_meet_the_slos() {
    let mut lucky = with_slo(configuration("lucky", [100.0, 900.0]), [true; 3]);
    let plan =
        planned("--concurrency 1,8 --input-tokens 512 --max-tokens 128 --slo ttft_p95<=2s --stop-on-miss")
            .plan;
    lucky.runs.iter_mut().for_each(|run| run.info.plan = plan.clone());
    lucky.runs[0].points.truncate(1);
    assert_eq!(
        rank(&[lucky, with_slo(configuration("b", [100.0, 500.0]), [true; 3])]).first.best,
        ["b", "lucky"]
    );
}

#[test]
fn the_one_launch_that_started_does_not_win_alone() {
    let mut flaky = configuration("flaky", [100.0, 900.0]);
    flaky.runs.truncate(1);
    assert_eq!(rank(&[flaky, configuration("b", [100.0, 500.0])]).first.best, ["flaky", "b"]);
}

#[test]
fn speculation_that_fails_requests_does_not_pay() {
    let drafting = edited(configuration("draft=on", [200.0, 900.0]), 8, |point| {
        set(point, Metric::AcceptanceLength, 2.0);
        point.failed = Some(20);
    });
    let loads = &rank(&[configuration("draft=off", [100.0, 500.0]), drafting]).first.speculation[0].loads;
    assert_eq!(
        [0, 1].map(|load| loads[load].change.outcome),
        [ChangeOutcome::Better, ChangeOutcome::NotComparable]
    );
}

#[test]
fn of_eight_equal_configurations_one_wins_alone_in_under_a_twentieth_of_trials() {
    let mut random = SmallRng::seed_from_u64(8);
    let has_sole_winner = |_: &u32| {
        let mut all: Vec<Configuration> =
            (0..8).map(|index| configuration(&index.to_string(), [100.0; 2])).collect();
        for run in all.iter_mut().flat_map(|one| &mut one.runs) {
            run.points.truncate(1);
            set(
                &mut run.points[0],
                Metric::OutputThroughput,
                100.0 + random.sample::<f64, _>(StandardNormal),
            );
        }
        rank(&all).first.best.len() == 1
    };
    assert!((0..200).filter(has_sole_winner).count() <= 10);
}

#[test]
fn shorter_or_unfinished_replies_give_no_sole_win_where_they_flatter_the_objective() {
    let ties = |objective: Metric, edit: fn(&mut MeasuredPoint)| {
        let with_figure = |name, value: f64, edit: fn(&mut MeasuredPoint)| {
            let value = if objective == Metric::OutputThroughput { 1e4 / value } else { value };
            edited(edited(configuration(name, [1.0; 2]), 1, |point| set(point, objective, value)), 1, edit)
        };
        let both = [with_figure("quick", 10.0, edit), with_figure("whole", 50.0, |_| {})];
        ranking::of_matrix(&both, objective).first.configurations[1].tie
    };
    let shorter = |point: &mut MeasuredPoint| point.tokens.output /= 5.0;
    let unfinished = |point: &mut MeasuredPoint| point.cut_off = 40;
    assert_eq!(ties(Metric::E2E_P50, shorter), Some(Tie::LeaderRepliesShorter));
    assert_eq!(ties(Metric::E2E_P50, unfinished), Some(Tie::LeaderLosesRequests));
    assert_eq!(
        [
            ties(Metric::E2E_P50, |_| {}),
            ties(Metric::OutputThroughput, shorter),
            ties(Metric::OutputThroughput, unfinished)
        ],
        [None; 3]
    );
}
