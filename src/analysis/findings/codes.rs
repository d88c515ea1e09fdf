//! The finding codes that other modules act on. Any other code is written only in its row of `RULES`.

pub(crate) const BUFFERED_STREAM: &str = "buffered_stream";
pub(crate) const CENSORED_LATENCY: &str = "censored_latency";
pub(crate) const CLIENT_LAG: &str = "client_lag";
pub(crate) const CLIENT_PAUSED: &str = "client_paused";
pub(crate) const COUNTER_RESET: &str = "counter_reset";
pub(crate) const DRIFT: &str = "drift";
pub(crate) const ERROR_BURST: &str = "error_burst";
pub(crate) const ESTIMATED_TOKENS: &str = "estimated_tokens";
pub(crate) const FOREIGN_TRAFFIC: &str = "foreign_traffic";
pub(crate) const GPU_THROTTLED: &str = "gpu_throttled";
pub(crate) const IMAGES_HEAVIER: &str = "images_heavier";
pub(crate) const IMAGES_IGNORED: &str = "images_ignored";
pub(crate) const INFLATED_ACCEPTANCE: &str = "inflated_acceptance";
pub(crate) const ONE_SHARD: &str = "one_shard";
pub(crate) const OUTPUT_SHORTFALL: &str = "output_shortfall";
pub(crate) const PREFIX_CACHE_HITS: &str = "prefix_cache_hits";
pub(crate) const PROBES_CACHED: &str = "probes_cached";
pub(crate) const PROMPTS_TRUNCATED: &str = "prompts_truncated";
pub(crate) const SHARDS_APART: &str = "shards_apart";
pub(crate) const SLOW_METRICS: &str = "slow_metrics";
pub(crate) const STALL: &str = "stall";
pub(crate) const SUSPECT_OUTPUT: &str = "suspect_output";
pub(crate) const UNDERCOUNTED_TOKENS: &str = "undercounted_tokens";
pub(crate) const UNSTREAMED_TOKENS: &str = "unstreamed_tokens";
pub(crate) const UNSTABLE_VECTORS: &str = "unstable_vectors";
pub(crate) const VECTORS_UNPROBED: &str = "vectors_unprobed";
