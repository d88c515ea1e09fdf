//! Which point comes next, as a function of those measured so far.
//!
//! A live run follows it, a resumed one picks it up, and a run is partial if it has a next point.

use std::collections::{HashSet, VecDeque};

use super::PointSummary;
use super::search::{self, SearchStep};
use crate::model::plan::{Goal, Load, Plan, Point};

pub(crate) enum Next<'a> {
    Planned(&'a Point),
    /// A search's choice. `repeat` numbers the measurements at that load, from 1.
    Probe {
        load: Load,
        repeat: u32,
    },
}

pub(crate) fn next<'a>(plan: &'a Plan, measured: &[PointSummary]) -> Option<Next<'a>> {
    match &plan.goal {
        Goal::Search(search) => match search::step(*search, measured) {
            SearchStep::Probe { load, repeat } => Some(Next::Probe { load, repeat }),
            SearchStep::Done(_) => None,
        },
        Goal::Sweep | Goal::Soak(_) | Goal::Accuracy(_) => {
            remaining(plan, measured).next().map(Next::Planned)
        }
    }
}

/// The planned points that have not finished, less those that `--stop-on-miss` skips.
pub(crate) fn remaining<'a>(plan: &'a Plan, measured: &[PointSummary]) -> impl Iterator<Item = &'a Point> {
    let mut finished_ids = HashSet::new();
    let mut overloaded = Vec::new();
    for point in measured.iter().filter(|point| point.stop_reason.is_complete()) {
        finished_ids.insert(&point.id);
        if skips_higher_loads(plan, point) {
            overloaded.push(point);
        }
    }
    plan.points.iter().filter(move |point| {
        !finished_ids.contains(&point.id) && !overloaded.iter().any(|missed| only_adds_load(point, missed))
    })
}

/// Gives what [`next`] would, without going through the whole plan after each point.
pub(crate) struct PointsLeft<'a> {
    plan: &'a Plan,
    planned: VecDeque<&'a Point>,
    /// What a search has measured.
    probes: Vec<PointSummary>,
}

impl<'a> PointsLeft<'a> {
    pub fn new(plan: &'a Plan, measured: &[PointSummary]) -> Self {
        if plan.goal.chooses_points() {
            return Self { plan, planned: VecDeque::new(), probes: measured.to_vec() };
        }
        Self { plan, planned: remaining(plan, measured).collect(), probes: Vec::new() }
    }

    pub fn next(&self) -> Option<Next<'a>> {
        if self.plan.goal.chooses_points() {
            return next(self.plan, &self.probes);
        }
        self.planned.front().copied().map(Next::Planned)
    }

    /// A search never knows that in advance.
    pub fn is_next_the_last(&self) -> bool {
        self.planned.len() == 1
    }

    /// `measured` is the next point, which ran to its end.
    pub fn finish_next(&mut self, measured: PointSummary) {
        if self.plan.goal.chooses_points() {
            self.probes.push(measured);
            return;
        }
        self.planned.pop_front();
        if skips_higher_loads(self.plan, &measured) {
            self.planned.retain(|point| !only_adds_load(point, &measured));
        }
    }
}

fn skips_higher_loads(plan: &Plan, point: &PointSummary) -> bool {
    plan.stop_on_miss && point.slo.as_ref().is_some_and(|slo| slo.is_overloaded())
}

fn only_adds_load(point: &Point, earlier: &PointSummary) -> bool {
    earlier.workload == point.workload && earlier.repeat == point.repeat && earlier.load() < point.load
}

#[cfg(test)]
mod tests {
    use super::{Next, PointsLeft, next};
    use crate::testing::*;

    #[test]
    fn a_sweep_stops_only_on_a_miss_that_more_load_cannot_cure() {
        let load = ClosedLoop { workers: 1, each: 5, stagger_ms: 0, ttft_ms: 100, tpot_ms: 100, tokens: 10 };
        let after_one_point = |slo: &str| {
            sweep(
                &planned(&format!("--concurrency 1,2,4 --stop-on-miss --slo {slo}")),
                vec![(load.records(), None)],
            )
        };
        let too_slow = after_one_point("ttft_p50<=50ms");
        assert!(!too_slow.partial);
        assert!(
            too_slow.findings.iter().any(|finding| finding.message.starts_with("2 points of higher load"))
        );
        assert!(after_one_point("output_tokens_per_s>=900").partial);
    }

    #[test]
    fn a_sweep_with_a_missing_point_is_partial() {
        let run = planned("--concurrency 1,2");
        let load = ClosedLoop { workers: 1, each: 2, stagger_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 };
        assert!(sweep(&run, vec![(load.records(), None)]).partial);
        assert!(!sweep(&run, vec![(load.records(), None); 2]).partial);
    }

    #[test]
    fn a_live_run_takes_the_points_that_a_resumed_one_would() {
        let run = planned("--concurrency 1,2,4 --repeats 2 --stop-on-miss --slo ttft_p50<=50ms");
        let records = |ttft_ms| {
            (
                ClosedLoop { workers: 1, each: 5, stagger_ms: 0, ttft_ms, tpot_ms: 1, tokens: 2 }.records(),
                None,
            )
        };
        let all = sweep(&run, [10, 100, 10, 10, 10, 10].map(records).into()).points;
        let mut left = PointsLeft::new(&run.plan, &[]);
        let mut measured = Vec::new();
        while let Some(Next::Planned(point)) = left.next() {
            assert!(matches!(next(&run.plan, &measured), Some(Next::Planned(same)) if same == point));
            assert_eq!(left.is_next_the_last(), point.id == "out256-c4-r2");
            let summary = all.iter().find(|summary| summary.id == point.id).unwrap();
            measured.push(summary.clone());
            left.finish_next(summary.clone());
        }
        assert_eq!(measured.len(), 5);
    }
}
