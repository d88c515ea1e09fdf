//! Tests of `compare` and the gate as a whole, and their shared helpers.

mod detection;
mod from_records;
mod ranking;
mod rates;
mod result_files;
mod sides;
mod synthetic;
mod verdicts;

use crate::compare::ComparedRun;
use crate::compare::gate::{self, GateInput, GateRules, GateVerdict, Judgement};

fn judged_by(rules: &GateRules, baselines: Vec<ComparedRun>, candidates: Vec<ComparedRun>) -> Judgement {
    gate::judge(GateInput { baselines, candidates, ..GateInput::default() }, rules)
}

fn judged(baseline: ComparedRun, candidate: ComparedRun) -> Judgement {
    judged_by(&GateRules::default(), vec![baseline], vec![candidate])
}

/// The worst verdict among the checks of this name.
fn check_verdict(judgement: &Judgement, name: &str) -> GateVerdict {
    judgement.checks.iter().filter(|check| check.name == name).map(|check| check.verdict).max().unwrap()
}

fn assert_fits_a_terminal(text: &str) {
    for line in text.lines() {
        assert!(line.chars().count() <= 80, "{line}");
    }
}
