//! The wire formats of requests and replies: one file each, and nothing elsewhere tests which one it has.

mod chat;
mod completions;
mod content_parts;
mod delta;
mod ending;
pub(crate) mod harmony;
mod image;
mod lazy_json;
mod message;
mod messages;
mod openai;
mod own_fields;
mod pooling;
mod request;
mod requirements;
mod responses;
mod task;
pub(crate) mod token_ids;
mod usage;

use bytes::Bytes;
use clap::ValueEnum;
use http::HeaderName;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::delta::{CallKey, DecodeError, Delta, EventType, FinishReason};
pub(crate) use self::ending::Ending;
pub(crate) use self::image::{Image, replace_images_by_hashes, without_image_data};
pub(crate) use self::message::{Message, MessagePart, Role, ToolCall};
pub(crate) use self::own_fields::{OwnField, OwnFields};
pub(crate) use self::pooling::{
    PooledReply, PoolingInputs, Vector, cosine_similarity, differ_for_any_tokenizer,
};
use self::request::PromptField;
pub(crate) use self::request::{CacheBust, Content, RequestShape, merge_fields};
pub(crate) use self::requirements::{JsonFormat, Requirements, ToolChoice};
pub(crate) use self::task::Task;
pub(crate) use self::usage::Usage;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protocol {
    #[default]
    Chat,
    Completions,
    Responses,
    Messages,
    Embeddings,
    Rerank,
    /// The last two on TEI's own routes. They are chosen by the engine, or by the URL.
    #[value(skip)]
    #[serde(skip)]
    TeiEmbed,
    #[value(skip)]
    #[serde(skip)]
    TeiRerank,
}

/// What the rest of the program may ask of a protocol.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// As `--endpoint` takes it.
    pub name: &'static str,
    /// At the start of a sentence.
    pub title: &'static str,
    /// Below `/v1`, or on TEI's own routes beside it.
    pub path: &'static str,
    /// The `--backend` of a result file in the form of `vllm bench serve`.
    pub vllm_backend: &'static str,
    pub task: Task,
    /// Whether prompts are messages under a chat template, as conversations and questions need.
    pub takes_messages: bool,
    /// Whether a prompt may be token ids, on an engine that takes them.
    pub takes_token_ids: bool,
    /// Whether the server parses replies into reasoning, answer and tool calls, and so can have Harmony errors.
    pub parses_replies: bool,
    /// The field that limits a reply's tokens. Absent where engines differ, and each names its own.
    pub limit_field: Option<&'static str>,
    /// The keys that lead to it in a request's body. Empty if it has none.
    pub reasoning_effort_path: &'static [&'static str],
    /// Whether engines add their own reports to a reply: token ids, and speculation figures.
    pub carries_engine_reports: bool,
    /// Whether servers say that a reply is complete when a limit has cut it.
    pub hides_limits: bool,
    /// The headers that every request needs.
    pub fixed_headers: &'static [(&'static str, &'static str)],
    /// The fields that the measurement depends on, which `--extra-body` cannot set; each with what to do instead.
    pub reserved_fields: &'static [(&'static str, &'static str)],
    /// The fields that say how to reply, and nothing about the work.
    pub transport_fields: &'static [&'static str],
}

type Decode = for<'a> fn(EventType<'_>, data: &'a str) -> Result<Vec<Delta<'a>>, DecodeError>;

/// All that a protocol has to state. It has no defaults, so a new one cannot pass for another.
struct ProtocolDefinition {
    capabilities: Capabilities,
    authorization: fn(api_key: &str) -> Vec<(HeaderName, String)>,
    common_fields: fn(model: &str, temperature: f64) -> Map<String, Value>,
    prompt_field: fn(&Content) -> PromptField<'_>,
    own_field: fn(OwnField, in_chats_form: Value) -> (&'static str, Value),
    prompts_in: fn(body: &mut Value) -> Vec<&mut Value>,
    /// Absent where a reply is one body, which [`PooledReply`] decodes.
    decode: Option<Decode>,
    read_usage: fn(usage: &Value) -> Usage,
}

impl Protocol {
    fn definition(self) -> &'static ProtocolDefinition {
        match self {
            Self::Chat => &chat::DEFINITION,
            Self::Completions => &completions::DEFINITION,
            Self::Responses => &responses::DEFINITION,
            Self::Messages => &messages::DEFINITION,
            Self::Embeddings => &pooling::EMBEDDINGS,
            Self::Rerank => &pooling::RERANK,
            Self::TeiEmbed => &pooling::TEI_EMBED,
            Self::TeiRerank => &pooling::TEI_RERANK,
        }
    }

