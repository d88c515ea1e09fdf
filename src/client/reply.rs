//! Folds a response's events into a reply. This is the receive path: it only decodes and appends.

use std::collections::BTreeMap;

use bytes::Bytes;
use eventsource_stream::Event;
use futures_util::{Stream, StreamExt};
use serde_json::value::RawValue;

use super::StreamProgress;
use super::chunk::{Choice, Chunk, bytes};
use super::failure::{self, FailureKind, RequestError};
use super::mould::Mould;
use super::sse::{Guard, STRAY};
use crate::model::record::ChunkKind;
use crate::protocol::Usage;

/// Each is far above a reply of a million tokens.
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REPLY_CHUNKS: usize = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub first_event_us: Option<u64>,
    pub chunks: Vec<OutputChunk>,
    /// Content and tool calls.
    pub answer: Vec<u8>,
    pub reasoning: Vec<u8>,
    pub finish_reason: Option<String>,
    pub usage: Option<Box<RawValue>>,
    pub server_stats: BTreeMap<&'static str, Box<RawValue>>,
    done: bool,
    /// JSON that stops short is a cut stream if nothing follows it, else a garbled one.
    incomplete: Option<RequestError>,
    mould: Option<Mould>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct OutputChunk {
    pub at_us: u64,
    pub bytes: u32,
    pub kind: ChunkKind,
}

impl Reply {
    /// As far as the server has reported them.
    pub fn counts(&self) -> Usage {
        let parsed = |json: &RawValue| serde_json::from_str(json.get()).ok();
        let timings = self.server_stats.get("timings").and_then(|timings| parsed(timings));
        Usage::of(self.usage.as_deref().and_then(parsed).as_ref(), timings.as_ref())
    }

    /// Reads events until `[DONE]`, an error or the end of the body. Each read comes with its
    /// arrival time, which is that of every event that it completes.
    pub async fn read<S>(&mut self, mut reads: S, pulse: &StreamProgress) -> Result<(), RequestError>
    where
        S: Stream<Item = Result<(u64, Bytes), RequestError>> + Unpin,
    {
        let (mut guard, mut at_us) = (Guard::default(), 0);
        while let Some(read) = reads.next().await {
            let bytes;
            (at_us, bytes) = read?;
            guard.feed(bytes);
            self.add_events(&mut guard, at_us, pulse)?;
            if self.done {
                return Ok(());
            }
        }
        guard.close();
        self.add_events(&mut guard, at_us, pulse)?;
        guard.take_stray().filter(|_| !self.done).map_or(Ok(()), |stray| self.add(&stray, at_us, pulse))
    }

    fn add_events(
        &mut self,
        guard: &mut Guard,
        at_us: u64,
        pulse: &StreamProgress,
    ) -> Result<(), RequestError> {
        while !self.done {
            if let Some(unread) = guard.between_events() {
                while self.add_moulded(unread, at_us, pulse)? {}
                if unread.is_empty() {
                    // Even empty, it pins the connection's buffer, and the next read would allocate another.
                    *unread = Bytes::new();
                    break;
                }
            }
            let Some(event) = guard.next_event()? else { break };
            self.add(&event, at_us, pulse)?;
        }
        Ok(())
    }

    fn add_moulded(
        &mut self,
        unread: &mut Bytes,
        at_us: u64,
        pulse: &StreamProgress,
    ) -> Result<bool, RequestError> {
        let Some(mould) = self.mould.as_ref().filter(|_| self.incomplete.is_none()) else { return Ok(false) };
        let output = if mould.kind == ChunkKind::Reasoning { &mut self.reasoning } else { &mut self.answer };
        let Some(length) = mould.take(unread, output) else { return Ok(false) };
        self.add_chunk(OutputChunk { at_us, bytes: length as u32, kind: mould.kind }, pulse).map(|()| true)
    }

