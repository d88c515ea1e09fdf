//! Requests that failed, were cut off, or were ended early by the server.

use std::cmp::Reverse;

use super::{FindingDraft, PointContext, advice, out_of, percent};
use crate::analysis::diagnostics::{KindCounts, failure_kind};
use crate::base::clock::seconds;
use crate::base::text::{counted, shortened};
use crate::engine::errors::is_out_of_quota;
use crate::model::record::StopReason;

const MAX_EXAMPLE_BYTES: usize = 160;
/// A smaller share of the replies is worth a note and no more.
const MIN_UNUSUAL_SHARE_TO_WARN: f64 = 0.01;
const CRASH_OR_PROXY: &str =
    "Look for a crash in the server's log, and for a limit on connections or time in any proxy before it.";

pub(super) struct KindBreakdown<'a> {
    /// `3 reset, 1 timeout`, most frequent first.
    pub counts: String,
    pub most_frequent: &'a str,
    /// Of the most frequent kind.
    pub example: Option<&'a str>,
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

pub(super) fn failures(context: &PointContext<'_>) -> Option<FindingDraft> {
    let PointContext { point, diagnostics, .. } = *context;
    let KindBreakdown { counts, most_frequent, example } = KindBreakdown::of(&diagnostics.failures)?;
    let failed = point.requests.failed;
    let ended = point.requests.ok + failed;
    let share = failed as f64 / ended as f64;
    let mut message = format!("{} ({}) failed: {counts}.", out_of(failed, ended, "requests"), percent(share));
    let stale = diagnostics.stale_connection_resets;
    if stale > 0 {
        message += &format!(" {} came on a reused connection before any response.", counted(stale, "reset"));
    }
    let token_zero = &diagnostics.failed_token_zero;
    if token_zero.count > 0 {
        message += &format!(" {} of them had streamed a run of `!`.", token_zero.count);
        message += &for_example(token_zero.first_example.as_deref());
    } else if most_frequent != failure_kind::HARMONY {
        // `harmony_errors` quotes a Harmony error already.
        message += &for_example(example);
    }
    let advice = if example.is_some_and(is_out_of_quota) {
        "The key's quota or credit is used up. Check its plan and billing, or use another key.".to_owned()
    } else {
        failure_advice(most_frequent, context)
    };
    Some(FindingDraft::warning(share, message, advice))
}

fn failure_advice(most_frequent: &str, context: &PointContext<'_>) -> String {
    let PointContext { point, diagnostics, .. } = *context;
    let of_that_kind = point.failures.get(most_frequent).copied().unwrap_or(0);
    let token_zero = diagnostics.failed_token_zero.count;
    if token_zero == 0 {
        advice_on_kind(most_frequent, context)
    } else if token_zero * 2 >= of_that_kind {
        advice::token_zero(context)
    } else {
        format!("{} {}", advice_on_kind(most_frequent, context), advice::token_zero(context))
    }
}

fn advice_on_kind(kind: &str, context: &PointContext<'_>) -> String {
    let PointContext { point, diagnostics, .. } = *context;
    let advice = match kind {
        failure_kind::RESET if diagnostics.stale_connection_resets * 2 > point.requests.failed => {
            "If the server closes connections that it says it keeps, pass --header 'Connection: close'."
        }
        failure_kind::TRUNCATED => context.engine().hints.truncated_stream.unwrap_or(CRASH_OR_PROXY),
        failure_kind::CONNECT | failure_kind::RESET => CRASH_OR_PROXY,
        failure_kind::TIMEOUT | failure_kind::STALLED if point.closed_concurrency() == Some(1) => {
            "The server is stuck, or slow. Read its log, and raise --request-timeout or --idle-timeout if it is \
             only slow."
        }
        failure_kind::TIMEOUT | failure_kind::STALLED => {
            "The server is overloaded or stuck. Lower the load, or raise the timeouts if it is only slow."
        }
        failure_kind::HARMONY => "Failed requests are in no latency and no throughput.",
        failure_kind::RATE_LIMITED => {
            let load = if point.load().is_open() { "the rate" } else { "--concurrency" };
            let sentence = format!("The server turns load away. Lower {load}, or raise its limit");
            return advice::with_flag(&sentence, context.engine().hints.queue_limit);
        }
        failure_kind::CONTEXT_OVERFLOW if point.workload.is_pooling() => {
            let sentence = "Use shorter inputs, or let the server take longer ones if the model can";
            return advice::with_flag(sentence, context.engine().hints.input_length())
                + advice::marker(context.run);
        }
        failure_kind::CONTEXT_OVERFLOW => {
            return advice::longer_context(context, "Use shorter prompts or a lower --max-tokens");
        }
        _ => {
            "Failed requests are in no latency and no throughput. The server's log should say why they \
             failed."
        }
    };
    advice.to_owned()
}

pub(super) fn unusual_endings(context: &PointContext<'_>) -> Option<FindingDraft> {
    let unusual = &context.diagnostics.endings.unusual;
    let counts = KindBreakdown::of(unusual)?.counts;
    let ok = context.point.requests.ok;
    let share = unusual.total() as f64 / ok as f64;
    let message = format!(
        "{} ({}) had a finish reason that is neither a stop, a call nor the token limit: {}.",
        out_of(unusual.total(), ok, "replies"),
        percent(share),
        shortened(&counts, MAX_EXAMPLE_BYTES),
    );
    let advice = "They count as successes, but may be incomplete and so lower E2E. \
                  Look at the server's content filter or its guard against repetition.";
    Some(FindingDraft::warning(share, message, advice).note_if(share < MIN_UNUSUAL_SHARE_TO_WARN))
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
        seconds(context.diagnostics.cut_offs.max_age_us),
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

/// Unsent arrivals alone are left to `backlog`.
pub(super) fn unserved(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let unserved = point.unserved?;
    if unserved.total() == unserved.unsent {
        return None;
    }
    let message = format!(
        "Some load was not served: {}. SLOs count it as failed, and the success rate leaves it out.",
        unserved.describe()
    );
    let advice = if unserved.failed_starts > 0 {
        "New sessions began in their place, which are lighter. The warm-up's records have the errors; raise \
         --request-timeout if they timed out."
    } else {
        "See what the server's log says."
    };
    Some(FindingDraft::warning(unserved.total() as f64, message, advice))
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
