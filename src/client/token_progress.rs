//! How many tokens had been generated when a reply's first and last output chunks came.

use crate::model::record::TokenSpan;

/// One way of counting the tokens as events arrive.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct RunningCount {
    now: u64,
    at_first_chunk: Option<u64>,
    at_last_chunk: u64,
    /// Whether a chunk came that did not raise it.
    has_gaps: bool,
}

impl RunningCount {
    fn on_chunk(&mut self) {
        self.has_gaps |= self.now <= self.at_last_chunk;
        self.at_first_chunk.get_or_insert(self.now);
        self.at_last_chunk = self.now;
    }

    fn span(&self, output_tokens: u64) -> Option<TokenSpan> {
        let at_first_chunk = self.at_first_chunk?;
        if self.has_gaps || at_first_chunk == self.at_last_chunk {
            return None;
        }
        Some(TokenSpan {
            before_first_chunk: at_first_chunk - 1,
            after_last_chunk: output_tokens.checked_sub(self.at_last_chunk)?,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TokenProgress {
    by_ids: RunningCount,
    by_usage: RunningCount,
    /// A token for each event, with text or without.
    by_events: RunningCount,
    has_empty_events: bool,
}

impl TokenProgress {
    pub(super) fn on_ids(&mut self, count: usize) {
        self.by_ids.now += count as u64;
    }

    pub(super) fn on_usage(&mut self, output_tokens: u64) {
        self.by_usage.now = output_tokens;
    }

    pub(super) fn on_empty_event(&mut self) {
        self.by_events.now += 1;
        self.has_empty_events = true;
    }

    /// After the ids and the usage of the same event.
    pub(super) fn on_chunk(&mut self) {
        self.by_events.now += 1;
        for count in [&mut self.by_ids, &mut self.by_usage, &mut self.by_events] {
            count.on_chunk();
        }
    }

    /// By the first count that agrees with the server's total. The end token may be missing from a count.
    pub fn span(&self, output_tokens: u64) -> Option<TokenSpan> {
        let adds_up = |count: &RunningCount| count.now == output_tokens || count.now + 1 == output_tokens;
        // Without an empty event, nothing shows that this server sends one for a token without text.
        let by_events = self.has_empty_events.then_some(self.by_events);
        let counts = [self.by_ids, self.by_usage].into_iter().chain(by_events);
        counts.filter(adds_up).find_map(|count| count.span(output_tokens))
    }
}
