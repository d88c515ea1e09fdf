//! How often the gate and `compare` are right, under every kind of load.

use super::lengths::Lengths;
use super::run::Planned;
use super::server::Server;
use super::shapes::{Loop, Shape};
use super::trials::{self, Rate};
use crate::compare::changes::compare;
use crate::compare::gate::{self, GateInput, GateRules, GateVerdict, Judgement};
use crate::compare::sides::ComparisonSide;
use crate::compare::{ComparedRun, UnknownNoise, metrics, read};
use crate::model::metric::Metric;
use crate::model::plan::GoalKind;
use crate::testing::InMemory;

/// In one measurement.
const REQUESTS: u64 = 210;
/// Between separate archives. One archive a side cannot see it, so its cells have none.
const START_NOISE: f64 = 0.015;
const SLOWDOWN: f64 = 1.2;

const MAX_FALSE_FAILS_IN_A_CELL: f64 = 0.02;
const MAX_FALSE_FAILS_OVERALL: f64 = 0.01;
const MAX_FALSE_CHANGES: f64 = 0.1;
/// With five measurements a side.
const MIN_SLOWDOWNS_FAILED: f64 = 0.9;

/// What each side has measured.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SampleSize {
    Repeats(usize),
    Archives(usize),
}

impl SampleSize {
    fn is_five(self) -> bool {
        matches!(self, Self::Repeats(5) | Self::Archives(5))
    }
}

const SAMPLE_SIZES: [SampleSize; 5] = [
    SampleSize::Repeats(1),
    SampleSize::Repeats(3),
    SampleSize::Repeats(5),
    SampleSize::Archives(3),
    SampleSize::Archives(5),
];

/// One build's measurements, of which a smaller sample takes the first.
struct Build {
    repeated: ComparedRun,
    archives: Vec<ComparedRun>,
}

/// One shape at one sample size.
#[derive(Clone, Copy, Default)]
struct Cell {
    equal_passes: Rate,
    equal_fails: Rate,
    equal_changes: Rate,
    slower_passes: Rate,
    slower_fails: Rate,
    /// Of equal builds, when ITL and E2E are judged too.
    fails_with_itl: Rate,
}

impl Build {
    fn measure(once: &Planned, five_times: &Planned, server: &Server, seed: u64) -> Self {
        let restarted = Server { start_noise: START_NOISE, ..server.clone() };
        Self {
            repeated: measure(five_times, server, 10 * seed),
            archives: (1..=5).map(|start| measure(once, &restarted, 10 * seed + start)).collect(),
        }
    }

    fn runs(&self, size: SampleSize) -> Vec<ComparedRun> {
        match size {
            SampleSize::Archives(count) => self.archives[..count].to_vec(),
            SampleSize::Repeats(count) => {
                let mut run = self.repeated.clone();
                run.points.truncate(count);
                vec![run]
            }
        }
    }
}

impl Cell {
    fn add_equal(&mut self, baselines: &[ComparedRun], candidates: &[ComparedRun]) {
        let verdict = judge(baselines, candidates, &GateRules::default()).verdict;
        self.equal_passes.add(verdict == GateVerdict::Pass);
        self.equal_fails.add(verdict == GateVerdict::Fail);
        self.equal_changes.add(claims_change(baselines, candidates));
        let tolerances = ["itl_p50=5%", "itl_p99=5%", "e2e_p50=5%"].map(|text| text.parse().unwrap()).into();
        let with_itl = judge(baselines, candidates, &GateRules { tolerances, ..GateRules::default() });
        self.fails_with_itl.add(with_itl.verdict == GateVerdict::Fail);
    }

    fn add_cell(&mut self, other: Self) {
        self.equal_passes.add_all(other.equal_passes);
        self.equal_fails.add_all(other.equal_fails);
        self.equal_changes.add_all(other.equal_changes);
        self.slower_passes.add_all(other.slower_passes);
        self.slower_fails.add_all(other.slower_fails);
        self.fails_with_itl.add_all(other.fails_with_itl);
    }

