//! The parts of a streamed event that matter, decoded without copying.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Deserialize)]
pub(super) struct Chunk<'a> {
    #[serde(borrow)]
    pub choices: Option<Few<Choice<'a>, 1>>,
    pub usage: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
    /// `error` on the engines whose error object is flat.
    pub object: Option<Piece<'a>>,
    /// llama-server's statistics.
    pub timings: Option<&'a RawValue>,
    /// vLLM's.
    pub metrics: Option<&'a RawValue>,
    /// SGLang's.
    pub sglext: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Choice<'a> {
    #[serde(borrow)]
    pub delta: Option<Delta<'a>>,
    /// The whole reply, from a server that ignored `stream`.
    pub message: Option<Delta<'a>>,
    pub text: Option<Piece<'a>>,
    pub finish_reason: Option<Piece<'a>>,
    /// TensorRT-LLM's statistics.
    pub speculative_decoding: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
pub(super) struct Delta<'a> {
    #[serde(borrow)]
    pub content: Option<Piece<'a>>,
    pub refusal: Option<Piece<'a>>,
    pub reasoning: Option<Piece<'a>>,
    pub reasoning_content: Option<Piece<'a>>,
    pub tool_calls: Option<Few<ToolCall<'a>, 1024>>,
    pub function_call: Option<Function<'a>>,
}

#[derive(Deserialize)]
pub(super) struct ToolCall<'a> {
    #[serde(borrow)]
    pub function: Option<Function<'a>>,
}

#[derive(Deserialize)]
pub(super) struct Function<'a> {
    #[serde(borrow)]
    pub name: Option<Piece<'a>>,
    pub arguments: Option<Piece<'a>>,
}

/// The first items of an array. Three bytes of `{},` would otherwise take hundreds, millions of times over.
pub(super) struct Few<T, const MOST: usize>(pub Vec<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for Few<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(FewVisitor(PhantomData))
    }
}

struct FewVisitor<T, const MOST: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Visitor<'de> for FewVisitor<T, MOST> {
    type Value = Few<T, MOST>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut first = Vec::with_capacity(1);
        while first.len() < MOST {
            let Some(item) = items.next_element()? else { return Ok(Few(first)) };
            first.push(item);
        }
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Few(first))
    }
}

/// A JSON string as bytes, since a chunk may end in half of a surrogate pair.
pub(super) struct Piece<'a>(Cow<'a, [u8]>);

/// A missing piece is an empty one.
pub(super) fn bytes<'p>(piece: &'p Option<Piece<'_>>) -> &'p [u8] {
    piece.as_ref().map_or(&[], |piece| &piece.0)
}

impl<'de: 'a, 'a> Deserialize<'de> for Piece<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(PieceVisitor).map(Piece)
    }
}

struct PieceVisitor;

impl<'de> Visitor<'de> for PieceVisitor {
    type Value = Cow<'de, [u8]>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Cow::Borrowed(bytes))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Cow::Owned(bytes.to_vec()))
    }
}
