//! Whether an open loop's queue grew, at the client's cap or inside the server.
//!
//! Bursts of arrivals and long requests make a queue on any server. The longest that they can make on one that keeps up
//! is that of a server with just the offered capacity, and a latency that grew beyond it is the server's doing. The
//! margins are heuristics, whose error rates the campaign measures.

use serde::{Deserialize, Serialize};

use super::arrivals::{Arrivals, MIN_SEGMENT_ARRIVALS, Segment};
use super::{Incident, IncidentKind};
use crate::analysis::PointSummary;
use crate::analysis::tally::Tally;
use crate::base::text::counted;
use crate::base::units::latency;
use crate::model::plan::Plan;

/// A load that is this share over the capacity lengthens the wait by this share of the point's time.
const MIN_OVERLOAD: f64 = 0.02;
/// However noisy the wait is, a queue that grew by this share of the point's time is not steady.
const MAX_STEADY_OVERLOAD: f64 = 0.04;
/// A queue that came and went is an incident only from this share of the planned time.
const MIN_PASSING_OVERLOAD: f64 = 0.05;
/// However long the point is, a queue of this many arrivals more than they explain has grown.
const MAX_MARGIN_ARRIVALS: f64 = 200.0;
/// No arrivals excuse a wait of more than this share of the point's time.
const MAX_EXCUSED_SHARE: f64 = 0.25;
/// A wait and a slowdown within these shares of those at just the capacity show that the server has room.
const STEADY_SHARE_OF_WAIT: f64 = 0.4;
const STEADY_SHARE_OF_SLOWDOWN: f64 = 0.5;
const MARGIN_STANDARD_ERRORS: f64 = 4.0;
const MAX_NOISE_SHARE: f64 = 0.08;
/// A point shows that the server keeps up only if it lasts for this many requests, one after another, and has this
/// many segments.
const MIN_REQUEST_TIMES: f64 = 2.0;
const MIN_STEADY_SEGMENTS: usize = 3;
/// A wait that made this share of its rise within two segments has jumped, and is not growing.
const MAX_JUMP_SHARE: f64 = 0.85;
const MIN_SEGMENTS_FOR_JUMP: usize = 6;
/// The parts of [`Queue::rate_margin`]: standard errors of the mean length, and request times of work that the
/// server's slots may hide, of which so much is within a search's precision.
const LENGTH_STANDARD_ERRORS: f64 = 3.0;
const HIDDEN_REQUEST_TIMES: f64 = 0.6;
const TOLERATED_HIDDEN_SHARE: f64 = 0.02;

/// What became of an open loop's queue by the end of the point.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Queue {
    pub trend: QueueTrend,
    /// How much longer the last arrivals took than the quickest, in their wait and by slower replies.
    pub growth_ms: f64,
    /// The share by which a rate may be over the capacity and still look steady in a point like this: since its
    /// requests may happen to be short, and since the server's slots hide the start of a queue.
    pub rate_margin: f64,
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

pub(in crate::analysis) struct QueueHistory {
    pub at_end: Queue,
    /// For a queue that was growing at the end, or that had been long at some time.
    pub incident: Option<Incident>,
    /// Whether it was ever so long that the incident stands, whatever the rest of the planned time brings.
    pub was_long: bool,
    /// Whether the point was too short for a queue to build up.
    pub is_too_short: bool,
}

