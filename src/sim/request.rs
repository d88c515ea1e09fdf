//! Reads a generation request as the chosen engine would: each field is refused, ignored or honoured.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::refusal::{Cause, Refusal};
use super::{Config, Engine, hash, tokenizer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Endpoint {
    Chat,
    Completions,
}

/// What is asked for, less what the engine ignores.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) endpoint: Endpoint,
    /// TensorRT-LLM has separate code for gpt-oss chat, with habits of its own.
    pub(super) trtllm_harmony: bool,
    pub(super) prompt: Vec<u32>,
    /// The result of the sum that the prompt asks for, if it does.
    pub(super) sum: Option<i64>,
    pub(super) max_tokens: Option<u32>,
    pub(super) min_tokens: u32,
    pub(super) ignore_eos: bool,
    pub(super) include_usage: bool,
    pub(super) continuous_usage: bool,
    pub(super) cache_salt: u64,
    pub(super) reuse_cache: bool,
    /// Whether the stream is to report its own speculation figures.
    pub(super) report_drafts: bool,
}

const COMMON_FIELDS: &str = "model stream stream_options max_tokens temperature top_p n stop seed user \
    frequency_penalty presence_penalty logit_bias logprobs";
const CHAT_FIELDS: &str =
    "messages max_completion_tokens reasoning_effort response_format tools tool_choice top_logprobs";
const COMPLETIONS_FIELDS: &str = "prompt best_of echo suffix";
const TRTLLM_FIELDS: &str = "ignore_eos min_tokens top_k min_p repetition_penalty stop_token_ids \
    add_special_tokens skip_special_tokens";
const TRTLLM_CHAT_FIELDS: &str = "cache_salt chat_template chat_template_kwargs add_generation_prompt";

impl Request {
    pub(super) fn read(config: &Config, endpoint: Endpoint, body: &[u8]) -> Result<Self, Refusal> {
        let engine = config.engine;
        let fields = Fields::parse(body)?;
        let options = Fields(fields.get("stream_options")?.unwrap_or_default());
        refuse_unknown_fields(engine, endpoint, &fields, &options)?;
        match fields.get::<&str>("model")? {
            Some(model) if model != config.model && engine.checks_model_name() => {
                return Err(Refusal::unknown_model(engine, model));
            }
            _ => {}
        }
        let trtllm_harmony =
            engine == Engine::Trtllm && endpoint == Endpoint::Chat && config.model.contains("gpt-oss");
        let include_usage = config.usage && options.is_true("include_usage")?;
        let salt_works = config.cache_switch && engine.honours_cache_salt() && !trtllm_harmony;
        let cache_prompt_works = config.cache_switch && engine == Engine::LlamaServer;
        let chat = (endpoint == Endpoint::Chat).then(|| fields.chat_prompt()).transpose()?;
        let request = Self {
            sum: chat
                .clone()
                .or_else(|| fields.get("prompt").ok()?)
                .as_deref()
                .and_then(super::sums::asked_in),
            endpoint,
            trtllm_harmony,
            prompt: match &chat {
                Some(text) => tokenizer::encode(text),
                None => completion_prompt(engine, &fields)?,
            },
            max_tokens: max_tokens(engine, endpoint, &fields)?,
            min_tokens: fields.get_if(engine.honours_min_tokens(), "min_tokens")?.unwrap_or(0),
            ignore_eos: engine.honours_ignore_eos() && !trtllm_harmony && fields.is_true("ignore_eos")?,
            include_usage,
            continuous_usage: include_usage
                && engine.honours_continuous_usage()
                && !trtllm_harmony
                && options.is_true("continuous_usage_stats")?,
            cache_salt: fields.get_if(salt_works, "cache_salt")?.map_or(0, hash::of_text),
            reuse_cache: fields.get_if(cache_prompt_works, "cache_prompt")?.unwrap_or(true),
            report_drafts: match engine {
                Engine::Vllm | Engine::Trtllm => config.speculation.per_request && !trtllm_harmony,
                Engine::Sglang => fields.is_true("return_spec_tokens_details")?,
                _ => engine == Engine::LlamaServer,
            },
        };
        request.check_context(config)?;
        if !fields.is_true("stream")? {
            return Err(Cause::Invalid.saying("The simulator only streams: set \"stream\" to true."));
        }
        Ok(request)
    }

