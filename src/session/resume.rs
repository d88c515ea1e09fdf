//! Resumes a stored run, provided that its flags and its set-up are still the same.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::resumed_setup::{START_ANEW, check_setup};
use super::{RunSpec, out_folder, sanitize};
use crate::analysis::next_point::{self, Next};
use crate::analysis::{PointSummary, Summary};
use crate::archive::{self, ContainerKind, RunFolder, StoredRun};
use crate::base::error::{Error, Result};
use crate::base::urls::equal_but_for_secrets;
use crate::engine;
use crate::model::flag_policy;
use crate::model::plan::AccuracyPlan;
use crate::model::record::{Event, ROW_LIMIT_FIELD, Resumed, RunInfo, Tool};
use crate::model::settings::Settings;

/// A soak that was killed while it drained has no time left, but still needs an attempt that ends it.
const MIN_SOAK_ATTEMPT_S: f64 = 0.1;

/// One start of the process, and where it takes over.
pub(super) struct Attempt {
    /// From 1. It keeps the records and the cache markers of each attempt apart.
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
    /// The unfinished folder that this process has taken over. Absent for a sealed run, and in a dry run.
    folder: Option<RunFolder>,
}

impl Resumption {
    /// Also gives `spec` the stored run's nonce, and so its prompts, and the time that a soak has left.
    pub fn open(path: &Path, spec: &mut RunSpec) -> Result<Self> {
        let stored = archive::furthest(path, spec.out.as_deref())?;
        let path = &stored.container.path;
        let takes_over = stored.container.form == ContainerKind::Unfinished && !spec.dry_run;
        let folder = if takes_over { Some(RunFolder::reopen(path, &stored.run)?) } else { None };
        if stored.run.plan.shard.is_some() || !stored.run.shards.is_empty() {
            return Err(Error::Input(format!("a run from several machines cannot be resumed. {START_ANEW}")));
        }
        check_flags(&stored.run, spec)?;
        check_headers(&stored.run, spec)?;
        spec.plan.nonce.clone_from(&stored.run.plan.nonce);
        keep_stored_defaults(&stored.run, spec);

        let so_far = stored.summary()?;
        if let Some(soak) = &so_far.soak {
            spec.plan.max_seconds = Some((soak.planned_s - soak.elapsed_s).max(MIN_SOAK_ATTEMPT_S));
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
            Next::Probe { load, .. } => format!("the probe at {load}"),
        })
    }

    /// A note for each flag that the run had, that was not carried over, and that it can go on without.
    pub fn reminders(&self, spec: &RunSpec) -> impl Iterator<Item = &'static str> {
        let run = &self.stored.run;
        let mut reminders = Vec::new();
        if run.settings.contains_key("server-pid") && spec.telemetry.server_pids.is_empty() {
            reminders.push(
                "The server's memory is not sampled, nor are its GPUs told from others', since its process may have \
                 changed: give --server-pid again.",
            );
        }
        if run.settings.contains_key("server-log") && spec.telemetry.server_logs.is_empty() {
            reminders.push(
                "The server's log is not followed, since an archive chooses no files: give --server-log again.",
            );
        }
        if run.plan.goal.soak().is_some_and(|soak| soak.alerts) && spec.on_alert.is_none() {
            reminders.push("No command is run on an alert, since it was not stored: give --on-alert again.");
        }
        if spec.notes.is_some() && spec.notes != run.notes {
            reminders.push("The archive keeps the notes that the run began with: give --notes to `report`.");
        }
        if run.plan.goal.accuracy().is_some_and(|began| began.grader != AccuracyPlan::CURRENT_GRADER) {
            reminders
                .push("This version grades by other rules than the one that graded the finished points.");
        }
        reminders.into_iter()
    }

    pub fn is_sealed(&self) -> bool {
        self.stored.container.form != ContainerKind::Unfinished
    }

    /// Where the new archive goes: beside the stored run, unless the user says otherwise.
    pub fn out<'a>(&'a self, given: Option<&'a Path>) -> &'a Path {
        let beside = self.folder.as_ref().map(RunFolder::parent).or(self.stored.container.path.parent());
        out_folder(given.or(beside))
    }

    /// The attempt that this process makes. `now` is the run as it would be if it started anew.
    pub fn next_attempt(&self, now: &RunInfo, spec: &RunSpec) -> Result<Attempt> {
        // An earlier version may have kept a key that `now` has redacted.
        let mut stored = self.so_far.run.clone();
        sanitize::redact_run(&mut stored, &spec.access_options.secrets);
        check_setup(&stored, now, !spec.telemetry.server_pids.is_empty())?;
        let earlier_attempts =
            self.stored.events.iter().filter(|event| matches!(event, Event::Anchor { .. })).count();
        let resumed = self.next_id().map(|from_point| Resumed {
            at: now.started.clone(),
            tool: now.tool.clone(),
            host: now.host.name.clone(),
            base_url: now.plan.base_url.clone(),
            from_point,
        });
        Ok(Attempt {
            attempt: earlier_attempts as u32 + 1,
            finished: self.finished().cloned().collect(),
            resumed,
        })
    }

    /// The run's own folder, or a copy if it is sealed or is to move.
    pub fn into_folder(self, out: &Path) -> Result<RunFolder> {
        let canonical = |path: &Path| Path::new(".").join(path).canonicalize().ok();
        let folder = match self.folder {
            Some(folder) if canonical(folder.parent()) == canonical(out) => folder,
            _ => RunFolder::copy_of(&self.stored, out)?,
        };
        folder.repair_journals()?;
        Ok(folder)
    }
}