impl QueueHistory {
    /// `None` for a closed loop, and for a point that served nothing.
    pub(super) fn of(point: &PointSummary, tally: &Tally, plan: &Plan, client_paused_s: f64) -> Option<Self> {
        if tally.version < 4 {
            return None;
        }
        let arrivals = Arrivals::of(point, tally)?;
        let segments = arrivals.segments();
        let last = *segments.last()?;
        let length_s = arrivals.length_s();
        // Requests that are left to wait for the whole point make the waits look like nothing but noise.
        let noise_s = (MARGIN_STANDARD_ERRORS * arrivals.standard_error_s()).min(MAX_NOISE_SHARE * length_s);
        let margin_s = |length_s: f64| length_s.min(MAX_MARGIN_ARRIVALS * arrivals.gap_s).max(noise_s);
        let excess_s = |segment: &Segment| {
            segment.growth_s() - segment.most_explained_s.min(MAX_EXCUSED_SHARE * length_s) - client_paused_s
        };

        // The arrivals that were never answered have no wait, but their number tells how long the queue was.
        let unanswered = tally.spans.unsent.saturating_add(tally.diagnostics.cut_offs.without_output());
        let least_wait_s = segments.iter().map(|segment| segment.wait_s).fold(f64::MAX, f64::min);
        let offered_gap_s = point.rate.map_or(arrivals.gap_s, |rate| 1.0 / rate);
        let backlog_s = unanswered as f64 * offered_gap_s - least_wait_s;
        let mostly_unanswered = unanswered >= MIN_SEGMENT_ARRIVALS as u64
            && backlog_s - client_paused_s > MAX_EXCUSED_SHARE * (length_s + backlog_s);
        let wait_growth_s = last.wait_growth_s.max(backlog_s - 2.0 * offered_gap_s);

        let end_margin_s = margin_s(MIN_OVERLOAD * length_s);
        let has_grown = excess_s(&last) > 0.0 && last.growth_s() - client_paused_s > end_margin_s;
        let request_s = (least_wait_s + last.streaming_s) / arrivals.turns;
        let is_too_short = length_s < MIN_REQUEST_TIMES * request_s || segments.len() < MIN_STEADY_SEGMENTS;
        let steady_wait_s = end_margin_s.max(STEADY_SHARE_OF_WAIT * last.least_explained_s);
        let has_room = wait_growth_s <= steady_wait_s.min(MAX_STEADY_OVERLOAD * length_s)
            && last.slowdown_s <= STEADY_SHARE_OF_SLOWDOWN * last.explained_slowdown_s;
        let trend = if mostly_unanswered || (has_grown && rose_gradually(&segments)) {
            QueueTrend::Growing
        } else if has_room && !is_too_short {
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
            .max_by(|&a, &b| segments[a].growth_s().total_cmp(&segments[b].growth_s()));
        let peak = if trend == QueueTrend::Growing { Some(segments.len() - 1) } else { longest };
        let hidden_share = (HIDDEN_REQUEST_TIMES * request_s / length_s - TOLERATED_HIDDEN_SHARE).max(0.0);
        Some(Self {
            at_end: Queue {
                trend,
                growth_ms: (wait_growth_s + last.slowdown_s) * 1e3,
                rate_margin: LENGTH_STANDARD_ERRORS * arrivals.size_error() + hidden_share,
            },
            incident: peak.map(|peak| incident(&segments, peak, tally.spans.unsent, point)),
            was_long: longest.is_some(),
            is_too_short,
        })
    }
}

/// Whether the last segment's growth built up over time, as a queue does.
fn rose_gradually(segments: &[Segment]) -> bool {
    let [.., _, before_last, last] = segments else { return false };
    if segments.len() < MIN_SEGMENTS_FOR_JUMP {
        return before_last.growth_s() > 0.0 && last.growth_s() > before_last.growth_s();
    }
    let rise = &segments[start_of_rise(segments).min(segments.len() - 3)..];
    let largest_jump_s =
        rise.windows(3).map(|three| three[2].growth_s() - three[0].growth_s()).fold(0.0, f64::max);
    largest_jump_s <= MAX_JUMP_SHARE * last.growth_s()
}

/// The last segment that had next to none of the last one's growth.
fn start_of_rise(segments: &[Segment]) -> usize {
    let low_s = segments[segments.len() - 1].growth_s() / 20.0;
    segments.iter().rposition(|segment| segment.growth_s() <= low_s).unwrap_or(0)
}

fn incident(segments: &[Segment], peak: usize, unsent: u64, point: &PointSummary) -> Incident {
    let growth_s = segments[peak].growth_s();
    let began_s = segments[start_of_rise(&segments[..=peak])].from_s;
    let drained = segments[peak + 1..].iter().find(|segment| segment.growth_s() <= growth_s / 20.0);
    let who = if point.significant_hold_s().is_some() { "client" } else { "server" };
    let mut message = format!("The {who} did not keep up with the arrivals");
    if growth_s > 0.0 {
        let latency_growth_s = segments[peak].wait_growth_s + segments[peak].slowdown_s;
        message += &format!(": their latency grew by {}", latency(latency_growth_s * 1e3));
    }
    if drained.is_none() && unsent > 0 {
        message += &format!(", and {} never got sent", counted(unsent, "arrival"));
    }
    Incident::new(IncidentKind::Overload, began_s, drained.map(|segment| segment.from_s), message + ".")
}
