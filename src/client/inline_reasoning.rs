//! Takes out of a finished reply's content what is no answer. This is not on the receive path.

use memchr::memmem;

use super::Reply;
use crate::model::record::ChunkKind;
use crate::protocol::harmony;

/// What models write around their reasoning. A server without a reasoning parser passes it on as content.
const THINK_TAGS: [(&str, &str); 3] =
    [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>")];

impl Reply {
    /// Calling it again changes nothing.
    pub fn separate_reasoning(&mut self, prompt: &str) {
        if self.is_separated || !self.protocol.capabilities().parses_replies || self.has_several_choices {
            return;
        }
        self.is_separated = true;
        if self.reached_limit() {
            self.drop_unfinished_header();
        }
        if !self.reasoning.is_empty() {
            return;
        }
        let content = &self.answer[..self.content_bytes()];
        if let Some(end) = end_of_tagged_reasoning(content) {
            self.move_to_reasoning(end);
        } else if let Some(end) = end_of_reasoning_opened_in_prompt(content, prompt) {
            self.move_to_reasoning(end);
            self.reasoning_opened_in_prompt = true;
        }
    }

    /// For a reply without reasoning that is known to have been cut before its closing tag.
    pub fn take_content_as_reasoning(&mut self) {
        self.move_to_reasoning(self.content_bytes());
    }

    /// Up to the first tool call, in a reply without reasoning.
    fn content_bytes(&self) -> usize {
        let content = self.chunks.iter().take_while(|chunk| chunk.kind == ChunkKind::Content);
        // A header that was dropped is still in its chunk's size.
        content.map(|chunk| chunk.bytes as usize).sum::<usize>().min(self.answer.len())
    }

    fn move_to_reasoning(&mut self, end: usize) {
        self.reasoning = self.answer.drain(..end).collect();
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
fn end_of_reasoning_opened_in_prompt(content: &[u8], prompt: &str) -> Option<usize> {
    THINK_TAGS.iter().find_map(|(open, close)| {
        let at = memmem::find(content, close.as_bytes())?;
        let before = &content[..at];
        let is_quoted = before.ends_with(b"`")
            || prompt.contains(close)
            || memmem::find(before, open.as_bytes()).is_some();
        (!is_quoted).then(|| past_whitespace(content, at + close.len()))
    })
}

/// The line breaks after the closing tag are not yet the answer.
fn past_whitespace(content: &[u8], at: usize) -> usize {
    content.len() - content[at..].trim_ascii_start().len()
}
