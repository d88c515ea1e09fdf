//! Measures one point after another, and decides after each whether to go on.

use std::sync::Arc;

use super::code_grading;
use super::resume::Attempt;
use super::setup::Setup;
use crate::analysis::PointSummary;
use crate::analysis::next_point::{Next, PointsLeft};
use crate::archive::{self, JournalPosition, RunFolder, StoredRun};
use crate::base::clock::{Clock, micros};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::client::Connector;
use crate::driver::progress::Observer;
use crate::driver::recorder::{ProbeInput, RecordBuilder, Recorder};
use crate::driver::{Driver, LoadThreads, PointRun};
use crate::model::plan::Point;
use crate::model::record::{Event, RunInfo, StopReason};
use crate::protocol::cosine_similarity;
use crate::server::Server;
use crate::telemetry::Telemetry;

pub(super) struct SweepRunner<'a> {
    pub setup: Setup,
    pub attempt: Attempt,
    pub folder: &'a RunFolder,
    pub interrupt: &'a Interrupt,
}

/// Why a sweep ended before its plan did. Only `Failed` is an error: the user asked for the others.
enum EarlyStop {
    Interrupted,
    OutOfTime,
    Failed(Error),
}

impl From<Error> for EarlyStop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl EarlyStop {
    /// Absent if the sweep can go on after this point.
    fn after(point: &Point, run: &PointRun) -> Option<Self> {
        let id = &point.id;
        let cause = run.cause.clone().unwrap_or_default();
        match run.stop_reason {
            StopReason::NumPrompts
            | StopReason::MaxSeconds
            | StopReason::DatasetEnd
            | StopReason::Unfinished => None,
            StopReason::Signal => Some(Self::Interrupted),
            StopReason::TotalSeconds => Some(Self::OutOfTime),
            StopReason::ServerDown => {
                Some(Error::Server(format!("the server stopped serving during {id} ({cause})")).into())
            }
            StopReason::MissingShard => {
                Some(Error::System(format!("the shards could not go on with {id}: {cause}")).into())
            }
            StopReason::ClientFault => Some(Error::System(cause).into()),
        }
    }

    /// In the words that the archive stores.
    fn reason(&self, interrupt: &Interrupt) -> Option<String> {
        match self {
            Self::Interrupted => Some(format!("it was interrupted by {}", interrupt.signal()?.name())),
            Self::OutOfTime => Some("--total-seconds ran out".to_owned()),
            Self::Failed(error) => Some(error.to_string()),
        }
    }
}

