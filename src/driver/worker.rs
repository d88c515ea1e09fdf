//! The one worker loop: a simulated user who sends the next request the moment the last one ends,
//! or in an open loop when it is due.

use std::sync::{Arc, OnceLock};

use url::Url;

use super::crew::Seat;
use super::stage::Stage;
use crate::base::error::Result;
use crate::client::{Connection, Connector, Exchange, ExchangeOutcome, FailureKind, StreamProgress};
use crate::driver::recorder::FinishedRequest;
use crate::model::record::StopReason;
use crate::protocol::Protocol;
use crate::workload::PreparedRequest;

const FIRST_BACKOFF_US: u64 = 10_000;
const LONGEST_BACKOFF_US: u64 = 1_000_000;
/// A worker despairs after this many signs of an outage in a row, over this long.
/// A server that still answers may only be overloaded, and gets longer than one that is gone.
const OUTAGE_SIGNS: u32 = 3;
const GONE_US: u64 = 3_000_000;
const REFUSING_US: u64 = 10_000_000;

pub(super) struct Worker {
    /// For each replica.
    connectors: Arc<[Connector]>,
    links: Box<[OnceLock<Box<Link>>]>,
    /// Its replica in a closed loop.
    pub home: usize,
    pub pulse: StreamProgress,
    pub seat: Seat,
    index: u32,
    endpoint: Protocol,
}

pub(super) struct Link {
    pub connection: Connection,
    url: Url,
    replica: u32,
}

/// A worker's failures since it last got any output.
#[derive(Debug, Default)]
struct Streak {
    backoff_us: u64,
    outage_signs: u32,
    outage_since_us: u64,
    despairs: bool,
}

impl Worker {
    pub fn new(
        index: u32,
        connectors: Arc<[Connector]>,
        home: usize,
        endpoint: Protocol,
        seat: Seat,
    ) -> Self {
        let links = connectors.iter().map(|_| OnceLock::new()).collect();
        Self { connectors, links, home, pulse: StreamProgress::default(), seat, index, endpoint }
    }

    /// Made when it is first needed, since most never are.
    pub fn link(&self, replica: usize) -> Result<&Link> {
        if let Some(link) = self.links[replica].get() {
            return Ok(link);
        }
        let connector = &self.connectors[replica];
        let (connection, url) = (connector.connection()?, connector.access.target.api(self.endpoint.path()));
        Ok(self.links[replica].get_or_init(|| Box::new(Link { connection, url, replica: replica as u32 })))
    }

    pub async fn work(self: Arc<Self>, stage: Arc<Stage>) {
        let mut streak = Streak::default();
        let (mut free_us, mut later_turn) = (stage.clock.now_us(), None);
        loop {
            let is_first_turn = later_turn.is_none();
            let next = match later_turn.take() {
                None => self.next_request(&stage).await,
                turn => turn,
            };
            let Some((ready, link @ Link { connection, url, replica })) = next else { break };
            let request = connection.request(url.clone(), Some(ready.body));
            let turn = self.seat.turns.acquire().await;
            if !stage.may_send(is_first_turn) {
                break;
            }
            let exchange =
                connection.exchange(request, stage.rule.limits, &self.pulse, &stage.cut, turn).await;
            stage.ended(&exchange.ending);
            let refusal = refusal(&exchange);
            let was_free_us = std::mem::replace(&mut free_us, stage.clock.now_us());
            let scheduled_us = stage.due_us(ready.due_us).unwrap_or(was_free_us);
            later_turn = ready
                .sequel
                .filter(|_| exchange.ending == ExchangeOutcome::Ok)
                .and_then(|sequel| Some((sequel.after(&exchange.reply)?, link)));
            let labels = stage.labels.clone();
            stage
                .records
                .add(FinishedRequest {
                    labels,
                    worker: self.index,
                    replica: *replica,
                    ticket: ready.ticket,
                    scheduled_us,
                    exchange,
                })
                .await;

            streak.note(refusal, &stage);
            // Arrivals do not wait for a server that refuses them.
            if let Some(kind) = refusal.filter(|_| stage.rule.origin_us.is_none()) {
                stage.wait(recover(connection, kind, &mut streak, &stage)).await;
                free_us = stage.clock.now_us();
            } else if later_turn.is_some() && stage.rule.think_us > 0 {
                free_us += stage.rule.think_us;
                stage.wait(stage.clock.sleep_until(free_us)).await;
            } else {
                // Lets the connection return to its pool; the next request would otherwise open a second one.
                tokio::task::yield_now().await;
            }
        }
        stage.leave(streak.despairs);
    }

