//! Profiles: flags kept in a TOML file.
//!
//! A profile is turned into flags and parsed by the same code, so the two cannot drift apart.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, ArgAction, CommandFactory};
use serde_json::Value;

use super::options::GivenFlags;
use super::{RunOptions, variables};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::model::flag_policy::{self, FLAGS, FlagPolicy, ValueKind};
use crate::model::settings::{Settings, as_typed, joined_pairs};

const BUILT_IN: [(&str, &str); 19] = [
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
    ("tool-calls", include_str!("../../profiles/tool-calls.toml")),
    ("json-schema", include_str!("../../profiles/json-schema.toml")),
    ("coding-agent", include_str!("../../profiles/coding-agent.toml")),
    ("embeddings", include_str!("../../profiles/embeddings.toml")),
    ("rerank", include_str!("../../profiles/rerank.toml")),
    ("images", include_str!("../../profiles/images.toml")),
    ("accuracy", include_str!("../../profiles/accuracy.toml")),
    ("soak", include_str!("../../profiles/soak.toml")),
    ("fixed-rounds", include_str!("../../profiles/fixed-rounds.toml")),
];

pub(super) struct Profile<'a> {
    pub settings: Settings,
    /// Where its file lies. Absent for a built-in one.
    pub folder: Option<&'a Path>,
}

pub(super) fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(built_in, _)| *built_in == name)
}

pub(super) fn read(name: &str) -> Result<Profile<'_>> {
    if let Some((_, source)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
        return Ok(Profile { settings: parse_toml(name, source)?, folder: None });
    }
    let path = Path::new(name);
    let source = text::read_file(path).map_err(|error| {
        let names = BUILT_IN.map(|(name, _)| name).join(", ");
        Error::Input(format!(
            "cannot read the profile {name}: {error}. Give a TOML file, an archive or one of {names}"
        ))
    })?;
    Ok(Profile { settings: parse_toml(name, &source)?, folder: path.parent() })
}

fn parse_toml(name: &str, source: &str) -> Result<Settings> {
    let table: toml::Table = source
        .parse()
        .map_err(|error| Error::Input(format!("profile {name}: {}", syntax_problem(source, &error))))?;
    Ok(table.into_iter().map(|(key, value)| (key, as_json(value))).collect())
}

fn as_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(as_json).collect(),
        toml::Value::Table(fields) => fields.into_iter().map(|(key, value)| (key, as_json(value))).collect(),
        scalar => serde_json::json!(scalar),
    }
}

/// Names the line without quoting it, since it may hold a key.
fn syntax_problem(source: &str, error: &toml::de::Error) -> String {
    let before = &source.as_bytes()[..error.span().map_or(0, |span| span.start.min(source.len()))];
    let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
    format!("line {line} is not TOML: {}", error.message())
}

/// The settings that the given flags leave open, as they would be typed. Files that they name may lie in `folder`.
pub(super) fn to_arguments(
    settings: &Settings,
    given: GivenFlags<'_>,
    folder: Option<&Path>,
) -> Result<Vec<OsString>, String> {
    let command = RunOptions::command();
    let mut arguments = Vec::new();
    for (key, value) in settings {
        let name = key.to_lowercase().replace('_', "-");
        let policy = flag_policy::find(&name).filter(|policy| policy.may_be_in_profile);
        let declared = command.get_arguments().find(|flag| flag.get_long() == Some(&name));
        let (Some(policy), Some(declared)) = (policy, declared) else {
            return Err(format!("unknown key `{key}`. The keys are the flags of `bench-serving run --help`"));
        };
        if !given.replaces(policy) && !is_displaced(policy, given) {
            arguments.extend(ProfileFlag { policy, declared, folder, given }.arguments(value)?);
        }
    }
    Ok(arguments)
}

fn is_displaced(policy: &FlagPolicy, given: GivenFlags<'_>) -> bool {
    FLAGS.iter().any(|other| other.displaces.contains(&policy.name) && given.has(other.name))
}

/// What it takes to write one key of a profile as arguments.
struct ProfileFlag<'a> {
    policy: &'a FlagPolicy,
    declared: &'a Arg,
    folder: Option<&'a Path>,
    given: GivenFlags<'a>,
}

