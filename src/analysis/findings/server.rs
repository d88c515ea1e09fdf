//! What the server's metrics, its log and its machine add, and when they cannot be had or trusted.

use super::advice::compare_without_speculation;
use super::{FindingDraft, PointContext, percent};
use crate::base::text::{counted, shortened};
use crate::engine::series::Refresh;
use crate::engine::{self, Signal};
use crate::model::record::StopReason;

/// A server's counters and its usage reports differ by an end token here and there.
const COUNT_TOLERANCE: f64 = 0.02;
const SLACK_TOKENS_PER_REQUEST: f64 = 4.0;
/// Relative to a counter's value. llama-server prints only six digits.
const COUNTER_ROUNDING: f64 = 2e-5;
const MAX_LOG_LINE_BYTES: usize = 200;
const MIN_PREEMPTIONS_PER_REQUEST_TO_WARN: f64 = 0.01;
const MIN_THROTTLED_SHARE: f64 = 0.1;
pub(super) const HARMONY_STREAMS_ADVICE: &str = "Some releases of TensorRT-LLM count no streamed Harmony reply there. \
     Use --endpoint completions, or give its /metrics with --metrics-url for acceptance, queue and KV use. \
     That page can stall streams for 2 s when it is empty; slow_metrics then warns.";

/// The kinds of line in a server's log, as `ServerLog` names them.
pub(in crate::analysis) mod log_kind {
    pub const HARMONY: &str = "harmony";
    pub const OUT_OF_MEMORY: &str = "out_of_memory";
    pub const CRASH: &str = "crash";
}

pub(super) fn counter_reset(context: &PointContext<'_>) -> Option<FindingDraft> {
    let window = context.timeline.windows.iter().position(|(_, activity)| activity.reset)?;
    let message = format!(
        "A counter of the server's fell about {:.0} s into the point, so nothing is taken from its counters \
         here.",
        context.point.windows.get(window)?.start_s
    );
    let advice =
        "The server restarted, or a balancer showed another replica. Give each replica's own --metrics-url.";
    Some(FindingDraft::warning(0.0, message, advice))
}

/// One of the server's token counters beside the client's own count.
struct CounterCheck {
    by_server: f64,
    by_client: f64,
    tolerance: f64,
}

impl CounterCheck {
    /// `None` if either count is missing, incomplete or estimated.
    fn of(context: &PointContext<'_>, counter: Signal, by_client: f64) -> Option<Self> {
        let PointContext { point, diagnostics, timeline, .. } = *context;
        if !timeline.counters_are_complete() || diagnostics.estimated_ok_requests > 0 {
            return None;
        }
        let rounding = timeline.max_token_count * COUNTER_ROUNDING;
        let tolerance =
            COUNT_TOLERANCE * by_client + SLACK_TOKENS_PER_REQUEST * point.requests.sent as f64 + rounding;
        Some(Self { by_server: timeline.total.gained(counter)?, by_client, tolerance })
    }

    fn of_output(context: &PointContext<'_>) -> Option<Self> {
        Self::of(context, Signal::OutputTokens, context.point.output_tokens as f64)
    }

    /// `unseen_tokens` is what requests that failed or were cut off may have cost the server.
    fn has_excess(&self, unseen_tokens: f64) -> bool {
        self.by_server > self.by_client + unseen_tokens + self.tolerance
    }

    fn export_lag(&self) -> Option<FindingDraft> {
        let Self { by_server, by_client, tolerance } = *self;
        if (by_server - by_client).abs() <= tolerance {
            return None;
        }
        let message = format!(
            "The server counted {by_server:.0} output tokens where this run had {by_client:.0}. \
             Ray exports its counters late, so its metrics may be of a slightly earlier time."
        );
        let advice = "Make the point much longer than Ray's metrics_report_interval_ms, 10 s by default.";
        Some(FindingDraft::note(0.0, message, advice))
    }

    fn foreign_traffic(&self, token_kind: &str) -> FindingDraft {
        let Self { by_server, by_client, .. } = self;
        let message = format!(
            "The server counted {by_server:.0} {token_kind} tokens where this run had {by_client:.0}. \
             Other clients' work slowed it, and is in its counters."
        );
        FindingDraft::warning(
            1.0 - by_client / by_server,
            message,
            "Measure a server that nobody else is using.",
        )
    }
}

