//! The figures of what a running folder gained between two moments.

use std::ops::Range;
use std::path::Path;

use crate::analysis::PointSummary;
use crate::archive::{Position, StoredRun};
use crate::base::error::Result;
use crate::model::plan::Point;
use crate::model::record::Event;

/// As if those records were all of an ordinary point.
pub(super) fn figures(
    folder: &Path,
    point: &Point,
    between: Range<Position>,
) -> Result<Option<PointSummary>> {
    let mut stored = StoredRun::open(folder)?.only(between);
    stored.run.plan.points = vec![point.clone()];
    stored.run.plan.goal = stored.run.plan.goal.without_verdict();
    let started = stored.events.iter().rposition(|event| matches!(event, Event::PointStarted { .. }));
    stored.events.drain(..started.unwrap_or(0));
    Ok(stored.summary()?.points.pop())
}
