//! The events of chat and completions: chunks with choices, and then `[DONE]`.

mod final_stats;
mod style;
#[cfg(test)]
mod tests;
mod token_ids;

use std::fmt::Write;

use serde_json::{Value, json};

use super::calls::CallDelta;
use super::{Delta, EventWriter, FinalStats, TokenCounts};
use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::api_error::ApiError;
use crate::sim::engine::StreamErrorStyle;
use crate::sim::json::push_string;
use crate::sim::reply::PlannedFinishReason;
use crate::sim::request::GenerationRequest;
use crate::sim::state::SimState;

use ChunkKind::{Chat, Completions};
use style::EventStyle;
use token_ids::TokenIdFields;

const DONE: &str = "data: [DONE]\n\n";
const CHOICE_START: &str = r#"{"index":0,"#;

#[derive(Clone, Copy)]
pub(super) enum ChunkKind {
    Chat,
    Completions,
}

pub(super) struct ChunkWriter {
    engine: Dialect,
    kind: ChunkKind,
    is_harmony: bool,
    has_reasoning_parser: bool,
    style: EventStyle,
    /// Present on vLLM.
    token_id_fields: Option<TokenIdFields>,
    prompt_tokens: u32,
    /// Those of `prompt_tokens` that stand for images.
    image_tokens: u64,
    usage_placement: UsagePlacement,
    continuous_usage: bool,
    reports_cached_tokens: bool,
    /// The start of every event, up to the `[` that opens its choices.
    event_start: String,
    model_field: String,
    finish_reason_sent: bool,
}

/// Which event carries the final usage.
#[derive(Clone, Copy)]
enum UsagePlacement {
    Omitted,
    /// The event with the finish reason.
    FinishEvent,
    /// A further event, without choices.
    SeparateEvent,
}

impl UsagePlacement {
    fn of(state: &SimState, request: &GenerationRequest, kind: ChunkKind) -> Self {
        let is_sent_unasked = match (state.config.engine, kind) {
            (LlamaServer, Completions) => state.config.usage,
            (LlamaServer, Chat) | (Vllm | Trtllm | Sglang | Ollama | Openai | Generic | Tei, _) => false,
        };
        if is_sent_unasked {
            Self::FinishEvent
        } else if request.include_usage {
            Self::SeparateEvent
        } else {
            Self::Omitted
        }
    }
}

impl ChunkWriter {
    pub(super) fn new(
        state: &SimState,
        request: &GenerationRequest,
        kind: ChunkKind,
        request_number: u64,
    ) -> Self {
        let config = &state.config;
        Self {
            engine: config.engine,
            kind,
            is_harmony: request.is_harmony,
            has_reasoning_parser: request.has_reasoning_parser,
            style: EventStyle::of(config.engine, request, kind),
            token_id_fields: config.engine.returns_token_ids().then(|| TokenIdFields::new(request, kind)),
            prompt_tokens: request.prompt_tokens(),
            image_tokens: request.images.tokens,
            usage_placement: UsagePlacement::of(state, request, kind),
            continuous_usage: request.continuous_usage,
            reports_cached_tokens: config.cache_report && config.engine.reports_cached_tokens(),
            event_start: event_start(state, kind, request_number),
            model_field: field("model", json!(config.model)),
            finish_reason_sent: false,
        }
    }

    fn write_finish_and_usage(&mut self, out: &mut String, stats: &FinalStats) {
        if !self.finish_reason_sent {
            self.write_event(out, &Delta::default(), stats.tokens, Some(stats));
        }
        if let Some(fields) = self.draft_event_fields(stats) {
            out.extend([&self.event_start, "]", &fields, "}\n\n"]);
        }
        match self.usage_placement {
            UsagePlacement::SeparateEvent => {
                let fields = self.usage_event_fields(stats);
                out.extend([&self.event_start, "]", &fields, &self.last_event_fields(stats), "}\n\n"]);
            }
            UsagePlacement::Omitted | UsagePlacement::FinishEvent => {}
        }
    }

