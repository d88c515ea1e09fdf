//! Replies whose shape blurs their timing.

use super::client::has_piled_up_chunks;
use super::{FindingDraft, PointContext, advice, out_of, percent};
use crate::analysis::diagnostics::MAX_HEADER_TOKENS;
use crate::analysis::stats::ratio;
use crate::base::text::counted;
use crate::base::units::latency;
use crate::model::metric::{Latency, Metric};

const MIN_BUFFERED_SHARE: f64 = 0.25;
/// Speculative decoding puts up to about six tokens in a chunk, and that is no fault.
const MAX_TOKENS_PER_CHUNK: f64 = 8.0;
const PROXY_ADVICE: &str =
    "Turn off response buffering in any proxy (nginx: proxy_buffering off), or go to the server directly.";
const MIN_TPOT_ERROR: f64 = 0.02;
const MIN_TPOT_ERROR_TO_WARN: f64 = 0.25;
/// A plain header, or the end of a turn or of a tool call, is no longer.
const MAX_USUAL_TOKENS: f64 = 8.0;
const MIN_TRAILER_MS: f64 = 50.0;
/// The time after the last chunk, as a share of the request's whole time.
const MIN_TRAILER_SHARE: f64 = 0.25;
const MIN_TRAILER_SHARE_TO_WARN: f64 = 0.5;

pub(super) fn buffered_stream(context: &PointContext<'_>) -> Option<FindingDraft> {
    let delivery = &context.diagnostics.delivery;
    let in_blocks = replies_in_blocks(context);
    let share = ratio((delivery.at_once + in_blocks) as f64, delivery.long_replies as f64)?;
    if share < MIN_BUFFERED_SHARE || has_piled_up_chunks(context.point) {
        return None;
    }
    if in_blocks > delivery.at_once {
        let blocks = &delivery.in_blocks;
        let message = format!(
            "{} came in blocks of about {:.0} chunks, {} apart. So TTFT is too high, TPOT is too low, and the \
             gaps between chunks are the buffer's.",
            out_of(in_blocks, delivery.long_replies, "replies"),
            blocks.chunks as f64 / blocks.blocks as f64,
            latency(blocks.interval_us / 1e3 / in_blocks as f64)
        );
        return Some(FindingDraft::warning(share, message, PROXY_ADVICE));
    }
    let message = format!(
        "{} came all at once. For those, TTFT is the time of the whole reply, and TPOT is not known.",
        out_of(delivery.at_once, delivery.long_replies, "replies")
    );
    let advice = if delivery.held_by_parser * 2 > delivery.at_once {
        "The server's parser, or a gateway's filter, held the text back until it was whole. \
         Judge these by E2E and throughput."
    } else {
        PROXY_ADVICE
    };
    Some(FindingDraft::warning(share, message, advice))
}

/// A client that is late to read finds its chunks in blocks too.
fn replies_in_blocks(&PointContext { point, diagnostics, .. }: &PointContext<'_>) -> u64 {
    let blocks = &diagnostics.delivery.in_blocks;
    let Some(interval_ms) = ratio(blocks.interval_us / 1e3, blocks.replies as f64) else { return 0 };
    let is_clients_lag = point.client.loop_lag_ms.is_some_and(|lag| lag.p99 >= interval_ms / 2.0);
    if is_clients_lag { 0 } else { blocks.replies }
}

/// Tokens that give no text, before the first chunk or after the last.
pub(super) fn unstreamed_tokens(context: &PointContext<'_>) -> Option<FindingDraft> {
    let sums = &context.diagnostics.delivery.unstreamed;
    let before = ratio(sums.before_first_text, sums.replies as f64)?;
    let tpot_error = ratio(sums.in_divisor, sums.timed_tokens)?;
    let after = ratio(sums.after_last_text, sums.replies as f64)?;
    let is_more_than_a_header = before > MAX_HEADER_TOKENS as f64;
    let has_long_tail = after > MAX_USUAL_TOKENS;
    let is_far_off = tpot_error >= MIN_TPOT_ERROR_TO_WARN && before + after > MAX_USUAL_TOKENS;
    if tpot_error < MIN_TPOT_ERROR && !is_more_than_a_header {
        return None;
    }
    let tokens = counted(before.round() as u64, "token");
    let mut message = format!("A reply made about {tokens} before its first text, and TTFT includes them.");
    if before < 0.5 {
        "Replies were billed for tokens that gave no text.".clone_into(&mut message);
    }
    if after >= 2.0 {
        message += &format!(" About {after:.0} came after its last text.");
    }
    if tpot_error >= MIN_TPOT_ERROR {
        message +=
            &format!(" TPOT counts them without their time, so it is about {} too low.", percent(tpot_error));
    }
    let PointContext { run, point, .. } = *context;
    let is_parsed = run.plan.protocol.capabilities().parses_replies;
    let can_have_ids = context.engine().asks_for_token_ids.is_some() && run.server.serves_gpt_oss();
    let advice = if !is_parsed && !context.engine().has_raw_completions {
        "This engine's completions do not stream a model's reasoning. Use --endpoint chat."
    } else if can_have_ids && run.settings.get("no-token-ids").is_some() {
        "Leave out --no-token-ids: the ids show where the tokens lie, and TPOT is then corrected."
    } else if has_long_tail {
        "The server dropped the end of these replies, as its parser does with a call of a tool that was not \
         offered or was cut short. ITL p50 shows its pace."
    } else if is_more_than_a_header && point.latencies.ttft_ms == point.latencies.answer_ms {
        "The server does not stream them, as with hidden reasoning. ITL p50 shows its pace."
    } else {
        "They are a header or the wrapping of a tool call. The error shrinks as replies get longer."
    };
    Some(FindingDraft::warning(tpot_error, message, advice).note_if(!is_more_than_a_header && !is_far_off))
}

