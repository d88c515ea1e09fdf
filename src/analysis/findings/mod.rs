//! Findings: small pure rules over a point's figures, or over a sweep's. A false alarm is a bug.

mod client;
mod errors;
mod lengths;
mod load;
mod parts;
mod server;
mod soak;
mod speculation;
mod stream;
mod sweep;
#[cfg(test)]
mod tests;
mod time;
mod workloads;

use std::cmp::Reverse;
use std::collections::HashSet;

use super::evidence::Evidence;
use super::setup::{Aspect, Difference};
use super::tally::Tally;
use super::timeline::Timeline;
use super::{Finding, PointSummary, Severity, SoakResult};
use crate::model::record::RunInfo;

/// Every rule, most important first.
const RULES: &[(&str, Rule)] = &[
    ("one_shard", Rule::Sweep(parts::one_shard)),
    ("shards_apart", Rule::Point(parts::shards_apart)),
    ("server_log", Rule::Point(server::server_log)),
    ("failures", Rule::Point(errors::failures)),
    ("harmony_errors", Rule::Point(errors::harmony_errors)),
    ("suspect_output", Rule::Point(errors::suspect_output)),
    ("accuracy_falls", Rule::Sweep(workloads::accuracy_falls)),
    ("unmarked_answers", Rule::Point(workloads::unmarked_answers)),
    ("backlog", Rule::Point(workloads::backlog)),
    ("overload", Rule::Point(workloads::overload)),
    ("skipped_rows", Rule::Sweep(workloads::skipped_rows)),
    ("counter_reset", Rule::Point(server::counter_reset)),
    ("client_lag", Rule::Point(client::client_lag)),
    ("foreign_traffic", Rule::Point(server::foreign_traffic)),
    ("stall", Rule::OverTime(time::stall, soak::stall)),
    ("censored_latency", Rule::Point(errors::censored_latency)),
    ("prefix_cache_hits", Rule::Point(lengths::prefix_cache_hits)),
    ("prefix_cache_misses", Rule::Point(workloads::prefix_cache_misses)),
    ("buffered_stream", Rule::Point(stream::buffered_stream)),
    ("coarse_chunks", Rule::Point(stream::coarse_chunks)),
    ("slow_trailer", Rule::Point(stream::slow_trailer)),
    ("input_mismatch", Rule::Point(lengths::input_mismatch)),
    ("output_overrun", Rule::Point(lengths::output_overrun)),
    ("output_shortfall", Rule::Point(lengths::output_shortfall)),
    ("estimated_tokens", Rule::Point(lengths::estimated_tokens)),
    ("synthetic_speculation", Rule::Point(speculation::synthetic_speculation)),
    ("low_acceptance", Rule::Point(speculation::low_acceptance)),
    ("acceptance_falls", Rule::Sweep(speculation::acceptance_falls_with_load)),
    ("acceptance_falls", Rule::OverTime(speculation::acceptance_falls_with_time, soak::acceptance_falls)),
    ("queueing", Rule::Point(load::queueing)),
    ("uneven_replicas", Rule::Point(parts::uneven_replicas)),
    ("preemptions", Rule::Point(server::preemptions)),
    ("throughput_drop", Rule::Sweep(sweep::throughput_drop)),
    ("drift", Rule::OverTime(time::drift, soak::drift)),
    ("error_burst", Rule::OverTime(time::error_burst, soak::error_burst)),
    ("single_wave", Rule::Point(load::single_wave)),
    ("harmony_lower_bound", Rule::Point(errors::harmony_lower_bound)),
    ("no_answer", Rule::Point(stream::no_answer)),
    ("gpu_throttled", Rule::Point(server::gpu_throttled)),
    ("no_metrics", Rule::Point(server::no_metrics)),
    ("partial_counters", Rule::Point(server::partial_counters)),
    ("skipped_points", Rule::Sweep(sweep::skipped_points)),
    ("resumed", Rule::Sweep(sweep::resumed)),
    ("unequal_prompts", Rule::Sweep(sweep::unequal_prompts)),
    ("lockstep", Rule::Point(load::lockstep)),
    ("few_samples", Rule::Point(load::few_samples)),
];

enum Rule {
    Point(PointRule),
    /// One for an ordinary point, and one for a soak.
    OverTime(PointRule, PointRule),
    Sweep(fn(&Sweep<'_>) -> Option<RemarkOn>),
}

type PointRule = fn(&Facts<'_>) -> Option<Remark>;
/// A remark, and the ids of the points that it concerns.
type RemarkOn = (Remark, Vec<String>);

struct Facts<'a> {
    run: &'a RunInfo,
    point: &'a PointSummary,
    evidence: &'a Evidence,
    timeline: &'a Timeline,
    soak: Option<&'a SoakResult>,
}

#[derive(Clone, Copy)]
pub(super) struct Sweep<'a> {
    pub run: &'a RunInfo,
    pub points: &'a [PointSummary],
}

/// What a rule has to say.
struct Remark {
    severity: Severity,
    /// Of several points with the same finding, the one with the greatest weight speaks for all.
    weight: f64,
    message: String,
    advice: String,
}

impl Remark {
    fn warning(weight: f64, message: String, advice: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, weight, message, advice: advice.into() }
    }

