//! The figures that a stream reports, in any protocol.

use std::time::Duration;

use crate::sim::reply::PlannedFinishReason;
use crate::sim::speculation::DraftTally;

#[derive(Clone, Copy, Default)]
pub(in crate::sim) struct TokenCounts {
    pub(in crate::sim) output: u32,
    /// Those of `output` that the engine took for reasoning.
    pub(in crate::sim) reasoning: u32,
}

pub(in crate::sim) struct FinalStats {
    pub(in crate::sim) reason: PlannedFinishReason,
    pub(in crate::sim) cached_tokens: u32,
    /// The prompt's tokens that this request added to the prefix cache.
    pub(in crate::sim) newly_cached_tokens: u32,
    pub(in crate::sim) tokens: TokenCounts,
    pub(in crate::sim) prefill: Duration,
    pub(in crate::sim) decode: Duration,
    /// Present if tokens were drafted and the stream reports them.
    pub(in crate::sim) drafts: Option<DraftTally>,
}
