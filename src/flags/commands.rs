//! The commands that send load. They share the flags of `run`, and each has a few of its own.

use clap::Command;

use super::RunOptions;
use super::values::{self, List};
use crate::base::error::{Error, Result};
use crate::model::metric::Metric;
use crate::model::plan::Sampling;
use crate::model::plan::{Count, GoalKind, MAX_SOAK_WINDOWS, SearchPlan, SoakPlan};
use crate::model::settings::Settings;
use crate::protocol::Protocol;

const DEFAULT_SOAK_SECONDS: f64 = 600.0;
const DEFAULT_QUESTIONS: u32 = 500;
/// Room for a reasoning model to think.
const DEFAULT_ANSWER_TOKENS: u32 = 8192;
const DEFAULT_WINDOWS: f64 = 20.0;

/// The flags that only some of the commands take.
const OWN_FLAGS: [(&str, &[GoalKind]); 29] = [
    ("trace", &[GoalKind::Sweep]),
    ("shard", &[GoalKind::Sweep]),
    ("sync", &[GoalKind::Sweep]),
    ("shard-wait", &[GoalKind::Sweep]),
    ("start-at", &[GoalKind::Sweep]),
    ("rate", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("turns", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("input-tokens", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("ignore-eos", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("depth", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("shared-prefix", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("prefix-groups", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("think-time", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("arrivals", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("burstiness", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("corpus", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Soak]),
    ("trace-speed", &[GoalKind::Sweep]),
    ("few-shot", &[GoalKind::Accuracy]),
    ("reference", &[GoalKind::Accuracy]),
    ("stop-on-miss", &[GoalKind::Sweep]),
    ("repeats", &[GoalKind::Sweep, GoalKind::Accuracy]),
    ("rounds", &[GoalKind::Sweep, GoalKind::Search]),
    ("num-prompts", &[GoalKind::Sweep, GoalKind::Search, GoalKind::Accuracy]),
    ("single-pass", &[GoalKind::Sweep]),
    ("window", &[GoalKind::Soak]),
    ("max-drift", &[GoalKind::Soak]),
    ("max-outage", &[GoalKind::Soak]),
    ("baseline", &[GoalKind::Soak]),
    ("on-alert", &[GoalKind::Soak]),
];

impl GoalKind {
    /// Another command's flags are hidden and not removed, so that the error can say whose they are.
    pub fn adapt(self, command: Command) -> Command {
        command.mut_args(|flag| {
            let is_foreign =
                OWN_FLAGS.iter().any(|(name, modes)| flag.get_long() == Some(name) && !modes.contains(&self));
            match (self, flag.get_long().unwrap_or_default()) {
                _ if is_foreign => flag.hide(true),
                (Self::Search, "concurrency") => flag
                    .value_parser(values::range)
                    .value_name("LOW..HIGH")
                    .help("The loads to search among [default: 1..256]"),
                (Self::Search, "rate") => flag
                    .value_parser(values::pace_range)
                    .value_name("LOW..HIGH")
                    .help("Search among arrival rates instead; --concurrency is then a cap"),
                (Self::Accuracy, "dataset") => flag.help(
                    "Questions with answers, as GSM8K or MMLU-Pro has them [default: built-in arithmetic]",
                ),
                (Self::Accuracy, "max-tokens") => flag.help("The most tokens of a reply [default: 8192]"),
                (Self::Accuracy, "num-prompts") => {
                    flag.help("How many questions to ask at each load [default: 500]")
                }
                (Self::Accuracy, "sampling") => {
                    flag.help("Which questions to take [default: shuffled, and spread over the categories]")
                }
                (Self::Soak, "concurrency") => flag.value_name("N").help("Requests in flight [default: 1]"),
                (Self::Soak, "max-seconds") => flag.help("How long to hold the load [default: 10m]"),
                _ => flag,
            }
        })
    }

    /// Checks the flags against the command, and fills in the command's own defaults.
    pub(super) fn complete(self, options: &mut RunOptions, settings: &Settings) -> Result<()> {
        let unstored = [
            ("shard", options.shard.is_some()),
            ("baseline", options.baseline.is_some()),
            ("on-alert", options.on_alert.is_some()),
        ];
        let is_given = |name: &str| settings.contains_key(name) || unstored.contains(&(name, true));
        if let Some((flag, modes)) =
            OWN_FLAGS.iter().find(|(name, modes)| is_given(name) && !modes.contains(&self))
        {
            return refuse(format!(
                "{} has no --{flag}: leave it out, or use `bench-serving {}`",
                self.command(),
                modes[0].command()
            ));
        }
        if self != Self::Accuracy && options.profile.as_deref() == Some(Self::Accuracy.command()) {
            return refuse("that profile is for questions: use `bench-serving accuracy --profile accuracy`");
        }
        let is_list = |lists: &[List]| lists.iter().map(|list| list.0.len()).sum::<usize>() > 1;
        if self != Self::Sweep
            && [&options.input_tokens, &options.max_tokens, &options.depth]
                .into_iter()
                .any(|lists| is_list(lists))
        {
            return refuse(format!(
                "{} takes one workload: give one --input-tokens, --max-tokens and --depth at most",
                self.command()
            ));
        }
        if options.slo.is_empty() && (self == Self::Search || options.stop_on_miss) {
            let what = if options.stop_on_miss { "--stop-on-miss" } else { "search" };
            return refuse(format!("{what} needs a target to miss, such as --slo 'ttft_p95<=2s'"));
        }
        if self == Self::Accuracy {
            complete_accuracy(options)?;
        }
        if self == Self::Soak {
            if is_list(&options.concurrency) || options.rates().len() > 1 {
                return refuse("a soak holds one load: give one --concurrency or one --rate");
            }
            options.max_seconds.get_or_insert(DEFAULT_SOAK_SECONDS);
            if !options
                .slo
                .iter()
                .any(|slo| matches!(slo.metric, Metric::SuccessRate | Metric::FailedRequests))
            {
                options.slo.extend("success>=99%".parse());
            }
        }
        Ok(())
    }
}

fn complete_accuracy(options: &mut RunOptions) -> Result<()> {
    if matches!(options.num_prompts, Some(Count::PerWorker(_))) {
        return refuse("every load must get the same questions: give --num-prompts as a plain number");
    }
    if options.endpoint == Some(Protocol::Completions) || options.sampling == Some(Sampling::Vllm) {
        return refuse("accuracy asks on --endpoint chat, with --sampling shuffled or in-order");
    }
    options.num_prompts.get_or_insert(Count::Total(DEFAULT_QUESTIONS));
    options.sampling.get_or_insert(Sampling::Shuffled);
    options.single_pass = true;
    if options.max_tokens.is_empty() {
        options.max_tokens = vec![List(vec![DEFAULT_ANSWER_TOKENS])];
    }
    Ok(())
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Input(message.into()))
}

impl SearchPlan {
    pub(super) fn of(options: &RunOptions) -> Result<Self> {
        let (users, rates) = (options.concurrency.iter().flat_map(|list| &list.0), options.rates());
        let by_rate = !rates.is_empty();
        let loads: Vec<f64> = if by_rate { rates } else { users.map(|&users| users.into()).collect() };
        let (lowest, highest) = match loads[..] {
            [] => (1.0, 256.0),
            [highest] if !by_rate => (1.0, highest),
            [lowest, highest] if lowest <= highest => (lowest, highest),
            _ => return refuse("search takes a range of loads, like --concurrency 1..256 or --rate 0.5..50"),
        };
        match options.num_prompts {
            Some(Count::Total(count)) if !by_rate && f64::from(count) < highest => refuse(format!(
                "--num-prompts {count} can never keep {highest} workers busy: give it per worker, like 4x"
            )),
            _ => Ok(Self { lowest, highest, by_rate }),
        }
    }
}

impl SoakPlan {
    pub(super) fn of(options: &RunOptions) -> Result<Self> {
        let length_s = options.max_seconds.unwrap_or(DEFAULT_SOAK_SECONDS);
        let shortest_s = (length_s / MAX_SOAK_WINDOWS as f64).ceil().max(1.0);
        let window_s =
            options.window.unwrap_or((length_s / DEFAULT_WINDOWS).round().clamp(1.0, 300.0).max(shortest_s));
        if window_s < shortest_s {
            return refuse(format!(
                "a soak has at most {MAX_SOAK_WINDOWS} windows of at least a second: use --window {shortest_s}s or more"
            ));
        }
        if window_s > length_s {
            return refuse("--window is longer than --max-seconds: a soak needs several windows to judge by");
        }
        Ok(Self {
            window_s,
            max_drift: options.max_drift.unwrap_or(0.1),
            max_outage_s: options.max_outage.unwrap_or(600.0),
            alerts: options.on_alert.is_some(),
            baseline: None,
        })
    }
}
