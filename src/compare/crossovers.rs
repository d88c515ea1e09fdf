//! Which side has the higher throughput at which loads, and where that changes.

use serde::Serialize;

use super::metric_change::{ChangeOutcome, MetricChange};
use crate::model::plan::{StoredLoad, Workload};

/// The points of one workload and kind of load that both sides have, by rising load.
#[derive(Debug, Serialize)]
pub(crate) struct ThroughputCurve {
    pub workload: Workload,
    #[serde(rename = "spans")]
    pub ranges: Vec<LoadRange>,
    /// The last load at which one side leads, and the first at which the other does.
    #[serde(rename = "crossings")]
    pub crossovers: Vec<[StoredLoad; 2]>,
}

/// Neighbouring loads with one outcome.
#[derive(Debug, Serialize)]
pub(crate) struct LoadRange {
    pub from: StoredLoad,
    pub to: StoredLoad,
    pub outcome: ChangeOutcome,
}

/// `changes` are in the order of their keys.
pub(super) fn curves(changes: &[MetricChange]) -> Vec<ThroughputCurve> {
    let throughputs: Vec<&MetricChange> = changes
        .iter()
        .filter(|change| change.metric == change.key.workload.main_metrics().throughput)
        .collect();
    throughputs.chunk_by(|a, b| a.key.shares_curve_with(&b.key)).map(curve).collect()
}

fn curve(points: &[&MetricChange]) -> ThroughputCurve {
    let ranges: Vec<LoadRange> = points.chunk_by(|a, b| a.outcome == b.outcome).map(load_range).collect();
    let with_leader: Vec<&LoadRange> =
        ranges.iter().filter(|range| range.outcome.leader().is_some()).collect();
    let crossovers = with_leader
        .windows(2)
        .filter(|pair| pair[0].outcome != pair[1].outcome)
        .map(|pair| [pair[0].to, pair[1].from])
        .collect();
    ThroughputCurve { workload: points[0].key.workload, ranges, crossovers }
}

fn load_range(points: &[&MetricChange]) -> LoadRange {
    LoadRange { from: points[0].key.load, to: points[points.len() - 1].key.load, outcome: points[0].outcome }
}
