//! Leaves out baselines that are far worse than the others.
//!
//! One bad run among the baselines would inflate the variance between runs, so that no later loss could
//! fail. The rule is this project's own heuristic: each baseline is judged as a candidate against the rest.
//! It removes only worse runs, so the noise of those that stay is somewhat underestimated: `tests/rates.rs` measures that.

use std::slice;

use super::{GateRules, GateVerdict, regressions};
use crate::compare::failures::{self, FailureCategory};
use crate::compare::{ComparedRun, comparability, pairing};

/// Of two runs that differ, nothing says which one is the outlier.
const MIN_OTHER_BASELINES: usize = 2;
/// Two runs often agree by chance. Leaving out the third would hide the noise, and fail a healthy candidate.
const MIN_OTHERS_FOR_METRICS: usize = 3;

/// Removes up to half of the baselines, and gives the path of each with the reason. The candidate plays no
/// part, so a broken one cannot select the baselines that are like it.
pub(super) fn remove(baselines: &mut Vec<ComparedRun>, rules: &GateRules) -> Vec<String> {
    let max_outliers = baselines.len() / 2;
    let mut removed = Vec::new();
    while removed.len() < max_outliers {
        let Some(outlier) = remove_first(baselines, rules) else { break };
        removed.push(outlier);
    }
    removed
}

fn remove_first(baselines: &mut Vec<ComparedRun>, rules: &GateRules) -> Option<String> {
    for index in 0..baselines.len() {
        let run = baselines.remove(index);
        if let Some(why) = why_outlier(&run, baselines, rules) {
            return Some(format!("{} ({why})", run.path));
        }
        baselines.insert(index, run);
    }
    None
}

fn why_outlier(run: &ComparedRun, others: &[ComparedRun], rules: &GateRules) -> Option<String> {
    let pairs = pairing::all_points([others, slice::from_ref(run)]);
    for category in FailureCategory::ALL {
        if let Some(change) = failures::change(category, &pairs)
            && change.is_worse()
        {
            return Some(change.describe(["the other baselines", "it"]));
        }
    }
    if others.len() < MIN_OTHER_BASELINES {
        return None;
    }
    let with_other_lengths = others.iter().filter(|other| lengths_differ(other, run)).count();
    if 2 * with_other_lengths > others.len() {
        return Some("its lengths are unlike those of most baselines".to_owned());
    }
    if others.len() < MIN_OTHERS_FOR_METRICS {
        return None;
    }
    let metric_pairs = rules.pair_metrics(&pairs, &|_| true);
    let judged = regressions::judge(&metric_pairs, &rules.tolerances);
    let failed = judged.iter().find(|judged| judged.verdict == GateVerdict::Fail)?;
    Some(format!("its {} at {} is clearly worse than the other baselines'", failed.metric, failed.point))
}

fn lengths_differ(first: &ComparedRun, second: &ComparedRun) -> bool {
    let pairs = pairing::all_points([slice::from_ref(first), slice::from_ref(second)]);
    !comparability::length_mismatches(&pairs).is_empty()
}
