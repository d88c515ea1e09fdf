//! TensorRT-LLM. It refuses any field that it does not know.
//!
//! It has a `cache_salt`, but old releases refuse it and the Harmony path drops it.

use serde_json::json;

use super::{Engine, GENERIC, Support, Tokenize, text};

pub(super) const ENGINE: Engine = Engine {
    name: "trtllm",
    recognises: |clues| clues.owned_by == "tensorrt_llm",
    describe: |fetch, server| server.version = text(&fetch("version")["version"]),
    ignore_eos: Support::Yes,
    takes_token_ids: true,
    tokenize: Some(Tokenize { route: "_internal/tokenize", body: |_, text, _| json!({"prompt": text}) }),
    ..GENERIC
};
