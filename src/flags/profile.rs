//! Profiles: flags kept in a TOML file.
//!
//! A profile is turned into flags and parsed by the same code, so the two cannot drift apart.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches};
use serde_json::Value;

use super::{RunOptions, StoredFlags};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::model::plan::GoalKind;
use crate::model::settings::{Settings, plain};

const BUILT_IN: [(&str, &str); 13] = [
    ("quick-start", include_str!("../../profiles/quick-start.toml")),
    ("sharegpt-sweep", include_str!("../../profiles/sharegpt-sweep.toml")),
    ("sustained-sweep", include_str!("../../profiles/sustained-sweep.toml")),
    ("ci-gate", include_str!("../../profiles/ci-gate.toml")),
    ("capacity-search", include_str!("../../profiles/capacity-search.toml")),
    ("context-depth", include_str!("../../profiles/context-depth.toml")),
    ("shared-prefix", include_str!("../../profiles/shared-prefix.toml")),
    ("open-loop", include_str!("../../profiles/open-loop.toml")),
    ("conversations", include_str!("../../profiles/conversations.toml")),
    ("trace-replay", include_str!("../../profiles/trace-replay.toml")),
    ("accuracy", include_str!("../../profiles/accuracy.toml")),
    ("soak", include_str!("../../profiles/soak.toml")),
    ("fixed-rounds", include_str!("../../profiles/fixed-rounds.toml")),
];

/// Typing any flag on the left also sets aside the profile's keys on the right.
const DISPLACES: [(&[&str], &[&str]); 11] = [
    (&["smoke", "no_smoke"], &["smoke", "no_smoke"]),
    (&["arrivals", "burstiness"], &["arrivals", "burstiness"]),
    (&["rate"], &["concurrency"]),
    (&["trace"], &["dataset", "sampling", "input_tokens", "concurrency", "rate", "arrivals"]),
    (&["num_prompts", "max_seconds"], &["num_prompts", "max_seconds"]),
    (&["base_url", "simulate"], &["base_url", "simulate"]),
    (&["ignore_eos", "no_ignore_eos"], &["ignore_eos", "no_ignore_eos"]),
    (&["no_telemetry"], &["metrics_url", "server_log", "server_pid"]),
    (&["metrics_url", "server_log", "server_pid"], &["no_telemetry"]),
    (&["dataset"], &["input_tokens", "corpus"]),
    (&["input_tokens"], &["dataset", "sampling", "prompt_column", "single_pass"]),
];

/// Keys whose value may be a file that lies beside the profile.
const FILE_KEYS: [&str; 7] = ["baseline", "trace", "dataset", "corpus", "tokenizer", "ca_cert", "server_log"];

pub(crate) fn parse(arguments: &[OsString]) -> Result<RunOptions> {
    parse_as(GoalKind::Sweep, arguments)
}

/// Parses a command's flags, filling in what their profile gives, and then what a resumed run had.
pub(crate) fn parse_as(mode: GoalKind, arguments: &[OsString]) -> Result<RunOptions> {
    let mut layers = Layers::of(mode, arguments.to_vec()).map_err(Error::Input)?;
    let resumed = layers
        .options
        .resume
        .clone()
        .map(|path| StoredFlags::open(&path).map(|earlier| (earlier, path)))
        .transpose()?;
    // Any of the commands finishes a run as what it was.
    layers.options.mode = resumed.as_ref().map_or(mode, |(earlier, _)| earlier.run.plan.goal.kind());

    let mut repeated = None;
    if let Some(name) = layers.options.profile.clone() {
        let path = Path::new(&name);
        let (settings, folder) = if built_in(&name).is_none() && StoredFlags::is_at(path) {
            let earlier = repeated.insert(Box::new(StoredFlags::open(path)?.for_a_repeat(&layers.options)?));
            (earlier.settings(&layers.options)?, earlier.working_folder.as_deref())
        } else {
            read(&name)?
        };
        layers = layers
            .over(&settings, folder)
            .map_err(|problem| Error::Input(format!("profile {name}: {problem}")))?;
    }
    if let Some((earlier, path)) = resumed {
        let stored = layers.over(&earlier.settings(&layers.options)?, earlier.working_folder.as_deref());
        layers = stored.map_err(|problem| Error::Input(format!("--resume {}: {problem}", path.display())))?;
    }
    Ok(RunOptions { repeats_earlier: repeated, ..layers.options })
}

/// The flags so far, from all their sources.
struct Layers {
    arguments: Vec<OsString>,
    matches: ArgMatches,
    options: RunOptions,
}

