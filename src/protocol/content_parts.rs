//! A delta's `content`: a string, or a list of typed parts as Mistral's and Databricks' reasoning models send.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};

use super::lazy_json::JsonBytes;

/// The parts are joined as they are read, so a long list takes no more memory than its text.
#[derive(Default)]
pub(super) struct DeltaContent<'a> {
    pub text: Cow<'a, [u8]>,
    pub reasoning: Cow<'a, [u8]>,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<JsonBytes<'a>>,
    text: Option<JsonBytes<'a>>,
    refusal: Option<JsonBytes<'a>>,
    thinking: Option<DeltaContent<'a>>,
    summary: Option<DeltaContent<'a>>,
}

impl<'a> DeltaContent<'a> {
    fn add(&mut self, part: Part<'a>) {
        for inner in [part.thinking, part.summary].into_iter().flatten() {
            append(&mut self.reasoning, inner.reasoning);
            append(&mut self.reasoning, inner.text);
        }
        let is_reasoning =
            part.kind.is_some_and(|kind| kind.0.starts_with(b"thinking") || kind.0.starts_with(b"reasoning"));
        let output = if is_reasoning { &mut self.reasoning } else { &mut self.text };
        for text in [part.text, part.refusal].into_iter().flatten() {
            append(output, text.0);
        }
    }
}

fn append<'a>(joined: &mut Cow<'a, [u8]>, more: Cow<'a, [u8]>) {
    if joined.is_empty() {
        *joined = more;
    } else if !more.is_empty() {
        joined.to_mut().extend_from_slice(&more);
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for DeltaContent<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde_json takes an array for bytes too, and hands it to `visit_seq`.
        deserializer.deserialize_bytes(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = DeltaContent<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or a list of parts")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(DeltaContent { text: Cow::Borrowed(bytes), ..DeltaContent::default() })
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(DeltaContent { text: Cow::Owned(bytes.to_vec()), ..DeltaContent::default() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Self::Value, A::Error> {
        let mut content = DeltaContent::default();
        while let Some(part) = parts.next_element()? {
            content.add(part);
        }
        Ok(content)
    }
}
