//! Differences between runs, with their uncertainty, and the verdict of the gate.
//!
//! `load` and `select` read files into [`Run`]s. Everything else is a pure function of those.

pub(crate) mod answers;
pub(crate) mod changes;
mod faults;
mod figure;
pub(crate) mod gate;
mod key;
pub(crate) mod leads;
mod likeness;
pub(crate) mod load;
mod noise;
mod pairing;
mod remarks;
mod run;
pub(crate) mod select;
pub(crate) mod settle;
pub(crate) mod sides;
pub(crate) mod stretches;
#[cfg(test)]
mod tests;
pub(crate) mod vllm;

pub(crate) use self::figure::Figure;
pub(crate) use self::key::{Load, PointKey};
pub(crate) use self::noise::NoiseSource;
pub(crate) use self::run::{Origin, Run};
#[cfg(test)]
pub(crate) use self::{
    noise::Spread,
    run::{Delivered, Measurement, Reading},
    stretches::Requests,
};