    fn add_slower(&mut self, baselines: &[ComparedRun], candidates: &[ComparedRun]) {
        let verdict = judge(baselines, candidates, &GateRules::default()).verdict;
        self.slower_passes.add(verdict == GateVerdict::Pass);
        self.slower_fails.add(verdict == GateVerdict::Fail);
    }

    fn is_right_on_equal_builds(&self) -> bool {
        self.equal_fails.is_at_most(MAX_FALSE_FAILS_IN_A_CELL)
            && self.fails_with_itl.is_at_most(MAX_FALSE_FAILS_IN_A_CELL)
            && self.equal_changes.is_at_most(MAX_FALSE_CHANGES)
    }

    fn meets_targets(&self, size: SampleSize) -> bool {
        let fails_enough = !size.is_five() || self.slower_fails.is_at_least(MIN_SLOWDOWNS_FAILED);
        self.is_right_on_equal_builds() && self.slower_passes.hits == 0 && fails_enough
    }
}

pub(super) fn measure(planned: &Planned, server: &Server, server_seed: u64) -> ComparedRun {
    let run = planned.run(server, server_seed);
    read::analysed_run(
        "run".into(),
        run.analyse().summary,
        &run.events,
        &InMemory(&run.records),
        metrics::COMPARED,
    )
    .unwrap()
}

pub(super) fn judge(baselines: &[ComparedRun], candidates: &[ComparedRun], rules: &GateRules) -> Judgement {
    let runs =
        GateInput { baselines: baselines.to_vec(), candidates: candidates.to_vec(), ..GateInput::default() };
    gate::judge(runs, rules)
}

fn claims_change(first: &[ComparedRun], second: &[ComparedRun]) -> bool {
    let side = |letter: char, runs: &[ComparedRun]| ComparisonSide {
        letter: letter.into(),
        name: letter.into(),
        runs: runs.to_vec(),
    };
    let report = compare(&[side('A', first), side('B', second)], false);
    report.comparisons[0].changes.iter().any(|change| change.outcome.leader().is_some())
}

fn flags(shape: Shape) -> String {
    let turns = if shape.kind == Loop::Conversations { 3 } else { 1 };
    format!("{} --num-prompts {}", shape.flags(&Server::default()), REQUESTS / turns)
}

/// For each of [`SAMPLE_SIZES`], and then for one archive a side whose starts differ.
fn cells(shape: Shape, trials: u64) -> ([Cell; 5], Cell) {
    let flags = flags(shape);
    let once = Planned::new(GoalKind::Sweep, &flags, shape.lengths);
    let five_times = Planned::new(GoalKind::Sweep, &format!("{flags} --repeats 5"), shape.lengths);
    let server = Server::default();
    let slower_server = Server::default().with_slowdown(|_| SLOWDOWN);
    let mut cells = [Cell::default(); 5];
    let mut unseen_starts = Cell::default();
    for trial in 0..trials {
        let build = |server, side: u64| {
            Build::measure(&once.with_seed(trial), &five_times.with_seed(trial), server, 3 * trial + side)
        };
        let baseline = build(&server, 0);
        let equal = build(&server, 1);
        let slower = build(&slower_server, 2);
        for (cell, size) in cells.iter_mut().zip(SAMPLE_SIZES) {
            cell.add_equal(&baseline.runs(size), &equal.runs(size));
            cell.add_slower(&baseline.runs(size), &slower.runs(size));
        }
        unseen_starts.add_equal(&baseline.archives[..1], &equal.archives[..1]);
    }
    (cells, unseen_starts)
}

