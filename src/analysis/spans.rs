//! The first pass over a point's records: when its rounds and their steady states began and ended.

use std::collections::{BTreeMap, HashMap};

use crate::model::plan::{Load, Plan, Point};
use crate::model::record::{ClientStats, Event, LEAD_IN_ROUND, Outcome, Phase, Record, Sample, StopReason};

/// An interval of the run's clock, both ends included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span {
    pub from_us: u64,
    pub to_us: u64,
}

impl Span {
    /// Zero if it runs backwards, as a damaged file's times may.
    pub fn length_us(self) -> u64 {
        self.to_us.saturating_sub(self.from_us)
    }

    pub fn contains(self, at_us: u64) -> bool {
        (self.from_us..=self.to_us).contains(&at_us)
    }

    /// For output, since what arrives at the very start was produced before it.
    pub fn contains_after_start(self, at_us: u64) -> bool {
        self.from_us < at_us && at_us <= self.to_us
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from_us <= other.to_us && other.from_us <= self.to_us
    }

    pub fn overlap_us(self, other: Self) -> u64 {
        self.to_us.min(other.to_us).saturating_sub(self.from_us.max(other.from_us))
    }

    /// The shortest span that contains both.
    pub fn covering(self, other: Self) -> Self {
        Self { from_us: self.from_us.min(other.from_us), to_us: self.to_us.max(other.to_us) }
    }

    /// The same span on a clock that reads zero at `origin_us`.
    pub fn since(self, origin_us: u64) -> Self {
        Self { from_us: self.from_us.saturating_sub(origin_us), to_us: self.to_us.saturating_sub(origin_us) }
    }

    /// The reverse of [`Self::since`].
    pub fn after(self, origin_us: u64) -> Self {
        Self { from_us: self.from_us.saturating_add(origin_us), to_us: self.to_us.saturating_add(origin_us) }
    }
}

/// What must be known of a point before its records can be tallied.
#[derive(Clone)]
pub(super) struct PointSpans {
    pub point: Point,
    pub stop_reason: StopReason,
    pub rounds: BTreeMap<u32, RoundSpans>,
    pub client_stats: Option<ClientStats>,
    /// The arrivals of an open loop that never got a worker.
    pub unsent: u64,
    /// The sessions that were to start midway, and whose unmeasured step failed.
    pub failed_lead_ins: u64,
    /// When the client itself stood still, in order and without overlaps.
    pub client_pauses: Vec<Span>,
    /// In a point that still runs, every request that was sent before this time has its record.
    pub recorded_until_us: Option<u64>,
    pub sent: u64,
    pub ok: usize,
    pub ok_input_tokens: u64,
    /// See [`Event::EmbeddedAlone`].
    pub probe_similarities: Vec<Option<f64>>,
    attempt: u32,
    has_failures: bool,
    /// Whether the workers begin partway through pauses, which some may not leave before the end.
    begins_in_pauses: bool,
    /// By round.
    sending_stopped_us: HashMap<u32, u64>,
}

#[derive(Clone)]
pub(super) struct RoundSpans {
    pub span: Span,
    last_send_us: u64,
    /// By shard and worker.
    first_finish_us: HashMap<(u32, u32), u64>,
}

