//! The parts of a request's body, in no protocol's own form.

use std::borrow::Cow;

use bytes::Bytes;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Message, OwnFields};

/// A prompt. Every protocol takes messages or text, and turns them into its own form.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Content {
    Messages(Vec<Message>),
    Text(String),
    /// Only for a protocol that `takes_token_ids`.
    Ids(Vec<u32>),
}

/// What each request carries besides its prompt, once the engine is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RequestShape {
    /// The fields that are the same in every request.
    pub fields: Map<String, Value>,
    /// `max_tokens` or `max_completion_tokens`.
    pub limit_field: String,
    /// Whether the server is asked to make replies as long as their limit. Release 0.1.0 also set it
    /// where that was only wanted.
    pub exact_output: bool,
    /// Whether replies are meant to be that long, and the server cannot be asked.
    pub exact_output_unmet: bool,
    /// Whether synthetic prompts are sent as token ids.
    pub token_ids: bool,
    /// Absent if requests may profit from the prefix cache.
    pub cache_bust: Option<CacheBust>,
}

/// How requests are kept from hitting the server's prefix cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CacheBust {
    /// A few words before the prompt, different in every request.
    Marker,
    /// vLLM's `cache_salt`, different in every request.
    CacheSalt,
    /// llama-server's `cache_prompt: false`.
    CachePrompt,
}

/// The name and the value of the field that holds the prompt.
pub(super) enum PromptField<'a> {
    Json(&'static str, Value),
    /// As a `Value`, a long list of ids would take twenty times its memory.
    Ids(&'static str, &'a [u32]),
}

impl Content {
    /// The words alone; token ids have none.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Messages(messages) => {
                messages.iter().map(Message::text).collect::<Vec<_>>().join("\n\n").into()
            }
            Self::Ids(_) => "".into(),
        }
    }

    /// `None` for token ids.
    pub fn text_bytes(&self) -> Option<u64> {
        self.sum_over_texts(str::len)
    }

    pub fn text_words(&self) -> Option<u64> {
        self.sum_over_texts(|text| text.split_ascii_whitespace().count())
    }

    fn sum_over_texts(&self, measure: fn(&str) -> usize) -> Option<u64> {
        match self {
            Self::Text(text) => Some(measure(text) as u64),
            Self::Messages(messages) => {
                Some(messages.iter().map(|message| measure(&message.text()) as u64).sum())
            }
            Self::Ids(_) => None,
        }
    }
}

impl RequestShape {
    pub fn forces_length(&self) -> bool {
        self.exact_output && self.sends_ignore_eos()
    }

    pub fn wants_exact_output(&self) -> bool {
        self.exact_output || self.exact_output_unmet
    }

    pub fn sends_ignore_eos(&self) -> bool {
        self.fields.get("ignore_eos") == Some(&Value::Bool(true))
    }

    pub fn asks_for_json(&self) -> bool {
        let kind = self.fields.get("response_format").and_then(|format| format["type"].as_str());
        kind.is_some_and(|kind| kind != "text")
    }

    /// Whether it has stop strings or stop tokens, which can end a reply anywhere.
    pub fn has_own_stops(&self) -> bool {
        ["stop", "stop_token_ids"].iter().filter_map(|name| self.fields.get(*name)).any(holds_a_stop)
    }
}

fn holds_a_stop(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(stops) => stops.iter().any(holds_a_stop),
        _ => true,
    }
}

impl CacheBust {
    /// The request's field that does it, if the server has to do it.
    pub fn field(self) -> Option<&'static str> {
        match self {
            Self::Marker => None,
            Self::CacheSalt => Some("cache_salt"),
            Self::CachePrompt => Some("cache_prompt"),
        }
    }
}

struct Body<'a> {
    shape: &'a RequestShape,
    prompt: PromptField<'a>,
    own_fields: &'a OwnFields,
    max_tokens: u32,
    salt: &'a str,
}

impl Serialize for Body<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut body = serializer.serialize_map(None)?;
        for (name, value) in &self.shape.fields {
            body.serialize_entry(name, value)?;
        }
        for (field, json) in self.own_fields.iter() {
            let value: &RawValue = serde_json::from_str(json).expect("it was written as JSON");
            body.serialize_entry(field.name(), value)?;
        }
        body.serialize_entry(&self.shape.limit_field, &self.max_tokens)?;
        if self.shape.cache_bust == Some(CacheBust::CacheSalt) {
            body.serialize_entry("cache_salt", self.salt)?;
        }
        match &self.prompt {
            PromptField::Json(name, value) => body.serialize_entry(name, value)?,
            PromptField::Ids(name, ids) => body.serialize_entry(name, ids)?,
        }
        body.end()
    }
}

pub(super) fn body(
    shape: &RequestShape,
    prompt: PromptField<'_>,
    own_fields: &OwnFields,
    max_tokens: u32,
    salt: &str,
) -> Bytes {
    let body = Body { shape, prompt, own_fields, max_tokens, salt };
    let mut json = serde_json::to_vec(&body).expect("maps with string keys always serialise");
    // Many long bodies wait in a queue, where spare capacity adds up.
    json.shrink_to_fit();
    json.into()
}
