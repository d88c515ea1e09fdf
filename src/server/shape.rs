//! Decides which fields each request carries, so that an engine gets only what it accepts.

use serde_json::{Map, Value, json};

use super::ServerOptions;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::engine::{self, Engine, Support};
use crate::model::plan::{Cache, Plan};
use crate::model::record::ServerInfo;
use crate::protocol::{
    CacheBust, OwnField, OwnFields, Protocol, RequestShape, Requirements, ToolChoice, merge_fields,
};

/// What the user asked every request to carry. Each is absent or empty for the default.
#[derive(Clone, Default)]
pub(crate) struct RequestOptions {
    pub temperature: Option<f64>,
    pub ignore_eos: Option<bool>,
    pub reasoning_effort: Option<String>,
    pub no_token_ids: bool,
    /// From `--tools`, `--tool-choice` and `--json-schema`. A choice among the rows' own tools is not here.
    pub structure: OwnFields,
    pub extra_body: Map<String, Value>,
}

pub(super) fn choose(
    plan: &Plan,
    options: &ServerOptions,
    engine: &Engine,
    server: &ServerInfo,
    notes: &mut dyn Notes,
) -> RequestShape {
    let ServerOptions { request, may_change_endpoint, .. } = options;
    let protocol = plan.protocol.capabilities();
    let mut fields = plan.protocol.common_fields(&server.model, request.temperature.unwrap_or(0.0));
    if plan.is_pooling() {
        merge_fields(&mut fields, &request.extra_body);
        let cache_bust = cache_bust(plan, engine, server).filter(|_| engine.may_cache_pooling);
        return RequestShape { fields, cache_bust, ..RequestShape::default() };
    }

    // Generating past the end of the turn breaks gpt-oss's parser, so it is no default where a parser runs.
    let forces_by_default = plan.is_synthetic() && !protocol.parses_replies;
    let takes_ignore_eos = engine.takes_ignore_eos(plan.protocol);
    let sends_ignore_eos = match takes_ignore_eos {
        Support::Yes => request.ignore_eos.unwrap_or(forces_by_default),
        Support::Unknown => request.ignore_eos == Some(true),
        Support::No => false,
    };
    if sends_ignore_eos {
        fields.insert("ignore_eos".to_owned(), json!(true));
    }
    fields.extend(plan.protocol.translated(&request.structure));
    add_reasoning_effort(&mut fields, plan.protocol, request, engine, server, notes);
    if let Some(field) = engine.asks_for_drafts
        && protocol.carries_engine_reports
    {
        fields.insert(field.to_owned(), json!(true));
    }
    if let Some(field) = engine.asks_for_token_ids
        && protocol.parses_replies
        && protocol.carries_engine_reports
        && (server.serves_gpt_oss() || plan.has_harmony_target())
        && !request.no_token_ids
    {
        fields.insert(field.to_owned(), json!(true));
    }
    let cache_bust = cache_bust(plan, engine, server);
    if cache_bust == Some(CacheBust::CachePrompt) {
        fields.insert("cache_prompt".to_owned(), json!(false));
    }
    merge_fields(&mut fields, &request.extra_body);

    // Whoever asks for synthetic prompts and names no endpoint expects exact replies, on whichever endpoint.
    let wants_by_default = forces_by_default || (plan.is_synthetic() && *may_change_endpoint);
    let wants_exact_output = match request.extra_body.get("ignore_eos") {
        Some(value) => *value == true,
        None => request.ignore_eos.unwrap_or(wants_by_default),
    };
    let exact_output = fields.get("ignore_eos") == Some(&json!(true)) && takes_ignore_eos != Support::No;
    if wants_exact_output && takes_ignore_eos == Support::No {
        let can_on_chat = engine.takes_ignore_eos(Protocol::Chat) != Support::No;
        let place = if can_on_chat { format!(" on {}", protocol.title) } else { String::new() };
        notes.note(&format!(
            "{} cannot force a reply's length{place}, so replies may end early.",
            engine.name
        ));
    }
    RequestShape {
        fields,
        limit_field: protocol.limit_field.unwrap_or(engine.chat_limit_field).to_owned(),
        exact_output,
        exact_output_unmet: wants_exact_output && !exact_output,
        token_ids: plan.is_synthetic() && protocol.takes_token_ids && engine.takes_token_ids,
        cache_bust,
    }
}

