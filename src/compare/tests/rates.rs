//! How often the gate is right, in seeded trials.
//!
//! `GATE_TRIALS=1000 cargo test --lib compare::tests::rates -- --nocapture` prints the rates in the docs.

use super::synthetic::{
    CONCURRENCIES, DEFAULT_BUILD, NOISELESS_BUILD, SyntheticBuild, TrialRng, empty_point, on_throughput,
    run_with,
};
use super::{judged, judged_by};
use crate::compare::changes::{ChangeOutcome, compare};
use crate::compare::gate::{GateRules, GateVerdict, Judgement};
use crate::compare::requests::{TimedRequest, metric_value};
use crate::compare::run::LogObservation;
use crate::compare::sample_size::Remedy;
use crate::compare::sides::ComparisonSide;
use crate::compare::{ComparedRun, jackknife};
use crate::model::metric::Metric;

const DEFAULT_TRIALS: u64 = 100;

/// In percent of the trials.
struct VerdictRates {
    pass: f64,
    fail: f64,
}

/// The verdicts on three candidates.
struct ScenarioRates {
    equal: VerdictRates,
    /// It has 10% less throughput at every point.
    large_loss: VerdictRates,
    /// It has 5% less throughput, which is just the tolerance, at one point.
    marginal_loss: VerdictRates,
}

/// `GATE_TRIALS` overrides `trials`. A trial that gives no result is not counted.
fn run_trials(name: &str, trials: u64, trial: impl Fn(&mut TrialRng) -> Option<GateVerdict>) -> VerdictRates {
    let trials =
        std::env::var("GATE_TRIALS").map_or(trials, |count| count.parse().expect("GATE_TRIALS is a count"));
    let verdicts: Vec<GateVerdict> = (0..trials).filter_map(|seed| trial(&mut TrialRng::new(seed))).collect();
    let [pass, undecided, fail] =
        [GateVerdict::Pass, GateVerdict::Undecided, GateVerdict::Fail].map(|wanted| {
            100.0 * verdicts.iter().filter(|&&verdict| verdict == wanted).count() as f64
                / verdicts.len() as f64
        });
    println!("{name}: pass {pass:.1}%, no verdict {undecided:.1}%, fail {fail:.1}%, of {}", verdicts.len());
    VerdictRates { pass, fail }
}

fn measure_and_judge(baseline: SyntheticBuild, candidate: SyntheticBuild, rng: &mut TrialRng) -> Judgement {
    judged_by(&GateRules::default(), baseline.measure(rng), candidate.measure(rng))
}

fn verdict_rates(name: &str, baseline: SyntheticBuild, candidate: SyntheticBuild) -> VerdictRates {
    run_trials(name, DEFAULT_TRIALS, |rng| Some(measure_and_judge(baseline, candidate, rng).verdict))
}

fn scenario_rates(
    name: &str,
    trials: u64,
    baseline: SyntheticBuild,
    candidate: SyntheticBuild,
) -> ScenarioRates {
    let rates = |scenario: &str, factor: fn(Metric, u32) -> f64| {
        let candidate = SyntheticBuild { factor, ..candidate };
        let trial = |rng: &mut TrialRng| Some(measure_and_judge(baseline, candidate, rng).verdict);
        run_trials(&format!("{name}, {scenario}"), trials, trial)
    };
    ScenarioRates {
        equal: rates("equal", candidate.factor),
        large_loss: rates("10% loss", |metric, _| on_throughput(metric, 0.9)),
        marginal_loss: rates("5% at one", |metric, concurrency| {
            on_throughput(metric, if concurrency == 16 { 0.95 } else { 1.0 })
        }),
    }
}

#[test]
fn five_repeats_a_side() {
    let rates = scenario_rates("5 repeats", 1000, DEFAULT_BUILD, DEFAULT_BUILD);
    assert!(rates.equal.fail <= 1.0);
    assert!(rates.equal.pass >= 90.0);
    assert!(rates.large_loss.fail >= 99.0);
    assert!(rates.marginal_loss.pass <= 12.0);
}

#[test]
fn five_archives_a_side() {
    let build = SyntheticBuild { runs: 5, repeats: 1, ..DEFAULT_BUILD };
    let rates = scenario_rates("5 archives", 200, build, build);
    assert!(rates.equal.fail <= 1.0);
    assert!(rates.equal.pass >= 85.0);
    assert!(rates.large_loss.fail >= 99.0);
    assert!(rates.marginal_loss.pass <= 12.0);
}

/// The candidate is a single run that is as noisy as the baseline's.
fn one_run_against(baseline: SyntheticBuild) -> ScenarioRates {
    let name = format!("{} baselines of {}", baseline.runs, baseline.run_noise);
    scenario_rates(&name, DEFAULT_TRIALS, baseline, SyntheticBuild { runs: 1, ..baseline })
}

#[test]
fn one_candidate_against_ten_quiet_baselines() {
    let rates = one_run_against(SyntheticBuild { runs: 10, run_noise: 0.005, ..DEFAULT_BUILD });
    assert!(rates.equal.fail <= 1.0);
    assert!(rates.equal.pass >= 90.0);
    assert!(rates.large_loss.fail >= 99.0);
    assert!(rates.marginal_loss.pass <= 12.0);
}

