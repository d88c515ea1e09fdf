//! A ranking's tables.

use super::sentences::{priced, range};
use crate::base::text::listed;
use crate::base::units::{ABSENT, number, or_absent};
use crate::compare::metric_change::ChangeOutcome;
use crate::compare::ranking::{
    BestAtLoad, RankedPoint, Ranking, SlosMet, SpeculationAtLoad, SpeculationEffect, Standing, Tie,
    WorkloadRanking,
};
use crate::model::pricing::Cost;
use crate::model::record::{LaunchStatus, RunInfo};
use crate::render::comparison::wording;
use crate::render::document::Block;
use crate::render::grid::Grid;

/// Leaves out the columns in which no row has anything.
fn grid(title: String, headings: &[&str], rows: Vec<Vec<String>>) -> Block {
    let headings: Vec<(&str, &str)> = headings.iter().map(|&heading| ("", heading)).collect();
    Block::Grid(Grid::new(title, &headings, rows).without_empty_columns())
}

fn load_heading(one: &WorkloadRanking) -> &'static str {
    let mut points = one.configurations.iter().flat_map(|standing| &standing.points);
    points.next().map_or("", |point| point.key.load_kind().heading())
}

pub(super) fn standings(ranking: &Ranking, one: &WorkloadRanking) -> Option<Block> {
    let standings = one.best_first(ranking.objective);
    let row = |standing: &Standing| {
        vec![
            standing.name.clone(),
            or_absent(standing.best_load.map(|key| wording::load_cell(key.load))),
            number(standing.value),
            or_absent(standing.interval.map(range)),
            place(one, standing),
            or_absent(standing.startup_s.map(|seconds| format!("{seconds:.1}"))),
        ]
    };
    let title = format!("{}: each at its best load", wording::workload(one.workload?));
    let headings =
        ["Configuration", load_heading(one), &ranking.objective.label(), "95% interval", "Result", "Start s"];
    Some(grid(title, &headings, standings.into_iter().map(row).collect()))
}

fn place(one: &WorkloadRanking, standing: &Standing) -> String {
    let change = standing.against_best.map(|change| wording::change(Some(change.change)));
    match (standing.status, one.best.iter().position(|name| *name == standing.name)) {
        (LaunchStatus::FailedToStart, _) => "failed to start".to_owned(),
        (LaunchStatus::Died, _) => "died".to_owned(),
        (LaunchStatus::NotRun, _) => "not run".to_owned(),
        (_, Some(0)) => if one.best.len() > 1 { "leads" } else { "best" }.to_owned(),
        (_, Some(_)) if standing.tie == Some(Tie::WithinNoise) => format!("{}, tied", or_absent(change)),
        (_, Some(_)) => "not ruled out".to_owned(),
        (_, None) if standing.left_out.is_some() => "not ranked".to_owned(),
        (_, None) => or_absent(change),
    }
}

pub(super) fn best_by_load(ranking: &Ranking, one: &WorkloadRanking) -> Option<Block> {
    if one.best_by_load.len() < 2 || one.configurations.len() < 2 {
        return None;
    }
    let item = |at_load: &BestAtLoad| {
        let mut text = format!("{}, with {}", at_load.best[0], number(Some(at_load.value)));
        text.extend(
            listed(at_load.best[1..].iter().cloned()).map(|names| format!("; not ruled out: {names}")),
        );
        text += if at_load.meets_slos { "." } else { ". None always met the SLOs." };
        (wording::load_cell(at_load.key.load), text)
    };
    let title = format!(
        "The best at each load ({}), by {}",
        load_heading(one).to_lowercase(),
        ranking.objective.label()
    );
    Some(Block::Group(vec![Block::Text(title), Block::List(one.best_by_load.iter().map(item).collect())]))
}

