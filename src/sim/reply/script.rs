//! The tokens that the model will generate for one reply, kept as runs so that a long reply takes no memory.

use serde::Serialize;

use crate::sim::hash;
use crate::sim::vocabulary::{self, Token, ZERO};

/// How a reply breaks Harmony's grammar, named after the error that the Harmony library raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::sim) enum HarmonyError {
    UnexpectedToken,
    UnknownRole,
    HeaderLeftover,
    EosInHeader,
}

#[derive(Debug)]
enum TokenRun {
    Fixed(Vec<Token>),
    Words,
    Zeros,
}

#[derive(Debug)]
pub(in crate::sim) struct Script {
    /// Each run, with the position at which the next one begins.
    runs: Vec<(TokenRun, u32)>,
    seed: u64,
    /// With the position of the first wrong token.
    error: Option<(HarmonyError, u32)>,
    /// How many tokens come before the first text, if that was marked.
    pub(super) opening_tokens: Option<u32>,
}

impl Script {
    /// The seed picks the words.
    pub(super) fn new(seed: u64) -> Self {
        Self { runs: Vec::new(), seed, error: None, opening_tokens: None }
    }

    /// `u32::MAX` if it never ends.
    pub(super) fn len(&self) -> u32 {
        self.runs.last().map_or(0, |&(_, end)| end)
    }

    pub(super) fn tokens(self, tokens: impl Into<Vec<Token>>) -> Self {
        let tokens = tokens.into();
        let count = tokens.len() as u32;
        self.with_run(TokenRun::Fixed(tokens), count)
    }

    pub(super) fn words(self, count: u32) -> Self {
        self.with_run(TokenRun::Words, count)
    }

    pub(super) fn endless_words(self) -> Self {
        self.words(u32::MAX)
    }

    pub(super) fn endless_zeros(self) -> Self {
        self.with_run(TokenRun::Zeros, u32::MAX)
    }

    /// Marks the token that is added next as the first wrong one.
    pub(super) fn goes_wrong(mut self, error: HarmonyError) -> Self {
        self.error = Some((error, self.len()));
        self
    }

    /// Marks the token that is added next as text. The first mark counts.
    pub(super) fn text_begins(mut self) -> Self {
        self.opening_tokens.get_or_insert(self.len());
        self
    }

    fn with_run(mut self, run: TokenRun, count: u32) -> Self {
        let end = self.len().saturating_add(count);
        self.runs.push((run, end));
        self
    }

    pub(in crate::sim) fn token(&self, position: u32) -> Token {
        let (run, end) =
            self.runs.iter().find(|&&(_, end)| position < end).expect("no reply is longer than its script");
        match run {
            TokenRun::Fixed(tokens) => tokens[tokens.len() - (end - position) as usize].clone(),
            TokenRun::Words => vocabulary::word(hash::mix(self.seed, position.into())),
            TokenRun::Zeros => ZERO,
        }
    }

    /// The error that the first `tokens` tokens hold, if any.
    pub(in crate::sim) fn error_within(&self, tokens: u32) -> Option<HarmonyError> {
        let (error, position) = self.error?;
        (position < tokens).then_some(error)
    }
}
