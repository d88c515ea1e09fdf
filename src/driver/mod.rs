//! Runs one point: a warm-up, then the measurement, round by round.

mod baton;
mod crew;
mod feeder;
pub(crate) mod progress;
pub(crate) mod recorder;
pub(crate) mod shard_sync;
mod stage;
mod supervisor;
mod vitals;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub(crate) use self::crew::LoadThreads;
use self::feeder::Feeder;
use self::stage::{Rule, Stopped};
use self::supervisor::run_all;
use self::vitals::Vitals;
use self::worker::Worker;
use crate::base::clock::{Clock, earliest, micros, seconds};
use crate::base::error::Result;
use crate::base::interrupt::Interrupt;
use crate::client::{Connector, Limits};
use crate::driver::progress::{LiveStats, Observer};
use crate::driver::recorder::{Recorder, RequestLabels};
use crate::driver::shard_sync::{Barrier, ShardSync};
use crate::model::plan::{Plan, Point};
use crate::model::record::{Event, Phase, StopReason};
use crate::server::Server;
use crate::telemetry::Telemetry;
use crate::workload::Prompts;

const TICK: Duration = Duration::from_millis(100);
/// Fewer than a server's usual listen backlog.
const CONNECTS_AT_ONCE: usize = 100;
/// Below the time after which an idle connection is dropped again.
const CONNECT_ALL_US: u64 = 3_000_000;
/// Time for all workers of an open loop to get in line, before its first request is due.
const SCHEDULE_LEAD_US: u64 = 50_000;

pub(crate) struct Driver<'a> {
    pub plan: &'a Plan,
    /// One for each replica, like the connectors.
    pub servers: &'a [Server],
    pub company: &'a ShardSync,
    pub prompts: Arc<Prompts>,
    pub connectors: Arc<[Connector]>,
    pub crew: &'a LoadThreads,
    pub recorder: &'a Recorder,
    pub telemetry: &'a Telemetry,
    pub interrupt: &'a Interrupt,
}

/// How a point went, as far as the next one is concerned.
#[derive(Debug)]
pub(crate) struct PointRun {
    /// False if it was stopped in its warm-up, and so has no measurement.
    pub started: bool,
    pub stop_reason: StopReason,
    /// What went wrong, for a dead server or a fault on this side.
    pub cause: Option<String>,
    /// Whether requests were dropped that the server may still be working on.
    pub abandoned_requests: bool,
}

