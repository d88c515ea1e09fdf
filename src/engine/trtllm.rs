//! TensorRT-LLM. It refuses any field that it does not know.
//!
//! It has a `cache_salt`, but old releases refuse it and the Harmony path drops it.

use serde_json::json;

use super::{
    Draft, DraftKeys, Engine, Fingerprint, GENERIC, Hints, MetricsRoute, Names, Signal, Support, Tokenize,
    text,
};

pub(super) const ENGINE: Engine = Engine {
    name: "trtllm",
    recognises: |fingerprint| fingerprint.owned_by == "tensorrt_llm" || is_disaggregated(fingerprint),
    describe: |fetch, server| server.version = text(&fetch("version")["version"]),
    ignore_eos: Support::Yes,
    takes_token_ids: true,
    tokenize: Some(Tokenize { route: "_internal/tokenize", body: |_, text, _| json!({"prompt": text}) }),
    // In some releases `/metrics` blocks the event loop for two seconds whenever it has no statistics to give.
    metrics_routes: &[MetricsRoute::cheap("prometheus/metrics"), MetricsRoute::unproven("metrics")],
    metrics_hint: Some(
        "Set enable_iter_perf_stats: true and return_perf_metrics: true in TensorRT-LLM's options. \
         If it is disaggregated, give each worker's /prometheus/metrics with --metrics-url.",
    ),
    out_of_memory_hint: "Lower trtllm-serve's --kv_cache_free_gpu_memory_fraction, --max_batch_size or --max_seq_len.",
    logs_harmony_errors: true,
    reply_drafts: Some(DraftKeys {
        source: "trtllm_replies",
        place: ("speculative_decoding", ""),
        steps: Some("num_spec_steps"),
        drafted: "total_draft_tokens",
        accepted: "total_accepted_draft_tokens",
        histogram: Some("acceptance_histogram"),
    }),
    metric_names: METRICS,
    logs_every_harmony_error: true,
    hints: HINTS,
    ..GENERIC
};

const HINTS: Hints = Hints {
    speculation_off: Some("leave out speculative_config"),
    prefix_cache_off: Some("enable_block_reuse: false in kv_cache_config"),
    context_length: Some("--max_seq_len, --max_num_tokens"),
    slots: Some("--max_batch_size"),
    stream_interval: Some("stream_interval: 1"),
    ..Hints::NONE
};

/// That front end has no model list. Many other servers have a `/version`, so that alone proves nothing.
fn is_disaggregated(fingerprint: &Fingerprint) -> bool {
    let [version, cluster_info, _] = &fingerprint.unlisted_pages;
    version["version"].is_string() && cluster_info.is_object()
}

const BY_REQUEST: &str = "trtllm_request_metrics";
const BY_ITERATION: &str = "trtllm_iteration_metrics";
const STATISTICS: &str = "trtllm_iteration_stats";
/// The `trtllm_stats_` names are ours, for what is summed from its JSON statistics.
const METRICS: Names = &[
    ("trtllm_num_requests_running", Signal::Running),
    ("trtllm_num_requests_waiting", Signal::Waiting),
    ("trtllm_kv_cache_utilization", Signal::KvUse),
    ("trtllm_kv_cache_reused_blocks_total", Signal::CacheHits),
    ("trtllm_kv_cache_missed_blocks_total", Signal::CacheMisses),
    ("trtllm_prompt_tokens_total", Signal::InputTokens),
    ("trtllm_generation_tokens_total", Signal::OutputTokens),
    ("trtllm_spec_decode_drafted_tokens_total", Signal::Spec(BY_REQUEST, Draft::DraftedAt(0))),
    ("trtllm_spec_decode_accepted_tokens_total", Signal::Spec(BY_REQUEST, Draft::AcceptedAt(0))),
    ("trtllm_spec_decode_num_draft_tokens_total", Signal::Spec(BY_ITERATION, Draft::Drafted)),
    ("trtllm_spec_decode_num_accepted_tokens_total", Signal::Spec(BY_ITERATION, Draft::Accepted)),
    ("trtllm_spec_decode_acceptance_length", Signal::Spec(BY_ITERATION, Draft::LengthGauge)),
    ("trtllm_stats_active_requests", Signal::Running),
    ("trtllm_stats_queued_requests", Signal::Waiting),
    ("trtllm_stats_kv_cache_use", Signal::KvUse),
    ("trtllm_stats_reused_blocks_total", Signal::CacheHits),
    ("trtllm_stats_missed_blocks_total", Signal::CacheMisses),
    ("trtllm_stats_draft_steps_total", Signal::Spec(STATISTICS, Draft::Steps)),
    ("trtllm_stats_draft_tokens_total", Signal::Spec(STATISTICS, Draft::Drafted)),
    ("trtllm_stats_accepted_tokens_total", Signal::Spec(STATISTICS, Draft::Accepted)),
];
