//! The commands that send load. They share the flags of `run`, and each has a few of its own.

use std::collections::BTreeMap;

use clap::Command;
use serde::{Deserialize, Serialize};

use super::settings::Settings;
use super::slo::Figure;
use super::values::{self, Count, List};
use super::{Endpoint, Load, Plan, RunOptions};
use crate::dataset::Sampling;
use crate::error::{Error, Result};

const USUAL_SOAK_SECONDS: f64 = 600.0;
const USUAL_QUESTIONS: u32 = 500;
/// Room for a reasoning model to think.
const USUAL_ANSWER_TOKENS: u32 = 8192;
const USUAL_WINDOWS: f64 = 20.0;
pub(crate) const MOST_SOAK_WINDOWS: u64 = 3000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Run,
    Search,
    Soak,
    Accuracy,
}

/// The flags that only some of the commands take.
const OWN_FLAGS: [(&str, &[Mode]); 29] = [
    ("trace", &[Mode::Run]),
    ("shard", &[Mode::Run]),
    ("sync", &[Mode::Run]),
    ("shard-wait", &[Mode::Run]),
    ("start-at", &[Mode::Run]),
    ("rate", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("turns", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("input-tokens", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("ignore-eos", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("depth", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("shared-prefix", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("prefix-groups", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("think-time", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("arrivals", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("burstiness", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("corpus", &[Mode::Run, Mode::Search, Mode::Soak]),
    ("trace-speed", &[Mode::Run]),
    ("few-shot", &[Mode::Accuracy]),
    ("reference", &[Mode::Accuracy]),
    ("stop-on-miss", &[Mode::Run]),
    ("repeats", &[Mode::Run, Mode::Accuracy]),
    ("rounds", &[Mode::Run, Mode::Search]),
    ("num-prompts", &[Mode::Run, Mode::Search, Mode::Accuracy]),
    ("single-pass", &[Mode::Run]),
    ("window", &[Mode::Soak]),
    ("max-drift", &[Mode::Soak]),
    ("max-outage", &[Mode::Soak]),
    ("baseline", &[Mode::Soak]),
    ("on-alert", &[Mode::Soak]),
];

/// The loads among which a search looks. Its plan has one point, at the highest, as a pattern for the probes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SearchPlan {
    pub lowest: f64,
    pub highest: f64,
    /// Whether those are arrival rates, and not numbers of users.
    pub by_rate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AccuracyPlan {
    pub few_shot: u32,
    /// In percent.
    pub reference: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SoakPlan {
    pub window_s: f64,
    pub max_drift: f64,
    pub max_outage_s: f64,
    /// Whether `--on-alert` was given. The command is not stored, since it often holds a secret.
    pub alerts: bool,
    pub baseline: Option<Baseline>,
}

/// The short run that a soak is held against, as much of it as makes the archive stand alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub name: String,
    pub sha256: Option<String>,
    pub figures: BTreeMap<String, f64>,
    /// Of set-up.
    pub differences: Vec<String>,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Run, Self::Search, Self::Soak, Self::Accuracy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Search => "search",
            Self::Soak => "soak",
            Self::Accuracy => "accuracy",
        }
    }

    pub fn of(plan: &Plan) -> Self {
        match (&plan.search, &plan.soak) {
            (Some(_), _) => Self::Search,
            (_, Some(_)) => Self::Soak,
            _ if plan.accuracy.is_some() => Self::Accuracy,
            _ => Self::Run,
        }
    }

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
                self.name(),
                modes[0].name()
            ));
        }
        if self != Self::Accuracy && options.profile.as_deref() == Some(Self::Accuracy.name()) {
            return refuse("that profile is for questions: use `bench-serving accuracy --profile accuracy`");
        }
        let is_list = |lists: &[List]| lists.iter().map(|list| list.0.len()).sum::<usize>() > 1;
        if self != Self::Run
            && [&options.input_tokens, &options.max_tokens, &options.depth]
                .into_iter()
                .any(|lists| is_list(lists))
        {
            return refuse(format!(
                "{} takes one workload: give one --input-tokens, --max-tokens and --depth at most",
                self.name()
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
            options.max_seconds.get_or_insert(USUAL_SOAK_SECONDS);
            if !options.slo.iter().any(|slo| matches!(slo.figure, Figure::Success | Figure::Failed)) {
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
    if options.endpoint == Some(Endpoint::Completions) || options.sampling == Some(Sampling::Vllm) {
        return refuse("accuracy asks on --endpoint chat, with --sampling shuffled or in-order");
    }
    options.num_prompts.get_or_insert(Count::Total(USUAL_QUESTIONS));
    options.sampling.get_or_insert(Sampling::Shuffled);
    options.single_pass = true;
    if options.max_tokens.is_empty() {
        options.max_tokens = vec![List(vec![USUAL_ANSWER_TOKENS])];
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

    pub fn load(self, value: f64) -> Load {
        if self.by_rate { Load::Rate(value) } else { Load::Users(value as u32) }
    }
}

impl SoakPlan {
    pub(super) fn of(options: &RunOptions) -> Result<Self> {
        let length_s = options.max_seconds.unwrap_or(USUAL_SOAK_SECONDS);
        let shortest_s = (length_s / MOST_SOAK_WINDOWS as f64).ceil().max(1.0);
        let window_s =
            options.window.unwrap_or((length_s / USUAL_WINDOWS).round().clamp(1.0, 300.0).max(shortest_s));
        if window_s < shortest_s {
            return refuse(format!(
                "a soak has at most {MOST_SOAK_WINDOWS} windows of at least a second: use --window {shortest_s}s or more"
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