pub(super) fn summarized_reasoning(context: &PointContext<'_>) -> Option<FindingDraft> {
    let (count, ok) = (context.diagnostics.delivery.summarized, context.point.requests.ok);
    if count == 0 {
        return None;
    }
    let message = format!(
        "{} streamed only a summary of the reasoning that was billed. For those, TPOT is not known.",
        out_of(count, ok, "replies")
    );
    Some(FindingDraft::warning(
        count as f64 / ok as f64,
        message,
        "Judge by the time to answer, E2E and throughput.",
    ))
}

pub(super) fn undercounted_tokens(context: &PointContext<'_>) -> Option<FindingDraft> {
    let delivery = &context.diagnostics.delivery;
    let ok = context.point.requests.ok;
    if delivery.uncounted_reasoning > 0 {
        let message = format!(
            "{} reasoned under a response_format. This engine then generates the answer anew and counts only \
             that, so token throughput is too low and TPOT too high.",
            out_of(delivery.uncounted_reasoning, ok, "replies"),
        );
        let advice =
            "Judge by TTFT, E2E and requests a second, or measure tokens without the response_format.";
        return Some(FindingDraft::warning(delivery.uncounted_reasoning as f64 / ok as f64, message, advice));
    }
    let sums = &delivery.undercounted;
    if sums.replies == 0 {
        return None;
    }
    let message = format!(
        "{} had more chunks of text than the server counted tokens: {} for {}. If its count is short, token \
         throughput is too low and TPOT too high.",
        out_of(sums.replies, ok, "replies"),
        sums.chunks,
        sums.tokens
    );
    let advice = "The usage may leave out the reasoning, or count only the last chunk. If a gateway splits tokens \
                  into smaller chunks, the results hold. Go to the server directly to tell which.";
    Some(FindingDraft::warning(sums.replies as f64 / ok as f64, message, advice))
}

pub(super) fn coarse_chunks(context: &PointContext<'_>) -> Option<FindingDraft> {
    let delivery = &context.diagnostics.delivery;
    let per_chunk = ratio(delivery.streamed_tokens as f64, delivery.streamed_chunks as f64)?;
    if per_chunk <= MAX_TOKENS_PER_CHUNK {
        return None;
    }
    let message = format!("A chunk held {per_chunk:.0} tokens on average, which blurs TTFT and TPOT.");
    let per_step = context.point.spec_decode.as_ref().and_then(|spec| spec.acceptance_length);
    let advice = if per_step.is_some_and(|per_step| per_step >= per_chunk / 2.0) {
        "Speculation makes that many in a step. Judge by E2E and throughput.".to_owned()
    } else {
        let sentence = "Judge by E2E and throughput, or have the server stream every token";
        advice::with_flag(sentence, context.engine().hints.stream_interval)
    };
    Some(FindingDraft::warning(per_chunk, message, advice))
}

/// The trailer is the part of a stream after its last output.
pub(super) fn slow_trailer(context: &PointContext<'_>) -> Option<FindingDraft> {
    let e2e = context.point.latencies.e2e_ms?;
    let trailer_ms = context.diagnostics.delivery.trailer_us as f64 / 1e3 / e2e.n as f64;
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
    let PointContext { run, point, diagnostics, .. } = *context;
    let unanswered = &diagnostics.unanswered;
    let count = unanswered.at_limit.count + unanswered.stopped;
    if count == 0 {
        return None;
    }
    let replies = out_of(count, point.requests.ok, "replies");
    let mut message = format!("{replies} ended before any answer, so they have no time to answer.");
    let other_limit = advice::other_limit(context, unanswered.at_limit);
    if unanswered.in_header > 0 {
        let limit = if other_limit.is_some() { "A limit" } else { "The token limit" };
        message += &format!(" {limit} cut {} of them in a header, which is no error.", unanswered.in_header);
    }
    let advice = if unanswered.stopped > unanswered.at_limit.count {
        "They ended by themselves after their reasoning. Check the chat template and the server's reasoning parser."
    } else if let Some(advice) = &other_limit {
        advice
    } else if !run.plan.protocol.capabilities().reasoning_effort_path.is_empty() {
        "The token limit is too low. Raise --max-tokens or lower --reasoning-effort to reach the answer."
    } else {
        "The token limit is too low. Raise --max-tokens to reach the answer."
    };
    let affects_slo =
        run.plan.slos.iter().any(|slo| matches!(slo.metric, Metric::Latency(Latency::Answer, _)));
    Some(
        FindingDraft::warning(count as f64 / point.requests.ok as f64, message, advice).note_if(!affects_slo),
    )
}
