//! Accumulates a response's events into a reply. This is the receive path: it only decodes and appends.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use serde_json::value::RawValue;

use super::StreamProgress;
use super::chunk_template::ChunkTemplate;
use super::failure::{self, FailureKind, RequestError};
use super::sse::SseDecoder;
use super::token_progress::TokenProgress;
use super::tool_calls::StreamedCalls;
use crate::model::record::ChunkKind;
use crate::protocol::{
    CallKey, DecodeError, Delta, Ending, EventType, FinishReason, Protocol, Usage, token_ids,
};

/// Each is far above a reply of a million tokens.
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REPLY_CHUNKS: usize = 1 << 20;
const MAX_TOKEN_IDS: usize = 4 << 20;
/// Far more than a record keeps, so that a key in that part is whole when it is redacted.
const MAX_FINISH_REASON_BYTES: usize = 4096;
/// A server may stop this far before its context's end.
const CONTEXT_SLACK_TOKENS: u64 = 2;

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub first_event_us: Option<u64>,
    pub chunks: Vec<OutputChunk>,
    /// Content and tool calls.
    pub answer: Vec<u8>,
    pub reasoning: Vec<u8>,
    /// The first that the server sent. TensorRT-LLM follows a `stop` of its Harmony parser with `cancelled`.
    pub finish_reason: Option<String>,
    /// The last that the server sent.
    pub usage: Option<Box<RawValue>>,
    pub server_stats: BTreeMap<&'static str, Box<RawValue>>,
    pub tool_calls: StreamedCalls,
    /// As far as the server sent them.
    pub token_ids: Vec<u32>,
    /// The prompt's last two ids, if the server echoed them.
    pub prompt_end: Option<[u32; 2]>,
    pub token_progress: TokenProgress,
    /// Their text and ids are interleaved.
    pub has_several_choices: bool,
    /// Where in its content a closing think tag without an opening one ended.
    pub lone_closing_tag_end: Option<usize>,
    /// Of embeddings or rerank, not yet decoded.
    pub(super) pooled_body: Option<Bytes>,
    pub(super) protocol: Protocol,
    pub(super) last_chunk_answer_bytes: usize,
    pub(super) is_separated: bool,
    /// The first chunks, as long as the answer had nothing but whitespace.
    pub(super) chunks_before_answer: usize,
    /// Where in `answer` the tool calls lie, in order.
    pub(super) call_spans: Vec<Range<usize>>,
    has_plain_reasoning: bool,
    ignores_whole_calls: bool,
    pub(super) done: bool,
    /// JSON that stops short is a truncated stream if nothing follows it, and this error otherwise.
    cut_short_event: Option<RequestError>,
    template: Option<ChunkTemplate>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct OutputChunk {
    pub at_us: u64,
    pub bytes: u32,
    pub kind: ChunkKind,
}

/// The bytes of each kind of output in one event.
#[derive(Default)]
struct EventOutput {
    text: usize,
    reasoning: usize,
    tool_call: usize,
}

