//! Decides which fields each request carries, so that an engine gets only what it accepts.

use serde_json::{Map, Value, json};

use super::RequestOptions;
use crate::base::notes::Notes;
use crate::engine::{Engine, Support};
use crate::model::plan::{Cache, Plan};
use crate::model::record::ServerInfo;
use crate::protocol::{CacheBust, RequestShape};

pub(super) fn choose(
    plan: &Plan,
    options: &RequestOptions,
    engine: &Engine,
    server: &ServerInfo,
    notes: &mut dyn Notes,
) -> RequestShape {
    let protocol = plan.protocol.capabilities();
    let mut fields = plan.protocol.common_fields(&server.model, options.temperature.unwrap_or(0.0));

    // Generating past the end of the turn breaks gpt-oss's parser, so it is no default where a parser runs.
    let exact_output = options.ignore_eos.unwrap_or(plan.is_synthetic() && !protocol.parses_replies);
    let sends_ignore_eos = match engine.ignore_eos {
        Support::Yes => exact_output,
        Support::Unknown => options.ignore_eos == Some(true),
        Support::No => false,
    };
    if sends_ignore_eos {
        fields.insert("ignore_eos".to_owned(), json!(true));
    } else if exact_output && engine.ignore_eos == Support::No {
        notes.note(&format!("{} cannot force a reply's length, so replies may end early.", engine.name));
    }

    if let Some(field) = protocol.reasoning_effort_field {
        // Engines' defaults differ for gpt-oss, and the effort decides how long it thinks.
        let default = server.serves_gpt_oss().then_some("medium");
        if let Some(effort) = options.reasoning_effort.as_deref().or(default) {
            fields.insert(field.to_owned(), json!(effort));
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

    if let Some(field) = engine.asks_for_drafts {
        fields.insert(field.to_owned(), json!(true));
    }
    if let Some(field) = engine.asks_for_token_ids
        && protocol.parses_replies
        && server.serves_gpt_oss()
        && !options.no_token_ids
    {
        fields.insert(field.to_owned(), json!(true));
    }
    let cache_bust = cache_bust(plan, engine, server);
    if cache_bust == Some(CacheBust::CachePrompt) {
        fields.insert("cache_prompt".to_owned(), json!(false));
    }
    merge(&mut fields, &options.extra_body);
    RequestShape {
        exact_output: fields.get("ignore_eos").and_then(Value::as_bool).unwrap_or(exact_output),
        fields,
        limit_field: protocol.limit_field.unwrap_or(engine.chat_limit_field).to_owned(),
        token_ids: plan.is_synthetic() && protocol.takes_token_ids && engine.takes_token_ids,
        cache_bust,
    }
}

fn cache_bust(plan: &Plan, engine: &Engine, server: &ServerInfo) -> Option<CacheBust> {
    match plan.cache {
        Cache::Keep => None,
        // The engine's own way would also keep out the hits that the workload is meant to have.
        Cache::Cold if plan.shares_prefixes() => Some(CacheBust::Marker),
        Cache::Cold => Some((engine.cache_bust)(server).unwrap_or(CacheBust::Marker)),
    }
}

/// Objects merge key by key, and `null` removes, as in a JSON merge patch (RFC 7396).
fn merge(fields: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (name, value) in extra {
        match (fields.get_mut(name), value) {
            (_, Value::Null) => {
                fields.shift_remove(name);
            }
            (Some(Value::Object(inner)), Value::Object(more)) => merge(inner, more),
            _ => {
                fields.insert(name.clone(), value.clone());
            }
        }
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
    shape.fields.shift_remove(name);
    Some(format!("The server refuses {name}; leaving it out."))
}

/// The fields that are sent by default, and that the user did not ask for.
fn optional_fields(engine: &Engine, options: &RequestOptions) -> Vec<&'static str> {
    let mut names = vec!["stream_options"];
    names.extend(engine.asks_for_drafts);
    names.extend(engine.asks_for_token_ids);
    if options.ignore_eos != Some(true) {
        names.push("ignore_eos");
    }
    if options.reasoning_effort.is_none() {
        names.push("reasoning_effort");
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
    use crate::engine;
    use crate::testing::spec;

    fn shape(engine: &str, model: &str, flags: &str) -> RequestShape {
        let server =
            ServerInfo { model: model.into(), version: Some("0.32.0".into()), ..ServerInfo::default() };
        let spec = spec(flags);
        choose(&spec.plan, &spec.server.request, engine::named(engine).unwrap(), &server, &mut Silent)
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
