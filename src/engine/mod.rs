//! All that differs between servers, one file each.

mod dynamo;
pub(crate) mod errors;
mod hints;
mod litellm;
mod llama_server;
pub(crate) mod log;
mod metrics_route;
mod ollama;
mod openai;
pub(crate) mod series;
mod sglang;
mod signal;
pub(crate) mod tei;
mod trtllm;
mod vllm;

use http::HeaderMap;
use serde_json::Value;

pub(crate) use self::hints::{Hints, Speculation};
pub(crate) use self::metrics_route::MetricsRoute;
pub(crate) use self::signal::{Draft, DraftKeys, Names, SeriesKind, Signal};
use crate::model::record::ServerInfo;
use crate::protocol::{CacheBust, Protocol};

/// In the order of recognition. A gateway comes first, since it may pass on what marks the engine behind it.
static ENGINES: [&Engine; 10] = [
    &litellm::ENGINE,
    &vllm::ENGINE,
    &trtllm::ENGINE,
    &llama_server::ENGINE,
    &sglang::ENGINE,
    &ollama::ENGINE,
    &dynamo::ENGINE,
    &tei::ENGINE,
    &openai::ENGINE,
    &GENERIC,
];

/// Any other server gets only what all of them accept.
pub(crate) const GENERIC: Engine = Engine {
    name: "generic",
    recognises: |_| true,
    version_header: None,
    describe: |_, _| {},
    chat_limit_field: "max_tokens",
    ignore_eos: Support::Unknown,
    ignore_eos_on_responses: Support::Unknown,
    ignore_eos_on_messages: Support::Unknown,
    takes_token_ids: false,
    hosts_openai_models: false,
    effort_in_template: false,
    keeps_connections: true,
    cache_bust: |_, _| None,
    tokenize: None,
    // It may be TensorRT-LLM behind a proxy, whose `/metrics` can block it.
    metrics_routes: &[MetricsRoute::unproven("prometheus/metrics"), MetricsRoute::unproven("metrics")],
    metrics_hint: None,
    out_of_memory_hint: "Lower the server's memory share, its batch size or its context length.",
    preemption_hint: "Give it more memory for the cache, or lower its batch size.",
    metric_names: &[],
    reply_drafts: None,
    asks_for_drafts: None,
    asks_for_token_ids: None,
    has_raw_completions: true,
    has_tei_routes: false,
    may_cache_pooling: true,
    truncates_prompts: false,
    json_usage_omits_reasoning: false,
    zeroes_input_details: false,
    aborts_on_endless_schema: false,
    hides_harmony_errors: true,
    logs_harmony_errors: false,
    logs_every_harmony_error: false,
    hints: Hints::NONE,
};

pub(crate) struct Engine {
    pub name: &'static str,
    recognises: fn(&Fingerprint) -> bool,
    /// A response header that only it sends, with its version.
    version_header: Option<&'static str>,
    /// Fills in version, context length and slots from the engine's own routes.
    pub describe: fn(Fetch<'_>, &mut ServerInfo),
    pub chat_limit_field: &'static str,
    /// On chat and completions.
    ignore_eos: Support,
    ignore_eos_on_responses: Support,
    ignore_eos_on_messages: Support,
    pub takes_token_ids: bool,
    /// Whether a model with one of OpenAI's names is that model. Other servers borrow the names, for their clients.
    pub hosts_openai_models: bool,
    /// Whether the reasoning effort must also go into `chat_template_kwargs`.
    pub effort_in_template: bool,
    /// Whether a connection survives a streamed reply.
    pub keeps_connections: bool,
    /// The engine's own way to bypass its prefix cache, only where that is known to work.
    pub cache_bust: fn(&ServerInfo, Protocol) -> Option<CacheBust>,
    pub tokenize: Option<Tokenize>,
    /// Beside `/v1`. The first that has series is read.
    pub metrics_routes: &'static [MetricsRoute],
    /// How to turn its metrics on.
    pub metrics_hint: Option<&'static str>,
    /// What to change when it runs out of memory, and when it runs out of KV cache.
    pub out_of_memory_hint: &'static str,
    pub preemption_hint: &'static str,
    metric_names: Names,
    reply_drafts: Option<DraftKeys>,
    /// A request field that makes a reply carry its speculation figures.
    pub asks_for_drafts: Option<&'static str>,
    /// A request field that makes each chunk of a chat reply carry its token ids, also those that its parser drops.
    pub asks_for_token_ids: Option<&'static str>,
    /// Whether its completions endpoint takes a prompt as it is, and streams all that it generates.
    pub has_raw_completions: bool,
    pub has_tei_routes: bool,
    /// Whether an input to embed or to rerank may be served from a cache when it comes again, after others.
    pub may_cache_pooling: bool,
    /// Whether it cuts a prompt that is too long for its context, and does not refuse it.
    pub truncates_prompts: bool,
    /// Whether, under a `response_format`, it generates the answer anew after the reasoning and counts only that.
    pub json_usage_omits_reasoning: bool,
    /// Whether its Responses give zero cached tokens whatever was cached.
    pub zeroes_input_details: bool,
    /// Whether `ignore_eos` beside a schema or a grammar ends its process.
    pub aborts_on_endless_schema: bool,
    /// Whether an error of its Harmony parser may never reach the client. Of an unknown server that must be assumed.
    pub hides_harmony_errors: bool,
    /// Whether its log shows some of the errors that it hides.
    pub logs_harmony_errors: bool,
    /// Whether it shows them all, so that a log without any is a witness.
    pub logs_every_harmony_error: bool,
    pub hints: Hints,
}

impl Engine {
    pub fn takes_ignore_eos(&self, protocol: Protocol) -> Support {
        match protocol {
            _ if self.ignore_eos == Support::No => Support::No,
            Protocol::Chat | Protocol::Completions => self.ignore_eos,
            Protocol::Responses => self.ignore_eos_on_responses,
            Protocol::Messages => self.ignore_eos_on_messages,
            Protocol::Embeddings | Protocol::Rerank | Protocol::TeiEmbed | Protocol::TeiRerank => Support::No,
        }
    }

