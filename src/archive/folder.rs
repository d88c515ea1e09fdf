//! The folder of a run that is not sealed yet.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{EVENTS, PLAN, REQUESTS, TELEMETRY};
use crate::error::{Error, Result};
use crate::record::RunInfo;

pub(crate) struct RunFolder {
    pub path: PathBuf,
    /// `<UTC time>-<label>`, which the archive's name starts with too.
    pub(super) stem: String,
}

impl RunFolder {
    /// Refuses a parent that a run could not be written to, and leaves nothing in it.
    pub fn check_parent(parent: &Path) -> Result<()> {
        let trial = parent.join(format!(".trial-{:08x}", rand::random::<u32>()));
        let tried = fs::create_dir_all(parent).and_then(|()| fs::write(&trial, "trial"));
        tried.and(fs::remove_file(&trial)).map_err(|error| {
            Error::Input(format!(
                "cannot write to {}: {error}. Name another folder with --out",
                parent.display()
            ))
        })
    }

    pub fn create(parent: &Path, run: &RunInfo) -> Result<Self> {
        let time: String = run.started.chars().filter(char::is_ascii_alphanumeric).collect();
        let stem = format!("{time}-{}", file_name_part(&run.label));
        let path = parent.join(format!("{stem}-unfinished-{:08x}", rand::random::<u32>()));
        fs::create_dir(&path).map_err(|error| Error::cannot_write(&path, error))?;
        let folder = Self { path, stem };
        for name in [EVENTS, REQUESTS, TELEMETRY] {
            folder.write(name, b"")?;
        }
        let plan = serde_json::to_string_pretty(run).expect("maps with string keys always serialise");
        folder.write(PLAN, (plan + "\n").as_bytes())?;
        sync_folder(&folder.path);
        sync_folder(parent);
        Ok(folder)
    }

    /// The file is whole or absent, whenever the process dies.
    pub fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let (draft, path) = (self.path.join("draft"), self.path.join(name));
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(contents)?;
            file.sync_data()?;
            fs::rename(&draft, &path)
        };
        write().map_err(|error| Error::cannot_write(&path, error))
    }

    pub fn journal(&self, name: &str) -> Result<Journal> {
        let path = self.path.join(name);
        let file =
            File::options().append(true).open(&path).map_err(|error| Error::cannot_write(&path, error))?;
        Ok(Journal { file: BufWriter::with_capacity(1 << 16, file), path, unsynced: false })
    }

    pub fn position(&self) -> Position {
        let length = |name| fs::metadata(self.path.join(name)).map_or(0, |metadata| metadata.len());
        Position { requests: length(REQUESTS), telemetry: length(TELEMETRY) }
    }
}

/// How far a folder's journals had been written, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub(super) requests: u64,
    pub(super) telemetry: u64,
}

/// Makes new names durable. Not every file system can, and the files themselves are safe either way.
pub(super) fn sync_folder(path: &Path) {
    let _ = File::open(path).and_then(|folder| folder.sync_all());
}

fn file_name_part(label: &str) -> String {
    let words = label.split(|letter: char| !letter.is_alphanumeric() && !"._".contains(letter));
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if name.is_empty() { "run".to_owned() } else { name[..name.floor_char_boundary(80)].to_owned() }
}

/// A JSON Lines file that is only appended to.
pub(crate) struct Journal {
    file: BufWriter<File>,
    path: PathBuf,
    unsynced: bool,
}

impl Journal {
    pub fn append(&mut self, line: &impl Serialize) -> Result<()> {
        self.unsynced = true;
        serde_json::to_writer(&mut self.file, line)
            .map_err(|error| Error::cannot_write(&self.path, error))?;
        self.file.write_all(b"\n").map_err(|error| Error::cannot_write(&self.path, error))
    }

    /// From here on the lines survive the process.
    pub fn flush(&mut self) -> Result<()> {
        self.file.flush().map_err(|error| Error::cannot_write(&self.path, error))
    }

    /// From here on they survive the machine.
    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        if std::mem::take(&mut self.unsynced) {
            self.file.get_ref().sync_data().map_err(|error| Error::cannot_write(&self.path, error))?;
        }
        Ok(())
    }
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