    /// Whether the finish reason shares an event with the last token, rather than having its own.
    fn finishes_with_last_token(&self, reason: PlannedFinishReason) -> bool {
        match self.engine {
            // `stop` comes with the end-of-text token, which only Harmony's replies include.
            Vllm => {
                self.is_harmony
                    || !matches!(reason, PlannedFinishReason::Stop | PlannedFinishReason::ToolCalls)
            }
            Trtllm => !self.is_harmony,
            Ollama => reason == PlannedFinishReason::ToolCalls,
            LlamaServer | Sglang | Openai | Generic | Tei => false,
        }
    }

    /// With `stats`, the event carries the finish reason.
    fn write_event(
        &mut self,
        out: &mut String,
        delta: &Delta,
        so_far: TokenCounts,
        stats: Option<&FinalStats>,
    ) {
        out.extend([&self.event_start, CHOICE_START]);
        match self.kind {
            Chat => self.write_chat_delta(out, delta),
            Completions => {
                out.push_str(r#""text":"#);
                push_string(out, &delta.answer);
            }
        }
        match stats {
            None => out.push_str(self.style.unfinished_fields),
            Some(stats) => out.push_str(&self.finish_choice_fields(stats)),
        }
        if let Some(fields) = &mut self.token_id_fields {
            fields.write_choice_fields(out, &delta.token_ids);
        }
        out.push_str("}]");
        self.write_interim_usage(out, so_far);
        if let Some(stats) = stats {
            self.finish_reason_sent = true;
            match self.usage_placement {
                UsagePlacement::Omitted => out.push_str(&self.last_event_fields(stats)),
                UsagePlacement::FinishEvent => {
                    out.push_str(&field("usage", self.final_usage(stats)));
                    out.push_str(&self.last_event_fields(stats));
                }
                UsagePlacement::SeparateEvent => {}
            }
        }
        out.push_str("}\n\n");
    }

    fn write_chat_delta(&self, out: &mut String, delta: &Delta) {
        let style = &self.style;
        out.push_str(r#""delta":{"#);
        if style.has_role_in_every_delta {
            out.push_str(r#""role":"assistant","#);
        }
        if !delta.answer.is_empty() || style.has_empty_content {
            out.push_str(r#""content":"#);
            push_string(out, &delta.answer);
            out.push(',');
        } else if !delta.calls.is_empty() && style.has_null_content_with_calls {
            out.push_str(r#""content":null,"#);
        }
        if !delta.calls.is_empty() {
            let calls: Value = delta.calls.iter().map(|call| self.call_delta(call)).collect();
            let _ = write!(out, r#""tool_calls":{calls},"#);
        }
        if !delta.reasoning.is_empty() {
            for key in style.reasoning_keys {
                out.extend(["\"", key, "\":"]);
                push_string(out, &delta.reasoning);
                out.push(',');
            }
        }
        if out.ends_with(',') {
            out.pop();
        }
        out.push('}');
    }

    fn call_delta(&self, call: &CallDelta) -> Value {
        let Some(head) = &call.head else {
            return json!({"index": call.index, "function": {"arguments": call.arguments}});
        };
        let mut function = json!({"name": head.name});
        if !call.arguments.is_empty() || self.style.has_empty_arguments {
            function["arguments"] = json!(call.arguments);
        }
        json!({"id": head.id, "type": "function", "index": call.index, "function": function})
    }

    /// Writes the `usage` field of an event before the one with the final usage, if it has that field.
    fn write_interim_usage(&self, out: &mut String, so_far: TokenCounts) {
        if self.continuous_usage {
            write_usage(out, self.prompt_tokens, so_far.output, &self.continuous_usage_fields(so_far));
            return;
        }
        match self.usage_placement {
            UsagePlacement::SeparateEvent => match (self.engine, self.kind) {
                (Ollama, Completions) => write_usage(out, 0, 0, ""),
                (Openai, _) => out.push_str(r#","usage":null"#),
                (Ollama, Chat) | (Vllm | Trtllm | LlamaServer | Sglang | Generic | Tei, _) => {}
            },
            UsagePlacement::Omitted | UsagePlacement::FinishEvent => {}
        }
    }
}

impl EventWriter for ChunkWriter {
    /// Writes chat's role event.
    fn write_start(&mut self, out: &mut String, _cached_tokens: u32) {
        let (Chat, Some(delta)) = (self.kind, self.style.role_delta) else { return };
        out.extend([
            &self.event_start,
            CHOICE_START,
            r#""delta":"#,
            delta,
            self.style.unfinished_fields,
            "}]",
        ]);
        self.write_interim_usage(out, TokenCounts::default());
        if let Some(fields) = &mut self.token_id_fields {
            fields.write_role_fields(out);
        }
        out.extend(["}", self.style.after_role_event, "\n\n"]);
    }

    fn shows_text(&self, delta: &Delta) -> bool {
        let shows_reasoning = match self.kind {
            Chat => !self.style.reasoning_keys.is_empty(),
            Completions => false,
        };
        !delta.answer.is_empty()
            || !delta.calls.is_empty()
            || (shows_reasoning && !delta.reasoning.is_empty())
    }

    fn write_tokens(
        &mut self,
        out: &mut String,
        delta: &Delta,
        so_far: TokenCounts,
        stats: Option<&FinalStats>,
    ) {
        let stats = stats.filter(|stats| self.finishes_with_last_token(stats.reason));
        let has_ids = self.token_id_fields.as_ref().is_some_and(|fields| fields.are_requested);
        // Ollama's completions have an event with empty text for each token of reasoning.
        let has_hidden_text = matches!(self.kind, Completions) && !delta.reasoning.is_empty();
        if self.shows_text(delta) || has_ids || has_hidden_text || stats.is_some() {
            self.write_event(out, delta, so_far, stats);
        }
    }

    /// Writes the finish reason, unless it went with the last token; then usage and `[DONE]`.
    fn write_finish(&mut self, out: &mut String, stats: &FinalStats) {
        self.write_finish_and_usage(out, stats);
        out.push_str(DONE);
    }

    /// Writes the finish reason and usage twice, the second time with the reason `cancelled`.
    fn write_finish_then_cancelled(&mut self, out: &mut String, stats: FinalStats) {
        self.write_finish_and_usage(out, &stats);
        self.finish_reason_sent = false;
        self.write_finish(out, &FinalStats { reason: PlannedFinishReason::Cancelled, ..stats });
    }

    fn write_error(&mut self, out: &mut String, error: &ApiError) {
        let event = format!("data: {}\n\n", error.nested_body(self.engine));
        match self.engine.stream_error_style() {
            StreamErrorStyle::EventThenDone => out.extend([&event, DONE]),
            StreamErrorStyle::EventOnly => out.push_str(&event),
            StreamErrorStyle::EmptyText => {
                // Ollama turns the error into an event whose own fields are all empty, the model's name too.
                self.event_start = self.event_start.replace(&self.model_field, r#","model":"""#);
                self.write_event(out, &Delta::default(), TokenCounts::default(), None)
            }
            StreamErrorStyle::DroppedConnection => {}
        }
    }

    /// Writes an event that stops in the middle of its JSON, and then `[DONE]` as if all were well.
    fn write_malformed(&self, out: &mut String) {
        out.extend([&self.event_start, "{\"index\":\n\n", DONE]);
    }
}

fn event_start(state: &SimState, kind: ChunkKind, request_number: u64) -> String {
    let engine = state.config.engine;
    let (id_prefix, object) = match (kind, engine) {
        (Chat, _) => ("chatcmpl", "chat.completion.chunk"),
        (Completions, LlamaServer) => ("chatcmpl", "text_completion"),
        (Completions, _) => ("cmpl", "text_completion"),
    };
    let fingerprint = match engine {
        LlamaServer => field("system_fingerprint", json!(engine.version())),
        Ollama => field("system_fingerprint", json!("fp_ollama")),
        Vllm | Trtllm | Sglang | Openai | Generic | Tei => String::new(),
    };
    let id = format!("{id_prefix}-{request_number}");
    let created = state.unix_seconds();
    let model = json!(state.config.model);
    let fields = format!(r#""id":"{id}","object":"{object}","created":{created},"model":{model}"#);
    format!(r#"data: {{{fields}{fingerprint},"choices":["#)
}

fn write_usage(out: &mut String, prompt: u32, output: u32, more_fields: &str) {
    let total = prompt + output;
    let _ = write!(
        out,
        r#","usage":{{"prompt_tokens":{prompt},"total_tokens":{total},"completion_tokens":{output}{more_fields}}}"#
    );
}

/// `,"name":value`, to append to a JSON object that is still open and has a field already.
fn field(name: &str, value: Value) -> String {
    format!(r#","{name}":{value}"#)
}
