//! The driver's workers on the virtual clock: one point's records and events.
//!
//! It leaves out warm-ups, rounds, traces, the idle timeout and the backoff after a failure.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::lengths::{Lengths, Tokens};
use super::server::{Job, RunningServer};
use crate::base::clock::{earliest, micros};
use crate::model::plan::{Conversations, Load, Plan, Point};
use crate::model::record::{CountSource, Event, Failure, Outcome, Record, StopReason};
use crate::workload::schedule;

/// From a reply's last token until its worker can send again.
const TURNAROUND_US: u64 = 200;
/// As in the driver: before the first arrival, and before an unsent arrival counts as a backlog.
const SCHEDULE_LEAD_US: u64 = 50_000;

pub(super) struct Measured {
    /// In the order of their ending.
    pub records: Vec<Record>,
    pub events: Vec<Event>,
    pub end_us: u64,
}

/// A request that a worker has taken.
#[derive(Clone, Copy)]
struct Request {
    worker: u32,
    arrival: u64,
    turn: u32,
    tokens: Tokens,
    /// The prompt of the turn before, which the server has cached.
    cached_tokens: u32,
    input_tokens: u32,
    scheduled_us: u64,
    sent_us: u64,
}

pub(super) struct Client<'a> {
    plan: &'a Plan,
    point: &'a Point,
    lengths: Lengths,
    server: &'a mut RunningServer,
    conversations: Conversations,
    started_us: u64,
    now_us: u64,
    stop_sending_us: Option<u64>,
    /// When the arrivals that are not yet sent are due. Empty in a closed loop.
    schedule: Box<dyn Iterator<Item = u64>>,
    next_due_us: Option<u64>,
    /// As in the driver, the lowest takes the next arrival.
    idle_workers: BTreeSet<u32>,
    /// By when and by which worker they are to be sent. A worker without a request becomes idle then.
    waiting: BTreeMap<(u64, u32), Option<Request>>,
    /// By id, which is the order of sending.
    in_flight: BTreeMap<u64, Request>,
    next_id: u64,
    sent_arrivals: u64,
    /// Whether the time cap kept a later turn from being sent.
    held_back: bool,
    records: Vec<Record>,
}

impl<'a> Client<'a> {
    pub fn new(
        plan: &'a Plan,
        point: &'a Point,
        lengths: Lengths,
        server: &'a mut RunningServer,
        started_us: u64,
    ) -> Self {
        assert!(plan.rounds.is_none(), "the model has no rounds");
        let origin_us = if point.load.is_open() { started_us + SCHEDULE_LEAD_US } else { started_us };
        let mut schedule: Box<dyn Iterator<Item = u64>> = match point.load {
            Load::Closed(_) => Box::new(std::iter::empty()),
            Load::Rate(rate) => Box::new(schedule::of_point(plan, point, rate).map(move |at| origin_us + at)),
            Load::Trace(_) => panic!("the model has no traces"),
        };
        Self {
            plan,
            point,
            lengths,
            server,
            conversations: plan.workload_options.conversations.unwrap_or(Conversations::SINGLE_TURNS),
            started_us,
            now_us: started_us,
            stop_sending_us: plan.max_seconds.map(|cap| origin_us + micros(cap)),
            next_due_us: schedule.next(),
            schedule,
            idle_workers: (0..point.workers()).collect(),
            waiting: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            next_id: 0,
            sent_arrivals: 0,
            held_back: false,
            records: Vec::new(),
        }
    }

    pub fn measure(mut self) -> Measured {
        loop {
            let step_end_us = self.server.step_end_us;
            let wake_us = self.waiting.first_key_value().map(|(&(at_us, _), _)| at_us);
            let arrival_us = self.next_arrival_us();
            let deadline_us = self.next_deadline_us();
            let next_us = earliest(earliest(step_end_us, wake_us), earliest(arrival_us, deadline_us));
            let Some(now_us) = next_us else { break };
            self.now_us = now_us;
            if next_us == step_end_us {
                self.end_step();
            } else if next_us == wake_us {
                self.wake_worker();
            } else if next_us == arrival_us {
                self.send_arrival();
            } else {
                self.drop_oldest();
            }
        }
        self.finish()
    }

