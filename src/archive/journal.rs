//! JSON Lines files that are only appended to, and what a crash leaves of them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::limits;
use crate::base::error::{Error, Result};

/// A power cut then costs under a second.
const SYNC_EVERY: Duration = Duration::from_millis(800);

pub(crate) struct Journal {
    /// After one failure nothing more is written, so that only the last line can be torn.
    file: Result<BufWriter<File>, String>,
    path: PathBuf,
    unsynced: bool,
    synced_at: Instant,
}

impl Journal {
    pub(super) fn open(path: PathBuf) -> Result<Self> {
        let file =
            File::options().append(true).open(&path).map_err(|error| Error::cannot_write(&path, error))?;
        Ok(Self {
            file: Ok(BufWriter::with_capacity(1 << 16, file)),
            path,
            unsynced: false,
            synced_at: Instant::now(),
        })
    }

    pub fn append(&mut self, line: &impl Serialize) -> Result<()> {
        self.unsynced = true;
        self.attempt(|file| {
            serde_json::to_writer(&mut *file, line)?;
            file.write_all(b"\n")
        })?;
        self.sync_if_due()
    }

    /// From here on the lines survive the process.
    pub fn flush(&mut self) -> Result<()> {
        self.attempt(Write::flush)?;
        self.sync_if_due()
    }

    /// From here on they survive the machine.
    pub fn sync(&mut self) -> Result<()> {
        self.attempt(Write::flush)?;
        if std::mem::take(&mut self.unsynced) {
            self.attempt(|file| file.get_ref().sync_data())?;
            self.synced_at = Instant::now();
        }
        Ok(())
    }

    fn sync_if_due(&mut self) -> Result<()> {
        if self.synced_at.elapsed() >= SYNC_EVERY { self.sync() } else { Ok(()) }
    }

    fn attempt(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        if let Ok(file) = &mut self.file
            && let Err(error) = write(file)
        {
            self.file = Err(error.to_string());
        }
        self.file.as_ref().map(drop).map_err(|why| Error::cannot_write(&self.path, why))
    }
}

/// The length of a file that is being written, without a line that is not whole yet.
pub(super) fn whole_lines_end(path: &Path) -> io::Result<u64> {
    let (file, mut block) = (File::open(path)?, [0; 4096]);
    let mut end = file.metadata()?.len();
    while end > 0 {
        let from = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - from) as usize];
        file.read_exact_at(block, from)?;
        if let Some(at) = memchr::memrchr(b'\n', block) {
            return Ok(from + at as u64 + 1);
        }
        end = from;
    }
    Ok(0)
}

/// Visits each line, and gives the bytes that they take.
///
/// If it `may_be_torn`, the journal ends at a last line that is not whole, or where a power cut left zeros.
pub(super) fn each_line<T: DeserializeOwned>(
    file: &mut dyn Read,
    may_be_torn: bool,
    visit: &mut dyn FnMut(T),
) -> io::Result<u64> {
    let (mut file, mut line, mut whole_bytes) = (BufReader::with_capacity(1 << 16, file), Vec::new(), 0);
    for number in 1_u64.. {
        line.clear();
        let length = (&mut file).take(limits::LINE_BYTES).read_until(b'\n', &mut line)? as u64;
        if length == limits::LINE_BYTES {
            return Err(io::Error::other(format!("line {number} is past the limit of {} MiB", length >> 20)));
        }
        if length == 0 || (may_be_torn && !line.ends_with(b"\n")) {
            break;
        }
        match serde_json::from_slice(&line) {
            Ok(value) => visit(value),
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error)
                if may_be_torn && !error.is_data() && (line.contains(&0) || file.fill_buf()?.is_empty()) =>
            {
                break;
            }
            Err(error) => return Err(io::Error::other(format!("line {number}: {error}"))),
        }
        whole_bytes += length;
    }
    Ok(whole_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut bytes: &[u8], may_be_torn: bool) -> Option<(Vec<Vec<u8>>, u64)> {
        let mut lines = Vec::new();
        let whole_bytes = each_line(&mut bytes, may_be_torn, &mut |line| lines.push(line)).ok()?;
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
