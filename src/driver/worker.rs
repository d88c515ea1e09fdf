//! The one worker loop. It sends the next request the moment the last one ends, or in an open loop when it is due.

use std::sync::{Arc, Mutex, OnceLock};

use http::HeaderValue;

use super::backoff::{Backoff, retry_wait_us};
use super::in_flight::{InFlight, InFlightState};
use super::load_threads::LoadThread;
use super::pacer::Pacer;
use super::recorder::FinishedRequest;
use super::round::RoundState;
use crate::base::error::Result;
use crate::base::runtime::lock;
use crate::client::{
    Connection, Connector, Exchange, ExchangeOutcome, FailureKind, PendingSend, StreamProgress,
    WRITE_PIECE_BYTES,
};
use crate::model::record::StopReason;
use crate::workload::{Dialogue, NextTurn, PreparedRequest};

const RETRY_POLL_US: u64 = 100_000;

pub(super) struct Worker {
    pub index: u32,
    /// For each replica, like `connections`.
    connectors: Arc<[Connector]>,
    connections: Box<[OnceLock<Box<Connection>>]>,
    /// Where its requests go in a closed loop.
    pub default_replica: usize,
    progress: StreamProgress,
    in_flight: InFlight,
    pub thread: LoadThread,
    /// Between the lead-in and the measurement: the first measured turn of its session.
    pub begun_session: Mutex<Option<PreparedRequest>>,
    pub subagent_workers: Mutex<Vec<Arc<Worker>>>,
}

/// A request that is to be sent now.
pub(super) struct Turn {
    pub request: PreparedRequest,
    pub replica: usize,
    /// Whether it is one of those that the round counts: a request by itself, or a session's first.
    pub opens_session: bool,
    pub free_since_us: u64,
}

/// What is left of a request once its record is on its way.
pub(super) struct SentTurn {
    free_since_us: u64,
    /// Only of a request that failed without any output.
    failure: Option<FailureKind>,
    retry_at_us: Option<u64>,
    subagents: Vec<PreparedRequest>,
    pub next_turn: Option<PreparedRequest>,
}

impl Worker {
    pub fn new(index: u32, connectors: Arc<[Connector]>, default_replica: usize, thread: LoadThread) -> Self {
        let connections = connectors.iter().map(|_| OnceLock::new()).collect();
        Self {
            index,
            connectors,
            connections,
            default_replica,
            progress: StreamProgress::default(),
            in_flight: InFlight::default(),
            thread,
            begun_session: Mutex::default(),
            subagent_workers: Mutex::default(),
        }
    }

    pub fn for_subagent(&self) -> Self {
        Self::new(self.index, self.connectors.clone(), self.default_replica, self.thread.clone())
    }

    pub fn default_connection(&self) -> Result<&Connection> {
        self.connection_to(self.default_replica)
    }

    /// Like the next two, with its subagents.
    pub fn chunks(&self) -> u64 {
        self.progress.chunks()
            + lock(&self.subagent_workers).iter().map(|worker| worker.chunks()).sum::<u64>()
    }

    pub fn in_flight(&self) -> InFlightState {
        let subagents = lock(&self.subagent_workers);
        subagents.iter().map(|worker| worker.in_flight()).fold(self.in_flight.state(), InFlightState::and)
    }

    pub fn close_idle_connections(&self) {
        self.connections.iter().filter_map(OnceLock::get).for_each(|connection| connection.close_idle());
        lock(&self.subagent_workers).iter().for_each(|worker| worker.close_idle_connections());
    }

    /// Made when it is first needed, since most workers of an open loop never send.
    fn connection_to(&self, replica: usize) -> Result<&Connection> {
        if let Some(existing) = self.connections[replica].get() {
            return Ok(existing);
        }
        let made = self.connectors[replica].connection()?;
        Ok(self.connections[replica].get_or_init(|| Box::new(made)))
    }

    fn connection_or_abort(&self, replica: usize, round: &RoundState) -> Option<&Connection> {
        let connection = self.connection_to(replica);
        connection.map_err(|error| round.abort(StopReason::ClientFault, error.to_string())).ok()
    }

