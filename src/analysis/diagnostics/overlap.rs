//! How a point's requests lay in time relative to each other. All timings are in the order of sending.

use std::collections::BTreeMap;

use crate::analysis::Timing;
use crate::analysis::stats::{percentile, sorted};

const MIN_REQUESTS_PER_THIRD: usize = 5;

/// The median E2E of the first and of the last third of the requests.
#[derive(Clone, Copy, Debug)]
pub(in crate::analysis) struct E2eGrowth {
    pub early_ms: f64,
    pub late_ms: f64,
}

impl E2eGrowth {
    pub(super) fn of(timings: &[Timing]) -> Option<Self> {
        let third = timings.len() / 3;
        if third < MIN_REQUESTS_PER_THIRD {
            return None;
        }
        let median = |part: &[Timing]| percentile(&sorted(part.iter().map(Timing::e2e_ms)), 50.0);
        Some(Self {
            early_ms: median(&timings[..third])?,
            late_ms: median(&timings[timings.len() - third..])?,
        })
    }
}

/// After a closed loop's first wave, the share of requests that were sent right behind another.
/// `None` without a full second wave.
pub(super) fn bunched_share(timings: &[Timing], concurrency: u32) -> Option<f64> {
    let later = timings.get(concurrency as usize..).unwrap_or_default();
    if later.len() < concurrency as usize {
        return None;
    }
    let mean_e2e_us = timings.iter().map(|timing| timing.e2e_us as f64).sum::<f64>() / timings.len() as f64;
    // Workers that are out of step send this far apart on average, and about one gap in five is below a
    // fifth of it.
    let mean_gap_us = mean_e2e_us / f64::from(concurrency);
    let gaps_us = later.windows(2).map(|pair| (pair[1].sent_us - pair[0].sent_us) as f64);
    let bunched = gaps_us.filter(|&gap_us| gap_us < mean_gap_us / 5.0).count();
    Some(bunched as f64 / later.len() as f64)
}

/// The time-weighted 95th percentile of the number of replies that were streaming, while any was.
pub(super) fn streaming_p95(timings: &[Timing]) -> usize {
    let mut time_by_count = time_by_streaming_count(timings);
    time_by_count.remove(&0);
    let mut to_skip_us = time_by_count.values().sum::<u64>() / 20;
    for (&count, &time_us) in time_by_count.iter().rev() {
        if time_us > to_skip_us {
            return count;
        }
        to_skip_us -= time_us;
    }
    0
}

/// For how many microseconds each number of replies was streaming, by a sweep line.
fn time_by_streaming_count(timings: &[Timing]) -> BTreeMap<usize, u64> {
    let mut edges = Vec::with_capacity(2 * timings.len());
    for timing in timings.iter().filter(|timing| timing.e2e_us > timing.ttft_us) {
        edges.push(StreamEdge::start(timing.sent_us.saturating_add(timing.ttft_us)));
        edges.push(StreamEdge::end(timing.sent_us.saturating_add(timing.e2e_us)));
    }
    edges.sort_unstable();

    let mut time_by_count = BTreeMap::new();
    let mut count: usize = 0;
    for pair in edges.windows(2) {
        count = if pair[0].is_start() { count + 1 } else { count.saturating_sub(1) };
        *time_by_count.entry(count).or_default() += pair[1].at_us() - pair[0].at_us();
    }
    time_by_count
}

/// A stream's start or end, in one word since a soak has millions: the time, then a bit that is set for a
/// start. At one time, ends sort before starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StreamEdge(u64);

impl StreamEdge {
    fn start(at_us: u64) -> Self {
        Self((at_us << 1) | 1)
    }

    fn end(at_us: u64) -> Self {
        Self(at_us << 1)
    }

    fn at_us(self) -> u64 {
        self.0 >> 1
    }

    fn is_start(self) -> bool {
        self.0 & 1 == 1
    }
}
