//! What the workers of one round share: the stop rule, the counts and the server's health. A warm-up is a round too.
//!
//! It is touched once or twice a request, never per chunk.

use std::sync::{Mutex, MutexGuard};

use http::HeaderName;
use tokio_util::sync::CancellationToken;

use super::idle_queue::IdleQueue;
use super::pacer::Pacer;
use super::prefetcher::RequestQueue;
use super::progress::LiveStats;
use super::recorder::{RecordSender, RequestLabels};
use super::turn_builder::TurnBuilder;
use crate::base::clock::{Clock, earliest};
use crate::base::runtime::lock;
use crate::client::{Exchange, ExchangeOutcome, FailureKind, RequestLimits};
use crate::model::record::StopReason;
use crate::workload::RequestMeta;

/// Timers fire late. An arrival that was due just before the time cap is still sent this long after it was due,
/// or a server that keeps up would be left with a backlog.
const LATE_SEND_US: u64 = 50_000;

/// Times are on the run's clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct StopRule {
    /// Of requests, or of conversations.
    pub count: Option<u64>,
    /// From `--max-seconds`.
    pub cap_us: Option<u64>,
    /// From `--total-seconds`.
    pub run_end_us: Option<u64>,
    pub limits: RequestLimits,
}

impl StopRule {
    fn stop_sending_us(&self) -> Option<u64> {
        earliest(self.cap_us, self.run_end_us)
    }

    /// Whether an arrival may still be sent although the time cap has passed.
    fn allows_late_send(&self, due_us: u64, now_us: u64) -> bool {
        let was_due_in_time = self.cap_us.is_some_and(|cap_us| due_us < cap_us);
        let has_run_ended = self.run_end_us.is_some_and(|end_us| now_us >= end_us);
        was_due_in_time && now_us < due_us + LATE_SEND_US && !has_run_ended
    }
}

/// What one round is to do.
#[derive(Clone)]
pub(super) struct RoundPlan {
    pub labels: RequestLabels,
    pub rule: StopRule,
    pub pacer: Pacer,
    pub requests: RequestQueue,
    /// Each worker then takes one session up to its first measured turn, and keeps it for the next round.
    pub is_lead_in: bool,
}

pub(super) struct RoundState {
    pub plan: RoundPlan,
    pub clock: Clock,
    /// Between the turns of a conversation.
    pub think_us: u64,
    pub session_header: Option<HeaderName>,
    /// Present in a soak.
    pub max_outage_s: Option<f64>,
    pub turn_builder: TurnBuilder,
    pub records: RecordSender,
    /// Cuts off every request in flight.
    pub cancel: CancellationToken,
    pub idle_queue: IdleQueue,
    pub counters: Mutex<RoundCounters>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RequestCounts {
    pub ok: u64,
    pub failed: u64,
    pub unreachable: u64,
    pub rate_limited: u64,
    /// Those of the failures that a dead server could have caused.
    pub outage_signs: u64,
    pub cut_off: u64,
    pub pooled_inputs: u64,
    pub ttft_sum_us: u64,
    pub ttft_count: u64,
    pub in_flight: u64,
    pub first_send_us: Option<u64>,
}

#[derive(Default)]
pub(super) struct RoundCounters {
    claimed: u64,
    /// Of the claimed requests, those that were sent.
    sent: u64,
    /// Whether the stop kept a claimed request or a later turn from being sent.
    held_back: bool,
    /// Whether it kept an arrival from being sent, and so keeps all later ones.
    held_back_arrival: bool,
    requests: RequestCounts,
    active_workers: usize,
    /// Of the active workers, those whose failures look like an outage.
    suspecting_outage: usize,
    saw_timeout: bool,
    /// When a worker first noticed the cancellation.
    cancelled_us: Option<u64>,
    aborted: Option<(StopReason, String)>,
}

impl RoundCounters {
    pub fn new(workers: usize) -> Self {
        Self { active_workers: workers, ..Self::default() }
    }
}

pub(super) struct RoundEnd {
    pub reason: StopReason,
    /// What went wrong, for a dead server or an error on this side.
    pub cause: Option<String>,
    /// Absent if every request was sent.
    pub sending_stopped_us: Option<u64>,
    /// The requests sent, not counting conversations' later turns.
    pub sent: u64,
    /// Whether requests were dropped that the server may still be working on.
    pub abandoned_requests: bool,
    pub saw_outage_sign: bool,
    pub live: LiveStats,
}

impl RoundState {
    fn counters(&self) -> MutexGuard<'_, RoundCounters> {
        lock(&self.counters)
    }

