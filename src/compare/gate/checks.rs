//! Everything that the gate judges besides the changes of the metrics.

use std::collections::BTreeMap;

use super::{GateCheck, GateRules, GateVerdict};
use crate::analysis::setup::Difference;
use crate::analysis::{IncidentKind, QueueTrend, SloTarget, codes, target_with_value, why_undecided};
use crate::base::text::{counted, listed};
use crate::compare::accuracy::{PairedAccuracy, has_questions};
use crate::compare::comparability::{self, LengthMismatch};
use crate::compare::error_rates::FALSE_FAIL_RATE;
use crate::compare::failures::{self, FailureCategory, FailureTrend};
use crate::compare::pairing::{PointPair, points_only_in};
use crate::compare::{ComparedRun, FIRST, PointKey, SECOND};

/// How one point did against one SLO.
struct SloAtPoint<'a> {
    point_id: &'a str,
    target: &'a SloTarget,
}

pub(super) fn intact(problems: Vec<GateCheck>) -> Vec<GateCheck> {
    if problems.is_empty() {
        let message = "Every archive agrees with its hashes and its records.";
        return vec![GateCheck::new("intact", GateVerdict::Pass, message)];
    }
    problems
}

/// One for each run that is not complete, or else one that passes.
pub(super) fn complete(sides: [&[ComparedRun]; 2]) -> Vec<GateCheck> {
    let problems: Vec<String> = sides.into_iter().flatten().filter_map(why_incomplete).collect();
    if problems.is_empty() {
        return vec![GateCheck::new("complete", GateVerdict::Pass, "Every run was finished.")];
    }
    problems.into_iter().map(|message| GateCheck::new("complete", GateVerdict::Undecided, message)).collect()
}

fn why_incomplete(run: &ComparedRun) -> Option<String> {
    if run.info.plan.shard.as_ref().is_some_and(|sharding| sharding.shard.count > 1) {
        return Some(format!("{} is one shard of a run. Judge what `merge` makes of them all.", run.path));
    }
    let why = run.partial_reason.as_ref()?.trim_end_matches('.');
    let fix = if run.info.shards.is_empty() { "Finish it with `run --resume`." } else { "Run it again." };
    Some(format!("{} is partial: {why}. {fix}", run.path))
}

pub(super) fn simulated_against_real() -> GateCheck {
    let message = "Not comparable: a simulated run can be compared only with another.";
    GateCheck::new("real", GateVerdict::Undecided, message)
}

/// A server that serves nothing fails, however badly the baseline did.
pub(super) fn served(candidates: &[ComparedRun]) -> Option<GateCheck> {
    let points = candidates.iter().flat_map(|run| &run.points);
    let unserved = points.filter(|point| point.is_complete && point.ok == 0);
    let ids = listed(unserved.map(|point| point.id.clone()))?;
    Some(GateCheck::new(
        "served",
        GateVerdict::Fail,
        format!("No request of the candidate succeeded at {ids}."),
    ))
}

/// Vectors that depend on the load are wrong, however the baseline did.
pub(super) fn stable_vectors(candidates: &[ComparedRun]) -> Option<GateCheck> {
    let raised = |code| candidates.iter().find_map(|run| run.finding(code));
    let has_probes = candidates.iter().flat_map(|run| &run.points).any(|point| point.has_probes);
    let (verdict, message) = if let Some(unstable) = raised(codes::UNSTABLE_VECTORS) {
        (GateVerdict::Fail, unstable.message.as_str())
    } else if let Some(unprobed) = raised(codes::VECTORS_UNPROBED) {
        (GateVerdict::Undecided, unprobed.message.as_str())
    } else if has_probes && raised(codes::PROBES_CACHED).is_none() {
        (GateVerdict::Pass, "Every probe got the same vector alone as in the load.")
    } else {
        return None;
    };
    Some(GateCheck::new("vectors", verdict, message))
}

