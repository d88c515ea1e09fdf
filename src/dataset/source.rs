//! Where rows come from.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::built_in;
use super::hub::{HubDataset, HubName};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::text::printable;
use crate::model::record::HubOrigin;

#[derive(Clone)]
pub(crate) enum DatasetSource {
    /// JSON Lines that are embedded in the binary.
    BuiltIn(&'static str),
    File(PathBuf),
    /// With its JSON files, in the order of their names. Never none.
    Folder(PathBuf, Vec<PathBuf>),
    Hub(Arc<HubDataset>),
}

/// One file of a source.
pub(super) enum SourceFile {
    BuiltIn(&'static str),
    OnDisk(PathBuf),
}

impl DatasetSource {
    /// `given` is a path, or a name such as `hf:openai/gsm8k/main`, which is looked up on the Hub.
    pub fn find(given: &Path, notes: &mut dyn Notes) -> Result<Self> {
        if let Some(text) = built_in::dataset(&given.to_string_lossy()).map_err(Error::Input)? {
            return Ok(Self::BuiltIn(text));
        }
        match HubName::of(given) {
            Some(name) => Ok(Self::Hub(Arc::new(HubDataset::find(name?, notes)?))),
            None if HubName::could_be_meant_by(given) => {
                let name = given.display();
                Err(Error::Input(format!(
                    "cannot read {name}: there is no such file; for the Hub's dataset, write hf:{name}"
                )))
            }
            None if given.is_dir() => Err(Error::Input(format!(
                "cannot read {}: it is a folder; name one file, or join its files into one with a row for each prompt or session",
                given.display()
            ))),
            None => Ok(Self::File(given.to_owned())),
        }
    }

    /// Like [`Self::find`], but it may also be a folder with a file for each session.
    pub fn find_trace(given: &Path, notes: &mut dyn Notes) -> Result<Self> {
        if !given.is_dir() {
            return Self::find(given, notes);
        }
        let refuse = |why: &dyn Display| Error::Input(format!("cannot read {}: {why}", given.display()));
        let mut files = Vec::new();
        for entry in given.read_dir().map_err(|error| refuse(&error))? {
            let entry = entry.map_err(|error| refuse(&error))?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let is_json = [".json", ".jsonl"].iter().any(|end| name.trim_end_matches(".gz").ends_with(end));
            if is_json && !name.starts_with('.') {
                files.push(entry.path());
            }
        }
        if files.is_empty() {
            return Err(refuse(&"it is a folder without .json files; name the trace's file"));
        }
        files.sort();
        Ok(Self::Folder(given.to_owned(), files))
    }

    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(text) => SourceFile::BuiltIn(text).name(),
            Self::File(path) | Self::Folder(path, _) => SourceFile::OnDisk(path.clone()).name(),
            Self::Hub(dataset) => dataset.name(),
        }
    }

    /// With the files that have been read so far.
    pub fn hub_origin(&self) -> Option<HubOrigin> {
        match self {
            Self::BuiltIn(_) | Self::File(_) | Self::Folder(..) => None,
            Self::Hub(dataset) => Some(dataset.origin()),
        }
    }

    /// Absent for a file on disk, which may be too large to hash before a run.
    pub fn known_sha256(&self) -> Option<String> {
        match self {
            Self::BuiltIn(text) => Some(digest::of_bytes(text)),
            Self::File(_) | Self::Folder(..) => None,
            Self::Hub(dataset) => dataset.sha256(),
        }
    }

    pub(super) fn file_count(&self) -> usize {
        match self {
            Self::BuiltIn(_) | Self::File(_) => 1,
            Self::Folder(_, files) => files.len(),
            Self::Hub(dataset) => dataset.file_count(),
        }
    }

    /// The Hub's files are downloaded only as they are asked for.
    pub(super) fn file(&self, index: usize) -> Result<SourceFile> {
        Ok(match self {
            Self::BuiltIn(text) => SourceFile::BuiltIn(text),
            Self::File(path) => SourceFile::OnDisk(path.clone()),
            Self::Folder(_, files) => SourceFile::OnDisk(files[index].clone()),
            Self::Hub(dataset) => SourceFile::OnDisk(dataset.fetch(index)?),
        })
    }
}

impl SourceFile {
    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(_) => "the built-in dataset".to_owned(),
            Self::OnDisk(path) => printable(&path.to_string_lossy()),
        }
    }
}