#[test]
fn equal_builds_seldom_fail_and_slower_ones_never_pass() {
    let trials = trials::count(1);
    let mut missed = Vec::new();
    let mut total = Cell::default();
    let mut of_five = Cell::default();
    trials::print_heading(&[
        "Load",
        "Equal pass",
        "Equal fail",
        "Equal change",
        "Slower pass",
        "Slower fail",
        "Equal fail, with ITL",
    ]);
    for shape in trials::cells(Shape::all()) {
        let (cells, unseen_starts) = cells(shape, trials);
        for (cell, size) in cells.into_iter().zip(SAMPLE_SIZES) {
            let Cell {
                equal_passes,
                equal_fails,
                equal_changes,
                slower_passes,
                slower_fails,
                fails_with_itl,
            } = cell;
            let name = format!("{shape}, {size:?}");
            trials::print_row(
                &name,
                &[equal_passes, equal_fails, equal_changes, slower_passes, slower_fails, fails_with_itl],
            );
            if !cell.meets_targets(size) {
                missed.push(name);
            }
            total.add_cell(cell);
            if size.is_five() {
                of_five.add_cell(cell);
            }
        }
        // A limit that the docs state, and so without a target.
        let Cell { equal_passes, equal_fails, equal_changes, .. } = unseen_starts;
        trials::print_row(format!("{shape}, one start a side"), &[equal_passes, equal_fails, equal_changes]);
    }
    println!("\nEqual builds failed {} of {} times.", total.equal_fails.hits, total.equal_fails.trials);
    assert_eq!(missed, [""; 0]);
    // A cell of one trial can miss no target by itself.
    assert!(total.equal_fails.is_at_most(MAX_FALSE_FAILS_OVERALL));
    assert!(total.is_right_on_equal_builds());
    assert!(of_five.slower_fails.is_at_least(MIN_SLOWDOWNS_FAILED));
    assert!(2 * of_five.equal_passes.hits >= of_five.equal_passes.trials);
}

/// Nothing cancels between the sides here, as when sampled replies have other lengths in every run.
#[test]
fn one_measurement_shows_the_noise_of_its_lengths_and_its_queue_or_gives_no_verdict() {
    // These trials are cheap, and 200 would be too few to tell a rate of 1% from one of 2%.
    let trials = 5 * trials::count(1);
    let has_long_queue = |shape: &Shape| matches!(shape.kind, Loop::Open { load: 0.8.., capped: true });
    let mut missed = Vec::new();
    trials::print_heading(&["Load, drawn anew for each side", "Equal fail", "Equal change"]);
    for shape in Shape::all().into_iter().filter(|shape| trials > 5 || has_long_queue(shape)) {
        let planned = Planned::new(GoalKind::Sweep, &flags(shape), shape.lengths);
        let drawn = |seed| {
            let mut run = measure(&planned.with_seed(seed), &Server::default(), seed);
            // With a dataset, another seed would make it other work.
            run.info.plan.seed = 0;
            [run]
        };
        let mut cell = Cell::default();
        for trial in 0..trials {
            cell.add_equal(&drawn(2 * trial), &drawn(2 * trial + 1));
        }
        trials::print_row(shape, &[cell.equal_fails, cell.equal_changes]);
        if !cell.is_right_on_equal_builds() {
            missed.push(shape.to_string());
        }
    }
    assert_eq!(missed, [""; 0]);
}

#[test]
fn one_long_reply_in_the_drain_is_no_loss_of_throughput() {
    // Its replies do not slow each other, so the drain is as long as it can be.
    let server = Server {
        slots: 64,
        step_ms_per_request: 0.0,
        prefill_ms: 0.0,
        prefill_jitter_ms: 0.0,
        ..Server::default()
    };
    let flags = "--input-tokens 16 --max-tokens 32 --concurrency 32 --num-prompts 210";
    let planned = Planned::new(GoalKind::Sweep, flags, Lengths::HeavyTailed);
    let mut cell = Cell::default();
    for trial in 0..5 * trials::count(6) {
        let [first, second] =
            [2 * trial, 2 * trial + 1].map(|seed| [measure(&planned.with_seed(seed), &server, seed)]);
        cell.add_equal(&first, &second);
    }
    trials::print_row("32 workers, drawn anew", &[cell.equal_fails, cell.equal_changes]);
    assert!(cell.is_right_on_equal_builds());
}