impl Reply {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, ..Self::default() }
    }

    pub fn heap_bytes(&self) -> usize {
        let texts = self.answer.capacity() + self.reasoning.capacity() + self.tool_calls.heap_bytes();
        let chunks = self.chunks.capacity() * size_of::<OutputChunk>();
        let token_ids = self.token_ids.capacity() * size_of::<u32>();
        let json: usize =
            self.usage.iter().chain(self.server_stats.values()).map(|json| json.get().len()).sum();
        texts + chunks + token_ids + json + self.pooled_body.as_ref().map_or(0, Bytes::len)
    }

    /// The answer without its tool calls.
    pub fn content(&self) -> Cow<'_, str> {
        if self.call_spans.is_empty() {
            return String::from_utf8_lossy(&self.answer);
        }
        let mut content = Vec::new();
        let mut from = 0;
        for span in &self.call_spans {
            content.extend(self.answer.get(from..span.start).unwrap_or_default());
            from = span.end;
        }
        content.extend(self.answer.get(from..).unwrap_or_default());
        String::from_utf8_lossy(&content).into_owned().into()
    }

    /// As far as the server has reported them.
    pub fn reported_usage(&self) -> Usage {
        let parsed = |json: &RawValue| serde_json::from_str(json.get()).ok();
        let timings = self.server_stats.get("timings").and_then(|timings| parsed(timings));
        Usage::of(self.usage.as_deref().and_then(parsed).as_ref(), timings.as_ref())
    }

    /// Reads events until the last one, an error or the end of the body. Each read comes with its
    /// arrival time, which is that of every event that it completes.
    pub async fn read<S>(&mut self, mut reads: S, progress: &StreamProgress) -> Result<(), RequestError>
    where
        S: Stream<Item = Result<(u64, Bytes), RequestError>> + Unpin,
    {
        let mut events = SseDecoder::default();
        let mut last_read_us = 0;
        while let Some(read) = reads.next().await {
            let (at_us, bytes) = read?;
            last_read_us = at_us;
            events.feed(bytes);
            self.add_events(&mut events, at_us, progress)?;
            if self.done {
                return Ok(());
            }
        }
        events.close();
        self.add_events(&mut events, last_read_us, progress)?;
        let non_sse = events.take_non_sse();
        if self.done || non_sse.is_empty() {
            return Ok(());
        }
        let event = if self.first_event_us.is_some() { EventType::StrayLines } else { EventType::WholeBody };
        self.add_event(event, &non_sse, last_read_us, progress)
    }

    fn add_events(
        &mut self,
        events: &mut SseDecoder,
        at_us: u64,
        progress: &StreamProgress,
    ) -> Result<(), RequestError> {
        while !self.done {
            if let Some(unread) = events.between_events() {
                while let Some(chunk) = self.take_by_template(unread, at_us) {
                    self.add_chunk(chunk, progress)?;
                }
                if unread.is_empty() {
                    // Even empty, it pins the connection's buffer, and the next read would allocate another.
                    *unread = Bytes::new();
                    break;
                }
            }
            let Some(event) = events.next_event()? else { break };
            self.add_event(EventType::Named(&event.event), &event.data, at_us, progress)?;
        }
        Ok(())
    }

    fn take_by_template(&mut self, unread: &mut Bytes, at_us: u64) -> Option<OutputChunk> {
        if self.cut_short_event.is_some() {
            return None;
        }
        let template = self.template.as_ref()?;
        let output =
            if template.kind == ChunkKind::Reasoning { &mut self.reasoning } else { &mut self.answer };
        let found = template.take(unread, output)?;
        let kind = template.kind;
        self.add_ids(&found.ids);
        self.last_chunk_answer_bytes = if kind == ChunkKind::Reasoning { 0 } else { found.text_bytes };
        Some(OutputChunk { at_us, bytes: found.text_bytes as u32, kind })
    }

    fn add_event(
        &mut self,
        event: EventType<'_>,
        data: &str,
        at_us: u64,
        progress: &StreamProgress,
    ) -> Result<(), RequestError> {
        if let Some(error) = self.cut_short_event.take() {
            return Err(error);
        }
        let trimmed = data.trim();
        if trimmed.is_empty() && event == EventType::Named("error") {
            return Err(FailureKind::StreamError.error("the server sent an error event with no message"));
        }
        if trimmed.is_empty() || matches!(event, EventType::Named("ping" | "keepalive")) {
            return Ok(());
        }
        self.first_event_us.get_or_insert(at_us);
        let deltas = match self.protocol.decode(event, trimmed) {
            Ok(deltas) => deltas,
            Err(DecodeError::Reported) => return Err(failure::reported(None, trimmed)),
            Err(DecodeError::Malformed { why, is_cut_short }) => {
                let error = FailureKind::Malformed.error(format!("{why}: {trimmed}"));
                if !is_cut_short {
                    return Err(error);
                }
                self.cut_short_event = Some(error);
                return Ok(());
            }
        };
        if let EventType::Named(name) = event {
            self.learn_template(name, data, &deltas);
        }
        let mut output = EventOutput::default();
        let ids_before = self.token_ids.len();
        for delta in deltas {
            self.add_delta(delta, &mut output, progress);
        }
        if self.token_ids.len() > ids_before {
            progress.on_output(at_us);
        }
        let Some(chunk) = output.chunk(at_us) else { return Ok(()) };
        self.last_chunk_answer_bytes = output.text + output.tool_call;
        self.add_chunk(chunk, progress)
    }

    fn learn_template(&mut self, name: &str, data: &str, deltas: &[Delta<'_>]) {
        let (output, ids) = match deltas {
            [output] => (output, None),
            [output, Delta::TokenIds(ids)] => (output, Some(ids.get())),
            _ => return,
        };
        let template = match output {
            Delta::Text(text) => ChunkTemplate::of(name, data, text, ids, ChunkKind::Content),
            Delta::Reasoning(text) => ChunkTemplate::of(name, data, text, ids, ChunkKind::Reasoning),
            _ => None,
        };
        if template.is_some() {
            self.template = template;
        }
    }

    fn add_delta(&mut self, delta: Delta<'_>, output: &mut EventOutput, progress: &StreamProgress) {
        match delta {
            Delta::Text(text) => {
                self.answer.extend_from_slice(&text);
                output.text += text.len();
            }
            Delta::Reasoning(text) => {
                self.has_plain_reasoning = true;
                self.reasoning.extend_from_slice(&text);
                output.reasoning += text.len();
            }
            Delta::ReasoningDetails(_) if self.has_plain_reasoning => {}
            Delta::ReasoningDetails(text) => {
                self.reasoning.extend_from_slice(&text);
                output.reasoning += text.len();
            }
            Delta::ToolCall { key, name, arguments } => self.add_call(key, &name, &arguments, output),
            Delta::Summary => self.ignores_whole_calls = self.tool_calls.count() > 0,
            Delta::WholeToolCall { .. } if self.ignores_whole_calls => {}
            Delta::WholeToolCall { key, name, arguments } => {
                let (lacks_name, lacks_arguments) = self.tool_calls.lacks(&key, &name);
                if lacks_name || lacks_arguments {
                    let name = if lacks_name { &*name } else { &[] };
                    self.add_call(key, name, if lacks_arguments { &arguments } else { &[] }, output);
                }
            }
            Delta::WholeText(text) => {
                if self.answer.len() == self.call_spans.iter().map(Range::len).sum::<usize>() {
                    self.add_delta(Delta::Text(text), output, progress);
                }
            }
            // LiteLLM sends its usage with an empty choice.
            Delta::NoText if self.is_finished() => {}
            Delta::NoText => self.token_progress.on_empty_event(),
            Delta::OtherChoice => self.has_several_choices = true,
            Delta::TokenIds(list) => {
                self.add_ids(&token_ids::parse(list.get().as_bytes()).unwrap_or_default())
            }
            Delta::AllTokenIds(list) => {
                self.token_ids = token_ids::parse(list.get().as_bytes()).unwrap_or_default()
            }
            Delta::PromptEnd(ids) => self.prompt_end = Some(ids),
            Delta::Usage(usage) => {
                self.token_progress.on_usage(Usage::output_tokens_in(usage).unwrap_or(0));
                self.usage = Some(usage.to_owned());
            }
            Delta::InputUsage(usage) => self.usage = Some(Usage::without_output(usage)),
            Delta::MoreUsage(usage) => self.usage = Some(Usage::merged(self.usage.as_deref(), usage)),
            Delta::Stats(key, stats) => {
                self.server_stats.insert(key, stats.to_owned());
            }
            Delta::Finish(reason) => {
                progress.on_finish_reason();
                let kept = &reason[..reason.len().min(MAX_FINISH_REASON_BYTES)];
                self.finish_reason.get_or_insert_with(|| String::from_utf8_lossy(kept).into_owned());
            }
            Delta::Done => self.done = true,
        }
    }

    fn add_call(&mut self, key: CallKey, name: &[u8], arguments: &[u8], output: &mut EventOutput) {
        self.tool_calls.add(key, name, arguments);
        let start = self.answer.len();
        self.answer.extend_from_slice(name);
        self.answer.extend_from_slice(arguments);
        output.tool_call += self.answer.len() - start;
        match self.call_spans.last_mut() {
            Some(last) if last.end == start => last.end = self.answer.len(),
            _ if self.answer.len() == start => {}
            _ => self.call_spans.push(start..self.answer.len()),
        }
    }

    /// Ids past the limit are not kept, which leaves the reply unchecked.
    fn add_ids(&mut self, ids: &[u32]) {
        self.token_progress.on_ids(ids.len());
        if self.token_ids.len() < MAX_TOKEN_IDS {
            self.token_ids.extend_from_slice(ids);
        }
    }

    fn add_chunk(&mut self, chunk: OutputChunk, progress: &StreamProgress) -> Result<(), RequestError> {
        let answer_part = &self.answer[self.answer.len() - self.last_chunk_answer_bytes..];
        if self.chunks_before_answer == self.chunks.len() && answer_part.trim_ascii_start().is_empty() {
            self.chunks_before_answer += 1;
        }
        self.chunks.push(chunk);
        self.token_progress.on_chunk();
        progress.on_chunk(chunk.at_us, self.chunks.len() == 1);
        if self.answer.len() + self.reasoning.len() > MAX_REPLY_BYTES || self.chunks.len() > MAX_REPLY_CHUNKS
        {
            let limit = format!("{} MiB or {MAX_REPLY_CHUNKS} chunks", MAX_REPLY_BYTES >> 20);
            return Err(FailureKind::Malformed.error(format!("the reply ran past the limit of {limit}")));
        }
        Ok(())
    }

    /// Whether the server has said that the reply is over, so that only its usage and `[DONE]` can be missing.
    pub fn is_finished(&self) -> bool {
        self.done || self.finish_reason.is_some()
    }

    /// Whether the token limit or the context may have ended it.
    pub fn may_be_cut(&self, max_tokens: u32) -> bool {
        // A chunk holds at least one token.
        let output_tokens = self.reported_usage().output_tokens.max(Some(self.chunks.len() as u64));
        let finish_reason = self.finish_reason.as_deref();
        Ending { finish_reason, output_tokens, max_tokens, token_ids: &self.token_ids }.may_be_cut()
    }

    /// Whether it ended as if by itself, with as many tokens as the limit or the context allowed.
    pub fn used_all_room(&self, max_tokens: u32, context_length: Option<u64>) -> bool {
        let Usage { input_tokens, output_tokens, .. } = self.reported_usage();
        let total_tokens = input_tokens.unwrap_or(0) + output_tokens.unwrap_or(0);
        let fills_context =
            context_length.is_some_and(|context| total_tokens + CONTEXT_SLACK_TOKENS >= context);
        let says_stop = self.finish_reason.as_deref().map(FinishReason::of) == Some(FinishReason::Stop);
        says_stop && (fills_context || self.may_be_cut(max_tokens))
    }

    /// For a stream that ended with no error: whether the server finished the reply.
    pub fn check_complete(&self) -> Result<(), RequestError> {
        if let Some(reason) = &self.finish_reason
            && FinishReason::of(reason) == FinishReason::Aborted
        {
            let message = format!("the server ended the reply with finish reason `{reason}`");
            return Err(FailureKind::Aborted.error(message));
        }
        if !self.is_finished() {
            return Err(FailureKind::Truncated.error("the stream ended with no finish reason and no [DONE]"));
        }
        let has_tokens = !self.chunks.is_empty() || self.reported_usage().output_tokens > Some(0);
        if self.finish_reason.is_none() && !has_tokens {
            return Err(
                FailureKind::Truncated.error("the stream had [DONE], but no output and no finish reason")
            );
        }
        Ok(())
    }
}

impl EventOutput {
    fn chunk(&self, at_us: u64) -> Option<OutputChunk> {
        let kind = match (self.reasoning, self.text, self.tool_call) {
            (0, 0, 0) => return None,
            (0, 0, _) => ChunkKind::ToolCall,
            (0, _, _) => ChunkKind::Content,
            (_, 0, 0) => ChunkKind::Reasoning,
            _ => ChunkKind::Mixed,
        };
        Some(OutputChunk { at_us, bytes: (self.reasoning + self.text + self.tool_call) as u32, kind })
    }
}
