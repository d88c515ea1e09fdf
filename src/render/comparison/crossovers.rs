//! The conclusions of `compare`: which side leads at which loads, and where speculation pays.

use super::wording;
use crate::analysis::{Finding, Severity};
use crate::base::units::number;
use crate::compare::changes::SideComparison;
use crate::compare::crossovers::{LoadRange, ThroughputCurve};
use crate::compare::metric_change::{ChangeOutcome, MetricChange, WhichSide};
use crate::compare::metrics;
use crate::model::metric::Metric;
use crate::model::plan::StoredLoad;

/// A conclusion for each curve on which some change could be tested.
pub(super) fn sentences(comparison: &SideComparison) -> Vec<String> {
    let tested =
        comparison.curves.iter().filter(|curve| curve.ranges.iter().any(|range| range.outcome.was_tested()));
    tested.map(|curve| conclusion(comparison, curve)).collect()
}

fn conclusion(comparison: &SideComparison, curve: &ThroughputCurve) -> String {
    let mut text = format!("In {}", curve.workload.main_metrics().name);
    if comparison.curves.len() > 1 {
        text += &format!(" ({})", wording::workload(curve.workload).replace("Dataset", "dataset"));
    }
    text += &format!(", {}.", leader_clauses(comparison, curve));
    if !curve.crossovers.is_empty() {
        let between = |&[from, to]: &[StoredLoad; 2]| {
            format!("between {} and {}", wording::load(from), wording::load(to))
        };
        let crossovers: Vec<String> = curve.crossovers.iter().map(between).collect();
        text += &format!(" The curves cross {}.", crossovers.join(", and "));
    }
    let is_of_failures =
        |finding: &Finding| finding.code == "failures" && finding.severity == Severity::Warning;
    if comparison.findings.iter().any(is_of_failures) {
        text += " One side failed more requests, which may be all of a lead.";
    }
    if let Some(side) = comparison.speculation_in {
        let clauses = speculation_clauses(comparison, curve, side);
        text += &format!(" Speculation, which only {} reports, {clauses}.", side_name(comparison, side));
    }
    text
}

fn side_name(comparison: &SideComparison, side: WhichSide) -> &str {
    match side {
        WhichSide::First => &comparison.first,
        WhichSide::Second => &comparison.second,
    }
}

fn leader_clauses(comparison: &SideComparison, curve: &ThroughputCurve) -> String {
    join_clauses(curve, |range, loads| match range.outcome.leader() {
        Some(leader) => format!("{} leads {loads}", side_name(comparison, leader)),
        None if range.outcome == ChangeOutcome::NoChange => format!("neither leads beyond noise {loads}"),
        None if range.outcome == ChangeOutcome::Inconclusive => format!("it is too noisy to tell {loads}"),
        None => format!("nothing can be said {loads}"),
    })
}

fn speculation_clauses(
    comparison: &SideComparison,
    curve: &ThroughputCurve,
    speculating: WhichSide,
) -> String {
    join_clauses(curve, |range, loads| {
        let verb = match range.outcome.leader() {
            Some(leader) if leader == speculating => "pays",
            Some(_) => "costs",
            None if range.outcome == ChangeOutcome::NoChange => "makes no clear difference",
            None => "cannot be judged",
        };
        match acceptance(comparison, curve, range) {
            Some(acceptance) => format!("{verb} {loads} ({acceptance})"),
            None => format!("{verb} {loads}"),
        }
    })
}

/// The acceptance at the two ends of a range, like `acceptance length 2.60 to 2.20`.
fn acceptance(comparison: &SideComparison, curve: &ThroughputCurve, range: &LoadRange) -> Option<String> {
    let acceptance_at = |load: StoredLoad| {
        comparison.changes.iter().find(|change| {
            metrics::is_acceptance(change.metric)
                && change.key.load == load
                && change.key.workload == curve.workload
        })
    };
    // Only one side has a value.
    let value = |change: &MetricChange| change.first.or(change.second);
    let start = acceptance_at(range.from)?;
    let name = if start.metric == Metric::AcceptanceLength { "length" } else { "rate" };
    let from = number(value(start));
    let to = number(acceptance_at(range.to).and_then(value));
    Some(if from == to {
        format!("acceptance {name} {from}")
    } else {
        format!("acceptance {name} {from} to {to}")
    })
}

/// `clause` gets each range of the curve, with its loads in words.
fn join_clauses(curve: &ThroughputCurve, clause: impl Fn(&LoadRange, &str) -> String) -> String {
    let ranges = curve.ranges.iter().enumerate();
    let clauses: Vec<String> = ranges.map(|(index, range)| clause(range, &loads_of(curve, index))).collect();
    clauses.join("; ")
}

fn loads_of(curve: &ThroughputCurve, index: usize) -> String {
    let range = &curve.ranges[index];
    let from = wording::load(range.from);
    let to = wording::load(range.to);
    if range.from == range.to {
        return format!("at {from}");
    }
    let is_first = index == 0;
    let is_last = index + 1 == curve.ranges.len();
    match (is_first, is_last) {
        (true, true) if range.outcome.leader().is_some() => "at every load".to_owned(),
        (true, true) => "at any load".to_owned(),
        (true, false) => format!("up to {to}"),
        (false, true) => format!("from {from}"),
        (false, false) => format!("from {from} to {to}"),
    }
}
