//! A record's token counts: the server's own, or else the best estimate.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::digest;
use crate::dataset::tokenizer::LocalTokenizer;
use crate::model::record::{CountSource, Outcome, Phase, Record, Text};

const MAX_REMEMBERED_PROMPTS: usize = 100_000;

pub(super) struct TokenCounter {
    tokenizer: Option<Arc<LocalTokenizer>>,
    with_usage: UsageTotals,
    prompts: PromptCounts,
}

/// By the tokenizer's name and the prompt's hash. A dataset's prompts come again, and counting is slow.
#[derive(Default)]
struct PromptCounts(HashMap<(String, [u8; 32]), u64>);

/// Over the measured replies that had usage. Their ratios estimate the replies that have none.
#[derive(Default)]
struct UsageTotals {
    output_tokens: u64,
    chunks: u64,
    input_tokens: u64,
    prompt_bytes: u64,
}

struct TokenEstimate {
    source: CountSource,
    input_tokens: u64,
    output_tokens: u64,
}

impl TokenCounter {
    pub fn new(tokenizer: Option<Arc<LocalTokenizer>>) -> Self {
        Self { tokenizer, with_usage: UsageTotals::default(), prompts: PromptCounts::default() }
    }

    pub fn tokens_per_chunk(&self) -> Option<f64> {
        let UsageTotals { output_tokens, chunks, .. } = self.with_usage;
        (chunks > 0).then(|| output_tokens as f64 / chunks as f64)
    }

    pub fn count(&mut self, record: &mut Record, text: &Text) {
        let chunks = record.chunk_bytes.len() as u64;
        let reported = record.reported();
        // Ollama puts an all-zero usage on every chunk, which is all that a cut-off stream has.
        record.input_tokens = reported.input_tokens.filter(|&tokens| tokens > 0);
        let is_truly_empty = chunks == 0 && record.input_tokens.is_some();
        record.output_tokens = reported.generated_tokens().filter(|&tokens| tokens > 0 || is_truly_empty);
        let is_measured = record.phase == Phase::Measured;

        if let (Some(input), Some(_)) = (record.input_tokens, record.output_tokens) {
            record.counts_from = Some(CountSource::Usage);
            if is_measured && record.outcome == Outcome::Ok && chunks > 0 {
                self.with_usage.output_tokens += record.streamed_tokens().unwrap_or(0);
                self.with_usage.chunks += chunks;
                self.with_usage.input_tokens += input;
                self.with_usage.prompt_bytes += prompt_bytes(record, text);
            }
            return;
        }
        let adds_to_throughput = match record.outcome {
            Outcome::Ok => true,
            Outcome::CutOff => chunks > 0,
            Outcome::Failed => false,
        };
        if is_measured
            && adds_to_throughput
            && let Some(estimate) = self.estimate(record, text)
        {
            record.counts_from = Some(estimate.source);
            record.input_tokens.get_or_insert(estimate.input_tokens);
            // A chunk holds at least one token, and a reply no more than was allowed.
            record
                .output_tokens
                .get_or_insert(estimate.output_tokens.min(record.max_tokens.into()).max(chunks));
        }
    }

    /// Embeddings and rerank have input tokens alone.
    pub fn count_pooled(&mut self, record: &mut Record, text: &Text) {
        record.input_tokens = record.reported().input_tokens.filter(|&tokens| tokens > 0);
        if record.input_tokens.is_some() {
            record.counts_from = Some(CountSource::Usage);
            return;
        }
        if record.phase != Phase::Measured || record.outcome != Outcome::Ok {
            return;
        }
        if let Some(estimate) = self.estimate(record, text) {
            record.counts_from = Some(estimate.source);
            // A dataset's text has the query once, and the model reads it with each document.
            let pooling = record.pooling.filter(|_| record.asked_input_tokens.is_none()).unwrap_or_default();
            let read_share =
                pooling.min_tokens_read().max(1) as f64 / pooling.min_tokens_sent().max(1) as f64;
            record.input_tokens = Some((estimate.input_tokens as f64 * read_share).round() as u64);
        }
    }

    fn estimate(&mut self, record: &Record, text: &Text) -> Option<TokenEstimate> {
        if let Some(tokenizer) = &self.tokenizer
            && let Some(estimate) =
                by_tokenizer(tokenizer, &mut self.prompts, CountSource::Tokenizer, record, text)
        {
            return Some(estimate);
        }
        self.by_chunks(record, text).or_else(|| {
            by_tokenizer(&LocalTokenizer::stand_in(), &mut self.prompts, CountSource::StandIn, record, text)
        })
    }

    fn by_chunks(&self, record: &Record, text: &Text) -> Option<TokenEstimate> {
        let tokens_per_chunk = self.tokens_per_chunk()?;
        let tokens_per_byte =
            self.with_usage.input_tokens as f64 / self.with_usage.prompt_bytes.max(1) as f64;
        let by_bytes = (prompt_bytes(record, text) as f64 * tokens_per_byte).round() as u64;
        Some(TokenEstimate {
            source: CountSource::Chunks,
            input_tokens: record.asked_input_tokens.map_or(by_bytes, u64::from),
            output_tokens: (record.chunk_bytes.len() as f64 * tokens_per_chunk).round() as u64,
        })
    }
}

impl PromptCounts {
    fn count(&mut self, tokenizer: &LocalTokenizer, prompt: &str) -> Option<u64> {
        let key = (tokenizer.name.clone(), digest::raw(prompt));
        if let Some(&tokens) = self.0.get(&key) {
            return Some(tokens);
        }
        let tokens = tokenizer.count(prompt).ok()? as u64;
        if self.0.len() < MAX_REMEMBERED_PROMPTS {
            self.0.insert(key, tokens);
        }
        Some(tokens)
    }
}

/// The text of a later turn is only what it adds to the history.
fn prompt_bytes(record: &Record, text: &Text) -> u64 {
    record.prompt_bytes.filter(|_| record.turn > Some(1)).unwrap_or(text.prompt.len() as u64)
}

fn by_tokenizer(
    tokenizer: &LocalTokenizer,
    prompts: &mut PromptCounts,
    source: CountSource,
    record: &Record,
    text: &Text,
) -> Option<TokenEstimate> {
    let count = |text: &str| tokenizer.count(text).ok().map(|tokens| tokens as u64);
    let input_tokens = match record.asked_input_tokens {
        Some(asked) => asked.into(),
        None => {
            prompts.count(tokenizer, &text.prompt)? * prompt_bytes(record, text).max(1)
                / text.prompt.len().max(1) as u64
        }
    };
    Some(TokenEstimate {
        source,
        input_tokens,
        output_tokens: count(&text.reasoning)? + count(&text.answer)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_that_comes_again_is_counted_once() {
        let tokenizer = LocalTokenizer::stand_in();
        let mut prompts = PromptCounts::default();
        assert_eq!(prompts.count(&tokenizer, "one two"), Some(2));
        prompts.0.values_mut().for_each(|tokens| *tokens = 7);
        assert_eq!(prompts.count(&tokenizer, "one two"), Some(7));
        assert_eq!(prompts.count(&tokenizer, "one two three"), Some(3));
    }
}
