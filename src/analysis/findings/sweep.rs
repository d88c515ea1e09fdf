//! What only shows across the points of a sweep.

use super::{FindingDraft, SweepContext, SweepDraft, percent};
use crate::analysis::{PointSummary, next_point};
use crate::base::text::counted;

/// Run-to-run noise seldom reaches this share of the throughput.
const MIN_THROUGHPUT_DROP: f64 = 0.15;
const MIN_SUSTAINED_REQUESTS: u64 = 8;

/// The points of the same workload, repeat and kind of load that had a lower load.
pub(super) fn at_lower_load<'a>(
    point: &PointSummary,
    all: &'a [PointSummary],
) -> impl Iterator<Item = &'a PointSummary> {
    all.iter().filter(|other| {
        other.workload == point.workload
            && other.repeat == point.repeat
            && other.load().kind() == point.load().kind()
            && other.load() < point.load()
    })
}

/// Applies `rule` to each point. The result quotes the worst, and names every point that has a draft.
pub(super) fn worst_of(
    points: &[PointSummary],
    rule: impl Fn(&PointSummary) -> Option<FindingDraft>,
) -> Option<SweepDraft> {
    let (affected, drafts): (Vec<&PointSummary>, Vec<FindingDraft>) =
        points.iter().filter_map(|point| Some((point, rule(point)?))).unzip();
    let worst = drafts.into_iter().max_by(|a, b| a.weight.total_cmp(&b.weight))?;
    Some(worst.about(affected))
}

pub(super) fn throughput_drop(&SweepContext { points, .. }: &SweepContext<'_>) -> Option<SweepDraft> {
    worst_of(points, |point| drop_from_best_lower_load(point, points))
}

/// The drop must be large, and exceed three standard errors of the difference (a z-test).
fn drop_from_best_lower_load(point: &PointSummary, all: &[PointSummary]) -> Option<FindingDraft> {
    let (best, best_throughput) = at_lower_load(point, all)
        .filter_map(|other| Some((other, sustained_throughput(other)?)))
        .max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let throughput = sustained_throughput(point)?;
    let noise = 3.0 * relative_standard_error(point).hypot(relative_standard_error(best));
    let loss = 1.0 - throughput / best_throughput;
    let is_significant = loss >= MIN_THROUGHPUT_DROP.max(noise);
    if !is_significant {
        return None;
    }
    let (name, unit) =
        if point.workload.is_pooling() { ("throughput", "inputs/s") } else { ("output", "tokens/s") };
    let message = format!(
        "More load gave {} less steady {name}: {throughput:.0} {unit} at {}, after {best_throughput:.0} \
         at {}.",
        percent(loss),
        point.id,
        best.id
    );
    let advice = if point.server.as_ref().is_some_and(|server| server.preemptions == Some(0)) {
        "The server is past its best load, though it preempted no request. Cap its batch size."
    } else {
        "The server is past its best load. Look for preemption or a full KV cache, and cap its batch size."
    };
    Some(FindingDraft::warning(loss, message, advice))
}

/// Of a closed loop's steady state, because a point's tail of stragglers weighs more at higher load.
fn sustained_throughput(point: &PointSummary) -> Option<f64> {
    let min_requests = (2 * u64::from(point.closed_concurrency()?)).max(MIN_SUSTAINED_REQUESTS);
    if point.requests.ok < min_requests {
        return None;
    }
    point.steady.as_ref()?.rates.main()
}

/// Of a point's throughput. Requests that ran together fare alike, so each wave of them is one sample.
fn relative_standard_error(point: &PointSummary) -> f64 {
    let Some(latency) = point.latencies.tpot_ms.or(point.latencies.e2e_ms) else { return 0.0 };
    let waves = latency.n as f64 / f64::from(point.concurrency.unwrap_or(1));
    latency.std / latency.mean / waves.sqrt()
}

pub(super) fn unequal_prompts(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let available = run.dataset.prompts?;
    let prompts_used = |point: &PointSummary| {
        point.requests.sent.saturating_mul(point.workload.batch_size.unwrap_or(1).into()).min(available)
    };
    let max_used = points.iter().map(prompts_used).max()?;
    let capped: Vec<&PointSummary> =
        points.iter().filter(|point| point.hit_time_cap && prompts_used(point) < max_used).collect();
    let min_used = capped.iter().map(|point| prompts_used(point)).min()?;
    let message = format!(
        "The time cap gave the points different prompts: from the first {min_used} to the first {max_used}."
    );
    let advice = "For the same prompts at every point, give --num-prompts alone.";
    Some(FindingDraft::note(0.0, message, advice).about(capped))
}

pub(super) fn resumed(&SweepContext { run, .. }: &SweepContext<'_>) -> Option<SweepDraft> {
    // A run whose attempts are joined reports the gaps between them itself.
    if run.plan.goal.joins_attempts() {
        return None;
    }
    let latest = run.resumed.last()?;
    let times =
        if run.resumed.len() > 1 { format!(" {} times, last", run.resumed.len()) } else { String::new() };
    let message =
        format!("The run was resumed{times} at {}, from the start of {}.", latest.at, latest.from_point);
    let advice = "The server may have been restarted or retuned in between, which its version does not show.";
    let point_ids = run.resumed.iter().map(|resumed| resumed.from_point.clone()).collect();
    Some(SweepDraft { draft: FindingDraft::note(0.0, message, advice), point_ids })
}

pub(super) fn skipped_points(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    if !run.plan.stop_on_miss {
        return None;
    }
    let finished = points.iter().filter(|point| point.stop_reason.is_complete()).count();
    let remaining = next_point::remaining(&run.plan, points).count();
    let skipped = run.plan.points.len().saturating_sub(finished + remaining);
    if skipped == 0 {
        return None;
    }
    let message = format!(
        "{} of higher load went unmeasured, since a lower one had missed its SLOs.",
        counted(skipped as u64, "point")
    );
    let draft = FindingDraft::note(0.0, message, "Leave out --stop-on-miss for the whole curve.");
    Some(SweepDraft { draft, point_ids: Vec::new() })
}

#[cfg(test)]
mod tests {
    use crate::testing::{ClosedLoop, planned, run_codes, sweep};

    #[test]
    fn less_output_under_more_load_is_a_drop() {
        let has_drop = |token_ms| {
            let light =
                ClosedLoop { workers: 1, each: 20, stagger_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 20 };
            let heavy =
                ClosedLoop { workers: 2, stagger_ms: 100, ttft_ms: token_ms, tpot_ms: token_ms, ..light };
            let points = vec![(light.records(), None), (heavy.records(), None)];
            run_codes(&sweep(&planned("--concurrency 1,2"), points)).contains(&"throughput_drop")
        };
        assert!(has_drop(30));
        assert!(!has_drop(21));
    }

    #[test]
    fn a_time_cap_can_give_points_unequal_prompts() {
        let are_unequal = |available_prompts| {
            let mut run = planned("--concurrency 1,2");
            run.dataset.prompts = available_prompts;
            let time_cap_ms = Some(1900);
            let points = [1, 2].map(|workers| {
                let load =
                    ClosedLoop { workers, each: 10, stagger_ms: 100, ttft_ms: 10, tpot_ms: 10, tokens: 20 };
                (load.records(), time_cap_ms)
            });
            run_codes(&sweep(&run, points.into())).contains(&"unequal_prompts")
        };
        assert!(are_unequal(Some(500)));
        assert!(!are_unequal(Some(10)));
        assert!(!are_unequal(None));
    }
}
