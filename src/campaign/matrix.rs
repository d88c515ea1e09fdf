//! How often a matrix names the right configuration, and how often a gate between two launched builds is right.

use super::gate::{judge, measure};
use super::lengths::Lengths;
use super::run::Planned;
use super::server::Server;
use super::trials::{self, Rate};
use crate::compare::gate::{GateRules, GateVerdict};
use crate::compare::ranking::{self, Configuration};
use crate::model::metric::Metric;
use crate::model::plan::GoalKind;
use crate::model::record::{MatrixPlan, PlannedConfiguration, Tool};

const START_NOISE: f64 = 0.015;
const MAX_FALSE_WINNERS: f64 = 0.05;

#[derive(Clone, Copy)]
struct Machine {
    /// How much longer it takes by the end of the job.
    drift: f64,
    /// How many times as much the starts of the first configuration differ.
    first_noise: f64,
}

/// Launches the configurations in the product's order. Each takes its factor times as long as the default server.
fn matrix(
    planned: &Planned,
    factors: &[f64],
    launches: u32,
    machine: Machine,
    trial: u64,
) -> Vec<Configuration> {
    let plan = MatrixPlan {
        format_version: 1,
        tool: Tool::default(),
        settings: Default::default(),
        nonce: String::new(),
        launches,
        objective: String::new(),
        configurations: vec![PlannedConfiguration::default(); factors.len()],
    };
    let order = plan.all_launches();
    let named = |index: usize| Configuration { name: index.to_string(), ..Configuration::default() };
    let mut configurations: Vec<Configuration> = (0..factors.len()).map(named).collect();
    for (place, launch) in order.iter().enumerate() {
        let factor =
            factors[launch.configuration] * (1.0 + machine.drift * place as f64 / (order.len() - 1) as f64);
        let start_noise = START_NOISE * if launch.configuration == 0 { machine.first_noise } else { 1.0 };
        let server = Server { start_noise, ..Server::default() }.with_slowdown(move |_| factor);
        let mut run = measure(planned, &server, 1000 * trial + place as u64);
        run.info.started = format!("{place:04}");
        configurations[launch.configuration].runs.push(run);
    }
    configurations
}

#[test]
fn equal_configurations_seldom_have_a_sole_winner_and_a_better_one_is_found() {
    // The two highest loads are both past the server's slots, so which is the best is a matter of chance too.
    let planned =
        Planned::new(GoalKind::Sweep, "--concurrency 2,8,12 --num-prompts 24 --max-tokens 8", Lengths::Fixed);
    let best = |factors: &[f64], machine: Machine, trial: u64| {
        ranking::of_matrix(&matrix(&planned, factors, 3, machine, trial), Metric::OutputThroughput).first.best
    };
    trials::print_heading(&[
        "Configurations, drift, noise of one",
        "Equal: a sole winner",
        "One 10% faster: it leads",
        "It wins alone",
    ]);
    for (count, drift, first_noise) in
        [(8, 0.0, 1.0), (8, 0.1, 1.0), (8, 0.0, 5.0), (2, 0.1, 1.0), (2, 0.0, 5.0)]
    {
        let machine = Machine { drift, first_noise };
        let [mut false_winner, mut leads, mut wins] = [Rate::default(); 3];
        for trial in 0..trials::count(4) {
            let mut factors = vec![1.0; count];
            false_winner.add(best(&factors, machine, trial).len() == 1);
            let faster = trial as usize % count;
            factors[faster] = 1.0 / 1.1;
            let best = best(&factors, machine, trial);
            leads.add(best[0] == faster.to_string());
            wins.add(best == [faster.to_string()]);
        }
        trials::print_row(
            format!("{count}, {}%, {first_noise}x", 100.0 * drift),
            &[false_winner, leads, wins],
        );
        assert!(false_winner.is_at_most(MAX_FALSE_WINNERS));
        assert!(first_noise > 1.0 || leads.is_at_least(0.99));
    }
}

#[test]
fn a_gate_between_builds_launched_in_turn_needs_no_history() {
    let planned =
        Planned::new(GoalKind::Sweep, "--concurrency 1,8 --num-prompts 10x --max-tokens 8", Lengths::Fixed);
    let verdict = |factor: f64, trial: u64| {
        let builds = matrix(&planned, &[1.0, factor], 6, Machine { drift: 0.02, first_noise: 1.0 }, trial);
        judge(&builds[0].runs, &builds[1].runs, &GateRules::default()).verdict
    };
    let [mut passes, mut fails, mut slower_fails] = [Rate::default(); 3];
    for trial in 0..trials::count(3) {
        let of_equal = verdict(1.0, trial);
        passes.add(of_equal == GateVerdict::Pass);
        fails.add(of_equal == GateVerdict::Fail);
        slower_fails.add(verdict(1.15, trial) == GateVerdict::Fail);
    }
    trials::print_heading(&["Launches", "Equal pass", "Equal fail", "15% slower fail"]);
    trials::print_row(6, &[passes, fails, slower_fails]);
    assert!(fails.is_at_most(0.01) && slower_fails.is_at_least(0.95));
}
