//! Flags and a profile become one validated list of points, before any load is sent.

mod earlier;
mod job;
mod load;
mod mode;
mod options;
mod profile;
pub(crate) mod settings;
mod shaping;
mod shard;
pub(crate) mod slo;
pub(crate) mod values;

use std::collections::HashSet;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::earlier::Earlier;
pub(crate) use self::job::Job;
pub(crate) use self::load::{Arrivals, Load, Pattern};
pub(crate) use self::mode::{AccuracyPlan, Baseline, MOST_SOAK_WINDOWS, Mode, SearchPlan, SoakPlan};
pub(crate) use self::options::RunOptions;
pub(crate) use self::profile::{parse, parse_as, without_stray_values};
pub(crate) use self::shaping::Shaping;
pub(crate) use self::shard::{Shard, Sharding, Share};
use self::slo::Slo;
use crate::dataset::Sampling;

/// The requests that an open loop may have in flight without `--concurrency`.
const MOST_OPEN_REQUESTS: u32 = 4096;
/// Those of its workers that are warmed up and connected beforehand.
const WARM_OPEN_WORKERS: u32 = 4;
const MAX_REPLICAS: usize = 1024;
const MAX_SLOS: usize = 100;
pub(crate) const MAX_POINTS: usize = 10_000;

/// All that decides what is sent and for how long. It is saved, so it holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// Without credentials.
    pub base_url: String,
    /// All of them, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<String>,
    pub simulate: Option<String>,
    pub profile: Option<String>,
    pub header_names: Vec<String>,
    pub endpoint: Endpoint,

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
    pub request: RequestShape,

    pub points: Vec<Point>,
    pub rounds: Option<u32>,
    pub max_seconds: Option<f64>,
    pub total_seconds: Option<f64>,
    pub drain_seconds: f64,
    pub request_timeout: f64,
    pub idle_timeout: f64,
    /// Those that the user gave, without credentials.
    pub metrics_urls: Vec<String>,
    pub threads: u32,
    pub save_text: SaveText,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slos: Vec<Slo>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stop_on_miss: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<SearchPlan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<SoakPlan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<AccuracyPlan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Sharding>,
    #[serde(flatten)]
    pub shaping: Shaping,
}

/// What each request carries besides its prompt, once the engine is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RequestShape {
    /// The fields that are the same in every request.
    pub fields: Map<String, Value>,
    /// `max_tokens` or `max_completion_tokens`.
    pub limit_field: String,
    /// Whether replies are meant to be exactly as long as their limit.
    pub exact_output: bool,
    pub token_ids: bool,
    /// How requests are kept out of the prefix cache; absent when they are not.
    pub cold_by: Option<ColdBy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ColdBy {
    /// A few words before the prompt, different in every request.
    Marker,
    /// vLLM's `cache_salt`, different in every request.
    CacheSalt,
    /// llama-server's `cache_prompt: false`.
    CachePrompt,
}

/// One combination of load, lengths and repeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Point {
    pub id: String,
    /// In an open loop it is a cap, and may be absent.
    pub concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_speed: Option<f64>,
    /// From 1.
    pub repeat: u32,
    pub workload: Workload,
    /// Per round.
    pub num_prompts: Option<u64>,
    /// Full-size requests; absent for the default of one short request per worker.
    pub warmup: Option<u64>,
}

impl Point {
    /// Like `in1024-out256-c8-r2`.
    pub fn name(&self, repeat: Option<u32>) -> String {
        let Workload { input_tokens, max_tokens, depth } = self.workload;
        let counts = [("in", input_tokens), ("out", max_tokens), ("depth", depth), ("c", self.concurrency)];
        let counts = counts.map(|(name, count)| (name, count.map(f64::from)));
        let parts = counts.into_iter().chain([
            ("rate", self.rate),
            ("speed", self.trace_speed),
            ("r", repeat.map(f64::from)),
        ]);
        parts.filter_map(|(name, value)| Some(format!("{name}{}", value?))).collect::<Vec<_>>().join("-")
    }

    pub fn load(&self) -> Load {
        Load::of(self.concurrency, self.rate, self.trace_speed)
    }

    pub fn workers(&self) -> u32 {
        let needed = || self.num_prompts.unwrap_or(u64::MAX).clamp(1, MOST_OPEN_REQUESTS.into()) as u32;
        self.concurrency.unwrap_or_else(needed)
    }

    /// Those that are sure to be used.
    pub fn busy_workers(&self) -> u32 {
        if self.load().is_open() { self.workers().min(WARM_OPEN_WORKERS) } else { self.workers() }
    }

    pub fn warmup_requests(&self) -> u64 {
        self.warmup.unwrap_or(self.busy_workers().into())
    }
}

impl Workload {
    /// Of a synthetic prompt, with its context.
    pub(crate) fn prompt_tokens(self) -> Option<u32> {
        Some(self.input_tokens?.saturating_add(self.depth.unwrap_or(0)))
    }
}

