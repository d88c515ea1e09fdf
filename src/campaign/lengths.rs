//! The lengths of the model's prompts and replies.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::model::plan::Workload;

/// The mean where the flags give none, as with a dataset.
const DEFAULT_INPUT_TOKENS: u32 = 256;
const DEFAULT_OUTPUT_TOKENS: u32 = 32;
/// Of the logarithm. One length in a hundred is then over six times the median.
const HEAVY_TAIL_SIGMA: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lengths {
    Fixed,
    /// Lognormal, with the asked lengths as their means.
    HeavyTailed,
}

/// Of one request. A later turn's prompt is what it adds to the history.
#[derive(Clone, Copy)]
pub(super) struct Tokens {
    pub prompt: u32,
    pub reply: u32,
}

impl Lengths {
    /// As in the product, every point and repeat of every run with that seed gets the same lengths in the same order.
    pub fn of_request(self, workload: Workload, seed: u64, arrival: u64, turn: u32) -> Tokens {
        let prompt = workload.input_tokens.unwrap_or(DEFAULT_INPUT_TOKENS);
        let reply = workload.max_tokens.unwrap_or(DEFAULT_OUTPUT_TOKENS);
        if self == Self::Fixed {
            return Tokens { prompt, reply };
        }
        let mut random = SmallRng::seed_from_u64((seed << 40) ^ (arrival << 8) ^ u64::from(turn));
        Tokens { prompt: lognormal(prompt, &mut random), reply: lognormal(reply, &mut random) }
    }
}

fn lognormal(mean: u32, random: &mut SmallRng) -> u32 {
    let normal: f64 = random.sample(StandardNormal);
    let factor = (HEAVY_TAIL_SIGMA * normal - HEAVY_TAIL_SIGMA.powi(2) / 2.0).exp();
    (f64::from(mean) * factor).round().max(2.0) as u32
}
