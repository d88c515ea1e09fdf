//! How a point's requests lay in time relative to each other. All timings are in the order of sending.

use std::collections::BTreeMap;

use crate::analysis::Timing;

/// How many replies were streaming at once.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::analysis) struct Streaming {
    /// The time-weighted 95th percentile, while any was streaming.
    pub p95: usize,
    /// While any was streaming.
    pub mean: f64,
    pub starts: u64,
    /// The streams that started while `p95` or more others were streaming.
    pub starts_above_p95: u64,
}

impl Streaming {
    pub(super) fn of(timings: &[Timing]) -> Self {
        let by_count = by_streaming_count(timings);
        let busy = || by_count.range(1..);
        let busy_us: u64 = busy().map(|(_, at_count)| at_count.time_us).sum();
        let mut to_skip_us = busy_us / 20;
        let mut p95 = 0;
        for (&count, at_count) in busy().rev() {
            if at_count.time_us > to_skip_us {
                p95 = count;
                break;
            }
            to_skip_us -= at_count.time_us;
        }
        let streamed_us: f64 = busy().map(|(&count, at_count)| count as f64 * at_count.time_us as f64).sum();
        Self {
            p95,
            mean: streamed_us / busy_us.max(1) as f64,
            starts: busy().map(|(_, at_count)| at_count.starts).sum(),
            starts_above_p95: by_count.range(p95 + 1..).map(|(_, at_count)| at_count.starts).sum(),
        }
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

/// Of one number of streaming replies.
#[derive(Default)]
struct AtCount {
    time_us: u64,
    /// How often a new stream brought the number there.
    starts: u64,
}

/// By a sweep line.
fn by_streaming_count(timings: &[Timing]) -> BTreeMap<usize, AtCount> {
    let mut edges = Vec::with_capacity(2 * timings.len());
    for timing in timings.iter().filter(|timing| timing.e2e_us > timing.ttft_us) {
        edges.push(StreamEdge::start(timing.sent_us.saturating_add(timing.ttft_us)));
        edges.push(StreamEdge::end(timing.sent_us.saturating_add(timing.e2e_us)));
    }
    edges.sort_unstable();

    let mut by_count: BTreeMap<usize, AtCount> = BTreeMap::new();
    let mut count: usize = 0;
    for pair in edges.windows(2) {
        count = if pair[0].is_start() { count + 1 } else { count.saturating_sub(1) };
        let at_count = by_count.entry(count).or_default();
        at_count.time_us += pair[1].at_us() - pair[0].at_us();
        at_count.starts += u64::from(pair[0].is_start());
    }
    by_count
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
