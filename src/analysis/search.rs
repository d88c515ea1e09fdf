//! Finds the highest load that meets the SLOs, by exponential search (Bentley and Yao, 1976): it doubles
//! the load until one misses, and then bisects. Since one measurement may be luck, the loads on both
//! sides of the limit are then measured again.

use serde::{Deserialize, Serialize};

use super::{PointSummary, QueueTrend};
use crate::model::plan::{Load, SearchAxis, SearchPlan};

/// The limit among rates is found to within this share.
const RATE_PRECISION: f64 = 0.05;
/// How often a load next to the limit is measured before its verdict is believed.
const MIN_TRIALS: usize = 2;
/// A server that sheds load has no queue. Its capacity would be overstated by the share that fails.
const MAX_FAILED_SHARE: f64 = 0.04;

/// The highest load that met the SLOs, twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Capacity {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    /// The ids of the points that met the SLOs there.
    pub met_by: Vec<String>,
    /// A point just above it that missed them. Absent if the top of the range was met, so that more may be.
    pub missed_by: Option<String>,
}

pub(super) enum SearchStep {
    Probe { load: Load, repeat: u32 },
    Done(Option<Capacity>),
}

/// Where a load lies, going by its trials.
#[derive(Clone, Copy, PartialEq)]
enum LoadVerdict {
    WithinLimit,
    OverLimit,
    Undecided,
}

/// Why a load is no capacity, although it missed nothing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shortfall {
    QueueUnclear,
    Failures,
    /// The client did not offer all of it.
    HeldBack,
}

impl PointSummary {
    pub(crate) fn shortfall(&self) -> Option<Shortfall> {
        if self.significant_hold_s().is_some() {
            return Some(Shortfall::HeldBack);
        }
        let trend = self.queue_trend()?;
        let allows_failures =
            self.slo.iter().flat_map(|slo| &slo.targets).any(|met| met.target.limits_failures());
        if !allows_failures && self.success_rate.is_some_and(|success| success < 1.0 - MAX_FAILED_SHARE) {
            return Some(Shortfall::Failures);
        }
        (trend == QueueTrend::Unclear).then_some(Shortfall::QueueUnclear)
    }
}

struct ProbedLoad<'a> {
    /// The concurrency or the rate.
    value: f64,
    /// In the order in which they were measured.
    trials: Vec<LoadTrial<'a>>,
}

struct LoadTrial<'a> {
    point: &'a PointSummary,
    is_met: bool,
    is_over_limit: bool,
}

impl ProbedLoad<'_> {
    /// A pass that does not repeat is a miss. A miss that does not repeat may be chance, and a third trial decides.
    fn verdict(&self) -> LoadVerdict {
        match self.trials.as_slice() {
            [first, second] if first.is_over_limit && !second.is_over_limit => LoadVerdict::Undecided,
            [.., last] if last.is_over_limit => LoadVerdict::OverLimit,
            _ => LoadVerdict::WithinLimit,
        }
    }

    /// For a load over the limit: the highest rate that may be a capacity, if the server did not keep up with this one.
    fn max_safe_rate(&self) -> Option<f64> {
        let queue = self.trials.last()?.point.open_loop.as_ref()?.queue?;
        (queue.trend != QueueTrend::Steady).then_some(self.value / (1.0 + queue.rate_margin))
    }
}

pub(super) fn step(plan: SearchPlan, measured: &[PointSummary]) -> SearchStep {
    let loads = probed_loads(measured);
    let probe = |value: f64| {
        let earlier_trials =
            loads.iter().find(|load| load.value == value).map_or(0, |load| load.trials.len());
        SearchStep::Probe { load: plan.load(value), repeat: 1 + earlier_trials as u32 }
    };
    if let Some(undecided) = loads.iter().find(|load| load.verdict() == LoadVerdict::Undecided) {
        return probe(undecided.value);
    }
    let first_over =
        loads.iter().position(|load| load.verdict() == LoadVerdict::OverLimit).unwrap_or(loads.len());
    let below = loads[..first_over].last();
    let above = loads.get(first_over);
    let untried = match (below, above) {
        (None, None) => Some(plan.lowest),
        (Some(below), None) => (below.value < plan.highest).then(|| (2.0 * below.value).min(plan.highest)),
        (Some(below), Some(above)) => midpoint(plan, below.value, above.value),
        (None, Some(_)) => None,
    };
    if let Some(value) = untried {
        return probe(value);
    }
    if let Some(unconfirmed) = above.filter(|load| load.trials.len() < MIN_TRIALS) {
        return probe(unconfirmed.value);
    }
    let mut best = below;
    if let Some(max_rate) = above.and_then(ProbedLoad::max_safe_rate)
        && below.is_some_and(|below| below.value > max_rate)
    {
        best = loads.iter().rfind(|load| load.value <= max_rate);
        if best.is_some_and(|best| best.value * (1.0 + RATE_PRECISION) < max_rate) {
            // A little lower, so that rounding cannot take it above.
            return probe(with_three_digits(0.99 * max_rate));
        }
    }
    if let Some(unconfirmed) = best.filter(|load| load.trials.len() < MIN_TRIALS) {
        return probe(unconfirmed.value);
    }
    SearchStep::Done(best.and_then(|best| capacity(best, above)))
}

