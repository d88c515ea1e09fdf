//! What the workers of one warm-up or round share: the stop rule and the server's health.
//! It is touched once or twice a request, never per chunk.

use std::sync::{Mutex, MutexGuard};

use tokio_util::sync::CancellationToken;

use super::PointRun;
use super::baton::Baton;
use super::feeder::Outlet;
use crate::base::clock::{Clock, earliest};
use crate::base::interrupt::Interrupt;
use crate::base::runtime::lock;
use crate::client::{ExchangeOutcome, FailureKind, Limits};
use crate::driver::progress::LiveStats;
use crate::driver::recorder::{RecordSender, RequestLabels};
use crate::model::record::StopReason;

#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    pub count: Option<u64>,
    pub cap_us: Option<u64>,
    pub job_end_us: Option<u64>,
    pub limits: Limits,
    /// In an open loop, when its schedule starts.
    pub origin_us: Option<u64>,
    /// Between the turns of a conversation.
    pub think_us: u64,
}

impl Rule {
    pub fn stop_at_us(&self) -> Option<u64> {
        earliest(self.cap_us, self.job_end_us)
    }
}

pub(super) struct Stage {
    pub rule: Rule,
    pub labels: RequestLabels,
    pub clock: Clock,
    pub requests: Outlet,
    pub records: RecordSender,
    /// Cuts off every request in flight.
    pub cut: CancellationToken,
    pub baton: Baton,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub ok: u64,
    pub failed: u64,
    pub unreachable: u64,
    pub cut_off: u64,
    pub in_flight: u64,
}

#[derive(Default)]
struct State {
    claimed: u64,
    /// Of the claimed ones, those that were sent.
    begun: u64,
    /// Whether the stop kept a claimed request or a later turn from being sent.
    held_back: bool,
    counts: Counts,
    working: usize,
    /// Of the working ones, those that have given up on the server.
    despairing: usize,
    outage_sign: bool,
    timed_out: bool,
    /// When a cut was first noticed.
    cut_us: Option<u64>,
    aborted: Option<(StopReason, String)>,
}

pub(super) struct Stopped {
    pub reason: StopReason,
    /// Absent if every request was sent.
    pub sending_stopped_us: Option<u64>,
    pub begun: u64,
    pub abandoned_requests: bool,
    pub live: LiveStats,
    pub cause: Option<String>,
    pub outage_sign: bool,
}

impl Stopped {
    pub fn before_sending(reason: StopReason, cause: String) -> Self {
        Self {
            reason,
            cause: Some(cause),
            sending_stopped_us: None,
            begun: 0,
            abandoned_requests: false,
            live: LiveStats::default(),
            outage_sign: false,
        }
    }

    pub fn into_point_run(self, started: bool) -> PointRun {
        let Self { reason, cause, abandoned_requests, .. } = self;
        PointRun { started, stop_reason: reason, cause, abandoned_requests }
    }
}

