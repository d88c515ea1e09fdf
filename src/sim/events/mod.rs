//! Writes the server-sent events of one stream, in the engine's dialect.
//!
//! Events with tokens are concatenated from strings rather than serialised, since there are very many.

mod final_stats;
#[cfg(test)]
mod tests;

use std::fmt::Write;

use serde_json::{Value, json};

use super::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Trtllm, Vllm};
use super::api_error::ApiError;
use super::engine::StreamErrorStyle;
use super::request::GenerationEndpoint::{self, Chat, Completions};
use super::request::GenerationRequest;
use super::state::SimState;

pub(super) use final_stats::FinalStats;

const DONE: &str = "data: [DONE]\n\n";
const CHOICE_START: &str = r#"{"index":0,"#;

#[derive(Clone, Copy)]
pub(super) enum OutputChannel {
    Reasoning,
    Answer,
}

pub(super) struct SseWriter {
    engine: Dialect,
    endpoint: GenerationEndpoint,
    trtllm_harmony: bool,
    prompt_tokens: u32,
    usage_placement: UsagePlacement,
    continuous_usage: bool,
    reports_cached_tokens: bool,
    /// The start of every event, up to the `[` that opens its choices.
    event_start: String,
    role_sent: bool,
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
    fn of(state: &SimState, request: &GenerationRequest) -> Self {
        let is_sent_unasked = match (state.config.engine, request.endpoint) {
            (LlamaServer, Completions) => state.config.usage,
            (LlamaServer, Chat) | (Vllm | Trtllm | Sglang | Ollama | Openai | Generic, _) => false,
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

impl SseWriter {
    pub(super) fn new(state: &SimState, request: &GenerationRequest, request_number: u64) -> Self {
        let config = &state.config;
        Self {
            engine: config.engine,
            endpoint: request.endpoint,
            trtllm_harmony: request.trtllm_harmony,
            prompt_tokens: request.prompt_tokens(),
            usage_placement: UsagePlacement::of(state, request),
            continuous_usage: request.continuous_usage,
            reports_cached_tokens: config.cache_report && config.engine.reports_cached_tokens(),
            event_start: event_start(state, request.endpoint, request_number),
            role_sent: false,
            finish_reason_sent: false,
        }
    }

    /// Writes chat's role event, which comes with the first sampled token whether or not that has text.
    pub(super) fn write_start(&mut self, out: &mut String) {
        let delta = match (self.endpoint, self.engine) {
            (Completions, _) => return,
            // Ollama sends the role with the first text.
            (Chat, Ollama) => return,
            (Chat, Trtllm) => r#""delta":{"role":"assistant"}"#,
            (Chat, LlamaServer) => r#""delta":{"role":"assistant","content":null}"#,
            (Chat, Vllm | Sglang | Openai | Generic) => r#""delta":{"role":"assistant","content":""}"#,
        };
        self.role_sent = true;
        out.extend([&self.event_start, CHOICE_START, delta]);
        self.end_event(out, 0, None);
        match self.engine {
            // TensorRT-LLM's role event really has a space before its two newlines.
            Trtllm => out.insert(out.len() - 2, ' '),
            Vllm | LlamaServer | Sglang | Ollama | Openai | Generic => {}
        }
    }

    /// Writes an event with `text`, which must need no escaping. `stats` comes with a reply's last tokens.
    pub(super) fn write_text(
        &mut self,
        out: &mut String,
        channel: OutputChannel,
        text: &str,
        tokens_so_far: u32,
        stats: Option<&FinalStats>,
    ) {
        out.extend([&self.event_start, CHOICE_START]);
        match self.endpoint {
            Chat => self.write_chat_delta(out, channel, text),
            Completions => out.extend([r#""text":""#, text, "\""]),
        }
        let stats = if self.finishes_with_last_token() { stats } else { None };
        self.end_event(out, tokens_so_far, stats);
    }

    fn write_chat_delta(&mut self, out: &mut String, channel: OutputChannel, text: &str) {
        out.push_str(r#""delta":{"#);
        if !self.role_sent {
            out.push_str(r#""role":"assistant","#);
            self.role_sent = true;
        }
        match channel {
            OutputChannel::Answer => out.extend([r#""content":""#, text]),
            OutputChannel::Reasoning => match self.engine {
                Vllm => out.extend([r#""reasoning":""#, text]),
                Ollama => out.extend([r#""content":"","reasoning":""#, text]),
                Trtllm if self.trtllm_harmony => {
                    out.extend([r#""reasoning":""#, text, r#"","reasoning_content":""#, text]);
                }
                Trtllm | LlamaServer | Sglang | Openai | Generic => {
                    out.extend([r#""reasoning_content":""#, text])
                }
            },
        }
        out.push_str("\"}");
    }

    /// Writes the finish reason, unless it went with the last token; then usage and `[DONE]`.
    pub(super) fn write_finish(&mut self, out: &mut String, stats: &FinalStats) {
        if !self.finish_reason_sent {
            let no_text = match self.endpoint {
                Chat => r#""delta":{}"#,
                Completions => r#""text":"""#,
            };
            out.extend([&self.event_start, CHOICE_START, no_text]);
            self.end_event(out, stats.output_tokens, Some(stats));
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
        out.push_str(DONE);
    }

    /// Writes what the engine sends of an error that comes after the 200 status.
    pub(super) fn write_error(&mut self, out: &mut String, error: &ApiError) {
        let event = format!("data: {}\n\n", error.nested_body(self.engine));
        match self.engine.stream_error_style() {
            StreamErrorStyle::EventThenDone => out.extend([&event, DONE]),
            StreamErrorStyle::EventOnly => out.push_str(&event),
            StreamErrorStyle::EmptyText => self.write_text(out, OutputChannel::Answer, "", 0, None),
            StreamErrorStyle::DroppedConnection => {}
        }
    }

    /// Writes an event that stops in the middle of its JSON, and then `[DONE]` as if all were well.
    pub(super) fn write_malformed(&self, out: &mut String) {
        out.extend([&self.event_start, "{\"index\":\n\n", DONE]);
    }

    /// Whether the finish reason shares an event with the last token, rather than having its own.
    fn finishes_with_last_token(&self) -> bool {
        match self.engine {
            Vllm => true,
            Trtllm => !self.trtllm_harmony,
            LlamaServer | Sglang | Ollama | Openai | Generic => false,
        }
    }

    /// Writes everything after an event's text. With `stats`, the event carries the finish reason.
    fn end_event(&mut self, out: &mut String, tokens_so_far: u32, stats: Option<&FinalStats>) {
        out.push_str(r#","logprobs":null,"finish_reason":"#);
        match stats {
            None => out.push_str("null"),
            Some(stats) => out.extend(["\"", stats.reason.as_str(), "\"", &self.finish_choice_fields(stats)]),
        }
        out.push_str("}]");
        self.write_interim_usage(out, tokens_so_far);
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

    /// Writes the `usage` field of an event before the one with the final usage, if it has that field.
    fn write_interim_usage(&self, out: &mut String, tokens_so_far: u32) {
        if self.continuous_usage {
            write_usage(out, self.prompt_tokens, tokens_so_far);
            return;
        }
        match self.usage_placement {
            UsagePlacement::SeparateEvent => match (self.engine, self.endpoint) {
                (Ollama, Completions) => write_usage(out, 0, 0),
                (Openai, _) => out.push_str(r#","usage":null"#),
                (Ollama, Chat) | (Vllm | Trtllm | LlamaServer | Sglang | Generic, _) => {}
            },
            UsagePlacement::Omitted | UsagePlacement::FinishEvent => {}
        }
    }
}

fn event_start(state: &SimState, endpoint: GenerationEndpoint, request_number: u64) -> String {
    let engine = state.config.engine;
    let (id_prefix, object) = match endpoint {
        Chat => ("chatcmpl", "chat.completion.chunk"),
        Completions => ("cmpl", "text_completion"),
    };
    let fingerprint = match engine {
        LlamaServer => field("system_fingerprint", json!(engine.version())),
        Ollama => field("system_fingerprint", json!("fp_ollama")),
        Vllm | Trtllm | Sglang | Openai | Generic => String::new(),
    };
    let id = format!("{id_prefix}-{request_number}");
    let created = state.unix_seconds();
    let model = json!(state.config.model);
    let fields = format!(r#""id":"{id}","object":"{object}","created":{created},"model":{model}"#);
    format!(r#"data: {{{fields}{fingerprint},"choices":["#)
}

fn write_usage(out: &mut String, prompt: u32, output: u32) {
    let total = prompt + output;
    let _ = write!(
        out,
        r#","usage":{{"prompt_tokens":{prompt},"total_tokens":{total},"completion_tokens":{output}}}"#
    );
}

/// `,"name":value`, to append to a JSON object that is still open and has a field already.
fn field(name: &str, value: Value) -> String {
    format!(r#","{name}":{value}"#)
}
