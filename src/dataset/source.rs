//! Where rows come from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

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
        match HubName::of(given) {
            Some(name) => Ok(Self::Hub(Arc::new(HubDataset::find(name?, notes)?))),
            None if HubName::could_be_meant_by(given) => {
                let name = given.display();
                Err(Error::Input(format!(
                    "cannot read {name}: there is no such file; for the Hub's dataset, write hf:{name}"
                )))
            }
            None => Ok(Self::File(given.to_owned())),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(text) => SourceFile::BuiltIn(text).name(),
            Self::File(path) => SourceFile::OnDisk(path.clone()).name(),
            Self::Hub(dataset) => dataset.name(),
        }
    }

    /// With the files that have been read so far.
    pub fn hub_origin(&self) -> Option<HubOrigin> {
        match self {
            Self::BuiltIn(_) | Self::File(_) => None,
            Self::Hub(dataset) => Some(dataset.origin()),
        }
    }

    /// Absent for a file on disk, which may be too large to hash before a run.
    pub fn known_sha256(&self) -> Option<String> {
        match self {
            Self::BuiltIn(text) => Some(digest::of_bytes(text)),
            Self::File(_) => None,
            Self::Hub(dataset) => dataset.sha256(),
        }
    }

    pub(super) fn file_count(&self) -> usize {
        match self {
            Self::BuiltIn(_) | Self::File(_) => 1,
            Self::Hub(dataset) => dataset.file_count(),
        }
    }

    /// The Hub's files are downloaded only as they are asked for.
    pub(super) fn file(&self, index: usize) -> Result<SourceFile> {
        Ok(match self {
            Self::BuiltIn(text) => SourceFile::BuiltIn(text),
            Self::File(path) => SourceFile::OnDisk(path.clone()),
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