impl Stage {
    pub fn new(
        rule: Rule,
        labels: RequestLabels,
        workers: usize,
        clock: Clock,
        requests: Outlet,
        records: RecordSender,
        interrupt: &Interrupt,
    ) -> Self {
        let state = Mutex::new(State { working: workers, ..State::default() });
        Self {
            rule,
            labels,
            clock,
            requests,
            records,
            cut: interrupt.token(),
            baton: Baton::default(),
            state,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// On the run's clock. A trace may have a request that is due in a thousand years.
    pub fn due_us(&self, after_us: Option<u64>) -> Option<u64> {
        Some(self.rule.origin_us? + after_us?.min(1 << 50))
    }

    pub fn counts(&self) -> Counts {
        self.state().counts
    }

    fn is_stopped(&self) -> bool {
        self.cut.is_cancelled() || self.rule.stop_at_us().is_some_and(|at_us| self.clock.now_us() >= at_us)
    }

    pub fn has_more_to_send(&self) -> bool {
        !self.is_stopped() && self.rule.count.is_none_or(|count| self.state().claimed < count)
    }

    /// Reserves one of the counted requests.
    pub fn claim(&self) -> bool {
        let mut state = self.state();
        let granted = !self.is_stopped() && self.rule.count.is_none_or(|count| state.claimed < count);
        state.claimed += u64::from(granted);
        granted
    }

    /// The last word before a claimed request is sent.
    pub fn may_send(&self, is_first_turn: bool) -> bool {
        let (allowed, mut state) = (!self.is_stopped(), self.state());
        state.counts.in_flight += u64::from(allowed);
        state.begun += u64::from(allowed && is_first_turn);
        state.held_back |= !allowed;
        allowed
    }

    /// Until `done`, or until no more is to be sent.
    pub async fn wait(&self, done: impl Future<Output = ()>) {
        let stop_at_us = self.rule.stop_at_us();
        tokio::select! {
            () = done => {}
            () = self.cut.cancelled() => {}
            () = self.clock.sleep_until(stop_at_us.unwrap_or(0)), if stop_at_us.is_some() => {}
        }
    }

    pub fn ended(&self, ending: &ExchangeOutcome) {
        let mut state = self.state();
        state.counts.in_flight -= 1;
        match ending {
            ExchangeOutcome::Ok => state.counts.ok += 1,
            ExchangeOutcome::CutOff => state.counts.cut_off += 1,
            ExchangeOutcome::Failed(fault) => {
                state.counts.failed += 1;
                state.counts.unreachable += u64::from(fault.kind == FailureKind::Connect);
                state.timed_out |= matches!(fault.kind, FailureKind::Timeout | FailureKind::Stalled);
                state.outage_sign |= fault.kind.suggests_outage();
            }
            ExchangeOutcome::Unsent(why) => {
                drop(state);
                let fix = "Lower --concurrency, or raise `ulimit -n` and net.ipv4.ip_local_port_range";
                self.abort(StopReason::ClientFault, format!("this machine ran out of sockets: {why}. {fix}"));
            }
        }
    }

    /// A worker has given up on the server, or has taken that back.
    pub fn despair(&self, despairs: bool) {
        let mut state = self.state();
        state.despairing = if despairs { state.despairing + 1 } else { state.despairing - 1 };
    }

    pub fn all_despair(&self) -> bool {
        let state = self.state();
        state.working > 0 && state.despairing == state.working
    }

    pub fn leave(&self, despaired: bool) {
        let mut state = self.state();
        state.working -= 1;
        state.despairing -= usize::from(despaired);
        if self.cut.is_cancelled() {
            state.cut_us.get_or_insert(self.clock.now_us());
        }
    }

    pub fn abort(&self, reason: StopReason, cause: String) {
        if !self.cut.is_cancelled() {
            self.state().aborted.get_or_insert((reason, cause));
            self.cut.cancel();
        }
    }

    /// Why the stage ended; `None` if a worker never left it.
    pub fn stopped(&self, live: LiveStats) -> Option<Stopped> {
        let mut state = self.state();
        let Counts { cut_off, .. } = state.counts;
        let all_sent = self.rule.count == Some(state.begun) && !state.held_back;
        let Rule { job_end_us, limits, .. } = self.rule;
        let job_ended_it = (!all_sent && self.rule.stop_at_us() == job_end_us)
            || (cut_off > 0 && limits.cut_at_us == job_end_us);
        let (reason, cause) = match state.aborted.take() {
            Some((reason, cause)) => (reason, Some(cause)),
            None if state.cut_us.is_some() => (StopReason::Signal, None),
            None if job_ended_it && job_end_us.is_some() => (StopReason::TotalSeconds, None),
            None if all_sent => (StopReason::NumPrompts, None),
            None => (StopReason::MaxSeconds, None),
        };
        (state.working == 0).then(|| Stopped {
            reason,
            sending_stopped_us: earliest(self.rule.stop_at_us(), state.cut_us).filter(|_| !all_sent),
            begun: state.begun,
            abandoned_requests: cut_off > 0 || state.timed_out,
            live,
            cause,
            outage_sign: state.outage_sign,
        })
    }
}
