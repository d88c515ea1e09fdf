//! The shards or the replicas of a run did not make one even load.

use super::{Facts, Remark, RemarkOn, Sweep};
use crate::analysis::Part;
use crate::base::clock::seconds;
use crate::base::units::{latency, number};

pub(super) fn one_shard(&Sweep { run, points, .. }: &Sweep<'_>) -> Option<RemarkOn> {
    let shard = run.plan.shard.as_ref().filter(|sharding| sharding.shard.count > 1)?.shard;
    let message = format!(
        "This is shard {} of {}: its loads and rates are only its share, and its latencies those under the whole load.",
        shard.index, shard.count
    );
    let remark = Remark::warning(0.0, message, "Join all shards with `bench-serving merge`.");
    Some((remark, points.iter().map(|point| point.id.clone()).collect()))
}

pub(super) fn shards_apart(facts: &Facts<'_>) -> Option<Remark> {
    let (point, duration_s) =
        (facts.point, facts.point.duration_s.filter(|_| facts.point.stop_reason.is_complete())?);
    let starts = || facts.run.shards.iter().filter_map(|shard| shard.started_us.get(&point.id));
    let late_s = seconds(starts().max()? - starts().min()?);
    let first_end_s = point.shards.iter().map(|shard| shard.end_s).fold(duration_s, f64::min);
    // One process's workers also end a request apart, and an open loop ends as its arrivals do.
    let is_closed = point.users().is_some() && !facts.run.plan.has_pauses();
    let early_s =
        if is_closed { (duration_s - first_end_s - point.latencies.e2e_ms?.max / 1e3).max(0.0) } else { 0.0 };
    (late_s + early_s > (duration_s / 10.0).max(0.05)).then(|| {
        let together = match first_end_s - late_s {
            ..=0.0 => "did not overlap in time".to_owned(),
            both_s => format!("were all at work for only {} of {} s", number(Some(both_s)), number(Some(duration_s))),
        };
        let message = format!("The shards {together}, having started {} apart. The server had less load than the point says.", latency(late_s * 1e3));
        let advice = "Start them with --sync, and end points by --max-seconds. If they did run together, their machines' clocks differ.";
        Remark::warning((late_s + early_s) / duration_s, message, advice)
    })
}

pub(super) fn uneven_replicas(facts: &Facts<'_>) -> Option<Remark> {
    let (replicas, all) = (&facts.point.replicas, facts.run.plan.replicas.len());
    if let Some(users) =
        facts.point.users().filter(|&users| (users as usize) < all && facts.run.plan.shard.is_none())
    {
        let message = format!("Only {users} of the {all} replicas had a worker.");
        return Some(Remark::note(0.0, message, "Use a multiple of their number as --concurrency."));
    }
    let median =
        |replica: &Part| Some((replica.index, replica.latencies.e2e_ms.filter(|e2e| e2e.n >= 20)?.p50));
    let slowest = replicas.iter().filter_map(median).max_by(|a, b| a.1.total_cmp(&b.1))?;
    let fastest = replicas.iter().filter_map(median).min_by(|a, b| a.1.total_cmp(&b.1))?;
    (slowest.1 >= 1.5 * fastest.1 + 10.0).then(|| {
        let message = format!(
            "Replica {} took {} for the median request, and replica {} only {}.",
            slowest.0,
            latency(slowest.1),
            fastest.0,
            latency(fastest.1)
        );
        Remark::warning(
            slowest.1 / fastest.1,
            message,
            "The point's percentiles mix them. Check that they have the same set-up and as many workers.",
        )
    })
}
