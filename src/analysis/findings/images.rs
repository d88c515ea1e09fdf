//! Images that the server may not have read, or may have had in its cache.

use super::{FindingDraft, SweepContext, SweepDraft};
use crate::model::plan::Cache;

pub(super) fn images_ignored(&SweepContext { points, .. }: &SweepContext<'_>) -> Option<SweepDraft> {
    let ignored: Vec<_> = points
        .iter()
        .filter(|point| point.images.is_some_and(|images| images.tokens_per_image == Some(0.0)))
        .collect();
    let message = "The server counted no more prompt tokens with images than without.";
    let advice =
        "It may drop them, which makes the load lighter than was asked, or leave them out of its usage.";
    (!ignored.is_empty()).then(|| FindingDraft::warning(0.0, message, advice).about(ignored))
}

pub(super) fn images_unchanged(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let plan = &run.plan;
    let first = points.first().filter(|first| first.images.is_some())?;
    if plan.cache != Cache::Cold || plan.workload_options.images.is_some() || plan.goal.chooses_points() {
        return None;
    }
    let message = format!(
        "At {}, the first pass sent the file's images unchanged. A server that saw them in an earlier run may have \
         them cached.",
        first.id
    );
    let advice =
        "Later passes and points vary a few pixels. If the server is not freshly started, go by those.";
    Some(FindingDraft::note(0.0, message, advice).about([first]))
}
