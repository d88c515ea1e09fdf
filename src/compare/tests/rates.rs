//! How often the gate is right where the queueing model cannot set the true figures: a loss of just the tolerance,
//! uneven noise, few nights, failures. `campaign::gate` has the rates for whole runs.
//!
//! `GATE_TRIALS=1000 cargo test --lib compare::tests::rates -- --nocapture` prints the rates in the docs.

use super::synthetic::{DEFAULT_BUILD, NOISELESS_BUILD, SyntheticBuild, TrialRng, on_throughput};
use super::{judged, judged_by};
use crate::compare::ComparedRun;
use crate::compare::gate::{GateRules, GateVerdict, Judgement};
use crate::compare::sample_size::Remedy;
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

/// The candidate is a single run that is as noisy as the baseline's.
fn one_run_against(baseline: SyntheticBuild) -> ScenarioRates {
    let name = format!("{} baselines of {}", baseline.runs, baseline.run_noise);
    scenario_rates(&name, DEFAULT_TRIALS, baseline, SyntheticBuild { runs: 1, ..baseline })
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
    // The price of failing a large loss against two nights, which the docs state.
    let noisy = SyntheticBuild { run_noise: 0.06, repeat_noise: |_, _| 0.01, ..DEFAULT_BUILD };
    assert!(
        verdict_rates("2 baselines of 0.06, equal", SyntheticBuild { runs: 2, ..noisy }, noisy).fail <= 6.0
    );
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
fn leaving_out_the_worse_nights_does_not_fail_healthy_ones() {
    let night = SyntheticBuild { run_noise: 0.06, repeat_noise: |_, _| 0.01, ..DEFAULT_BUILD };
    for (runs, trials) in [(3, 300), (4, 100), (10, 20)] {
        let rates = run_trials(&format!("{runs} baselines of 0.06, equal"), trials, |rng| {
            Some(measure_and_judge(SyntheticBuild { runs, ..night }, night, rng).verdict)
        });
        assert!(rates.fail <= 1.0, "{runs}");
    }
}

#[test]
fn the_supported_tolerances_pass_the_next_healthy_night() {
    let night = SyntheticBuild {
        run_noise: 0.015,
        repeat_noise: |metric, _| if metric == Metric::TTFT_P95 { 0.08 } else { 0.01 },
        ..DEFAULT_BUILD
    };
    let rates = run_trials("supported tolerances", 50, |rng| {
        let baselines = SyntheticBuild { runs: 5, ..night }.measure(rng);
        let supported =
            judged_by(&GateRules::default(), baselines.clone(), night.measure(rng)).supported_tolerances;
        supported.get(&Metric::TTFT_P95)?;
        let tolerances = supported.iter().map(|(metric, share)| format!("{metric}={share}").parse().unwrap());
        let rules = GateRules { tolerances: tolerances.collect(), ..GateRules::default() };
        Some(judged_by(&rules, baselines, night.measure(rng)).verdict)
    });
    assert!(rates.pass >= 75.0);
}
