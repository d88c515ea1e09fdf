//! OpenAI's hosted API. It refuses unknown fields, and its reasoning models refuse `max_tokens`.

use super::{Engine, Fingerprint, GENERIC, Hints, Speculation, Support};

pub(super) const ENGINE: Engine = Engine {
    name: "openai",
    recognises,
    hosts_openai_models: true,
    chat_limit_field: "max_completion_tokens",
    ignore_eos: Support::No,
    has_raw_completions: false,
    metrics_routes: &[],
    hints: HINTS,
    ..GENERIC
};

const HINTS: Hints = Hints { speculation: Speculation::NoSwitch, ..Hints::NONE };

/// Proxies list any model as owned by `openai`, so that alone proves nothing.
fn recognises(fingerprint: &Fingerprint) -> bool {
    let owned = matches!(fingerprint.owned_by.as_str(), "openai" | "openai-internal" | "system");
    let hosted_model = ["gpt-3", "gpt-4", "gpt-5", "o1", "o3", "o4"]
        .iter()
        .any(|start| fingerprint.model.starts_with(start));
    fingerprint.host == "api.openai.com" || fingerprint.has_openai_header || (owned && hosted_model)
}
