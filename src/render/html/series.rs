//! Sorts the points into series: one for each label and workload.

use std::collections::BTreeMap;

use super::chart::{DataPoint, Marker, Pen};
use super::words;
use crate::analysis::{Curve, Details, Distribution, Finding, PointSummary, Severity};
use crate::model::metric::{Latency, Metric};
use crate::render::phrases;

/// More lines than this cannot be told apart.
pub(super) const MAX_CHARTED: usize = 12;
/// The latencies that get charts and tiles.
pub(super) const MAIN_LATENCIES: [Latency; 3] = [Latency::Ttft, Latency::Tpot, Latency::E2e];

pub(super) struct WorkloadSeries<'a> {
    /// Tells it from the page's other series.
    pub name: String,
    pub label: String,
    pub workload: String,
    pub pen: Pen,
    /// By load, then by repeat. Never empty.
    pub points: Vec<SeriesPoint<'a>>,
}

pub(super) struct SeriesPoint<'a> {
    pub summary: &'a PointSummary,
    pub details: Option<&'a Details>,
    /// `8 users`, with the repeat if there are several.
    pub name: String,
    /// The codes of its own warnings and of the sweep's that concern it.
    pub warnings: Vec<&'a str>,
}

pub(super) fn from_curves(curves: &[Curve]) -> Vec<WorkloadSeries<'_>> {
    let mut all: Vec<WorkloadSeries<'_>> = Vec::new();
    for curve in curves {
        let run = &curve.joined.run;
        let mut index_by_lengths = BTreeMap::new();
        for point in points_of(curve) {
            let workload = point.summary.workload;
            let lengths = (workload.input_tokens, workload.max_tokens, workload.depth);
            let index = *index_by_lengths.entry(lengths).or_insert(all.len());
            if index == all.len() {
                all.push(WorkloadSeries {
                    name: String::new(),
                    label: words::name(&run.label),
                    workload: words::name(&phrases::workload(run, workload)),
                    pen: Pen::nth(index),
                    points: Vec::new(),
                });
            }
            all[index].points.push(point);
        }
    }
    let has_one_workload = common_workload(&all).is_some();
    for series in &mut all {
        series.points.sort_by(|SeriesPoint { summary: a, .. }, SeriesPoint { summary: b, .. }| {
            a.load().order(b.load()).then(a.repeat.cmp(&b.repeat))
        });
        series.name = if curves.len() == 1 {
            series.workload.clone()
        } else if has_one_workload {
            series.label.clone()
        } else {
            format!("{} ({})", series.label, series.workload)
        };
    }
    all
}

fn points_of(curve: &Curve) -> Vec<SeriesPoint<'_>> {
    let sweep = &curve.joined;
    let mut findings_by_point: BTreeMap<&str, Vec<&Finding>> = BTreeMap::new();
    for finding in &sweep.findings {
        for id in &finding.points {
            findings_by_point.entry(id).or_default().push(finding);
        }
    }
    let has_repeats = sweep.points.iter().any(|point| point.repeat > 1);
    let mut points = Vec::new();
    for (index, summary) in sweep.points.iter().enumerate() {
        let load = summary.load().to_string();
        let sweep_findings = findings_by_point.remove(summary.id.as_str()).unwrap_or_default();
        points.push(SeriesPoint {
            summary,
            details: curve.details.get(index),
            name: if has_repeats { format!("{load}, repeat {}", summary.repeat) } else { load },
            warnings: warning_codes(summary, sweep_findings),
        });
    }
    points
}

/// The point's own severity counts, since a sweep's warning also lists the points where it was a note.
fn warning_codes<'a>(point: &'a PointSummary, mut sweep_findings: Vec<&'a Finding>) -> Vec<&'a str> {
    sweep_findings.retain(|finding| point.findings.iter().all(|own| own.code != finding.code));
    let all = point.findings.iter().chain(sweep_findings);
    all.filter(|finding| finding.severity == Severity::Warning).map(|finding| finding.code.as_str()).collect()
}

/// The workload of every series, if they have only one.
pub(super) fn common_workload<'a>(all: &'a [WorkloadSeries<'_>]) -> Option<&'a str> {
    let first = all.first()?.workload.as_str();
    all.iter().all(|series| series.workload == first).then_some(first)
}

pub(super) fn count_points(all: &[WorkloadSeries<'_>]) -> usize {
    all.iter().map(|series| series.points.len()).sum()
}

/// In the unit that the page shows it in.
pub(super) fn metric_value(point: &PointSummary, metric: Metric) -> Option<f64> {
    Some(words::in_page_unit(metric, point.measurements().value(metric)?))
}

impl<'a> WorkloadSeries<'a> {
    /// At most `max_points`, in order. Later repeats are dropped first, and then loads, evenly.
    pub fn downsample(&self, max_points: usize) -> Vec<&SeriesPoint<'a>> {
        let mut repeats: Vec<u32> = self.points.iter().map(|point| point.summary.repeat).collect();
        repeats.sort_unstable();
        let last_repeat = match repeats.get(max_points) {
            Some(first_too_many) => first_too_many.saturating_sub(1).max(repeats[0]),
            None => u32::MAX,
        };
        let points: Vec<_> = self.points.iter().filter(|point| point.summary.repeat <= last_repeat).collect();
        if points.len() <= max_points {
            return points;
        }
        (0..max_points).map(|index| points[index * (points.len() - 1) / (max_points - 1).max(1)]).collect()
    }
}

impl SeriesPoint<'_> {
    pub fn is_finished(&self) -> bool {
        self.summary.stop_reason.is_complete()
    }

    /// Whether it is unfinished or has a warning.
    pub fn is_flagged(&self) -> bool {
        !self.is_finished() || !self.warnings.is_empty()
    }

    /// Why it is flagged, if it is.
    pub fn flags(&self) -> Option<String> {
        if !self.is_flagged() {
            return None;
        }
        let mut flags = self.warnings.clone();
        if !self.is_finished() {
            flags.insert(0, "unfinished");
        }
        Some(flags.join(", "))
    }

    /// `value` is the text for the tooltip, which also names the point, its missed SLOs and its flags.
    pub fn data_point(&self, x: f64, y: f64, value: &str) -> DataPoint {
        let mut tooltip = format!("{}\n{value}", self.name);
        for missed in self.summary.slo.iter().flat_map(|slo| slo.misses()) {
            tooltip += &format!("\nmissed {}", words::name(&missed));
        }
        if let Some(flags) = self.flags() {
            tooltip += &format!("\n⚠ {flags}");
        }
        let marker = if self.is_flagged() { Marker::Hollow } else { Marker::Solid };
        DataPoint { x, y, marker, tooltip: Some(tooltip), label: None }
    }

    pub fn value(&self, metric: Metric) -> Option<f64> {
        metric_value(self.summary, metric)
    }

    /// In an open loop it includes the wait before the send.
    pub fn latency_from_schedule(&self, latency: Latency) -> Option<Distribution> {
        self.summary.measurements_from_schedule().distribution(latency)
    }

    /// The tokens a second that the median request got after its first.
    pub fn speed_per_user(&self) -> Option<f64> {
        let speed = 1e3 / self.value(Metric::TPOT_P50)?;
        speed.is_finite().then_some(speed)
    }
}
