//! Whether an open loop's queue grew, at the client's cap or inside the server.
//!
//! Bursts of arrivals and long requests make a queue on any server. The longest that they can make on one that keeps up
//! is the queue of a server with just the offered capacity, which the recursion of Lindley (1952) gives for the very
//! arrivals of this point. A wait that grew beyond that is the server's doing. The margins are heuristics, whose error
//! rates the campaign measures.

use serde::{Deserialize, Serialize};

use super::{Incident, IncidentKind};
use crate::analysis::stats::{percentile, ratio, sorted};
use crate::analysis::tally::Tally;
use crate::analysis::{PointSummary, Timing};
use crate::base::clock::seconds;
use crate::base::text::counted;
use crate::base::units::latency;
use crate::model::plan::Plan;

/// The arrivals are judged in about this many segments, of a size within the next two bounds.
const SEGMENTS: usize = 20;
const MIN_SEGMENT_ARRIVALS: usize = 3;
const MAX_SEGMENT_ARRIVALS: usize = 500;

/// A load that is this share over the capacity lengthens the wait by this share of the point's time.
const MIN_OVERLOAD: f64 = 0.02;
/// A queue that came and went is an incident only from this share of the planned time.
const MIN_PASSING_OVERLOAD: f64 = 0.05;
/// However long the point is, a queue of this many arrivals more than they explain has grown.
const MAX_MARGIN_ARRIVALS: f64 = 200.0;
/// No arrivals excuse a wait of more than this share of the point's time.
const MAX_EXCUSED_SHARE: f64 = 0.25;
/// A queue within this share of the longest that the arrivals explain shows that the server has room.
const STEADY_SHARE_OF_EXPLAINED: f64 = 0.4;
const MARGIN_STANDARD_ERRORS: f64 = 4.0;
/// A fuller batch slows each reply, and up to this share that is no queue.
const ALLOWED_SLOWDOWN: f64 = 0.3;
/// A point shows whether the server keeps up only if it lasts for this many requests, one after another.
const MIN_REQUEST_TIMES: f64 = 2.0;
/// A wait that made this share of its rise within two segments has jumped, and is not growing.
const MAX_JUMP_SHARE: f64 = 0.85;
const MIN_SEGMENTS_FOR_JUMP: usize = 6;
/// The number of an arrival's `sizes`.
const SIZES: usize = 3;

/// What became of an open loop's queue by the end of the point.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Queue {
    pub trend: QueueTrend,
    /// How much longer the last arrivals waited than those that waited least.
    pub growth_ms: f64,
    /// The standard error of the arrivals' mean length, as a share: of prompts or of replies, whichever is larger.
    /// By about that much the point may have been lighter than its workload usually is.
    pub length_error: f64,
}

/// Whether the server kept up with the arrivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum QueueTrend {
    Steady,
    /// The point was too short to tell, or the queue grew by what bursts of arrivals might explain.
    Unclear,
    Growing,
}

/// An `ok` request that the schedule had: in a conversation, the first turn. It is small because a soak keeps millions.
#[derive(Clone, Copy)]
pub(in crate::analysis) struct Arrival {
    pub due_us: u64,
    wait_s: f32,
    ttft_s: f32,
    /// Zero for a reply without one.
    tpot_s: f32,
    prompt_tokens: u32,
    output_tokens: u32,
}

impl Arrival {
    pub fn new(timing: Timing, wait_us: u64) -> Self {
        Self {
            due_us: timing.sent_us.saturating_sub(wait_us),
            wait_s: seconds(wait_us) as f32,
            ttft_s: seconds(timing.ttft_us) as f32,
            tpot_s: (timing.tpot_ms().unwrap_or(0.0) / 1e3) as f32,
            prompt_tokens: timing.prompt_tokens,
            output_tokens: timing.output_tokens,
        }
    }

