//! Failures and suspect replies, counted by kind.

use std::collections::BTreeMap;

use crate::analysis::suspects::SuspectKind;
use crate::model::record::{GrammarError, Record};

/// Kinds are an open set, so a damaged archive could hold any number of them.
const MAX_KINDS: usize = 100;

/// The values of `Failure::kind` that the analysis tells apart.
pub(in crate::analysis) mod failure_kind {
    pub const CONNECT: &str = "connect";
    pub const RESET: &str = "reset";
    pub const TIMEOUT: &str = "timeout";
    pub const STALLED: &str = "stalled";
    pub const TRUNCATED: &str = "truncated";
    pub const RATE_LIMITED: &str = "rate_limited";
    pub const CONTEXT_OVERFLOW: &str = "context_overflow";
    pub const HARMONY: &str = "harmony";
}

pub(in crate::analysis) fn is_suspect_of(record: &Record, kind: SuspectKind) -> bool {
    record.suspects.iter().any(|name| name == kind.name())
}

pub(crate) fn has_lost_answer(record: &Record) -> bool {
    is_suspect_of(record, SuspectKind::LostAnswer)
}

/// The Harmony error that the reply's token ids show, unless the server reported one itself.
pub(crate) fn swallowed_error(record: &Record) -> Option<&GrammarError> {
    let is_reported = record.failure.as_ref().is_some_and(|failure| failure.harmony.is_some());
    if is_reported { None } else { record.harmony_check.as_ref()?.error.as_ref() }
}

#[derive(Debug, Default)]
pub(in crate::analysis) struct Occurrences {
    pub count: u64,
    pub first_example: Option<String>,
}

impl Occurrences {
    pub(super) fn add(&mut self, example: impl FnOnce() -> Option<String>) {
        self.count += 1;
        if self.first_example.is_none() {
            self.first_example = example();
        }
    }
}

#[derive(Debug, Default)]
pub(in crate::analysis) struct KindCounts(BTreeMap<String, Occurrences>);

impl KindCounts {
    /// For what has no kind, and for every kind past the limit.
    pub const OTHER: &str = "other";

    pub(super) fn add(&mut self, kind: &str, example: impl FnOnce() -> Option<String>) {
        let has_room = self.0.len() < MAX_KINDS || self.0.contains_key(kind);
        let kind = if has_room { kind } else { Self::OTHER };
        self.0.entry(kind.to_owned()).or_default().add(example);
    }

    /// In alphabetical order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Occurrences)> {
        self.0.iter().map(|(kind, seen)| (kind.as_str(), seen))
    }

    pub fn total(&self) -> u64 {
        self.0.values().map(|seen| seen.count).sum()
    }

    pub fn counts(&self) -> BTreeMap<String, u64> {
        self.iter().map(|(kind, seen)| (kind.to_owned(), seen.count)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::failure_kind;
    use crate::client::FailureKind;

    #[test]
    fn failure_kinds_are_named_as_the_client_names_them() {
        for (name, kind) in [
            (failure_kind::CONNECT, FailureKind::Connect),
            (failure_kind::RESET, FailureKind::Reset),
            (failure_kind::TIMEOUT, FailureKind::Timeout),
            (failure_kind::STALLED, FailureKind::Stalled),
            (failure_kind::TRUNCATED, FailureKind::Truncated),
            (failure_kind::RATE_LIMITED, FailureKind::RateLimited),
            (failure_kind::CONTEXT_OVERFLOW, FailureKind::ContextOverflow),
            (failure_kind::HARMONY, FailureKind::Harmony("other")),
        ] {
            assert_eq!(name, kind.name());
        }
    }
}
