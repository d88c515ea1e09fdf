//! JSON Lines files that are only appended to, and what a crash leaves of them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BUFFER_BYTES, EVENTS, REQUESTS, TELEMETRY, limits};
use crate::base::error::{Error, Result};
use crate::base::json;

/// So that a power cut loses less than a second of records.
const SYNC_INTERVAL: Duration = Duration::from_millis(800);

pub(crate) struct Journal {
    /// The first error replaces the file and nothing more is written, so that only the last line can be torn.
    file: Result<BufWriter<File>, String>,
    path: PathBuf,
    has_unsynced_lines: bool,
    synced_at: Instant,
}

impl Journal {
    pub(super) fn open(path: PathBuf) -> Result<Self> {
        let file =
            File::options().append(true).open(&path).map_err(|error| Error::cannot_write(&path, error))?;
        Ok(Self {
            file: Ok(BufWriter::with_capacity(BUFFER_BYTES, file)),
            path,
            has_unsynced_lines: false,
            synced_at: Instant::now(),
        })
    }

    pub fn append(&mut self, line: &impl Serialize) -> Result<()> {
        self.has_unsynced_lines = true;
        self.try_write(|file| {
            serde_json::to_writer(&mut *file, line)?;
            file.write_all(b"\n")
        })?;
        self.sync_if_due()
    }

    /// After this the lines survive a crash of the process.
    pub fn flush(&mut self) -> Result<()> {
        self.try_write(Write::flush)?;
        self.sync_if_due()
    }

    /// After this the lines survive a crash of the machine.
    pub fn sync(&mut self) -> Result<()> {
        self.try_write(Write::flush)?;
        if self.has_unsynced_lines {
            self.has_unsynced_lines = false;
            self.try_write(|file| file.get_ref().sync_data())?;
            self.synced_at = Instant::now();
        }
        Ok(())
    }

    fn sync_if_due(&mut self) -> Result<()> {
        if self.synced_at.elapsed() >= SYNC_INTERVAL { self.sync() } else { Ok(()) }
    }

    fn try_write(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        if let Ok(file) = &mut self.file
            && let Err(error) = write(file)
        {
            self.file = Err(error.to_string());
        }
        match &self.file {
            Ok(_) => Ok(()),
            Err(why) => Err(Error::cannot_write(&self.path, why)),
        }
    }
}

/// Byte offsets into a folder's journals.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JournalPosition {
    pub(super) events: u64,
    pub(super) requests: u64,
    pub(super) telemetry: u64,
}

impl JournalPosition {
    pub const MIN: Self = Self { events: 0, requests: 0, telemetry: 0 };
    pub(super) const MAX: Self = Self { events: u64::MAX, requests: u64::MAX, telemetry: u64::MAX };

    /// The end of the last whole line that each journal has now.
    pub fn end_of(folder: &Path) -> Self {
        let end = |name| whole_lines_end(&folder.join(name)).unwrap_or(0);
        Self { events: end(EVENTS), requests: end(REQUESTS), telemetry: end(TELEMETRY) }
    }
}

/// The length of a file that is being written, without a last line that is not whole yet.
fn whole_lines_end(path: &Path) -> io::Result<u64> {
    let file = File::open(path)?;
    let mut buffer = [0; 4096];
    let mut end = file.metadata()?.len();
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let block = &mut buffer[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(newline) = memchr::memrchr(b'\n', block) {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// Visits each line, and gives the number of bytes that the lines take.
///
/// If it `may_be_torn`, the journal ends at a last line that is not whole, or where a power cut left zeros.
pub(super) fn each_line<T: DeserializeOwned>(
    file: &mut dyn Read,
    may_be_torn: bool,
    max_values: usize,
    visit: &mut dyn FnMut(T) -> io::Result<()>,
) -> io::Result<u64> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
    let mut line = Vec::new();
    let mut whole_bytes = 0;
    for number in 1_u64.. {
        line.clear();
        let length = (&mut file).take(limits::MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
        if length == limits::MAX_LINE_BYTES {
            return Err(io::Error::other(format!("line {number} is past the limit of {} MiB", length >> 20)));
        }
        if length == 0 || (may_be_torn && !line.ends_with(b"\n")) {
            break;
        }
        if line.len() > max_values && json::weight(&line) > max_values {
            return Err(io::Error::other(format!("line {number} has over {max_values} values, the limit")));
        }
        match serde_json::from_slice(&line) {
            Ok(value) => visit(value)?,
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error) => {
                // A crash leaves broken syntax, never well-formed JSON of the wrong shape.
                let could_be_torn = may_be_torn && !error.is_data();
                if could_be_torn && (line.contains(&0) || is_at_end(&mut file)?) {
                    break;
                }
                return Err(io::Error::other(format!("line {number}: {error}")));
            }
        }
        whole_bytes += length;
    }
    Ok(whole_bytes)
}

fn is_at_end(file: &mut impl BufRead) -> io::Result<bool> {
    Ok(file.fill_buf()?.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut bytes: &[u8], may_be_torn: bool) -> Option<(Vec<Vec<u8>>, u64)> {
        let mut lines = Vec::new();
        let mut keep = |line| {
            lines.push(line);
            Ok(())
        };
        let whole_bytes = each_line(&mut bytes, may_be_torn, 10, &mut keep).ok()?;
        Some((lines, whole_bytes))
    }

    #[test]
    fn what_a_crash_leaves_ends_an_unfinished_journal() {
        for tail in ["", "[2", "[2]", "[2,\n", "\0\0\0", "[2\0\0\n[3]\n"] {
            assert_eq!(read(format!("[1]\n{tail}").as_bytes(), true), Some((vec![vec![1]], 4)), "{tail:?}");
        }
    }

    #[test]
    fn other_damage_is_never_skipped() {
        assert_eq!(read(b"[1]\n[2\n[3]\n", true), None);
        assert_eq!(read(b"[1]\n[\"a\"]\n", true), None);
        assert_eq!(read(b"[1]\n[2", false), None);
    }
}
