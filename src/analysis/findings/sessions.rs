//! What only sessions show: the load at which their histories leave the cache, and those that fill the context.

use super::sweep::worst_of;
use super::{FindingDraft, PointContext, SweepContext, SweepDraft, advice, out_of, percent};
use crate::analysis::PointSummary;
use crate::analysis::diagnostics::failure_kind;
use crate::analysis::stats::fisher_p_value;
use crate::base::units::number;
use crate::engine;
use crate::model::plan::SharedPrefix;
use crate::model::record::RunInfo;

/// Fewer steps than this share may miss the cache for reasons of their own.
const MIN_MISS_SHARE: f64 = 0.05;
const MIN_MISSES: u64 = 3;
/// For a server that misses at every load, that it misses more often at this one.
const SIGNIFICANCE_LEVEL: f64 = 0.001;
/// Where only the server's metrics tell of its hits.
const MIN_HIT_RATE_LOSS: f64 = 0.1;

pub(super) fn cache_evicts(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    worst_of(points, |point| eviction_above_lower_load(run, point, points))
}

/// The lowest load at which it evicts weighs most.
fn eviction_above_lower_load(
    run: &RunInfo,
    point: &PointSummary,
    all: &[PointSummary],
) -> Option<FindingDraft> {
    // A search measures only some loads twice, so repeats are not kept apart.
    let lower = || {
        all.iter().filter(|other| {
            let has_steps = other.sessions.as_ref().is_some_and(|sessions| sessions.cacheable_steps > 0);
            has_steps && other.workload == point.workload && other.load() < point.load()
        })
    };
    let lowest = lower().min_by(|a, b| a.load().order(b.load()))?;
    let evidence = loss_from(lowest, point)?;
    let held = lower().filter(|other| holds_sessions(lowest) && loss_from(lowest, other).is_none());
    let message = match held.max_by(|a, b| a.load().order(b.load())) {
        Some(held) => between_loads(run, held, point, &evidence),
        None => format!(
            "The prefix cache evicted the sessions at {}: {evidence}. It lost some at {} too, so start at a lower \
             load to find where that begins.",
            point.load(),
            lowest.load()
        ),
    };
    let sentence =
        "TTFT then includes reading the history again. Stay below that load, or give the cache more room";
    let mut advice = advice::with_flag(sentence, engine::of(&run.server).hints.cache_size);
    if run.plan.workload_options.sessions.header.is_none()
        && engine::of(&run.server).hints.cache_size.is_none()
    {
        advice += " Behind a router, --session-header may keep each session on one replica.";
    }
    Some(FindingDraft::warning(-point.load().value(), message, advice))
}

fn between_loads(run: &RunInfo, held: &PointSummary, evicted: &PointSummary, evidence: &str) -> String {
    let mut message = format!(
        "The prefix cache held the sessions at {}, and evicted them at {}: {evidence}.",
        held.load(),
        evicted.load()
    );
    if let (Some(held_tokens), Some(tokens)) = (live_tokens(run, held), live_tokens(run, evicted)) {
        message += &format!(
            " Their prompts together had about {} and {} tokens.",
            number(Some(held_tokens)),
            number(Some(tokens))
        );
    }
    message
}

fn holds_sessions(point: &PointSummary) -> bool {
    match misses_and_steps(point) {
        Some([misses, steps]) => misses < MIN_MISSES || (misses as f64) < MIN_MISS_SHARE * steps as f64,
        None => share_of_intended_hits(point).is_some_and(|share| share >= 1.0 - MIN_HIT_RATE_LOSS),
    }
}

fn misses_and_steps(point: &PointSummary) -> Option<[u64; 2]> {
    let sessions = point.sessions.as_ref()?;
    Some([sessions.cache_misses?, sessions.cacheable_steps])
}

fn share_of_intended_hits(point: &PointSummary) -> Option<f64> {
    let sharing = point.prefix_sharing.as_ref()?;
    Some((sharing.hit_rate? / sharing.intended_hit_rate).min(1.0))
}

