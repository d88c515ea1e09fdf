//! The metrics of the records that a running folder gained between two positions of its journals.

use std::ops::Range;
use std::path::Path;

use crate::analysis::PointSummary;
use crate::archive::{JournalPosition, StoredRun};
use crate::base::error::Result;
use crate::model::plan::Point;
use crate::model::record::Event;

/// Analyses the records in `range` as if they were all the records of one ordinary point.
pub(super) fn metrics_between(
    folder: &Path,
    point: &Point,
    range: Range<JournalPosition>,
) -> Result<Option<PointSummary>> {
    let mut stored = StoredRun::open(folder)?.restricted_to(range);
    stored.run.plan.points = vec![point.clone()];
    stored.run.plan.goal = stored.run.plan.goal.without_verdict();
    // The events of earlier points and attempts tell of records that are not in the range.
    let last_start = stored.events.iter().rposition(|event| matches!(event, Event::PointStarted { .. }));
    stored.events.drain(..last_start.unwrap_or(0));
    Ok(stored.summary()?.points.pop())
}
