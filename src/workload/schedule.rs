//! When the requests of an open loop are due.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand_distr::{Distribution, Gamma};

use crate::base::clock::{earliest, micros};
use crate::base::digest;
use crate::model::plan::{Arrivals, Plan, Point};

/// More arrivals than this have their rate to within a percent by themselves.
const MAX_SCALED_GAPS: u64 = 100_000;

/// The arrivals of a point at `rate`, in microseconds from its start.
pub(crate) fn of_point(plan: &Plan, point: &Point, rate: f64) -> impl Iterator<Item = u64> + use<> {
    let arrivals = plan.workload_options.arrivals.expect("a plan with a rate has arrivals");
    let gaps_by_count = point.num_prompts.map(|count| count.saturating_sub(1));
    let gaps_by_time = plan.max_seconds.map(|cap| (rate * cap).round() as u64);
    let gaps = earliest(gaps_by_count, gaps_by_time).unwrap_or(u64::MAX);
    at_rate(rate, arrivals, gaps, plan.seed, point.repeat)
}

/// Endless arrival times, in microseconds from the start. It follows from the seed and the repeat alone, so that two
/// runs meet the same bursts. It is scaled so that its first `planned` gaps have exactly the asked rate:
/// thirty random gaps would miss that by a fifth.
fn at_rate(
    rate: f64,
    arrivals: Arrivals,
    planned: u64,
    seed: u64,
    repeat: u32,
) -> impl Iterator<Item = u64> + use<> {
    let planned = planned.clamp(1, MAX_SCALED_GAPS);
    let drawn = at_unit_rate(arrivals, seed, repeat).nth(planned as usize).filter(|&drawn| drawn > 0.0);
    let scale = drawn.map_or(1.0, |drawn| planned as f64 / drawn);
    at_unit_rate(arrivals, seed, repeat).map(move |at| micros(at * scale / rate))
}

/// Arrival times at a rate of one.
fn at_unit_rate(arrivals: Arrivals, seed: u64, repeat: u32) -> impl Iterator<Item = f64> + use<> {
    let mut random = ChaCha8Rng::from_seed(digest::raw(format!("arrivals {seed} {repeat}")));
    let gaps = arrivals.burstiness.and_then(|shape| Gamma::new(shape, 1.0 / shape).ok());
    std::iter::successors(Some(0.0), move |at| Some(at + gaps.map_or(1.0, |gaps| gaps.sample(&mut random))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Distribution;
    use crate::model::plan::ArrivalPattern;

    #[test]
    fn a_short_point_has_the_asked_rate_whatever_the_seed() {
        for seed in 0..20 {
            let due = at_rate(
                5.0,
                Arrivals { pattern: ArrivalPattern::Poisson, burstiness: Some(1.0) },
                20,
                seed,
                1,
            );
            assert_eq!(due.take_while(|&due_us| due_us < 4_000_000).count(), 20);
        }
    }

    #[test]
    fn gaps_have_the_asked_mean_and_spread() {
        // A gamma distribution's deviation is its mean over the root of its shape.
        for (burstiness, std_ms) in [(None, 0.0), (Some(1.0), 20.0), (Some(0.25), 40.0), (Some(4.0), 10.0)] {
            let due: Vec<u64> =
                at_rate(50.0, Arrivals { pattern: ArrivalPattern::Gamma, burstiness }, 40_000, 0, 1)
                    .take(40_000)
                    .collect();
            let gaps = Distribution::of(due.windows(2).map(|pair| (pair[1] - pair[0]) as f64 / 1e3)).unwrap();
            assert!((gaps.mean - 20.0).abs() < 0.6, "{burstiness:?}: {gaps:?}");
            assert!((gaps.std - std_ms).abs() <= 0.04 * std_ms, "{burstiness:?}: {gaps:?}");
            if burstiness == Some(1.0) {
                // The median of an exponential distribution is its mean times ln 2.
                assert!((gaps.p50 - 13.86).abs() < 0.4);
            }
        }
    }
}
