//! llama.cpp's server.

use serde_json::json;

use super::{Engine, Fetch, GENERIC, Support, Tokenize, text};
use crate::plan::ColdBy;
use crate::record::ServerInfo;

pub(super) const ENGINE: Engine = Engine {
    name: "llama-server",
    recognises: |clues| clues.owned_by == "llamacpp" || clues.server_header == "llama.cpp",
    describe,
    ignore_eos: Support::Yes,
    takes_token_ids: true,
    // Older builds drop the top-level field.
    effort_in_template: true,
    // It advertises keep-alive but closes after each stream, so a reused socket would fail the next request.
    keeps_connections: false,
    cache_switch: |_| Some(ColdBy::CachePrompt),
    // Given `prompt` instead of `content`, it answers 200 with no tokens.
    tokenize: Some(Tokenize {
        route: "tokenize",
        body: |model, text, special| json!({"model": model, "content": text, "add_special": special}),
    }),
    ..GENERIC
};

fn describe(fetch: Fetch<'_>, server: &mut ServerInfo) {
    let properties = fetch("props");
    server.version = text(&properties["build_info"]);
    server.slots = properties["total_slots"].as_u64();
    server.context_length =
        properties["default_generation_settings"]["n_ctx"].as_u64().filter(|&length| length > 0);
    // Only the file's name: the folder may name a person.
    let path = properties["model_path"].as_str().unwrap_or_default();
    server.model_root = path.rsplit(['/', '\\']).next().filter(|name| !name.is_empty()).map(str::to_owned);
}