/// The lengths that a point asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Workload {
    /// The length of every prompt; absent for a dataset.
    pub input_tokens: Option<u32>,
    /// The limit of every reply; absent where each prompt has its own.
    pub max_tokens: Option<u32>,
    /// The context before the prompt, if any.
    pub depth: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Endpoint {
    #[default]
    Chat,
    Completions,
}

impl Endpoint {
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Completions => "completions",
        }
    }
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
    /// A plan from a file may be anything.
    pub fn check_stored(&self) -> Result<(), String> {
        let ids: HashSet<&str> = self.points.iter().map(|point| point.id.as_str()).collect();
        match self.points.len() {
            count if count > MAX_POINTS => {
                Err(format!("it has {count} points, past the limit of {MAX_POINTS}"))
            }
            0 => Err("it has no points".to_owned()),
            _ if self.replicas.len() > MAX_REPLICAS => {
                Err(format!("it has over {MAX_REPLICAS} replicas, the limit"))
            }
            _ if self.slos.len() > MAX_SLOS => Err(format!("it has over {MAX_SLOS} SLOs, the limit")),
            _ if self.shard.as_ref().is_some_and(|sharding| !sharding.shard.is_valid()) => {
                Err("its shard is none of its shards".to_owned())
            }
            count if count > ids.len() => Err("two points have one id".to_owned()),
            _ if self.points.iter().any(|point| point.concurrency == Some(0)) => {
                Err("a point has no workers".to_owned())
            }
            _ => Ok(()),
        }
    }

    pub fn is_synthetic(&self) -> bool {
        self.sampling.is_none()
    }

    /// By key, all but what may differ between the machines of one run: paths, addresses, threads and the nonce.
    pub fn common_to_shards(&self) -> Map<String, Value> {
        const OWN: [&str; 12] = [
            "base_url",
            "metrics_urls",
            "header_names",
            "profile",
            "dataset",
            "tokenizer",
            "corpus",
            "trace",
            "nonce",
            "threads",
            "save_text",
            "total_seconds",
        ];
        let mut keys = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        keys.retain(|key, _| !OWN.contains(&key.as_str()));
        keys
    }

    pub fn round_count(&self) -> u32 {
        self.rounds.unwrap_or(1)
    }

    pub fn top_concurrency(&self) -> u32 {
        self.points.iter().map(Point::busy_workers).max().unwrap_or(1)
    }

    /// The most requests that a point measures, if it has a count cap.
    pub fn most_requests(&self, point: &Point) -> Option<u64> {
        point.num_prompts.map(|count| count.saturating_mul(self.round_count().into()))
    }

    /// The requests at the end of a point's warm-up, which put its shared prefixes into each replica's cache.
    pub fn primers(&self, point: &Point) -> u64 {
        self.prefix_of(point).map_or(0, |prefix| u64::from(prefix.groups) * self.replica_count())
    }

    pub fn replica_count(&self) -> u64 {
        self.replicas.len().max(1) as u64
    }

    /// The longest that a point's warm-up may take before it is cut off.
    pub fn warmup_seconds(&self, point: &Point) -> f64 {
        let uncapped = match point.warmup {
            Some(count) => self.waves_seconds(count, point),
            None => self.request_timeout.min(self.idle_timeout),
        };
        let priming = self.waves_seconds(self.primers(point), point);
        self.max_seconds.map_or(uncapped, |cap| cap.min(uncapped)) + priming
    }

    /// The longest that all points can take, if every request runs into a limit.
    pub fn longest_seconds(&self) -> f64 {
        let longest = |point: &Point| {
            let by_time = self.max_seconds.map(|cap| cap + self.drain_seconds.min(self.request_timeout));
            let by_count = point.num_prompts.filter(|_| point.trace_speed.is_none()).map(|count| {
                let (turns, think_s) =
                    self.shaping.conversations.map_or((1, 0.0), |all| (all.turns, all.think_s));
                let waves_s = self.waves_seconds(count, point) * f64::from(self.round_count());
                point.rate.map_or(0.0, |rate| count as f64 / rate)
                    + waves_s * f64::from(turns) * (1.0 + think_s / self.request_timeout)
            });
            self.warmup_seconds(point) + by_time.into_iter().chain(by_count).fold(f64::INFINITY, f64::min)
        };
        // Doubling and bisecting take a probe for each binary digit, and two more confirm the edge.
        let times = self
            .search
            .map_or(1, |range| 2 * ((range.highest / range.lowest.min(1.0)).max(1.0).log2() as u32 + 2));
        let all_points = f64::from(times) * self.points.iter().map(longest).sum::<f64>();
        self.total_seconds.map_or(all_points, |cap| cap.min(all_points))
    }

    fn waves_seconds(&self, count: u64, point: &Point) -> f64 {
        count.div_ceil(point.workers().into()) as f64 * self.request_timeout
    }
}
