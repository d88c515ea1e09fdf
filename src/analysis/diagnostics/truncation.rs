//! Prompts that the server cut to fit its context, without an error.

use std::collections::BTreeSet;

use crate::engine;
use crate::model::record::{PoolingRecord, Record, RunInfo};

/// No server has a smaller context.
const MIN_CUT_PROMPT_TOKENS: u64 = 250;
/// Among fewer, a word or two that a tokenizer drops would pass for a cut.
const MIN_POOLED_TOKENS: u64 = 32;
/// A server keeps a few tokens more or fewer than its limit.
const SLACK_TOKENS: u64 = 4;
/// Prose has about four and a half, and no script has this many.
const MAX_BYTES_PER_TOKEN: u64 = 12;
/// A prompt that was cut to half of the context had twice the usual.
const MAX_BYTES_PER_TOKEN_AT_HALF_CONTEXT: u64 = 6;
/// A length that differs by less than this share from what was asked is a tokenizer's disagreement.
const MIN_MISSING_SHARE: f64 = 0.02;
/// A word takes a token or more. A few vocabularies have tokens that span a space.
const MIN_TOKENS_PER_WORD: f64 = 0.9;
/// SGLang keeps six tokens fewer than its context, and some servers leave room for a template's end.
const PLATEAU_SLACK_TOKENS: u64 = 16;
/// The largest prompt over the smallest, among those with one count, if a context may have that length.
const MIN_SIZE_RATIO_AT_LIMIT: f64 = 1.1;
/// At any other count, since whole prompts may tie by chance or be made to one length.
const MIN_SIZE_RATIO: f64 = 1.5;
const MIN_TIED_PROMPTS: usize = 3;

#[derive(Debug, Default)]
pub(in crate::analysis) struct Truncation {
    certain: CutPrompts,
    plateau: Plateau,
    context_length: Option<u64>,
    engine_truncates: bool,
    counts_query_once: bool,
}

/// The prompts with the highest count so far. A server that cuts gives all long prompts the same count.
#[derive(Debug, Default)]
struct Plateau {
    tokens: u64,
    /// Those that are not in `Truncation::certain`.
    uncertain: CutPrompts,
    /// Whether one of them shows by itself that the count is a limit.
    is_limit: bool,
    /// In tokens if they were asked for, else in bytes.
    min_size: Option<u64>,
    max_size: u64,
    /// At most `MIN_TIED_PROMPTS`.
    prompt_hashes: BTreeSet<String>,
}

impl Plateau {
    fn add_size(&mut self, record: &Record) {
        let Some(size) = record.asked_input_tokens.map(u64::from).or(record.prompt_bytes) else { return };
        self.min_size = Some(self.min_size.map_or(size, |min_size| min_size.min(size)));
        self.max_size = self.max_size.max(size);
        if self.prompt_hashes.len() < MIN_TIED_PROMPTS {
            self.prompt_hashes.insert(record.prompt_hash.clone());
        }
    }

