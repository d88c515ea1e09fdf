//! What only shows across the points of a sweep.

use super::{Remark, RemarkOn, Sweep, percent};
use crate::analysis::{PointSummary, next_point};
use crate::base::text::counted;

/// Run-to-run noise seldom reaches this.
const CLEAR_DROP: f64 = 0.15;

/// The steady rate, because a point's tail of stragglers weighs more at higher load.
fn sustained_rate(point: &PointSummary) -> Option<f64> {
    let enough = point.requests.ok >= 2 * u64::from(point.users()?) && point.requests.ok >= 8;
    point.steady.as_ref().filter(|_| enough)?.rates.output_tokens_per_s
}

/// Of a point's rate. Requests that ran together fare alike, so each wave of them counts once.
fn relative_error(point: &PointSummary) -> f64 {
    let Some(pace) = point.latencies.tpot_ms.or(point.latencies.e2e_ms) else { return 0.0 };
    let waves = pace.n as f64 / f64::from(point.concurrency.unwrap_or(1));
    pace.std / pace.mean / waves.sqrt()
}

pub(super) fn throughput_drop(&Sweep { points, .. }: &Sweep<'_>) -> Option<RemarkOn> {
    let drop_at = |point: &PointSummary| {
        let (best, best_rate) = lighter_than(point, points)
            .filter_map(|other| Some((other, sustained_rate(other)?)))
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        let rate = sustained_rate(point)?;
        let noise = 3.0 * relative_error(point).hypot(relative_error(best));
        let loss = Some(1.0 - rate / best_rate).filter(|&loss| loss >= CLEAR_DROP.max(noise))?;
        let message = format!(
            "More load gave {} less steady output: {rate:.0} tokens/s at {}, after {best_rate:.0} at {}.",
            percent(loss),
            point.id,
            best.id
        );
        let advice = "The server is past its best load. Look for preemption or a full KV cache, and cap its batch size.";
        Some((Remark::warning(loss, message, advice), point.id.clone()))
    };
    gravest(points.iter().filter_map(drop_at))
}

/// The points of the same curve at lower load.
pub(super) fn lighter_than<'a>(
    point: &PointSummary,
    all: &'a [PointSummary],
) -> impl Iterator<Item = &'a PointSummary> {
    all.iter().filter(|other| {
        (other.workload, other.repeat) == (point.workload, point.repeat)
            && other.load().kind().heading() == point.load().kind().heading()
            && other.load() < point.load()
    })
}

/// One remark for several points, each given with its id.
pub(super) fn gravest(remarks: impl Iterator<Item = (Remark, String)>) -> Option<RemarkOn> {
    let (remarks, ids): (Vec<Remark>, Vec<String>) = remarks.unzip();
    Some((remarks.into_iter().max_by(|a, b| a.weight.total_cmp(&b.weight))?, ids))
}

pub(super) fn unequal_prompts(&Sweep { run, points, .. }: &Sweep<'_>) -> Option<RemarkOn> {
    let available = run.dataset.prompts?;
    let reach = |point: &PointSummary| point.requests.sent.min(available);
    let most = points.iter().map(reach).max()?;
    let behind: Vec<&PointSummary> =
        points.iter().filter(|point| point.hit_time_cap && reach(point) < most).collect();
    let fewest = behind.iter().map(|point| reach(point)).min()?;
    let message = format!(
        "The time cap gave the points different prompts: from the first {fewest} to the first {most}."
    );
    let remark = Remark::note(0.0, message, "For the same prompts at every point, give --num-prompts alone.");
    Some((remark, behind.iter().map(|point| point.id.clone()).collect()))
}

pub(super) fn resumed(&Sweep { run, .. }: &Sweep<'_>) -> Option<RemarkOn> {
    // A soak marks its gaps itself.
    let latest = run.resumed.last().filter(|_| run.plan.goal.soak().is_none())?;
    let times =
        if run.resumed.len() > 1 { format!(" {} times, last", run.resumed.len()) } else { String::new() };
    let message =
        format!("The run was resumed{times} at {}, from the start of {}.", latest.at, latest.from_point);
    let advice = "The server may have been restarted or retuned in between, which its version does not show.";
    Some((
        Remark::note(0.0, message, advice),
        run.resumed.iter().map(|resumed| resumed.from_point.clone()).collect(),
    ))
}

pub(super) fn skipped_points(&Sweep { run, points, .. }: &Sweep<'_>) -> Option<RemarkOn> {
    let finished = points.iter().filter(|point| point.stop_reason.is_complete()).count();
    let left = Some(next_point::left(&run.plan, points).count()).filter(|_| run.plan.stop_on_miss)?;
    let skipped = run.plan.points.len().checked_sub(finished + left).filter(|&count| count > 0)?;
    let message = format!(
        "{} of higher load went unmeasured, since a lower one had missed its SLOs.",
        counted(skipped as u64, "point")
    );
    Some((Remark::note(0.0, message, "Leave out --stop-on-miss for the whole curve."), Vec::new()))
}
