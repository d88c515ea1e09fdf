//! Whether an input gets the same vector alone as under load.

use super::{FindingDraft, PointContext, out_of};
use crate::protocol::Task;

pub(super) fn unstable_vectors(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let pooling = point.pooling.filter(|pooling| pooling.unstable_probes > 0)?;
    let similarity = pooling.probe_similarity?;
    // Rounded down, so that it never reads as the limit.
    let message = format!(
        "{} got another vector alone than in the load, with a cosine as low as {:.3}.",
        out_of(pooling.unstable_probes, pooling.probes, "probe inputs"),
        (similarity * 1e3).floor() / 1e3
    );
    let advice = "A vector should not depend on the other inputs. Check the server's batching and padding, and try \
                  --batch-size 1 at --concurrency 1.";
    Some(FindingDraft::warning(1.0 - similarity, message, advice))
}

pub(super) fn vectors_unprobed(&PointContext { run, point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let has_healthy_reply = point.requests.ok > point.requests.suspect;
    let is_due =
        run.plan.protocol.task() == Task::Embed && point.stop_reason.is_complete() && has_healthy_reply;
    if !is_due || point.pooling?.probes > 0 {
        return None;
    }
    let message =
        "No input could be embedded again alone, so it is not known whether load changes the vectors.";
    Some(FindingDraft::note(0.0, message, "The requests after the point failed, or the run's time was up."))
}
