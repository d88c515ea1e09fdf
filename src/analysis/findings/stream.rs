//! Replies whose shape blurs their timing.

use super::{Facts, Remark, out_of, percent};
use crate::analysis::stats::ratio;
use crate::model::metric::{Latency, Metric};

/// Speculative decoding puts up to about six tokens in a chunk, and that is no fault.
const COARSE_TOKENS: f64 = 8.0;

pub(super) fn buffered_stream(facts: &Facts<'_>) -> Option<Remark> {
    let (buffered, long) = (facts.evidence.buffered_replies, facts.evidence.long_replies);
    let share = ratio(buffered as f64, long as f64).filter(|&share| share >= 0.25)?;
    let message = format!(
        "{} came all at once. For those, TTFT is the time of the whole reply, and TPOT is not known.",
        out_of(buffered, long, "replies")
    );
    Some(Remark::warning(
        share,
        message,
        "Turn off response buffering in any proxy, or go to the server directly.",
    ))
}

pub(super) fn coarse_chunks(facts: &Facts<'_>) -> Option<Remark> {
    let evidence = facts.evidence;
    let per_chunk = ratio(evidence.streamed_tokens as f64, evidence.streamed_chunks as f64)
        .filter(|&tokens| tokens > COARSE_TOKENS)?;
    let message = format!("A chunk held {per_chunk:.0} tokens on average, which blurs TTFT and TPOT.");
    Some(Remark::warning(
        per_chunk,
        message,
        "Set the server's stream interval to 1, or judge by E2E and throughput.",
    ))
}

pub(super) fn slow_trailer(facts: &Facts<'_>) -> Option<Remark> {
    let e2e = facts.point.latencies.e2e_ms?;
    let trailer_ms = facts.evidence.trailer_us as f64 / 1e3 / e2e.n as f64;
    let share =
        Some(trailer_ms / (e2e.mean + trailer_ms)).filter(|&share| share >= 0.25 && trailer_ms >= 50.0)?;
    let message = format!(
        "Streams stayed open for {trailer_ms:.0} ms after their last output, {} of their time. \
         That is in no latency, but it lowers throughput.",
        percent(share)
    );
    let advice = "The server is slow to send its usage and [DONE], or makes tokens that give no text.";
    Some(Remark::warning(share, message, advice).unless(share < 0.5))
}

pub(super) fn no_answer(facts: &Facts<'_>) -> Option<Remark> {
    let (without, ok) =
        (Some(facts.evidence.without_answer).filter(|&count| count > 0)?, facts.point.requests.ok);
    let message =
        format!("{} were all reasoning, so they have no time to answer.", out_of(without, ok, "replies"));
    let advice =
        "Raise --max-tokens or lower --reasoning-effort to reach the answer. TTFT and TPOT hold as they are.";
    let decides =
        facts.run.plan.slos.iter().any(|slo| matches!(slo.metric, Metric::Latency(Latency::Answer, _)));
    Some(Remark::warning(without as f64 / ok as f64, message, advice).unless(!decides))
}
