//! What a run had the means to detect. What one side could not have seen is no change on the other.

use crate::analysis::suspects::{SuspectKind, stopped_before_answer};
use crate::analysis::{PointSummary, has_lost_answer, swallowed_error};
use crate::model::record::{Outcome, Record};

/// An optional count is absent if the point lacked that means.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Detection {
    pub harmony_is_lower_bound: bool,
    /// The Harmony errors that only the token ids showed.
    pub by_token_ids: Option<u64>,
    /// Those that only the server's log showed.
    pub by_log: Option<u64>,
    /// The suspect replies with a lost answer.
    pub lost_answers: u64,
    /// Whether a reply that looks like them is not suspect, as in the records of the first release.
    pub misses_lost_answers: bool,
    /// The lost answers that are in `by_token_ids` too.
    pub lost_to_swallowed_errors: u64,
    /// The replies that are suspect only for their tool calls or their JSON.
    pub by_structure: Option<u64>,
}

impl Detection {
    pub(super) fn add(&mut self, record: &Record) {
        let is_swallowed = swallowed_error(record).is_some();
        if record.harmony_check.is_some() {
            *self.by_token_ids.get_or_insert(0) += u64::from(is_swallowed);
        }
        if record.outcome != Outcome::Ok {
            return;
        }
        if record.structured.is_some() {
            let is_of_structure =
                |name: &String| SuspectKind::named(name).is_some_and(SuspectKind::is_of_structure);
            let is_only_that = !record.suspects.is_empty() && record.suspects.iter().all(is_of_structure);
            *self.by_structure.get_or_insert(0) += u64::from(is_only_that);
        }
        if has_lost_answer(record) {
            self.lost_answers += 1;
            self.lost_to_swallowed_errors += u64::from(is_swallowed);
        } else if record.suspects.is_empty() && stopped_before_answer(record) {
            self.misses_lost_answers = true;
        }
    }

    /// Adds what the records do not hold.
    pub(super) fn with_summary(self, point: &PointSummary) -> Self {
        let errors: u64 = point.harmony.iter().flat_map(|kinds| kinds.values()).sum();
        let reported = point.failures.get("harmony").copied().unwrap_or(0);
        let only_logged = errors.saturating_sub(reported + self.by_token_ids.unwrap_or(0));
        Self {
            harmony_is_lower_bound: point.harmony_is_lower_bound,
            by_log: point.server_log.as_ref().map(|_| only_logged),
            ..self
        }
    }

    /// How many of this point's Harmony errors some of the `others` would have missed.
    pub(super) fn harmony_errors_hidden_from(self, others: &[Self]) -> u64 {
        let inexact: Vec<Self> =
            others.iter().copied().filter(|other| other.harmony_is_lower_bound).collect();
        self.hidden_from(&inexact, |point| point.by_token_ids)
            + self.hidden_from(&inexact, |point| point.by_log)
    }

    /// At most how many of this point's suspect replies some of the `others` would have missed.
    pub(super) fn suspects_hidden_from(self, others: &[Self]) -> u64 {
        let swallowed = self.hidden_from(others, |point| point.by_token_ids);
        let lost = if others.iter().any(|other| other.misses_lost_answers) { self.lost_answers } else { 0 };
        let in_both = if swallowed > 0 && lost > 0 { self.lost_to_swallowed_errors } else { 0 };
        swallowed + lost - in_both + self.hidden_from(others, |point| point.by_structure)
    }

    fn hidden_from(self, others: &[Self], count: fn(&Self) -> Option<u64>) -> u64 {
        if others.iter().all(|other| count(other).is_some()) { 0 } else { count(&self).unwrap_or(0) }
    }
}