fn add_reasoning_effort(
    fields: &mut Map<String, Value>,
    protocol: Protocol,
    options: &RequestOptions,
    engine: &Engine,
    server: &ServerInfo,
    notes: &mut dyn Notes,
) {
    let protocol = protocol.capabilities();
    if !protocol.reasoning_effort_path.is_empty() {
        // Engines' defaults differ for gpt-oss, and the effort decides how long it thinks.
        let default = server.serves_gpt_oss().then_some("medium");
        if let Some(effort) = options.reasoning_effort.as_deref().or(default) {
            let nested =
                protocol.reasoning_effort_path.iter().rfold(json!(effort), |inner, key| json!({*key: inner}));
            merge_fields(fields, nested.as_object().expect("the path is not empty"));
            if engine.effort_in_template {
                fields.insert("chat_template_kwargs".to_owned(), json!({"reasoning_effort": effort}));
            }
        }
    } else if options.reasoning_effort.is_some() {
        notes.note(&format!(
            "--reasoning-effort is not sent: the {} endpoint has no such field.",
            protocol.name
        ));
    }
}

/// Refuses a request that is known to end the server's process.
pub(super) fn check_safe(
    shape: &RequestShape,
    own: &OwnFields,
    engine: &Engine,
    options: &RequestOptions,
) -> Result<()> {
    if !engine.aborts_on_endless_schema || !shape.sends_ignore_eos() {
        return Ok(());
    }
    let mut shape = shape.clone();
    for (field, json) in own.iter() {
        shape.fields.insert(field.name().to_owned(), serde_json::from_str(json).unwrap_or_default());
    }
    let Some(field) = grammar_field(&shape) else { return Ok(()) };
    let fix = if options.extra_body.contains_key("ignore_eos") {
        "Take ignore_eos out of --extra-body"
    } else if options.ignore_eos == Some(true) {
        "Pass --no-ignore-eos in place of --ignore-eos"
    } else {
        "Synthetic prompts have ignore_eos by default: pass --no-ignore-eos"
    };
    Err(Error::Input(format!(
        "`{field}` with ignore_eos can crash {}, since no token is allowed once the grammar is complete. {fix}",
        engine.name
    )))
}

/// The field that makes the server constrain a reply with a grammar. Tools do so as soon as a call begins.
fn grammar_field(shape: &RequestShape) -> Option<&'static str> {
    let field = |name: &str| shape.fields.get(name).unwrap_or(&Value::Null);
    let has_tools = field("tools").as_array().is_some_and(|tools| !tools.is_empty());
    let candidates = [
        ("grammar", field("grammar").as_str().is_some_and(|grammar| !grammar.is_empty())),
        ("json_schema", !field("json_schema").is_null()),
        ("response_format", shape.asks_for_json() || field("response_format")["type"] == "structural_tag"),
        ("tools", has_tools && Requirements::of(&shape.fields).choice != ToolChoice::None),
    ];
    candidates.into_iter().find(|(_, constrains)| *constrains).map(|(name, _)| name)
}

/// Whether it holds anything that an unrecognised server would not be sent.
pub(super) fn has_engine_fields(shape: &RequestShape, options: &RequestOptions) -> bool {
    let has_default_ignore_eos = shape.sends_ignore_eos() && options.ignore_eos.is_none();
    has_default_ignore_eos
        || shape.cache_bust.and_then(CacheBust::field).is_some()
        || shape.fields.keys().any(|name| engine::is_reporting_field(name) || name == "chat_template_kwargs")
}

fn cache_bust(plan: &Plan, engine: &Engine, server: &ServerInfo) -> Option<CacheBust> {
    match plan.cache {
        Cache::Keep => None,
        // The engine's own way would also keep out the hits that the workload is meant to have.
        Cache::Cold if plan.shares_prefixes() => Some(CacheBust::Marker),
        Cache::Cold => Some((engine.cache_bust)(server, plan.protocol).unwrap_or(CacheBust::Marker)),
    }
}

/// Gives up a default that the server has refused by name, and says what changed.
/// What the user asked for is never given up.
pub(super) fn adapt(
    shape: &mut RequestShape,
    refusal: &str,
    engine: &Engine,
    options: &RequestOptions,
) -> Option<String> {
    if shape.limit_field == "max_tokens" && refusal.contains("'max_tokens' is not supported") {
        "max_completion_tokens".clone_into(&mut shape.limit_field);
        return Some("The server refuses max_tokens; sending max_completion_tokens.".to_owned());
    }
    if let Some(field) = shape.cache_bust.and_then(CacheBust::field)
        && refusal.contains(field)
    {
        shape.fields.shift_remove(field);
        shape.cache_bust = Some(CacheBust::Marker);
        return Some(format!(
            "The server refuses {field}; a marker before each prompt keeps the cache cold."
        ));
    }
    let mut optional = optional_fields(engine, options).into_iter();
    let name = optional.find(|name| shape.fields.contains_key(*name) && blames(refusal, name))?;
    Some(drop_field(shape, name, engine))
}

