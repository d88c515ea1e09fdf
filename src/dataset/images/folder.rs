//! The files that a dataset may name. It is often someone else's, and what it names is sent to a server.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::dataset::DatasetSource;
use crate::dataset::skipped::SkipReason;
use crate::dataset::source::SourceFile;

pub(super) const MISSING: SkipReason =
    "an image file that is missing or unreadable; paths start at the dataset's folder";
pub(super) const OUTSIDE: SkipReason = "an image outside the dataset's folder; copy it into that folder";
pub(super) const NOT_A_FILE: SkipReason = "an image's path that names a folder, a pipe or a device";

pub(super) struct ImageFolder {
    /// Without links.
    path: PathBuf,
    /// In Hugging Face's cache, a snapshot's files are links into this folder.
    blobs: Option<PathBuf>,
}

impl ImageFolder {
    /// `None` for a pipe or a built-in dataset.
    pub fn of(source: &DatasetSource) -> Option<Self> {
        let SourceFile::OnDisk(file) = source.file(0).ok()? else { return None };
        let path = std::path::absolute(&file).ok()?.parent()?.canonicalize().ok()?;
        // `/dev/stdin` and its kin count as files if a shell redirects one to them.
        let is_descriptor =
            path == Path::new("/dev") || path == Path::new("/dev/fd") || path.starts_with("/proc");
        if is_descriptor || !file.is_file() {
            return None;
        }
        let is_cache = |folder: &&Path| {
            folder.file_name().and_then(OsStr::to_str).is_some_and(|name| name.starts_with("datasets--"))
        };
        let blobs = path.ancestors().find(is_cache).map(|cache| cache.join("blobs"));
        Some(Self { path, blobs })
    }

    /// The regular file that `named` leads to.
    pub fn file(&self, named: &Path) -> Result<PathBuf, SkipReason> {
        let file = self.path.join(named).canonicalize().map_err(|_| MISSING)?;
        if !std::iter::once(&self.path).chain(&self.blobs).any(|folder| file.starts_with(folder)) {
            return Err(OUTSIDE);
        }
        if file.is_file() { Ok(file) } else { Err(NOT_A_FILE) }
    }
}
