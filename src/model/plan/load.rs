//! How hard a point drives the server, and when its requests are due.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// The level that a sweep varies.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Load {
    /// A closed loop of this concurrency: each worker sends its next request when its last one ends.
    Closed(u32),
    /// An open loop of this many requests a second.
    Rate(f64),
    /// An open loop that replays a trace at this many times its own speed.
    Trace(f64),
}

/// Loads of one kind lie on one axis. Tables list the kinds in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum LoadKind {
    Rate,
    Trace,
    Closed,
}

impl Default for Load {
    fn default() -> Self {
        Self::Closed(1)
    }
}

impl Load {
    pub fn kind(self) -> LoadKind {
        match self {
            Self::Closed(_) => LoadKind::Closed,
            Self::Rate(_) => LoadKind::Rate,
            Self::Trace(_) => LoadKind::Trace,
        }
    }

    pub fn value(self) -> f64 {
        match self {
            Self::Closed(concurrency) => concurrency.into(),
            Self::Rate(value) | Self::Trace(value) => value,
        }
    }

    /// Whether requests arrive on a schedule, however slow the server is.
    pub fn is_open(self) -> bool {
        match self {
            Self::Closed(_) => false,
            Self::Rate(_) | Self::Trace(_) => true,
        }
    }

    /// By kind, and then from light to heavy.
    pub fn order(self, other: Self) -> std::cmp::Ordering {
        self.kind().cmp(&other.kind()).then(self.value().total_cmp(&other.value()))
    }
}

impl LoadKind {
    /// Of a table's column of such loads.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Closed => "Concurrency",
            Self::Rate => "Request rate",
            Self::Trace => "Trace speed",
        }
    }
}

impl fmt::Display for Load {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Closed(concurrency) => write!(formatter, "concurrency {concurrency}"),
            Self::Rate(rate) => write!(formatter, "{rate} requests/s"),
            Self::Trace(speed) => write!(formatter, "{speed}x trace speed"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ArrivalPattern {
    Poisson,
    Constant,
    Gamma,
}

/// The gaps between the requests of a `--rate`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Arrivals {
    pub pattern: ArrivalPattern,
    /// The shape of the gamma distribution, as in vLLM: 1 is Poisson, and less is burstier. Absent for constant gaps.
    pub burstiness: Option<f64>,
}

impl fmt::Display for Arrivals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.pattern, self.burstiness) {
            (ArrivalPattern::Gamma, Some(shape)) => write!(formatter, "gamma arrivals of burstiness {shape}"),
            (ArrivalPattern::Constant, _) => formatter.write_str("constant arrivals"),
            (ArrivalPattern::Poisson, _) | (ArrivalPattern::Gamma, None) => {
                formatter.write_str("Poisson arrivals")
            }
        }
    }
}
