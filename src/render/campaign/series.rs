//! Sorts the points of a section into series: one for each curve and workload.

use std::collections::{BTreeMap, HashMap};

use super::NamedCurve;
use crate::analysis::{Curve, Details, Distribution, Finding, PointSummary, QueueTrend, Severity, Summary};
use crate::base::text::{distinct, shortened};
use crate::model::main_metrics::MainMetrics;
use crate::model::metric::{Latency, Metric};
use crate::model::plan::{Load, Workload};
use crate::model::record::RunInfo;
use crate::render::phrases;
use crate::render::words::{self, ValueRange};

const MAX_FAILED_SHARE: f64 = 0.01;
const MAX_WORKLOAD_BYTES: usize = 250;
/// These are about the workload or the engine. A mark on every point would hide the points that deserve one.
const WARNINGS_ON_NO_POINT: [&str; 2] = ["synthetic_speculation", "harmony_lower_bound"];

pub(in crate::render) struct WorkloadSeries<'a> {
    pub curve: NamedCurve<'a>,
    /// Its place in its section.
    pub index: usize,
    /// Tells it from the section's other series.
    pub name: String,
    /// Tells it from the whole page's series of its kind: the workload, after the curve's name if it has rivals.
    pub full_name: String,
    pub workload: String,
    /// By load, then by repeat. Never empty.
    pub points: Vec<SeriesPoint<'a>>,
}

/// The repeats of one load in one series. Never empty.
#[derive(Clone)]
pub(in crate::render) struct LoadRepeats<'a> {
    pub load: Load,
    pub points: Vec<&'a SeriesPoint<'a>>,
}

pub(in crate::render) struct SeriesPoint<'a> {
    pub summary: &'a PointSummary,
    pub details: Option<&'a Details>,
    /// The run that measured it.
    pub run: &'a Summary,
    /// `concurrency 8`, with the repeat if there are several.
    pub name: String,
    /// The codes of its own warnings and of the sweep's that concern it.
    pub warnings: Vec<&'a str>,
}

