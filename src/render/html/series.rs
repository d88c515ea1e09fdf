//! How a series and its points are drawn.

use super::chart::{DataPoint, Marker, Pen};
use crate::model::metric::Latency;
use crate::render::campaign::{SeriesPoint, WorkloadSeries};
use crate::render::words;

/// More lines than this cannot be told apart.
pub(super) const MAX_CHARTED: usize = 12;
/// The latencies whose whole distributions are drawn.
pub(super) const MAIN_LATENCIES: [Latency; 3] = [Latency::Ttft, Latency::Tpot, Latency::E2e];

impl WorkloadSeries<'_> {
    pub(super) fn pen(&self) -> Pen {
        Pen::nth(self.index)
    }
}

impl SeriesPoint<'_> {
    /// `value` is the text for the tooltip, which also names the point, its missed SLOs and its flags.
    pub(super) fn data_point(&self, x: f64, y: f64, value: &str) -> DataPoint {
        let mut tooltip = format!("{}\n{value}", self.name);
        for missed in self.summary.slo.iter().flat_map(|slo| slo.misses()) {
            tooltip += &format!("\nmissed {}", words::name(&missed));
        }
        if let Some(flags) = self.flags() {
            tooltip += &format!("\n⚠ {flags}");
        }
        let marker = if self.is_flagged() { Marker::Hollow } else { Marker::Solid };
        DataPoint { x, y, marker, tooltip: Some(tooltip), label: None }
    }
}
