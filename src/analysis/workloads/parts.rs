//! A point's figures for each of its replicas, or for each of its shards.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::stats::ratio;
use crate::analysis::timing::latencies;
use crate::analysis::{Latencies, Requests, Timing};
use crate::base::clock::seconds;
use crate::model::record::{Outcome, Record};

const MAX_PARTS: u32 = 4096;

/// The requests that one replica was sent, or that one shard sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// From 0; a replica's is the place of its `--base-url`.
    pub index: u32,
    pub requests: Requests,
    /// Over the whole point's duration, so that the parts add up to it.
    pub output_tokens_per_s: Option<f64>,
    /// When its last request ended, from the point's first send.
    pub end_s: f64,
    #[serde(flatten)]
    pub latencies: Latencies,
}

#[derive(Default)]
struct Sums {
    requests: Requests,
    output_tokens: f64,
    end_us: u64,
    timings: Vec<Timing>,
}

#[derive(Default)]
pub(super) struct PartTally(BTreeMap<u32, Sums>);

impl PartTally {
    pub fn add(&mut self, index: u32, record: &Record, timing: Option<Timing>) {
        let sums = self.0.entry(index.min(MAX_PARTS)).or_default();
        sums.requests.count(record);
        sums.output_tokens +=
            record.output_tokens.filter(|_| record.outcome != Outcome::Failed).unwrap_or(0) as f64;
        sums.end_us = sums.end_us.max(record.end_us);
        sums.timings.extend(timing);
    }

    pub fn figures(&self, from_us: u64, duration_s: Option<f64>) -> Vec<Part> {
        let part = |(&index, sums): (&u32, &Sums)| Part {
            index,
            requests: sums.requests,
            output_tokens_per_s: duration_s
                .filter(|_| sums.output_tokens > 0.0)
                .and_then(|all_s| ratio(sums.output_tokens, all_s)),
            end_s: seconds(sums.end_us.saturating_sub(from_us)),
            latencies: latencies(sums.timings.iter()),
        };
        self.0.iter().map(part).collect()
    }
}
