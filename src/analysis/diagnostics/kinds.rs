//! Failures and suspect replies, counted by kind.

use std::collections::BTreeMap;

/// Kinds are an open set, so a damaged archive could hold any number of them.
const MAX_KINDS: usize = 100;
/// The ids of `<|return|>`, `<|end|>`, `<|call|>` and `<|endoftext|>` in gpt-oss's vocabulary.
const END_TOKEN_IDS: [&str; 4] = ["200002", "200007", "200012", "199999"];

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
    pub(super) const OTHER: &str = "other";

    pub(super) fn add(&mut self, kind: &str, example: impl FnOnce() -> Option<String>) {
        let has_room = self.0.len() < MAX_KINDS || self.0.contains_key(kind);
        let kind = if has_room { kind } else { Self::OTHER };
        self.0.entry(kind.to_owned()).or_default().add(example);
    }

    /// In alphabetical order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Occurrences)> {
        self.0.iter().map(|(kind, seen)| (kind.as_str(), seen))
    }

    pub fn counts(&self) -> BTreeMap<String, u64> {
        self.iter().map(|(kind, seen)| (kind.to_owned(), seen.count)).collect()
    }
}

/// What an error of the Harmony parser points to. Of two that are equally frequent, the later is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::analysis) enum HarmonyCause {
    CutInHeader,
    Other,
    PastEndOfTurn,
    /// Token 0 is `!`, and it is what broken logits pick.
    TokenZero,
}

impl HarmonyCause {
    pub fn of(message: &str) -> Self {
        let token = message.split_once("Unexpected token ").and_then(|(_, rest)| rest.split(' ').next());
        if token == Some("0") || message.contains("!!!") {
            Self::TokenZero
        } else if token.is_some_and(|token| END_TOKEN_IDS.contains(&token)) {
            Self::PastEndOfTurn
        } else if message.contains("Unexpected EOS") {
            Self::CutInHeader
        } else {
            Self::Other
        }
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
