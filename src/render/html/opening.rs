//! The result in a few plain sentences. Repeats give a range, never a mean.

use super::series::{SeriesPoint, WorkloadSeries};
use super::words::{self, ValueRange, amount, joined_with_and, paragraph, saturating_sum};
use crate::analysis::{Curve, OpenLoop, Requests, SloTarget, why_undecided};
use crate::base::text::counted;
use crate::base::units;
use crate::model::metric::{Latency, Metric};
use crate::model::plan::Load;
use crate::render::slo;

const MAX_DESCRIBED_SERIES: usize = 4;

pub(super) struct OpeningParagraph {
    /// The series that it is about, where the page has several.
    pub subject: Option<String>,
    pub text: String,
}

/// The repeats of one load in one series. Never empty.
struct LoadRepeats<'a> {
    load: Load,
    points: Vec<&'a SeriesPoint<'a>>,
}

pub(super) fn paragraphs(curves: &[Curve], all: &[WorkloadSeries<'_>]) -> Vec<OpeningParagraph> {
    let mut paragraphs = Vec::new();
    if let Some(text) = comparison(all) {
        paragraphs.push(OpeningParagraph { subject: None, text });
    }
    let described = &all[..all.len().min(MAX_DESCRIBED_SERIES)];
    for series in described {
        if let Some(text) = describe(series) {
            paragraphs.push(OpeningParagraph { subject: (all.len() > 1).then(|| series.name.clone()), text });
        }
    }
    let mut closing = Vec::new();
    if all.len() > described.len() {
        closing.push(format!("The tables below have all {} series.", all.len()));
    }
    if described.iter().flat_map(successful_loads).any(|repeats| repeats.points.len() > 1) {
        closing.push("Repeats are given here as a range, not as a mean.".to_owned());
    }
    closing.push(outcomes(curves));
    paragraphs.push(OpeningParagraph { subject: None, text: closing.join(" ") });
    paragraphs
}

/// The loads at which requests succeeded. Unfinished points count only if there is no finished one.
fn successful_loads<'a>(series: &'a WorkloadSeries<'a>) -> Vec<LoadRepeats<'a>> {
    let mut points: Vec<&SeriesPoint<'_>> =
        series.points.iter().filter(|point| point.summary.requests.ok > 0).collect();
    if points.iter().any(|point| point.is_finished()) {
        points.retain(|point| point.is_finished());
    }
    let by_load = points.chunk_by(|a, b| a.summary.load() == b.summary.load());
    by_load.map(|repeats| LoadRepeats { load: repeats[0].summary.load(), points: repeats.to_vec() }).collect()
}

impl LoadRepeats<'_> {
    /// Its points are all finished or all unfinished.
    fn is_finished(&self) -> bool {
        self.points[0].is_finished()
    }

    fn throughputs(&self) -> impl Iterator<Item = f64> {
        self.points.iter().filter_map(|point| point.value(Metric::OutputThroughput))
    }

    fn max_throughput(&self) -> f64 {
        self.throughputs().fold(0.0, f64::max)
    }

    fn throughput(&self) -> Option<ValueRange> {
        ValueRange::of(self.throughputs(), amount)
    }

    fn median(&self, latency: Latency) -> Option<ValueRange> {
        let medians = self.points.iter().filter_map(|point| Some(point.latency_from_schedule(latency)?.p50));
        ValueRange::of(medians, units::latency)
    }

    fn speed_per_user(&self) -> Option<ValueRange> {
        ValueRange::of(self.points.iter().filter_map(|point| point.speed_per_user()), amount)
    }
}

fn describe(series: &WorkloadSeries<'_>) -> Option<String> {
    let loads = successful_loads(series);
    let [throughput, latency] = match loads.as_slice() {
        [] => return None,
        [only] => [throughput_at(only), latency_at(only)],
        [first, .., last] => [throughput_over(&loads), latency_between(first, last)],
    };
    let points: Vec<&SeriesPoint<'_>> =
        loads.iter().flat_map(|repeats| repeats.points.iter().copied()).collect();
    let unfinished = (!loads[0].is_finished())
        .then(|| "These figures are from measurements that were cut short.".to_owned());
    let sentences = [
        throughput,
        latency,
        open_loop_note(&points),
        prefill_and_generation(&points),
        accuracy(&points),
        acceptance(&points),
        first_slo_miss(series),
        undecided_slo(series),
        points_without_success(series),
        unfinished,
    ];
    Some(paragraph(sentences).unwrap_or_default())
}

