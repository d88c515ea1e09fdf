//! The ranking of one workload.

use super::cell::{Cell, cells_at};
use super::leaders::{Leaders, best_of};
use super::{
    BestAtLoad, Configuration, RankingRules, SlosMet, Standing, Tie, WorkloadRanking, effects, failure_check,
};
use crate::analysis::Distribution;
use crate::compare::error_rates::FAMILY_ALPHA;
use crate::compare::{ComparedRun, PointKey};
use crate::model::metric::Metric;
use crate::model::record::LaunchStatus;

/// `keys` are those of the workload, by rising load.
pub(super) fn at(
    keys: &[PointKey],
    configurations: &[Configuration],
    rules: &RankingRules,
) -> WorkloadRanking {
    let mut cells: Vec<Cell> = keys.iter().flat_map(|&key| cells_at(key, configurations, rules)).collect();
    failure_check::mark(&mut cells, configurations);
    // The intervals hold together, so that of the best holds although it was picked for being high.
    let tail_alpha = FAMILY_ALPHA / 2.0 / cells.len() as f64;
    for cell in &mut cells {
        cell.point.interval = cell.interval(rules.objective, tail_alpha);
    }
    mark_pareto_front(&mut cells, configurations);

    let contenders = contenders(&cells, configurations);
    let mut leaders = Leaders::within_slos(&contenders, rules);
    if let Some(leaders) = &mut leaders {
        add_untried(leaders, &contenders, configurations, rules);
    }
    let best_cell = |index: usize| best_within_slos(contenders.iter().copied(), index, rules);
    let best_cells: Vec<Option<&Cell>> = (0..configurations.len()).map(best_cell).collect();
    let standing = |(index, configuration)| {
        let own: Vec<&Cell> = cells.iter().filter(|cell| cell.configuration == index).collect();
        let tie = leaders.as_ref().and_then(|leaders| leaders.tie_of(index));
        Standing { tie, ..standing(configuration, &own, best_cells[index], leaders.as_ref(), rules) }
    };
    let at_load = |&key: &PointKey| {
        let at_key: Vec<&Cell> = contenders.iter().copied().filter(|cell| cell.point.key == key).collect();
        let leaders =
            Leaders::within_slos(&at_key, rules).or_else(|| Leaders::whatever_the_slos(&at_key, rules))?;
        let point = &leaders.leader.point;
        let meets_slos = point.slos_met == SlosMet::Always;
        Some(BestAtLoad { key, best: names(&leaders, configurations), value: point.value?, meets_slos })
    };
    WorkloadRanking {
        workload: keys.first().map(|key| key.workload),
        best: leaders.as_ref().map(|leaders| names(leaders, configurations)).unwrap_or_default(),
        configurations: configurations.iter().enumerate().map(standing).collect(),
        best_by_load: keys.iter().filter_map(at_load).collect(),
        variables: effects::of_variables(configurations, &best_cells, rules),
        speculation: effects::of_speculation(configurations, &cells, &contenders, rules),
    }
}

/// Those that may win: without a server that died, and without more failures than the others unless all have some.
fn contenders<'a>(cells: &'a [Cell], configurations: &[Configuration]) -> Vec<&'a Cell> {
    let mut alive: Vec<&Cell> = cells
        .iter()
        .filter(|cell| configurations[cell.configuration].status() == LaunchStatus::Measured)
        .collect();
    if alive.iter().any(|cell| cell.point.more_failures.is_none() && cell.log.is_some()) {
        alive.retain(|cell| cell.point.more_failures.is_none());
    }
    alive
}

fn best_within_slos<'a>(
    cells: impl Iterator<Item = &'a Cell>,
    configuration: usize,
    rules: &RankingRules,
) -> Option<&'a Cell> {
    best_of(
        cells.filter(|cell| cell.configuration == configuration && cell.point.slos_met == SlosMet::Always),
        rules.objective,
    )
}

/// One that was never tried at the leader's load has not lost, unless a lower load already was too much for it.
fn add_untried(
    leaders: &mut Leaders<'_>,
    contenders: &[&Cell],
    configurations: &[Configuration],
    rules: &RankingRules,
) {
    let key = leaders.leader.point.key;
    for (index, configuration) in configurations.iter().enumerate() {
        let was_tried = !configuration.failures.is_empty()
            || configuration
                .runs
                .iter()
                .flat_map(|run| &run.points)
                .any(|point| point.key == key && point.is_complete);
        let own = || contenders.iter().filter(|cell| cell.configuration == index);
        let missed_below =
            own().any(|cell| cell.point.slos_met == SlosMet::Never && cell.point.key.order(&key).is_lt());
        let is_in_running =
            own().next().is_some() || (rules.is_matrix && configuration.status() == LaunchStatus::NotRun);
        if is_in_running && !was_tried && !missed_below {
            leaders.add_tie(index, Tie::Untried);
        }
    }
}

