//! The figures of what a running folder gained between two moments.

use std::ops::Range;
use std::path::Path;

use crate::analysis::PointSummary;
use crate::archive::{Position, Stored};
use crate::error::Result;
use crate::plan::{Plan, Point};
use crate::record::Event;

/// As if those records were all of an ordinary point.
pub(super) fn figures(
    folder: &Path,
    point: &Point,
    between: Range<Position>,
) -> Result<Option<PointSummary>> {
    let mut stored = Stored::open(folder)?.only(between);
    stored.run.plan = Plan { points: vec![point.clone()], search: None, soak: None, ..stored.run.plan };
    let started = stored.events.iter().rposition(|event| matches!(event, Event::PointStarted { .. }));
    stored.events.drain(..started.unwrap_or(0));
    Ok(stored.summary()?.points.pop())
}
