//! Hashes that stay the same across versions and machines, so that a seed always means the same run.

/// Combines two values, with the finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
pub(super) fn mix(state: u64, value: u64) -> u64 {
    let mut bits = state.rotate_left(23).wrapping_add(value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

pub(super) fn of_text(text: &str) -> u64 {
    text.bytes().fold(0, |state, byte| mix(state, byte.into()))
}

/// Eight bytes at a time, since an image may have megabytes.
pub(super) fn of_bytes(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let state = words.iter().fold(0, |state, &word| mix(state, u64::from_le_bytes(word)));
    rest.iter().fold(state, |state, &byte| mix(state, byte.into()))
}

/// A number between 0 and 1, and neither of them.
pub(super) fn fraction(hash: u64) -> f64 {
    ((hash >> 32) as f64 + 0.5) / (1_u64 << 32) as f64
}

pub(super) fn of_tokens(state: u64, tokens: &[u32]) -> u64 {
    tokens.iter().fold(state, |state, &token| mix(state, token.into()))
}