impl Layers {
    fn of(mode: GoalKind, arguments: Vec<OsString>) -> Result<Self, String> {
        let refused = |error: clap::Error| first_paragraph(&without_stray_values(error));
        let matches = mode.adapt(command()).try_get_matches_from(&arguments).map_err(refused)?;
        let options = RunOptions { mode, ..RunOptions::from_arg_matches(&matches).map_err(refused)? };
        Ok(Self { arguments, matches, options })
    }

    /// With `settings` for whatever these leave open. Files that they name may lie in `folder`.
    fn over(&self, settings: &Settings, folder: Option<&Path>) -> Result<Self, String> {
        let mut combined = to_flags(settings, &self.matches, folder)?;
        combined.extend_from_slice(&self.arguments);
        Self::of(self.options.mode, combined)
    }
}

/// A word that belongs to no flag is often a credential that lost its quotes, so it is not repeated.
pub(crate) fn without_stray_values(mut error: clap::Error) -> clap::Error {
    let is_a_value = matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(word)) if !word.starts_with('-'));
    if error.kind() == ErrorKind::UnknownArgument && is_a_value {
        let described = "a value without a flag; one that has spaces needs quotes";
        error.insert(ContextKind::InvalidArg, ContextValue::String(described.to_owned()));
    }
    error
}

fn command() -> Command {
    RunOptions::command().no_binary_name(true)
}

fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(built_in, _)| *built_in == name).map(|(_, source)| *source)
}

/// Also gives the folder of a profile that is a file.
fn read(name: &str) -> Result<(Settings, Option<&Path>)> {
    let unreadable = |error| {
        let names = BUILT_IN.map(|(name, _)| name).join(", ");
        Error::Input(format!(
            "cannot read the profile {name}: {error}. Give a TOML file, an archive or one of {names}"
        ))
    };
    let (source, folder) = match built_in(name) {
        Some(source) => (source.to_owned(), None),
        None => (text::read_file(Path::new(name)).map_err(unreadable)?, Path::new(name).parent()),
    };
    let table: toml::Table = source
        .parse()
        .map_err(|error| Error::Input(format!("profile {name}: {}", syntax_problem(&source, &error))))?;
    Ok((table.into_iter().map(|(key, value)| (key, as_json(value))).collect(), folder))
}

fn as_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(as_json).collect(),
        toml::Value::Table(fields) => fields.into_iter().map(|(key, value)| (key, as_json(value))).collect(),
        plain => serde_json::json!(plain),
    }
}

/// Names the line without quoting it, since it may hold a key.
fn syntax_problem(source: &str, error: &toml::de::Error) -> String {
    let before = &source.as_bytes()[..error.span().map_or(0, |span| span.start.min(source.len()))];
    let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
    format!("line {line} is not TOML: {}", error.message())
}