/// Gives up the defaults that only ask the engine to report more, and says what changed.
pub(super) fn drop_reporting_fields(
    shape: &mut RequestShape,
    engine: &Engine,
    options: &RequestOptions,
) -> Vec<String> {
    let mut names = optional_fields(engine, options);
    names.retain(|name| engine::is_reporting_field(name) && shape.fields.contains_key(*name));
    names.into_iter().map(|name| drop_field(shape, name, engine)).collect()
}

fn drop_field(shape: &mut RequestShape, name: &str, engine: &Engine) -> String {
    shape.fields.shift_remove(name);
    let mut cost = "";
    if shape.exact_output && !shape.sends_ignore_eos() {
        shape.exact_output = false;
        shape.exact_output_unmet = true;
        cost = " Replies may end early.";
    }
    if engine.asks_for_token_ids == Some(name) {
        cost = " Harmony errors that it does not report cannot be found in its replies.";
    }
    format!("The server refuses {name}; leaving it out.{cost}")
}

/// The fields that are sent by default, and that the user did not ask for.
fn optional_fields(engine: &Engine, options: &RequestOptions) -> Vec<&'static str> {
    let mut names = vec!["stream_options", "store", "encoding_format"];
    names.extend(engine.asks_for_drafts);
    names.extend(engine.asks_for_token_ids);
    if options.ignore_eos != Some(true) {
        names.push("ignore_eos");
    }
    if options.reasoning_effort.is_none() {
        names.extend(["reasoning_effort", "reasoning"]);
        // On Messages the same field holds the schema.
        if !options.structure.has(OwnField::ResponseFormat) {
            names.push("output_config");
        }
    }
    if options.temperature.is_none() {
        names.push("temperature");
    }
    names.retain(|name| !options.extra_body.contains_key(*name));
    names
}

