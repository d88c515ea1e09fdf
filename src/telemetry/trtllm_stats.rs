//! TensorRT-LLM's JSON statistics: one record for each iteration, gone once it is read.
//! They are summed here, so that they can be stored and read like any engine's counters.
//!
//! Under attention data parallelism an iteration has a row for each rank. `inflightBatchingStats` is the rank's own,
//! the top-level fields are copies of rank 0's, and the draft and cache sections are either, by release.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::model::record::Series;

const DRAFTS: &str = "specDecodingStats";
const CACHE: &str = "kvCacheStats";
/// A page could name any number of ranks.
const MAX_RANKS: u64 = 1024;

/// Series and their keys in `DRAFTS`. Each iteration has its own count.
const DRAFT_COUNTS: [(&str, &str); 3] = [
    ("trtllm_stats_draft_steps_total", "numRequestsWithDraftTokens"),
    ("trtllm_stats_draft_tokens_total", "numDraftTokens"),
    ("trtllm_stats_accepted_tokens_total", "numAcceptedTokens"),
];
/// Series and their keys in `CACHE`. These are the engine's own running totals.
const CACHE_TOTALS: [(&str, &str); 2] = [
    ("trtllm_stats_reused_blocks_total", "reusedBlocks"),
    ("trtllm_stats_missed_blocks_total", "missedBlocks"),
];

#[derive(Default)]
pub(super) struct IterationTotals {
    ranks: BTreeMap<u64, Rank>,
    /// The sections in which two ranks of one iteration have differed, and which are thus no copies.
    own_sections: BTreeSet<&'static str>,
}

#[derive(Default)]
struct Rank {
    /// By key, in both sections.
    counts: BTreeMap<&'static str, f64>,
    latest_row: Value,
}

impl IterationTotals {
    /// Adds one reading's rows. Gives the counters so far and, if there was a row, the latest gauges.
    pub fn add(&mut self, rows: Vec<Value>) -> Vec<Series> {
        let has_rows = !rows.is_empty();
        for row in rows {
            self.add_row(row);
        }
        let mut all = Vec::new();
        for (section, fields) in [(DRAFTS, &DRAFT_COUNTS[..]), (CACHE, &CACHE_TOTALS)] {
            for &(name, key) in fields {
                all.push((name, self.sum(section, |rank| rank.counts.get(key).copied())));
            }
        }
        if has_rows {
            all.push(("trtllm_stats_active_requests", self.running()));
            all.push(("trtllm_stats_queued_requests", self.of_rank_zero("numQueuedRequests")));
            all.push(("trtllm_stats_kv_cache_use", self.kv_cache_use()));
        }
        let series = all.into_iter().filter_map(|(name, value)| Some(Series::new(name, value?)));
        series.filter(|series| series.value.is_finite()).collect()
    }

    fn add_row(&mut self, row: Value) {
        let number = row["attentionDpRank"].as_u64().unwrap_or(0);
        if number >= MAX_RANKS {
            return;
        }
        if number > 0
            && let Some(first) = self.ranks.get(&0)
            && first.latest_row["iter"] == row["iter"]
        {
            let differs = |section: &&str| row[section] != first.latest_row[section];
            self.own_sections.extend([DRAFTS, CACHE].into_iter().filter(differs));
        }
        let rank = self.ranks.entry(number).or_default();
        for (_, key) in DRAFT_COUNTS {
            if let Some(count) = row[DRAFTS][key].as_f64() {
                *rank.counts.entry(key).or_default() += count;
            }
        }
        for (_, key) in CACHE_TOTALS {
            if let Some(total) = row[CACHE][key].as_f64() {
                rank.counts.insert(key, total);
            }
        }
        rank.latest_row = row;
    }

    /// Over all ranks if the section is each one's own, else of rank 0 alone.
    fn sum(&self, section: &str, value: impl Fn(&Rank) -> Option<f64>) -> Option<f64> {
        if !self.own_sections.contains(section) {
            return value(self.ranks.get(&0)?);
        }
        self.ranks.values().filter_map(value).reduce(|a, b| a + b)
    }

    fn of_rank_zero(&self, key: &str) -> Option<f64> {
        self.ranks.get(&0)?.latest_row[key].as_f64()
    }

    fn running(&self) -> Option<f64> {
        let scheduled = |rank: &Rank| {
            let count = |key: &str| rank.latest_row["inflightBatchingStats"][key].as_f64();
            let by_phase = ["numContextRequests", "numGenRequests"].into_iter().filter_map(count);
            count("numScheduledRequests").or(by_phase.reduce(|a, b| a + b))
        };
        let of_all_ranks: Option<f64> =
            if self.ranks.len() > 1 { self.ranks.values().map(scheduled).sum() } else { None };
        of_all_ranks.or(self.of_rank_zero("numActiveRequests"))
    }

    fn kv_cache_use(&self) -> Option<f64> {
        let blocks = |key: &str| self.sum(CACHE, |rank| rank.latest_row[CACHE][key].as_f64());
        Some(blocks("usedNumBlocks")? / blocks("maxNumBlocks")?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn iterations_add_up_across_readings_and_copies_of_rank_zero_are_left_out() {
        let row = |rank: u32, active: u32| {
            json!({
                "attentionDpRank": rank,
                "numActiveRequests": active,
                "specDecodingStats": {"numDraftTokens": 6},
            })
        };
        let mut stats = IterationTotals::default();
        stats.add(vec![row(0, 1), row(1, 1)]);
        let series = stats.add(vec![row(0, 2), json!({"numActiveRequests": 3, "specDecodingStats": null})]);
        let drafted = Series::new("trtllm_stats_draft_tokens_total", 12.0);
        assert_eq!(series, [drafted.clone(), Series::new("trtllm_stats_active_requests", 3.0)]);
        assert_eq!(stats.add(Vec::new()), [drafted]);
    }

    #[test]
    fn what_is_each_ranks_own_is_summed() {
        let row = |iteration: u32, rank: u32| {
            json!({
                "iter": iteration,
                "attentionDpRank": rank,
                "numActiveRequests": 3,
                "numQueuedRequests": 5,
                "inflightBatchingStats": {"numContextRequests": 1, "numGenRequests": 2 + rank},
                "specDecodingStats": {"numDraftTokens": 6 + 3 * rank},
                "kvCacheStats": {"usedNumBlocks": 10 + 30 * rank, "maxNumBlocks": 100, "reusedBlocks": iteration},
            })
        };
        let series = IterationTotals::default().add(vec![row(1, 0), row(1, 1), row(2, 0), row(2, 1)]);
        let expected = [
            ("trtllm_stats_draft_tokens_total", 30.0),
            ("trtllm_stats_reused_blocks_total", 4.0),
            ("trtllm_stats_active_requests", 7.0),
            ("trtllm_stats_queued_requests", 5.0),
            ("trtllm_stats_kv_cache_use", 0.25),
        ];
        assert_eq!(series, expected.map(|(name, value)| Series::new(name, value)));
    }
}
