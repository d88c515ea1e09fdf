//! One combination of load, lengths and repeat.

use serde::{Deserialize, Serialize, Serializer};

use super::Load;
use super::stored::{StoredLoad, StoredPoint};
use crate::base::json::is_default;
use crate::model::main_metrics::MainMetrics;

/// The requests that an open loop may have in flight without `--concurrency`.
const MAX_OPEN_LOOP_WORKERS: u32 = 4096;
/// The workers of an open loop that are warmed up and connected beforehand.
const WARM_OPEN_LOOP_WORKERS: u32 = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredPoint", into = "StoredPoint")]
pub(crate) struct Point {
    pub id: String,
    pub load: Load,
    /// The cap on an open loop's requests in flight. A closed loop has none.
    pub max_in_flight: Option<u32>,
    /// From 1.
    pub repeat: u32,
    pub workload: Workload,
    /// Per round.
    pub num_prompts: Option<u64>,
    /// Full-size requests; absent for the default of one short request per worker.
    pub warmup: Option<u64>,
}

/// The lengths that a point asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Workload {
    /// The length of every prompt; absent for a dataset.
    pub input_tokens: Option<u32>,
    /// The limit of every reply; absent where each prompt has its own.
    pub max_tokens: Option<u32>,
    /// The context before the prompt, if any.
    pub depth: Option<u32>,
    /// The inputs of an embeddings request. `input_tokens` is then the length of each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<u32>,
    /// The documents of a rerank request. `input_tokens` is then the length of each together with the query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub documents: Option<u32>,
    /// Whether each rerank request has its row's own documents, however many.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own_documents: bool,
}

/// What all points of a run share. With it a search makes the points that it chooses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PointTemplate {
    pub max_in_flight: Option<u32>,
    pub num_prompts: Option<Count>,
    pub warmup: Option<Count>,
}

/// A number of requests, as `--num-prompts` and `--warmup` take it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Count {
    Total(u32),
    PerWorker(u32),
}

impl Point {
    /// Like `in1024-out256-c8-r2`.
    pub fn name(&self, repeat: Option<u32>) -> String {
        point_name(self.workload, self.stored_load(), repeat)
    }

    /// A closed loop's concurrency, or an open loop's cap.
    pub fn concurrency(&self) -> Option<u32> {
        match self.load {
            Load::Closed(concurrency) => Some(concurrency),
            Load::Rate(_) | Load::Trace(_) => self.max_in_flight,
        }
    }

    pub fn stored_load(&self) -> StoredLoad {
        StoredLoad::new(self.load, self.max_in_flight)
    }

    pub fn workers(&self) -> u32 {
        let needed = self.num_prompts.unwrap_or(u64::MAX).clamp(1, MAX_OPEN_LOOP_WORKERS.into());
        self.concurrency().unwrap_or(needed as u32)
    }

    /// The workers that are warmed up and connected beforehand. An open loop may never need its others.
    pub fn warm_workers(&self) -> u32 {
        if self.load.is_open() { self.workers().min(WARM_OPEN_LOOP_WORKERS) } else { self.workers() }
    }

    pub fn warmup_requests(&self) -> u64 {
        self.warmup.unwrap_or(self.warm_workers().into())
    }
}

/// Like `in1024-out256-c8-r2`.
pub(crate) fn point_name(workload: Workload, load: StoredLoad, repeat: Option<u32>) -> String {
    let parts = [
        ("in", workload.input_tokens.map(f64::from)),
        ("out", workload.max_tokens.map(f64::from)),
        ("depth", workload.depth.map(f64::from)),
        ("b", workload.batch_size.map(f64::from)),
        ("docs", workload.documents.map(f64::from)),
        ("c", load.concurrency.map(f64::from)),
        ("rate", load.rate),
        ("speed", load.trace_speed),
        ("r", repeat.map(f64::from)),
    ];
    let present = parts.into_iter().filter_map(|(name, value)| Some(format!("{name}{}", value?)));
    present.collect::<Vec<_>>().join("-")
}

impl Workload {
    /// Absent for generation, and where the rows decide.
    pub(crate) fn inputs_per_request(self) -> Option<u32> {
        self.batch_size.or(self.documents)
    }

    pub(crate) fn is_pooling(self) -> bool {
        self.inputs_per_request().is_some() || self.own_documents
    }

    pub(crate) fn main_metrics(self) -> &'static MainMetrics {
        MainMetrics::of(self.is_pooling())
    }

    /// The length of a synthetic prompt with its context.
    pub(crate) fn prompt_tokens(self) -> Option<u32> {
        Some(self.input_tokens?.saturating_add(self.depth.unwrap_or(0)))
    }
}

impl PointTemplate {
    /// The id names the repeat only if the point `is_repeated`.
    pub fn point(self, workload: Workload, load: Load, repeat: u32, is_repeated: bool) -> Point {
        let max_in_flight = if load.is_open() { self.max_in_flight } else { None };
        let mut point = Point { load, max_in_flight, repeat, workload, ..Point::default() };
        let workers = point.concurrency().unwrap_or(1);
        point.num_prompts = self.num_prompts.map(|count| count.at(workers));
        point.warmup = self.warmup.map(|count| count.at(workers));
        point.id = point.name(is_repeated.then_some(repeat));
        point
    }
}

impl Count {
    pub fn at(self, concurrency: u32) -> u64 {
        match self {
            Self::Total(count) => count.into(),
            Self::PerWorker(count) => u64::from(count) * u64::from(concurrency),
        }
    }
}

/// As it is typed: `16` or `"4x"`.
impl Serialize for Count {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Total(count) => serializer.serialize_u32(count),
            Self::PerWorker(count) => serializer.serialize_str(&format!("{count}x")),
        }
    }
}
