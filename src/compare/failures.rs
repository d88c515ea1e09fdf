//! Whether failed requests, Harmony errors or suspect replies became more common.
//!
//! This is the conditional binomial test of two Poisson rates (Przyborowski and Wilenski, 1940). If the
//! rates are equal, each failure falls on the second side with that side's share of the point's requests.
//! The test is exact for rare failures, and conservative for common ones.
//!
//! Two steps are this project's heuristics. Several points are tested together at their mean share. And
//! since failures come in bursts, the counts are first divided by their overdispersion.

use statrs::function::beta::beta_reg;

use super::detection::Detection;
use super::pairing::PointPair;
use super::run::MeasuredPoint;
use super::{BOTH_SIDES, FIRST, PointKey, SECOND};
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
    /// More common, but perhaps only since the first side had not the means to see them.
    UnseenByFirst,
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
    /// For each side, whether it may have had more than it counted.
    pub is_lower_bound: [bool; 2],
}

impl FailureCategory {
    pub const ALL: [Self; 3] = [Self::FailedRequest, Self::HarmonyError, Self::SuspectReply];

    /// Absent if the point does not count this category.
    fn count(self, point: &MeasuredPoint) -> Option<FailureCount> {
        let ended = point.ok.saturating_add(point.failed.unwrap_or(0));
        let (failures, requests) = match self {
            Self::FailedRequest => (point.failed?, ended),
            // A request that was cut off may have had an error too.
            Self::HarmonyError => (point.harmony?, ended.max(point.harmony?)),
            Self::SuspectReply => (point.suspect?, point.ok),
        };
        Some(FailureCount { failures: failures as f64, requests: requests as f64 })
    }

    fn total<'a>(self, points: impl Iterator<Item = &'a MeasuredPoint>) -> FailureCount {
        FailureCount::sum(points.filter_map(|point| self.count(point)))
    }

    /// How many of the second side's failures the first side could not have seen.
    fn hidden_from_first(self, pair: &PointPair<'_>) -> f64 {
        let first: Vec<Detection> = pair.repeats(FIRST).map(|point| point.detection).collect();
        let hidden = |point: &MeasuredPoint| match self {
            Self::FailedRequest => 0,
            Self::HarmonyError => point.detection.harmony_errors_hidden_from(&first),
            Self::SuspectReply => point.detection.suspects_hidden_from(&first),
        };
        pair.repeats(SECOND).map(|point| hidden(point) as f64).sum()
    }

    fn is_lower_bound(self, pairs: &[PointPair<'_>], side: usize) -> bool {
        let mut points = pairs.iter().filter(|pair| pair.is_shared()).flat_map(|pair| pair.repeats(side));
        self == Self::HarmonyError && points.any(|point| point.detection.harmony_is_lower_bound)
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
        let [first_bound, second_bound] =
            self.is_lower_bound.map(|is_bound| if is_bound { "at least " } else { "" });
        format!(
            "{second} has {second_bound}{failures} in {} {among}{place}, and {first} {first_bound}{} in {}",
            after.requests, before.failures, before.requests
        )
    }
}

/// Absent if no point has a count on both sides.
pub(super) fn change(category: FailureCategory, pairs: &[PointPair<'_>]) -> Option<FailureChange> {
    let mut keys = Vec::new();
    let mut points = Vec::new();
    let mut visible_to_both = Vec::new();
    for pair in pairs {
        let [first, second] = BOTH_SIDES.map(|side| category.total(pair.repeats(side)));
        if first.requests > 0.0 && second.requests > 0.0 {
            keys.push(pair.key);
            points.push([first, second]);
            let failures = (second.failures - category.hidden_from_first(pair)).max(0.0);
            visible_to_both.push([first, FailureCount { failures, ..second }]);
        }
    }
    if points.is_empty() {
        return None;
    }

    let dispersion = overdispersion(category, pairs);
    let (mut trend, worse_point) = test(&points, dispersion);
    let (visible_trend, _) = test(&visible_to_both, dispersion);
    if trend != visible_trend {
        trend = FailureTrend::UnseenByFirst;
    }
    Some(FailureChange {
        category,
        trend,
        at: worse_point.map(|index| keys[index]),
        counts: worse_point.map_or_else(|| totals(&points), |index| points[index]),
        is_lower_bound: BOTH_SIDES.map(|side| category.is_lower_bound(pairs, side)),
    })
}

fn totals(points: &[[FailureCount; 2]]) -> [FailureCount; 2] {
    BOTH_SIDES.map(|side| FailureCount::sum(points.iter().map(|counts| counts[side])))
}

/// With the index of the one point that is worse, where all points together are not clearly so.
fn test(points: &[[FailureCount; 2]], dispersion: f64) -> (FailureTrend, Option<usize>) {
    let overall_p = p_value(points, dispersion);
    if overall_p < WORSE_ALPHA {
        return (FailureTrend::Worse, None);
    }
    let is_worse =
        |&counts: &[FailureCount; 2]| p_value(&[counts], dispersion) < WORSE_ALPHA / points.len() as f64;
    if let Some(index) = points.iter().position(is_worse) {
        return (FailureTrend::Worse, Some(index));
    }
    let [before, after] = totals(points);
    let is_new = before.failures == 0.0 && after.failures > 0.0;
    let trend =
        if is_new || overall_p < UNCLEAR_ALPHA { FailureTrend::Unclear } else { FailureTrend::NoWorse };
    (trend, None)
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