#[test]
fn the_candidates_own_run_effect_counts() {
    let rates = one_run_against(SyntheticBuild { runs: 10, run_noise: 0.02, ..DEFAULT_BUILD });
    assert!(rates.equal.fail <= 1.0);
    assert!(rates.marginal_loss.pass <= 12.0);

    let noisy = SyntheticBuild { run_noise: 0.05, ..DEFAULT_BUILD };
    let equal = verdict_rates("10 baselines of 0.05, equal", SyntheticBuild { runs: 10, ..noisy }, noisy);
    assert!(equal.fail <= 1.0);
}

#[test]
fn two_baselines_are_better_than_one() {
    let one_run = SyntheticBuild { run_noise: 0.02, ..DEFAULT_BUILD };
    let two_runs = SyntheticBuild { runs: 2, ..one_run };
    assert!(verdict_rates("1 baseline of 0.02, equal", one_run, one_run).fail > 5.0);
    assert!(one_run_against(two_runs).equal.fail <= 1.0);
    let halved = SyntheticBuild { factor: |metric, _| on_throughput(metric, 0.5), ..one_run };
    assert!(verdict_rates("2 baselines of 0.02, halved", two_runs, halved).fail >= 95.0);
}

#[test]
fn uneven_noise_seldom_fails_an_equal_build() {
    let noisy_metric = SyntheticBuild {
        repeat_noise: |metric, _| if metric == Metric::TTFT_P95 { 0.2 } else { 0.02 },
        ..DEFAULT_BUILD
    };
    let rates = scenario_rates("a metric of 20%", DEFAULT_TRIALS, noisy_metric, noisy_metric);
    assert!(rates.equal.fail <= 1.0);
    assert!(rates.large_loss.fail >= 99.0);

    let noisy_point = SyntheticBuild {
        repeat_noise: |_, concurrency| if concurrency == 64 { 0.1 } else { 0.02 },
        ..DEFAULT_BUILD
    };
    let rates = scenario_rates("a point of 10%", 1000, noisy_point, noisy_point);
    assert!(rates.equal.fail <= 1.0);
    assert!(rates.large_loss.fail >= 95.0);

    let baseline = SyntheticBuild { repeats: 10, ..DEFAULT_BUILD };
    let noisy_candidate = SyntheticBuild { repeats: 3, repeat_noise: |_, _| 0.08, ..DEFAULT_BUILD };
    assert!(verdict_rates("a candidate of 8%", baseline, noisy_candidate).fail <= 2.0);
}

/// 20 waves of requests. The requests of a wave share an effect of 3%, which follows an AR(1) process
/// with a correlation of 0.5 from one wave to the next.
fn correlated_waves(concurrency: u32, speed: f64, run_effect: f64, rng: &mut TrialRng) -> Vec<TimedRequest> {
    let mut requests = Vec::new();
    let mut wave_effect = 0.03 * rng.normal();
    for wave in 0..20 {
        wave_effect = 0.5 * wave_effect + 0.03 * 0.75_f64.sqrt() * rng.normal();
        let slowdown = (run_effect + wave_effect).exp() / speed;
        for _ in 0..concurrency {
            let ttft_ms = 50.0 * slowdown * (0.02 * rng.normal()).exp();
            let tpot_ms = 10.0 * slowdown * (0.02 * rng.normal()).exp();
            requests.push(TimedRequest {
                sent_s: wave.into(),
                busy_s: (ttft_ms + 127.0 * tpot_ms) / 1e3,
                tokens: 128.0,
                ttft_ms: Some(ttft_ms),
                tpot_ms: Some(tpot_ms),
                e2e_ms: None,
            });
        }
    }
    requests
}

/// A run without repeats, so that only the jackknife shows its noise. `speed` takes a concurrency.
fn unrepeated_run(speed: fn(u32) -> f64, run_noise: f64, rng: &mut TrialRng) -> ComparedRun {
    let run_effect = run_noise * rng.normal();
    let mut points = Vec::new();
    for concurrency in [1, 2, 4, 8] {
        let requests = correlated_waves(concurrency, speed(concurrency), run_effect, rng);
        let mut point = empty_point(concurrency);
        for metric in [Metric::OutputThroughput, Metric::TTFT_P95, Metric::TPOT_P50] {
            let log = metric_value(metric, &requests).unwrap().ln();
            let within_variance = jackknife::over_requests(metric, &requests, concurrency as usize);
            point.observations.insert(metric, LogObservation { log, within_variance });
        }
        points.push(point);
    }
    run_with(points)
}

