//! A point's ITLs, which are too many to keep, in a histogram for each block of the jackknife.

use std::collections::BTreeMap;

use crate::model::metric::Statistic;

/// Of an ITL in microseconds, which keeps it to 0.1%.
const SIGNIFICANT_BITS: u32 = 11;

/// The count of each rounded ITL. It is sparse, since a sweep may have thousands of short points.
pub(super) type ItlHistogram = BTreeMap<u64, u64>;

#[derive(Clone, Debug, Default)]
pub(super) struct ItlBlocks {
    pub histograms: Vec<ItlHistogram>,
    expected_requests: usize,
    added_requests: usize,
}

impl ItlBlocks {
    pub fn new(expected_requests: usize, blocks: usize) -> Self {
        Self { histograms: vec![ItlHistogram::new(); blocks], expected_requests, added_requests: 0 }
    }

    /// Adds the next request's ITLs. A request that is not `ok` is added with none.
    pub fn add(&mut self, itls_us: impl Iterator<Item = u64>) {
        let block = self.added_requests * self.histograms.len() / self.expected_requests.max(1);
        self.added_requests += 1;
        // The folder of a live run may have grown since its requests were counted.
        let Some(histogram) = self.histograms.get_mut(block) else { return };
        for itl_us in itls_us {
            let dropped_bits = (u64::BITS - itl_us.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
            *histogram.entry(itl_us >> dropped_bits << dropped_bits).or_default() += 1;
        }
    }

    pub fn count(&self) -> u64 {
        self.histograms.iter().flat_map(ItlHistogram::values).sum()
    }

    pub fn statistic_ms(&self, statistic: Statistic) -> Option<f64> {
        statistic_ms(&Vec::from_iter(&self.histograms), statistic)
    }
}

/// Over all of these histograms. A percentile is by the nearest rank, as in the summary.
pub(super) fn statistic_ms(histograms: &[&ItlHistogram], statistic: Statistic) -> Option<f64> {
    let mut counts: Vec<(u64, u64)> =
        histograms.iter().copied().flatten().map(|(&itl_us, &count)| (itl_us, count)).collect();
    let total = counts.iter().map(|&(_, count)| count).sum::<u64>() as f64;
    match statistic {
        Statistic::Mean if counts.is_empty() => None,
        Statistic::Mean => {
            let sum_us: f64 = counts.iter().map(|&(itl_us, count)| itl_us as f64 * count as f64).sum();
            Some(sum_us / total / 1e3)
        }
        Statistic::Percentile(percent) => {
            counts.sort();
            let mut so_far = 0;
            for (itl_us, count) in counts {
                so_far += count;
                if so_far as f64 >= percent * total / 100.0 {
                    return Some(itl_us as f64 / 1e3);
                }
            }
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_requests_share_a_block_and_all_count_for_a_statistic() {
        let mut blocks = ItlBlocks::new(4, 2);
        for itl_us in [1000, 2000, 100_001, 100_002] {
            blocks.add([itl_us; 25].into_iter());
        }
        assert_eq!(blocks.histograms[1], ItlHistogram::from([(99_968, 50)]));
        assert_eq!(blocks.statistic_ms(Statistic::P50), Some(2.0));
        assert_eq!(blocks.statistic_ms(Statistic::Percentile(51.0)), Some(99.968));
        assert_eq!(blocks.statistic_ms(Statistic::Mean), Some(50.734));
    }
}
