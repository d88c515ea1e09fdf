//! The passes over a run's journals that give each point its tally, in time that is linear in the points.

use std::collections::BTreeMap;

use super::Journals;
use super::spans::{PointIndex, PointSpans};
use super::tally::Tally;
use super::timeline::Timeline;
use crate::base::error::Result;
use crate::model::record::RunInfo;

/// A tally takes up to a few megabytes. A run writes its points one after another, so only records that are mixed
/// up need more than one at a time, and then a further pass.
const MAX_OPEN_TALLIES: usize = 250;

/// Visits each point's tally with the point's index, in no fixed order.
pub(super) fn each_tally(
    mut points: Vec<PointSpans>,
    run: &RunInfo,
    journals: &dyn Journals,
    version: u32,
    visit: &mut dyn FnMut(usize, Tally),
) -> Result<()> {
    let point_index = PointIndex::new(&points);
    find_spans(&mut points, &point_index, run, journals, version)?;
    let timelines = timelines(&points, &point_index, run, journals, version)?;
    let new_tally = |(spans, timeline)| Tally::new(spans, timeline, run, version);

    let mut waiting: BTreeMap<usize, (PointSpans, Timeline)> = points.into_iter().zip(timelines).enumerate().collect();
    while !waiting.is_empty() {
        let mut open = BTreeMap::new();
        let mut for_next_pass = BTreeMap::new();
        journals.each_record(&mut |record| {
            let Some(index) = point_index.of_record(&record) else { return };
            if let Some(point) = waiting.remove(&index) {
                if open.len() < MAX_OPEN_TALLIES {
                    open.insert(index, new_tally(point));
                } else {
                    for_next_pass.insert(index, point);
                }
            }
            let Some(tally) = open.get_mut(&index) else { return };
            tally.add(&record);
            if tally.has_every_record()
                && let Some(tally) = open.remove(&index)
            {
                visit(index, tally);
            }
        })?;
        let without_records = waiting.into_iter().map(|(index, point)| (index, new_tally(point)));
        for (index, tally) in open.into_iter().chain(without_records) {
            visit(index, tally);
        }
        waiting = for_next_pass;
    }
    Ok(())
}

fn find_spans(
    points: &mut [PointSpans],
    point_index: &PointIndex,
    run: &RunInfo,
    journals: &dyn Journals,
    version: u32,
) -> Result<()> {
    journals.each_record(&mut |record| {
        if let Some(index) = point_index.of_record(&record) {
            points[index].add(&record);
        }
    })?;
    // Nothing is sent during an outage, between arrivals or after a refusal, and that time must not drop out of a rate.
    let has_pauses = run.plan.goal.max_outage_s().is_some() || run.plan.is_open_loop();
    for spans in points {
        if has_pauses || (version >= 3 && spans.may_end_in_backoff()) {
            spans.extend_to_end_of_sending();
        }
    }
    Ok(())
}

fn timelines(
    points: &[PointSpans],
    point_index: &PointIndex,
    run: &RunInfo,
    journals: &dyn Journals,
    version: u32,
) -> Result<Vec<Timeline>> {
    let empty = |spans| Timeline::new(spans, &run.plan.goal, version);
    let mut timelines: Vec<Timeline> = points.iter().map(empty).collect();
    journals.each_sample(&mut |sample| {
        if let Some(index) = point_index.of_sample(&sample) {
            timelines[index].add(&sample);
        }
    })?;
    Ok(timelines)
}
