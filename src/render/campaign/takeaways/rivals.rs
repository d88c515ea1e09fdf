//! Which of the configurations that ran one workload has the most output at which loads.

use super::Takeaway;
use crate::analysis::setup::{Aspect, Difference};
use crate::base::text::distinct;
use crate::compare::are_similar_replies;
use crate::model::plan::{Load, RunKind};
use crate::render::campaign::series::LoadRepeats;
use crate::render::campaign::{Section, WorkloadSeries};

const MAX_WORKLOADS: usize = 4;
/// Starts of one server often differ by a few percent.
const MIN_LEAD: f64 = 0.05;

struct LeadAtLoad<'a> {
    load: Load,
    outcome: Outcome<'a>,
    /// Over the next best, as a share.
    lead: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome<'a> {
    Leads(&'a str),
    /// It has the most output, but only of the requests that it did not fail.
    Fails(&'a str),
    TooClose,
}

pub(super) fn of(section: &Section<'_>) -> Vec<Takeaway> {
    if !matches!(section.kind, RunKind::Sweep | RunKind::Rounds) {
        return Vec::new();
    }
    // By the lengths that were asked for, since one engine may be held to them and another not.
    let key = |series: &WorkloadSeries<'_>| {
        (series.points[0].summary.workload, series.run().dataset.short_name().to_owned())
    };
    let mut groups: Vec<Vec<&WorkloadSeries<'_>>> = Vec::new();
    for series in &section.series {
        match groups.iter_mut().find(|group| key(group[0]) == key(series)) {
            Some(group) => group.push(series),
            None => groups.push(vec![series]),
        }
    }
    let takeaway = |rivals: &Vec<&WorkloadSeries<'_>>| {
        if rivals.iter().all(|series| series.curve.name == rivals[0].curve.name) {
            return None;
        }
        let refusal = different_work(rivals).or_else(|| different_replies(rivals));
        let sentences = refusal.map(|sentence| vec![sentence]).or_else(|| leads(rivals))?;
        let subject = (groups.len() > 1).then(|| rivals[0].workload.clone());
        let warnings = distinct(rivals.iter().flat_map(|series| series.warnings()));
        Some(Takeaway { subject, sentences, warnings, ..Takeaway::default() })
    };
    groups.iter().filter_map(takeaway).take(MAX_WORKLOADS).collect()
}

/// Lines side by side invite a comparison, which is unfair if their servers were asked for different work.
fn different_work(rivals: &[&WorkloadSeries<'_>]) -> Option<String> {
    let (first, others) = rivals.split_first()?;
    others.iter().find_map(|other| {
        let mut differences = first.curve.differences_from(&other.curve);
        differences.retain(|difference| difference.aspect == Aspect::Work);
        let list =
            differences.iter().map(Difference::to_string).reduce(|list, next| format!("{list}, {next}"))?;
        Some(format!(
            "{} and {} are not comparable, since the request parameters differ: {list}.",
            first.curve.name, other.curve.name
        ))
    })
}

/// By the rule of `compare`: throughput depends on how long the replies are.
fn different_replies(rivals: &[&WorkloadSeries<'_>]) -> Option<String> {
    let (first, others) = rivals.split_first()?;
    for other in others {
        for point in &first.points {
            let Some(own) = point.summary.mean_output_tokens else { continue };
            let at_load =
                other.summaries().into_iter().filter(|theirs| theirs.load() == point.summary.load());
            let mut lengths = at_load.filter_map(|theirs| theirs.mean_output_tokens);
            if let Some(theirs) = lengths.find(|&theirs| !are_similar_replies(own, theirs)) {
                return Some(format!(
                    "{} and {} are not comparable, since their mean OSL is {own:.0} against {theirs:.0} at {}.",
                    first.curve.name,
                    other.curve.name,
                    point.summary.load()
                ));
            }
        }
    }
    None
}

fn leads(rivals: &[&WorkloadSeries<'_>]) -> Option<Vec<String>> {
    let loads_of_each: Vec<Vec<LoadRepeats<'_>>> =
        rivals.iter().map(|series| series.finished_loads()).collect();
    let at_load = |first: &LoadRepeats<'_>| {
        let mut all = Vec::new();
        for (series, loads) in rivals.iter().zip(&loads_of_each) {
            all.push((series.curve.name.as_str(), loads.iter().find(|repeats| repeats.load == first.load)?));
        }
        all.sort_by(|(_, a), (_, b)| b.mean_throughput().total_cmp(&a.mean_throughput()));
        let [(name, best), (_, next), ..] = all[..] else { return None };
        let lead = best.mean_throughput() / next.mean_throughput() - 1.0;
        let slowest_of_best = best.throughputs().fold(f64::INFINITY, f64::min);
        let are_apart = next.throughputs().all(|rate| rate < slowest_of_best);
        let outcome = if best.has_failures() {
            Outcome::Fails(name)
        } else if lead >= MIN_LEAD && are_apart {
            Outcome::Leads(name)
        } else {
            Outcome::TooClose
        };
        Some(LeadAtLoad { load: first.load, outcome, lead })
    };
    let leads: Vec<LeadAtLoad<'_>> = loads_of_each.first()?.iter().filter_map(at_load).collect();
    let ranges: Vec<&[LeadAtLoad<'_>]> = leads.chunk_by(|a, b| a.outcome == b.outcome).collect();
    let clauses =
        ranges.iter().map(|range| clause(range)).reduce(|clauses, next| format!("{clauses}; {next}"))?;
    let mut sentences = vec![format!("In {}, {clauses}.", rivals[0].main_metrics().name)];
    let led: Vec<&[LeadAtLoad<'_>]> =
        ranges.into_iter().filter(|range| matches!(range[0].outcome, Outcome::Leads(_))).collect();
    for pair in led.windows(2).filter(|pair| pair[0][0].outcome != pair[1][0].outcome) {
        sentences.push(format!("The curves cross between {} and {}.", pair[0].last()?.load, pair[1][0].load));
    }
    for series in rivals {
        if series.points.iter().any(|point| point.summary.requests.suspect > 0) {
            sentences.push(format!(
                "The output of {} includes replies that look corrupt or are empty.",
                series.curve.name
            ));
        }
    }
    sentences.push("These leads are not tested against noise.".to_owned());
    Some(sentences)
}

fn clause(range: &[LeadAtLoad<'_>]) -> String {
    let loads = match range {
        [first, .., last] => format!("from {} to {}", first.load, last.load),
        _ => format!("at {}", range[0].load),
    };
    let leader = match range[0].outcome {
        Outcome::Leads(name) => name,
        Outcome::Fails(name) => {
            return format!("none leads {loads}, where {name} has the most but fails requests");
        }
        Outcome::TooClose => return format!("the best are too close to tell {loads}"),
    };
    let lead = range.iter().map(|at_load| at_load.lead).fold(0.0, f64::max);
    let up_to = if range.len() > 1 { "up to " } else { "" };
    let by = if lead.is_finite() { format!(", by {up_to}{:.0}%", 100.0 * lead) } else { String::new() };
    format!("{leader} leads {loads}{by}")
}
