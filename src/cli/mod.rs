//! The command line: one thin file for each subcommand.

mod calibrate;
mod compare;
mod console;
mod dataset;
mod display;
mod exit;
mod foreign_flags;
mod gate;
mod launch_per_load;
mod legacy;
mod matrix;
mod merge;
mod output;
mod presentation;
mod report;
mod run;
mod run_exit;
mod signals;
mod sim;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::exit::Exit;
use crate::base::error::Result;
use crate::flags::{
    RunOptions, adapt_command, adapt_to_matrix, describe_mistake, doubtful_lengths, parse_as, parse_matrix,
};
use crate::model::plan::GoalKind;

const EXAMPLES: &str = "\
Examples:
  bench-serving run --simulate --profile quick-start
  bench-serving run --base-url localhost:8000 --concurrency 1,4,16
  bench-serving run --base-url localhost:8000 --profile sustained-sweep
  bench-serving matrix --serve 'llama-server -m m.gguf --port {port} -np {n}' --vary n=1,4 --concurrency 1,4
  bench-serving report results/ --format html > report.html

With flags and no command, it stands in for the bench-serving.py script.";

/// Benchmarks an OpenAI-compatible LLM server, and seals each run in an archive from which every number can be recomputed
#[derive(Parser)]
#[command(name = "bench-serving", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Sweep load, show the result and seal it in an archive
    Run(Box<RunOptions>),
    /// Find the highest load that meets the SLOs
    Search(Box<RunOptions>),
    /// Hold one load for a long time, and judge drift, stalls, error bursts and restarts
    Soak(Box<RunOptions>),
    /// Ask questions with known answers at each load, and test the score against a reference
    Accuracy(Box<RunOptions>),
    /// Launch each configuration of a server in turn, and say which is best
    Matrix(Box<RunOptions>),
    /// Compute runs' metrics again from their archives: as a table, a page with charts, or an export
    Report(report::ReportArgs),
    /// Check an archive's hashes, and its metrics against its records
    Verify(verify::VerifyArgs),
    /// Rank runs or a matrix, and show which differences are beyond noise
    Compare(compare::CompareArgs),
    /// Judge a run against a baseline and SLOs, for CI: exit 0 passes, 1 fails, 4 has no verdict
    Gate(gate::GateArgs),
    /// Join the shards of a run from several machines into one archive
    Merge(merge::MergeArgs),
    /// Inspect a file of prompts, or download one
    #[command(subcommand)]
    Dataset(dataset::DatasetCommand),
    /// Measure this machine's own timing error, and the highest load that it can time
    Calibrate(calibrate::CalibrateArgs),
    /// Serve the simulator
    Sim(Box<sim::SimArgs>),
    /// Print the script with which a shell completes commands and flags
    Completions { shell: clap_complete::Shell },
}

/// The whole program.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let exit =
        if legacy::is_script_call(&arguments) { legacy::run(&arguments) } else { dispatch(&arguments) };
    let exit = exit.unwrap_or_else(|error| Exit::report_error(&error));
    if exit == Exit::BadInput && may_send_load(&arguments) {
        for hint in foreign_flags::hints(&arguments) {
            console::say(&format!("tip: {hint}"));
        }
    }
    exit.into()
}

/// Only such a command line gets hints: the other commands have flags such as `--port` in their own right.
fn may_send_load(arguments: &[OsString]) -> bool {
    let name = arguments.get(1).and_then(|name| name.to_str()).unwrap_or_default();
    !CliCommand::has_subcommand(name)
        || name == "matrix"
        || GoalKind::ALL.iter().any(|goal| goal.command() == name)
}

fn all_commands() -> clap::Command {
    let mut all = Cli::command();
    for goal in GoalKind::ALL {
        all = all.mut_subcommand(goal.command(), |command| adapt_command(goal, command));
    }
    all.mut_subcommand("matrix", adapt_to_matrix)
}

fn completions(shell: clap_complete::Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut all_commands(), "bench-serving", &mut script);
    // For bash, clap_complete spells the name's hyphen in two ways, and then no command's flags are found.
    let script = String::from_utf8_lossy(&script).replace("bench__subcmd__serving", "bench__serving");
    console::print(&script)?;
    Ok(Exit::Done)
}

fn dispatch(arguments: &[OsString]) -> Result<Exit> {
    let matches = all_commands().try_get_matches_from(arguments);
    let command = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(Cli { command }) => command,
        Err(mut error) if error.use_stderr() => {
            // Clap would first suggest a flag that is only spelled alike, as --request-timeout for --request-rate.
            if let Some(ContextValue::String(flag)) = error.get(ContextKind::InvalidArg)
                && foreign_flags::is_foreign(flag)
                && may_send_load(arguments)
            {
                error.remove(ContextKind::SuggestedArg);
                error.remove(ContextKind::Usage);
            }
            console::say_block(&describe_mistake(error, arguments));
            return Ok(Exit::BadInput);
        }
        Err(help) => help.exit(),
    };
    for warning in doubtful_lengths(arguments) {
        console::say(&format!("warning: {warning}"));
    }
    match command {
        // Parsed again, with the profile's flags before the typed ones.
        CliCommand::Run(_) => run::run(parse_as(GoalKind::Sweep, &arguments[2..])?),
        CliCommand::Search(_) => run::run(parse_as(GoalKind::Search, &arguments[2..])?),
        CliCommand::Soak(_) => run::run(parse_as(GoalKind::Soak, &arguments[2..])?),
        CliCommand::Accuracy(_) => run::run(parse_as(GoalKind::Accuracy, &arguments[2..])?),
        CliCommand::Matrix(_) => matrix::run(&parse_matrix(&arguments[2..])?),
        CliCommand::Report(arguments) => report::run(&arguments),
        CliCommand::Verify(arguments) => verify::run(&arguments),
        CliCommand::Compare(arguments) => compare::run(&arguments),
        CliCommand::Gate(arguments) => gate::run(&arguments),
        CliCommand::Merge(arguments) => merge::run(&arguments),
        CliCommand::Dataset(command) => dataset::run(command),
        CliCommand::Calibrate(arguments) => calibrate::run(arguments),
        CliCommand::Completions { shell } => completions(shell),
        CliCommand::Sim(arguments) => sim::run(*arguments),
    }
}
