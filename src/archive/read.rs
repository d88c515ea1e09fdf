//! A stored run: a sealed archive, or an unfinished folder.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::manifest::read_versioned;
use super::{Container, Contents, EVENTS, Form, JOURNALS, PLAN, Position, REQUESTS, TELEMETRY, journal};
use crate::analysis::{self, ANALYSIS_VERSION, Analysis, ArchiveId, Journals, Summary};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::model::record::{Event, Record, RunInfo, Sample};

pub(crate) struct StoredRun {
    pub run: RunInfo,
    pub events: Vec<Event>,
    pub container: Container,
    part: Range<Position>,
}

impl StoredRun {
    /// Refuses an archive whose plan or records are not those that were sealed.
    pub fn open(path: &Path) -> Result<Self> {
        let container = Container::open(path)?;
        if container.form != Form::Unfinished {
            let is_source = |name: &str| name == PLAN || JOURNALS.contains(&name);
            if let Some((name, fault)) =
                Contents::of(&container)?.faults.iter().find(|(name, _)| is_source(name))
            {
                return Err(container
                    .damaged(format!("{name} {fault}. `bench-serving verify` names all that differs")));
            }
        }
        Self::unchecked(container)
    }

    pub fn unchecked(container: Container) -> Result<Self> {
        let run: RunInfo = read_versioned(&container, PLAN)?;
        run.check_stored().map_err(|why| container.damaged(format!("{PLAN}: {why}")))?;
        let mut stored =
            Self { run, events: Vec::new(), container, part: Position::default()..Position::END };
        let mut events = Vec::new();
        stored.each_line(EVENTS, 0..u64::MAX, &mut |event| events.push(event))?;
        stored.events = events;
        Ok(stored)
    }

    pub fn summary(&self) -> Result<Summary> {
        Ok(self.analysis()?.summary)
    }

    /// Computes every figure from the records.
    pub fn analysis(&self) -> Result<Analysis> {
        let mut analysis = self.analysis_as(ANALYSIS_VERSION)?;
        if !self.container.is_folder() {
            let path = &self.container.path;
            let sha256 = digest::of_path(path).map_err(|error| self.container.damaged(error))?;
            analysis.summary.archive = Some(ArchiveId { path: path.display().to_string(), sha256 });
        }
        Ok(analysis)
    }

    /// As that version of the analysis had it, and without the archive's own hash.
    pub fn analysis_as(&self, version: u32) -> Result<Analysis> {
        let analysis = analysis::analyse(&self.run, &self.events, self, version)?;
        self.check_counts(&analysis.summary).map(|()| analysis)
    }

    /// Visits the records that the summary is made of, each with the index of its point.
    pub fn each_counted(&self, visit: &mut dyn FnMut(usize, Record)) -> Result<()> {
        analysis::each_counted(&self.run, &self.events, self, visit)
    }

    /// Leaves out the rest of a folder's records and telemetry.
    pub fn only(self, part: Range<Position>) -> Self {
        Self { part, ..self }
    }

    /// A point that ended without some of its records would pass for a whole one.
    fn check_counts(&self, summary: &Summary) -> Result<(), Error> {
        // Every attempt of a soak counts, and one that was killed left no number.
        let is_soak = self.run.plan.goal.soak().is_some();
        let mut written: HashMap<&String, u64> = HashMap::new();
        for event in &self.events {
            match event {
                Event::PointStarted { point, .. } if !is_soak => drop(written.remove(point)),
                Event::PointEnded { point, records: Some(count), .. } => {
                    written
                        .entry(point)
                        .and_modify(|sum| *sum = sum.saturating_add(*count))
                        .or_insert(*count);
                }
                _ => {}
            }
        }
        summary.points.iter().try_for_each(|point| match (written.get(&point.id), point.requests.sent) {
            (Some(&count), found) if found < count || (found > count && !is_soak) => Err(self
                .container
                .damaged(format!("{} ended with {count} records, and {REQUESTS} has {found}", point.id))),
            _ => Ok(()),
        })
    }

    fn each_line<T: DeserializeOwned>(
        &self,
        name: &str,
        bytes: Range<u64>,
        visit: &mut dyn FnMut(T),
    ) -> Result<()> {
        let may_be_torn = self.container.form == Form::Unfinished;
        let length = bytes.end.saturating_sub(bytes.start);
        self.container.with_file(name, bytes.start, |file| {
            journal::each_line(&mut file.take(length), may_be_torn, visit).map(drop)
        })
    }
}

impl Journals for StoredRun {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()> {
        self.each_line(REQUESTS, self.part.start.requests..self.part.end.requests, visit)
    }

    fn each_sample(&self, visit: &mut dyn FnMut(Sample)) -> Result<()> {
        self.each_line(TELEMETRY, self.part.start.telemetry..self.part.end.telemetry, visit)
    }
}