fn first_paragraph(error: &clap::Error) -> String {
    let message = error.render().to_string();
    let paragraph = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    paragraph.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn to_flags(table: &Settings, typed: &ArgMatches, folder: Option<&Path>) -> Result<Vec<OsString>, String> {
    let command = command();
    let was_typed = |id: &str| typed.value_source(id) == Some(ValueSource::CommandLine);
    let mut flags = Vec::new();
    for (key, value) in table {
        let id = key.to_lowercase().replace('-', "_");
        let Some(argument) = command
            .get_arguments()
            .find(|argument| argument.get_id() == &id && id != "profile" && id != "resume")
        else {
            return Err(format!("unknown key `{key}`. The keys are the flags of `bench-serving run --help`"));
        };
        let adds_up = matches!(id.as_str(), "meta" | "header");
        let displaced = DISPLACES
            .iter()
            .any(|(by, keys)| keys.contains(&id.as_str()) && by.iter().any(|id| was_typed(id)));
        if displaced || (was_typed(&id) && !adds_up) {
            continue;
        }
        let beside = folder.filter(|_| FILE_KEYS.contains(&id.as_str()));
        push_flag(&mut flags, argument, value, beside)?;
    }
    Ok(flags)
}

fn push_flag(
    flags: &mut Vec<OsString>,
    argument: &Arg,
    value: &Value,
    beside: Option<&Path>,
) -> Result<(), String> {
    let long = argument.get_long().unwrap_or_default();
    let with = |value: &str| OsString::from(format!("--{long}={value}"));
    let is_switch = matches!(argument.get_action(), ArgAction::SetTrue) || long == "simulate";
    match value {
        Value::Bool(false) if long == "ignore-eos" => flags.push("--no-ignore-eos".into()),
        Value::Bool(on) if is_switch => flags.extend(on.then(|| format!("--{long}").into())),
        Value::Array(items) if matches!(argument.get_action(), ArgAction::Append) => {
            items.iter().try_for_each(|item| push_flag(flags, argument, item, beside))?;
        }
        Value::Object(_) if long == "extra-body" => flags.push(with(&plain(value))),
        Value::Object(pairs) if long == "meta" || long == "header" => {
            let separator = if long == "meta" { "=" } else { ": " };
            flags.extend(pairs.iter().map(|(key, value)| with(&format!("{key}{separator}{}", plain(value)))));
        }
        Value::Array(_) | Value::Object(_) => return Err(format!("`{long}` takes a single value")),
        _ => match beside.map(|folder| folder.join(plain(value))).filter(|path| path.exists()) {
            Some(path) => flags.extend([format!("--{long}").into(), path.into()]),
            None => flags.push(with(&plain(value))),
        },
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::values::List;
    use crate::model::plan::Count;

    fn with_profile(source: impl AsRef<[u8]>, flags: &str) -> Result<RunOptions> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("profile.toml");
        std::fs::write(&path, source).unwrap();
        let mut arguments = vec!["--profile".into(), path.into()];
        arguments.extend(flags.split_whitespace().map(OsString::from));
        parse(&arguments)
    }

    #[test]
    fn flags_win_and_meta_adds_up() {
        let source = "concurrency = [1, 2]\nmax_tokens = 64\n[meta]\ngpu = 'H100'\n[extra-body]\ntop_k = 5";
        let options = with_profile(source, "--concurrency 8 --meta tp=2").unwrap();
        assert_eq!(options.concurrency, [List(vec![8])]);
        assert_eq!(options.max_tokens, [List(vec![64])]);
        assert_eq!(options.meta, [("gpu".into(), "H100".into()), ("tp".into(), "2".into())]);
        assert_eq!(options.extra_body.unwrap()["top_k"], 5);
    }

    #[test]
    fn either_cap_replaces_both_of_a_profiles() {
        let source = "num-prompts = '4x'\nmax-seconds = '5m'";
        let both = with_profile(source, "").unwrap();
        assert_eq!((both.num_prompts, both.max_seconds), (Some(Count::PerWorker(4)), Some(300.0)));
        let timed = with_profile(source, "--max-seconds 3").unwrap();
        assert_eq!((timed.num_prompts, timed.max_seconds), (None, Some(3.0)));
        let counted = with_profile(source, "--num-prompts 3").unwrap();
        assert_eq!((counted.num_prompts, counted.max_seconds), (Some(Count::Total(3)), None));
    }

    #[test]
    fn a_typed_source_displaces_the_profiles() {
        let source = "simulate = true\ninput-tokens = 128\nignore-eos = true";
        let options = with_profile(source, "--base-url host --dataset d.json --no-ignore-eos").unwrap();
        assert!(options.simulate.is_none() && options.input_tokens.is_empty() && !options.ignore_eos);
    }

    #[test]
    fn a_profile_saved_on_windows_reads_the_same() {
        let utf16: Vec<u8> = "\u{feff}repeats = 3\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(with_profile(utf16, "").unwrap().repeats, Some(3));
    }

    #[test]
    fn mistakes_name_their_key_or_line() {
        let message = |source| with_profile(source, "").unwrap_err().to_string();
        assert!(message("concurency = 4").contains("unknown key `concurency`"));
        assert!(message("concurrency = 'many'").contains("--concurrency"));
        assert!(message("model = ['a', 'b']").contains("`model` takes a single value"));
        let broken = message("repeats = 2\napi-key = sk-secret");
        assert!(broken.contains("line 2") && !broken.contains("sk-secret"), "{broken}");
    }

    #[test]
    fn every_built_in_profile_is_a_valid_plan() {
        for (name, _) in BUILT_IN {
            let mode =
                GoalKind::ALL.into_iter().find(|mode| name.ends_with(mode.command())).unwrap_or_default();
            let needed = match name {
                "conversations" => "--dataset=a",
                "trace-replay" => "--trace=a",
                _ => "--seed=0",
            };
            let options =
                parse_as(mode, &["--profile".into(), name.into(), "--simulate".into(), needed.into()])
                    .unwrap();
            assert!(!crate::flags::resolve(options).unwrap().plan.points.is_empty(), "{name}");
        }
    }
}
