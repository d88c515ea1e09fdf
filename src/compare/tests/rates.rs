//! How often the gate is right, in seeded trials.
//!
//! `GATE_TRIALS=1000 cargo test --lib comparisons::rates -- --nocapture` prints the rates in the docs.

use super::made_up::{Build, Dice, LOADS, USUAL, point, run_with, throughput};
use super::*;
use crate::compare::changes::{Outcome, compare};
use crate::compare::settle::Effort;
use crate::compare::sides::Side;
use crate::compare::stretches::{self, Request};
use crate::compare::{Figure, Measurement, Reading};

fn trials(unless_asked: u64) -> u64 {
    std::env::var("GATE_TRIALS").map_or(unless_asked, |count| count.parse().expect("GATE_TRIALS is a count"))
}

/// In percent.
struct Rates {
    pass: f64,
    fail: f64,
}

/// A trial that gives nothing does not count.
fn rates_of(name: &str, usual_trials: u64, mut trial: impl FnMut(&mut Dice) -> Option<Verdict>) -> Rates {
    let verdicts: Vec<Verdict> =
        (0..trials(usual_trials)).filter_map(|seed| trial(&mut Dice::new(seed))).collect();
    let [pass, none, fail] = [Verdict::Pass, Verdict::Undecided, Verdict::Fail].map(|wanted| {
        100.0 * verdicts.iter().filter(|&&verdict| verdict == wanted).count() as f64 / verdicts.len() as f64
    });
    println!("{name}: pass {pass:.1}%, no verdict {none:.1}%, fail {fail:.1}%, of {}", verdicts.len());
    Rates { pass, fail }
}

fn trial(baseline: Build, candidate: Build, dice: &mut Dice) -> Judgement {
    judged_by(&Rules::default(), baseline.measure(dice), candidate.measure(dice))
}

fn rates(name: &str, baseline: Build, candidate: Build) -> Rates {
    rates_of(name, 100, |dice| Some(trial(baseline, candidate, dice).verdict))
}

/// Of an equal build, a 10% loss of throughput, and a 5% loss of it at one point.
fn three_rates(name: &str, trials: u64, baseline: Build, candidate: Build) -> [Rates; 3] {
    let lose_at_one = |figure, users| throughput(figure, if users == 16 { 0.95 } else { 1.0 });
    [
        ("equal", candidate),
        ("10% loss", Build { factor: |figure, _| throughput(figure, 0.9), ..candidate }),
        ("5% at one", Build { factor: lose_at_one, ..candidate }),
    ]
    .map(|(case, candidate)| {
        rates_of(&format!("{name}, {case}"), trials, |dice| Some(trial(baseline, candidate, dice).verdict))
    })
}

#[test]
fn five_repeats_a_side() {
    let [equal, lost, slipped] = three_rates("5 repeats", 1000, USUAL, USUAL);
    assert!(equal.fail <= 1.0 && equal.pass >= 90.0 && lost.fail >= 99.0 && slipped.pass <= 12.0);
}

#[test]
fn five_archives_a_side() {
    let build = Build { runs: 5, repeats: 1, ..USUAL };
    let [equal, lost, slipped] = three_rates("5 archives", 200, build, build);
    assert!(equal.fail <= 1.0 && equal.pass >= 85.0 && lost.fail >= 99.0 && slipped.pass <= 12.0);
}

fn against_nights(runs: u32, night_noise: f64) -> [Rates; 3] {
    let night = Build { night_noise, ..USUAL };
    three_rates(&format!("{runs} nights of {night_noise}"), 100, Build { runs, ..night }, night)
}

#[test]
fn one_candidate_against_ten_quiet_nights() {
    let [equal, lost, slipped] = against_nights(10, 0.005);
    assert!(equal.fail <= 1.0 && equal.pass >= 90.0 && lost.fail >= 99.0 && slipped.pass <= 12.0);
}

#[test]
fn the_candidates_own_night_counts() {
    let [equal, _, slipped] = against_nights(10, 0.02);
    assert!(equal.fail <= 1.0 && slipped.pass <= 12.0);
    let night = Build { night_noise: 0.05, ..USUAL };
    assert!(rates("10 nights of 0.05, equal", Build { runs: 10, ..night }, night).fail <= 1.0);
}

#[test]
fn two_nights_are_better_than_one() {
    let night = Build { night_noise: 0.02, ..USUAL };
    let one = rates("1 night of 0.02, equal", night, night);
    let [two, ..] = against_nights(2, 0.02);
    let slow = Build { factor: |figure, _| throughput(figure, 0.5), ..night };
    let halved = rates("2 nights of 0.02, halved", Build { runs: 2, ..night }, slow);
    assert!(two.fail <= 1.0 && one.fail > 5.0 && halved.fail >= 95.0);
}

#[test]
fn uneven_noise_does_not_cry_wolf() {
    let tail = Build { noise: |figure, _| if figure == Figure::TtftP95 { 0.2 } else { 0.02 }, ..USUAL };
    let [equal, lost, _] = three_rates("a figure of 20%", 100, tail, tail);
    assert!(equal.fail <= 1.0 && lost.fail >= 99.0);

    let top = Build { noise: |_, users| if users == 64 { 0.1 } else { 0.02 }, ..USUAL };
    let [equal, lost, _] = three_rates("a point of 10%", 1000, top, top);
    assert!(equal.fail <= 1.0 && lost.fail >= 95.0);

    let noisier = Build { repeats: 3, noise: |_, _| 0.08, ..USUAL };
    assert!(rates("a candidate of 8%", Build { repeats: 10, ..USUAL }, noisier).fail <= 2.0);
}