    pub async fn run(self: Arc<Self>, round: Arc<RoundState>) {
        if round.plan.is_lead_in {
            Box::pin(self.lead_in(&round)).await;
            round.end_worker(false);
            return;
        }
        // In an open loop any worker may be the next whose send is due.
        let _pending = matches!(round.plan.pacer, Pacer::OpenLoop { .. }).then(PendingSend::begin);
        let mut backoff = Backoff::default();
        let mut free_since_us = round.clock.now_us();
        let mut later_turn = self.resume_session(&round).await;
        loop {
            let turn = match later_turn.take() {
                Some(turn) => turn,
                None => match self.next_request(&round).await {
                    Some((request, replica)) => Turn { request, replica, opens_session: true, free_since_us },
                    None => break,
                },
            };
            let replica = turn.replica;
            let Some(sent) = self.send(turn, &round).await else { break };
            let SentTurn { failure, retry_at_us, .. } = sent;
            free_since_us = sent.free_since_us;
            update_backoff(&mut backoff, failure, &round);
            if let Some(kind) = failure
                && round.plan.pacer.backs_off()
                && let Some(connection) = self.connection_or_abort(replica, &round)
            {
                round.wait(back_off(connection, kind, &mut backoff, &round)).await;
                round.wait(wait_to_retry(retry_at_us, &round)).await;
                free_since_us = round.clock.now_us();
            } else if failure.is_some() {
                // A connection that is refused at once never waits, and would keep the thread from its other work.
                tokio::task::yield_now().await;
            } else if sent.next_turn.is_some() || !sent.subagents.is_empty() {
                later_turn = self.go_on(sent, replica, &round).await;
                free_since_us = round.clock.now_us();
            }
        }
        round.end_worker(backoff.suspects_outage);
    }

    /// `None` if the round has stopped.
    pub async fn send(&self, turn: Turn, round: &RoundState) -> Option<SentTurn> {
        let Turn { request: PreparedRequest { body, mut meta, due_us, dialogue, .. }, replica, .. } = turn;
        let connection = self.connection_or_abort(replica, round)?;
        let body_bytes = body.len();
        let mut request = connection.generation_request(body);
        if let Some(name) = &round.session_header {
            request
                .headers_mut()
                .insert(name, HeaderValue::try_from(&meta.session).expect("it is hexadecimal"));
        }
        let upload_permit =
            if body_bytes > WRITE_PIECE_BYTES { Some(self.thread.upload.lock().await) } else { None };
        let due_us = round.plan.pacer.due_us(due_us);
        if !round.try_start_request(turn.opens_session, due_us) {
            return None;
        }
        self.in_flight.start(round.clock.now_us(), body_bytes);
        let limits = round.plan.rule.limits;
        let mut exchange =
            connection.exchange(request, limits, &self.progress, &round.cancel, upload_permit).await;
        round.end_request(&exchange, &meta);
        self.in_flight.end(exchange.outcome == ExchangeOutcome::Ok);

        let failure = failure_without_output(&exchange);
        let mut sent = SentTurn {
            free_since_us: exchange.end_us + exchange.body_end_wait_us,
            failure,
            retry_at_us: failure.and_then(|kind| retry_at_us(&exchange, kind, round)),
            subagents: Vec::new(),
            next_turn: None,
        };
        if let Some(dialogue) = dialogue
            && exchange.outcome == ExchangeOutcome::Ok
            && let Some(NextTurn { subagents, request }) = next_turn(dialogue, &mut exchange, round).await
        {
            meta.session_end = request.as_ref().err().copied();
            sent.subagents = subagents;
            sent.next_turn = request.ok();
        }
        round.records.send(FinishedRequest {
            labels: round.plan.labels.clone(),
            worker: self.index,
            replica: replica as u32,
            meta,
            scheduled_us: due_us.unwrap_or(turn.free_since_us),
            exchange,
        });
        Some(sent)
    }

    /// Runs the subagents that follow a reply, and waits out the pause before the next turn, if there is one.
    pub async fn go_on(&self, sent: SentTurn, replica: usize, round: &RoundState) -> Option<Turn> {
        let SentTurn { mut free_since_us, subagents, next_turn, .. } = sent;
        if !subagents.is_empty() {
            self.run_subagents(subagents, replica, round).await;
            free_since_us = round.clock.now_us();
        }
        let mut request = next_turn?;
        let pause_us = *request.meta.pause_us.get_or_insert(round.think_us);
        if pause_us > 0 {
            free_since_us = free_since_us.saturating_add(pause_us);
            round.wait(round.clock.sleep_until(free_since_us)).await;
        }
        round.wait_for_recorder().await;
        Some(Turn { request, replica, opens_session: false, free_since_us })
    }

