//! How the tokens of `ok` replies reached the client: one by one, in blocks, at once or not at all.

use crate::analysis::Timing;
use crate::analysis::suspects::SuspectKind;
use crate::analysis::timing::{MIN_PLAUSIBLE_TPOT_US, timed_tokens};
use crate::engine;
use crate::model::record::{ChunkKind, CountSource, Record, RunInfo};
use crate::protocol::OwnField;

/// A shorter reply says nothing about how the server streams.
const MIN_LONG_REPLY_TOKENS: u64 = 8;
/// A speculative step also sends several chunks together, but a reply's first token comes alone.
const MIN_CHUNKS_IN_FIRST_BLOCK: usize = 3;
const MIN_CHUNKS_PER_BLOCK: usize = 4;
const MIN_BLOCK_INTERVAL_US: u64 = 10_000;
/// A buffer may let its chunks out a moment apart. Few engines decode a step as fast.
const MAX_GAP_IN_PACED_BLOCK_US: u64 = 3_000;
/// More than a speculative step gives.
const MIN_CHUNKS_PER_PACED_BLOCK: usize = 8;
const MIN_PACED_BLOCKS: usize = 3;
/// The mean gap between a reply's chunks over the median one.
const MIN_PACED_GAP_RATIO: u64 = 5;
/// A Harmony header with a recipient, or the wrapping of a tool call, is no longer.
pub(in crate::analysis) const MAX_HEADER_TOKENS: u64 = 24;
/// Of a tool call's name and JSON.
const CALL_BYTES_PER_TOKEN: u64 = 3;
/// A parser may split a token's text, so a few more chunks than tokens mean nothing.
const MAX_SURPLUS_CHUNKS: u64 = 4;
const MAX_CHUNKS_PER_TOKEN: f64 = 1.1;
/// `<|channel|>`, the channel's name and `<|message|>`.
const FIRST_HEADER_TOKENS: u64 = 3;
/// On average. Longer chunks hold several tokens, so the gaps between them are no token's time.
const MAX_BYTES_PER_TOKEN: u64 = 8;
/// How far the time that a reply took may be from that of its tokens at the pace of its chunks.
const PACE_TOLERANCE: f64 = 0.25;

#[derive(Debug, Default)]
pub(in crate::analysis) struct Delivery {
    /// The time from the last output to the end of the stream, summed.
    pub trailer_us: u128,
    /// Replies of at least [`MIN_LONG_REPLY_TOKENS`] that are not suspect.
    pub long_replies: u64,
    /// The long replies that came all at once.
    pub at_once: u64,
    /// Those of `at_once` that no proxy's buffer explains.
    pub held_by_parser: u64,
    pub in_blocks: Blocks,
    /// Of the long replies that did not come at once.
    pub streamed_tokens: u64,
    pub streamed_chunks: u64,
    pub unstreamed: UnstreamedTokens,
    /// The replies without a TPOT because only a summary of their reasoning came.
    pub summarized: u64,
    pub undercounted: Undercounted,
    /// The replies whose usage is known to leave out their reasoning.
    pub uncounted_reasoning: u64,
    /// Whether the server parses gpt-oss's replies.
    strips_headers: bool,
    usage_omits_reasoning: bool,
}

/// Sums over the replies with clearly more chunks than billed tokens.
#[derive(Debug, Default)]
pub(in crate::analysis) struct Undercounted {
    pub replies: u64,
    pub chunks: u64,
    pub tokens: u64,
}

/// Sums over the replies whose chunks came many at a time.
#[derive(Debug, Default)]
pub(in crate::analysis) struct Blocks {
    pub replies: u64,
    pub blocks: u64,
    pub chunks: u64,
    /// Of each reply's mean time from one block to the next.
    pub interval_us: f64,
}

/// Sums over the replies with a TPOT, of the tokens outside the time from their first text to their last.
#[derive(Debug, Default)]
pub(in crate::analysis) struct UnstreamedTokens {
    pub replies: u64,
    /// TPOT's divisors.
    pub timed_tokens: f64,
    /// An estimate of those that the divisors hold, and should not.
    pub in_divisor: f64,
    /// Known or estimated.
    pub before_first_text: f64,
    /// Estimated, and part of `in_divisor`.
    pub after_last_text: f64,
}

/// One reply's tokens before its first text and after its last.
struct OutsideText {
    before: u64,
    after: u64,
}

