//! Runs the workers of one round: shows their progress, and stops them if the server or the disk is gone.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;

use super::idle_queue::IdleQueue;
use super::in_flight::InFlightState;
use super::lag_monitor::LagMonitor;
use super::pacer::Pacer;
use super::progress::{LiveStats, Observer};
use super::round::{RequestCounts, RoundCounters, RoundEnd, RoundPlan, RoundState};
use super::turn_builder::TurnBuilder;
use super::worker::Worker;
use super::{Driver, TICK};
use crate::base::clock::{micros, seconds};
use crate::base::error::{Error, Result};
use crate::model::record::{Event, Phase, StopReason};

/// An open loop suspects an outage after this many signs of one and this long without output. Its workers
/// cannot tell by themselves, since most of them are idle.
const OPEN_LOOP_OUTAGE_FAILURES: u64 = 3;
const OPEN_LOOP_OUTAGE_S: f64 = 10.0;
const HEALTH_CHECK_EVERY_US: u64 = 10_000_000;

/// Aborts a round whose server is down.
struct OutageWatch<'a> {
    driver: &'a Driver<'a>,
    round: &'a RoundState,
    /// The latest tick at which the server was known to work.
    last_alive: LiveStats,
    counts_by_then: RequestCounts,
    previous_tick: LiveStats,
    next_health_check_us: u64,
}

impl Driver<'_> {
    /// Lets every worker loop until the rule stops it. The progress that is shown adds to `earlier_rounds`.
    pub(super) fn run_round(
        &self,
        workers: &[Arc<Worker>],
        plan: RoundPlan,
        earlier_rounds: LiveStats,
        lag_monitor: Option<&LagMonitor>,
        observer: &mut dyn Observer,
    ) -> Result<RoundEnd> {
        let clock = self.clock();
        let round = Arc::new(RoundState {
            plan,
            clock,
            think_us: self
                .plan
                .workload_options
                .conversations
                .map_or(0, |conversations| micros(conversations.think_s)),
            session_header: self
                .plan
                .workload_options
                .sessions
                .header
                .as_ref()
                .and_then(|name| name.parse().ok()),
            max_outage_s: self.plan.goal.max_outage_s(),
            turn_builder: TurnBuilder::start()?,
            records: self.recorder.sender(),
            cancel: self.interrupt.token(),
            idle_queue: IdleQueue::default(),
            counters: Mutex::new(RoundCounters::new(workers.len())),
        });
        let chunks = || workers.iter().map(|worker| worker.chunks()).sum::<u64>();
        let started_us = clock.now_us();
        let chunks_before = chunks();
        let live = || {
            // In this order, a request that was sent by now is in flight, or is counted as ended, or both.
            let at_us = clock.now_us();
            let in_flight = workers
                .iter()
                .map(|worker| worker.in_flight())
                .fold(InFlightState::default(), InFlightState::and);
            let counts = round.request_counts();
            let new_chunks = chunks() - chunks_before;
            let tokens_per_chunk =
                if self.plan.is_pooling() { 0.0 } else { self.recorder.tokens_per_chunk() };
            LiveStats {
                warming_up: round.plan.labels.phase == Phase::Warmup,
                elapsed_s: earlier_rounds.elapsed_s + seconds(at_us - started_us),
                at_us,
                first_send_us: earlier_rounds.first_send_us.or(counts.first_send_us),
                oldest_send_us: in_flight.oldest_send_us,
                longest_prompt_ratio: in_flight.longest_prompt_ratio(),
                ok: earlier_rounds.ok + counts.ok,
                failed: earlier_rounds.failed + counts.failed,
                unreachable: earlier_rounds.unreachable + counts.unreachable,
                in_flight: counts.in_flight,
                ttft_sum_us: earlier_rounds.ttft_sum_us + counts.ttft_sum_us,
                ttft_count: earlier_rounds.ttft_count + counts.ttft_count,
                chunks: earlier_rounds.chunks + new_chunks,
                output_tokens: earlier_rounds.output_tokens + new_chunks as f64 * tokens_per_chunk,
                pooled_inputs: earlier_rounds.pooled_inputs + counts.pooled_inputs,
            }
        };
        let mut outage_watch = OutageWatch {
            driver: self,
            round: &round,
            last_alive: LiveStats::default(),
            counts_by_then: RequestCounts::default(),
            previous_tick: earlier_rounds,
            next_health_check_us: 0,
        };
        let supervise = || {
            if let Some(error) = self.recorder.failure() {
                round.abort(StopReason::ClientFault, error);
            }
            if let Some(ending) = (self.server_exit)() {
                round.abort(StopReason::ServerDown, ending);
            }
            self.record_pauses(lag_monitor, &round);
            workers.iter().for_each(|worker| worker.close_idle_connections());
            let now = live();
            outage_watch.tick(now);
            observer.tick(now);
        };
        run_all(workers, |worker| worker.run(round.clone()), supervise);
        self.record_pauses(lag_monitor, &round);
        round.end(live()).ok_or_else(|| Error::System("a worker crashed; please report this".to_owned()))
    }

    /// At once, so that a soak's alerts know of them, and a run that is killed keeps them.
    fn record_pauses(&self, lag_monitor: Option<&LagMonitor>, round: &RoundState) {
        let labels = &round.plan.labels;
        for pause in lag_monitor.map(LagMonitor::take_pauses_us).unwrap_or_default() {
            let event = Event::ClientPaused {
                point: labels.point.clone(),
                attempt: labels.attempt,
                from_us: pause.start,
                to_us: pause.end,
            };
            if let Err(error) = self.recorder.event(&event) {
                round.abort(StopReason::ClientFault, error.to_string());
            }
        }
    }
}

