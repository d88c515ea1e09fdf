//! The ground truth served at `/truth`: what really happened, against which a client's metrics are checked.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use serde::Serialize;
use tokio::time::Instant;

use super::InjectedFault;
use super::reply::HarmonyError;
use super::request::ReasoningEffort;
use super::speculation::DraftTally;
use super::state::SimState;

/// Past this many, the oldest records are dropped. The totals still count them.
const MAX_RECORDS: usize = 200_000;

#[derive(Default)]
pub(super) struct GroundTruth {
    /// Since the last reset.
    totals: TruthTotals,
    /// Since the server started. Never reset, because the engine's metrics counters are read from it.
    pub(super) lifetime: TruthTotals,
    /// The drafts of requests that have ended, since some engines count them only then. Never reset.
    pub(super) finished_drafts: DraftTally,
    in_flight: u64,
    peak_in_flight: u64,
    image_hashes: HashSet<u64>,
    requests: VecDeque<TruthRecord>,
}

/// Every received request ends as one of `completed`, `failed`, `refused` and `disconnected`.
#[derive(Default, Serialize)]
pub(super) struct TruthTotals {
    received: u64,
    completed: u64,
    failed: u64,
    refused: u64,
    disconnected: u64,
    faults: BTreeMap<InjectedFault, u64>,
    /// Of the requests that have ended.
    harmony_errors: BTreeMap<HarmonyError, u64>,
    /// Reads of TensorRT-LLM's `/metrics` that blocked the server.
    pub(super) metrics_stalls: u64,
    pub(super) connections_reset: u64,
    pub(super) prompt_tokens: u64,
    pub(super) cached_tokens: u64,
    pub(super) output_tokens: u64,
    /// Those of `prompt_tokens` that were embedded or reranked.
    pub(super) pooled_tokens: u64,
    /// Texts that were embedded, and documents that were scored.
    pub(super) inputs: u64,
    images: u64,
    #[serde(flatten)]
    pub(super) drafts: DraftTally,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TruthOutcome {
    /// The stream ended normally, even if its text was corrupt.
    Completed,
    /// An injected fault, or the engine's reaction to one, ended it.
    Failed,
    /// The request was invalid.
    Refused,
    /// The client disconnected before the end.
    #[default]
    Disconnected,
}

/// Times are microseconds since the server started.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct TruthRecord {
    /// The request's position among the valid ones, from 1. The `id` of its events ends with this number.
    pub(super) number: Option<u64>,
    arrival_us: u64,
    /// When it left the queue.
    pub(super) slot_us: Option<u64>,
    /// Of the first text. Harmony's headers have none. For embeddings and rerank, both are the reply's time.
    pub(super) first_token_us: Option<u64>,
    pub(super) last_token_us: Option<u64>,
    pub(super) prompt_tokens: u32,
    pub(super) cached_tokens: u32,
    pub(super) output_tokens: u32,
    pub(super) max_tokens: Option<u32>,
    pub(super) reasoning_effort: Option<ReasoningEffort>,
    fault: Option<InjectedFault>,
    /// The first violation of Harmony's grammar among the generated tokens, whatever the engine made of it.
    pub(super) harmony_error: Option<HarmonyError>,
    pub(super) outcome: TruthOutcome,
}

#[derive(Serialize)]
struct TruthReport<'a> {
    started_unix_us: u128,
    #[serde(flatten)]
    totals: &'a TruthTotals,
    distinct_images: usize,
    in_flight: u64,
    peak_in_flight: u64,
    requests: &'a VecDeque<TruthRecord>,
}

impl GroundTruth {
    /// Applies `update` to both the resettable totals and the lifetime ones.
    pub(super) fn update_totals(&mut self, update: impl Fn(&mut TruthTotals)) {
        update(&mut self.totals);
        update(&mut self.lifetime);
    }

    /// Requests in flight stay, as if they had just been received, so that the counts still add up.
    pub(super) fn reset(&mut self) {
        self.totals = TruthTotals { received: self.in_flight, ..TruthTotals::default() };
        self.peak_in_flight = self.in_flight;
        self.image_hashes.clear();
        self.requests.clear();
    }

    pub(super) fn count_images(&mut self, hashes: &[u64]) {
        self.update_totals(|totals| totals.images += hashes.len() as u64);
        self.image_hashes.extend(hashes);
    }

