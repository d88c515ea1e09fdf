//! How much of each block's latency the workload itself explains: by its lengths, its arrivals, and its requests
//! getting in each other's way.
//!
//! This is an analysis of covariance. Within a block the server is taken to be constant, so the differences between
//! that block's requests show what more work costs. A slower server is then slower at equal work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::least_squares::{LinearFit, Moments};
use super::steady_windows::SteadyWindows;
use crate::analysis::tally::Tally;
use crate::analysis::{Distribution, PointSummary, Timing};

/// A latency counts as at most this many times its window's p95, so that a rare spike is not the window's mean.
const MAX_LATENCY_PER_P95: f64 = 2.0;
const PREDICTORS: usize = 5;

/// The requests that ended in one block of steady windows.
#[derive(Clone, Copy)]
pub(super) struct BlockWorkload {
    pub ttft: Option<ExplainedMean>,
    pub tpot: Option<ExplainedMean>,
    /// The milliseconds that a closed loop's worker would take for an output token, at the point's mean speed.
    pub expected_ms_per_token: Option<f64>,
}

/// In milliseconds.
#[derive(Clone, Copy)]
pub(super) struct ExplainedMean {
    pub mean: f64,
    /// By how much the workload put it above the mean of all blocks.
    pub by_workload: f64,
}

/// What the server had to do at one moment.
#[derive(Clone, Copy, Default)]
struct Work {
    /// The requests without a first token yet.
    waiting: f64,
    waiting_prompt_tokens: f64,
    streaming: f64,
    streaming_prompt_tokens: f64,
    /// The whole replies of all requests in flight.
    output_tokens: f64,
}

/// Sums since the point began, so that the difference of two is that of the time between them.
#[derive(Clone, Copy, Default)]
struct WorkSoFar {
    at_us: u64,
    streaming_us: f64,
    streaming_prompt_token_us: f64,
    prefills: f64,
    prefilled_tokens: f64,
}

/// A request in flight.
struct Flight {
    timing: Timing,
    /// What it found when it was sent.
    ahead: Work,
    at_first_token: Option<WorkSoFar>,
}

/// Goes through the requests' sends, first tokens and ends in the order of time.
#[derive(Default)]
struct Replay {
    work: Work,
    so_far: WorkSoFar,
    flights: Vec<Flight>,
    /// The places in `flights` whose request has ended.
    free: Vec<usize>,
    /// The time of each flight's next event, and its place.
    events: BinaryHeap<Reverse<(u64, usize)>>,
}

/// A request that has ended, with what may explain its latencies.
struct Observation {
    timing: Timing,
    ttft_predictors: [f64; PREDICTORS],
    tpot_predictors: [f64; PREDICTORS],
}

/// One for each of the blocks. The tally's timings must be in the order of sending.
pub(super) fn by_block(
    point: &PointSummary,
    tally: &Tally,
    steady: &SteadyWindows,
    think_ms: f64,
) -> Vec<BlockWorkload> {
    let mut block_of_window = vec![None; tally.windows.len() + 1];
    for (block, windows) in steady.blocks().enumerate() {
        for &window in windows {
            block_of_window[window] = Some(block);
        }
    }
    let mut ttfts = vec![Moments::default(); steady.block_count()];
    let mut tpots = ttfts.clone();
    let mut output_tokens = 0.0;
    replay(&tally.timings, &mut |Observation { timing, ttft_predictors, tpot_predictors }| {
        let window = tally.window_at(timing.end_us);
        let Some(block) = block_of_window[window] else { return };
        let latencies = &point.windows[window].latencies;
        ttfts[block]
            .add(ttft_predictors, without_spike(timing.first_output_ms(), latencies.first_output_ms()));
        if let Some(tpot_ms) = timing.tpot_ms() {
            tpots[block].add(tpot_predictors, without_spike(tpot_ms, latencies.tpot_ms));
        }
        output_tokens += f64::from(timing.output_tokens);
    });

    let ttft_fit = LinearFit::of(&ttfts);
    let tpot_fit = LinearFit::of(&tpots);
    // The same for every block, since a server that cuts its replies short must not be excused by their lengths.
    let tokens = (output_tokens / ttfts.iter().map(|block| block.count).sum::<f64>()).max(1.0);
    let of_block = |block: usize| {
        let ttft = explained_mean(&ttfts[block], &ttft_fit);
        let tpot = explained_mean(&tpots[block], &tpot_fit);
        let expected_ms_per_token = ttft.map(|ttft| {
            let tpot_ms = tpot_fit.mean_y + tpot.map_or(0.0, |tpot| tpot.by_workload);
            (think_ms + ttft_fit.mean_y + ttft.by_workload + (tokens - 1.0) * tpot_ms) / tokens
        });
        BlockWorkload { ttft, tpot, expected_ms_per_token }
    };
    (0..steady.block_count()).map(of_block).collect()
}

