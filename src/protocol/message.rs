//! A message of a conversation, in no protocol's own form.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::Image;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Message {
    pub role: Role,
    pub parts: Vec<MessagePart>,
    /// Of the speaker, or of the tool whose result it is.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum MessagePart {
    Text(String),
    /// Only in a message of the user's.
    Image(Image),
    /// Recorded with an earlier reply. Chat templates drop most of it.
    Reasoning(String),
    ToolCall(ToolCall),
    ToolResult {
        call_id: String,
        text: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON as the model wrote it, which need not be valid.
    pub arguments: String,
}

impl ToolCall {
    /// Absent unless they are a JSON object.
    pub fn parsed_arguments(&self) -> Option<Map<String, Value>> {
        serde_json::from_str(&self.arguments).ok()
    }
}

impl Role {
    const ALL: [Self; 5] = [Self::System, Self::Developer, Self::User, Self::Assistant, Self::Tool];

    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Developer => "developer",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }
}

impl Message {
    pub fn new(role: Role, text: String) -> Self {
        Self { role, parts: vec![MessagePart::Text(text)], name: None }
    }

    pub fn user(text: String) -> Self {
        Self::new(Role::User, text)
    }

    pub fn assistant(text: String) -> Self {
        Self::new(Role::Assistant, text)
    }

    pub fn tool_result(call_id: String, text: String) -> Self {
        Self { role: Role::Tool, parts: vec![MessagePart::ToolResult { call_id, text }], name: None }
    }

    /// Its text and its tool results, joined by line breaks as vLLM joins the parts of a message.
    pub fn text(&self) -> Cow<'_, str> {
        if let [MessagePart::Text(text)] = self.parts.as_slice() {
            return text.into();
        }
        let texts = self.parts.iter().filter_map(|part| match part {
            MessagePart::Text(text) | MessagePart::ToolResult { text, .. } => Some(text.as_str()),
            MessagePart::Image(_) | MessagePart::Reasoning(_) | MessagePart::ToolCall(_) => None,
        });
        texts.collect::<Vec<_>>().join("\n").into()
    }

    /// What it holds that [`Self::text`] leaves out.
    pub fn other_texts(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().flat_map(|part| match part {
            MessagePart::Text(_) | MessagePart::Image(_) | MessagePart::ToolResult { .. } => Vec::new(),
            MessagePart::Reasoning(text) => vec![text.as_str()],
            MessagePart::ToolCall(call) => vec![call.name.as_str(), &call.arguments],
        })
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match part {
            MessagePart::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.parts.iter().filter_map(|part| match part {
            MessagePart::Image(image) => Some(image),
            _ => None,
        })
    }

    /// Its text as a string; or with any image, a list of its texts and images in their order.
    pub(super) fn content(&self, text_type: &str, image_part: fn(&Image) -> Value) -> Value {
        if self.images().next().is_none() {
            return self.text().into();
        }
        let parts = self.parts.iter().filter_map(|part| match part {
            MessagePart::Text(text) if !text.is_empty() => Some(json!({"type": text_type, "text": text})),
            MessagePart::Image(image) => Some(image_part(image)),
            _ => None,
        });
        parts.collect()
    }

    pub fn reasoning(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            MessagePart::Reasoning(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// The id of the call that it is the result of.
    pub fn answered_call(&self) -> Option<&str> {
        self.parts.iter().find_map(|part| match part {
            MessagePart::ToolResult { call_id, .. } => Some(call_id.as_str()),
            _ => None,
        })
    }

    pub fn uses_tools(&self) -> bool {
        self.parts.iter().any(|part| match part {
            MessagePart::Text(_) | MessagePart::Image(_) | MessagePart::Reasoning(_) => false,
            MessagePart::ToolCall(_) | MessagePart::ToolResult { .. } => true,
        })
    }

    pub fn into_text(mut self) -> String {
        if let [MessagePart::Text(text)] = self.parts.as_mut_slice() {
            return std::mem::take(text);
        }
        self.text().into_owned()
    }

    /// Behind its text, whose start may be meant to come from the prefix cache.
    pub fn add_images(&mut self, images: Vec<Image>) {
        self.parts.extend(images.into_iter().map(MessagePart::Image));
    }

    pub fn remove_images(&mut self) {
        self.parts.retain(|part| !matches!(part, MessagePart::Image(_)));
    }

    pub fn prepend_text(&mut self, start: &str) {
        match self.parts.first_mut() {
            Some(MessagePart::Text(text)) => text.insert_str(0, start),
            _ => self.parts.insert(0, MessagePart::Text(start.to_owned())),
        }
    }
}
