//! The verdict on a soak: did one long point stay as it began?

pub(super) mod attempts;
mod baseline;
mod before_version_4;
mod incidents;
mod live;
mod result;
#[cfg(test)]
mod tests;

pub(crate) use self::baseline::{baseline_deltas, mean_baseline_metrics};
use self::incidents::{Evidence, Stage};
pub(crate) use self::live::{LiveSoak, SoakSoFar};
pub use self::result::{BaselineDelta, Gap, SoakResult, SoakVerdict};
use super::over_time::{MIN_JUDGED_WINDOWS, OverTime, hidden_loss};
use super::stats::ratio;
use super::tally::Tally;
use super::{PointSummary, QueueTrend, slo};
use crate::base::units::number;
use crate::model::metric::Metric;
use crate::model::plan::{Plan, SoakPlan};

/// A soak passes only if it could have shown a loss of speed of this many times `--max-drift`.
const MAX_HIDDEN_LOSS_FACTOR: f64 = 3.0;
/// The default `--max-drift`. A stricter one does not ask for quieter windows, or few soaks would get a verdict.
const MIN_DRIFT_FOR_HIDDEN_LOSS: f64 = 0.1;

pub(super) fn judge(
    plan: &Plan,
    soak: &SoakPlan,
    point: &PointSummary,
    tally: &Tally,
    over_time: &OverTime,
    gaps: Vec<Gap>,
) -> SoakResult {
    let evidence = Evidence { plan, point, tally, over_time };
    let incidents = evidence.incidents(Stage::Ended);
    let (verdict, reason) = if !incidents.is_empty() {
        (SoakVerdict::Fail, None)
    } else if let Some(reason) = why_undecided(soak, evidence) {
        (SoakVerdict::Undecided, Some(reason))
    } else {
        (SoakVerdict::Pass, None)
    };
    let elapsed_s = tally.sending_s();
    let availability = ratio(elapsed_s - over_time.outages.downtime_s(), elapsed_s);
    SoakResult {
        verdict,
        reason,
        planned_s: plan.max_seconds.unwrap_or_default(),
        elapsed_s,
        // Without an `ok` request nothing tells a stall from a slow reply.
        availability: if tally.version >= 4 && point.requests.ok > 0 { availability } else { None },
        judged_windows: over_time.steady.indices.len() as u64,
        troubles: incidents,
        drift: over_time.drift.clone(),
        gaps,
        baseline: soak
            .baseline
            .as_ref()
            .map(|baseline| baseline_deltas(&baseline.metrics, point))
            .unwrap_or_default(),
    }
}

/// Why a soak without an incident cannot pass, if it cannot.
fn why_undecided(soak: &SoakPlan, evidence: Evidence<'_>) -> Option<String> {
    let Evidence { point, over_time, .. } = evidence;
    if !point.stop_reason.is_complete() {
        return Some("it did not run to its end".to_owned());
    }
    if let Some(target) = point.slo.iter().flat_map(|slo| slo.undecided()).next() {
        return Some(slo::why_undecided(target));
    }
    if over_time.outages.may_hide_a_stall() {
        return Some(
            "this machine stood still for a while, so a stall may not have been the server's".to_owned(),
        );
    }
    if point.significant_hold_s().is_some() {
        return Some("this machine held back the load, so the server got less than was asked".to_owned());
    }
    if point.queue_trend() == Some(QueueTrend::Unclear) {
        return Some(
            "it is not clear that the server keeps up with this rate: soak for longer, or lower the rate"
                .to_owned(),
        );
    }
    if let Some((_, missed)) = evidence.missed_targets().next() {
        return Some(format!(
            "it missed {}, but this machine held up the load for {} s, which may be all the cause",
            slo::target_with_value(missed),
            number(Some(over_time.outages.client_fault_s()))
        ));
    }
    why_drift_is_undecided(soak, over_time).or_else(|| why_memory_is_undecided(evidence))
}

fn why_memory_is_undecided(Evidence { point, tally, over_time, .. }: Evidence<'_>) -> Option<String> {
    point.measurements().value(Metric::ServerMemory)?;
    let is_judged = over_time.drift.iter().any(|drift| drift.figure == Metric::ServerMemory.key());
    (tally.version >= 4 && !is_judged).then(|| {
        format!("the memory of --server-pid was read in fewer than {MIN_JUDGED_WINDOWS} steady windows: soak for longer")
    })
}

fn why_drift_is_undecided(soak: &SoakPlan, OverTime { steady, drift, .. }: &OverTime) -> Option<String> {
    if steady.block_count() < MIN_JUDGED_WINDOWS {
        let needed = steady.windows_per_block.saturating_mul(MIN_JUDGED_WINDOWS);
        // Windows that are shorter than a request are judged together, so shorter ones would not help.
        let or_shorten = if steady.windows_per_block == 1 { ", or shorten --window" } else { "" };
        return Some(format!(
            "drift takes {needed} steady windows to judge, and there were {}: soak for longer{or_shorten}",
            steady.indices.len()
        ));
    }
    if let Some(unsettled) = drift.iter().find(|drift| drift.is_unsettled) {
        return Some(format!(
            "{} ended over --max-drift from its start, but its windows are too noisy to be sure: \
             lengthen --window",
            unsettled.figure
        ));
    }
    let max_hidden_loss = MAX_HIDDEN_LOSS_FACTOR * soak.max_drift.max(MIN_DRIFT_FOR_HIDDEN_LOSS);
    if hidden_loss(drift).is_none_or(|loss| loss > max_hidden_loss) {
        return Some(
            "its windows vary too much for a loss of speed to show: lengthen --window, and soak for longer"
                .to_owned(),
        );
    }
    None
}
