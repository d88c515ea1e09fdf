//! The grid of which points met their SLOs.

use super::grid::{Grid, label, load_heading};
use crate::analysis::{PointSummary, SloTarget, target_with_value};
use crate::base::units::{ABSENT, number};

/// A row for each point, and one more for each further target that it did not meet.
pub(super) fn grid(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let targets = &points.iter().find_map(|point| point.slo.as_ref())?.targets;
    let mut rows = Vec::new();
    for point in points {
        let Some(slo) = &point.slo else { continue };
        let verdict = if slo.met {
            "met"
        } else if slo.has_miss() {
            "MISSED"
        } else {
            "no verdict"
        };
        let mut missed = slo.misses().into_iter().chain(slo.undecided().map(target_with_value));
        let first_missed = missed.next().unwrap_or_else(|| ABSENT.to_owned());
        rows.push(vec![label(point, repeated), verdict.to_owned(), number(slo.goodput_per_s), first_missed]);
        rows.extend(missed.map(|target| vec![String::new(), String::new(), String::new(), target]));
    }
    let title = format!("SLOs: {}", targets.iter().map(SloTarget::target).collect::<Vec<_>>().join(", "));
    let has_undecided =
        points.iter().flat_map(|point| &point.slo).any(|slo| slo.undecided().next().is_some());
    let last = if has_undecided { "Not met" } else { "Missed" };
    let headings = [("", load_heading(points)), ("", "SLOs"), ("Goodput", "req/s"), ("", last)];
    Some(Grid::new(title, &headings, rows))
}
