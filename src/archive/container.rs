//! The files of a folder or a tar, streamed one at a time. Nothing is ever unpacked.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use tar::{EntryType, PaxExtensions};

use super::{MANIFEST, PLAN, limits};
use crate::base::error::{Error, Result};
use crate::base::text::shortened;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// A run that is still going, or was killed.
    Unfinished,
    /// The folder that an archive was unpacked into.
    Unpacked,
    /// An archive that a browser has decompressed.
    Tar,
    TarGz,
}

pub(crate) struct Container {
    pub path: PathBuf,
    pub form: Form,
}

type Visitor<'a> = dyn FnMut(&str, &mut dyn Read) -> io::Result<ControlFlow<()>> + 'a;

impl Container {
    pub fn open(path: &Path) -> Result<Self> {
        let unopened = |error: io::Error| Error::Input(format!("cannot open {}: {error}", path.display()));
        let refuse = |why: &str| {
            let fix = "name an archive (.tar.gz) or the folder of an unfinished run";
            Err(Error::Input(format!("{} {why}: {fix}", path.display())))
        };
        let metadata = path.metadata().map_err(unopened)?;
        let form = if metadata.is_file() {
            let mut file = BufReader::new(File::open(path).map_err(unopened)?);
            if file.fill_buf().map_err(unopened)?.starts_with(&GZIP_MAGIC) { Form::TarGz } else { Form::Tar }
        } else if !metadata.is_dir() {
            return refuse("is a pipe or a device, which cannot be read twice");
        } else if !path.join(PLAN).exists() {
            let inside = super::find::unfinished_in(path)
                .pop()
                .map(|folder| format!(", but {} does", folder.display()));
            return refuse(&format!("holds no {PLAN}{}", inside.unwrap_or_default()));
        } else if path.join(MANIFEST).exists() {
            Form::Unpacked
        } else {
            Form::Unfinished
        };
        Ok(Self { path: path.to_owned(), form })
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.form, Form::Unfinished | Form::Unpacked)
    }

    pub fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::Damaged(format!("{} is damaged or is no archive of a run: {why}", self.path.display()))
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        self.with_file(name, 0, |file| {
            let mut contents = Vec::new();
            file.read_to_end(&mut contents).map(|_| contents)
        })
    }

    /// Only in a folder can the reading start `from` elsewhere than 0.
    pub fn with_file<T>(
        &self,
        name: &str,
        from: u64,
        read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Result<T> {
        let outcome = if self.is_folder() {
            self.open_in_folder(name)
                .and_then(|mut file| file.seek(SeekFrom::Start(from)).and_then(|_| read(&mut file)))
        } else {
            let (mut read, mut value) = (Some(read), None);
            let walked = self.walk_tar(&mut |found, file| {
                value = read.take_if(|_| found == name).map(|read| read(file)).transpose()?;
                Ok(if value.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            });
            walked.and_then(|()| value.ok_or_else(|| io::Error::other("it is missing")))
        };
        outcome.map_err(|error| self.unreadable(&format!("{name}: "), &error))
    }

    /// Visits all of a tar, and those of a folder's files that are `expected`: the others are its owner's.
    pub(super) fn each_file(
        &self,
        expected: &[&str],
        visit: &mut dyn FnMut(&str, &mut dyn Read) -> io::Result<()>,
    ) -> Result<()> {
        let walked = if self.is_folder() {
            let mut present = expected.iter().filter(|name| self.path.join(name).exists());
            present.try_for_each(|name| visit(name, &mut self.open_in_folder(name)?))
        } else {
            self.walk_tar(&mut |name, file| visit(name, file).map(ControlFlow::Continue))
        };
        walked.map_err(|error| self.unreadable("", &error))
    }

    fn unreadable(&self, place: &str, error: &io::Error) -> Error {
        match error.raw_os_error() {
            // The system's refusal says nothing about the contents.
            Some(_) if error.kind() != io::ErrorKind::NotFound => {
                Error::System(format!("cannot read {}: {error}", self.path.display()))
            }
            // The tar library quotes what it could not parse.
            _ => self.damaged(format!("{place}{}", shortened(&error.to_string(), 300))),
        }
    }

    fn open_in_folder(&self, name: &str) -> io::Result<File> {
        let metadata = fs::metadata(self.path.join(name))?;
        if !metadata.is_file() {
            return Err(not_plain(name));
        }
        check_size(name, metadata.len())?;
        File::open(self.path.join(name))
    }

    fn walk_tar(&self, visit: &mut Visitor<'_>) -> io::Result<()> {
        let file = File::open(&self.path)?;
        let mut room = limits::unpacked_bytes(file.metadata()?.len());
        let file = BufReader::with_capacity(1 << 16, file);
        let bytes: Box<dyn Read> =
            if self.form == Form::TarGz { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let mut tar = tar::Archive::new(bytes);
        let mut long_path = None;
        // Raw, because the library would read an extension into memory whatever its size.
        for (index, entry) in tar.entries()?.raw(true).enumerate() {
            let mut entry = entry
                .map_err(|error| if index == 0 { io::Error::other("it is not a tar file") } else { error })?;
            if index >= limits::ENTRIES {
                return Err(io::Error::other(format!("it has over {} entries, the limit", limits::ENTRIES)));
            }
            room = room.checked_sub(entry.size()).ok_or_else(|| {
                io::Error::other("it unpacks to far more than real records would, past the limit")
            })?;
            let kind = entry.header().entry_type();
            if matches!(kind, EntryType::GNULongName | EntryType::XHeader | EntryType::XGlobalHeader) {
                long_path = extended_path(kind, &mut entry)?.or(long_path);
                continue;
            }
            let path = long_path.take().unwrap_or_else(|| entry.path_bytes().into_owned());
            if path.split(|&byte| byte == b'/').any(|part| part == b"..") {
                return Err(io::Error::other("an entry's path leads out of its folder"));
            }
            // An archive that was packed again may have gained a folder, and on macOS a `._` twin of each file.
            let name = String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
            if (kind.is_dir() && entry.size() == 0) || (kind.is_file() && name.starts_with("._")) {
                continue;
            }
            if !kind.is_file() {
                return Err(not_plain(&name));
            }
            check_size(&name, entry.size())?;
            if visit(&name, &mut entry)?.is_break() {
                return Ok(());
            }
        }
        // Reading to the end checks gzip's own checksum. `tar -i` would find whatever hides there.
        let mut tail = BufReader::new(tar.into_inner().take(room)).bytes();
        tail.try_for_each(|byte| {
            if byte? == 0 { Ok(()) } else { Err(io::Error::other("there is data after its end")) }
        })
    }
}

fn not_plain(name: &str) -> io::Error {
    io::Error::other(format!("{name} is a link or a device, not a plain file"))
}

fn check_size(name: &str, size: u64) -> io::Result<()> {
    match limits::file_bytes(name) {
        most if size > most => {
            Err(io::Error::other(format!("{name} is past its limit of {} MiB", most >> 20)))
        }
        _ => Ok(()),
    }
}

/// The name that an extension gives the next entry. `tar x` must not find other files than are read here.
fn extended_path(kind: EntryType, entry: &mut dyn Read) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    if entry.take(limits::EXTENSION_BYTES).read_to_end(&mut bytes)? as u64 == limits::EXTENSION_BYTES {
        return Err(io::Error::other("an entry's name or attributes are past their limit"));
    }
    let until_zero = |path: &[u8]| path.split(|&byte| byte == 0).next().map(<[u8]>::to_vec);
    if kind == EntryType::GNULongName {
        return Ok(until_zero(&bytes));
    }
    let mut path = None;
    for attribute in PaxExtensions::new(&bytes) {
        let attribute = attribute?;
        match attribute.key_bytes() {
            b"path" if kind == EntryType::XHeader => path = until_zero(attribute.value_bytes()),
            key if key == b"path" || key == b"size" || key.starts_with(b"GNU.sparse") => {
                return Err(io::Error::other("an entry's attributes change its contents"));
            }
            _ => {}
        }
    }
    Ok(path)
}
