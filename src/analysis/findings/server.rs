//! What the server's metrics, its log and its machine add, and when they cannot be had or trusted.

use super::{Facts, Remark, percent};
use crate::base::text::{counted, shortened};
use crate::engine::{self, Signal};
use crate::model::record::StopReason;

/// Counters and usage differ by an end token here and there.
const COUNT_TOLERANCE: f64 = 0.02;
const SLACK_TOKENS_PER_REQUEST: f64 = 4.0;

pub(super) fn counter_reset(facts: &Facts<'_>) -> Option<Remark> {
    let window = facts.timeline.windows.iter().position(|(_, activity)| activity.reset)?;
    let message = format!(
        "A counter of the server's fell about {:.0} s into the point, so nothing is taken from its counters here.",
        facts.point.windows.get(window)?.start_s
    );
    let advice =
        "The server restarted, or a balancer showed another replica. Give each replica's own --metrics-url.";
    Some(Remark::warning(0.0, message, advice))
}

/// One of the server's token counters beside our own count.
struct Comparison {
    what: &'static str,
    theirs: f64,
    ours: f64,
    /// What requests that failed or were cut off may have cost unseen.
    unseen: f64,
    tolerance: f64,
}

fn comparisons(facts: &Facts<'_>) -> Vec<Comparison> {
    let (point, evidence, timeline) = (facts.point, facts.evidence, facts.timeline);
    if !timeline.counts_are_whole() || evidence.estimated_ok > 0 {
        return Vec::new();
    }
    let all_ok = point.requests.ok == point.requests.sent;
    let (input, output) = (point.input_tokens as f64, point.output_tokens as f64);
    let counters = [
        ("output", Signal::OutputTokens, Some(output), evidence.unfinished_budget as f64),
        ("prompt", Signal::InputTokens, all_ok.then_some(input), 0.0),
        (
            "prompt",
            Signal::UncachedInputTokens,
            all_ok.then_some(input - evidence.all_cached_tokens as f64),
            0.0,
        ),
    ];
    let compare = |(what, signal, ours, unseen): (&'static str, Signal, Option<f64>, f64)| {
        // llama-server prints six digits.
        let rounding = timeline.greatest_count * 2e-5;
        let tolerance =
            COUNT_TOLERANCE * ours? + SLACK_TOKENS_PER_REQUEST * point.requests.sent as f64 + rounding;
        Some(Comparison { what, theirs: timeline.total.gained(signal)?, ours: ours?, unseen, tolerance })
    };
    counters.into_iter().filter_map(compare).collect()
}

pub(super) fn foreign_traffic(facts: &Facts<'_>) -> Option<Remark> {
    // The other shards' work is in the counters, and not in these records.
    if facts.run.plan.shard.is_some() || facts.point.stop_reason == StopReason::MissingShard {
        return None;
    }
    let Comparison { what, theirs, ours, .. } = comparisons(facts)
        .into_iter()
        .find(|count| count.theirs > count.ours + count.unseen + count.tolerance)?;
    let message = format!(
        "The server counted {theirs:.0} {what} tokens where this run had {ours:.0}. Other clients' work slowed it, and is in its counters."
    );
    Some(Remark::warning(1.0 - ours / theirs, message, "Measure a server that nobody else is using."))
}

pub(super) fn partial_counters(facts: &Facts<'_>) -> Option<Remark> {
    // Engines differ on whether cached prompt tokens count, so only the output can show this.
    let Comparison { theirs, ours, .. } = comparisons(facts)
        .into_iter()
        .find(|count| count.what == "output" && count.theirs < count.ours - count.tolerance)?;
    let message = format!(
        "The server's counters hold only {} of this run's output, and its figures may cover no more.",
        percent(theirs / ours)
    );
    Some(Remark::note(
        1.0 - theirs / ours,
        message,
        "If there are several replicas, give each one's --metrics-url.",
    ))
}

pub(super) fn no_metrics(facts: &Facts<'_>) -> Option<Remark> {
    let hint = engine::named(&facts.run.server.engine).and_then(|engine| engine.metrics_hint);
    // An unknown server is only tried on the off chance.
    let expected = hint.is_some() || !facts.run.plan.metrics_urls.is_empty();
    let problem = |source: &crate::model::record::MetricsSource| {
        let why = match facts.timeline.sources.get(&source.url) {
            Some(state) if state.bracketed && state.has_series => return None,
            Some(state) if state.has_series => {
                let why =
                    state.error.as_deref().unwrap_or("it was failing or slow as the point began or ended");
                return Some(format!(
                    "{} was read for only part of the point ({why}), so its counts are left out.",
                    source.url
                ));
            }
            Some(state) => state.error.as_deref().unwrap_or("it has no series that is known here"),
            None => source.error.as_deref().unwrap_or("it did not answer in time"),
        };
        Some(format!(
            "Nothing could be read from {} ({why}), so the server's figures lack whatever it holds.",
            source.url
        ))
    };
    let message =
        facts.run.metrics.iter().filter(|_| expected && facts.point.requests.sent > 0).find_map(problem)?;
    let any_was_read = facts.timeline.sources.values().any(|source| source.has_engine_counters);
    Some(Remark::note(
        0.0,
        message,
        hint.filter(|_| !any_was_read).unwrap_or("Check that this page is up, and quick."),
    ))
}

pub(super) fn server_log(facts: &Facts<'_>) -> Option<Remark> {
    let log = facts.point.server_log.as_ref()?;
    let kinds = [
        (
            "out_of_memory",
            "running out of memory",
            "Lower the server's memory share, its batch size or its context length.",
        ),
        ("crash", "a crash", "Read the log around that line. If speculation is on, compare with it off."),
    ];
    let (kind, words, advice) = kinds.into_iter().find(|(kind, ..)| log.counts.get(*kind) > Some(&0))?;
    let mut message = format!("The server's log has {} about {words}.", counted(log.counts[kind], "line"));
    if let Some(line) = log.lines.iter().find(|line| line.kind == kind) {
        message += &format!(
            " The first came {:.0} s into the point: \"{}\".",
            line.at_s,
            shortened(&line.text, 200)
        );
    }
    Some(Remark::warning(log.counts[kind] as f64, message, advice))
}

pub(super) fn preemptions(facts: &Facts<'_>) -> Option<Remark> {
    let count = facts.point.server.as_ref()?.preemptions.filter(|&count| count > 0)?;
    let share = count as f64 / facts.point.requests.sent as f64;
    let message =
        format!("The server ran out of KV cache and set a running request aside {}.", counted(count, "time"));
    Some(
        Remark::warning(share, message, "Give it more memory for the cache, or lower its batch size.")
            .unless(share < 0.01),
    )
}

pub(super) fn gpu_throttled(facts: &Facts<'_>) -> Option<Remark> {
    let share = facts.point.resources.as_ref()?.gpu_throttled_share.filter(|&share| share >= 0.1)?;
    let message = format!("Power or heat held the GPU's clocks down for {} of the time.", percent(share));
    Some(Remark::note(share, message, "Compare only with runs under the same power limit and cooling."))
}
