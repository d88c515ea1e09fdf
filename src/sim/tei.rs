//! What only Text Embeddings Inference has: `/info`, its form of `/tokenize`, and a limit on a batch.

use serde_json::{Value, json};

use super::Config;
use super::api_error::{ApiError, ApiErrorKind};
use super::json::JsonFields;
use super::tokenizer::{self, CLS_ID, SEP_ID};

const MAX_CLIENT_BATCH_SIZE: usize = 32;

pub(super) fn info(config: &Config) -> Value {
    // A real one serves either kind. This one serves both, so the name decides which it claims to be.
    let model_type = if config.model.to_lowercase().contains("rerank") {
        json!({"reranker": {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}})
    } else {
        json!({"embedding": {"pooling": "mean"}})
    };
    json!({
        "model_id": config.model,
        "model_sha": null,
        "model_dtype": "float32",
        "served_model_name": config.model,
        "model_type": model_type,
        "max_concurrent_requests": 512,
        "max_input_length": config.context,
        "max_batch_tokens": config.context.max(16_384),
        "max_batch_requests": null,
        "max_client_batch_size": MAX_CLIENT_BATCH_SIZE,
        "auto_truncate": true,
        "tokenization_workers": 1,
        "version": config.engine.version(),
        "sha": null,
        "docker_label": null,
    })
}

/// `field` is the name that its message gives the list.
pub(super) fn check_batch_size(field: &str, size: usize) -> Result<(), ApiError> {
    match size {
        0 => Err(ApiErrorKind::Invalid.with_message(format!("`{field}` cannot be empty"))),
        1..=MAX_CLIENT_BATCH_SIZE => Ok(()),
        _ => Err(ApiErrorKind::Schema
            .with_message(format!("batch size {size} > maximum allowed batch size {MAX_CLIENT_BATCH_SIZE}"))),
    }
}

pub(super) fn tokenize(fields: &JsonFields) -> Result<Value, ApiError> {
    let texts: Vec<&str> =
        if fields.is_array("inputs") { fields.require("inputs")? } else { vec![fields.require("inputs")?] };
    check_batch_size("inputs", texts.len())?;
    let adds_special_tokens = fields.get("add_special_tokens")?.unwrap_or(true);
    Ok(texts.into_iter().map(|text| described_tokens(text, adds_special_tokens)).collect())
}

fn described_tokens(text: &str, adds_special_tokens: bool) -> Value {
    let special = |id: u32, text: &str| {
        adds_special_tokens
            .then(|| json!({"id": id, "text": text, "special": true, "start": null, "stop": null}))
    };
    let mut stop = 0;
    let ordinary = tokenizer::pieces(text).map(|piece| {
        let start = stop;
        stop += piece.len();
        json!({"id": tokenizer::id_of(piece), "text": piece, "special": false, "start": start, "stop": stop})
    });
    special(CLS_ID, "[CLS]").into_iter().chain(ordinary).chain(special(SEP_ID, "[SEP]")).collect()
}