impl PointSpans {
    /// The latest attempt of each point that was started, in the plan's order.
    pub fn of_started_points(plan: &Plan, events: &[Event]) -> Vec<Self> {
        let planned: HashMap<&str, &Point> =
            plan.points.iter().map(|point| (point.id.as_str(), point)).collect();
        let mut started: HashMap<&String, Self> = HashMap::new();
        for event in events {
            match event {
                Event::PointStarted { point: id, attempt, .. } => {
                    if let Some(point) = planned.get(id.as_str()) {
                        started.insert(id, Self::new(plan, point, *attempt));
                    }
                }
                Event::SendingStopped { point, round, at_us, .. } => {
                    if let Some(spans) = started.get_mut(point) {
                        spans.sending_stopped_us.insert(*round, *at_us);
                    }
                }
                Event::PointEnded { point, stop_reason, .. } => {
                    if let Some(spans) = started.get_mut(point) {
                        spans.stop_reason = *stop_reason;
                    }
                }
                Event::Backlog { point, unsent, .. } => {
                    if let Some(spans) = started.get_mut(point) {
                        spans.unsent = spans.unsent.saturating_add(*unsent);
                    }
                }
                Event::ClientStats { point, stats: client_stats, .. } => {
                    if let Some(spans) = started.get_mut(point) {
                        spans.client_stats = Some(client_stats.clone());
                    }
                }
                Event::ClientPaused { point, from_us, to_us, .. } => {
                    if let Some(spans) = started.get_mut(point) {
                        spans.client_pauses.push(Span { from_us: *from_us, to_us: *to_us });
                    }
                }
                Event::EmbeddedAlone { point, similarities, .. } => {
                    if let Some(spans) = started.get_mut(point) {
                        spans.probe_similarities.extend(similarities);
                    }
                }
                _ => {}
            }
        }
        let mut all: Vec<Self> = plan.points.iter().filter_map(|point| started.remove(&point.id)).collect();
        for spans in &mut all {
            join_overlapping(&mut spans.client_pauses);
        }
        all
    }

    fn new(plan: &Plan, point: &Point, attempt: u32) -> Self {
        Self {
            point: point.clone(),
            stop_reason: StopReason::Unfinished,
            rounds: BTreeMap::new(),
            client_stats: None,
            unsent: 0,
            failed_lead_ins: 0,
            client_pauses: Vec::new(),
            recorded_until_us: None,
            sent: 0,
            ok: 0,
            ok_input_tokens: 0,
            probe_similarities: Vec::new(),
            attempt,
            has_failures: false,
            begins_in_pauses: plan.starts_midway(point) && plan.has_pauses(),
            sending_stopped_us: HashMap::new(),
        }
    }

    pub fn add(&mut self, record: &Record) {
        let end_us = record.end_us.max(record.sent_us);
        let request = Span { from_us: record.sent_us, to_us: end_us };
        let round = self.rounds.entry(record.round).or_insert_with(|| RoundSpans {
            span: request,
            last_send_us: record.sent_us,
            first_finish_us: HashMap::new(),
        });
        round.span = round.span.covering(request);
        round.last_send_us = round.last_send_us.max(record.sent_us);
        if record.outcome != Outcome::CutOff {
            let first_us = round.first_finish_us.entry((record.shard, record.worker)).or_insert(end_us);
            *first_us = end_us.min(*first_us);
        }
        self.sent += 1;
        self.has_failures |= record.outcome == Outcome::Failed;
        if record.outcome == Outcome::Ok {
            self.ok += 1;
            self.ok_input_tokens = self.ok_input_tokens.saturating_add(record.input_tokens.unwrap_or(0));
        }
    }

    /// Whether its workers may all have been pausing after failures, as for a `Retry-After`, when sending stopped.
    /// The time that it takes to find a server dead is no such pause.
    pub fn may_end_in_backoff(&self) -> bool {
        self.has_failures && self.stop_reason != StopReason::ServerDown
    }

    /// Makes each round last at least until its sending stopped, even if its last request ended sooner.
    pub fn extend_to_end_of_sending(&mut self) {
        for (number, round) in &mut self.rounds {
            if let Some(&stopped_us) = self.sending_stopped_us.get(number) {
                round.span.to_us = round.span.to_us.max(stopped_us);
            }
        }
    }

    /// For a round of a running point, whose records are yet to come.
    pub fn open_round(&mut self, number: u32, span: Span) {
        self.rounds
            .insert(number, RoundSpans { span, last_send_us: span.from_us, first_finish_us: HashMap::new() });
    }

    /// Treats the last round as one that has sent until `at_us`.
    pub fn send_until(&mut self, at_us: u64) {
        if let Some((&number, round)) = self.rounds.iter_mut().next_back() {
            round.span.to_us = round.span.to_us.max(at_us);
            self.sending_stopped_us.insert(number, at_us);
        }
    }

