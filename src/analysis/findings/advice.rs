//! Advice that several rules give. It names this engine's flag, and no cause that the run rules out.

use super::PointContext;
use crate::analysis::diagnostics::CutReplies;
use crate::engine::Speculation;
use crate::model::record::RunInfo;
use crate::protocol::CacheBust;

/// Ends a sentence, with the engine's flag for it if one is known.
pub(super) fn with_flag(sentence: &str, flag: Option<&str>) -> String {
    match flag {
        Some(flag) => format!("{sentence} ({flag})."),
        None => format!("{sentence}."),
    }
}

/// A sentence to append, with its leading space. Empty if the server did not speculate.
pub(super) fn compare_without_speculation(context: &PointContext<'_>) -> String {
    let hints = &context.engine().hints;
    if context.point.spec_decode.is_some() {
        return with_flag(" Compare with speculation off", hints.speculation_off);
    }
    let has_counters = context.timeline.sources.values().any(|source| source.has_engine_counters);
    let is_ruled_out = match hints.speculation {
        Speculation::NoSwitch => true,
        // Only a reply that ends normally has its figures.
        Speculation::ShownInReplies => {
            context.point.requests.ok > 0 && context.run.plan.protocol.capabilities().carries_engine_reports
        }
        Speculation::ShownInMetrics => has_counters,
        Speculation::MayBeHidden => false,
    };
    if is_ruled_out {
        return String::new();
    }
    with_flag(" If the server speculates, compare with speculation off", hints.speculation_off)
}

/// The next step for output that no healthy model writes.
pub(super) fn find_the_fault(context: &PointContext<'_>) -> String {
    let speculation = compare_without_speculation(context);
    if speculation.is_empty() {
        " Compare with another build of the engine, or with other weights.".to_owned()
    } else {
        speculation
    }
}

pub(super) fn token_zero(context: &PointContext<'_>) -> String {
    format!("`!` is token 0, which suggests a numerical fault in the engine.{}", find_the_fault(context))
}

pub(super) fn longer_context(context: &PointContext<'_>, alternative: &str) -> String {
    with_flag(
        &format!("{alternative}, or give the server a longer context"),
        context.engine().hints.context_length,
    )
}

/// What to do instead of raising --max-tokens, if most of these replies did not reach it.
pub(super) fn other_limit(context: &PointContext<'_>, cut: CutReplies) -> Option<String> {
    if (cut.by_context + cut.by_unknown_limit) * 2 <= cut.count {
        return None;
    }
    let cause = match context.run.server.context_length {
        Some(tokens) if cut.by_context >= cut.by_unknown_limit => {
            format!("The context of {tokens} tokens is full, so a higher --max-tokens would not help.")
        }
        _ => {
            "They were cut short of --max-tokens: the context is full, or the server has a limit of its own."
                .to_owned()
        }
    };
    Some(format!("{cause} {}", longer_context(context, "Use shorter prompts")))
}

/// A sentence to append, for inputs that may have been cut to fit the context exactly.
pub(super) fn marker(run: &RunInfo) -> &'static str {
    if run.plan.is_synthetic() || run.plan.request.cache_bust != Some(CacheBust::Marker) {
        return "";
    }
    " A cold run's marker adds about six tokens to each input; --cache keep leaves it out."
}
