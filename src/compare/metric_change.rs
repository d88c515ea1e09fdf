//! How one metric changed at one point.

use serde::Serialize;

use super::{NoiseSource, PointKey, metrics};
use crate::model::metric::Metric;

/// An interval that includes 0 shows no change only if it also rules out a change of this share.
pub(super) const NO_CHANGE_WITHIN: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WhichSide {
    First,
    Second,
}

/// One metric at one point. Changes are shares of the first side: -0.1 is 10% less.
#[derive(Debug, Serialize)]
pub(crate) struct MetricChange {
    pub point: String,
    #[serde(flatten)]
    pub key: PointKey,
    #[serde(rename = "figure")]
    pub metric: Metric,
    pub first: Option<f64>,
    pub second: Option<f64>,
    pub change: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub noise_from: Option<NoiseSource>,
    pub outcome: ChangeOutcome,
}

/// How the second side did against the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeOutcome {
    Better,
    Worse,
    NoChange,
    /// The interval includes 0, and a large change too.
    Inconclusive,
    NoiseUnknown,
    NotMeasured,
    NotComparable,
}

impl ChangeOutcome {
    /// Of a change on the log scale, with its margin of error.
    pub(super) fn of(metric: Metric, log_ratio: f64, margin: f64) -> Self {
        if log_ratio.abs() <= margin {
            let is_narrow = [log_ratio - margin, log_ratio + margin]
                .iter()
                .all(|end| end.exp_m1().abs() <= NO_CHANGE_WITHIN);
            if is_narrow { Self::NoChange } else { Self::Inconclusive }
        } else if metrics::as_loss(metric, log_ratio) > 0.0 {
            Self::Worse
        } else {
            Self::Better
        }
    }

    /// The side that is ahead beyond noise, if one is.
    pub fn leader(self) -> Option<WhichSide> {
        match self {
            Self::Better => Some(WhichSide::Second),
            Self::Worse => Some(WhichSide::First),
            Self::NoChange
            | Self::Inconclusive
            | Self::NoiseUnknown
            | Self::NotMeasured
            | Self::NotComparable => None,
        }
    }

    /// Whether the change could be tested against its noise.
    pub fn was_tested(self) -> bool {
        match self {
            Self::Better | Self::Worse | Self::NoChange | Self::Inconclusive => true,
            Self::NoiseUnknown | Self::NotMeasured | Self::NotComparable => false,
        }
    }
}
