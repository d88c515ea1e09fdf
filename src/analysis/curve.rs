//! Joins the runs that share a label into one sweep, since people often restart the server for each load.

use std::collections::{HashMap, HashSet};

use super::findings::{self, SweepContext};
use super::setup::{self, Aspect};
use super::{Analysis, Details, Finding, PointSummary, Summary};
use crate::model::plan::{Point, RunKind};
use crate::model::record::RunInfo;

/// Runs of one label, joined into one sweep.
#[derive(Clone)]
pub(crate) struct Curve {
    /// Their points as one sweep, with that sweep's findings. Its `run` is the earliest one's, with
    /// all the planned points, and it has an `archive` only if there is one run.
    pub joined: Summary,
    /// For each of the joined points.
    pub details: Vec<Details>,
    /// Each run by itself, the earliest first.
    pub runs: Vec<Summary>,
}

/// One for each label, as the exports have them, in the order in which the labels first appear.
pub(crate) fn curves(analyses: Vec<Analysis>) -> Vec<Curve> {
    joined_where(analyses, |run, other| run.label == other.label)
}

/// Only those runs of a label are joined whose points may lie on one line.
pub(crate) fn like_curves(analyses: Vec<Analysis>) -> Vec<Curve> {
    joined_where(analyses, are_parts_of_one_sweep)
}

fn joined_where(analyses: Vec<Analysis>, belong_together: fn(&RunInfo, &RunInfo) -> bool) -> Vec<Curve> {
    let mut groups: Vec<Vec<Analysis>> = Vec::new();
    for analysis in analyses {
        let fits = |member: &Analysis| belong_together(&member.summary.run, &analysis.summary.run);
        match groups.iter_mut().find(|group| group.iter().all(fits)) {
            Some(group) => group.push(analysis),
            None => groups.push(vec![analysis]),
        }
    }
    groups.into_iter().map(join).collect()
}

fn are_parts_of_one_sweep(run: &RunInfo, other: &RunInfo) -> bool {
    let (plan, other_plan) = (&run.plan, &other.plan);
    let has_own_verdict = matches!(plan.run_kind(), RunKind::Search | RunKind::Soak);
    if run.label != other.label || plan.run_kind() != other_plan.run_kind() || has_own_verdict {
        return false;
    }
    if plan.max_in_flight() != other_plan.max_in_flight() {
        return false;
    }
    if run.price() != other.price() || run.gpu_count() != other.gpu_count() {
        return false;
    }
    let differences = setup::differences(run, other);
    if differences.iter().any(|difference| !matches!(difference.aspect, Aspect::Tuning | Aspect::Meta)) {
        return false;
    }
    // A server is often tuned or moved for each load. At one load, two of them are rivals and no repeats.
    let names: HashSet<String> = plan.points.iter().map(|point| point.name(None)).collect();
    let is_same_server = differences.is_empty() && run.address() == other.address();
    is_same_server || other_plan.points.iter().all(|point| !names.contains(&point.name(None)))
}

impl Curve {
    /// Of its earliest run.
    pub fn kind(&self) -> RunKind {
        self.runs[0].run.plan.run_kind()
    }

    /// Each run, with its points as the curve names them.
    pub fn parts(&self) -> impl Iterator<Item = (&Summary, &[PointSummary])> {
        let mut parts = Vec::new();
        let mut rest = self.joined.points.as_slice();
        for run in &self.runs {
            parts.push((run, rest.split_off(..run.points.len()).unwrap_or_default()));
        }
        parts.into_iter()
    }
}

impl From<Analysis> for Curve {
    fn from(Analysis { summary, details, .. }: Analysis) -> Self {
        Self { joined: summary.clone(), details, runs: vec![summary] }
    }
}

/// Without the details that charts need.
impl From<Summary> for Curve {
    fn from(summary: Summary) -> Self {
        Self { joined: summary.clone(), details: Vec::new(), runs: vec![summary] }
    }
}

fn join(mut group: Vec<Analysis>) -> Curve {
    if group.len() == 1 {
        return group.remove(0).into();
    }
    group.sort_by(|a, b| a.summary.run.started.cmp(&b.summary.run.started));
    let runs: Vec<Summary> = group.iter().map(|analysis| analysis.summary.clone()).collect();
    let renamed = renamed_points(&runs);

    let mut points = Vec::new();
    let mut details = Vec::new();
    let mut ranked = Vec::new();
    for (mut analysis, renamed) in group.into_iter().zip(&renamed) {
        rename_points(&mut analysis, renamed);
        points.extend(analysis.summary.points);
        details.extend(analysis.details);
        ranked.extend(analysis.ranked);
    }

    let mut run = runs[0].run.clone();
    run.plan.points = renamed.into_iter().flatten().map(|renamed| renamed.point).collect();
    run.plan.goal = run.plan.goal.without_verdict();
    run.resumed = runs.iter().flat_map(|summary| summary.run.resumed.clone()).collect();

    let differences = runs.iter().flat_map(|other| setup::differences(&runs[0].run, &other.run)).collect();
    let mut all_findings = Vec::new();
    if let Some(mixed_setup) = findings::mixed_setup(differences, &points) {
        for point in &mut points {
            point.findings.push(Finding { points: vec![point.id.clone()], ..mixed_setup.clone() });
        }
        all_findings.push(mixed_setup);
    }
    all_findings.extend(findings::of_run(&SweepContext { run: &run, points: &points }, &ranked));

    let partial_reason = runs.iter().find_map(|summary| summary.partial_reason.clone());
    let joined = Summary {
        format_version: run.format_version,
        partial: partial_reason.is_some(),
        partial_reason,
        simulated: runs.iter().any(|summary| summary.simulated),
        findings: all_findings,
        run,
        archive: None,
        points,
        capacity: None,
        soak: None,
    };
    Curve { joined, details, runs }
}

