//! The events of one stream, in the engine's dialect.
//!
//! Events with tokens are pasted together from strings, since there are very many of them.

use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};

use super::Engine::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Trtllm, Vllm};
use super::refusal::Refusal;
use super::request::{Endpoint, Request};
use super::server::Server;
use super::speculation::Drafts;

const DONE: &str = "data: [DONE]\n\n";

const VLLM_DRAFT_KEYS: [&str; 4] =
    ["num_spec_steps", "num_draft_tokens", "num_accepted_draft_tokens", "acceptance_histogram"];
const TRTLLM_DRAFT_KEYS: [&str; 4] =
    ["num_spec_steps", "total_draft_tokens", "total_accepted_draft_tokens", "acceptance_histogram"];
const SGLANG_DRAFT_KEYS: [&str; 4] = [
    "spec_verify_ct",
    "spec_num_proposed_drafts",
    "spec_num_correct_drafts",
    "spec_correct_drafts_histogram",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Channel {
    Reasoning,
    Answer,
}

/// What the last events of a stream report.
pub(super) struct Finish {
    pub(super) reason: &'static str,
    pub(super) cached_tokens: u32,
    pub(super) output_tokens: u32,
    pub(super) reasoning_tokens: u32,
    pub(super) prefill: Duration,
    pub(super) decode: Duration,
    /// Present if something was drafted and the stream is to say so.
    pub(super) drafts: Option<Drafts>,
}

pub(super) struct Wire {
    engine: Engine,
    is_chat: bool,
    trtllm_harmony: bool,
    prompt_tokens: u32,
    usage: UsagePlace,
    continuous_usage: bool,
    cache_report: bool,
    /// Every event up to its list of choices.
    head: String,
    role_is_due: bool,
    finish_is_due: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum UsagePlace {
    Nowhere,
    FinishEvent,
    OwnEvent,
}

impl Wire {
    pub(super) fn new(server: &Server, request: &Request, number: u64) -> Self {
        let config = &server.config;
        let engine = config.engine;
        let is_chat = request.endpoint == Endpoint::Chat;
        let (prefix, object) =
            if is_chat { ("chatcmpl", "chat.completion.chunk") } else { ("cmpl", "text_completion") };
        let fingerprint = match engine {
            LlamaServer => field("system_fingerprint", json!(engine.version())),
            Ollama => field("system_fingerprint", json!("fp_ollama")),
            _ => String::new(),
        };
        let head = format!(
            r#"data: {{"id":"{prefix}-{number}","object":"{object}","created":{},"model":{}{fingerprint},"choices":["#,
            server.unix_seconds(),
            json!(config.model),
        );
        let usage = match engine {
            LlamaServer if config.usage && !is_chat => UsagePlace::FinishEvent,
            _ if request.include_usage => UsagePlace::OwnEvent,
            _ => UsagePlace::Nowhere,
        };
        Self {
            engine,
            is_chat,
            trtllm_harmony: request.trtllm_harmony,
            prompt_tokens: request.prompt_tokens(),
            usage,
            continuous_usage: request.continuous_usage,
            cache_report: config.cache_report && engine.reports_cached_tokens(),
            head,
            role_is_due: is_chat,
            finish_is_due: true,
        }
    }

    /// The role event, which comes with the first sampled token whether or not that has text.
    pub(super) fn begin(&mut self, out: &mut String) {
        let delta = match self.engine {
            _ if !self.is_chat => return,
            Ollama => return,
            Trtllm => r#""delta":{"role":"assistant"}"#,
            LlamaServer => r#""delta":{"role":"assistant","content":null}"#,
            Vllm | Sglang | Openai | Generic => r#""delta":{"role":"assistant","content":""}"#,
        };
        self.role_is_due = false;
        out.extend([&self.head, r#"{"index":0,"#, delta]);
        self.end_event(out, 0, None);
        if self.engine == Trtllm {
            // Its role line really ends with a space.
            out.insert(out.len() - 2, ' ');
        }
    }

    /// An event with `text`, which must need no escaping. `finish` is given with a reply's last tokens.
    pub(super) fn text(
        &mut self,
        out: &mut String,
        channel: Channel,
        text: &str,
        tokens_so_far: u32,
        finish: Option<&Finish>,
    ) {
        out.extend([&self.head, r#"{"index":0,"#]);
        if self.is_chat {
            out.push_str(r#""delta":{"#);
            if std::mem::take(&mut self.role_is_due) {
                out.push_str(r#""role":"assistant","#);
            }
            let key = match (channel, self.engine) {
                (Channel::Answer, _) => "content",
                (_, Vllm) => "reasoning",
                (_, Ollama) => {
                    out.push_str(r#""content":"","#);
                    "reasoning"
                }
                _ if self.trtllm_harmony => {
                    out.extend([r#""reasoning":""#, text, r#"","#]);
                    "reasoning_content"
                }
                _ => "reasoning_content",
            };
            out.extend(["\"", key, "\":\"", text, "\"}"]);
        } else {
            out.extend([r#""text":""#, text, "\""]);
        }
        self.end_event(out, tokens_so_far, finish.filter(|_| self.finishes_with_last_token()));
    }

    /// The finish reason, unless it went with the last token; then usage and `[DONE]`.
    pub(super) fn finish(&mut self, out: &mut String, finish: &Finish) {
        if self.finish_is_due {
            let nothing = if self.is_chat { r#""delta":{}"# } else { r#""text":"""# };
            out.extend([&self.head, r#"{"index":0,"#, nothing]);
            self.end_event(out, finish.output_tokens, Some(finish));
        }
        if self.engine == Sglang && finish.drafts.is_some() {
            out.extend([&self.head, "]", &self.draft_fields(finish), "}\n\n"]);
        }
        if self.usage == UsagePlace::OwnEvent {
            let mut usage = field("usage", self.final_usage(finish));
            if self.engine == Vllm {
                usage += &self.draft_fields(finish);
            }
            out.extend([&self.head, "]", &usage, &self.closing_fields(finish), "}\n\n"]);
        }
        out.push_str(DONE);
    }

    /// An error after the 200. TensorRT-LLM says nothing: it drops the connection.
    pub(super) fn error(&mut self, out: &mut String, error: &Refusal) {
        match self.engine {
            Trtllm => {}
            Ollama => self.text(out, Channel::Answer, "", 0, None),
            engine => {
                let done = if matches!(engine, LlamaServer | Openai) { "" } else { DONE };
                out.extend(["data: ", &error.nested(engine).to_string(), "\n\n", done]);
            }
        }
    }

    /// An event that stops in the middle of its JSON, in a stream that ends as if all were well.
    pub(super) fn malformed(&self, out: &mut String) {
        out.extend([&self.head, "{\"index\":\n\n", DONE]);
    }

    fn finishes_with_last_token(&self) -> bool {
        match self.engine {
            Vllm => true,
            Trtllm => !self.trtllm_harmony,
            LlamaServer | Sglang | Ollama | Openai | Generic => false,
        }
    }

    /// Everything after an event's text.
    fn end_event(&mut self, out: &mut String, tokens_so_far: u32, finish: Option<&Finish>) {
        out.push_str(r#","logprobs":null,"finish_reason":"#);
        match finish {
            None => out.push_str("null"),
            Some(finish) => out.extend(["\"", finish.reason, "\"", &self.finish_choice_fields(finish)]),
        }
        out.push_str("}]");
        self.write_running_usage(out, tokens_so_far);
        if let Some(finish) = finish {
            self.finish_is_due = false;
            if self.usage == UsagePlace::FinishEvent {
                out.push_str(&field("usage", self.final_usage(finish)));
            }
            if self.usage != UsagePlace::OwnEvent {
                out.push_str(&self.closing_fields(finish));
            }
        }
        out.push_str("}\n\n");
    }

    fn write_running_usage(&self, out: &mut String, tokens_so_far: u32) {
        let (prompt, output) = match (self.engine, self.usage) {
            _ if self.continuous_usage => (self.prompt_tokens, tokens_so_far),
            (Ollama, UsagePlace::OwnEvent) if !self.is_chat => (0, 0),
            (Openai, UsagePlace::OwnEvent) => return out.push_str(r#","usage":null"#),
            _ => return,
        };
        let total = prompt + output;
        let _ = write!(
            out,
            r#","usage":{{"prompt_tokens":{prompt},"total_tokens":{total},"completion_tokens":{output}}}"#
        );
    }

    fn final_usage(&self, finish: &Finish) -> Value {
        let mut usage = json!({
            "prompt_tokens": self.prompt_tokens,
            "total_tokens": self.prompt_tokens + finish.output_tokens,
            "completion_tokens": finish.output_tokens,
        });
        if self.cache_report {
            usage["prompt_tokens_details"] = json!({"cached_tokens": finish.cached_tokens});
        }
        match self.engine {
            Sglang => usage["reasoning_tokens"] = json!(finish.reasoning_tokens),
            Vllm if finish.reasoning_tokens == 0 => {}
            Vllm | Openai => {
                usage["completion_tokens_details"] = json!({"reasoning_tokens": finish.reasoning_tokens});
            }
            _ => {}
        }
        usage
    }

    /// What stands beside the finish reason.
    fn finish_choice_fields(&self, finish: &Finish) -> String {
        match self.engine {
            Vllm => field("stop_reason", Value::Null),
            Trtllm => field("stop_reason", Value::Null) + &self.draft_fields(finish),
            Sglang => field("matched_stop", Value::Null),
            _ => String::new(),
        }
    }

    /// What only the last event before `[DONE]` carries.
    fn closing_fields(&self, finish: &Finish) -> String {
        match self.engine {
            Vllm => field("system_fingerprint", json!(format!("vllm-{}-sim", Vllm.version()))),
            LlamaServer => field("timings", self.timings(finish)),
            _ => String::new(),
        }
    }

    fn timings(&self, finish: &Finish) -> Value {
        let mut timings = json!({"cache_n": finish.cached_tokens});
        for (phase, tokens, time) in [
            ("prompt", self.prompt_tokens - finish.cached_tokens, finish.prefill),
            ("predicted", finish.output_tokens, finish.decode),
        ] {
            let seconds = time.as_secs_f64();
            timings[format!("{phase}_n")] = json!(tokens);
            timings[format!("{phase}_ms")] = json!(seconds * 1e3);
            timings[format!("{phase}_per_token_ms")] = json!(seconds * 1e3 / f64::from(tokens));
            timings[format!("{phase}_per_second")] = json!(f64::from(tokens) / seconds);
        }
        if let Some(drafts) = &finish.drafts {
            timings["draft_n"] = json!(drafts.drafted);
            timings["draft_n_accepted"] = json!(drafts.accepted);
        }
        timings
    }

    /// The request's own speculation figures, for the engines that send them apart from timings.
    fn draft_fields(&self, finish: &Finish) -> String {
        let Some(drafts) = &finish.drafts else { return String::new() };
        let figures = |[steps, drafted, accepted, histogram]: [&str; 4]| {
            json!({
                steps: drafts.steps,
                drafted: drafts.drafted,
                accepted: drafts.accepted,
                histogram: drafts.histogram(),
            })
        };
        match self.engine {
            Vllm => field("metrics", json!({"speculative_decoding": figures(VLLM_DRAFT_KEYS)})),
            Trtllm => field("speculative_decoding", figures(TRTLLM_DRAFT_KEYS)),
            Sglang => field("sglext", json!({"spec_tokens_details": figures(SGLANG_DRAFT_KEYS)})),
            _ => String::new(),
        }
    }
}

/// A further member of an open JSON object.
fn field(name: &str, value: Value) -> String {
    format!(r#","{name}":{value}"#)
}