    fn note(weight: f64, message: String, advice: impl Into<String>) -> Self {
        Self { severity: Severity::Note, ..Self::warning(weight, message, advice) }
    }

    /// A note instead, if the matter is `slight`.
    fn unless(self, slight: bool) -> Self {
        Self { severity: if slight { Severity::Note } else { self.severity }, ..self }
    }

    fn raise(self, code: &str, points: Vec<String>) -> Raised {
        let Self { severity, weight, message, advice } = self;
        Raised { weight, finding: Finding { code: code.to_owned(), severity, message, advice, points } }
    }
}

pub(super) struct Raised {
    pub finding: Finding,
    weight: f64,
}

pub(super) fn of_point(
    run: &RunInfo,
    point: &PointSummary,
    tally: &Tally,
    soak: Option<&SoakResult>,
) -> Vec<Raised> {
    let facts = Facts { run, point, evidence: &tally.evidence, timeline: &tally.timeline, soak };
    let apply = |(code, rule): &(&str, Rule)| match rule {
        Rule::OverTime(_, rule) if soak.is_some() => Some(rule(&facts)?.raise(code, vec![point.id.clone()])),
        Rule::Point(rule) | Rule::OverTime(rule, _) => {
            Some(rule(&facts)?.raise(code, vec![point.id.clone()]))
        }
        Rule::Sweep(_) => None,
    };
    let mut raised: Vec<Raised> = RULES.iter().filter_map(apply).collect();
    raised.sort_by_key(|raised| Reverse(raised.finding.severity));
    raised
}

/// The sweep's own findings, and one for each code that its points raised.
pub(super) fn of_run(sweep: &Sweep<'_>, of_points: &[Raised]) -> Vec<Finding> {
    let apply = |(code, rule): &(&str, Rule)| match rule {
        Rule::Sweep(rule) => rule(sweep).map(|(remark, points)| remark.raise(code, points).finding),
        Rule::Point(_) | Rule::OverTime(..) => merged(
            of_points.iter().filter(|raised| raised.finding.code == *code).collect(),
            sweep.points.len(),
        ),
    };
    let mut findings: Vec<Finding> = RULES.iter().filter_map(apply).collect();
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}

/// For runs that share a label, and so a curve, without being alike.
pub(super) fn mixed_setup(mut differences: Vec<Difference>, points: &[PointSummary]) -> Option<Finding> {
    differences.retain(|difference| difference.aspect != Aspect::Meta);
    let mut named = HashSet::new();
    differences.retain(|difference| named.insert(difference.what.clone()));
    let listed: Vec<String> = differences.iter().map(Difference::to_string).collect();
    let message = format!("These runs share a label, and so a curve, but differ in {}.", listed.join(", "));
    let remark =
        Remark::warning(0.0, message, "To keep them apart, give `report` a --label for each archive.")
            .unless(differences.iter().all(|difference| difference.aspect == Aspect::Tuning));
    let ids = points.iter().map(|point| point.id.clone()).collect();
    (!listed.is_empty()).then(|| remark.raise("mixed_setup", ids).finding)
}

fn merged(raised: Vec<&Raised>, all_points: usize) -> Option<Finding> {
    let gravest = raised
        .iter()
        .rev()
        .max_by(|a, b| a.finding.severity.cmp(&b.finding.severity).then(a.weight.total_cmp(&b.weight)))?;
    let mut finding = gravest.finding.clone();
    let at = finding.points.concat();
    let all_alike = raised.iter().all(|other| other.finding.message == finding.message);
    let place = match raised.len() {
        _ if all_points == 1 => String::new(),
        1 => format!("At {at}, "),
        count if count == all_points && all_alike => "At each point, ".to_owned(),
        count if count == all_points => format!("At every point. At {at}, "),
        count => format!("At {count} of {all_points} points. At {at}, "),
    };
    let starts_a_sentence =
        finding.message.as_bytes().get(1).is_some_and(|second| !second.is_ascii_uppercase());
    if let Some(first) = finding.message.get_mut(..1).filter(|_| starts_a_sentence && !place.is_empty()) {
        first.make_ascii_lowercase();
    }
    finding.message.insert_str(0, &place);
    finding.points = raised.iter().flat_map(|raised| raised.finding.points.clone()).collect();
    Some(finding)
}

/// `6.1%`, `40%`; a share that is neither none nor all never rounds to either.
fn percent(share: f64) -> String {
    match share * 100.0 {
        tiny if tiny > 0.0 && tiny < 0.1 => "under 0.1%".to_owned(),
        nearly if nearly > 99.0 && nearly < 100.0 => "over 99%".to_owned(),
        small if small < 10.0 => format!("{small:.1}%"),
        large => format!("{large:.0}%"),
    }
}

/// `3 of 40 replies`.
fn out_of(part: u64, whole: u64, plural: &str) -> String {
    format!("{part} of {whole} {plural}")
}
