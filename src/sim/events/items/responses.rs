//! The events of `/v1/responses`. llama-server's are bare: they have no sequence numbers or indexes.

use std::fmt::Write;

use serde_json::{Value, json};

use super::response_object::ResponseObject;
use super::{FinalStats, Item, ItemEvents, ItemKind, Opening, begin_event, joined, write_event};
use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::api_error::ApiError;
use crate::sim::json::push_string;
use crate::sim::request::GenerationRequest;
use crate::sim::state::SimState;

pub(in crate::sim::events) struct ResponsesEvents {
    engine: Dialect,
    request_number: u64,
    /// Whether reasoning is streamed as its summary.
    is_summarised: bool,
    response: ResponseObject,
    sent_events: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Added,
    Done,
}

/// The names that the events of an item's text have.
struct TextEvents {
    /// Of its `.delta` and `.done` events, without that ending.
    text: &'static str,
    /// Of the events that open and close its part, without the ending, and the key of the part's index.
    part: Option<(&'static str, &'static str)>,
}

impl ResponsesEvents {
    pub(in crate::sim::events) fn new(
        state: &SimState,
        request: &GenerationRequest,
        request_number: u64,
    ) -> Self {
        let engine = state.config.engine;
        let asks_for_summary =
            request.echoed_fields.get("reasoning").is_some_and(|reasoning| reasoning["summary"].is_string());
        Self {
            engine,
            request_number,
            is_summarised: asks_for_summary && matches!(engine, Openai | Sglang),
            response: ResponseObject::new(state, request, request_number),
            sent_events: 0,
        }
    }

    fn is_bare(&self) -> bool {
        self.engine == LlamaServer
    }

    fn text_events(&self, item: &Item) -> TextEvents {
        let content = Some(("response.content_part", "content_index"));
        let (text, part) = match item.kind {
            ItemKind::Text => ("response.output_text", content),
            ItemKind::Reasoning if self.is_summarised => (
                "response.reasoning_summary_text",
                Some(("response.reasoning_summary_part", "summary_index")),
            ),
            ItemKind::Reasoning => ("response.reasoning_text", content.filter(|_| !self.is_bare())),
            ItemKind::Call(_) => ("response.function_call_arguments", None),
        };
        TextEvents { text, part }
    }

    fn item_id(&self, item: &Item) -> String {
        let prefix = match &item.kind {
            ItemKind::Call(call) if self.is_bare() => return format!("fc_{}", call.id),
            ItemKind::Call(_) => "fc",
            ItemKind::Reasoning => "rs",
            ItemKind::Text => "msg",
        };
        format!("{prefix}_{}_{}", self.request_number, item.index)
    }

