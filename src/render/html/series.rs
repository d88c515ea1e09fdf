//! Sorts the points into series: one for each label and workload.

use std::collections::BTreeMap;

use super::chart::{Marker, Pen};
use super::words;
use crate::analysis::{Curve, Details, Finding, Latencies, PointSummary, Severity};
use crate::render::phrases;

/// More lines than this cannot be told apart.
pub(super) const MAX_CHARTED: usize = 12;

pub(super) struct Series<'a> {
    /// Tells it from the page's other series.
    pub name: String,
    pub label: String,
    pub workload: String,
    pub pen: Pen,
    /// By load, then by repeat. Never empty.
    pub points: Vec<Point<'a>>,
}

pub(super) struct Point<'a> {
    pub figures: &'a PointSummary,
    pub details: Option<&'a Details>,
    /// `8 users`, with the repeat if there are several.
    pub name: String,
    /// The codes of its own warnings and of the sweep's that concern it.
    pub warnings: Vec<&'a str>,
}

pub(super) fn of(curves: &[Curve]) -> Vec<Series<'_>> {
    let mut all: Vec<Series<'_>> = Vec::new();
    for curve in curves {
        let run = &curve.joined.run;
        let mut places = BTreeMap::new();
        for point in points(curve) {
            let asked = point.figures.workload;
            let place =
                *places.entry((asked.input_tokens, asked.max_tokens, asked.depth)).or_insert(all.len());
            if place == all.len() {
                let (label, workload) =
                    (words::name(&run.label), words::name(&phrases::workload(run, asked)));
                all.push(Series {
                    name: String::new(),
                    label,
                    workload,
                    pen: Pen::nth(place),
                    points: Vec::new(),
                });
            }
            all[place].points.push(point);
        }
    }
    let one_workload = all.iter().all(|series| series.workload == all[0].workload);
    for series in &mut all {
        series.points.sort_by(|Point { figures: a, .. }, Point { figures: b, .. }| {
            a.load().order(b.load()).then(a.repeat.cmp(&b.repeat))
        });
        series.name = match (curves.len(), one_workload) {
            (1, _) => series.workload.clone(),
            (_, true) => series.label.clone(),
            (_, false) => format!("{} ({})", series.label, series.workload),
        };
    }
    all
}

fn points(curve: &Curve) -> Vec<Point<'_>> {
    let summary = &curve.joined;
    let mut of_sweep: BTreeMap<&str, Vec<&Finding>> = BTreeMap::new();
    for finding in &summary.findings {
        finding.points.iter().for_each(|id| of_sweep.entry(id).or_default().push(finding));
    }
    let repeated = summary.points.iter().any(|point| point.repeat > 1);
    let points = summary.points.iter().enumerate().map(|(index, figures)| {
        let load = figures.load().to_string();
        Point {
            figures,
            details: curve.details.get(index),
            name: if repeated { format!("{load}, repeat {}", figures.repeat) } else { load },
            warnings: warnings(figures, of_sweep.remove(figures.id.as_str()).unwrap_or_default()),
        }
    });
    points.collect()
}

/// The point's own severity counts, since a sweep's warning also lists the points where it was a note.
fn warnings<'a>(point: &'a PointSummary, mut of_sweep: Vec<&'a Finding>) -> Vec<&'a str> {
    of_sweep.retain(|finding| point.findings.iter().all(|own| own.code != finding.code));
    let all = point.findings.iter().chain(of_sweep);
    all.filter(|finding| finding.severity == Severity::Warning).map(|finding| finding.code.as_str()).collect()
}

impl<'a> Series<'a> {
    /// At most `most` points, in order: evenly spread over the loads, from the earliest repeats.
    pub fn sample(&self, most: usize) -> Vec<&Point<'a>> {
        let mut repeats: Vec<u32> = self.points.iter().map(|point| point.figures.repeat).collect();
        repeats.sort_unstable();
        let last = repeats.get(most).map_or(u32::MAX, |beyond| beyond.saturating_sub(1).max(repeats[0]));
        let points: Vec<_> = self.points.iter().filter(|point| point.figures.repeat <= last).collect();
        if points.len() <= most {
            return points;
        }
        (0..most).map(|index| points[index * (points.len() - 1) / (most - 1).max(1)]).collect()
    }
}

pub(super) fn count_points(all: &[Series<'_>]) -> usize {
    all.iter().map(|series| series.points.len()).sum()
}

impl Point<'_> {
    pub fn is_finished(&self) -> bool {
        self.figures.stop_reason.is_complete()
    }

    /// Why its figures need care, if they do.
    pub fn doubts(&self) -> Option<String> {
        let unfinished = (!self.is_finished()).then_some("unfinished");
        let doubts: Vec<&str> = unfinished.into_iter().chain(self.warnings.iter().copied()).collect();
        (!doubts.is_empty()).then(|| doubts.join(", "))
    }

    pub fn marker(&self) -> Marker {
        if self.doubts().is_some() { Marker::Hollow } else { Marker::Solid }
    }

    /// What hovering shows: the point, a value of it, and any doubts.
    pub fn tip(&self, value: &str) -> String {
        let doubts = self.doubts().map(|doubts| format!("\n⚠ {doubts}")).unwrap_or_default();
        let missed = self
            .figures
            .slo
            .iter()
            .flat_map(|slo| slo.missed())
            .map(|target| format!("\nmissed {}", words::name(&crate::analysis::with_value(target))));
        format!("{}\n{value}{}{doubts}", self.name, missed.collect::<String>())
    }

    /// The latencies as a user had them, who in an open loop may have waited before the send.
    pub fn felt(&self) -> Latencies {
        self.figures.open_loop.as_ref().map_or(self.figures.latencies, |open| open.from_schedule)
    }

    /// The tokens a second that the median request got after its first.
    pub fn user_speed(&self) -> Option<f64> {
        Some(1e3 / self.figures.latencies.tpot_ms?.p50).filter(|speed| speed.is_finite())
    }
}
