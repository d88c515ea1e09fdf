//! What the detectors report. Times count from the point's first request.

use serde::{Deserialize, Serialize};

/// Something that went wrong during a soak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incident {
    /// `drift`, `stall`, `error_burst`, `restart`, `overload`, `suspect_output` or `slo`.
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
    /// An open loop's queue grew.
    Overload,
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
            Self::Overload => "overload",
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

    /// Whether it is what an earlier alert was about. A stall or a burst may turn out to be part of a restart.
    pub(crate) fn bears_out(&self, alert: &Self) -> bool {
        let is_same = self.kind == alert.kind && self.figure == alert.figure;
        is_same || (self.is(IncidentKind::Restart) && alert.figure.is_none())
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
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
    /// The part of `change` that the workload's own lengths and arrivals explain. Absent for a metric that is not
    /// adjusted for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_workload: Option<f64>,
    /// When the metric was last measured, if the last steady windows lack it. `end` is then of that time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_seen_s: Option<f64>,
}