impl Driver<'_> {
    /// Writes every event of the point but its end, which waits until the records are on disk.
    pub fn run(&self, point: &Point, attempt: u32, observer: &mut dyn Observer) -> Result<PointRun> {
        let (_, share) = self.prompts.whole(point);
        let worker = |index: u32| {
            let home = share.in_whole(index.into()) % self.connectors.len() as u64;
            Arc::new(Worker::new(
                index,
                self.connectors.clone(),
                home as usize,
                self.plan.protocol,
                self.crew.seat(index),
            ))
        };
        let workers: Vec<Arc<Worker>> = (0..point.workers()).map(worker).collect();
        let busy = &workers[..point.warm_workers() as usize];
        busy.iter().try_for_each(|worker| worker.link(worker.home).map(drop))?;
        if let Some(stopped) = self.meet(point, Barrier::Begin, observer) {
            return Ok(stopped.into_point_run(false));
        }
        if let Some(stopped) = self
            .warm_up(busy, point, attempt, observer)?
            .or_else(|| self.meet(point, Barrier::Warm, observer))
        {
            return Ok(stopped.into_point_run(false));
        }
        let mut stopped = match self.measure(&workers, point, attempt, observer)? {
            Ok(measured) => measured,
            Err(unstarted) => return Ok(unstarted.into_point_run(false)),
        };
        drop(workers);
        // A point can run out of prompts or time before its workers have given up on a dead server.
        if stopped.reason.is_complete()
            && stopped.outage_sign
            && self.plan.goal.soak().is_none()
            && let Some(why) = self.outage(&self.interrupt.token())
        {
            (stopped.reason, stopped.cause) = (StopReason::ServerDown, Some(why));
        }
        Ok(stopped.into_point_run(true))
    }

    /// Gives the reason if the point cannot go on.
    fn meet(&self, point: &Point, meeting: Barrier, observer: &mut dyn Observer) -> Option<Stopped> {
        let must_stop = || self.interrupt.is_raised() || self.is_out_of_time();
        let cause = self.company.meet(point, meeting, &must_stop, observer).err()?;
        Some(Stopped::before_sending(StopReason::MissingShard, cause))
    }

    /// One dead replica is enough: the rest would be measured under another load than the point says.
    fn outage(&self, cut: &CancellationToken) -> Option<String> {
        let named = |server: &Server, why| {
            if self.servers.len() > 1 { format!("{}: {why}", server.url()) } else { why }
        };
        self.servers.iter().find_map(|server| Some(named(server, server.outage(cut)?)))
    }

    /// Gives the reason if the point cannot go on.
    fn warm_up(
        &self,
        workers: &[Arc<Worker>],
        point: &Point,
        attempt: u32,
        observer: &mut dyn Observer,
    ) -> Result<Option<Stopped>> {
        let count = self.prompts.warmups(point);
        if count == 0 {
            return Ok(None);
        }
        let feeder = Feeder::start(self.prompts.clone(), point, attempt, Phase::Warmup, Some(count))?;
        let limit_us = self.clock().now_us() + micros(self.plan.warmup_seconds(point));
        let labels = RequestLabels { point: point.id.clone(), attempt, phase: Phase::Warmup, round: 1 };
        let rule = self.rule(Some(count), Some(limit_us), 0.0);
        let stopped = self.stage(workers, &feeder, rule, labels, LiveStats::default(), observer)?;
        if !stopped.reason.is_complete() {
            return Ok(Some(stopped));
        }
        let LiveStats { ok, failed, .. } = stopped.live;
        if ok < count {
            let late = count - ok - failed;
            observer.note(&format!(
                "{}: of {count} warm-ups, {failed} failed and {late} ran out of time.",
                point.id
            ));
        }
        if stopped.abandoned_requests {
            self.let_server_settle();
        }
        Ok(None)
    }

    /// The inner error is for a point that never started.
    fn measure(
        &self,
        workers: &[Arc<Worker>],
        point: &Point,
        attempt: u32,
        observer: &mut dyn Observer,
    ) -> Result<Result<Stopped, Stopped>> {
        let wanted = self.plan.max_requests(point);
        let available = earliest(wanted, self.prompts.supply(point));
        let feeder = Feeder::start(self.prompts.clone(), point, attempt, Phase::Measured, available)?;
        let must_stop = || self.interrupt.is_raised() || self.is_out_of_time();
        feeder.wait_until_stocked(must_stop);
        let watch = self.telemetry.watch(&point.id, attempt, &must_stop)?;
        self.open_connections(&workers[..point.warm_workers() as usize]);

        if let Some(unstarted) = self.meet(point, Barrier::Ready, observer) {
            return Ok(Err(unstarted));
        }

        let started_us = self.clock().now_us();
        self.recorder.event(&Event::PointStarted { point: point.id.clone(), attempt, at_us: started_us })?;
        let vitals = Vitals::watch(self.crew.event_loops().take(workers.len()), self.clock())?;
        let origin_us = point.load.is_open().then(|| self.clock().now_us() + SCHEDULE_LEAD_US);
        let cap_us =
            self.plan.max_seconds.map(|cap| origin_us.unwrap_or(self.clock().now_us()) + micros(cap));
        let rule = Rule {
            origin_us,
            ..self.rule(earliest(point.num_prompts, available), cap_us, self.plan.drain_seconds)
        };
        let (mut so_far, mut round) = (LiveStats::default(), 1);
        loop {
            let labels = RequestLabels { point: point.id.clone(), attempt, phase: Phase::Measured, round };
            let mut stopped = self.stage(workers, &feeder, rule, labels, so_far, observer)?;
            if let Some(at_us) = stopped.sending_stopped_us {
                self.recorder.event(&Event::SendingStopped {
                    point: point.id.clone(),
                    attempt,
                    round,
                    at_us,
                })?;
            }
            if let Some(unsent) = self.backlog(point, rule, &stopped) {
                self.recorder.event(&Event::Backlog { point: point.id.clone(), attempt, unsent })?;
            }
            if stopped.reason != StopReason::NumPrompts || round == self.plan.round_count() {
                if stopped.reason == StopReason::NumPrompts && available != wanted {
                    stopped.reason = StopReason::DatasetEnd;
                }
                if let Some(vitals) = vitals.finish() {
                    self.recorder.event(&Event::ClientStats { point: point.id.clone(), attempt, vitals })?;
                }
                if stopped.reason.is_complete()
                    && let Some(Stopped { reason, cause, .. }) = self.meet(point, Barrier::Done, observer)
                {
                    (stopped.reason, stopped.cause) = (reason, cause);
                }
                watch.finish(&must_stop)?;
                return Ok(Ok(stopped));
            }
            so_far = LiveStats { elapsed_s: seconds(self.clock().now_us() - started_us), ..stopped.live };
            round += 1;
        }
    }

    /// Arrivals that were due well before sending stopped, and were never sent.
    fn backlog(&self, point: &Point, rule: Rule, stopped: &Stopped) -> Option<u64> {
        let until_us = stopped.sending_stopped_us?.checked_sub(rule.origin_us? + SCHEDULE_LEAD_US)?;
        let due = self.prompts.schedule(point).take_while(|&due_us| due_us <= until_us).count() as u64;
        due.min(rule.count.unwrap_or(u64::MAX)).checked_sub(stopped.begun).filter(|&unsent| unsent > 0)
    }

    /// TensorRT-LLM notices a dropped client only once a second, and works for it until then.
    pub fn let_server_settle(&self) {
        let until_us = self.clock().now_us() + 1_200_000;
        while self.clock().now_us() < until_us && !self.interrupt.is_raised() && !self.is_out_of_time() {
            std::thread::sleep(TICK);
        }
    }

    pub fn is_out_of_time(&self) -> bool {
        self.job_end_us().is_some_and(|at_us| self.clock().now_us() >= at_us)
    }

    pub fn clock(&self) -> Clock {
        self.connectors[0].clock
    }

    fn job_end_us(&self) -> Option<u64> {
        self.plan.total_seconds.map(micros)
    }

    fn rule(&self, count: Option<u64>, cap_us: Option<u64>, drain_seconds: f64) -> Rule {
        let drained_us = cap_us.map(|at_us| at_us + micros(drain_seconds));
        let cut_at_us = earliest(drained_us, self.job_end_us());
        let limits = Limits {
            request_us: micros(self.plan.request_timeout),
            idle_us: micros(self.plan.idle_timeout),
            cut_at_us,
            silence_fails: cut_at_us == drained_us && drain_seconds >= self.plan.idle_timeout,
        };
        let think_us =
            self.plan.workload_options.conversations.map_or(0, |conversations| micros(conversations.think_s));
        Rule { count, cap_us, job_end_us: self.job_end_us(), limits, origin_us: None, think_us }
    }

    /// A failure here is left for the measured request to meet and record.
    fn open_connections(&self, workers: &[Arc<Worker>]) {
        if !self.connectors[0].reuse {
            return;
        }
        let clock = self.clock();
        let give_up_us = self.job_end_us().unwrap_or(u64::MAX).min(clock.now_us() + CONNECT_ALL_US);
        let permits = Arc::new(Semaphore::new(CONNECTS_AT_ONCE));
        let open = |worker: Arc<Worker>| {
            let (permits, interrupted) = (permits.clone(), self.interrupt.token());
            async move {
                let ping = async {
                    let _permit = permits.acquire().await;
                    Some(worker.link(worker.home).ok()?.connection.ping().await)
                };
                tokio::select! {
                    _ = ping => {}
                    () = clock.sleep_until(give_up_us) => {}
                    () = interrupted.cancelled() => {}
                }
            }
        };
        run_all(workers, open, || {});
    }
}
