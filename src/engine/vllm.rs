//! vLLM.

use serde_json::json;

use super::{
    Draft, DraftKeys, Engine, GENERIC, Hints, MetricsRoute, Names, Signal, Speculation, Support, Tokenize,
    text,
};
use crate::model::record::ServerInfo;
use crate::protocol::{CacheBust, Protocol};

pub(super) const ENGINE: Engine = Engine {
    name: "vllm",
    recognises: |fingerprint| matches!(fingerprint.owned_by.as_str(), "vllm" | "vllm-frontend-rs"),
    describe: |fetch, server| server.version = text(&fetch("version")["version"]),
    ignore_eos: Support::Yes,
    ignore_eos_on_responses: Support::Yes,
    ignore_eos_on_messages: Support::No,
    takes_token_ids: true,
    asks_for_token_ids: Some("return_token_ids"),
    logs_harmony_errors: true,
    cache_bust,
    tokenize: Some(Tokenize {
        route: "tokenize",
        body: |model, text, special| json!({"model": model, "prompt": text, "add_special_tokens": special}),
    }),
    metrics_routes: &[MetricsRoute::cheap("metrics")],
    metrics_hint: Some(
        "Start vLLM without --disable-log-stats, or give the page's address with --metrics-url.",
    ),
    out_of_memory_hint: "Lower vLLM's --gpu-memory-utilization, --max-num-seqs or --max-model-len.",
    preemption_hint: "Raise vLLM's --gpu-memory-utilization, or lower its --max-num-seqs.",
    reply_drafts: Some(DraftKeys {
        source: "vllm_replies",
        place: ("metrics", "/speculative_decoding"),
        steps: Some("num_spec_steps"),
        drafted: "num_draft_tokens",
        accepted: "num_accepted_draft_tokens",
        histogram: Some("acceptance_histogram"),
    }),
    metric_names: METRICS,
    hints: HINTS,
    ..GENERIC
};

const HINTS: Hints = Hints {
    speculation: Speculation::ShownInMetrics,
    speculation_off: Some("leave out --speculative-config"),
    prefix_cache_off: Some("--no-enable-prefix-caching"),
    cached_tokens: Some("--enable-prompt-tokens-details"),
    context_length: Some("--max-model-len"),
    slots: Some("--max-num-seqs, --gpu-memory-utilization"),
    queue_limit: Some("--max-num-queued-reqs, --max-num-queued-tokens"),
    stream_interval: Some("--stream-interval 1"),
    reasoning_parser: Some("--reasoning-parser openai_gptoss"),
    tool_calls: Some("--enable-auto-tool-choice --tool-call-parser NAME"),
    images: Some("--limit-mm-per-prompt"),
    pooling: Some("--runner pooling"),
    cache_size: Some("--gpu-memory-utilization, --kv-cache-dtype fp8"),
    ..Hints::NONE
};

const COUNTERS: &str = "vllm_metrics";
const METRICS: Names = &[
    ("vllm:num_requests_running", Signal::Running),
    ("vllm:num_requests_waiting", Signal::Waiting),
    ("vllm:kv_cache_usage_perc", Signal::KvUse),
    ("vllm:gpu_cache_usage_perc", Signal::KvUse),
    ("vllm:prefix_cache_queries_total", Signal::CacheQueries),
    ("vllm:gpu_prefix_cache_queries_total", Signal::CacheQueries),
    ("vllm:prefix_cache_hits_total", Signal::CacheHits),
    ("vllm:gpu_prefix_cache_hits_total", Signal::CacheHits),
    ("vllm:num_preemptions_total", Signal::Preemptions),
    ("vllm:prompt_tokens_total", Signal::InputTokens),
    ("vllm:generation_tokens_total", Signal::OutputTokens),
    ("vllm:spec_decode_draft_acceptance_rate", Signal::Spec(COUNTERS, Draft::RateGauge)),
    ("vllm:spec_decode_num_drafts_total", Signal::Spec(COUNTERS, Draft::Steps)),
    ("vllm:spec_decode_num_draft_tokens_total", Signal::Spec(COUNTERS, Draft::Drafted)),
    ("vllm:spec_decode_num_accepted_tokens_total", Signal::Spec(COUNTERS, Draft::Accepted)),
    ("vllm:spec_decode_num_accepted_tokens_per_pos_total", Signal::Spec(COUNTERS, Draft::AcceptedAt(0))),
];

/// Old releases ignore a salt without a word, so one that is old or of unknown age gets the marker.
fn cache_bust(server: &ServerInfo, protocol: Protocol) -> Option<CacheBust> {
    let mut numbers = server.version.as_ref()?.split('.').map(str::parse::<u32>);
    let release = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    let known_since = match protocol {
        Protocol::Chat | Protocol::Completions => (0, 12),
        Protocol::Responses | Protocol::Messages | Protocol::Embeddings | Protocol::Rerank => (0, 32),
        Protocol::TeiEmbed | Protocol::TeiRerank => return None,
    };
    (release >= known_since).then_some(CacheBust::CacheSalt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_release_known_to_honour_the_salt_gets_it() {
        let cache_bust_of = |version: Option<&str>| {
            cache_bust(
                &ServerInfo { version: version.map(Into::into), ..ServerInfo::default() },
                Protocol::Chat,
            )
        };
        assert_eq!(cache_bust_of(Some("0.32.0+cpu")), Some(CacheBust::CacheSalt));
        assert_eq!(
            [
                cache_bust_of(Some("0.8.5")),
                cache_bust_of(Some("0.1.dev9")),
                cache_bust_of(Some("dev")),
                cache_bust_of(None)
            ],
            [None; 4]
        );
    }
}