    fn size_ratio(&self) -> f64 {
        self.min_size.map_or(1.0, |min_size| self.max_size as f64 / min_size.max(1) as f64)
    }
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
            engine_truncates: engine::of(&run.server).truncates_prompts,
            counts_query_once: run.server.counts_query_once,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, record: &Record) {
        let usage = record.reported();
        let Some(tokens) = usage.input_tokens.filter(|&tokens| tokens > 0) else { return };
        // Such a count leaves out the cached tokens.
        if usage.cached_tokens.is_some_and(|cached| cached > tokens) {
            return;
        }
        if let Some(pooling) = record.pooling {
            if self.has_cut_input(record, pooling, tokens) {
                self.certain = self.certain.and(CutPrompts { requests: 1, ..CutPrompts::default() });
                return;
            }
            // The signs below are those of one prompt's count.
            if pooling.inputs > 1 {
                return;
            }
        }
        if tokens > self.plateau.tokens {
            self.plateau = Plateau { tokens, ..Plateau::default() };
        }
        let is_as_asked = |asked: u32| tokens as f64 >= f64::from(asked) * (1.0 - MIN_MISSING_SHARE);
        if record.asked_input_tokens.is_some_and(is_as_asked) {
            return;
        }
        let prompt = CutPrompts {
            requests: 1,
            max_tokens: tokens,
            max_asked_tokens: record.asked_input_tokens,
            max_bytes: record.prompt_bytes,
        };
        let is_cut =
            self.is_cut(record, tokens) || self.lost_words(record, tokens) || lost_history(record, tokens);
        if is_cut {
            self.certain = self.certain.and(prompt);
        }
        if tokens < self.plateau.tokens || tokens < MIN_CUT_PROMPT_TOKENS {
            return;
        }
        self.plateau.add_size(record);
        self.plateau.is_limit |= is_cut || self.may_be_unknown_limit(record, tokens);
        if !is_cut {
            self.plateau.uncertain = self.plateau.uncertain.and(prompt);
        }
    }

    pub fn cut_prompts(&self) -> CutPrompts {
        if self.plateau.is_limit || self.unlike_prompts_tie() {
            self.certain.and(self.plateau.uncertain)
        } else {
            self.certain
        }
    }

    /// `tokens` is the server's count of all the request's inputs.
    fn has_cut_input(&self, record: &Record, pooling: PoolingRecord, tokens: u64) -> bool {
        let min_tokens =
            if self.counts_query_once { pooling.min_tokens_sent() } else { pooling.min_tokens_read() };
        if min_tokens >= MIN_POOLED_TOKENS && (tokens as f64) < min_tokens as f64 * MIN_TOKENS_PER_WORD {
            return true;
        }
        // A synthetic input that would not fit is refused before the run.
        let Some(context) = self.context_length.filter(|_| record.asked_input_tokens.is_none()) else {
            return false;
        };
        let are_all_at_limit =
            self.engine_truncates && tokens == context.saturating_mul(pooling.inputs.into());
        // A server may also embed a long input in pieces, and then counts them all.
        let was_read_whole = tokens > context.saturating_mul(pooling.inputs.into());
        are_all_at_limit || (pooling.min_tokens_of_longest >= context && !was_read_whole)
    }

    fn is_cut(&self, record: &Record, tokens: u64) -> bool {
        if tokens < MIN_CUT_PROMPT_TOKENS {
            return false;
        }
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

    /// Ollama drops a conversation's older messages whole, which leaves any count. A chat template may drop
    /// text too, such as earlier reasoning, so a prompt that surely fits is not accused.
    fn lost_words(&self, record: &Record, tokens: u64) -> bool {
        let words = record.prompt_words.unwrap_or(0);
        let min_tokens = (words as f64 * MIN_TOKENS_PER_WORD) as u64;
        let may_not_fit = match self.context_length {
            Some(context) if self.engine_truncates => {
                record.prompt_bytes.is_some_and(|bytes| bytes > context)
            }
            Some(context) => min_tokens > context,
            None => words >= MIN_CUT_PROMPT_TOKENS,
        };
        may_not_fit && tokens < min_tokens
    }

    /// Behind a gateway the engine is unknown, so it takes a prompt of known length.
    fn may_be_unknown_limit(&self, record: &Record, tokens: u64) -> bool {
        let may_truncate = self.engine_truncates || record.asked_input_tokens.is_some();
        self.context_length.is_none() && may_truncate && is_near_power_of_two(tokens)
    }

    fn unlike_prompts_tie(&self) -> bool {
        let tokens = self.plateau.tokens;
        let is_at_limit = match self.context_length {
            Some(context) => tokens.abs_diff(context) <= PLATEAU_SLACK_TOKENS,
            None => is_near_power_of_two(tokens),
        };
        if is_at_limit {
            return self.plateau.size_ratio() >= MIN_SIZE_RATIO_AT_LIMIT;
        }
        let may_truncate = self.context_length.is_none() || self.engine_truncates;
        may_truncate
            && self.plateau.prompt_hashes.len() >= MIN_TIED_PROMPTS
            && self.plateau.size_ratio() >= MIN_SIZE_RATIO
    }
}

/// A later turn holds all of the turn before, whose count is its `reusable_tokens`.
fn lost_history(record: &Record, tokens: u64) -> bool {
    let is_later_turn = record.turn.is_some_and(|turn| turn > 1);
    let has_shrunk = |before: u64| tokens < before || (tokens == before && tokens >= MIN_CUT_PROMPT_TOKENS);
    is_later_turn && record.reusable_tokens.is_some_and(has_shrunk)
}

/// Contexts are powers of two, as a rule.
fn is_near_power_of_two(tokens: u64) -> bool {
    let nearest_power = 1u64 << tokens.saturating_add(SLACK_TOKENS).ilog2();
    tokens.abs_diff(nearest_power) <= SLACK_TOKENS
}
