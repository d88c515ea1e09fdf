//! What a worker does for agents: it begins a session midway, and runs subagents beside each other.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use super::round::RoundState;
use super::worker::{Turn, Worker};
use crate::base::clock::micros;
use crate::base::runtime::lock;
use crate::workload::{PreparedRequest, RemainingWaits};

/// Its multiples spread evenly over 0 to 1, in no order that the workers' depths have.
const GOLDEN_RATIO_FRACTION: f64 = 0.618_033_988_749_895;

impl Worker {
    pub(super) async fn lead_in(&self, round: &RoundState) {
        let Some((request, replica)) = self.next_request(round).await else { return };
        let first_measured = if request.is_lead_in {
            let turn = Turn { request, replica, opens_session: true, free_since_us: round.clock.now_us() };
            self.send(turn, round).await.and_then(|sent| sent.next_turn)
        } else {
            round.count_as_sent();
            Some(request)
        };
        *lock(&self.begun_session) = first_measured;
    }

    /// The workers are partway through their pauses too, or all of them would send at once.
    pub(super) fn set_first_wait(&self, waits: &RemainingWaits) {
        let share = (f64::from(self.index) * GOLDEN_RATIO_FRACTION).fract();
        if let Some(request) = lock(&self.begun_session).as_mut() {
            request.meta.pause_us = Some(micros(waits.quantile_s(share)));
        }
    }

    pub(super) async fn resume_session(&self, round: &RoundState) -> Option<Turn> {
        let mut request = lock(&self.begun_session).take()?;
        if !round.try_claim() {
            return None;
        }
        let pause_us = request.meta.pause_us.take().unwrap_or(0);
        let free_since_us = round.clock.now_us() + pause_us;
        if pause_us > 0 {
            round.wait(round.clock.sleep_until(free_since_us)).await;
        }
        Some(Turn { request, replica: self.default_replica, opens_session: true, free_since_us })
    }

    /// Each has a worker and a connection of its own. It is boxed, since a subagent may have subagents.
    pub(super) fn run_subagents<'a>(
        &'a self,
        openings: Vec<PreparedRequest>,
        replica: usize,
        round: &'a RoundState,
    ) -> BoxFuture<'a, ()> {
        let workers = {
            let mut pool = lock(&self.subagent_workers);
            let needed = pool.len().max(openings.len());
            pool.resize_with(needed, || Arc::new(self.for_subagent()));
            pool.clone()
        };
        let play = move |(worker, request): (Arc<Self>, PreparedRequest)| async move {
            let mut next =
                Some(Turn { request, replica, opens_session: false, free_since_us: round.clock.now_us() });
            while let Some(turn) = next {
                let Some(sent) = worker.send(turn, round).await else { return };
                next = worker.go_on(sent, replica, round).await;
            }
        };
        join_all(workers.into_iter().zip(openings).map(play)).map(drop).boxed()
    }
}
