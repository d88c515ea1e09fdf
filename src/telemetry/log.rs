//! Follows the server's log, as `tail -F` does, for the errors that never reach a client.

use std::collections::HashSet;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Collector, Occasion};
use crate::base::error::{Error, Result};
use crate::engine::log::{ends_in_header, is_harmony_error, repeating_request};
use crate::engine::series::{LOG_ALL, LOG_ENDED_IN_HEADER, LOG_KINDS};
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
/// Far more than can be streaming at once.
const MAX_REMEMBERED_REQUESTS: usize = 100_000;

pub(super) struct LogCollector {
    path: PathBuf,
    file: BufReader<File>,
    /// The start of a line whose end has not been written.
    partial_line: Vec<u8>,
    new_lines: NewLines,
    /// The hashes of the ids of the requests whose repeated error has been counted.
    counted_requests: HashSet<u64>,
    /// Whether to keep lines, which may quote a reply, or only to count them.
    keep_text: bool,
}

/// What the log gained since the last reading.
#[derive(Default)]
struct NewLines {
    all: u64,
    by_kind: [u64; LOG_KINDS.len()],
    ended_in_header: u64,
    kept: Vec<LogLine>,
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
            new_lines: NewLines::default(),
            counted_requests: HashSet::new(),
            keep_text,
        })
    }

    fn read_new(&mut self) -> io::Result<()> {
        self.read_lines()?;
        if self.was_rotated_or_truncated()? {
            self.file = BufReader::new(File::open(&self.path)?);
            self.partial_line.clear();
            self.read_lines()?;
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

    fn read_lines(&mut self) -> io::Result<()> {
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
                self.count_line(String::from_utf8_lossy(&line).trim());
            }
        }
        Ok(())
    }

    fn count_line(&mut self, line: &str) {
        self.new_lines.all += 1;
        let Some(index) = kind_index(line) else { return };
        if ends_in_header(line) {
            self.new_lines.ended_in_header += 1;
        }
        if let Some(id) = repeating_request(line) {
            let is_new = self.remember_request(id);
            if !is_new {
                return;
            }
        }
        let NewLines { by_kind, kept, .. } = &mut self.new_lines;
        by_kind[index] += 1;
        let (kind, _) = LOG_KINDS[index];
        if self.keep_text && kept.iter().filter(|line| line.kind == kind).count() < MAX_KEPT_LINES_PER_KIND {
            kept.push(LogLine { kind: kind.to_owned(), text: line.to_owned() });
        }
    }

    /// Gives whether the request is new.
    fn remember_request(&mut self, id: &str) -> bool {
        if self.counted_requests.len() >= MAX_REMEMBERED_REQUESTS {
            self.counted_requests.clear();
        }
        let hash = self.counted_requests.hasher().hash_one(id);
        self.counted_requests.insert(hash)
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
        [is_harmony_error(line), has_any(&OUT_OF_MEMORY_PATTERNS), has_any(&CRASH_PATTERNS)];
    is_of_kind.iter().position(|&found| found)
}

impl Collector for LogCollector {
    fn read(&mut self, _: Occasion) -> Reading {
        if let Err(error) = self.read_new() {
            return Reading::failed(format!("cannot read {}: {error}", self.path.display()));
        }
        let NewLines { all, by_kind, ended_in_header, kept } = std::mem::take(&mut self.new_lines);
        let counts = LOG_KINDS
            .into_iter()
            .zip(by_kind)
            .chain([(LOG_ENDED_IN_HEADER, ended_in_header), (LOG_ALL, all)]);
        let series = counts.map(|((_, name), count)| Series::new(name, count as f64));
        Reading { lines: kept, ..Reading::of(series.collect()) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::model::record::When;

    fn count(reading: &Reading, name: &str) -> u64 {
        reading.series.iter().find(|series| series.name == name).unwrap().value as u64
    }

    fn counts_by_kind(reading: &Reading) -> [u64; 3] {
        LOG_KINDS.map(|(_, name)| count(reading, name))
    }

    /// The reading after each addition to a log.
    fn readings<const N: usize>(additions: [(When, &str); N]) -> [Reading; N] {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut log = LogCollector::open(file.path(), true).unwrap();
        additions.map(|(when, text)| {
            file.write_all(text.as_bytes()).unwrap();
            log.read(Occasion { when, ..Occasion::default() })
        })
    }

    #[test]
    fn vllms_line_is_also_counted_apart() {
        let line = "(APIServer pid=1) WARNING 12-26 10:27:53 [harmony.py:142] Harmony parser ended in a \
                    non-terminal state; returning the recovered raw output.\n";
        let [during] = readings([(When::During, &line.repeat(5))]);
        assert_eq!(counts_by_kind(&during), [5, 0, 0]);
        assert_eq!(count(&during, LOG_ENDED_IN_HEADER.1), 5);
    }

    #[test]
    fn tensorrt_llms_line_counts_once_a_request() {
        let line = |second: u32, id: u32| {
            format!(
                "[10:00:{second}] [TRT-LLM] [E] Streaming: Failed to process token batch of {second} tokens \
                 for request {id}\n"
            )
        };
        let first = [line(1, 7), line(2, 7), line(2, 70)].concat();
        let second = [line(3, 7), line(3, 70), line(3, 8)].concat();
        let all = readings([(When::Before, &first), (When::After, &second)]);
        assert_eq!(all.each_ref().map(counts_by_kind), [[2, 0, 0], [1, 0, 0]]);
    }

    #[test]
    fn ollamas_lines_count_but_not_its_warning_about_a_tools_name() {
        let text = "level=WARN source=harmonyparser.go:112 msg=\"harmony parser: found message start tag in the \
                    middle of the content\" content=!<|start|>\n\
                    level=ERROR msg=\"harmony parser: missing role in header\" header=\"\"\n\
                    level=WARN msg=\"harmony parser: no reverse mapping found for function name\"\n";
        let [reading] = readings([(When::During, text)]);
        assert_eq!(counts_by_kind(&reading), [2, 0, 0]);
        assert_eq!(count(&reading, LOG_ALL.1), 3);
    }

    #[test]
    fn new_whole_lines_are_sorted_by_kind_through_a_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("server.log");
        let mut file = File::create(&path).unwrap();
        file.write_all(b"Segmentation fault, long ago\n").unwrap();
        let mut log = LogCollector::open(&path, true).unwrap();
        let mut counts = || counts_by_kind(&log.read(Occasion::default()));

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
