//! The variance of a metric's log within a single measurement, by the delete-a-block jackknife.
//!
//! Requests that are in flight together are correlated, so they are not independent samples. The jackknife
//! for dependent data (Künsch, 1989) leaves out a whole block of consecutive requests at a time. Here the
//! blocks do not overlap, and their number is a heuristic.

use super::itl::{self, ItlBlocks};
use super::metrics;
use super::requests::{TimedRequest, latency_ms, metric_value};
use super::variance::{Variance, mean};
use crate::analysis::Window;
use crate::analysis::stats::{ratio, sorted};
use crate::model::main_metrics::MainMetrics;
use crate::model::metric::{Latency, Metric, Statistic};

const MIN_BLOCKS: usize = 3;
/// Blocks are few and long, so that slow swings of the server show as differences between them.
const MAX_BLOCKS: usize = 4;
/// The most requests in a row that may have more than the median TTFT, as a share of a block. `campaign::gate` tests it.
const MAX_SLOW_STRETCH: f64 = 0.5;
/// The longest run of heads in n tosses is about log2(n), and seldom this much more.
const STRETCH_BEYOND_CHANCE: f64 = 5.0;
const MIN_QUEUED_TTFT_RATIO: f64 = 2.0;
/// A percentile above p95 needs this many values above it. Leaving blocks out says little about the very few largest.
const MIN_VALUES_IN_TAIL: f64 = 4.0;
/// It is 1.28 for an exponential tail, and more for a heavier one.
const DRAIN_DEVIATION_PER_EXCESS: f64 = 1.5;

#[derive(Clone, Copy)]
struct WeightedValue {
    value: f64,
    weight: f64,
}

/// `requests` are in the order of their start. No block is shorter than the `in_flight` requests that overlap.
pub(super) fn over_requests(
    metric: Metric,
    requests: &[TimedRequest],
    itl: &ItlBlocks,
    in_flight: usize,
) -> Variance {
    let mut variance = match metric {
        Metric::Latency(Latency::Itl, statistic) => {
            let histograms = Vec::from_iter(&itl.histograms);
            jackknife(&histograms, 1, |kept| metrics::log(metric, itl::statistic_ms(kept, statistic)?))
        }
        _ => jackknife(requests, in_flight, |kept| metrics::log(metric, metric_value(metric, kept)?)),
    };
    if let Metric::Latency(latency, Statistic::Percentile(percent)) = metric
        && percent > 95.0
    {
        let Some(of_rank) = tail_variance(latency, percent, requests, itl) else { return Variance::UNKNOWN };
        variance.value = variance.value.max(of_rank);
    }
    variance
}

/// A high percentile may lie just beside a few far slower values, so that a chance few more or less would move it
/// all the way, which no block shows. This is from the percentiles two standard errors of its rank to either side
/// (Woodruff, 1952). `None` if too few values lie above it.
fn tail_variance(latency: Latency, percent: f64, requests: &[TimedRequest], itl: &ItlBlocks) -> Option<f64> {
    let count = if latency == Latency::Itl { itl.count() as f64 } else { requests.len() as f64 };
    if count * (1.0 - percent / 100.0) < MIN_VALUES_IN_TAIL {
        return None;
    }
    let reach = 2.0 * (percent * (100.0 - percent) / count).sqrt();
    let log_at = |percent: f64| {
        let metric = Metric::Latency(latency, Statistic::Percentile(percent.min(100.0)));
        metrics::log(metric, latency_ms(metric, requests, itl)?)
    };
    Some(((log_at(percent + reach)? - log_at(percent - reach)?) / 4.0).powi(2))
}

/// Of the log of a closed loop's throughput, from its drain: the point lasts until the longest of the last replies
/// has ended, and no block shows that. The longest of several varies by about the mean excess of the long ones.
pub(super) fn drain_variance(requests: &[TimedRequest], workers: usize) -> f64 {
    let durations_s = sorted(requests.iter().map(|request| request.end_s - request.start_s));
    let long = &durations_s[durations_s.len() * 4 / 5..];
    let (Some(first), Some(shortest_long_s)) = (requests.first(), long.first()) else { return 0.0 };
    let excess_s = mean(long.iter().map(|duration_s| duration_s - shortest_long_s));
    let length_s = requests.iter().map(|request| request.end_s).fold(0.0, f64::max) - first.start_s;
    let idle_share = 1.0 - 1.0 / workers as f64;
    ratio(DRAIN_DEVIATION_PER_EXCESS * excess_s * idle_share, length_s).unwrap_or(0.0).powi(2)
}

