//! A stored run: a sealed archive, or an unfinished folder.

use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::budget::past_budget;
use super::limits::{MAX_LINE_VALUES, MAX_RECORD_VALUES};
use super::manifest::{BadFile, read_versioned};
use super::{Container, Contents, EVENTS, JOURNALS, JournalPosition, PLAN, REQUESTS, TELEMETRY, journal};
use crate::analysis::{self, ANALYSIS_VERSION, Analysis, ArchiveId, Journals, Summary};
use crate::base::digest;
use crate::base::error::Result;
use crate::model::record::{Event, Record, RunInfo, Sample};

pub(crate) struct StoredRun {
    pub run: RunInfo,
    pub events: Vec<Event>,
    pub container: Container,
    /// The records and the telemetry that are read.
    range: Range<JournalPosition>,
}

impl StoredRun {
    /// Refuses an archive whose plan or journals are not those that were sealed.
    pub fn open(path: &Path) -> Result<Self> {
        let container = Container::open(path)?;
        if container.is_sealed() {
            for BadFile { name, problem } in Contents::of(&container)?.bad_files {
                // The derived files are never read, so they do not matter here.
                if name == PLAN || JOURNALS.contains(&name.as_str()) {
                    let why = format!("{name} {problem}. `bench-serving verify` names all that differs");
                    return Err(container.damaged(why));
                }
            }
        }
        Self::unchecked(container)
    }

    /// Opens a run without checking its files against the manifest.
    pub fn unchecked(container: Container) -> Result<Self> {
        let run: RunInfo = read_versioned(&container, PLAN)?;
        run.check_stored().map_err(|why| container.damaged(format!("{PLAN}: {why}")))?;
        Self::with_events(run, container, JournalPosition::MIN..JournalPosition::MAX)
    }

    /// What a running folder gained in `range`, as if it were all of `run`. Nothing outside `range` is read.
    pub fn part_of(folder: &Path, run: RunInfo, range: Range<JournalPosition>) -> Result<Self> {
        Self::with_events(run, Container::open(folder)?, range)
    }

    fn with_events(run: RunInfo, container: Container, range: Range<JournalPosition>) -> Result<Self> {
        let mut events = Vec::new();
        let mut events_left = container.budget.events();
        each_line(&container, EVENTS, range.start.events..range.end.events, &mut |event| {
            events_left = events_left.checked_sub(1).ok_or_else(|| past_budget("events"))?;
            events.push(event);
            Ok(())
        })?;
        Ok(Self { run, events, container, range })
    }

    pub fn summary(&self) -> Result<Summary> {
        Ok(self.analysis()?.summary)
    }

    /// Computes every metric from the records.
    pub fn analysis(&self) -> Result<Analysis> {
        let mut analysis = self.analysis_as(ANALYSIS_VERSION)?;
        if !self.container.is_folder() {
            let path = &self.container.path;
            let sha256 = digest::of_path(path).map_err(|error| self.container.damaged(error))?;
            analysis.summary.archive = Some(ArchiveId { path: path.display().to_string(), sha256 });
        }
        Ok(analysis)
    }

    /// With the arithmetic of that version of the analysis, and without the archive's own hash.
    pub fn analysis_as(&self, version: u32) -> Result<Analysis> {
        let analysis = analysis::analyse(&self.run, &self.events, self, version)?;
        self.check_record_counts(&analysis.summary)?;
        if !self.container.budget.allows_points(&analysis.summary.points) {
            return Err(self.container.damaged(past_budget("metrics")));
        }
        Ok(analysis)
    }

    /// Visits the records that the summary is made of, each with the index of its point.
    pub fn each_measured_record(&self, visit: &mut dyn FnMut(usize, Record)) -> Result<()> {
        analysis::each_measured_record(&self.run, &self.events, self, visit)
    }

    /// Leaves out the records and the telemetry outside `range`. It works only for a folder.
    pub fn restricted_to(self, range: Range<JournalPosition>) -> Self {
        Self { range, ..self }
    }

    /// Without this check, a point that has lost some of its records would pass for a whole one.
    fn check_record_counts(&self, summary: &Summary) -> Result<()> {
        // A killed attempt leaves records but no count. They are in the summary only if attempts are joined.
        let may_have_more = self.run.plan.goal.joins_attempts();
        let counts = self.record_counts_in_events();
        for point in &summary.points {
            let Some(&count) = counts.get(point.id.as_str()) else { continue };
            let found = point.requests.sent;
            if found < count || (found > count && !may_have_more) {
                let why = format!("{} ended with {count} records, and {REQUESTS} has {found}", point.id);
                return Err(self.container.damaged(why));
            }
        }
        Ok(())
    }

    /// By point: how many records the attempts that count say that they wrote.
    fn record_counts_in_events(&self) -> HashMap<&str, u64> {
        let joins_attempts = self.run.plan.goal.joins_attempts();
        let mut counts: HashMap<&str, u64> = HashMap::new();
        for event in &self.events {
            match event {
                Event::PointStarted { point, .. } if !joins_attempts => {
                    counts.remove(point.as_str());
                }
                Event::PointEnded { point, records: Some(count), .. } => {
                    let sum = counts.entry(point).or_default();
                    *sum = sum.saturating_add(*count);
                }
                _ => {}
            }
        }
        counts
    }
}

impl Journals for StoredRun {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()> {
        let mut records_left = self.container.budget.records();
        let bytes = self.range.start.requests..self.range.end.requests;
        each_line(&self.container, REQUESTS, bytes, &mut |record: Record| {
            record.check_stored().map_err(io::Error::other)?;
            records_left = records_left.checked_sub(1).ok_or_else(|| past_budget("records"))?;
            visit(record);
            Ok(())
        })
    }

    fn each_sample(&self, visit: &mut dyn FnMut(Sample)) -> Result<()> {
        let mut series = self.container.budget.series();
        let bytes = self.range.start.telemetry..self.range.end.telemetry;
        each_line(&self.container, TELEMETRY, bytes, &mut |sample| {
            series.add(&sample)?;
            visit(sample);
            Ok(())
        })
    }
}

fn each_line<T: DeserializeOwned>(
    container: &Container,
    name: &str,
    bytes: Range<u64>,
    visit: &mut dyn FnMut(T) -> io::Result<()>,
) -> Result<()> {
    let max_values = if name == REQUESTS { MAX_RECORD_VALUES } else { MAX_LINE_VALUES };
    let may_be_torn = !container.is_sealed();
    let length = bytes.end.saturating_sub(bytes.start);
    container.with_file(name, bytes.start, |file| {
        journal::each_line(&mut file.take(length), may_be_torn, max_values, visit)
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::planned;

    #[test]
    fn a_part_of_a_run_is_read_without_its_plan_and_all_that_came_before() {
        let folder = tempfile::tempdir().unwrap();
        for name in JOURNALS.into_iter().chain([PLAN]) {
            fs::write(folder.path().join(name), "[]\n").unwrap();
        }
        let start = JournalPosition::end_of(folder.path());
        let started = r#"{"event":"point_started","point":"out256-c1","attempt":1,"at_us":0}"#;
        fs::write(folder.path().join(EVENTS), format!("[]\n{started}\n")).unwrap();

        let range = start..JournalPosition::end_of(folder.path());
        let part = StoredRun::part_of(folder.path(), planned(""), range).unwrap();
        assert_eq!(part.summary().unwrap().points.len(), 1);
    }
}
