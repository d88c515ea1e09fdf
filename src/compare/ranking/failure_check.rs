//! Keeps a configuration from winning by failing: a request that fails or is corrupt is often a fast one.

use super::Configuration;
use super::cell::Cell;
use crate::analysis::codes;
use crate::compare::FIRST;
use crate::compare::failures::{self, FailureCategory};
use crate::compare::pairing::{self, PointPair};
use crate::compare::run::MeasuredPoint;

/// Marks the cells that have more failures than another configuration, beyond chance.
///
/// Failed requests often come with overload, so they count against their own load. Harmony errors, suspect
/// replies and unstable vectors are faults of the configuration, and count against all its loads.
pub(super) fn mark(cells: &mut [Cell], configurations: &[Configuration]) {
    for (index, own) in configurations.iter().enumerate().filter(|(_, own)| has_any_failure(own)) {
        for other in configurations.iter().filter(|other| other.name != own.name) {
            let pairs = pairing::all_points([&other.runs, &own.runs]);
            let worse_in = |category, pairs: &[PointPair<'_>]| {
                let change = failures::change(category, pairs).filter(|change| change.is_worse())?;
                Some(change.describe([&other.name, &own.name]))
            };
            let corrupt = worse_in(FailureCategory::HarmonyError, &pairs)
                .or_else(|| worse_in(FailureCategory::SuspectReply, &pairs))
                .or_else(|| {
                    let message = format!("{} gave inputs other vectors in the load than alone", own.name);
                    (has_unstable_vectors(own) && !has_unstable_vectors(other)).then_some(message)
                });
            let overall = worse_in(FailureCategory::FailedRequest, &pairs);
            for cell in cells
                .iter_mut()
                .filter(|cell| cell.configuration == index && cell.point.more_failures.is_none())
            {
                let at_load = pairs
                    .iter()
                    .find(|pair| pair.key == cell.point.key)
                    .map_or(&[][..], std::slice::from_ref);
                // Failures that are spread thinly over the loads show only in their sum.
                let its_part =
                    overall.clone().filter(|_| cell.point.failed > Some(0) && is_only_own(at_load));
                cell.point.more_failures = corrupt
                    .clone()
                    .or_else(|| worse_in(FailureCategory::FailedRequest, at_load))
                    .or(its_part);
            }
        }
    }
}

fn is_only_own(pairs: &[PointPair<'_>]) -> bool {
    pairs.iter().all(|pair| pair.is_shared() && pair.repeats(FIRST).all(|repeat| repeat.failed == Some(0)))
}

fn has_any_failure(configuration: &Configuration) -> bool {
    let has_any = |point: &MeasuredPoint| {
        [point.failed, point.harmony, point.suspect].into_iter().any(|count| count > Some(0))
    };
    configuration.runs.iter().flat_map(|run| &run.points).any(has_any) || has_unstable_vectors(configuration)
}

fn has_unstable_vectors(configuration: &Configuration) -> bool {
    configuration.runs.iter().any(|run| run.finding(codes::UNSTABLE_VECTORS).is_some())
}
