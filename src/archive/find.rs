//! Which stored runs the paths on a command line mean.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::folder::stem;
use super::{MANIFEST, PLAN, StoredRun};
use crate::base::error::{Error, Result};
use crate::model::record::Event;

pub(crate) const ARCHIVE_ENDS: [&str; 3] = [".tar.gz", ".tgz", ".tar"];

/// Whether it is a folder of runs, and not the folder of one.
pub(crate) fn is_collection(path: &Path) -> bool {
    path.is_dir() && !path.join(PLAN).exists()
}

pub(crate) fn checksum_file(archive: &Path) -> PathBuf {
    archive.with_added_extension("sha256")
}

/// A folder of archives stands for all of them, and a `.sha256` file for its archive, as `results/*`
/// gives both. Each run comes once.
pub(crate) fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        if is_collection(path) {
            found.extend(archives_in(path)?);
        } else if path.extension().is_some_and(|end| end == "sha256") {
            found.push(path.with_extension(""));
        } else {
            found.push(path.clone());
        }
    }
    let mut seen = HashSet::new();
    found.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    Ok(found)
}

/// Of the copies and continuations of one run, whose points would count twice, only the furthest.
pub(crate) fn open_all(paths: &[PathBuf], note: &mut dyn FnMut(&str)) -> Result<Vec<StoredRun>> {
    let (mut runs, found): (Vec<StoredRun>, _) = (Vec::new(), find(paths)?);
    tell_of_unfinished(paths, note);
    for path in found {
        let mut stored = StoredRun::open(&path)?;
        let Some(kept) = runs.iter_mut().find(|kept| kept.run == stored.run) else {
            runs.push(stored);
            continue;
        };
        if reach(&stored) > reach(kept) {
            std::mem::swap(kept, &mut stored);
        }
        let (left_out, kept) = (stored.container.path.display(), kept.container.path.display());
        note(&format!("Leaving out {left_out}: {kept} is the same run, and got at least as far."));
    }
    Ok(runs)
}

/// A folder of archives does not stand for the runs that are still going in it, or were killed.
pub(crate) fn tell_of_unfinished(paths: &[PathBuf], note: &mut dyn FnMut(&str)) {
    for folder in paths.iter().flat_map(|path| unfinished_in(path)).filter(|folder| !paths.contains(folder)) {
        note(&format!("Leaving out {}, which is unfinished: name it to include it.", folder.display()));
    }
}

/// The run at `path`, or a continuation of it that lies beside it or in `out`.
pub(crate) fn furthest(path: &Path, out: Option<&Path>) -> Result<StoredRun> {
    let named = StoredRun::open(path)?;
    let (run, start) = (named.run.clone(), stem(&named.run));
    let near = path.parent().into_iter().chain(out).flat_map(entries);
    let alike = near.filter(|path| {
        file_name(path).starts_with(&start) && (path.is_dir() || has_an_end(path, &ARCHIVE_ENDS))
    });
    let others = alike.filter_map(|path| StoredRun::open(&path).ok()).filter(|other| other.run == run);
    Ok(others.fold(named, |best, other| if reach(&other) > reach(&best) { other } else { best }))
}

/// The points that were finished, and then all that happened.
fn reach(stored: &StoredRun) -> (usize, usize) {
    let finishes =
        |event: &&Event| matches!(event, Event::PointEnded { stop_reason, .. } if stop_reason.is_complete());
    (stored.events.iter().filter(finishes).count(), stored.events.len())
}

/// The files whose names have one of these ends.
pub(crate) fn listing(folder: &Path, ends: &[&str]) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder)
        .map_err(|error| Error::Input(format!("cannot open {}: {error}", folder.display())))?;
    Ok(entries(folder).into_iter().filter(|path| has_an_end(path, ends)).collect())
}

fn archives_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let archives = listing(folder, &ARCHIVE_ENDS)?;
    if archives.is_empty() {
        let example = unfinished_in(folder)
            .pop()
            .map(|path| format!(", such as {}", path.display()))
            .unwrap_or_default();
        let folder = folder.display();
        return Err(Error::Input(format!(
            "{folder} holds no archive: name one (.tar.gz), or the folder of an unfinished run{example}"
        )));
    }
    Ok(archives)
}

pub(super) fn unfinished_in(folder: &Path) -> Vec<PathBuf> {
    entries(folder)
        .into_iter()
        .filter(|path| path.join(PLAN).exists() && !path.join(MANIFEST).exists())
        .collect()
}

/// Those that are not hidden, in the order of their names, which is that of their times.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let listed = fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = listed.map(|entry| folder.join(entry.file_name())).collect();
    paths.retain(|path| !file_name(path).starts_with('.'));
    paths.sort();
    paths
}

fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn has_an_end(path: &Path, ends: &[&str]) -> bool {
    ends.iter().any(|end| file_name(path).ends_with(end))
}
