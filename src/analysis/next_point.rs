//! Which point comes next, as a function of those measured so far.
//!
//! A live run follows it, a resumed one picks it up, and a run is partial if it has a next point.

use std::collections::HashSet;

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
        if plan.stop_on_miss && point.slo.as_ref().is_some_and(|slo| slo.is_overloaded()) {
            overloaded.push(point);
        }
    }
    plan.points.iter().filter(move |point| {
        !finished_ids.contains(&point.id) && !overloaded.iter().any(|missed| only_adds_load(point, missed))
    })
}

fn only_adds_load(point: &Point, earlier: &PointSummary) -> bool {
    earlier.workload == point.workload && earlier.repeat == point.repeat && earlier.load() < point.load
}

#[cfg(test)]
mod tests {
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
}
