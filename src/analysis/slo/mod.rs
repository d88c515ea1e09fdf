//! Judges a point by its SLOs. A slow request must not vanish by failing or by being cut off.

mod error_budget;
mod latency;
mod tally;
#[cfg(test)]
mod tests;
mod words;

use serde::{Deserialize, Serialize};

pub(super) use self::error_budget::Doubts;
pub(super) use self::tally::SloTally;
pub(crate) use self::words::{target_with_value, why_undecided};
use crate::base::json::is_default;
use crate::model::slo::Slo;

/// A point against the SLOs that hold for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SloResult {
    /// Whether every target is met, at a load that the server kept up with.
    pub met: bool,
    /// Whether an open loop's queue was still growing at the end, which is a miss whatever the targets say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub queue_grew: bool,
    /// Requests a second that were ok, not suspect, and within every latency limit.
    pub goodput_per_s: Option<f64>,
    pub targets: Vec<SloTarget>,
}

/// One SLO at one point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SloTarget {
    pub(crate) target: Slo,
    /// In milliseconds for a latency, and from 0 to 1 for a share. It is absent if it was not
    /// measured, or falls among the requests that have no such latency, and then the target is missed.
    pub value: Option<f64>,
    pub met: bool,
    /// For a latency: the failed, unserved, cut-off, empty or answerless requests that count as slower than the
    /// limit. For `success` and `failed`: the unserved ones.
    pub counted_as_misses: u64,
    /// Whether the true value may be higher. Such a value can miss a target, but cannot meet it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_lower_bound: bool,
}

impl SloTarget {
    /// Such as `ttft_p95<=2s`.
    pub fn target(&self) -> String {
        self.target.to_string()
    }

    /// Whether it is neither met nor missed, since what this run could not see would decide it.
    pub(crate) fn is_undecided(&self) -> bool {
        self.is_lower_bound && self.value.is_some_and(|value| self.target.is_met_by(value))
    }

    pub(crate) fn is_measured(&self) -> bool {
        self.value.is_some() || self.counted_as_misses > 0
    }

    pub(crate) fn is_missed(&self) -> bool {
        !self.met && !self.is_undecided()
    }
}

impl SloResult {
    pub(crate) fn missed(&self) -> impl Iterator<Item = &SloTarget> {
        self.targets.iter().filter(|target| target.is_missed())
    }

    pub(crate) fn has_miss(&self) -> bool {
        self.queue_grew || self.missed().next().is_some()
    }

    pub(crate) fn undecided(&self) -> impl Iterator<Item = &SloTarget> {
        self.targets.iter().filter(|target| target.is_undecided())
    }

    /// Whether it missed a target that more load would miss too.
    pub(crate) fn is_overloaded(&self) -> bool {
        self.queue_grew || self.missed().any(|missed| !missed.target.metric.improves_with_load())
    }
}
