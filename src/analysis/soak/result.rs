//! A soak's part of the summary. Its times count from the first request, without the gaps.

use serde::{Deserialize, Serialize};

use crate::analysis::{Drift, Incident};

/// What `soak` concluded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SoakResult {
    pub verdict: SoakVerdict,
    /// Why it is undecided, if it is.
    pub reason: Option<String>,
    pub planned_s: f64,
    /// For how long requests were sent.
    pub elapsed_s: f64,
    /// The share of that time without a stall or a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub availability: Option<f64>,
    /// How many windows were steady enough to judge drift by.
    pub judged_windows: u64,
    /// The incidents, in the order in which they began. Any one fails the soak.
    pub troubles: Vec<Incident>,
    /// For each metric that enough steady windows had.
    pub drift: Vec<Drift>,
    pub gaps: Vec<Gap>,
    /// Empty without `--baseline`.
    pub baseline: Vec<BaselineDelta>,
}

/// Exit codes 0, 1 and 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SoakVerdict {
    Pass,
    Fail,
    Undecided,
}

/// Where a soak was resumed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    pub at_s: f64,
    /// By the wall clock.
    pub length_s: Option<f64>,
}

/// A metric of the soak beside that of the short run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BaselineDelta {
    /// The metric's key, such as `ttft_p50_ms`.
    pub figure: String,
    pub baseline: f64,
    pub soak: Option<f64>,
    /// soak / baseline - 1.
    pub change: Option<f64>,
}
