//! The settings of an engine that advice may name.

/// Each is absent where the engine has no such setting, or is not known.
pub(crate) struct Hints {
    pub speculation: Speculation,
    pub speculation_off: Option<&'static str>,
    pub prefix_cache_off: Option<&'static str>,
    /// Puts the cached tokens into a reply's usage.
    pub cached_tokens: Option<&'static str>,
    pub context_length: Option<&'static str>,
    /// What limits an input to embed or to rerank, where that is more than the context.
    pub pooled_length: Option<&'static str>,
    pub slots: Option<&'static str>,
    pub queue_limit: Option<&'static str>,
    pub stream_interval: Option<&'static str>,
    pub reasoning_parser: Option<&'static str>,
    /// Makes it take tools and parse their calls.
    pub tool_calls: Option<&'static str>,
    /// Makes it take images.
    pub images: Option<&'static str>,
    /// Makes it serve embeddings or rerank.
    pub pooling: Option<&'static str>,
    /// Gives the prefix cache more room.
    pub cache_size: Option<&'static str>,
    /// Sentences on why a healthy server of this kind may end a stream without a finish reason.
    pub truncated_stream: Option<&'static str>,
}

/// How a run can tell that the engine does not speculate.
#[derive(Clone, Copy)]
pub(crate) enum Speculation {
    ShownInReplies,
    ShownInMetrics,
    MayBeHidden,
    /// Its users cannot turn it on or off.
    NoSwitch,
}

impl Hints {
    pub fn input_length(&self) -> Option<&'static str> {
        self.pooled_length.or(self.context_length)
    }

    pub const NONE: Self = Self {
        speculation: Speculation::MayBeHidden,
        speculation_off: None,
        prefix_cache_off: None,
        cached_tokens: None,
        context_length: None,
        pooled_length: None,
        slots: None,
        queue_limit: None,
        stream_interval: None,
        reasoning_parser: None,
        tool_calls: None,
        images: None,
        pooling: None,
        cache_size: None,
        truncated_stream: None,
    };
}
