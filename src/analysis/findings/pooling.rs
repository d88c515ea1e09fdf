//! Whether an input gets the same vector alone as under load, and how the server counts a rerank query.

use super::{FindingDraft, PointContext, SweepContext, SweepDraft, out_of};
use crate::analysis::workloads::MIN_PROBE_SIMILARITY;
use crate::engine;
use crate::protocol::{CacheBust, Task};

/// Two vectors that were computed apart mostly differ by more, in their rounding.
const MIN_COSINE_OF_A_COPY: f64 = 1.0 - 1e-12;

pub(super) fn unstable_vectors(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let pooling = point.pooling?;
    let probes = out_of(pooling.unstable_probes.filter(|&count| count > 0)?, pooling.probes, "probe inputs");
    let Some(similarity) = pooling.probe_similarity.filter(|&cosine| cosine < MIN_PROBE_SIMILARITY) else {
        let message = format!("{probes} got a broken vector alone: of another length, zero or not finite.");
        return Some(FindingDraft::warning(
            1.0,
            message,
            "In the load, the same inputs got sound ones. See the server's log.",
        ));
    };
    // Rounded down, so that it never reads as the limit.
    let message = format!(
        "{probes} got another vector alone than in the load, with a cosine as low as {:.3}.",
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
    Some(FindingDraft::warning(
        0.0,
        message,
        "The requests after the point failed, or the run's time was up.",
    ))
}

pub(super) fn probes_cached(&PointContext { run, point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let is_salted = run.plan.request.cache_bust == Some(CacheBust::CacheSalt);
    if is_salted
        || !engine::of(&run.server).may_cache_pooling
        || point.pooling?.probe_similarity? < MIN_COSINE_OF_A_COPY
    {
        return None;
    }
    let message = "Every probe got the very vector that it had in the load, as it would from a cache.";
    Some(FindingDraft::note(
        0.0,
        message,
        "If the server or a gateway caches by text, the probes show nothing.",
    ))
}

pub(super) fn query_counted_once(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let message = "The server counts a request's query once, although the model reads it with each document. So the \
                   measured ISL and the tokens a second are too low, and the cost of a token too high.";
    run.server
        .counts_query_once
        .then(|| FindingDraft::warning(0.0, message, "Go by inputs a second.").about(points))
}
