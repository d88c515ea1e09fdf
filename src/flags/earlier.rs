//! A stored run as a source of flags: to be repeated with `--profile`, or finished with `--resume`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{RunOptions, settings};
use crate::analysis;
use crate::archive::{self, Form, StoredRun};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::urls::REDACTED;
use crate::client::Target;
use crate::model::record::RunInfo;
use crate::model::settings::{Settings, plain};

/// What belongs to one server, and does not hold for another that is named instead.
const OF_THE_SERVER: [&str; 4] = ["metrics-url", "server-log", "insecure", "ca-cert"];

#[derive(Clone, Debug)]
pub(crate) struct StoredFlags {
    pub run: RunInfo,
    /// Where its relative paths start, if that is known.
    pub working_folder: Option<PathBuf>,
    /// Whether it is an unfinished folder that was made where it lies. Anything else may be a stranger's.
    is_own: bool,
}

impl StoredFlags {
    pub fn is_at(path: &Path) -> bool {
        let name = path.to_string_lossy();
        path.is_dir() || archive::ARCHIVE_ENDS.iter().any(|end| name.ends_with(end))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let StoredRun { run, events, container, .. } = StoredRun::open(path)?;
        if run.settings.is_empty() {
            return Err(Error::Input(format!(
                "{} does not hold the flags that it was run with: type them instead",
                path.display()
            )));
        }
        let working_folder = archive::working_folder(path).filter(|_| container.form == Form::Unfinished);
        Ok(Self {
            run: analysis::apply_events(&run, &events),
            is_own: working_folder.is_some(),
            working_folder: working_folder
                .filter(|folder| std::env::current_dir().ok().as_ref() != Some(folder)),
        })
    }

    pub fn for_a_repeat(self, given: &RunOptions) -> Result<Self> {
        let mode = self.run.plan.goal.kind();
        if mode != given.mode {
            return Err(Error::Input(format!(
                "the stored run was made by `bench-serving {}`: repeat it with that",
                mode.command()
            )));
        }
        Ok(self)
    }

    /// Its flags, less those that are no longer true or are not its to give.
    pub fn settings(&self, given: &RunOptions) -> Result<Settings> {
        let (mut settings, resuming) = (self.run.settings.clone(), given.resume.is_some());
        // An edited archive could name `on-alert`, or spell a key in a way that the checks below miss.
        if let Some(key) = settings.keys().find(|key| !settings::is_ever_stored(key)) {
            return Err(Error::Input(format!(
                "the stored run has the setting `{key}`, which this version never stores: upgrade, or type its flags"
            )));
        }
        // The process may have ended, and its id gone to another.
        let mut dropped = vec!["server-pid"];
        if !resuming {
            dropped.push("meta");
        }
        if !given.base_url.is_empty() || given.simulate.is_some() {
            dropped.push("base-url");
            match (resuming, !self.is_own) {
                (false, _) => dropped.extend(OF_THE_SERVER),
                (true, true) => dropped.extend(["insecure", "ca-cert"]),
                (true, false) => {}
            }
        }
        dropped.extend((!given.metrics_url.is_empty() || given.no_telemetry).then_some("metrics-url"));
        dropped.extend(given.extra_body.is_some().then_some("extra-body"));
        dropped.extend((!self.is_own).then_some("server-log"));
        dropped.extend((given.dataset.is_some() || !given.input_tokens.is_empty()).then_some("dataset"));
        dropped.extend((given.dataset.is_some() || given.corpus.is_some()).then_some("corpus"));
        dropped.extend(given.trace.is_some().then_some("trace"));
        settings.retain(|key, _| !dropped.contains(&key.as_str()));

        for key in ["base-url", "metrics-url", "extra-body"] {
            let values = settings
                .get(key)
                .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
            values.iter().try_for_each(|value| self.check_usable(key, value))?;
        }
        for key in ["dataset", "corpus", "trace"].into_iter().filter(|_| !self.is_own) {
            settings
                .get(key)
                .filter(|name| key != "corpus" || *name != "random")
                .map_or(Ok(()), |name| self.check_file(key, &plain(name)))?;
        }
        Ok(settings)
    }

    /// Before a word of it is sent, since an archive may name any file of this machine.
    fn check_file(&self, key: &str, name: &str) -> Result<()> {
        let why = match digest::of_file(Path::new(name)) {
            None => "cannot be read here",
            hash if hash == self.run.dataset.sha256 => return Ok(()),
            Some(_) => "is not the file that the stored run had",
        };
        Err(Error::Input(format!("{name} {why}. Name the file to use with --{key}")))
    }

    fn check_usable(&self, key: &str, value: &Value) -> Result<()> {
        let value = plain(value);
        let is_elsewhere =
            || key != "extra-body" && !Target::parse(&value).is_ok_and(|(target, _)| target.is_loopback());
        let why = if value.contains(REDACTED) {
            "held a secret, which was not stored. Give it again"
        } else if !self.is_own && is_elsewhere() {
            "is another machine. An archive does not choose where load and keys go, so name it yourself"
        } else {
            return Ok(());
        };
        Err(Error::Input(format!("the stored run's --{key} {value} {why}, with --{key}")))
    }
}