fn names(leaders: &Leaders<'_>, configurations: &[Configuration]) -> Vec<String> {
    let indices =
        std::iter::once(&leaders.leader.configuration).chain(leaders.ties.iter().map(|(index, _)| index));
    indices.map(|&index| configurations[index].name.clone()).collect()
}

/// `best` is its best cell among those that may win.
fn standing(
    configuration: &Configuration,
    cells: &[&Cell],
    best: Option<&Cell>,
    leaders: Option<&Leaders<'_>>,
    rules: &RankingRules,
) -> Standing {
    let within_slos = cells.iter().copied().filter(|cell| cell.point.slos_met == SlosMet::Always);
    let shown = best.or_else(|| best_of(within_slos, rules.objective));
    let against_best = |(cell, leaders): (&Cell, &Leaders<'_>)| {
        let is_leader = cell.configuration == leaders.leader.configuration;
        if is_leader { None } else { cell.change_from(leaders.leader, rules, leaders.tail_alpha) }
    };
    let runs = &configuration.runs;
    let startups = runs.iter().filter_map(|run| Some(run.info.launch.as_ref()?.startup_s));
    Standing {
        name: configuration.name.clone(),
        values: configuration.values.clone(),
        status: configuration.status(),
        startup_s: Distribution::of(startups).map(|startups| startups.p50),
        archives: runs.iter().map(|run| run.path.clone()).collect(),
        best_load: shown.map(|cell| cell.point.key),
        value: shown.and_then(|cell| cell.point.value),
        interval: shown.and_then(|cell| cell.point.interval),
        against_best: shown.zip(leaders).and_then(against_best),
        tie: None,
        left_out: best.is_none().then(|| why_left_out(configuration, cells, shown, rules)),
        command: configuration
            .command
            .clone()
            .or_else(|| Some(runs.last()?.info.settings.get("serve")?.as_str()?.to_owned())),
        runs: runs.iter().map(ComparedRun::origin).collect(),
        failed_launches: configuration.failures.clone(),
        points: cells.iter().map(|cell| cell.point.clone()).collect(),
        info: runs.last().map(|run| run.info.clone()),
    }
}

fn why_left_out(
    configuration: &Configuration,
    cells: &[&Cell],
    shown: Option<&Cell>,
    rules: &RankingRules,
) -> String {
    let status = configuration.status();
    let failure = configuration.failures.iter().find(|failure| failure.status == status);
    let message = failure.map_or("", |failure| &failure.message);
    match status {
        LaunchStatus::NotRun => "no launch of it has finished".to_owned(),
        LaunchStatus::FailedToStart => format!("it failed to start: {message}"),
        LaunchStatus::Died => format!("it died under load: {message}"),
        LaunchStatus::Measured => match shown.and_then(|cell| cell.point.more_failures.as_ref()) {
            Some(why) => format!("{why}, which is beyond chance"),
            None if cells.is_empty() => "it finished no point of this workload".to_owned(),
            None if cells.iter().all(|cell| cell.point.ok == 0) => "no request succeeded".to_owned(),
            None if rules.objective == Metric::Goodput && rules.slos.is_empty() => {
                "goodput needs an --slo to count by".to_owned()
            }
            None if cells.iter().all(|cell| cell.log.is_none()) => {
                format!("at no load did every launch have {} above 0", rules.objective)
            }
            None if cells.iter().any(|cell| cell.point.slos_met == SlosMet::Sometimes) => {
                "it met the SLOs in only some of its launches".to_owned()
            }
            None => "it met the SLOs at no load".to_owned(),
        },
    }
}

fn mark_pareto_front(cells: &mut [Cell], configurations: &[Configuration]) {
    let speeds = |cell: &Cell| {
        let is_sound = cell.point.more_failures.is_none()
            && configurations[cell.configuration].status() == LaunchStatus::Measured;
        cell.point.tokens_per_s_per_user.zip(cell.point.output_tokens_per_s).filter(|_| is_sound)
    };
    let all: Vec<(f64, f64)> = cells.iter().filter_map(speeds).collect();
    for cell in cells {
        let is_beaten =
            |own: (f64, f64)| all.iter().any(|&other| other != own && other.0 >= own.0 && other.1 >= own.1);
        cell.point.on_pareto_front = speeds(cell).is_some_and(|own| !is_beaten(own));
    }
}