/// So that it reads well in a table.
fn with_three_digits(rate: f64) -> f64 {
    format!("{rate:.2e}").parse().unwrap_or(rate)
}

/// For a search that will take no more steps: the highest load below the first miss that met the SLOs twice.
pub(super) fn best_confirmed(measured: &[PointSummary]) -> Option<Capacity> {
    let loads = probed_loads(measured);
    let first_over =
        loads.iter().position(|load| load.verdict() != LoadVerdict::WithinLimit).unwrap_or(loads.len());
    loads[..first_over].iter().rev().find_map(|below| capacity(below, loads.get(first_over)))
}

/// `None` once the two are as close as the search brings them.
fn midpoint(plan: SearchPlan, low: f64, high: f64) -> Option<f64> {
    let middle = (low + high) / 2.0;
    let rounded = match plan.axis {
        SearchAxis::Concurrency => middle.floor(),
        SearchAxis::Rate if high <= low * (1.0 + RATE_PRECISION) => return None,
        SearchAxis::Rate => with_three_digits(middle),
    };
    (rounded > low).then_some(rounded)
}

/// From light to heavy.
fn probed_loads(measured: &[PointSummary]) -> Vec<ProbedLoad<'_>> {
    let mut finished: Vec<&PointSummary> =
        measured.iter().filter(|point| point.stop_reason.is_complete()).collect();
    finished.sort_by(|a, b| a.load().order(b.load()));
    let met_loads = || finished.iter().filter(|point| meets_slos(point)).map(|point| point.load());
    let met = met_loads().next().zip(met_loads().next_back());
    let trial = |&point| LoadTrial::of(point, met);
    finished
        .chunk_by(|a, b| a.load() == b.load())
        .map(|points| ProbedLoad {
            value: points[0].load().value(),
            trials: points.iter().map(trial).collect(),
        })
        .collect()
}

/// A target that cannot be judged says nothing about the load, so the search goes by the others.
fn meets_slos(point: &PointSummary) -> bool {
    point.slo.as_ref().is_some_and(|slo| !slo.has_miss()) && point.shortfall().is_none()
}

impl<'a> LoadTrial<'a> {
    /// `met` has the lowest and the highest load that met the SLOs.
    fn of(point: &'a PointSummary, met: Option<(Load, Load)>) -> Self {
        let lower_load_met = met.is_some_and(|(lowest, _)| lowest < point.load());
        let higher_load_met = met.is_some_and(|(_, highest)| highest > point.load());
        let shortfall = match point.shortfall() {
            // A server that kept up with more keeps up with this.
            Some(Shortfall::QueueUnclear) if higher_load_met => None,
            other => other,
        };
        let is_met = shortfall.is_none() && point.slo.as_ref().is_some_and(|slo| !slo.has_miss());
        let is_overloaded = shortfall.is_some() || point.slo.as_ref().is_none_or(|slo| slo.is_overloaded());
        // Too little throughput calls for more load, unless a lower load had enough.
        Self { point, is_met, is_over_limit: is_overloaded || (lower_load_met && !is_met) }
    }
}