/// Whether an open loop's queue made the blocks depend on each other. Near capacity a burst delays requests and fills
/// the batch for long, so one measurement holds only a few swings of any latency, and its blocks understate them.
pub(super) fn queue_outlasts_blocks(metric: Metric, requests: &[TimedRequest]) -> bool {
    if !matches!(metric, Metric::Latency(..)) {
        return false;
    }
    let first_output = MainMetrics::of(requests.iter().any(|request| request.pooled_inputs > 0.0)).latency;
    let percentile_ms =
        |percent| metric_value(Metric::Latency(first_output, Statistic::Percentile(percent)), requests);
    let Some(median_ms) = percentile_ms(50.0) else { return false };
    let is_fast = |request: &TimedRequest| request.latency_ms(first_output).is_some_and(|ms| ms <= median_ms);
    let longest_slow_stretch = requests.split(is_fast).map(<[_]>::len).max().unwrap_or(0);
    let block_len = requests.len() as f64 / MAX_BLOCKS as f64;
    let is_long = longest_slow_stretch as f64 > MAX_SLOW_STRETCH * block_len;
    // Among few requests such a stretch comes by chance, and is a queue only if they waited noticeably.
    let is_beyond_chance =
        longest_slow_stretch as f64 > (requests.len() as f64).log2() + STRETCH_BEYOND_CHANCE;
    let has_waits = percentile_ms(95.0)
        .zip(percentile_ms(5.0))
        .is_some_and(|(slow, quick)| slow > MIN_QUEUED_TTFT_RATIO * quick);
    is_long && (is_beyond_chance || has_waits)
}

/// Empty histograms for the ITLs of this many requests, in as many blocks as their other metrics get.
pub(super) fn itl_blocks(requests: usize, in_flight: usize) -> ItlBlocks {
    ItlBlocks::new(requests, block_count(requests, in_flight).max(1))
}

fn block_count(items: usize, min_block_len: usize) -> usize {
    (items / min_block_len.max(1)).min(MAX_BLOCKS)
}

/// For an acceptance metric, which is known for each window and not for each request. A window weighs by
/// its drafted tokens.
pub(super) fn over_windows(metric: Metric, windows: &[Window]) -> Variance {
    let weighted = |window: &Window| {
        let value = window.measurements().value(metric)?;
        let drafted = window.spec_decode.as_ref()?.drafted;
        Some(WeightedValue { value, weight: drafted.map_or(1.0, |drafted| drafted as f64) })
    };
    let values: Vec<WeightedValue> = windows.iter().filter_map(weighted).collect();
    jackknife(&values, 1, |kept| {
        let weighted_sum: f64 = kept.iter().map(|window| window.value * window.weight).sum();
        let total_weight: f64 = kept.iter().map(|window| window.weight).sum();
        metrics::log(metric, weighted_sum / total_weight)
    })
}

fn jackknife<T: Copy>(
    items: &[T],
    min_block_len: usize,
    estimator: impl Fn(&[T]) -> Option<f64>,
) -> Variance {
    let blocks = block_count(items.len(), min_block_len);
    if blocks < MIN_BLOCKS {
        return Variance::UNKNOWN;
    }
    let start_of = |block: usize| block * items.len() / blocks;
    let mut replicates = Vec::new();
    for block in 0..blocks {
        let kept = [&items[..start_of(block)], &items[start_of(block + 1)..]].concat();
        let Some(replicate) = estimator(&kept) else { return Variance::UNKNOWN };
        replicates.push(replicate);
    }
    // With g blocks, the jackknife variance is (g - 1)² / g times the sample variance of the replicates.
    let Variance { value, df } = Variance::of(&replicates);
    Variance { value: value * df * df / blocks as f64, df }
}
