//! An open loop's answered arrivals in consecutive segments: how their latency grew, and how much of that a server
//! with just the offered capacity would have had too.
//!
//! For the wait, that is the recursion of Lindley (1952) over the very arrivals of this point. For the replies' speed
//! it is a fluid model of a batch that takes every request, and whose step gets longer with each.

use std::ops::Range;

use super::itl_history::ItlHistory;
use crate::analysis::spans::Span;
use crate::analysis::stats::{percentile, ratio, sorted};
use crate::analysis::tally::Tally;
use crate::analysis::{PointSummary, Timing};
use crate::base::clock::seconds;

/// There are about this many segments, of a size within the next two bounds.
const SEGMENTS: usize = 20;
pub(super) const MIN_SEGMENT_ARRIVALS: usize = 3;
const MAX_SEGMENT_ARRIVALS: usize = 500;
/// The number of an arrival's `sizes`, and the place of its output tokens among them.
const SIZES: usize = 3;
const OUTPUT_SIZE: usize = 2;
/// Where TTFTs only vary, a quick request overtakes the arrivals of up to this many of its own waits, give or take
/// this many standard errors of their count.
const USUALLY_OVERTAKEN_WAITS: f64 = 3.0;
const OVERTAKEN_STANDARD_ERRORS: f64 = 3.0;

/// An `ok` request that the schedule had: in a conversation, the first turn. It is small because a soak keeps millions.
#[derive(Clone, Copy)]
pub(in crate::analysis) struct Arrival {
    pub due_us: u64,
    wait_s: f32,
    ttft_s: f32,
    prompt_tokens: u32,
    output_tokens: u32,
}

impl Arrival {
    pub fn new(timing: Timing, wait_us: u64) -> Self {
        Self {
            due_us: timing.sent_us.saturating_sub(wait_us),
            wait_s: seconds(wait_us) as f32,
            ttft_s: seconds(timing.ttft_us) as f32,
            prompt_tokens: timing.prompt_tokens,
            output_tokens: timing.output_tokens,
        }
    }

    fn first_token_after_s(&self) -> f64 {
        f64::from(self.wait_s) + f64::from(self.ttft_s)
    }

    /// Which of these takes the server's time is not known, so each is tried.
    fn sizes(&self) -> [f64; SIZES] {
        [1.0, self.prompt_tokens.into(), self.output_tokens.into()]
    }
}

/// Consecutive arrivals. All times are in seconds, and all but the first are means over whole conversations.
#[derive(Clone, Copy, Default)]
pub(super) struct Segment {
    pub from_s: f64,
    /// From being due until the first token.
    pub wait_s: f64,
    /// By how much that exceeds its least so far; or, if it is more, the time that the overtaken arrivals took to come.
    pub wait_growth_s: f64,
    /// The wait on a server with just the offered capacity, by the size that gives the least and the most.
    pub least_explained_s: f64,
    pub most_explained_s: f64,
    /// What a reply of the mean length takes after its first token, at the ITL of this time.
    pub streaming_s: f64,
    /// By how much that exceeds its least.
    pub slowdown_s: f64,
    /// The slowdown on a server with just the offered capacity.
    pub explained_slowdown_s: f64,
}

impl Segment {
    /// Of the wait, and of any slowdown that only a load over the capacity gives.
    pub fn growth_s(&self) -> f64 {
        self.wait_growth_s + (self.slowdown_s - self.explained_slowdown_s).max(0.0)
    }
}

/// In the order in which they were due.
pub(super) struct Arrivals<'a> {
    all: &'a [Arrival],
    itl: &'a ItlHistory,
    origin_us: u64,
    pub turns: f64,
    gaps_per_reply: f64,
    /// The mean time from one to the next.
    pub gap_s: f64,
}

impl<'a> Arrivals<'a> {
    /// `None` for a closed loop, and for a point that answered none.
    pub fn of(point: &PointSummary, tally: &'a Tally) -> Option<Self> {
        let (all, itl) = tally.workload.arrivals()?;
        let span_s = seconds(all.last()?.due_us - all[0].due_us);
        let drawn_gap_s = ratio(span_s, (all.len() - 1) as f64);
        // Arrivals that by chance came faster than was asked may queue on a server that has room for the asked rate.
        let asked_gap_s = point.rate.map(|rate| 1.0 / rate);
        Some(Self {
            all,
            itl,
            origin_us: tally.spans.whole_span()?.from_us,
            turns: tally.workload.turns_per_conversation(),
            gaps_per_reply: ratio(tally.itl.len() as f64, tally.timings.len() as f64)?,
            gap_s: drawn_gap_s.into_iter().chain(asked_gap_s).reduce(f64::max)?,
        })
    }

    pub fn length_s(&self) -> f64 {
        self.all.len() as f64 * self.gap_s
    }

    /// Each turn waits in the server's queue again.
    fn wait_s(&self, arrival: &Arrival) -> f64 {
        f64::from(arrival.wait_s) + self.turns * f64::from(arrival.ttft_s)
    }

    fn segment_count(&self) -> usize {
        let size = (self.all.len() / SEGMENTS).clamp(MIN_SEGMENT_ARRIVALS, MAX_SEGMENT_ARRIVALS);
        (self.all.len() / size).max(1)
    }

