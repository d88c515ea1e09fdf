//! Writes the server-sent events of one stream, in the endpoint's protocol and the engine's dialect.
//!
//! Events with tokens are concatenated from strings rather than serialised, since there are very many.

mod calls;
mod chunks;
mod delta;
mod items;
mod stats;

use super::api_error::ApiError;
use super::request::{GenerationEndpoint, GenerationRequest};
use super::state::SimState;

pub(super) use calls::CallBuffer;
use chunks::{ChunkKind, ChunkWriter};
pub(super) use delta::Delta;
use items::{ItemWriter, MessagesEvents, ResponsesEvents};
pub(super) use stats::{FinalStats, TokenCounts};

/// A stream calls these in order, and ends with one of the last four at most.
pub(super) trait EventWriter: Send {
    /// Writes what leaves with the headers, before queueing and prefill.
    fn write_announcement(&mut self, _out: &mut String) {}

    /// Writes what comes with the first sampled token, whether or not that has text.
    fn write_start(&mut self, out: &mut String, cached_tokens: u32);

    /// Whether a client sees any of the delta's text. The name of a call is text too.
    fn shows_text(&self, delta: &Delta) -> bool;

    /// Writes the events of some tokens, if the engine sends any for them. `stats` comes with a reply's last.
    fn write_tokens(
        &mut self,
        out: &mut String,
        delta: &Delta,
        so_far: TokenCounts,
        stats: Option<&FinalStats>,
    );

    fn write_finish(&mut self, out: &mut String, stats: &FinalStats);

    /// Ends a reply that the engine aborted after it had finished it.
    fn write_finish_then_cancelled(&mut self, out: &mut String, stats: FinalStats) {
        self.write_finish(out, &stats);
    }

    /// Writes what the engine sends of an error that comes after the 200 status.
    fn write_error(&mut self, out: &mut String, error: &ApiError);

    /// Writes an event that stops in the middle of its JSON.
    fn write_malformed(&self, out: &mut String);
}

pub(super) fn writer(state: &SimState, request: &GenerationRequest, number: u64) -> Box<dyn EventWriter> {
    let engine = state.config.engine;
    match request.endpoint {
        GenerationEndpoint::Chat => Box::new(ChunkWriter::new(state, request, ChunkKind::Chat, number)),
        GenerationEndpoint::Completions => {
            Box::new(ChunkWriter::new(state, request, ChunkKind::Completions, number))
        }
        GenerationEndpoint::Responses => {
            Box::new(ItemWriter::new(engine, ResponsesEvents::new(state, request, number)))
        }
        GenerationEndpoint::Messages => {
            Box::new(ItemWriter::new(engine, MessagesEvents::new(state, request, number)))
        }
    }
}
