//! The `response` object in the first and the last events of `/v1/responses`.

use serde_json::{Value, json};

use super::{FinalStats, joined};
use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::reply::PlannedFinishReason;
use crate::sim::request::GenerationRequest;
use crate::sim::state::SimState;

pub(super) struct ResponseObject {
    engine: Dialect,
    /// As it is while the response is in progress.
    fields: Value,
    prompt_tokens: u32,
    is_harmony: bool,
    reports_usage: bool,
    reports_cache: bool,
}

impl ResponseObject {
    pub(super) fn new(state: &SimState, request: &GenerationRequest, request_number: u64) -> Self {
        let config = &state.config;
        let mut fields = json!({
            "id": format!("resp_{request_number}"), "object": "response", "created_at": state.unix_seconds(),
            "status": "in_progress", "model": config.model, "output": [], "usage": null,
        });
        if config.engine != LlamaServer {
            let settings = joined(default_settings(), Value::Object(request.echoed_fields.clone()));
            fields = joined(joined(fields, settings), own_fields(config.engine));
        }
        Self {
            engine: config.engine,
            fields,
            prompt_tokens: request.prompt_tokens(),
            is_harmony: request.is_harmony,
            reports_usage: config.usage,
            reports_cache: config.cache_report,
        }
    }

    pub(super) fn in_progress(&self) -> Value {
        match self.engine {
            LlamaServer => json!({"id": self.fields["id"], "object": "response", "status": "in_progress"}),
            Vllm | Trtllm | Sglang | Ollama | Openai | Generic | Tei => self.fields.clone(),
        }
    }

    pub(super) fn failed(&self, error: Value) -> Value {
        joined(self.in_progress(), json!({"status": "failed", "error": error}))
    }

    /// With the name of its event.
    pub(super) fn finished(&self, output: Value, stats: &FinalStats) -> (&'static str, Value) {
        let ending = match stats.reason {
            PlannedFinishReason::Length if !matches!(self.engine, LlamaServer | Ollama) => {
                json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}})
            }
            PlannedFinishReason::Abort | PlannedFinishReason::Cancelled => json!({"status": "cancelled"}),
            PlannedFinishReason::Stop | PlannedFinishReason::ToolCalls | PlannedFinishReason::Length => {
                json!({"status": "completed"})
            }
        };
        let is_named_incomplete = ending["status"] == "incomplete" && self.engine != Vllm;
        let mut response = joined(self.fields.clone(), ending);
        response["output"] = output;
        if self.reports_usage {
            response["usage"] = self.usage(stats);
        }
        if let Some(completed_at) = response.get_mut("completed_at") {
            *completed_at = self.fields["created_at"].clone();
        }
        (if is_named_incomplete { "response.incomplete" } else { "response.completed" }, response)
    }

    fn usage(&self, stats: &FinalStats) -> Value {
        let (input, output) = (self.prompt_tokens, stats.tokens.output);
        let mut cache = json!({"cached_tokens": stats.cached_tokens});
        let mut reasoning = json!({"reasoning_tokens": stats.tokens.reasoning});
        match self.engine {
            Vllm => {
                let per_turn = |tokens: u32| Vec::from_iter(self.is_harmony.then_some(tokens));
                cache["cache_write_tokens"] = json!(0);
                cache["input_tokens_per_turn"] = json!(per_turn(input));
                cache["cached_tokens_per_turn"] = json!(per_turn(stats.cached_tokens));
                reasoning["tool_output_tokens"] = json!(0);
                reasoning["output_tokens_per_turn"] = json!(per_turn(output));
                reasoning["tool_output_tokens_per_turn"] = json!(per_turn(0));
            }
            // It has the fields, but counts neither.
            Ollama => (cache["cached_tokens"], reasoning["reasoning_tokens"]) = (json!(0), json!(0)),
            Trtllm | LlamaServer | Sglang | Openai | Generic | Tei => {}
        }
        let mut usage =
            json!({"input_tokens": input, "output_tokens": output, "total_tokens": input + output});
        if self.reports_cache && self.engine != Generic {
            usage["input_tokens_details"] = cache;
        }
        if self.engine != LlamaServer {
            usage["output_tokens_details"] = reasoning;
        }
        usage
    }
}

/// The settings that a response echoes, as they are if the request has none.
fn default_settings() -> Value {
    json!({
        "background": false, "frequency_penalty": 0.0, "incomplete_details": null, "instructions": null,
        "max_output_tokens": null, "max_tool_calls": null, "parallel_tool_calls": true, "presence_penalty": 0.0,
        "previous_response_id": null, "reasoning": null, "service_tier": "auto", "temperature": 1.0, "text": null,
        "tool_choice": "auto", "tools": [], "top_p": 1.0, "truncation": "disabled",
    })
}

fn own_fields(engine: Dialect) -> Value {
    match engine {
        Vllm => json!({
            "metadata": null, "prompt": null, "top_logprobs": null, "user": null, "kv_transfer_params": null,
            "ec_transfer_params": null, "input_messages": null, "output_messages": null,
        }),
        Ollama => json!({
            "completed_at": null, "error": null, "metadata": {}, "prompt_cache_key": null,
            "safety_identifier": null, "store": false, "top_logprobs": 0,
        }),
        Trtllm | LlamaServer | Sglang | Openai | Generic | Tei => json!({"error": null, "metadata": {}}),
    }
}
