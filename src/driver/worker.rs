//! The one worker loop. It sends the next request the moment the last one ends, or in an open loop when it is due.

use std::sync::{Arc, OnceLock};

use super::backoff::{Backoff, retry_wait_us};
use super::in_flight::InFlight;
use super::load_threads::LoadThread;
use super::pacer::Pacer;
use super::recorder::FinishedRequest;
use super::round::RoundState;
use crate::base::error::Result;
use crate::client::{
    Connection, Connector, Exchange, ExchangeOutcome, FailureKind, PendingSend, StreamProgress,
    WRITE_PIECE_BYTES,
};
use crate::model::record::StopReason;
use crate::workload::{Dialogue, PreparedRequest};

const RETRY_POLL_US: u64 = 100_000;

pub(super) struct Worker {
    index: u32,
    /// For each replica, like `connections`.
    connectors: Arc<[Connector]>,
    connections: Box<[OnceLock<Box<ReplicaConnection>>]>,
    /// Where its requests go in a closed loop.
    default_replica: usize,
    pub progress: StreamProgress,
    pub in_flight: InFlight,
    pub thread: LoadThread,
}

struct ReplicaConnection {
    connection: Connection,
    replica: u32,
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
        }
    }

    pub fn default_connection(&self) -> Result<&Connection> {
        Ok(&self.connection_to(self.default_replica)?.connection)
    }

    pub fn close_idle_connections(&self) {
        for replica in self.connections.iter().filter_map(OnceLock::get) {
            replica.connection.close_idle();
        }
    }

    /// Made when it is first needed, since most workers of an open loop never send.
    fn connection_to(&self, replica: usize) -> Result<&ReplicaConnection> {
        if let Some(existing) = self.connections[replica].get() {
            return Ok(existing);
        }
        let connector = &self.connectors[replica];
        let made = ReplicaConnection { connection: connector.connection()?, replica: replica as u32 };
        Ok(self.connections[replica].get_or_init(|| Box::new(made)))
    }

    pub async fn run(self: Arc<Self>, round: Arc<RoundState>) {
        // In an open loop any worker may be the next whose send is due.
        let _pending = matches!(round.plan.pacer, Pacer::OpenLoop { .. }).then(PendingSend::begin);
        let mut backoff = Backoff::default();
        let mut free_since_us = round.clock.now_us();
        let mut later_turn: Option<(PreparedRequest, &ReplicaConnection)> = None;
        loop {
            let is_first_turn = later_turn.is_none();
            let next = if is_first_turn {
                self.next_request(&round).await
            } else {
                round.wait_for_recorder().await;
                later_turn.take()
            };
            let Some((prepared, target)) = next else { break };
            let PreparedRequest { body, meta, due_us, dialogue, .. } = prepared;
            let body_bytes = body.len();
            let request = target.connection.generation_request(body);
            let upload_permit =
                if body_bytes > WRITE_PIECE_BYTES { Some(self.thread.upload.lock().await) } else { None };
            let due_us = round.plan.pacer.due_us(due_us);
            if !round.try_start_request(is_first_turn, due_us) {
                break;
            }
            self.in_flight.start(round.clock.now_us(), body_bytes);
            let limits = round.plan.rule.limits;
            let mut exchange = target
                .connection
                .exchange(request, limits, &self.progress, &round.cancel, upload_permit)
                .await;
            round.end_request(&exchange.outcome);
            self.in_flight.end(exchange.outcome == ExchangeOutcome::Ok);
            let scheduled_us = due_us.unwrap_or(free_since_us);
            free_since_us = exchange.end_us + exchange.body_end_wait_us;

            let failure = failure_without_output(&exchange);
            let retry_at_us = failure.and_then(|kind| retry_at_us(&exchange, kind, &round));
            if let Some(dialogue) = dialogue
                && exchange.outcome == ExchangeOutcome::Ok
            {
                later_turn = next_turn(dialogue, &mut exchange, &round).await.map(|turn| (turn, target));
            }
            let labels = round.plan.labels.clone();
            let finished = FinishedRequest {
                labels,
                worker: self.index,
                replica: target.replica,
                meta,
                scheduled_us,
                exchange,
            };
            round.records.send(finished);

            update_backoff(&mut backoff, failure, &round);
            let think_us = later_turn.as_ref().map_or(0, |(turn, _)| turn.pause_us.unwrap_or(round.think_us));
            if let Some(kind) = failure
                && round.plan.pacer.backs_off()
            {
                round.wait(back_off(&target.connection, kind, &mut backoff, &round)).await;
                round.wait(wait_to_retry(retry_at_us, &round)).await;
                free_since_us = round.clock.now_us();
            } else if think_us > 0 {
                free_since_us += think_us;
                round.wait(round.clock.sleep_until(free_since_us)).await;
            } else if failure.is_some() {
                // A connection that is refused at once never waits, and would keep the thread from its other work.
                tokio::task::yield_now().await;
            }
        }
        round.end_worker(backoff.suspects_outage);
    }

    /// In an open loop it returns once the request is due.
    async fn next_request(&self, round: &RoundState) -> Option<(PreparedRequest, &ReplicaConnection)> {
        let _dispatching = match round.plan.pacer {
            Pacer::ClosedLoop => None,
            Pacer::OpenLoop { .. } => Some(round.idle_queue.wait_for_dispatch(self.index).await),
        };
        if !round.try_claim() {
            return None;
        }
        let request = round.plan.requests.take().await?;
        let target = match self.connection_to(request.replica.unwrap_or(self.default_replica)) {
            Ok(target) => target,
            Err(error) => {
                round.abort(StopReason::ClientFault, error.to_string());
                return None;
            }
        };
        // A timer takes until the next millisecond even for a time that has passed.
        if let Some(due_us) = round.plan.pacer.due_us(request.due_us)
            && due_us > round.clock.now_us()
        {
            round.wait(round.clock.sleep_until(due_us)).await;
        }
        // While this worker is still the dispatcher, so that later arrivals wait too and take no memory.
        round.wait_for_recorder().await;
        Some((request, target))
    }
}

async fn next_turn(
    dialogue: Box<Dialogue>,
    exchange: &mut Exchange,
    round: &RoundState,
) -> Option<PreparedRequest> {
    let reply = std::mem::take(&mut exchange.reply);
    let Some((reply, request)) = round.turn_builder.next_turn(dialogue, reply).await else {
        // The reply is lost, so this request must not be recorded as an empty one.
        exchange.outcome = ExchangeOutcome::CutOff;
        round
            .abort(StopReason::ClientFault, "the next turn could not be made; please report this".to_owned());
        return None;
    };
    exchange.reply = reply;
    Some(request)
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
