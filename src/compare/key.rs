//! What makes two measurements the same point.

use std::cmp::Ordering;
use std::fmt;

use serde::Serialize;

use crate::analysis::PointSummary;
use crate::model::plan::{LoadKind, StoredLoad, Workload, point_name};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct PointKey {
    /// A closed loop without a concurrency sent every request at once, as vLLM's client does by default.
    #[serde(flatten)]
    pub load: StoredLoad,
    pub workload: Workload,
}

impl PointKey {
    pub(super) fn of(point: &PointSummary) -> Self {
        Self { load: point.stored_load(), workload: point.workload }
    }

    /// By workload; then closed loops, arrival rates and traces; each by rising load.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let rank = |Self { load, workload }: &Self| {
            let lengths = (
                workload.input_tokens,
                workload.max_tokens,
                workload.depth,
                workload.batch_size,
                workload.documents,
                workload.own_documents,
            );
            (lengths, load.trace_speed, load.rate, load.concurrency.unwrap_or(u32::MAX))
        };
        rank(self).partial_cmp(&rank(other)).unwrap_or(Ordering::Equal)
    }

    pub fn load_kind(&self) -> LoadKind {
        self.load.load().kind()
    }

    pub(super) fn is_open_loop(&self) -> bool {
        self.load.load().is_open()
    }

    /// Whether the two differ only in the level of their load.
    pub fn shares_curve_with(&self, other: &Self) -> bool {
        self.workload == other.workload && self.load_kind() == other.load_kind()
    }
}

/// Like a point's id: `in1024-out256-c8`.
impl fmt::Display for PointKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = point_name(self.workload, self.load, None);
        if !self.is_open_loop() && self.load.concurrency.is_none() {
            name.push_str("-unlimited");
        }
        formatter.write_str(name.trim_start_matches('-'))
    }
}
