//! The prefix cache's hits, beside those that the workload was meant to give.

use serde::{Deserialize, Serialize};

use crate::analysis::PointSummary;
use crate::analysis::stats::ratio;
use crate::model::record::{Outcome, Record};

/// Shares of the prompt tokens of the `ok` requests, from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PrefixSharing {
    /// What a cache that forgets nothing would have had.
    pub intended_hit_rate: f64,
    /// By the replies' own counts, or else by the server's metrics.
    pub hit_rate: Option<f64>,
}

#[derive(Default)]
pub(super) struct SharingTally {
    pub input_tokens: f64,
    pub reusable_tokens: f64,
    cached_tokens: Option<f64>,
}

impl SharingTally {
    pub fn add(&mut self, record: &Record) {
        if record.outcome != Outcome::Ok {
            return;
        }
        let Some(input) = record.input_tokens else { return };
        self.input_tokens += input as f64;
        self.reusable_tokens += record.reusable_tokens.unwrap_or(0).min(input) as f64;
        // Some engines leave the count out when it is zero, so one reply that has it is enough.
        if let Some(cached) = record.reported().cached_tokens {
            *self.cached_tokens.get_or_insert(0.0) += cached as f64;
        }
    }

    pub fn hit_rate(&self) -> Option<f64> {
        ratio(self.cached_tokens?, self.input_tokens)
    }

    pub fn summary(&self, point: &PointSummary) -> Option<PrefixSharing> {
        Some(PrefixSharing {
            intended_hit_rate: ratio(self.reusable_tokens, self.input_tokens).filter(|&share| share > 0.0)?,
            hit_rate: self.hit_rate().or_else(|| point.server.as_ref()?.prefix_cache_hit_rate),
        })
    }
}
