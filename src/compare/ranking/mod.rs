//! Which configuration is best within the SLOs, and which cannot be told from it.

mod caveats;
mod cell;
mod effects;
mod failure_check;
mod launch_noise;
mod leaders;
mod result;
mod standings;

use std::collections::BTreeMap;

pub(crate) use self::result::{
    BestAtLoad, Change, RankedPoint, Ranking, SlosMet, SpeculationAtLoad, SpeculationEffect, Standing, Tie,
    VariableEffect, WorkloadRanking,
};
use super::findings::note;
use super::sides::ComparisonSide;
use super::{ComparedRun, PointKey};
use crate::model::metric::Metric;
use crate::model::record::{FailedLaunch, LaunchStatus};
use crate::model::slo::Slo;

/// A configuration of a matrix, or a side of `compare`. Each run counts as a launch.
#[derive(Default)]
pub(crate) struct Configuration {
    pub name: String,
    pub values: BTreeMap<String, String>,
    pub command: Option<String>,
    /// Those that the matrix has yet to make.
    pub missing_launches: usize,
    pub runs: Vec<ComparedRun>,
    pub failures: Vec<FailedLaunch>,
}

struct RankingRules {
    objective: Metric,
    slos: Vec<Slo>,
    /// Only launches then show noise. Other sides may show it by their repeats or their requests.
    is_matrix: bool,
}

impl Configuration {
    fn status(&self) -> LaunchStatus {
        if self.failures.iter().any(|failure| failure.status == LaunchStatus::Died) {
            LaunchStatus::Died
        } else if !self.runs.is_empty() {
            LaunchStatus::Measured
        } else if self.failures.is_empty() {
            LaunchStatus::NotRun
        } else {
            LaunchStatus::FailedToStart
        }
    }
}

pub(crate) fn of_matrix(configurations: &[Configuration], objective: Metric) -> Ranking {
    let mut ranking = rank(configurations, objective, true);
    let leader = configurations.iter().find(|one| Some(&one.name) == ranking.first.best.first());
    ranking.findings.extend(caveats::about_matrix(configurations, leader));
    ranking.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    ranking
}

pub(crate) fn of_sides(sides: Vec<ComparisonSide>, objective: Metric) -> Ranking {
    let configuration =
        |ComparisonSide { name, runs, .. }| Configuration { name, runs, ..Configuration::default() };
    rank(&sides.into_iter().map(configuration).collect::<Vec<_>>(), objective, false)
}

fn rank(configurations: &[Configuration], objective: Metric, is_matrix: bool) -> Ranking {
    let runs = || configurations.iter().flat_map(|one| &one.runs);
    let mut findings = Vec::new();
    let mut slos = runs().next().map(|run| run.info.plan.slos.clone()).unwrap_or_default();
    let is_same = |others: &[Slo]| others.len() == slos.len() && others.iter().all(|slo| slos.contains(slo));
    if !runs().all(|run| is_same(&run.info.plan.slos)) {
        slos.clear();
        let message = "The runs were not all judged by the same SLOs, so the ranking has none.";
        findings.push(note("unequal_slos", message, "--slo sets them for all archives."));
    }
    let rules = RankingRules { objective, slos, is_matrix };

    let mut keys: Vec<PointKey> =
        runs().flat_map(|run| &run.points).filter(|point| point.is_complete).map(|point| point.key).collect();
    keys.sort_by(PointKey::order);
    keys.dedup();
    let mut rankings = keys
        .chunk_by(|a, b| a.workload == b.workload)
        .map(|keys| standings::at(keys, configurations, &rules));
    let first = rankings.next().unwrap_or_else(|| standings::at(&[], configurations, &rules));
    let other_workloads: Vec<WorkloadRanking> = rankings.collect();
    for finding in std::iter::once(&first)
        .chain(&other_workloads)
        .flat_map(|ranking| caveats::about_workload(ranking, &rules))
    {
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    Ranking {
        objective,
        slos: rules.slos.iter().map(Slo::to_string).collect(),
        simulated: runs().any(ComparedRun::is_simulated),
        partial: configurations.iter().any(|one| one.missing_launches > 0),
        first,
        other_workloads,
        findings,
    }
}
