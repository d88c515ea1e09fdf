//! What a reader must know before trusting a ranking.

use super::{Configuration, RankingRules, WorkloadRanking};
use crate::analysis::Finding;
use crate::analysis::setup::Aspect;
use crate::base::text::{counted, listed};
use crate::compare::findings::{self, note, warning};
use crate::compare::{comparability, pairing};
use crate::model::record::LaunchStatus;

/// `compare` has these from its sides already.
pub(super) fn about_matrix(configurations: &[Configuration], leader: Option<&Configuration>) -> Vec<Finding> {
    let mut all = Vec::new();
    let missing: usize = configurations.iter().map(|one| one.missing_launches).sum();
    if missing > 0 {
        let message =
            format!("The matrix lacks {missing} of its launches, so a drift of the machine may favour some.");
        all.push(warning("partial", message, "`bench-serving matrix --resume` makes them."));
    }
    for one in
        configurations.iter().filter(|one| one.status() == LaunchStatus::Measured && !one.failures.is_empty())
    {
        let message = format!("{} failed to start in {} of its launches.", one.name, one.failures.len());
        all.push(warning("failed_starts", message, "Its results are those of the others."));
    }
    if let Some(leader) = leader {
        all.extend(about_other_work(leader, configurations));
    }
    all.extend(about_each(configurations));
    all
}

/// A warning that many configurations have is said once.
fn about_each(configurations: &[Configuration]) -> Vec<Finding> {
    let mut by_code: Vec<(Finding, Vec<String>)> = Vec::new();
    for one in configurations.iter().filter(|one| !one.runs.is_empty()) {
        // A partial archive here is one whose server died, which its status says.
        for finding in
            findings::about_side(&one.name, &one.runs).into_iter().filter(|finding| finding.code != "partial")
        {
            match by_code.iter_mut().find(|(first, _)| first.code == finding.code) {
                Some((_, others)) => others.push(one.name.clone()),
                None => by_code.push((finding, Vec::new())),
            }
        }
    }
    let merged = |(mut first, others): (Finding, Vec<String>)| {
        first.message.extend(listed(others.into_iter()).map(|names| format!(" Likewise for {names}.")));
        first
    };
    by_code.into_iter().map(merged).collect()
}

fn about_other_work(leader: &Configuration, configurations: &[Configuration]) -> Option<Finding> {
    let mut differing = configurations.iter().filter(|other| other.name != leader.name).filter_map(|other| {
        let sides = [leader.runs.as_slice(), other.runs.as_slice()];
        let asked = comparability::differences(sides)
            .into_iter()
            .filter(|difference| difference.aspect == Aspect::Work);
        let asked = listed(asked.map(|difference| difference.to_string()))
            .map(|list| format!("The request parameters differ: {list}."));
        let delivered = || {
            comparability::describe_mismatches(&comparability::length_mismatches(&pairing::complete_points(
                sides,
            )))
        };
        Some((other.name.clone(), asked.or_else(delivered)?))
    });
    let (name, why) = differing.next()?;
    let mut message = format!("{} and {name} did not do the same work. {why}", leader.name);
    message.extend(listed(differing.map(|(name, _)| name)).map(|names| format!(" Nor did {names}.")));
    Some(warning("different_work", message, "The ranking is partly that of the work."))
}

pub(super) fn about_workload(ranking: &WorkloadRanking, rules: &RankingRules) -> Vec<Finding> {
    let mut all = Vec::new();
    for standing in ranking.configurations.iter().filter(|standing| standing.left_out.is_none()) {
        let with_failures =
            standing.points.iter().filter_map(|point| Some((point.key, point.more_failures.as_ref()?)));
        if let Some((_, why)) = with_failures.clone().next() {
            let keys = listed(with_failures.map(|(key, _)| key.to_string())).unwrap_or_default();
            let advice = if standing.best_point().is_some_and(|point| point.more_failures.is_some()) {
                "Every other configuration has a fault too, so it is ranked all the same.".to_owned()
            } else {
                format!("So it is not ranked at {keys}.")
            };
            all.push(warning("more_failures", format!("{why}, which is beyond chance."), &advice));
        }
    }
    let Some(leader) = ranking.best.first().and_then(|name| ranking.standing_of(name)) else { return all };
    if rules.is_matrix && leader.interval.is_none() {
        let message =
            "One launch of each does not show how launches differ, so none can be told from another.";
        all.push(note("one_launch", message, "Use --launches 3, which --resume also takes."));
    }
    let is_at_highest =
        leader.points.len() > 1 && leader.points.last().map(|point| point.key) == leader.best_load;
    if is_at_highest && rules.objective.improves_with_load() {
        let message = format!(
            "The best load of {} is the highest of its {}.",
            leader.name,
            counted(leader.points.len() as u64, "load")
        );
        all.push(note("best_at_highest_load", message, "A higher one may do better, and change the order."));
    }
    all
}
