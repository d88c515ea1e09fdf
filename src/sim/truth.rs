//! What really happened, against which a client's figures can be checked.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::Serialize;
use tokio::time::Instant;

use super::Fault;
use super::server::Server;
use super::speculation::Drafts;

const KEPT_REQUESTS: usize = 200_000;

#[derive(Default)]
pub(super) struct Truth {
    /// Since the last reset.
    totals: Totals,
    /// Never reset, as an engine's counters are not.
    pub(super) lifetime: Totals,
    /// Never reset either. Some engines count a request's drafts only when it ends.
    pub(super) finished_drafts: Drafts,
    in_flight: u64,
    peak_in_flight: u64,
    requests: VecDeque<Record>,
}

/// Every received request ends as one of `completed`, `failed`, `refused` and `disconnected`.
#[derive(Default, Serialize)]
pub(super) struct Totals {
    received: u64,
    completed: u64,
    failed: u64,
    refused: u64,
    disconnected: u64,
    faults: BTreeMap<Fault, u64>,
    pub(super) connections_reset: u64,
    pub(super) prompt_tokens: u64,
    pub(super) cached_tokens: u64,
    pub(super) output_tokens: u64,
    #[serde(flatten)]
    pub(super) drafts: Drafts,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    /// The stream ended normally, even if its text was corrupt.
    Completed,
    /// An injected fault ended it.
    Failed,
    /// The request was invalid.
    Refused,
    /// The client left first.
    #[default]
    Disconnected,
}

/// Times are microseconds since the server started.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Record {
    /// Counts the valid requests from 1, and ends the `id` of their events.
    pub(super) number: Option<u64>,
    arrival_us: u64,
    pub(super) slot_us: Option<u64>,
    pub(super) first_token_us: Option<u64>,
    pub(super) last_token_us: Option<u64>,
    pub(super) prompt_tokens: u32,
    pub(super) cached_tokens: u32,
    pub(super) output_tokens: u32,
    pub(super) max_tokens: Option<u32>,
    fault: Option<Fault>,
    pub(super) outcome: Outcome,
}

#[derive(Serialize)]
struct Report<'a> {
    started_unix_us: u128,
    #[serde(flatten)]
    totals: &'a Totals,
    in_flight: u64,
    peak_in_flight: u64,
    requests: &'a VecDeque<Record>,
}

impl Truth {
    pub(super) fn count(&mut self, add: impl Fn(&mut Totals)) {
        add(&mut self.totals);
        add(&mut self.lifetime);
    }

    /// Requests in flight stay, as if they had just been received, so that the counts still add up.
    pub(super) fn reset(&mut self) {
        self.totals = Totals { received: self.in_flight, ..Totals::default() };
        self.peak_in_flight = self.in_flight;
        self.requests.clear();
    }

    fn open(&mut self) {
        self.count(|totals| totals.received += 1);
        self.in_flight += 1;
        self.peak_in_flight = self.peak_in_flight.max(self.in_flight);
    }

    fn close(&mut self, record: Record) {
        self.count(|totals| match record.outcome {
            Outcome::Completed => totals.completed += 1,
            Outcome::Failed => totals.failed += 1,
            Outcome::Refused => totals.refused += 1,
            Outcome::Disconnected => totals.disconnected += 1,
        });
        self.in_flight -= 1;
        if self.requests.len() == KEPT_REQUESTS {
            self.requests.pop_front();
        }
        self.requests.push_back(record);
    }
}

pub(super) fn report(server: &Server) -> String {
    let truth = server.truth();
    let report = Report {
        started_unix_us: server.started_unix.as_micros(),
        totals: &truth.totals,
        in_flight: truth.in_flight,
        peak_in_flight: truth.peak_in_flight,
        requests: &truth.requests,
    };
    serde_json::to_string(&report).expect("the report has only numbers and names")
}

/// One request in flight. It enters the truth on drop, so no way of ending can leave it out.
pub(super) struct Entry {
    server: Arc<Server>,
    pub(super) arrival: Instant,
    pub(super) record: Record,
}

impl Entry {
    pub(super) fn open(server: &Arc<Server>) -> Self {
        let arrival = Instant::now();
        server.truth().open();
        let record = Record { arrival_us: server.micros_at(arrival), ..Record::default() };
        Self { server: Arc::clone(server), arrival, record }
    }

    pub(super) fn inject(&mut self, fault: Fault) {
        self.record.fault = Some(fault);
        self.server.truth().count(|totals| *totals.faults.entry(fault).or_default() += 1);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.server.truth().close(self.record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_requests_are_kept_but_all_are_counted() {
        let mut truth = Truth::default();
        for number in 1..=200_005 {
            truth.open();
            truth.close(Record { number: Some(number), ..Record::default() });
        }
        assert_eq!((truth.requests.len(), truth.requests[0].number), (200_000, Some(6)));
        assert_eq!(truth.totals.disconnected, 200_005);
    }

    #[test]
    fn a_reset_keeps_the_requests_in_flight() {
        let mut truth = Truth::default();
        (0..3).for_each(|_| truth.open());
        truth.close(Record::default());
        truth.reset();
        assert_eq!((truth.totals.received, truth.totals.disconnected, truth.peak_in_flight), (2, 0, 2));
    }
}
