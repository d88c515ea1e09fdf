//! Folds a response's events into a reply. This is the receive path: it only decodes and appends.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use eventsource_stream::{Event, EventStreamError, Eventsource};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde_json::value::RawValue;

use super::Pulse;
use super::chunk::{Choice, Chunk, bytes};
use super::failure::{self, FailureKind, Fault};
use super::sse::{Broken, Guard, MAX_EVENT_BYTES, STRAY};
use crate::record::ChunkKind;

/// Each is far above a reply of a million tokens.
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REPLY_CHUNKS: usize = 4 << 20;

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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct OutputChunk {
    pub at_us: u64,
    pub bytes: u32,
    pub kind: ChunkKind,
}

impl Reply {
    /// Reads events until `[DONE]`, an error or the end of the body.
    ///
    /// Each read comes with its arrival time. The parser asks for a read only when it has no whole
    /// event left, so an event's time is that of the latest read.
    pub async fn read<S>(&mut self, reads: S, pulse: &Pulse) -> Result<(), Fault>
    where
        S: Stream<Item = Result<(u64, Bytes), Fault>> + Unpin,
    {
        let arrived_us = AtomicU64::new(0);
        let reads = reads.map_ok(|(at_us, bytes)| {
            arrived_us.store(at_us, Relaxed);
            bytes
        });
        let mut events = Guard::new(reads).eventsource();
        let mut unreadable = None;
        while !self.done
            && let Some(event) = events.next().await
        {
            let (event, at_us) = (event.map_err(broken)?, arrived_us.load(Relaxed));
            if let Some(fault) = unreadable.take() {
                return Err(fault);
            }
            match self.add(&event, at_us, pulse) {
                // JSON that stops short is a cut stream if nothing follows it, else a garbled one.
                Err(Unusable::Incomplete(fault)) => unreadable = Some(fault),
                Err(Unusable::Fault(fault)) => return Err(fault),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, event: &Event, at_us: u64, pulse: &Pulse) -> Result<(), Unusable> {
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
            return Err(Unusable::Fault(failure::reported(None, data)));
        }
        let chunk: Chunk = match serde_json::from_str(data) {
            Ok(chunk) => chunk,
            // Unknown fields among proper events are to be ignored.
            Err(_) if after_events => return Ok(()),
            Err(error) => {
                let fault =
                    FailureKind::Malformed.fault(format!("not an OpenAI stream event ({error}): {data}"));
                return Err(if error.is_eof() {
                    Unusable::Incomplete(fault)
                } else {
                    Unusable::Fault(fault)
                });
            }
        };
        let bare_json = event.event == STRAY && !after_events && chunk.choices.is_none();
        if chunk.error.is_some() || bytes(&chunk.object) == b"error" || bare_json {
            return Err(Unusable::Fault(failure::reported(None, data)));
        }
        if let Some(usage) = chunk.usage {
            self.usage = Some(usage.to_owned());
        }
        let choice = chunk.choices.and_then(|choices| choices.into_iter().next());
        let speculation = choice.as_ref().and_then(|choice| choice.speculative_decoding);
        for (key, stats) in [
            ("timings", chunk.timings),
            ("metrics", chunk.metrics),
            ("sglext", chunk.sglext),
            ("speculative_decoding", speculation),
        ] {
            if let Some(stats) = stats {
                self.server_stats.insert(key, stats.to_owned());
            }
        }
        choice.map_or(Ok(()), |choice| self.add_choice(choice, at_us, pulse).map_err(Unusable::Fault))
    }

    fn add_choice(&mut self, choice: Choice<'_>, at_us: u64, pulse: &Pulse) -> Result<(), Fault> {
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
        let calls = delta.tool_calls.iter().flatten().filter_map(|call| call.function.as_ref());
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
        self.chunks.push(OutputChunk { at_us, bytes: (reasoning.len() + answer_bytes) as u32, kind });
        pulse.beat(at_us);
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
    pub fn verdict(&self) -> Result<(), Fault> {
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

enum Unusable {
    Incomplete(Fault),
    Fault(Fault),
}

fn broken(error: EventStreamError<Broken<Fault>>) -> Fault {
    match error {
        EventStreamError::Transport(Broken::Transport(fault)) => fault,
        EventStreamError::Transport(Broken::TooLong) => FailureKind::Malformed
            .fault(format!("an event ran past the limit of {} MiB", MAX_EVENT_BYTES >> 20)),
        EventStreamError::Transport(Broken::NotUtf8) | EventStreamError::Utf8(_) => {
            FailureKind::Malformed.fault("an event is not valid UTF-8")
        }
        EventStreamError::Parser(error) => {
            FailureKind::Malformed.fault(format!("not server-sent events: {error}"))
        }
    }
}
