//! The parts of the summary that come from the server and its machine, for a point or a window.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Speculative decoding, over N steps that drafted D tokens and accepted A of them.
/// What the source lacks is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SpecDecode {
    pub source: String,
    pub steps: Option<u64>,
    pub drafted: Option<u64>,
    pub accepted: Option<u64>,
    /// A / D, from 0 to 1.
    pub acceptance_rate: Option<f64>,
    /// 1 + A / N: the tokens that a step yields.
    pub acceptance_length: Option<f64>,
    /// The share of all steps that accepted each position.
    pub per_position: Option<Vec<f64>>,
    pub drafted_per_s: Option<f64>,
    pub accepted_per_s: Option<f64>,
    /// How many replies a point's counts come from, if they come from replies alone.
    pub replies: Option<u64>,
    /// By the dataset's category, where replies carry their own counts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub by_category: BTreeMap<String, SpecDecode>,
}

/// What the server's metrics say, summed over its engines and workers. They include other clients' work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServerState {
    pub running: Option<Level>,
    pub waiting: Option<Level>,
    /// From 0 to 1, like the next.
    pub kv_cache_use: Option<Level>,
    pub prefix_cache_hit_rate: Option<f64>,
    pub preemptions: Option<u64>,
    /// llama-server leaves cached tokens out of it.
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
}

/// A gauge over its samples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Level {
    pub n: u64,
    pub mean: f64,
    pub max: f64,
}

/// What the server's machine used. GPU metrics are over all the GPUs in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resources {
    pub gpus: Option<u64>,
    /// An engine reserves its KV cache at the start, and this includes all of it.
    pub gpu_memory_peak_bytes: Option<u64>,
    /// From 0 to 1.
    pub gpu_utilization: Option<f64>,
    pub gpu_power_w: Option<Level>,
    /// The share of the samples in which power or heat held the clocks down.
    pub gpu_throttled_share: Option<f64>,
    pub gpu_joules: Option<f64>,
    pub joules_per_output_token: Option<f64>,
    /// The proportional set size of `--server-pid` and its descendants.
    pub process_memory_peak_bytes: Option<u64>,
    pub host_memory_peak_bytes: Option<u64>,
}

/// What `--server-log` gained.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServerLog {
    /// Lines by kind: `harmony`, `out_of_memory` and `crash`. One error may take several.
    pub counts: BTreeMap<String, u64>,
    /// The `harmony` lines about a reply that ended inside a header. The token limit causes these too.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub ended_in_header: u64,
    /// The first few of each kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<LoggedLine>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// A line of the server's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoggedLine {
    /// When it was seen, from the point's first send; it was written up to a second earlier.
    pub at_s: f64,
    pub kind: String,
    pub text: String,
}
