//! The words and the grid for SLOs.

use super::grid::{Column, Grid, label};
use crate::analysis::{PointSummary, SloTarget, with_value};
use crate::base::units::{ABSENT, number};

/// A row for each point, and one more for each further target that it missed.
pub(super) fn grid(points: &[&PointSummary], repeated: bool) -> Option<Grid> {
    let targets = &points.iter().find_map(|point| point.slo.as_ref())?.targets;
    let mut rows = Vec::new();
    for (point, slo) in points.iter().filter_map(|point| Some((point, point.slo.as_ref()?))) {
        let mut missed = slo.missed().map(with_value);
        let verdict = if slo.met { "met" } else { "MISSED" }.to_owned();
        rows.push(vec![
            label(point, repeated),
            verdict,
            number(slo.goodput_per_s),
            missed.next().unwrap_or_else(|| ABSENT.to_owned()),
        ]);
        rows.extend(missed.map(|target| vec![String::new(), String::new(), String::new(), target]));
    }
    let headings =
        [("", points[0].load().kind().heading()), ("", "SLOs"), ("Goodput", "req/s"), ("", "Missed")];
    Some(Grid {
        title: format!("SLOs: {}", targets.iter().map(SloTarget::target).collect::<Vec<_>>().join(", ")),
        columns: headings.map(|(name, detail)| Column { name, detail: detail.to_owned() }).into(),
        rows,
    })
}
