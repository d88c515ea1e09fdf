//! What only open loops, shared prefixes, traces and known answers can show.

use super::sweep::{gravest, lighter_than};
use super::{Facts, Remark, RemarkOn, Sweep, out_of, percent};
use crate::analysis::{PairedCounts, PointSummary};
use crate::base::text::counted;
use crate::base::units::{latency, number};

/// Caches keep whole blocks, so each request misses up to one.
const BLOCK_TOKENS: f64 = 16.0;

pub(super) fn backlog(facts: &Facts<'_>) -> Option<Remark> {
    let (point, open) = (facts.point, facts.point.open_loop.as_ref()?);
    let wait = open.wait_ms?;
    let matters = wait.p95 >= 50.0_f64.max(point.latencies.ttft_ms.map_or(0.0, |ttft| ttft.p95 / 4.0));
    if !matters && open.unsent == 0 {
        return None;
    }
    let unsent = if open.unsent > 0 {
        format!(", and {} never got sent", counted(open.unsent, "arrival"))
    } else {
        String::new()
    };
    let message = format!(
        "Requests waited {} at p95 before they were sent{unsent}. Only the latencies from the schedule include that.",
        latency(wait.p95)
    );
    let advice = match point.concurrency {
        Some(_) => "They waited for the cap: lower the rate, or raise --concurrency if the server has room.",
        None => {
            "This machine fell behind, or 4096 requests were in flight: give a higher --concurrency, or lower the rate."
        }
    };
    Some(Remark::warning(wait.p95, message, advice))
}

/// A server that cannot keep up has no latency of its own: it grows for as long as the point lasts.
pub(super) fn overload(facts: &Facts<'_>) -> Option<Remark> {
    let (point, (early_ms, late_ms)) = (facts.point, facts.evidence.first_and_last_e2e_ms?);
    let offered = point.open_loop.as_ref()?.offered_per_s.filter(|_| point.turns.is_empty())?;
    let served = (point.requests.ok + point.requests.failed) as f64 / point.duration_s?;
    (late_ms >= 2.0 * early_ms && served < 0.9 * offered).then(|| {
        let (offered, served, early, late) = (number(Some(offered)), number(Some(served)), latency(early_ms), latency(late_ms));
        let message = format!("The server served {served} of {offered} requests a second, and its median E2E grew from {early} to {late}.");
        Remark::warning(late_ms / early_ms, message, "A longer point would show still higher latencies. Lower the rate.")
    })
}

pub(super) fn prefix_cache_misses(facts: &Facts<'_>) -> Option<Remark> {
    let sharing = facts.point.prefix_sharing.as_ref().filter(|sharing| sharing.intended_hit_rate >= 0.1)?;
    let intended = percent(sharing.intended_hit_rate);
    let Some(hit_rate) = sharing.hit_rate else {
        let message = format!(
            "The server does not say what it had cached, so the intended hit rate of {intended} is not confirmed."
        );
        return Some(Remark::note(
            0.0,
            message,
            "On vLLM, pass --enable-prompt-tokens-details; or give --metrics-url.",
        ));
    };
    let in_part_blocks =
        BLOCK_TOKENS * facts.point.requests.ok as f64 / facts.point.input_tokens.max(1) as f64;
    (hit_rate < 0.8 * sharing.intended_hit_rate - in_part_blocks).then(|| {
        let message = format!("Only {} of the prompt tokens came from the cache, where {intended} could have.", percent(hit_rate));
        let advice = "Its prefix cache is off or too small, or requests reached another replica or came before their prefix was read.";
        // Elsewhere the hit rate is a result. A context that was to be cached is a premise.
        Remark::warning(sharing.intended_hit_rate - hit_rate, message, advice).unless(facts.point.workload.depth.is_none())
    })
}

pub(super) fn skipped_rows(&Sweep { run, points, .. }: &Sweep<'_>) -> Option<RemarkOn> {
    let (dataset, is_all_meant) =
        (&run.dataset, run.plan.workload_options.trace.is_some() || run.plan.goal.accuracy().is_some());
    let skipped = Some(dataset.skipped.iter().map(|one| one.rows).fold(0, u64::saturating_add))
        .filter(|&rows| rows > 0 && is_all_meant)?;
    let reasons: Vec<String> = dataset
        .skipped
        .iter()
        .take(5)
        .map(|one| format!("{} ({})", one.reason, counted(one.rows, "row")))
        .collect();
    let (rows, message) = (dataset.rows_read?, |rows| {
        format!("{} were left out: {}.", out_of(skipped, rows, "rows of the file"), reasons.join("; "))
    });
    let lightens = dataset.skipped.iter().any(|one| one.reason.contains("context length"));
    let advice = if lightens {
        "The load is lighter than the trace's. Start the server with a longer context."
    } else {
        "The figures are of the other rows."
    };
    Some((
        Remark::warning(0.0, message(rows), advice).unless(!lightens),
        points.iter().map(|point| point.id.clone()).collect(),
    ))
}

pub(super) fn unmarked_answers(facts: &Facts<'_>) -> Option<Remark> {
    let accuracy = facts.point.accuracy.as_ref()?;
    let (marks, [lowest, highest]) = (accuracy.marks, accuracy.bounds?);
    let unmarked = Some(marks.failed + marks.cut_short + accuracy.unasked).filter(|&count| count > 0)?;
    let message = format!(
        "{} have no mark: {} failed, {} were cut short and {} never asked. Over all questions the score lies between {lowest:.1} and {highest:.1}.",
        out_of(unmarked, facts.point.requests.sent + accuracy.unasked, "questions"),
        marks.failed,
        marks.cut_short,
        accuracy.unasked
    );
    let advice = match marks.cut_short.max(marks.failed).max(accuracy.unasked) {
        most if most == accuracy.unasked => "Give the point time for all of them.",
        most if most == marks.failed => "See why they failed.",
        _ => {
            "Raise --max-tokens if the model needs more room. Replies that never end may also be a sign of a broken server."
        }
    };
    Some(Remark::warning(highest - lowest, message, advice).unless(highest - lowest < 1.0))
}

pub(super) fn accuracy_falls(&Sweep { points, .. }: &Sweep<'_>) -> Option<RemarkOn> {
    let fall_at = |point: &PointSummary| {
        let base = lighter_than(point, points).min_by(|a, b| a.load().order(b.load()))?;
        let discord = PairedCounts::between(base.accuracy.as_ref()?, point.accuracy.as_ref()?);
        // Batching alone changes some answers, as often for the better as for the worse.
        (discord.chance_of_loss() < 0.01 / (points.len() - 1) as f64).then(|| {
            let PairedCounts { paired, lost, gained } = discord;
            let message = format!("Accuracy fell with load: of {paired} questions, {lost} that were right at {} were wrong at {}, and {gained} went the other way.", base.id, point.id);
            let advice = "Answers should not depend on the batch, so suspect the engine. Compare with speculation off at that load.";
            (Remark::warning((lost - gained) as f64, message, advice), point.id.clone())
        })
    };
    gravest(points.iter().filter_map(fall_at))
}
