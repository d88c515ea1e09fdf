//! Lays the attempts of a resumed soak end to end, as the rounds of one point on one clock.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Gap;
use crate::analysis::Journals;
use crate::analysis::outline::Span;
use crate::base::clock::seconds;
use crate::base::error::Result;
use crate::model::record::{Event, Phase, Record, Sample};

pub(crate) struct Spliced<'a> {
    pub events: Vec<Event>,
    pub gaps: Vec<Gap>,
    journals: &'a dyn Journals,
    /// By attempt: what to add to its times.
    shifts: BTreeMap<u32, i128>,
}

impl<'a> Spliced<'a> {
    /// `None` unless the point was started more than once.
    pub fn of(events: &[Event], journals: &'a dyn Journals) -> Result<Option<Self>> {
        let (mut anchor, mut anchors) = (None, BTreeMap::new());
        for event in events {
            match event {
                Event::Anchor { utc } => anchor = utc.parse::<Timestamp>().ok(),
                Event::PointStarted { attempt, .. } => drop(anchors.insert(*attempt, anchor)),
                _ => {}
            }
        }
        if anchors.len() < 2 {
            return Ok(None);
        }
        let mut spliced = Self { events: Vec::new(), gaps: Vec::new(), journals, shifts: BTreeMap::new() };
        let (mut elapsed_us, mut last_end_s) = (0_u64, None);
        for (attempt, span) in
            spans(events, journals)?.into_iter().filter(|(attempt, _)| anchors.contains_key(attempt))
        {
            let wall_s = |at_us: u64| Some(anchors[&attempt]?.as_microsecond() as f64 / 1e6 + seconds(at_us));
            if let Some(ended_s) = last_end_s.replace(wall_s(span.to_us)) {
                let length_s = wall_s(span.from_us).zip(ended_s).map(|(began_s, ended_s)| began_s - ended_s);
                spliced.gaps.push(Gap { at_s: seconds(elapsed_us), length_s });
            }
            spliced.shifts.insert(attempt, i128::from(elapsed_us) - i128::from(span.from_us));
            elapsed_us = elapsed_us.saturating_add(span.length_us());
        }
        let last = anchors.keys().last().copied();
        spliced.events = events.iter().filter_map(|event| spliced.event(event.clone(), last)).collect();
        // One start, before all else: a second would set the first attempt aside.
        let start = events.iter().find_map(|event| match event {
            Event::PointStarted { point, .. } => {
                Some(Event::PointStarted { point: point.clone(), attempt: 1, at_us: 0 })
            }
            _ => None,
        });
        spliced.events.splice(0..0, start);
        Ok(Some(spliced))
    }

    fn shifted(&self, attempt: u32, at_us: u64) -> Option<u64> {
        Some((i128::from(at_us) + self.shifts.get(&attempt)?).clamp(0, u64::MAX.into()) as u64)
    }

    fn event(&self, event: Event, last_attempt: Option<u32>) -> Option<Event> {
        match event {
            Event::PointStarted { .. } => None,
            Event::SendingStopped { point, attempt, at_us, .. } => Some(Event::SendingStopped {
                point,
                attempt: 1,
                round: attempt,
                at_us: self.shifted(attempt, at_us)?,
            }),
            Event::PointEnded { attempt, .. } if Some(attempt) != last_attempt => None,
            other => Some(other),
        }
    }
}

/// From each attempt's first send to its last end, or to when it stopped sending to a server that was gone.
fn spans(events: &[Event], journals: &dyn Journals) -> Result<BTreeMap<u32, Span>> {
    let mut spans = BTreeMap::new();
    journals.each_record(&mut |record| {
        if record.phase == Phase::Measured {
            let span =
                spans.entry(record.attempt).or_insert(Span { from_us: record.sent_us, to_us: record.end_us });
            *span = Span { from_us: span.from_us.min(record.sent_us), to_us: span.to_us.max(record.end_us) };
        }
    })?;
    for event in events {
        if let Event::SendingStopped { attempt, at_us, .. } = event {
            spans.entry(*attempt).and_modify(|span| span.to_us = span.to_us.max(*at_us));
        }
    }
    Ok(spans)
}

impl Journals for Spliced<'_> {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()> {
        self.journals.each_record(&mut |record| {
            let times = [record.scheduled_us, record.sent_us, record.end_us]
                .map(|at_us| self.shifted(record.attempt, at_us));
            if let [Some(scheduled_us), Some(sent_us), Some(end_us)] = times {
                visit(Record { attempt: 1, round: record.attempt, scheduled_us, sent_us, end_us, ..record });
            }
        })
    }

    fn each_sample(&self, visit: &mut dyn FnMut(Sample)) -> Result<()> {
        self.journals.each_sample(&mut |sample| {
            if let Some(at_us) = self.shifted(sample.attempt, sample.at_us) {
                visit(Sample { attempt: 1, at_us, ..sample });
            }
        })
    }
}
