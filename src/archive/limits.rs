//! How large a stored run may be. An archive may come from anyone, and real ones stay far below these limits.

use std::io;

use super::{EVENTS, MANIFEST, PLAN};

pub(super) const MAX_TAR_ENTRIES: usize = 64;
/// For a file that is parsed whole. A plan with the maximum number of points has a quarter as many.
pub(super) const MAX_JSON_VALUES: usize = 500_000;
/// For a long name or a set of attributes, which a tar keeps in an entry of its own.
pub(super) const MAX_TAR_EXTENSION_BYTES: u64 = 64 << 10;
/// The recorder shortens a record's text to stay below this.
pub(super) const MAX_LINE_BYTES: u64 = 64 << 20;
/// For a line of the events or the telemetry, which takes up to 200 bytes a value while it is parsed.
pub(super) const MAX_LINE_VALUES: usize = 1_000_000;
/// A record has two for each of its chunks.
pub(super) const MAX_RECORD_VALUES: usize = 3_000_000;
pub(super) const MAX_MANIFEST_BYTES: u64 = 1 << 20;
pub(super) const MAX_PLAN_BYTES: u64 = 16 << 20;
pub(super) const MAX_EVENTS_BYTES: u64 = 256 << 20;
/// A file of real events reaches its limit of bytes sooner.
pub(super) const MAX_EVENTS: u64 = 4_000_000;

pub(super) fn check_file_size(name: &str, size: u64) -> io::Result<()> {
    let max_bytes: u64 = match name {
        MANIFEST => MAX_MANIFEST_BYTES,
        PLAN => MAX_PLAN_BYTES,
        EVENTS => MAX_EVENTS_BYTES,
        // The long journals are streamed, and a derived file is read only as far as its records explain it.
        _ => u64::MAX,
    };
    if size > max_bytes {
        return Err(io::Error::other(format!("{name} is past its limit of {} MiB", max_bytes >> 20)));
    }
    Ok(())
}

/// The error for anything but a plain file, which could be endless or lead out of the archive.
pub(super) fn not_a_plain_file(name: &str) -> io::Error {
    io::Error::other(format!("{name} is a link or a device, not a plain file"))
}
