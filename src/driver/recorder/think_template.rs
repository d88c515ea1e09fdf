//! Learns whether the chat template ends in an opening think tag.
//!
//! A reply that is cut before its closing tag then has no tag at all, and only the other replies show that it
//! is all reasoning.

use crate::client::Reply;

/// A stray tag must not change how the rest of a run is read.
const MIN_SIGHTINGS: u64 = 3;
const MAX_REPLIES_PER_SIGHTING: u64 = 10;

#[derive(Default)]
pub(super) struct ThinkTemplate {
    replies: u64,
    /// The replies with a closing tag alone.
    sightings: u64,
    /// The replies that ended without such a tag, or had their reasoning in another form.
    counterexamples: u64,
}

impl ThinkTemplate {
    /// After [`Reply::separate_reasoning`].
    pub fn apply(&mut self, reply: &mut Reply, may_be_cut: bool) {
        if reply.chunks.is_empty() {
            return;
        }
        self.replies += 1;
        let is_whole = reply.is_finished() && !may_be_cut;
        if reply.lone_closing_tag_end.is_some() {
            self.sightings += 1;
        } else if is_whole || !reply.reasoning.is_empty() {
            self.counterexamples += 1;
            return;
        }
        if reply.reasoning.is_empty() && self.opens_reasoning() {
            reply.take_reasoning_opened_in_prompt();
        }
    }

    fn opens_reasoning(&self) -> bool {
        self.sightings >= MIN_SIGHTINGS
            && self.sightings > self.counterexamples
            && self.sightings * MAX_REPLIES_PER_SIGHTING >= self.replies
    }
}