    /// Which of these takes the server's time is not known, so each is tried.
    fn sizes(&self) -> [f64; SIZES] {
        [1.0, self.prompt_tokens.into(), self.output_tokens.into()]
    }
}

pub(in crate::analysis) struct QueueHistory {
    pub at_end: Queue,
    /// For a queue that was growing at the end, or that had been long at some time.
    pub incident: Option<Incident>,
    /// Whether it was ever so long that the incident stands, whatever the rest of the planned time brings.
    pub was_long: bool,
    /// Whether the point was too short for a queue to build up.
    pub is_too_short: bool,
}

/// Consecutive arrivals. All times are in seconds, and all but the first are means.
#[derive(Clone, Copy)]
struct Segment {
    from_s: f64,
    /// From being due until the first token, for all of a conversation's turns.
    wait_s: f64,
    /// What a reply of the mean length takes after its first token.
    streaming_s: f64,
    /// The wait on a server with just the offered capacity, by the size that gives the least and the most.
    least_explained_s: f64,
    most_explained_s: f64,
    /// By how much the wait, and any slowdown beyond the allowed one, exceed their least so far.
    growth_s: f64,
}

/// The arrivals that were served, in the order in which they were due.
struct Schedule<'a> {
    arrivals: &'a [Arrival],
    origin_us: u64,
    turns: f64,
    /// The mean time from one to the next.
    gap_s: f64,
}

impl QueueHistory {
    /// `None` for a closed loop, and for a point that served nothing.
    pub(super) fn of(point: &PointSummary, tally: &Tally, plan: &Plan, client_paused_s: f64) -> Option<Self> {
        if tally.version < 4 {
            return None;
        }
        let schedule = Schedule::of(point, tally)?;
        let segments = schedule.segments();
        let last = *segments.last()?;
        let length_s = schedule.length_s();
        let noise_s = MARGIN_STANDARD_ERRORS * schedule.standard_error_s();
        let margin_s = |length_s: f64| length_s.min(MAX_MARGIN_ARRIVALS * schedule.gap_s).max(noise_s);
        let excess_s = |segment: &Segment| {
            segment.growth_s - segment.most_explained_s.min(MAX_EXCUSED_SHARE * length_s) - client_paused_s
        };

        // The arrivals that were never answered have no wait, but their number tells how long the queue was.
        let unanswered = tally.spans.unsent.saturating_add(tally.diagnostics.cut_offs.without_output());
        let least_wait_s = segments.iter().map(|segment| segment.wait_s).fold(f64::MAX, f64::min);
        let offered_gap_s = point.rate.map_or(schedule.gap_s, |rate| 1.0 / rate);
        let backlog_s = unanswered as f64 * offered_gap_s - least_wait_s;
        let mostly_unanswered = unanswered >= MIN_SEGMENT_ARRIVALS as u64
            && backlog_s - client_paused_s > MAX_EXCUSED_SHARE * (length_s + backlog_s);

        let end_margin_s = margin_s(MIN_OVERLOAD * length_s);
        let growth_s = last.growth_s.max(backlog_s - 2.0 * offered_gap_s);
        let is_long_enough =
            length_s >= MIN_REQUEST_TIMES * (least_wait_s + segments[0].streaming_s) / schedule.turns;
        let has_grown = excess_s(&last) > 0.0 && last.growth_s - client_paused_s > end_margin_s;
        let trend = if mostly_unanswered || (has_grown && rose_gradually(&segments)) {
            QueueTrend::Growing
        } else if is_long_enough
            && growth_s <= end_margin_s.max(STEADY_SHARE_OF_EXPLAINED * last.least_explained_s)
        {
            QueueTrend::Steady
        } else {
            QueueTrend::Unclear
        };

        let long_margin_s = margin_s(MIN_PASSING_OVERLOAD * plan.max_seconds.unwrap_or(length_s));
        let is_long = |index: &usize| {
            excess_s(&segments[*index]) > long_margin_s && rose_gradually(&segments[..=*index])
        };
        let longest = (0..segments.len())
            .filter(is_long)
            .max_by(|&a, &b| segments[a].growth_s.total_cmp(&segments[b].growth_s));
        let peak = if trend == QueueTrend::Growing { Some(segments.len() - 1) } else { longest };
        Some(Self {
            at_end: Queue { trend, growth_ms: growth_s * 1e3, length_error: schedule.length_error() },
            incident: peak.map(|peak| incident(&segments, peak, tally.spans.unsent)),
            was_long: longest.is_some(),
            is_too_short: !is_long_enough,
        })
    }
}

