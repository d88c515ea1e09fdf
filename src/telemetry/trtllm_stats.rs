//! TensorRT-LLM's JSON statistics: one record for each iteration, gone once it is read.
//! They are summed here, so that they can be stored and read like any engine's counters.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::record::Series;

/// How the values of the iterations become one series.
#[derive(Clone, Copy)]
enum Aggregation {
    /// Each iteration has its own count, and they are added up.
    Sum,
    /// The engine's own running total. The latest stands until there is a newer one.
    Total,
    /// A level. It is reported only by a reading that has an iteration.
    Gauge,
}

/// Each series' name, the JSON pointer to its value in an iteration, and its aggregation.
const FIELDS: [(&str, &str, Aggregation); 7] = [
    ("trtllm_stats_draft_steps_total", "/specDecodingStats/numRequestsWithDraftTokens", Aggregation::Sum),
    ("trtllm_stats_draft_tokens_total", "/specDecodingStats/numDraftTokens", Aggregation::Sum),
    ("trtllm_stats_accepted_tokens_total", "/specDecodingStats/numAcceptedTokens", Aggregation::Sum),
    ("trtllm_stats_active_requests", "/numActiveRequests", Aggregation::Gauge),
    ("trtllm_stats_queued_requests", "/numQueuedRequests", Aggregation::Gauge),
    ("trtllm_stats_reused_blocks_total", "/kvCacheStats/reusedBlocks", Aggregation::Total),
    ("trtllm_stats_missed_blocks_total", "/kvCacheStats/missedBlocks", Aggregation::Total),
];
const KV_CACHE_USE: &str = "trtllm_stats_kv_cache_use";

#[derive(Default)]
pub(super) struct IterationTotals {
    counters: BTreeMap<&'static str, f64>,
}

impl IterationTotals {
    /// Adds one reading's iterations. Gives the counters so far, and the gauges of the latest of these iterations.
    pub fn add(&mut self, iterations: &[Value]) -> Vec<Series> {
        let mut gauges = BTreeMap::new();
        // Under attention data parallelism the other ranks' rows repeat the values of rank 0.
        for iteration in iterations.iter().filter(|row| row["attentionDpRank"].as_u64().unwrap_or(0) == 0) {
            let number = |pointer: &str| iteration.pointer(pointer)?.as_f64();
            for (name, pointer, aggregation) in FIELDS {
                let Some(value) = number(pointer) else { continue };
                match aggregation {
                    Aggregation::Sum => *self.counters.entry(name).or_default() += value,
                    Aggregation::Total => {
                        self.counters.insert(name, value);
                    }
                    Aggregation::Gauge => {
                        gauges.insert(name, value);
                    }
                }
            }
            if let Some(used_blocks) = number("/kvCacheStats/usedNumBlocks")
                && let Some(all_blocks) = number("/kvCacheStats/maxNumBlocks")
            {
                gauges.insert(KV_CACHE_USE, used_blocks / all_blocks);
            }
        }
        let all = self.counters.iter().chain(&gauges).filter(|(_, value)| value.is_finite());
        all.map(|(name, &value)| Series::new(name, value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn iterations_add_up_across_readings_and_other_ranks_are_left_out() {
        let row = |rank: u32, active: u32| {
            json!({
                "attentionDpRank": rank,
                "numActiveRequests": active,
                "specDecodingStats": {"numDraftTokens": 6},
            })
        };
        let mut stats = IterationTotals::default();
        stats.add(&[row(0, 1), row(1, 1)]);
        let series = stats.add(&[row(0, 2), json!({"numActiveRequests": 3, "specDecodingStats": null})]);
        let drafted = Series::new("trtllm_stats_draft_tokens_total", 12.0);
        assert_eq!(series, [drafted.clone(), Series::new("trtllm_stats_active_requests", 3.0)]);
        assert_eq!(stats.add(&[]), [drafted]);
    }
}