    /// In an open loop, once it is due.
    async fn next_request(&self, stage: &Stage) -> Option<(PreparedRequest, &Link)> {
        let _baton = match stage.rule.origin_us {
            Some(_) => Some(stage.baton.take(self.index).await),
            None => None,
        };
        let ready = if stage.claim() { stage.requests.take().await? } else { return None };
        let link = self
            .link(ready.replica.unwrap_or(self.home))
            .inspect_err(|error| stage.abort(StopReason::ClientFault, error.to_string()))
            .ok()?;
        // A timer takes until the next millisecond even for a time that has passed.
        if let Some(due_us) = stage.due_us(ready.due_us).filter(|&due_us| due_us > stage.clock.now_us()) {
            stage.wait(stage.clock.sleep_until(due_us)).await;
        }
        Some((ready, link))
    }
}

/// Backs off, so that a refusing server does not eat the prompts. While nothing listens at all,
/// only cheap GETs are tried.
async fn recover(connection: &Connection, kind: FailureKind, streak: &mut Streak, stage: &Stage) {
    while stage.has_more_to_send() {
        stage.clock.sleep_until(stage.clock.now_us() + streak.backoff_us).await;
        if kind != FailureKind::Connect || connection.ping().await {
            break;
        }
        streak.note(Some(kind), stage);
    }
}

/// The kind of a failure that gave no output.
fn refusal(exchange: &Exchange) -> Option<FailureKind> {
    match &exchange.ending {
        ExchangeOutcome::Failed(fault) if exchange.reply.chunks.is_empty() => Some(fault.kind),
        _ => None,
    }
}

impl Streak {
    fn note(&mut self, refusal: Option<FailureKind>, stage: &Stage) {
        let despaired = self.despairs;
        self.update(refusal, stage.clock.now_us());
        if despaired != self.despairs {
            stage.despair(self.despairs);
        }
    }

    fn update(&mut self, refusal: Option<FailureKind>, now_us: u64) {
        let Some(kind) = refusal else { return *self = Self::default() };
        self.backoff_us = (self.backoff_us * 2).clamp(FIRST_BACKOFF_US, LONGEST_BACKOFF_US);
        self.outage_signs = if kind.suggests_outage() { self.outage_signs + 1 } else { 0 };
        if self.outage_signs <= 1 {
            self.outage_since_us = now_us;
        }
        let patience_us = if kind == FailureKind::Connect { GONE_US } else { REFUSING_US };
        self.despairs = self.outage_signs >= OUTAGE_SIGNS && now_us - self.outage_since_us >= patience_us;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_from_10_ms_to_a_second_and_output_resets_it() {
        let mut streak = Streak::default();
        let mut waits_ms = Vec::new();
        for _ in 0..9 {
            streak.update(Some(FailureKind::RateLimited), 0);
            waits_ms.push(streak.backoff_us / 1000);
        }
        assert_eq!(waits_ms, [10, 20, 40, 80, 160, 320, 640, 1000, 1000]);
        streak.update(None, 0);
        assert_eq!(streak.backoff_us, 0);
    }

    #[test]
    fn only_a_long_unbroken_outage_brings_despair() {
        let despairs = |failures: &[(FailureKind, u64)]| {
            let mut streak = Streak::default();
            failures.iter().for_each(|&(kind, at_s)| streak.update(Some(kind), at_s * 1_000_000));
            streak.despairs
        };
        let (dead, busy) = (FailureKind::Connect, FailureKind::RateLimited);
        assert!(despairs(&[(dead, 0), (dead, 1), (dead, 3)]));
        assert!(!despairs(&[(dead, 0), (dead, 1), (dead, 2)]));
        assert!(!despairs(&[(dead, 0), (dead, 600)]));
        let refusing = |last_s| [0, 1, last_s].map(|at_s| (FailureKind::Http5xx, at_s));
        assert!(despairs(&refusing(10)) && !despairs(&refusing(9)));
        assert!(!despairs(&[(dead, 0), (busy, 1), (dead, 3), (dead, 4), (dead, 5)]));
    }
}
