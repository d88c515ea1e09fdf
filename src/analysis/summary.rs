//! The summary: what `--format json` prints. A metric that was not measured is `None`, never 0.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::validity::ValidityByPrompt;
use super::{
    Accuracy, Capacity, Images, OpenLoop, Part, Pooling, PrefixSharing, QueueTrend, Resources, ServerLog,
    ServerState, Sessions, Shortfall, SloResult, SloTarget, SoakResult, SpecDecode, Speeds, Structured, Turn,
    Unserved,
};
use crate::base::json::is_default;
use crate::model::main_metrics::MainMetrics;
use crate::model::plan::{Load, StoredLoad, Workload};
use crate::model::pricing::Cost;
use crate::model::record::{RunInfo, StopReason, TimeSource};

/// All the results of a run. It serialises to the object that `--format json` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    pub format_version: u32,
    /// Whether the plan was not finished.
    pub partial: bool,
    pub partial_reason: Option<String>,
    /// Whether the server was the built-in simulator.
    pub simulated: bool,
    pub(crate) run: RunInfo,
    /// Absent for a run that is not sealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveId>,
    /// One for each code, for all the points that it concerns, most important first.
    pub findings: Vec<Finding>,
    pub points: Vec<PointSummary>,
    /// From `search`; absent if no load met the SLOs.
    pub capacity: Option<Capacity>,
    /// From `soak`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<SoakResult>,
}

impl Summary {
    /// For a search without a capacity: its lowest load's probe, if that missed nothing, and only proved too little.
    pub(crate) fn unclear_probe(&self) -> Option<&PointSummary> {
        let lowest = self.points.iter().map(PointSummary::load).min_by(|a, b| a.order(*b))?;
        let last = self.points.iter().rfind(|point| point.load() == lowest)?;
        let has_miss = last.slo.as_ref()?.has_miss() || last.shortfall() == Some(Shortfall::Failures);
        ((last.queue_trend().is_some() || last.shortfall().is_some()) && !has_miss).then_some(last)
    }

    /// A target that could not be judged at the load that a search found.
    pub(crate) fn undecided_at_capacity(&self) -> Option<&SloTarget> {
        let met_by = &self.capacity.as_ref()?.met_by;
        let points = self.points.iter().filter(|point| met_by.contains(&point.id));
        points.filter_map(|point| point.slo.as_ref()).flat_map(SloResult::undecided).next()
    }
}

/// Where an archive is, and its hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ArchiveId {
    pub path: String,
    pub sha256: String,
}

