//! Accumulates a response's events into a reply. This is the receive path: it only decodes and appends.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use serde_json::value::RawValue;

use super::StreamProgress;
use super::chunk_template::ChunkTemplate;
use super::failure::{self, FailureKind, RequestError};
use super::sse::SseDecoder;
use crate::model::record::ChunkKind;
use crate::protocol::{DecodeError, Delta, EventType, FinishReason, Protocol, Usage};

/// Each is far above a reply of a million tokens.
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REPLY_CHUNKS: usize = 1 << 20;
const MAX_FINISH_REASON_BYTES: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub first_event_us: Option<u64>,
    pub chunks: Vec<OutputChunk>,
    /// Content and tool calls.
    pub answer: Vec<u8>,
    pub reasoning: Vec<u8>,
    pub finish_reason: Option<String>,
    /// The last that the server sent.
    pub usage: Option<Box<RawValue>>,
    pub server_stats: BTreeMap<&'static str, Box<RawValue>>,
    protocol: Protocol,
    done: bool,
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
        let length = template.take(unread, output)?;
        Some(OutputChunk { at_us, bytes: length as u32, kind: template.kind })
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
        if event == EventType::Named("message") {
            self.learn_template(data, &deltas);
        }
        let mut output = EventOutput::default();
        for delta in deltas {
            self.add_delta(delta, &mut output, progress);
        }
        match output.chunk(at_us) {
            Some(chunk) => self.add_chunk(chunk, progress),
            None => Ok(()),
        }
    }

    fn learn_template(&mut self, data: &str, deltas: &[Delta<'_>]) {
        let template = match deltas {
            [Delta::Text(text)] => ChunkTemplate::of(data, text, ChunkKind::Content),
            [Delta::Reasoning(text)] => ChunkTemplate::of(data, text, ChunkKind::Reasoning),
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
                self.reasoning.extend_from_slice(&text);
                output.reasoning += text.len();
            }
            Delta::ToolCall { name, arguments } => {
                self.answer.extend_from_slice(&name);
                self.answer.extend_from_slice(&arguments);
                output.tool_call += name.len() + arguments.len();
            }
            Delta::Usage(usage) => self.usage = Some(usage.to_owned()),
            Delta::Stats(key, stats) => {
                self.server_stats.insert(key, stats.to_owned());
            }
            Delta::Finish(reason) => {
                progress.on_finish_reason();
                let kept = &reason[..reason.len().min(MAX_FINISH_REASON_BYTES)];
                self.finish_reason = Some(String::from_utf8_lossy(kept).into_owned());
            }
            Delta::Done => self.done = true,
        }
    }

    fn add_chunk(&mut self, chunk: OutputChunk, progress: &StreamProgress) -> Result<(), RequestError> {
        self.chunks.push(chunk);
        progress.on_chunk(chunk.at_us);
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
