//! Runs one point: a warm-up, then the measurement, round by round.

mod backoff;
mod idle_queue;
mod in_flight;
mod lag_monitor;
mod load_threads;
mod pacer;
mod prefetcher;
pub(crate) mod progress;
pub(crate) mod recorder;
mod round;
mod sessions;
pub(crate) mod shard_sync;
mod supervisor;
mod turn_builder;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::lag_monitor::LagMonitor;
pub(crate) use self::load_threads::LoadThreads;
use self::pacer::Pacer;
use self::prefetcher::Prefetcher;
use self::progress::{LiveStats, Observer};
use self::recorder::{Recorder, RequestLabels};
use self::round::{RoundEnd, RoundPlan, StopRule};
use self::shard_sync::{Barrier, ShardSync};
use self::supervisor::run_all;
use self::worker::Worker;
use crate::base::clock::{Clock, earliest, micros, seconds};
use crate::base::error::Result;
use crate::base::interrupt::Interrupt;
use crate::client::{Connector, RequestLimits};
use crate::model::plan::{Plan, Point};
use crate::model::record::{Event, LEAD_IN_ROUND, Phase, StopReason};
use crate::server::Server;
use crate::telemetry::Telemetry;
use crate::workload::Prompts;

const TICK: Duration = Duration::from_millis(100);
/// Fewer than a server's usual listen backlog.
const CONNECTS_AT_ONCE: usize = 100;
/// For opening all connections: below the time after which an idle one is dropped again.
const MAX_CONNECT_US: u64 = 3_000_000;
/// TensorRT-LLM notices a dropped client only once a second, and works for it until then.
const ABANDONED_REQUESTS_US: u64 = 1_200_000;
const MIN_NOTED_PAUSE_S: f64 = 0.1;

pub(crate) struct Driver<'a> {
    pub plan: &'a Plan,
    /// One for each replica, like the connectors.
    pub servers: &'a [Server],
    pub shard_sync: &'a ShardSync,
    pub prompts: Arc<Prompts>,
    pub connectors: Arc<[Connector]>,
    pub load_threads: &'a LoadThreads,
    pub recorder: &'a Recorder,
    pub telemetry: &'a Telemetry,
    pub interrupt: &'a Interrupt,
    /// How a server that this run started has ended, if it has.
    pub server_exit: &'a dyn Fn() -> Option<String>,
}

/// How a point went, as far as the next one is concerned.
#[derive(Debug)]
pub(crate) struct PointRun {
    /// False if it was stopped in its warm-up, and so has no measurement.
    pub started: bool,
    pub stop_reason: StopReason,
    /// What went wrong, for a dead server or an error on this side.
    pub cause: Option<String>,
    /// Whether requests were dropped that the server may still be working on.
    pub abandoned_requests: bool,
}

impl PointRun {
    fn without_shard(cause: String) -> Self {
        Self {
            started: false,
            stop_reason: StopReason::MissingShard,
            cause: Some(cause),
            abandoned_requests: false,
        }
    }

    fn after(end: RoundEnd, started: bool) -> Self {
        Self {
            started,
            stop_reason: end.reason,
            cause: end.cause,
            abandoned_requests: end.abandoned_requests,
        }
    }
}

