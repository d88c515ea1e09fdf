//! A stored run as a source of flags: to be repeated with `--profile`, or finished with `--resume`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::checks::refuse;
use super::options::GivenFlags;
use super::placeholders;
use crate::analysis;
use crate::archive::{self, ContainerKind, MatrixFolder, StoredRun};
use crate::base::digest;
use crate::base::error::Result;
use crate::base::urls::REDACTED;
use crate::client::Target;
use crate::dataset::built_in;
use crate::dataset::hub::HubName;
use crate::model::flag_policy::{self, FLAGS, FlagPolicy, FromArchive, ServerTie, ValueKind};
use crate::model::plan::GoalKind;
use crate::model::record::RunInfo;
use crate::model::settings::{Settings, as_flags, as_typed, commands_in};

pub(super) struct StoredFlags {
    pub run: RunInfo,
    /// Where its relative paths start, if that is known and is not the current folder.
    pub working_folder: Option<PathBuf>,
    /// Whether it is an unfinished folder that was made where it lies. Anything else may be a stranger's.
    is_own: bool,
}

impl StoredFlags {
    /// Whether the path looks like a stored run's, and not like a TOML file's.
    pub fn is_at(path: &Path) -> bool {
        let name = path.to_string_lossy();
        path.is_dir() || archive::ARCHIVE_SUFFIXES.iter().any(|end| name.ends_with(end))
    }

    pub fn open(path: &Path) -> Result<Self> {
        if archive::matrix_at(path).is_some() {
            return refuse(format!(
                "{} is a matrix: name one of its archives, or use `bench-serving matrix --resume`",
                path.display()
            ));
        }
        let StoredRun { run, events, container, .. } = StoredRun::open(path)?;
        if run.settings.is_empty() {
            return refuse(format!(
                "{} does not hold the flags that it was run with: type them instead",
                path.display()
            ));
        }
        let working_folder =
            if container.form == ContainerKind::Unfinished { archive::working_folder(path) } else { None };
        let current_folder = std::env::current_dir().ok();
        Ok(Self {
            run: analysis::apply_events(&run, &events),
            is_own: working_folder.is_some(),
            working_folder: if working_folder == current_folder { None } else { working_folder },
        })
    }

    /// The hashes that its files are checked by are those of its first archive.
    pub fn of_matrix(path: &Path) -> Result<Self> {
        let folder = MatrixFolder::open(path)?;
        let mut run = RunInfo::default();
        for configuration in &folder.plan.configurations {
            if let Some(stored) = folder.files_of(configuration)?.runs.first() {
                run.dataset = analysis::apply_events(&stored.run, &stored.events).dataset;
                break;
            }
        }
        run.settings = folder.plan.settings;
        Ok(Self { run, working_folder: None, is_own: false })
    }

    pub fn check_repeatable_as(&self, goal: GoalKind) -> Result<()> {
        let stored_goal = self.run.plan.goal.kind();
        if stored_goal != goal {
            return refuse(format!(
                "the stored run was made by `bench-serving {}`: repeat it with that",
                stored_goal.command()
            ));
        }
        Ok(())
    }

    /// Its flags, less those that no longer hold or that it may not supply.
    pub fn settings(&self, given: GivenFlags<'_>) -> Result<Settings> {
        self.check_commands_are_given(given)?;
        let mut settings = Settings::new();
        for (name, value) in &self.run.settings {
            // An edited archive could name `on-alert`, or spell a key in a way that the checks miss.
            let Some(policy) = flag_policy::find_stored(name) else {
                return refuse(format!(
                    "the stored run has the setting `{name}`, which this version never stores: upgrade, or type its flags"
                ));
            };
            if self.may_supply(policy, given)
                && self.holds_for_server(policy, given)
                && !is_replaced(policy, given)
            {
                settings.insert(name.clone(), value.clone());
            }
        }
        self.check_values(&settings)?;
        if let Some(pinned) = self.pinned_dataset() {
            for name in ["dataset", "trace"] {
                settings.entry(name).and_modify(|value| *value = pinned.clone().into());
            }
        }
        Ok(settings)
    }