pub(super) fn foreign_traffic(context: &PointContext<'_>) -> Option<FindingDraft> {
    let PointContext { run, point, diagnostics, .. } = *context;
    // The other shards' work is in the counters, and not in these records.
    if run.plan.shard.is_some() || point.stop_reason == StopReason::MissingShard {
        return None;
    }
    // The tokens of the point before may be exported only during this one.
    if is_exported_by_ray(context) {
        return None;
    }
    if let Some(output) = CounterCheck::of_output(context)
        && output.has_excess(diagnostics.unfinished_max_tokens as f64)
    {
        return Some(output.foreign_traffic("output"));
    }
    // The server may have read the prompts of requests that failed or were cut off.
    if point.requests.ok != point.requests.sent {
        return None;
    }
    let input_tokens = point.input_tokens as f64;
    let input_checks = [
        CounterCheck::of(context, Signal::InputTokens, input_tokens),
        CounterCheck::of(
            context,
            Signal::UncachedInputTokens,
            input_tokens - diagnostics.cached_tokens as f64,
        ),
    ];
    let input = input_checks.into_iter().flatten().find(|check| check.has_excess(0.0))?;
    Some(input.foreign_traffic("prompt"))
}

pub(super) fn partial_counters(context: &PointContext<'_>) -> Option<FindingDraft> {
    // Engines differ on whether cached prompt tokens count, so only the output can show this.
    let output = CounterCheck::of_output(context)?;
    if is_exported_by_ray(context) {
        return output.export_lag();
    }
    if output.by_server >= output.by_client - output.tolerance {
        return None;
    }
    let counted_share = output.by_server / output.by_client;
    let message = format!(
        "The server's counters hold only {} of this run's output, and its metrics may cover no more.",
        percent(counted_share)
    );
    let advice = if may_skip_harmony_streams(context) {
        HARMONY_STREAMS_ADVICE
    } else {
        "If there are several replicas, give each one's --metrics-url."
    };
    Some(FindingDraft::note(1.0 - counted_share, message, advice))
}

fn is_exported_by_ray(context: &PointContext<'_>) -> bool {
    context.timeline.refreshed_by(Refresh::RayExport).next().is_some()
}

pub(super) fn may_skip_harmony_streams(&PointContext { run, timeline, .. }: &PointContext<'_>) -> bool {
    let streams_harmony = run.server.serves_gpt_oss() && run.plan.protocol.capabilities().parses_replies;
    streams_harmony && timeline.refreshed_by(Refresh::RequestEnd).next().is_some()
}

pub(super) fn server_log(context: &PointContext<'_>) -> Option<FindingDraft> {
    let log = context.point.server_log.as_ref()?;
    let of_kind = |kind: &str, topic: &str, advice: &str| {
        let count = log.counts.get(kind).copied().filter(|&count| count > 0)?;
        let mut message = format!("The server's log has {} about {topic}.", counted(count, "line"));
        if let Some(line) = log.lines.iter().find(|line| line.kind == kind) {
            let text = shortened(&line.text, MAX_LOG_LINE_BYTES);
            message += &format!(" The first came {:.0} s into the point: \"{text}\".", line.at_s);
        }
        Some(FindingDraft::warning(count as f64, message, advice))
    };
    let memory_advice = context.engine().out_of_memory_hint;
    let crash_advice = format!("Read the log around that line.{}", compare_without_speculation(context));
    of_kind(log_kind::OUT_OF_MEMORY, "running out of memory", memory_advice)
        .or_else(|| of_kind(log_kind::CRASH, "a crash", &crash_advice))
}

pub(super) fn preemptions(&PointContext { run, point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let count = point.server.as_ref()?.preemptions.filter(|&count| count > 0)?;
    let per_request = count as f64 / point.requests.sent as f64;
    let message =
        format!("The server ran out of KV cache and set a running request aside {}.", counted(count, "time"));
    let advice = engine::of(&run.server).preemption_hint;
    let is_rare = per_request < MIN_PREEMPTIONS_PER_REQUEST_TO_WARN;
    Some(FindingDraft::warning(per_request, message, advice).note_if(is_rare))
}

pub(super) fn gpu_throttled(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let share =
        point.resources.as_ref()?.gpu_throttled_share.filter(|&share| share >= MIN_THROTTLED_SHARE)?;
    let message = format!("Power or heat held the GPU's clocks down for {} of the time.", percent(share));
    Some(FindingDraft::note(share, message, "Compare only with runs under the same power limit and cooling."))
}

#[cfg(test)]
mod tests {
    use super::log_kind;
    use crate::engine::series::LOG_KINDS;

    #[test]
    fn every_kind_of_log_line_has_a_finding() {
        let known = [log_kind::HARMONY, log_kind::OUT_OF_MEMORY, log_kind::CRASH];
        assert_eq!(LOG_KINDS.map(|(kind, _)| kind), known);
    }
}
