//! Takes out of a finished reply's content what is no answer. This is not on the receive path.

use memchr::{memchr_iter, memmem};

use super::Reply;
use crate::model::record::ChunkKind;
use crate::protocol::harmony;

/// What models write around their reasoning. A server without a reasoning parser passes it on as content.
const THINK_TAGS: [(&str, &str); 5] = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    ("◁think▷", "◁/think▷"),
    ("<thought>", "</thought>"),
];
/// Each costs a search of the text before it.
const MAX_QUOTED_TAGS: usize = 16;
const CODE_FENCE: &[u8] = b"```";
/// These quote all that lies between two of them on a line.
const SPAN_QUOTES: [u8; 2] = [b'"', b'`'];
/// These quote only a tag that they touch, since an apostrophe looks the same.
const TIGHT_QUOTES: [(&str, &str); 3] = [("'", "'"), ("“", "”"), ("‘", "’")];

/// What of a request decides how its reply is read.
#[derive(Clone, Copy)]
pub(crate) struct Asked<'a> {
    pub prompt: &'a str,
    pub max_tokens: u32,
    pub ignores_eos: bool,
}

impl Reply {
    /// Calling it again changes nothing.
    pub fn separate_reasoning(&mut self, asked: Asked<'_>) {
        if self.is_separated || !self.protocol.capabilities().parses_replies || self.has_several_choices {
            return;
        }
        self.is_separated = true;
        if self.may_be_cut(asked.max_tokens) {
            self.drop_unfinished_header();
        }
        if !self.reasoning.is_empty() {
            return;
        }
        let content = &self.answer[..self.content_bytes()];
        if let Some(end) = end_of_tagged_reasoning(content) {
            self.move_to_reasoning(end);
            return;
        }
        self.lone_closing_tag_end = end_of_lone_closing_tag(content, asked.prompt);
        // Past the end of its turn a model may write any tag, so one reply proves nothing.
        if self.lone_closing_tag_end.is_some() && !asked.ignores_eos {
            self.take_reasoning_opened_in_prompt();
        }
    }

    /// For a reply without reasoning. If it has no closing tag, it must have been cut before that.
    pub fn take_reasoning_opened_in_prompt(&mut self) {
        self.move_to_reasoning(self.lone_closing_tag_end.unwrap_or_else(|| self.content_bytes()));
    }

    /// Whitespace before the answer is not yet the answer. Call it once the reasoning is separated.
    pub fn mark_leading_whitespace(&mut self) {
        for chunk in &mut self.chunks[..self.chunks_before_answer] {
            chunk.kind = match chunk.kind {
                ChunkKind::Content => ChunkKind::Whitespace,
                ChunkKind::Mixed => ChunkKind::Reasoning,
                other => other,
            };
        }
    }

    /// Up to the first tool call, in a reply without reasoning.
    fn content_bytes(&self) -> usize {
        let content = self.chunks.iter().take_while(|chunk| chunk.kind == ChunkKind::Content);
        // A header that was dropped is still in its chunk's size.
        content.map(|chunk| chunk.bytes as usize).sum::<usize>().min(self.answer.len())
    }

    fn move_to_reasoning(&mut self, end: usize) {
        self.reasoning = self.answer.drain(..end).collect();
        for span in &mut self.call_spans {
            *span = span.start.saturating_sub(end)..span.end.saturating_sub(end);
        }
        let mut start = 0;
        for chunk in &mut self.chunks {
            if start >= end {
                break;
            }
            start += chunk.bytes as usize;
            chunk.kind = if start <= end { ChunkKind::Reasoning } else { ChunkKind::Mixed };
        }
    }

    /// vLLM sends a Harmony header that the limit cut as the last chunk's content. The chunk stays, since it
    /// times real tokens, but as reasoning.
    fn drop_unfinished_header(&mut self) {
        let content_start = self.answer.len() - self.last_chunk_answer_bytes;
        let Ok(content) = str::from_utf8(&self.answer[content_start..]) else { return };
        let is_first_header = self.chunks.len() == 1 && content.starts_with(harmony::CHANNEL);
        let header_at = match content.find(harmony::START) {
            Some(at) => at,
            None if is_first_header => 0,
            None => return,
        };
        if !harmony::is_unfinished_header(&content[header_at..]) {
            return;
        }
        self.answer.truncate(content_start + header_at);
        if header_at == 0
            && let Some(last) = self.chunks.last_mut()
        {
            last.kind = ChunkKind::Reasoning;
        }
    }
}

fn end_of_tagged_reasoning(content: &[u8]) -> Option<usize> {
    let (_, close) =
        THINK_TAGS.iter().find(|(open, _)| content.trim_ascii_start().starts_with(open.as_bytes()))?;
    Some(match memmem::find(content, close.as_bytes()) {
        Some(at) => past_whitespace(content, at + close.len()),
        None => content.len(),
    })
}

/// Some chat templates end in the opening tag, so that the reply has only the closing one.
fn end_of_lone_closing_tag(content: &[u8], prompt: &str) -> Option<usize> {
    THINK_TAGS.iter().find_map(|(open, close)| {
        let mut tags = memmem::find_iter(content, close.as_bytes()).take(MAX_QUOTED_TAGS);
        let at = tags.find(|&at| !is_quoted(&content[..at], &content[at + close.len()..]))?;
        let is_lone = !prompt.contains(close) && memmem::find(&content[..at], open.as_bytes()).is_none();
        is_lone.then(|| past_whitespace(content, at + close.len()))
    })
}

/// Whether what stands between these two texts is in quotation marks or in code.
fn is_quoted(before: &[u8], after: &[u8]) -> bool {
    let line_before = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let line_after = after.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_in_fence = memmem::find_iter(before, CODE_FENCE).count() % 2 == 1;
    let is_in_span = |&mark: &u8| {
        let is_open = memchr_iter(mark, line_before).count() % 2 == 1;
        is_open && line_after.contains(&mark)
    };
    let touches = |(open, close): &(&str, &str)| {
        before.ends_with(open.as_bytes()) && after.starts_with(close.as_bytes())
    };
    is_in_fence || SPAN_QUOTES.iter().any(is_in_span) || TIGHT_QUOTES.iter().any(touches)
}

/// The line breaks after the closing tag are not yet the answer.
fn past_whitespace(content: &[u8], at: usize) -> usize {
    content.len() - content[at..].trim_ascii_start().len()
}
