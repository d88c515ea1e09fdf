//! Unit vectors that are cheap to write.
//!
//! All vectors of one length have the same magnitudes, rotated and signed by a key. So a reply formats the
//! numbers of one vector, however many it holds.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::request::Encoding;
use crate::sim::hash;

pub(super) struct VectorWriter {
    encoding: Encoding,
    magnitudes: Vec<f32>,
    /// Each magnitude as JSON, after a minus sign and before a comma. Empty for base64.
    texts: Vec<String>,
}

impl VectorWriter {
    pub(super) fn of_unit_vectors(dimensions: u32, encoding: Encoding) -> Self {
        let raw: Vec<f64> = (0..dimensions).map(|index| hash::fraction(hash::mix(0, index.into()))).collect();
        let norm = raw.iter().map(|value| value * value).sum::<f64>().sqrt();
        Self::new(raw.iter().map(|value| (value / norm) as f32).collect(), encoding)
    }

    pub(super) fn of_zeros(dimensions: u32, encoding: Encoding) -> Self {
        Self::new(vec![0.0; dimensions as usize], encoding)
    }

    /// Its vectors have one NaN each.
    pub(super) fn with_nan(mut self) -> Self {
        self.magnitudes[0] = f32::NAN;
        Self::new(self.magnitudes, self.encoding)
    }

    fn new(magnitudes: Vec<f32>, encoding: Encoding) -> Self {
        let texts = match encoding {
            // Widened as vLLM and llama-server do, which gives about 17 digits.
            Encoding::Float => magnitudes.iter().map(|&value| format!("-{:?},", f64::from(value))).collect(),
            Encoding::Base64 => Vec::new(),
        };
        Self { encoding, magnitudes, texts }
    }

    /// Appends the vector of `key` as a JSON value.
    pub(super) fn write(&self, out: &mut String, key: u64) {
        match self.encoding {
            Encoding::Float => {
                out.push('[');
                self.for_each_component(key, |index, is_negative| {
                    let is_nan = self.magnitudes[index].is_nan();
                    out.push_str(if is_nan {
                        "null,"
                    } else {
                        &self.texts[index][usize::from(!is_negative)..]
                    });
                });
                out.pop();
                out.push(']');
            }
            Encoding::Base64 => {
                let mut bytes = Vec::with_capacity(4 * self.magnitudes.len());
                self.for_each_component(key, |index, is_negative| {
                    let magnitude = self.magnitudes[index];
                    bytes.extend(if is_negative { -magnitude } else { magnitude }.to_le_bytes());
                });
                out.push('"');
                BASE64_STANDARD.encode_string(bytes, out);
                out.push('"');
            }
        }
    }

    /// Gives the index of each component's magnitude, and whether it is negative.
    fn for_each_component(&self, key: u64, mut visit: impl FnMut(usize, bool)) {
        let length = self.magnitudes.len();
        let start = (key % length as u64) as usize;
        let mut signs = 0;
        for (position, index) in (start..length).chain(0..start).enumerate() {
            if position % 64 == 0 {
                signs = hash::mix(key, position as u64);
            }
            visit(index, (signs >> (position % 64)) & 1 == 1);
        }
    }
}
