//! Runs one request through the simulated model: queue, prefill, then one decode step at a time.
//!
//! Each request's steps end at absolute deadlines, so a late wake-up delays one chunk and not all that
//! follow. The connection's task polls the generation directly. So a chunk is written to the socket in the
//! same poll in which it is timed, and a client that disconnects drops the generation and frees its slot.

mod output;
#[cfg(test)]
mod tests;

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use super::api_error::ApiError;
use super::batch::{BatchSlot, wait_until};
use super::connection::{CloseHandle, drop_connection};
use super::engine::StreamErrorStyle;
use super::events::{self, CallBuffer, Delta, EventWriter, TokenCounts};
use super::parser::{self, ParsedToken, ReplyParser};
use super::reply::{Outline, PlannedEnding, PlannedReply};
use super::request::GenerationRequest;
use super::speculation::DraftTally;
use super::state::SimState;
use super::truth::{InFlightRequest, TruthOutcome};
use super::{InjectedFault, hash};

/// Room for a typical event, so that writing one allocates once.
const FRAME_BYTES: usize = 384;

pub(super) async fn respond(
    state: &Arc<SimState>,
    close_handle: CloseHandle,
    mut in_flight: InFlightRequest,
    request: GenerationRequest,
) -> Result<Response, ApiError> {
    let config = &state.config;
    let request_number = state.valid_requests.fetch_add(1, Relaxed) + 1;
    in_flight.record.number = Some(request_number);
    in_flight.record.prompt_tokens = request.prompt_tokens();
    in_flight.record.max_tokens = request.max_tokens;
    in_flight.record.reasoning_effort = request.reasoning_effort;
    state.truth().count_images(&request.images.hashes);

    let mut rng = ChaCha8Rng::seed_from_u64(hash::mix(config.seed, request_number));
    let outline = Outline::new(config, &request);
    let fault = choose_fault(state, &request, &outline, request_number, &mut rng);
    if let Some(fault) = fault {
        in_flight.record_fault(fault);
    }
    if fault == Some(InjectedFault::Timeout) {
        return pending().await;
    }
    let reply = match PlannedReply::new(config, &request, outline, fault, &mut rng) {
        Ok(reply) => reply,
        Err(error) => {
            in_flight.record.outcome = TruthOutcome::Failed;
            return Err(error);
        }
    };

    let generation = Generation {
        state: Arc::clone(state),
        events: events::writer(state, &request, request_number),
        slot: None,
        deadline: in_flight.arrival,
        prefill_end: in_flight.arrival,
        generated_tokens: 0,
        sent: TokenCounts::default(),
        parser: parser::for_reply(config, reply.format, request_number),
        batch: Vec::new(),
        delta: Delta::default(),
        calls: CallBuffer::new(config.engine, &request, request_number, &reply.tool_names),
        drafts: DraftTally::default(),
        rng,
        close_handle,
        in_flight,
        request,
        reply,
    };
    Ok(Box::new(generation).into_response().await)
}

fn choose_fault(
    state: &SimState,
    request: &GenerationRequest,
    outline: &Outline,
    request_number: u64,
    rng: &mut ChaCha8Rng,
) -> Option<InjectedFault> {
    let config = &state.config;
    // Drawn even for an exempt request, so that the exemption does not shift its later random numbers.
    let fault = InjectedFault::draw(&config.faults, outline.fault_scope(), rng)?;
    if state.spares(request_number) || !fault.applies_to(request, config) || !outline.shows(fault, request) {
        return None;
    }
    Some(fault)
}

struct Generation {
    state: Arc<SimState>,
    close_handle: CloseHandle,
    in_flight: InFlightRequest,
    request: GenerationRequest,
    reply: PlannedReply,
    parser: Box<dyn ReplyParser>,
    events: Box<dyn EventWriter>,
    /// Held from the end of queueing until the last event.
    slot: Option<BatchSlot>,
    /// When prefill or the latest step was due to end, however late the task woke.
    deadline: Instant,
    prefill_end: Instant,
    generated_tokens: u32,
    sent: TokenCounts,
    drafts: DraftTally,
    rng: ChaCha8Rng,
    /// The tokens of one engine output. It and `delta` are fields so that their allocations are reused.
    batch: Vec<ParsedToken>,
    delta: Delta,
    calls: CallBuffer,
}

impl Generation {
    async fn into_response(mut self: Box<Self>) -> Response {
        // Returning sends the headers, so awaiting the first frame here holds them back.
        let first_frame = if self.state.config.engine.sends_headers_before_prefill() {
            let mut frame = String::new();
            self.events.write_announcement(&mut frame);
            (!frame.is_empty()).then_some(Ok(frame))
        } else {
            self.next_frame().await
        };
        let engine = self.state.config.engine;
        let content_type = match &first_frame {
            Some(Ok(frame)) if frame.is_empty() => engine.empty_stream_content_type(),
            _ => engine.stream_content_type(),
        };
        let later_frames = stream::unfold(self, |mut generation| async {
            generation.next_frame().await.map(|frame| (frame, generation))
        });
        let body = Body::from_stream(stream::iter(first_frame).chain(later_frames));
        ([(header::CONTENT_TYPE, content_type)], body).into_response()
    }