/// The run goes on as it began, even where this build would choose otherwise.
fn keep_stored_defaults(stored: &RunInfo, spec: &mut RunSpec) {
    spec.prompts.prompt_alone = stored.dataset.sent_fields.is_none();
    let server = &mut spec.server;
    if server.may_change_endpoint {
        spec.plan.protocol = stored.plan.protocol;
        server.may_change_endpoint = false;
    }
    let Some(stored_engine) = engine::named(&stored.server.engine) else { return };
    // Another build may have taken the same server for another engine.
    if stored.tool != Tool::this() {
        server.engine.get_or_insert_with(|| stored.server.engine.clone());
    }
    if let Some(field) = stored_engine.asks_for_token_ids {
        server.request.no_token_ids = !stored.plan.request.fields.contains_key(field);
    }
}

/// Those that a resume may not change, as they are typed.
pub(crate) fn changed_flags(stored: &Settings, given: &Settings) -> Vec<String> {
    let names: BTreeSet<&String> = stored.keys().chain(given.keys()).collect();
    let mut changed = Vec::new();
    for name in names {
        let may_change = flag_policy::find(name).is_some_and(|policy| policy.may_change_on_resume);
        if !may_change && !is_same_setting(stored.get(name), given.get(name)) {
            changed.push(format!("--{name}"));
        }
    }
    changed
}

fn check_flags(stored: &RunInfo, spec: &RunSpec) -> Result<()> {
    let changed = changed_flags(&stored.settings, &spec.settings);
    // The dataset has not been read yet.
    let mut plan = spec.plan.clone();
    if stored.dataset.sent(ROW_LIMIT_FIELD) {
        plan.leave_limits_to_rows();
    }
    if stored.plan.points.iter().any(|point| point.workload.own_documents) {
        plan.leave_documents_to_rows();
    }
    if let Some(scale) = stored.plan.workload_options.sessions.scale {
        plan.scale_prompts(scale);
    }
    if plan.is_open_loop() && !stored.plan.is_open_loop() {
        plan.close_loop();
    }
    if !changed.is_empty() || plan.points != stored.plan.points {
        let what = if changed.is_empty() { "its points".to_owned() } else { changed.join(", ") };
        return Err(Error::Input(format!(
            "--resume finishes the stored plan, and cannot change {what}. Leave that out, or start a new run with --profile and the same path"
        )));
    }
    Ok(())
}

fn is_same_setting(stored: Option<&Value>, given: Option<&Value>) -> bool {
    let (Some(stored), Some(given)) = (stored, given) else { return stored == given };
    stored == given || equal_but_for_secrets(&stored.to_string(), &given.to_string())
}

/// A server refuses a request that lacks its key, but may silently route one elsewhere that lacks another header.
fn check_headers(stored: &RunInfo, spec: &RunSpec) -> Result<()> {
    for name in &stored.plan.header_names {
        let carries_key =
            stored.plan.protocol.authorization("").iter().any(|(header, _)| header == name.as_str());
        if !carries_key && !spec.plan.header_names.contains(name) {
            return Err(Error::Input(format!(
                "the run sent the header {name}, whose value is not stored. Give it again with --header"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Protocol;
    use crate::testing::{planned, spec};

    fn stored_on(engine: &str, flags: &str) -> RunInfo {
        let mut stored = planned(flags);
        stored.server.engine = engine.to_owned();
        stored
    }

    fn resumed(stored: &RunInfo, flags: &str) -> RunSpec {
        let mut spec = spec(flags);
        keep_stored_defaults(stored, &mut spec);
        spec
    }

    #[test]
    fn the_endpoint_stays_what_it_was() {
        for protocol in Protocol::all() {
            let mut stored = stored_on("ollama", "--input-tokens 64");
            stored.plan.protocol = protocol;
            let spec = resumed(&stored, "--input-tokens 64");
            assert_eq!(spec.plan.protocol, protocol);
            assert!(!spec.server.may_change_endpoint);
        }
    }

    #[test]
    fn token_ids_are_asked_for_only_if_they_were() {
        let mut stored = stored_on("vllm", "");
        assert!(resumed(&stored, "").server.request.no_token_ids);
        stored.plan.request.fields.insert("return_token_ids".into(), true.into());
        assert!(!resumed(&stored, "").server.request.no_token_ids);
    }

    #[test]
    fn the_engine_stays_what_another_build_took_it_for() {
        for engine in ["generic", "openai"] {
            let mut stored = stored_on(engine, "");
            assert_eq!(resumed(&stored, "").server.engine.as_deref(), Some(engine));
            stored.tool = Tool::this();
            assert_eq!(resumed(&stored, "").server.engine, None);
        }
    }

    #[test]
    fn a_key_that_an_earlier_version_stored_is_no_change_of_flags() {
        let mut stored = planned("");
        stored
            .settings
            .insert("extra-body".into(), serde_json::json!({"api_keys": ["hunter22"], "top_k": 1}));
        check_flags(&stored, &spec(r#"--extra-body {"api_keys":["hunter22"],"top_k":1}"#)).unwrap();
        check_flags(&stored, &spec(r#"--extra-body {"api_keys":["hunter22"],"top_k":2}"#)).unwrap_err();
    }
}