    fn add(&mut self, event: &Event, at_us: u64, pulse: &StreamProgress) -> Result<(), RequestError> {
        if let Some(fault) = self.incomplete.take() {
            return Err(fault);
        }
        let data = event.data.trim();
        let after_events = event.event == STRAY && self.first_event_us.is_some();
        if data.is_empty() || matches!(event.event.as_str(), "ping" | "keepalive") {
            return Ok(());
        }
        self.first_event_us.get_or_insert(at_us);
        if data == "[DONE]" {
            self.done = true;
            return Ok(());
        }
        if event.event == "error" {
            return Err(failure::reported(None, data));
        }
        let chunk: Chunk = match serde_json::from_str(data) {
            Ok(chunk) => chunk,
            // Unknown fields among proper events are to be ignored.
            Err(_) if after_events => return Ok(()),
            Err(error) => {
                let fault =
                    FailureKind::Malformed.fault(format!("not an OpenAI stream event ({error}): {data}"));
                self.incomplete = Some(fault.clone());
                return if error.is_eof() { Ok(()) } else { Err(fault) };
            }
        };
        let bare_json = event.event == STRAY && !after_events && chunk.choices.is_none();
        if chunk.error.is_some() || bytes(&chunk.object) == b"error" || bare_json {
            return Err(failure::reported(None, data));
        }
        let mut only_output = chunk.usage.is_none() && event.event == "message";
        if let Some(usage) = chunk.usage {
            self.usage = Some(usage.to_owned());
        }
        let choice = chunk.choices.and_then(|choices| choices.0.into_iter().next());
        let speculation = choice.as_ref().and_then(|choice| choice.speculative_decoding);
        for (key, stats) in [
            ("timings", chunk.timings),
            ("metrics", chunk.metrics),
            ("sglext", chunk.sglext),
            ("speculative_decoding", speculation),
        ] {
            if let Some(stats) = stats {
                self.server_stats.insert(key, stats.to_owned());
                only_output = false;
            }
        }
        choice.map_or(Ok(()), |choice| {
            self.add_choice(choice, only_output.then_some(&event.data), at_us, pulse)
        })
    }

    /// `plain_data` is the event's data, if it holds no usage and no statistics.
    fn add_choice(
        &mut self,
        choice: Choice<'_>,
        plain_data: Option<&str>,
        at_us: u64,
        pulse: &StreamProgress,
    ) -> Result<(), RequestError> {
        let finish_reason = bytes(&choice.finish_reason);
        if !finish_reason.is_empty() {
            pulse.finish();
            self.finish_reason =
                Some(String::from_utf8_lossy(&finish_reason[..finish_reason.len().min(64)]).into());
        }
        let delta = choice.delta.or(choice.message).unwrap_or_default();
        // Some engines send the same reasoning under both keys.
        let reasoning = match bytes(&delta.reasoning) {
            [] => bytes(&delta.reasoning_content),
            reasoning => reasoning,
        };
        self.reasoning.extend_from_slice(reasoning);

        let before = self.answer.len();
        for piece in [&choice.text, &delta.content, &delta.refusal] {
            self.answer.extend_from_slice(bytes(piece));
        }
        let has_content = self.answer.len() > before;
        let calls =
            delta.tool_calls.iter().flat_map(|calls| &calls.0).filter_map(|call| call.function.as_ref());
        for function in calls.chain(&delta.function_call) {
            self.answer.extend_from_slice(bytes(&function.name));
            self.answer.extend_from_slice(bytes(&function.arguments));
        }

        let answer_bytes = self.answer.len() - before;
        let kind = match (reasoning.len(), answer_bytes) {
            (0, 0) => return Ok(()),
            (0, _) if has_content => ChunkKind::Content,
            (0, _) => ChunkKind::ToolCall,
            (_, 0) => ChunkKind::Reasoning,
            _ => ChunkKind::Mixed,
        };
        let length = reasoning.len() + answer_bytes;
        if let Some(data) = plain_data.filter(|_| finish_reason.is_empty() && kind != ChunkKind::ToolCall) {
            let pieces =
                [&choice.text, &delta.content, &delta.refusal, &delta.reasoning, &delta.reasoning_content];
            let mut texts = pieces.into_iter().map(bytes).filter(|text| !text.is_empty());
            if let (Some(text), None) = (texts.next().filter(|text| text.len() == length), texts.next()) {
                self.mould = Mould::of(data, text, kind).or(self.mould.take());
            }
        }
        self.add_chunk(OutputChunk { at_us, bytes: length as u32, kind }, pulse)
    }

    fn add_chunk(&mut self, chunk: OutputChunk, pulse: &StreamProgress) -> Result<(), RequestError> {
        self.chunks.push(chunk);
        pulse.beat(chunk.at_us);
        if self.answer.len() + self.reasoning.len() > MAX_REPLY_BYTES || self.chunks.len() > MAX_REPLY_CHUNKS
        {
            let limit = format!("{} MiB or {MAX_REPLY_CHUNKS} chunks", MAX_REPLY_BYTES >> 20);
            return Err(FailureKind::Malformed.fault(format!("the reply ran past the limit of {limit}")));
        }
        Ok(())
    }

    /// Whether the server has said that the reply is over, so that only its trailer can be missing.
    pub fn is_finished(&self) -> bool {
        self.done || self.finish_reason.is_some()
    }

    /// The verdict on a stream that ended with no error.
    pub fn verdict(&self) -> Result<(), RequestError> {
        match self.finish_reason.as_deref() {
            Some(reason @ ("abort" | "aborted" | "error" | "cancelled" | "timeout")) => {
                Err(FailureKind::Aborted
                    .fault(format!("the server ended the reply with finish reason `{reason}`")))
            }
            _ if self.is_finished() => Ok(()),
            _ => Err(FailureKind::Truncated.fault("the stream ended with no finish reason and no [DONE]")),
        }
    }
}
