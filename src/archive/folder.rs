//! The folder of a run that is not sealed yet.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;

use super::journal::{self, Journal};
use super::plan_file::plan_file;
use super::{JOURNALS, PLAN, StoredRun};
use crate::base::error::{Error, Result};
use crate::model::record::RunInfo;

/// Holds the working directory that the run's relative paths start from. It is not sealed, and is valid
/// only in the folder that it was written in.
pub(super) const WORKING_FOLDER: &str = "working-folder";
/// A file is written under this name, and renamed once it is whole.
pub(super) const DRAFT: &str = "draft";
pub(super) const LOCK: &str = "lock";

/// The length of a time such as `20261225T154241Z`.
const TIME_LETTERS: usize = 16;
const MAX_LABEL_BYTES: usize = 80;

pub(crate) struct RunFolder {
    pub path: PathBuf,
    /// `<UTC time>-<label>`, which the archive's name starts with too.
    pub(super) stem: String,
    /// Keeps a second process out until this one ends, in whatever way.
    _lock: File,
}

impl RunFolder {
    /// Refuses a parent that a run could not be written to, and leaves nothing in it.
    pub fn check_parent(parent: &Path) -> Result<()> {
        let trial = hidden_path(parent, "trial");
        let written = fs::create_dir_all(parent).and_then(|()| fs::write(&trial, "trial"));
        // Even a failed write may have made the file.
        let removed = fs::remove_file(&trial);
        written.and(removed).map_err(|error| {
            let parent = parent.display();
            Error::Input(format!("cannot write to {parent}: {error}. Name another folder with --out"))
        })
    }

    pub fn create(parent: &Path, run: &RunInfo) -> Result<Self> {
        let plan = plan_file(run)?;
        Self::create_atomically(parent, run, |folder| {
            for name in JOURNALS {
                folder.write(name, b"")?;
            }
            folder.write(PLAN, plan.as_bytes())
        })
    }

    /// A new folder that holds what a stored run had measured. The stored run stays as it is.
    pub fn copy_of(stored: &StoredRun, parent: &Path) -> Result<Self> {
        Self::create_atomically(parent, &stored.run, |folder| {
            for name in JOURNALS.into_iter().chain([PLAN]) {
                // The inner result keeps a failed write from being reported as damage to the stored run.
                let written =
                    stored.container.with_file(name, 0, |file| Ok(folder.write_from(name, file)))?;
                written?;
            }
            Ok(())
        })
    }

    /// Takes over the folder of a run whose process has ended.
    pub fn reopen(path: &Path, run: &RunInfo) -> Result<Self> {
        // The archive goes into the folder's real parent, which `.` or a link does not name.
        let path = if path.file_name().is_none() || path.is_symlink() {
            path.canonicalize().map_err(|error| Error::cannot_write(path, error))?
        } else {
            path.to_owned()
        };
        // Writing would follow a link to any file of this machine.
        if let Some(link) = first_symlink_in(&path) {
            return Err(Error::Input(format!(
                "{} is a link, which a run's folder does not have: remove it",
                link.display()
            )));
        }
        Ok(Self { _lock: lock(&path)?, path, stem: stem(run) })
    }

    /// The folder is filled under a hidden name, and gets its own only once it is whole.
    fn create_atomically(
        parent: &Path,
        run: &RunInfo,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let draft = hidden_path(parent, "starting");
        let stem = stem(run);
        let path = parent.join(format!("{stem}-unfinished-{:08x}", rand::random::<u32>()));
        let create = || {
            fs::create_dir(&draft).map_err(|error| Error::cannot_write(&draft, error))?;
            let folder = Self { _lock: lock(&draft)?, path: draft.clone(), stem };
            fill(&folder)?;
            folder.write_working_folder()?;
            sync_folder(&draft);
            fs::rename(&draft, &path).map_err(|error| Error::cannot_write(&path, error))?;
            sync_folder(parent);
            Ok(Self { path, ..folder })
        };
        let created = create();
        if created.is_err() {
            let _ = fs::remove_dir_all(&draft);
        }
        created
    }

    fn write_working_folder(&self) -> Result<()> {
        let mut contents = identity_line(&self.path).into_bytes();
        contents.extend(std::env::current_dir().unwrap_or_default().as_os_str().as_bytes());
        self.write(WORKING_FOLDER, &contents)
    }