    /// The time whose requests a pause of the client has spoilt. An open loop must also catch up with what was due
    /// in it, which takes `catch_up_factor` times as long.
    pub fn disturbed_by(&self, pause: Span, catch_up_factor: u64) -> Span {
        let catch_up_us =
            if self.point.load.is_open() { pause.length_us().saturating_mul(catch_up_factor) } else { 0 };
        Span { to_us: pause.to_us.saturating_add(catch_up_us), ..pause }
    }

    /// False for a round whose process was killed, or that is still sending.
    pub fn stopped_sending(&self, round: u32) -> bool {
        self.sending_stopped_us.contains_key(&round)
    }

    /// Whether the record's worker had not yet finished a request of the round when it sent this one.
    pub fn is_in_first_wave(&self, record: &Record) -> bool {
        let round = self.rounds.get(&record.round);
        let first_us = round.and_then(|round| round.first_finish_us.get(&(record.shard, record.worker)));
        first_us.is_none_or(|&first_us| record.sent_us < first_us)
    }

    /// From the first send to the last end, with any pauses between rounds.
    pub fn whole_span(&self) -> Option<Span> {
        self.rounds.values().map(|round| round.span).reduce(Span::covering)
    }

    /// From the first send until no more requests were started.
    pub fn sending_span(&self) -> Option<Span> {
        let whole = self.whole_span()?;
        let (&number, last_round) = self.rounds.last_key_value()?;
        let to_us = self.end_of_sending_us(number, last_round).clamp(whole.from_us, whole.to_us);
        Some(Span { to_us, ..whole })
    }

    /// From when every worker has finished one request of the round, or in an open loop or among pausing agents any
    /// has, until the round's sending stops.
    pub fn steady_span(&self, number: u32) -> Option<Span> {
        let round = self.rounds.get(&number)?;
        let first_finishes = round.first_finish_us.values().copied();
        let from_us = match self.point.load {
            Load::Closed(_) if self.begins_in_pauses => first_finishes.min()?,
            Load::Closed(concurrency) if round.first_finish_us.len() < concurrency as usize => return None,
            Load::Closed(_) => first_finishes.max()?,
            Load::Rate(_) | Load::Trace(_) => first_finishes.min()?,
        };
        let to_us = self.end_of_sending_us(number, round).min(round.span.to_us);
        (from_us < to_us).then_some(Span { from_us, to_us })
    }

    fn end_of_sending_us(&self, number: u32, round: &RoundSpans) -> u64 {
        self.sending_stopped_us.get(&number).copied().unwrap_or(round.last_send_us)
    }
}

/// Each of the client's event loops, and each shard, reports a pause for itself.
fn join_overlapping(spans: &mut Vec<Span>) {
    spans.sort_by_key(|span| span.from_us);
    spans.dedup_by(|later, earlier| {
        let overlaps = later.overlaps(*earlier);
        if overlaps {
            *earlier = earlier.covering(*later);
        }
        overlaps
    });
}

/// Finds the point that a record or a sample counts for. Only a point's latest attempt counts.
pub(super) struct PointIndex {
    by_id: HashMap<String, IndexedPoint>,
}

struct IndexedPoint {
    index: usize,
    latest_attempt: u32,
}

impl PointIndex {
    pub fn new(points: &[PointSpans]) -> Self {
        let entry = |(index, spans): (usize, &PointSpans)| {
            (spans.point.id.clone(), IndexedPoint { index, latest_attempt: spans.attempt })
        };
        Self { by_id: points.iter().enumerate().map(entry).collect() }
    }

    /// `None` for a request that was not measured, such as a warm-up.
    pub fn of_record(&self, record: &Record) -> Option<usize> {
        if record.phase != Phase::Measured {
            return None;
        }
        self.find(&record.point, record.attempt)
    }

    pub fn of_lead_in(&self, record: &Record) -> Option<usize> {
        if record.phase != Phase::Warmup || record.round != LEAD_IN_ROUND {
            return None;
        }
        self.find(&record.point, record.attempt)
    }

    pub fn of_sample(&self, sample: &Sample) -> Option<usize> {
        self.find(&sample.point, sample.attempt)
    }

    fn find(&self, id: &str, attempt: u32) -> Option<usize> {
        let point = self.by_id.get(id)?;
        (point.latest_attempt == attempt).then_some(point.index)
    }
}
