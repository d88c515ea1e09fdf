//! Pure functions of saved records. A live run and every later reading get their figures here.

mod acceptance;
mod activity;
mod evidence;
mod findings;
mod outline;
mod point;
mod server_figures;
mod silence;
mod stats;
mod summary;
mod tally;
mod timeline;
mod timing;

use std::collections::HashMap;

use self::outline::Outline;
pub use self::server_figures::{Level, LoggedLine, Resources, ServerLog, ServerState, SpecDecode};
pub use self::summary::{
    ArchiveId, ClientHealth, Distribution, Finding, Lag, Latencies, PointSummary, Rates, Requests, Round,
    Severity, Steady, Summary, Window,
};
use self::tally::Tally;
use crate::error::Result;
use crate::record::{Event, Phase, Record, RunInfo, Sample};

/// Raised whenever the same records would give other figures.
pub(crate) const ANALYSIS_VERSION: u32 = 1;

/// A run's long files. They are streamed, the records twice, and never held, so memory stays small.
pub(crate) trait Journals {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()>;
    fn each_sample(&self, visit: &mut dyn FnMut(Sample)) -> Result<()>;
}

pub(crate) fn summarise(run: &RunInfo, events: &[Event], journals: &dyn Journals) -> Result<Summary> {
    let mut outlines = Outline::of_started_points(&run.plan, events);
    let places: HashMap<String, (usize, u32)> = outlines
        .iter()
        .enumerate()
        .map(|(index, outline)| (outline.point.id.clone(), (index, outline.attempt)))
        .collect();
    // Only a point's latest attempt counts.
    let latest =
        |point: &str, attempt: u32| places.get(point).filter(|place| place.1 == attempt).map(|place| place.0);
    let place =
        |record: &Record| latest(&record.point, record.attempt).filter(|_| record.phase == Phase::Measured);

    journals.each_record(&mut |record| {
        place(&record).into_iter().for_each(|index| outlines[index].add(&record))
    })?;
    let mut tallies: Vec<Tally> = outlines.into_iter().map(|outline| Tally::new(outline, run)).collect();
    journals.each_record(&mut |record| {
        place(&record).into_iter().for_each(|index| tallies[index].add(&record))
    })?;

    journals.each_sample(&mut |sample| {
        latest(&sample.point, sample.attempt)
            .into_iter()
            .for_each(|index| tallies[index].timeline.add(&sample));
    })?;

    let mut raised = Vec::new();
    let mut points = Vec::new();
    for mut tally in tallies {
        let mut figures = point::figures(&mut tally, run);
        let of_point = findings::of_point(run, &figures, &tally.evidence, &tally.timeline);
        figures.findings = of_point.iter().map(|raised| raised.finding.clone()).collect();
        raised.extend(of_point);
        points.push(figures);
    }

    let cut_short = cut_short(run, events, &points);
    Ok(Summary {
        format_version: run.format_version,
        partial: cut_short.is_some(),
        partial_reason: cut_short,
        simulated: run.server.simulated,
        run: with_dataset_hash(run, events),
        archive: None,
        findings: findings::of_run(run, &points, raised),
        points,
        capacity: None,
    })
}

fn cut_short(run: &RunInfo, events: &[Event], points: &[PointSummary]) -> Option<String> {
    let ending = events.iter().rev().find_map(|event| match event {
        Event::RunEnded { cut_short, .. } => Some(cut_short.clone()),
        _ => None,
    });
    let all_done =
        points.len() == run.plan.points.len() && points.iter().all(|point| point.stop_reason.is_complete());
    ending
        .flatten()
        .or_else(|| (!all_done).then(|| "it is still running, or its process was killed".to_owned()))
}

fn with_dataset_hash(run: &RunInfo, events: &[Event]) -> RunInfo {
    let mut run = run.clone();
    for event in events {
        if let Event::DatasetHashed { sha256 } = event {
            run.dataset.sha256 = Some(sha256.clone());
        }
    }
    run
}
