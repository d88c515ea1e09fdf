//! Parses a generation request as the chosen engine would: each field is refused, ignored or honoured.

mod endpoint;
mod reasoning;
mod unknown_fields;

use serde_json::{Map, Value};

use super::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use super::api_error::{ApiError, ApiErrorKind};
use super::cache::PromptBlocks;
use super::conversation::{Conversation, JsonFormat, OutputRules, PromptImages, ToolChoice};
use super::json::JsonFields;
use super::{Config, arithmetic, hash, schema, tokenizer};

use GenerationEndpoint::{Chat, Completions, Messages, Responses};
pub(super) use endpoint::GenerationEndpoint;
pub(super) use reasoning::ReasoningEffort;
use unknown_fields::check_unknown_fields;

/// What the client asked for. A field that the engine ignores has its default value.
#[derive(Debug)]
pub(super) struct GenerationRequest {
    pub(super) endpoint: GenerationEndpoint,
    /// Whether the prompt is in the chat template, so that the model answers it as chat, with its reasoning.
    pub(super) is_templated: bool,
    /// Whether the reply is in gpt-oss's Harmony format.
    pub(super) is_harmony: bool,
    pub(super) has_reasoning_parser: bool,
    /// Whether TensorRT-LLM's separate code for gpt-oss chat (Harmony) serves it. That code ignores
    /// several fields, and moves no counter of finished requests.
    pub(super) trtllm_harmony: bool,
    pub(super) prompt: Vec<u32>,
    /// It decides the reply. Like `blocks`, it is computed here because long prompts are parsed on another thread.
    pub(super) prompt_hash: u64,
    pub(super) blocks: PromptBlocks,
    pub(super) images: PromptImages,
    /// The right answer, if the prompt asks an arithmetic question.
    pub(super) arithmetic_answer: Option<i64>,
    pub(super) rules: OutputRules,
    pub(super) reasoning_effort: Option<ReasoningEffort>,
    /// The fields that the events of Responses repeat.
    pub(super) echoed_fields: Map<String, Value>,
    pub(super) max_tokens: Option<u32>,
    pub(super) min_tokens: u32,
    pub(super) ignore_eos: bool,
    pub(super) include_usage: bool,
    pub(super) continuous_usage: bool,
    pub(super) return_token_ids: bool,
    /// False if llama-server's `cache_prompt` turns prefix cache hits off for this request.
    pub(super) reuse_cache: bool,
    /// Whether the stream reports the request's own speculation metrics.
    pub(super) report_drafts: bool,
}

const ECHOED_FIELDS: [&str; 9] = [
    "instructions",
    "max_output_tokens",
    "parallel_tool_calls",
    "reasoning",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_p",
];

impl GenerationRequest {
    pub(super) fn parse(
        config: &Config,
        endpoint: GenerationEndpoint,
        body: &[u8],
    ) -> Result<Self, ApiError> {
        let engine = config.engine;
        let fields = JsonFields::parse(body)?;
        let stream_options = fields.object("stream_options")?;
        check_unknown_fields(engine, endpoint, &fields, &stream_options)?;
        check_model(config, &fields)?;

        let is_templated = endpoint != Completions || engine.templates_completions();
        let is_harmony = is_templated && config.serves_harmony();
        let trtllm_harmony = is_harmony && engine == Trtllm && endpoint == Chat;
        let honours_ignore_eos = endpoint.honours_ignore_eos(engine) && !trtllm_harmony;
        let honours_continuous_usage = engine.honours_continuous_usage() && !trtllm_harmony;
        let honours_cache_salt =
            config.cache_switch && endpoint.honours_cache_salt(engine) && !trtllm_harmony;
        let honours_cache_prompt = config.cache_switch && endpoint.honours_cache_prompt(engine);

        let include_usage = config.usage && stream_options.is_true("include_usage")?;
        let mut prompt = TokenizedPrompt::parse(engine, endpoint, &fields)?;
        if engine.truncates_to_fit_context() {
            prompt.keep_last(config.context as usize);
        }
        let cache_salt = fields.get_if(honours_cache_salt, "cache_salt")?.map_or(0, hash::of_text);
        let request = Self {
            endpoint,
            is_templated,
            is_harmony,
            has_reasoning_parser: is_harmony || (is_templated && config.reasoning_tokens > 0),
            trtllm_harmony,
            prompt_hash: hash::of_tokens(config.seed, &prompt.tokens),
            blocks: PromptBlocks::new(cache_salt, &prompt.tokens),
            prompt: prompt.tokens,
            images: prompt.images,
            arithmetic_answer: prompt.arithmetic_answer,
            rules: honoured_rules(config, endpoint, prompt.rules)?,
            reasoning_effort: ReasoningEffort::parse(endpoint, &fields),
            echoed_fields: if endpoint == Responses { fields.only(&ECHOED_FIELDS) } else { Map::new() },
            max_tokens: max_tokens(engine, endpoint, &fields)?,
            min_tokens: fields.get_if(endpoint.honours_min_tokens(engine), "min_tokens")?.unwrap_or(0),
            ignore_eos: honours_ignore_eos && fields.is_true("ignore_eos")?,
            include_usage,
            continuous_usage: include_usage
                && honours_continuous_usage
                && stream_options.is_true("continuous_usage_stats")?,
            return_token_ids: engine.returns_token_ids() && fields.is_true("return_token_ids")?,
            reuse_cache: fields.get_if(honours_cache_prompt, "cache_prompt")?.unwrap_or(true),
            report_drafts: match engine {
                Vllm | Trtllm => config.speculation.per_request && !trtllm_harmony,
                Sglang => fields.is_true("return_spec_tokens_details")?,
                LlamaServer => true,
                Ollama | Openai | Generic | Tei => false,
            },
        };
        request.check_context(config)?;
        if !fields.is_true("stream")? {
            return Err(
                ApiErrorKind::Invalid.with_message("The simulator only streams: set \"stream\" to true.")
            );
        }
        Ok(request)
    }

