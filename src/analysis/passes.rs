//! The passes over a run's journals that give each point its tally, in time that is linear in the points.

use std::collections::BTreeMap;

use super::Journals;
use super::spans::{PointIndex, PointSpans};
use super::tally::Tally;
use super::timeline::Timeline;
use crate::base::error::Result;
use crate::model::record::{Outcome, RunInfo};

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

    let mut waiting: BTreeMap<usize, (PointSpans, Timeline)> =
        points.into_iter().zip(timelines).enumerate().collect();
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
        } else if let Some(index) = point_index.of_lead_in(&record) {
            points[index].failed_lead_ins += u64::from(record.outcome == Outcome::Failed);
        }
    })?;
    // Nothing is sent during an outage, between arrivals or after a refusal, and that time must not drop out of a rate.
    let agents_pause = run.plan.workload_options.sessions.are_agents && run.plan.has_pauses();
    let has_pauses = run.plan.goal.max_outage_s().is_some() || run.plan.is_open_loop() || agents_pause;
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

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::analysis::{ANALYSIS_VERSION, analyse};
    use crate::model::record::{Event, Record, Sample};
    use crate::testing::{OkRequest, planned};

    struct Counting {
        records: Vec<Record>,
        passes: Cell<u32>,
    }

    impl Journals for Counting {
        fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()> {
            self.passes.set(self.passes.get() + 1);
            self.records.iter().cloned().for_each(visit);
            Ok(())
        }

        fn each_sample(&self, _: &mut dyn FnMut(Sample)) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn any_number_of_points_takes_two_passes_and_mixed_up_records_lose_nothing() {
        let run = planned("--repeats 600");
        let ids = || run.plan.points.iter().map(|point| point.id.clone());
        let events: Vec<Event> =
            ids().map(|point| Event::PointStarted { point, attempt: 1, at_us: 0 }).collect();
        let request = |point, sent_ms| Record {
            point,
            ..OkRequest { worker: 0, sent_ms, ttft_ms: 10, tpot_ms: 10, tokens: 2 }.record()
        };
        // The last point has no records.
        let in_order: Vec<Record> =
            ids().take(599).flat_map(|id| [request(id.clone(), 0), request(id, 100)]).collect();
        let mut mixed_up = in_order.clone();
        mixed_up.sort_by_key(|record| record.sent_us);
        let [(in_order, passes), (mixed_up, more_passes)] = [in_order, mixed_up].map(|records| {
            let journals = Counting { records, passes: Cell::new(0) };
            (analyse(&run, &events, &journals, ANALYSIS_VERSION).unwrap().summary, journals.passes.get())
        });
        assert_eq!([passes, more_passes], [2, 4]);
        assert_eq!(in_order, mixed_up);
        assert!(in_order.points.iter().map(|point| point.id.clone()).eq(ids()));
        assert_eq!([598, 599].map(|index| in_order.points[index].requests.ok), [2, 0]);
    }
}
