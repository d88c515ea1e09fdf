//! How hard a point drives the server, and when its requests are due.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::text::counted;

/// The figure that a sweep varies. An open loop's concurrency is only a cap.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Load {
    Users(u32),
    /// Requests a second.
    Rate(f64),
    /// Times a trace's own speed.
    Speed(f64),
}

impl Load {
    pub fn of(concurrency: Option<u32>, rate: Option<f64>, trace_speed: Option<f64>) -> Self {
        rate.map(Self::Rate).or(trace_speed.map(Self::Speed)).unwrap_or(Self::Users(concurrency.unwrap_or(1)))
    }

    pub fn value(self) -> f64 {
        match self {
            Self::Users(users) => users.into(),
            Self::Rate(value) | Self::Speed(value) => value,
        }
    }

    pub fn is_open(self) -> bool {
        !matches!(self, Self::Users(_))
    }

    /// Of a column of such values.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Users(_) => "Users",
            Self::Rate(_) => "Rate",
            Self::Speed(_) => "Speed",
        }
    }

    pub fn order(self, other: Self) -> std::cmp::Ordering {
        self.heading().cmp(other.heading()).then(self.value().total_cmp(&other.value()))
    }
}

impl fmt::Display for Load {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Users(users) => formatter.write_str(&counted(users.into(), "user")),
            Self::Rate(rate) => write!(formatter, "{rate} arrivals/s"),
            Self::Speed(speed) => write!(formatter, "{speed}x trace speed"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pattern {
    Poisson,
    Constant,
    Gamma,
}

/// The gaps between the requests of a `--rate`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Arrivals {
    pub pattern: Pattern,
    /// The shape of the gamma distribution, as in vLLM: 1 is Poisson, and less is burstier. Absent for constant gaps.
    pub burstiness: Option<f64>,
}

impl fmt::Display for Arrivals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.pattern, self.burstiness) {
            (Pattern::Gamma, Some(shape)) => write!(formatter, "gamma arrivals of burstiness {shape}"),
            (Pattern::Constant, _) => formatter.write_str("constant arrivals"),
            _ => formatter.write_str("Poisson arrivals"),
        }
    }
}
