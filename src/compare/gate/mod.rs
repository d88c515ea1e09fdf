//! The gate: a candidate against its SLOs and a baseline.

mod checks;
mod figures;
mod odd_nights;
mod tolerance;

use crate::base::text::listed;
use serde::Serialize;

pub(crate) use self::figures::{Judged, Reason};
pub(crate) use self::tolerance::Tolerance;
use super::pairing::{self, Row};
use super::settle::Settle;
use super::{Figure, Origin, Run, likeness, remarks};
use crate::analysis::Finding;
use crate::analysis::setup::Difference;
use crate::model::slo::Slo;

/// The chance that noise alone fails an unchanged build, shared among all its figures and points.
pub(super) const FALSE_FAILS: f64 = 0.01;
/// The chance that a figure which is worse by just the tolerance passes.
pub(super) const FALSE_PASSES: f64 = 0.1;

#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub tolerances: Vec<Tolerance>,
    /// In place of the candidate's own.
    pub slos: Option<Vec<Slo>>,
    pub allow_different: bool,
    /// In points of the score.
    pub accuracy_tolerance: f64,
}

/// The runs that could be read, the earliest first, and what reading them showed.
#[derive(Debug, Default)]
pub(crate) struct Evidence {
    pub candidates: Vec<Run>,
    pub baselines: Vec<Run>,
    /// Archives that are damaged or could not be verified.
    pub unsound: Vec<Check>,
    /// Baselines that were named and are not there.
    pub absent: Vec<Check>,
    pub left_out: Vec<String>,
}

/// In the order in which they outrank each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Pass,
    #[default]
    #[serde(rename = "no_verdict")]
    Undecided,
    Fail,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Check {
    pub name: &'static str,
    /// Which one, where a name has several: an SLO, or an archive.
    pub subject: Option<String>,
    pub verdict: Verdict,
    pub message: String,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Judgement {
    pub verdict: Verdict,
    pub simulated: bool,
    pub candidates: Vec<Origin>,
    pub baselines: Vec<Origin>,
    /// In the order of judging.
    pub checks: Vec<Check>,
    pub figures: Vec<Judged>,
    pub settle: Option<Settle>,
    pub differences: Vec<Difference>,
    pub findings: Vec<Finding>,
}

impl Check {
    pub(super) fn new(name: &'static str, verdict: Verdict, message: impl Into<String>) -> Self {
        Self { name, subject: None, verdict, message: message.into() }
    }
}

pub(crate) fn judge(evidence: Evidence, rules: &Rules) -> Judgement {
    let Evidence { candidates, mut baselines, unsound, absent, mut left_out } = evidence;
    left_out.splice(..0, odd_nights::take_out(&mut baselines, rules));
    let sides = [baselines.as_slice(), candidates.as_slice()];
    let mut judgement = Judgement {
        simulated: sides.into_iter().flatten().any(|run| run.info.server.simulated),
        candidates: candidates.iter().map(Run::origin).collect(),
        baselines: baselines.iter().map(Run::origin).collect(),
        checks: checks::or_pass(unsound, "intact", "Every archive agrees with its hashes and its records."),
        findings: [
            remarks::undermining("the candidate", &candidates),
            remarks::undermining("the baseline", &baselines),
        ]
        .concat(),
        ..Judgement::default()
    };
    if !candidates.is_empty() {
        let unreal = checks::real(sides);
        let can_compare = unreal.is_none() && !baselines.is_empty();
        judgement.checks.extend(checks::complete(sides));
        judgement.checks.extend(unreal.into_iter().chain(absent).chain(checks::served(&candidates)));
        judgement.checks.extend(candidates.iter().filter_map(checks::soak));
        if can_compare {
            against_baseline(&mut judgement, sides, rules);
        }
        judgement.checks.extend(checks::slos(&candidates, rules.slos.is_some()));
    }
    let left_out = listed(left_out.into_iter());
    judgement.findings.extend(left_out.map(|all| remarks::note("left_out", format!("Left out: {all}."), "")));

    let of_checks = judgement.checks.iter().map(|check| check.verdict);
    judgement.verdict =
        of_checks.chain(judgement.figures.iter().map(|one| one.verdict)).max().unwrap_or_default();
    judgement.settle = judgement.settle.filter(|_| judgement.verdict == Verdict::Undecided);
    judgement
}

fn against_baseline(judgement: &mut Judgement, sides: [&[Run]; 2], rules: &Rules) {
    // The failures of a point that was cut short are real, and may be why it was. Its figures are not.
    judgement.checks.extend(checks::faults(&pairing::pairs(sides, |_| true)));
    let pairs = pairing::pairs(sides, |point| point.is_complete);

    let differences = likeness::differences(sides);
    let barring: Vec<&Difference> = differences.iter().filter(|one| likeness::bars_the_gate(one)).collect();
    let unlike = likeness::unlike_lengths(&pairs);
    judgement.checks.push(checks::same_work(&barring, &unlike, rules.allow_different));
    judgement.checks.extend(checks::points(&pairs));
    if rules.allow_different || barring.is_empty() {
        judgement.checks.extend(checks::accuracy(&pairs, rules.accuracy_tolerance));
    }
    let allowed = likeness::lengths_sentence(&unlike).filter(|_| rules.allow_different);
    judgement.findings.extend(allowed.map(|lengths| remarks::note("different_work", lengths, "")));

    let is_comparable =
        |key| rules.allow_different || (barring.is_empty() && unlike.iter().all(|(other, _)| *other != key));
    let (skipped, rows): (Vec<Row>, Vec<Row>) = pairing::rows(&pairs, &Figure::GATED, &is_comparable)
        .into_iter()
        .partition(|row| figures::does_not_apply(row, &rules.tolerances));
    judgement.figures = figures::judge(&rows, &rules.tolerances);
    judgement.settle = figures::advise(&rows, &judgement.figures, &rules.tolerances);
    judgement.findings.extend(remarks::on_noise(&rows).into_iter().chain(not_judged(&skipped)));
    judgement.differences = differences;
}

/// That neither side speculates goes without saying.
fn not_judged(skipped: &[Row]) -> Option<Finding> {
    let notable = skipped.iter().filter(|row| !row.figure.is_acceptance() || row.values[1].is_some());
    let all = listed(notable.map(|row| format!("{} at {}", row.figure.name(), row.key)))?;
    Some(remarks::note(
        "not_judged",
        format!("The baseline has no {all}, so there is nothing to judge it by."),
        "",
    ))
}
