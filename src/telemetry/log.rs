//! Follows the server's log, as `tail -F` does, for the errors that never reach a client.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Collector;
use crate::base::error::{Error, Result};
use crate::engine::errors::harmony_kind;
use crate::engine::series::LOG_KINDS;
use crate::model::record::{LogLine, Reading, Series};

const OUT_OF_MEMORY_PATTERNS: [&str; 6] = [
    "out of memory",
    "outofmemoryerror",
    "cannot allocate memory",
    "failed to allocate",
    "std::bad_alloc",
    "oom-kill",
];
const CRASH_PATTERNS: [&str; 11] = [
    "segmentation fault",
    "segfault encountered",
    "core dumped",
    "enginedeaderror",
    "encountered a fatal error",
    "died unexpectedly",
    "scheduler hit an exception",
    "cuda error",
    "illegal memory access",
    "ggml_assert",
    "terminate called after",
];
/// Only the start of a longer line is looked at.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// A log that grows faster than this between two readings is caught up with later.
const MAX_BYTES_PER_READING: u64 = 64 << 20;
/// The lines of each kind that one reading keeps as examples.
const MAX_KEPT_LINES_PER_KIND: usize = 2;

pub(super) struct LogCollector {
    path: PathBuf,
    file: BufReader<File>,
    /// The start of a line whose end has not been written.
    partial_line: Vec<u8>,
    /// The lines of each kind since the last reading.
    counts: [u64; LOG_KINDS.len()],
    /// Whether to keep lines, which may quote a reply, or only to count them.
    keep_text: bool,
}

impl LogCollector {
    /// What the log already holds is not read.
    pub fn open(path: &Path, keep_text: bool) -> Result<Self> {
        let file = open_at_end(path).map_err(|error| {
            let fix = "Send the server's output to a file, as with `> server.log 2>&1`";
            Error::Input(format!("--server-log {}: {error}. {fix}", path.display()))
        })?;
        Ok(Self {
            path: path.to_owned(),
            file,
            partial_line: Vec::new(),
            counts: Default::default(),
            keep_text,
        })
    }

    fn read_new(&mut self, kept: &mut Vec<LogLine>) -> io::Result<()> {
        self.read_lines(kept)?;
        if self.was_rotated_or_truncated()? {
            self.file = BufReader::new(File::open(&self.path)?);
            self.partial_line.clear();
            self.read_lines(kept)?;
        }
        Ok(())
    }

    fn was_rotated_or_truncated(&mut self) -> io::Result<bool> {
        let open_inode = self.file.get_ref().metadata()?.ino();
        let position = self.file.stream_position()?;
        // A log that is missing for now may come back.
        let Ok(at_path) = self.path.metadata() else { return Ok(false) };
        Ok(at_path.ino() != open_inode || at_path.len() < position)
    }

    fn read_lines(&mut self, kept: &mut Vec<LogLine>) -> io::Result<()> {
        let mut piece = Vec::new();
        let mut bytes_read = 0;
        while bytes_read < MAX_BYTES_PER_READING {
            piece.clear();
            (&mut self.file).take(MAX_LINE_BYTES).read_until(b'\n', &mut piece)?;
            if piece.is_empty() {
                break;
            }
            bytes_read += piece.len() as u64;
            if (self.partial_line.len() as u64) < MAX_LINE_BYTES {
                self.partial_line.extend_from_slice(&piece);
            }
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.partial_line);
                self.count_line(String::from_utf8_lossy(&line).trim(), kept);
            }
        }
        Ok(())
    }

    fn count_line(&mut self, line: &str, kept: &mut Vec<LogLine>) {
        let Some(index) = kind_index(line) else { return };
        self.counts[index] += 1;
        let (kind, _) = LOG_KINDS[index];
        if self.keep_text && kept.iter().filter(|line| line.kind == kind).count() < MAX_KEPT_LINES_PER_KIND {
            kept.push(LogLine { kind: kind.to_owned(), text: line.to_owned() });
        }
    }
}

fn open_at_end(path: &Path) -> io::Result<BufReader<File>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let mut file = File::open(path)?;
    file.seek(SeekFrom::End(0))?;
    Ok(BufReader::new(file))
}

/// The index in `LOG_KINDS` of the first kind that the line is of.
fn kind_index(line: &str) -> Option<usize> {
    // A server that logs its requests repeats whatever a prompt says about errors.
    if line.contains("Received request") || line.contains("prompt: '") {
        return None;
    }
    let lower_case = line.to_lowercase();
    let has_any = |patterns: &[&str]| patterns.iter().any(|pattern| lower_case.contains(pattern));
    let is_of_kind: [bool; LOG_KINDS.len()] =
        [harmony_kind(line).is_some(), has_any(&OUT_OF_MEMORY_PATTERNS), has_any(&CRASH_PATTERNS)];
    is_of_kind.iter().position(|&found| found)
}

impl Collector for LogCollector {
    fn read(&mut self) -> Reading {
        let mut lines = Vec::new();
        if let Err(error) = self.read_new(&mut lines) {
            return Reading::failed(format!("cannot read {}: {error}", self.path.display()));
        }
        let counts = std::mem::take(&mut self.counts);
        let series = LOG_KINDS.iter().zip(counts).map(|((_, name), count)| Series::new(name, count as f64));
        Reading { lines, ..Reading::of(series.collect()) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn new_whole_lines_are_sorted_by_kind_through_a_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("server.log");
        let mut file = File::create(&path).unwrap();
        file.write_all(b"Segmentation fault, long ago\n").unwrap();
        let mut log = LogCollector::open(&path, true).unwrap();
        let mut counts = || log.read().series.iter().map(|series| series.value as u64).collect::<Vec<_>>();

        file.write_all(
            b"INFO Received request 1: prompt: 'why CUDA out of memory?'\n\xff[W] Unexpected token 0 while",
        )
        .unwrap();
        assert_eq!(counts(), [0, 0, 0]);
        file.write_all(b" expecting start token 200006\r\nCUDA error: out of memory\n").unwrap();
        assert_eq!(counts(), [1, 1, 0]);
        std::fs::rename(&path, folder.path().join("old")).unwrap();
        std::fs::write(&path, format!("{}\nEngineDeadError\n", "x".repeat(100_000))).unwrap();
        assert_eq!(counts(), [0, 0, 1]);
        std::fs::write(&path, "GGML_ASSERT(x) failed\n").unwrap();
        assert_eq!(counts(), [0, 0, 1]);
    }
}
