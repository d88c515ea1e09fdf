//! The parts of a request's body, in no protocol's own form.

use std::borrow::Cow;

use bytes::Bytes;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use super::{Image, Message, PoolingInputs, Requirements};

const CONSTRAINING_FIELDS: [&str; 10] = [
    "ignore_eos",
    "min_tokens",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "structured_outputs",
    "guided_json",
    "json_schema",
    "grammar",
];

/// A prompt. Every protocol takes messages or text, and turns them into its own form.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Content {
    Messages(Vec<Message>),
    Text(String),
    /// Only for a protocol that `takes_token_ids`.
    Ids(Vec<u32>),
    /// Only for embeddings and rerank.
    Inputs(PoolingInputs),
}

/// What each request carries besides its prompt, once the engine is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RequestShape {
    /// The fields that are the same in every request.
    pub fields: Map<String, Value>,
    /// `max_tokens` or `max_completion_tokens`. Empty where nothing is generated.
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
    /// For a protocol that keeps the system prompt apart from the messages.
    Several(Map<String, Value>),
    /// As a `Value`, a long list of ids would take twenty times its memory.
    Ids(&'static str, &'a [u32]),
}

impl Content {
    /// Text is one message of the user's.
    pub fn messages(&self) -> Cow<'_, [Message]> {
        match self {
            Self::Messages(messages) => messages.into(),
            Self::Text(_) | Self::Ids(_) | Self::Inputs(_) => {
                vec![Message::user(self.text().into_owned())].into()
            }
        }
    }

    /// Text is one input.
    pub fn inputs(&self) -> Cow<'_, PoolingInputs> {
        match self {
            Self::Inputs(inputs) => Cow::Borrowed(inputs),
            Self::Messages(_) | Self::Text(_) | Self::Ids(_) => {
                Cow::Owned(PoolingInputs { query: None, texts: vec![self.text().into_owned()] })
            }
        }
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let messages = if let Self::Messages(messages) = self { messages.as_slice() } else { &[] };
        messages.iter().flat_map(Message::images)
    }

    /// The words alone; token ids have none.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Messages(messages) => {
                messages.iter().map(Message::text).collect::<Vec<_>>().join("\n\n").into()
            }
            Self::Inputs(inputs) => inputs.all_texts().collect::<Vec<_>>().join("\n\n").into(),
            Self::Ids(_) => "".into(),
        }
    }

    pub fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Messages(_) | Self::Ids(_) | Self::Inputs(_) => self.text().into_owned(),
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
            Self::Inputs(inputs) => Some(inputs.all_texts().map(|text| measure(text) as u64).sum()),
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

    /// For a question whose answer matters: without tools, a schema or a forced length.
    pub fn unconstrained(&self) -> Self {
        let mut shape = self.clone();
        shape.fields.retain(|name, _| !CONSTRAINING_FIELDS.contains(&name.as_str()));
        for name in ["text", "output_config"] {
            if let Some(Value::Object(inner)) = shape.fields.get_mut(name) {
                inner.shift_remove("format");
            }
        }
        shape
    }

    pub fn asks_for_json(&self) -> bool {
        Requirements::of(&self.fields).format.is_some()
    }

    /// Whether it has stop strings or stop tokens, which can end a reply anywhere.
    pub fn has_own_stops(&self) -> bool {
        ["stop", "stop_sequences", "stop_token_ids"]
            .iter()
            .filter_map(|name| self.fields.get(*name))
            .any(holds_a_stop)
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
    own_fields: Map<String, Value>,
    max_tokens: u32,
    salt: &'a str,
}

impl Serialize for Body<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut body = serializer.serialize_map(None)?;
        let common_fields = self.shape.fields.iter().filter(|(name, _)| !self.own_fields.contains_key(*name));
        for (name, value) in common_fields.chain(&self.own_fields) {
            body.serialize_entry(name, value)?;
        }
        if !self.shape.limit_field.is_empty() {
            body.serialize_entry(&self.shape.limit_field, &self.max_tokens)?;
        }
        if self.shape.cache_bust == Some(CacheBust::CacheSalt) {
            body.serialize_entry("cache_salt", self.salt)?;
        }
        match &self.prompt {
            PromptField::Json(name, value) => body.serialize_entry(name, value)?,
            PromptField::Several(fields) => {
                fields.iter().try_for_each(|(name, value)| body.serialize_entry(name, value))?;
            }
            PromptField::Ids(name, ids) => body.serialize_entry(name, ids)?,
        }
        body.end()
    }
}

pub(super) fn body(
    shape: &RequestShape,
    prompt: PromptField<'_>,
    mut own_fields: Map<String, Value>,
    max_tokens: u32,
    salt: &str,
) -> Bytes {
    // A schema may share its object with a setting of the whole run, such as the reasoning effort.
    for (name, own) in &mut own_fields {
        if let (Value::Object(own), Some(Value::Object(common))) = (own, shape.fields.get(name)) {
            merge_fields(own, common);
        }
    }
    let body = Body { shape, prompt, own_fields, max_tokens, salt };
    let mut json = serde_json::to_vec(&body).expect("maps with string keys always serialise");
    // Many long bodies wait in a queue, where spare capacity adds up.
    json.shrink_to_fit();
    json.into()
}

/// Objects merge key by key, and `null` removes, as in a JSON merge patch (RFC 7396).
pub(crate) fn merge_fields(fields: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (name, value) in patch {
        match (fields.get_mut(name), value) {
            (_, Value::Null) => {
                fields.shift_remove(name);
            }
            (Some(Value::Object(inner)), Value::Object(more)) => merge_fields(inner, more),
            _ => {
                fields.insert(name.clone(), value.clone());
            }
        }
    }
}

pub(super) fn fields(object: Value) -> Map<String, Value> {
    match object {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

/// Every text at any depth under these fields of a body, but for those that name a type or a role.
pub(super) fn texts_under<'a>(body: &'a mut Value, names: &[&str]) -> Vec<&'a mut Value> {
    let fields = body.as_object_mut().into_iter().flatten();
    let mut texts = Vec::new();
    for (_, value) in fields.filter(|(name, _)| names.contains(&name.as_str())) {
        add_texts(value, &mut texts);
    }
    texts
}

pub(super) fn add_texts<'a>(value: &'a mut Value, texts: &mut Vec<&'a mut Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| add_texts(item, texts)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "type" | "role" => {}
                    // An image is shown as its hash, which is short and no text.
                    "image_url" | "detail" | "source" => {}
                    // A call's arguments, whose keys and numbers are the user's too.
                    "input" => {
                        *field = field.to_string().into();
                        texts.push(field);
                    }
                    _ => add_texts(field, texts),
                }
            }
        }
        text => texts.push(text),
    }
}