    /// As analyses before version 3 had it, so that old archives keep their figures.
    pub fn hid_harmony_errors_before_version_3(&self) -> bool {
        self.name == trtllm::ENGINE.name
    }
}

/// GETs a route beside `/v1`, which may have a query, and gives `null` if there is none.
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

/// What a server shows of itself, by which its engine is recognised.
#[derive(Debug, Default)]
pub(crate) struct Fingerprint {
    pub owned_by: String,
    pub server_header: String,
    /// The answer to `GET /`.
    pub front_page: String,
    pub host: String,
    pub model: String,
    pub has_openai_header: bool,
    pub has_several_owners: bool,
    /// The answers to the routes in [`UNLISTED_ROUTES`]. They are asked only of a server without a model list.
    pub unlisted_pages: [Value; UNLISTED_ROUTES.len()],
}

pub(crate) const UNLISTED_ROUTES: [&str; 3] = ["version", "cluster_info", tei::INFO_ROUTE];

/// An engine's name and version, as a response's headers give them.
#[derive(Clone, Debug)]
pub(crate) struct NamedInHeaders {
    pub name: &'static str,
    pub version: String,
}

pub(crate) fn named_in(headers: &HeaderMap) -> Option<NamedInHeaders> {
    ENGINES.into_iter().find_map(|engine| {
        let version = headers.get(engine.version_header?)?.to_str().ok()?;
        Some(NamedInHeaders { name: engine.name, version: version.to_owned() })
    })
}

pub(crate) fn names() -> Vec<&'static str> {
    ENGINES.iter().map(|engine| engine.name).collect()
}

pub(crate) fn named(name: &str) -> Option<&'static Engine> {
    ENGINES.into_iter().find(|engine| engine.name == name)
}

/// An archive from a later release may name an engine that this one does not know.
pub(crate) fn of(server: &ServerInfo) -> &'static Engine {
    named(&server.engine).unwrap_or(&GENERIC)
}

pub(crate) fn metric_names() -> impl Iterator<Item = &'static (&'static str, Signal)> {
    ENGINES.into_iter().flat_map(|engine| engine.metric_names)
}

pub(crate) fn reply_drafts() -> impl Iterator<Item = DraftKeys> {
    ENGINES.into_iter().filter_map(|engine| engine.reply_drafts)
}

/// Whether a request's field only asks some engine to report more.
pub(crate) fn is_reporting_field(name: &str) -> bool {
    ENGINES
        .into_iter()
        .any(|engine| [engine.asks_for_drafts, engine.asks_for_token_ids].contains(&Some(name)))
}

pub(crate) fn recognise(fingerprint: &Fingerprint) -> &'static Engine {
    ENGINES.into_iter().find(|engine| (engine.recognises)(fingerprint)).unwrap_or(&GENERIC)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn engines_are_told_apart() {
        let name = |owned_by: &str, server_header: &str, front_page: &str| {
            recognise(&Fingerprint {
                owned_by: owned_by.into(),
                server_header: server_header.into(),
                front_page: front_page.into(),
                model: "llama".into(),
                ..Fingerprint::default()
            })
            .name
        };
        assert_eq!(name("vllm", "uvicorn", ""), "vllm");
        assert_eq!(name("tensorrt_llm", "uvicorn", ""), "trtllm");
        assert_eq!(name("me", "llama.cpp", ""), "llama-server");
        assert_eq!(name("sglang", "uvicorn", ""), "sglang");
        assert_eq!(name("openai", "", "Ollama is running"), "ollama");
        assert_eq!(name("openai", "uvicorn", ""), "generic");
        assert_eq!(
            recognise(&Fingerprint { host: "api.openai.com".into(), ..Fingerprint::default() }).name,
            "openai"
        );
        assert_eq!(name("acme", "nginx", "<html>"), "generic");
        assert_eq!(name("vllm-frontend-rs", "", ""), "vllm");
        assert_eq!(name("nvidia", "", ""), "dynamo");
        assert_eq!(name("nvidia", "", "Ollama is running"), "ollama");
        assert_eq!(name("vllm", "", "<title>LiteLLM API - Swagger UI</title>"), "litellm");
    }

    #[test]
    fn a_uvicorn_server_with_only_a_version_is_not_trtllm() {
        let unlisted_pages = [serde_json::json!({"version": "3.1"}), Value::Null, Value::Null];
        let server =
            Fingerprint { server_header: "uvicorn".into(), unlisted_pages, ..Fingerprint::default() };
        assert_eq!(recognise(&server).name, "generic");
    }

    #[test]
    fn a_catalogue_with_nvidias_models_is_not_dynamo() {
        let catalogue =
            Fingerprint { owned_by: "nvidia".into(), has_several_owners: true, ..Fingerprint::default() };
        assert_eq!(recognise(&catalogue).name, "generic");
    }

    #[test]
    fn only_llama_server_is_known_to_report_every_harmony_error() {
        let those = |test: fn(&Engine) -> bool| -> Vec<&str> {
            ENGINES.into_iter().filter(|engine| test(engine)).map(|engine| engine.name).collect()
        };
        assert_eq!(those(|engine| !engine.hides_harmony_errors), ["llama-server"]);
        assert_eq!(those(Engine::hid_harmony_errors_before_version_3), ["trtllm"]);
    }
}
