//! Compares what the client reported with what the simulator did.

use serde::Serialize;

use super::server::Served;
use crate::analysis::{Distribution, Lag, PointSummary};

const MAX_MEDIAN_ERROR_MS: f64 = 1.0;
const MAX_P99_ERROR_MS: f64 = 5.0;
const MAX_TPOT_ERROR: f64 = 0.01;
const MIN_IN_FLIGHT: f64 = 0.97;
/// A simulator that is this late with its tokens is also late to read requests, which would pass for our error.
const MAX_SIMULATOR_LATENESS_MS: f64 = 5.0;

/// An error is the client's figure minus the simulator's.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Load {
    pub concurrency: u32,
    pub ttft_p50_error_ms: Option<f64>,
    pub ttft_p99_error_ms: Option<f64>,
    pub tpot_p50_error_ms: Option<f64>,
    /// As the simulator saw it, while requests were being sent.
    pub mean_in_flight: Option<f64>,
    pub cpu_cores: Option<f64>,
    pub simulator_late_p99_ms: Option<f64>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Faithful,
    ClientLags,
    /// The errors are too large, but they may be the simulator's: it fell behind too, or the client saw no lag of its own.
    Undecided,
}

pub(super) fn judge(
    streams: u32,
    point: &PointSummary,
    served: &[Served],
    first_token_ms: f64,
    step_ms: f64,
) -> Load {
    let timed = served.iter().filter_map(|request| {
        let after_ms = |at_us: Option<u64>| Some(at_us?.checked_sub(request.arrival_us)? as f64 / 1e3);
        Some((
            after_ms(request.first_token_us)?,
            after_ms(request.last_token_us)?,
            f64::from(request.output_tokens) - 1.0,
        ))
    });
    let true_ttft = Distribution::of(timed.clone().map(|(ttft_ms, ..)| ttft_ms));
    let true_tpot = Distribution::of(timed.map(|(ttft_ms, e2e_ms, steps)| (e2e_ms - ttft_ms) / steps));
    let (ttft, tpot) = (point.latencies.ttft_ms.zip(true_ttft), point.latencies.tpot_ms.zip(true_tpot));
    let mut load = Load {
        concurrency: streams,
        ttft_p50_error_ms: ttft.map(|(ours, theirs)| ours.p50 - theirs.p50),
        ttft_p99_error_ms: ttft.map(|(ours, theirs)| ours.p99 - theirs.p99),
        tpot_p50_error_ms: tpot.map(|(ours, theirs)| ours.p50 - theirs.p50),
        mean_in_flight: mean_in_flight(served),
        cpu_cores: point.client.cpu_cores,
        // The jitter adds up to one step to the first token's time.
        simulator_late_p99_ms: true_ttft.map(|ttft| (ttft.p99 - first_token_ms - step_ms).max(0.0)),
        verdict: Verdict::Faithful,
    };
    load.verdict = load.weigh(point, step_ms);
    load
}

/// Until the last arrival: how raggedly the last wave ends is the simulator's doing.
fn mean_in_flight(served: &[Served]) -> Option<f64> {
    let arrivals = || served.iter().map(|request| request.arrival_us);
    let (first_us, last_us) = (arrivals().min()?, arrivals().max()?);
    let busy = served
        .iter()
        .filter_map(|request| request.last_token_us?.min(last_us).checked_sub(request.arrival_us));
    (last_us > first_us).then(|| busy.sum::<u64>() as f64 / (last_us - first_us) as f64)
}

impl Load {
    fn weigh(&self, point: &PointSummary, step_ms: f64) -> Verdict {
        let within = |error: Option<f64>, most: f64| error.is_some_and(|error| error.abs() <= most);
        let held_the_load = point.requests.ok == point.requests.sent
            && self.mean_in_flight >= Some(MIN_IN_FLIGHT * f64::from(self.concurrency));
        let was_prompt = |lag: Lag| lag.mean < MAX_MEDIAN_ERROR_MS / 2.0 && lag.p99 < MAX_P99_ERROR_MS / 2.0;
        let faithful = held_the_load
            && within(self.ttft_p50_error_ms, MAX_MEDIAN_ERROR_MS)
            && within(self.ttft_p99_error_ms, MAX_P99_ERROR_MS)
            && within(self.tpot_p50_error_ms, MAX_TPOT_ERROR * step_ms);
        match faithful {
            true => Verdict::Faithful,
            false if held_the_load && point.client.loop_lag_ms.is_some_and(was_prompt) => Verdict::Undecided,
            false if within(self.simulator_late_p99_ms, MAX_SIMULATOR_LATENESS_MS) => Verdict::ClientLags,
            false => Verdict::Undecided,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ClosedLoop, figures, planned};

    /// The client reports `reported_ms` for first tokens that left after `true_ms`.
    fn judged(reported_ms: u64, true_ms: u64) -> Load {
        let point = figures(
            &planned(""),
            ClosedLoop { workers: 1, each: 4, stagger_ms: 0, ttft_ms: reported_ms, tpot_ms: 10, tokens: 101 }
                .records(),
        );
        let served = |wave: u64| {
            let arrival_us = wave * (reported_ms + 1000) * 1000;
            let first_us = arrival_us + true_ms * 1000;
            let (first_token_us, last_token_us) = (Some(first_us), Some(first_us + 1_000_000));
            Served { max_tokens: Some(101), output_tokens: 101, arrival_us, first_token_us, last_token_us }
        };
        judge(1, &point, &[0, 1, 2, 3].map(served), 50.0, 10.0)
    }

    #[test]
    fn an_error_is_the_clients_figure_minus_the_simulators() {
        let late = judged(63, 55);
        assert_eq!((late.ttft_p50_error_ms, late.tpot_p50_error_ms), (Some(8.0), Some(0.0)));
        assert_eq!((late.verdict, judged(55, 55).verdict), (Verdict::ClientLags, Verdict::Faithful));
    }

    #[test]
    fn a_straggler_does_not_lower_the_streams_in_flight() {
        let served = [(0, 100), (0, 100), (100, 200), (100, 900)].map(|(arrival_us, last_us)| Served {
            max_tokens: None,
            output_tokens: 2,
            arrival_us,
            first_token_us: None,
            last_token_us: Some(last_us),
        });
        assert_eq!(mean_in_flight(&served), Some(2.0));
    }

    #[test]
    fn the_client_is_not_blamed_when_the_simulator_falls_behind() {
        assert_eq!((judged(98, 90).verdict, judged(90, 90).verdict), (Verdict::Undecided, Verdict::Faithful));
    }
}