fn throughput_at(repeats: &LoadRepeats<'_>) -> Option<String> {
    Some(format!("With {}, the server produced {} output tokens/s.", repeats.load, repeats.throughput()?))
}

fn latency_at(repeats: &LoadRepeats<'_>) -> Option<String> {
    let parts = [
        repeats.median(Latency::Ttft).map(|ttft| format!("{ttft} to the first token")),
        repeats.speed_per_user().map(|speed| format!("{speed} tokens/s from then on")),
        repeats.median(Latency::E2e).map(|e2e| format!("{e2e} for the whole reply")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() {
        return None;
    }
    Some(format!("At the median, a user saw {}.", joined_with_and(&parts)))
}

fn throughput_over(loads: &[LoadRepeats<'_>]) -> Option<String> {
    let (first, last) = (loads.first()?, loads.last()?);
    // Reversed, so that the lowest load wins a tie.
    let peak = loads.iter().rev().max_by(|a, b| a.max_throughput().total_cmp(&b.max_throughput()))?;
    let at =
        |repeats: &LoadRepeats<'_>| Some(format!("{} tokens/s with {}", repeats.throughput()?, repeats.load));
    Some(if peak.load == last.load {
        format!("Output went from {} to {}.", at(first)?, at(last)?)
    } else if peak.load == first.load {
        format!("Output was highest at the lowest load, {}, and was {}.", at(first)?, at(last)?)
    } else {
        format!("Output went from {} to a peak of {}, and was {}.", at(first)?, at(peak)?, at(last)?)
    })
}

fn latency_between(first: &LoadRepeats<'_>, last: &LoadRepeats<'_>) -> Option<String> {
    let speeds = match first.speed_per_user().zip(last.speed_per_user()) {
        Some((from, to)) => format!(", and each user's speed from {from} to {to} tokens/s"),
        None => String::new(),
    };
    Some(format!(
        "From {} to {}, the median time to the first token went from {} to {}{speeds}.",
        first.load.value(),
        last.load,
        first.median(Latency::Ttft)?,
        last.median(Latency::Ttft)?
    ))
}

fn metric_range(points: &[&SeriesPoint<'_>], metric: Metric) -> Option<ValueRange> {
    ValueRange::of(points.iter().filter_map(|point| point.value(metric)), amount)
}

fn open_loop_note(points: &[&SeriesPoint<'_>]) -> Option<String> {
    let open_loops: Vec<&OpenLoop> =
        points.iter().filter_map(|point| point.summary.open_loop.as_ref()).collect();
    if open_loops.is_empty() {
        return None;
    }
    let unsent = match saturating_sum(open_loops.iter().map(|open_loop| open_loop.unsent)) {
        0 => String::new(),
        count => format!(", and {} never got sent", counted(count, "arrival")),
    };
    Some(format!("These times count from when a request was due{unsent}."))
}

fn prefill_and_generation(points: &[&SeriesPoint<'_>]) -> Option<String> {
    let prefill = metric_range(points, Metric::PrefillSpeed)?;
    let generation = metric_range(points, Metric::GenerationSpeed)?;
    Some(format!("It read prompts at {prefill} tokens/s, and generated at {generation}."))
}

fn accuracy(points: &[&SeriesPoint<'_>]) -> Option<String> {
    let scores = points.iter().filter_map(|point| point.summary.accuracy.as_ref()?.marks.percent);
    Some(format!("Of the answers that could be marked, {}% were right.", ValueRange::of(scores, amount)?))
}

fn acceptance(points: &[&SeriesPoint<'_>]) -> Option<String> {
    let percent = metric_range(points, Metric::AcceptanceRate)?;
    let varying = if percent.is_single() { "" } else { ", depending on the point" };
    Some(format!("Of the drafted tokens, {percent}% were accepted{varying}."))
}

fn first_slo_miss(series: &WorkloadSeries<'_>) -> Option<String> {
    let first =
        series.points.iter().find(|point| point.summary.slo.as_ref().is_some_and(|slo| slo.has_miss()))?;
    if slo::by_targets(series.points.iter().map(|point| point.summary)).len() == 1 {
        return Some(format!("The SLOs were first missed with {}.", first.name));
    }
    let missed: Vec<String> = first.summary.slo.as_ref()?.missed().map(SloTarget::target).collect();
    Some(format!(
        "The points have different SLOs. The first to miss its own was {}: {}.",
        first.name,
        words::name(&joined_with_and(&missed))
    ))
}

fn undecided_slo(series: &WorkloadSeries<'_>) -> Option<String> {
    let results = series.points.iter().filter_map(|point| point.summary.slo.as_ref());
    let target = results.flat_map(|slo| slo.undecided()).next()?;
    Some(format!("The target {}.", why_undecided(target)))
}

/// The other sentences leave these points out.
fn points_without_success(series: &WorkloadSeries<'_>) -> Option<String> {
    let points: Vec<&SeriesPoint<'_>> =
        series.points.iter().filter(|point| point.is_finished() && point.summary.requests.ok == 0).collect();
    match points.as_slice() {
        [] => None,
        [only] => Some(format!("No request succeeded with {}.", only.name)),
        [first, ..] => {
            Some(format!("No request succeeded at {} points, the first with {}.", points.len(), first.name))
        }
    }
}

/// Compares the labels that ran the first workload, at the highest load that they all finished.
fn comparison(all: &[WorkloadSeries<'_>]) -> Option<String> {
    let workload = &all.first()?.workload;
    let compared: Vec<&WorkloadSeries<'_>> =
        all.iter().filter(|series| series.workload == *workload).collect();
    if !(2..=MAX_DESCRIBED_SERIES).contains(&compared.len()) {
        return None;
    }
    let loads_of_each: Vec<Vec<LoadRepeats<'_>>> =
        compared.iter().map(|series| successful_loads(series)).collect();
    let throughputs_at = |load: Load| {
        let mut throughputs = Vec::new();
        for (series, loads) in compared.iter().zip(&loads_of_each) {
            let repeats = loads.iter().find(|repeats| repeats.load == load && repeats.is_finished())?;
            throughputs.push(format!("{} tokens/s for {}", repeats.throughput()?, series.label));
        }
        Some(joined_with_and(&throughputs))
    };
    let (load, throughputs) = loads_of_each[0]
        .iter()
        .rev()
        .find_map(|repeats| Some((repeats.load, throughputs_at(repeats.load)?)))?;
    let scope = if compared.len() < all.len() { format!(" on {workload}") } else { String::new() };
    Some(format!("With {load}, the highest load that they share{scope}, output was {throughputs}."))
}

fn outcomes(curves: &[Curve]) -> String {
    let points = || curves.iter().flat_map(|curve| &curve.joined.points);
    let total = |count: fn(&Requests) -> u64| saturating_sum(points().map(|point| count(&point.requests)));
    let sent = total(|requests| requests.sent);
    if sent == 0 {
        return "No request was measured.".to_owned();
    }
    let ok = total(|requests| requests.ok);
    let losses = losses(total(|requests| requests.failed), total(|requests| requests.cut_off));
    let mut text = if ok == 0 {
        format!("No request succeeded, so there are no latencies: of {sent} sent, {losses}.")
    } else if sent == 1 {
        "The one request succeeded.".to_owned()
    } else if losses.is_empty() {
        format!("All {sent} requests succeeded.")
    } else {
        format!("Of {}, {losses}; latencies cover only the {ok} that succeeded.", counted(sent, "request"))
    };
    let suspect = total(|requests| requests.suspect);
    if suspect > 0 {
        text += &format!(" The output of {suspect} of those looks corrupt or is empty.");
    }
    let labels_without_success: Vec<String> = curves
        .iter()
        .filter(|curve| curve.joined.points.iter().all(|point| point.requests.ok == 0))
        .map(|curve| words::name(&curve.joined.run.label))
        .collect();
    if ok > 0 && !labels_without_success.is_empty() {
        text += &format!(" None succeeded for {}.", joined_with_and(&labels_without_success));
    }
    text
}

/// `2 failed and 1 was cut off`; empty if there are none.
fn losses(failed: u64, cut_off: u64) -> String {
    let mut parts = Vec::new();
    if failed > 0 {
        parts.push(format!("{failed} failed"));
    }
    if cut_off > 0 {
        let verb = if cut_off == 1 { "was" } else { "were" };
        parts.push(format!("{cut_off} {verb} cut off"));
    }
    joined_with_and(&parts)
}
