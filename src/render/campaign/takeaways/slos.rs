//! The highest load of a series that met its SLOs, and what the others missed.

use super::scaling::throughput;
use crate::analysis::{Shortfall, why_undecided};
use crate::base::text::{distinct, listed};
use crate::base::units;
use crate::render::campaign::series::{LoadRepeats, WorkloadSeries};
use crate::render::slo;
use crate::render::words::{capitalised, joined_with_and};

pub(super) fn sentences(series: &WorkloadSeries<'_>) -> Vec<String> {
    if !series.has_slos() {
        let at_peak = series.fastest_served().and_then(|peak| Some((peak.load, efficiency(&peak)?)));
        return Vec::from_iter(at_peak.map(|(load, efficiency)| format!("At {load} it has {efficiency}.")));
    }
    let loads = series.finished_loads();
    let mut sentences = Vec::new();
    let highest_met = loads.iter().rposition(LoadRepeats::has_met_slos);
    match highest_met {
        Some(index) => {
            sentences.extend(met(series, &loads, &loads[index]));
            sentences.extend(loads[index + 1..].iter().find_map(missed));
            sentences.extend(loads[..index].iter().rev().find_map(missed).map(|miss| format!("But {miss}")));
        }
        None => {
            let has_several = loads.len() > 1 && loads.iter().all(|repeats| missed(repeats).is_some());
            sentences.extend(has_several.then(|| "No measured load met the SLOs.".to_owned()));
            sentences.extend(loads.iter().find_map(missed));
        }
    }
    sentences.extend(unjudged(series, &loads));
    let results = series.points.iter().filter_map(|point| point.summary.slo.as_ref());
    let undecided = results.flat_map(|slo| slo.undecided()).next();
    sentences.extend(undecided.map(|target| format!("The target {}.", why_undecided(target))));
    if slo::by_targets(series.summaries()).len() > 1 {
        sentences.push("The points have different SLOs, and each is held to its own.".to_owned());
    }
    sentences.into_iter().map(capitalised).collect()
}

/// A series in one sentence.
pub(super) fn brief(series: &WorkloadSeries<'_>) -> Option<String> {
    let (repeats, verdict) = match series.best_within_slos() {
        Some(best) => (best, ", the best within the SLOs"),
        None if series.has_slos() => return Some("No load is known to meet the SLOs.".to_owned()),
        None => match series.fastest_served() {
            Some(peak) => (peak, ""),
            None => return Some("No load was served in full.".to_owned()),
        },
    };
    let main = series.main_metrics();
    let (name, p95) = (main.latency.title(), repeats.range(main.latency_p95(), units::latency)?);
    Some(format!("{} and {name} p95 {p95} at {}{verdict}.", throughput(&repeats)?, repeats.load))
}

fn met(series: &WorkloadSeries<'_>, loads: &[LoadRepeats<'_>], highest: &LoadRepeats<'_>) -> Vec<String> {
    let result = |repeats: &LoadRepeats<'_>| {
        let efficiency = efficiency(repeats).map(|text| format!(" ({text})")).unwrap_or_default();
        throughput(repeats).map(|rate| format!(", with {rate}{efficiency}")).unwrap_or_default()
    };
    let mut sentences = vec![if loads.len() == 1 {
        let efficiency = efficiency(highest).map(|text| format!(", at {text}")).unwrap_or_default();
        format!("{} met the SLOs{efficiency}.", highest.load)
    } else if loads.iter().all(LoadRepeats::has_met_slos) {
        format!("The SLOs are met at every load up to {}{}.", highest.load, result(highest))
    } else {
        format!("The highest load within the SLOs is {}{}.", highest.load, result(highest))
    }];
    if let Some(best) = series.best_within_slos().filter(|best| best.load != highest.load) {
        sentences.push(format!("The best within them is {}{}.", best.load, result(&best)));
    }
    let shortfall = highest.points.iter().find_map(|point| point.summary.shortfall());
    sentences.extend(shortfall.map(|shortfall| {
        match shortfall {
            Shortfall::QueueUnclear => "That point was too short to show that the server keeps up.",
            Shortfall::HeldBack => "The client held back the load there.",
            Shortfall::Failures => "Requests failed there, which no target limits.",
        }
        .to_owned()
    }));
    sentences
}

/// Each target that the load missed, and by how much. Absent if it missed none.
fn missed(repeats: &LoadRepeats<'_>) -> Option<String> {
    let results = repeats.points.iter().filter_map(|point| point.summary.slo.as_ref());
    let misses: Vec<_> = results.filter(|slo| slo.has_miss()).collect();
    let all = repeats.points.iter().filter(|point| point.summary.slo.is_some()).count();
    let targets = joined_with_and(&misses.first()?.misses_with_margins());
    Some(if all == 1 {
        format!("{} missed {targets}.", repeats.load)
    } else {
        format!(
            "{} missed the SLOs in {} of {all} repeats, for example {targets}.",
            repeats.load,
            misses.len()
        )
    })
}

/// `450 tok/s per GPU and $0.42 per million output tokens`.
fn efficiency(repeats: &LoadRepeats<'_>) -> Option<String> {
    let main = repeats.main_metrics();
    let parts = [
        repeats.throughput_per_gpu().map(|rate| format!("{rate} {} per GPU", main.unit)),
        repeats.cost().map(|cost| format!("a cost of {cost} per million {}", main.priced_tokens)),
    ];
    parts.into_iter().flatten().reduce(|per_gpu, cost| format!("{per_gpu} and {cost}"))
}

/// The loads that say nothing either way, so that none is taken for a miss or a pass.
fn unjudged(series: &WorkloadSeries<'_>, finished: &[LoadRepeats<'_>]) -> Vec<String> {
    let points = finished.iter().flat_map(|repeats| &repeats.points);
    let without_slos =
        points.filter(|point| point.summary.slo.is_none()).map(|point| point.name.replace(", ", " in "));
    let without_slos = listed(without_slos);
    let workload = series.points[0].summary.workload;
    let planned = series.run().plan.points.iter().filter(|point| point.workload == workload);
    let unfinished = planned.filter(|point| finished.iter().all(|repeats| repeats.load != point.load));
    let unfinished = listed(distinct(unfinished.map(|point| point.load.to_string())).into_iter());
    let sentences = [
        without_slos.map(|loads| format!("No SLO was set for {loads}.")),
        unfinished.map(|loads| format!("There is no finished measurement at {loads}.")),
    ];
    sentences.into_iter().flatten().collect()
}
