//! Joins the runs that share a label into one sweep, since people often restart the server for each load.

use std::collections::HashMap;

use super::{Analysis, Details, Finding, PointSummary, Summary, Sweep, findings, setup};
use crate::model::plan::Point;

/// The runs of one label.
pub(crate) struct Curve {
    /// Their points as one sweep, with that sweep's findings. Its `run` is the earliest one's, with
    /// all the planned points, and it has an `archive` only if there is one run.
    pub joined: Summary,
    /// For each of the joined points.
    pub details: Vec<Details>,
    /// Each run by itself, the earliest first.
    pub runs: Vec<Summary>,
}

/// In the order in which the labels first appear.
pub(crate) fn curves(analyses: Vec<Analysis>) -> Vec<Curve> {
    let mut groups: Vec<Vec<Analysis>> = Vec::new();
    for analysis in analyses {
        match groups.iter_mut().find(|group| group[0].summary.run.label == analysis.summary.run.label) {
            Some(group) => group.push(analysis),
            None => groups.push(vec![analysis]),
        }
    }
    groups.into_iter().map(join).collect()
}

impl Curve {
    /// Each run, with its points as the curve names them.
    pub fn parts(&self) -> impl Iterator<Item = (&Summary, &[PointSummary])> {
        let mut rest = self.joined.points.as_slice();
        self.runs.iter().map(move |run| (run, rest.split_off(..run.points.len()).unwrap_or_default()))
    }
}

impl From<Analysis> for Curve {
    fn from(Analysis { summary, details, .. }: Analysis) -> Self {
        Self { joined: summary.clone(), details, runs: vec![summary] }
    }
}

fn join(mut group: Vec<Analysis>) -> Curve {
    if group.len() == 1 {
        return group.remove(0).into();
    }
    group.sort_by(|a, b| a.summary.run.started.cmp(&b.summary.run.started));
    let runs: Vec<Summary> = group.iter().map(|analysis| analysis.summary.clone()).collect();
    let renamed = renamed_points(&runs);

    let (mut points, mut details, mut raised) = (Vec::new(), Vec::new(), Vec::new());
    for (analysis, renamed) in group.into_iter().zip(&renamed) {
        let by_old_id: HashMap<&str, &Point> = renamed.iter().map(|(old, new)| (old.as_str(), new)).collect();
        let rename =
            |ids: &mut Vec<String>| ids.iter_mut().for_each(|id| *id = by_old_id[id.as_str()].id.clone());
        for mut point in analysis.summary.points {
            point.findings.iter_mut().for_each(|finding| rename(&mut finding.points));
            let new = by_old_id[point.id.as_str()];
            points.push(PointSummary { id: new.id.clone(), repeat: new.repeat, ..point });
        }
        for mut one in analysis.raised {
            rename(&mut one.finding.points);
            raised.push(one);
        }
        details.extend(analysis.details);
    }

    let mut run = runs[0].run.clone();
    run.plan.points = renamed.into_iter().flatten().map(|(_, point)| point).collect();
    run.plan.goal = run.plan.goal.without_verdict();
    run.resumed = runs.iter().flat_map(|summary| summary.run.resumed.clone()).collect();
    let differences = runs.iter().flat_map(|other| setup::differences(&runs[0].run, &other.run)).collect();
    let mixed = findings::mixed_setup(differences, &points);
    points.iter_mut().for_each(|point| {
        point.findings.extend(mixed.clone().map(|mixed| Finding { points: vec![point.id.clone()], ..mixed }))
    });
    let partial_reason = runs.iter().find_map(|summary| summary.partial_reason.clone());
    let sweep = Sweep { run: &run, points: &points };
    let joined = Summary {
        format_version: run.format_version,
        partial: partial_reason.is_some(),
        partial_reason,
        simulated: runs.iter().any(|summary| summary.simulated),
        findings: mixed.into_iter().chain(findings::of_run(&sweep, &raised)).collect(),
        run,
        archive: None,
        points,
        capacity: None,
        soak: None,
    };
    Curve { joined, details, runs }
}

/// Each run's planned points under their old ids. A point that several runs have becomes a repeat.
fn renamed_points(runs: &[Summary]) -> Vec<Vec<(String, Point)>> {
    let mut seen: HashMap<String, u32> = HashMap::new();
    let mut count = |point: &Point| {
        let repeat = seen.entry(point.name(None)).and_modify(|times| *times += 1).or_insert(1);
        (point.id.clone(), Point { repeat: *repeat, ..point.clone() })
    };
    let mut renamed: Vec<Vec<_>> =
        runs.iter().map(|summary| summary.run.plan.points.iter().map(&mut count).collect()).collect();
    let repeated = seen.values().any(|&times| times > 1);
    for (_, point) in renamed.iter_mut().flatten() {
        point.id = point.name(repeated.then_some(point.repeat));
    }
    renamed
}
