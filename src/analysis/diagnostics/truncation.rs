//! Prompts that the server cut to fit its context, without an error.

use crate::engine;
use crate::model::record::{Record, RunInfo};

/// No server has a smaller context.
const MIN_CUT_PROMPT_TOKENS: u64 = 250;
/// A server keeps a few tokens more or fewer than its limit.
const SLACK_TOKENS: u64 = 4;
/// Prose has about four and a half, and no script has this many.
const MAX_BYTES_PER_TOKEN: u64 = 12;
/// A prompt that was cut to half of the context had twice the usual.
const MAX_BYTES_PER_TOKEN_AT_HALF_CONTEXT: u64 = 6;
/// A length that differs by less than this share from what was asked is a tokenizer's disagreement.
const MIN_MISSING_SHARE: f64 = 0.02;

#[derive(Debug, Default)]
pub(in crate::analysis) struct Truncation {
    certain: CutPrompts,
    /// The longest prompts so far, if their length is one that a context may have.
    at_likely_limit: CutPrompts,
    max_tokens: u64,
    context_length: Option<u64>,
    engine_truncates: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::analysis) struct CutPrompts {
    pub requests: u64,
    /// As the server counted them.
    pub max_tokens: u64,
    pub max_asked_tokens: Option<u32>,
    pub max_bytes: Option<u64>,
}

impl CutPrompts {
    fn and(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            max_tokens: self.max_tokens.max(other.max_tokens),
            max_asked_tokens: self.max_asked_tokens.max(other.max_asked_tokens),
            max_bytes: self.max_bytes.max(other.max_bytes),
        }
    }
}

impl Truncation {
    pub(super) fn new(run: &RunInfo) -> Self {
        Self {
            context_length: run.server.context_length,
            engine_truncates: engine::named(&run.server.engine)
                .is_some_and(|engine| engine.truncates_prompts),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, record: &Record) {
        let Some(tokens) = record.reported().input_tokens else { return };
        if tokens > self.max_tokens {
            self.max_tokens = tokens;
            self.at_likely_limit = CutPrompts::default();
        }
        let is_as_asked = |asked: u32| tokens as f64 >= f64::from(asked) * (1.0 - MIN_MISSING_SHARE);
        if tokens < MIN_CUT_PROMPT_TOKENS || record.asked_input_tokens.is_some_and(is_as_asked) {
            return;
        }
        let prompt = CutPrompts {
            requests: 1,
            max_tokens: tokens,
            max_asked_tokens: record.asked_input_tokens,
            max_bytes: record.prompt_bytes,
        };
        if self.is_cut(record, tokens) {
            self.certain = self.certain.and(prompt);
        } else if tokens == self.max_tokens && self.may_be_unknown_limit(record, tokens) {
            self.at_likely_limit = self.at_likely_limit.and(prompt);
        }
    }

    pub fn cut_prompts(&self) -> CutPrompts {
        self.certain.and(self.at_likely_limit)
    }

    fn is_cut(&self, record: &Record, tokens: u64) -> bool {
        let bytes_per_token = record.prompt_bytes.unwrap_or(0) / tokens;
        if bytes_per_token >= MAX_BYTES_PER_TOKEN {
            return true;
        }
        let Some(context) = self.context_length else { return false };
        if record.asked_input_tokens.is_some_and(|asked| u64::from(asked) > context) {
            return true;
        }
        let is_about = |limit: u64| tokens.abs_diff(limit) <= SLACK_TOKENS;
        let is_halved = is_about(context / 2) && bytes_per_token >= MAX_BYTES_PER_TOKEN_AT_HALF_CONTEXT;
        self.engine_truncates && (is_about(context) || is_halved)
    }

    /// Contexts are powers of two, as a rule. Behind a gateway the engine is unknown, so it takes a prompt
    /// of known length.
    fn may_be_unknown_limit(&self, record: &Record, tokens: u64) -> bool {
        let nearest_power = 1u64 << tokens.saturating_add(SLACK_TOKENS).ilog2();
        let may_truncate = self.engine_truncates || record.asked_input_tokens.is_some();
        self.context_length.is_none() && may_truncate && tokens.abs_diff(nearest_power) <= SLACK_TOKENS
    }
}
