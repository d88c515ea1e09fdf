//! Profiles: flags kept in a TOML file.
//!
//! A profile is turned into flags and parsed by the same code, so the two cannot drift apart.

use std::ffi::OsString;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches};
use toml::{Table, Value};

use super::RunOptions;
use crate::error::{Error, Result};
use crate::text;

const BUILT_IN: [(&str, &str); 4] = [
    ("quick-start", include_str!("../../profiles/quick-start.toml")),
    ("sharegpt-sweep", include_str!("../../profiles/sharegpt-sweep.toml")),
    ("sustained-sweep", include_str!("../../profiles/sustained-sweep.toml")),
    ("fixed-rounds", include_str!("../../profiles/fixed-rounds.toml")),
];

/// Typing any flag on the left also sets aside the profile's keys on the right.
const DISPLACES: [(&[&str], &[&str]); 7] = [
    (&["num_prompts", "max_seconds"], &["num_prompts", "max_seconds"]),
    (&["base_url", "simulate"], &["base_url", "simulate"]),
    (&["ignore_eos", "no_ignore_eos"], &["ignore_eos", "no_ignore_eos"]),
    (&["no_telemetry"], &["metrics_url", "server_log", "server_pid"]),
    (&["metrics_url", "server_log", "server_pid"], &["no_telemetry"]),
    (&["dataset"], &["input_tokens", "corpus"]),
    (&["input_tokens"], &["dataset", "sampling", "prompt_column"]),
];

/// Keys whose value may be a file that lies beside the profile.
const FILE_KEYS: [&str; 5] = ["dataset", "corpus", "tokenizer", "ca_cert", "server_log"];

/// Parses the flags of `run`, filling in what their profile gives.
pub(crate) fn parse(arguments: &[OsString]) -> Result<RunOptions> {
    let refused = |error: clap::Error| Error::Input(first_paragraph(&error));
    let typed = command().try_get_matches_from(arguments).map_err(refused)?;
    let options = RunOptions::from_arg_matches(&typed).map_err(refused)?;
    let Some(name) = &options.profile else { return Ok(options) };

    let in_profile = |problem: String| Error::Input(format!("profile {name}: {problem}"));
    let (source, folder) = read(name)?;
    let table: Table = source.parse().map_err(|error| in_profile(syntax_problem(&source, &error)))?;
    let mut combined = to_flags(&table, &typed, folder).map_err(in_profile)?;
    combined.extend_from_slice(arguments);
    let parsed = command().try_get_matches_from(combined).and_then(|all| RunOptions::from_arg_matches(&all));
    parsed.map_err(|error| in_profile(first_paragraph(&error)))
}

fn command() -> Command {
    RunOptions::command().no_binary_name(true)
}

fn read(name: &str) -> Result<(String, Option<&Path>)> {
    if let Some((_, source)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
        return Ok(((*source).to_owned(), None));
    }
    let path = Path::new(name);
    let source = text::read_file(path).map_err(|error| {
        let names = BUILT_IN.map(|(name, _)| name).join(", ");
        Error::Input(format!("cannot read the profile {name}: {error}. Give a TOML file or one of {names}"))
    })?;
    Ok((source, path.parent()))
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

fn to_flags(table: &Table, typed: &ArgMatches, folder: Option<&Path>) -> Result<Vec<OsString>, String> {
    let command = command();
    let was_typed = |id: &str| typed.value_source(id) == Some(ValueSource::CommandLine);
    let mut flags = Vec::new();
    for (key, value) in table {
        let id = key.to_lowercase().replace('-', "_");
        let Some(argument) =
            command.get_arguments().find(|argument| argument.get_id() == &id && id != "profile")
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
        Value::Boolean(false) if long == "ignore-eos" => flags.push("--no-ignore-eos".into()),
        Value::Boolean(on) if is_switch => flags.extend(on.then(|| format!("--{long}").into())),
        Value::Array(items) if matches!(argument.get_action(), ArgAction::Append) => {
            flags.extend(items.iter().map(|item| with(&plain(item))));
        }
        Value::Table(fields) if long == "extra-body" => {
            flags.push(with(&serde_json::to_string(fields).map_err(|error| error.to_string())?));
        }
        Value::Table(pairs) if long == "meta" || long == "header" => {
            let separator = if long == "meta" { "=" } else { ": " };
            flags.extend(pairs.iter().map(|(key, value)| with(&format!("{key}{separator}{}", plain(value)))));
        }
        Value::Array(_) | Value::Table(_) => return Err(format!("`{long}` takes a single value")),
        _ => match beside.map(|folder| folder.join(plain(value))).filter(|path| path.exists()) {
            Some(path) => flags.extend([format!("--{long}").into(), path.into()]),
            None => flags.push(with(&plain(value))),
        },
    }
    Ok(())
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Job;
    use crate::plan::values::{Count, List};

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
            let options = parse(&["--profile".into(), name.into(), "--simulate".into()]).unwrap();
            assert!(!Job::new(options).unwrap().plan.points.is_empty(), "{name}");
        }
    }
}