/// A planned point as the curve names it.
struct RenamedPoint {
    id_in_run: String,
    point: Point,
}

/// For each run, its planned points. A point that several runs have becomes a repeat.
fn renamed_points(runs: &[Summary]) -> Vec<Vec<RenamedPoint>> {
    let mut repeats: HashMap<String, u32> = HashMap::new();
    let mut by_run = Vec::new();
    for summary in runs {
        let mut of_run = Vec::new();
        for point in &summary.run.plan.points {
            let repeat = repeats.entry(point.name(None)).or_default();
            *repeat += 1;
            of_run.push(RenamedPoint {
                id_in_run: point.id.clone(),
                point: Point { repeat: *repeat, ..point.clone() },
            });
        }
        by_run.push(of_run);
    }
    let has_repeats = repeats.values().any(|&count| count > 1);
    for RenamedPoint { point, .. } in by_run.iter_mut().flatten() {
        point.id = point.name(has_repeats.then_some(point.repeat));
    }
    by_run
}

/// In a run's measured points, and in the findings that name them.
fn rename_points(analysis: &mut Analysis, renamed: &[RenamedPoint]) {
    let by_id_in_run: HashMap<&String, &Point> =
        renamed.iter().map(|renamed| (&renamed.id_in_run, &renamed.point)).collect();
    let rename_in = |finding: &mut Finding| {
        for id in &mut finding.points {
            *id = by_id_in_run[&*id].id.clone();
        }
    };
    for point in &mut analysis.summary.points {
        let planned = by_id_in_run[&point.id];
        point.id = planned.id.clone();
        point.repeat = planned.repeat;
        for finding in &mut point.findings {
            rename_in(finding);
        }
    }
    for ranked in &mut analysis.ranked {
        rename_in(&mut ranked.finding);
    }
}

#[cfg(test)]
mod tests {
    use super::curves;
    use crate::analysis::{Analysis, Severity, Summary};
    use crate::model::record::RunInfo;
    use crate::testing::*;

    struct Served {
        workers: u32,
        tpot_ms: u64,
    }

    fn run_at(Served { workers, tpot_ms }: Served, change: impl FnOnce(&mut RunInfo)) -> Analysis {
        let mut run = planned(&format!("--concurrency {workers}"));
        change(&mut run);
        let load = ClosedLoop { workers, each: 30, stagger_ms: 70, ttft_ms: 50, tpot_ms, tokens: 20 };
        analysed(&run, vec![(load.records(), None)], Vec::new(), Vec::new())
    }

    fn warnings(summary: &Summary) -> Vec<&str> {
        let warnings = summary.findings.iter().filter(|finding| finding.severity == Severity::Warning);
        warnings.map(|finding| finding.code.as_str()).collect()
    }

    #[test]
    fn a_curve_of_several_runs_has_the_sweeps_findings() {
        let curves = curves(vec![
            run_at(Served { workers: 2, tpot_ms: 10 }, |_| {}),
            run_at(Served { workers: 4, tpot_ms: 40 }, |_| {}),
            run_at(Served { workers: 4, tpot_ms: 10 }, |run| run.label = "b".into()),
        ]);
        assert_eq!(warnings(&curves[0].joined), ["throughput_drop"]);
        assert_eq!(warnings(&curves[1].joined), [""; 0]);
        assert!(curves[0].runs.iter().all(|run| warnings(run).is_empty()));
    }

    #[test]
    fn a_point_that_two_runs_have_becomes_a_repeat_and_is_not_averaged() {
        let joined = curves(vec![
            run_at(Served { workers: 2, tpot_ms: 10 }, |_| {}),
            run_at(Served { workers: 2, tpot_ms: 12 }, |_| {}),
        ])
        .remove(0)
        .joined;
        let points: Vec<_> =
            joined.points.iter().map(|point| (point.id.as_str(), medians(point)[2])).collect();
        assert_eq!(points, [("out256-c2-r1", Some(10.0)), ("out256-c2-r2", Some(12.0))]);
    }

    #[test]
    fn unlike_runs_under_one_label_say_so() {
        let with = |change: fn(&mut RunInfo)| {
            curves(vec![
                run_at(Served { workers: 2, tpot_ms: 10 }, |_| {}),
                run_at(Served { workers: 4, tpot_ms: 10 }, change),
            ])
            .remove(0)
            .joined
        };
        let other_engine = with(|run| run.server.engine = "sglang".into());
        assert_eq!(warnings(&other_engine), ["mixed_setup"]);
        assert!(other_engine.findings[0].message.contains("against sglang"));
        assert!(warnings(&with(|run| run.server.slots = Some(4))).is_empty());
    }
}
