//! Which stored runs the paths on a command line mean.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::folder::stem;
use super::{MANIFEST, PLAN, StoredRun, matrix_at};
use crate::base::error::{Error, Result};
use crate::model::record::Event;

pub(crate) const ARCHIVE_SUFFIXES: [&str; 3] = [".tar.gz", ".tgz", ".tar"];
const CHECKSUM_EXTENSION: &str = "sha256";

/// Whether it is a folder of runs, and not the folder of one run.
pub(crate) fn is_collection(path: &Path) -> bool {
    path.is_dir() && !path.join(PLAN).exists()
}

pub(crate) fn checksum_file(archive: &Path) -> PathBuf {
    archive.with_added_extension(CHECKSUM_EXTENSION)
}

/// A folder of archives stands for all of them, and a `.sha256` file for its archive, since `results/*`
/// gives both. No path comes twice.
pub(crate) fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        if is_collection(path) {
            found.extend(archives_in(path)?);
        } else if path.extension().is_some_and(|extension| extension == CHECKSUM_EXTENSION) {
            found.push(path.with_extension(""));
        } else {
            found.push(path.clone());
        }
    }
    Ok(deduplicated(found))
}

fn deduplicated(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    let mut unique = Vec::new();
    for path in paths {
        let is_new = seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone()));
        if is_new {
            unique.push(path);
        }
    }
    unique
}

/// Of the copies and continuations of one run it keeps the one that got furthest, or points would count twice.
pub(crate) fn open_all(paths: &[PathBuf], note: &mut dyn FnMut(&str)) -> Result<Vec<StoredRun>> {
    let found = find(paths)?;
    note_unfinished(paths, note);
    let mut runs: Vec<StoredRun> = Vec::new();
    for path in found {
        let stored = StoredRun::open(&path)?;
        let Some(kept) = runs.iter_mut().find(|kept| kept.run == stored.run) else {
            runs.push(stored);
            continue;
        };
        let left_out = if got_further(&stored, kept) { std::mem::replace(kept, stored) } else { stored };
        note(&format!(
            "Leaving out {}: {} is the same run, and got at least as far.",
            left_out.container.path.display(),
            kept.container.path.display()
        ));
    }
    Ok(runs)
}

/// Names the unfinished runs inside `paths`, which a folder of archives does not stand for.
pub(crate) fn note_unfinished(paths: &[PathBuf], note: &mut dyn FnMut(&str)) {
    for folder in paths.iter().flat_map(|path| unfinished_in(path)) {
        if !paths.contains(&folder) {
            note(&format!("Leaving out {}, which is unfinished: name it to include it.", folder.display()));
        }
    }
}

/// The run at `path`, or a continuation of it that lies beside it or in `out` and got further.
pub(crate) fn furthest(path: &Path, out: Option<&Path>) -> Result<StoredRun> {
    let mut best = StoredRun::open(path)?;
    let stem = stem(&best.run);
    for neighbour in path.parent().into_iter().chain(out).flat_map(visible_entries) {
        let could_be_a_run = neighbour.is_dir() || has_suffix(&neighbour, &ARCHIVE_SUFFIXES);
        if could_be_a_run
            && file_name(&neighbour).starts_with(&stem)
            && let Ok(other) = StoredRun::open(&neighbour)
            && other.run == best.run
            && got_further(&other, &best)
        {
            best = other;
        }
    }
    Ok(best)
}

/// By the number of completed points, and on a tie by the number of events.
fn got_further(stored: &StoredRun, other: &StoredRun) -> bool {
    let completes_a_point =
        |event: &&Event| matches!(event, Event::PointEnded { stop_reason, .. } if stop_reason.is_complete());
    let progress = |run: &StoredRun| (run.events.iter().filter(completes_a_point).count(), run.events.len());
    progress(stored) > progress(other)
}

/// The files in `folder` whose names have one of these suffixes.
pub(crate) fn listing(folder: &Path, suffixes: &[&str]) -> Result<Vec<PathBuf>> {
    if let Err(error) = fs::read_dir(folder) {
        return Err(Error::Input(format!("cannot open {}: {error}", folder.display())));
    }
    Ok(visible_entries(folder).into_iter().filter(|path| has_suffix(path, suffixes)).collect())
}

fn archives_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut archives = listing(folder, &ARCHIVE_SUFFIXES)?;
    if matrix_at(folder).is_some() {
        for configuration in visible_entries(folder).into_iter().filter(|path| path.is_dir()) {
            archives.extend(listing(&configuration, &ARCHIVE_SUFFIXES)?);
        }
    }
    if archives.is_empty() {
        let example = unfinished_in(folder).pop().map(|path| format!(", such as {}", path.display()));
        return Err(Error::Input(format!(
            "{} holds no archive: name one (.tar.gz), or the folder of an unfinished run{}",
            folder.display(),
            example.unwrap_or_default()
        )));
    }
    Ok(archives)
}

pub(super) fn unfinished_in(folder: &Path) -> Vec<PathBuf> {
    let is_unfinished = |path: &PathBuf| path.join(PLAN).exists() && !path.join(MANIFEST).exists();
    visible_entries(folder).into_iter().filter(is_unfinished).collect()
}

/// Sorted by name, which for runs is by time. Empty if the folder cannot be read.
fn visible_entries(folder: &Path) -> Vec<PathBuf> {
    // The parent of a bare file name is the empty path, which `read_dir` does not take.
    let Ok(entries) = fs::read_dir(Path::new(".").join(folder)) else { return Vec::new() };
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| folder.join(entry.file_name())).collect();
    paths.retain(|path| !file_name(path).starts_with('.'));
    paths.sort();
    paths
}

fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn has_suffix(path: &Path, suffixes: &[&str]) -> bool {
    suffixes.iter().any(|suffix| file_name(path).ends_with(suffix))
}
