//! How large a stored run may be. An archive may come from anyone, and real ones stay far below these limits.

use std::io;

use super::{EVENTS, MANIFEST, PLAN, REQUESTS, TELEMETRY};

pub(super) const MAX_TAR_ENTRIES: usize = 64;
/// For a file that is parsed whole. A plan with the maximum number of points has a quarter as many.
pub(super) const MAX_JSON_VALUES: usize = 500_000;
/// For a long name or a set of attributes, which a tar keeps in an entry of its own.
pub(super) const MAX_TAR_EXTENSION_BYTES: u64 = 64 << 10;
/// The recorder shortens a record's text to stay below this.
pub(super) const MAX_LINE_BYTES: u64 = 64 << 20;

/// Real records compress to about a fifth, and a decompression bomb to a thousandth.
pub(super) fn max_unpacked_bytes(packed_bytes: u64) -> u64 {
    packed_bytes.saturating_mul(200).saturating_add(256 << 20)
}

pub(super) fn check_file_size(name: &str, size: u64) -> io::Result<()> {
    // The two long journals are streamed. The other files are held in memory.
    let max_bytes: u64 = match name {
        REQUESTS | TELEMETRY => u64::MAX,
        MANIFEST => 1 << 20,
        PLAN => 16 << 20,
        EVENTS => 256 << 20,
        _ => 1 << 30,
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