    pub(super) fn prompt_tokens(&self) -> u32 {
        self.prompt.len() as u32
    }

    fn check_context(&self, config: &Config) -> Result<(), Refusal> {
        let reserved = self.max_tokens.filter(|_| config.engine.reserves_context_for_reply());
        if self.prompt_tokens().saturating_add(reserved.unwrap_or(1)) <= config.context {
            return Ok(());
        }
        let needed = self.prompt_tokens().saturating_add(reserved.unwrap_or(0));
        Err(Refusal::overflow(config.engine, needed, config.context))
    }
}

fn refuse_unknown_fields(
    engine: Engine,
    endpoint: Endpoint,
    fields: &Fields,
    options: &Fields,
) -> Result<(), Refusal> {
    let (known, other_option): (&[&str], _) = match (engine, endpoint) {
        (Engine::Trtllm, Endpoint::Chat) => {
            (&[COMMON_FIELDS, CHAT_FIELDS, TRTLLM_FIELDS, TRTLLM_CHAT_FIELDS], "continuous_usage_stats")
        }
        (Engine::Trtllm, _) => {
            (&[COMMON_FIELDS, COMPLETIONS_FIELDS, TRTLLM_FIELDS], "continuous_usage_stats")
        }
        (Engine::Openai, Endpoint::Chat) => (&[COMMON_FIELDS, CHAT_FIELDS], "include_obfuscation"),
        (Engine::Openai, _) => (&[COMMON_FIELDS, COMPLETIONS_FIELDS], "include_obfuscation"),
        _ => return Ok(()),
    };
    let unknown = fields.first_not_in(known).or(options.first_not_in(&["include_usage", other_option]));
    let Some(name) = unknown else { return Ok(()) };
    Err(Cause::Schema.saying(match engine {
        Engine::Openai => format!("Unrecognized request argument supplied: {name}"),
        _ => format!(
            "[{{'type': 'extra_forbidden', 'loc': ('body', '{name}'), 'msg': 'Extra inputs are not permitted'}}]"
        ),
    }))
}

fn max_tokens(engine: Engine, endpoint: Endpoint, fields: &Fields) -> Result<Option<u32>, Refusal> {
    let is_chat = endpoint == Endpoint::Chat;
    let older = fields.get("max_tokens")?;
    let newer = fields.get_if(is_chat && engine != Engine::Ollama, "max_completion_tokens")?;
    match (engine, older, newer) {
        (Engine::Trtllm, Some(_), Some(_)) => {
            Err(Cause::Schema.saying("max_tokens and max_completion_tokens cannot both be set"))
        }
        (Engine::Openai, Some(_), _) if is_chat => Err(Cause::Invalid.saying(
            "Unsupported parameter: 'max_tokens' is not supported with this model. \
             Use 'max_completion_tokens' instead.",
        )),
        _ if newer.or(older) == Some(0) => {
            Err(Cause::Invalid.saying("max_tokens must be at least 1, got 0."))
        }
        _ => Ok(newer.or(older)),
    }
}

fn completion_prompt(engine: Engine, fields: &Fields) -> Result<Vec<u32>, Refusal> {
    let prompt = match fields.0.get("prompt") {
        Some(Value::Array(_)) if engine.takes_token_ids() => fields.require("prompt")?,
        _ => tokenizer::encode(fields.require("prompt")?),
    };
    if prompt.is_empty() {
        return Err(Cause::Invalid.saying("The prompt cannot be empty."));
    }
    Ok(prompt)
}

/// A JSON object whose fields are checked as they are asked for. A `null` counts as absent.
pub(super) struct Fields(Map<String, Value>);

