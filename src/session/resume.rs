//! Goes on with a stored run, provided that it stays one run.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use super::out_folder;
use crate::analysis::setup::{self, Difference};
use crate::archive::{Form, RunFolder, Stored};
use crate::error::{Error, Result};
use crate::plan::{Job, Point};
use crate::record::{Event, Resumed, RunInfo};

/// How the server is reached and watched, where files lie now, and how long this sitting may take.
const MAY_CHANGE: [&str; 12] = [
    "base-url",
    "ca-cert",
    "insecure",
    "wait-ready",
    "metrics-url",
    "server-log",
    "server-pid",
    "dataset",
    "corpus",
    "tokenizer",
    "total-seconds",
    "threads",
];
const START_ANEW: &str = "Measure the rest in a new run with the same --label; `report` joins the two";

/// One start of the process, and what it is to measure.
pub(super) struct Sitting {
    /// From 1. It keeps the records and the cache markers of each start apart.
    pub attempt: u32,
    pub points: Vec<Point>,
    pub resumed: Option<Resumed>,
}

impl Sitting {
    pub fn first(run: &RunInfo) -> Self {
        Self { attempt: 1, points: run.plan.points.clone(), resumed: None }
    }
}

pub(super) struct Resumption {
    pub stored: Stored,
    /// The points that did not finish. Each is measured again from its start.
    pub left: Vec<Point>,
    folder: Option<RunFolder>,
}

impl Resumption {
    /// Also gives the job the stored run's nonce, and so its prompts.
    pub fn open(path: &Path, job: &mut Job) -> Result<Self> {
        let stored = Stored::open(path)?;
        let takes_over = stored.container.form == Form::Unfinished && !job.options.dry_run;
        let folder = takes_over.then(|| RunFolder::reopen(path, &stored.run)).transpose()?;
        check_flags(&stored.run, job)?;
        job.plan.nonce.clone_from(&stored.run.plan.nonce);

        let points = stored.summary()?.points.into_iter();
        let finished: HashSet<String> =
            points.filter(|point| point.stop_reason.is_complete()).map(|point| point.id).collect();
        let left =
            stored.run.plan.points.iter().filter(|point| !finished.contains(&point.id)).cloned().collect();
        Ok(Self { stored, left, folder })
    }

    pub fn is_sealed(&self) -> bool {
        self.stored.container.form != Form::Unfinished
    }

    /// Where the new archive goes: beside the stored run, unless the user says otherwise.
    pub fn out<'a>(&'a self, given: Option<&'a Path>) -> &'a Path {
        let beside = self.folder.as_ref().map(RunFolder::parent).or(self.stored.container.path.parent());
        out_folder(given.or(beside))
    }

    /// `now` is the run as it would be if it started anew.
    pub fn sitting(&self, now: &RunInfo) -> Result<Sitting> {
        check_setup(&crate::analysis::with_later_facts(&self.stored.run, &self.stored.events), now)?;
        let earlier_starts =
            self.stored.events.iter().filter(|event| matches!(event, Event::Anchor { .. })).count();
        let resumed = self.left.first().map(|point| Resumed {
            at: now.started.clone(),
            tool: now.tool.clone(),
            host: now.host.name.clone(),
            base_url: now.plan.base_url.clone(),
            from_point: point.id.clone(),
        });
        Ok(Sitting { attempt: earlier_starts as u32 + 1, points: self.left.clone(), resumed })
    }

    /// The run's own folder, or a copy if it is sealed or is to move.
    pub fn into_folder(self, out: &Path) -> Result<RunFolder> {
        let real = |path: &Path| Path::new(".").join(path).canonicalize().ok();
        let folder = match self.folder {
            Some(folder) if real(folder.parent()) == real(out) => folder,
            _ => RunFolder::copy_of(&self.stored, out)?,
        };
        folder.mend().map(|()| folder)
    }
}

fn check_flags(stored: &RunInfo, job: &Job) -> Result<()> {
    let keys: BTreeSet<&String> = stored.settings.keys().chain(job.settings.keys()).collect();
    let is_changed = |key: &&String| {
        !MAY_CHANGE.contains(&key.as_str()) && stored.settings.get(*key) != job.settings.get(*key)
    };
    let changed: Vec<String> = keys.into_iter().filter(is_changed).map(|key| format!("--{key}")).collect();
    if !changed.is_empty() || job.plan.points != stored.plan.points {
        let what = if changed.is_empty() { "its points".to_owned() } else { changed.join(", ") };
        return Err(Error::Input(format!(
            "--resume finishes the stored plan, and cannot change {what}. Leave that out, or start a new run with --profile and the same path"
        )));
    }
    // Without a key the server itself says what is missing. Without another header it may only route elsewhere.
    let is_missing = |name: &&String| *name != "authorization" && !job.plan.header_names.contains(name);
    match stored.plan.header_names.iter().find(is_missing) {
        Some(name) => Err(Error::Input(format!(
            "the run sent the header {name}, whose value is not stored. Give it again with --header"
        ))),
        None => Ok(()),
    }
}

fn check_setup(stored: &RunInfo, now: &RunInfo) -> Result<()> {
    if stored.dataset.prompts_sha256 != now.dataset.prompts_sha256 {
        let (now, then) = (&now.dataset.name, &stored.dataset.name);
        return Err(Error::Input(format!(
            "{now} does not give the prompts that the run began with. Name the original {then} with --dataset"
        )));
    }
    let same_prompts = stored.dataset.prompts_sha256.is_some();
    let differences = setup::differences(stored, now);
    let mut listed: Vec<String> = differences
        .iter()
        .filter(|difference| !(same_prompts && difference.what == "dataset"))
        .map(Difference::to_string)
        .collect();
    let counting = |run: &RunInfo| {
        run.tokenizer.clone().map(|tokenizer| (tokenizer.source, tokenizer.sha256, tokenizer.added_tokens))
    };
    listed
        .extend((counting(stored) != counting(now)).then(|| "the tokenizer or the chat template".to_owned()));
    if listed.is_empty() {
        return Ok(());
    }
    Err(Error::Input(format!(
        "cannot resume, because the run began with another set-up: {}. {START_ANEW}",
        listed.join(", ")
    )))
}
