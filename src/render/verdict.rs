//! The answer of a search, a soak or an accuracy test, in sentences. The first is the answer itself. Nothing here is escaped.

use super::soak;
use crate::analysis::{AccuracyVerdict, PointSummary, ReferenceTest, Summary};
use crate::base::units::number;
use crate::model::plan::SearchPlan;

/// None for an ordinary run.
pub(crate) fn sentences(summary: &Summary) -> Vec<String> {
    match (&summary.soak, summary.run.plan.goal.search()) {
        (Some(result), _) => soak::sentences(summary, result),
        (_, Some(range)) => search(summary, range),
        _ => accuracy(summary).unwrap_or_default(),
    }
}

/// The worst of the points' verdicts against `--reference`.
pub(crate) fn of_accuracy(summary: &Summary) -> Option<(AccuracyVerdict, &PointSummary)> {
    summary
        .points
        .iter()
        .filter_map(|point| Some((point.accuracy.as_ref()?.test?.verdict, point)))
        .max_by_key(|(verdict, _)| *verdict)
}

fn accuracy(summary: &Summary) -> Option<Vec<String>> {
    let (verdict, point) = of_accuracy(summary)?;
    let accuracy = point.accuracy.as_ref()?;
    let (ReferenceTest { reference, threshold, detectable, .. }, [lowest, highest]) =
        accuracy.test.zip(accuracy.bounds)?;
    let score = if lowest == highest {
        format!("{lowest:.2}")
    } else {
        format!("between {lowest:.2} and {highest:.2}")
    };
    let scored = format!("with {} it scored {score}", point.load());
    let answer = match verdict {
        AccuracyVerdict::Fail => format!("Accuracy FAILED: {scored}."),
        _ if threshold <= 0.0 => "Accuracy has no verdict: so few questions could fail no score.".to_owned(),
        AccuracyVerdict::Undecided => {
            format!("Accuracy has no verdict: {scored}, so the questions without a mark could decide it.")
        }
        AccuracyVerdict::Pass if summary.partial => {
            "Accuracy has no verdict, since not every load was measured.".to_owned()
        }
        AccuracyVerdict::Pass => "Accuracy passed at every load.".to_owned(),
    };
    let test = format!(
        "Against the reference of {reference}, a score from {threshold:.3} passes. With this many questions, a true loss of {detectable:.3} points fails four times in five."
    );
    Some(vec![answer, test])
}

fn missed(point: &PointSummary) -> Option<String> {
    let targets: Vec<String> = point.slo.as_ref()?.missed().map(crate::analysis::with_value).collect();
    (!targets.is_empty()).then(|| format!("With {}, it missed {}.", point.load(), targets.join(" and ")))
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
    let at_the_edge = summary.points.iter().filter(|point| point.load() == edge.load()).count();
    let confirmed = match capacity.met_by.len() {
        met if met < at_the_edge => format!("in {met} of {at_the_edge} measurements"),
        _ => "twice".to_owned(),
    };
    let above = match &capacity.missed_by {
        Some(id) => point(id).and_then(missed),
        None => Some("That is the top of the range: widen it to find the edge.".to_owned()),
    };
    let met = format!(
        "That load met the SLOs {confirmed}, the last time at {output} output tokens/s and a goodput of {goodput} requests/s."
    );
    [format!("Capacity: {at_least}{}.", edge.load()), met].into_iter().chain(above).collect()
}

fn without_capacity(summary: &Summary, range: SearchPlan) -> Vec<String> {
    let finished = || summary.points.iter().filter(|point| point.stop_reason.is_complete());
    if summary.partial {
        let best = finished()
            .filter(|point| point.slo.as_ref().is_some_and(|slo| slo.met))
            .max_by(|a, b| a.load().order(b.load()));
        let so_far =
            best.map(|point| format!("The highest load that has met the SLOs so far is {}.", point.load()));
        return std::iter::once("The search did not finish, so it has no capacity.".to_owned())
            .chain(so_far)
            .collect();
    }
    let answer =
        format!("No load from {} to {} met the SLOs twice.", range.lowest, range.load(range.highest));
    // The search ends by measuring the two sides of where the edge would be.
    let mut last: Vec<&PointSummary> = finished().filter(|point| point.repeat == 2).collect();
    last.sort_by(|a, b| a.load().order(b.load()));
    std::iter::once(answer).chain(last.into_iter().filter_map(missed).take(2)).collect()
}
