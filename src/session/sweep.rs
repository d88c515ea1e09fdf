//! Measures one point after another, and decides after each whether to go on.

use std::sync::Arc;

use super::part;
use super::resume::Attempt;
use super::setup::Setup;
use crate::analysis::PointSummary;
use crate::analysis::next_point::{self, Next};
use crate::archive::{self, Position, RunFolder};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::client::Connector;
use crate::driver::progress::Observer;
use crate::driver::recorder::{RecordBuilder, Recorder};
use crate::driver::{Driver, LoadThreads, PointRun};
use crate::model::plan::Point;
use crate::model::record::{Event, StopReason};
use crate::server::Server;
use crate::telemetry::Telemetry;

pub(super) struct Sweep<'a> {
    pub setup: Setup,
    pub sitting: Attempt,
    pub folder: &'a RunFolder,
    pub interrupt: &'a Interrupt,
}

impl Sweep<'_> {
    /// An error means that the sweep could not finish. What it had measured is in the folder.
    pub fn run(self, observer: &mut dyn Observer) -> Result<()> {
        let Setup { run, servers, company, prompts, tokenizer, sources, dataset_to_hash, .. } = &self.setup;
        let for_load = |server: &Server| {
            let mut connector = server.control.connector.clone();
            connector.reuse = server.engine.keeps_connections && !connector.access.asks_to_close();
            connector
        };
        let connectors: Arc<[Connector]> = servers.iter().map(for_load).collect();
        let connector = &connectors[0];
        let clock = connector.clock;
        let scribe = RecordBuilder::new(&run.plan, connector.access.secrets.clone(), tokenizer.clone());
        let recorder = Recorder::start(self.folder, scribe)?;
        recorder.event(&Event::Anchor { utc: format!("{:.6}", clock.anchor) })?;
        self.sitting
            .resumed
            .iter()
            .try_for_each(|resumed| recorder.event(&Event::Resumed(resumed.clone())))?;

        let telemetry = Telemetry::new(
            sources,
            self.folder.journal(archive::TELEMETRY)?,
            clock,
            connector.access.secrets.clone(),
        );
        let crew = LoadThreads::start(
            run.plan.threads.min(run.plan.points.iter().map(Point::workers).max().unwrap_or(1)),
        )?;
        let (plan, prompts, interrupt) = (&run.plan, prompts.clone(), self.interrupt);
        let driver = Driver {
            plan,
            servers,
            company,
            prompts,
            connectors,
            crew: &crew,
            recorder: &recorder,
            telemetry: &telemetry,
            interrupt,
        };
        let measured = self.measure_all(&driver, observer);

        if let Some(signal) = self.interrupt.signal() {
            recorder.event(&Event::Signal { name: signal.name().to_owned(), at_us: clock.now_us() })?;
        }
        if let Some(sha256) = dataset_to_hash.as_deref().and_then(digest::of_file) {
            recorder.event(&Event::DatasetHashed { sha256 })?;
        }
        let cut_short = measured.as_ref().map_or_else(|error| Some(error.to_string()), Clone::clone);
        let ended = recorder.event(&Event::RunEnded { at_us: clock.now_us(), cut_short });
        measured.and(ended).and(recorder.flush().map(drop))
    }

    /// Gives the reason if the user's own wish ended the sweep early.
    fn measure_all(&self, driver: &Driver<'_>, observer: &mut dyn Observer) -> Result<Option<String>> {
        let interrupted =
            || self.interrupt.signal().map(|signal| format!("it was interrupted by {}", signal.name()));
        let out_of_time = || "--total-seconds ran out".to_owned();
        let mut measured = self.sitting.finished.clone();
        let mut next = self.next_point(&measured);
        while let Some(point) = next.take() {
            if let Some(reason) = interrupted().or_else(|| driver.is_out_of_time().then(out_of_time)) {
                return Ok(Some(reason));
            }
            if driver.plan.goal.search().is_some() {
                driver.recorder.event(&Event::Probe { point: point.clone() })?;
            }
            observer.point_started(&point);
            let from = Position::of(&self.folder.path);
            let outcome = self.measure(driver, &point, observer);
            let is_last = driver.plan.goal.search().is_none()
                && next_point::left(driver.plan, &measured).nth(1).is_none();
            let may_go_on = !is_last && outcome.as_ref().is_ok_and(|run| run.stop_reason.is_complete());
            let whole = from..Position::of(&self.folder.path);
            let figures = if may_go_on { part::figures(&self.folder.path, &point, whole) } else { Ok(None) };
            observer.point_ended(figures.as_ref().ok().and_then(Option::as_ref));

            let PointRun { stop_reason, cause, abandoned_requests, .. } = outcome?;
            let cause = cause.unwrap_or_default();
            match stop_reason {
                StopReason::Signal => return Ok(interrupted()),
                StopReason::TotalSeconds => return Ok(Some(out_of_time())),
                StopReason::ServerDown => {
                    return Err(Error::Server(format!(
                        "the server stopped serving during {} ({cause})",
                        point.id
                    )));
                }
                StopReason::MissingShard => {
                    return Err(Error::System(format!(
                        "the shards could not go on with {}: {cause}",
                        point.id
                    )));
                }
                StopReason::ClientFault => return Err(Error::System(cause)),
                _ => {}
            }
            if let Some(figures) = figures? {
                // A sweep may have thousands of points, and its course needs none of their windows.
                measured.push(PointSummary { windows: Vec::new(), ..figures });
                next = self.next_point(&measured);
            }
            if next.is_some() && abandoned_requests {
                driver.let_server_settle();
            }
        }
        Ok(None)
    }

    fn next_point(&self, measured: &[PointSummary]) -> Option<Point> {
        let Setup { run, spec, .. } = &self.setup;
        Some(match next_point::next(&run.plan, measured)? {
            Next::Planned(point) => point.clone(),
            Next::Probe { load, repeat } => {
                spec.point_template.point(run.plan.points[0].workload, load, repeat, repeat > 1)
            }
        })
    }

    fn measure(&self, driver: &Driver<'_>, point: &Point, observer: &mut dyn Observer) -> Result<PointRun> {
        let run = driver.run(point, self.sitting.attempt, observer)?;
        let at_us = driver.clock().now_us();
        // The end is written only once the records are safe, so that a finished point is always whole.
        let records = Some(driver.recorder.flush()?);
        if run.started {
            let (point, stop_reason) = (point.id.clone(), run.stop_reason);
            driver.recorder.event(&Event::PointEnded {
                point,
                attempt: self.sitting.attempt,
                at_us,
                stop_reason,
                records,
            })?;
        }
        Ok(run)
    }
}
