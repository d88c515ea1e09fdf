//! Compares what the client reported with what the simulator did.

use serde::Serialize;

use super::server::{ServedRequest, SimTiming};
use crate::analysis::{ClientHealth, Distribution, PointSummary};
use crate::model::record::TimeSource;

// These limits are heuristics for "too small to matter in a benchmark".
const MAX_MEDIAN_ERROR_MS: f64 = 1.0;
const MAX_P99_ERROR_MS: f64 = 5.0;
const MAX_TPOT_ERROR_SHARE: f64 = 0.01;
const MIN_IN_FLIGHT_SHARE: f64 = 0.97;
const MAX_SHARED_TIME_SHARE: f64 = 0.01;
/// A simulator that is this late with its tokens is also late to read requests, which would pass for our error.
const MAX_SIMULATOR_LATENESS_MS: f64 = 5.0;

/// How well one concurrency was timed. An error is the client's value minus the simulator's.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct LoadTiming {
    pub concurrency: u32,
    pub ttft_p50_error_ms: Option<f64>,
    pub ttft_p99_error_ms: Option<f64>,
    pub tpot_p50_error_ms: Option<f64>,
    /// As the simulator saw it, while requests were being sent.
    pub mean_in_flight: Option<f64>,
    pub cpu_cores: Option<f64>,
    pub simulator_late_p99_ms: Option<f64>,
    pub verdict: TimingVerdict,
    pub time_source: Option<TimeSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TimingVerdict {
    Faithful,
    ClientLags,
    /// The errors are too large, but they may be the simulator's: it fell behind too, or the client saw no lag of its own.
    Undecided,
}

/// One request's latencies by the simulator's clock.
struct ServedLatencies {
    ttft_ms: f64,
    tpot_ms: f64,
}

pub(super) fn judge(
    concurrency: u32,
    point: &PointSummary,
    served: &[ServedRequest],
    timing: SimTiming,
) -> LoadTiming {
    let latencies: Vec<ServedLatencies> = served.iter().filter_map(latencies).collect();
    let true_ttft = Distribution::of(latencies.iter().map(|request| request.ttft_ms));
    let true_tpot = Distribution::of(latencies.iter().map(|request| request.tpot_ms));
    let ttft = point.latencies.ttft_ms.zip(true_ttft);
    let tpot = point.latencies.tpot_ms.zip(true_tpot);
    let mut load = LoadTiming {
        concurrency,
        ttft_p50_error_ms: ttft.map(|(client, simulator)| client.p50 - simulator.p50),
        ttft_p99_error_ms: ttft.map(|(client, simulator)| client.p99 - simulator.p99),
        tpot_p50_error_ms: tpot.map(|(client, simulator)| client.p50 - simulator.p50),
        mean_in_flight: mean_in_flight(served),
        cpu_cores: point.client.cpu_cores,
        // The jitter adds up to one step to the first token's time.
        simulator_late_p99_ms: true_ttft
            .map(|ttft| (ttft.p99 - timing.first_token_ms - timing.step_ms).max(0.0)),
        verdict: TimingVerdict::Undecided,
        time_source: point.client.time_source,
    };
    load.verdict = verdict(&load, point, timing.step_ms);
    load
}

fn latencies(request: &ServedRequest) -> Option<ServedLatencies> {
    let after_ms = |at_us: Option<u64>| Some(at_us?.checked_sub(request.arrival_us)? as f64 / 1e3);
    let ttft_ms = after_ms(request.first_token_us)?;
    let e2e_ms = after_ms(request.last_token_us)?;
    Some(ServedLatencies { ttft_ms, tpot_ms: (e2e_ms - ttft_ms) / (f64::from(request.output_tokens) - 1.0) })
}

/// Up to the last arrival only: how unevenly the last requests end is the simulator's doing.
fn mean_in_flight(served: &[ServedRequest]) -> Option<f64> {
    let first_us = served.iter().map(|request| request.arrival_us).min()?;
    let last_us = served.iter().map(|request| request.arrival_us).max()?;
    if last_us == first_us {
        return None;
    }
    let busy_us: u64 = served
        .iter()
        .filter_map(|request| request.last_token_us?.min(last_us).checked_sub(request.arrival_us))
        .sum();
    Some(busy_us as f64 / (last_us - first_us) as f64)
}