    pub fn request_counts(&self) -> RequestCounts {
        self.counters().requests
    }

    fn is_stopped(&self) -> bool {
        let stop_us = self.plan.rule.stop_sending_us();
        self.cancel.is_cancelled() || stop_us.is_some_and(|stop_us| self.clock.now_us() >= stop_us)
    }

    fn allows_another(&self, counters: &RoundCounters) -> bool {
        let has_count_left = self.plan.rule.count.is_none_or(|count| counters.claimed < count);
        has_count_left && (!self.is_stopped() || self.may_have_late_arrivals(counters))
    }

    fn may_have_late_arrivals(&self, counters: &RoundCounters) -> bool {
        self.plan.pacer != Pacer::ClosedLoop && !counters.held_back_arrival && !self.cancel.is_cancelled()
    }

    fn allows_late_send(&self, due_us: Option<u64>) -> bool {
        let Some(due_us) = due_us else { return false };
        !self.cancel.is_cancelled() && self.plan.rule.allows_late_send(due_us, self.clock.now_us())
    }

    pub fn has_more_to_send(&self) -> bool {
        self.allows_another(&self.counters())
    }

    /// Reserves one of the counted requests, if any is left.
    pub fn try_claim(&self) -> bool {
        let mut counters = self.counters();
        if !self.allows_another(&counters) {
            return false;
        }
        counters.claimed += 1;
        true
    }

    /// For a claimed session that has nothing to send in this round.
    pub fn count_as_sent(&self) {
        self.counters().sent += 1;
    }

    /// Counts a request as in flight, unless the round has stopped since it was claimed. Only an arrival has a `due_us`.
    pub fn try_start_request(&self, is_first_turn: bool, due_us: Option<u64>) -> bool {
        let is_stopped = self.is_stopped() && !self.allows_late_send(due_us);
        let mut counters = self.counters();
        if is_stopped {
            counters.held_back = true;
            counters.held_back_arrival |= is_first_turn;
            return false;
        }
        counters.requests.in_flight += 1;
        counters.requests.first_send_us.get_or_insert_with(|| self.clock.now_us());
        if is_first_turn {
            counters.sent += 1;
        }
        true
    }

    /// Until `done`, or until no more is to be sent.
    pub async fn wait(&self, done: impl Future<Output = ()>) {
        let stop_us = self.plan.rule.stop_sending_us();
        tokio::select! {
            () = done => {}
            () = self.cancel.cancelled() => {}
            () = self.clock.sleep_until(stop_us.unwrap_or(0)), if stop_us.is_some() => {}
        }
    }

    pub async fn wait_for_recorder(&self) {
        if self.records.is_behind() {
            self.wait(self.records.catch_up()).await;
        }
    }