    /// With the replica that it goes to. In an open loop it returns once the request is due.
    pub async fn next_request(&self, round: &RoundState) -> Option<(PreparedRequest, usize)> {
        let _dispatching = match round.plan.pacer {
            Pacer::ClosedLoop => None,
            Pacer::OpenLoop { .. } => Some(round.idle_queue.wait_for_dispatch(self.index).await),
        };
        if !round.try_claim() {
            return None;
        }
        let empty_since_us = round.plan.requests.is_empty().then(|| round.clock.now_us());
        let request = round.plan.requests.take().await?;
        // In a closed loop such a wait shows as send delay. Here it would pass for the server's queue.
        if let Some((since_us, due_us)) = empty_since_us.zip(round.plan.pacer.due_us(request.due_us)) {
            round.plan.requests.add_overdue(round.clock.now_us().saturating_sub(since_us.max(due_us)));
        }
        let replica = request.replica.unwrap_or(self.default_replica);
        // Before the wait, so that making it does not delay the send.
        self.connection_or_abort(replica, round)?;
        // A timer takes until the next millisecond even for a time that has passed.
        if let Some(due_us) = round.plan.pacer.due_us(request.due_us)
            && due_us > round.clock.now_us()
        {
            round.wait(round.clock.sleep_until(due_us)).await;
        }
        // While this worker is still the dispatcher, so that later arrivals wait too and take no memory.
        round.wait_for_recorder().await;
        Some((request, replica))
    }
}

async fn next_turn(dialogue: Box<Dialogue>, exchange: &mut Exchange, round: &RoundState) -> Option<NextTurn> {
    let reply = std::mem::take(&mut exchange.reply);
    let Some((reply, next)) = round.turn_builder.next_turn(dialogue, reply).await else {
        // The reply is lost, so this request must not be recorded as an empty one.
        exchange.outcome = ExchangeOutcome::CutOff;
        round
            .abort(StopReason::ClientFault, "the next turn could not be made; please report this".to_owned());
        return None;
    };
    exchange.reply = reply;
    Some(next)
}

/// Keeps a failing server from using up the prompts. While nothing listens at all, only cheap GETs are tried.
async fn back_off(connection: &Connection, kind: FailureKind, backoff: &mut Backoff, round: &RoundState) {
    while round.has_more_to_send() {
        round.clock.sleep_until(round.clock.now_us() + backoff.wait_us).await;
        if kind != FailureKind::Connect || connection.ping().await {
            break;
        }
        update_backoff(backoff, Some(kind), round);
    }
}

/// When the server asked to be tried again. A request and its pause take no longer than the request timeout, so
/// that a run without a time cap still ends when the plan says.
fn retry_at_us(exchange: &Exchange, kind: FailureKind, round: &RoundState) -> Option<u64> {
    let wait_us = retry_wait_us(exchange.retry_after_us?, kind, round.max_outage_s);
    Some(exchange.end_us.saturating_add(wait_us).min(exchange.sent_us + round.plan.rule.limits.request_us))
}

/// Ends early if the other workers have taken the round's last request.
async fn wait_to_retry(retry_at_us: Option<u64>, round: &RoundState) {
    let Some(at_us) = retry_at_us else { return };
    while round.clock.now_us() < at_us && round.has_more_to_send() {
        round.clock.sleep_until(at_us.min(round.clock.now_us() + RETRY_POLL_US)).await;
    }
}

fn update_backoff(backoff: &mut Backoff, failure: Option<FailureKind>, round: &RoundState) {
    let suspected_before = backoff.suspects_outage;
    backoff.update(failure, round.clock.now_us());
    if backoff.suspects_outage != suspected_before {
        round.set_suspects_outage(backoff.suspects_outage);
    }
}

fn failure_without_output(exchange: &Exchange) -> Option<FailureKind> {
    match &exchange.outcome {
        ExchangeOutcome::Failed(error) if exchange.reply.chunks.is_empty() => Some(error.kind),
        _ => None,
    }
}
