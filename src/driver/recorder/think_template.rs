//! Learns whether the chat template ends in an opening think tag.
//!
//! A reply that is cut before its closing tag then has no tag at all, and only the other replies show that it
//! is all reasoning.

use crate::client::Reply;

#[derive(Default)]
pub(super) struct ThinkTemplate {
    replies_with_closing_tag_only: u64,
    whole_replies_without_tags: u64,
}

impl ThinkTemplate {
    /// After [`Reply::separate_reasoning`].
    pub fn apply(&mut self, reply: &mut Reply) {
        if reply.reasoning_opened_in_prompt {
            self.replies_with_closing_tag_only += 1;
        }
        if !reply.reasoning.is_empty() {
            return;
        }
        if reply.is_finished() && !reply.reached_limit() {
            self.whole_replies_without_tags += 1;
        } else if self.replies_with_closing_tag_only > self.whole_replies_without_tags {
            reply.take_content_as_reasoning();
        }
    }
}
