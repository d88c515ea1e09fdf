//! The fast path for the usual chunk, which differs from the one before it only in its text and token ids.
//!
//! If an event's bytes equal those of an event that was fully parsed, but for the plain characters
//! inside the one string that held its text and the numbers in its list of ids, parsing it would give the
//! same but for those. Comparing the bytes costs a fraction of parsing them. Any other event is parsed in full.

use bytes::{Buf, Bytes};

use crate::model::record::ChunkKind;
use crate::protocol::token_ids;

const FIELD: &[u8] = b"data: ";
/// What an event without a name is called.
const UNNAMED: &str = "message";
const EVENT_END: &[u8] = b"\n\n";

#[derive(Debug)]
pub(super) struct ChunkTemplate {
    /// An event's bytes without its text and its list of ids, which go in at `text_at` and `ids_at`.
    bytes: Vec<u8>,
    text_at: usize,
    ids_at: Option<usize>,
    pub kind: ChunkKind,
}

/// What an event that fits a template holds.
pub(super) struct TemplateMatch {
    pub text_bytes: usize,
    pub ids: Vec<u32>,
}

impl ChunkTemplate {
    /// `text` must be the only output of the event with this `name` and `data`, and the event must say nothing else but `ids`.
    /// `None` if the text had escapes, and so is a copy and no part of the data.
    pub fn of(name: &str, data: &str, text: &[u8], ids: Option<&str>, kind: ChunkKind) -> Option<Self> {
        if data.contains('\n') {
            return None;
        }
        let data = data.as_bytes();
        let start = data.element_offset(text.first()?)?;
        let name_line = if name == UNNAMED { String::new() } else { format!("event: {name}\n") };
        let mut bytes = [name_line.as_bytes(), FIELD, &data[..start]].concat();
        let text_at = bytes.len();
        let mut rest = &data[start + text.len()..];
        let mut ids_at = None;
        if let Some(ids) = ids {
            let ids_start = rest.element_offset(ids.as_bytes().first()?)?;
            bytes.extend_from_slice(&rest[..ids_start]);
            ids_at = Some(bytes.len());
            rest = &rest[ids_start + ids.len()..];
        }
        bytes.extend_from_slice(rest);
        bytes.extend_from_slice(EVENT_END);
        Some(Self { bytes, text_at, ids_at, kind })
    }

    /// If `unread` starts with an event that fits this template, takes that off and appends its text to `output`.
    pub fn take(&self, unread: &mut Bytes, output: &mut Vec<u8>) -> Option<TemplateMatch> {
        let (text, mut rest) = split_off_text(unread.strip_prefix(&self.bytes[..self.text_at])?)?;
        let mut ids = Vec::new();
        if let Some(ids_at) = self.ids_at {
            (ids, rest) = split_off_ids(rest.strip_prefix(&self.bytes[self.text_at..ids_at])?)?;
        }
        let rest = rest.strip_prefix(&self.bytes[self.ids_at.unwrap_or(self.text_at)..])?;
        output.extend_from_slice(text);
        let found = TemplateMatch { text_bytes: text.len(), ids };
        unread.advance(unread.len() - rest.len());
        Some(found)
    }
}

fn split_off_text(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = bytes.iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ')?;
    let (text, rest) = bytes.split_at(length);
    let is_text = length > 0 && (text.is_ascii() || str::from_utf8(text).is_ok());
    is_text.then_some((text, rest))
}

fn split_off_ids(bytes: &[u8]) -> Option<(Vec<u32>, &[u8])> {
    let last = bytes.iter().position(|&byte| byte == b']' || byte < b' ')?;
    let (list, rest) = bytes.split_at(last + 1);
    if list[last] != b']' {
        return None;
    }
    Some((token_ids::parse(list)?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_event_fits_only_under_its_own_name() {
        let data = r#"{"delta":"Hi"}"#;
        let template =
            ChunkTemplate::of("text.delta", data, &data.as_bytes()[10..12], None, ChunkKind::Content)
                .unwrap();
        for (name_line, text) in [("event: text.delta\n", Some("Ho")), ("event: error\n", None), ("", None)] {
            let mut unread = Bytes::from(format!("{name_line}data: {}\n\n", data.replace("Hi", "Ho")));
            let mut output = Vec::new();
            let taken = template.take(&mut unread, &mut output).map(|_| str::from_utf8(&output).unwrap());
            assert_eq!(taken, text, "{name_line}");
        }
    }

    #[test]
    fn a_chunk_with_other_text_and_other_ids_fits() {
        let data = r#"{"choices":[{"delta":{"content":"Hi"},"token_ids":[12]}]}"#;
        let part = |part: &str| &data[data.find(part).unwrap()..][..part.len()];
        let template =
            ChunkTemplate::of(UNNAMED, data, part("Hi").as_bytes(), Some(part("[12]")), ChunkKind::Content)
                .unwrap();
        let mut unread =
            Bytes::from(format!("data: {}\n\nrest", data.replace("Hi", " you all").replace("12", "3,456")));
        let mut output = Vec::new();
        assert_eq!(template.take(&mut unread, &mut output).unwrap().ids, [3, 456]);
        assert_eq!((&output[..], &unread[..]), (&b" you all"[..], &b"rest"[..]));
    }
}
