//! What ended the `ok` replies.

use super::KindCounts;
use crate::model::record::Record;
use crate::protocol::FinishReason;

/// A server may stop a few tokens before its context's end.
const SLACK_TOKENS: u64 = 8;
const NO_REASON: &str = "none";

#[derive(Debug, Default)]
pub(in crate::analysis) struct Endings {
    pub reasons: KindCounts,
    pub cut: CutReplies,
    /// By finish reason, those that are neither a stop, a call nor a limit.
    pub unusual: KindCounts,
}

/// Replies that a limit ended.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::analysis) struct CutReplies {
    pub count: u64,
    /// With their prompts they filled the context, so a higher token limit would not help.
    pub by_context: u64,
    /// They ended well short of the token limit, and are not known to have filled the context.
    pub by_unknown_limit: u64,
}

impl Endings {
    pub(super) fn add(&mut self, record: &Record, context_length: Option<u64>) {
        self.reasons.add(record.finish_reason.as_deref().unwrap_or(NO_REASON), || None);
        if let Some(reason) = unusual_finish_reason(record) {
            self.unusual.add(reason, || None);
        } else if record.may_be_cut() {
            self.cut.add(record, context_length);
        }
    }
}

impl CutReplies {
    pub(super) fn add(&mut self, record: &Record, context_length: Option<u64>) {
        self.count += 1;
        let usage = record.reported();
        let Some(counted) = usage.generated_tokens() else { return };
        // Some counts leave out the reasoning, and a chunk holds at least one token.
        let generated = counted.max(record.chunk_after_us.len() as u64);
        let limit = u64::from(record.max_tokens);
        let total = usage.input_tokens.unwrap_or(0).saturating_add(generated);
        let fills_context = context_length.is_some_and(|context| total.abs_diff(context) <= SLACK_TOKENS);
        if fills_context && generated < limit {
            self.by_context += 1;
        } else if generated.saturating_add(SLACK_TOKENS) < limit - limit / 10 {
            self.by_unknown_limit += 1;
        }
    }
}

/// An aborted reply is `ok` in an archive from a release that did not know its reason.
pub(super) fn unusual_finish_reason(record: &Record) -> Option<&str> {
    let reason = record.finish_reason.as_deref()?;
    matches!(FinishReason::of(reason), FinishReason::Other | FinishReason::Aborted).then_some(reason)
}
