//! The commands that send load. They share the flags of `run`, and each takes most of them.

use clap::{Arg, Command};
use serde_json::{Map, Value};

use super::checks::refuse;
use super::values::{self, flatten};
use super::{RunOptions, resolve, settings};
use crate::base::error::Result;
use crate::model::flag_policy;
use crate::model::plan::{Count, GoalKind, Sampling};

const ACCURACY_PROFILE: &str = "accuracy";

/// Gives the flags the help and the parsers that they have in this goal's command.
pub(crate) fn adapt_command(goal: GoalKind, command: Command) -> Command {
    command.mut_args(|flag| {
        let policy = flag.get_long().and_then(flag_policy::find);
        // Hidden and not removed, so that the error can say which command takes it.
        if policy.is_some_and(|policy| !policy.is_taken_by(goal)) {
            return flag.hide(true);
        }
        match goal {
            GoalKind::Sweep => flag,
            GoalKind::Search => adapt_to_search(flag),
            GoalKind::Soak => adapt_to_soak(flag),
            GoalKind::Accuracy => adapt_to_accuracy(flag),
        }
    })
}

pub(crate) fn adapt_to_matrix(command: Command) -> Command {
    adapt_command(GoalKind::Sweep, command).mut_args(|flag| match flag.get_long() {
        Some("vary" | "launches" | "objective") => flag.hide(false),
        Some("shard" | "sync" | "shard-wait" | "start-at") => flag.hide(true),
        // It is parsed for each configuration, once its variables are filled in.
        Some("extra-body") => flag.value_parser(|_: &str| Ok::<_, String>(Map::<String, Value>::new())),
        Some("dry-run") => {
            flag.help("Show every command, their order and the longest that it can take; start nothing")
        }
        Some("resume") => flag
            .value_name("DIR")
            .help("Make the launches that this matrix lacks. --serve, --stop and --vary must be given again"),
        Some("out") => flag.help(
            "The matrix's folder, with one inside for each configuration [default: results/TIME-matrix]",
        ),
        Some("label") => flag.help("Goes before each configuration's name in its archives"),
        _ => flag,
    })
}

fn adapt_to_search(flag: Arg) -> Arg {
    match flag.get_long() {
        Some("concurrency") => flag
            .value_parser(values::integer_range)
            .value_name("LOW..HIGH")
            .help("The loads to search among [default: 1..256]"),
        Some("rate") => flag
            .value_parser(values::rate_range)
            .value_name("LOW..HIGH")
            .help("Search among arrival rates instead; --concurrency is then a cap"),
        _ => flag,
    }
}

fn adapt_to_soak(flag: Arg) -> Arg {
    match flag.get_long() {
        Some("concurrency") => flag.value_name("N").help("Requests in flight [default: 1]"),
        Some("max-seconds") => flag.help("How long to hold the load [default: 10m]"),
        _ => flag,
    }
}

fn adapt_to_accuracy(flag: Arg) -> Arg {
    match flag.get_long() {
        Some("dataset") => {
            flag.help("Questions with answers, as GSM8K or MMLU-Pro has them [default: built-in arithmetic]")
        }
        Some("max-tokens") => flag.help("The most tokens of a reply [default: 8192]"),
        Some("num-prompts") => {
            flag.value_name("N").help("How many questions to ask at each load [default: 500]")
        }
        Some("sampling") => {
            flag.help("Which questions to take [default: shuffled, and spread over the categories]")
        }
        _ => flag,
    }
}

/// Checks the flags against the command that they were given to.
pub(super) fn check(options: &RunOptions) -> Result<()> {
    check_all_are_taken(options)?;
    if options.goal != GoalKind::Accuracy && options.profile.as_deref() == Some(ACCURACY_PROFILE) {
        return refuse("that profile is for questions: use `bench-serving accuracy --profile accuracy`");
    }
    if !options.lengths.is_empty() && !options.max_tokens.is_empty() {
        return refuse(
            "--lengths, typed or from the profile, has the output lengths already: \
             give new pairs with --lengths, or both --input-tokens and --max-tokens",
        );
    }
    if options.goal != GoalKind::Sweep && flatten(&options.num_prompts).len() > 1 {
        return refuse(format!("{} takes one --num-prompts for all its loads", options.goal.command()));
    }
    match options.goal {
        GoalKind::Sweep => check_sweep(options),
        GoalKind::Search => check_search(options),
        GoalKind::Soak => check_soak(options),
        GoalKind::Accuracy => check_accuracy(options),
    }
}

fn check_all_are_taken(options: &RunOptions) -> Result<()> {
    for policy in settings::given_flags(options) {
        if !policy.is_taken_by(options.goal) {
            return refuse(format!(
                "{} has no --{}: leave it out, or use `bench-serving {}`",
                options.goal.command(),
                policy.name,
                policy.commands.first().map_or("matrix", |goal| goal.command())
            ));
        }
    }
    Ok(())
}

fn check_sweep(options: &RunOptions) -> Result<()> {
    if options.stop_on_miss {
        check_has_slo(options, "--stop-on-miss")?;
    }
    Ok(())
}

fn check_search(options: &RunOptions) -> Result<()> {
    check_one_workload(options)?;
    check_has_slo(options, "search")
}

fn check_soak(options: &RunOptions) -> Result<()> {
    check_one_workload(options)?;
    if flatten(&options.concurrency).len() > 1 || flatten(&options.rate).len() > 1 {
        return refuse("a soak holds one load: give one --concurrency or one --rate");
    }
    Ok(())
}

fn check_accuracy(options: &RunOptions) -> Result<()> {
    check_one_workload(options)?;
    if flatten(&options.num_prompts).iter().any(|count| matches!(count, Count::PerWorker(_))) {
        return refuse("every load must get the same questions: give --num-prompts as a plain number");
    }
    if options.names_endpoint_without_messages() || options.sampling == Some(Sampling::Vllm) {
        return refuse("accuracy asks on --endpoint chat, with --sampling shuffled or in-order");
    }
    Ok(())
}

fn check_one_workload(options: &RunOptions) -> Result<()> {
    let lengths = [&options.input_tokens, &options.max_tokens, &options.depth];
    if lengths.into_iter().any(|lists| flatten(lists).len() > 1) || flatten(&options.lengths).len() > 1 {
        return refuse(format!(
            "{} takes one workload: give one --input-tokens, --max-tokens and --depth at most",
            options.goal.command()
        ));
    }
    if flatten(&options.batch_size).len() > 1 || flatten(&options.documents).len() > 1 {
        return refuse(format!(
            "{} takes one workload: give one --batch-size or --documents",
            options.goal.command()
        ));
    }
    Ok(())
}

fn check_has_slo(options: &RunOptions, needed_by: &str) -> Result<()> {
    if options.slo.is_empty() {
        let metric = resolve::main_metrics(options).latency_p95();
        return refuse(format!("{needed_by} needs a target to miss, such as --slo '{metric}<=2s'"));
    }
    Ok(())
}
