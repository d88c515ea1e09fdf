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

/// Something that went wrong during a soak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incident {
    /// `drift`, `stall`, `error_burst`, `restart`, `suspect_output` or `slo`.
    pub kind: String,
    /// The metric that drifted, or the target that was missed.
    pub figure: Option<String>,
    /// Absent for a target that no single window missed.
    pub began_s: Option<f64>,
    /// Absent if it lasted to the end.
    pub ended_s: Option<f64>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IncidentKind {
    Drift,
    Stall,
    Restart,
    ErrorBurst,
    SuspectOutput,
    /// A missed target.
    Slo,
}

impl IncidentKind {
    /// As `Incident::kind` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Drift => "drift",
            Self::Stall => "stall",
            Self::Restart => "restart",
            Self::ErrorBurst => "error_burst",
            Self::SuspectOutput => "suspect_output",
            Self::Slo => "slo",
        }
    }
}

impl Incident {
    pub(crate) fn new(kind: IncidentKind, began_s: f64, ended_s: Option<f64>, message: String) -> Self {
        Self { kind: kind.name().to_owned(), figure: None, began_s: Some(began_s), ended_s, message }
    }

    pub(crate) fn is(&self, kind: IncidentKind) -> bool {
        self.kind == kind.name()
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        !self.ends_before(other) && !other.ends_before(self)
    }

    fn ends_before(&self, other: &Self) -> bool {
        self.ended_s.zip(other.began_s).is_some_and(|(ended_s, began_s)| ended_s < began_s)
    }
}

/// How a metric moved during a soak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Drift {
    /// The metric's key, such as `ttft_p50_ms`.
    pub figure: String,
    /// The mean of the first steady windows.
    pub start: f64,
    /// The mean of as many last ones.
    pub end: f64,
    /// end / start - 1.
    pub change: f64,
    /// The least such change that would have stood out from the windows' noise.
    pub detectable: f64,
    /// Whether it ended past `--max-drift` without standing out from the noise.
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
