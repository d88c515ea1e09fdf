//! Ollama. It ignores `max_completion_tokens`, which would leave replies unlimited, and `ignore_eos`.

use super::{Engine, Fetch, GENERIC, Support, text};
use crate::model::record::ServerInfo;

pub(super) const ENGINE: Engine = Engine {
    name: "ollama",
    recognises: |fingerprint| fingerprint.front_page.trim() == "Ollama is running",
    describe,
    ignore_eos: Support::No,
    // Its completions get the chat template, and thinking is streamed there as empty text.
    has_raw_completions: false,
    truncates_prompts: true,
    logs_harmony_errors: true,
    metrics_routes: &[],
    out_of_memory_hint: "Lower OLLAMA_NUM_PARALLEL or OLLAMA_CONTEXT_LENGTH.",
    ..GENERIC
};

fn describe(fetch: Fetch<'_>, server: &mut ServerInfo) {
    server.version = text(&fetch("api/version")["version"]);
    // Only a loaded model is listed here.
    let running = fetch("api/ps");
    let names = [server.model.clone(), format!("{}:latest", server.model)];
    let mut models = running["models"].as_array().into_iter().flatten();
    let ours =
        models.find(|model| names.iter().any(|name| model["name"] == **name || model["model"] == **name));
    server.context_length = ours.and_then(|model| model["context_length"].as_u64());
}
