//! The folder of a run that is not sealed yet.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;

use super::journal::{self, Journal};
use super::{JOURNALS, PLAN, REQUESTS, StoredRun, TELEMETRY};
use crate::base::error::{Error, Result};
use crate::model::record::RunInfo;

/// Says where the run's relative paths start. It is not sealed, and holds only in the folder that it was written in.
pub(super) const WORKING_FOLDER: &str = "working-folder";
pub(super) const DRAFT: &str = "draft";
pub(super) const LOCK: &str = "lock";

pub(crate) struct RunFolder {
    pub path: PathBuf,
    /// `<UTC time>-<label>`, which the archive's name starts with too.
    pub(super) stem: String,
    /// Keeps a second process out, until this one ends in whatever way.
    _lock: File,
}

impl RunFolder {
    /// Refuses a parent that a run could not be written to, and leaves nothing in it.
    pub fn check_parent(parent: &Path) -> Result<()> {
        let trial = hidden_in(parent, "trial");
        let tried = fs::create_dir_all(parent).and_then(|()| fs::write(&trial, "trial"));
        tried.and(fs::remove_file(&trial)).map_err(|error| {
            Error::Input(format!(
                "cannot write to {}: {error}. Name another folder with --out",
                parent.display()
            ))
        })
    }

    pub fn create(parent: &Path, run: &RunInfo) -> Result<Self> {
        Self::filled(parent, run, |folder| {
            JOURNALS.into_iter().try_for_each(|name| folder.write(name, b""))?;
            let plan = serde_json::to_string_pretty(run).expect("maps with string keys always serialise");
            folder.write(PLAN, (plan + "\n").as_bytes())
        })
    }

    /// A new folder that holds what a stored run had measured. The stored run stays as it is.
    pub fn copy_of(stored: &StoredRun, parent: &Path) -> Result<Self> {
        Self::filled(parent, &stored.run, |folder| {
            for name in JOURNALS.into_iter().chain([PLAN]) {
                stored.container.with_file(name, 0, |file| Ok(folder.write_from(name, file)))??;
            }
            Ok(())
        })
    }

    /// Takes over the folder of a run whose process has ended.
    pub fn reopen(path: &Path, run: &RunInfo) -> Result<Self> {
        // Such as `.`, which has no parent to seal into.
        let nameless = path.file_name().is_none() || path.is_symlink();
        let path = if nameless {
            path.canonicalize().map_err(|error| Error::cannot_write(path, error))?
        } else {
            path.to_owned()
        };
        // Writing would follow a link to any file of this machine.
        if let Some(link) = fs::read_dir(&path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .find(|path| path.is_symlink())
        {
            return Err(Error::Input(format!(
                "{} is a link, which a run's folder does not have: remove it",
                link.display()
            )));
        }
        Ok(Self { _lock: lock(&path)?, path, stem: stem(run) })
    }

    /// The folder gets its name only once it is whole.
    fn filled(parent: &Path, run: &RunInfo, fill: impl FnOnce(&Self) -> Result<()>) -> Result<Self> {
        let (draft, stem) = (hidden_in(parent, "starting"), stem(run));
        let path = parent.join(format!("{stem}-unfinished-{:08x}", rand::random::<u32>()));
        let make = || {
            fs::create_dir(&draft).map_err(|error| Error::cannot_write(&draft, error))?;
            let folder = Self { _lock: lock(&draft)?, path: draft.clone(), stem };
            fill(&folder)?;
            let here = std::env::current_dir().unwrap_or_default();
            folder.write(
                WORKING_FOLDER,
                &[identity(&draft).as_bytes(), here.as_os_str().as_bytes()].concat(),
            )?;
            sync_folder(&draft);
            fs::rename(&draft, &path).map_err(|error| Error::cannot_write(&path, error))?;
            sync_folder(parent);
            Ok(Self { path, ..folder })
        };
        make().inspect_err(|_| drop(fs::remove_dir_all(&draft)))
    }

    pub fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The file is whole or absent, whenever the process dies.
    pub fn write(&self, name: &str, mut contents: &[u8]) -> Result<()> {
        self.write_from(name, &mut contents)
    }

    fn write_from(&self, name: &str, contents: &mut dyn Read) -> Result<()> {
        let (draft, path) = (self.path.join(DRAFT), self.path.join(name));
        let mut write = || {
            let mut file = File::create(&draft)?;
            io::copy(contents, &mut file)?;
            file.sync_data()?;
            fs::rename(&draft, &path)
        };
        write().map_err(|error| {
            // On a full disk a half-written draft only takes up room.
            let _ = fs::remove_file(&draft);
            Error::cannot_write(&path, error)
        })
    }

    pub fn journal(&self, name: &str) -> Result<Journal> {
        Journal::open(self.path.join(name))
    }

    /// Cuts off what a crash or a full disk left torn, so that the journals can be continued or sealed.
    pub fn mend(&self) -> Result<()> {
        for path in JOURNALS.map(|name| self.path.join(name)) {
            let mend = || {
                let mut file = File::options().read(true).write(true).open(&path)?;
                let whole_bytes = journal::each_line(&mut file, true, &mut |_: IgnoredAny| {})?;
                file.set_len(whole_bytes).and_then(|()| file.sync_data())
            };
            mend().map_err(|error| Error::cannot_write(&path, error))?;
        }
        Ok(())
    }
}

/// How far a folder's journals had been written, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub(super) requests: u64,
    pub(super) telemetry: u64,
}

