//! The lengths and pauses of a synthetic session. They go by the seed and not the nonce, so two runs do the same work.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand_distr::{Distribution, LogNormal};

use crate::base::digest;
use crate::dataset::{LaterTurn, TurnInput};
use crate::workload::{Prompts, RequestKey};

/// The sigmas that give the ratios of mean to median in aiperf's generator of agents: 1.9 for new tokens, 1.7 for
/// replies, and about 5 for its mixture of waits.
const INPUT_SIGMA: f64 = 1.15;
const OUTPUT_SIGMA: f64 = 1.0;
const PAUSE_SIGMA: f64 = 1.8;
/// A draw takes memory before the context is checked.
const MAX_DRAWN_TOKENS: f64 = 2e6;

impl Prompts {
    pub(super) fn synthetic_turns(&self, key: RequestKey<'_>) -> Vec<LaterTurn> {
        let options = &self.plan.workload_options;
        let Some(conversations) = options.conversations else { return Vec::new() };
        let shared_tokens = options.shared_prefix.map_or(0, |prefix| prefix.tokens);
        let own_tokens = key.point.workload.input_tokens.unwrap_or(1).saturating_sub(shared_tokens);
        let turn_tokens = options.sessions.turn_tokens.unwrap_or(own_tokens);
        let max_tokens = key.point.workload.max_tokens.unwrap_or(1);
        let mut random =
            ChaCha8Rng::from_seed(digest::raw(format!("turns {} {}", self.plan.seed, key.index)));
        let turn = |number: u32| {
            let mut input = self.jittered(turn_tokens, &format!("input {number}"), key.index);
            let mut output = self.jittered(max_tokens, &format!("output {number}"), key.index);
            let mut pause_s = conversations.think_s;
            if options.sessions.long_tail {
                input = drawn_tokens(input, INPUT_SIGMA, &mut random);
                pause_s = with_mean(pause_s, PAUSE_SIGMA, &mut random);
                // A short limit would only cut a reply that is free to end by itself.
                if self.shape.forces_length() {
                    output = drawn_tokens(output, OUTPUT_SIGMA, &mut random);
                }
            }
            let pause_s = pause_s.min(options.sessions.max_think_s.unwrap_or(f64::INFINITY));
            LaterTurn {
                input: TurnInput::Synthetic(input),
                pause_s: Some(pause_s),
                reply_tokens: Some(output),
            }
        };
        (2..=conversations.turns).map(turn).collect()
    }
}

fn drawn_tokens(mean: u32, sigma: f64, random: &mut ChaCha8Rng) -> u32 {
    with_mean(mean.into(), sigma, random).round().clamp(1.0, MAX_DRAWN_TOKENS) as u32
}

fn with_mean(mean: f64, sigma: f64, random: &mut ChaCha8Rng) -> f64 {
    let with_mean_of_one = LogNormal::new(-sigma * sigma / 2.0, sigma).expect("the sigma is positive");
    mean * with_mean_of_one.sample(random)
}
