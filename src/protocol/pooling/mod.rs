//! Embeddings and rerank, as OpenAI and Jina define them, and on TEI's own routes.

mod number_lists;
mod reply;
mod vector;

use serde_json::{Map, Value, json};
use unicode_normalization::UnicodeNormalization;

pub(crate) use self::reply::PooledReply;
pub(crate) use self::vector::{Vector, cosine_similarity};
use super::{Capabilities, Content, PromptField, ProtocolDefinition, Task, openai, request};

/// For a rerank request that only checks the server.
const STAND_IN_QUERY: &str = "What is it?";

pub(super) const EMBEDDINGS: ProtocolDefinition = ProtocolDefinition {
    capabilities: Capabilities {
        name: "embeddings",
        title: "Embeddings",
        path: "embeddings",
        vllm_backend: "openai-embeddings",
        task: Task::Embed,
        takes_messages: false,
        takes_token_ids: false,
        parses_replies: false,
        limit_field: None,
        reasoning_effort_path: &[],
        carries_engine_reports: false,
        hides_limits: false,
        fixed_headers: &[],
        reserved_fields: &[
            ("model", "use --model"),
            ("input", "use --dataset"),
            ("inputs", "use --dataset"),
            ("embed_dtype", "only vectors of 32-bit floats can be checked"),
            ("endianness", "only little-endian vectors can be checked"),
        ],
        transport_fields: &["encoding_format"],
    },
    authorization: openai::authorization,
    // OpenAI's own clients ask for base64 too. It is a quarter of the size.
    common_fields: |model, _| request::fields(json!({"model": model, "encoding_format": "base64"})),
    prompt_field: |content| PromptField::Json("input", content.inputs().texts.as_slice().into()),
    own_field: |field, value| (field.name(), value),
    prompts_in: |body| request::texts_under(body, &["input"]),
    decode: None,
    read_usage: openai::read_usage,
};

pub(super) const RERANK: ProtocolDefinition = ProtocolDefinition {
    capabilities: Capabilities {
        name: "rerank",
        title: "Rerank",
        path: "rerank",
        vllm_backend: "vllm-rerank",
        task: Task::Rerank,
        reserved_fields: &[
            ("model", "use --model"),
            ("query", "use --dataset"),
            ("documents", "use --dataset"),
            ("texts", "use --dataset"),
        ],
        transport_fields: &[],
        ..EMBEDDINGS.capabilities
    },
    common_fields: |model, _| request::fields(json!({"model": model})),
    prompt_field: |content| query_and_documents(content, "documents"),
    prompts_in: |body| request::texts_under(body, &["query", "documents"]),
    ..EMBEDDINGS
};

pub(super) const TEI_EMBED: ProtocolDefinition = ProtocolDefinition {
    capabilities: Capabilities { path: "embed", ..EMBEDDINGS.capabilities },
    common_fields: |_, _| Map::new(),
    prompt_field: |content| PromptField::Json("inputs", content.inputs().texts.as_slice().into()),
    prompts_in: |body| request::texts_under(body, &["inputs"]),
    ..EMBEDDINGS
};

pub(super) const TEI_RERANK: ProtocolDefinition = ProtocolDefinition {
    common_fields: |_, _| Map::new(),
    prompt_field: |content| query_and_documents(content, "texts"),
    prompts_in: |body| request::texts_under(body, &["query", "texts"]),
    ..RERANK
};

/// What one request gives a pooling model.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PoolingInputs {
    /// Only for rerank.
    pub query: Option<String>,
    /// The texts to embed, or the documents. Never empty.
    pub texts: Vec<String>,
}

impl PoolingInputs {
    pub fn has_distinct_texts(&self) -> bool {
        self.texts[1..].iter().any(|text| differ_for_any_tokenizer(text, &self.texts[0]))
    }

    pub fn all_texts(&self) -> impl Iterator<Item = &str> {
        self.query.iter().chain(&self.texts).map(String::as_str)
    }
}

/// A tokenizer may drop case, accents and spacing, and have one token for all symbols that it does not know.
pub(crate) fn differ_for_any_tokenizer(first: &str, second: &str) -> bool {
    let letters =
        |text| <&str>::nfkd(text).filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase);
    // The longer one may be cut where the other ends.
    letters(first).zip(letters(second)).any(|(one, other)| one != other)
}

fn query_and_documents(content: &Content, documents_field: &str) -> PromptField<'static> {
    let inputs = content.inputs();
    let query = inputs.query.as_deref().unwrap_or(STAND_IN_QUERY);
    let documents = Value::from(inputs.texts.as_slice());
    PromptField::Several(request::fields(json!({"query": query, documents_field: documents})))
}