pub(super) fn speculation(ranking: &Ranking, effect: &SpeculationEffect) -> Block {
    let row = |at_load: &SpeculationAtLoad| {
        let verdict = match at_load.change.outcome {
            ChangeOutcome::Better => "pays",
            ChangeOutcome::Worse => "costs",
            ChangeOutcome::NoChange => "no change",
            ChangeOutcome::NotComparable => "not comparable",
            _ => "unclear",
        };
        let shares: Vec<String> =
            at_load.acceptance_by_position.iter().map(|share| format!("{:.0}", 100.0 * share)).collect();
        vec![
            wording::load_cell(at_load.key.load),
            format!("{} {verdict}", wording::change(Some(at_load.change.change))),
            or_absent(at_load.change.interval.map(wording::interval)),
            number(at_load.acceptance_length),
            number(at_load.acceptance_rate.map(|rate| 100.0 * rate)),
            or_absent((!shares.is_empty()).then(|| shares.join(" "))),
        ]
    };
    let title =
        format!("Speculation and its acceptance: {} against {}", effect.configuration, effect.against);
    let load = effect.loads[0].key.load_kind().heading();
    let headings =
        [load, &ranking.objective.label(), "95% interval", "Acceptance length", "Rate %", "By position %"];
    grid(title, &headings, effect.loads.iter().map(row).collect())
}

/// At each configuration's best load, and then at every load. Empty without a price or a number of GPUs.
pub(super) fn cost(ranking: &Ranking, one: &WorkloadRanking) -> Vec<Block> {
    let standings = one.best_first(ranking.objective);
    let all_points: Vec<(&Standing, &RankedPoint)> = standings
        .iter()
        .flat_map(|&standing| standing.points.iter().map(move |point| (standing, point)))
        .collect();
    let is_known =
        |(_, point): &(&Standing, &RankedPoint)| point.cost.is_some() || point.throughput_per_gpu().is_some();
    let Some(workload) = one.workload.filter(|_| all_points.iter().any(is_known)) else { return Vec::new() };
    let row = |&(standing, point): &(&Standing, &RankedPoint)| {
        vec![
            standing.name.clone(),
            wording::load_cell(point.key.load),
            number(point.throughput()),
            number(point.throughput_per_gpu()),
            or_absent(point.cost.map(|cost| priced(standing, cost.main()))),
            or_absent(point.cost.and_then(Cost::of_input_and_output).map(|amount| priced(standing, amount))),
            or_absent(standing.info.as_ref().and_then(RunInfo::price).map(|price| price.to_string())),
            slos_met(ranking, point).to_owned(),
        ]
    };
    let main = workload.main_metrics();
    let headings = [
        "Configuration",
        load_heading(one),
        &main.throughput.label(),
        &format!("Per GPU {}", main.unit),
        &format!("Cost per 1M {}", main.priced_tokens_in_short),
        "Cost per 1M in and out",
        "Price an hour",
        "SLOs",
    ];
    let table = |scope: &str, points: &[(&Standing, &RankedPoint)]| {
        let title = format!("{}: cost and efficiency {scope}", wording::workload(workload));
        (!points.is_empty()).then(|| grid(title, &headings, points.iter().map(row).collect()))
    };
    let at_best: Vec<_> =
        standings.iter().filter_map(|&standing| Some((standing, standing.best_point()?))).collect();
    let at_every_load = table("at every load", &all_points).filter(|_| all_points.len() > at_best.len());
    table("at the best load", &at_best).into_iter().chain(at_every_load).collect()
}

fn slos_met(ranking: &Ranking, point: &RankedPoint) -> &'static str {
    match point.slos_met {
        _ if ranking.slos.is_empty() => ABSENT,
        SlosMet::Always => "met",
        SlosMet::Sometimes => "at times",
        SlosMet::Never => "missed",
    }
}

pub(super) fn all_points(ranking: &Ranking, one: &WorkloadRanking) -> Option<Block> {
    let count = |count: Option<u64>| or_absent(count.map(|count| count.to_string()));
    let row = |name: &str, point: &RankedPoint| {
        vec![
            name.to_owned(),
            wording::load_cell(point.key.load),
            number(point.throughput()),
            number(point.latency_p95_ms()),
            number(point.tpot_p50_ms),
            number(point.tokens_per_s_per_user),
            slos_met(ranking, point).to_owned(),
            count(Some(point.ok)),
            count(point.failed),
            count(point.harmony),
            count(point.suspect),
        ]
    };
    let rows = one
        .configurations
        .iter()
        .flat_map(|standing| standing.points.iter().map(|point| row(&standing.name, point)));
    let main = one.workload?.main_metrics();
    let headings = [
        "Configuration",
        load_heading(one),
        &main.throughput.label(),
        &main.latency_p95().label(),
        "TPOT p50 ms",
        "Tok/s per user",
        "SLOs",
        "OK",
        "Failed",
        "Harmony",
        "Suspect",
    ];
    Some(grid(format!("{}: every load", wording::workload(one.workload?)), &headings, rows.collect()))
}
