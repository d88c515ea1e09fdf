//! TensorRT-LLM's JSON statistics: one record for each iteration, gone once it is read.
//! They are summed here, so that they can be stored and read like any engine's counters.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::record::Series;

/// Counts of one iteration.
const SUMMED: [(&str, &str); 3] = [
    ("trtllm_stats_draft_steps_total", "/specDecodingStats/numRequestsWithDraftTokens"),
    ("trtllm_stats_draft_tokens_total", "/specDecodingStats/numDraftTokens"),
    ("trtllm_stats_accepted_tokens_total", "/specDecodingStats/numAcceptedTokens"),
];
/// The state at one iteration.
const LATEST: [(&str, &str); 4] = [
    ("trtllm_stats_active_requests", "/numActiveRequests"),
    ("trtllm_stats_queued_requests", "/numQueuedRequests"),
    ("trtllm_stats_reused_blocks_total", "/kvCacheStats/reusedBlocks"),
    ("trtllm_stats_missed_blocks_total", "/kvCacheStats/missedBlocks"),
];
const KV_USE: &str = "trtllm_stats_kv_cache_use";

#[derive(Default)]
pub(super) struct Stats {
    counters: BTreeMap<&'static str, f64>,
}

impl Stats {
    pub fn add(&mut self, iterations: &[Value]) -> Vec<Series> {
        let mut gauges = BTreeMap::new();
        // Under attention data parallelism the other ranks' rows repeat the first one's figures.
        for iteration in iterations.iter().filter(|row| row["attentionDpRank"].as_u64().unwrap_or(0) == 0) {
            let number = |pointer: &str| iteration.pointer(pointer)?.as_f64();
            for (name, value) in SUMMED.iter().filter_map(|&(name, pointer)| Some((name, number(pointer)?))) {
                *self.counters.entry(name).or_default() += value;
            }
            for (name, value) in LATEST.iter().filter_map(|&(name, pointer)| Some((name, number(pointer)?))) {
                if name.ends_with("_total") { &mut self.counters } else { &mut gauges }.insert(name, value);
            }
            let blocks = number("/kvCacheStats/usedNumBlocks").zip(number("/kvCacheStats/maxNumBlocks"));
            gauges.extend(blocks.map(|(used, all)| (KV_USE, used / all)));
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
        let row = |rank: u32, active: u32| json!({"attentionDpRank": rank, "numActiveRequests": active, "specDecodingStats": {"numDraftTokens": 6}});
        let mut stats = Stats::default();
        stats.add(&[row(0, 1), row(1, 1)]);
        let series = stats.add(&[row(0, 2), json!({"numActiveRequests": 3, "specDecodingStats": null})]);
        let drafted = Series::new("trtllm_stats_draft_tokens_total", 12.0);
        assert_eq!(series, [drafted.clone(), Series::new("trtllm_stats_active_requests", 3.0)]);
        assert_eq!(stats.add(&[]), [drafted]);
    }
}
