//! Runs one request through the model: queue, prefill, then a step at a time.
//!
//! Each request keeps its own clock of absolute deadlines, so a late wake-up delays one chunk and
//! not all that follow. The connection polls the generation itself: a chunk is written to the socket
//! in the same poll in which it is timed, and a client that leaves drops it, slot and all.

use std::future::pending;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep_until};

use super::batch::Slot;
use super::connection::Hangup;
use super::refusal::Refusal;
use super::reply::{Ending, Reply};
use super::request::{Endpoint, Request};
use super::server::Server;
use super::speculation::Drafts;
use super::truth::{Entry, Outcome};
use super::wire::{Channel, Finish, Wire};
use super::{Engine, Fault, hash};

/// Room for a typical event, so that writing one allocates once.
const FRAME_BYTES: usize = 384;

pub(super) async fn respond(
    server: &Arc<Server>,
    hangup: Hangup,
    mut entry: Entry,
    request: Request,
) -> Result<Response, Refusal> {
    let config = &server.config;
    let number = server.accepted.fetch_add(1, Relaxed) + 1;
    entry.record.number = Some(number);
    entry.record.prompt_tokens = request.prompt_tokens();
    entry.record.max_tokens = request.max_tokens;

    let mut random = ChaCha8Rng::seed_from_u64(hash::mix(config.seed, number));
    let mut reply = Reply::healthy(config, &request);
    let fault = Fault::draw(&config.faults, &mut random)
        .filter(|_| number > config.faults_after && server.batch.running() >= config.faults_from_load)
        .filter(|fault| request.endpoint == Endpoint::Chat || !fault.needs_chat());
    if let Some(fault) = fault {
        entry.inject(fault);
        if fault == Fault::Timeout {
            return pending().await;
        }
        reply = reply.with_fault(fault, config, &mut random).inspect_err(|_| {
            entry.record.outcome = Outcome::Failed;
        })?;
    }

    let generation = Generation {
        server: Arc::clone(server),
        wire: Wire::new(server, &request, number),
        slot: None,
        deadline: entry.arrival,
        prefilled: entry.arrival,
        generated: 0,
        sent: 0,
        text: String::new(),
        drafts: Drafts::default(),
        random,
        hangup,
        entry,
        request,
        reply,
    };
    Ok(Box::new(generation).into_response().await)
}

struct Generation {
    server: Arc<Server>,
    hangup: Hangup,
    entry: Entry,
    request: Request,
    reply: Reply,
    wire: Wire,
    slot: Option<Slot>,
    /// When the latest step ended by the model's clock.
    deadline: Instant,
    prefilled: Instant,
    generated: u32,
    sent: u32,
    drafts: Drafts,
    random: ChaCha8Rng,
    /// The text of the event being written; kept for its allocation.
    text: String,
}

impl Generation {
    async fn into_response(mut self: Box<Self>) -> Response {
        let at_once = self.server.config.engine.sends_headers_at_once();
        let first = if at_once { None } else { self.next_frame().await };
        let rest = stream::unfold(self, |mut generation| async {
            generation.next_frame().await.map(|frame| (frame, generation))
        });
        let body = Body::from_stream(stream::iter(first).chain(rest));
        ([(header::CONTENT_TYPE, "text/event-stream; charset=utf-8")], body).into_response()
    }

    /// The events that leave together. An error drops the connection.
    async fn next_frame(&mut self) -> Option<io::Result<String>> {
        if self.sent == self.reply.tokens {
            return self.hang_up().await.err().map(Err);
        }
        let mut frame = String::with_capacity(FRAME_BYTES);
        if self.generated == 0 {
            self.prefill().await;
            self.wire.begin(&mut frame);
            self.send_generated(&mut frame);
        }
        while frame.is_empty() && self.sent < self.reply.tokens {
            self.step().await;
            let waiting = self.generated - self.sent;
            if waiting >= self.server.config.stream_interval || self.generated == self.reply.tokens {
                self.send_generated(&mut frame);
            }
        }
        Some(Ok(frame))
    }

    /// Waits for a slot and reads the prompt, which yields the first token.
    async fn prefill(&mut self) {
        let config = &self.server.config;
        let slot = self.slot.insert(self.server.batch.join(self.entry.arrival).await);
        let prompt = std::mem::take(&mut self.request.prompt);
        let found =
            if config.prefix_cache { self.server.cache().admit(self.request.cache_salt, &prompt) } else { 0 };
        drop(prompt);

        let record = &mut self.entry.record;
        slot.kv_tokens.add(record.prompt_tokens.into());
        record.slot_us = Some(self.server.micros_at(slot.since));
        record.cached_tokens = if self.request.reuse_cache { found } else { 0 };
        self.prefilled = slot.since + config.prefill_time(record.prompt_tokens - record.cached_tokens);
        if config.prefill_jitter_ms > 0.0 {
            self.prefilled +=
                Duration::from_secs_f64(self.random.random::<f64>() * config.prefill_jitter_ms / 1e3);
        }
        self.deadline = self.prefilled;
        wait_until(self.deadline).await;
        self.generated = 1;
        self.server.truth().count(|totals| {
            totals.prompt_tokens += u64::from(record.prompt_tokens);
            totals.cached_tokens += u64::from(record.cached_tokens);
        });
    }

