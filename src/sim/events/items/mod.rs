//! Responses and Messages stream a reply as items, each opened, added to and closed. Messages calls them blocks.

mod messages;
mod response_object;
mod responses;
#[cfg(test)]
mod tests;

use std::fmt::Write;

use serde_json::Value;

use super::calls::CallHead;
use super::{Delta, EventWriter, FinalStats, TokenCounts};
use crate::sim::Dialect;
use crate::sim::api_error::ApiError;

pub(super) use messages::MessagesEvents;
pub(super) use responses::ResponsesEvents;

pub(super) struct Item {
    index: usize,
    kind: ItemKind,
    /// So far. Of a call, its arguments.
    text: String,
}

#[derive(PartialEq)]
enum ItemKind {
    Reasoning,
    Text,
    Call(CallHead),
}

/// When a stream's first event leaves.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opening {
    BeforePrefill,
    AfterPrefill,
    WithFirstText,
}

/// The events of one protocol.
pub(super) trait ItemEvents: Send {
    /// The event that the fault `malformed` breaks.
    const TEXT_EVENT: &str;

    fn opening(&self) -> Opening;
    fn streams_reasoning(&self) -> bool;
    fn begin(&mut self, out: &mut String, cached_tokens: u32);
    fn open(&mut self, out: &mut String, item: &Item);
    fn add(&mut self, out: &mut String, item: &Item, text: &str);
    fn close(&mut self, out: &mut String, item: &Item);
    fn finish(&mut self, out: &mut String, items: &[Item], stats: &FinalStats);
    fn fail(&mut self, out: &mut String, error: &ApiError);
}

pub(super) struct ItemWriter<Events> {
    events: Events,
    /// llama-server closes no item until the reply ends.
    closes_items_at_end: bool,
    has_begun: bool,
    cached_tokens: u32,
    items: Vec<Item>,
    closed_items: usize,
}

impl<Events: ItemEvents> ItemWriter<Events> {
    pub(super) fn new(engine: Dialect, events: Events) -> Self {
        let closes_items_at_end = engine == Dialect::LlamaServer;
        Self {
            events,
            closes_items_at_end,
            has_begun: false,
            cached_tokens: 0,
            items: Vec::new(),
            closed_items: 0,
        }
    }

    fn begin(&mut self, out: &mut String) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.events.begin(out, self.cached_tokens);
        }
    }

    /// Opens an item, unless the latest one is of that kind.
    fn enter(&mut self, out: &mut String, kind: ItemKind) {
        if self.items.last().is_some_and(|item| item.kind == kind) {
            return;
        }
        self.begin(out);
        if !self.closes_items_at_end {
            self.close_items(out);
        }
        let item = Item { index: self.items.len(), kind, text: String::new() };
        self.events.open(out, &item);
        self.items.push(item);
    }

    fn add(&mut self, out: &mut String, text: &str) {
        if let Some(item) = self.items.last_mut().filter(|_| !text.is_empty()) {
            item.text.push_str(text);
            self.events.add(out, item, text);
        }
    }

    fn close_items(&mut self, out: &mut String) {
        for item in &self.items[self.closed_items..] {
            self.events.close(out, item);
        }
        self.closed_items = self.items.len();
    }

    fn shows_reasoning(&self, delta: &Delta) -> bool {
        self.events.streams_reasoning() && !delta.reasoning.is_empty()
    }
}

impl<Events: ItemEvents> EventWriter for ItemWriter<Events> {
    fn write_announcement(&mut self, out: &mut String) {
        if self.events.opening() == Opening::BeforePrefill {
            self.begin(out);
        }
    }

    fn write_start(&mut self, out: &mut String, cached_tokens: u32) {
        self.cached_tokens = cached_tokens;
        if self.events.opening() == Opening::AfterPrefill {
            self.begin(out);
        }
    }

    fn shows_text(&self, delta: &Delta) -> bool {
        self.shows_reasoning(delta) || !delta.answer.is_empty() || !delta.calls.is_empty()
    }

    fn write_tokens(&mut self, out: &mut String, delta: &Delta, _: TokenCounts, _: Option<&FinalStats>) {
        if self.shows_reasoning(delta) {
            self.enter(out, ItemKind::Reasoning);
            self.add(out, &delta.reasoning);
        }
        for call in &delta.calls {
            if let Some(head) = &call.head {
                self.enter(out, ItemKind::Call(head.clone()));
            }
            self.add(out, &call.arguments);
        }
        if !delta.answer.is_empty() {
            self.enter(out, ItemKind::Text);
            self.add(out, &delta.answer);
        }
    }

    fn write_finish(&mut self, out: &mut String, stats: &FinalStats) {
        self.begin(out);
        self.close_items(out);
        self.events.finish(out, &self.items, stats);
    }

    fn write_error(&mut self, out: &mut String, error: &ApiError) {
        self.events.fail(out, error);
    }

    fn write_malformed(&self, out: &mut String) {
        begin_event(out, Events::TEXT_EVENT);
        out.push_str(",\"delta\":\n\n");
    }
}

/// Leaves the event's object open.
fn begin_event(out: &mut String, name: &str) {
    out.extend(["event: ", name, "\ndata: {\"type\":\"", name, "\""]);
}

fn write_event(out: &mut String, name: &str, fields: &Value) {
    begin_event(out, name);
    for (key, value) in fields.as_object().into_iter().flatten() {
        let _ = write!(out, r#","{key}":{value}"#);
    }
    out.push_str("}\n\n");
}

/// The fields of both objects.
fn joined(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}
