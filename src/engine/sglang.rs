//! SGLang.
//!
//! Recent builds take a `cache_salt`, but older ones ignore it without a word, so it is not relied on.

use serde_json::json;

use super::{
    Draft, DraftKeys, Engine, Fetch, GENERIC, Hints, MetricsRoute, Names, Signal, Speculation, Support,
    Tokenize, text,
};
use crate::model::record::ServerInfo;

pub(super) const ENGINE: Engine = Engine {
    name: "sglang",
    recognises: |fingerprint| fingerprint.owned_by == "sglang",
    describe,
    ignore_eos: Support::Yes,
    ignore_eos_on_responses: Support::No,
    takes_token_ids: true,
    tokenize: Some(Tokenize {
        route: "tokenize",
        body: |model, text, special| json!({"model": model, "prompt": text, "add_special_tokens": special}),
    }),
    metrics_routes: &[MetricsRoute::cheap("metrics")],
    metrics_hint: Some("Start SGLang with --enable-metrics."),
    out_of_memory_hint: "Lower SGLang's --mem-fraction-static, --max-running-requests or --context-length.",
    preemption_hint: "Raise SGLang's --mem-fraction-static, or lower its --max-running-requests.",
    asks_for_drafts: Some("return_spec_tokens_details"),
    // It refuses `return_token_ids` on a stream. Older builds ignore this field.
    asks_for_token_ids: Some("return_output_ids_in_sglext"),
    reply_drafts: Some(DraftKeys {
        source: "sglang_replies",
        place: ("sglext", "/spec_tokens_details"),
        steps: Some("spec_verify_ct"),
        drafted: "spec_num_proposed_drafts",
        accepted: "spec_num_correct_drafts",
        histogram: Some("spec_correct_drafts_histogram"),
    }),
    metric_names: METRICS,
    hints: HINTS,
    ..GENERIC
};

const HINTS: Hints = Hints {
    speculation: Speculation::ShownInMetrics,
    speculation_off: Some("leave out --speculative-algorithm"),
    prefix_cache_off: Some("--disable-radix-cache"),
    cached_tokens: Some("--enable-cache-report"),
    context_length: Some("--context-length"),
    slots: Some("--max-running-requests"),
    queue_limit: Some("--max-queued-requests"),
    stream_interval: Some("--stream-interval 1"),
    reasoning_parser: Some("--reasoning-parser gpt-oss"),
    ..Hints::NONE
};

const GAUGES: &str = "sglang_gauges";
const METRICS: Names = &[
    ("sglang:num_running_reqs", Signal::Running),
    ("sglang:num_queue_reqs", Signal::Waiting),
    ("sglang:token_usage", Signal::KvUse),
    ("sglang:cached_tokens_total", Signal::CacheHits),
    ("sglang:num_retracted_requests_total", Signal::Preemptions),
    ("sglang:prompt_tokens_total", Signal::InputTokens),
    ("sglang:generation_tokens_total", Signal::OutputTokens),
    ("sglang:spec_verify_calls_total", Signal::Spec(GAUGES, Draft::Steps)),
    ("sglang:spec_accept_rate", Signal::Spec(GAUGES, Draft::RateGauge)),
    ("sglang:spec_accept_length", Signal::Spec(GAUGES, Draft::LengthGauge)),
];

fn describe(fetch: Fetch<'_>, server: &mut ServerInfo) {
    let Some(info) = ["server_info", "get_server_info"].into_iter().map(fetch).find(|info| info.is_object())
    else {
        return;
    };
    server.version = text(&info["version"]);
    // The limit holds for each data-parallel replica or for all, by release; with one replica it is certain.
    if info["dp_size"].as_u64().unwrap_or(1) == 1 {
        server.slots = info["max_running_requests"].as_u64();
    }
}