impl Driver<'_> {
    /// Writes every event of the point but its end, which waits until the records are on disk.
    pub fn run(&self, point: &Point, attempt: u32, observer: &mut dyn Observer) -> Result<PointRun> {
        let workers = self.workers(point);
        let warm_workers = &workers[..point.warm_workers() as usize];
        for worker in warm_workers {
            worker.default_connection()?;
        }
        if let Err(cause) = self.wait_for_shards(point, Barrier::Begin, observer) {
            return Ok(PointRun::without_shard(cause));
        }
        if let Some(end) = self.warm_up(warm_workers, point, attempt, observer)? {
            return Ok(PointRun::after(end, false));
        }
        if let Some(end) = self.lead_in(&workers, point, attempt, observer)? {
            return Ok(PointRun::after(end, false));
        }
        if let Err(cause) = self.wait_for_shards(point, Barrier::Warm, observer) {
            return Ok(PointRun::without_shard(cause));
        }
        self.measure(workers, point, attempt, observer)
    }

    fn workers(&self, point: &Point) -> Vec<Arc<Worker>> {
        let (_, share) = self.prompts.whole(point);
        let worker = |index: u32| {
            let replica = share.in_whole(index.into()) % self.connectors.len() as u64;
            Arc::new(Worker::new(
                index,
                self.connectors.clone(),
                replica as usize,
                self.load_threads.thread_of(index),
            ))
        };
        (0..point.workers()).map(worker).collect()
    }

    /// An error says which shard is missing.
    fn wait_for_shards(
        &self,
        point: &Point,
        barrier: Barrier,
        observer: &mut dyn Observer,
    ) -> Result<(), String> {
        self.shard_sync.wait_at_barrier(point, barrier, &|| self.must_stop(), observer)
    }

    /// One dead replica is enough: the rest would be measured under another load than the point says.
    fn outage(&self, cancel: &CancellationToken) -> Option<String> {
        for server in self.servers {
            if let Some(why) = server.outage(cancel) {
                let why = if self.servers.len() > 1 { format!("{}: {why}", server.url()) } else { why };
                return Some(self.connectors[0].access.secrets.redact_url(&why));
            }
        }
        None
    }

    /// Gives the warm-up's end only if the point cannot go on.
    fn warm_up(
        &self,
        workers: &[Arc<Worker>],
        point: &Point,
        attempt: u32,
        observer: &mut dyn Observer,
    ) -> Result<Option<RoundEnd>> {
        let count = self.prompts.warmup_count(point);
        if count == 0 {
            return Ok(None);
        }
        let prefetcher = Prefetcher::start(self.prompts.clone(), point, attempt, Phase::Warmup, 0..count)?;
        let cap_us = self.clock().now_us() + micros(self.plan.warmup_seconds(point));
        let round = RoundPlan {
            labels: RequestLabels { point: point.id.clone(), attempt, phase: Phase::Warmup, round: 1 },
            rule: self.stop_rule(Some(count), Some(cap_us), 0.0),
            pacer: Pacer::ClosedLoop,
            requests: prefetcher.queue(),
            is_lead_in: false,
        };
        let end = self.run_round(workers, round, LiveStats::default(), None, observer)?;
        if !end.reason.is_complete() {
            return Ok(Some(end));
        }
        let LiveStats { ok, failed, .. } = end.live;
        if ok < count {
            let late = count - ok - failed;
            observer.note(&format!(
                "{}: of {count} warm-ups, {failed} failed and {late} ran out of time.",
                point.id
            ));
        }
        if end.abandoned_requests {
            self.wait_for_abandoned_requests();
        }
        Ok(None)
    }

    fn sessions_begun_midway(&self, point: &Point) -> u64 {
        if self.plan.starts_midway(point) { point.workers().into() } else { 0 }
    }

    /// Takes each worker's first session up to its first measured turn. Gives its end only if the point cannot go on.
    fn lead_in(
        &self,
        workers: &[Arc<Worker>],
        point: &Point,
        attempt: u32,
        observer: &mut dyn Observer,
    ) -> Result<Option<RoundEnd>> {
        let count = self.sessions_begun_midway(point);
        if count == 0 {
            return Ok(None);
        }
        let prefetcher = Prefetcher::start(self.prompts.clone(), point, attempt, Phase::Measured, 0..count)?;
        let round = RoundPlan {
            labels: RequestLabels {
                point: point.id.clone(),
                attempt,
                phase: Phase::Warmup,
                round: LEAD_IN_ROUND,
            },
            rule: self.stop_rule(Some(count), None, 0.0),
            pacer: Pacer::ClosedLoop,
            requests: prefetcher.queue(),
            is_lead_in: true,
        };
        let end = self.run_round(&workers[..count as usize], round, LiveStats::default(), None, observer)?;
        if !end.reason.is_complete() {
            return Ok(Some(end));
        }
        let waits = self.prompts.remaining_waits(point);
        workers.iter().for_each(|worker| worker.set_first_wait(&waits));
        if end.live.failed > 0 {
            observer.note(&format!(
                "{}: {} of {count} sessions failed to start midway, so new ones start in their place.",
                point.id, end.live.failed
            ));
        }
        if end.abandoned_requests {
            self.wait_for_abandoned_requests();
        }
        Ok(None)
    }

    fn measure(
        &self,
        workers: Vec<Arc<Worker>>,
        point: &Point,
        attempt: u32,
        observer: &mut dyn Observer,
    ) -> Result<PointRun> {
        let wanted = self.plan.max_requests(point);
        let available = earliest(wanted, self.prompts.supply(point));
        // A worker whose lead-in failed takes a new session, so as many are at hand as if none had begun.
        let begun = self.sessions_begun_midway(point);
        let indices = begun..begun.saturating_add(available.unwrap_or(u64::MAX));
        let prefetcher = Prefetcher::start(self.prompts.clone(), point, attempt, Phase::Measured, indices)?;
        let must_stop = || self.must_stop();
        prefetcher.wait_until_full(must_stop);
        let sampling =
            self.telemetry.start_sampling(&point.id, attempt, &chunk_counter(&workers), &must_stop)?;
        self.open_connections(&workers[..point.warm_workers() as usize]);
        if let Err(cause) = self.wait_for_shards(point, Barrier::Ready, observer) {
            return Ok(PointRun::without_shard(cause));
        }

        // The warm-up's pauses are not this measurement's.
        self.recorder.take_load_pause();
        let started_us = self.clock().now_us();
        self.recorder.event(&Event::PointStarted { point: point.id.clone(), attempt, at_us: started_us })?;
        let lag_monitor =
            LagMonitor::start(self.load_threads.event_loops().take(workers.len()), self.clock())?;
        let now_us = self.clock().now_us();
        let pacer = Pacer::start(point.load, now_us);
        let cap_us = self.plan.max_seconds.map(|cap| pacer.first_send_us(now_us) + micros(cap));
        let first_round = RoundPlan {
            labels: RequestLabels { point: point.id.clone(), attempt, phase: Phase::Measured, round: 1 },
            rule: self.stop_rule(earliest(point.num_prompts, available), cap_us, self.plan.drain_seconds),
            pacer,
            requests: prefetcher.queue(),
            is_lead_in: false,
        };
        let mut end = self.run_rounds(&workers, point, first_round, started_us, &lag_monitor, observer)?;
        if end.reason == StopReason::NumPrompts && available != wanted {
            end.reason = StopReason::DatasetEnd;
        }
        let held_back_s = self.recorder.take_load_pause().as_secs_f64() + seconds(prefetcher.overdue_us());
        if let Some(mut stats) = lag_monitor.finish() {
            stats.held_back_us = (held_back_s >= MIN_NOTED_PAUSE_S).then(|| micros(held_back_s));
            self.recorder.event(&Event::ClientStats { point: point.id.clone(), attempt, stats })?;
        }
        if end.reason.is_complete()
            && let Err(cause) = self.wait_for_shards(point, Barrier::Done, observer)
        {
            end.reason = StopReason::MissingShard;
            end.cause = Some(cause);
        }
        sampling.finish(&must_stop)?;
        drop(workers);
        self.check_for_late_outage(&mut end);
        Ok(PointRun::after(end, true))
    }

    /// Gives the end of the last one.
    fn run_rounds(
        &self,
        workers: &[Arc<Worker>],
        point: &Point,
        mut plan: RoundPlan,
        started_us: u64,
        lag_monitor: &LagMonitor,
        observer: &mut dyn Observer,
    ) -> Result<RoundEnd> {
        let mut earlier_rounds = LiveStats::default();
        loop {
            let RequestLabels { attempt, round, .. } = plan.labels;
            let end = self.run_round(workers, plan.clone(), earlier_rounds, Some(lag_monitor), observer)?;
            if let Some(at_us) = end.sending_stopped_us {
                self.recorder.event(&Event::SendingStopped {
                    point: point.id.clone(),
                    attempt,
                    round,
                    at_us,
                })?;
            }
            let unsent = self.backlog(point, &plan, &end);
            if unsent > 0 {
                self.recorder.event(&Event::Backlog { point: point.id.clone(), attempt, unsent })?;
            }
            if end.reason != StopReason::NumPrompts || round == self.plan.round_count() {
                return Ok(end);
            }
            earlier_rounds = LiveStats { elapsed_s: seconds(self.clock().now_us() - started_us), ..end.live };
            plan.labels.round += 1;
        }
    }

    /// A point can run out of prompts or time before its workers have begun to suspect a dead server.
    fn check_for_late_outage(&self, end: &mut RoundEnd) {
        let outlasts_outages = self.plan.goal.max_outage_s().is_some();
        if !end.reason.is_complete() || !end.saw_outage_sign || outlasts_outages {
            return;
        }
        if let Some(why) = self.outage(&self.interrupt.token()) {
            end.reason = StopReason::ServerDown;
            end.cause = Some(why);
        }
    }

    /// The arrivals that were due before sending stopped, and were never sent.
    fn backlog(&self, point: &Point, plan: &RoundPlan, end: &RoundEnd) -> u64 {
        let origin_us = match plan.pacer {
            Pacer::ClosedLoop => return 0,
            Pacer::OpenLoop { origin_us } => origin_us,
        };
        let Some(stopped_us) = end.sending_stopped_us else { return 0 };
        let until_us = stopped_us.saturating_sub(origin_us);
        let due = self.prompts.schedule(point).take_while(|&due_us| due_us < until_us).count() as u64;
        due.min(plan.rule.count.unwrap_or(u64::MAX)).saturating_sub(end.sent)
    }

    /// Gives the server time to notice requests that were dropped.
    pub fn wait_for_abandoned_requests(&self) {
        let until_us = self.clock().now_us() + ABANDONED_REQUESTS_US;
        while self.clock().now_us() < until_us && !self.must_stop() {
            std::thread::sleep(TICK);
        }
    }

    fn must_stop(&self) -> bool {
        self.interrupt.is_raised() || self.is_out_of_time()
    }

    pub fn is_out_of_time(&self) -> bool {
        self.run_end_us().is_some_and(|at_us| self.clock().now_us() >= at_us)
    }

    pub fn clock(&self) -> Clock {
        self.connectors[0].clock
    }

    fn run_end_us(&self) -> Option<u64> {
        self.plan.total_seconds.map(micros)
    }

    fn stop_rule(&self, count: Option<u64>, cap_us: Option<u64>, drain_seconds: f64) -> StopRule {
        let drained_us = cap_us.map(|at_us| at_us + micros(drain_seconds));
        let cut_at_us = earliest(drained_us, self.run_end_us());
        let limits = RequestLimits {
            request_us: micros(self.plan.request_timeout),
            idle_us: micros(self.plan.idle_timeout),
            cut_at_us,
            silence_fails: cut_at_us == drained_us && drain_seconds >= self.plan.idle_timeout,
        };
        StopRule { count, cap_us, run_end_us: self.run_end_us(), limits }
    }

    /// A failure here is left for the measured request to meet and record.
    fn open_connections(&self, workers: &[Arc<Worker>]) {
        if !self.connectors[0].reuse {
            return;
        }
        let clock = self.clock();
        let give_up_us = self.run_end_us().unwrap_or(u64::MAX).min(clock.now_us() + MAX_CONNECT_US);
        let permits = Arc::new(Semaphore::new(CONNECTS_AT_ONCE));
        let open = |worker: Arc<Worker>| {
            let permits = permits.clone();
            let interrupted = self.interrupt.token();
            async move {
                let ping = async {
                    let _permit = permits.acquire().await;
                    if let Ok(connection) = worker.default_connection() {
                        connection.ping().await;
                    }
                };
                tokio::select! {
                    () = ping => {}
                    () = clock.sleep_until(give_up_us) => {}
                    () = interrupted.cancelled() => {}
                }
            }
        };
        run_all(workers, open, || {});
    }
}

/// It keeps no worker alive, so their connections still close when the point ends.
fn chunk_counter(workers: &[Arc<Worker>]) -> crate::telemetry::ChunkCounter {
    let workers: Vec<_> = workers.iter().map(Arc::downgrade).collect();
    Arc::new(move || workers.iter().filter_map(|worker| Some(worker.upgrade()?.chunks())).sum())
}