/// The results of one combination of load, lengths and repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PointSummary {
    pub id: String,
    /// In an open loop it is a cap, and may be absent.
    pub concurrency: Option<u32>,
    /// The arrivals a second that were asked for.
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_speed: Option<f64>,
    /// From 1.
    pub repeat: u32,
    pub workload: Workload,
    /// From the first send to the last end; for fixed rounds, the sum of the rounds.
    pub duration_s: Option<f64>,
    pub(crate) stop_reason: StopReason,
    /// Whether the time cap passed with requests still to send.
    pub hit_time_cap: bool,
    pub mean_in_flight: Option<f64>,
    pub requests: Requests,
    /// Absent if all the load that was offered was served, or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unserved: Option<Unserved>,
    /// ok / (ok + failed).
    pub success_rate: Option<f64>,
    /// Counts by kind.
    pub failures: BTreeMap<String, u64>,
    /// Absent on the completions endpoint, where no parser runs.
    pub harmony: Option<BTreeMap<String, u64>>,
    /// Whether this run could not have seen every Harmony error, so that `harmony` may miss some.
    pub harmony_is_lower_bound: bool,
    pub suspects: BTreeMap<String, u64>,
    /// Of the `ok` replies, in the words of OpenAI's chat on every protocol.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub finish_reasons: BTreeMap<String, u64>,
    /// Absent unless a request with tools or a schema was answered.
    pub structured: Option<Structured>,
    #[serde(skip)]
    pub(crate) validity_by_prompt: ValidityByPrompt,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The measured ISL and OSL, over the `ok` requests. For embeddings and rerank the ISL is that of one input.
    pub mean_input_tokens: Option<f64>,
    pub mean_output_tokens: Option<f64>,
    /// The share of `output_tokens` that was counted here and not by the server; without output, of `input_tokens`.
    pub estimated_share: Option<f64>,
    #[serde(flatten)]
    pub rates: Rates,
    /// With `--gpus`, or where the GPUs are known.
    pub output_tokens_per_s_per_gpu: Option<f64>,
    /// With `--price-per-hour`.
    pub cost: Option<Cost>,
    #[serde(flatten)]
    pub latencies: Latencies,
    /// ITL: the time from one output chunk to the next.
    pub chunk_gap_ms: Option<Distribution>,
    pub steady: Option<Steady>,
    /// Empty unless the point ran in fixed rounds.
    pub rounds: Vec<Round>,
    pub windows: Vec<Window>,
    pub client: ClientHealth,
    pub spec_decode: Option<SpecDecode>,
    pub server: Option<ServerState>,
    pub resources: Option<Resources>,
    pub server_log: Option<ServerLog>,
    /// Absent unless an SLO holds for it.
    pub slo: Option<SloResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_loop: Option<OpenLoop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix_sharing: Option<PrefixSharing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speeds: Option<Speeds>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<Turn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sessions: Option<Sessions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<Accuracy>,
    /// For embeddings and rerank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pooling: Option<Pooling>,
    /// Absent unless an `ok` request had images.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<Images>,
    /// With several `--base-url`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<Part>,
    /// In a merged run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<Part>,
    pub findings: Vec<Finding>,
}

impl PointSummary {
    pub(crate) fn load(&self) -> Load {
        self.stored_load().load()
    }

    pub(crate) fn stored_load(&self) -> StoredLoad {
        StoredLoad { concurrency: self.concurrency, rate: self.rate, trace_speed: self.trace_speed }
    }

    pub(crate) fn main_metrics(&self) -> &'static MainMetrics {
        self.workload.main_metrics()
    }

    /// The main throughput.
    pub(crate) fn throughput_per_gpu(&self) -> Option<f64> {
        self.output_tokens_per_s_per_gpu.or_else(|| self.pooling?.inputs_per_s_per_gpu)
    }

    /// The tokens that `estimated_share` is a share of.
    pub(crate) fn main_tokens(&self) -> u64 {
        if self.workload.is_pooling() { self.input_tokens } else { self.output_tokens }
    }

    /// The concurrency of a closed loop. An open loop's is only a cap.
    pub(crate) fn closed_concurrency(&self) -> Option<u32> {
        match self.load() {
            Load::Closed(_) => self.concurrency,
            Load::Rate(_) | Load::Trace(_) => None,
        }
    }

    /// For how long the client held back the load, if that was a fiftieth of the point or more.
    pub(crate) fn significant_hold_s(&self) -> Option<f64> {
        let held_back_s = self.client.held_back_s?;
        (held_back_s >= self.duration_s? / 50.0).then_some(held_back_s)
    }

    /// Absent for a closed loop.
    pub(crate) fn queue_trend(&self) -> Option<QueueTrend> {
        Some(self.open_loop.as_ref()?.queue?.trend)
    }

    pub(crate) fn tokens_per_chunk(&self) -> Option<f64> {
        // A reply's first chunk gives a TTFT, and each later one an ITL.
        let chunks = self.latencies.ttft_ms?.n + self.chunk_gap_ms.map_or(0, |itl| itl.n);
        Some(self.output_tokens as f64 / chunks as f64)
    }
}

/// Every request that was sent is exactly one of `ok`, `failed` and `cut_off`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Requests {
    pub sent: u64,
    pub ok: u64,
    pub failed: u64,
    pub cut_off: u64,
    /// Those of the `ok` ones whose output looks corrupt or is empty.
    pub suspect: u64,
}

