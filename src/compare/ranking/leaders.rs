//! Picks the best of many, and keeps all that cannot be told from it.
//!
//! This is subset selection (Gupta, 1965), with Bonferroni's bound over every load of every rival.

use super::cell::Cell;
use super::{RankingRules, SlosMet, Tie};
use crate::compare::error_rates::FAMILY_ALPHA;
use crate::compare::metric_change::ChangeOutcome;
use crate::model::metric::Metric;

pub(super) struct Leaders<'a> {
    pub leader: &'a Cell,
    /// The other configurations that may be as good, the likeliest first.
    pub ties: Vec<(usize, Tie)>,
    /// At which each rival was tested.
    pub tail_alpha: f64,
}

pub(super) fn best_of<'a>(cells: impl IntoIterator<Item = &'a Cell>, objective: Metric) -> Option<&'a Cell> {
    cells
        .into_iter()
        .filter(|cell| cell.log.is_some())
        .min_by(|a, b| a.loss(objective).total_cmp(&b.loss(objective)))
}

impl<'a> Leaders<'a> {
    /// The leader must always have met the SLOs. A rival that sometimes did may only have been unlucky.
    pub fn within_slos(cells: &[&'a Cell], rules: &RankingRules) -> Option<Self> {
        let leader = best_of(
            cells.iter().copied().filter(|cell| cell.point.slos_met == SlosMet::Always),
            rules.objective,
        )?;
        Some(Self::against(
            leader,
            cells.iter().copied().filter(|cell| cell.point.slos_met != SlosMet::Never),
            rules,
        ))
    }

    pub fn whatever_the_slos(cells: &[&'a Cell], rules: &RankingRules) -> Option<Self> {
        Some(Self::against(best_of(cells.iter().copied(), rules.objective)?, cells.iter().copied(), rules))
    }

    fn against(leader: &'a Cell, cells: impl Iterator<Item = &'a Cell>, rules: &RankingRules) -> Self {
        let mut rivals: Vec<&Cell> =
            cells.filter(|cell| cell.configuration != leader.configuration && cell.log.is_some()).collect();
        rivals.sort_by(|a, b| a.loss(rules.objective).total_cmp(&b.loss(rules.objective)));
        let tail_alpha = FAMILY_ALPHA / 2.0 / rivals.len().max(1) as f64;
        let mut leaders = Self { leader, ties: Vec::new(), tail_alpha };
        for (index, rival) in rivals.iter().enumerate() {
            let is_its_best = rival.point.slos_met == leader.point.slos_met
                && rivals[..index].iter().all(|better| better.configuration != rival.configuration);
            if let Some(tie) = leaders.tie_with(rival, is_its_best, rules) {
                leaders.add_tie(rival.configuration, tie);
            }
        }
        leaders
    }

    /// Absent if it is clearly behind.
    fn tie_with(&self, rival: &Cell, is_its_best: bool, rules: &RankingRules) -> Option<Tie> {
        // The noise of other configurations does not vouch for a single launch.
        if rules.is_matrix && self.leader.point.launches == 1 {
            return Some(Tie::SingleLaunch);
        }
        match rival.change_from(self.leader, rules, self.tail_alpha)?.outcome {
            ChangeOutcome::Worse => self.leader.head_start(rival, rules.objective),
            _ if is_its_best => Some(Tie::WithinNoise),
            _ => Some(Tie::AtAnotherLoad),
        }
    }

    pub fn tie_of(&self, configuration: usize) -> Option<Tie> {
        self.ties.iter().find(|(index, _)| *index == configuration).map(|&(_, tie)| tie)
    }

    /// A configuration keeps its first reason.
    pub fn add_tie(&mut self, configuration: usize, tie: Tie) {
        if self.tie_of(configuration).is_none() {
            self.ties.push((configuration, tie));
        }
    }
}
