//! The gate's verdict in sentences.

use std::collections::{BTreeMap, BTreeSet};

use super::wording;
use crate::analysis::Severity;
use crate::base::units::number;
use crate::compare::gate::{GateVerdict, JudgedMetric, Judgement, VerdictReason};
use crate::compare::sample_size::{Remedy, SampleSizeAdvice};
use crate::compare::{UnknownNoise, metrics};
use crate::model::metric::{Metric, Unit};

/// The first reason for the verdict in the order of judging, and what to do about it.
pub(super) fn conclusion(judgement: &Judgement) -> String {
    let mut text = match judgement.verdict {
        GateVerdict::Pass if judgement.metrics.is_empty() => "Every point meets the SLOs.".to_owned(),
        GateVerdict::Pass => {
            "A loss beyond the tolerance is ruled out for every metric at every point.".to_owned()
        }
        GateVerdict::Fail => why_not_passed(judgement, "that fail"),
        GateVerdict::Undecided => why_not_passed(judgement, "without a verdict"),
    };
    let warnings = judgement.findings.iter().filter(|finding| finding.severity == Severity::Warning);
    let codes: BTreeSet<&str> = warnings.map(|finding| finding.code.as_str()).collect();
    if !codes.is_empty() {
        text += &format!(" The runs' own warnings put this in doubt: {}.", Vec::from_iter(codes).join(", "));
    }
    text
}

/// `qualifier` describes the metrics that have the gate's verdict.
fn why_not_passed(judgement: &Judgement, qualifier: &str) -> String {
    if let Some(check) = judgement.checks.iter().find(|check| check.verdict == judgement.verdict) {
        return check.message.clone();
    }
    let deciding: Vec<&JudgedMetric> =
        judgement.metrics.iter().filter(|judged| judged.verdict == judgement.verdict).collect();
    // Reversed, because `max_by` gives the last of equals and the first is wanted.
    let worst = deciding.iter().rev().max_by(|a, b| excess_loss(a).total_cmp(&excess_loss(b)));
    let mut text = worst.map(|judged| metric_sentence(judged)).unwrap_or_default();
    if deciding.len() > 1 {
        text += &format!(" It is one of {} metrics {qualifier}.", deciding.len());
    }
    if let Some(advice) = judgement.sample_size {
        text += &format!(" {}", advice_sentence(advice));
    }
    if !judgement.supported_tolerances.is_empty() {
        text += &format!(" {}", tolerance_sentence(&judgement.supported_tolerances));
    }
    text
}

fn tolerance_sentence(supported: &BTreeMap<Metric, f64>) -> String {
    let flag =
        |(metric, &share): (&Metric, &f64)| format!("--tolerance {metric}={}", wording::tolerance(share));
    let flags: Vec<String> = supported.iter().map(flag).collect();
    format!("As it is measured now, the noise supports {}.", flags.join(" "))
}

/// How far its worst case lies beyond its tolerance. One without a bound ranks above all others.
fn excess_loss(judged: &JudgedMetric) -> f64 {
    judged.at_worst.map_or(f64::INFINITY, |change| metrics::as_loss(judged.metric, change) - judged.tolerance)
}

pub(super) fn metric_sentence(judged: &JudgedMetric) -> String {
    let subject = format!("At {}, {}", judged.point, judged.metric);
    let went = format!(
        "{subject} went from {} to {}{} ({})",
        number(judged.baseline),
        number(judged.candidate),
        unit_suffix(judged.metric.unit()),
        wording::change(judged.change)
    );
    let at_worst = wording::change(judged.at_worst);
    let limit = wording::tolerance(judged.tolerance);
    match judged.reason {
        VerdictReason::WithinTolerance => {
            format!("{went}, with a confidence bound of {at_worst}: within the tolerance of {limit}.")
        }
        VerdictReason::Worse => format!("{went}: beyond the tolerance of {limit}, and beyond noise."),
        VerdictReason::TooNoisy => {
            format!(
                "{went}, with a confidence bound of {at_worst}: too noisy to tell at a tolerance of {limit}."
            )
        }
        VerdictReason::NoiseUnknown => {
            let why = match judged.why_noise_is_unknown {
                UnknownNoise::TooShort => "one so short a measurement does not show its noise",
                UnknownNoise::LongQueue => {
                    "a queue lasted for too much of the one measurement to show its noise"
                }
                UnknownNoise::OtherArrivals => {
                    "the sides met other arrivals: give both the same --seed, --num-prompts and --max-seconds"
                }
            };
            format!("{went}, but {why}.")
        }
        VerdictReason::NotComparable => format!("{subject} is not comparable."),
        VerdictReason::NotMeasured => match (judged.baseline, judged.candidate) {
            (None, None) if judged.metric == Metric::Goodput => {
                format!("{subject} needs an --slo to count by.")
            }
            (None, None) => format!("{subject} was measured on neither side."),
            (None, Some(_)) => format!("{subject} was not measured in the baseline."),
            (Some(_), None) => format!("{subject} was measured in the baseline, and not in the candidate."),
            (Some(_), Some(_)) => format!("{subject} was not measured in every repeat of the candidate."),
        },
    }
}

/// Empty where the metric's name tells its unit.
fn unit_suffix(unit: Unit) -> &'static str {
    match unit {
        Unit::Milliseconds => " ms",
        Unit::Gibibytes => " GiB",
        Unit::TokensPerSecond
        | Unit::InputsPerSecond
        | Unit::RequestsPerSecond
        | Unit::TokensPerStep
        | Unit::Share
        | Unit::Count => "",
    }
}

fn advice_sentence(advice: SampleSizeAdvice) -> String {
    let SampleSizeAdvice { count, remedy, assumes_change, is_lower_bound } = advice;
    let Some(count) = count else {
        let why = if assumes_change {
            "the change is too near the tolerance: choose another --tolerance"
        } else {
            "the noise is too large: measure longer points, use a quieter machine or widen --tolerance"
        };
        return format!("No likely number of repeats would settle it, as {why}.");
    };
    let amount = remedy.in_words(count);
    if is_lower_bound {
        return format!("Try {amount}: that may settle it, and will show how many it takes.");
    }
    let preface = match remedy {
        Remedy::CandidateRuns | Remedy::RunsEachSide => "Runs differ by more than repeats can average out. ",
        Remedy::RepeatsEachSide | Remedy::CandidateRepeats => "",
    };
    let premise = if assumes_change { "the changes are as they look" } else { "nothing has changed" };
    format!("{preface}If {premise}, {amount} would settle it 9 times in 10.")
}
