//! How large a stored run may be. An archive may come from anyone, and real ones stay far below these.

use super::{EVENTS, MANIFEST, PLAN, REQUESTS, TELEMETRY};

pub(super) const ENTRIES: usize = 64;
/// In a file that is parsed whole. A plan of the most points has a quarter of that.
pub(super) const JSON_VALUES: usize = 500_000;
/// A long name or a set of attributes, which a tar keeps in an entry of its own.
pub(super) const EXTENSION_BYTES: u64 = 64 << 10;
/// The recorder cuts text short of this.
pub(super) const LINE_BYTES: u64 = 64 << 20;

/// Real records shrink to about a fifth, and a file made to fill memory to a thousandth.
pub(super) fn unpacked_bytes(packed_bytes: u64) -> u64 {
    packed_bytes.saturating_mul(200).saturating_add(256 << 20)
}

/// The two long journals are streamed. The other files are held in memory.
pub(super) fn file_bytes(name: &str) -> u64 {
    match name {
        REQUESTS | TELEMETRY => u64::MAX,
        MANIFEST => 1 << 20,
        PLAN => 16 << 20,
        EVENTS => 256 << 20,
        _ => 1 << 30,
    }
}
