//! What a dataset's repository holds at one revision: as the Hub says, or else as the cache remembers.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::name::{is_commit, is_hex, is_inside_folder};
use super::{Hub, segment};
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;

/// In a repository's folder of the cache. Hugging Face's tools keep no list of files, and leave this alone.
const LISTINGS: &str = ".bench-serving";
const SHA256_DIGITS: usize = 64;

/// The reply of `/api/datasets/{id}/revision/{revision}`.
#[derive(Deserialize)]
pub(super) struct Listing {
    #[serde(rename = "sha")]
    pub commit: String,
    #[serde(rename = "siblings")]
    pub files: Vec<ListedFile>,
    /// The metadata at the top of its README.
    #[serde(default, rename = "cardData")]
    pub card: Value,
    /// Whether it has only the files that happen to be cached.
    #[serde(skip)]
    pub is_of_cache: bool,
}

#[derive(Clone, Default, Deserialize)]
pub(super) struct ListedFile {
    #[serde(rename = "rfilename")]
    pub path: String,
    pub size: Option<u64>,
    /// Git's hash of it.
    #[serde(rename = "blobId")]
    pub blob_id: Option<String>,
    lfs: Option<LargeFile>,
}

#[derive(Clone, Deserialize)]
struct LargeFile {
    sha256: Option<String>,
}

impl ListedFile {
    pub fn at(path: String) -> Self {
        Self { path, ..Self::default() }
    }

    /// The Hub has it only for large files.
    pub fn sha256(&self) -> Option<&str> {
        self.lfs.as_ref()?.sha256.as_deref().filter(|hash| is_hex(hash, SHA256_DIGITS))
    }
}

/// A dataset's folder in the cache, laid out as `huggingface_hub` lays it out.
pub(super) struct Repository {
    pub hub: Hub,
    pub id: String,
    pub folder: PathBuf,
}

impl Repository {
    pub fn new(hub: Hub, id: &str) -> Self {
        let folder = hub.cache.join(format!("datasets--{}", id.replace('/', "--")));
        Self { hub, id: id.to_owned(), folder }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn listing(&self, revision: &str, notes: &mut dyn Notes) -> Result<Listing> {
        // A commit never changes.
        if is_commit(revision)
            && let Some(listing) = self.stored_listing(revision)
        {
            return Ok(listing);
        }
        let error = match self.ask_hub(revision) {
            Ok(listing) => return Ok(listing),
            Err(error) => error,
        };
        // A refusal is not passed over: the dataset may have been withdrawn, or the token revoked.
        let is_unreachable = self.hub.offline_by.is_some() || matches!(error, Error::Server(_));
        if !is_unreachable {
            return Err(error);
        }
        let Some(listing) = self.cached_listing(revision, notes) else { return Err(error) };
        if self.hub.offline_by.is_none() {
            notes.note(&format!("Using the cached revision of {}, which may be old: {error}.", self.id));
        }
        Ok(listing)
    }

    fn ask_hub(&self, revision: &str) -> Result<Listing> {
        let scratch =
            tempfile::tempdir().map_err(|cause| Error::cannot_write(&std::env::temp_dir(), cause))?;
        let reply = scratch.path().join("listing.json");
        let path = format!("api/datasets/{}/revision/{}?blobs=true", self.id, segment(revision));
        self.hub.get(&path, &format!("{}, which is not in the cache", self.id), &reply, None)?;
        let json = fs::read(&reply).map_err(|cause| Error::cannot_write(&reply, cause))?;
        let listing = parse(&json).ok_or_else(|| {
            Error::Server(format!(
                "the reply about {} is not the Hub's list of files; check HF_ENDPOINT",
                self.id
            ))
        })?;
        // A cache that cannot be written may still hold the files. If it does not, their download says so.
        let _ = self.remember(revision, &listing.commit, &json);
        Ok(listing)
    }

    fn remember(&self, revision: &str, commit: &str, json: &[u8]) -> std::io::Result<()> {
        write_whole(&self.folder.join(LISTINGS).join(format!("{commit}.json")), json)?;
        fs::create_dir_all(self.snapshot(commit))?;
        if revision != commit {
            write_whole(&self.folder.join("refs").join(revision), commit.as_bytes())?;
        }
        Ok(())
    }

    fn stored_listing(&self, commit: &str) -> Option<Listing> {
        parse(&fs::read(self.folder.join(LISTINGS).join(format!("{commit}.json"))).ok()?)
    }

    fn cached_listing(&self, revision: &str, notes: &mut dyn Notes) -> Option<Listing> {
        let commit = match fs::read_to_string(self.folder.join("refs").join(revision)) {
            Ok(commit) => commit.trim().to_owned(),
            Err(_) => revision.to_owned(),
        };
        if !is_commit(&commit) {
            return None;
        }
        if let Some(listing) = self.stored_listing(&commit) {
            return Some(listing);
        }
        let mut paths = files_below(&self.snapshot(&commit), "");
        if paths.is_empty() {
            return None;
        }
        paths.sort();
        notes.note(&format!("Without the Hub, {} is taken to be the files that its cache has.", self.id));
        let files = paths.into_iter().map(ListedFile::at).collect();
        Some(Listing { commit, files, card: Value::Null, is_of_cache: true })
    }
}

fn parse(json: &[u8]) -> Option<Listing> {
    let mut listing: Listing = serde_json::from_slice(json).ok()?;
    listing.files.sort_by(|a, b| a.path.cmp(&b.path));
    let is_safe = is_commit(&listing.commit) && listing.files.iter().all(|file| is_inside_folder(&file.path));
    is_safe.then_some(listing)
}

/// Another process may be reading it.
fn write_whole(path: &Path, contents: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let part = path.with_added_extension(format!("{:x}.part", rand::random::<u64>()));
    fs::write(&part, contents)?;
    fs::rename(&part, path)
}

fn files_below(folder: &Path, prefix: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            paths.extend(files_below(&entry.path(), &format!("{path}/")));
        } else {
            paths.push(path);
        }
    }
    paths
}
