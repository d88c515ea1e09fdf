//! Finds the archives that the gate judges, and has each one verified before it is read.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::gate::{GateCheck, GateInput, GateRules, GateVerdict};
use super::{ComparedRun, comparability, read};
use crate::analysis::apply_events;
use crate::archive::{self, ARCHIVE_SUFFIXES, Container, StoredRun};
use crate::base::error::{Error, Result};
use crate::model::metric::Metric;
use crate::model::record::Event;

/// An archive's name starts with its time, like `20261225T154241Z`.
const TIMESTAMP_BYTES: usize = 16;

/// The archives that the command line names.
pub(crate) struct GatePaths<'a> {
    pub candidates: &'a [PathBuf],
    pub baselines: &'a [PathBuf],
    /// `--last`.
    pub max_baselines: Option<usize>,
}

/// What verifying an archive showed, with the reason if it is not intact.
pub(crate) enum Integrity {
    Intact,
    Unverifiable(String),
    Damaged(String),
}

/// Verification lies in a higher layer, so the command passes it in.
pub(crate) type VerifyArchive = fn(&Path) -> Result<Integrity>;

/// An archive of which only the plan and the events were read, so that a long history costs little.
struct ArchiveHead {
    path: PathBuf,
    /// Absent if it is damaged.
    stored: Option<StoredRun>,
}

/// An archive that was verified and read in full.
struct VerifiedArchive {
    /// Absent if it is damaged.
    run: Option<ComparedRun>,
    /// Absent if it is intact.
    problem: Option<GateCheck>,
}

pub(crate) fn gate_input(
    paths: &GatePaths<'_>,
    rules: &GateRules,
    verify: VerifyArchive,
) -> Result<GateInput> {
    let mut gate_input = GateInput::default();
    let candidates = latest_first(paths.candidates, &mut gate_input.left_out)?;
    let mut baselines = find_baselines(paths.baselines, &candidates, &mut gate_input)?;
    for mut head in candidates {
        if let Some(stored) = &mut head.stored
            && let Some(slos) = &rules.slos
        {
            stored.run.plan.slos.clone_from(slos);
        }
        let VerifiedArchive { run, problem } = head.verify_and_read(verify, rules)?;
        gate_input.candidates.extend(run);
        gate_input.integrity_problems.extend(problem);
    }
    // Goodput counts the requests that meet the SLOs, so both sides need the same.
    if rules.metrics().contains(&Metric::Goodput)
        && let Some(latest) = gate_input.candidates.first()
    {
        for stored in baselines.iter_mut().filter_map(|head| head.stored.as_mut()) {
            stored.run.plan.slos.clone_from(&latest.info.plan.slos);
        }
    }
    choose_baselines(&baselines, paths.max_baselines, rules, verify, &mut gate_input)?;
    gate_input.candidates.reverse();
    gate_input.baselines.reverse();
    Ok(gate_input)
}

/// The archives at `paths` that are not candidates themselves, the latest first.
fn find_baselines(
    paths: &[PathBuf],
    candidates: &[ArchiveHead],
    gate_input: &mut GateInput,
) -> Result<Vec<ArchiveHead>> {
    let mut present = Vec::new();
    for path in paths {
        if is_empty_history(path)? {
            gate_input.missing_baselines.push(no_baseline(&format!("{} holds no archive", path.display())));
        } else {
            present.push(path.clone());
        }
    }
    let (own, others): (Vec<ArchiveHead>, Vec<ArchiveHead>) =
        latest_first(&present, &mut gate_input.left_out)?
            .into_iter()
            .partition(|head| candidates.iter().any(|candidate| candidate.is_same_run(head)));
    gate_input.left_out.extend(own.iter().map(|head| head.with_reason("it is the candidate")));
    if others.is_empty() && !own.is_empty() {
        gate_input.missing_baselines.push(no_baseline("a candidate is not its own baseline"));
    }
    Ok(others)
}

fn no_baseline(why: &str) -> GateCheck {
    let message = format!("There is no baseline yet: {why}. Keep this run as the first.");
    GateCheck::new("baseline", GateVerdict::Undecided, message)
}

/// The first run of a CI job finds an empty folder or none, which is no mistake. A named file that is not
/// there is one, and is left to fail when it is opened.
fn is_empty_history(path: &Path) -> Result<bool> {
    if archive::is_collection(path) {
        return Ok(archive::listing(path, &ARCHIVE_SUFFIXES)?.is_empty());
    }
    let name = path.to_string_lossy();
    let names_a_file = ARCHIVE_SUFFIXES.iter().chain(&[".sha256", ".json"]).any(|end| name.ends_with(end));
    Ok(!names_a_file && path.try_exists().is_ok_and(|exists| !exists))
}

