//! OpenAI's hosted API. It refuses unknown fields, and its reasoning models refuse `max_tokens`.

use super::{Engine, GENERIC, Support};

pub(super) const ENGINE: Engine = Engine {
    name: "openai",
    recognises: |clues| {
        clues.host == "api.openai.com"
            || matches!(clues.owned_by.as_str(), "openai" | "openai-internal" | "system")
    },
    chat_limit_field: "max_completion_tokens",
    ignore_eos: Support::No,
    ..GENERIC
};
