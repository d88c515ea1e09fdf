//! What a ranking says. These are the keys of its JSON.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::analysis::Finding;
use crate::compare::metric_change::ChangeOutcome;
use crate::compare::metrics::as_loss;
use crate::compare::{PointKey, RunOrigin};
use crate::model::metric::Metric;
use crate::model::plan::{Load, Workload};
use crate::model::pricing::Cost;
use crate::model::record::{FailedLaunch, LaunchStatus, RunInfo};

#[derive(Debug, Serialize)]
pub(crate) struct Ranking {
    pub objective: Metric,
    pub slos: Vec<String>,
    pub simulated: bool,
    /// Whether launches are still to be made.
    pub partial: bool,
    #[serde(flatten)]
    pub first: WorkloadRanking,
    /// Speeds at other lengths cannot be held against each other, so each workload has its own ranking.
    pub other_workloads: Vec<WorkloadRanking>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub(crate) struct WorkloadRanking {
    /// Absent if nothing was measured.
    pub workload: Option<Workload>,
    /// The leader, and then those that cannot be told from it.
    pub best: Vec<String>,
    pub configurations: Vec<Standing>,
    pub best_by_load: Vec<BestAtLoad>,
    pub variables: Vec<VariableEffect>,
    pub speculation: Vec<SpeculationEffect>,
}

/// One configuration, at its best load.
#[derive(Debug, Serialize)]
pub(crate) struct Standing {
    pub name: String,
    pub values: BTreeMap<String, String>,
    pub status: LaunchStatus,
    /// The median of its launches.
    pub startup_s: Option<f64>,
    pub archives: Vec<String>,
    #[serde(serialize_with = "load_level")]
    pub best_load: Option<PointKey>,
    pub value: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub against_best: Option<Change>,
    /// Why it is among the best without leading, if so.
    pub tie: Option<Tie>,
    /// Why it cannot win, if so.
    pub left_out: Option<String>,
    pub command: Option<String>,
    pub runs: Vec<RunOrigin>,
    pub failed_launches: Vec<FailedLaunch>,
    pub points: Vec<RankedPoint>,
    /// Of its last run.
    #[serde(skip)]
    pub info: Option<RunInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tie {
    WithinNoise,
    /// Its best load is behind, but another is noisy, or met the SLOs in only some launches.
    AtAnotherLoad,
    /// It was not measured at the leader's load.
    Untried,
    /// The leader has only one.
    SingleLaunch,
    /// The leader failed, spoiled or left unfinished more of its requests.
    LeaderLosesRequests,
    LeaderRepliesShorter,
}

/// One configuration at one load. Figures are geometric means over its launches, and counts are sums.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RankedPoint {
    #[serde(flatten)]
    pub key: PointKey,
    pub launches: usize,
    pub value: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub slos_met: SlosMet,
    pub output_tokens_per_s: Option<f64>,
    /// 1,000 over TPOT p50.
    pub tokens_per_s_per_user: Option<f64>,
    pub ttft_p95_ms: Option<f64>,
    pub tpot_p50_ms: Option<f64>,
    pub acceptance_length: Option<f64>,
    pub acceptance_rate: Option<f64>,
    pub acceptance_by_position: Vec<f64>,
    pub ok: u64,
    pub failed: Option<u64>,
    pub cut_off: u64,
    pub harmony: Option<u64>,
    pub suspect: Option<u64>,
    /// How it failed more than another configuration, beyond chance.
    pub more_failures: Option<String>,
    /// Whether no other point is faster both for a user and in all.
    pub on_pareto_front: bool,
    pub output_tokens_per_s_per_gpu: Option<f64>,
    pub cost: Option<Cost>,
    /// Like the next three, only for embeddings and rerank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub e2e_p95_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs_per_s_per_gpu: Option<f64>,
}

/// Each is that of the workload's `MainMetrics`.
impl RankedPoint {
    pub fn throughput(&self) -> Option<f64> {
        self.output_tokens_per_s.or(self.inputs_per_s)
    }

