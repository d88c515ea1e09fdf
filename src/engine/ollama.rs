//! Ollama. It ignores `max_completion_tokens`, which would leave replies unlimited, and `ignore_eos`.

use super::{Engine, Fetch, GENERIC, Hints, Speculation, Support, text};
use crate::model::record::ServerInfo;

pub(super) const ENGINE: Engine = Engine {
    name: "ollama",
    recognises: |fingerprint| fingerprint.front_page.trim() == "Ollama is running",
    describe,
    ignore_eos: Support::No,
    // Its completions get the chat template, and thinking is streamed there as empty text.
    has_raw_completions: false,
    truncates_prompts: true,
    json_usage_omits_reasoning: true,
    zeroes_input_details: true,
    logs_harmony_errors: true,
    metrics_routes: &[],
    out_of_memory_hint: "Lower OLLAMA_NUM_PARALLEL or OLLAMA_CONTEXT_LENGTH.",
    hints: HINTS,
    ..GENERIC
};

const HINTS: Hints = Hints {
    speculation: Speculation::NoSwitch,
    context_length: Some("OLLAMA_CONTEXT_LENGTH"),
    slots: Some("OLLAMA_NUM_PARALLEL"),
    queue_limit: Some("OLLAMA_MAX_QUEUE"),
    truncated_stream: Some(
        "Ollama ends a stream without an error when a tool call is not JSON, or when the model repeats one token, \
         as it does token 0 after a numerical fault. Its log says which (with OLLAMA_DEBUG=1 for the repeats).",
    ),
    ..Hints::NONE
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
