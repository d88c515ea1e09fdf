//! LiteLLM's proxy. Nothing is known of the engine behind it, so it gets what any server gets.

use super::{Engine, Fingerprint, GENERIC};

pub(super) const ENGINE: Engine = Engine {
    name: "litellm",
    recognises,
    version_header: Some("x-litellm-version"),
    // Its own page holds none of the engine's series.
    metrics_routes: &[],
    ..GENERIC
};

/// Its front page is its API's documentation, or one line. With neither, only a generation's headers name it.
fn recognises(fingerprint: &Fingerprint) -> bool {
    ["<title>LiteLLM API", "LiteLLM: RUNNING"].iter().any(|text| fingerprint.front_page.contains(text))
}
