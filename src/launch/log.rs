//! The file that takes a launched server's output.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::base::text::shortened;
use crate::client::Secrets;

const TAIL_LINES: usize = 20;
const TAIL_BYTES: u64 = 64 << 10;
const MAX_LINE_BYTES: usize = 400;

/// Only its owner may read it, since engines print their keys.
pub(super) fn create(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
    File::options().create_new(true).append(true).mode(0o600).open(path)
}

/// Its last lines, without secrets. Empty if it cannot be read.
pub(crate) fn log_tail(path: &Path, secrets: &Secrets) -> Vec<String> {
    let Ok((is_cut, bytes)) = read_end(path) else { return Vec::new() };
    let text = String::from_utf8_lossy(&bytes);
    // A line that was cut may start inside a secret. Of a progress bar, only the last state counts.
    let lines = text
        .lines()
        .skip(is_cut.into())
        .filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()));
    let lines: Vec<&str> = lines.collect();
    let redacted =
        |line: &&str| shortened(&Secrets::named_in(line).redact(&secrets.redact(line)), MAX_LINE_BYTES);
    lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(redacted).collect()
}

fn read_end(path: &Path) -> io::Result<(bool, Vec<u8>)> {
    let mut file = File::open(path)?;
    let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    Ok((start > 0, bytes))
}
