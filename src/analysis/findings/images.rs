//! Images that the server may not have read or may have had in its cache, or that grew as they were varied.

use super::{FindingDraft, PointContext, SweepContext, SweepDraft};

const MAX_SIZE_RATIO: f64 = 1.5;

pub(super) fn images_ignored(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let sampled = run.server.image_tokens?;
    if !sampled.shows_dropped_images(run.plan.workload_options.images) {
        return None;
    }
    let message = if sampled.per_image[1] > 0.0 {
        "The server counted no more prompt tokens with several images than with one."
    } else {
        "The server counted no more prompt tokens with images than without."
    };
    let advice =
        "It may drop them, which makes the load lighter than was asked, or leave them out of its usage.";
    Some(FindingDraft::warning(0.0, message, advice).about(points))
}

pub(super) fn images_heavier(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let ratio = point.images.map(|images| images.size_ratio).filter(|&ratio| ratio > MAX_SIZE_RATIO)?;
    let message = format!(
        "The images that were varied to keep them out of a cache had {ratio:.1} times the bytes of the file's own."
    );
    let advice = "Uploading and decoding them may take longer. --cache keep sends the files as they are, and so does a \
                  single pass at one load.";
    Some(FindingDraft::warning(ratio, message, advice))
}

pub(super) fn images_unchanged(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let plan = &run.plan;
    let first = points.first().filter(|first| first.images.is_some())?;
    if !plan.varies_row_images() || plan.workload_options.images.is_some() || plan.goal.chooses_points() {
        return None;
    }
    let message = format!(
        "At {}, the first pass sent the file's images unchanged. A server that saw them in an earlier run may have \
         them cached.",
        first.id
    );
    let advice =
        "Later passes and points send copies with a few other pixels. Start the server afresh for this one.";
    Some(FindingDraft::note(0.0, message, advice).about([first]))
}