    fn check_commands_are_given(&self, given: GivenFlags<'_>) -> Result<()> {
        let names_a_running_server = (given.has("base-url") || given.has("simulate")) && !given.has("serve");
        let mut missing = commands_in(&self.run.settings);
        missing.retain(|name, _| !given.has(name));
        if missing.is_empty() || (names_a_running_server && !given.has("resume")) {
            return Ok(());
        }
        refuse(format!(
            "a stored command is never run. Read it, and type it if you trust it: {}",
            as_flags(&missing)
        ))
    }

    /// A commit on the Hub fixes a file's contents as its hash does.
    fn pinned_dataset(&self) -> Option<String> {
        HubName::pinned_to(self.run.dataset.hub.as_ref()?)
    }

    fn may_supply(&self, policy: &FlagPolicy, given: GivenFlags<'_>) -> bool {
        match policy.from_archive {
            FromArchive::Never | FromArchive::NeverRun => false,
            FromArchive::OnResume => given.has("resume"),
            FromArchive::IfOwn => self.is_own,
            FromArchive::Always
            | FromArchive::IfUnredacted
            | FromArchive::IfLoopback
            | FromArchive::IfSameFile { .. } => true,
        }
    }

    fn holds_for_server(&self, policy: &FlagPolicy, given: GivenFlags<'_>) -> bool {
        if !given.has("base-url") && !given.has("simulate") {
            return true;
        }
        match policy.server_tie {
            ServerTie::None => true,
            ServerTie::Telemetry => given.has("resume"),
            ServerTie::Tls => given.has("resume") && self.is_own,
        }
    }

    fn check_values(&self, settings: &Settings) -> Result<()> {
        let mut files = Vec::new();
        for policy in FLAGS {
            let Some(value) = settings.get(policy.name) else { continue };
            if policy.value == ValueKind::Json && names_a_file(value) {
                return refuse(format!(
                    "the stored run's --{0} names a file, and an archive does not choose what is read: give --{0} yourself",
                    policy.name
                ));
            }
            match policy.from_archive {
                FromArchive::Always
                | FromArchive::Never
                | FromArchive::NeverRun
                | FromArchive::OnResume
                | FromArchive::IfOwn => {}
                FromArchive::IfUnredacted => {
                    for item in items(value) {
                        check_unredacted(policy.name, &item)?;
                    }
                }
                FromArchive::IfLoopback => {
                    for url in items(value) {
                        check_unredacted(policy.name, &url)?;
                        self.check_host(policy.name, &url)?;
                    }
                }
                FromArchive::IfSameFile { keyword } => {
                    let is_keyword = keyword.is_some_and(|keyword| value == keyword)
                        || (keyword.is_none() && built_in::is_named(&as_typed(value)));
                    let is_pinned = keyword.is_none() && self.pinned_dataset().is_some();
                    if !self.is_own && !is_keyword && !is_pinned {
                        files.push((policy.name, as_typed(value)));
                    }
                }
            }
        }
        // Last, since hashing takes time; and from the table's end, where the dataset is.
        for (flag, path) in files.iter().rev() {
            self.check_file(flag, path)?;
        }
        Ok(())
    }

    fn check_host(&self, flag: &str, url: &str) -> Result<()> {
        if self.is_own
            || Target::parse(&placeholders::with_any_port(url)).is_ok_and(|(target, _)| target.is_loopback())
        {
            return Ok(());
        }
        refuse(format!(
            "the stored run's --{flag} {url} is another machine. An archive does not choose where load and keys go, so name it yourself, with --{flag}"
        ))
    }

    /// An archive may name any file of this machine, whose text would then be sent to the server.
    fn check_file(&self, flag: &str, path: &str) -> Result<()> {
        let why = match digest::of_file(Path::new(path)) {
            None => "cannot be read here",
            hash if hash == self.run.dataset.sha256 => return Ok(()),
            Some(_) if self.run.dataset.sha256.is_none() => "has no stored hash to be checked by",
            Some(_) => "is not the file that the stored run had",
        };
        refuse(format!("{path} {why}. Name the file to use with --{flag}"))
    }
}

