//! Requests that failed, look corrupt or were cut off.

use std::cmp::Reverse;

use super::{FindingDraft, PointContext, out_of, percent};
use crate::analysis::diagnostics::{KindCounts, failure_kind};
use crate::analysis::suspects::SuspectKind;
use crate::base::clock::seconds;
use crate::base::text::{counted, shortened};
use crate::model::record::StopReason;

const MAX_EXAMPLE_BYTES: usize = 160;

pub(super) struct KindBreakdown<'a> {
    /// `3 reset, 1 timeout`, most frequent first.
    pub counts: String,
    most_frequent: &'a str,
    /// Of the most frequent kind.
    example: Option<&'a str>,
}

impl<'a> KindBreakdown<'a> {
    /// `None` if nothing was counted.
    pub fn of(kinds: &'a KindCounts) -> Option<Self> {
        let mut sorted: Vec<_> = kinds.iter().collect();
        sorted.sort_by_key(|(_, seen)| Reverse(seen.count));
        let counts: Vec<String> =
            sorted.iter().map(|(kind, seen)| format!("{} {kind}", seen.count)).collect();
        let &(most_frequent, seen) = sorted.first()?;
        Some(Self { counts: counts.join(", "), most_frequent, example: seen.first_example.as_deref() })
    }
}

/// A sentence to append to a message; empty without an example.
pub(super) fn for_example(example: Option<&str>) -> String {
    match example {
        Some(text) => {
            format!(" For example: \"{}\".", shortened(text.trim_end_matches('.'), MAX_EXAMPLE_BYTES))
        }
        None => String::new(),
    }
}

pub(super) fn failures(&PointContext { point, diagnostics, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let KindBreakdown { counts, most_frequent, example } = KindBreakdown::of(&diagnostics.failures)?;
    let failed = point.requests.failed;
    let ended = point.requests.ok + failed;
    let share = failed as f64 / ended as f64;
    let mut message = format!("{} ({}) failed: {counts}.", out_of(failed, ended, "requests"), percent(share));
    let stale = diagnostics.stale_connection_resets;
    if stale > 0 {
        message += &format!(" {} came on a reused connection before any response.", counted(stale, "reset"));
    }
    // `harmony_errors` quotes a Harmony error already.
    if most_frequent != failure_kind::HARMONY {
        message += &for_example(example);
    }
    let advice = match most_frequent {
        failure_kind::RESET if stale * 2 > failed => {
            "If the server closes connections that it says it keeps, pass --header 'Connection: close'."
        }
        failure_kind::CONNECT | failure_kind::RESET | failure_kind::TRUNCATED => {
            "Look for a crash in the server's log, and for a limit on connections or time in any proxy \
             before it."
        }
        failure_kind::TIMEOUT | failure_kind::STALLED => {
            "The server is overloaded or stuck. Lower the load, or raise the timeouts if it is only slow."
        }
        failure_kind::HARMONY => "Failed requests are in no latency and no throughput.",
        failure_kind::RATE_LIMITED => "The server turns load away. Lower --concurrency, or raise its limit.",
        failure_kind::CONTEXT_OVERFLOW => {
            "Use shorter prompts or a lower --max-tokens, or give the server a longer context."
        }
        _ => {
            "Failed requests are in no latency and no throughput. The server's log should say why they \
             failed."
        }
    };
    Some(FindingDraft::warning(share, message, advice))
}

pub(super) fn suspect_output(context: &PointContext<'_>) -> Option<FindingDraft> {
    let KindBreakdown { counts, most_frequent, example } = KindBreakdown::of(&context.diagnostics.suspects)?;
    let advice = match SuspectKind::named(most_frequent) {
        Some(SuspectKind::Degenerate) => {
            "A run of `!` is token 0, which suggests a numerical fault in the engine. Compare with \
             speculation off."
        }
        Some(SuspectKind::LeakedStripped) => {
            "No Harmony parser seems to run on this server. Turn on its reasoning parser for gpt-oss."
        }
        Some(SuspectKind::LeakedTokens) => {
            "The server passed on what its parser could not read. Compare with speculation off."
        }
        Some(SuspectKind::SilentDrop) if context.run.plan.request.exact_output => {
            "Tokens were billed and never streamed, as happens past the end of a turn under --ignore-eos."
        }
        Some(SuspectKind::SilentDrop) => {
            "Tokens were billed and never streamed, so TPOT is too low. Look for parser errors in the \
             server's log."
        }
        Some(SuspectKind::Empty | SuspectKind::LostAnswer | SuspectKind::HarmonySwallowed) | None => {
            "Empty replies have no latency. Check the chat template, and that --max-tokens leaves room for \
             text."
        }
    };
    let requests = context.point.requests;
    let replies = out_of(requests.suspect, requests.ok, "replies");
    let message = format!("{replies} ended normally but look wrong: {counts}.{}", for_example(example));
    Some(FindingDraft::warning(requests.suspect as f64 / requests.ok as f64, message, advice))
}

/// Right-censoring: a request that was cut off has a latency of at least its age, and is in no percentile.
pub(super) fn censored_latency(context: &PointContext<'_>) -> Option<FindingDraft> {
    let requests = context.point.requests;
    if requests.cut_off == 0 {
        return None;
    }
    let message = format!(
        "{} were cut off, the oldest after {:.1} s. They are in no percentile, so the upper ones are lower \
         bounds.",
        out_of(requests.cut_off, requests.sent, "requests"),
        seconds(context.diagnostics.max_cut_off_us),
    );
    let advice = match context.point.stop_reason {
        StopReason::TotalSeconds => "Raise --total-seconds to let them finish.",
        StopReason::NumPrompts | StopReason::MaxSeconds | StopReason::DatasetEnd => {
            "Raise --drain-seconds to let them finish."
        }
        StopReason::Signal
        | StopReason::ServerDown
        | StopReason::ClientFault
        | StopReason::MissingShard
        | StopReason::Unfinished => "Run the point again to its end.",
    };
    Some(FindingDraft::warning(requests.cut_off as f64 / requests.sent as f64, message, advice))
}

#[cfg(test)]
mod tests {
    use crate::model::record::Record;
    use crate::testing::{OkRequest, failed, figures, planned};

    #[test]
    fn resets_on_a_reused_connection_are_told_apart() {
        let request = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 0, tpot_ms: 0, tokens: 0 };
        let reset = failed("reset", request.record());
        let advice = |record| figures(&planned(""), vec![record]).findings.remove(0).advice;
        assert!(advice(reset.clone()).contains("Connection: close"));
        assert!(!advice(Record { connected_us: Some(1), ..reset }).contains("Connection: close"));
    }
}
