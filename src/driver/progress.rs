//! What a run tells whoever watches it. Nothing here feeds a reported metric.

use super::lag_monitor::MIN_PAUSE_US;
use crate::analysis::PointSummary;
use crate::base::clock::seconds;
use crate::base::notes::Notes;
use crate::model::plan::Point;
use crate::model::record::RunInfo;

pub(crate) trait Observer: Notes {
    /// From here on there is a run, which an interruption must seal.
    fn run_started(&mut self, _run: &RunInfo) {}
    fn point_started(&mut self, _point: &Point) {}
    fn tick(&mut self, _live: LiveStats) {}
    /// There is no summary for the last point, since the whole result is about to be shown.
    fn point_ended(&mut self, _summary: Option<&PointSummary>) {}
}

pub(crate) struct Silent;

impl Observer for Silent {}

impl Notes for Silent {
    fn note(&mut self, _text: &str) {}
}

/// The current point, a few times a second.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LiveStats {
    pub warming_up: bool,
    /// Since the first measured request.
    pub elapsed_s: f64,
    /// On the run's clock, like the next two.
    pub at_us: u64,
    pub first_send_us: Option<u64>,
    /// When the oldest request in flight was sent.
    pub oldest_send_us: Option<u64>,
    /// The longest request in flight, over the longest that has been answered.
    pub longest_prompt_ratio: f64,
    pub ok: u64,
    pub failed: u64,
    /// Those of the failures that could not connect.
    pub unreachable: u64,
    pub in_flight: u64,
    pub chunks: u64,
    /// Estimated from the chunks so far, those of unfinished replies included.
    pub output_tokens: f64,
    /// Of embeddings or rerank.
    pub pooled_inputs: u64,
    /// Of the `ok` requests that had output, and their number.
    pub ttft_sum_us: u64,
    pub ttft_count: u64,
}

impl LiveStats {
    /// What the main throughput counts. Of the two, one is zero.
    pub fn delivered(self) -> f64 {
        self.output_tokens + self.pooled_inputs as f64
    }

    /// Whether the client itself stood still since the tick before, so that a silence says nothing of the server.
    pub fn follows_pause(self, previous: Self) -> bool {
        self.elapsed_s - previous.elapsed_s >= seconds(MIN_PAUSE_US)
    }

    /// Whether output has come since `then`. In a load that `has_pauses`, an idle server without new failures counts too.
    pub fn is_alive_since(self, then: Self, has_pauses: bool) -> bool {
        self.chunks > then.chunks || (has_pauses && self.in_flight == 0 && self.failed == then.failed)
    }
}