    pub(super) fn prompt_tokens(&self) -> u32 {
        self.prompt.len() as u32
    }

    /// The most tokens that the reply may have.
    pub(super) fn token_limit(&self, config: &Config) -> u32 {
        let asked = self.max_tokens.unwrap_or(u32::MAX);
        if config.engine.truncates_to_fit_context() {
            return asked;
        }
        asked.min(config.context - self.prompt_tokens())
    }

    fn check_context(&self, config: &Config) -> Result<(), ApiError> {
        if config.engine.truncates_to_fit_context() {
            return Ok(());
        }
        let reserved = if config.engine.reserves_context_for_reply() { self.max_tokens } else { None };
        // With nothing reserved, there must still be room for one output token.
        if self.prompt_tokens().saturating_add(reserved.unwrap_or(1)) <= config.context {
            return Ok(());
        }
        let needed = self.prompt_tokens().saturating_add(reserved.unwrap_or(0));
        Err(ApiError::context_overflow(config.engine, needed, config.context))
    }
}

struct TokenizedPrompt {
    tokens: Vec<u32>,
    images: PromptImages,
    arithmetic_answer: Option<i64>,
    rules: OutputRules,
}

impl TokenizedPrompt {
    fn parse(engine: Dialect, endpoint: GenerationEndpoint, fields: &JsonFields) -> Result<Self, ApiError> {
        let prompt = match endpoint {
            Chat => Self::from_conversation(engine, Conversation::of_chat(engine, fields)?)?,
            Responses => Self::from_conversation(engine, Conversation::of_responses(engine, fields)?)?,
            Messages => Self::from_conversation(engine, Conversation::of_messages(engine, fields)?)?,
            Completions if fields.is_array("prompt") && engine.accepts_token_ids() => Self {
                tokens: fields.require("prompt")?,
                images: PromptImages::default(),
                arithmetic_answer: None,
                rules: OutputRules::default(),
            },
            Completions if engine.templates_completions() => Self::from_text(
                &tokenizer::apply_chat_template(&[("user", fields.require::<&str>("prompt")?)]),
            ),
            Completions => Self::from_text(fields.require("prompt")?),
        };
        if prompt.tokens.is_empty() {
            return Err(ApiErrorKind::Invalid.with_message("The prompt cannot be empty."));
        }
        Ok(prompt)
    }

    fn from_text(text: &str) -> Self {
        Self {
            tokens: tokenizer::encode(text),
            images: PromptImages::default(),
            arithmetic_answer: arithmetic::answer(text),
            rules: OutputRules::default(),
        }
    }

    fn from_conversation(engine: Dialect, conversation: Conversation) -> Result<Self, ApiError> {
        conversation.check_tool_history(engine)?;
        let prompt = Self::from_text(&conversation.prompt());
        Ok(Self { rules: conversation.rules, images: conversation.images, ..prompt })
    }

    fn keep_last(&mut self, tokens: usize) {
        self.tokens.drain(..self.tokens.len().saturating_sub(tokens));
    }
}

/// Drops the rules that the engine ignores, and refuses those that it cannot follow.
fn honoured_rules(
    config: &Config,
    endpoint: GenerationEndpoint,
    mut rules: OutputRules,
) -> Result<OutputRules, ApiError> {
    let engine = config.engine;
    if !endpoint.honours_json_format(engine) {
        rules.json_format = None;
    }
    if (engine, endpoint) == (Sglang, Responses) && config.serves_harmony() && rules.json_format.is_some() {
        return Err(ApiErrorKind::Invalid.with_message("text.format is not supported for gpt-oss."));
    }
    if matches!(rules.tool_choice, ToolChoice::Named(_)) && !engine.honours_named_tool() {
        rules.tool_choice = ToolChoice::Auto;
    }
    rules.check_tool_choice()?;
    if let Some(JsonFormat::Schema(schema)) = &rules.json_format
        && let Some(name) = schema::unknown_type(schema)
    {
        return Err(ApiError::unknown_schema_type(engine, name));
    }
    Ok(rules)
}

