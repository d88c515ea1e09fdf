//! What a run sends, and for how long.

mod goal;
mod load;
mod point;
mod sessions;
mod shard;
mod stored;
mod workload_options;

use std::collections::HashSet;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::goal::{
    AccuracyPlan, Goal, GoalKind, MAX_SOAK_WINDOWS, RunKind, SearchAxis, SearchPlan, SoakBaseline, SoakPlan,
};
pub(crate) use self::load::{ArrivalPattern, Arrivals, Load, LoadKind};
pub use self::point::Workload;
pub(crate) use self::point::{Count, Point, PointTemplate, point_name};
pub(crate) use self::sessions::SessionOptions;
pub(crate) use self::shard::{MAX_SHARDS, Shard, Sharding, Share};
pub(crate) use self::stored::StoredLoad;
use self::stored::StoredPlan;
pub(crate) use self::workload_options::{Conversations, GeneratedImages, SharedPrefix, WorkloadOptions};
use super::flag_policy::FLAGS;
use super::main_metrics::MainMetrics;
use super::metric::Metric;
use super::slo::Slo;
use crate::protocol::{Protocol, RequestShape};

const MAX_REPLICAS: usize = 1024;
const MAX_SLOS: usize = 100;
pub(crate) const MAX_POINTS: usize = 10_000;

/// It is saved, so it holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredPlan", into = "StoredPlan")]
pub(crate) struct Plan {
    pub goal: Goal,

    /// Without credentials.
    pub base_url: String,
    /// The URL of every replica; empty if there is only one server.
    pub replicas: Vec<String>,
    /// The preset of the built-in simulator, if that is the server.
    pub simulate: Option<String>,
    pub profile: Option<String>,
    pub header_names: Vec<String>,
    pub protocol: Protocol,

    pub dataset: Option<String>,
    /// Absent for synthetic prompts.
    pub sampling: Option<Sampling>,
    pub prompt_column: Option<String>,
    pub tokenizer: Option<String>,
    pub corpus: Option<String>,
    pub seed: u64,
    /// Synthetic prompts, cache markers and cache salts all derive from it.
    pub nonce: String,
    pub reuse_prompts: bool,
    pub cache: Cache,
    /// Empty until the server is known.
    pub request: RequestShape,
    pub workload_options: WorkloadOptions,

