//! What makes two measurements the same point.

use std::cmp::Ordering;
use std::fmt;

use serde::Serialize;

use crate::analysis::PointSummary;
use crate::model::plan::{StoredLoad, Workload, point_name};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct PointKey {
    #[serde(flatten)]
    pub load: Load,
    pub workload: Workload,
}

/// With none of them, every request was sent at once, as vLLM's client does by default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Load {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_speed: Option<f64>,
}

impl PointKey {
    pub fn of(point: &PointSummary) -> Self {
        Self {
            load: Load { concurrency: point.concurrency, rate: point.rate, trace_speed: point.trace_speed },
            workload: point.workload,
        }
    }

    /// By workload, then closed loops before arrival rates, each by rising load.
    pub fn order(&self, other: &Self) -> Ordering {
        let rank = |Self { load, workload }: &Self| {
            let lengths = (workload.input_tokens, workload.max_tokens, workload.depth);
            (lengths, load.trace_speed, load.rate, load.concurrency.unwrap_or(u32::MAX))
        };
        rank(self).partial_cmp(&rank(other)).unwrap_or(Ordering::Equal)
    }

    /// Whether the two lie on one curve.
    pub fn shares_curve_with(&self, other: &Self) -> bool {
        self.workload == other.workload && self.load.heading() == other.load.heading()
    }
}

impl Load {
    pub fn heading(self) -> &'static str {
        let Self { concurrency, rate, trace_speed } = self;
        StoredLoad { concurrency, rate, trace_speed }.load().kind().heading()
    }
}

/// Like a point's id: `in1024-out256-c8`.
impl fmt::Display for PointKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Load { concurrency, rate, trace_speed } = self.load;
        let name = point_name(self.workload, StoredLoad { concurrency, rate, trace_speed }, None);
        let is_unlimited = concurrency.is_none() && rate.or(trace_speed).is_none();
        formatter
            .write_str(if is_unlimited { format!("{name}-unlimited") } else { name }.trim_start_matches('-'))
    }
}

impl fmt::Display for Load {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(speed) = self.trace_speed {
            return write!(formatter, "{speed}x trace speed");
        }
        match (self.rate, self.concurrency) {
            (Some(rate), Some(most)) => write!(formatter, "{rate} requests/s, {most} at once"),
            (Some(rate), None) => write!(formatter, "{rate} requests/s"),
            (None, Some(users)) => write!(formatter, "concurrency {users}"),
            (None, None) => formatter.write_str("unlimited concurrency"),
        }
    }
}