/// In words, if `point` has lost what the cache held at the `lowest` load.
fn loss_from(lowest: &PointSummary, point: &PointSummary) -> Option<String> {
    if let (Some(before), Some([misses, steps])) = (misses_and_steps(lowest), misses_and_steps(point)) {
        let share = |[misses, steps]: [u64; 2]| misses as f64 / steps as f64;
        let is_common = misses >= MIN_MISSES && share([misses, steps]) >= share(before) + MIN_MISS_SHARE;
        let is_new = before[0] == 0 || fisher_p_value(before, [misses, steps]) < SIGNIFICANCE_LEVEL;
        return (is_common && is_new)
            .then(|| format!("{} read a part of their history again", out_of(misses, steps, "steps")));
    }
    let (before, now) = (share_of_intended_hits(lowest)?, share_of_intended_hits(point)?);
    (now < before - MIN_HIT_RATE_LOSS)
        .then(|| format!("its metrics show {} of the intended hits, after {}", percent(now), percent(before)))
}

/// A cache holds a shared prefix only once.
fn live_tokens(run: &RunInfo, point: &PointSummary) -> Option<f64> {
    let sessions = point.closed_concurrency()?;
    let mean_tokens = point.input_tokens as f64 / point.requests.ok.max(1) as f64;
    let repeated =
        |prefix: SharedPrefix| f64::from(prefix.tokens) * f64::from(sessions.saturating_sub(prefix.groups));
    Some(f64::from(sessions) * mean_tokens - run.plan.workload_options.shared_prefix.map_or(0.0, repeated))
}

pub(super) fn context_full(context: &PointContext<'_>) -> Option<FindingDraft> {
    let PointContext { run, point, .. } = *context;
    let sessions = point.sessions.as_ref()?;
    if sessions.context_full == 0 {
        return None;
    }
    let limit = run.plan.session_context(run.server.context_length);
    let of_tokens = limit.map(|tokens| format!(" of {tokens} tokens")).unwrap_or_default();
    let message = format!(
        "{} ended early, since their next turn would not fit the context{of_tokens}.",
        out_of(sessions.context_full, sessions.started, "sessions")
    );
    let was_refused = point.failures.contains_key(failure_kind::CONTEXT_OVERFLOW);
    let mut advice = if was_refused {
        "The server refused some of those turns, which count as failures. A lower --max-context ends sessions in time.".to_owned()
    } else if limit != run.server.context_length {
        "Raise --max-context to play them to their end.".to_owned()
    } else {
        advice::longer_context(context, "To play them to their end, shorten them")
    };
    if let (Some(max_tokens), Some(limit)) = (point.workload.max_tokens, limit)
        && u64::from(max_tokens) > limit / 4
    {
        advice += &format!(" Or lower --max-tokens: each turn needs room for all {max_tokens}.");
    }
    // Synthetic sessions are meant to grow as far as they can. A file's are lighter than they really were.
    let is_intended = run.plan.workload_options.trace.is_none() && run.plan.is_synthetic();
    let share = sessions.context_full as f64 / sessions.started as f64;
    Some(
        FindingDraft::warning(share, message, advice)
            .note_if(is_intended || limit != run.server.context_length),
    )
}

pub(super) fn sessions_untimed(context: &PointContext<'_>) -> Option<FindingDraft> {
    let sessions = context.point.sessions.as_ref()?;
    if sessions.duration_s.is_some() || sessions.unfinished == 0 {
        return None;
    }
    let message = "The time of a whole session is absent, since only short ones could end within the point.";
    let advice = "Give --num-prompts in place of --max-seconds, or a time of several whole sessions.";
    Some(FindingDraft::note(0.0, message, advice))
}

pub(super) fn no_waits(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let plan = &run.plan;
    let are_transcripts = plan.workload_options.sessions.are_agents && !plan.is_synthetic();
    if !are_transcripts || plan.has_pauses() || run.settings.contains_key("think-time") {
        return None;
    }
    let message =
        "The transcripts were played without waits, so each agent offered more load than a real one does.";
    let advice = "Give --think-time, or a delay in milliseconds on each result, or a date and time as every message's timestamp.";
    Some(FindingDraft::note(0.0, message, advice).about(points))
}
