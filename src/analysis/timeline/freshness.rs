//! Tells new values from repeated ones, on a page that is not brought up to date for each reading.

use super::rows::Row;
use crate::engine::Signal;
use crate::engine::series::{self, Refresh};

/// The first change in a point may still show the time before it.
const MIN_EXPORTER_CHANGES: u32 = 2;
/// An exporter's energy counter is off by up to one collection interval, which is then about a twentieth of the point.
const MIN_CHANGES_FOR_ENERGY: u32 = 20;

#[derive(Debug, Default)]
pub(in crate::analysis) struct Freshness {
    /// `None` for a page that is always up to date.
    pub refresh: Option<Refresh>,
    /// How many readings differed from the one before.
    changes: u32,
    latest_differs: bool,
    /// The latest reading's values, sorted, since a page's order may vary.
    values: Option<Vec<u64>>,
}

impl Freshness {
    pub(super) fn read(&mut self, rows: &[Row<'_>]) {
        let mut values = Vec::new();
        for (_, series) in rows {
            if let Some(refresh) = series::refresh(&series.name) {
                self.refresh = Some(refresh);
                values.push(series.value.to_bits());
            }
        }
        values.sort_unstable();
        self.latest_differs = self.values.as_ref().is_some_and(|earlier| *earlier != values);
        self.changes = self.changes.saturating_add(self.latest_differs.into());
        self.values = Some(values);
    }

    /// Whether the latest reading only repeats an earlier one's value of this gauge.
    pub(super) fn repeats(&self, signal: Signal) -> bool {
        self.affects(signal) && !self.latest_differs
    }

    /// Whether this gauge still has its value from before the point.
    pub(super) fn predates_point(&self, signal: Signal) -> bool {
        self.affects(signal) && self.changes == 0
    }

    /// Whether it was refreshed too seldom to say anything about the point.
    pub fn is_stale(&self) -> bool {
        match self.refresh {
            Some(Refresh::GpuExporter) => self.changes < MIN_EXPORTER_CHANGES,
            Some(Refresh::RequestEnd) => self.changes == 0,
            Some(Refresh::RayExport) | None => false,
        }
    }

    pub(super) fn is_too_coarse_for_energy(&self) -> bool {
        self.changes < MIN_CHANGES_FOR_ENERGY
    }

    fn affects(&self, signal: Signal) -> bool {
        match self.refresh {
            // An engine allocates its memory when it starts, so an old value is as good.
            Some(Refresh::GpuExporter) => {
                matches!(signal, Signal::GpuWatts | Signal::GpuBusyPercent | Signal::GpuThrottleReasons)
            }
            Some(Refresh::RequestEnd) => signal.is_engines(),
            Some(Refresh::RayExport) | None => false,
        }
    }
}
