//! Whether a reply was ended by its token limit or by the model.

use super::{FinishReason, harmony};

#[derive(Clone, Copy)]
pub(crate) struct Ending<'a> {
    pub finish_reason: Option<&'a str>,
    pub output_tokens: Option<u64>,
    pub max_tokens: u32,
    /// Empty if they are not known.
    pub token_ids: &'a [u32],
}

impl Ending<'_> {
    /// At the limit, gateways may say `stop`, and some vLLM releases `tool_calls` once any call has streamed.
    pub fn may_be_cut(self) -> bool {
        let says_length = self.finish_reason.map(FinishReason::of) == Some(FinishReason::Length);
        let used_all_tokens = self.output_tokens.is_some_and(|tokens| tokens >= self.max_tokens.into());
        says_length || (used_all_tokens && !harmony::ends_turn(self.token_ids))
    }
}
