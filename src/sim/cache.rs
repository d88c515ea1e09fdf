//! A prefix cache of whole blocks, each keyed by the hash of the prompt up to the block's end.

use super::hash;
use super::lru::LruSet;

pub(super) const BLOCK_TOKENS: u32 = 16;
/// The size of the KV cache that the metrics report, whatever the prefix cache holds.
pub(super) const CAPACITY_BLOCKS: u32 = 1 << 16;

/// A prompt as the cache sees it.
#[derive(Debug, Default, PartialEq)]
pub(super) struct PromptBlocks {
    keys: Vec<u64>,
    /// The last token is always computed, since it yields the first token of the reply.
    reusable: usize,
}

impl PromptBlocks {
    pub(super) fn new(salt: u64, prompt: &[u32]) -> Self {
        let keys = prompt.chunks_exact(BLOCK_TOKENS as usize).scan(salt, |key, block| {
            *key = hash::of_tokens(*key, block);
            Some(*key)
        });
        Self { keys: keys.collect(), reusable: prompt.len().saturating_sub(1) / BLOCK_TOKENS as usize }
    }
}

pub(super) struct PrefixCache(LruSet);

impl PrefixCache {
    pub(super) fn new(capacity_tokens: u32) -> Self {
        Self(LruSet::new(capacity_tokens / BLOCK_TOKENS))
    }

    /// Stores the prompt, and returns how many of its leading tokens were there already.
    pub(super) fn insert(&mut self, prompt: &PromptBlocks) -> u32 {
        let hits = prompt.keys[..prompt.reusable].iter().take_while(|&&key| self.0.contains(key)).count();
        // The head is used last, so that it is evicted last: a tail is of no use without it.
        for &key in prompt.keys.iter().rev() {
            self.0.touch(key);
        }
        hits as u32 * BLOCK_TOKENS
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::sim::test_client::*;
    use crate::sim::{Config, Dialect};

    fn insert(cache: &mut PrefixCache, salt: u64, prompt: &[u32]) -> u32 {
        cache.insert(&PromptBlocks::new(salt, prompt))
    }

    #[test]
    fn only_whole_leading_blocks_with_the_same_salt_hit() {
        let cache = &mut PrefixCache::new(1000);
        let mut prompt: Vec<u32> = (0..64).collect();
        assert_eq!(insert(cache, 0, &prompt), 0);
        assert_eq!(insert(cache, 0, &prompt), 48);
        assert_eq!(insert(cache, 0, &[&prompt[..], &[1]].concat()), 64);
        assert_eq!(insert(cache, 1, &prompt), 0);
        prompt[20] = 999;
        assert_eq!(insert(cache, 0, &prompt), 16);
    }

    #[test]
    fn the_tail_of_the_least_recently_used_prompt_goes_first() {
        let cache = &mut PrefixCache::new(6 * 16 + 15);
        insert(cache, 0, &[1; 49]);
        insert(cache, 0, &[2; 49]);
        assert_eq!(insert(cache, 0, &[1; 49]), 48);
        insert(cache, 0, &[3; 17]);
        assert_eq!(insert(cache, 0, &[1; 49]), 48);
        assert_eq!(insert(cache, 0, &[2; 49]), 32);
    }

    #[test]
    fn a_shared_prefix_is_stored_once() {
        let cache = &mut PrefixCache::new(5 * 16);
        let prompts = [1, 2, 3].map(|tail| [&[0; 32][..], &[tail; 17]].concat());
        assert_eq!(prompts.each_ref().map(|prompt| insert(cache, 0, prompt)), [0, 32, 32]);
        assert_eq!(prompts.each_ref().map(|prompt| insert(cache, 0, prompt)), [48; 3]);
    }

    #[test]
    fn of_a_prompt_that_does_not_fit_the_head_stays() {
        for (capacity, cached) in [(40, 32), (15, 0)] {
            let cache = &mut PrefixCache::new(capacity);
            insert(cache, 0, &[1; 100]);
            assert_eq!(insert(cache, 0, &[1; 100]), cached);
        }
    }

    #[test]
    fn a_long_prompt_is_cached_up_to_the_limit() {
        let simulator = start(Config { cache_tokens: 32_768, ..instant(Dialect::Vllm) });
        let body = completion(json!("word ".repeat(128_000)), json!({}));
        let details = || simulator.post(COMPLETIONS, &body).last("/usage/prompt_tokens_details");
        assert_eq!(details(), json!({"cached_tokens": 0, "created_cache_tokens": 32_768}));
        assert_eq!(details(), json!({"cached_tokens": 32_768, "created_cache_tokens": 0}));
    }

    /// The cached tokens of a prompt's second request, which has the `extra` fields.
    fn cached_tokens_on_repeat(config: Config, extra: &Value) -> Value {
        let simulator = start(config);
        let prompt = json!("word ".repeat(40));
        simulator.post(COMPLETIONS, &completion(prompt.clone(), json!({})));
        let response = simulator.post(COMPLETIONS, &completion(prompt, extra.clone()));
        let reported = response.last("/usage/prompt_tokens_details/cached_tokens");
        assert_eq!(reported, simulator.truth()["cached_tokens"]);
        reported
    }

    #[test]
    fn the_cache_switch_works_only_in_its_own_dialect() {
        let salt = json!({"cache_salt": "fresh"});
        let no_reuse = json!({"cache_prompt": false});
        assert_eq!(cached_tokens_on_repeat(instant(Dialect::Vllm), &salt), 0);
        assert_eq!(cached_tokens_on_repeat(instant(Dialect::Vllm), &no_reuse), 32);
        assert_eq!(cached_tokens_on_repeat(instant(Dialect::LlamaServer), &salt), 32);
        assert_eq!(cached_tokens_on_repeat(instant(Dialect::LlamaServer), &no_reuse), 0);

        let no_switch = Config { cache_switch: false, ..instant(Dialect::Vllm) };
        assert_eq!(cached_tokens_on_repeat(no_switch, &salt), 32);
        let no_cache = Config { prefix_cache: false, ..instant(Dialect::Vllm) };
        assert_eq!(cached_tokens_on_repeat(no_cache, &json!({})), 0);
    }

    #[test]
    fn a_cache_hit_shortens_prefill() {
        let simulator = start(Config { prefill_tokens_per_s: 1000.0, ..instant(Dialect::LlamaServer) });
        let body = completion(json!(vec![7; 40]), json!({}));
        let prefill_ms =
            || simulator.post(COMPLETIONS, &body).last("/timings/prompt_ms").as_f64().unwrap().round();
        let cold_ms = prefill_ms();
        let warm_ms = prefill_ms();
        assert_eq!(cold_ms, 40.0);
        assert_eq!(warm_ms, 8.0);
    }
}
