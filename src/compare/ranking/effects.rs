//! What each variable did, and what speculation did at each load.

use super::cell::{Cell, weighted_change};
use super::{Configuration, RankingRules, SpeculationAtLoad, SpeculationEffect, VariableEffect};
use crate::base::text::distinct;
use crate::compare::error_rates::FAMILY_ALPHA;
use crate::compare::metric_change::ChangeOutcome;

/// A configuration with its best cell.
type Valued<'a> = (&'a Configuration, &'a Cell);

/// Each value against the variable's first that has a result. `best_cells` has an item for each configuration.
pub(super) fn of_variables(
    configurations: &[Configuration],
    best_cells: &[Option<&Cell>],
    rules: &RankingRules,
) -> Vec<VariableEffect> {
    let valued: Vec<Valued<'_>> =
        configurations.iter().zip(best_cells).filter_map(|(one, cell)| Some((one, (*cell)?))).collect();
    let mut steps = Vec::new();
    for variable in distinct(configurations.iter().flat_map(|one| one.values.keys())) {
        let Some(from) = valued.iter().find_map(|(one, _)| one.values.get(variable)) else { continue };
        let labels = distinct(configurations.iter().filter_map(|one| one.values.get(variable)));
        steps.extend(labels.into_iter().filter(|&to| to != from).map(|to| (variable, from, to)));
    }
    let tail_alpha = FAMILY_ALPHA / 2.0 / steps.len() as f64;
    let effect = |(variable, from, to): (&String, &String, &String)| {
        let with = |label| valued.iter().filter(move |(one, _)| one.values.get(variable) == Some(label));
        let mut pairs = Vec::new();
        for (base, base_cell) in with(from) {
            let alike = with(to).filter(|(other, _)| differing_variables(base, other) == 1);
            pairs.extend(alike.map(|(_, cell)| (*base_cell, *cell)));
        }
        let changes = || pairs.iter().filter_map(|(base, cell)| Some((cell.log? - base.log?).exp_m1()));
        let range = changes().reduce(f64::min).zip(changes().reduce(f64::max)).filter(|_| pairs.len() > 1);
        let mut mean = if pairs.is_empty() {
            None
        } else {
            weighted_change(&mean_of_pairs(&pairs), rules.objective, tail_alpha)
        };
        if let Some(mean) = &mut mean
            && pairs.iter().any(|(base, cell)| cell.is_uneven_with(base, rules.objective))
        {
            mean.outcome = ChangeOutcome::NotComparable;
        }
        VariableEffect {
            variable: variable.clone(),
            from: from.clone(),
            to: to.clone(),
            mean,
            range: range.map(Into::into),
        }
    };
    steps.into_iter().map(effect).collect()
}

/// The weights that give the mean of their differences. A cell may be in several pairs.
fn mean_of_pairs<'a>(pairs: &[(&'a Cell, &'a Cell)]) -> Vec<(f64, &'a Cell)> {
    let mut terms: Vec<(f64, &Cell)> = Vec::new();
    let share = 1.0 / pairs.len() as f64;
    for (weight, cell) in pairs.iter().flat_map(|&(base, cell)| [(-share, base), (share, cell)]) {
        match terms.iter_mut().find(|(_, known)| known.configuration == cell.configuration) {
            Some((sum, _)) => *sum += weight,
            None => terms.push((weight, cell)),
        }
    }
    terms
}

/// Of those that both have.
fn differing_variables(one: &Configuration, other: &Configuration) -> usize {
    one.values
        .iter()
        .filter(|&(name, label)| other.values.get(name).is_some_and(|other| other != label))
        .count()
}

pub(super) fn of_speculation(
    configurations: &[Configuration],
    cells: &[Cell],
    contenders: &[&Cell],
    rules: &RankingRules,
) -> Vec<SpeculationEffect> {
    let cells_of =
        |index: usize| cells.iter().filter(move |cell| cell.configuration == index && cell.log.is_some());
    let speculates = |index: &usize| {
        cells_of(*index).any(|cell| cell.point.acceptance_rate.or(cell.point.acceptance_length).is_some())
    };
    let measured = (0..configurations.len()).filter(|&index| cells_of(index).next().is_some());
    let (speculating, plain): (Vec<usize>, Vec<usize>) = measured.partition(speculates);
    let intervals = speculating.iter().flat_map(|&index| cells_of(index)).count();
    let tail_alpha = FAMILY_ALPHA / 2.0 / intervals as f64;
    let mut effects = Vec::new();
    for index in speculating {
        let own = &configurations[index];
        let Some(&base) = plain.iter().find(|&&base| differing_variables(own, &configurations[base]) <= 1)
        else {
            continue;
        };
        let at_load = |cell: &Cell| {
            let point = &cell.point;
            let base_cell = cells_of(base).find(|other| other.point.key == point.key)?;
            let is_ranked = |cell: &Cell| contenders.iter().any(|contender| std::ptr::eq(*contender, cell));
            let mut change = cell.change_from(base_cell, rules, tail_alpha)?;
            if !is_ranked(cell) || !is_ranked(base_cell) || cell.is_uneven_with(base_cell, rules.objective) {
                change.outcome = ChangeOutcome::NotComparable;
            }
            Some(SpeculationAtLoad {
                key: point.key,
                change,
                acceptance_length: point.acceptance_length,
                acceptance_rate: point.acceptance_rate,
                acceptance_by_position: point.acceptance_by_position.clone(),
            })
        };
        let loads = cells_of(index).filter_map(at_load).collect();
        effects.push(SpeculationEffect {
            configuration: own.name.clone(),
            against: configurations[base].name.clone(),
            loads,
        });
    }
    effects.retain(|effect| !effect.loads.is_empty());
    effects
}
