//! What a matrix stores beside its archives: its plan, and the launches that failed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Tool;
use crate::model::settings::Settings;

/// `matrix.json`. Its commands are a record, and are never run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MatrixPlan {
    pub format_version: u32,
    pub tool: Tool,
    pub settings: Settings,
    /// Shared by all launches, so that they send the same prompts.
    pub nonce: String,
    /// Of each configuration.
    pub launches: u32,
    pub objective: String,
    pub configurations: Vec<PlannedConfiguration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlannedConfiguration {
    pub name: String,
    /// Each variable's value, or its label.
    pub values: BTreeMap<String, String>,
    /// Inside the matrix's own.
    pub folder: String,
    /// With its variables filled in.
    pub command: Option<String>,
    /// The loads that get a launch each. Empty if one launch serves them all.
    pub concurrencies: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PlannedLaunch {
    /// Its index in the plan.
    pub configuration: usize,
    pub concurrency: Option<u32>,
    /// From 0.
    pub round: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LaunchStatus {
    Measured,
    FailedToStart,
    Died,
    /// The matrix ended before its turn.
    NotRun,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailedLaunch {
    pub status: LaunchStatus,
    pub concurrency: Option<u32>,
    pub message: String,
    /// The end of the server's log.
    pub log: Vec<String>,
    /// The name of the archive that holds what it measured before it died.
    pub archive: Option<String>,
}

impl PlannedConfiguration {
    /// The `concurrency` of each launch of a round.
    pub fn loads(&self) -> Vec<Option<u32>> {
        if self.concurrencies.is_empty() {
            vec![None]
        } else {
            self.concurrencies.iter().copied().map(Some).collect()
        }
    }
}

impl MatrixPlan {
    pub const MAX_CONFIGURATIONS: usize = 500;

    /// In the order in which they are made. Each round has every configuration once.
    pub fn all_launches(&self) -> Vec<PlannedLaunch> {
        let most_loads = self.configurations.iter().map(|one| one.concurrencies.len()).max().unwrap_or(0);
        let mut launches = Vec::new();
        for (order, round) in launch_order(self.configurations.len(), self.launches).into_iter().zip(0..) {
            for load in 0..most_loads.max(1) {
                for &configuration in &order {
                    let concurrency = self.configurations[configuration].concurrencies.get(load).copied();
                    if concurrency.is_some() || load == 0 {
                        launches.push(PlannedLaunch { configuration, concurrency, round });
                    }
                }
            }
        }
        launches
    }
}

/// The configurations' order in each round. Their mean places come out equal, or as near as whole numbers allow,
/// so that a machine that drifts steadily favours none.
fn launch_order(configurations: usize, rounds: u32) -> Vec<Vec<usize>> {
    let mut sum_of_places = vec![0; configurations];
    let mut orders = Vec::new();
    for round in 0..rounds {
        let mut order: Vec<usize> = (0..configurations).collect();
        if round == 1 && !rounds.is_multiple_of(2) {
            // Pairs of rounds even out by reversal. Three do so only if the second starts in the middle.
            order.rotate_left(configurations / 2);
        } else {
            order.sort_by_key(|&configuration| Reverse(sum_of_places[configuration]));
        }
        for (place, &configuration) in order.iter().enumerate() {
            sum_of_places[configuration] += place;
        }
        orders.push(order);
    }
    orders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_configuration_comes_later_than_another_on_average() {
        for configurations in 1..=12 {
            for rounds in 2..=7 {
                let orders = launch_order(configurations, rounds);
                let place = |order: &Vec<usize>, one| order.iter().position(|&other| other == one).unwrap();
                let sums: Vec<usize> = (0..configurations)
                    .map(|one| orders.iter().map(|order| place(order, one)).sum())
                    .collect();
                let cannot_be_equal = configurations.is_multiple_of(2) && !rounds.is_multiple_of(2);
                let spread = sums.iter().max().unwrap() - sums.iter().min().unwrap();
                assert_eq!(spread, usize::from(cannot_be_equal), "{configurations} x {rounds}");
            }
        }
    }
}