fn capacity(below: &ProbedLoad<'_>, above: Option<&ProbedLoad<'_>>) -> Option<Capacity> {
    let met: Vec<&PointSummary> =
        below.trials.iter().filter(|trial| trial.is_met).map(|trial| trial.point).collect();
    let confirming = met.get(MIN_TRIALS - 1)?;
    Some(Capacity {
        concurrency: confirming.closed_concurrency(),
        rate: confirming.rate,
        met_by: met.iter().map(|point| point.id.clone()).collect(),
        missed_by: above.and_then(|load| load.trials.last()).map(|trial| trial.point.id.clone()),
    })
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use crate::analysis::next_point::{self, Next};
    use crate::model::plan::{Goal, Load, Point, SearchAxis, SearchPlan};
    use crate::model::record::{Event, Record};
    use crate::testing::*;

    struct SearchOutcome {
        /// The concurrencies, in the order in which they were measured.
        probes: Vec<u32>,
        capacity: Option<u32>,
    }

    /// Searches a server whose TTFT is `ttft_ms(concurrency, repeat)`, and that gives each worker 10 tokens a second.
    fn search(
        range: RangeInclusive<u32>,
        more_flags: &str,
        ttft_ms: impl Fn(u32, u32) -> u64,
    ) -> SearchOutcome {
        let mut run = planned(&format!("--slo ttft_p50<=100ms {more_flags}"));
        let (lowest, highest) = range.into_inner();
        let axis = SearchAxis::Concurrency;
        run.plan.goal = Goal::Search(SearchPlan { lowest: lowest.into(), highest: highest.into(), axis });
        let template = run.plan.points.remove(0);
        let mut measured = Vec::new();
        let mut events = Vec::new();
        loop {
            let summary = sweep_with(&run, measured.clone(), events.clone(), Vec::new());
            let Some(Next::Probe { load: Load::Closed(workers), repeat }) =
                next_point::next(&run.plan, &summary.points)
            else {
                assert!(!summary.partial);
                return SearchOutcome {
                    probes: summary.points.iter().filter_map(|point| point.concurrency).collect(),
                    capacity: summary.capacity.and_then(|capacity| capacity.concurrency),
                };
            };
            assert!(summary.partial);
            assert_eq!(summary.capacity, None);
            assert!(measured.len() < 40);
            let point = Point {
                id: measured.len().to_string(),
                load: Load::Closed(workers),
                repeat,
                ..template.clone()
            };
            let ttft_ms = ttft_ms(workers, repeat);
            let load =
                ClosedLoop { workers, each: 1, stagger_ms: 0, ttft_ms, tpot_ms: 1000 - ttft_ms, tokens: 2 };
            let records =
                load.records().into_iter().map(|record| Record { output_tokens: Some(10), ..record });
            measured.push((records.collect(), None));
            events.push(Event::Probe { point: point.clone() });
            run.plan.points.push(point);
        }
    }

    fn limit_at(limit: u32) -> impl Fn(u32, u32) -> u64 {
        move |concurrency, _| if concurrency <= limit { 100 } else { 500 }
    }

    #[test]
    fn a_search_doubles_bisects_and_confirms_both_sides() {
        let within_range = search(1..=256, "", limit_at(11));
        assert_eq!(within_range.probes, [1, 2, 4, 8, 16, 12, 10, 11, 12, 11]);
        assert_eq!(within_range.capacity, Some(11));

        let above_range = search(3..=20, "", limit_at(99));
        assert_eq!(above_range.probes, [3, 6, 12, 20, 20]);
        assert_eq!(above_range.capacity, Some(20));

        let below_range = search(4..=20, "", limit_at(3));
        assert_eq!(below_range.probes, [4, 4]);
        assert_eq!(below_range.capacity, None);

        for limit in 1..=24 {
            assert_eq!(search(1..=24, "", limit_at(limit)).capacity, Some(limit));
        }
    }

    #[test]
    fn a_search_trusts_neither_one_pass_nor_one_miss() {
        let lucky_once =
            |load, repeat| if load == 11 && repeat == 1 { 100 } else { limit_at(10)(load, repeat) };
        assert_eq!(search(1..=64, "", lucky_once).capacity, Some(10));
        let unlucky_once =
            |load, repeat| if load == 4 && repeat == 1 { 500 } else { limit_at(10)(load, repeat) };
        assert_eq!(search(1..=64, "", unlucky_once).capacity, Some(10));
    }

    #[test]
    fn too_little_throughput_sends_a_search_upwards() {
        assert_eq!(search(1..=64, "--slo output_tokens_per_s>=70", limit_at(10)).capacity, Some(10));
        assert_eq!(search(1..=64, "--slo output_tokens_per_s>=200", limit_at(10)).capacity, None);
    }
}