    fn may_send_at(&self, at_us: u64) -> bool {
        self.stop_sending_us.is_none_or(|stop_us| at_us < stop_us)
    }

    /// When the next request, or the next conversation, will start if no other worker becomes idle.
    fn next_arrival_us(&self) -> Option<u64> {
        if self.idle_workers.is_empty() || self.point.num_prompts == Some(self.sent_arrivals) {
            return None;
        }
        let at_us = self.next_due_us.unwrap_or(0).max(self.now_us);
        self.may_send_at(at_us).then_some(at_us)
    }

    fn drain_end_us(&self) -> Option<u64> {
        Some(self.stop_sending_us? + micros(self.plan.drain_seconds))
    }

    fn next_deadline_us(&self) -> Option<u64> {
        let (_, oldest) = self.in_flight.first_key_value()?;
        earliest(Some(oldest.sent_us + micros(self.plan.request_timeout)), self.drain_end_us())
    }

    fn send_arrival(&mut self) {
        let arrival = self.sent_arrivals;
        let tokens = self.lengths.of_request(self.point.workload, self.plan.seed, arrival, 1);
        let request = Request {
            worker: self.idle_workers.pop_first().unwrap(),
            arrival,
            turn: 1,
            tokens,
            cached_tokens: 0,
            input_tokens: tokens.prompt,
            scheduled_us: self.next_due_us.unwrap_or(self.now_us),
            sent_us: self.now_us,
        };
        self.sent_arrivals += 1;
        self.next_due_us = self.schedule.next();
        self.send(request);
    }

    fn wake_worker(&mut self) {
        let ((_, worker), later_turn) = self.waiting.pop_first().unwrap();
        match later_turn {
            Some(request) => self.send(request),
            None => _ = self.idle_workers.insert(worker),
        }
    }

    fn send(&mut self, request: Request) {
        let job = Job {
            id: self.next_id,
            prefill_tokens: request.input_tokens - request.cached_tokens,
            output_tokens: request.tokens.reply,
            token_times_us: Vec::with_capacity(request.tokens.reply as usize),
        };
        self.in_flight.insert(job.id, request);
        self.next_id += 1;
        self.server.submit(job, self.now_us);
    }

    fn end_step(&mut self) {
        for job in self.server.end_step() {
            let request = self.in_flight.remove(&job.id).unwrap();
            self.records.push(self.completed(request, job));
            if request.turn == self.conversations.turns {
                self.release(request.worker);
                continue;
            }
            let later_turn = self.turn_after(request);
            if self.may_send_at(later_turn.sent_us) {
                self.waiting.insert((later_turn.sent_us, request.worker), Some(later_turn));
            } else {
                self.held_back = true;
            }
        }
    }

    fn release(&mut self, worker: u32) {
        self.waiting.insert((self.now_us + TURNAROUND_US, worker), None);
    }

    fn turn_after(&self, last: Request) -> Request {
        let turn = last.turn + 1;
        let tokens = self.lengths.of_request(self.point.workload, self.plan.seed, last.arrival, turn);
        let due_us = self.now_us + TURNAROUND_US + micros(self.conversations.think_s);
        Request {
            turn,
            tokens,
            cached_tokens: last.input_tokens,
            input_tokens: last.input_tokens + last.tokens.reply + tokens.prompt,
            scheduled_us: due_us,
            sent_us: due_us,
            ..last
        }
    }

