//! The events of `/v1/messages`.

use std::fmt::Write;

use serde_json::{Value, json};

use super::{FinalStats, Item, ItemEvents, ItemKind, Opening, begin_event, joined, write_event};
use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::api_error::ApiError;
use crate::sim::json::push_string;
use crate::sim::reply::PlannedFinishReason;
use crate::sim::request::GenerationRequest;
use crate::sim::state::SimState;

pub(in crate::sim::events) struct MessagesEvents {
    engine: Dialect,
    model: String,
    request_number: u64,
    prompt_tokens: u32,
    reports_usage: bool,
    reports_cached_tokens: bool,
}

impl MessagesEvents {
    pub(in crate::sim::events) fn new(
        state: &SimState,
        request: &GenerationRequest,
        request_number: u64,
    ) -> Self {
        let config = &state.config;
        Self {
            engine: config.engine,
            model: config.model.clone(),
            request_number,
            prompt_tokens: request.prompt_tokens(),
            reports_usage: config.usage,
            reports_cached_tokens: config.cache_report && config.engine.reports_cached_tokens(),
        }
    }

    /// `input_tokens` leaves out the tokens that are reported as read from the cache or as written to it.
    fn input_usage(&self, cached_tokens: u32, written_tokens: Option<u32>) -> Value {
        if !self.reports_cached_tokens {
            return json!({"input_tokens": self.prompt_tokens});
        }
        let input_tokens = self.prompt_tokens - cached_tokens - written_tokens.unwrap_or(0);
        let mut usage = json!({"input_tokens": input_tokens, "cache_read_input_tokens": cached_tokens});
        if let Some(written_tokens) = written_tokens {
            usage["cache_creation_input_tokens"] = json!(written_tokens);
        }
        usage
    }

    fn with_usage(&self, mut object: Value, input: Value, output_tokens: u32) -> Value {
        if self.reports_usage {
            object["usage"] = joined(input, json!({"output_tokens": output_tokens}));
        }
        object
    }
}

impl ItemEvents for MessagesEvents {
    const TEXT_EVENT: &str = "content_block_delta";

    fn opening(&self) -> Opening {
        if self.engine == Ollama { Opening::WithFirstText } else { Opening::AfterPrefill }
    }

    fn streams_reasoning(&self) -> bool {
        self.engine.streams_reasoning()
    }

    fn begin(&mut self, out: &mut String, cached_tokens: u32) {
        let (id_prefix, input) = match self.engine {
            Vllm => ("chatcmpl-", json!({"input_tokens": self.prompt_tokens})),
            LlamaServer => ("chatcmpl-", self.input_usage(cached_tokens, None)),
            // Only an estimate, which `message_delta` corrects.
            Ollama => ("msg_", json!({"input_tokens": self.prompt_tokens.div_ceil(2)})),
            Trtllm | Sglang | Openai | Generic | Tei => ("msg_", self.input_usage(cached_tokens, None)),
        };
        let id = format!("{id_prefix}{}", self.request_number);
        let mut message =
            json!({"id": id, "type": "message", "role": "assistant", "content": [], "model": self.model});
        if self.engine != Ollama {
            message = joined(message, json!({"stop_reason": null, "stop_sequence": null}));
        }
        write_event(out, "message_start", &json!({"message": self.with_usage(message, input, 0)}));
    }

    fn open(&mut self, out: &mut String, item: &Item) {
        let block = match &item.kind {
            ItemKind::Reasoning => json!({"type": "thinking", "thinking": ""}),
            ItemKind::Text => json!({"type": "text", "text": ""}),
            ItemKind::Call(call) if self.engine == LlamaServer => {
                json!({"type": "tool_use", "id": call.id, "name": call.name})
            }
            ItemKind::Call(call) => {
                json!({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
            }
        };
        write_event(out, "content_block_start", &json!({"index": item.index, "content_block": block}));
    }

    fn add(&mut self, out: &mut String, item: &Item, text: &str) {
        let (kind, key) = match item.kind {
            ItemKind::Reasoning => ("thinking_delta", "thinking"),
            ItemKind::Text => ("text_delta", "text"),
            ItemKind::Call(_) => ("input_json_delta", "partial_json"),
        };
        begin_event(out, Self::TEXT_EVENT);
        let _ = write!(out, r#","index":{},"delta":{{"type":"{kind}","{key}":"#, item.index);
        push_string(out, text);
        out.push_str("}}\n\n");
    }

    fn close(&mut self, out: &mut String, item: &Item) {
        if item.kind == ItemKind::Reasoning {
            let signature = if self.engine == LlamaServer {
                String::new()
            } else {
                format!("{:032x}", self.request_number)
            };
            let delta = json!({"type": "signature_delta", "signature": signature});
            write_event(out, Self::TEXT_EVENT, &json!({"index": item.index, "delta": delta}));
        }
        write_event(out, "content_block_stop", &json!({"index": item.index}));
    }

    fn finish(&mut self, out: &mut String, _items: &[Item], stats: &FinalStats) {
        let reason = match stats.reason {
            PlannedFinishReason::Stop => "end_turn",
            PlannedFinishReason::ToolCalls => "tool_use",
            PlannedFinishReason::Length => "max_tokens",
            PlannedFinishReason::Abort | PlannedFinishReason::Cancelled => stats.reason.as_str(),
        };
        let mut delta = json!({"stop_reason": reason});
        if self.engine != Ollama {
            delta["stop_sequence"] = Value::Null;
        }
        let input = match self.engine {
            Vllm | Ollama => self.input_usage(stats.cached_tokens, Some(stats.newly_cached_tokens)),
            Trtllm | LlamaServer | Sglang | Openai | Generic | Tei => json!({}),
        };
        write_event(
            out,
            "message_delta",
            &self.with_usage(json!({"delta": delta}), input, stats.tokens.output),
        );
        write_event(out, "message_stop", &Value::Null);
    }

    fn fail(&mut self, out: &mut String, error: &ApiError) {
        let body = match self.engine {
            Ollama => return,
            LlamaServer => error.fields(self.engine),
            Vllm | Trtllm | Sglang | Openai | Generic | Tei => error.messages_body(self.engine),
        };
        let _ = write!(out, "event: error\ndata: {body}\n\n");
    }
}
