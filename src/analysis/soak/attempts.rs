//! Joins the attempts of a resumed soak end to end, as the rounds of one attempt on one clock.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Gap;
use crate::analysis::Journals;
use crate::analysis::spans::Span;
use crate::base::clock::seconds;
use crate::base::error::Result;
use crate::model::record::{Event, Phase, Record, Sample};

/// The attempt that all the joined ones appear as.
const JOINED_ATTEMPT: u32 = 1;

/// A run's events and journals, read as if it had never been stopped.
pub(in crate::analysis) struct JoinedAttempts<'a> {
    pub events: Vec<Event>,
    pub clock: JoinedClock,
    journals: &'a dyn Journals,
}

/// It reads zero at the first send, and stands still between attempts.
#[derive(Clone, Default)]
pub(in crate::analysis) struct JoinedClock {
    pub gaps: Vec<Gap>,
    /// By attempt.
    pub spans: BTreeMap<u32, Span>,
    /// By attempt: what to add to its times.
    shifts_us: BTreeMap<u32, i128>,
}

impl<'a> JoinedAttempts<'a> {
    /// `None` unless the point was started more than once.
    pub fn new(events: &[Event], journals: &'a dyn Journals) -> Result<Option<Self>> {
        if anchors(events).len() < 2 {
            return Ok(None);
        }
        let clock = JoinedClock::new(events, attempt_spans(events, journals)?);
        Ok(Some(clock.join(events, journals)))
    }
}

impl JoinedClock {
    /// For a soak whose latest attempt still runs, and may have no record yet.
    pub fn of_running(events: &[Event], journals: &dyn Journals, first_send_us: u64) -> Result<Self> {
        let mut spans = attempt_spans(events, journals)?;
        if let Some(&attempt) = anchors(events).keys().last() {
            spans.insert(attempt, Span { from_us: first_send_us, to_us: first_send_us });
        }
        Ok(Self::new(events, spans))
    }

    /// `spans` are by attempt, each on its own clock.
    fn new(events: &[Event], spans: BTreeMap<u32, Span>) -> Self {
        let anchors = anchors(events);
        let mut clock = Self::default();
        let mut elapsed_us = 0;
        let mut previous_end_s = None;
        for (attempt, span) in spans {
            let Some(&anchor) = anchors.get(&attempt) else { continue };
            let is_resumed = !clock.shifts_us.is_empty();
            if is_resumed {
                let start_s = wall_time_s(anchor, span.from_us);
                let length_s = start_s.zip(previous_end_s).map(|(start_s, end_s)| start_s - end_s);
                clock.gaps.push(Gap { at_s: seconds(elapsed_us), length_s });
            }
            clock.shifts_us.insert(attempt, i128::from(elapsed_us) - i128::from(span.from_us));
            clock.spans.insert(attempt, span.since(span.from_us).after(elapsed_us));
            elapsed_us = elapsed_us.saturating_add(span.length_us());
            previous_end_s = wall_time_s(anchor, span.to_us);
        }
        clock
    }

    pub fn join<'a>(&self, events: &[Event], journals: &'a dyn Journals) -> JoinedAttempts<'a> {
        let last_attempt = anchors(events).keys().last().copied();
        JoinedAttempts { events: self.joined_events(events, last_attempt), clock: self.clone(), journals }
    }

    /// `None` for an attempt that measured nothing.
    pub fn shifted(&self, attempt: u32, at_us: u64) -> Option<u64> {
        let shifted_us = i128::from(at_us) + self.shifts_us.get(&attempt)?;
        Some(shifted_us.clamp(0, u64::MAX.into()) as u64)
    }

    fn joined_events(&self, events: &[Event], last_attempt: Option<u32>) -> Vec<Event> {
        // The point starts once, before all else: a second start would discard the first attempt.
        let start = events.iter().find_map(|event| match event {
            Event::PointStarted { point, .. } => {
                Some(Event::PointStarted { point: point.clone(), attempt: JOINED_ATTEMPT, at_us: 0 })
            }
            _ => None,
        });
        let others = events.iter().filter_map(|event| match event.clone() {
            Event::PointStarted { .. } => None,
            Event::SendingStopped { point, attempt, at_us, .. } => Some(Event::SendingStopped {
                point,
                attempt: JOINED_ATTEMPT,
                round: attempt,
                at_us: self.shifted(attempt, at_us)?,
            }),
            Event::ClientPaused { point, attempt, from_us, to_us } => Some(Event::ClientPaused {
                point,
                attempt: JOINED_ATTEMPT,
                from_us: self.shifted(attempt, from_us)?,
                to_us: self.shifted(attempt, to_us)?,
            }),
            Event::PointEnded { attempt, .. } if Some(attempt) != last_attempt => None,
            other => Some(other),
        });
        start.into_iter().chain(others).collect()
    }
}

impl Journals for JoinedAttempts<'_> {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()> {
        self.journals.each_record(&mut |record| {
            let round = record.attempt;
            if let Some(scheduled_us) = self.clock.shifted(record.attempt, record.scheduled_us)
                && let Some(sent_us) = self.clock.shifted(record.attempt, record.sent_us)
                && let Some(end_us) = self.clock.shifted(record.attempt, record.end_us)
            {
                let written_us =
                    record.written_us.and_then(|at_us| self.clock.shifted(record.attempt, at_us));
                visit(Record {
                    attempt: JOINED_ATTEMPT,
                    round,
                    scheduled_us,
                    sent_us,
                    written_us,
                    end_us,
                    ..record
                });
            }
        })
    }

    fn each_sample(&self, visit: &mut dyn FnMut(Sample)) -> Result<()> {
        self.journals.each_sample(&mut |sample| {
            if let Some(at_us) = self.clock.shifted(sample.attempt, sample.at_us) {
                visit(Sample { attempt: JOINED_ATTEMPT, at_us, ..sample });
            }
        })
    }
}

/// For each attempt that was started, the wall time at which its clock read zero, if that is known.
fn anchors(events: &[Event]) -> BTreeMap<u32, Option<Timestamp>> {
    let mut anchors = BTreeMap::new();
    let mut latest = None;
    for event in events {
        match event {
            Event::Anchor { utc } => latest = utc.parse().ok(),
            Event::PointStarted { attempt, .. } => {
                anchors.insert(*attempt, latest);
            }
            _ => {}
        }
    }
    anchors
}

fn wall_time_s(anchor: Option<Timestamp>, at_us: u64) -> Option<f64> {
    Some(anchor?.as_microsecond() as f64 / 1e6 + seconds(at_us))
}

/// From each attempt's first send to its last end, or to when it stopped sending to a server that was gone.
fn attempt_spans(events: &[Event], journals: &dyn Journals) -> Result<BTreeMap<u32, Span>> {
    let mut spans = BTreeMap::new();
    journals.each_record(&mut |record| {
        if record.phase == Phase::Measured {
            let request = Span { from_us: record.sent_us, to_us: record.end_us };
            let span = spans.entry(record.attempt).or_insert(request);
            *span = span.covering(request);
        }
    })?;
    for event in events {
        if let Event::SendingStopped { attempt, at_us, .. } = event
            && let Some(span) = spans.get_mut(attempt)
        {
            span.to_us = span.to_us.max(*at_us);
        }
    }
    Ok(spans)
}
