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

pub(super) fn of_tokens(state: u64, tokens: &[u32]) -> u64 {
    tokens.iter().fold(state, |state, &token| mix(state, token.into()))
}
