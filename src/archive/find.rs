//! Which stored runs the paths on a command line mean.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{PLAN, Stored};
use crate::error::{Error, Result};

pub(crate) fn checksum_file(archive: &Path) -> PathBuf {
    archive.with_added_extension("sha256")
}

/// A folder of archives stands for all of them, and a `.sha256` file for its archive, as `results/*`
/// gives both. Each run comes once.
pub(crate) fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        if path.is_dir() && !path.join(PLAN).exists() {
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

/// Leaves out a run that another of them repeats or continues, whose points would count twice.
pub(crate) fn open_all(paths: &[PathBuf], note: &mut dyn FnMut(&str)) -> Result<Vec<Stored>> {
    let mut runs: Vec<Stored> = Vec::new();
    for path in find(paths)? {
        let mut stored = Stored::open(&path)?;
        let continues = |later: &Stored, earlier: &Stored| {
            later.run == earlier.run && later.events.starts_with(&earlier.events)
        };
        let Some(kept) = runs.iter_mut().find(|kept| continues(kept, &stored) || continues(&stored, kept))
        else {
            runs.push(stored);
            continue;
        };
        if stored.events.len() > kept.events.len() {
            std::mem::swap(kept, &mut stored);
        }
        note(&format!(
            "Leaving out {}: all of it is in {}.",
            stored.container.path.display(),
            kept.container.path.display()
        ));
    }
    Ok(runs)
}

/// In the order of their names, which is that of their times.
fn archives_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        listed.map_err(|error| Error::Input(format!("cannot open {}: {error}", folder.display())))?;
    paths.sort();
    let unfinished = paths
        .iter()
        .rfind(|path| path.join(PLAN).exists())
        .map(|path| format!(", such as {}", path.display()));
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with('.') && [".tar.gz", ".tgz", ".tar"].iter().any(|end| name.ends_with(end))
    });
    if paths.is_empty() {
        let (folder, example) = (folder.display(), unfinished.unwrap_or_default());
        return Err(Error::Input(format!(
            "{folder} holds no archive: name one (.tar.gz), or the folder of an unfinished run{example}"
        )));
    }
    Ok(paths)
}
