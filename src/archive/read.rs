//! Reads a sealed archive or an unfinished folder, by streaming and without unpacking anything.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{EVENTS, PLAN, Position, REQUESTS, TELEMETRY};
use crate::analysis::{self, ArchiveId, Journals, Summary};
use crate::digest;
use crate::error::{Error, Result};
use crate::record::{Event, FORMAT_VERSION, Record, RunInfo, Sample};

/// A line with a reply of the greatest length, all escaped, still fits.
const MAX_LINE_BYTES: u64 = 256 << 20;
const MAX_PLAN_BYTES: u64 = 64 << 20;

pub(crate) struct Stored {
    pub run: RunInfo,
    pub events: Vec<Event>,
    files: Files,
    from: Position,
}

struct Files {
    path: PathBuf,
    sealed: bool,
}

impl Stored {
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = path
            .metadata()
            .map_err(|error| Error::Input(format!("cannot open {}: {error}", path.display())))?;
        if metadata.is_dir() && !path.join(PLAN).exists() {
            let what = "name an archive (.tar.gz) or the folder of an unfinished run";
            return Err(Error::Input(format!("{} holds no {PLAN}: {what}", path.display())));
        }
        let files = Files { path: path.to_owned(), sealed: !metadata.is_dir() };
        let run = files.run_info()?;
        let mut events = Vec::new();
        files.each_line(EVENTS, 0, &mut |event| events.push(event))?;
        Ok(Self { run, events, files, from: Position::default() })
    }

    /// Computes every figure from the records.
    pub fn summary(&self) -> Result<Summary> {
        Ok(self.analysis()?.summary)
    }

    pub fn analysis(&self) -> Result<analysis::Analysis> {
        let mut analysis = analysis::analyse(&self.run, &self.events, self)?;
        let summary = &mut analysis.summary;
        if self.files.sealed {
            let sha256 = digest::of_path(&self.files.path).map_err(|error| self.files.damaged(error))?;
            summary.archive = Some(ArchiveId { path: self.files.path.display().to_string(), sha256 });
        }
        Ok(analysis)
    }

    /// Leaves out what a folder held before that.
    pub fn starting_at(self, from: Position) -> Self {
        Self { from, ..self }
    }
}

impl Journals for Stored {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()> {
        self.files.each_line(REQUESTS, self.from.requests, visit)
    }

    fn each_sample(&self, visit: &mut dyn FnMut(Sample)) -> Result<()> {
        self.files.each_line(TELEMETRY, self.from.telemetry, visit)
    }
}

impl Files {
    fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::Damaged(format!("{} is damaged or is no archive of a run: {why}", self.path.display()))
    }

    fn run_info(&self) -> Result<RunInfo> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        let mut json = Vec::new();
        self.with_file(PLAN, 0, &mut |file| file.take(MAX_PLAN_BYTES).read_to_end(&mut json).map(drop))?;
        let unreadable = |error: serde_json::Error| self.damaged(format!("{PLAN}: {error}"));
        let Versioned { format_version } = serde_json::from_slice(&json).map_err(unreadable)?;
        if format_version > FORMAT_VERSION {
            return Err(Error::Input(format!(
                "{} has format {format_version}, and this version reads up to {FORMAT_VERSION}: upgrade bench-serving",
                self.path.display()
            )));
        }
        serde_json::from_slice(&json).map_err(unreadable)
    }

    fn each_line<T: DeserializeOwned>(&self, name: &str, from: u64, visit: &mut dyn FnMut(T)) -> Result<()> {
        self.with_file(name, from, &mut |file| {
            let (mut file, mut line) = (BufReader::with_capacity(1 << 16, file), Vec::new());
            for number in 1.. {
                line.clear();
                let length = (&mut file).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
                let torn = !line.ends_with(b"\n") && length < MAX_LINE_BYTES;
                // The last line of a folder may still be being written, or have been cut by a crash.
                if length == 0 || (torn && !self.sealed) {
                    break;
                }
                visit(
                    serde_json::from_slice(&line)
                        .map_err(|error| io::Error::other(format!("line {number}: {error}")))?,
                );
            }
            Ok(())
        })
    }

    fn with_file(
        &self,
        name: &str,
        from: u64,
        read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>,
    ) -> Result<()> {
        let mut open_and_read = || {
            if !self.sealed {
                let mut file = File::open(self.path.join(name))?;
                file.seek(SeekFrom::Start(from))?;
                return read(&mut file);
            }
            let mut tar = tar::Archive::new(GzDecoder::new(File::open(&self.path)?));
            // Raw, because extension headers are read into memory whatever their size.
            for entry in tar.entries()?.raw(true) {
                let mut entry = entry?;
                let path = entry.path_bytes();
                if path.strip_prefix(b"./").unwrap_or(&path) == name.as_bytes() {
                    return read(&mut entry);
                }
            }
            Err(io::Error::other("it is missing"))
        };
        open_and_read().map_err(|error| match error.raw_os_error() {
            // The system's refusal says nothing about the contents.
            Some(_) if error.kind() != io::ErrorKind::NotFound => {
                Error::System(format!("cannot read {}: {error}", self.path.display()))
            }
            _ => self.damaged(format!("{name}: {error}")),
        })
    }
}
