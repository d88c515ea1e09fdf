//! One embedding. A list of numbers is checked as text, since parsing them would cost more than all else in a request.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use memchr::{memchr_iter, memchr3};
use twox_hash::XxHash64;

use super::number_lists::NumberLists;

const F32_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Vector {
    /// Little-endian 32-bit floats.
    Binary(Vec<u8>),
    /// What stands between the brackets of a JSON list.
    Listed(Bytes),
}

impl Vector {
    /// `json` is a value of the text that `lists` left. `None` unless it is a flat list, or floats in base64.
    pub(super) fn parse(json: &str, lists: &NumberLists) -> Option<Self> {
        if let Some(numbers) = lists.behind(json) {
            return Some(Self::Listed(numbers));
        }
        if let Some(list) = json.strip_prefix('[') {
            let numbers = list.strip_suffix(']')?.trim_ascii().as_bytes();
            let is_flat = memchr3(b'[', b'{', b':', numbers).is_none();
            return is_flat.then(|| Self::Listed(lists.rest.slice_ref(numbers)));
        }
        let bytes = match serde_json::from_str::<&str>(json) {
            Ok(base64) => BASE64_STANDARD.decode(base64),
            // Some servers escape each slash.
            Err(_) => BASE64_STANDARD.decode(serde_json::from_str::<String>(json).ok()?),
        };
        bytes.ok().filter(|bytes| bytes.len() % F32_BYTES == 0).map(Self::Binary)
    }

    pub fn dimensions(&self) -> usize {
        match self {
            Self::Binary(bytes) => bytes.len() / F32_BYTES,
            Self::Listed(numbers) if numbers.is_empty() => 0,
            Self::Listed(numbers) => memchr_iter(b',', numbers).count() + 1,
        }
    }

    pub fn is_finite(&self) -> bool {
        match self {
            Self::Binary(bytes) => floats(bytes).all(f32::is_finite),
            // Whatever is no number is null, a string, or false or true.
            Self::Listed(numbers) => memchr3(b'l', b'"', b't', numbers).is_none(),
        }
    }

    pub fn is_zero(&self) -> bool {
        self.values().all(|value| value == 0.0)
    }

    /// Equal for equal vectors of one server.
    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::Binary(bytes) => XxHash64::oneshot(0, bytes),
            Self::Listed(numbers) => XxHash64::oneshot(0, numbers),
        }
    }

    /// NaN for what is no number.
    pub fn values(&self) -> Box<dyn Iterator<Item = f32> + '_> {
        match self {
            Self::Binary(bytes) => Box::new(floats(bytes)),
            Self::Listed(numbers) => {
                let parse = |number: &[u8]| str::from_utf8(number.trim_ascii()).ok()?.parse().ok();
                Box::new(
                    numbers.split(|&byte| byte == b',').map(move |number| parse(number).unwrap_or(f32::NAN)),
                )
            }
        }
    }
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks::<F32_BYTES>().0.iter().map(|&float| f32::from_le_bytes(float))
}

/// Absent where the two cannot be compared: they differ in length, or one is zero or not finite.
pub(crate) fn cosine_similarity(first: &[f32], second: &[f32]) -> Option<f64> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum::<f64>();
    let cosine = dot(first, second) / (dot(first, first) * dot(second, second)).sqrt();
    (first.len() == second.len() && cosine.is_finite()).then(|| cosine.clamp(-1.0, 1.0))
}
