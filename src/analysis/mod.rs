//! Pure functions of saved records. A live run and every later reading get their figures here.

mod acceptance;
mod activity;
mod curve;
mod details;
mod evidence;
mod findings;
mod measurements;
pub(crate) mod next_point;
mod outline;
mod point;
mod search;
mod server_figures;
pub(crate) mod setup;
mod silence;
mod slo;
mod soak;
pub(crate) mod stats;
mod summary;
pub(crate) mod suspects;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod timing;
mod workloads;

use std::collections::HashSet;

pub(crate) use self::curve::{Curve, curves};
pub(crate) use self::details::{Details, Example};
use self::findings::{Raised, Sweep};
pub(crate) use self::measurements::Measurements;
use self::outline::{Counted, Outline};
pub use self::search::Capacity;
use self::search::Step;
pub use self::server_figures::{Level, LoggedLine, Resources, ServerLog, ServerState, SpecDecode};
pub(crate) use self::silence::{SHORTEST_STALL_S, ordinary_silence_s};
pub(crate) use self::slo::with_value;
pub use self::slo::{SloResult, SloTarget};
use self::soak::splice::Spliced;
pub use self::soak::{BaselineDelta, Drift, Gap, Incident, SoakResult, SoakVerdict};
pub(crate) use self::soak::{
    MIN_JUDGED_WINDOWS, baseline_figures, bursts, drifts, hidden_loss, misses, steady_suspects,
};
pub use self::summary::{
    ArchiveId, ClientHealth, Distribution, Finding, Lag, Latencies, PointSummary, Rates, Requests, Round,
    Severity, Steady, Summary, Window,
};
use self::tally::Tally;
pub(crate) use self::timing::Timing;
pub(crate) use self::workloads::PairedCounts;
pub use self::workloads::{
    Accuracy, AccuracyVerdict, Marks, OpenLoop, Part, PrefixSharing, ReferenceTest, Speeds, Turn,
};
use crate::base::error::Result;
use crate::model::plan::MAX_POINTS;
use crate::model::record::{Event, Record, RunInfo, Sample};

/// What each version after the first corrected. The earlier arithmetic stays in the code, behind a test
/// of the version, so that `verify` can tell an old archive from an edited one.
const CORRECTIONS: [&str; 1] = ["throughput_drop allows for the noise of a small sample"];
/// Raised whenever the same records would give other figures. A new or changed finding needs no new version.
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
    // The versions so far differ in their findings alone.
    _version: u32,
) -> Result<Analysis> {
    let run = apply_events(run, events);
    let spliced = spliced(&run, events, journals)?;
    let (events, journals) =
        spliced.as_ref().map_or((events, journals), |spliced| (&spliced.events, spliced));
    let mut soak = None;
    let (mut points, mut details, mut raised) = (Vec::new(), Vec::new(), Vec::new());
    let mut outlines = Outline::of_started_points(&run.plan, events).into_iter().peekable();
    while outlines.peek().is_some() {
        for mut tally in tally_all(outlines.by_ref().take(POINTS_AT_ONCE).collect(), &run, journals)? {
            let mut figures = point::figures(&mut tally, &run);
            let gaps = || spliced.iter().flat_map(|spliced| spliced.gaps.clone()).collect();
            soak = run.plan.goal.soak().map(|plan| soak::judge(&run.plan, plan, &figures, &tally, gaps()));
            let of_point = findings::of_point(&run, &figures, &tally, soak.as_ref());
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
        findings: findings::of_run(&Sweep { run: &run, points: &points }, &raised),
        capacity: match run.plan.goal.search().map(|range| search::step(range, &points)) {
            Some(Step::Done(capacity)) => capacity,
            _ => None,
        },
        soak,
        run,
        points,
    };
    Ok(Analysis { summary, details, raised })
}

/// Visits the records that the summary is made of, each with the index of its point.
pub(crate) fn each_counted(
    run: &RunInfo,
    events: &[Event],
    journals: &dyn Journals,
    visit: &mut dyn FnMut(usize, Record),
) -> Result<()> {
    let run = apply_events(run, events);
    let spliced = spliced(&run, events, journals)?;
    let (events, journals) =
        spliced.as_ref().map_or((events, journals), |spliced| (&spliced.events, spliced));
    let counted = Counted::of(&Outline::of_started_points(&run.plan, events));
    journals.each_record(&mut |record| {
        if let Some(index) = counted.place_of(&record) {
            visit(index, record);
        }
    })
}

/// A sweep's point is measured anew when it is resumed, and a soak's goes on.
fn spliced<'a>(run: &RunInfo, events: &[Event], journals: &'a dyn Journals) -> Result<Option<Spliced<'a>>> {
    if run.plan.goal.soak().is_some() { Spliced::of(events, journals) } else { Ok(None) }
}

fn tally_all(mut outlines: Vec<Outline>, run: &RunInfo, journals: &dyn Journals) -> Result<Vec<Tally>> {
    let counted = Counted::of(&outlines);
    journals.each_record(&mut |record| {
        counted.place_of(&record).into_iter().for_each(|index| outlines[index].add(&record))
    })?;
    if run.plan.goal.soak().is_some() || run.plan.is_open_loop() {
        outlines.iter_mut().for_each(Outline::last_until_sending_stopped);
    }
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
    let all_done = next_point::next(&run.plan, points).is_none();
    ending
        .flatten()
        .or_else(|| (!all_done).then(|| "it is still running, or its process was killed".to_owned()))
}

/// What became known only after `plan.json` was written.
pub(crate) fn apply_events(run: &RunInfo, events: &[Event]) -> RunInfo {
    let mut run = RunInfo { resumed: Vec::new(), ..run.clone() };
    let mut probed = HashSet::new();
    if run.plan.goal.search().is_some() {
        run.plan.points.clear();
    }
    for event in events {
        match event {
            Event::Probe { point }
                if run.plan.goal.search().is_some()
                    && probed.len() < MAX_POINTS
                    && probed.insert(&point.id) =>
            {
                run.plan.points.push(point.clone());
            }
            Event::DatasetHashed { sha256 } => run.dataset.sha256 = Some(sha256.clone()),
            Event::Resumed(resumed) => run.resumed.push(resumed.clone()),
            _ => {}
        }
    }
    run
}
