//! SGLang.
//!
//! Recent builds take a `cache_salt`, but older ones ignore it without a word, so it is not relied on.

use serde_json::json;

use super::{Engine, Fetch, GENERIC, Support, Tokenize, text};
use crate::record::ServerInfo;

pub(super) const ENGINE: Engine = Engine {
    name: "sglang",
    recognises: |clues| clues.owned_by == "sglang",
    describe,
    ignore_eos: Support::Yes,
    takes_token_ids: true,
    tokenize: Some(Tokenize {
        route: "tokenize",
        body: |model, text, special| json!({"model": model, "prompt": text, "add_special_tokens": special}),
    }),
    ..GENERIC
};

fn describe(fetch: Fetch<'_>, server: &mut ServerInfo) {
    let Some(info) = ["server_info", "get_server_info"].into_iter().map(fetch).find(|info| info.is_object())
    else {
        return;
    };
    server.version = text(&info["version"]);
    // The limit holds for each data-parallel replica or for all, by release; with one replica it is certain.
    server.slots =
        info["max_running_requests"].as_u64().filter(|_| info["dp_size"].as_u64().unwrap_or(1) == 1);
}
