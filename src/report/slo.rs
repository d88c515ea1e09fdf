//! The words and the grid for SLOs.

use super::grid::{Column, Grid, label};
use super::phrases::{self, ABSENT, number};
use crate::analysis::{PointSummary, SloTarget};
use crate::plan::slo::Figure;

/// `ttft_p95<=2s (2.41 s)`.
pub(crate) fn with_value(target: &SloTarget) -> String {
    let figure = target.target.figure;
    let value = match (target.value, figure) {
        (None, _) if target.counted_as_misses > 0 => format!("{} never got there", target.counted_as_misses),
        (None, _) => "not measured".to_owned(),
        (Some(ms), Figure::Latency(..)) => phrases::latency(ms),
        // Rounded down, so that a miss never reads as the limit.
        (Some(share), _) if figure.is_share() => format!("{}%", (share * 1e4 + 1e-9).floor() / 100.0),
        (Some(count), _) if figure.is_cost() => count.to_string(),
        (Some(value), _) => number(Some(value)),
    };
    format!("{} ({value})", target.target)
}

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
    let headings = [("", points[0].load().heading()), ("", "SLOs"), ("Goodput", "req/s"), ("", "Missed")];
    Some(Grid {
        title: format!("SLOs: {}", targets.iter().map(SloTarget::target).collect::<Vec<_>>().join(", ")),
        columns: headings.map(|(name, detail)| Column { name, detail: detail.to_owned() }).into(),
        rows,
    })
}
