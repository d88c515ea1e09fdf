//! Gives the points of result files a workload by which they pair with other points.
//!
//! vLLM's files do not say what lengths were asked for, so such a point's workload starts as the mean
//! lengths that it delivered, and those seldom equal another point's.

use super::lengths::MeanLengths;
use super::run::MeasuredPoint;
use super::sides::ComparisonSide;
use crate::model::plan::Workload;

struct KnownWorkload {
    workload: Workload,
    lengths: MeanLengths,
}

pub(super) fn align(sides: &mut [ComparisonSide]) {
    adopt_nearest_workloads(sides);
    if sides.iter().all(has_one_workload) {
        adopt_common_workload(sides);
    }
}

/// The points of all sides, with those whose workload is stated before those whose workload is inferred.
fn stated_first(sides: &mut [ComparisonSide]) -> Vec<&mut MeasuredPoint> {
    let mut points: Vec<&mut MeasuredPoint> =
        sides.iter_mut().flat_map(|side| &mut side.runs).flat_map(|run| &mut run.points).collect();
    points.sort_by_key(|point| point.workload_is_inferred);
    points
}

/// Each inferred workload gives way to the one that delivered the nearest lengths, if those are similar.
fn adopt_nearest_workloads(sides: &mut [ComparisonSide]) {
    let mut known = Vec::new();
    for point in stated_first(sides) {
        let Some(lengths) = point.tokens.mean_lengths() else { continue };
        if point.workload_is_inferred
            && let Some(workload) = nearest_similar(&known, lengths)
        {
            point.key.workload = workload;
        } else {
            known.push(KnownWorkload { workload: point.key.workload, lengths });
        }
    }
}

fn nearest_similar(known: &[KnownWorkload], lengths: MeanLengths) -> Option<Workload> {
    let similar = known.iter().filter(|other| lengths.is_similar_to(other.lengths));
    let nearest =
        similar.min_by(|a, b| lengths.distance_to(a.lengths).total_cmp(&lengths.distance_to(b.lengths)))?;
    Some(nearest.workload)
}

fn has_one_workload(side: &ComparisonSide) -> bool {
    let workloads: Vec<Workload> =
        side.runs.iter().flat_map(|run| &run.points).map(|point| point.key.workload).collect();
    workloads.windows(2).all(|pair| pair[0] == pair[1])
}

/// With one workload a side, the sides are plainly meant to pair. If their lengths differ, the
/// comparability check can then say by how much.
fn adopt_common_workload(sides: &mut [ComparisonSide]) {
    let points = stated_first(sides);
    let Some(first) = points.first() else { return };
    let workload = first.key.workload;
    for point in points {
        if point.workload_is_inferred {
            point.key.workload = workload;
        }
    }
}
