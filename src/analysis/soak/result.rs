//! A soak's part of the summary. Its times count from the first request, without the gaps.

use serde::{Deserialize, Serialize};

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
    /// How many windows were steady enough to judge drift by.
    pub judged_windows: u64,
    /// In the order in which they began. Any one fails the soak.
    pub troubles: Vec<Incident>,
    /// For each figure that could be followed.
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

/// Something that went wrong during a soak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incident {
    /// `drift`, `stall`, `error_burst`, `restart` or `slo`.
    pub kind: String,
    /// The figure that drifted, or the target that was missed.
    pub figure: Option<String>,
    /// Absent for a target that no single window missed.
    pub began_s: Option<f64>,
    /// Absent if it lasted.
    pub ended_s: Option<f64>,
    pub message: String,
}

impl Incident {
    pub(crate) fn new(kind: &str, began_s: f64, ended_s: Option<f64>, message: String) -> Self {
        Self { kind: kind.to_owned(), figure: None, began_s: Some(began_s), ended_s, message }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let is_before =
            |a: &Self, b: &Self| a.ended_s.zip(b.began_s).is_some_and(|(ended_s, began_s)| ended_s < began_s);
        !is_before(self, other) && !is_before(other, self)
    }
}

/// How a figure moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Drift {
    pub figure: String,
    /// The means of the first steady windows and of as many last ones.
    pub start: f64,
    pub end: f64,
    /// end / start - 1.
    pub change: f64,
    /// The least such change that would have stood out from the windows' noise.
    pub detectable: f64,
    /// Whether it ended past `--max-drift` without standing out.
    pub is_unsettled: bool,
}

/// Where a soak was resumed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    pub at_s: f64,
    /// By the wall clock.
    pub length_s: Option<f64>,
}

/// A figure of the soak beside that of the short run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BaselineDelta {
    pub figure: String,
    pub baseline: f64,
    pub soak: Option<f64>,
    /// soak / baseline - 1.
    pub change: Option<f64>,
}