impl ProfileFlag<'_> {
    fn arguments(&self, value: &Value) -> Result<Vec<OsString>, String> {
        match value {
            // It is on by default for some prompts, so leaving it out would not turn it off.
            Value::Bool(false) if self.policy.name == "ignore-eos" => Ok(vec!["--no-ignore-eos".into()]),
            Value::Bool(false) if self.is_switch() => Ok(Vec::new()),
            Value::Bool(true) if self.is_switch() => Ok(vec![self.alone()]),
            Value::Array(items) if matches!(self.declared.get_action(), ArgAction::Append) => {
                let mut arguments = Vec::new();
                for item in items {
                    arguments.extend(self.arguments(item)?);
                }
                Ok(arguments)
            }
            // Typed twice, the last would win.
            Value::Array(items) if self.takes_list() => {
                Ok(vec![self.with(&items.iter().map(as_typed).collect::<Vec<_>>().join(" "))])
            }
            Value::Array(_) if self.policy.value == ValueKind::Json => Ok(vec![self.with(&as_typed(value))]),
            Value::Array(_) => Err(self.takes_single_value()),
            Value::Object(fields) => match self.policy.value {
                ValueKind::Json => Ok(vec![self.with(&as_typed(value))]),
                ValueKind::Pairs(separator) => {
                    Ok(joined_pairs(fields, separator).iter().map(|pair| self.with(pair)).collect())
                }
                ValueKind::Variables => {
                    let mut arguments = Vec::new();
                    for (name, values) in fields.iter().filter(|(name, _)| !self.given.has_variable(name)) {
                        arguments
                            .extend(variables::as_typed(name, values)?.iter().map(|text| self.with(text)));
                    }
                    Ok(arguments)
                }
                ValueKind::Plain | ValueKind::InputPath => Err(self.takes_single_value()),
            },
            single => Ok(self.single_value(&as_typed(single))),
        }
    }

    fn single_value(&self, text: &str) -> Vec<OsString> {
        if self.policy.value == ValueKind::Json
            && let Some(path) = self.folder.map(|folder| folder.join(text.trim_start_matches('@')))
            && path.exists()
        {
            return vec![self.with(&format!("@{}", path.display()))];
        }
        if self.policy.value == ValueKind::InputPath
            && let Some(folder) = self.folder
            && folder.join(text).exists()
        {
            return vec![self.alone(), folder.join(text).into()];
        }
        vec![self.with(text)]
    }

    /// Whether it may be typed without a value, as `--simulate` may.
    fn is_switch(&self) -> bool {
        matches!(self.declared.get_action(), ArgAction::SetTrue)
            || self.declared.get_num_args().is_some_and(|values| values.min_values() == 0)
    }

    fn takes_list(&self) -> bool {
        self.declared.get_num_args().is_some_and(|values| values.max_values() > 1)
    }

    fn alone(&self) -> OsString {
        format!("--{}", self.policy.name).into()
    }

    fn with(&self, value: &str) -> OsString {
        format!("--{}={value}", self.policy.name).into()
    }

    fn takes_single_value(&self) -> String {
        format!("`{}` takes a single value", self.policy.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::values::NumberList;
    use crate::flags::{parse, parse_as, resolve};
    use crate::model::plan::{Count, GoalKind};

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
        assert_eq!(options.concurrency, [NumberList(vec![8])]);
        assert_eq!(options.max_tokens, [NumberList(vec![64])]);
        assert_eq!(options.meta, [("gpu".into(), "H100".into()), ("tp".into(), "2".into())]);
        assert_eq!(options.extra_body.unwrap()["top_k"], 5);
    }

    #[test]
    fn either_cap_replaces_both_of_a_profiles() {
        let source = "num-prompts = '4x'\nmax-seconds = '5m'";
        let both = with_profile(source, "").unwrap();
        assert_eq!(both.num_prompts, [NumberList(vec![Count::PerWorker(4)])]);
        assert_eq!(both.max_seconds, Some(300.0));
        let timed = with_profile(source, "--max-seconds 3").unwrap();
        assert_eq!(timed.num_prompts, []);
        assert_eq!(timed.max_seconds, Some(3.0));
        let counted = with_profile(source, "--num-prompts 3").unwrap();
        assert_eq!(counted.num_prompts, [NumberList(vec![Count::Total(3)])]);
        assert_eq!(counted.max_seconds, None);
    }

    #[test]
    fn a_typed_source_displaces_the_profiles() {
        let source = "simulate = true\ninput-tokens = 128\nignore-eos = true";
        let options = with_profile(source, "--base-url host --dataset d.json --no-ignore-eos").unwrap();
        assert_eq!(options.simulate, None);
        assert_eq!(options.input_tokens, []);
        assert!(!options.ignore_eos);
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
        assert!(broken.contains("line 2"), "{broken}");
        assert!(!broken.contains("sk-secret"), "{broken}");
    }

    #[test]
    fn every_built_in_profile_is_a_valid_plan() {
        for (name, _) in BUILT_IN {
            let goal =
                GoalKind::ALL.into_iter().find(|goal| name.ends_with(goal.command())).unwrap_or_default();
            let needed = match name {
                "conversations" => "--dataset=a",
                "trace-replay" => "--trace=a",
                _ => "--seed=0",
            };
            let options =
                parse_as(goal, &["--profile".into(), name.into(), "--simulate".into(), needed.into()])
                    .unwrap();
            assert!(!resolve(options).unwrap().plan.points.is_empty(), "{name}");
        }
    }
}