impl OutageWatch<'_> {
    fn tick(&mut self, now: LiveStats) {
        let plan = self.driver.plan;
        let counts = self.round.request_counts();
        let previous = std::mem::replace(&mut self.previous_tick, now);
        if now.follows_pause(previous) {
            // The client's own pause is no part of the server's silence.
            self.last_alive.elapsed_s += now.elapsed_s - previous.elapsed_s;
        }
        if now.is_alive_since(self.last_alive, plan.has_pauses()) {
            self.last_alive = now;
            self.counts_by_then = counts;
        }
        let silent_s = now.elapsed_s - self.last_alive.elapsed_s;
        if let Some(max_outage_s) = self.round.max_outage_s
            && !now.warming_up
        {
            if silent_s >= max_outage_s {
                self.round.abort(StopReason::ServerDown, self.describe_silence(counts, max_outage_s));
            }
            return;
        }
        let failures = counts.outage_signs - self.counts_by_then.outage_signs;
        let arrivals_all_fail = match self.round.plan.pacer {
            Pacer::ClosedLoop => false,
            Pacer::OpenLoop { .. } => failures >= OPEN_LOOP_OUTAGE_FAILURES && silent_s >= OPEN_LOOP_OUTAGE_S,
        };
        if arrivals_all_fail || self.round.all_workers_suspect_outage() {
            self.check_health();
        }
    }

    fn describe_silence(&self, counts: RequestCounts, max_outage_s: f64) -> String {
        let failed = counts.failed - self.counts_by_then.failed;
        let rate_limited = counts.rate_limited - self.counts_by_then.rate_limited;
        if failed > 0 && rate_limited == failed {
            format!("it is up, but gave only rate limits or a full queue for --max-outage, {max_outage_s} s")
        } else {
            format!("no output for --max-outage, {max_outage_s} s")
        }
    }

    fn check_health(&mut self) {
        if self.round.clock.now_us() < self.next_health_check_us {
            return;
        }
        match self.driver.outage(&self.round.cancel) {
            Some(why) => self.round.abort(StopReason::ServerDown, why),
            None => self.next_health_check_us = self.round.clock.now_us() + HEALTH_CHECK_EVERY_US,
        }
    }
}

/// Runs a task for each worker, on that worker's thread, and calls `tick` until all have ended.
pub(super) fn run_all<F>(workers: &[Arc<Worker>], task: impl Fn(Arc<Worker>) -> F, mut tick: impl FnMut())
where
    F: Future<Output = ()> + Send + 'static,
{
    // Nothing is ever sent: the channel closes when the last task drops its sender, even by a panic.
    let (running, all_ended) = mpsc::channel::<()>();
    for worker in workers {
        let running = running.clone();
        // An async block would hold the future twice.
        worker.thread.runtime.spawn(task(worker.clone()).map(move |()| drop(running)));
    }
    drop(running);
    while all_ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        tick();
    }
}