impl Position {
    pub(super) const END: Self = Self { requests: u64::MAX, telemetry: u64::MAX };

    /// Up to the last whole lines.
    pub fn of(folder: &Path) -> Self {
        let length = |name| journal::whole_lines_end(&folder.join(name)).unwrap_or(0);
        Self { requests: length(REQUESTS), telemetry: length(TELEMETRY) }
    }

    pub fn with_telemetry_of(self, other: Self) -> Self {
        Self { telemetry: other.telemetry, ..self }
    }
}

/// Where the run in this folder was started, unless the folder is a copy, and so may be a stranger's.
pub(crate) fn working_folder(folder: &Path) -> Option<PathBuf> {
    let note = Some(folder.join(WORKING_FOLDER))
        .filter(|path| path.is_file())
        .and_then(|path| fs::read(path).ok())?;
    Some(OsStr::from_bytes(note.strip_prefix(identity(folder).as_bytes())?).into())
}

/// It survives a restart of the machine, and no copying.
fn identity(folder: &Path) -> String {
    format!("{:?}\n", fs::metadata(folder.join(PLAN)).map(|plan| plan.ino()).ok())
}

fn lock(folder: &Path) -> Result<File> {
    let path = folder.join(LOCK);
    let file = File::create(&path).map_err(|error| Error::cannot_write(&path, error))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::Input(format!(
            "the run in {} is still going. `bench-serving report` shows it so far",
            folder.display()
        ))),
        // Some network file systems have no locks.
        _ => Ok(file),
    }
}

pub(super) fn hidden_in(parent: &Path, purpose: &str) -> PathBuf {
    parent.join(format!(".{purpose}-{:08x}", rand::random::<u32>()))
}

/// Makes new names durable. Not every file system can, and the files themselves are safe either way.
pub(super) fn sync_folder(path: &Path) {
    let _ = File::open(Path::new(".").join(path)).and_then(|folder| folder.sync_all());
}

pub(super) fn stem(run: &RunInfo) -> String {
    let time: String = run.started.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
    format!("{time}-{}", file_name_part(&run.label))
}

fn file_name_part(label: &str) -> String {
    let words = label.split(|letter: char| !letter.is_alphanumeric() && !"._".contains(letter));
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if name.is_empty() { "run".to_owned() } else { name[..name.floor_char_boundary(80)].to_owned() }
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
