//! The plan as `plan.json` and the summary hold it.
//!
//! These keys and their order are released. The structs that a run works with may change freely, and are
//! converted here. A new key must be optional, and left out while it has its default.
//!
//! `Workload` and the enums are stored as they are, since their names are released anyway: the first is
//! an export of the library, and the others are the values of flags or of keys.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    AccuracyPlan, ArrivalPattern, Arrivals, Cache, Conversations, GeneratedImages, Goal, Load, Plan, Point,
    Sampling, SaveText, SearchAxis, SearchPlan, SessionOptions, Shard, Sharding, SharedPrefix, SoakBaseline,
    SoakPlan, Workload, WorkloadOptions,
};
use crate::model::slo::Slo;
use crate::protocol::{CacheBust, Protocol, RequestShape};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPlan {
    base_url: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    replicas: Vec<String>,
    simulate: Option<String>,
    profile: Option<String>,
    header_names: Vec<String>,
    endpoint: Protocol,
    dataset: Option<String>,
    sampling: Option<Sampling>,
    prompt_column: Option<String>,
    tokenizer: Option<String>,
    corpus: Option<String>,
    seed: u64,
    nonce: String,
    reuse_prompts: bool,
    cache: Cache,
    request: StoredRequest,
    points: Vec<Point>,
    rounds: Option<u32>,
    max_seconds: Option<f64>,
    total_seconds: Option<f64>,
    drain_seconds: f64,
    request_timeout: f64,
    idle_timeout: f64,
    metrics_urls: Vec<String>,
    threads: u32,
    save_text: SaveText,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    slos: Vec<Slo>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    stop_on_miss: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    search: Option<StoredSearch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    soak: Option<StoredSoak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    accuracy: Option<StoredAccuracy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<StoredSharding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arrivals: Option<StoredArrivals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared_prefix: Option<StoredSharedPrefix>,
    #[serde(skip_serializing_if = "Option::is_none")]
    length_jitter: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversations: Option<StoredConversations>,
    #[serde(default, skip_serializing_if = "SessionOptions::is_default")]
    sessions: SessionOptions,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    tei_routes: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    images: Option<GeneratedImages>,
}

#[derive(Serialize, Deserialize)]
struct StoredRequest {
    fields: Map<String, Value>,
    limit_field: String,
    exact_output: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    exact_output_unmet: bool,
    token_ids: bool,
    cold_by: Option<CacheBust>,
}