#[test]
fn one_run_a_side() {
    let rates = |name: &str, speed: fn(u32) -> f64, run_noise: f64| {
        run_trials(&format!("one run, {name}"), DEFAULT_TRIALS, |rng| {
            let baseline = unrepeated_run(|_| 1.0, run_noise, rng);
            let candidate = unrepeated_run(speed, run_noise, rng);
            Some(judged(baseline, candidate).verdict)
        })
    };
    assert!(rates("equal", |_| 1.0, 0.0).fail <= 2.0);
    assert!(rates("10% loss", |_| 0.9, 0.0).fail >= 95.0);
    assert!(rates("5% at one", |concurrency| if concurrency == 4 { 0.95 } else { 1.0 }, 0.0).pass <= 12.0);
    // The jackknife cannot see noise between runs, as the note `noise_within_run` warns.
    assert!(rates("equal, with 2% between runs", |_| 1.0, 0.02).fail > 2.0);
}

/// The verdicts of a second measurement, in the trials whose first one advised a sample size.
fn rates_after_advice(name: &str, baseline: SyntheticBuild, candidate: SyntheticBuild) -> VerdictRates {
    run_trials(&format!("advice followed, {name}"), 50, |rng| {
        let advice = measure_and_judge(baseline, candidate, rng).sample_size?;
        let count = advice.count?;
        let more_repeats =
            |build: SyntheticBuild| SyntheticBuild { repeats: count.max(build.repeats), ..build };
        let more_runs = |build: SyntheticBuild| SyntheticBuild { runs: count.max(build.runs), ..build };
        let (baseline, candidate) = match advice.remedy {
            Remedy::RepeatsEachSide => (more_repeats(baseline), more_repeats(candidate)),
            Remedy::CandidateRepeats => (baseline, more_repeats(candidate)),
            Remedy::CandidateRuns => (baseline, more_runs(candidate)),
            Remedy::RunsEachSide => (more_runs(baseline), more_runs(candidate)),
        };
        Some(measure_and_judge(baseline, candidate, rng).verdict)
    })
}

#[test]
fn the_advised_sample_size_gives_a_verdict() {
    let noisy = SyntheticBuild { repeats: 3, repeat_noise: |_, _| 0.04, ..DEFAULT_BUILD };
    assert!(rates_after_advice("repeats", noisy, noisy).pass >= 85.0);
    let slower = SyntheticBuild { factor: |metric, _| on_throughput(metric, 0.92), ..noisy };
    assert!(rates_after_advice("8% loss", noisy, slower).fail >= 85.0);
    let one_run = SyntheticBuild { run_noise: 0.02, ..DEFAULT_BUILD };
    assert!(rates_after_advice("runs", SyntheticBuild { runs: 10, ..one_run }, one_run).pass >= 85.0);
}

/// A server on which each request starts a burst of failures with some chance.
#[derive(Clone, Copy)]
struct FlakyServer {
    burst_chance: f64,
    burst_size: u64,
}

impl FlakyServer {
    fn failing_singly(chance: f64) -> Self {
        Self { burst_chance: chance, burst_size: 1 }
    }

    fn measure(self, rng: &mut TrialRng) -> ComparedRun {
        let mut run = NOISELESS_BUILD.seeded_run(0);
        for point in &mut run.points {
            let mut failed = 0;
            for _ in 0..100 {
                if rng.uniform() < self.burst_chance {
                    failed += self.burst_size;
                }
            }
            let failed = failed.min(99);
            point.ok = 100 - failed;
            point.failed = Some(failed);
        }
        run
    }
}

#[test]
fn failures_fail_the_gate_only_if_they_are_more_frequent() {
    let rates = |name: &str, baseline: FlakyServer, candidate: FlakyServer| {
        let trial = |rng: &mut TrialRng| Some(judged(baseline.measure(rng), candidate.measure(rng)).verdict);
        run_trials(&format!("failures, {name}"), DEFAULT_TRIALS, trial)
    };
    let singly = FlakyServer::failing_singly;
    let common = rates("5% on both", singly(0.05), singly(0.05));
    assert!(common.fail <= 1.0);
    assert!(common.pass >= 95.0);
    assert!(rates("0.05% on both", singly(0.0005), singly(0.0005)).fail <= 1.0);
    let in_tens = FlakyServer { burst_chance: 0.005, burst_size: 10 };
    assert!(rates("5% on both, in tens", in_tens, in_tens).fail <= 2.0);
    assert!(rates("none, then 1%", singly(0.0), singly(0.01)).fail >= 99.0);
    assert!(rates("5%, then 10%", singly(0.05), singly(0.1)).fail >= 99.0);
}

#[test]
fn compare_seldom_finds_a_change_between_equal_builds() {
    let rates = run_trials("compare, equal (fail: any change shown)", 200, |rng| {
        let first = ComparisonSide { letter: 'A', name: "A".into(), runs: DEFAULT_BUILD.measure(rng) };
        let second = ComparisonSide { letter: 'B', name: "B".into(), runs: DEFAULT_BUILD.measure(rng) };
        let changes = compare(&[first, second], false).comparisons.remove(0).changes;
        assert_eq!(changes.len(), 3 * CONCURRENCIES.len());
        let is_unchanged = changes.iter().all(|change| change.outcome == ChangeOutcome::NoChange);
        Some(if is_unchanged { GateVerdict::Pass } else { GateVerdict::Fail })
    });
    assert!(rates.fail <= 8.0);
}