    /// At the request timeout, or at the end of the drain.
    fn drop_oldest(&mut self) {
        let (id, request) = self.in_flight.pop_first().unwrap();
        let job = self.server.abort(id);
        let mut record = self.record(request, job);
        let was_silent = record.chunk_after_us.is_empty();
        let silence_fails = self.plan.drain_seconds >= self.plan.idle_timeout;
        if Some(self.now_us) != self.drain_end_us() || (was_silent && silence_fails) {
            record.outcome = Outcome::Failed;
            record.failure = Some(Failure { kind: "timeout".into(), harmony: None, message: "late".into() });
        } else {
            record.outcome = Outcome::CutOff;
        }
        if !was_silent {
            record.counts_from = Some(CountSource::Chunks);
            record.input_tokens = Some(request.input_tokens.into());
            record.output_tokens = Some(record.chunk_after_us.len() as u64);
        }
        self.records.push(record);
        self.release(request.worker);
    }

    fn completed(&self, request: Request, job: Job) -> Record {
        let mut usage =
            json!({"prompt_tokens": request.input_tokens, "completion_tokens": job.output_tokens});
        if request.turn > 1 {
            usage["prompt_tokens_details"] = json!({"cached_tokens": request.cached_tokens});
        }
        Record {
            input_tokens: Some(request.input_tokens.into()),
            output_tokens: Some(job.output_tokens.into()),
            counts_from: Some(CountSource::Usage),
            usage: Some(usage),
            finish_reason: Some("length".into()),
            ..self.record(request, job)
        }
    }

    /// What is known of a request however it ended.
    fn record(&self, request: Request, job: Job) -> Record {
        let Request { worker, arrival, turn, scheduled_us, sent_us, .. } = request;
        let is_conversation = self.plan.workload_options.conversations.is_some();
        let chunks = job.token_times_us.len();
        let prompt_id = if turn == 1 { arrival.to_string() } else { format!("{arrival}#{turn}") };
        Record {
            point: self.point.id.clone(),
            attempt: 1,
            round: 1,
            worker,
            prompt_hash: prompt_id.clone(),
            prompt_id,
            conversation: is_conversation.then(|| arrival.to_string()),
            turn: is_conversation.then_some(turn),
            asked_input_tokens: self.point.workload.input_tokens.and(Some(request.input_tokens)),
            reusable_tokens: (turn > 1).then_some(request.cached_tokens.into()),
            max_tokens: request.tokens.reply,
            scheduled_us,
            sent_us,
            end_us: self.now_us,
            chunk_after_us: job.token_times_us.into_iter().map(|at_us| at_us - sent_us).collect(),
            chunk_bytes: vec![5; chunks],
            chunk_kinds: "c".repeat(chunks),
            status: Some(200),
            ..Record::default()
        }
    }

    fn finish(mut self) -> Measured {
        let point = self.point.id.clone();
        let attempt = 1;
        let mut events = vec![Event::PointStarted { point: point.clone(), attempt, at_us: self.started_us }];
        let mut end_us = self.now_us;
        let mut stop_reason = StopReason::NumPrompts;
        if self.point.num_prompts != Some(self.sent_arrivals) || self.held_back {
            let at_us = self.stop_sending_us.unwrap();
            end_us = end_us.max(at_us);
            stop_reason = StopReason::MaxSeconds;
            events.push(Event::SendingStopped { point: point.clone(), attempt, round: 1, at_us });
            let unsent = self.unsent(at_us - SCHEDULE_LEAD_US);
            if unsent > 0 {
                events.push(Event::Backlog { point: point.clone(), attempt, unsent });
            }
        }
        let records = Some(self.records.len() as u64);
        events.push(Event::PointEnded { point, attempt, at_us: end_us, stop_reason, records });
        Measured { records: self.records, events, end_us }
    }

    /// The arrivals that were due by then, and were never sent.
    fn unsent(&mut self, by_us: u64) -> u64 {
        let not_sent = self.next_due_us.into_iter().chain(&mut self.schedule);
        let due = not_sent.take_while(|&due_us| due_us <= by_us).count() as u64;
        due.min(self.point.num_prompts.unwrap_or(u64::MAX) - self.sent_arrivals)
    }
}
