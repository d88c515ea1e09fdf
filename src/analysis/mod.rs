//! Pure functions of saved records. A live run and every later reading get their figures here.

mod acceptance;
mod activity;
mod curve;
mod details;
mod evidence;
mod findings;
mod outline;
mod point;
mod server_figures;
pub(crate) mod setup;
mod silence;
mod slo;
pub(crate) mod stats;
mod summary;
mod tally;
mod timeline;
mod timing;

pub(crate) use self::curve::{Curve, curves};
pub(crate) use self::details::{Details, Example};
use self::findings::{Raised, Sweep};
pub(crate) use self::outline::Counted;
use self::outline::Outline;
pub use self::server_figures::{Level, LoggedLine, Resources, ServerLog, ServerState, SpecDecode};
pub use self::slo::{SloResult, SloTarget};
pub use self::summary::{
    ArchiveId, ClientHealth, Distribution, Finding, Lag, Latencies, PointSummary, Rates, Requests, Round,
    Severity, Steady, Summary, Window,
};
use self::tally::Tally;
pub(crate) use self::timing::Timing;
use crate::error::Result;
use crate::record::{Event, Record, RunInfo, Sample};

/// What each version after the first corrected. The earlier arithmetic stays in the code, behind a test
/// of the version, so that `verify` can tell an old archive from an edited one.
const CORRECTIONS: [&str; 1] = ["throughput_drop allows for the noise of a small sample"];
/// Raised whenever the same records would give other figures or findings.
pub(crate) const ANALYSIS_VERSION: u32 = 1 + CORRECTIONS.len() as u32;

pub(crate) fn corrections_since(version: u32) -> &'static [&'static str] {
    CORRECTIONS.get(version.saturating_sub(1) as usize..).unwrap_or_default()
}

/// A tally takes up to a few megabytes, so a sweep of more points is read in several goes.
const POINTS_AT_ONCE: usize = 250;

/// A run's long files. They are streamed, the records twice, and never held, so memory stays small.
pub(crate) trait Journals {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()>;
    fn each_sample(&self, visit: &mut dyn FnMut(Sample)) -> Result<()>;
}

/// A run's figures, and what it takes to draw them or to join them with another run's.
pub(crate) struct Analysis {
    pub summary: Summary,
    /// For each of the summary's points.
    pub details: Vec<Details>,
    raised: Vec<Raised>,
}

pub(crate) fn analyse(
    run: &RunInfo,
    events: &[Event],
    journals: &dyn Journals,
    version: u32,
) -> Result<Analysis> {
    let run = with_later_facts(run, events);
    let (mut points, mut details, mut raised) = (Vec::new(), Vec::new(), Vec::new());
    let mut outlines = Outline::of_started_points(&run.plan, events).into_iter().peekable();
    while outlines.peek().is_some() {
        for mut tally in tally_all(outlines.by_ref().take(POINTS_AT_ONCE).collect(), &run, journals)? {
            let mut figures = point::figures(&mut tally, &run);
            let of_point = findings::of_point(&run, &figures, &tally.evidence, &tally.timeline);
            figures.findings = of_point.iter().map(|raised| raised.finding.clone()).collect();
            raised.extend(of_point);
            points.push(figures);
            details.push(tally.details.with_distributions(&tally.timings));
        }
    }

    let cut_short = cut_short(&run, events, &points);
    let summary = Summary {
        format_version: run.format_version,
        partial: cut_short.is_some(),
        partial_reason: cut_short,
        simulated: run.server.simulated,
        archive: None,
        findings: findings::of_run(&Sweep { run: &run, points: &points, version }, &raised),
        run,
        points,
        capacity: None,
    };
    Ok(Analysis { summary, details, raised })
}

fn tally_all(mut outlines: Vec<Outline>, run: &RunInfo, journals: &dyn Journals) -> Result<Vec<Tally>> {
    let counted = Counted::of(&outlines);
    journals.each_record(&mut |record| {
        counted.place_of(&record).into_iter().for_each(|index| outlines[index].add(&record))
    })?;
    let mut tallies: Vec<Tally> = outlines.into_iter().map(|outline| Tally::new(outline, run)).collect();
    journals.each_record(&mut |record| {
        counted.place_of(&record).into_iter().for_each(|index| tallies[index].add(&record))
    })?;
    journals.each_sample(&mut |sample| {
        counted
            .place(&sample.point, sample.attempt)
            .into_iter()
            .for_each(|index| tallies[index].timeline.add(&sample));
    })?;
    Ok(tallies)
}

fn cut_short(run: &RunInfo, events: &[Event], points: &[PointSummary]) -> Option<String> {
    let ending =
        events.iter().rev().take_while(|event| !matches!(event, Event::Anchor { .. })).find_map(|event| {
            match event {
                Event::RunEnded { cut_short, .. } => Some(cut_short.clone()),
                _ => None,
            }
        });
    let all_done =
        points.len() == run.plan.points.len() && points.iter().all(|point| point.stop_reason.is_complete());
    ending
        .flatten()
        .or_else(|| (!all_done).then(|| "it is still running, or its process was killed".to_owned()))
}

/// What became known only after `plan.json` was written.
pub(crate) fn with_later_facts(run: &RunInfo, events: &[Event]) -> RunInfo {
    let mut run = RunInfo { resumed: Vec::new(), ..run.clone() };
    for event in events {
        match event {
            Event::DatasetHashed { sha256 } => run.dataset.sha256 = Some(sha256.clone()),
            Event::Resumed(resumed) => run.resumed.push(resumed.clone()),
            _ => {}
        }
    }
    run
}
