//! A point's metrics for each of its replicas, or for each of its shards.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::stats::ratio;
use crate::analysis::timing::latencies;
use crate::analysis::{Latencies, Requests, Timing};
use crate::base::clock::seconds;
use crate::model::record::{Outcome, Record};

/// A damaged archive could name any number of them.
const MAX_PARTS: u32 = 4096;

/// The requests that one replica was sent, or that one shard sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// From 0; a replica's is the position of its `--base-url`.
    pub index: u32,
    pub requests: Requests,
    /// Over the whole point's duration, so that the parts add up to it.
    pub output_tokens_per_s: Option<f64>,
    /// Likewise, for embeddings and rerank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs_per_s: Option<f64>,
    /// When its last request ended, from the point's first send.
    pub end_s: f64,
    #[serde(flatten)]
    pub latencies: Latencies,
}

#[derive(Default)]
struct PartSums {
    requests: Requests,
    output_tokens: f64,
    pooled_inputs: f64,
    end_us: u64,
    timings: Vec<Timing>,
}

#[derive(Default)]
pub(super) struct PartTally(BTreeMap<u32, PartSums>);

impl PartTally {
    pub fn add(&mut self, index: u32, record: &Record, timing: Option<Timing>) {
        let sums = self.0.entry(index.min(MAX_PARTS)).or_default();
        sums.requests.count(record);
        if record.outcome != Outcome::Failed {
            sums.output_tokens += record.output_tokens.unwrap_or(0) as f64;
        }
        sums.pooled_inputs += f64::from(record.pooled_inputs());
        sums.end_us = sums.end_us.max(record.end_us);
        if let Some(timing) = timing {
            sums.timings.push(timing);
        }
    }

    /// `start_us` and `duration_s` are the whole point's.
    pub fn summary(&self, start_us: u64, duration_s: Option<f64>) -> Vec<Part> {
        let per_second = |amount: f64| ratio(amount, duration_s?).filter(|_| amount > 0.0);
        let part = |(&index, sums): (&u32, &PartSums)| Part {
            index,
            requests: sums.requests,
            output_tokens_per_s: per_second(sums.output_tokens),
            inputs_per_s: per_second(sums.pooled_inputs),
            end_s: seconds(sums.end_us.saturating_sub(start_us)),
            latencies: latencies(sums.timings.iter()),
        };
        self.0.iter().map(part).collect()
    }
}