/// Whether the last segment's growth built up over time, as a queue does.
fn rose_gradually(segments: &[Segment]) -> bool {
    let [.., _, before_last, last] = segments else { return false };
    if segments.len() < MIN_SEGMENTS_FOR_JUMP {
        return before_last.growth_s > 0.0 && last.growth_s > before_last.growth_s;
    }
    let rise = &segments[start_of_rise(segments).min(segments.len() - 3)..];
    let largest_jump_s =
        rise.windows(3).map(|three| three[2].growth_s - three[0].growth_s).fold(0.0, f64::max);
    largest_jump_s <= MAX_JUMP_SHARE * last.growth_s
}

/// The last segment that had next to none of the last one's growth.
fn start_of_rise(segments: &[Segment]) -> usize {
    let low_s = segments[segments.len() - 1].growth_s / 20.0;
    segments.iter().rposition(|segment| segment.growth_s <= low_s).unwrap_or(0)
}

fn incident(segments: &[Segment], peak: usize, unsent: u64) -> Incident {
    let growth_s = segments[peak].growth_s;
    let began_s = segments[start_of_rise(&segments[..=peak])].from_s;
    let drained = segments[peak + 1..].iter().find(|segment| segment.growth_s <= growth_s / 20.0);
    let mut message = "The server did not keep up with the arrivals".to_owned();
    if growth_s > 0.0 {
        message += &format!(": their wait grew by {}", latency(growth_s * 1e3));
    }
    if drained.is_none() && unsent > 0 {
        message += &format!(", and {} never got sent", counted(unsent, "arrival"));
    }
    Incident::new(IncidentKind::Overload, began_s, drained.map(|segment| segment.from_s), message + ".")
}

impl<'a> Schedule<'a> {
    fn of(point: &PointSummary, tally: &'a Tally) -> Option<Self> {
        let arrivals = tally.workload.arrivals()?;
        let span_s = seconds(arrivals.last()?.due_us - arrivals[0].due_us);
        let drawn_gap_s = ratio(span_s, (arrivals.len() - 1) as f64);
        // Arrivals that by chance came faster than was asked may queue on a server that has room for the asked rate.
        let asked_gap_s = point.rate.map(|rate| 1.0 / rate);
        Some(Self {
            arrivals,
            origin_us: tally.spans.whole_span()?.from_us,
            turns: tally.workload.turns_per_conversation(),
            gap_s: drawn_gap_s.into_iter().chain(asked_gap_s).reduce(f64::max)?,
        })
    }

    fn length_s(&self) -> f64 {
        self.arrivals.len() as f64 * self.gap_s
    }

    /// Each turn waits in the server's queue again.
    fn wait_s(&self, arrival: &Arrival) -> f64 {
        f64::from(arrival.wait_s) + self.turns * f64::from(arrival.ttft_s)
    }

    fn segment_count(&self) -> usize {
        let size = (self.arrivals.len() / SEGMENTS).clamp(MIN_SEGMENT_ARRIVALS, MAX_SEGMENT_ARRIVALS);
        (self.arrivals.len() / size).max(1)
    }

