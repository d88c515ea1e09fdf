//! A prefix cache of whole blocks, each keyed by the hash of the prompt up to the block's end.

use std::collections::HashSet;

use super::hash;

pub(super) const BLOCK_TOKENS: u32 = 16;
pub(super) const CAPACITY_BLOCKS: u32 = 1 << 16;

/// Approximates least-recently-used eviction with two generations. It holds at least the `CAPACITY_BLOCKS`
/// most recently used blocks, and at most twice as many.
#[derive(Default)]
pub(super) struct PrefixCache {
    recent: HashSet<u64>,
    older: HashSet<u64>,
}

impl PrefixCache {
    /// Stores the prompt, and returns how many of its leading tokens were there already.
    pub(super) fn insert(&mut self, salt: u64, prompt: &[u32]) -> u32 {
        // The last token is always computed, since it yields the first token of the reply.
        let reusable = &prompt[..prompt.len().saturating_sub(1)];
        let mut key = salt;
        let mut cached_tokens = 0;
        let mut all_hits = true;
        for block in reusable.chunks_exact(BLOCK_TOKENS as usize) {
            key = hash::of_tokens(key, block);
            let is_hit = self.touch(key);
            all_hits &= is_hit;
            if all_hits {
                cached_tokens += BLOCK_TOKENS;
            }
        }
        cached_tokens
    }

    /// Marks a block as recently used, and returns whether it was cached.
    fn touch(&mut self, key: u64) -> bool {
        let is_new_to_recent = self.recent.insert(key);
        let was_cached = !is_new_to_recent || self.older.contains(&key);
        if self.recent.len() >= CAPACITY_BLOCKS as usize {
            self.older = std::mem::take(&mut self.recent);
        }
        was_cached
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::sim::test_client::*;
    use crate::sim::{Config, Dialect};

    #[test]
    fn only_whole_leading_blocks_with_the_same_salt_hit() {
        let mut cache = PrefixCache::default();
        let mut prompt: Vec<u32> = (0..64).collect();
        assert_eq!(cache.insert(0, &prompt), 0);
        assert_eq!(cache.insert(0, &prompt), 48);
        assert_eq!(cache.insert(1, &prompt), 0);
        prompt[20] = 999;
        assert_eq!(cache.insert(0, &prompt), 16);
    }

    #[test]
    fn unused_blocks_are_forgotten_and_used_ones_kept() {
        let mut cache = PrefixCache::default();
        let used = [1; 17];
        let unused = [2; 17];
        cache.insert(0, &used);
        cache.insert(0, &unused);
        for key in 0..2 * u64::from(CAPACITY_BLOCKS) {
            cache.touch(key);
            if key % 10_000 == 0 {
                assert_eq!(cache.insert(0, &used), 16);
            }
        }
        assert_eq!(cache.insert(0, &unused), 0);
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
