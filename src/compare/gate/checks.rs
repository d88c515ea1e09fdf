//! All that the gate asks before it looks at the figures.

use std::collections::BTreeMap;

use super::{Check, Verdict};
use crate::analysis::setup::Difference;
use crate::analysis::{SloTarget, with_value};
use crate::base::text::{counted, listed};
use crate::compare::faults::{self, Fault, Trend};
use crate::compare::pairing::{Pair, only_in};
use crate::compare::{PointKey, Run, answers, likeness};

pub(super) fn complete(sides: [&[Run]; 2]) -> Vec<Check> {
    let unfinished = |run: &Run| {
        if run.info.plan.shard.as_ref().is_some_and(|sharding| sharding.shard.count > 1) {
            let message =
                format!("{} is one shard of a run. Judge what `merge` makes of them all.", run.path);
            return Some(Check::new("complete", Verdict::Undecided, message));
        }
        let why = run.partial.as_ref()?.trim_end_matches('.');
        let fix = if run.info.shards.is_empty() { "Finish it with `run --resume`." } else { "Run it again." };
        let message = format!("{} is partial: {why}. {fix}", run.path);
        Some(Check::new("complete", Verdict::Undecided, message))
    };
    or_pass(
        sides.into_iter().flatten().filter_map(unfinished).collect(),
        "complete",
        "Every run was finished.",
    )
}

/// A server that serves nothing fails, however badly the baseline did.
pub(super) fn served(candidates: &[Run]) -> Option<Check> {
    let unserved = candidates.iter().flat_map(|run| &run.points).filter(|one| one.is_complete && one.ok == 0);
    let points = listed(unserved.map(|one| one.id.clone()))?;
    Some(Check::new("served", Verdict::Fail, format!("No request of the candidate succeeded at {points}.")))
}

/// A soak's mean may look well while it slid. Its targets are left to the gate's own.
pub(super) fn soak(run: &Run) -> Option<Check> {
    let soak = run.soak.as_ref()?;
    let (verdict, message) = match (soak.troubles.iter().find(|trouble| trouble.kind != "slo"), &soak.reason)
    {
        (Some(trouble), _) => (Verdict::Fail, format!("The soak failed. {}", trouble.message)),
        (_, Some(reason)) => (Verdict::Undecided, format!("The soak has no verdict: {reason}.")),
        _ => (Verdict::Pass, "The soak found no drift, stall, restart or burst of errors.".to_owned()),
    };
    Some(Check { subject: Some(run.path.clone()), ..Check::new("soak", verdict, message) })
}

pub(super) fn real(sides: [&[Run]; 2]) -> Option<Check> {
    let message = "Not comparable: a simulated run can be compared only with another.";
    likeness::mixes_simulated_and_real(sides).then(|| Check::new("real", Verdict::Undecided, message))
}

