//! How much memory an archive's contents may take, which grows with the size of its file.
//!
//! Made-up contents compress far better than measured ones, so a small file could otherwise stand for gigabytes.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io;

use super::limits::MAX_EVENTS;
use crate::analysis::PointSummary;
use crate::model::record::Sample;

/// In memory a series takes as much as this many of its labels.
const LABELS_PER_SERIES: u64 = 4;
/// As JSON, no label is shorter, nor any series for the labels that it counts as.
const MIN_LABEL_BYTES: u64 = 5;

#[derive(Clone, Copy)]
pub(super) struct Budget {
    packed_bytes: u64,
}

/// The distinct series of a run's telemetry, each of which the analysis has to remember.
pub(super) struct SeriesCount {
    hasher: RandomState,
    seen: HashSet<u64>,
    labels_left: u64,
}

/// Takes bytes until none are left.
struct ByteLimit(u64);

impl Budget {
    /// For a folder, whose files are as large as they look.
    pub const UNLIMITED: Self = Self { packed_bytes: u64::MAX };

    pub fn of_file(packed_bytes: u64) -> Self {
        Self { packed_bytes }
    }

    /// Real records compress to about a fifth, and a decompression bomb to a thousandth.
    pub fn unpacked_bytes(self) -> u64 {
        self.packed_bytes.saturating_mul(200).saturating_add(256 << 20)
    }

    /// A real record has several times of its own, which take more than this in any compression.
    pub fn records(self) -> u64 {
        self.packed_bytes / 8 + 100_000
    }

    /// The longest sweep has 50,000. Any more are of rounds, each of which has a record too.
    pub fn events(self) -> u64 {
        (self.packed_bytes / 16 + 250_000).min(MAX_EVENTS)
    }

    /// For the JSON of what is held whole: the events, and the points with their windows, rounds and SLOs.
    pub fn held_bytes(self) -> u64 {
        self.packed_bytes.saturating_mul(40).saturating_add(16 << 20)
    }

    pub fn allows_points(self, points: &[PointSummary]) -> bool {
        self.packed_bytes == u64::MAX || serde_json::to_writer(ByteLimit(self.held_bytes()), points).is_ok()
    }

    pub fn series(self) -> SeriesCount {
        let labels_left = self.packed_bytes.saturating_mul(2).saturating_add(2_000_000);
        SeriesCount { hasher: RandomState::new(), seen: HashSet::new(), labels_left }
    }
}

impl SeriesCount {
    /// Whether any telemetry of this size would fit, so that it need not be read to tell.
    pub fn has_room_for_any(&self, telemetry_bytes: u64) -> bool {
        telemetry_bytes / MIN_LABEL_BYTES <= self.labels_left
    }

    pub fn add(&mut self, sample: &Sample) -> io::Result<()> {
        let source = self.hasher.hash_one((&sample.point, &sample.source));
        self.count(source, 0)?;
        for series in &sample.reading.series {
            self.count(self.hasher.hash_one((source, &series.name, &series.labels)), series.labels.len())?;
        }
        Ok(())
    }

    fn count(&mut self, hash: u64, labels: usize) -> io::Result<()> {
        if !self.seen.insert(hash) {
            return Ok(());
        }
        let Some(left) = self.labels_left.checked_sub(LABELS_PER_SERIES + labels as u64) else {
            return Err(past_budget("series"));
        };
        self.labels_left = left;
        Ok(())
    }
}

/// `things` is a plural.
pub(super) fn past_budget(things: &str) -> io::Error {
    io::Error::other(format!("it has far more {things} than a real archive of its size, past the limit"))
}

impl io::Write for ByteLimit {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::{Reading, Series};

    #[test]
    fn a_series_counts_once_however_often_it_is_read() {
        let sample = |gpu: u32| Sample {
            reading: Reading::of(vec![Series::new("watts", 1.0).labelled("gpu", gpu)]),
            ..Sample::default()
        };
        // Enough for the source, and for two series with one label.
        let mut count = SeriesCount { labels_left: 3 * LABELS_PER_SERIES + 2, ..Budget::of_file(0).series() };
        for gpu in [0, 1, 0, 1] {
            count.add(&sample(gpu)).unwrap();
        }
        assert!(count.add(&sample(2)).is_err());
    }
}
