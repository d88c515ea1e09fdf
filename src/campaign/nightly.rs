//! The CI jobs of docs/gate.md, night after night.

use super::gate::{judge, measure};
use super::lengths::Lengths;
use super::run::Planned;
use super::server::Server;
use super::trials::{self, Rate};
use crate::compare::ComparedRun;
use crate::compare::gate::{GateRules, GateVerdict};
use crate::model::plan::GoalKind;

const DOCS: &str = include_str!("../../docs/gate.md");
/// The jobs' `--last`.
const BASELINES: usize = 10;
/// Judged in a row, each with a full history before it.
const NIGHTS: usize = 11;

/// The tolerances that both jobs give.
fn documented_rules() -> GateRules {
    let jobs: Vec<&str> =
        DOCS.lines().filter(|line| line.contains("--junit gate.xml")).map(str::trim).collect();
    assert_eq!(jobs, [jobs[0]; 2]);
    let words: Vec<&str> = jobs[0].split(' ').collect();
    let values = words.windows(2).filter(|pair| pair[0] == "--tolerance").flat_map(|pair| pair[1].split(','));
    GateRules { tolerances: values.map(|value| value.parse().unwrap()).collect(), ..GateRules::default() }
}

#[test]
fn the_documented_jobs_pass_healthy_nights_and_fail_regressions() {
    let trials = trials::count(1).div_ceil(NIGHTS as u64);
    // TTFT is the noisy figure, so a single trial saves its time on the replies and the highest load.
    let shorter = if trials == 1 { "--max-tokens 4 --concurrency 1,4" } else { "" };
    let planned = Planned::new(GoalKind::Sweep, &format!("--profile ci-gate {shorter}"), Lengths::Fixed);
    let healthy = Server { slots: 48, prefill_jitter_ms: 15.0, start_noise: 0.015, ..Server::default() };
    let slower = healthy.clone().with_slowdown(|_| 1.2);
    let slower_prefill =
        Server { prefill_ms_per_token: 1.5 * healthy.prefill_ms_per_token, ..healthy.clone() };

    let mut rows = [("default", GateRules::default()), ("the jobs'", documented_rules())]
        .map(|(name, rules)| (name, rules, [Rate::default(); 4]));
    for trial in 0..trials {
        let night = |server: &Server, number: usize| measure(&planned, server, 100 * trial + number as u64);
        let history: Vec<ComparedRun> =
            (0..BASELINES + NIGHTS).map(|number| night(&healthy, number)).collect();
        let regressions = [night(&slower, 98), night(&slower_prefill, 99)];
        for (_, rules, [passes, fails, slower_fails, slower_prefill_fails]) in &mut rows {
            for nights in history.windows(BASELINES + 1) {
                let (baselines, tonight) = nights.split_at(BASELINES);
                let verdict = judge(baselines, tonight, rules).verdict;
                passes.add(verdict == GateVerdict::Pass);
                fails.add(verdict == GateVerdict::Fail);
                slower_fails.add(judge(baselines, &regressions[..1], rules).verdict == GateVerdict::Fail);
                slower_prefill_fails
                    .add(judge(baselines, &regressions[1..], rules).verdict == GateVerdict::Fail);
            }
        }
    }
    trials::print_heading(&[
        "Tolerances",
        "Healthy pass",
        "Healthy fail",
        "Slower fail",
        "Slower prefill fail",
    ]);
    for (name, _, rates) in &rows {
        trials::print_row(name, rates);
    }
    let [_, (_, _, [passes, fails, slower_fails, slower_prefill_fails])] = rows;
    assert!(passes.hits as f64 >= 0.9 * passes.trials as f64);
    assert!(fails.is_at_most(0.01));
    assert!(slower_fails.is_at_least(1.0));
    assert!(slower_prefill_fails.is_at_least(1.0));
}