#[derive(Serialize, Deserialize)]
struct StoredSearch {
    lowest: f64,
    highest: f64,
    by_rate: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredSoak {
    window_s: f64,
    max_drift: f64,
    max_outage_s: f64,
    alerts: bool,
    baseline: Option<StoredBaseline>,
}

#[derive(Serialize, Deserialize)]
struct StoredBaseline {
    name: String,
    sha256: Option<String>,
    figures: BTreeMap<String, f64>,
    differences: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredArrivals {
    pattern: ArrivalPattern,
    burstiness: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct StoredSharedPrefix {
    tokens: u32,
    groups: u32,
}

#[derive(Serialize, Deserialize)]
struct StoredConversations {
    turns: u32,
    think_s: f64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_recorded_pauses: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredAccuracy {
    few_shot: u32,
    reference: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reference_sigma: Option<f64>,
    /// Absent for the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    grader: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct StoredSharding {
    index: u32,
    count: u32,
    in_step: bool,
    whole_points: Vec<Point>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPoint {
    id: String,
    concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_speed: Option<f64>,
    repeat: u32,
    workload: Workload,
    num_prompts: Option<u64>,
    warmup: Option<u64>,
}

/// A load as three keys, which is how every output has it. In an open loop `concurrency` is the cap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct StoredLoad {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_speed: Option<f64>,
}

impl StoredLoad {
    pub fn new(load: Load, max_in_flight: Option<u32>) -> Self {
        match load {
            Load::Closed(concurrency) => {
                Self { concurrency: Some(concurrency), rate: None, trace_speed: None }
            }
            Load::Rate(rate) => Self { concurrency: max_in_flight, rate: Some(rate), trace_speed: None },
            Load::Trace(speed) => Self { concurrency: max_in_flight, rate: None, trace_speed: Some(speed) },
        }
    }

    pub fn load(self) -> Load {
        match (self.rate, self.trace_speed) {
            (Some(rate), _) => Load::Rate(rate),
            (None, Some(speed)) => Load::Trace(speed),
            (None, None) => Load::Closed(self.concurrency.unwrap_or(1)),
        }
    }
}

impl From<Point> for StoredPoint {
    fn from(point: Point) -> Self {
        let Point { id, load, max_in_flight, repeat, workload, num_prompts, warmup } = point;
        let StoredLoad { concurrency, rate, trace_speed } = StoredLoad::new(load, max_in_flight);
        Self { id, concurrency, rate, trace_speed, repeat, workload, num_prompts, warmup }
    }
}

impl From<StoredPoint> for Point {
    fn from(stored: StoredPoint) -> Self {
        let StoredPoint { id, concurrency, rate, trace_speed, repeat, workload, num_prompts, warmup } =
            stored;
        let load = StoredLoad { concurrency, rate, trace_speed }.load();
        let max_in_flight = if load.is_open() { concurrency } else { None };
        Self { id, load, max_in_flight, repeat, workload, num_prompts, warmup }
    }
}

impl From<SoakBaseline> for StoredBaseline {
    fn from(SoakBaseline { name, sha256, metrics, differences }: SoakBaseline) -> Self {
        Self { name, sha256, figures: metrics, differences }
    }
}

impl From<StoredBaseline> for SoakBaseline {
    fn from(StoredBaseline { name, sha256, figures, differences }: StoredBaseline) -> Self {
        Self { name, sha256, metrics: figures, differences }
    }
}

impl From<Plan> for StoredPlan {
    fn from(plan: Plan) -> Self {
        let RequestShape { fields, limit_field, exact_output, exact_output_unmet, token_ids, cache_bust } =
            plan.request;
        let WorkloadOptions {
            arrivals,
            trace,
            shared_prefix,
            length_jitter,
            conversations,
            sessions,
            images,
        } = plan.workload_options;
        let mut stored = Self {
            base_url: plan.base_url,
            replicas: plan.replicas,
            simulate: plan.simulate,
            profile: plan.profile,
            header_names: plan.header_names,
            endpoint: plan.protocol.in_common_dialect(),
            tei_routes: plan.protocol.is_in_tei_dialect(),
            images,
            dataset: plan.dataset,
            sampling: plan.sampling,
            prompt_column: plan.prompt_column,
            tokenizer: plan.tokenizer,
            corpus: plan.corpus,
            seed: plan.seed,
            nonce: plan.nonce,
            reuse_prompts: plan.reuse_prompts,
            cache: plan.cache,
            request: StoredRequest {
                fields,
                limit_field,
                exact_output,
                exact_output_unmet,
                token_ids,
                cold_by: cache_bust,
            },
            points: plan.points,
            rounds: plan.rounds,
            max_seconds: plan.max_seconds,
            total_seconds: plan.total_seconds,
            drain_seconds: plan.drain_seconds,
            request_timeout: plan.request_timeout,
            idle_timeout: plan.idle_timeout,
            metrics_urls: plan.metrics_urls,
            threads: plan.threads,
            save_text: plan.save_text,
            slos: plan.slos,
            stop_on_miss: plan.stop_on_miss,
            search: None,
            soak: None,
            accuracy: None,
            shard: plan.shard.map(
                |Sharding { shard: Shard { index, count }, synchronised, whole_points }| StoredSharding {
                    index,
                    count,
                    in_step: synchronised,
                    whole_points,
                },
            ),
            arrivals: arrivals.map(|Arrivals { pattern, burstiness }| StoredArrivals { pattern, burstiness }),
            trace,
            shared_prefix: shared_prefix
                .map(|SharedPrefix { tokens, groups }| StoredSharedPrefix { tokens, groups }),
            length_jitter,
            sessions,
            conversations: conversations.map(|Conversations { turns, think_s, has_recorded_pauses }| {
                StoredConversations { turns, think_s, has_recorded_pauses }
            }),
        };
        match plan.goal {
            Goal::Sweep => {}
            Goal::Search(SearchPlan { lowest, highest, axis }) => {
                let by_rate = axis == SearchAxis::Rate;
                stored.search = Some(StoredSearch { lowest, highest, by_rate });
            }
            Goal::Soak(SoakPlan { window_s, max_drift, max_outage_s, alerts, baseline }) => {
                let baseline = baseline.map(StoredBaseline::from);
                stored.soak = Some(StoredSoak { window_s, max_drift, max_outage_s, alerts, baseline });
            }
            Goal::Accuracy(AccuracyPlan { few_shot, reference, reference_sigma, grader }) => {
                let grader = (grader > 1).then_some(grader);
                stored.accuracy = Some(StoredAccuracy { few_shot, reference, reference_sigma, grader });
            }
        }
        stored
    }
}

impl TryFrom<StoredPlan> for Plan {
    type Error = &'static str;

    fn try_from(stored: StoredPlan) -> Result<Self, Self::Error> {
        let goal = match (stored.search, stored.soak, stored.accuracy) {
            (None, None, None) => Goal::Sweep,
            (Some(StoredSearch { lowest, highest, by_rate }), None, None) => {
                let axis = if by_rate { SearchAxis::Rate } else { SearchAxis::Concurrency };
                Goal::Search(SearchPlan { lowest, highest, axis })
            }
            (None, Some(StoredSoak { window_s, max_drift, max_outage_s, alerts, baseline }), None) => {
                let baseline = baseline.map(SoakBaseline::from);
                Goal::Soak(SoakPlan { window_s, max_drift, max_outage_s, alerts, baseline })
            }
            (None, None, Some(StoredAccuracy { few_shot, reference, reference_sigma, grader })) => {
                Goal::Accuracy(AccuracyPlan {
                    few_shot,
                    reference,
                    reference_sigma,
                    grader: grader.unwrap_or(1),
                })
            }
            _ => return Err("the plan has more than one of `search`, `soak` and `accuracy`"),
        };
        let StoredRequest { fields, limit_field, exact_output, exact_output_unmet, token_ids, cold_by } =
            stored.request;
        Ok(Self {
            goal,
            base_url: stored.base_url,
            replicas: stored.replicas,
            simulate: stored.simulate,
            profile: stored.profile,
            header_names: stored.header_names,
            protocol: if stored.tei_routes { stored.endpoint.in_tei_dialect() } else { stored.endpoint },
            dataset: stored.dataset,
            sampling: stored.sampling,
            prompt_column: stored.prompt_column,
            tokenizer: stored.tokenizer,
            corpus: stored.corpus,
            seed: stored.seed,
            nonce: stored.nonce,
            reuse_prompts: stored.reuse_prompts,
            cache: stored.cache,
            request: RequestShape {
                fields,
                limit_field,
                exact_output,
                exact_output_unmet,
                token_ids,
                cache_bust: cold_by,
            },
            workload_options: WorkloadOptions {
                arrivals: stored
                    .arrivals
                    .map(|StoredArrivals { pattern, burstiness }| Arrivals { pattern, burstiness }),
                trace: stored.trace,
                shared_prefix: stored
                    .shared_prefix
                    .map(|StoredSharedPrefix { tokens, groups }| SharedPrefix { tokens, groups }),
                length_jitter: stored.length_jitter,
                sessions: stored.sessions,
                images: stored.images,
                conversations: stored.conversations.map(
                    |StoredConversations { turns, think_s, has_recorded_pauses }| Conversations {
                        turns,
                        think_s,
                        has_recorded_pauses,
                    },
                ),
            },
            points: stored.points,
            rounds: stored.rounds,
            max_seconds: stored.max_seconds,
            total_seconds: stored.total_seconds,
            drain_seconds: stored.drain_seconds,
            request_timeout: stored.request_timeout,
            idle_timeout: stored.idle_timeout,
            metrics_urls: stored.metrics_urls,
            threads: stored.threads,
            save_text: stored.save_text,
            slos: stored.slos,
            stop_on_miss: stored.stop_on_miss,
            shard: stored.shard.map(|StoredSharding { index, count, in_step, whole_points }| Sharding {
                shard: Shard { index, count },
                synchronised: in_step,
                whole_points,
            }),
        })
    }
}
