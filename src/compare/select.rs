//! Finds and verifies the archives that the gate judges.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::gate::{Check, Evidence, Rules, Verdict};
use super::{Run, likeness, load};
use crate::analysis::apply_events;
use crate::archive::{self, ARCHIVE_ENDS, Container, StoredRun};
use crate::base::error::{Error, Result};
use crate::model::record::{Event, RunInfo};
use crate::verify::{self, Status};

/// An archive of which only the plan and the events were read, so that a long history costs little.
struct Head {
    path: PathBuf,
    /// Absent if it is damaged.
    stored: Option<StoredRun>,
}

pub(crate) fn evidence(
    candidates: &[PathBuf],
    baselines: &[PathBuf],
    last: Option<usize>,
    rules: &Rules,
) -> Result<Evidence> {
    let mut evidence = Evidence::default();
    let candidates = heads(candidates, &mut evidence.left_out)?;
    let (present, absent) = split_absent(baselines)?;
    evidence.absent =
        absent.iter().map(|path| no_baseline(&format!("{} holds no archive", path.display()))).collect();
    let (own, others): (Vec<Head>, Vec<Head>) = heads(&present, &mut evidence.left_out)?
        .into_iter()
        .partition(|head| candidates.iter().any(|candidate| candidate.is_same_run(head)));
    evidence.left_out.extend(own.iter().map(|head| head.with_reason("it is the candidate")));
    if others.is_empty() && !own.is_empty() {
        evidence.absent.push(no_baseline("a candidate is not its own baseline"));
    }

    for mut head in candidates {
        if let (Some(stored), Some(slos)) = (&mut head.stored, &rules.slos) {
            stored.run.plan.slos.clone_from(slos);
        }
        evidence.candidates.extend(head.verified(&mut evidence.unsound)?);
    }
    choose_baselines(&others, last.unwrap_or(usize::MAX), rules, &mut evidence)?;
    evidence.candidates.reverse();
    evidence.baselines.reverse();
    Ok(evidence)
}

fn no_baseline(why: &str) -> Check {
    let message = format!("There is no baseline yet: {why}. Keep this run as the first.");
    Check::new("baseline", Verdict::Undecided, message)
}

/// A job's first night has an empty folder or none, which is no mistake. An archive that is not there is one.
fn split_absent(paths: &[PathBuf]) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let (mut present, mut absent) = (Vec::new(), Vec::new());
    for path in paths {
        let name = path.to_string_lossy();
        let names_a_file = ARCHIVE_ENDS.iter().chain(&[".sha256", ".json"]).any(|end| name.ends_with(end));
        let is_absent = match archive::is_collection(path) {
            true => archive::listing(path, &ARCHIVE_ENDS)?.is_empty(),
            false => !names_a_file && path.try_exists().is_ok_and(|exists| !exists),
        };
        if is_absent { &mut absent } else { &mut present }.push(path.clone());
    }
    Ok((present, absent))
}

/// The latest that are finished and like the candidate. One bad night, or a change of plan, would
/// otherwise stop the gate for as long as it stays in the folder. If none is, the latest shows why.
fn choose_baselines(heads: &[Head], last: usize, rules: &Rules, evidence: &mut Evidence) -> Result<()> {
    let (mut chosen, mut passed_over) = (0, Vec::new());
    for head in heads {
        if chosen == last {
            break;
        }
        let unfit = head.info().and_then(|info| {
            let mut candidates = evidence.candidates.iter();
            candidates.find_map(|run| likeness::unfit(&info, &run.info, rules.allow_different))
        });
        if let Some(why) = unfit {
            passed_over.push((head, why));
            continue;
        }
        let mut unsound = Vec::new();
        match head.verified(&mut unsound)? {
            Some(run) if run.partial.is_some() => passed_over.push((head, "it is partial".to_owned())),
            run => {
                chosen += 1;
                evidence.baselines.extend(run);
                evidence.unsound.extend(unsound);
            }
        }
    }
    if chosen == 0 && !passed_over.is_empty() {
        evidence.baselines.extend(passed_over.remove(0).0.verified(&mut evidence.unsound)?);
    }
    evidence.left_out.extend(passed_over.iter().map(|(head, why)| head.with_reason(why)));
    Ok(())
}

/// The latest first, without copies, and without partial archives that another one finishes.
fn heads(paths: &[PathBuf], left_out: &mut Vec<String>) -> Result<Vec<Head>> {
    let mut all = archive::find(paths)?.into_iter().map(Head::open).collect::<Result<Vec<_>>>()?;
    all.sort_by_cached_key(|head| {
        Reverse((head.started(), head.stored.as_ref().map(|one| one.events.len())))
    });
    let mut kept: Vec<Head> = Vec::new();
    for head in all {
        match kept.iter().find(|other| other.is_same_run(&head)) {
            Some(other) => {
                left_out.push(head.with_reason(&format!("all of it is in {}", other.path.display())))
            }
            None => kept.push(head),
        }
    }
    Ok(kept)
}

impl Head {
    fn open(path: PathBuf) -> Result<Self> {
        if load::is_json(&path) {
            return Err(Error::Input(format!(
                "{} is JSON, and the gate takes only archives, which it can verify: name the run's .tar.gz, \
                 or use `compare` for a result of `vllm bench serve`",
                path.display()
            )));
        }
        match StoredRun::unchecked(Container::open(&path)?) {
            Err(Error::Damaged(_)) => Ok(Self { path, stored: None }),
            stored => Ok(Self { path, stored: Some(stored?) }),
        }
    }

    fn info(&self) -> Option<RunInfo> {
        self.stored.as_ref().map(|stored| apply_events(&stored.run, &stored.events))
    }

    fn is_same_run(&self, other: &Self) -> bool {
        match (&self.stored, &other.stored) {
            (Some(a), Some(b)) => a.run == b.run,
            _ => self.path == other.path,
        }
    }

    /// To the second, and then finer. A damaged archive with no time in its name counts as the latest.
    fn started(&self) -> (Timestamp, Option<Timestamp>) {
        let Some(stored) = &self.stored else {
            return (time_in_name(&self.path).unwrap_or(Timestamp::MAX), None);
        };
        let anchor = stored.events.iter().find_map(|event| match event {
            Event::Anchor { utc } => utc.parse().ok(),
            _ => None,
        });
        (stored.run.started.parse().unwrap_or(Timestamp::MAX), anchor)
    }

    fn with_reason(&self, why: &str) -> String {
        format!("{} ({why})", self.path.display())
    }

    /// Absent if it is damaged.
    fn verified(&self, unsound: &mut Vec<Check>) -> Result<Option<Run>> {
        let verification = verify::verify(&self.path, None)?;
        let with = |status: Status| verification.checks.iter().find(|check| check.status == status);
        let path = &verification.path;
        let mut report = |verdict, message: String| {
            unsound.push(Check { subject: Some(path.clone()), ..Check::new("intact", verdict, message) });
        };
        let (None, Some(stored)) = (with(Status::Failed), &self.stored) else {
            let why = with(Status::Failed).map_or("it cannot be read", |check| &check.message);
            let what = if why.contains(path) { why.to_owned() } else { format!("{path} is damaged: {why}") };
            report(Verdict::Fail, format!("{what}. Replace it or remove it."));
            return Ok(None);
        };
        if let Some(check) = with(Status::Undecided) {
            report(Verdict::Undecided, format!("{path} cannot be verified: {}.", check.message));
        }
        load::run_of(stored).map(Some)
    }
}

fn time_in_name(path: &Path) -> Option<Timestamp> {
    path.file_name()?.to_str()?.get(..16)?.parse().ok()
}
