//! Tests of `compare` and the gate as a whole, and their shared helpers.

mod from_records;
mod rates;
mod result_files;
mod sides;
mod synthetic;
mod verdicts;

use crate::compare::Run;
use crate::compare::gate::{self, Evidence, Judgement, Rules, Verdict};

fn judged_by(rules: &Rules, baselines: Vec<Run>, candidates: Vec<Run>) -> Judgement {
    gate::judge(Evidence { baselines, candidates, ..Evidence::default() }, rules)
}

fn judged(baseline: Run, candidate: Run) -> Judgement {
    judged_by(&Rules::default(), vec![baseline], vec![candidate])
}

/// The worst verdict among the checks of this name.
fn check_verdict(judgement: &Judgement, name: &str) -> Verdict {
    judgement.checks.iter().filter(|check| check.name == name).map(|check| check.verdict).max().unwrap()
}

fn assert_fits_a_terminal(text: &str) {
    for line in text.lines() {
        assert!(line.chars().count() <= 80, "{line}");
    }
}
