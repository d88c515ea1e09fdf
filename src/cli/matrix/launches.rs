//! Makes the launches that a matrix's folder lacks, one after another.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::archive::{LaunchProgress, MatrixFolder};
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::base::units::duration;
use crate::driver::progress::Observer;
use crate::flags::{self, MatrixSpec};
use crate::launch::log_tail;
use crate::model::record::{FailedLaunch, LaunchStatus, MatrixPlan, PlannedLaunch};
use crate::session::{self, RunOutcome};

/// A scheduler that ends a job may signal the server first, which is no failure of its configuration.
const SIGNAL_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Launches<'a> {
    pub spec: &'a MatrixSpec,
    pub folder: &'a MatrixFolder,
    pub total_seconds: Option<f64>,
    pub interrupt: &'a Interrupt,
}

/// In their order.
pub(super) fn missing_launches(plan: &MatrixPlan, folder: &MatrixFolder) -> Result<Vec<PlannedLaunch>> {
    let (progress, _) = read_folder(plan, folder)?;
    let mut launches = plan.all_launches();
    launches.retain(|launch| is_missing(launch, &progress, plan));
    Ok(launches)
}

/// By a configuration's index and its load.
type Progress = HashMap<(usize, Option<u32>), LaunchProgress>;

/// The progress, and the files of the launches that were interrupted.
fn read_folder(plan: &MatrixPlan, folder: &MatrixFolder) -> Result<(Progress, Vec<PathBuf>)> {
    let mut progress = Progress::new();
    let mut interrupted = Vec::new();
    for (index, configuration) in plan.configurations.iter().enumerate() {
        let files = folder.files_of(configuration)?;
        progress
            .extend(configuration.loads().into_iter().map(|load| ((index, load), files.progress_at(load))));
        interrupted.extend(files.interrupted);
    }
    Ok((progress, interrupted))
}

fn is_missing(launch: &PlannedLaunch, progress: &Progress, plan: &MatrixPlan) -> bool {
    launch.round
        >= plan.launches - progress[&(launch.configuration, launch.concurrency)].missing(plan.launches)
}

impl Launches<'_> {
    /// An error is one that any configuration would meet, or that would spoil the next launch.
    pub fn make_missing(&self, observer: &mut dyn Observer) -> Result<()> {
        let plan = &self.spec.plan;
        let (mut progress, interrupted) = read_folder(plan, self.folder)?;
        for path in interrupted {
            self.folder.set_aside(&path)?;
        }
        for (index, configuration) in plan.configurations.iter().enumerate() {
            if configuration.loads().into_iter().any(|load| progress[&(index, load)].is_given_up()) {
                let folder = self.folder.folder_of(configuration);
                observer.note(&format!(
                    "{} failed to start before, and is tried again only if you delete {}/*.failed",
                    configuration.name,
                    folder.display()
                ));
            }
        }
        let all = plan.all_launches();
        let started = Instant::now();
        let mut durations_s = Vec::new();
        for (index, launch) in all.iter().enumerate() {
            if !is_missing(launch, &progress, plan) {
                continue;
            }
            let left_s = self.total_seconds.map(|total| total - started.elapsed().as_secs_f64());
            if self.interrupt.is_raised() || left_s.is_some_and(|left_s| left_s <= 0.0) {
                break;
            }
            let to_come = all[index..].iter().filter(|later| is_missing(later, &progress, plan)).count();
            let name = &plan.configurations[launch.configuration].name;
            observer.note(&format!(
                "Launch {} of {}: {name}{}",
                index + 1,
                all.len(),
                time_left(&durations_s, to_come, left_s)
            ));

            let began = Instant::now();
            let status = self.make(*launch, left_s, observer)?;
            let made = progress
                .get_mut(&(launch.configuration, launch.concurrency))
                .expect("every launch has its progress");
            match status {
                LaunchStatus::Measured | LaunchStatus::Died => {
                    made.started += 1;
                    durations_s.push(began.elapsed().as_secs_f64());
                }
                LaunchStatus::FailedToStart => made.failed_to_start += 1,
                LaunchStatus::NotRun => break,
            }
        }
        if !self.interrupt.is_raised() && all.iter().any(|launch| is_missing(launch, &progress, plan)) {
            observer.note("--total-seconds ran out. A resumed matrix gets as long again, or what you give.");
        }
        Ok(())
    }

    /// `NotRun` if a signal or the time limit ended it.
    fn make(
        &self,
        launch: PlannedLaunch,
        left_s: Option<f64>,
        observer: &mut dyn Observer,
    ) -> Result<LaunchStatus> {
        let mut spec = flags::resolve(self.spec.options_of(launch))?;
        spec.plan.total_seconds = left_s;
        let log = spec.launch.as_mut().map(|options| {
            options.lock = Some(self.folder.server_lock());
            options.log.clone()
        });
        let secrets = spec.access_options.secrets.clone();
        let began = Instant::now();
        let outcome = session::run(spec, self.interrupt, observer);
        if outcome.as_ref().map_or(true, |outcome| outcome.error.is_some()) {
            std::thread::sleep(SIGNAL_WAIT);
        }
        let was_cut_off = self.interrupt.is_raised()
            || left_s.is_some_and(|left_s| began.elapsed().as_secs_f64() >= left_s);
        // Once its server runs, even a refused flag is the configuration's own doing, as with too short a context.
        let was_launched = log.as_ref().is_some_and(|log| log.exists());
        let (status, message, archive) = match outcome {
            Ok(RunOutcome { error: None, summary, .. }) => {
                return Ok(if summary.partial { LaunchStatus::NotRun } else { LaunchStatus::Measured });
            }
            Ok(RunOutcome { error: Some(Error::Server(_)), .. }) if self.interrupt.is_raised() => {
                return Ok(LaunchStatus::NotRun);
            }
            Ok(RunOutcome { error: Some(Error::Server(message)), path, .. }) => (
                LaunchStatus::Died,
                message,
                path.file_name().map(|name| name.to_string_lossy().into_owned()),
            ),
            Err(Error::Server(_)) if was_cut_off => return Ok(LaunchStatus::NotRun),
            Err(Error::Server(message)) => (LaunchStatus::FailedToStart, message, None),
            Err(Error::Input(message)) if was_launched => (LaunchStatus::FailedToStart, message, None),
            Ok(RunOutcome { error: Some(error), .. }) | Err(error) => return Err(error),
        };
        let configuration = &self.spec.plan.configurations[launch.configuration];
        let verb = if status == LaunchStatus::Died { "died" } else { "failed to start" };
        observer.note(&format!("{} {verb}: {message}", configuration.name));
        let log = log.map(|log| log_tail(&log, &secrets)).unwrap_or_default();
        self.folder.add_failure(
            configuration,
            &FailedLaunch { status, concurrency: launch.concurrency, message, log, archive },
        )?;
        Ok(status)
    }
}

/// At the pace of the launches so far. Empty before there is one.
fn time_left(durations_s: &[f64], to_come: usize, limit_s: Option<f64>) -> String {
    if durations_s.is_empty() {
        return String::new();
    }
    let mean_s = durations_s.iter().sum::<f64>() / durations_s.len() as f64;
    format!(", about {} left", duration((mean_s * to_come as f64).min(limit_s.unwrap_or(f64::INFINITY))))
}