/// 20 waves of requests at each load. A wave's requests share their luck, and half of it lasts to the next.
fn one_run(dice: &mut Dice, factor: fn(u32) -> f64, run_noise: f64) -> Run {
    let night = run_noise * dice.normal();
    let measure = |users: u32| {
        let (mut requests, mut luck) = (Vec::new(), 0.03 * dice.normal());
        for wave in 0..20 {
            luck = 0.5 * luck + 0.03 * 0.75_f64.sqrt() * dice.normal();
            let pace = (night + luck).exp() / factor(users);
            requests.extend((0..users).map(|_| {
                let [ttft_ms, tpot_ms] = [50.0, 10.0].map(|ms| ms * pace * (0.02 * dice.normal()).exp());
                let busy_s = (ttft_ms + 127.0 * tpot_ms) / 1e3;
                let (ttft_ms, tpot_ms) = (Some(ttft_ms), Some(tpot_ms));
                Request { sent_s: wave.into(), busy_s, tokens: 128.0, ttft_ms, tpot_ms, e2e_ms: None }
            }));
        }
        let read = |figure: Figure| {
            let within = stretches::of_requests(figure, &requests, users as usize);
            (figure, Reading { log: stretches::value(figure, &requests).unwrap().ln(), within })
        };
        let readings = [Figure::Throughput, Figure::TtftP95, Figure::TpotP50].map(read).into();
        Measurement { readings, ..point(users) }
    };
    run_with([1, 2, 4, 8].map(measure).into())
}

#[test]
fn one_run_a_side() {
    let rates = |name: &str, factor: fn(u32) -> f64, run_noise: f64| {
        let trial =
            |dice: &mut Dice| judged(one_run(dice, |_| 1.0, run_noise), one_run(dice, factor, run_noise));
        rates_of(&format!("one run, {name}"), 100, |dice| Some(trial(dice).verdict))
    };
    assert!(rates("equal", |_| 1.0, 0.0).fail <= 2.0);
    assert!(rates("10% loss", |_| 0.9, 0.0).fail >= 95.0);
    assert!(rates("5% at one", |users| if users == 4 { 0.95 } else { 1.0 }, 0.0).pass <= 12.0);
    // What it cannot see, and says so.
    assert!(rates("equal, with 2% between runs", |_| 1.0, 0.02).fail > 2.0);
}

#[test]
fn following_the_advice_settles_it() {
    let follow = |name: &str, baseline: Build, candidate: Build| {
        rates_of(&format!("advice followed, {name}"), 50, |dice| {
            let settle = trial(baseline, candidate, dice).settle?;
            let count = settle.count?;
            let [repeats, runs] = [
                |build: Build, count: u32| Build { repeats: count.max(build.repeats), ..build },
                |build: Build, count: u32| Build { runs: count.max(build.runs), ..build },
            ];
            let (baseline, candidate) = match settle.of {
                Effort::RepeatsEachSide => (repeats(baseline, count), repeats(candidate, count)),
                Effort::CandidateRepeats => (baseline, repeats(candidate, count)),
                Effort::CandidateRuns => (baseline, runs(candidate, count)),
                Effort::RunsEachSide => (runs(baseline, count), runs(candidate, count)),
            };
            Some(trial(baseline, candidate, dice).verdict)
        })
    };
    let noisy = Build { repeats: 3, noise: |_, _| 0.04, ..USUAL };
    assert!(follow("repeats", noisy, noisy).pass >= 85.0);
    assert!(
        follow("8% loss", noisy, Build { factor: |figure, _| throughput(figure, 0.92), ..noisy }).fail
            >= 85.0
    );
    let night = Build { night_noise: 0.02, ..USUAL };
    assert!(follow("nights", Build { runs: 10, ..night }, night).pass >= 85.0);
}

/// Five repeats, in each of which a burst of this many failures starts at each request with this chance.
fn flaky(dice: &mut Dice, chance: f64, burst: u64) -> Run {
    let steady = Build { noise: |_, _| 0.0, ..USUAL }.once(0);
    let mut flake = |one: Measurement| {
        let failed = (burst * (0..100).filter(|_| dice.uniform() < chance).count() as u64).min(99);
        Measurement {
            ok: 100 - failed,
            failed: Some(failed),
            readings: one.readings,
            key: one.key,
            ..point(1)
        }
    };
    run_with(steady.points.into_iter().map(&mut flake).collect())
}

#[test]
fn equally_frequent_failures_do_not_cry_wolf() {
    let rates = |name: &str, before: f64, after: f64, burst: u64| {
        let trial = |dice: &mut Dice| judged(flaky(dice, before, burst), flaky(dice, after, burst));
        rates_of(&format!("failures, {name}"), 100, |dice| Some(trial(dice).verdict))
    };
    let common = rates("5% on both", 0.05, 0.05, 1);
    assert!(common.fail <= 1.0 && common.pass >= 95.0);
    assert!(rates("0.05% on both", 0.0005, 0.0005, 1).fail <= 1.0);
    assert!(rates("5% on both, in tens", 0.005, 0.005, 10).fail <= 2.0);
    assert!(rates("none, then 1%", 0.0, 0.01, 1).fail >= 99.0);
    assert!(rates("5%, then 10%", 0.05, 0.1, 1).fail >= 99.0);
}

#[test]
fn compare_seldom_finds_a_change_between_equal_builds() {
    let found = rates_of("compare, equal (fail: any change shown)", 200, |dice| {
        let sides = ['A', 'B'].map(|letter| Side { letter, name: letter.into(), runs: USUAL.measure(dice) });
        let changes = compare(&sides, false).comparisons.remove(0).changes;
        assert_eq!(changes.len(), 3 * LOADS.len());
        Some(if changes.iter().all(|one| one.outcome == Outcome::NoChange) {
            Verdict::Pass
        } else {
            Verdict::Fail
        })
    });
    assert!(found.fail <= 8.0);
}
