//! The answer of a search or a soak, in sentences. The first is the answer itself. Nothing here is escaped.

use super::phrases::number;
use super::{slo, soak};
use crate::analysis::{PointSummary, Summary};
use crate::plan::SearchPlan;
use crate::text::counted;

/// None for an ordinary run.
pub(crate) fn sentences(summary: &Summary) -> Vec<String> {
    match (&summary.soak, summary.run.plan.search) {
        (Some(result), _) => soak::sentences(summary, result),
        (_, Some(range)) => search(summary, range),
        _ => Vec::new(),
    }
}

fn users(point: &PointSummary) -> String {
    counted(point.concurrency.unwrap_or_default().into(), "user")
}

fn missed(point: &PointSummary) -> Option<String> {
    let targets: Vec<String> = point.slo.as_ref()?.missed().map(slo::with_value).collect();
    (!targets.is_empty()).then(|| format!("With {}, it missed {}.", users(point), targets.join(" and ")))
}

fn search(summary: &Summary, range: SearchPlan) -> Vec<String> {
    let point = |id: &String| summary.points.iter().find(|point| point.id == *id);
    let Some((capacity, edge)) =
        summary.capacity.as_ref().and_then(|capacity| Some((capacity, point(capacity.met_by.last()?)?)))
    else {
        return without_capacity(summary, range);
    };
    let at_least = if capacity.missed_by.is_none() { "at least " } else { "" };
    let (output, goodput) =
        (number(edge.rates.output_tokens_per_s), number(edge.slo.as_ref().and_then(|slo| slo.goodput_per_s)));
    let at_the_edge = summary.points.iter().filter(|point| point.concurrency == edge.concurrency).count();
    let confirmed = match capacity.met_by.len() {
        met if met < at_the_edge => format!("in {met} of {at_the_edge} measurements"),
        _ => "twice".to_owned(),
    };
    let above = match &capacity.missed_by {
        Some(id) => point(id).and_then(missed),
        None => Some("That is the top of the range: widen --concurrency to find the edge.".to_owned()),
    };
    let met = format!(
        "That load met the SLOs {confirmed}, the last time at {output} output tokens/s and a goodput of {goodput} requests/s."
    );
    [format!("Capacity: {at_least}{}.", users(edge)), met].into_iter().chain(above).collect()
}

fn without_capacity(summary: &Summary, range: SearchPlan) -> Vec<String> {
    let finished = || summary.points.iter().filter(|point| point.stop_reason.is_complete());
    if summary.partial {
        let best = finished()
            .filter(|point| point.slo.as_ref().is_some_and(|slo| slo.met))
            .max_by_key(|point| point.concurrency);
        let so_far =
            best.map(|point| format!("The highest load that has met the SLOs so far is {}.", users(point)));
        return std::iter::once("The search did not finish, so it has no capacity.".to_owned())
            .chain(so_far)
            .collect();
    }
    let answer = format!("No load from {} to {} met the SLOs twice.", range.lowest, range.highest);
    // The search ends by measuring the two sides of where the edge would be.
    let mut last: Vec<&PointSummary> = finished().filter(|point| point.repeat == 2).collect();
    last.sort_by_key(|point| point.concurrency);
    std::iter::once(answer).chain(last.into_iter().filter_map(missed).take(2)).collect()
}