/// Throughput. Failed requests add nothing to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rates {
    pub input_tokens_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    /// The texts that were embedded, or the documents that were scored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs_per_s: Option<f64>,
}

impl Rates {
    /// That of `MainMetrics::throughput`.
    pub(crate) fn main(self) -> Option<f64> {
        self.output_tokens_per_s.or(self.inputs_per_s)
    }
}

/// Over `ok` requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Latencies {
    /// To the first output chunk.
    pub ttft_ms: Option<Distribution>,
    /// To the first output chunk that is not reasoning.
    pub answer_ms: Option<Distribution>,
    /// Per output token after the first.
    pub tpot_ms: Option<Distribution>,
    /// To the last output chunk.
    pub e2e_ms: Option<Distribution>,
}

/// Percentiles are interpolated as NumPy does; `std` is the population's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Distribution {
    pub n: u64,
    pub mean: f64,
    pub std: f64,
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

/// From when every worker has finished a request until sending stops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Steady {
    pub duration_s: f64,
    /// Absent if the span is shorter than half of a typical request.
    #[serde(flatten)]
    pub rates: Rates,
    #[serde(flatten)]
    pub latencies: Latencies,
    /// ITL: the time from one output chunk to the next.
    pub chunk_gap_ms: Option<Distribution>,
}

/// One of a point's fixed rounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Round {
    /// From 1.
    pub round: u32,
    pub duration_s: f64,
    pub requests: Requests,
    pub input_tokens: u64,
    pub output_tokens: u64,
    #[serde(flatten)]
    pub rates: Rates,
    #[serde(flatten)]
    pub latencies: Latencies,
}

/// A slice of a point's time: the tokens that arrived in it, and the requests that ended in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// From the point's first send.
    pub start_s: f64,
    pub duration_s: f64,
    pub ok: u64,
    pub failed: u64,
    pub suspect: u64,
    /// The Harmony errors that only the replies' token ids showed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) harmony_swallowed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured: Option<Structured>,
    #[serde(flatten)]
    pub rates: Rates,
    #[serde(flatten)]
    pub latencies: Latencies,
    pub spec_decode: Option<SpecDecode>,
    pub server: Option<ServerState>,
    pub resources: Option<Resources>,
    pub server_log: Option<ServerLog>,
}

impl Window {
    pub(crate) fn end_s(&self) -> f64 {
        self.start_s + self.duration_s
    }
}

/// How the client itself fared. Nothing here is subtracted from any measurement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClientHealth {
    /// How late its event loops reacted. A time from the clock may be as late, and one from the kernel is not.
    pub loop_lag_ms: Option<Lag>,
    /// From the end of a worker's request to the sending of its next, without any back-off.
    pub send_delay_ms: Option<Distribution>,
    /// How long it took until every worker had sent its first request; of fixed rounds, the longest.
    pub first_wave_ms: Option<f64>,
    /// For how long the load waited because requests could not be made or recorded fast enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back_s: Option<f64>,
    /// The CPU time of the whole process, over the wall time.
    pub cpu_cores: Option<f64>,
    /// The same for the busiest thread that sends and receives, which cannot go above 1.
    pub busiest_thread_share: Option<f64>,
    /// Absent without a response, and for a run that was stored without it and so timed by the clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_source: Option<TimeSource>,
    /// From the send until the request's last bytes were handed to the kernel, with any connect. TTFT includes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload_ms: Option<Distribution>,
    /// The share of ITLs that are zero: the server sent the chunks together, or they piled up before they were read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_time_share: Option<f64>,
}

/// Event-loop lag, sampled 50 times a second on each loop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lag {
    pub n: u64,
    pub mean: f64,
    pub p99: f64,
    pub max: f64,
}

/// A warning or a note on the results, with advice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    pub code: String,
    pub severity: Severity,
    pub message: String,
    pub advice: String,
    /// The ids of the points that it concerns.
    pub points: Vec<String>,
}

/// A healthy run has no warnings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    Note,
    Warning,
}
