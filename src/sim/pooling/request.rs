//! Parses a request for embeddings or rerank as the chosen engine would.

use serde::Deserialize;

use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Sglang, Tei, Trtllm, Vllm};
use crate::sim::api_error::{ApiError, ApiErrorKind};
use crate::sim::json::JsonFields;
use crate::sim::request::check_model;
use crate::sim::tokenizer::{self, CLS_ID, SEP_ID};
use crate::sim::{Config, tei};

use PoolingEndpoint::{Embeddings, Rerank, TeiEmbed, TeiRerank};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::sim) enum PoolingEndpoint {
    Embeddings,
    Rerank,
    TeiEmbed,
    TeiRerank,
}

impl PoolingEndpoint {
    /// `None` also if the engine lacks the route.
    pub(in crate::sim) fn at(engine: Dialect, path: &str) -> Option<Self> {
        match (path, engine) {
            ("/v1/embeddings", _) => Some(Embeddings),
            ("/v1/rerank" | "/rerank", Vllm | Trtllm | LlamaServer | Sglang | Generic) => Some(Rerank),
            ("/embed", Tei) => Some(TeiEmbed),
            ("/rerank", Tei) => Some(TeiRerank),
            _ => None,
        }
    }

    fn inputs_field(self) -> &'static str {
        match self {
            Embeddings => "input",
            Rerank => "documents",
            TeiEmbed => "inputs",
            TeiRerank => "texts",
        }
    }
}

pub(in crate::sim) struct PoolingRequest {
    pub(super) endpoint: PoolingEndpoint,
    /// The tokens that the model reads: of each text, or of the query with each document.
    pub(super) inputs: Vec<Vec<u32>>,
    pub(super) task: Task,
}

pub(super) enum Task {
    Embed(EmbedOptions),
    Rerank(RerankOptions),
}

pub(super) struct EmbedOptions {
    pub(super) dimensions: u32,
    pub(super) encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Encoding {
    Float,
    Base64,
}

pub(super) struct RerankOptions {
    pub(super) top_n: usize,
    /// Present if the reply repeats them.
    pub(super) documents: Option<Vec<String>>,
}

impl PoolingRequest {
    pub(in crate::sim) fn parse(
        config: &Config,
        endpoint: PoolingEndpoint,
        body: &[u8],
    ) -> Result<Self, ApiError> {
        let engine = config.engine;
        let fields = JsonFields::parse(body)?;
        check_model(config, &fields)?;
        let name = endpoint.inputs_field();
        let (mut inputs, task) = match endpoint {
            Embeddings | TeiEmbed => {
                (texts(engine, &fields, name)?, Task::Embed(embed_options(config, endpoint, &fields)?))
            }
            Rerank | TeiRerank => {
                (pairs(&fields, name)?, Task::Rerank(rerank_options(engine, &fields, name)?))
            }
        };
        check_batch_size(engine, endpoint, inputs.len())?;

        let truncates = match endpoint {
            TeiEmbed | TeiRerank => fields.get("truncate")?.unwrap_or(true),
            Embeddings | Rerank => matches!(engine, Ollama | Tei),
        };
        let context = config.context as usize;
        for tokens in inputs.iter_mut().filter(|tokens| tokens.len() > context) {
            if !truncates {
                return Err(too_long(config, tokens.len() as u32));
            }
            tokens.truncate(context - 1);
            tokens.push(SEP_ID);
        }
        Ok(Self { endpoint, inputs, task })
    }

    pub(super) fn tokens(&self) -> u32 {
        self.inputs.iter().map(Vec::len).sum::<usize>() as u32
    }
}

/// Token ids are taken as they are, with no special tokens added.
fn texts(engine: Dialect, fields: &JsonFields, name: &str) -> Result<Vec<Vec<u32>>, ApiError> {
    let first = &fields.value(name)[0];
    Ok(if !fields.is_array(name) {
        vec![framed(fields.require(name)?)]
    } else if first.is_number() && engine.accepts_token_ids() {
        vec![fields.require(name)?]
    } else if first.is_array() && engine.accepts_token_ids() {
        fields.require(name)?
    } else {
        fields.require::<Vec<&str>>(name)?.into_iter().map(framed).collect()
    })
}

fn pairs(fields: &JsonFields, name: &str) -> Result<Vec<Vec<u32>>, ApiError> {
    let query = framed(fields.require("query")?);
    let documents: Vec<&str> = fields.require(name)?;
    Ok(documents.into_iter().map(|text| [&query[..], &tokenizer::encode(text), &[SEP_ID]].concat()).collect())
}

fn framed(text: &str) -> Vec<u32> {
    [&[CLS_ID], &tokenizer::encode(text)[..], &[SEP_ID]].concat()
}

fn embed_options(
    config: &Config,
    endpoint: PoolingEndpoint,
    fields: &JsonFields,
) -> Result<EmbedOptions, ApiError> {
    let most = config.dimensions;
    let dimensions = fields.get_if(config.engine != LlamaServer, "dimensions")?.unwrap_or(most);
    if !(1..=most).contains(&dimensions) {
        return Err(ApiErrorKind::Schema.with_message(format!("`dimensions` must be from 1 to {most}.")));
    }
    let encoding = fields.get_if(endpoint == Embeddings, "encoding_format")?.unwrap_or(Encoding::Float);
    Ok(EmbedOptions { dimensions, encoding })
}

fn rerank_options(engine: Dialect, fields: &JsonFields, name: &str) -> Result<RerankOptions, ApiError> {
    let repeats_documents = match engine {
        LlamaServer => false,
        Tei => fields.is_true("return_text")?,
        _ => fields.get("return_documents")?.unwrap_or(engine == Vllm),
    };
    // 0 asks for all, as on vLLM.
    let top_n = fields.get_if(engine != Tei, "top_n")?.filter(|&count| count > 0).unwrap_or(usize::MAX);
    Ok(RerankOptions { top_n, documents: fields.get_if(repeats_documents, name)? })
}

fn check_batch_size(engine: Dialect, endpoint: PoolingEndpoint, size: usize) -> Result<(), ApiError> {
    let (kind, message) = match (engine, endpoint) {
        (Tei, TeiRerank) => return tei::check_batch_size("texts", size),
        (Tei, _) => return tei::check_batch_size("inputs", size),
        _ if size > 0 => return Ok(()),
        (LlamaServer, Rerank) => (ApiErrorKind::Invalid, r#""documents" must be a non-empty string array"#),
        (LlamaServer, _) => (ApiErrorKind::Internal, r#""prompt" must not be empty"#),
        (_, Rerank) => (ApiErrorKind::Invalid, "At least one text_pair element must be given"),
        _ => (ApiErrorKind::Invalid, "You must pass at least one prompt"),
    };
    Err(kind.with_message(message))
}

pub(super) fn too_long(config: &Config, tokens: u32) -> ApiError {
    let context = config.context;
    match config.engine {
        LlamaServer => ApiErrorKind::Internal.with_message(format!(
            "input ({tokens} tokens) is too large to process. increase the physical batch size \
             (current batch size: {context})"
        )),
        // It stops tokenizing at the first token too many.
        Vllm => ApiError::context_overflow(Vllm, context.saturating_add(1), context),
        engine => ApiError::context_overflow(engine, tokens, context),
    }
}
