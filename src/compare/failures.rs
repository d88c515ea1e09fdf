//! Whether failed requests, Harmony errors or suspect replies became more common.
//!
//! This is the conditional binomial test of two Poisson rates (Przyborowski and Wilenski, 1940). If the
//! rates are equal, each failure falls on the second side with that side's share of the point's requests.
//! The test is exact for rare failures, and conservative for common ones.
//!
//! Two steps are this project's heuristics. Several points are tested together at their mean share. And
//! since failures come in bursts, the counts are first divided by their overdispersion.

use statrs::function::beta::beta_reg;

use super::pairing::PointPair;
use super::run::MeasuredPoint;
use super::{BOTH_SIDES, FIRST, PointKey};
use crate::base::text::counted;

/// The level at which a category is worse. It is spent once on all points together, and once more on the
/// single points, with a Bonferroni correction.
const WORSE_ALPHA: f64 = 0.002;
/// The level at which a rise is too suspicious to pass.
const UNCLEAR_ALPHA: f64 = 0.025;

/// A way in which a request can go wrong. Each is tested by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureCategory {
    FailedRequest,
    HarmonyError,
    SuspectReply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureTrend {
    NoWorse,
    /// New, or more common, and yet too few to rule out chance.
    Unclear,
    Worse,
}

#[derive(Clone, Copy, Debug, Default)]
struct FailureCount {
    failures: f64,
    requests: f64,
}

/// How one category changed from the first side to the second.
pub(super) struct FailureChange {
    category: FailureCategory,
    pub trend: FailureTrend,
    /// The one point that is worse, where all points together are not clearly so.
    at: Option<PointKey>,
    /// Each side's count at that point, or else over all points.
    counts: [FailureCount; 2],
}

impl FailureCategory {
    pub const ALL: [Self; 3] = [Self::FailedRequest, Self::HarmonyError, Self::SuspectReply];

    /// Absent if the point does not count this category.
    fn count(self, point: &MeasuredPoint) -> Option<FailureCount> {
        let ended = point.ok.saturating_add(point.failed.unwrap_or(0));
        let (failures, requests) = match self {
            Self::FailedRequest => (point.failed?, ended),
            Self::HarmonyError => (point.harmony?, ended),
            Self::SuspectReply => (point.suspect?, point.ok),
        };
        Some(FailureCount { failures: failures as f64, requests: requests as f64 })
    }

    fn total<'a>(self, points: impl Iterator<Item = &'a MeasuredPoint>) -> FailureCount {
        FailureCount::sum(points.filter_map(|point| self.count(point)))
    }
}

impl FailureCount {
    fn sum(counts: impl Iterator<Item = Self>) -> Self {
        let mut total = Self::default();
        for count in counts {
            total.failures += count.failures;
            total.requests += count.requests;
        }
        total
    }
}

impl FailureChange {
    pub fn is_worse(&self) -> bool {
        self.trend == FailureTrend::Worse
    }

    pub fn has_failures(&self) -> bool {
        self.counts.iter().any(|count| count.failures > 0.0)
    }

    /// Like `B has 3 failures in 40 requests, and A 0 in 40`, for sides named `A` and `B`.
    pub fn describe(&self, [first, second]: [&str; 2]) -> String {
        let (noun, among) = match self.category {
            FailureCategory::FailedRequest => ("failure", "requests"),
            FailureCategory::HarmonyError => ("Harmony error", "requests"),
            FailureCategory::SuspectReply => ("suspect", "replies"),
        };
        let [before, after] = self.counts;
        let place = self.at.map(|key| format!(" at {key}")).unwrap_or_default();
        let failures = counted(after.failures as u64, noun);
        format!(
            "{second} has {failures} in {} {among}{place}, and {first} {} in {}",
            after.requests, before.failures, before.requests
        )
    }
}

/// Absent if no point has a count on both sides.
pub(super) fn change(category: FailureCategory, pairs: &[PointPair<'_>]) -> Option<FailureChange> {
    let mut keys = Vec::new();
    let mut points = Vec::new();
    for pair in pairs {
        let counts = BOTH_SIDES.map(|side| category.total(pair.repeats(side)));
        if counts.iter().all(|count| count.requests > 0.0) {
            keys.push(pair.key);
            points.push(counts);
        }
    }
    if points.is_empty() {
        return None;
    }

    let dispersion = overdispersion(category, pairs);
    let totals = BOTH_SIDES.map(|side| FailureCount::sum(points.iter().map(|counts| counts[side])));
    let overall = |trend| FailureChange { category, trend, at: None, counts: totals };
    let overall_p = p_value(&points, dispersion);
    if overall_p < WORSE_ALPHA {
        return Some(overall(FailureTrend::Worse));
    }
    for (&key, &counts) in keys.iter().zip(&points) {
        if p_value(&[counts], dispersion) < WORSE_ALPHA / points.len() as f64 {
            return Some(FailureChange { category, trend: FailureTrend::Worse, at: Some(key), counts });
        }
    }
    let [before, after] = totals;
    let is_new = before.failures == 0.0 && after.failures > 0.0;
    let trend =
        if is_new || overall_p < UNCLEAR_ALPHA { FailureTrend::Unclear } else { FailureTrend::NoWorse };
    Some(overall(trend))
}

/// The chance that, at equal rates, the second side has as many of the failures as it does or more.
fn p_value(points: &[[FailureCount; 2]], dispersion: f64) -> f64 {
    let [before, after] =
        BOTH_SIDES.map(|side| points.iter().map(|counts| counts[side].failures).sum::<f64>());
    if after == 0.0 {
        return 1.0;
    }
    let expected_after = |[first, second]: &[FailureCount; 2]| {
        (first.failures + second.failures) * second.requests / (first.requests + second.requests)
    };
    let share = points.iter().map(expected_after).sum::<f64>() / (before + after);
    // The binomial's upper tail, as the regularised incomplete beta function, which takes fractional counts.
    beta_reg(after / dispersion, before / dispersion + 1.0, share.min(1.0))
}

/// Roughly how many failures come in one burst: Pearson's chi-squared over its degrees of freedom (McCullagh
/// and Nelder, *Generalized Linear Models*, 1989), and at least 1. It is taken from the first side alone, so
/// that the second side's own bursts cannot excuse it.
fn overdispersion(category: FailureCategory, pairs: &[PointPair<'_>]) -> f64 {
    let mut chi_squared = 0.0;
    let mut df = 0.0;
    for pair in pairs {
        // The groups are the runs, or the repeats if there is only one run.
        let mut groups: Vec<FailureCount> = match pair.sides[FIRST].as_slice() {
            [repeats] => repeats.iter().filter_map(|repeat| category.count(repeat)).collect(),
            runs => runs.iter().map(|run| category.total(run.iter().copied())).collect(),
        };
        groups.retain(|group| group.requests > 0.0);
        let total = FailureCount::sum(groups.iter().copied());
        let rate = total.failures / total.requests;
        if rate > 0.0 && rate < 1.0 {
            let squared_residual = |group: &FailureCount| {
                (group.failures - rate * group.requests).powi(2) / (rate * (1.0 - rate) * group.requests)
            };
            chi_squared += groups.iter().map(squared_residual).sum::<f64>();
            df += groups.len() as f64 - 1.0;
        }
    }
    if df > 0.0 { (chi_squared / df).max(1.0) } else { 1.0 }
}
