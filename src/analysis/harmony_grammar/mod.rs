//! Checks a reply's token ids against Harmony, gpt-oss's format, as the `openai-harmony` library's parser does.
//!
//! A message is `<|start|>`, a header, `<|message|>`, a body and an end token. The prompt holds the first
//! `<|start|>` and its role.

mod header;
#[cfg(test)]
mod tests;

use self::header::{Header, Violation};
use crate::model::record::{GrammarError, HarmonyCheck};
use crate::protocol::harmony::{self, CALL_ID, RETURN_ID, ends_turn};

const CHANNEL: u32 = 200_005;
const START: u32 = 200_006;
const END: u32 = 200_007;
const MESSAGE: u32 = 200_008;
const ASSISTANT: u32 = 173_781;
const ANALYSIS: u32 = 35_644;
const FINAL: u32 = 17_196;
/// Most replies have only these, and so the vocabulary need not be loaded while the load runs.
const USUAL_HEADERS: [&[u32]; 4] = [
    &[CHANNEL, ANALYSIS],
    &[CHANNEL, FINAL],
    &[START, ASSISTANT, CHANNEL, ANALYSIS],
    &[START, ASSISTANT, CHANNEL, FINAL],
];
const CONTEXT_BEFORE: usize = 12;
const CONTEXT_AFTER: usize = 6;

#[derive(Debug, Default)]
pub(crate) struct ParsedReply {
    pub check: HarmonyCheck,
    /// The grammar allows a message on any channel or on none, but servers drop its text.
    pub has_unknown_channel: bool,
    /// The grammar allows that too, but two messages are then passed on as one.
    pub has_header_in_body: bool,
}

/// Whether a prompt that ends in these ids is in Harmony's vocabulary, and leaves the reply at its first header.
pub(crate) fn opens_reply(prompt_end: [u32; 2]) -> bool {
    prompt_end == [START, ASSISTANT]
}

/// For a reply whose prompt is not known. One that starts with token 0 is broken in any vocabulary.
pub(crate) fn looks_like_harmony(ids: &[u32]) -> bool {
    matches!(ids.first(), Some(&(CHANNEL | 0))) || ends_turn(ids)
}

/// Takes out the model's words, which a message quotes after a colon.
pub(crate) fn remove_text(error: &mut GrammarError) {
    error.context = None;
    if let Some(colon) = error.message.find(':') {
        error.message.truncate(colon);
    }
}

/// `was_cut` if the token limit, a stop string or a broken stream may have ended the reply, and not the model.
pub(crate) fn parse(ids: &[u32], was_cut: bool) -> ParsedReply {
    let mut parsed = ParsedReply::default();
    let mut start = 0;
    while start < ids.len() {
        let is_first = start == 0;
        if !is_first && ids[start] != START {
            return parsed.with_error(ids, start, Violation::UnexpectedToken(ids[start]));
        }
        let Some(header_end) = find(ids, start, &[MESSAGE]) else {
            if was_cut && is_unfinished_header(&ids[start..], is_first) {
                parsed.check.cut_in_header = true;
                return parsed;
            }
            return parsed.with_error(ids, ids.len() - 1, Violation::EosInHeader);
        };
        match read_header(&ids[start..header_end], is_first) {
            Ok(header) => parsed.has_unknown_channel |= !header.has_known_channel,
            Err(violation) => return parsed.with_error(ids, header_end, violation),
        }
        start = find(ids, header_end, &[END, RETURN_ID, CALL_ID]).map_or(ids.len(), |end| end + 1);
        let body = &ids[header_end + 1..start];
        parsed.has_header_in_body |= body.contains(&CHANNEL) && body.contains(&MESSAGE);
    }
    parsed
}

fn find(ids: &[u32], from: usize, wanted: &[u32]) -> Option<usize> {
    ids[from..].iter().position(|id| wanted.contains(id)).map(|offset| from + offset)
}

/// All but the first header include their `<|start|>`.
fn read_header(ids: &[u32], is_first: bool) -> Result<Header, Violation> {
    let is_usual = USUAL_HEADERS.contains(&ids) && is_first == (ids[0] != START);
    if is_usual {
        return Ok(Header { has_known_channel: true });
    }
    let words = if is_first { ids } else { &ids[1..] };
    header::read(&decode(words).ok_or(Violation::Undecodable)?, is_first)
}

fn is_unfinished_header(ids: &[u32], is_first: bool) -> bool {
    if is_first && ids[0] == START {
        return false;
    }
    USUAL_HEADERS.iter().any(|usual| usual.starts_with(ids))
        || decode(ids).is_some_and(|text| harmony::is_unfinished_header(&text))
}

fn decode(ids: &[u32]) -> Option<String> {
    tiktoken_rs::o200k_harmony_singleton().decode(ids).ok()
}

impl ParsedReply {
    fn with_error(mut self, ids: &[u32], position: usize, violation: Violation) -> Self {
        let around = position.saturating_sub(CONTEXT_BEFORE)..ids.len().min(position + 1 + CONTEXT_AFTER);
        self.check.error = Some(GrammarError {
            kind: violation.kind().to_owned(),
            message: violation.to_string(),
            position: position as u64,
            token: ids[position],
            context: Some(shown(&ids[around])),
        });
        self
    }
}

/// Any ids as text, also those outside the vocabulary.
fn shown(ids: &[u32]) -> String {
    let vocabulary = tiktoken_rs::o200k_harmony_singleton();
    let bytes_of =
        |id: &u32| vocabulary.decode_bytes(&[*id]).unwrap_or_else(|_| format!("<|id_{id}|>").into());
    String::from_utf8_lossy(&ids.iter().flat_map(bytes_of).collect::<Vec<u8>>()).into_owned()
}
