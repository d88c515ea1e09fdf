//! What only shared prefixes, traces and known answers can show.

use super::sweep::{at_lower_load, worst_of};
use super::{FindingDraft, PointContext, SweepContext, SweepDraft, advice, out_of, percent};
use crate::analysis::{PairedCounts, PointSummary};
use crate::model::record::StopReason;

/// Caches keep whole blocks, so each request misses up to one.
const CACHE_BLOCK_TOKENS: f64 = 16.0;
const MIN_INTENDED_HIT_RATE: f64 = 0.1;
/// Below this share of the marked replies, unreadable ones hardly move the score.
const MIN_UNREADABLE_SHARE: f64 = 0.01;
/// The chance of a false `accuracy_falls` in a whole sweep.
const ACCURACY_SIGNIFICANCE_LEVEL: f64 = 0.01;

pub(super) fn prefix_cache_misses(context: &PointContext<'_>) -> Option<FindingDraft> {
    let point = context.point;
    let sharing = point.prefix_sharing.as_ref()?;
    let intended = sharing.intended_hit_rate;
    if intended < MIN_INTENDED_HIT_RATE {
        return None;
    }
    let Some(hit_rate) = sharing.hit_rate else { return Some(unconfirmed_hits(context, intended)) };
    let share_in_partial_blocks =
        CACHE_BLOCK_TOKENS * point.requests.ok as f64 / point.input_tokens.max(1) as f64;
    let is_low = hit_rate < 0.8 * intended - share_in_partial_blocks;
    if !is_low {
        return None;
    }
    let message = format!(
        "Only {} of the prompt tokens came from the cache, where {} could have.",
        percent(hit_rate),
        percent(intended)
    );
    let mut advice = "Its prefix cache is off or too small, or does not work for this model.".to_owned();
    if context.run.plan.replica_count() > 1 {
        advice += " Or requests reached another replica.";
    }
    if point.closed_concurrency() != Some(1) && point.sessions.is_none() {
        advice += " Or requests came before their prefix was read.";
    }
    // A --depth run's speeds assume that the context was cached, and agents depend on it. Elsewhere it is only a result.
    let matters = point.workload.depth.is_some() || context.run.plan.workload_options.sessions.are_agents;
    Some(FindingDraft::warning(intended - hit_rate, message, advice).note_if(!matters))
}

/// A --depth run's prefill speed leaves out the context, and is far too low if that was read again.
fn unconfirmed_hits(context: &PointContext<'_>, intended: f64) -> FindingDraft {
    let affects_speed = context.point.speeds.as_ref().is_some_and(|speeds| speeds.is_cache_assumed);
    let mut message = format!(
        "The server does not say what it had cached, so the intended hit rate of {} is not confirmed.",
        percent(intended)
    );
    let hints = &context.engine().hints;
    let mut advice = match hints.cached_tokens {
        Some(flag) => format!("Start the server with {flag}."),
        None => {
            "If the server has a page of metrics with its cache hits, give that as --metrics-url.".to_owned()
        }
    };
    if affects_speed {
        message += " If the context was not cached, the prefill speed is too low by up to that share.";
        advice += " --cache cold measures the speed without that assumption.";
    }
    FindingDraft::warning(0.0, message, advice).note_if(!affects_speed)
}

pub(super) fn ungraded_answers(context: &PointContext<'_>) -> Option<FindingDraft> {
    let point = context.point;
    let accuracy = point.accuracy.as_ref()?;
    let [min_score, max_score] = accuracy.bounds?;
    let failed = accuracy.marks.failed;
    let cut_short = accuracy.marks.cut_short;
    let unasked = accuracy.unasked;
    let ungraded = failed + cut_short + unasked;
    if ungraded == 0 {
        return None;
    }
    let message = format!(
        "{} are ungraded: {failed} failed, {cut_short} were cut short and {unasked} never asked. \
         Over all questions the score lies between {min_score:.1} and {max_score:.1}.",
        out_of(ungraded, point.requests.sent + unasked, "questions"),
    );
    let other_limit = advice::other_limit(context, context.diagnostics.endings.cut);
    let was_stopped = matches!(point.stop_reason, StopReason::Signal | StopReason::TotalSeconds);
    let advice = if was_stopped || unasked >= failed.max(cut_short) {
        "Give the point time for all of them."
    } else if failed >= cut_short {
        "See why they failed."
    } else if let Some(advice) = &other_limit {
        advice
    } else {
        "Raise --max-tokens if the model needs more room. \
         Replies that never end may also be a sign of a broken server."
    };
    let uncertainty = max_score - min_score;
    Some(FindingDraft::warning(uncertainty, message, advice).note_if(uncertainty < 1.0))
}

pub(super) fn unreadable_answers(context: &PointContext<'_>) -> Option<FindingDraft> {
    let accuracy = context.point.accuracy.as_ref()?;
    let unreadable = accuracy.unreadable?;
    if unreadable == 0 {
        return None;
    }
    let marked = accuracy.marks.right + accuracy.marks.wrong;
    let mut message = format!(
        "No answer could be read in {}, which count as wrong.",
        out_of(unreadable, marked, "replies")
    );
    for sample in &context.diagnostics.unreadable.samples {
        message += &format!(" Question {}: \"{}\".", sample.question, sample.ending);
    }
    let advice = "If a person could read them, the score is too low by up to that share; \
                  --save-text all keeps every reply. If not, suspect the model, its chat template or the server.";
    let share = unreadable as f64 / marked.max(1) as f64;
    Some(FindingDraft::warning(share, message, advice).note_if(share < MIN_UNREADABLE_SHARE))
}

pub(super) fn accuracy_falls(&SweepContext { points, .. }: &SweepContext<'_>) -> Option<SweepDraft> {
    worst_of(points, |point| accuracy_loss_from_lowest_load(point, points))
}

/// Batching alone changes some answers, as often for the better as for the worse. So the loss must pass
/// McNemar's test, with the Bonferroni correction for the sweep's comparisons.
fn accuracy_loss_from_lowest_load(point: &PointSummary, all: &[PointSummary]) -> Option<FindingDraft> {
    let lowest = at_lower_load(point, all).min_by(|a, b| a.load().order(b.load()))?;
    let counts = PairedCounts::between(lowest.accuracy.as_ref()?, point.accuracy.as_ref()?);
    let comparisons = all.len() - 1;
    let is_significant = counts.mcnemar_p_value() < ACCURACY_SIGNIFICANCE_LEVEL / comparisons as f64;
    if !is_significant {
        return None;
    }
    let PairedCounts { paired, lost, gained } = counts;
    let message = format!(
        "Accuracy fell with load: of {paired} questions, {lost} that were right at {} were wrong at {}, \
         and {gained} went the other way.",
        lowest.id, point.id
    );
    let speculation =
        if point.spec_decode.is_some() { " Compare with speculation off at that load." } else { "" };
    let advice = format!("Answers should not depend on the batch, so suspect the engine.{speculation}");
    Some(FindingDraft::warning((lost - gained) as f64, message, advice))
}