/// Only a matrix stores JSON as text, since it has variables.
fn names_a_file(value: &Value) -> bool {
    match value {
        Value::Object(_) | Value::Array(_) => false,
        other => !as_typed(other).trim_start().starts_with('{'),
    }
}

fn is_replaced(policy: &FlagPolicy, given: GivenFlags<'_>) -> bool {
    given.replaces(policy) || policy.dropped_with.iter().any(|name| given.has(name))
}

fn items(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().map(as_typed).collect(),
        single => vec![as_typed(single)],
    }
}

fn check_unredacted(flag: &str, value: &str) -> Result<()> {
    if value.contains(REDACTED) {
        return refuse(format!(
            "the stored run's --{flag} {value} held a secret, which was not stored. Give it again, with --{flag}"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use serde_json::json;

    use super::*;
    use crate::flags::RunOptions;

    enum Owner {
        User,
        Stranger,
    }

    /// The names of the stored flags that are kept beside the typed ones.
    fn supplied(owner: Owner, stored: &Value, typed: &str) -> Result<Vec<String>> {
        let stored = StoredFlags {
            run: RunInfo { settings: stored.as_object().unwrap().clone(), ..RunInfo::default() },
            working_folder: None,
            is_own: matches!(owner, Owner::User),
        };
        let matches = RunOptions::command().no_binary_name(true).get_matches_from(typed.split_whitespace());
        Ok(stored.settings(GivenFlags(&matches))?.keys().cloned().collect())
    }

    #[test]
    fn what_belongs_to_the_stored_server_is_dropped_for_another() {
        let stored = json!({
            "base-url": "localhost:1", "insecure": true, "metrics-url": ["localhost:2"], "server-log": ["log"],
            "server-pid": [1], "meta": {"gpu": "H100"}, "seed": 1,
        });
        let kept = |owner, typed| supplied(owner, &stored, typed).unwrap();
        assert_eq!(kept(Owner::User, ""), ["base-url", "insecure", "metrics-url", "server-log", "seed"]);
        assert_eq!(kept(Owner::Stranger, ""), ["base-url", "insecure", "metrics-url", "seed"]);
        assert_eq!(kept(Owner::User, "--simulate"), ["seed"]);
        let moved = "--resume run --base-url localhost:3";
        assert_eq!(kept(Owner::User, moved), ["insecure", "metrics-url", "server-log", "meta", "seed"]);
        assert_eq!(kept(Owner::Stranger, moved), ["metrics-url", "meta", "seed"]);
    }

    #[test]
    fn a_stored_stop_command_is_not_silently_lost() {
        let stored = json!({"serve": "a", "stop": "b", "base-url": "localhost:{port}/api"});
        assert!(supplied(Owner::User, &stored, "--serve c").unwrap_err().to_string().ends_with("--stop b"));
        assert_eq!(supplied(Owner::Stranger, &stored, "--serve c --stop=").unwrap(), ["base-url"]);
    }

    #[test]
    fn a_strangers_archive_chooses_no_host_file_or_command() {
        for (stored, why) in [
            (json!({"base-url": ["localhost:1", "other.invalid"]}), "is another machine"),
            (json!({"metrics-url": ["other.invalid"]}), "is another machine"),
            (json!({"extra-body": {"key": REDACTED}}), "held a secret"),
            (json!({"extra-body": "@Cargo.json"}), "names a file"),
            (json!({"tools": "Cargo.json"}), "names a file"),
            (json!({"dataset": "Cargo.toml"}), "no stored hash"),
            (json!({"corpus": "Cargo.toml"}), "no stored hash"),
            (json!({"serve": "true"}), "never run"),
            (json!({"trace": "random"}), "cannot be read here"),
            (json!({"on-alert": "true"}), "never stores"),
            (json!({"base_url": "other.invalid"}), "never stores"),
        ] {
            let message = supplied(Owner::Stranger, &stored, "").unwrap_err().to_string();
            assert!(message.contains(why), "{stored}: {message}");
        }
        assert_eq!(supplied(Owner::Stranger, &json!({"corpus": "random"}), "").unwrap(), ["corpus"]);
    }
}