    fn open(&mut self) {
        self.update_totals(|totals| totals.received += 1);
        self.in_flight += 1;
        self.peak_in_flight = self.peak_in_flight.max(self.in_flight);
    }

    fn close(&mut self, record: TruthRecord) {
        self.update_totals(|totals| match record.outcome {
            TruthOutcome::Completed => totals.completed += 1,
            TruthOutcome::Failed => totals.failed += 1,
            TruthOutcome::Refused => totals.refused += 1,
            TruthOutcome::Disconnected => totals.disconnected += 1,
        });
        if let Some(error) = record.harmony_error {
            self.update_totals(|totals| *totals.harmony_errors.entry(error).or_default() += 1);
        }
        self.in_flight -= 1;
        if self.requests.len() == MAX_RECORDS {
            self.requests.pop_front();
        }
        self.requests.push_back(record);
    }
}

pub(super) fn report(state: &SimState) -> String {
    let truth = state.truth();
    let report = TruthReport {
        started_unix_us: state.started_unix.as_micros(),
        totals: &truth.totals,
        distinct_images: truth.image_hashes.len(),
        in_flight: truth.in_flight,
        peak_in_flight: truth.peak_in_flight,
        requests: &truth.requests,
    };
    serde_json::to_string(&report).expect("the report has only numbers and names")
}

/// One request in flight. Its record is stored on drop, so that it is counted however it ends.
pub(super) struct InFlightRequest {
    state: Arc<SimState>,
    pub(super) arrival: Instant,
    pub(super) record: TruthRecord,
}

impl InFlightRequest {
    pub(super) fn open(state: &Arc<SimState>) -> Self {
        let arrival = Instant::now();
        state.truth().open();
        let record = TruthRecord { arrival_us: state.micros_at(arrival), ..TruthRecord::default() };
        Self { state: Arc::clone(state), arrival, record }
    }

    pub(super) fn record_fault(&mut self, fault: InjectedFault) {
        self.record.fault = Some(fault);
        self.state.truth().update_totals(|totals| *totals.faults.entry(fault).or_default() += 1);
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        self.state.truth().close(self.record);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::sim::test_client::*;
    use crate::sim::{Config, Dialect};

    #[test]
    fn only_the_latest_requests_are_kept_but_all_are_counted() {
        let mut truth = GroundTruth::default();
        for number in 1..=200_005 {
            truth.open();
            truth.close(TruthRecord { number: Some(number), ..TruthRecord::default() });
        }
        assert_eq!(truth.requests.len(), 200_000);
        assert_eq!(truth.requests[0].number, Some(6));
        assert_eq!(truth.totals.disconnected, 200_005);
    }

    #[test]
    fn a_reset_keeps_the_requests_in_flight() {
        let mut truth = GroundTruth::default();
        for _ in 0..3 {
            truth.open();
        }
        truth.close(TruthRecord::default());
        truth.reset();
        assert_eq!(truth.totals.received, 2);
        assert_eq!(truth.totals.disconnected, 0);
        assert_eq!(truth.peak_in_flight, 2);
    }

    #[test]
    fn the_truth_has_the_times_and_counts_of_a_request_until_it_is_reset() {
        let simulator = start(Config { prefill_ms: 20.0, step_ms: 2.0, ..instant(Dialect::Vllm) });
        let started = Instant::now();
        simulator.post(CHAT, &chat(json!({"max_tokens": 11})));
        let client_latency_us = started.elapsed().as_micros() as u64;

        let truth = simulator.truth();
        let record = &truth["requests"][0];
        let since_arrival = |key| integer(record, key) - integer(record, "arrival_us");
        assert!(since_arrival("first_token_us") >= 19_999);
        assert!(since_arrival("last_token_us") >= 39_999);
        assert!(since_arrival("last_token_us") <= client_latency_us);
        assert_eq!(record["max_tokens"], 11);
        assert_eq!(record["outcome"], "completed");
        assert_eq!(truth["prompt_tokens"], 16);
        assert_eq!(truth["output_tokens"], 11);

        simulator.reset_truth();
        let truth = simulator.truth();
        assert_eq!(truth["received"], 0);
        assert_eq!(truth["requests"], json!([]));
    }
}
