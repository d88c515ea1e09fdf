//! Reads archives and result files into runs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::sides::Argument;
use super::stretches::Requests;
use super::{Run, vllm};
use crate::archive::{self, ARCHIVE_ENDS, StoredRun, is_collection, listing};
use crate::base::error::{Error, Result};
use crate::base::text;

pub(super) fn run_of(stored: &StoredRun) -> Result<Run> {
    let summary = stored.summary()?;
    let mut requests = vec![Requests::default(); summary.points.len()];
    stored.each_counted(&mut |index, record| requests[index].add(&stored.run, &record))?;
    Ok(Run::new(stored.container.path.display().to_string(), summary, requests))
}

/// Each path of `compare`, once.
pub(crate) fn arguments(paths: &[PathBuf], note: &mut dyn FnMut(&str)) -> Result<Vec<Argument>> {
    // `results/*` names each archive twice.
    let is_twin = |path: &&PathBuf| paths.iter().any(|other| archive::checksum_file(other) == **path);
    paths.iter().filter(|path| !is_twin(path)).map(|path| argument(path, note)).collect()
}

fn argument(path: &Path, note: &mut dyn FnMut(&str)) -> Result<Argument> {
    let (archives, files) = match is_collection(path) {
        true => (listing(path, &ARCHIVE_ENDS)?, listing(path, &[".json", ".jsonl"])?),
        false if is_json(path) => (Vec::new(), vec![path.to_owned()]),
        false => (vec![path.to_owned()], Vec::new()),
    };
    let mut runs = archive::open_all(&archives, note)?.iter().map(run_of).collect::<Result<Vec<_>>>()?;
    for file in files {
        match result_file(&file) {
            Ok(more) => runs.extend(more),
            // A folder of results often holds other JSON too, such as this tool's own output.
            Err(error) if file != path => note(&format!("Leaving out a file: {error}.")),
            Err(error) => return Err(error),
        }
    }
    if runs.is_empty() {
        let path = path.display();
        return Err(Error::Input(format!(
            "{path} holds no archive (.tar.gz) and no result of `vllm bench serve`"
        )));
    }
    let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
    Ok(Argument { name, is_folder: is_collection(path), runs })
}

fn result_file(path: &Path) -> Result<Vec<Run>> {
    let name = path.display().to_string();
    let text = text::read_file(path).map_err(|error| Error::Input(format!("cannot read {name}: {error}")))?;
    vllm::read(&name, &text).map_err(|why| Error::Input(format!("{name} {why}")))
}

/// By its name, or by its first sign in any encoding. Opening it as an archive reports any other trouble.
pub(super) fn is_json(path: &Path) -> bool {
    let mut start = Vec::new();
    let is_read =
        path.is_file() && File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).is_ok();
    let is_named = path.extension().is_some_and(|end| end == "json" || end == "jsonl");
    is_read && (is_named || encoding_rs::UTF_8.decode(&start).0.trim_start().starts_with(['{', '[']))
}
