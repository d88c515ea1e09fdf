//! Reads archives and result files into runs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::observations::in_flight;
use super::ranking::Configuration;
use super::requests::PointRequests;
use super::sides::PathRuns;
use super::{ComparedRun, metrics, vllm};
use crate::analysis::{Journals, PointSummary, Summary, each_measured_record};
use crate::archive::{
    self, ARCHIVE_SUFFIXES, ConfigurationFiles, MatrixFolder, StoredRun, is_collection, listing,
};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::model::metric::Metric;
use crate::model::record::Event;
use crate::model::slo::Slo;

/// How much of a file is read to tell whether it is JSON.
const SNIFFED_BYTES: u64 = 64;

pub(super) fn archived_run(stored: &StoredRun, metrics: &[Metric]) -> Result<ComparedRun> {
    let path = stored.container.path.display().to_string();
    analysed_run(path, stored.summary()?, &stored.events, stored, metrics)
}

/// Reads the records once more, for what the summary does not keep of these metrics.
pub(crate) fn analysed_run(
    path: String,
    summary: Summary,
    events: &[Event],
    journals: &dyn Journals,
    metrics: &[Metric],
) -> Result<ComparedRun> {
    let empty = |point: &PointSummary| PointRequests::new(point.requests.sent as usize, in_flight(point));
    let mut requests: Vec<PointRequests> = summary.points.iter().map(empty).collect();
    let run = &summary.run;
    each_measured_record(run, events, journals, &mut |index, record| requests[index].add(run, &record))?;
    Ok(ComparedRun::with_metrics(path, summary, requests, metrics))
}

/// What `compare` needs to know before it reads a run.
pub(crate) struct ReadOptions<'a> {
    /// Absent for the main throughput.
    pub objective: Option<Metric>,
    /// In place of the runs' own, unless it is empty.
    pub slos: &'a [Slo],
}

impl ReadOptions<'_> {
    fn read(&self, mut stored: StoredRun) -> Result<ComparedRun> {
        if !self.slos.is_empty() {
            stored.run.plan.slos = self.slos.to_vec();
        }
        archived_run(
            &stored,
            &[metrics::compared(stored.run.plan.is_pooling()), self.objective.as_slice()].concat(),
        )
    }
}

pub(crate) fn configurations(matrix: &MatrixFolder, options: &ReadOptions<'_>) -> Result<Vec<Configuration>> {
    let mut configurations = Vec::new();
    for planned in &matrix.plan.configurations {
        let files = matrix.files_of(planned)?;
        let missing_launches = planned
            .loads()
            .into_iter()
            .map(|load| files.progress_at(load).missing(matrix.plan.launches) as usize)
            .sum();
        let ConfigurationFiles { runs, failures, .. } = files;
        configurations.push(Configuration {
            name: planned.name.clone(),
            values: planned.values.clone(),
            command: planned.command.clone(),
            missing_launches,
            runs: runs.into_iter().map(|stored| options.read(stored)).collect::<Result<_>>()?,
            failures,
        });
    }
    Ok(configurations)
}

/// The runs at each path that `compare` was given.
pub(crate) fn runs_by_path(
    paths: &[PathBuf],
    options: &ReadOptions<'_>,
    note: &mut dyn FnMut(&str),
) -> Result<Vec<PathRuns>> {
    let mut found = Vec::new();
    for path in paths {
        // `results/*` names each archive and its checksum file too.
        let is_checksum_file = paths.iter().any(|other| archive::checksum_file(other) == *path);
        if !is_checksum_file {
            found.push(runs_at(path, options, note)?);
        }
    }
    Ok(found)
}

fn runs_at(path: &Path, options: &ReadOptions<'_>, note: &mut dyn FnMut(&str)) -> Result<PathRuns> {
    let is_folder = is_collection(path);
    let mut archives = Vec::new();
    let mut result_files = Vec::new();
    if is_folder {
        archives = listing(path, &ARCHIVE_SUFFIXES)?;
        result_files = listing(path, &[".json", ".jsonl"])?;
    } else if is_json(path) {
        result_files.push(path.to_owned());
    } else {
        archives.push(path.to_owned());
    }

    let mut runs = Vec::new();
    for stored in archive::open_all(&archives, note)? {
        runs.push(options.read(stored)?);
    }
    for file in result_files {
        match result_file_runs(&file) {
            Ok(more) => runs.extend(more),
            // A folder of results often holds other JSON too, such as this tool's own output.
            Err(error) if is_folder => note(&format!("Leaving out a file: {error}.")),
            Err(error) => return Err(error),
        }
    }
    if runs.is_empty() {
        let path = path.display();
        return Err(Error::Input(format!(
            "{path} holds no archive (.tar.gz) and no result of `vllm bench serve`"
        )));
    }
    let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
    Ok(PathRuns { name, is_folder, runs })
}

fn result_file_runs(path: &Path) -> Result<Vec<ComparedRun>> {
    let name = path.display().to_string();
    let text = text::read_file(path).map_err(|error| Error::Input(format!("cannot read {name}: {error}")))?;
    vllm::read(&name, &text).map_err(|why| Error::Input(format!("{name} {why}")))
}

/// By its extension, or by its first character in UTF-8 or UTF-16. A file that cannot be read is not
/// JSON, so that opening it as an archive reports the error.
pub(super) fn is_json(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SNIFFED_BYTES).read_to_end(&mut start));
    if read.is_err() {
        return false;
    }
    if path.extension().is_some_and(|extension| extension == "json" || extension == "jsonl") {
        return true;
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&start);
    text.trim_start().starts_with(['{', '['])
}