pub(super) fn check_model(config: &Config, fields: &JsonFields) -> Result<(), ApiError> {
    let Some(model) = fields.get::<&str>("model")? else { return Ok(()) };
    if model != config.model && config.engine.checks_model_name() {
        return Err(ApiError::unknown_model(config.engine, model, &config.model));
    }
    Ok(())
}

fn max_tokens(
    engine: Dialect,
    endpoint: GenerationEndpoint,
    fields: &JsonFields,
) -> Result<Option<u32>, ApiError> {
    let limit = match endpoint {
        Chat => chat_max_tokens(engine, fields)?,
        Completions => fields.get("max_tokens")?,
        Responses => fields.get("max_output_tokens")?,
        Messages if engine == LlamaServer => fields.get("max_tokens")?,
        Messages => Some(fields.require("max_tokens")?),
    };
    if limit == Some(0) {
        return Err(ApiErrorKind::Invalid.with_message("max_tokens must be at least 1, got 0."));
    }
    Ok(limit)
}

/// Chat has two names for its token limit, and the engines differ on which they take.
fn chat_max_tokens(engine: Dialect, fields: &JsonFields) -> Result<Option<u32>, ApiError> {
    let max_tokens: Option<u32> = fields.get("max_tokens")?;
    let max_completion_tokens: Option<u32> =
        fields.get_if(engine.honours_max_completion_tokens(), "max_completion_tokens")?;
    match engine {
        Trtllm if max_tokens.is_some() && max_completion_tokens.is_some() => {
            Err(ApiErrorKind::Schema.with_message("max_tokens and max_completion_tokens cannot both be set"))
        }
        Openai if max_tokens.is_some() => Err(ApiErrorKind::Invalid.with_message(
            "Unsupported parameter: 'max_tokens' is not supported with this model. \
             Use 'max_completion_tokens' instead.",
        )),
        Vllm | Trtllm | LlamaServer | Sglang | Ollama | Openai | Generic | Tei => {
            Ok(max_completion_tokens.or(max_tokens))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::sim::test_client::*;

    fn parse_chat(engine: Dialect, mut body: Value) -> Result<GenerationRequest, ApiError> {
        body["messages"] = json!([{"role": "user", "content": [{"type": "text", "text": "Two words"}]}]);
        body["stream"] = json!(true);
        let config = Config { engine, context: 100, ..Config::default() };
        GenerationRequest::parse(&config, Chat, body.to_string().as_bytes())
    }

    #[test]
    fn strict_engines_refuse_what_the_others_let_pass() {
        for (engine, body) in [
            (Trtllm, json!({"cache_prompt": false})),
            (Trtllm, json!({"stream_options": {"include_obfuscation": false}})),
            (Trtllm, json!({"max_tokens": 1, "max_completion_tokens": 1})),
            (Openai, json!({"ignore_eos": true})),
            (Openai, json!({"stream_options": {"continuous_usage_stats": true}})),
            (Openai, json!({"max_tokens": 1})),
            (Sglang, json!({"max_tokens": 85})),
        ] {
            assert!(parse_chat(engine, body.clone()).is_err(), "{engine:?} {body}");
            assert!(parse_chat(Vllm, body.clone()).is_ok(), "{body}");
        }
    }

    #[test]
    fn ollama_ignores_the_fields_that_vllm_honours() {
        let body =
            json!({"max_completion_tokens": 5, "ignore_eos": true, "min_tokens": 2, "cache_salt": "a"});

        let vllm = parse_chat(Vllm, body.clone()).unwrap();
        assert_eq!(vllm.prompt_tokens(), 16);
        assert_eq!(vllm.max_tokens, Some(5));
        assert!(vllm.ignore_eos);
        assert_eq!(vllm.min_tokens, 2);

        let ollama = parse_chat(Ollama, body).unwrap();
        assert_eq!(ollama.prompt_tokens(), 16);
        assert_eq!(ollama.max_tokens, None);
        assert!(!ollama.ignore_eos);
        assert_eq!(ollama.min_tokens, 0);
        assert_eq!(ollama.blocks, PromptBlocks::new(0, &ollama.prompt));
        assert_ne!(ollama.blocks, vllm.blocks);
    }

    #[test]
    fn values_of_the_wrong_type_or_size_are_refused() {
        for body in [json!({"max_tokens": "9"}), json!({"max_tokens": 0}), json!({"ignore_eos": 1})] {
            assert!(parse_chat(Vllm, body.clone()).is_err(), "{body}");
        }
    }

    #[test]
    fn engines_differ_on_unknown_models_and_token_ids() {
        for (engine, other_model_status, token_ids_status) in
            [(Vllm, 404, 200), (LlamaServer, 200, 200), (Ollama, 404, 400)]
        {
            let simulator = start(instant(engine));
            let other_model = simulator.post(CHAT, &chat(json!({"model": "other"})));
            assert_eq!(other_model.status, other_model_status, "{engine:?}");
            let token_ids = simulator.post(COMPLETIONS, &completion(json!([1, 2]), json!({})));
            assert_eq!(token_ids.status, token_ids_status, "{engine:?}");
        }
    }
}
