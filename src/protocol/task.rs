//! What a request asks a model to do.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Task {
    /// To stream tokens.
    #[default]
    Generate,
    /// To give a vector for each input.
    Embed,
    /// To score each document against a query.
    Rerank,
}

impl Task {
    /// vLLM's word for a model that reads its inputs and generates nothing. Its reply is one body, not a stream.
    pub fn is_pooling(self) -> bool {
        self != Self::Generate
    }
}
