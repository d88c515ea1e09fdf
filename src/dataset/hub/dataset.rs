//! One split of a dataset on the Hub, whose files are downloaded as they are needed.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::Hub;
use super::listing::{ListedFile, Repository};
use super::name::HubName;
use super::splits::{self, Split};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::text::{counted, printable};
use crate::model::record::{HashedFile, HubOrigin};

/// Where the Hub keeps its own conversion of a dataset that has a script, or files in another format.
const CONVERTED_REVISION: &str = "refs/convert/parquet";

pub(crate) struct HubDataset {
    repository: Repository,
    commit: String,
    split: Split,
    /// The SHA-256 of each of the split's files, once it has been fetched.
    hashes: Vec<OnceLock<String>>,
}

impl HubDataset {
    pub fn find(name: HubName, notes: &mut dyn Notes) -> Result<Self> {
        let repository = Repository::new(Hub::from_env(), &name.id);
        let refuse = |problem: &str| Error::Input(format!("hf:{}: {problem}", name.id));
        let mut listing = repository.listing(name.revision.as_deref().unwrap_or("main"), notes)?;
        if !splits::has_data(&listing) {
            const NO_DATA: &str =
                "it has no Parquet, JSON, CSV or text file; export its rows as one of those";
            if name.revision.is_some() {
                return Err(refuse(NO_DATA));
            }
            listing = repository.listing(CONVERTED_REVISION, notes).map_err(|error| match error {
                Error::Input(_) => refuse(NO_DATA),
                other => other,
            })?;
        }
        let split = splits::choose(&listing, &name).map_err(|problem| refuse(&problem))?;
        let hashes = split.files.iter().map(|_| OnceLock::new()).collect();
        let dataset = Self { repository, commit: listing.commit, split, hashes };
        let files = counted(dataset.file_count() as u64, "file");
        notes.note(&format!("{}: {files} at revision {}.", dataset.name(), dataset.commit));
        Ok(dataset)
    }

    pub fn name(&self) -> String {
        printable(&format!("hf:{}/{}:{}", self.repository.id, self.split.config, self.split.name))
    }

    pub fn file_count(&self) -> usize {
        self.split.files.len()
    }

    /// The file's place in the cache.
    pub fn fetch(&self, index: usize) -> Result<PathBuf> {
        let file = &self.split.files[index];
        let path = self.repository.snapshot(&self.commit).join(&file.path);
        if self.hashes[index].get().is_some() {
            return Ok(path);
        }
        if !path.is_file() {
            self.download(file, &path)?;
        }
        let sha256 = checked_hash(file, &path)?;
        self.hashes[index].get_or_init(|| sha256);
        Ok(path)
    }

    /// A large file is kept under its hash, and linked into each revision that has it.
    fn download(&self, file: &ListedFile, path: &Path) -> Result<()> {
        let Repository { hub, id, folder } = &self.repository;
        let blob = file.sha256().map(|hash| folder.join("blobs").join(hash));
        let target = blob.as_deref().unwrap_or(path);
        if !target.is_file() {
            if hub.offline_by.is_none() {
                // It heads the progress bar. A closed standard error must not end the download.
                let _ = writeln!(io::stderr(), "downloading {}", printable(&file.path));
            }
            hub.download(&format!("datasets/{id}"), &self.commit, &file.path, target, file.sha256())?;
        }
        match file.sha256() {
            Some(hash) => {
                link_to_blob(path, &file.path, hash).map_err(|cause| Error::cannot_write(path, cause))
            }
            None => Ok(()),
        }
    }

    pub fn origin(&self) -> HubOrigin {
        let fetched = self.split.files.iter().zip(&self.hashes).filter_map(|(file, hash)| {
            Some(HashedFile { path: printable(&file.path), sha256: hash.get()?.clone() })
        });
        HubOrigin {
            id: self.repository.id.clone(),
            config: printable(&self.split.config),
            split: printable(&self.split.name),
            revision: self.commit.clone(),
            files: fetched.collect(),
        }
    }

    /// That of its file. Of several, which need not all be downloaded, it is a hash of the Hub's hashes.
    pub fn sha256(&self) -> Option<String> {
        if let [only] = self.hashes.as_slice() {
            return only.get().cloned();
        }
        let identity = |file: &ListedFile| match file.sha256().or(file.blob_id.as_deref()) {
            Some(hash) => hash.to_owned(),
            None => format!("{} {}", self.commit, file.path),
        };
        Some(digest::of_parts(self.split.files.iter().map(identity)))
    }
}

/// The link is relative, so that a cache can be copied to another machine.
fn link_to_blob(link: &Path, path_in_repository: &str, hash: &str) -> io::Result<()> {
    fs::create_dir_all(link.parent().unwrap_or(link))?;
    let up = "../".repeat(2 + path_in_repository.matches('/').count());
    match std::os::unix::fs::symlink(format!("{up}blobs/{hash}"), link) {
        // Another process made it, or it was left when its blob was deleted.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

/// A cached file is checked too, since the archive vouches for its hash.
fn checked_hash(file: &ListedFile, path: &Path) -> Result<String> {
    let unreadable = |cause| Error::Input(format!("cannot read {}: {cause}", path.display()));
    let sha256 = digest::of_path(path).map_err(unreadable)?;
    let size = path.metadata().map_err(unreadable)?.len();
    let is_other = file.sha256().is_some_and(|listed| !listed.eq_ignore_ascii_case(&sha256))
        || file.size.is_some_and(|listed| listed != size);
    if is_other {
        let stored = printable(&path.canonicalize().map_err(unreadable)?.to_string_lossy());
        return Err(Error::Input(format!(
            "{stored} is not the Hub's {}; delete it, and it is downloaded again",
            printable(&file.path)
        )));
    }
    Ok(sha256)
}