    async fn step(&mut self) {
        let (config, usual) =
            (&self.server.config, self.server.config.step_time(self.server.batch.running()));
        let age = || self.deadline.duration_since(*self.server.first_step.get_or_init(|| self.deadline));
        self.deadline += config.slide.map_or(usual, |slide| usual.div_f64(slide.speed(age())));
        wait_until(self.deadline).await;
        // A draft that runs past the end of the reply still counts in full, as it does on vLLM.
        let yielded = 1 + self.verify_draft() as u32;
        self.generated += yielded.min(self.reply.tokens - self.generated);
    }

    /// Returns how many drafted tokens this step accepted.
    fn verify_draft(&mut self) -> usize {
        let speculation = &self.server.config.speculation;
        let drafted = speculation.draft_length();
        if drafted == 0 {
            return 0;
        }
        let age = self.deadline.duration_since(*self.server.first_draft.get_or_init(|| self.deadline));
        let accepted = speculation.accepted(self.random.random(), self.server.batch.running(), age);
        self.drafts.add_step(drafted, accepted);
        self.server.truth().count(|totals| totals.drafts.add_step(drafted, accepted));
        if self.server.config.engine.logs_iterations() {
            self.server.iterations().at(self.deadline, &self.server.batch).drafts.add_step(drafted, accepted);
        }
        accepted
    }

    /// Writes the tokens that have not left yet and, after the last of them, the ending.
    fn send_generated(&mut self, frame: &mut String) {
        let tokens = self.sent..self.generated;
        self.count_output(tokens.len() as u64);
        let finish = self.finish();
        let mut has_text = false;
        while self.sent < tokens.end {
            let (channel, event) = self.next_event();
            self.sent = event.end;
            self.text.clear();
            if channel == Channel::Answer || self.server.config.engine.streams_reasoning() {
                self.reply.write_text(event, &mut self.text);
            }
            if !self.text.is_empty() {
                let finish = finish.as_ref().filter(|_| self.sent == tokens.end);
                self.wire.text(frame, channel, &self.text, self.sent, finish);
                has_text = true;
            }
        }
        if self.sent == self.reply.tokens {
            self.end(frame, finish);
        }
        let record = &mut self.entry.record;
        record.output_tokens = self.sent;
        if has_text {
            record.last_token_us = Some(self.server.micros_at(Instant::now()));
            record.first_token_us = record.first_token_us.or(record.last_token_us);
        }
    }

    fn count_output(&mut self, tokens: u64) {
        self.server.truth().count(|totals| totals.output_tokens += tokens);
        if let Some(slot) = &mut self.slot {
            slot.kv_tokens.add(tokens);
        }
        // Iterations are logged without speculation too, for the load that they report.
        if self.server.config.engine.logs_iterations() {
            self.server.iterations().at(self.deadline, &self.server.batch);
        }
    }

    /// The tokens of the next event, which never mixes reasoning with the answer.
    fn next_event(&self) -> (Channel, Range<u32>) {
        let config = &self.server.config;
        let one_by_one = config.engine == Engine::LlamaServer && config.stream_interval == 1;
        let end = if one_by_one { self.sent + 1 } else { self.generated };
        if self.sent < self.reply.reasoning_tokens {
            (Channel::Reasoning, self.sent..end.min(self.reply.reasoning_tokens))
        } else {
            (Channel::Answer, self.sent..end)
        }
    }

    /// Present once the last token exists, if the reply ends with a finish reason.
    fn finish(&self) -> Option<Finish> {
        let Ending::Finish(reason) = self.reply.ending else { return None };
        let slot = self.slot.as_ref().filter(|_| self.generated == self.reply.tokens)?;
        Some(Finish {
            reason,
            cached_tokens: self.entry.record.cached_tokens,
            output_tokens: self.generated,
            reasoning_tokens: self.reply.reasoning_tokens,
            prefill: self.prefilled - slot.since,
            decode: self.prefilled.elapsed(),
            drafts: (self.request.report_drafts && self.drafts.steps > 0).then(|| self.drafts.clone()),
        })
    }

    fn end(&mut self, frame: &mut String, finish: Option<Finish>) {
        match (&self.reply.ending, finish) {
            // It keeps its slot until the client gives up.
            (Ending::Stalled, _) => return,
            (_, Some(finish)) => self.wire.finish(frame, &finish),
            (Ending::Error(error), _) => self.wire.error(frame, error),
            (Ending::Malformed, _) => self.wire.malformed(frame),
            _ => {}
        }
        self.slot = None;
        if !self.request.trtllm_harmony {
            self.server.truth().finished_drafts.add(&self.drafts);
        }
        self.entry.record.outcome = match self.reply.ending {
            Ending::Finish("stop" | "length") => Outcome::Completed,
            _ => Outcome::Failed,
        };
    }

    /// What happens to the connection after the last event.
    async fn hang_up(&mut self) -> io::Result<()> {
        match (&self.reply.ending, self.server.config.engine) {
            (Ending::Stalled, _) => return pending().await,
            (Ending::Reset, _) => self.hangup.reset_on_drop(),
            (Ending::Error(_), Engine::Trtllm) => {}
            (_, Engine::LlamaServer) => {
                self.hangup.close_after_flush();
                return Ok(());
            }
            _ => return Ok(()),
        }
        // The connection writes what it has buffered only when the body makes it wait.
        tokio::task::yield_now().await;
        Err(io::ErrorKind::ConnectionAborted.into())
    }
}

/// A timer would round a deadline that has just passed up to the next millisecond.
async fn wait_until(deadline: Instant) {
    if deadline > Instant::now() {
        sleep_until(deadline).await;
    } else {
        tokio::task::coop::consume_budget().await;
    }
}