pub(super) fn of_curves<'a>(curves: &[NamedCurve<'a>]) -> Vec<WorkloadSeries<'a>> {
    let mut all: Vec<WorkloadSeries<'a>> = Vec::new();
    for named in curves {
        let mut indices: HashMap<Workload, usize> = HashMap::new();
        for point in points_of(named.curve) {
            let index = *indices.entry(point.summary.workload).or_insert(all.len());
            if index == all.len() {
                let workload = phrases::workload(&named.curve.joined.run, point.summary.workload);
                let workload = shortened(&workload, MAX_WORKLOAD_BYTES);
                let full_name = named
                    .shown_name
                    .as_ref()
                    .map_or_else(|| workload.clone(), |name| format!("{name}, {workload}"));
                let name = full_name.clone();
                all.push(WorkloadSeries {
                    curve: named.clone(),
                    index,
                    name,
                    full_name,
                    workload,
                    points: Vec::new(),
                });
            }
            all[index].points.push(point);
        }
    }
    let has_one_workload = all.iter().all(|series| series.workload == all[0].workload);
    for series in &mut all {
        series.points.sort_by(|SeriesPoint { summary: a, .. }, SeriesPoint { summary: b, .. }| {
            a.load().order(b.load()).then(a.repeat.cmp(&b.repeat))
        });
        if has_one_workload && let Some(name) = &series.curve.shown_name {
            series.name.clone_from(name);
        }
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
    let with_runs = curve.parts().flat_map(|(run, points)| points.iter().map(move |summary| (run, summary)));
    for (index, (run, summary)) in with_runs.enumerate() {
        let load = summary.load().to_string();
        let sweep_findings = findings_by_point.remove(summary.id.as_str()).unwrap_or_default();
        points.push(SeriesPoint {
            summary,
            run,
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
    let warnings = all.filter(|finding| finding.severity == Severity::Warning);
    warnings
        .map(|finding| finding.code.as_str())
        .filter(|code| !WARNINGS_ON_NO_POINT.contains(code))
        .collect()
}

pub(in crate::render) fn count_points(all: &[WorkloadSeries<'_>]) -> usize {
    all.iter().map(|series| series.points.len()).sum()
}

impl<'a> WorkloadSeries<'a> {
    pub fn run(&self) -> &'a RunInfo {
        &self.curve.curve.joined.run
    }

    pub fn main_metrics(&self) -> &'static MainMetrics {
        self.points[0].summary.main_metrics()
    }

    pub fn is_of(&self, curve: &Curve) -> bool {
        std::ptr::eq(self.curve.curve, curve)
    }

    pub fn summaries(&self) -> Vec<&'a PointSummary> {
        self.points.iter().map(|point| point.summary).collect()
    }

    /// The codes of those on its points, and of those on its whole run.
    pub fn warnings(&self) -> Vec<String> {
        let is_of_whole_run = |finding: &&Finding| {
            finding.severity == Severity::Warning
                && (finding.points.is_empty() || WARNINGS_ON_NO_POINT.contains(&finding.code.as_str()))
        };
        let of_run = self
            .curve
            .curve
            .joined
            .findings
            .iter()
            .filter(is_of_whole_run)
            .map(|finding| finding.code.as_str());
        distinct(
            self.points
                .iter()
                .flat_map(|point| point.warnings.iter().copied())
                .chain(of_run)
                .map(str::to_owned),
        )
    }

    pub fn has_repeats(&self) -> bool {
        self.points.iter().any(|point| point.summary.repeat > 1)
    }

    /// By rising load.
    pub fn finished_loads(&'a self) -> Vec<LoadRepeats<'a>> {
        by_load(self.points.iter().filter(|point| point.is_finished()).collect())
    }

    /// The loads at which requests succeeded. Unfinished points count only if there is no finished one.
    pub fn successful_loads(&'a self) -> Vec<LoadRepeats<'a>> {
        let mut points: Vec<&SeriesPoint<'_>> =
            self.points.iter().filter(|point| point.summary.requests.ok > 0).collect();
        if points.iter().any(|point| point.is_finished()) {
            points.retain(|point| point.is_finished());
        }
        by_load(points)
    }

    /// The load with the highest throughput of those that met their SLOs in every repeat, as `matrix` chooses it.
    pub fn best_within_slos(&'a self) -> Option<LoadRepeats<'a>> {
        let met: Vec<LoadRepeats<'a>> =
            self.finished_loads().into_iter().filter(LoadRepeats::has_met_slos).collect();
        fastest(&met).cloned()
    }

    /// For a series without SLOs.
    pub fn fastest_served(&'a self) -> Option<LoadRepeats<'a>> {
        let served: Vec<LoadRepeats<'a>> =
            self.successful_loads().into_iter().filter(LoadRepeats::was_served).collect();
        fastest(&served).cloned()
    }

    pub fn has_slos(&self) -> bool {
        self.points.iter().any(|point| point.is_finished() && point.summary.slo.is_some())
    }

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

fn by_load<'a>(points: Vec<&'a SeriesPoint<'a>>) -> Vec<LoadRepeats<'a>> {
    let groups = points.chunk_by(|a, b| a.summary.load() == b.summary.load());
    groups.map(|repeats| LoadRepeats { load: repeats[0].summary.load(), points: repeats.to_vec() }).collect()
}

/// By throughput. The lowest load wins a tie.
pub(super) fn fastest<'b, 'a>(loads: &'b [LoadRepeats<'a>]) -> Option<&'b LoadRepeats<'a>> {
    loads.iter().rev().max_by(|a, b| a.mean_throughput().total_cmp(&b.mean_throughput()))
}

impl LoadRepeats<'_> {
    pub fn main_metrics(&self) -> &'static MainMetrics {
        self.points[0].summary.main_metrics()
    }

    pub fn throughputs(&self) -> impl Iterator<Item = f64> {
        self.values(self.main_metrics().throughput)
    }

    /// In an open loop, a latency counts from when the request was due.
    pub fn values(&self, metric: Metric) -> impl Iterator<Item = f64> {
        self.points.iter().filter_map(move |point| point.summary.measurements_from_schedule().value(metric))
    }

    /// Repeats are shown as a range, never as a mean.
    pub fn range(&self, metric: Metric, write: fn(f64) -> String) -> Option<ValueRange> {
        ValueRange::of(self.values(metric), write)
    }

    pub fn throughput_per_gpu(&self) -> Option<ValueRange> {
        ValueRange::of(
            self.points.iter().filter_map(|point| point.summary.throughput_per_gpu()),
            words::amount,
        )
    }

    /// Of a million of the priced tokens, with its currency. Runs with different prices are never joined.
    pub fn cost(&self) -> Option<String> {
        let costs = self.points.iter().filter_map(|point| Some(point.summary.cost?.main()));
        let price = self.points.iter().find_map(|point| point.run.run.price())?;
        Some(price.with_currency(&ValueRange::of(costs, words::money)?.to_string()))
    }

    /// Only for choosing among loads.
    pub fn mean_throughput(&self) -> f64 {
        self.throughputs().sum::<f64>() / self.points.len() as f64
    }

    /// In every repeat. One that had no SLOs has met none.
    pub fn has_met_slos(&self) -> bool {
        self.points.iter().all(|point| point.summary.slo.as_ref().is_some_and(|slo| slo.met))
    }

    /// Of the requests that ended, in its worst repeat.
    pub fn failed_share(&self) -> f64 {
        self.values(Metric::SuccessRate).fold(0.0, |worst, success| f64::max(worst, 1.0 - success))
    }

    pub fn has_failures(&self) -> bool {
        self.failed_share() > MAX_FAILED_SHARE
    }

    /// Whether the server served this load. Its throughput is otherwise that of a smaller one, and nothing to quote.
    pub fn was_served(&self) -> bool {
        !self.has_failures()
            && self.points.iter().all(|point| point.summary.queue_trend() != Some(QueueTrend::Growing))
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

    /// In the unit that the page shows it in.
    pub fn value(&self, metric: Metric) -> Option<f64> {
        Some(words::in_page_unit(metric, self.summary.measurements().value(metric)?))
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
