//! Differences between runs, with their uncertainty, and the verdict of the gate.
//!
//! `read` and `select` turn files into [`ComparedRun`]s. Everything else is a pure function of those.

mod accuracy;
pub(crate) mod changes;
mod comparability;
pub(crate) mod crossovers;
mod detection;
mod error_rates;
mod failures;
mod findings;
pub(crate) mod gate;
mod inferred_workloads;
mod itl;
mod jackknife;
mod key;
mod lengths;
pub(crate) mod metric_change;
pub(crate) mod metrics;
mod noise;
mod observations;
mod pairing;
pub(crate) mod ranking;
pub(crate) mod read;
mod requests;
mod run;
pub(crate) mod sample_size;
mod schedules;
pub(crate) mod select;
pub(crate) mod sides;
#[cfg(test)]
mod tests;
mod variance;
mod vllm;

pub(crate) use self::key::PointKey;
pub(crate) use self::lengths::are_similar_replies;
pub(crate) use self::noise::{NoiseSource, UnknownNoise};
pub(crate) use self::run::{ComparedRun, RunOrigin};

/// Indexes into an array that has an item for each of two sides. In the gate the baseline is the first
/// side, and the candidate the second.
const FIRST: usize = 0;
const SECOND: usize = 1;
const BOTH_SIDES: [usize; 2] = [FIRST, SECOND];

fn other_side(side: usize) -> usize {
    1 - side
}