/// Takes the latest baselines that are finished and comparable with the candidate. One partial run, or a
/// change of plan, would otherwise stop the gate for as long as it stays in the folder.
fn choose_baselines(
    heads: &[ArchiveHead],
    max_baselines: Option<usize>,
    rules: &GateRules,
    verify: VerifyArchive,
    gate_input: &mut GateInput,
) -> Result<()> {
    let mut chosen = Vec::new();
    let mut skipped = Vec::new();
    for head in heads {
        if Some(chosen.len()) == max_baselines {
            break;
        }
        if let Some(why) = head.why_unusable(&gate_input.candidates, rules) {
            skipped.push((head, why));
            continue;
        }
        let archive = head.verify_and_read(verify, rules)?;
        if archive.run.as_ref().is_some_and(ComparedRun::is_partial) {
            skipped.push((head, "it is partial".to_owned()));
        } else {
            chosen.push(archive);
        }
    }
    // If none is usable the latest is judged anyway, so that the gate's checks say what is wrong with it.
    if chosen.is_empty() && !skipped.is_empty() {
        let (latest, _) = skipped.remove(0);
        chosen.push(latest.verify_and_read(verify, rules)?);
    }
    for VerifiedArchive { run, problem } in chosen {
        gate_input.baselines.extend(run);
        gate_input.integrity_problems.extend(problem);
    }
    gate_input.left_out.extend(skipped.iter().map(|(head, why)| head.with_reason(why)));
    Ok(())
}

/// The archives at `paths`, without copies, and without partial ones that another archive finishes.
fn latest_first(paths: &[PathBuf], left_out: &mut Vec<String>) -> Result<Vec<ArchiveHead>> {
    let mut heads = archive::find(paths)?.into_iter().map(ArchiveHead::open).collect::<Result<Vec<_>>>()?;
    // Of two archives of one run, the one with more events is the more complete.
    heads.sort_by_cached_key(|head| {
        Reverse((head.start_order(), head.stored.as_ref().map(|stored| stored.events.len())))
    });
    let mut kept: Vec<ArchiveHead> = Vec::new();
    for head in heads {
        match kept.iter().find(|other| other.is_same_run(&head)) {
            Some(other) => {
                left_out.push(head.with_reason(&format!("all of it is in {}", other.path.display())))
            }
            None => kept.push(head),
        }
    }
    Ok(kept)
}

impl ArchiveHead {
    fn open(path: PathBuf) -> Result<Self> {
        if read::is_json(&path) {
            return Err(Error::Input(format!(
                "{} is JSON, and the gate takes only archives, which it can verify: name the run's .tar.gz, \
                 or use `compare` for a result of `vllm bench serve`",
                path.display()
            )));
        }
        match StoredRun::unchecked(Container::open(&path)?) {
            Ok(stored) => Ok(Self { path, stored: Some(stored) }),
            Err(Error::Damaged(_)) => Ok(Self { path, stored: None }),
            Err(error) => Err(error),
        }
    }

    /// Why it cannot be a baseline for these candidates. A damaged archive is kept, so that it fails the gate.
    fn why_unusable(&self, candidates: &[ComparedRun], rules: &GateRules) -> Option<String> {
        let stored = self.stored.as_ref()?;
        let info = apply_events(&stored.run, &stored.events);
        candidates.iter().find_map(|run| comparability::why_unusable(&info, &run.info, rules.allow_different))
    }

    fn is_same_run(&self, other: &Self) -> bool {
        match (&self.stored, &other.stored) {
            (Some(own), Some(other)) => own.run == other.run,
            _ => self.path == other.path,
        }
    }

    /// Its start to the second, and then its first clock anchor, which is finer. A damaged archive with no
    /// time in its name counts as the latest.
    fn start_order(&self) -> (Timestamp, Option<Timestamp>) {
        let Some(stored) = &self.stored else {
            return (time_in_name(&self.path).unwrap_or(Timestamp::MAX), None);
        };
        let anchor = stored.events.iter().find_map(|event| {
            let Event::Anchor { utc } = event else { return None };
            utc.parse().ok()
        });
        (stored.run.started.parse().unwrap_or(Timestamp::MAX), anchor)
    }

    fn with_reason(&self, why: &str) -> String {
        format!("{} ({why})", self.path.display())
    }

    fn verify_and_read(&self, verify: VerifyArchive, rules: &GateRules) -> Result<VerifiedArchive> {
        let problem = match verify(&self.path)? {
            Integrity::Intact => None,
            Integrity::Unverifiable(why) => {
                let message = format!("{} cannot be verified: {why}.", self.path.display());
                Some(self.integrity_check(GateVerdict::Undecided, message))
            }
            Integrity::Damaged(why) => return Ok(self.damaged(&why)),
        };
        let Some(stored) = &self.stored else { return Ok(self.damaged("it cannot be read")) };
        Ok(VerifiedArchive { run: Some(read::archived_run(stored, &rules.metrics())?), problem })
    }

    fn damaged(&self, why: &str) -> VerifiedArchive {
        let path = self.path.display().to_string();
        let what = if why.contains(&path) { why.to_owned() } else { format!("{path} is damaged: {why}") };
        let problem = self.integrity_check(GateVerdict::Fail, format!("{what}. Replace it or remove it."));
        VerifiedArchive { run: None, problem: Some(problem) }
    }

    fn integrity_check(&self, verdict: GateVerdict, message: String) -> GateCheck {
        GateCheck::new("intact", verdict, message).about(self.path.display().to_string())
    }
}

fn time_in_name(path: &Path) -> Option<Timestamp> {
    path.file_name()?.to_str()?.get(..TIMESTAMP_BYTES)?.parse().ok()
}
