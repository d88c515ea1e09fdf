//! When the requests of an open loop are due.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand_distr::{Distribution, Gamma};

use crate::clock::micros;
use crate::digest;
use crate::plan::Arrivals;

/// Microseconds from the start, for ever. It follows from the seed and the repeat alone, so that two
/// runs meet the same bursts, and the rates of a sweep the same pattern at other speeds.
pub(super) fn at_rate(
    rate: f64,
    arrivals: Arrivals,
    seed: u64,
    repeat: u32,
) -> impl Iterator<Item = u64> + use<> {
    let mut random = ChaCha8Rng::from_seed(digest::raw(format!("arrivals {seed} {repeat}")));
    let gaps = arrivals.burstiness.and_then(|shape| Gamma::new(shape, 1.0 / shape).ok());
    let in_mean_gaps = std::iter::successors(Some(0.0), move |at| {
        Some(at + gaps.map_or(1.0, |gaps| gaps.sample(&mut random)))
    });
    in_mean_gaps.map(move |at| micros(at / rate))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Distribution;
    use crate::plan::Pattern;

    #[test]
    fn gaps_have_the_asked_mean_and_spread() {
        // A gamma distribution's deviation is its mean over the root of its shape.
        for (burstiness, std_ms) in [(None, 0.0), (Some(1.0), 20.0), (Some(0.25), 40.0), (Some(4.0), 10.0)] {
            let due: Vec<u64> =
                at_rate(50.0, Arrivals { pattern: Pattern::Gamma, burstiness }, 0, 1).take(40_000).collect();
            let gaps = Distribution::of(due.windows(2).map(|pair| (pair[1] - pair[0]) as f64 / 1e3)).unwrap();
            assert!(
                (gaps.mean - 20.0).abs() < 0.6 && (gaps.std - std_ms).abs() <= 0.04 * std_ms,
                "{burstiness:?}: {gaps:?}"
            );
            // The median of an exponential distribution is its mean times ln 2.
            assert!(burstiness != Some(1.0) || (gaps.p50 - 13.86).abs() < 0.4);
        }
    }
}