/// Some validators quote the whole request, so a name that stands as a key, as in `'name':`, is not blamed.
fn blames(refusal: &str, name: &str) -> bool {
    refusal.match_indices(name).any(|(at, _)| {
        let after = &refusal[at + name.len()..];
        !after.starts_with("':") && !after.starts_with("\":")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::progress::Silent;
    use crate::testing::spec;

    fn shape(engine: &str, model: &str, flags: &str) -> RequestShape {
        let server =
            ServerInfo { model: model.into(), version: Some("0.32.0".into()), ..ServerInfo::default() };
        let spec = spec(flags);
        choose(&spec.plan, &spec.server, engine::named(engine).unwrap(), &server, &mut Silent)
    }

    #[test]
    fn an_unknown_server_gets_the_common_request() {
        let shape = shape("generic", "m", "--input-tokens 64");
        let common = json!({"model": "m", "stream": true, "stream_options": {"include_usage": true}, "temperature": 0.0});
        assert_eq!(Value::Object(shape.fields), common);
        assert_eq!((shape.limit_field.as_str(), shape.token_ids), ("max_tokens", false));
        assert_eq!(shape.cache_bust, Some(CacheBust::Marker));
    }

    #[test]
    fn gpt_oss_chat_ends_its_turn_unless_asked() {
        let chat = shape("vllm", "openai/gpt-oss-20b", "--input-tokens 64 --endpoint chat");
        assert!(!chat.fields.contains_key("ignore_eos"));
        assert!(!chat.exact_output);
        assert_eq!(chat.fields["reasoning_effort"], "medium");
        assert_eq!(shape("vllm", "gpt-oss", "--ignore-eos").fields["ignore_eos"], true);
        let completions = shape("vllm", "gpt-oss", "--input-tokens 64");
        assert_eq!(completions.fields["ignore_eos"], true);
        assert!(!completions.fields.contains_key("reasoning_effort"));
    }

    #[test]
    fn extra_body_merges_and_removes() {
        let extra = r#"--extra-body {"temperature":null,"chat_template_kwargs":{"a":1}}"#;
        let fields = shape("llama-server", "gpt-oss", extra).fields;
        assert!(!fields.contains_key("temperature"));
        assert_eq!(fields["chat_template_kwargs"], json!({"reasoning_effort": "medium", "a": 1}));
    }

    #[test]
    fn a_length_is_exact_only_if_the_server_is_asked_and_can_be() {
        for (engine, flags, exact, unmet) in [
            ("vllm", "--input-tokens 64", true, false),
            ("vllm", "--input-tokens 64 --no-ignore-eos", false, false),
            ("vllm", r#"--input-tokens 64 --extra-body {"ignore_eos":null}"#, false, false),
            ("vllm", r#"--extra-body {"ignore_eos":true}"#, true, false),
            ("generic", "--input-tokens 64", false, true),
            ("generic", "--input-tokens 64 --ignore-eos", true, false),
            ("generic", "", false, false),
            ("ollama", "--ignore-eos", false, true),
            ("ollama", r#"--extra-body {"ignore_eos":true}"#, false, true),
        ] {
            let shape = shape(engine, "m", flags);
            assert_eq!((shape.exact_output, shape.exact_output_unmet), (exact, unmet), "{engine} {flags}");
        }
    }

    #[test]
    fn a_refused_ignore_eos_leaves_no_exact_length() {
        let mut shape = shape("vllm", "m", "--input-tokens 64");
        adapt(&mut shape, "unknown field ignore_eos", &engine::GENERIC, &RequestOptions::default()).unwrap();
        assert_eq!((shape.exact_output, shape.exact_output_unmet), (false, true));
    }

    #[test]
    fn token_ids_are_asked_for_on_gpt_oss_chat_unless_the_user_says_otherwise() {
        for (model, flags, sent) in [
            ("gpt-oss", "", Some(true)),
            ("gpt-oss", "--no-token-ids", None),
            ("gpt-oss", "--input-tokens 64", None),
            ("m", "", None),
            ("m", "--slo harmony<=0", Some(true)),
            ("gpt-oss", r#"--extra-body {"return_token_ids":null}"#, None),
            ("gpt-oss", r#"--extra-body {"return_token_ids":false}"#, Some(false)),
            ("gpt-oss", r#"--no-token-ids --extra-body {"return_token_ids":true}"#, Some(true)),
        ] {
            let fields = shape("vllm", model, flags).fields;
            assert_eq!(fields.get("return_token_ids").and_then(Value::as_bool), sent, "{model} {flags}");
        }
    }

    #[test]
    fn a_grammar_without_an_end_is_refused_where_it_crashes_the_server() {
        let is_refused = |engine: &str, flags: &str, body: &str| {
            let flags = format!("{flags} --extra-body {body}");
            let options = spec(&flags).server.request;
            check_safe(&shape(engine, "m", &flags), OwnFields::NONE, engine::named(engine).unwrap(), &options)
                .is_err()
        };
        for body in [
            r#"{"grammar":"root::=\"a\""}"#,
            r#"{"json_schema":{}}"#,
            r#"{"response_format":{"type":"json_object"}}"#,
            r#"{"response_format":{"type":"json_schema","json_schema":{}}}"#,
            r#"{"tools":[{}],"tool_choice":"required"}"#,
            r#"{"tools":[{}]}"#,
        ] {
            assert!(is_refused("llama-server", "--ignore-eos", body), "{body}");
            assert!(is_refused("llama-server", "--input-tokens 64", body), "{body}");
            assert!(!is_refused("llama-server", "", body), "{body}");
            assert!(!is_refused("vllm", "--ignore-eos", body), "{body}");
        }
        assert!(is_refused("llama-server", "", r#"{"json_schema":{},"ignore_eos":true}"#));
        for body in [
            r#"{"grammar":""}"#,
            r#"{"response_format":{"type":"text"}}"#,
            r#"{"tools":[]}"#,
            r#"{"tools":[{}],"tool_choice":"none"}"#,
            r#"{"json_schema":{},"ignore_eos":false}"#,
        ] {
            assert!(!is_refused("llama-server", "--ignore-eos", body), "{body}");
        }
    }

    #[test]
    fn only_a_blamed_default_is_given_up() {
        let refusal = "Unsupported value: 'temperature' does not support 0 with this model.";
        let adapted = |flags: &str, refusal: &str| {
            let mut shape = shape("openai", "m", flags);
            let change = adapt(&mut shape, refusal, &engine::GENERIC, &spec(flags).server.request);
            (change.is_some(), shape.fields.contains_key("temperature"))
        };
        assert_eq!(adapted("", "bad top_k in {'temperature': 0.0}"), (false, true));
        assert_eq!(adapted("", refusal), (true, false));
        assert_eq!(adapted("--temperature 0", refusal), (false, true));
    }
}
