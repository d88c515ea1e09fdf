//! The load was not what its number suggests, or was too little to judge by.

use super::{Facts, Remark};
use crate::analysis::SloTarget;
use crate::base::text::counted;
use crate::model::metric::{Metric, Statistic};

/// How many requests were offered at once.
fn offered(facts: &Facts<'_>) -> Option<u64> {
    let per_round = facts.point.requests.sent.div_ceil(facts.point.rounds.len().max(1) as u64);
    Some(u64::from(facts.point.users()?).min(per_round)).filter(|_| !facts.run.plan.has_pauses())
}

pub(super) fn queueing(facts: &Facts<'_>) -> Option<Remark> {
    let offered = offered(facts).filter(|_| facts.run.plan.shard.is_none())?;
    let by_slots = facts.run.server.slots.filter(|&slots| slots > 0 && slots < offered);
    let at_once =
        by_slots.or_else(|| queue_in_metrics(facts, offered)).or_else(|| queue_in_timings(facts, offered))?;
    let message = format!(
        "The server worked on about {at_once} of the {offered} requests at a time. The others waited, and TTFT includes that."
    );
    let advice = "More load only lengthens the queue. Give the server more slots or memory, or stay at that concurrency.";
    Some(Remark::warning(offered as f64 / at_once as f64, message, advice))
}

/// Requests also wait for a moment behind others' prefill, but then all of them run in the end.
fn queue_in_metrics(facts: &Facts<'_>, offered: u64) -> Option<u64> {
    let server = facts.point.server.as_ref()?;
    let (running, waiting) = (server.running?, server.waiting?);
    let stands = waiting.n >= 3 && waiting.mean >= (offered as f64 / 10.0).max(0.5);
    Some(running.max as u64).filter(|&most| stands && most > 0 && most.saturating_mul(10) <= offered * 9)
}

/// Few streams at once may just be long prompts. A queue also shows as a wait that those cannot explain.
fn queue_in_timings(facts: &Facts<'_>, offered: u64) -> Option<u64> {
    let (ttft, e2e) = (facts.point.latencies.ttft_ms?, facts.point.latencies.e2e_ms?);
    let unqueued_ms = facts.evidence.unqueued_ttft_ms?;
    let waited = ttft.p50 - unqueued_ms >= unqueued_ms.max(e2e.p50 / 4.0).max(10.0);
    Some(facts.evidence.most_generating as u64)
        .filter(|&count| waited && count > 0 && count * 4 <= offered * 3)
}

pub(super) fn single_wave(facts: &Facts<'_>) -> Option<Remark> {
    let concurrency = u64::from(facts.point.users()?);
    let rounds = facts.point.rounds.len().max(1) as u64;
    let sent = facts.point.requests.sent / rounds;
    if concurrency == 1 || sent == 0 || sent >= 2 * concurrency {
        return None;
    }
    let each = if facts.point.rounds.is_empty() { "" } else { " a round" };
    let message = format!(
        "{}{each} for {concurrency} workers: the figures are those of one burst, not of a sustained load.",
        counted(sent, "request")
    );
    let advice = "For a sustained load, use --num-prompts 4x or more, or a longer --max-seconds.";
    // Fixed rounds are bursts on purpose, and so are the points of a pp and tg table.
    Some(
        Remark::warning(concurrency as f64 / sent as f64, message, advice)
            .unless(!facts.point.rounds.is_empty() || facts.point.speeds.is_some()),
    )
}

pub(super) fn lockstep(facts: &Facts<'_>) -> Option<Remark> {
    let in_bursts_anyway = !facts.point.rounds.is_empty();
    let share = facts.evidence.bunched_share.filter(|&share| share >= 0.7 && !in_bursts_anyway)?;
    let message =
        "Workers moved in step, since their replies took equally long, so prompts arrived in bursts."
            .to_owned();
    let advice = "Real users are spread out, and on a busy server they see a lower TTFT. --length-jitter breaks the step.";
    Some(Remark::note(share, message, advice))
}

pub(super) fn few_samples(facts: &Facts<'_>) -> Option<Remark> {
    // A pp and tg table has means over repeats, and no percentile.
    let n = facts
        .point
        .latencies
        .ttft_ms
        .filter(|_| facts.point.speeds.is_none() || facts.point.slo.is_some())?
        .n;
    let unsupported = match n {
        ..10 => "p90, p95 and p99 are",
        10..20 => "p95 and p99 are",
        20..100 => "p99 is",
        100.. => return None,
    };
    let message =
        format!("With {} measured, {unsupported} little more than the maximum.", counted(n, "request"));
    let lacks_support = |target: &SloTarget| matches!(target.target.metric, Metric::Latency(_, Statistic::Percentile(percent)) if percent < 100.0 && n as f64 * (100.0 - percent) < 100.0);
    let decides = facts.point.slo.iter().flat_map(|slo| &slo.targets).any(lacks_support);
    let advice = format!(
        "{}p95 needs 20 requests and p99 needs 100.",
        if decides { "An SLO rests on one of them, and " } else { "" }
    );
    Some(Remark::warning(1.0 / n as f64, message, advice).unless(!decides))
}