#[test]
fn archives_that_all_met_one_schedule_cannot_judge_a_run_that_met_another() {
    let run = |prompts: u32, seed: u64, start: u64| {
        let flags = format!("--max-tokens 8 --rate 25 --num-prompts {prompts}");
        measure(
            &Planned::new(GoalKind::Sweep, &flags, Lengths::Fixed).with_seed(seed),
            &Server::default(),
            start,
        )
    };
    let mut baselines: Vec<ComparedRun> = (0..8).map(|start| run(60, 0, start)).collect();
    let ttft = |baselines: &[ComparedRun], candidate| {
        let metrics = judge(baselines, &[candidate], &GateRules::default()).metrics;
        metrics.into_iter().find(|judged| judged.metric == Metric::TTFT_P95).unwrap()
    };
    assert!(ttft(&baselines, run(60, 0, 9)).noise_from.is_some());
    for other_arrivals in [run(60, 1, 9), run(90, 0, 9)] {
        let judged = ttft(&baselines, other_arrivals);
        assert_eq!((judged.noise_from, judged.why_noise_is_unknown), (None, UnknownNoise::OtherArrivals));
    }
    // One night with another seed does not make the eight that agree a measure of what seeds do.
    baselines.push(run(60, 1, 8));
    for seed in 2..10 {
        assert_ne!(ttft(&baselines, run(60, seed, 9)).verdict, GateVerdict::Fail, "{seed}");
    }
}

#[test]
fn a_short_open_loop_on_an_idle_server_still_fails_a_large_loss() {
    let flags = "--input-tokens 256 --max-tokens 8 --rate 2 --arrivals constant --num-prompts 24";
    let planned = Planned::new(GoalKind::Sweep, flags, Lengths::Fixed);
    let slow_prefill = Server { prefill_ms: 60.0, ..Server::default() };
    for seed in 0..5 {
        let baseline = measure(&planned, &Server::default(), seed);
        let candidate = measure(&planned, &slow_prefill, 10 + seed);
        assert_eq!(judge(&[baseline], &[candidate], &GateRules::default()).verdict, GateVerdict::Fail);
    }
}

#[test]
fn a_tolerance_for_the_acceptance_rate_asks_nothing_of_a_server_without_speculation() {
    let planned =
        Planned::new(GoalKind::Sweep, "--max-tokens 8 --num-prompts 20 --repeats 3", Lengths::Fixed);
    let [baseline, candidate] = [0, 1].map(|seed| [measure(&planned, &Server::default(), seed)]);
    let tolerances = ["50%", "acceptance_rate=10%"].map(|text| text.parse().unwrap()).into();
    let rules = GateRules { tolerances, ..GateRules::default() };
    assert_eq!(judge(&baseline, &candidate, &rules).verdict, GateVerdict::Pass);
}

#[test]
fn a_candidate_that_falls_behind_fails_with_one_measurement_and_misses_any_slo() {
    let flags = "--input-tokens 256 --max-tokens 32 --rate 11 --num-prompts 300 --slo ttft_p95<=1h";
    let planned = Planned::new(GoalKind::Sweep, flags, Lengths::Fixed);
    let baseline = measure(&planned, &Server::default(), 0);
    let candidate = measure(&planned, &Server::default().with_slowdown(|_| 1.5), 1);
    let failed_checks = |baseline: &ComparedRun, candidate: &ComparedRun| -> Vec<&str> {
        let checks =
            judge(std::slice::from_ref(baseline), std::slice::from_ref(candidate), &GateRules::default())
                .checks;
        checks.iter().filter(|check| check.verdict == GateVerdict::Fail).map(|check| check.name).collect()
    };
    assert_eq!(failed_checks(&baseline, &candidate), ["served", "slo"]);
    assert_eq!(failed_checks(&candidate, &baseline), [""; 0]);
}
