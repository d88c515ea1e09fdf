//! The engines that refuse a field which they do not know.

use super::GenerationEndpoint::{self, Chat, Completions, Messages, Responses};
use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::api_error::{ApiError, ApiErrorKind};
use crate::sim::json::JsonFields;

// The fields that the engines with a strict schema know, separated by spaces.
const COMMON_FIELDS: &str = "model stream stream_options max_tokens temperature top_p n stop seed user \
    frequency_penalty presence_penalty logit_bias logprobs";
const CHAT_FIELDS: &str = "messages max_completion_tokens reasoning_effort response_format tools tool_choice \
    parallel_tool_calls top_logprobs";
const COMPLETIONS_FIELDS: &str = "prompt best_of echo suffix";
const RESPONSES_FIELDS: &str = "model stream stream_options input instructions max_output_tokens temperature \
    top_p top_logprobs user reasoning text tools tool_choice parallel_tool_calls max_tool_calls store include \
    metadata previous_response_id prompt_cache_key safety_identifier service_tier truncation";
const TRTLLM_FIELDS: &str = "ignore_eos min_tokens top_k min_p repetition_penalty stop_token_ids \
    add_special_tokens skip_special_tokens";
const TRTLLM_CHAT_FIELDS: &str = "cache_salt chat_template chat_template_kwargs add_generation_prompt";

/// TensorRT-LLM and OpenAI refuse a field that they do not know. The other engines ignore it.
pub(super) fn check_unknown_fields(
    engine: Dialect,
    endpoint: GenerationEndpoint,
    fields: &JsonFields,
    stream_options: &JsonFields,
) -> Result<(), ApiError> {
    let first_unknown = |field_lists: &[&str], known_options: &[&str]| {
        let known_fields: Vec<_> = field_lists.iter().flat_map(|list| list.split(' ')).collect();
        fields.first_unknown(&known_fields).or(stream_options.first_unknown(known_options))
    };
    let message = match engine {
        Trtllm => {
            let field_lists: &[&str] = match endpoint {
                Chat => &[COMMON_FIELDS, CHAT_FIELDS, TRTLLM_FIELDS, TRTLLM_CHAT_FIELDS],
                Completions => &[COMMON_FIELDS, COMPLETIONS_FIELDS, TRTLLM_FIELDS],
                // Which fields it knows there is not known.
                Responses | Messages => return Ok(()),
            };
            first_unknown(field_lists, &["include_usage", "continuous_usage_stats"]).map(|name| {
                format!(
                    "[{{'type': 'extra_forbidden', 'loc': ('body', '{name}'), \
                     'msg': 'Extra inputs are not permitted'}}]"
                )
            })
        }
        Openai => {
            let field_lists: &[&str] = match endpoint {
                Chat => &[COMMON_FIELDS, CHAT_FIELDS],
                Completions => &[COMMON_FIELDS, COMPLETIONS_FIELDS],
                Responses | Messages => &[RESPONSES_FIELDS],
            };
            first_unknown(field_lists, &["include_usage", "include_obfuscation"])
                .map(|name| format!("Unrecognized request argument supplied: {name}"))
        }
        Vllm | LlamaServer | Sglang | Ollama | Generic | Tei => None,
    };
    match message {
        Some(message) => Err(ApiErrorKind::Schema.with_message(message)),
        None => Ok(()),
    }
}