fn without_spike(latency_ms: f64, of_window: Option<Distribution>) -> f64 {
    of_window.map_or(latency_ms, |window| latency_ms.min(MAX_LATENCY_PER_P95 * window.p95))
}

fn explained_mean(block: &Moments<PREDICTORS>, fit: &LinearFit<PREDICTORS>) -> Option<ExplainedMean> {
    (block.count > 0.0).then(|| ExplainedMean { mean: block.mean_y, by_workload: fit.effect_on(block) })
}

fn replay(timings: &[Timing], visit: &mut dyn FnMut(Observation)) {
    let mut replay = Replay::default();
    for &timing in timings {
        replay.advance_to(timing.sent_us, visit);
        replay.send(timing);
    }
    replay.advance_to(u64::MAX, visit);
}

impl Replay {
    fn send(&mut self, timing: Timing) {
        let flight = Flight { timing, ahead: self.work, at_first_token: None };
        let place = match self.free.pop() {
            Some(place) => {
                self.flights[place] = flight;
                place
            }
            None => {
                self.flights.push(flight);
                self.flights.len() - 1
            }
        };
        self.events.push(Reverse((timing.sent_us.saturating_add(timing.ttft_us), place)));
        self.work.waiting += 1.0;
        self.work.waiting_prompt_tokens += f64::from(timing.prompt_tokens);
        self.work.output_tokens += f64::from(timing.output_tokens);
    }

    fn advance_to(&mut self, until_us: u64, visit: &mut dyn FnMut(Observation)) {
        while let Some(&Reverse((at_us, place))) = self.events.peek()
            && at_us <= until_us
        {
            self.events.pop();
            let elapsed_us = at_us.saturating_sub(self.so_far.at_us) as f64;
            self.so_far.at_us = at_us;
            self.so_far.streaming_us += self.work.streaming * elapsed_us;
            self.so_far.streaming_prompt_token_us += self.work.streaming_prompt_tokens * elapsed_us;
            match self.flights[place].at_first_token {
                None => self.start_streaming(place),
                Some(at_first_token) => visit(self.end(place, at_first_token)),
            }
        }
    }

    fn start_streaming(&mut self, place: usize) {
        let flight = &mut self.flights[place];
        let prompt_tokens = f64::from(flight.timing.prompt_tokens);
        self.work.waiting -= 1.0;
        self.work.waiting_prompt_tokens -= prompt_tokens;
        self.work.streaming += 1.0;
        self.work.streaming_prompt_tokens += prompt_tokens;
        self.so_far.prefills += 1.0;
        self.so_far.prefilled_tokens += prompt_tokens;
        flight.at_first_token = Some(self.so_far);
        self.events.push(Reverse((flight.timing.sent_us.saturating_add(flight.timing.e2e_us), place)));
    }

    fn end(&mut self, place: usize, before: WorkSoFar) -> Observation {
        let Flight { timing, ahead, .. } = self.flights[place];
        self.free.push(place);
        let prompt_tokens = f64::from(timing.prompt_tokens);
        let output_tokens = f64::from(timing.output_tokens);
        self.work.streaming -= 1.0;
        self.work.streaming_prompt_tokens -= prompt_tokens;
        self.work.output_tokens -= output_tokens;

        // Rates, since the number of prefills during a reply would grow with its own slowness.
        let streamed_us = self.so_far.at_us.saturating_sub(before.at_us).max(1) as f64;
        let mean_of = |sum: fn(&WorkSoFar) -> f64| (sum(&self.so_far) - sum(&before)) / streamed_us;
        Observation {
            timing,
            ttft_predictors: [
                prompt_tokens,
                ahead.waiting,
                ahead.waiting_prompt_tokens,
                ahead.streaming,
                ahead.output_tokens,
            ],
            tpot_predictors: [
                prompt_tokens + output_tokens / 2.0,
                mean_of(|sums| sums.streaming_us),
                mean_of(|sums| sums.streaming_prompt_token_us),
                mean_of(|sums| sums.prefills),
                mean_of(|sums| sums.prefilled_tokens),
            ],
        }
    }
}
