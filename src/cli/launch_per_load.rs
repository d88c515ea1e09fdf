//! A run whose `--serve` has `{concurrency}`: a launch and an archive for each load, shown as one sweep.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::display::ProgressDisplay;
use super::exit::Exit;
use super::run_exit::exit_of;
use super::{console, output, signals};
use crate::archive::StoredRun;
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::base::notes::Notes;
use crate::flags::{self, RunOptions};
use crate::session::{self, RunOutcome};

pub(super) fn run(options: &RunOptions, concurrencies: &[u32]) -> Result<Exit> {
    // A mistake in any of the loads is found before the first launch.
    flags::resolve(RunOptions { dry_run: true, ..options.clone() })?;
    let mut display = ProgressDisplay::start()?;
    let interrupt = signals::watch(display.measuring.clone())?;
    display.measuring.store(true, SeqCst);
    let mut outcomes = Vec::new();
    let ended = launch_each(options, concurrencies, &interrupt, &mut display, &mut outcomes);
    display.finish();

    if let Some(first) = outcomes.first() {
        console::say_block("\n");
        let stored = outcomes.iter().map(|outcome| StoredRun::open(&outcome.path)).collect::<Result<_>>()?;
        output::show_joined(
            stored,
            &output::View::of(options.format.unwrap_or_default(), &first.summary.run),
        )?;
    }
    let mut exits: Vec<Exit> =
        outcomes.into_iter().map(|outcome| exit_of(&outcome.summary, outcome.error, &interrupt)).collect();
    exits.extend(ended.err().filter(|_| !interrupt.is_raised()).map(|error| Exit::report_error(&error)));
    let gravest = [Exit::BadInput, Exit::CouldNotRun, Exit::Negative, Exit::NoVerdict]
        .into_iter()
        .find(|exit| exits.contains(exit));
    Ok(interrupt.signal().map(Exit::from).or(gravest).unwrap_or(Exit::Done))
}

fn launch_each(
    options: &RunOptions,
    concurrencies: &[u32],
    interrupt: &Interrupt,
    display: &mut ProgressDisplay,
    outcomes: &mut Vec<RunOutcome>,
) -> Result<()> {
    let started = Instant::now();
    for (index, &concurrency) in concurrencies.iter().enumerate() {
        let mut spec = flags::resolve(flags::at_concurrency(options, concurrency))?;
        spec.plan.total_seconds = options.total_seconds.map(|total| total - started.elapsed().as_secs_f64());
        if spec.plan.total_seconds.is_some_and(|left| left <= 0.0) {
            return Err(Error::Server(format!(
                "--total-seconds ran out before the launch for concurrency {concurrency}"
            )));
        }
        display.note(&format!("Launch {} of {}: concurrency {concurrency}", index + 1, concurrencies.len()));
        let outcome = session::run(spec, interrupt, display)?;
        let is_overloaded = outcome
            .summary
            .points
            .iter()
            .all(|point| point.slo.as_ref().is_some_and(|slo| slo.is_overloaded()));
        let only_higher_are_left = concurrencies[index..].iter().all(|&later| later >= concurrency);
        let is_last = outcome.summary.partial
            || outcome.error.is_some()
            || (options.stop_on_miss && is_overloaded && only_higher_are_left);
        outcomes.push(outcome);
        if is_last || interrupt.is_raised() {
            break;
        }
    }
    Ok(())
}
