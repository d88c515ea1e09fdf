//! Healthy replies that gave no answer, by why they gave none.

use super::endings::{CutReplies, unusual_finish_reason};
use crate::analysis::Timing;
use crate::model::record::Record;

#[derive(Debug, Default)]
pub(in crate::analysis) struct Unanswered {
    /// The token limit or the end of the context came first.
    pub at_limit: CutReplies,
    /// Those of `at_limit` that are known to have been cut in a Harmony header.
    pub in_header: u64,
    /// They reasoned, and then ended by themselves.
    pub stopped: u64,
    /// Suspect replies without any output that reached the token limit.
    pub empty_at_limit: CutReplies,
}

impl Unanswered {
    pub(super) fn add(&mut self, record: &Record, timing: Option<Timing>, context_length: Option<u64>) {
        if timing.is_some_and(|timing| timing.answer_ms().is_some()) {
            return;
        }
        // `unusual_endings` explains these.
        if unusual_finish_reason(record).is_some() {
            return;
        }
        // A higher limit would not mend a corrupt reply.
        if !record.suspects.is_empty() {
            if timing.is_none() && record.may_be_cut() {
                self.empty_at_limit.add(record, context_length);
            }
            return;
        }
        if record.may_be_cut() {
            self.at_limit.add(record, context_length);
            self.in_header +=
                u64::from(record.harmony_check.as_ref().is_some_and(|check| check.cut_in_header));
        } else if record.streamed_reasoning() || record.hidden_reasoning_tokens() > 0 {
            self.stopped += 1;
        }
    }
}
