//! The grids of which points met their SLOs.

use std::collections::{BTreeSet, HashMap};

use super::grid::{Grid, label, load_heading};
use crate::analysis::{PointSummary, SloResult, SloTarget, target_with_value};
use crate::base::units::{ABSENT, number};

/// Points that were judged by the same targets.
pub(super) struct JudgedPoints<'a> {
    /// As they are typed, in the first point's order.
    targets: Vec<String>,
    points: Vec<&'a PointSummary>,
}

/// There are several groups only if runs with different SLOs were joined.
pub(super) fn by_targets<'a>(points: impl IntoIterator<Item = &'a PointSummary>) -> Vec<JudgedPoints<'a>> {
    let mut groups = Vec::new();
    let mut indices: HashMap<BTreeSet<String>, usize> = HashMap::new();
    for point in points {
        let Some(slo) = &point.slo else { continue };
        let targets: Vec<String> = slo.targets.iter().map(SloTarget::target).collect();
        let index = *indices.entry(targets.iter().cloned().collect()).or_insert(groups.len());
        if index == groups.len() {
            groups.push(JudgedPoints { targets, points: Vec::new() });
        }
        groups[index].points.push(point);
    }
    groups
}

/// One for each set of targets.
pub(super) fn grids(points: &[&PointSummary], repeated: bool) -> Vec<Grid> {
    by_targets(points.iter().copied()).iter().map(|judged| grid(judged, repeated)).collect()
}

/// A row for each point, and one more for each further target that it did not meet.
fn grid(JudgedPoints { targets, points }: &JudgedPoints<'_>, repeated: bool) -> Grid {
    let mut rows = Vec::new();
    for point in points {
        let Some(slo) = &point.slo else { continue };
        let mut missed = slo.misses().into_iter().chain(slo.undecided().map(target_with_value));
        let first_missed = missed.next().unwrap_or_else(|| ABSENT.to_owned());
        rows.push(vec![
            label(point, repeated),
            verdict(slo).to_owned(),
            number(slo.goodput_per_s),
            first_missed,
        ]);
        rows.extend(missed.map(|target| vec![String::new(), String::new(), String::new(), target]));
    }
    let title = format!("SLOs: {}", targets.join(", "));
    let has_undecided =
        points.iter().flat_map(|point| &point.slo).any(|slo| slo.undecided().next().is_some());
    let last = if has_undecided { "Not met" } else { "Missed" };
    let headings = [("", load_heading(points)), ("", "SLOs"), ("Goodput", "req/s"), ("", last)];
    Grid::new(title, &headings, rows)
}

pub(super) fn verdict(slo: &SloResult) -> &'static str {
    if slo.met {
        "met"
    } else if slo.has_miss() {
        "MISSED"
    } else {
        "no verdict"
    }
}
