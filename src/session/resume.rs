//! Goes on with a stored run, provided that it stays one run.

use std::collections::BTreeSet;
use std::path::Path;

use super::out_folder;
use crate::analysis::next_point::{self, Next};
use crate::analysis::setup::{self, Difference};
use crate::analysis::{PointSummary, Summary};
use crate::archive::{self, Form, RunFolder, StoredRun};
use crate::base::error::{Error, Result};
use crate::model::record::{Event, Resumed, RunInfo};
use crate::session::RunSpec;

/// How the server is reached and watched, where files lie now, and how long this sitting may take.
const MAY_CHANGE: [&str; 16] = [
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
    "trace",
    "smoke",
    "no-smoke",
    "max-outage",
    "threads",
];
const SHORTEST_SITTING_S: f64 = 0.1;
const START_ANEW: &str = "Measure the rest in a new run with the same --label; `report` joins the two";

/// One start of the process, and where it takes over.
pub(super) struct Attempt {
    /// From 1. It keeps the records and the cache markers of each start apart.
    pub attempt: u32,
    pub finished: Vec<PointSummary>,
    pub resumed: Option<Resumed>,
}

impl Attempt {
    pub const FIRST: Self = Self { attempt: 1, finished: Vec::new(), resumed: None };
}

pub(super) struct Resumption {
    pub stored: StoredRun,
    pub so_far: Summary,
    folder: Option<RunFolder>,
}

impl Resumption {
    /// Also gives the job the stored run's nonce, and so its prompts.
    pub fn open(path: &Path, job: &mut RunSpec) -> Result<Self> {
        let stored = archive::furthest(path, job.out.as_deref())?;
        let path = &stored.container.path;
        let takes_over = stored.container.form == Form::Unfinished && !job.dry_run;
        let folder = takes_over.then(|| RunFolder::reopen(path, &stored.run)).transpose()?;
        if stored.run.plan.shard.is_some() || !stored.run.shards.is_empty() {
            return Err(Error::Input(format!("a run from several machines cannot be resumed. {START_ANEW}")));
        }
        check_flags(&stored.run, job)?;
        job.plan.nonce.clone_from(&stored.run.plan.nonce);

        let so_far = stored.summary()?;
        if let Some(soak) = &so_far.soak {
            // One that was killed while it drained still needs a moment, to come to an end.
            job.plan.max_seconds = Some((soak.planned_s - soak.elapsed_s).max(SHORTEST_SITTING_S));
        }
        Ok(Self { stored, so_far, folder })
    }

    pub fn finished(&self) -> impl Iterator<Item = &PointSummary> {
        self.so_far.points.iter().filter(|point| point.stop_reason.is_complete())
    }

    /// Names the point that comes next. One that did not finish is measured again from its start, unless it is a soak.
    pub fn next_id(&self) -> Option<String> {
        let plan = &self.stored.run.plan;
        Some(match next_point::next(plan, &self.so_far.points)? {
            Next::Planned(point) => point.id.clone(),
            Next::Probe { load, .. } => format!("the probe with {load}"),
        })
    }

    /// What has to be typed again, and is not needed to go on.
    pub fn reminders(&self, given: &RunSpec) -> impl Iterator<Item = &'static str> {
        let run = &self.stored.run;
        let lacks_pid = run.settings.contains_key("server-pid") && given.telemetry.server_pids.is_empty();
        let lacks_alert = run.plan.goal.soak().is_some_and(|soak| soak.alerts) && given.on_alert.is_none();
        let pid = "The server's memory is not sampled, since its process may have changed: give --server-pid again.";
        let alert = "No command is run on an alert, since it was not stored: give --on-alert again.";
        let lacks_log = run.settings.contains_key("server-log") && given.telemetry.server_logs.is_empty();
        let log =
            "The server's log is not followed, since an archive chooses no files: give --server-log again.";
        [lacks_pid.then_some(pid), lacks_log.then_some(log), lacks_alert.then_some(alert)]
            .into_iter()
            .flatten()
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
    pub fn sitting(&self, now: &RunInfo) -> Result<Attempt> {
        check_setup(&self.so_far.run, now)?;
        let earlier_starts =
            self.stored.events.iter().filter(|event| matches!(event, Event::Anchor { .. })).count();
        let resumed = self.next_id().map(|from_point| Resumed {
            at: now.started.clone(),
            tool: now.tool.clone(),
            host: now.host.name.clone(),
            base_url: now.plan.base_url.clone(),
            from_point,
        });
        Ok(Attempt {
            attempt: earlier_starts as u32 + 1,
            finished: self.finished().cloned().collect(),
            resumed,
        })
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

fn check_flags(stored: &RunInfo, job: &RunSpec) -> Result<()> {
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
    let mut listed: Vec<String> = setup::differences(stored, now).iter().map(Difference::to_string).collect();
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