    /// The next events that are written together. `None` ends the body, and an error drops the connection.
    async fn next_frame(&mut self) -> Option<io::Result<String>> {
        if self.sent.output == self.reply.tokens {
            return match self.end_body().await {
                Ok(()) => None,
                Err(error) => Some(Err(error)),
            };
        }
        let mut frame = String::with_capacity(FRAME_BYTES);
        if self.generated_tokens == 0 {
            self.prefill().await;
            self.events.write_start(&mut frame, self.in_flight.record.cached_tokens);
            self.write_unsent_tokens(&mut frame);
        }
        while frame.is_empty() && self.sent.output < self.reply.tokens {
            self.decode_step().await;
            let unsent_tokens = self.generated_tokens - self.sent.output;
            if unsent_tokens >= self.state.config.stream_interval
                || self.generated_tokens == self.reply.tokens
            {
                self.write_unsent_tokens(&mut frame);
            }
        }
        Some(Ok(frame))
    }

    /// Waits for a slot and processes the prompt, which yields the first token.
    async fn prefill(&mut self) {
        let mut slot = self.state.batch.acquire_slot(self.in_flight.arrival).await;
        let cached_tokens = self.cache_prompt();
        let config = &self.state.config;
        let record = &mut self.in_flight.record;
        let prompt_tokens = record.prompt_tokens;
        record.slot_us = Some(self.state.micros_at(slot.acquired_at));
        record.cached_tokens = cached_tokens;
        slot.kv_tokens.add(prompt_tokens.into());

        self.prefill_end = slot.acquired_at + config.prefill_time(prompt_tokens - cached_tokens);
        self.prefill_end += config.prefill_jitter(&mut self.rng);
        self.slot = Some(slot);
        self.deadline = self.prefill_end;
        wait_until(self.deadline).await;
        self.generated_tokens = 1;
        self.state.truth().update_totals(|totals| {
            totals.prompt_tokens += u64::from(prompt_tokens);
            totals.cached_tokens += u64::from(cached_tokens);
        });
    }

    /// Stores the prompt in the prefix cache, and returns how many of its tokens need no prefill.
    fn cache_prompt(&mut self) -> u32 {
        // Taken out of the request, so that a long prompt is not kept in memory while its reply streams.
        self.request.prompt = Vec::new();
        let blocks = std::mem::take(&mut self.request.blocks);
        if !self.state.config.prefix_cache {
            return 0;
        }
        let cached_tokens = self.state.cache().insert(&blocks);
        if self.request.reuse_cache { cached_tokens } else { 0 }
    }

    async fn decode_step(&mut self) {
        let step_time = self.state.config.step_time(self.state.batch.running());
        self.deadline += self.state.slowed(step_time, self.deadline);
        wait_until(self.deadline).await;
        // A draft that runs past the end of the reply still counts in full, as it does on vLLM.
        let new_tokens = 1 + self.verify_draft() as u32;
        self.generated_tokens += new_tokens.min(self.reply.tokens - self.generated_tokens);
    }

    /// Returns how many drafted tokens this step accepted.
    fn verify_draft(&mut self) -> usize {
        let state = &self.state;
        let speculation = &state.config.speculation;
        let drafted = speculation.draft_length();
        if drafted == 0 {
            return 0;
        }
        let first_draft = *state.first_draft.get_or_init(|| self.deadline);
        let since_first_draft = self.deadline.duration_since(first_draft);
        let accepted =
            speculation.accepted_tokens(self.rng.random(), state.batch.running(), since_first_draft);
        self.drafts.add_step(drafted, accepted);
        state.truth().update_totals(|totals| totals.drafts.add_step(drafted, accepted));
        if state.config.engine.logs_iterations() {
            state.iterations().record_step(self.deadline, &state.batch).drafts.add_step(drafted, accepted);
        }
        accepted
    }

    /// Ends the HTTP body after the last event. An error drops the connection instead.
    async fn end_body(&mut self) -> io::Result<()> {
        let engine = self.state.config.engine;
        match self.reply.ending {
            PlannedEnding::Stalled => return pending().await,
            PlannedEnding::Reset => {
                self.close_handle.reset_on_drop();
                return drop_connection().await;
            }
            PlannedEnding::Error(_) => match self.request.endpoint.stream_error_style(engine) {
                StreamErrorStyle::DroppedConnection => return drop_connection().await,
                StreamErrorStyle::EventThenDone
                | StreamErrorStyle::EventOnly
                | StreamErrorStyle::EmptyText => {}
            },
            PlannedEnding::Finish(_)
            | PlannedEnding::StopThenCancelled
            | PlannedEnding::Malformed
            | PlannedEnding::Truncated => {}
        }
        if engine.closes_connection_after_stream() {
            self.close_handle.close_after_flush();
        }
        Ok(())
    }
}
