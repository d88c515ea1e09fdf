//! The files of a folder or a tar, streamed one at a time. Nothing is ever unpacked.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::budget::Budget;
use super::find::unfinished_in;
use super::tar_reader::{self, FileVisitor};
use super::{MANIFEST, MAX_PARSE_ERROR_BYTES, PLAN, limits};
use crate::base::error::{Error, Result};
use crate::base::text::shortened;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ContainerKind {
    /// The folder of a run that is still going, or was killed.
    Unfinished,
    /// The folder that an archive was unpacked into.
    Unpacked,
    /// An archive that a browser has decompressed.
    Tar,
    TarGz,
}

pub(crate) struct Container {
    pub path: PathBuf,
    pub form: ContainerKind,
    pub(super) budget: Budget,
}

impl Container {
    pub fn open(path: &Path) -> Result<Self> {
        let cannot_open = |error: io::Error| Error::Input(format!("cannot open {}: {error}", path.display()));
        let metadata = path.metadata().map_err(cannot_open)?;
        let form = if metadata.is_file() {
            form_of_file(path).map_err(cannot_open)?
        } else if metadata.is_dir() {
            form_of_folder(path)?
        } else {
            return Err(not_a_run(path, "is a pipe or a device, which cannot be read twice"));
        };
        let budget = if metadata.is_file() { Budget::of_file(metadata.len()) } else { Budget::UNLIMITED };
        Ok(Self { path: path.to_owned(), form, budget })
    }

    pub fn is_folder(&self) -> bool {
        match self.form {
            ContainerKind::Unfinished | ContainerKind::Unpacked => true,
            ContainerKind::Tar | ContainerKind::TarGz => false,
        }
    }

    /// Whether it has a manifest and derived files, and its journals have no torn line.
    pub fn is_sealed(&self) -> bool {
        match self.form {
            ContainerKind::Unpacked | ContainerKind::Tar | ContainerKind::TarGz => true,
            ContainerKind::Unfinished => false,
        }
    }

    /// Whether it has the form that sealing gives, and so can have the run's hash.
    pub fn is_gzipped(&self) -> bool {
        match self.form {
            ContainerKind::TarGz => true,
            ContainerKind::Unfinished | ContainerKind::Unpacked | ContainerKind::Tar => false,
        }
    }

    pub fn damaged(&self, why: impl Display) -> Error {
        Error::Damaged(format!("{} is damaged or is no archive of a run: {why}", self.path.display()))
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        self.read_at_most(name, u64::MAX)
    }

    pub fn read_at_most(&self, name: &str, max_bytes: u64) -> Result<Vec<u8>> {
        self.with_file(name, 0, |file| {
            let mut contents = Vec::new();
            file.take(max_bytes).read_to_end(&mut contents)?;
            Ok(contents)
        })
    }

    /// The `offset` to start reading at must be 0, unless this is a folder.
    pub(super) fn with_file<T>(
        &self,
        name: &str,
        offset: u64,
        read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Result<T> {
        let outcome = if self.is_folder() {
            self.open_in_folder(name, offset).and_then(|mut file| read(&mut file))
        } else {
            self.with_tar_file(name, read)
        };
        outcome.map_err(|error| self.unreadable(&format!("{name}: "), &error))
    }

    fn with_tar_file<T>(
        &self,
        name: &str,
        read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        // The visitor is called for every file, and `read` can be called only once.
        let mut read = Some(read);
        let mut value = None;
        self.each_tar_file(&mut |found, file| {
            if found != name {
                return Ok(ControlFlow::Continue(()));
            }
            if let Some(read) = read.take() {
                value = Some(read(file)?);
            }
            Ok(ControlFlow::Break(()))
        })?;
        value.ok_or_else(|| io::Error::other("it is missing"))
    }

    /// Visits every file of a tar. In a folder it visits only the `expected` ones, since a user may keep others there.
    pub(super) fn each_file(
        &self,
        expected: &[&str],
        visit: &mut dyn FnMut(&str, &mut dyn Read) -> io::Result<()>,
    ) -> Result<()> {
        let visited = if self.is_folder() {
            let mut present = expected.iter().filter(|name| self.path.join(name).exists());
            present.try_for_each(|name| visit(name, &mut self.open_in_folder(name, 0)?))
        } else {
            self.each_tar_file(&mut |name, file| visit(name, file).map(ControlFlow::Continue))
        };
        visited.map_err(|error| self.unreadable("", &error))
    }

    fn each_tar_file(&self, visit: &mut FileVisitor<'_>) -> io::Result<()> {
        tar_reader::each_file(&self.path, self.is_gzipped(), visit)
    }

    fn open_in_folder(&self, name: &str, offset: u64) -> io::Result<File> {
        let path = self.path.join(name);
        let metadata = fs::metadata(&path)?;
        if !metadata.is_file() {
            return Err(limits::not_a_plain_file(name));
        }
        limits::check_file_size(name, metadata.len())?;
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    fn unreadable(&self, prefix: &str, error: &io::Error) -> Error {
        // An error of the operating system, such as a denied permission, says nothing about the contents.
        if error.raw_os_error().is_some() && error.kind() != io::ErrorKind::NotFound {
            return Error::System(format!("cannot read {}: {error}", self.path.display()));
        }
        self.damaged(format!("{prefix}{}", shortened(&error.to_string(), MAX_PARSE_ERROR_BYTES)))
    }
}

fn form_of_file(path: &Path) -> io::Result<ContainerKind> {
    let mut file = BufReader::new(File::open(path)?);
    Ok(if file.fill_buf()?.starts_with(&GZIP_MAGIC) { ContainerKind::TarGz } else { ContainerKind::Tar })
}

fn form_of_folder(path: &Path) -> Result<ContainerKind> {
    if !path.join(PLAN).exists() {
        let hint = unfinished_in(path).pop().map(|folder| format!(", but {} does", folder.display()));
        return Err(not_a_run(path, &format!("holds no {PLAN}{}", hint.unwrap_or_default())));
    }
    Ok(if path.join(MANIFEST).exists() { ContainerKind::Unpacked } else { ContainerKind::Unfinished })
}

fn not_a_run(path: &Path, why: &str) -> Error {
    let path = path.display();
    Error::Input(format!("{path} {why}: name an archive (.tar.gz) or the folder of an unfinished run"))
}
