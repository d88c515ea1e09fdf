//! The shards or the replicas of a run did not make one even load.

use super::{FindingDraft, PointContext, SweepContext, SweepDraft};
use crate::analysis::Part;
use crate::base::clock::seconds;
use crate::base::units::{latency, number};

/// The median of fewer requests is too noisy to compare.
const MIN_REPLICA_REQUESTS: u64 = 20;

pub(super) fn one_shard(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let shard = run.plan.shard.as_ref()?.shard;
    if shard.count <= 1 {
        return None;
    }
    let message = format!(
        "This is shard {} of {}: its loads and rates are only its share, \
         and its latencies those under the whole load.",
        shard.index, shard.count
    );
    Some(FindingDraft::warning(0.0, message, "Join all shards with `bench-serving merge`.").about(points))
}

pub(super) fn shards_apart(&PointContext { run, point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    if !point.stop_reason.is_complete() {
        return None;
    }
    let duration_s = point.duration_s?;
    let starts_us = || run.shards.iter().filter_map(|shard| shard.started_us.get(&point.id));
    let start_skew_s = seconds(starts_us().max()? - starts_us().min()?);
    let first_end_s = point.shards.iter().map(|shard| shard.end_s).fold(duration_s, f64::min);
    // One process's workers also end up to a request apart. A load with pauses ends as its arrivals do.
    let is_continuous = point.closed_concurrency().is_some() && !run.plan.has_pauses();
    let end_skew_s = if is_continuous {
        (duration_s - first_end_s - point.latencies.e2e_ms?.max / 1e3).max(0.0)
    } else {
        0.0
    };
    let skew_s = start_skew_s + end_skew_s;
    if skew_s <= (duration_s / 10.0).max(0.05) {
        return None;
    }
    let overlap_s = first_end_s - start_skew_s;
    let overlap = if overlap_s <= 0.0 {
        "did not overlap in time".to_owned()
    } else {
        format!("were all at work for only {} of {} s", number(Some(overlap_s)), number(Some(duration_s)))
    };
    let message = format!(
        "The shards {overlap}, having started {} apart. The server had less load than the point says.",
        latency(start_skew_s * 1e3)
    );
    let advice = "Start them with --sync, and end points by --max-seconds. \
                  If they did run together, their machines' clocks differ.";
    Some(FindingDraft::warning(skew_s / duration_s, message, advice))
}

pub(super) fn uneven_replicas(&PointContext { run, point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let replica_count = run.plan.replicas.len();
    if let Some(concurrency) = point.closed_concurrency()
        && (concurrency as usize) < replica_count
        && run.plan.shard.is_none()
    {
        let message = format!("Only {concurrency} of the {replica_count} replicas had any load.");
        return Some(FindingDraft::note(0.0, message, "Use a multiple of their number as --concurrency."));
    }
    let median_e2e = |replica: &Part| {
        let e2e = replica.latencies.e2e_ms.filter(|e2e| e2e.n >= MIN_REPLICA_REQUESTS)?;
        Some((replica.index, e2e.p50))
    };
    let medians = || point.replicas.iter().filter_map(median_e2e);
    let (slowest, slowest_ms) = medians().max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let (fastest, fastest_ms) = medians().min_by(|(_, a), (_, b)| a.total_cmp(b))?;
    if slowest_ms < 1.5 * fastest_ms + 10.0 {
        return None;
    }
    let message = format!(
        "Replica {slowest} took {} for the median request, and replica {fastest} only {}.",
        latency(slowest_ms),
        latency(fastest_ms)
    );
    let advice =
        "The point's percentiles mix them. Check that they have the same set-up and the same concurrency.";
    Some(FindingDraft::warning(slowest_ms / fastest_ms, message, advice))
}
