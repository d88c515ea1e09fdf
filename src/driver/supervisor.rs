//! Watches the workers of one warm-up or round: shows their progress, and stops them if the server or the disk is gone.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use super::feeder::Feeder;
use super::stage::{Rule, Stage, Stopped};
use super::worker::Worker;
use super::{Driver, TICK};
use crate::base::clock::seconds;
use crate::base::error::{Error, Result};
use crate::driver::progress::{LiveStats, Observer};
use crate::driver::recorder::RequestLabels;
use crate::model::record::{Phase, StopReason};

/// An open loop asks whether the server lives after this many failures and this long without output.
const OPEN_LOOP_DESPAIR: (u64, f64) = (3, 10.0);
const HEALTH_CHECK_EVERY_US: u64 = 10_000_000;

impl Driver<'_> {
    /// Lets every worker loop until the rule stops it.
    pub(super) fn stage(
        &self,
        workers: &[Arc<Worker>],
        feeder: &Feeder,
        rule: Rule,
        labels: RequestLabels,
        before: LiveStats,
        observer: &mut dyn Observer,
    ) -> Result<Stopped> {
        let warming_up = labels.phase == Phase::Warmup;
        let (clock, inbox) = (self.clock(), self.recorder.inbox());
        let stage =
            Arc::new(Stage::new(rule, labels, workers.len(), clock, feeder.outlet(), inbox, self.interrupt));
        let chunks = || workers.iter().map(|worker| worker.pulse.chunks()).sum::<u64>();
        let (started_us, chunks_before) = (clock.now_us(), chunks());
        let live = || {
            let counts = stage.counts();
            let new_chunks = chunks() - chunks_before;
            let tokens = new_chunks as f64 * self.recorder.tokens_per_chunk();
            LiveStats {
                warming_up,
                elapsed_s: before.elapsed_s + seconds(clock.now_us() - started_us),
                ok: before.ok + counts.ok,
                failed: before.failed + counts.failed,
                unreachable: before.unreachable + counts.unreachable,
                in_flight: counts.in_flight,
                chunks: before.chunks + new_chunks,
                output_tokens: before.output_tokens + tokens,
            }
        };
        let (mut next_check_us, mut heard) = (0, LiveStats::default());
        let max_outage_s = self.plan.goal.soak().filter(|_| !warming_up).map(|soak| soak.max_outage_s);
        let supervise = || {
            if let Some(error) = self.recorder.failure() {
                stage.abort(StopReason::ClientFault, error);
            }
            let now = live();
            heard = if now.is_alive_since(heard, self.plan.has_pauses()) { now } else { heard };
            let (failures, silent_s) = (now.failed - heard.failed, now.elapsed_s - heard.elapsed_s);
            let despairs = stage.all_despair()
                || (rule.origin_us.is_some()
                    && failures >= OPEN_LOOP_DESPAIR.0
                    && silent_s >= OPEN_LOOP_DESPAIR.1);
            if let Some(limit_s) = max_outage_s {
                if silent_s >= limit_s {
                    stage.abort(StopReason::ServerDown, format!("no output for --max-outage, {limit_s} s"));
                }
            } else if despairs && clock.now_us() >= next_check_us {
                match self.outage(&stage.cut) {
                    Some(why) => stage.abort(StopReason::ServerDown, why),
                    None => next_check_us = clock.now_us() + HEALTH_CHECK_EVERY_US,
                }
            }
            observer.tick(now);
        };
        run_all(workers, |worker| worker.work(stage.clone()), supervise);
        stage.stopped(live()).ok_or_else(|| Error::System("a worker crashed; please report this".to_owned()))
    }
}

/// Runs a task for each worker, on that worker's thread, and calls `tick` until all have ended.
pub(super) fn run_all<F>(workers: &[Arc<Worker>], task: impl Fn(Arc<Worker>) -> F, mut tick: impl FnMut())
where
    F: Future<Output = ()> + Send + 'static,
{
    let (running, all_ended) = mpsc::channel::<()>();
    for worker in workers {
        let (running, task) = (running.clone(), task(worker.clone()));
        worker.seat.runtime.spawn(async move {
            task.await;
            drop(running);
        });
    }
    drop(running);
    while all_ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        tick();
    }
}