impl SweepRunner<'_> {
    /// An error means that the sweep could not finish. What it had measured is in the folder.
    pub fn run(mut self, observer: &mut dyn Observer) -> Result<()> {
        let measured = self.measure(observer);
        let stopped = self.setup.launched.as_mut().map_or(Ok(()), |server| server.stop(observer));
        // A server that is still running is the more urgent news, and the archive has the other.
        stopped.and(measured)
    }

    fn measure(&self, observer: &mut dyn Observer) -> Result<()> {
        let Setup { run, servers, shard_sync, prompts, tokenizer, telemetry, .. } = &self.setup;
        let plan = &run.plan;
        let connectors: Arc<[Connector]> = servers.iter().map(load_connector).collect();
        let clock = connectors[0].clock;
        let secrets = connectors[0].access.secrets.clone();

        let record_builder = RecordBuilder::new(run, &servers[0].shape, secrets.clone(), tokenizer.clone());
        let holds_records = self.setup.sandbox.is_some();
        let recorder = Recorder::start(self.folder, record_builder, holds_records)?;
        self.record_start(&recorder, clock)?;
        let telemetry = Telemetry::new(telemetry, self.folder.journal(archive::TELEMETRY)?, clock, secrets);
        let max_workers = plan.points.iter().map(Point::workers).max().unwrap_or(1);
        let load_threads = LoadThreads::start(plan.threads.min(max_workers))?;
        let driver = Driver {
            plan,
            servers,
            shard_sync,
            prompts: prompts.clone(),
            connectors,
            load_threads: &load_threads,
            recorder: &recorder,
            telemetry: &telemetry,
            interrupt: self.interrupt,
            server_exit: &|| self.setup.launched.as_ref()?.exit(),
        };
        let early_stop = self.measure_points(&driver, observer).err();
        self.record_end(&recorder, clock, early_stop)
    }

    fn record_start(&self, recorder: &Recorder, clock: Clock) -> Result<()> {
        recorder.event(&Event::Anchor { utc: format!("{:.6}", clock.anchor) })?;
        if let Some(resumed) = &self.attempt.resumed {
            recorder.event(&Event::Resumed(resumed.clone()))?;
        }
        Ok(())
    }

    fn record_end(&self, recorder: &Recorder, clock: Clock, early_stop: Option<EarlyStop>) -> Result<()> {
        if let Some(signal) = self.interrupt.signal() {
            recorder.event(&Event::Signal { name: signal.name().to_owned(), at_us: clock.now_us() })?;
        }
        if let Some(sha256) = self.setup.dataset_to_hash.as_deref().and_then(digest::of_file) {
            recorder.event(&Event::DatasetHashed { sha256 })?;
        }
        let cut_short = early_stop.as_ref().and_then(|stop| stop.reason(self.interrupt));
        // Both are tried whatever has failed, and the earliest error is the one to report.
        let ended = recorder.event(&Event::RunEnded { at_us: clock.now_us(), cut_short });
        let flushed = recorder.flush();
        match early_stop {
            Some(EarlyStop::Failed(error)) => return Err(error),
            Some(EarlyStop::Interrupted | EarlyStop::OutOfTime) | None => {}
        }
        ended?;
        flushed?;
        Ok(())
    }

    fn measure_points(&self, driver: &Driver<'_>, observer: &mut dyn Observer) -> Result<(), EarlyStop> {
        let chooses_points = driver.plan.goal.chooses_points();
        let without_points = without_points(&self.setup.run);
        let mut points_left = PointsLeft::new(driver.plan, &self.attempt.finished);
        let mut next = self.next_point(&points_left);
        while let Some(point) = next {
            if self.interrupt.signal().is_some() {
                return Err(EarlyStop::Interrupted);
            }
            if driver.is_out_of_time() {
                return Err(EarlyStop::OutOfTime);
            }
            if chooses_points {
                // The stored plan does not have this point.
                driver.recorder.event(&Event::Probe { point: point.clone() })?;
            }
            let is_last = points_left.is_next_the_last();

            observer.point_started(&point);
            let start = JournalPosition::end_of(&self.folder.path);
            let run = self.run_point(driver, &point, observer);
            // The metrics are needed only to choose the next point. The final summary is computed anew.
            let is_complete = run.as_ref().is_ok_and(|run| run.stop_reason.is_complete());
            let metrics = if is_complete && !is_last {
                self.metrics_since(start, &point, without_points.clone())
            } else {
                Ok(None)
            };
            observer.point_ended(metrics.as_ref().ok().and_then(Option::as_ref));

            let run = run?;
            if let Some(stop) = EarlyStop::after(&point, &run) {
                return Err(stop);
            }
            let Some(metrics) = metrics? else { break };
            points_left.finish_next(metrics);
            next = self.next_point(&points_left);
            if next.is_some() && run.abandoned_requests {
                driver.wait_for_abandoned_requests();
            }
        }
        Ok(())
    }

    /// Reads nothing of the other points, so that a run's time is linear in their number.
    fn metrics_since(
        &self,
        start: JournalPosition,
        point: &Point,
        mut run: RunInfo,
    ) -> Result<Option<PointSummary>> {
        let folder = &self.folder.path;
        run.plan.points.push(point.clone());
        let stored = StoredRun::part_of(folder, run, start..JournalPosition::end_of(folder))?;
        Ok(stored.summary()?.points.pop())
    }

    fn next_point(&self, points_left: &PointsLeft<'_>) -> Option<Point> {
        let Setup { run, spec, .. } = &self.setup;
        match points_left.next()? {
            Next::Planned(point) => Some(point.clone()),
            Next::Probe { load, repeat } => {
                Some(spec.point_template.point(run.plan.points[0].workload, load, repeat, repeat > 1))
            }
        }
    }

    fn run_point(&self, driver: &Driver<'_>, point: &Point, observer: &mut dyn Observer) -> Result<PointRun> {
        let attempt = self.attempt.attempt;
        let run = driver.run(point, attempt, observer);
        let at_us = driver.clock().now_us();
        // Even after an error, since it is what gets the held records written.
        let grading_stop = self.grade_code(driver, observer);
        let mut run = run?;
        // Its last requests may have failed faster than the supervisor looks.
        if let Some(ending) = (driver.server_exit)()
            && run.stop_reason.is_complete()
        {
            run.stop_reason = StopReason::ServerDown;
            run.cause = Some(ending);
        }
        if let Some(reason) = grading_stop?
            && run.stop_reason.is_complete()
        {
            run.stop_reason = reason;
        }
        if run.stop_reason.is_complete() {
            self.embed_probes_alone(driver, point)?;
        }
        // The end is written only once the records are on disk, so that a finished point is always whole.
        let record_count = driver.recorder.flush()?;
        if run.started {
            driver.recorder.event(&Event::PointEnded {
                point: point.id.clone(),
                attempt,
                at_us,
                stop_reason: run.stop_reason,
                records: Some(record_count),
            })?;
        }
        Ok(run)
    }

    /// Now that the server is idle. A fault of batching shows as another vector than the load got.
    fn embed_probes_alone(&self, driver: &Driver<'_>, point: &Point) -> Result<()> {
        let mut similarities = Vec::new();
        let mut failures = 0;
        for ProbeInput { text, vector, replica } in driver.recorder.take_probes()? {
            match self.setup.servers[replica].embed_alone(text, &self.interrupt.token()) {
                Some(alone) => similarities.push(cosine_similarity(&vector, &Vec::from_iter(alone.values()))),
                None => failures += 1,
            }
            // A server that has hung would take a timeout for each.
            if failures == 2 {
                break;
            }
        }
        if similarities.is_empty() {
            return Ok(());
        }
        let (point, attempt) = (point.id.clone(), self.attempt.attempt);
        driver.recorder.event(&Event::EmbeddedAlone { point, attempt, similarities })
    }

    /// Why some code was not run, if so. The point is then unfinished, so that a resumed run measures it again.
    fn grade_code(&self, driver: &Driver<'_>, observer: &mut dyn Observer) -> Result<Option<StopReason>> {
        let Some(sandbox) = &self.setup.sandbox else { return Ok(None) };
        let (clock, interrupt) = (driver.clock(), self.interrupt);
        let end_us = driver.plan.total_seconds.map_or(u64::MAX, micros);
        let must_stop = || interrupt.is_raised() || clock.now_us() >= end_us;
        if code_grading::grade(driver.recorder, sandbox, &must_stop, observer)? {
            return Ok(None);
        }
        Ok(Some(if interrupt.is_raised() { StopReason::Signal } else { StopReason::TotalSeconds }))
    }
}

/// What a single point is analysed under, as if it were an ordinary sweep's.
fn without_points(run: &RunInfo) -> RunInfo {
    let mut run = run.clone();
    run.plan.points.clear();
    run.plan.goal = run.plan.goal.without_verdict();
    if let Some(sharding) = &mut run.plan.shard {
        sharding.whole_points.clear();
    }
    run
}

/// The connector for the load, which reuses connections only where the engine and the user's headers allow it.
fn load_connector(server: &Server) -> Connector {
    let mut connector = server.control.connector.clone();
    connector.reuse = server.engine.keeps_connections && !connector.access.asks_to_close();
    connector
}
