//! The first reading of a point's records: when its rounds and its steady state began and ended.

use std::collections::{BTreeMap, HashMap};

use crate::model::plan::{Load, Plan, Point};
use crate::model::record::{ClientStats, Event, Outcome, Phase, Record, StopReason};

/// A stretch of the run's clock, both ends included. It never runs backwards, even if a damaged file's times do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span {
    pub from_us: u64,
    pub to_us: u64,
}

impl Span {
    pub fn length_us(self) -> u64 {
        self.to_us.saturating_sub(self.from_us)
    }

    /// What arrives at the very start is the work of an earlier time.
    pub fn receives(self, at_us: u64) -> bool {
        self.from_us < at_us && at_us <= self.to_us
    }

    pub fn holds(self, at_us: u64) -> bool {
        (self.from_us..=self.to_us).contains(&at_us)
    }
}

pub(super) struct Outline {
    pub point: Point,
    pub attempt: u32,
    pub stop_reason: StopReason,
    pub rounds: BTreeMap<u32, RoundOutline>,
    pub vitals: Option<ClientStats>,
    pub unsent: u64,
    pub sent: u64,
    pub ok: usize,
    pub ok_input_tokens: u64,
    sending_stopped_us: HashMap<u32, u64>,
}

/// Tells the records that count: the measured ones of each point's latest attempt.
pub(super) struct Counted(HashMap<String, (usize, u32)>);

impl Counted {
    pub fn of(outlines: &[Outline]) -> Self {
        Self(
            outlines
                .iter()
                .enumerate()
                .map(|(index, one)| (one.point.id.clone(), (index, one.attempt)))
                .collect(),
        )
    }

    pub fn place_of(&self, record: &Record) -> Option<usize> {
        self.place(&record.point, record.attempt).filter(|_| record.phase == Phase::Measured)
    }

    pub fn place(&self, point: &str, attempt: u32) -> Option<usize> {
        self.0.get(point).filter(|(_, latest)| *latest == attempt).map(|&(index, _)| index)
    }
}

pub(super) struct RoundOutline {
    pub span: Span,
    last_send_us: u64,
    /// By shard and worker.
    first_finish_us: HashMap<(u32, u32), u64>,
}

impl Outline {
    /// The latest attempt of each point that was started, in the plan's order.
    pub fn of_started_points(plan: &Plan, events: &[Event]) -> Vec<Self> {
        let planned: HashMap<&str, &Point> =
            plan.points.iter().map(|point| (point.id.as_str(), point)).collect();
        let mut started: HashMap<&str, Self> = HashMap::new();
        for event in events {
            match event {
                Event::PointStarted { point, attempt, .. } => {
                    started.extend(
                        planned.get(point.as_str()).map(|plan| (point.as_str(), Self::new(plan, *attempt))),
                    );
                }
                Event::SendingStopped { point, round, at_us, .. } => {
                    if let Some(outline) = started.get_mut(point.as_str()) {
                        outline.sending_stopped_us.insert(*round, *at_us);
                    }
                }
                Event::PointEnded { point, stop_reason, .. } => {
                    started.entry(point).and_modify(|outline| outline.stop_reason = *stop_reason);
                }
                Event::Backlog { point, unsent, .. } => {
                    started
                        .entry(point)
                        .and_modify(|outline| outline.unsent = outline.unsent.saturating_add(*unsent));
                }
                Event::ClientStats { point, vitals, .. } => {
                    started.entry(point).and_modify(|outline| outline.vitals = Some(vitals.clone()));
                }
                _ => {}
            }
        }
        plan.points.iter().filter_map(|point| started.remove(point.id.as_str())).collect()
    }

    fn new(point: &Point, attempt: u32) -> Self {
        Self {
            point: point.clone(),
            attempt,
            stop_reason: StopReason::Unfinished,
            rounds: BTreeMap::new(),
            vitals: None,
            unsent: 0,
            sent: 0,
            ok: 0,
            ok_input_tokens: 0,
            sending_stopped_us: HashMap::new(),
        }
    }

    pub fn add(&mut self, record: &Record) {
        let end_us = record.end_us.max(record.sent_us);
        let round = self.rounds.entry(record.round).or_insert_with(|| RoundOutline {
            span: Span { from_us: record.sent_us, to_us: end_us },
            last_send_us: record.sent_us,
            first_finish_us: HashMap::new(),
        });
        round.span.from_us = round.span.from_us.min(record.sent_us);
        round.span.to_us = round.span.to_us.max(end_us);
        round.last_send_us = round.last_send_us.max(record.sent_us);
        if record.outcome != Outcome::CutOff {
            let first = round.first_finish_us.entry((record.shard, record.worker)).or_insert(end_us);
            *first = end_us.min(*first);
        }
        self.sent += 1;
        if record.outcome == Outcome::Ok {
            self.ok += 1;
            self.ok_input_tokens = self.ok_input_tokens.saturating_add(record.input_tokens.unwrap_or(0));
        }
    }

    /// Nothing is sent to a server that is gone, or between arrivals, and that time must not drop out of a rate.
    pub fn last_until_sending_stopped(&mut self) {
        for (number, round) in &mut self.rounds {
            round.span.to_us =
                round.span.to_us.max(self.sending_stopped_us.get(number).copied().unwrap_or(0));
        }
    }

    pub fn stopped_sending(&self, round: u32) -> bool {
        self.sending_stopped_us.contains_key(&round)
    }

    /// Whether the record's worker had finished an earlier request of the round.
    pub fn follows_another(&self, record: &Record) -> bool {
        let round = self.rounds.get(&record.round);
        let first_us = round.and_then(|round| round.first_finish_us.get(&(record.shard, record.worker)));
        first_us.is_some_and(|&first_us| first_us <= record.sent_us)
    }

    /// From the first send to the last end, with any pauses between rounds.
    pub fn whole_span(&self) -> Option<Span> {
        let spans = || self.rounds.values().map(|round| round.span);
        Some(Span {
            from_us: spans().map(|span| span.from_us).min()?,
            to_us: spans().map(|span| span.to_us).max()?,
        })
    }

    /// From the first send until no more were started.
    pub fn sending_span(&self) -> Option<Span> {
        let (whole, (number, last)) = (self.whole_span()?, self.rounds.last_key_value()?);
        let stopped_us = self.sending_stopped_us.get(number).copied().unwrap_or(last.last_send_us);
        Some(Span { to_us: stopped_us.clamp(whole.from_us, whole.to_us), ..whole })
    }

    /// From when every worker has finished one request of the round, or in an open loop any has, until its sending stops.
    pub fn steady_span(&self, number: u32) -> Option<Span> {
        let round = self.rounds.get(&number)?;
        let finishes = round.first_finish_us.values().copied();
        let from_us = match self.point.load {
            Load::Closed(users) => {
                finishes.max().filter(|_| round.first_finish_us.len() >= users as usize)?
            }
            _ => finishes.min()?,
        };
        let stopped_us = self.sending_stopped_us.get(&number).copied().unwrap_or(round.last_send_us);
        Some(Span { from_us, to_us: stopped_us.min(round.span.to_us) }).filter(|span| span.length_us() > 0)
    }
}
