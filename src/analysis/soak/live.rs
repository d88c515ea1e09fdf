//! A soak that still runs, judged by the same code as one that has ended. Each record is read only once.

use super::attempts::JoinedClock;
use super::incidents::{Evidence, Stage};
use crate::analysis::spans::{PointIndex, PointSpans, Span};
use crate::analysis::tally::Tally;
use crate::analysis::timeline::Timeline;
use crate::analysis::{ANALYSIS_VERSION, Incident, Journals, PointSummary, StallThreshold, point};
use crate::base::clock::{micros, seconds};
use crate::base::error::{Error, Result};
use crate::model::record::{Event, Outcome, RunInfo};

/// Its methods take times of the running attempt's clock.
pub(crate) struct LiveSoak {
    run: RunInfo,
    clock: JoinedClock,
    attempt: u32,
    /// With all the planned windows.
    tally: Tally,
    planned_windows: usize,
    /// The running attempt's `ok` and failed requests that have been added.
    pub ended_requests: u64,
}

pub(crate) struct SoakSoFar {
    /// With the windows that have ended.
    pub point: PointSummary,
    /// The incidents that fail the soak, whatever the rest of it brings.
    pub alerts: Vec<Incident>,
    /// For a silence that lasts until now.
    pub stall_threshold: Option<StallThreshold>,
}

impl LiveSoak {
    /// `journals` are the whole ones, with any earlier attempts.
    pub fn start(
        run: &RunInfo,
        events: &[Event],
        journals: &dyn Journals,
        first_send_us: u64,
    ) -> Result<Self> {
        let not_started = || Error::System("the soak's start is not on record".to_owned());
        let clock = JoinedClock::of_running(events, journals, first_send_us)?;
        let attempt = *clock.spans.keys().last().ok_or_else(not_started)?;
        let joined = clock.join(events, journals);
        let mut spans =
            PointSpans::of_started_points(&run.plan, &joined.events).pop().ok_or_else(not_started)?;
        for (&round, &span) in &clock.spans {
            spans.open_round(round, span);
        }
        let mut planned = spans.clone();
        planned.send_until(micros(run.plan.max_seconds.unwrap_or_default()));
        let timeline = Timeline::new(&planned, &run.plan.goal, ANALYSIS_VERSION);
        let mut tally = Tally::new(planned, timeline, run, ANALYSIS_VERSION);
        tally.spans = spans;
        let planned_windows = tally.reported_windows;
        let mut soak = Self { run: run.clone(), clock, attempt, tally, planned_windows, ended_requests: 0 };
        soak.add(events, journals)?;
        Ok(soak)
    }

    /// `events` are all so far, and `journals` have only what is new.
    pub fn add(&mut self, events: &[Event], journals: &dyn Journals) -> Result<()> {
        let joined = self.clock.join(events, journals);
        let started = PointSpans::of_started_points(&self.run.plan, &joined.events);
        let point_index = PointIndex::new(&started);
        self.tally.spans.client_pauses = started.into_iter().flat_map(|spans| spans.client_pauses).collect();
        self.tally.slos.read_client_pauses(&self.tally.spans);
        joined.each_record(&mut |record| {
            if point_index.of_record(&record).is_some() {
                self.tally.add_new(&record);
                self.ended_requests +=
                    u64::from(record.round == self.attempt && record.outcome != Outcome::CutOff);
            }
        })?;
        joined.each_sample(&mut |sample| {
            if point_index.of_sample(&sample).is_some() {
                self.tally.timeline.add(&sample);
            }
        })
    }

    /// How far into the soak that time is.
    pub fn elapsed_s(&self, at_us: u64) -> f64 {
        seconds(self.elapsed_us(at_us))
    }

    fn elapsed_us(&self, at_us: u64) -> u64 {
        self.clock.shifted(self.attempt, at_us).unwrap_or(0)
    }

    pub fn windows_ended_by(&self, at_us: u64) -> usize {
        self.tally.window_at(self.elapsed_us(at_us)).min(self.planned_windows)
    }

    /// Every request that was sent before `recorded_until_us` must have been added.
    pub fn judge(&mut self, now_us: u64, recorded_until_us: u64) -> SoakSoFar {
        let elapsed_us = self.elapsed_us(now_us).min(micros(self.run.plan.max_seconds.unwrap_or_default()));
        self.tally.reported_windows = self.windows_ended_by(now_us);
        self.tally.spans.recorded_until_us = Some(self.elapsed_us(recorded_until_us).min(elapsed_us));
        self.tally.spans.send_until(elapsed_us);
        for (number, round) in &mut self.tally.rounds {
            round.span = self.tally.spans.rounds[number].span;
            round.steady = None;
        }
        let (point, over_time) = point::summarise(&mut self.tally, &self.run);
        let evidence =
            Evidence { plan: &self.run.plan, point: &point, tally: &self.tally, over_time: &over_time };
        let now = Span { from_us: elapsed_us, to_us: elapsed_us };
        SoakSoFar {
            alerts: evidence.incidents(Stage::Running),
            stall_threshold: StallThreshold::for_silence(&point, &self.tally, now),
            point,
        }
    }
}
