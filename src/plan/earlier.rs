//! A stored run as a source of flags: to be repeated with `--profile`, or finished with `--resume`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::RunOptions;
use super::settings::{Settings, plain};
use crate::analysis;
use crate::archive::{self, Form, Stored};
use crate::client::{REDACTED, Target};
use crate::error::{Error, Result};
use crate::record::RunInfo;

/// What belongs to one server, and does not hold for another that is named instead.
const OF_THE_SERVER: [&str; 4] = ["metrics-url", "server-log", "insecure", "ca-cert"];

#[derive(Clone, Debug)]
pub(crate) struct Earlier {
    pub run: RunInfo,
    /// Where its relative paths start, if that is known.
    pub working_folder: Option<PathBuf>,
    /// Whether the new run takes its prompts from the file that this one names.
    pub names_the_prompts: bool,
    /// An archive may be a stranger's. A folder is this machine's own.
    sealed: bool,
}

impl Earlier {
    pub fn is_at(path: &Path) -> bool {
        let name = path.to_string_lossy();
        path.is_dir() || [".gz", ".tgz", ".tar"].iter().any(|end| name.ends_with(end))
    }

    pub fn open(path: &Path, given: &RunOptions) -> Result<Self> {
        let Stored { run, events, container, .. } = Stored::open(path)?;
        if run.settings.is_empty() {
            return Err(Error::Input(format!(
                "{} does not hold the flags that it was run with: type them instead",
                path.display()
            )));
        }
        let here = std::env::current_dir().ok();
        Ok(Self {
            run: analysis::with_later_facts(&run, &events),
            working_folder: archive::working_folder(path).filter(|folder| Some(folder) != here.as_ref()),
            names_the_prompts: given.dataset.is_none()
                && given.corpus.is_none()
                && given.input_tokens.is_empty(),
            sealed: container.form != Form::Unfinished,
        })
    }

    /// Its flags, less those that are no longer true or are not its to give.
    pub fn settings(&self, given: &RunOptions) -> Result<Settings> {
        let (mut settings, resuming) = (self.run.settings.clone(), given.resume.is_some());
        // The process may have ended, and its id gone to another.
        let mut dropped = vec!["server-pid", "api-key", "header", "out", "format", "dry-run"];
        if !resuming {
            dropped.push("meta");
        }
        if given.base_url.is_some() || given.simulate.is_some() {
            dropped.push("base-url");
            match (resuming, self.sealed) {
                (false, _) => dropped.extend(OF_THE_SERVER),
                (true, true) => dropped.extend(["insecure", "ca-cert"]),
                (true, false) => {}
            }
        }
        dropped.extend((!given.metrics_url.is_empty() || given.no_telemetry).then_some("metrics-url"));
        dropped.extend(given.extra_body.is_some().then_some("extra-body"));
        settings.retain(|key, _| !dropped.contains(&key.as_str()));

        for key in ["base-url", "metrics-url", "extra-body"] {
            let values = settings
                .get(key)
                .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
            values.iter().try_for_each(|value| self.check_usable(key, value))?;
        }
        Ok(settings)
    }

    fn check_usable(&self, key: &str, value: &Value) -> Result<()> {
        let value = plain(value);
        let is_elsewhere =
            || key != "extra-body" && !Target::parse(&value).is_ok_and(|(target, _)| target.is_loopback());
        let why = if value.contains(REDACTED) {
            "held a secret, which was not stored. Give it again"
        } else if self.sealed && is_elsewhere() {
            "is another machine. An archive does not choose where load and keys go, so name it yourself"
        } else {
            return Ok(());
        };
        Err(Error::Input(format!("the stored run's --{key} {value} {why}, with --{key}")))
    }
}