    fn part(&self, item: &Item, stage: Stage) -> Value {
        let text = &item.text;
        match (&item.kind, self.engine, stage) {
            (ItemKind::Reasoning, _, _) if self.is_summarised => {
                json!({"type": "summary_text", "text": text})
            }
            (ItemKind::Reasoning, _, _) => json!({"type": "reasoning_text", "text": text}),
            (_, LlamaServer, Stage::Added) => json!({"type": "output_text", "text": text}),
            (_, Vllm, Stage::Done) => {
                json!({"type": "output_text", "text": text, "annotations": [], "logprobs": null})
            }
            _ => json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []}),
        }
    }

    fn item(&self, item: &Item, stage: Stage) -> Value {
        let id = self.item_id(item);
        let (status, parts) = match stage {
            Stage::Added => ("in_progress", json!([])),
            Stage::Done => ("completed", json!([self.part(item, stage)])),
        };
        let common = match &item.kind {
            ItemKind::Text => json!({"id": id, "type": "message", "role": "assistant", "content": parts}),
            ItemKind::Reasoning if self.is_summarised => {
                json!({"id": id, "type": "reasoning", "summary": parts})
            }
            ItemKind::Reasoning => json!({"id": id, "type": "reasoning", "summary": [], "content": parts}),
            ItemKind::Call(call) => {
                let ids = if self.is_bare() {
                    json!({"call_id": id})
                } else {
                    json!({"id": id, "call_id": call.id})
                };
                joined(ids, json!({"type": "function_call", "name": call.name, "arguments": item.text}))
            }
        };
        let own = match (self.engine, &item.kind, stage) {
            (Vllm, ItemKind::Text, _) => json!({"phase": null}),
            (Vllm, ItemKind::Reasoning, Stage::Added) => json!({"content": null, "encrypted_content": null}),
            (Vllm, ItemKind::Reasoning, Stage::Done) => json!({"encrypted_content": null}),
            (Vllm, ItemKind::Call(_), _) => json!({"async": null, "caller": null, "namespace": null}),
            (LlamaServer, ItemKind::Reasoning, Stage::Added) => json!({"encrypted_content": ""}),
            (LlamaServer, ItemKind::Reasoning, Stage::Done) => {
                return joined(common, json!({"encrypted_content": ""}));
            }
            _ => json!({}),
        };
        joined(joined(common, own), json!({"status": status}))
    }

    fn write(&mut self, out: &mut String, name: &str, mut fields: Value) {
        if !self.is_bare() {
            fields["sequence_number"] = json!(self.sent_events);
        }
        self.sent_events += 1;
        write_event(out, name, &fields);
    }

    fn write_item(&mut self, out: &mut String, name: &str, item: &Item, stage: Stage) {
        let mut fields = json!({"item": self.item(item, stage)});
        if !self.is_bare() {
            fields["output_index"] = json!(item.index);
        }
        self.write(out, name, fields);
    }

    fn write_part(&mut self, out: &mut String, ending: &str, item: &Item, stage: Stage) {
        if let Some((name, _)) = self.text_events(item).part {
            begin_event(out, &[name, ending].concat());
            let _ = write!(out, r#","part":{}"#, self.part(item, stage));
            self.end_event_in_item(out, item);
        }
    }

    /// Leaves the event open.
    fn begin_text_event(&self, out: &mut String, ending: &str, item: &Item, key: &str, text: &str) {
        begin_event(out, &[self.text_events(item).text, ending].concat());
        out.extend([",\"", key, "\":"]);
        push_string(out, text);
        if item.kind == ItemKind::Text && !self.is_bare() {
            out.push_str(r#","logprobs":[]"#);
        }
    }

    /// Ends an open event with the fields that say where it belongs.
    fn end_event_in_item(&mut self, out: &mut String, item: &Item) {
        out.extend([r#","item_id":""#, &self.item_id(item), "\""]);
        if !self.is_bare() {
            if let Some((_, index_key)) = self.text_events(item).part {
                out.extend([",\"", index_key, "\":0"]);
            }
            let _ = write!(out, r#","output_index":{},"sequence_number":{}"#, item.index, self.sent_events);
        }
        self.sent_events += 1;
        out.push_str("}\n\n");
    }
}

impl ItemEvents for ResponsesEvents {
    const TEXT_EVENT: &str = "response.output_text.delta";

    fn opening(&self) -> Opening {
        match self.engine {
            Vllm | Trtllm | Openai | Generic | Tei => Opening::BeforePrefill,
            LlamaServer | Sglang => Opening::AfterPrefill,
            Ollama => Opening::WithFirstText,
        }
    }

    fn streams_reasoning(&self) -> bool {
        self.engine.streams_reasoning() || self.is_summarised
    }

    fn begin(&mut self, out: &mut String, _cached_tokens: u32) {
        for name in ["response.created", "response.in_progress"] {
            self.write(out, name, json!({"response": self.response.in_progress()}));
        }
    }

    fn open(&mut self, out: &mut String, item: &Item) {
        self.write_item(out, "response.output_item.added", item, Stage::Added);
        self.write_part(out, ".added", item, Stage::Added);
    }

    fn add(&mut self, out: &mut String, item: &Item, text: &str) {
        self.begin_text_event(out, ".delta", item, "delta", text);
        self.end_event_in_item(out, item);
    }

    fn close(&mut self, out: &mut String, item: &Item) {
        match &item.kind {
            ItemKind::Reasoning | ItemKind::Call(_) if self.is_bare() => {}
            ItemKind::Reasoning | ItemKind::Text => {
                self.begin_text_event(out, ".done", item, "text", &item.text);
                self.end_event_in_item(out, item);
            }
            ItemKind::Call(call) => {
                self.begin_text_event(out, ".done", item, "arguments", &item.text);
                out.push_str(r#","name":"#);
                push_string(out, &call.name);
                self.end_event_in_item(out, item);
            }
        }
        self.write_part(out, ".done", item, Stage::Done);
        self.write_item(out, "response.output_item.done", item, Stage::Done);
    }

    fn finish(&mut self, out: &mut String, items: &[Item], stats: &FinalStats) {
        let output = items.iter().map(|item| self.item(item, Stage::Done)).collect();
        let (name, response) = self.response.finished(output, stats);
        self.write(out, name, json!({"response": response}));
    }

    fn fail(&mut self, out: &mut String, error: &ApiError) {
        let fields = json!({"code": "server_error", "message": error.fields(self.engine)["message"]});
        match self.engine {
            Vllm | Ollama => {}
            LlamaServer => out.push_str(&format!("data: {}\n\n", error.nested_body(self.engine))),
            Trtllm | Openai => self.write(out, "error", joined(fields, json!({"param": null}))),
            Sglang | Generic | Tei => {
                self.write(out, "response.failed", json!({"response": self.response.failed(fields)}))
            }
        }
    }
}
