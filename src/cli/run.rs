//! `run`, `search`, `soak` and `accuracy`.

use std::sync::atomic::Ordering::SeqCst;

use super::display::ProgressDisplay;
use super::exit::Exit;
use super::output::{self, Results, View};
use super::run_exit::exit_of;
use super::{console, launch_per_load, signals};
use crate::base::error::Result;
use crate::base::text::shell_quoted;
use crate::flags::{self, RunOptions};
use crate::model::settings::{as_flags, commands_in};
use crate::render::{self, RunFormat};
use crate::session::{self, RunOutcome, RunSpec};

pub(super) fn run(options: RunOptions) -> Result<Exit> {
    let format = options.format.unwrap_or_default();
    let concurrencies = flags::launched_concurrencies(&options);
    if concurrencies.len() > 1 && !options.dry_run {
        return launch_per_load::run(&options, &concurrencies);
    }
    let spec = flags::resolve(options)?;
    if spec.dry_run {
        let mut display = ProgressDisplay::start()?;
        let preview = session::preview(spec, &mut display);
        display.finish();
        console::print(&render::render(&preview?, format.nearest()))?;
        return Ok(Exit::Done);
    }
    measure(spec, |outcome| present(outcome, format))
}

/// Shows the result, and the command that the user may want next.
pub(super) fn present(outcome: &RunOutcome, format: RunFormat) -> Result<()> {
    let summary = &outcome.summary;
    output::show(Results::Finished(outcome), &View::of(format, &summary.run))?;
    if summary.run.plan.shard.is_some() {
        return Ok(());
    }
    let path = shell_quoted(&outcome.path.to_string_lossy());
    if summary.partial && summary.archive.is_some() && summary.run.shards.is_empty() {
        let command = summary.run.plan.goal.kind().command();
        let run_code = if summary.run.settings.contains_key("run-code") { " --run-code" } else { "" };
        let commands = as_flags(&commands_in(&summary.run.settings));
        console::say(
            format!("To finish it: bench-serving {command}{run_code} --resume {path} {commands}").trim_end(),
        );
    } else if format == RunFormat::Table {
        console::say(&format!("For charts: bench-serving report {path} --format html > report.html"));
    } else if summary.run.is_anonymous() {
        console::say(&format!("The archive is {path}. Its records keep the hosts, addresses and paths."));
    }
    Ok(())
}

/// Makes the run, has `present` show the result, and decides the exit code.
pub(super) fn measure(spec: RunSpec, present: impl FnOnce(&RunOutcome) -> Result<()>) -> Result<Exit> {
    let mut display = ProgressDisplay::start()?;
    let interrupt = signals::watch(display.measuring.clone())?;
    // A signal then lets the server be stopped before this process ends.
    display.measuring.store(spec.launch.is_some(), SeqCst);
    let outcome = session::run(spec, &interrupt, &mut display);
    display.finish();
    let outcome = match (outcome, interrupt.signal()) {
        (Err(_), Some(signal)) => return Ok(signal.into()),
        (outcome, _) => outcome?,
    };
    console::say_block("\n");
    let presented = present(&outcome);
    Ok(exit_of(&outcome.summary, outcome.error.or(presented.err()), &interrupt))
}