    fn segment_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let count = self.segment_count();
        let arrivals = self.all.len();
        (0..count).map(move |index| index * arrivals / count..(index + 1) * arrivals / count)
    }

    /// Of the difference between two segments' waits. It comes from the steps between neighbours, less their trend.
    pub fn standard_error_s(&self) -> f64 {
        let steps = || self.all.windows(2).map(|pair| self.wait_s(&pair[1]) - self.wait_s(&pair[0]));
        let count = self.all.len() as f64;
        let trend_s = steps().sum::<f64>() / count;
        let step_variance = steps().map(|step_s| (step_s - trend_s).powi(2)).sum::<f64>() / count;
        (step_variance * self.segment_count() as f64 / count).sqrt()
    }

    /// The standard error of the mean size, as a share, by the size that gives the most.
    pub fn size_error(&self) -> f64 {
        let variation = (0..SIZES).map(|size| self.squared_variation(size)).fold(0.0, f64::max);
        (variation / self.all.len() as f64).sqrt()
    }

    /// The variance over the squared mean.
    fn squared_variation(&self, size: usize) -> f64 {
        let mean = mean_of(self.all, |arrival| arrival.sizes()[size]);
        let variance = mean_of(self.all, |arrival| (arrival.sizes()[size] - mean).powi(2));
        ratio(variance, mean.powi(2)).unwrap_or(0.0)
    }

    pub fn segments(&self) -> Vec<Segment> {
        let all = self.all;
        let mean_sizes: [f64; SIZES] =
            std::array::from_fn(|size| mean_of(all, |arrival| arrival.sizes()[size]));
        let mut segments = Vec::new();
        // By size, when a server with just the offered capacity would be free again.
        let mut free_at_s = [0.0_f64; SIZES];
        let mut least_wait_s = f64::MAX;
        let mut itl_s = self.itl.first_mean_s().unwrap_or(0.0);
        for range in self.segment_ranges() {
            let arrivals = &all[range];
            let mut explained_s = [0.0; SIZES];
            for arrival in arrivals {
                let due_s = self.due_s(arrival);
                for (kind, size) in arrival.sizes().into_iter().enumerate() {
                    let start_s = free_at_s[kind].max(due_s);
                    explained_s[kind] += (start_s - due_s) / arrivals.len() as f64;
                    free_at_s[kind] = start_s + self.gap_s * ratio(size, mean_sizes[kind]).unwrap_or(1.0);
                }
            }
            let wait_s = mean_of(arrivals, |arrival| self.wait_s(arrival));
            least_wait_s = least_wait_s.min(wait_s);
            let due = Span { from_us: arrivals[0].due_us, to_us: arrivals[arrivals.len() - 1].due_us };
            itl_s = self.itl.mean_s(due).unwrap_or(itl_s);
            segments.push(Segment {
                from_s: self.due_s(&arrivals[0]),
                wait_s,
                wait_growth_s: wait_s - least_wait_s,
                least_explained_s: explained_s.into_iter().fold(f64::MAX, f64::min),
                most_explained_s: explained_s.into_iter().fold(0.0, f64::max),
                streaming_s: self.streaming_s(itl_s),
                ..Segment::default()
            });
        }
        self.add_slowdowns(&mut segments);
        self.add_overtaken(&mut segments);
        segments
    }

    fn streaming_s(&self, itl_s: f64) -> f64 {
        self.turns * self.gaps_per_reply * itl_s
    }

    /// At just the capacity, the work in the batch grows by the share of each step that is the same for any batch.
    /// That makes a reply's time about the root of: four times its time alone, times the time so far, over one plus
    /// the squared variation of the replies' lengths.
    fn add_slowdowns(&self, segments: &mut [Segment]) {
        let at_first_s = self.streaming_s(self.itl.first_mean_s().unwrap_or(0.0));
        let alone_s = segments.iter().map(|segment| segment.streaming_s).fold(at_first_s, f64::min);
        let squared_s_per_s = 4.0 * alone_s / (1.0 + self.squared_variation(OUTPUT_SIZE));
        let segment_s = self.length_s() / segments.len() as f64;
        for segment in segments {
            segment.slowdown_s = segment.streaming_s - alone_s;
            segment.explained_slowdown_s = (squared_s_per_s * (segment.from_s + segment_s)).sqrt();
        }
    }

    /// A server that takes the newest or the shortest request first serves most at once, and lets the rest pile up.
    fn add_overtaken(&self, segments: &mut [Segment]) {
        let first_token_s = |arrival: &Arrival| self.due_s(arrival) + arrival.first_token_after_s();
        let all_first_tokens_s = sorted(self.all.iter().map(first_token_s));
        let waits_s = sorted(self.all.iter().map(Arrival::first_token_after_s));
        let usual_s = USUALLY_OVERTAKEN_WAITS * percentile(&waits_s, 10.0).unwrap_or(0.0);
        for (segment, range) in segments.iter_mut().zip(self.segment_ranges()) {
            let wait_s = |index: &usize| self.all[*index].first_token_after_s();
            let Some(quickest) = range.min_by(|a, b| wait_s(a).total_cmp(&wait_s(b))) else { continue };
            let answered =
                all_first_tokens_s.partition_point(|&at_s| at_s <= first_token_s(&self.all[quickest]));
            let overtaken = (quickest + 1).saturating_sub(answered) as f64;
            let beyond_chance =
                overtaken - OVERTAKEN_STANDARD_ERRORS * overtaken.min(usual_s / self.gap_s).sqrt();
            segment.wait_growth_s = segment.wait_growth_s.max(beyond_chance * self.gap_s - usual_s);
        }
    }

    fn due_s(&self, arrival: &Arrival) -> f64 {
        seconds(arrival.due_us.saturating_sub(self.origin_us))
    }
}

fn mean_of(arrivals: &[Arrival], value: impl Fn(&Arrival) -> f64) -> f64 {
    arrivals.iter().map(value).sum::<f64>() / arrivals.len() as f64
}
