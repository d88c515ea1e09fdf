//! All that differs between servers, one file each.

mod llama_server;
mod ollama;
mod openai;
mod sglang;
mod trtllm;
mod vllm;

use serde_json::Value;

use crate::plan::ColdBy;
use crate::record::ServerInfo;

/// In the order of recognition.
static ENGINES: [&Engine; 7] = [
    &vllm::ENGINE,
    &trtllm::ENGINE,
    &llama_server::ENGINE,
    &sglang::ENGINE,
    &ollama::ENGINE,
    &openai::ENGINE,
    &GENERIC,
];

/// Any other server gets only what all of them accept.
pub(crate) const GENERIC: Engine = Engine {
    name: "generic",
    recognises: |_| true,
    describe: |_, _| {},
    chat_limit_field: "max_tokens",
    ignore_eos: Support::Unknown,
    takes_token_ids: false,
    effort_in_template: false,
    keeps_connections: true,
    cache_switch: |_| None,
    tokenize: None,
};

pub(crate) struct Engine {
    pub name: &'static str,
    recognises: fn(&Clues) -> bool,
    /// Fills in version, context length and slots from the engine's own routes.
    pub describe: fn(Fetch<'_>, &mut ServerInfo),
    pub chat_limit_field: &'static str,
    pub ignore_eos: Support,
    pub takes_token_ids: bool,
    /// Whether the reasoning effort must also go into `chat_template_kwargs`.
    pub effort_in_template: bool,
    /// Whether a connection survives a streamed reply.
    pub keeps_connections: bool,
    /// The engine's own way to bypass its prefix cache, only where that is known to work.
    pub cache_switch: fn(&ServerInfo) -> Option<ColdBy>,
    pub tokenize: Option<Tokenize>,
}

/// GETs a route beside `/v1`, and gives `null` if there is none.
pub(crate) type Fetch<'a> = &'a dyn Fn(&str) -> Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Support {
    Yes,
    No,
    /// Sent only when the user asks for it.
    Unknown,
}

/// A route that answers with the `tokens` of a text.
#[derive(Clone, Copy)]
pub(crate) struct Tokenize {
    pub route: &'static str,
    /// `special` asks for the tokens that the tokenizer puts around a text, such as BOS.
    pub body: fn(model: &str, text: &str, special: bool) -> Value,
}

/// What a server gives away about itself.
#[derive(Debug, Default)]
pub(crate) struct Clues {
    pub owned_by: String,
    pub server_header: String,
    /// The answer to `GET /`.
    pub front_page: String,
    pub host: String,
    pub model: String,
    pub has_openai_header: bool,
}

pub(crate) fn names() -> Vec<&'static str> {
    ENGINES.iter().map(|engine| engine.name).collect()
}

pub(crate) fn named(name: &str) -> Option<&'static Engine> {
    ENGINES.into_iter().find(|engine| engine.name == name)
}

pub(crate) fn recognise(clues: &Clues) -> &'static Engine {
    ENGINES.into_iter().find(|engine| (engine.recognises)(clues)).unwrap_or(&GENERIC)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(|text| crate::text::shortened(text, 100))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn engines_are_told_apart() {
        let name = |owned_by: &str, server_header: &str, front_page: &str| {
            let (owned_by, server_header, front_page) =
                (owned_by.into(), server_header.into(), front_page.into());
            recognise(&Clues {
                owned_by,
                server_header,
                front_page,
                model: "llama".into(),
                ..Clues::default()
            })
            .name
        };
        assert_eq!(name("vllm", "uvicorn", ""), "vllm");
        assert_eq!(name("tensorrt_llm", "uvicorn", ""), "trtllm");
        assert_eq!(name("me", "llama.cpp", ""), "llama-server");
        assert_eq!(name("sglang", "uvicorn", ""), "sglang");
        assert_eq!(name("openai", "", "Ollama is running"), "ollama");
        assert_eq!(name("openai", "uvicorn", ""), "generic");
        assert_eq!(recognise(&Clues { host: "api.openai.com".into(), ..Clues::default() }).name, "openai");
        assert_eq!(name("acme", "nginx", "<html>"), "generic");
    }
}