    pub points: Vec<Point>,
    pub rounds: Option<u32>,
    pub max_seconds: Option<f64>,
    pub total_seconds: Option<f64>,
    pub drain_seconds: f64,
    pub request_timeout: f64,
    pub idle_timeout: f64,
    /// From `--metrics-url`, without credentials.
    pub metrics_urls: Vec<String>,
    pub threads: u32,
    pub save_text: SaveText,
    pub slos: Vec<Slo>,
    pub stop_on_miss: bool,
    pub shard: Option<Sharding>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Sampling {
    /// The first prompts of the file
    InOrder,
    /// A seeded random sample of the whole file
    Shuffled,
    /// The ShareGPT prompts that `vllm bench serve` picks with the same seed
    Vllm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cache {
    #[default]
    Cold,
    Keep,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SaveText {
    #[default]
    Samples,
    All,
    None,
}

impl Plan {
    /// The limits that readers rely on. A plan from a file may break any of them.
    pub fn check_stored(&self) -> Result<(), String> {
        let count = self.points.len();
        if count > MAX_POINTS {
            return Err(format!("it has {count} points, past the limit of {MAX_POINTS}"));
        }
        if count == 0 {
            return Err("it has no points".to_owned());
        }
        // Each point of a soak would have thousands of windows.
        if self.goal.soak().is_some() && count > 1 {
            return Err("it is a soak of more than one point".to_owned());
        }
        if self.replicas.len() > MAX_REPLICAS {
            return Err(format!("it has over {MAX_REPLICAS} replicas, the limit"));
        }
        if self.slos.len() > MAX_SLOS {
            return Err(format!("it has over {MAX_SLOS} SLOs, the limit"));
        }
        if self.shard.as_ref().is_some_and(|sharding| !sharding.shard.is_valid()) {
            return Err("its shard is none of its shards".to_owned());
        }
        let ids: HashSet<&str> = self.points.iter().map(|point| point.id.as_str()).collect();
        if ids.len() < count {
            return Err("two points have one id".to_owned());
        }
        if self.points.iter().any(|point| point.concurrency() == Some(0)) {
            return Err("a point has a concurrency of 0".to_owned());
        }
        Ok(())
    }

    pub fn run_kind(&self) -> RunKind {
        match self.goal.kind() {
            GoalKind::Sweep if self.rounds.is_some() => RunKind::Rounds,
            GoalKind::Sweep => RunKind::Sweep,
            GoalKind::Search => RunKind::Search,
            GoalKind::Soak => RunKind::Soak,
            GoalKind::Accuracy => RunKind::Accuracy,
        }
    }

    /// The cap on an open loop's requests in flight, which all its points share.
    pub fn max_in_flight(&self) -> Option<u32> {
        self.points.first()?.max_in_flight
    }

    /// A question keeps its image as it is, since encoding it again could change the answer.
    pub fn varies_row_images(&self) -> bool {
        self.cache == Cache::Cold && self.goal.accuracy().is_none()
    }

    pub fn is_pooling(&self) -> bool {
        self.protocol.task().is_pooling()
    }

    pub fn main_metrics(&self) -> &'static MainMetrics {
        MainMetrics::of(self.is_pooling())
    }

    pub fn is_synthetic(&self) -> bool {
        self.sampling.is_none()
    }

    /// By key, all but what may differ between the machines of one run: paths, addresses, threads and the nonce.
    pub fn common_to_shards(&self) -> Map<String, Value> {
        let mut keys = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        keys.retain(|key, _| FLAGS.iter().all(|flag| flag.per_shard_key != Some(key)));
        keys
    }

    /// For a dataset whose rows limit their own replies. The points then have no limit, in their names either.
    pub fn leave_limits_to_rows(&mut self) {
        self.change_points(|point| point.workload.max_tokens = None);
    }

    /// For a dataset whose rows have their own documents.
    pub fn leave_documents_to_rows(&mut self) {
        self.change_points(|point| {
            point.workload.documents = None;
            point.workload.own_documents = true;
        });
    }

    /// And names them anew.
    fn change_points(&mut self, change: impl Fn(&mut Point)) {
        let is_repeated = self.points.iter().any(|point| point.repeat > 1);
        for point in &mut self.points {
            change(point);
            point.id = point.name(is_repeated.then_some(point.repeat));
        }
    }

    pub fn has_harmony_target(&self) -> bool {
        self.slos.iter().any(|slo| slo.metric == Metric::HarmonyErrors)
    }

    pub fn round_count(&self) -> u32 {
        self.rounds.unwrap_or(1)
    }

    /// The most requests that a point measures over all its rounds, if it has a count cap.
    pub fn max_requests(&self, point: &Point) -> Option<u64> {
        point.num_prompts.map(|count| count.saturating_mul(self.round_count().into()))
    }

    /// The requests at the end of a point's warm-up that put its shared prefixes into each replica's cache.
    pub fn priming_requests(&self, point: &Point) -> u64 {
        self.prefix_of(point).map_or(0, |prefix| u64::from(prefix.groups) * self.replica_count())
    }

    pub fn replica_count(&self) -> u64 {
        self.replicas.len().max(1) as u64
    }

    /// The longest that a point's warm-up may take before it is cut off.
    pub fn warmup_seconds(&self, point: &Point) -> f64 {
        let uncapped = match point.warmup {
            Some(count) => self.seconds_if_all_time_out(count, point),
            None => self.request_timeout.min(self.idle_timeout),
        };
        let priming = self.seconds_if_all_time_out(self.priming_requests(point), point);
        self.max_seconds.map_or(uncapped, |cap| cap.min(uncapped)) + priming
    }

    /// The longest that the whole run can take, if every request runs into a limit.
    pub fn longest_seconds(&self) -> f64 {
        let passes = match &self.goal {
            // Doubling and bisecting each take a probe for every binary digit, and two more confirm the edge.
            Goal::Search(range) => 2 * ((range.highest / range.lowest.min(1.0)).max(1.0).log2() as u32 + 2),
            Goal::Sweep | Goal::Soak(_) | Goal::Accuracy(_) => 1,
        };
        let one_pass: f64 = self.points.iter().map(|point| self.longest_seconds_of(point)).sum();
        let all_passes = f64::from(passes) * one_pass;
        self.total_seconds.map_or(all_passes, |cap| cap.min(all_passes))
    }

    /// As `longest_seconds`, where a point ends when the dataset's `prompts` run out.
    pub fn longest_seconds_with(&self, prompts: Option<u64>) -> f64 {
        let mut plan = self.clone();
        if let Some(prompts) = prompts.filter(|_| !self.reuse_prompts) {
            for point in &mut plan.points {
                point.num_prompts = point.num_prompts.map(|asked| asked.min(prompts));
            }
        }
        plan.longest_seconds()
    }

    fn longest_seconds_of(&self, point: &Point) -> f64 {
        let by_time = self.max_seconds.map(|cap| cap + self.drain_seconds.min(self.request_timeout));
        let by_count = self.longest_seconds_by_count(point);
        let lead_in_s = if self.starts_midway(point) { self.request_timeout } else { 0.0 };
        self.warmup_seconds(point)
            + lead_in_s
            + by_time.into_iter().chain(by_count).fold(f64::INFINITY, f64::min)
    }

    fn longest_seconds_by_count(&self, point: &Point) -> Option<f64> {
        let count = point.num_prompts?;
        let schedule_s = match point.load {
            Load::Closed(_) => 0.0,
            Load::Rate(rate) => count as f64 / rate,
            // The times are in the trace's file, which the plan does not hold.
            Load::Trace(_) => return None,
        };
        let Conversations { turns, think_s, .. } =
            self.workload_options.conversations.unwrap_or(Conversations::SINGLE_TURNS);
        let first_turns_s = self.seconds_if_all_time_out(count, point) * f64::from(self.round_count());
        Some(schedule_s + first_turns_s * f64::from(turns) * (1.0 + think_s / self.request_timeout))
    }

    fn seconds_if_all_time_out(&self, requests: u64, point: &Point) -> f64 {
        requests.div_ceil(point.workers().into()) as f64 * self.request_timeout
    }
}
