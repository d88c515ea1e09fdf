//! A prefix cache of whole blocks, each known by the hash of everything up to its end.

use std::collections::HashSet;

use super::hash;

pub(super) const BLOCK_TOKENS: u32 = 16;
pub(super) const CAPACITY_BLOCKS: u32 = 1 << 16;

/// Holds at least the `CAPACITY_BLOCKS` most recently used blocks, and at most twice as many.
#[derive(Default)]
pub(super) struct PrefixCache {
    recent: HashSet<u64>,
    older: HashSet<u64>,
}

impl PrefixCache {
    /// Stores the prompt, and returns how many of its leading tokens were there already.
    pub(super) fn admit(&mut self, salt: u64, prompt: &[u32]) -> u32 {
        // The last token is always computed, since it yields the first token of the reply.
        let reusable = &prompt[..prompt.len().saturating_sub(1)];
        let mut key = salt;
        let mut cached = 0;
        let mut unbroken = true;
        for block in reusable.chunks_exact(BLOCK_TOKENS as usize) {
            key = hash::of_tokens(key, block);
            unbroken &= self.touch(key);
            if unbroken {
                cached += BLOCK_TOKENS;
            }
        }
        cached
    }

    fn touch(&mut self, key: u64) -> bool {
        let known = !self.recent.insert(key) || self.older.contains(&key);
        if self.recent.len() >= CAPACITY_BLOCKS as usize {
            self.older = std::mem::take(&mut self.recent);
        }
        known
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_leading_blocks_with_the_same_salt_hit() {
        let mut cache = PrefixCache::default();
        let mut prompt: Vec<u32> = (0..64).collect();
        assert_eq!(cache.admit(0, &prompt), 0);
        assert_eq!(cache.admit(0, &prompt), 48);
        assert_eq!(cache.admit(1, &prompt), 0);
        prompt[20] = 999;
        assert_eq!(cache.admit(0, &prompt), 16);
    }

    #[test]
    fn unused_blocks_are_forgotten_and_used_ones_kept() {
        let mut cache = PrefixCache::default();
        let (used, unused) = ([1; 17], [2; 17]);
        cache.admit(0, &used);
        cache.admit(0, &unused);
        for key in 0..2 * u64::from(CAPACITY_BLOCKS) {
            cache.touch(key);
            if key % 10_000 == 0 {
                assert_eq!(cache.admit(0, &used), 16);
            }
        }
        assert_eq!(cache.admit(0, &unused), 0);
    }
}