pub(super) fn faults(pairs: &[Pair<'_>]) -> Vec<Check> {
    let check = |fault: Fault| {
        let (name, slo) = match fault {
            Fault::Failure => ("failures", "failed<=0"),
            Fault::Harmony => ("harmony", "harmony<=0"),
            Fault::Suspect => ("suspects", "suspect<=0"),
        };
        let change = faults::change(fault, pairs)?;
        let counts = fault.sentence(&change, ["the baseline", "The candidate"]);
        Some(match change.trend {
            Trend::NoWorse => Check::new(name, Verdict::Pass, format!("{counts}.")),
            Trend::Worse => Check::new(name, Verdict::Fail, format!("{counts}.")),
            Trend::Unclear => Check::new(
                name,
                Verdict::Undecided,
                format!(
                    "{counts}: too few to tell from chance. Send more requests, or forbid any with --slo '{slo}'."
                ),
            ),
        })
    };
    Fault::ALL.into_iter().filter_map(check).collect()
}

/// One for each point with questions. Answers without a mark may be lost ones, so they cannot help it pass.
pub(super) fn accuracy(pairs: &[Pair<'_>], tolerance: f64) -> Vec<Check> {
    let (asked, paired): (Vec<_>, _) =
        (pairs.iter().filter(|pair| answers::were_asked(pair)).collect(), answers::paired(pairs));
    let check = |pair: &&Pair<'_>| {
        let (verdict, message) = match paired.iter().find(|answers| answers.key == pair.key) {
            None => (Verdict::Undecided, format!("At {}, no question has a mark on both sides.", pair.key)),
            Some(answers) => {
                let at_worst = 100.0 * answers.unmarked as f64
                    / (answers.discord.paired + answers.unmarked) as f64
                    - answers.interval[0];
                let is_clear = answers.discord.chance_of_loss() < super::FALSE_FAILS / asked.len() as f64;
                match (is_clear && answers.first - answers.second > tolerance, at_worst <= tolerance) {
                    (true, _) => (Verdict::Fail, answers.sentence()),
                    (_, true) => (Verdict::Pass, answers.sentence()),
                    _ => (
                        Verdict::Undecided,
                        format!(
                            "{} Ask more questions to rule out a loss of {tolerance}.",
                            answers.sentence()
                        ),
                    ),
                }
            }
        };
        Check { subject: Some(pair.key.to_string()), ..Check::new("accuracy", verdict, message) }
    };
    asked.iter().map(check).collect()
}

/// One for each target. `are_typed` tells `--slo` from the candidate's own.
pub(super) fn slos(candidates: &[Run], are_typed: bool) -> Vec<Check> {
    let mut targets: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for run in candidates {
        run.info.plan.slos.iter().for_each(|slo| _ = targets.entry(slo.to_string()).or_default());
        for point in run.points.iter().filter(|point| point.is_complete) {
            for target in point.slo.iter().flat_map(|slo| &slo.targets) {
                targets.entry(target.target()).or_default().push((&point.id, target));
            }
        }
    }
    let whose = if are_typed {
        ""
    } else {
        " It is the candidate's own; --slo replaces it, and with a baseline --no-slo drops it."
    };
    let check = |(text, judged): (String, Vec<(&String, &SloTarget)>)| {
        let (all, missed) =
            (counted(judged.len() as u64, "point"), judged.iter().filter(|(_, one)| !one.met));
        let (verdict, message) = match missed.clone().next() {
            _ if judged.is_empty() => {
                (Verdict::Undecided, format!("{text} holds for no finished point.{whose}"))
            }
            None => (Verdict::Pass, format!("{text} is met at {all}.")),
            Some((id, first)) => {
                let (value, count) = (with_value(first), missed.count());
                (Verdict::Fail, format!("Missed at {count} of {all}. At {id}: {value}.{whose}"))
            }
        };
        Check { subject: Some(text), ..Check::new("slo", verdict, message) }
    };
    targets.into_iter().map(check).collect()
}

pub(super) fn same_work(barring: &[&Difference], unlike: &[(PointKey, String)], is_allowed: bool) -> Check {
    let set_up = listed(barring.iter().map(ToString::to_string))
        .map(|all| format!("The baseline and the candidate differ in {all}."));
    let reasons: Vec<String> = set_up.into_iter().chain(likeness::lengths_sentence(unlike)).collect();
    let (verdict, message) = match (reasons.join(" "), is_allowed) {
        (none, _) if none.is_empty() => {
            (Verdict::Pass, "Nothing shows other work or other hardware.".to_owned())
        }
        (reasons, true) => (Verdict::Pass, format!("Allowed by --allow-different. {reasons}")),
        (reasons, false) => {
            (Verdict::Undecided, format!("Not comparable. {reasons} --allow-different judges them anyway."))
        }
    };
    Check::new("same_work", verdict, message)
}

pub(super) fn points(pairs: &[Pair<'_>]) -> Vec<Check> {
    let opening =
        if pairs.iter().any(Pair::is_shared) { "" } else { "Not comparable: no point is on both sides. " };
    let lacks = [(0, "candidate"), (1, "baseline")]
        .into_iter()
        .filter_map(|(side, other)| Some(format!("The {other} has no finished {}.", only_in(pairs, side)?)));
    let message = format!("{opening}{}", lacks.collect::<Vec<_>>().join(" "));
    let missing = (!message.is_empty()).then(|| Check::new("points", Verdict::Undecided, message));
    or_pass(missing.into_iter().collect(), "points", "Both sides have the same points.")
}

pub(super) fn or_pass(troubles: Vec<Check>, name: &'static str, message: &str) -> Vec<Check> {
    if troubles.is_empty() { vec![Check::new(name, Verdict::Pass, message)] } else { troubles }
}