impl Delivery {
    pub(super) fn new(run: &RunInfo) -> Self {
        Self {
            strips_headers: run.plan.protocol.capabilities().parses_replies && run.server.serves_gpt_oss(),
            usage_omits_reasoning: (run.plan.request.asks_for_json()
                || run.dataset.sent(OwnField::ResponseFormat.name()))
                && engine::of(&run.server).json_usage_omits_reasoning,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, record: &Record, timing: Timing) {
        self.undercounted.add(record);
        if self.usage_omits_reasoning && record.streamed_reasoning() && timing.answer_ms().is_some() {
            self.uncounted_reasoning += 1;
        }
        // Dropped tokens would pass for large chunks or a slow trailer, and `suspect_output` has their cause.
        if !record.suspects.is_empty() {
            if record.suspects == [SuspectKind::SilentDrop.name()] && timing.tpot_ms().is_some() {
                self.add_unstreamed(record, timing, timed_tokens(record).unwrap_or(0));
            }
            return;
        }
        self.trailer_us += u128::from(trailer_us(record, timing));

        if record.reasoning_is_summary && timed_tokens(record).is_none() {
            self.summarized += 1;
            return;
        }
        let is_long = record.streamed_tokens().unwrap_or(0) >= MIN_LONG_REPLY_TOKENS;
        self.long_replies += u64::from(is_long);
        if timing.tpot_ms().is_none() {
            // Most of a short Harmony reply is header, so its one chunk of text was not held back.
            if is_long && !is_one_token_of_text(record) {
                self.at_once += 1;
                self.held_by_parser += u64::from(is_held_by_parser(record, timing));
            }
            return;
        }
        let tokens = timed_tokens(record).unwrap_or(0);
        let unstreamed = self.add_unstreamed(record, timing, tokens);
        if is_long {
            self.streamed_tokens = self.streamed_tokens.saturating_add(tokens.saturating_sub(unstreamed));
            self.streamed_chunks += record.chunk_bytes.len() as u64;
            self.in_blocks.add(record, timing);
        }
    }

    /// Gives how many of the `tokens` in TPOT's divisor are not in its time.
    fn add_unstreamed(&mut self, record: &Record, timing: Timing, tokens: u64) -> u64 {
        let (before, after, in_divisor) = match record.token_span {
            Some(span) => (span.before_first_chunk, 0, 0),
            None => {
                let without_chunk = tokens.saturating_sub(record.chunk_after_us.len() as u64);
                let header = if self.strips_headers { FIRST_HEADER_TOKENS } else { 0 };
                let outside = outside_text_by_pace(record, timing, tokens).unwrap_or_else(|| OutsideText {
                    before: call_wrapping_tokens(record, tokens),
                    after: 0,
                });
                let before = outside.before.max(header).min(without_chunk);
                let end_token = u64::from(before > 0 && !record.may_be_cut());
                let after = outside.after.max(end_token).min(without_chunk - before);
                (before, after, before + after)
            }
        };
        let sums = &mut self.unstreamed;
        sums.replies += 1;
        sums.timed_tokens += tokens.saturating_sub(1) as f64;
        sums.in_divisor += in_divisor as f64;
        sums.before_first_text += before as f64;
        sums.after_last_text += after as f64;
        in_divisor
    }
}

impl Undercounted {
    fn add(&mut self, record: &Record) {
        let Some(tokens) = record.output_tokens else { return };
        let chunks = record.chunk_after_us.len() as u64;
        let has_surplus =
            chunks.saturating_sub(MAX_SURPLUS_CHUNKS) as f64 > tokens as f64 * MAX_CHUNKS_PER_TOKEN;
        if has_surplus && record.counts_from == Some(CountSource::Usage) {
            self.replies += 1;
            self.chunks += chunks;
            self.tokens += tokens;
        }
    }
}

impl Blocks {
    fn add(&mut self, record: &Record, timing: Timing) {
        let sizes = paced_block_sizes(record, timing)
            .unwrap_or_else(|| block_sizes(record, MIN_PLAUSIBLE_TPOT_US as u64));
        let &[first_size, _, ..] = sizes.as_slice() else { return };
        let chunks = record.chunk_after_us.len();
        let interval_us = timing.e2e_us.saturating_sub(timing.ttft_us) / (sizes.len() as u64 - 1);
        let are_large =
            first_size >= MIN_CHUNKS_IN_FIRST_BLOCK && chunks >= MIN_CHUNKS_PER_BLOCK * sizes.len();
        // The first block takes its time to fill too.
        let are_slow = interval_us >= MIN_BLOCK_INTERVAL_US && timing.ttft_us >= interval_us / 2;
        if are_large && are_slow {
            self.replies += 1;
            self.blocks += sizes.len() as u64;
            self.chunks += chunks as u64;
            self.interval_us += interval_us as f64;
        }
    }
}

/// A gap of this length or more starts a new block.
fn block_sizes(record: &Record, gap_us: u64) -> Vec<usize> {
    let are_together = |before: &u64, next: &u64| next.saturating_sub(*before) < gap_us;
    record.chunk_after_us.chunk_by(are_together).map(<[u64]>::len).collect()
}

/// `None` unless they are of one size, as a buffer's are. The pauses for other requests' prefills come at any time.
fn paced_block_sizes(record: &Record, timing: Timing) -> Option<Vec<usize>> {
    let median_us = median_gap_us(record)?;
    let mean_us = timing.e2e_us.saturating_sub(timing.ttft_us) / (record.chunk_after_us.len() as u64 - 1);
    if median_us > MAX_GAP_IN_PACED_BLOCK_US || mean_us < median_us * MIN_PACED_GAP_RATIO {
        return None;
    }
    let sizes = block_sizes(record, mean_us);
    let (&last, full) = sizes.split_last()?;
    let (&smallest, &largest) = (full.iter().min()?, full.iter().max()?);
    let are_even = largest.max(last) <= smallest + smallest / 4;
    (sizes.len() >= MIN_PACED_BLOCKS && smallest >= MIN_CHUNKS_PER_PACED_BLOCK && are_even).then_some(sizes)
}

pub(super) fn median_gap_us(record: &Record) -> Option<u64> {
    let mut gaps_us: Vec<u64> =
        record.chunk_after_us.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect();
    let middle = gaps_us.len() / 2;
    (!gaps_us.is_empty()).then(|| *gaps_us.select_nth_unstable(middle).1)
}

fn is_one_token_of_text(record: &Record) -> bool {
    record.streamed_bytes() <= MAX_BYTES_PER_TOKEN && record.chunk_bytes.len() == 1
}

/// From the stream's first event to its first text.
fn lead_us(record: &Record, timing: Timing) -> Option<u64> {
    Some(timing.ttft_us.saturating_sub(record.first_event_us?.saturating_sub(record.sent_us)))
}

/// A proxy's buffer would have held the earlier events too. And a parser may keep a tool call until it is whole.
fn is_held_by_parser(record: &Record, timing: Timing) -> bool {
    let had_earlier_event = lead_us(record, timing).is_some_and(|lead_us| lead_us > timing.ttft_us / 4);
    had_earlier_event || record.chunk_kinds.as_bytes() == [ChunkKind::ToolCall as u8]
}

/// In a reply that starts with a tool call, the tokens that its text does not account for.
fn call_wrapping_tokens(record: &Record, tokens: u64) -> u64 {
    if !record.chunk_kinds.starts_with(char::from(ChunkKind::ToolCall as u8)) {
        return 0;
    }
    let in_text = (record.streamed_bytes() / CALL_BYTES_PER_TOKEN).max(record.chunk_bytes.len() as u64);
    tokens.saturating_sub(in_text).min(MAX_HEADER_TOKENS)
}

/// The tokens that were made from the first event to the first text, and from the last text to the end, at the
/// pace of the chunks. Either time counts only if that helps to account for all `tokens`, since some servers
/// send an event before the prefill, or their usage late.
fn outside_text_by_pace(record: &Record, timing: Timing, tokens: u64) -> Option<OutsideText> {
    let chunks = record.chunk_after_us.len() as u64;
    if tokens <= chunks + 1 || record.streamed_bytes() > MAX_BYTES_PER_TOKEN * chunks {
        return None;
    }
    let step_us = median_gap_us(record).filter(|&gap_us| gap_us > 0)? as f64;
    let lead = lead_us(record, timing).unwrap_or(0) as f64 / step_us;
    let text = timing.e2e_us.saturating_sub(timing.ttft_us) as f64 / step_us;
    let trailer = trailer_us(record, timing) as f64 / step_us;
    let misfit = |&(before, after): &(f64, f64)| ((before + text + after) / (tokens - 1) as f64 - 1.0).abs();
    let candidates = [(lead, 0.0), (lead, trailer), (0.0, trailer)];
    let best = candidates.into_iter().min_by(|one, other| misfit(one).total_cmp(&misfit(other)))?;
    let (before, after) = (best.0.round() as u64, best.1.round() as u64);
    (misfit(&best) <= PACE_TOLERANCE).then_some(OutsideText { before, after })
}

fn trailer_us(record: &Record, timing: Timing) -> u64 {
    record.end_us.saturating_sub(record.sent_us).saturating_sub(timing.e2e_us)
}
