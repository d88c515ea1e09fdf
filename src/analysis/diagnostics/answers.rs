//! Healthy replies that gave no answer, by why they gave none.

use crate::analysis::Timing;
use crate::model::record::Record;

#[derive(Debug, Default)]
pub(in crate::analysis) struct Unanswered {
    /// The token limit came first.
    pub at_limit: u64,
    /// Those of `at_limit` that are known to have been cut in a Harmony header.
    pub in_header: u64,
    /// They reasoned, and then ended by themselves.
    pub stopped: u64,
    /// Suspect replies without any output that reached the token limit.
    pub empty_at_limit: u64,
}

impl Unanswered {
    pub(super) fn add(&mut self, record: &Record, timing: Option<Timing>) {
        if timing.is_some_and(|timing| timing.answer_ms().is_some()) {
            return;
        }
        // A higher limit would not mend a corrupt reply.
        if !record.suspects.is_empty() {
            self.empty_at_limit += u64::from(timing.is_none() && record.may_be_cut());
            return;
        }
        if record.may_be_cut() {
            self.at_limit += 1;
            self.in_header +=
                u64::from(record.harmony_check.as_ref().is_some_and(|check| check.cut_in_header));
        } else if record.streamed_reasoning() || record.hidden_reasoning_tokens() > 0 {
            self.stopped += 1;
        }
    }
}
