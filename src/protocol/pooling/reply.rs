//! Decodes the reply to an embeddings or a rerank request.

use std::borrow::Cow;
use std::sync::LazyLock;

use bytes::Bytes;
use regex::bytes::Regex;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::Vector;
use super::number_lists::NumberLists;
use crate::protocol::{DecodeError, Task};

const MAX_USAGE_BYTES: usize = 64 << 10;
/// Python and C write these, which JSON does not have.
static NOT_FINITE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i-u)-?\b(nan|infinity|inf)\b").expect("the pattern is valid"));

#[derive(Debug, Default)]
pub(crate) struct PooledReply {
    /// Each with the index of its input. Only embeddings have the first, and only rerank the second.
    pub vectors: Vec<(usize, Vector)>,
    /// NaN for what is no number.
    pub scores: Vec<(usize, f64)>,
    pub usage: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    data: Option<Vec<Item<'a>>>,
    results: Option<Vec<Item<'a>>>,
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Item<'a> {
    index: Option<usize>,
    #[serde(borrow)]
    embedding: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "even_if_null")]
    relevance_score: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "even_if_null")]
    score: Option<&'a RawValue>,
}

fn even_if_null<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(json).map(Some)
}

impl PooledReply {
    pub fn decode(task: Task, body: &Bytes) -> Result<Self, DecodeError> {
        Self::decode_json(task, body).or_else(|error| match NOT_FINITE.replace_all(body, &b"null"[..]) {
            Cow::Owned(with_nulls) => Self::decode_json(task, &with_nulls.into()),
            Cow::Borrowed(_) => Err(error),
        })
    }

    fn decode_json(task: Task, body: &Bytes) -> Result<Self, DecodeError> {
        let lists = NumberLists::split_off(body);
        let json = str::from_utf8(&lists.rest).map_err(|_| malformed("not UTF-8"))?;
        let (items, usage) = items_and_usage(task, json)?;
        let mut reply = Self { usage: usage.and_then(with_prompt_tokens), ..Self::default() };
        for (position, item) in items.into_iter().enumerate() {
            let index = item.index.unwrap_or(position);
            if task == Task::Rerank {
                let score =
                    item.relevance_score.or(item.score).ok_or_else(|| malformed("a result has no score"))?;
                reply.scores.push((index, score.get().trim_matches('"').parse().unwrap_or(f64::NAN)));
            } else {
                let vector = item.embedding.and_then(|json| Vector::parse(json.get(), &lists));
                let why = "an embedding is neither a list of numbers nor floats in base64";
                reply.vectors.push((index, vector.ok_or_else(|| malformed(why))?));
            }
        }
        Ok(reply)
    }

    pub fn indices(&self) -> impl Iterator<Item = usize> {
        let of_vectors = self.vectors.iter().map(|(index, _)| *index);
        of_vectors.chain(self.scores.iter().map(|(index, _)| *index))
    }
}

/// TEI's replies are bare lists.
fn items_and_usage(task: Task, json: &str) -> Result<(Vec<Item<'_>>, Option<&RawValue>), DecodeError> {
    let invalid = |error: serde_json::Error| DecodeError::Malformed {
        why: format!("not the JSON of a list of results ({error})"),
        is_cut_short: error.is_eof(),
    };
    if !json.trim_ascii_start().starts_with('[') {
        let Envelope { data, results, usage, error } = serde_json::from_str(json).map_err(invalid)?;
        return match data.or(results) {
            Some(items) if error.is_none() => Ok((items, usage)),
            None if error.is_none() => Err(malformed("it has neither `data` nor `results`")),
            Some(_) | None => Err(DecodeError::Reported),
        };
    }
    if task == Task::Rerank {
        return Ok((serde_json::from_str(json).map_err(invalid)?, None));
    }
    let vectors: Vec<&RawValue> = serde_json::from_str(json).map_err(invalid)?;
    Ok((
        vectors.into_iter().map(|vector| Item { embedding: Some(vector), ..Item::default() }).collect(),
        None,
    ))
}

/// Jina and Voyage give only a total, all of which is input.
fn with_prompt_tokens(usage: &RawValue) -> Option<Box<RawValue>> {
    if usage.get().len() > MAX_USAGE_BYTES {
        return None;
    }
    let mut fields: Map<String, Value> = serde_json::from_str(usage.get()).ok()?;
    if fields.get("prompt_tokens").is_none_or(|count| count.is_null() || count == 0)
        && let Some(total) = fields.get("total_tokens").cloned()
    {
        fields.insert("prompt_tokens".to_owned(), total);
    }
    to_raw_value(&fields).ok()
}

fn malformed(why: &str) -> DecodeError {
    DecodeError::Malformed { why: why.to_owned(), is_cut_short: false }
}
