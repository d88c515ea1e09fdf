//! llama.cpp's server.

use serde_json::json;

use super::{
    Draft, DraftKeys, Engine, Fetch, GENERIC, Hints, MetricsRoute, Names, Signal, Speculation, Support,
    Tokenize, text,
};
use crate::model::record::ServerInfo;
use crate::protocol::{CacheBust, Protocol};

pub(super) const ENGINE: Engine = Engine {
    name: "llama-server",
    recognises: |fingerprint| fingerprint.owned_by == "llamacpp" || fingerprint.server_header == "llama.cpp",
    describe,
    ignore_eos: Support::Yes,
    ignore_eos_on_responses: Support::Yes,
    ignore_eos_on_messages: Support::No,
    takes_token_ids: true,
    aborts_on_endless_schema: true,
    // A slot keeps only its last input.
    may_cache_pooling: false,
    // Older builds drop the top-level field.
    effort_in_template: true,
    // It advertises keep-alive but closes after each stream, so a reused socket would fail the next request.
    keeps_connections: false,
    // On Messages it drops the fields that that API does not have.
    cache_bust: |_, protocol| (protocol != Protocol::Messages).then_some(CacheBust::CachePrompt),
    // Given `prompt` instead of `content`, it answers 200 with no tokens.
    tokenize: Some(Tokenize {
        route: "tokenize",
        body: |model, text, special| json!({"model": model, "content": text, "add_special": special}),
    }),
    hides_harmony_errors: false,
    // A router refuses the first.
    metrics_routes: &[
        MetricsRoute::cheap("metrics"),
        MetricsRoute { query: Some(router_query), ..MetricsRoute::cheap("metrics") },
    ],
    metrics_hint: Some("Start llama-server with --metrics."),
    out_of_memory_hint: "Lower llama-server's --ctx-size, --ubatch-size or --n-gpu-layers.",
    reply_drafts: Some(DraftKeys {
        source: "llama_server_timings",
        place: ("timings", ""),
        steps: None,
        drafted: "draft_n",
        accepted: "draft_n_accepted",
        histogram: None,
    }),
    metric_names: METRICS,
    hints: HINTS,
    ..GENERIC
};

const HINTS: Hints = Hints {
    speculation: Speculation::ShownInReplies,
    speculation_off: Some("leave out --spec-type and --model-draft"),
    prefix_cache_off: Some("--no-cache-prompt"),
    context_length: Some("--ctx-size, which the sequences of -np may share"),
    pooled_length: Some("--ubatch-size and --ctx-size"),
    slots: Some("-np or --parallel"),
    reasoning_parser: Some("--jinja, without --reasoning-format none"),
    tool_calls: Some("--jinja, with a chat template that has tools"),
    images: Some("--mmproj"),
    pooling: Some("--embeddings or --reranking"),
    cache_size: Some("--parallel with --ctx-size, or --cache-ram"),
    ..Hints::NONE
};

const COUNTERS: &str = "llama_server_metrics";
const METRICS: Names = &[
    ("llamacpp:requests_processing", Signal::Running),
    ("llamacpp:requests_deferred", Signal::Waiting),
    ("llamacpp:prompt_tokens_total", Signal::UncachedInputTokens),
    ("llamacpp:prompt_tokens_cached_total", Signal::CacheHits),
    ("llamacpp:tokens_predicted_total", Signal::OutputTokens),
    ("llamacpp:spec_decode_num_drafts_total", Signal::Spec(COUNTERS, Draft::Steps)),
    ("llamacpp:spec_decode_num_draft_tokens_total", Signal::Spec(COUNTERS, Draft::Drafted)),
    ("llamacpp:spec_decode_num_accepted_tokens_total", Signal::Spec(COUNTERS, Draft::Accepted)),
    ("llamacpp:spec_decode_num_accepted_tokens_per_pos_total", Signal::Spec(COUNTERS, Draft::AcceptedAt(0))),
];

/// Without `autoload=false` a router would load the model to answer, and might unload another for it.
fn router_query(model: &str) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.append_pair("model", model).append_pair("autoload", "false").finish()
}

fn describe(fetch: Fetch<'_>, server: &mut ServerInfo) {
    let mut properties = fetch("props");
    // A router's own values are placeholders.
    if properties["role"] == "router" || properties["model_path"] == "none" {
        properties = fetch(&format!("props?{}", router_query(&server.model)));
    }
    server.version = text(&properties["build_info"]);
    server.slots = properties["total_slots"].as_u64();
    server.context_length =
        properties["default_generation_settings"]["n_ctx"].as_u64().filter(|&length| length > 0);
    // Only the file's name: the folder may name a person.
    let path = properties["model_path"].as_str().unwrap_or_default();
    server.model_root = path.rsplit(['/', '\\']).next().filter(|name| !name.is_empty()).map(str::to_owned);
}