    /// Those that `--endpoint` names.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn capabilities(self) -> Capabilities {
        self.definition().capabilities
    }

    pub fn task(self) -> Task {
        self.capabilities().task
    }

    pub fn in_tei_dialect(self) -> Self {
        match self {
            Self::Embeddings => Self::TeiEmbed,
            Self::Rerank => Self::TeiRerank,
            other => other,
        }
    }

    /// As `--endpoint` names it.
    pub fn in_common_dialect(self) -> Self {
        match self {
            Self::TeiEmbed => Self::Embeddings,
            Self::TeiRerank => Self::Rerank,
            other => other,
        }
    }

    pub fn is_in_tei_dialect(self) -> bool {
        self != self.in_common_dialect()
    }

    pub fn path(self) -> &'static str {
        self.capabilities().path
    }

    /// The headers that carry an API key.
    pub fn authorization(self, api_key: &str) -> Vec<(HeaderName, String)> {
        (self.definition().authorization)(api_key)
    }

    /// The fields that every server of this protocol is sent.
    pub fn common_fields(self, model: &str, temperature: f64) -> Map<String, Value> {
        (self.definition().common_fields)(model, temperature)
    }

    /// Tools, the choice among them and a schema, as this protocol names and writes them.
    pub fn translated(self, own_fields: &OwnFields) -> Map<String, Value> {
        let translate = |(field, json)| {
            let value = serde_json::from_str(json).expect("it was written as JSON");
            let (name, value) = (self.definition().own_field)(field, value);
            (name.to_owned(), value)
        };
        own_fields.iter().map(translate).collect()
    }

    /// What a request with the run's `fields` and a prompt's own demands of its reply.
    pub fn requirements(self, fields: &Map<String, Value>, own_fields: &OwnFields) -> Requirements {
        let mut all = fields.clone();
        all.extend(self.translated(own_fields));
        Requirements::of(&all)
    }

    /// The field of a request's body that holds it.
    pub fn name_of(self, field: OwnField) -> &'static str {
        (self.definition().own_field)(field, Value::Null).0
    }

    /// `salt` is sent only if that is how the cache is kept cold.
    pub fn body(
        self,
        shape: &RequestShape,
        content: &Content,
        own_fields: &OwnFields,
        max_tokens: u32,
        salt: &str,
    ) -> Bytes {
        let prompt = (self.definition().prompt_field)(content);
        request::body(shape, prompt, self.translated(own_fields), max_tokens, salt)
    }

    /// The texts or lists of token ids in a request's body, so that they can be shortened for showing.
    pub fn prompts_in(self, body: &mut Value) -> Vec<&mut Value> {
        (self.definition().prompts_in)(body)
    }

    /// What one event of a reply says. It keeps no state: the client accumulates the deltas.
    pub fn decode<'a>(self, event: EventType<'_>, data: &'a str) -> Result<Vec<Delta<'a>>, DecodeError> {
        self.definition().decode.expect("only a stream has events")(event, data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_protocol_is_named_as_its_flag_and_its_archive_name_it() {
        for protocol in Protocol::all() {
            let name = protocol.capabilities().name;
            assert_eq!(Protocol::from_str(name, false), Ok(protocol));
            assert_eq!(serde_json::json!(protocol), name);
        }
    }

    #[test]
    fn each_protocol_finds_the_prompt_in_its_own_body() {
        let shape = RequestShape { limit_field: "max_tokens".into(), ..RequestShape::default() };
        for protocol in Protocol::all() {
            let body = protocol.body(&shape, &Content::Text("Hello".into()), OwnFields::NONE, 5, "");
            let mut body: Value = serde_json::from_slice(&body).unwrap();
            assert_eq!(protocol.prompts_in(&mut body).pop(), Some(&mut Value::from("Hello")), "{protocol:?}");
        }
    }
}
