//! Serialises a request.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::protocol::{CacheBust, Message, Protocol, RequestShape};

/// A prompt, in whichever form it has. Either endpoint takes messages or text.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Content {
    Messages(Vec<Message>),
    Text(String),
    Ids(Vec<u32>),
}

impl Content {
    /// The words alone; token ids have none.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Messages(messages) => {
                messages.iter().map(|message| message.text()).collect::<Vec<_>>().join("\n\n").into()
            }
            Self::Ids(_) => "".into(),
        }
    }
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    fields: &'a Map<String, Value>,
    #[serde(flatten)]
    own_fields: Map<String, Value>,
    #[serde(flatten)]
    input: Input<'a>,
}

#[derive(Serialize)]
enum Input<'a> {
    #[serde(rename = "messages")]
    Messages(Vec<Value>),
    #[serde(rename = "prompt")]
    Text(Cow<'a, str>),
    #[serde(rename = "prompt")]
    Ids(&'a [u32]),
}

/// `salt` is sent only if that is how the cache is kept cold.
pub(crate) fn write(
    shape: &RequestShape,
    endpoint: Protocol,
    content: &Content,
    max_tokens: u32,
    salt: &str,
) -> Bytes {
    let mut own_fields = Map::new();
    own_fields.insert(shape.limit_field.clone(), max_tokens.into());
    if shape.cache_bust == Some(CacheBust::CacheSalt) {
        own_fields.insert("cache_salt".to_owned(), salt.into());
    }
    let input = match (content, endpoint) {
        (Content::Ids(ids), _) => Input::Ids(ids),
        (Content::Messages(messages), Protocol::Chat) => Input::Messages(
            messages
                .iter()
                .map(|m| serde_json::json!({"role": m.role.name(), "content": m.text()}))
                .collect(),
        ),
        (Content::Text(text), Protocol::Chat) => {
            Input::Messages(vec![serde_json::json!({"role": "user", "content": text})])
        }
        (_, Protocol::Completions) => Input::Text(content.text()),
    };
    let body = Body { fields: &shape.fields, own_fields, input };
    let mut json = serde_json::to_vec(&body).expect("maps with string keys always serialise");
    // Many long bodies wait in a queue, where spare capacity adds up.
    json.shrink_to_fit();
    json.into()
}
