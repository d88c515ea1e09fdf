//! Computes a run's summary from its saved records, for a live run and for every later reading alike.
//!
//! Archives are verified against this code bit for bit, so even the order of its floating-point operations is fixed.

mod acceptance;
mod curve;
mod details;
mod diagnostics;
mod findings;
mod harmony_count;
pub(crate) mod harmony_grammar;
mod measurements;
pub(crate) mod next_point;
mod over_time;
mod passes;
mod point;
mod search;
mod server_summary;
pub(crate) mod setup;
mod signal_tally;
mod slo;
mod soak;
mod spans;
pub(crate) mod stats;
pub(crate) mod structure;
mod summary;
pub(crate) mod suspects;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod timing;
mod unserved;
mod validity;
mod windows;
mod workloads;

use std::collections::{BTreeMap, HashSet};

pub(crate) use self::curve::{Curve, curves, like_curves};
pub(crate) use self::details::{Details, Example};
pub(crate) use self::diagnostics::{has_lost_answer, swallowed_error};
pub(crate) use self::findings::codes;
use self::findings::{RankedFinding, SweepContext};
pub(crate) use self::measurements::Measurements;
pub use self::over_time::{Drift, Incident, Queue, QueueTrend};
pub(crate) use self::over_time::{
    FailureCounts, IncidentKind, MIN_JUDGED_WINDOWS, MIN_STALL_S, Silence, StallThreshold, hidden_loss,
};
pub use self::search::Capacity;
use self::search::SearchStep;
pub(crate) use self::search::Shortfall;
pub use self::server_summary::{Level, LoggedLine, Resources, ServerLog, ServerState, SpecDecode};
pub use self::slo::{SloResult, SloTarget};
pub(crate) use self::slo::{target_with_value, why_undecided};
use self::soak::attempts::JoinedAttempts;
pub use self::soak::{BaselineDelta, Gap, SoakResult, SoakVerdict};
pub(crate) use self::soak::{LiveSoak, SoakSoFar, baseline_deltas, mean_baseline_metrics};
use self::spans::{PointIndex, PointSpans};
pub use self::summary::{
    ArchiveId, ClientHealth, Distribution, Finding, Lag, Latencies, PointSummary, Rates, Requests, Round,
    Severity, Steady, Summary, Window,
};
pub(crate) use self::timing::{Timing, timed_tokens};
pub use self::unserved::Unserved;
pub use self::validity::Structured;
pub(crate) use self::workloads::PairedCounts;
pub use self::workloads::{
    Accuracy, AccuracyVerdict, ContextRange, Images, Marks, OpenLoop, Part, Pooling, PrefixSharing,
    ReferenceTest, Sessions, Speeds, Turn,
};
use crate::base::error::Result;
use crate::model::plan::{Goal, MAX_POINTS, Point};
use crate::model::record::{Event, Record, RunInfo, Sample};

/// What each version after the first corrected. The earlier arithmetic stays in the code, behind a test
/// of the version, so that `verify` can tell an old archive from an edited one.
const CORRECTIONS: [&str; 6] = [
    "throughput_drop allows for the noise of a small sample",
    "counts and readings that a run could not have seen are absent or lower bounds",
    "load that was not served is a miss in every verdict, and drift allows for the workload",
    "the test against --reference takes its standard deviation from the scores",
    "a point counts its finish reasons",
    "a point has its mean lengths, its cost and its throughput per GPU",
];
/// Raised whenever the same records would give other numbers. A new or changed finding needs no new version.
/// A new key of the summary or column of its CSV does, unless it is empty for old records: `verify` misses it.
pub(crate) const ANALYSIS_VERSION: u32 = 1 + CORRECTIONS.len() as u32;

pub(crate) fn corrections_since(version: u32) -> &'static [&'static str] {
    CORRECTIONS.get(version.saturating_sub(1) as usize..).unwrap_or_default()
}

/// A run's long files. They are streamed, the records twice, and never held, so memory stays small.
pub(crate) trait Journals {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()>;
    fn each_sample(&self, visit: &mut dyn FnMut(Sample)) -> Result<()>;
}

/// A run's summary, and what it takes to chart its points or to join them with another run's.
pub(crate) struct Analysis {
    pub summary: Summary,
    /// For each of the summary's points.
    pub details: Vec<Details>,
    /// The points' findings with their weights, from which those of a joined sweep are ranked.
    ranked: Vec<RankedFinding>,
}

