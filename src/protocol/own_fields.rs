//! The fields of a request that come with one prompt, and not with every request of a run.

use std::sync::Arc;

use serde_json::Value;

/// A field that a prompt may bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum OwnField {
    Tools,
    ToolChoice,
    ResponseFormat,
}

/// Each as JSON in chat's form. It is kept as text, which takes a fraction of a parsed value's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct OwnFields(Vec<(OwnField, Arc<str>)>);

impl OwnField {
    pub const ALL: [Self; 3] = [Self::Tools, Self::ToolChoice, Self::ResponseFormat];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::ToolChoice => "tool_choice",
            Self::ResponseFormat => "response_format",
        }
    }
}

impl OwnFields {
    pub const NONE: &Self = &Self(Vec::new());

    pub fn add(&mut self, field: OwnField, value: &Value) {
        self.0.push((field, value.to_string().into()));
    }

    pub fn remove(&mut self, field: OwnField) {
        self.0.retain(|(own, _)| *own != field);
    }

    pub fn has(&self, field: OwnField) -> bool {
        self.iter().any(|(own, _)| own == field)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` without tools, and where a server may leave them out since none is to be called.
    pub fn tool_words(&self) -> Option<u64> {
        if self.iter().any(|field| field == (OwnField::ToolChoice, "\"none\"")) {
            return None;
        }
        let (_, json) = self.iter().find(|(field, _)| *field == OwnField::Tools)?;
        Some(json.split_ascii_whitespace().count() as u64)
    }

    pub fn iter(&self) -> impl Iterator<Item = (OwnField, &str)> {
        self.0.iter().map(|(field, json)| (*field, &**json))
    }
}
