//! The lengths of the prompts and replies that a point delivered.

/// Mean lengths within this share of the longer one are the same work.
const MAX_LENGTH_DIFFERENCE: f64 = 0.1;
/// So are prompts within this many tokens, which a chat template or a cache marker may add.
const MAX_TEMPLATE_TOKENS: f64 = 32.0;

/// An input to embed or to rerank has no template, only a marker and special tokens.
const MAX_MARKER_TOKENS: f64 = 8.0;

/// The tokens of some `ok` requests.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TokenTotals {
    pub requests: f64,
    pub input: f64,
    pub output: f64,
}

/// In tokens.
#[derive(Clone, Copy, Debug)]
pub(super) struct MeanLengths {
    pub prompt: f64,
    pub reply: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum LengthKind {
    Prompt,
    Reply,
    /// One of a batch.
    Input,
}

impl TokenTotals {
    pub(super) fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.input += other.input;
        self.output += other.output;
    }

    pub(super) fn sum(parts: impl Iterator<Item = Self>) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.add(part);
        }
        total
    }

    /// Absent without any request.
    pub(super) fn mean_lengths(self) -> Option<MeanLengths> {
        (self.requests > 0.0)
            .then(|| MeanLengths { prompt: self.input / self.requests, reply: self.output / self.requests })
    }
}

/// Whether replies of these mean lengths are the same work.
pub(crate) fn are_similar_replies(first: f64, second: f64) -> bool {
    LengthKind::Reply.are_similar(first, second)
}

impl MeanLengths {
    pub fn of(self, kind: LengthKind) -> f64 {
        match kind {
            LengthKind::Prompt | LengthKind::Input => self.prompt,
            LengthKind::Reply => self.reply,
        }
    }

    pub fn is_similar_to(self, other: Self) -> bool {
        LengthKind::Prompt.are_similar(self.prompt, other.prompt)
            && LengthKind::Reply.are_similar(self.reply, other.reply)
    }

    pub fn distance_to(self, other: Self) -> f64 {
        (self.prompt - other.prompt).abs() + (self.reply - other.reply).abs()
    }
}

impl LengthKind {
    /// Whether two mean lengths of this kind are close enough to be the same work.
    pub fn are_similar(self, first: f64, second: f64) -> bool {
        let allowed_tokens = match self {
            Self::Prompt => MAX_TEMPLATE_TOKENS,
            Self::Input => MAX_MARKER_TOKENS,
            Self::Reply => 0.0,
        };
        (first - second).abs() <= (MAX_LENGTH_DIFFERENCE * first.max(second)).max(allowed_tokens)
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Prompt => "prompts",
            Self::Input => "inputs",
            Self::Reply => "replies",
        }
    }
}