pub(crate) fn analyse(
    run: &RunInfo,
    events: &[Event],
    journals: &dyn Journals,
    version: u32,
) -> Result<Analysis> {
    let run = apply_events(run, events);
    let joined = join_attempts(&run, events, journals)?;
    let (events, journals): (&[Event], &dyn Journals) = match &joined {
        Some(joined) => (&joined.events, joined),
        None => (events, journals),
    };
    let gaps = joined.as_ref().map(|joined| joined.clock.gaps.as_slice()).unwrap_or_default();

    let mut by_index = BTreeMap::new();
    let mut soak = None;
    let started = PointSpans::of_started_points(&run.plan, events);
    passes::each_tally(started, &run, journals, version, &mut |index, mut tally| {
        let (mut point, over_time) = point::summarise(&mut tally, &run);
        if let Some(plan) = run.plan.goal.soak() {
            soak = Some(soak::judge(&run.plan, plan, &point, &tally, &over_time, gaps.to_vec()));
        }
        let ranked = findings::of_point(&run, &point, &tally, &over_time);
        point.findings = ranked.iter().map(|ranked| ranked.finding.clone()).collect();
        by_index.insert(index, (point, tally.details.with_distributions(&tally.timings), ranked));
    })?;
    let (points, details, ranked): (Vec<_>, Vec<_>, Vec<_>) = by_index.into_values().collect();
    let ranked: Vec<RankedFinding> = ranked.into_iter().flatten().collect();

    // A search that ended by an earlier version's rules, or by other SLOs, is whole although these would go on.
    let ran_to_its_end = version >= 4 && run.plan.goal.chooses_points() && run_end(events) == Some(None);
    let partial_reason = if ran_to_its_end { None } else { partial_reason(&run, events, &points) };
    let summary = Summary {
        format_version: run.format_version,
        partial: partial_reason.is_some(),
        partial_reason,
        simulated: run.server.simulated,
        archive: None,
        findings: findings::of_run(&SweepContext { run: &run, points: &points }, &ranked),
        capacity: capacity(&run.plan.goal, &points, ran_to_its_end),
        soak,
        run,
        points,
    };
    Ok(Analysis { summary, details, ranked })
}

/// Visits the records that the summary is made of, each with the index of its point.
pub(crate) fn each_measured_record(
    run: &RunInfo,
    events: &[Event],
    journals: &dyn Journals,
    visit: &mut dyn FnMut(usize, Record),
) -> Result<()> {
    let run = apply_events(run, events);
    let joined = join_attempts(&run, events, journals)?;
    let (events, journals): (&[Event], &dyn Journals) = match &joined {
        Some(joined) => (&joined.events, joined),
        None => (events, journals),
    };
    let point_index = PointIndex::new(&PointSpans::of_started_points(&run.plan, events));
    journals.each_record(&mut |record| {
        if let Some(index) = point_index.of_record(&record) {
            visit(index, record);
        }
    })
}

/// `None` if the events and journals are to be read as they are.
fn join_attempts<'a>(
    run: &RunInfo,
    events: &[Event],
    journals: &'a dyn Journals,
) -> Result<Option<JoinedAttempts<'a>>> {
    if run.plan.goal.joins_attempts() { JoinedAttempts::new(events, journals) } else { Ok(None) }
}

fn capacity(goal: &Goal, points: &[PointSummary], ran_to_its_end: bool) -> Option<Capacity> {
    match goal {
        Goal::Search(plan) => match search::step(*plan, points) {
            SearchStep::Done(capacity) => capacity,
            SearchStep::Probe { .. } if ran_to_its_end => search::best_confirmed(points),
            SearchStep::Probe { .. } => None,
        },
        Goal::Sweep | Goal::Soak(_) | Goal::Accuracy(_) => None,
    }
}

fn partial_reason(run: &RunInfo, events: &[Event], points: &[PointSummary]) -> Option<String> {
    if let Some(reason) = run_end(events).flatten() {
        return Some(reason.to_owned());
    }
    if next_point::next(&run.plan, points).is_some() {
        return Some("it is still running, or its process was killed".to_owned());
    }
    None
}

/// `None` unless the latest attempt recorded its end, and then why it was cut short, if it was. Each attempt's events
/// start with an anchor.
fn run_end(events: &[Event]) -> Option<Option<&str>> {
    for event in events.iter().rev() {
        match event {
            Event::RunEnded { cut_short, .. } => return Some(cut_short.as_deref()),
            Event::Anchor { .. } => return None,
            _ => {}
        }
    }
    None
}

/// Adds what became known only after `plan.json` was written.
pub(crate) fn apply_events(run: &RunInfo, events: &[Event]) -> RunInfo {
    let mut run = RunInfo { resumed: Vec::new(), ..run.clone() };
    if run.plan.goal.chooses_points() {
        run.plan.points = probed_points(events);
    }
    for event in events {
        match event {
            Event::DatasetHashed { sha256 } => run.dataset.sha256 = Some(sha256.clone()),
            Event::Resumed(resumed) => run.resumed.push(resumed.clone()),
            _ => {}
        }
    }
    run
}

/// Each once, although a resumed search may choose a point again.
fn probed_points(events: &[Event]) -> Vec<Point> {
    let mut points = Vec::new();
    let mut ids = HashSet::new();
    for event in events {
        let Event::Probe { point } = event else { continue };
        if points.len() < MAX_POINTS && !ids.contains(&point.id) {
            ids.insert(&point.id);
            points.push(point.clone());
        }
    }
    points
}
