//! Replies whose shape blurs their timing.

use super::{FindingDraft, PointContext, out_of, percent};
use crate::analysis::stats::ratio;
use crate::model::metric::{Latency, Metric};

const MIN_BUFFERED_SHARE: f64 = 0.25;
/// Speculative decoding puts up to about six tokens in a chunk, and that is no fault.
const MAX_TOKENS_PER_CHUNK: f64 = 8.0;
const MIN_TRAILER_MS: f64 = 50.0;
/// The time after the last chunk, as a share of the request's whole time.
const MIN_TRAILER_SHARE: f64 = 0.25;
const MIN_TRAILER_SHARE_TO_WARN: f64 = 0.5;

pub(super) fn buffered_stream(&PointContext { diagnostics, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let share = ratio(diagnostics.buffered_replies as f64, diagnostics.long_replies as f64)?;
    if share < MIN_BUFFERED_SHARE {
        return None;
    }
    let message = format!(
        "{} came all at once. For those, TTFT is the time of the whole reply, and TPOT is not known.",
        out_of(diagnostics.buffered_replies, diagnostics.long_replies, "replies")
    );
    let advice = "Turn off response buffering in any proxy, or go to the server directly.";
    Some(FindingDraft::warning(share, message, advice))
}

pub(super) fn coarse_chunks(&PointContext { diagnostics, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let per_chunk = ratio(diagnostics.streamed_tokens as f64, diagnostics.streamed_chunks as f64)?;
    if per_chunk <= MAX_TOKENS_PER_CHUNK {
        return None;
    }
    let message = format!("A chunk held {per_chunk:.0} tokens on average, which blurs TTFT and TPOT.");
    let advice = "Set the server's stream interval to 1, or judge by E2E and throughput.";
    Some(FindingDraft::warning(per_chunk, message, advice))
}

/// The trailer is the part of a stream after its last output.
pub(super) fn slow_trailer(context: &PointContext<'_>) -> Option<FindingDraft> {
    let e2e = context.point.latencies.e2e_ms?;
    let trailer_ms = context.diagnostics.trailer_us as f64 / 1e3 / e2e.n as f64;
    let share = trailer_ms / (e2e.mean + trailer_ms);
    if trailer_ms < MIN_TRAILER_MS || share < MIN_TRAILER_SHARE {
        return None;
    }
    let message = format!(
        "Streams stayed open for {trailer_ms:.0} ms after their last output, {} of their time. \
         That is in no latency, but it lowers throughput.",
        percent(share)
    );
    let advice = "The server is slow to send its usage and [DONE], or makes tokens that give no text.";
    Some(FindingDraft::warning(share, message, advice).note_if(share < MIN_TRAILER_SHARE_TO_WARN))
}

pub(super) fn no_answer(context: &PointContext<'_>) -> Option<FindingDraft> {
    let unanswered = context.diagnostics.reasoning_only_replies;
    if unanswered == 0 {
        return None;
    }
    let ok = context.point.requests.ok;
    let message =
        format!("{} were all reasoning, so they have no time to answer.", out_of(unanswered, ok, "replies"));
    let advice =
        "Raise --max-tokens or lower --reasoning-effort to reach the answer. TTFT and TPOT hold as they are.";
    let affects_slo =
        context.run.plan.slos.iter().any(|slo| matches!(slo.metric, Metric::Latency(Latency::Answer, _)));
    Some(FindingDraft::warning(unanswered as f64 / ok as f64, message, advice).note_if(!affects_slo))
}