    /// Of the difference between two segments' waits. It comes from the steps between neighbours, less their trend.
    fn standard_error_s(&self) -> f64 {
        let steps = || self.arrivals.windows(2).map(|pair| self.wait_s(&pair[1]) - self.wait_s(&pair[0]));
        let count = self.arrivals.len() as f64;
        let trend_s = steps().sum::<f64>() / count;
        let step_variance = steps().map(|step_s| (step_s - trend_s).powi(2)).sum::<f64>() / count;
        (step_variance * self.segment_count() as f64 / count).sqrt()
    }

    fn length_error(&self) -> f64 {
        let of_size = |index: usize| {
            let mean = mean_of(self.arrivals, |arrival| arrival.sizes()[index]);
            let variance = mean_of(self.arrivals, |arrival| (arrival.sizes()[index] - mean).powi(2));
            ratio((variance / self.arrivals.len() as f64).sqrt(), mean).unwrap_or(0.0)
        };
        (0..SIZES).map(of_size).fold(0.0, f64::max)
    }

    fn segments(&self) -> Vec<Segment> {
        let all = self.arrivals;
        let mean_sizes: [f64; SIZES] =
            std::array::from_fn(|index| mean_of(all, |arrival| arrival.sizes()[index]));
        let later_tokens = (mean_sizes[2] - 1.0).max(0.0);
        let count = self.segment_count();
        let mut segments = Vec::with_capacity(count);
        // By size, when a server with just the offered capacity would be free again.
        let mut free_at_s = [0.0_f64; SIZES];
        for index in 0..count {
            let arrivals = &all[index * all.len() / count..(index + 1) * all.len() / count];
            let mut explained_s = [0.0; SIZES];
            for arrival in arrivals {
                let due_s = self.due_s(arrival);
                for (kind, size) in arrival.sizes().into_iter().enumerate() {
                    let start_s = free_at_s[kind].max(due_s);
                    explained_s[kind] += (start_s - due_s) / arrivals.len() as f64;
                    free_at_s[kind] = start_s + self.gap_s * ratio(size, mean_sizes[kind]).unwrap_or(1.0);
                }
            }
            segments.push(Segment {
                from_s: self.due_s(&arrivals[0]),
                wait_s: mean_of(arrivals, |arrival| self.wait_s(arrival)),
                streaming_s: self.turns * later_tokens * median_tpot_s(arrivals),
                least_explained_s: explained_s.into_iter().fold(f64::MAX, f64::min),
                most_explained_s: explained_s.into_iter().fold(0.0, f64::max),
                growth_s: 0.0,
            });
        }
        add_growth(&mut segments);
        segments
    }

    fn due_s(&self, arrival: &Arrival) -> f64 {
        seconds(arrival.due_us.saturating_sub(self.origin_us))
    }
}

/// A server that admits every request has no wait, and slows all its replies instead.
fn add_growth(segments: &mut [Segment]) {
    // The first replies are quick only because the batch is still filling.
    let filled_s = segments[0].wait_s + segments[0].streaming_s;
    let usual =
        segments.iter().find(|segment| segment.from_s >= filled_s).unwrap_or(&segments[segments.len() / 2]);
    let allowed_streaming_s = (1.0 + ALLOWED_SLOWDOWN) * usual.streaming_s;
    let mut least_wait_s = f64::MAX;
    for segment in segments {
        least_wait_s = least_wait_s.min(segment.wait_s);
        segment.growth_s =
            segment.wait_s - least_wait_s + (segment.streaming_s - allowed_streaming_s).max(0.0);
    }
}

fn mean_of(arrivals: &[Arrival], value: impl Fn(&Arrival) -> f64) -> f64 {
    arrivals.iter().map(value).sum::<f64>() / arrivals.len() as f64
}

fn median_tpot_s(arrivals: &[Arrival]) -> f64 {
    let tpots_s = arrivals.iter().map(|arrival| f64::from(arrival.tpot_s)).filter(|&tpot_s| tpot_s > 0.0);
    percentile(&sorted(tpots_s), 50.0).unwrap_or(0.0)
}
