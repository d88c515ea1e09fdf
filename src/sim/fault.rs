//! The faults that can be injected, named as the client should classify them.

use rand::{Rng, RngExt};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum Fault {
    Reset,
    Timeout,
    Stalled,
    Truncated,
    Malformed,
    Aborted,
    RateLimited,
    ContextOverflow,
    Harmony,
    #[serde(rename = "http_4xx")]
    #[value(name = "http_4xx")]
    Http4xx,
    #[serde(rename = "http_5xx")]
    #[value(name = "http_5xx")]
    Http5xx,
    StreamError,
    // The rest end normally, with a corrupt reply.
    LeakedTokens,
    LeakedStripped,
    Degenerate,
    SilentDrop,
    Empty,
    WrongAnswer,
}

impl Fault {
    /// At most one fault, each with the probability of its share.
    pub(super) fn draw(shares: &[(Self, f64)], random: &mut impl Rng) -> Option<Self> {
        let mut point: f64 = random.random();
        shares.iter().find_map(|&(fault, share)| {
            point -= share;
            (point < 0.0).then_some(fault)
        })
    }

    /// These come from the parser of chat output, which does not run on completions.
    pub(super) fn needs_chat(self) -> bool {
        matches!(self, Self::Harmony | Self::LeakedTokens | Self::LeakedStripped)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;

    #[test]
    fn each_fault_gets_its_share() {
        let shares = [(Fault::Reset, 0.1), (Fault::Stalled, 0.0), (Fault::Empty, 0.3)];
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let draws: Vec<_> = (0..10_000).map(|_| Fault::draw(&shares, &mut random)).collect();
        let count = |fault| draws.iter().filter(|&&drawn| drawn == Some(fault)).count();
        assert!((900..1100).contains(&count(Fault::Reset)));
        assert!((2850..3150).contains(&count(Fault::Empty)));
        assert_eq!(count(Fault::Stalled), 0);
    }
}
