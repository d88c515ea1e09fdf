//! The gate: a candidate against its SLOs and a baseline.

mod checks;
mod outliers;
mod regressions;
mod supported_tolerance;
mod tolerance;

use std::collections::BTreeMap;

use serde::Serialize;

pub(crate) use self::regressions::{JudgedMetric, VerdictReason};
pub(crate) use self::tolerance::Tolerance;
use super::pairing::{self, MetricPair, PointPair};
use super::sample_size::SampleSizeAdvice;
use super::{ComparedRun, PointKey, RunOrigin, SECOND, comparability, findings, metrics};
use crate::analysis::Finding;
use crate::analysis::setup::Difference;
use crate::base::text::listed;
use crate::model::metric::Metric;
use crate::model::slo::Slo;

#[derive(Debug, Default)]
pub(crate) struct GateRules {
    pub tolerances: Vec<Tolerance>,
    /// If present, they replace the candidate's own.
    pub slos: Option<Vec<Slo>>,
    pub allow_different: bool,
    /// In points of the score.
    pub accuracy_tolerance: f64,
}

/// The runs that could be read, the earliest first, and what reading them showed.
#[derive(Debug, Default)]
pub(crate) struct GateInput {
    pub candidates: Vec<ComparedRun>,
    pub baselines: Vec<ComparedRun>,
    /// A check for each archive that is damaged or could not be verified.
    pub integrity_problems: Vec<GateCheck>,
    /// A check for each `--baseline` that gave no run to judge by.
    pub missing_baselines: Vec<GateCheck>,
    /// The path of each archive that is not used, with the reason.
    pub left_out: Vec<String>,
}

/// A later one outranks an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GateVerdict {
    Pass,
    #[default]
    #[serde(rename = "no_verdict")]
    Undecided,
    Fail,
}

/// A verdict on anything but the change of a metric.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct GateCheck {
    pub name: &'static str,
    /// What tells checks of one name apart: an SLO, a point or an archive.
    pub subject: Option<String>,
    pub verdict: GateVerdict,
    pub message: String,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Judgement {
    pub verdict: GateVerdict,
    pub simulated: bool,
    pub candidates: Vec<RunOrigin>,
    pub baselines: Vec<RunOrigin>,
    /// In the order of judging.
    pub checks: Vec<GateCheck>,
    #[serde(rename = "figures")]
    pub metrics: Vec<JudgedMetric>,
    /// Present if there is no verdict, and noise keeps some metric from one.
    #[serde(rename = "settle")]
    pub sample_size: Option<SampleSizeAdvice>,
    /// With that, the wider tolerances within which this noise lets an unchanged build pass, as shares.
    pub supported_tolerances: BTreeMap<Metric, f64>,
    pub differences: Vec<Difference>,
    pub findings: Vec<Finding>,
}

impl GateRules {
    /// All that may be judged: the usual ones, and any other that has its own tolerance.
    pub fn metrics(&self) -> Vec<Metric> {
        [metrics::gated(false), metrics::gated(true), &self.metrics_with_tolerance()].concat()
    }

    fn metrics_with_tolerance(&self) -> Vec<Metric> {
        self.tolerances.iter().filter_map(|tolerance| tolerance.metric).collect()
    }

    fn pair_metrics(
        &self,
        pairs: &[PointPair<'_>],
        is_comparable: &dyn Fn(PointKey) -> bool,
    ) -> Vec<MetricPair> {
        let mut paired =
            pairing::pair_metrics(pairs, metrics::gated, &self.metrics_with_tolerance(), is_comparable);
        // `--tolerance throughput=` is that of whichever throughput a point has.
        paired.retain(|pair| pair.metric != Metric::OutputThroughput || !pair.key.workload.is_pooling());
        paired
    }
}

impl GateCheck {
    pub(super) fn new(name: &'static str, verdict: GateVerdict, message: impl Into<String>) -> Self {
        Self { name, subject: None, verdict, message: message.into() }
    }