#[derive(Deserialize)]
struct Message<'a> {
    role: &'a str,
    #[serde(default)]
    content: Value,
}

impl Fields {
    pub(super) fn parse(body: &[u8]) -> Result<Self, Refusal> {
        serde_json::from_slice(body)
            .map(Self)
            .map_err(|error| Cause::Schema.saying(format!("The body is not a JSON object: {error}")))
    }

    pub(super) fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<Option<T>, Refusal> {
        let value = self.0.get(name).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|error| Cause::Schema.saying(format!("Field '{name}': {error}")))
    }

    pub(super) fn require<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<T, Refusal> {
        self.get(name)?.ok_or_else(|| Cause::Schema.saying(format!("Field required: '{name}'")))
    }

    fn get_if<'a, T: Deserialize<'a>>(&'a self, honoured: bool, name: &str) -> Result<Option<T>, Refusal> {
        if honoured { self.get(name) } else { Ok(None) }
    }

    fn is_true(&self, name: &str) -> Result<bool, Refusal> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    fn first_not_in(&self, lists: &[&str]) -> Option<&String> {
        self.0.keys().find(|name| !lists.iter().flat_map(|list| list.split(' ')).any(|known| known == *name))
    }

    /// `messages`, put through the chat template.
    pub(super) fn chat_prompt(&self) -> Result<String, Refusal> {
        let messages: Vec<Message> = self.require("messages")?;
        if messages.is_empty() {
            return Err(Cause::Invalid.saying("'messages' cannot be empty."));
        }
        let turns: Vec<_> =
            messages.into_iter().map(|message| (message.role, text_of(message.content))).collect();
        Ok(tokenizer::chat_prompt(&turns))
    }
}

fn text_of(content: Value) -> String {
    match content {
        Value::String(text) => text,
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_chat(engine: Engine, mut body: Value) -> Result<Request, Refusal> {
        body["messages"] = json!([{"role": "user", "content": [{"type": "text", "text": "Two words"}]}]);
        body["stream"] = json!(true);
        let config = Config { engine, context: 100, ..Config::default() };
        Request::read(&config, Endpoint::Chat, body.to_string().as_bytes())
    }

    #[test]
    fn strict_engines_refuse_what_the_others_let_pass() {
        for (engine, body) in [
            (Engine::Trtllm, json!({"cache_prompt": false})),
            (Engine::Trtllm, json!({"stream_options": {"include_obfuscation": false}})),
            (Engine::Trtllm, json!({"max_tokens": 1, "max_completion_tokens": 1})),
            (Engine::Openai, json!({"ignore_eos": true})),
            (Engine::Openai, json!({"stream_options": {"continuous_usage_stats": true}})),
            (Engine::Openai, json!({"max_tokens": 1})),
            (Engine::Sglang, json!({"max_tokens": 85})),
        ] {
            assert!(read_chat(engine, body.clone()).is_err(), "{engine:?} {body}");
            assert!(read_chat(Engine::Vllm, body).is_ok());
        }
    }

    #[test]
    fn ollama_ignores_the_fields_that_vllm_honours() {
        let body =
            json!({"max_completion_tokens": 5, "ignore_eos": true, "min_tokens": 2, "cache_salt": "a"});
        let read = |engine| {
            let request = read_chat(engine, body.clone()).unwrap();
            assert_eq!(request.prompt_tokens(), 16);
            (request.max_tokens, request.ignore_eos, request.min_tokens, request.cache_salt != 0)
        };
        assert_eq!(read(Engine::Vllm), (Some(5), true, 2, true));
        assert_eq!(read(Engine::Ollama), (None, false, 0, false));
    }

    #[test]
    fn values_of_the_wrong_type_or_size_are_refused() {
        for body in [json!({"max_tokens": "9"}), json!({"max_tokens": 0}), json!({"ignore_eos": 1})] {
            assert!(read_chat(Engine::Vllm, body.clone()).is_err(), "{body}");
        }
    }
}
