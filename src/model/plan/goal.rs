//! The question that a run answers.

use std::collections::BTreeMap;

use super::Load;

pub(crate) const MAX_SOAK_WINDOWS: u64 = 3000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Goal {
    /// How fast is it at each planned point?
    #[default]
    Sweep,
    /// What is the highest load that meets the SLOs?
    Search(SearchPlan),
    /// Does it stay as it began, under one load?
    Soak(SoakPlan),
    /// Are its answers still right at each planned point?
    Accuracy(AccuracyPlan),
}

/// A goal without its settings. Each has a command of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum GoalKind {
    #[default]
    Sweep,
    Search,
    Soak,
    Accuracy,
}

/// How a run measures. Points of different kinds never lie on one line. A page has them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RunKind {
    Sweep,
    /// Bursts of a fixed number of requests.
    Rounds,
    Search,
    Soak,
    Accuracy,
}

impl RunKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sweep => "Sweep",
            Self::Rounds => "Rounds",
            Self::Search => "Search",
            Self::Soak => "Soak",
            Self::Accuracy => "Accuracy",
        }
    }
}

/// The range of loads that a search looks in. Its plan has one point, at the highest, as a template for the probes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SearchPlan {
    pub lowest: f64,
    pub highest: f64,
    pub axis: SearchAxis,
}

/// The load that a search varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SearchAxis {
    Concurrency,
    Rate,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SoakPlan {
    pub window_s: f64,
    pub max_drift: f64,
    pub max_outage_s: f64,
    /// Whether `--on-alert` was given. The command is not stored, since it often holds a secret.
    pub alerts: bool,
    pub baseline: Option<SoakBaseline>,
}

/// The short run that a soak is held against: enough of it for the soak's archive to stand alone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SoakBaseline {
    pub name: String,
    pub sha256: Option<String>,
    /// By each metric's key.
    pub metrics: BTreeMap<String, f64>,
    /// How the two runs' set-ups differ, in words.
    pub differences: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AccuracyPlan {
    pub few_shot: u32,
    /// The score that the model should have, in percent.
    pub reference: Option<f64>,
    /// The deviation of one question's score that the test assumes, in points. Absent to take it from the scores.
    pub reference_sigma: Option<f64>,
    /// The version of the rules by which its replies were graded.
    pub grader: u32,
}

impl AccuracyPlan {
    /// Raised whenever the same reply could get another mark.
    pub const CURRENT_GRADER: u32 = 2;

    pub fn counts_unreadable(self) -> bool {
        self.grader >= 2
    }
}

impl Goal {
    pub fn kind(&self) -> GoalKind {
        match self {
            Self::Sweep => GoalKind::Sweep,
            Self::Search(_) => GoalKind::Search,
            Self::Soak(_) => GoalKind::Soak,
            Self::Accuracy(_) => GoalKind::Accuracy,
        }
    }

    /// Whether its points are chosen during the run, from those measured so far.
    pub fn chooses_points(&self) -> bool {
        match self {
            Self::Search(_) => true,
            Self::Sweep | Self::Soak(_) | Self::Accuracy(_) => false,
        }
    }

    /// Whether a resumed point goes on where it stopped, so that every attempt counts. Otherwise it starts again.
    pub fn joins_attempts(&self) -> bool {
        match self {
            Self::Soak(_) => true,
            Self::Sweep | Self::Search(_) | Self::Accuracy(_) => false,
        }
    }

    /// How long the load goes on without any output. Absent if a dead server ends the run at once.
    pub fn max_outage_s(&self) -> Option<f64> {
        match self {
            Self::Soak(soak) => Some(soak.max_outage_s),
            Self::Sweep | Self::Search(_) | Self::Accuracy(_) => None,
        }
    }

    /// For points that are taken out of their run. A capacity or a soak's verdict needs the whole of one run.
    pub fn without_verdict(&self) -> Self {
        match self {
            Self::Sweep | Self::Search(_) | Self::Soak(_) => Self::Sweep,
            Self::Accuracy(accuracy) => Self::Accuracy(*accuracy),
        }
    }

    pub fn soak(&self) -> Option<&SoakPlan> {
        match self {
            Self::Soak(soak) => Some(soak),
            Self::Sweep | Self::Search(_) | Self::Accuracy(_) => None,
        }
    }

    pub fn accuracy(&self) -> Option<AccuracyPlan> {
        match self {
            Self::Accuracy(accuracy) => Some(*accuracy),
            Self::Sweep | Self::Search(_) | Self::Soak(_) => None,
        }
    }
}

impl GoalKind {
    pub const ALL: [Self; 4] = [Self::Sweep, Self::Search, Self::Soak, Self::Accuracy];

    pub fn command(self) -> &'static str {
        match self {
            Self::Sweep => "run",
            Self::Search => "search",
            Self::Soak => "soak",
            Self::Accuracy => "accuracy",
        }
    }
}

impl SearchPlan {
    /// `from concurrency 1 to 256`, `from 0.5 to 50 requests/s`.
    pub fn span(self) -> String {
        match self.axis {
            SearchAxis::Concurrency => format!("from {} to {}", self.load(self.lowest), self.highest),
            SearchAxis::Rate => format!("from {} to {}", self.lowest, self.load(self.highest)),
        }
    }

    pub fn load(self, value: f64) -> Load {
        match self.axis {
            SearchAxis::Concurrency => Load::Closed(value as u32),
            SearchAxis::Rate => Load::Rate(value),
        }
    }
}
