//! A conversation's metrics, turn by turn.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sharing::SharingTally;
use crate::analysis::stats::ratio;
use crate::analysis::timing::latencies;
use crate::analysis::{Latencies, Requests, Timing};
use crate::model::record::Record;

/// A damaged archive could name any number of them.
const MAX_TURNS: u32 = 1000;

/// All requests that were the same turn of their conversations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Turn {
    /// From 1.
    pub turn: u32,
    pub requests: Requests,
    /// Of the `ok` requests, history included.
    pub mean_input_tokens: Option<f64>,
    /// By the replies' own counts.
    pub prefix_cache_hit_rate: Option<f64>,
    #[serde(flatten)]
    pub latencies: Latencies,
}

#[derive(Default)]
struct TurnSums {
    requests: Requests,
    prompts: SharingTally,
    timings: Vec<Timing>,
}

#[derive(Default)]
pub(super) struct TurnTally(BTreeMap<u32, TurnSums>);

impl TurnTally {
    pub fn add(&mut self, record: &Record, timing: Option<Timing>) {
        let sums = self.0.entry(record.turn.unwrap_or(1).min(MAX_TURNS)).or_default();
        sums.requests.count(record);
        sums.prompts.add(record);
        if let Some(timing) = timing {
            sums.timings.push(timing);
        }
    }

    pub fn per_conversation(&self) -> Option<f64> {
        let turns: u64 = self.0.values().map(|sums| sums.requests.ok).sum();
        ratio(turns as f64, self.0.get(&1)?.requests.ok as f64)
    }

    pub fn summary(&self) -> Vec<Turn> {
        let turn = |(&turn, sums): (&u32, &TurnSums)| Turn {
            turn,
            requests: sums.requests,
            mean_input_tokens: ratio(sums.prompts.input_tokens, sums.requests.ok as f64),
            prefix_cache_hit_rate: sums.prompts.hit_rate(),
            latencies: latencies(sums.timings.iter()),
        };
        self.0.iter().map(turn).collect()
    }
}
