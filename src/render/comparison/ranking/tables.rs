//! A ranking's tables.

use super::sentences::{changes, range};
use crate::base::text::listed;
use crate::base::units::{ABSENT, number};
use crate::compare::changes::ChangeOutcome;
use crate::compare::ranking::{
    BestAtLoad, RankedPoint, Ranking, SlosMet, SpeculationAtLoad, SpeculationEffect, Standing, Tie,
    WorkloadRanking,
};
use crate::model::record::LaunchStatus;
use crate::render::comparison::wording;
use crate::render::document::Block;
use crate::render::grid::{Grid, GridColumn};

/// Leaves out the columns in which no row has anything.
fn grid(title: String, headings: &[&str], mut rows: Vec<Vec<String>>) -> Block {
    let mut columns: Vec<GridColumn> =
        headings.iter().map(|&heading| GridColumn { name: "", detail: heading.to_owned() }).collect();
    for index in (1..columns.len()).rev() {
        if rows.iter().all(|row| row[index] == ABSENT) {
            columns.remove(index);
            rows.iter_mut().for_each(|row| drop(row.remove(index)));
        }
    }
    Block::Grid(Grid { title, columns, rows })
}

fn or_absent(text: Option<String>) -> String {
    text.unwrap_or_else(|| ABSENT.to_owned())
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
            or_absent(at_load.change.interval.map(changes)),
            number(at_load.acceptance_length),
            number(at_load.acceptance_rate.map(|rate| 100.0 * rate)),
            or_absent((!shares.is_empty()).then(|| shares.join(" "))),
        ]
    };
    let title =
        format!("Speculation and its acceptance: {} against {}", effect.configuration, effect.against);
    let load = effect.loads[0].key.load_kind().heading();
    let headings = [load, &ranking.objective.label(), "95% interval", "Length", "Rate %", "By position %"];
    grid(title, &headings, effect.loads.iter().map(row).collect())
}

pub(super) fn all_points(ranking: &Ranking, one: &WorkloadRanking) -> Option<Block> {
    let count = |count: Option<u64>| or_absent(count.map(|count| count.to_string()));
    let row = |name: &str, point: &RankedPoint| {
        let slos = match point.slos_met {
            _ if ranking.slos.is_empty() => ABSENT,
            SlosMet::Always => "met",
            SlosMet::Sometimes => "at times",
            SlosMet::Never => "missed",
        };
        vec![
            name.to_owned(),
            wording::load_cell(point.key.load),
            number(point.output_tokens_per_s),
            number(point.tokens_per_s_per_user),
            number(point.ttft_p95_ms),
            number(point.tpot_p50_ms),
            slos.to_owned(),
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
    let headings = [
        "Configuration",
        load_heading(one),
        "Output tok/s",
        "Tok/s a user",
        "TTFT p95 ms",
        "TPOT p50 ms",
        "SLOs",
        "OK",
        "Failed",
        "Harmony",
        "Suspect",
    ];
    Some(grid(format!("{}: every load", wording::workload(one.workload?)), &headings, rows.collect()))
}
