//! The fast path for the usual chunk, which differs from the one before it only in its text.
//!
//! If an event's bytes equal those of an event that was fully parsed, but for the plain characters
//! inside the one string that held its text, parsing it would give the same but for that text.
//! Comparing the bytes costs a fraction of parsing them. Any other event is parsed in full.

use bytes::{Buf, Bytes};

use crate::model::record::ChunkKind;

#[derive(Debug)]
pub(super) struct ChunkTemplate {
    /// An event's bytes without its text, which goes in at `text_at`.
    bytes: Vec<u8>,
    text_at: usize,
    pub kind: ChunkKind,
}

impl ChunkTemplate {
    /// `text` must be the only output of the event with this `data`, and the event must say nothing else.
    /// `None` if the text had escapes, and so is a copy and no part of the data.
    pub fn of(data: &str, text: &[u8], kind: ChunkKind) -> Option<Self> {
        const FIELD: &[u8] = b"data: ";
        if data.contains('\n') {
            return None;
        }
        let data = data.as_bytes();
        let start = data.element_offset(text.first()?)?;
        let bytes = [FIELD, &data[..start], &data[start + text.len()..], b"\n\n"].concat();
        Some(Self { bytes, text_at: FIELD.len() + start, kind })
    }

    /// If `unread` starts with an event that fits this template, takes that off and appends its text to `output`.
    /// Gives the text's length.
    pub fn take(&self, unread: &mut Bytes, output: &mut Vec<u8>) -> Option<usize> {
        let (before, after) = self.bytes.split_at(self.text_at);
        let rest = unread.strip_prefix(before)?;
        let length = rest.iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ')?;
        let text = &rest[..length];
        if length == 0
            || !rest[length..].starts_with(after)
            || !(text.is_ascii() || str::from_utf8(text).is_ok())
        {
            return None;
        }
        output.extend_from_slice(text);
        unread.advance(self.bytes.len() + length);
        Some(length)
    }
}
