//! A conversation's figures, turn by turn.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sharing::SharingTally;
use crate::analysis::stats::ratio;
use crate::analysis::timing::latencies;
use crate::analysis::{Latencies, Requests, Timing};
use crate::model::record::Record;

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
pub(super) struct TurnTally(BTreeMap<u32, (Requests, SharingTally, Vec<Timing>)>);

impl TurnTally {
    pub fn add(&mut self, record: &Record, timing: Option<Timing>) {
        let (requests, tokens, timings) = self.0.entry(record.turn.unwrap_or(1).min(MAX_TURNS)).or_default();
        requests.count(record);
        tokens.add(record);
        timings.extend(timing);
    }

    pub fn figures(&self) -> Vec<Turn> {
        let turn =
            |(&turn, (requests, tokens, timings)): (&u32, &(Requests, SharingTally, Vec<Timing>))| Turn {
                turn,
                requests: *requests,
                mean_input_tokens: ratio(tokens.input_tokens, requests.ok as f64),
                prefix_cache_hit_rate: tokens.hit_rate(),
                latencies: latencies(timings.iter()),
            };
        self.0.iter().map(turn).collect()
    }
}