    pub(super) fn about(self, subject: String) -> Self {
        Self { subject: Some(subject), ..self }
    }
}

pub(crate) fn judge(gate_input: GateInput, rules: &GateRules) -> Judgement {
    let GateInput { candidates, mut baselines, integrity_problems, missing_baselines, left_out } = gate_input;
    let outliers = outliers::remove(&mut baselines, rules);
    let sides = [baselines.as_slice(), candidates.as_slice()];
    let mut judgement = Judgement {
        simulated: sides.into_iter().flatten().any(ComparedRun::is_simulated),
        candidates: candidates.iter().map(ComparedRun::origin).collect(),
        baselines: baselines.iter().map(ComparedRun::origin).collect(),
        checks: checks::intact(integrity_problems),
        ..Judgement::default()
    };
    judgement.findings.extend(findings::inherited_warnings("the candidate", &candidates));
    judgement.findings.extend(findings::inherited_warnings("the baseline", &baselines));

    if !candidates.is_empty() {
        let mixes_simulated_and_real = comparability::mixes_simulated_and_real(sides);
        judgement.checks.extend(checks::complete(sides));
        if mixes_simulated_and_real {
            judgement.checks.push(checks::simulated_against_real());
        }
        judgement.checks.extend(missing_baselines);
        judgement.checks.extend(checks::served(&candidates));
        judgement.checks.extend(checks::stable_vectors(&candidates));
        judgement.checks.extend(candidates.iter().filter_map(checks::soak));
        if !mixes_simulated_and_real && !baselines.is_empty() {
            judge_against_baseline(&mut judgement, sides, rules);
        }
        judgement.checks.extend(checks::slos(&candidates, rules));
    }
    if let Some(list) = listed(outliers.into_iter().chain(left_out)) {
        judgement.findings.push(findings::note("left_out", format!("Left out: {list}."), ""));
    }

    let check_verdicts = judgement.checks.iter().map(|check| check.verdict);
    let metric_verdicts = judgement.metrics.iter().map(|judged| judged.verdict);
    judgement.verdict = check_verdicts.chain(metric_verdicts).max().unwrap_or_default();
    if judgement.verdict != GateVerdict::Undecided {
        judgement.sample_size = None;
        judgement.supported_tolerances.clear();
    }
    judgement
}

fn judge_against_baseline(judgement: &mut Judgement, sides: [&[ComparedRun]; 2], rules: &GateRules) {
    // The failures of a point that was cut short are real, and may be why it was. Its metrics are not used.
    judgement.checks.extend(checks::failure_rates(&pairing::all_points(sides)));
    judgement.findings.extend(findings::about_unseen_errors("the candidate", sides[SECOND]));
    let pairs = pairing::complete_points(sides);

    let differences = comparability::differences(sides);
    let blocking: Vec<&Difference> =
        differences.iter().filter(|difference| comparability::blocks_the_gate(difference)).collect();
    let mismatches = comparability::length_mismatches(&pairs);
    judgement.checks.push(checks::same_work(&blocking, &mismatches, rules));
    judgement.checks.push(checks::same_points(&pairs));
    if rules.allow_different || blocking.is_empty() {
        judgement.checks.extend(checks::accuracy(&pairs, rules.accuracy_tolerance));
    }
    if rules.allow_different
        && let Some(lengths) = comparability::describe_mismatches(&mismatches)
    {
        judgement.findings.push(findings::note("different_work", lengths, ""));
    }

    let is_comparable = |key| {
        rules.allow_different
            || (blocking.is_empty() && mismatches.iter().all(|mismatch| mismatch.key != key))
    };
    judgement.checks.extend(checks::keeps_up(&pairs, &is_comparable));
    let (applicable, skipped): (Vec<MetricPair>, Vec<MetricPair>) = rules
        .pair_metrics(&pairs, &is_comparable)
        .into_iter()
        .partition(|pair| regressions::is_applicable(pair, &rules.tolerances));
    judgement.metrics = regressions::judge(&applicable, &rules.tolerances);
    if judgement.metrics.iter().any(|judged| judged.reason.needs_more_data()) {
        judgement.sample_size = Some(regressions::advise_sample_size(&applicable, &rules.tolerances));
        judgement.supported_tolerances = supported_tolerance::advise(&applicable, &judgement.metrics);
    }
    judgement.findings.extend(findings::about_method(&applicable));
    judgement.findings.extend(about_skipped_metrics(&skipped));
    judgement.differences = differences;
}

fn about_skipped_metrics(skipped: &[MetricPair]) -> Option<Finding> {
    // It is not worth a note that neither side has speculative decoding.
    let notable =
        skipped.iter().filter(|pair| !metrics::is_acceptance(pair.metric) || pair.values[SECOND].is_some());
    let list = listed(notable.map(|pair| format!("{} at {}", pair.metric, pair.key)))?;
    let message = format!("The baseline has no {list}, so there is nothing to judge it by.");
    Some(findings::note("not_judged", message, ""))
}