fn verdict(load: &LoadTiming, point: &PointSummary, step_ms: f64) -> TimingVerdict {
    let within = |error: Option<f64>, max: f64| error.is_some_and(|error| error.abs() <= max);
    let min_in_flight = MIN_IN_FLIGHT_SHARE * f64::from(load.concurrency);
    let held_the_load = point.requests.ok == point.requests.sent
        && load.mean_in_flight.is_some_and(|mean| mean >= min_in_flight);
    let errors_are_small = within(load.ttft_p50_error_ms, MAX_MEDIAN_ERROR_MS)
        && within(load.ttft_p99_error_ms, MAX_P99_ERROR_MS)
        && within(load.tpot_p50_error_ms, MAX_TPOT_ERROR_SHARE * step_ms);
    if held_the_load && errors_are_small {
        return TimingVerdict::Faithful;
    }
    let client_kept_up = held_the_load && added_no_error(&point.client);
    let simulator_kept_up = within(load.simulator_late_p99_ms, MAX_SIMULATOR_LATENESS_MS);
    if simulator_kept_up && !client_kept_up { TimingVerdict::ClientLags } else { TimingVerdict::Undecided }
}

/// By the client's own account.
fn added_no_error(client: &ClientHealth) -> bool {
    let is_small =
        |mean_ms: f64, p99_ms: f64| mean_ms < MAX_MEDIAN_ERROR_MS / 2.0 && p99_ms < MAX_P99_ERROR_MS / 2.0;
    if client.loop_lag_ms.is_some_and(|lag| is_small(lag.mean, lag.p99)) {
        return true;
    }
    client.time_source == Some(TimeSource::Kernel)
        && client.shared_time_share.is_some_and(|share| share < MAX_SHARED_TIME_SHARE)
        && client.upload_ms.is_some_and(|upload| is_small(upload.mean, upload.p99))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ClosedLoop, figures, planned};

    /// The TTFT of every request, as each side has it.
    struct ObservedTtft {
        client_ms: u64,
        simulator_ms: u64,
    }

    fn judged(ObservedTtft { client_ms, simulator_ms }: ObservedTtft) -> LoadTiming {
        let load =
            ClosedLoop { workers: 1, each: 4, stagger_ms: 0, ttft_ms: client_ms, tpot_ms: 10, tokens: 101 };
        let point = figures(&planned(""), load.records());
        let served = |index: u64| {
            let arrival_us = index * (client_ms + 1000) * 1000;
            let first_us = arrival_us + simulator_ms * 1000;
            ServedRequest {
                max_tokens: Some(101),
                output_tokens: 101,
                arrival_us,
                first_token_us: Some(first_us),
                last_token_us: Some(first_us + 1_000_000),
            }
        };
        judge(1, &point, &[0, 1, 2, 3].map(served), SimTiming { first_token_ms: 50.0, step_ms: 10.0 })
    }

    #[test]
    fn an_error_is_the_clients_value_minus_the_simulators() {
        let late = judged(ObservedTtft { client_ms: 63, simulator_ms: 55 });
        assert_eq!(late.ttft_p50_error_ms, Some(8.0));
        assert_eq!(late.tpot_p50_error_ms, Some(0.0));
        assert_eq!(late.verdict, TimingVerdict::ClientLags);
        assert_eq!(judged(ObservedTtft { client_ms: 55, simulator_ms: 55 }).verdict, TimingVerdict::Faithful);
    }

    #[test]
    fn a_straggler_does_not_lower_the_streams_in_flight() {
        let served =
            [(0, 100), (0, 100), (100, 200), (100, 900)].map(|(arrival_us, last_us)| ServedRequest {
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
        assert_eq!(
            judged(ObservedTtft { client_ms: 98, simulator_ms: 90 }).verdict,
            TimingVerdict::Undecided
        );
        assert_eq!(judged(ObservedTtft { client_ms: 90, simulator_ms: 90 }).verdict, TimingVerdict::Faithful);
    }
}