/// A server that falls behind an open loop has latencies that only tell how long the point was.
pub(super) fn keeps_up(
    pairs: &[PointPair<'_>],
    is_comparable: &dyn Fn(PointKey) -> bool,
) -> Option<GateCheck> {
    let all_are =
        |pair: &PointPair<'_>, side, trend| pair.repeats(side).all(|point| point.queue_trend == Some(trend));
    let fell_behind = pairs.iter().filter(|pair| {
        pair.is_shared()
            && is_comparable(pair.key)
            && all_are(pair, FIRST, QueueTrend::Steady)
            && all_are(pair, SECOND, QueueTrend::Growing)
    });
    let points = listed(fell_behind.map(|pair| pair.key.to_string()))?;
    let message =
        format!("The candidate did not keep up with the arrivals at {points}, and the baseline did.");
    Some(GateCheck::new("served", GateVerdict::Fail, message))
}

/// A soak's means may look good although it drifted or stalled. Its missed SLOs are left to [`slos`],
/// since the gate's flags may replace them.
pub(super) fn soak(run: &ComparedRun) -> Option<GateCheck> {
    let soak = run.soak.as_ref()?;
    let incident = soak.troubles.iter().find(|incident| !incident.is(IncidentKind::Slo));
    let (verdict, message) = if let Some(incident) = incident {
        (GateVerdict::Fail, format!("The soak failed. {}", incident.message))
    } else if let Some(reason) = &soak.reason {
        (GateVerdict::Undecided, format!("The soak has no verdict: {reason}."))
    } else {
        (GateVerdict::Pass, "The soak found no drift, stall, restart or burst of errors.".to_owned())
    };
    Some(GateCheck::new("soak", verdict, message).about(run.path.clone()))
}

/// One for each category of failure that both sides count.
pub(super) fn failure_rates(pairs: &[PointPair<'_>]) -> Vec<GateCheck> {
    FailureCategory::ALL.into_iter().filter_map(|category| failure_rate(category, pairs)).collect()
}

fn failure_rate(category: FailureCategory, pairs: &[PointPair<'_>]) -> Option<GateCheck> {
    let (name, slo) = match category {
        FailureCategory::FailedRequest => ("failures", "failed<=0"),
        FailureCategory::HarmonyError => ("harmony", "harmony<=0"),
        FailureCategory::SuspectReply => ("suspects", "suspect<=0"),
    };
    let change = failures::change(category, pairs)?;
    let counts = change.describe(["the baseline", "The candidate"]);
    Some(match change.trend {
        // A lower bound cannot pass, and `findings::about_unseen_errors` says so.
        FailureTrend::NoWorse if change.is_lower_bound[SECOND] => return None,
        FailureTrend::UnseenByFirst => {
            let message = format!(
                "{counts}, but the baseline had not the means to see them. Measure it again as the candidate was, \
                 or forbid any with --slo '{slo}'."
            );
            GateCheck::new(name, GateVerdict::Undecided, message)
        }
        FailureTrend::NoWorse => GateCheck::new(name, GateVerdict::Pass, format!("{counts}.")),
        FailureTrend::Worse => GateCheck::new(name, GateVerdict::Fail, format!("{counts}.")),
        FailureTrend::Unclear => {
            let message = format!(
                "{counts}: too few to tell from chance. Send more requests, or forbid any with --slo '{slo}'."
            );
            GateCheck::new(name, GateVerdict::Undecided, message)
        }
    })
}

/// One for each point with questions. `tolerance` is in points of the score.
pub(super) fn accuracy(pairs: &[PointPair<'_>], tolerance: f64) -> Vec<GateCheck> {
    let asked: Vec<&PointPair<'_>> = pairs.iter().filter(|pair| has_questions(pair)).collect();
    let fail_alpha = FALSE_FAIL_RATE / asked.len() as f64;
    asked.into_iter().map(|pair| accuracy_at(pair, tolerance, fail_alpha)).collect()
}

fn accuracy_at(pair: &PointPair<'_>, tolerance: f64, fail_alpha: f64) -> GateCheck {
    let check = |verdict, message| GateCheck::new("accuracy", verdict, message).about(pair.key.to_string());
    let Some(accuracy) = PairedAccuracy::at(pair) else {
        return check(
            GateVerdict::Undecided,
            format!("At {}, no question was graded on both sides.", pair.key),
        );
    };
    let sentence = accuracy.sentence();
    let is_significant = accuracy.counts.mcnemar_p_value() < fail_alpha;
    if is_significant && accuracy.first - accuracy.second > tolerance {
        check(GateVerdict::Fail, sentence)
    } else if accuracy.worst_loss() <= tolerance {
        check(GateVerdict::Pass, sentence)
    } else {
        check(
            GateVerdict::Undecided,
            format!("{sentence} Ask more questions to rule out a loss of {tolerance}."),
        )
    }
}

/// One for each SLO, and one more if the server did not keep up.
pub(super) fn slos(candidates: &[ComparedRun], rules: &GateRules) -> Vec<GateCheck> {
    let mut results_by_slo: BTreeMap<String, Vec<SloAtPoint<'_>>> = BTreeMap::new();
    for run in candidates {
        // An SLO that applies to no point must get a check too.
        for slo in &run.info.plan.slos {
            results_by_slo.entry(slo.to_string()).or_default();
        }
        for point in run.points.iter().filter(|point| point.is_complete) {
            for target in point.slo.iter().flat_map(|slo| &slo.targets) {
                let result = SloAtPoint { point_id: &point.id, target };
                results_by_slo.entry(target.target()).or_default().push(result);
            }
        }
    }
    let hint = match rules.slos {
        Some(_) => "",
        None => " It is the candidate's own; --slo replaces it, and with a baseline --no-slo drops it.",
    };
    let mut checks: Vec<GateCheck> =
        results_by_slo.into_iter().map(|(slo, results)| slo_check(slo, &results, hint)).collect();
    let points = candidates.iter().flat_map(|run| &run.points).filter(|point| point.is_complete);
    let overloaded = points.filter(|point| point.slo.as_ref().is_some_and(|slo| slo.queue_grew));
    if let Some(ids) = listed(overloaded.map(|point| point.id.clone())) {
        let message = format!("The queue was still growing at {ids}, which misses any SLO.");
        checks.push(GateCheck::new("slo", GateVerdict::Fail, message));
    }
    checks
}

/// `hint` ends the message unless the check passes.
fn slo_check(slo: String, results: &[SloAtPoint<'_>], hint: &str) -> GateCheck {
    let points = counted(results.len() as u64, "point");
    let misses: Vec<&SloAtPoint<'_>> = results.iter().filter(|result| result.target.is_missed()).collect();
    let (verdict, message) = if results.is_empty() {
        (GateVerdict::Undecided, format!("{slo} holds for no finished point.{hint}"))
    } else if let Some(SloAtPoint { point_id, target }) = misses.first() {
        let value = target_with_value(target);
        (GateVerdict::Fail, format!("Missed at {} of {points}. At {point_id}: {value}.{hint}", misses.len()))
    } else if let Some(result) = results.iter().find(|result| result.target.is_undecided()) {
        (GateVerdict::Undecided, format!("At {}, {}.{hint}", result.point_id, why_undecided(result.target)))
    } else {
        (GateVerdict::Pass, format!("{slo} is met at {points}."))
    };
    GateCheck::new("slo", verdict, message).about(slo)
}

pub(super) fn same_work(
    blocking: &[&Difference],
    mismatches: &[LengthMismatch],
    rules: &GateRules,
) -> GateCheck {
    let mut reasons = Vec::new();
    if let Some(list) = listed(blocking.iter().map(ToString::to_string)) {
        reasons.push(format!("The baseline and the candidate differ in {list}."));
    }
    reasons.extend(comparability::describe_mismatches(mismatches));
    let reasons = reasons.join(" ");
    let (verdict, message) = if reasons.is_empty() {
        (GateVerdict::Pass, "Nothing shows that the request parameters or the hardware differ.".to_owned())
    } else if rules.allow_different {
        (GateVerdict::Pass, format!("Allowed by --allow-different. {reasons}"))
    } else {
        (GateVerdict::Undecided, format!("Not comparable. {reasons} --allow-different judges them anyway."))
    };
    GateCheck::new("same_work", verdict, message)
}

pub(super) fn same_points(pairs: &[PointPair<'_>]) -> GateCheck {
    let mut missing = Vec::new();
    if let Some(points) = points_only_in(pairs, FIRST) {
        missing.push(format!("The candidate has no finished {points}."));
    }
    if let Some(points) = points_only_in(pairs, SECOND) {
        missing.push(format!("The baseline has no finished {points}."));
    }
    let missing = missing.join(" ");
    let (verdict, message) = if !pairs.iter().any(PointPair::is_shared) {
        (GateVerdict::Undecided, format!("Not comparable: no point is on both sides. {missing}"))
    } else if !missing.is_empty() {
        (GateVerdict::Undecided, missing)
    } else {
        (GateVerdict::Pass, "Both sides have the same points.".to_owned())
    };
    GateCheck::new("points", verdict, message)
}
