//! Decides which fields each request carries, so that an engine gets only what it accepts.

use serde_json::{Map, Value, json};

use super::RequestOptions;
use crate::base::notes::Notes;
use crate::engine::{Engine, Support};
use crate::model::plan::{Cache, Plan};
use crate::model::record::ServerInfo;
use crate::protocol::{CacheBust, Protocol, RequestShape};

pub(super) fn settle(
    plan: &Plan,
    options: &RequestOptions,
    engine: &Engine,
    server: &ServerInfo,
    notes: &mut dyn Notes,
) -> RequestShape {
    let chat = plan.protocol == Protocol::Chat;
    let mut fields = Map::new();
    let mut set = |name: &str, value: Value| fields.insert(name.to_owned(), value);
    set("model", json!(server.model));
    set("stream", json!(true));
    set("stream_options", json!({"include_usage": true}));
    set("temperature", json!(options.temperature.unwrap_or(0.0)));

    // On chat, generating past the end of the turn breaks gpt-oss's parser, so it is never the default.
    let exact_output = options.ignore_eos.unwrap_or(plan.is_synthetic() && !chat);
    match engine.ignore_eos {
        Support::Yes if exact_output => drop(set("ignore_eos", json!(true))),
        Support::Unknown if options.ignore_eos == Some(true) => drop(set("ignore_eos", json!(true))),
        Support::No if exact_output => {
            notes.note(&format!("{} cannot force a reply's length, so replies may end early.", engine.name));
        }
        _ => {}
    }

    // Engines' defaults differ for gpt-oss, and the effort decides how long it thinks.
    let usual_effort = (chat && server.serves_gpt_oss()).then_some("medium");
    if let Some(effort) = options.reasoning_effort.as_deref().or(usual_effort) {
        if !chat {
            notes.note("--reasoning-effort is not sent: the completions endpoint has no such field.");
        } else {
            set("reasoning_effort", json!(effort));
            if engine.effort_in_template {
                set("chat_template_kwargs", json!({"reasoning_effort": effort}));
            }
        }
    }

    if let Some(field) = engine.asks_for_drafts {
        set(field, json!(true));
    }
    // A switch would also keep out the hits that the workload is meant to have.
    let switch = (engine.cache_switch)(server).filter(|_| !plan.shares_prefixes());
    let cache_bust = (plan.cache == Cache::Cold).then(|| switch.unwrap_or(CacheBust::Marker));
    if cache_bust == Some(CacheBust::CachePrompt) {
        set("cache_prompt", json!(false));
    }
    merge(&mut fields, &options.extra_body);
    RequestShape {
        exact_output: fields.get("ignore_eos").and_then(Value::as_bool).unwrap_or(exact_output),
        fields,
        limit_field: if chat { engine.chat_limit_field } else { "max_tokens" }.to_owned(),
        token_ids: plan.is_synthetic() && !chat && engine.takes_token_ids,
        cache_bust,
    }
}

/// Objects merge key by key, and `null` removes, as in a JSON merge patch.
fn merge(fields: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (name, value) in extra {
        match (fields.get_mut(name), value) {
            (_, Value::Null) => drop(fields.shift_remove(name)),
            (Some(Value::Object(inner)), Value::Object(more)) => merge(inner, more),
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
}

/// Gives up a default that the server has refused by name, and says what changed.
/// What the user asked for is never given up.
pub(super) fn adapt(shape: &mut RequestShape, refusal: &str, options: &RequestOptions) -> Option<String> {
    if shape.limit_field == "max_tokens" && refusal.contains("'max_tokens' is not supported") {
        "max_completion_tokens".clone_into(&mut shape.limit_field);
        return Some("The server refuses max_tokens; sending max_completion_tokens.".to_owned());
    }
    let switch = match shape.cache_bust {
        Some(CacheBust::CacheSalt) => Some("cache_salt"),
        Some(CacheBust::CachePrompt) => Some("cache_prompt"),
        _ => None,
    };
    if let Some(switch) = switch.filter(|switch| refusal.contains(switch)) {
        shape.fields.shift_remove(switch);
        shape.cache_bust = Some(CacheBust::Marker);
        return Some(format!(
            "The server refuses {switch}; a marker before each prompt keeps the cache cold."
        ));
    }
    let in_extra_body = |name: &str| options.extra_body.contains_key(name);
    let defaults = [
        ("stream_options", false),
        ("return_spec_tokens_details", false),
        ("ignore_eos", options.ignore_eos == Some(true)),
        ("reasoning_effort", options.reasoning_effort.is_some()),
        ("temperature", options.temperature.is_some()),
    ];
    // Some validators quote the whole request, and a name after a quote and before a colon is part of that.
    let is_blamed = |name: &str| {
        refusal
            .match_indices(name)
            .any(|(at, _)| !["':", "\":"].iter().any(|key| refusal[at + name.len()..].starts_with(key)))
    };
    let (name, _) = defaults.into_iter().find(|&(name, asked)| {
        !asked && !in_extra_body(name) && shape.fields.contains_key(name) && is_blamed(name)
    })?;
    shape.fields.shift_remove(name);
    Some(format!("The server refuses {name}; leaving it out."))
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;
    use crate::driver::progress::Silent;

    fn job(flags: &str) -> crate::session::RunSpec {
        let arguments: Vec<OsString> =
            format!("--simulate {flags}").split_whitespace().map(Into::into).collect();
        crate::flags::resolve(crate::flags::parse(&arguments).unwrap()).unwrap()
    }

    fn shape(engine: &str, model: &str, flags: &str) -> RequestShape {
        let server =
            ServerInfo { model: model.into(), version: Some("0.32.0".into()), ..ServerInfo::default() };
        settle(
            &job(flags).plan,
            &job(flags).server.request,
            crate::engine::named(engine).unwrap(),
            &server,
            &mut Silent,
        )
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
        assert!(!chat.fields.contains_key("ignore_eos") && !chat.exact_output);
        assert_eq!(chat.fields["reasoning_effort"], "medium");
        assert_eq!(shape("vllm", "gpt-oss", "--ignore-eos").fields["ignore_eos"], true);
        let completions = shape("vllm", "gpt-oss", "--input-tokens 64");
        assert!(
            completions.fields["ignore_eos"] == true && !completions.fields.contains_key("reasoning_effort")
        );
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
        let mut usual = shape("openai", "m", "");
        assert_eq!(adapt(&mut usual, "bad top_k in {'temperature': 0.0}", &job("").server.request), None);
        assert!(
            adapt(&mut usual, refusal, &job("").server.request).is_some()
                && !usual.fields.contains_key("temperature")
        );
        let asked = "--temperature 0";
        assert_eq!(adapt(&mut shape("openai", "m", asked), refusal, &job(asked).server.request), None);
    }
}