    pub fn throughput_per_gpu(&self) -> Option<f64> {
        self.output_tokens_per_s_per_gpu.or(self.inputs_per_s_per_gpu)
    }

    pub fn latency_p95_ms(&self) -> Option<f64> {
        self.ttft_p95_ms.or(self.e2e_p95_ms)
    }
}

/// In which of a point's measurements. Without any SLO it is all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SlosMet {
    Always,
    Sometimes,
    Never,
}

/// As a share: -0.1 is 10% less.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Change {
    pub change: f64,
    pub interval: Option<[f64; 2]>,
    pub outcome: ChangeOutcome,
}

#[derive(Debug, Serialize)]
pub(crate) struct BestAtLoad {
    #[serde(flatten)]
    pub key: PointKey,
    /// The leader, and then those that cannot be told from it.
    pub best: Vec<String>,
    pub value: f64,
    /// If not, none did, and these are the best of those that missed them.
    pub meets_slos: bool,
}

/// Between configurations that differ in this variable alone, each at its best load.
#[derive(Debug, Serialize)]
pub(crate) struct VariableEffect {
    pub variable: String,
    pub from: String,
    pub to: String,
    /// The mean over the pairs. Absent without a pair in which both have a value.
    #[serde(flatten)]
    pub mean: Option<Change>,
    /// The least and the greatest change, if there are several pairs.
    pub range: Option<[f64; 2]>,
}

/// A configuration that speculates, against the one most like it that does not.
#[derive(Debug, Serialize)]
pub(crate) struct SpeculationEffect {
    pub configuration: String,
    pub against: String,
    pub loads: Vec<SpeculationAtLoad>,
}

#[derive(Debug, Serialize)]
pub(crate) struct SpeculationAtLoad {
    #[serde(flatten)]
    pub key: PointKey,
    #[serde(flatten)]
    pub change: Change,
    pub acceptance_length: Option<f64>,
    pub acceptance_rate: Option<f64>,
    pub acceptance_by_position: Vec<f64>,
}

impl Ranking {
    pub fn workloads(&self) -> impl Iterator<Item = &WorkloadRanking> {
        std::iter::once(&self.first).chain(&self.other_workloads)
    }

    pub fn has_measurements(&self) -> bool {
        let mut standings = self.workloads().flat_map(|ranking| &ranking.configurations);
        standings
            .any(|one| one.status == LaunchStatus::Measured && one.points.iter().any(|point| point.ok > 0))
    }
}

impl WorkloadRanking {
    /// Those that cannot win come last.
    pub fn best_first(&self, objective: Metric) -> Vec<&Standing> {
        let loss =
            |standing: &Standing| standing.value.map_or(f64::INFINITY, |value| as_loss(objective, value));
        let mut standings: Vec<&Standing> = self.configurations.iter().collect();
        standings.sort_by(|a, b| {
            a.left_out.is_some().cmp(&b.left_out.is_some()).then(loss(a).total_cmp(&loss(b)))
        });
        standings
    }

    pub fn standing_of(&self, name: &str) -> Option<&Standing> {
        self.configurations.iter().find(|standing| standing.name == name)
    }
}

impl Standing {
    pub fn best_point(&self) -> Option<&RankedPoint> {
        self.points.iter().find(|point| Some(point.key) == self.best_load)
    }
}

/// The concurrency, the rate or the trace's speed.
fn load_level<S: Serializer>(key: &Option<PointKey>, serializer: S) -> Result<S::Ok, S::Error> {
    match key.map(|key| (key.load.load(), key.load.concurrency)) {
        Some((Load::Closed(_), concurrency)) => concurrency.serialize(serializer),
        Some((Load::Rate(level) | Load::Trace(level), _)) => level.serialize(serializer),
        None => serializer.serialize_none(),
    }
}