    pub fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The file is whole or absent, whenever the process dies.
    pub fn write(&self, name: &str, mut contents: &[u8]) -> Result<()> {
        self.write_from(name, &mut contents)
    }

    fn write_from(&self, name: &str, contents: &mut dyn Read) -> Result<()> {
        let draft = self.path.join(DRAFT);
        let path = self.path.join(name);
        if let Err(error) = write_and_rename(contents, &draft, &path) {
            // On a full disk a half-written draft only takes up room.
            let _ = fs::remove_file(&draft);
            return Err(Error::cannot_write(&path, error));
        }
        Ok(())
    }

    pub fn journal(&self, name: &str) -> Result<Journal> {
        Journal::open(self.path.join(name))
    }

    /// Cuts off the lines that a crash or a full disk left torn, so that the journals can be continued or sealed.
    pub fn repair_journals(&self) -> Result<()> {
        for name in JOURNALS {
            let path = self.path.join(name);
            truncate_torn_lines(&path).map_err(|error| Error::cannot_write(&path, error))?;
        }
        Ok(())
    }
}

pub(super) fn write_and_rename(contents: &mut dyn Read, draft: &Path, path: &Path) -> io::Result<()> {
    let mut file = File::create(draft)?;
    io::copy(contents, &mut file)?;
    file.sync_data()?;
    fs::rename(draft, path)
}

fn truncate_torn_lines(path: &Path) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let whole_bytes = journal::each_line(&mut file, true, usize::MAX, &mut |_: IgnoredAny| Ok(()))?;
    file.set_len(whole_bytes)?;
    file.sync_data()
}

fn first_symlink_in(folder: &Path) -> Option<PathBuf> {
    let entries = fs::read_dir(folder).ok()?.flatten();
    entries.map(|entry| entry.path()).find(|path| path.is_symlink())
}

/// Where the run in this folder was started. Absent if the folder is a copy, and so may be a stranger's.
pub(crate) fn working_folder(folder: &Path) -> Option<PathBuf> {
    let file = folder.join(WORKING_FOLDER);
    if !file.is_file() {
        return None;
    }
    let contents = fs::read(file).ok()?;
    let path = contents.strip_prefix(identity_line(folder).as_bytes())?;
    Some(OsStr::from_bytes(path).into())
}

/// Tells a folder from its copies by the inode of its plan, which survives a rename and a reboot.
fn identity_line(folder: &Path) -> String {
    format!("{:?}\n", fs::metadata(folder.join(PLAN)).map(|plan| plan.ino()).ok())
}

fn lock(folder: &Path) -> Result<File> {
    try_lock(&folder.join(LOCK))?.ok_or_else(|| {
        Error::Input(format!(
            "the run in {} is still going. `bench-serving report` shows it so far",
            folder.display()
        ))
    })
}

/// `None` if another process holds it.
pub(super) fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = File::create(path).map_err(|error| Error::cannot_write(path, error))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        // Some network file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(Some(file)),
    }
}

/// A new path in `parent` that listings of runs leave out.
pub(super) fn hidden_path(parent: &Path, purpose: &str) -> PathBuf {
    parent.join(format!(".{purpose}-{:08x}", rand::random::<u32>()))
}

/// Makes new names durable. Not every file system can, and the files themselves are safe either way.
pub(super) fn sync_folder(path: &Path) {
    let _ = File::open(Path::new(".").join(path)).and_then(|folder| folder.sync_all());
}

/// `<UTC time>-<label>`: the start of the names of a run's folder and archive.
pub(super) fn stem(run: &RunInfo) -> String {
    let time: String = run.started.chars().filter(char::is_ascii_alphanumeric).take(TIME_LETTERS).collect();
    format!("{time}-{}", file_name_part(&run.label))
}

fn file_name_part(label: &str) -> String {
    let words = label.split(|letter: char| !letter.is_alphanumeric() && !"._".contains(letter));
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if name.is_empty() {
        return "run".to_owned();
    }
    name[..name.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::file_name_part;

    #[test]
    fn a_label_cannot_leave_its_folder() {
        assert_eq!(file_name_part("openai/gpt-oss-20b"), "openai-gpt-oss-20b");
        assert_eq!(file_name_part("../a b\n\\c"), "..-a-b-c");
        assert_eq!(file_name_part("///"), "run");
    }
}