    pub fn end_request(&self, exchange: &Exchange, meta: &RequestMeta) {
        let mut counters = self.counters();
        counters.requests.in_flight -= 1;
        match &exchange.outcome {
            ExchangeOutcome::Ok => {
                counters.requests.ok += 1;
                counters.requests.pooled_inputs +=
                    meta.pooling.map_or(0, |pooling| u64::from(pooling.inputs));
                if let Some(first) = exchange.reply.chunks.first() {
                    counters.requests.ttft_sum_us += first.at_us.saturating_sub(exchange.sent_us);
                    counters.requests.ttft_count += 1;
                }
            }
            ExchangeOutcome::CutOff => counters.requests.cut_off += 1,
            ExchangeOutcome::Failed(error) => {
                counters.requests.failed += 1;
                if error.kind == FailureKind::Connect {
                    counters.requests.unreachable += 1;
                }
                if error.kind == FailureKind::RateLimited {
                    counters.requests.rate_limited += 1;
                }
                counters.saw_timeout |= matches!(error.kind, FailureKind::Timeout | FailureKind::Stalled);
                if error.kind.suggests_outage() {
                    counters.requests.outage_signs += 1;
                }
            }
            ExchangeOutcome::Unsent(why) => {
                drop(counters);
                let fix = "Lower --concurrency, or raise `ulimit -n` and net.ipv4.ip_local_port_range";
                self.abort(StopReason::ClientFault, format!("this machine ran out of sockets: {why}. {fix}"));
            }
        }
    }

    /// A worker has begun to suspect an outage, or has ceased to.
    pub fn set_suspects_outage(&self, suspects: bool) {
        let mut counters = self.counters();
        if suspects {
            counters.suspecting_outage += 1;
        } else {
            counters.suspecting_outage -= 1;
        }
    }

    pub fn all_workers_suspect_outage(&self) -> bool {
        let counters = self.counters();
        counters.active_workers > 0 && counters.suspecting_outage == counters.active_workers
    }

    pub fn end_worker(&self, suspects_outage: bool) {
        let mut counters = self.counters();
        counters.active_workers -= 1;
        if suspects_outage {
            counters.suspecting_outage -= 1;
        }
        if self.cancel.is_cancelled() {
            counters.cancelled_us.get_or_insert(self.clock.now_us());
        }
    }

    pub fn abort(&self, reason: StopReason, cause: String) {
        if !self.cancel.is_cancelled() {
            self.counters().aborted.get_or_insert((reason, cause));
            self.cancel.cancel();
        }
    }

    /// For when all workers' tasks are gone. `None` if one of them crashed.
    pub fn end(&self, live: LiveStats) -> Option<RoundEnd> {
        let mut counters = self.counters();
        if counters.active_workers > 0 {
            return None;
        }
        let rule = self.plan.rule;
        let all_sent = rule.count == Some(counters.sent) && !counters.held_back;
        let any_cut_off = counters.requests.cut_off > 0;
        let run_end_stopped_sending = !all_sent && rule.stop_sending_us() == rule.run_end_us;
        let run_end_cut_off = any_cut_off && rule.limits.cut_at_us == rule.run_end_us;
        let hit_run_end = rule.run_end_us.is_some() && (run_end_stopped_sending || run_end_cut_off);
        let (reason, cause) = match counters.aborted.take() {
            Some((reason, cause)) => (reason, Some(cause)),
            None if counters.cancelled_us.is_some() => (StopReason::Signal, None),
            None if hit_run_end => (StopReason::TotalSeconds, None),
            None if all_sent => (StopReason::NumPrompts, None),
            None => (StopReason::MaxSeconds, None),
        };
        Some(RoundEnd {
            reason,
            cause,
            sending_stopped_us: if all_sent {
                None
            } else {
                earliest(rule.stop_sending_us(), counters.cancelled_us)
            },
            sent: counters.sent,
            abandoned_requests: any_cut_off || counters.saw_timeout,
            saw_outage_sign: counters.requests.outage_signs > 0,
            live,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_arrival_that_was_due_just_before_the_cap_is_sent_after_it() {
        let limits = RequestLimits { request_us: 1, idle_us: 1, cut_at_us: None, silence_fails: false };
        let rule = StopRule { count: None, cap_us: Some(1_000_000), run_end_us: None, limits };
        assert!(rule.allows_late_send(999_900, 1_001_000));
        assert!(!rule.allows_late_send(1_000_000, 1_001_000));
        assert!(!rule.allows_late_send(900_000, 1_001_000));
        assert!(!StopRule { run_end_us: Some(1_000_500), ..rule }.allows_late_send(999_900, 1_001_000));
    }
}
