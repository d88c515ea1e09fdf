//! Hugging Face's Text Embeddings Inference. It has no model list, and by default cuts an input that is too long.

use serde_json::{Value, json};

use super::{Engine, Fetch, GENERIC, Hints, MetricsRoute, Signal, Speculation, Tokenize, text};
use crate::model::record::ServerInfo;

pub(crate) const INFO_ROUTE: &str = "info";

pub(super) const ENGINE: Engine = Engine {
    name: "tei",
    recognises: |fingerprint| fingerprint.unlisted_pages.iter().any(|page| model_in(page).is_some()),
    describe,
    has_tei_routes: true,
    may_cache_pooling: false,
    truncates_prompts: true,
    tokenize: Some(Tokenize {
        route: "tokenize",
        body: |_, text, special| json!({"inputs": text, "add_special_tokens": special}),
    }),
    metrics_routes: &[MetricsRoute::cheap("metrics")],
    metric_names: &[("te_queue_size", Signal::Waiting)],
    out_of_memory_hint: "Lower TEI's --max-batch-tokens.",
    hints: Hints {
        speculation: Speculation::NoSwitch,
        slots: Some("--max-batch-tokens, --max-batch-requests"),
        queue_limit: Some("--max-concurrent-requests"),
        ..Hints::NONE
    },
    ..GENERIC
};

/// The model that the page at [`INFO_ROUTE`] names, if the page is TEI's. TGI's also has a limit on all tokens.
pub(crate) fn model_in(info: &Value) -> Option<String> {
    info.get("max_input_length").filter(|_| info.get("max_total_tokens").is_none())?;
    text(&info["served_model_name"]).or_else(|| text(&info["model_id"]))
}

fn describe(fetch: Fetch<'_>, server: &mut ServerInfo) {
    let info = fetch(INFO_ROUTE);
    server.version = text(&info["version"]);
    server.context_length = info["max_input_length"].as_u64();
    server.model_root = text(&info["model_id"]).filter(|id| *id != server.model);
}
