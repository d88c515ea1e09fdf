//! The result in a few plain sentences. Repeats give a range, never a mean.

use super::series::{Point, Series};
use super::words::{self, amount, listed, range, time, total};
use crate::analysis::{Curve, PointSummary, Requests};
use crate::base::text::counted;
use crate::model::plan;
use crate::render::pp_tg::{GENERATION, PREFILL};

const MAX_DESCRIBED: usize = 4;

pub(super) struct Paragraph {
    /// What it is about, where the page has several such things.
    pub subject: Option<String>,
    pub text: String,
}

/// The repeats of one load.
struct Load<'a> {
    at: plan::Load,
    points: Vec<&'a Point<'a>>,
}

pub(super) fn paragraphs(curves: &[Curve], all: &[Series<'_>]) -> Vec<Paragraph> {
    let general = |text| Paragraph { subject: None, text };
    let mut paragraphs: Vec<Paragraph> = comparison(all).map(general).into_iter().collect();
    for series in all.iter().take(MAX_DESCRIBED) {
        let subject = (all.len() > 1).then(|| series.name.clone());
        paragraphs.extend(result(series).map(|text| Paragraph { subject, text }));
    }
    let mut closing = Vec::new();
    if all.len() > MAX_DESCRIBED {
        closing.push(format!("The tables below have all {} series.", all.len()));
    }
    if all.iter().take(MAX_DESCRIBED).flat_map(loads).any(|load| load.points.len() > 1) {
        closing.push("Repeats are given here as a range, not as a mean.".to_owned());
    }
    closing.push(outcomes(curves));
    paragraphs.push(general(closing.join(" ")));
    paragraphs
}

/// The loads at which requests succeeded. An unfinished point speaks only if no finished one can.
fn loads<'a>(series: &'a Series<'a>) -> Vec<Load<'a>> {
    let mut points: Vec<&Point<'_>> =
        series.points.iter().filter(|point| point.figures.requests.ok > 0).collect();
    if points.iter().any(|point| point.is_finished()) {
        points.retain(|point| point.is_finished());
    }
    let repeats = points.chunk_by(|a, b| a.figures.load() == b.figures.load());
    repeats.map(|points| Load { at: points[0].figures.load(), points: points.to_vec() }).collect()
}

impl Load<'_> {
    fn outputs(&self) -> impl Iterator<Item = f64> {
        self.points.iter().filter_map(|point| point.figures.rates.output_tokens_per_s)
    }

    fn best_output(&self) -> f64 {
        self.outputs().fold(0.0, f64::max)
    }

    fn output(&self) -> Option<String> {
        range(self.outputs(), amount)
    }

    fn ttft(&self) -> Option<String> {
        range(self.points.iter().filter_map(|point| Some(point.felt().ttft_ms?.p50)), time)
    }

    fn e2e(&self) -> Option<String> {
        range(self.points.iter().filter_map(|point| Some(point.felt().e2e_ms?.p50)), time)
    }

    fn speed(&self) -> Option<String> {
        range(self.points.iter().filter_map(|point| point.user_speed()), amount)
    }
}

fn result(series: &Series<'_>) -> Option<String> {
    let loads = loads(series);
    let sentences = match loads.as_slice() {
        [] => return None,
        [only] => [output_at(only), latency_at(only)],
        [first, .., last] => [output_over(&loads), latency_between(first, last)],
    };
    let unfinished = (!loads[0].points[0].is_finished())
        .then(|| "These figures are from measurements that were cut short.".to_owned());
    let more = [
        from_schedule(&loads),
        speeds(&loads),
        score(&loads),
        acceptance(&loads),
        missed(series),
        fruitless(series),
        unfinished,
    ];
    Some(sentences.into_iter().chain(more).flatten().collect::<Vec<_>>().join(" "))
}

fn output_at(load: &Load<'_>) -> Option<String> {
    Some(format!("With {}, the server produced {} output tokens/s.", load.at, load.output()?))
}

fn latency_at(load: &Load<'_>) -> Option<String> {
    let parts = [
        load.ttft().map(|ttft| format!("{ttft} to the first token")),
        load.speed().map(|speed| format!("{speed} tokens/s from then on")),
        load.e2e().map(|e2e| format!("{e2e} for the whole reply")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| format!("At the median, a user saw {}.", listed(&parts)))
}

fn output_over(loads: &[Load<'_>]) -> Option<String> {
    let (first, last) = (loads.first()?, loads.last()?);
    let peak = loads.iter().rev().max_by(|a, b| a.best_output().total_cmp(&b.best_output()))?;
    let at = |load: &Load<'_>| Some(format!("{} tokens/s with {}", load.output()?, load.at));
    Some(if peak.at == last.at {
        format!("Output went from {} to {}.", at(first)?, at(last)?)
    } else if peak.at == first.at {
        format!("Output was highest at the lowest load, {}, and was {}.", at(first)?, at(last)?)
    } else {
        format!("Output went from {} to a peak of {}, and was {}.", at(first)?, at(peak)?, at(last)?)
    })
}

fn latency_between(first: &Load<'_>, last: &Load<'_>) -> Option<String> {
    let (from, to) = first.ttft().zip(last.ttft())?;
    let speeds = first.speed().zip(last.speed());
    let speed = speeds.map(|(from, to)| format!(", and each user's speed from {from} to {to} tokens/s"));
    Some(format!(
        "From {} to {}, the median time to the first token went from {from} to {to}{}.",
        first.at.value(),
        last.at,
        speed.unwrap_or_default()
    ))
}

fn over(loads: &[Load<'_>], figure: impl Fn(&PointSummary) -> Option<f64>) -> Option<String> {
    range(loads.iter().flat_map(|load| &load.points).filter_map(|point| figure(point.figures)), amount)
}

fn from_schedule(loads: &[Load<'_>]) -> Option<String> {
    let open =
        || loads.iter().flat_map(|load| &load.points).filter_map(|point| point.figures.open_loop.as_ref());
    let unsent = match total(open().map(|open| open.unsent)) {
        0 => String::new(),
        count => format!(", and {} never got sent", counted(count, "arrival")),
    };
    open().next().map(|_| format!("These times count from when a request was due{unsent}."))
}

fn speeds(loads: &[Load<'_>]) -> Option<String> {
    let (prefill, generation) = over(loads, PREFILL).zip(over(loads, GENERATION))?;
    Some(format!("It read prompts at {prefill} tokens/s, and generated at {generation}."))
}

fn score(loads: &[Load<'_>]) -> Option<String> {
    let percent = over(loads, |point| point.accuracy.as_ref()?.marks.percent)?;
    Some(format!("Of the answers that could be marked, {percent}% were right."))
}

fn missed(series: &Series<'_>) -> Option<String> {
    let first = series.points.iter().find(|point| point.figures.slo.as_ref().is_some_and(|slo| !slo.met))?;
    Some(format!("The SLOs were first missed with {}.", first.name))
}

fn acceptance(loads: &[Load<'_>]) -> Option<String> {
    let points = loads.iter().flat_map(|load| &load.points);
    let rates = points.filter_map(|point| Some(100.0 * point.figures.spec_decode.as_ref()?.acceptance_rate?));
    let percent = range(rates, amount)?;
    let varying = if percent.contains('–') { ", depending on the point" } else { "" };
    Some(format!("Of the drafted tokens, {percent}% were accepted{varying}."))
}

/// The loads that the sentences before it pass over, since nothing succeeded there.
fn fruitless(series: &Series<'_>) -> Option<String> {
    let is_fruitless = |point: &&Point<'_>| point.is_finished() && point.figures.requests.ok == 0;
    let names: Vec<String> =
        series.points.iter().filter(is_fruitless).map(|point| point.name.clone()).collect();
    match names.as_slice() {
        [] => None,
        [only] => Some(format!("No request succeeded with {only}.")),
        [first, ..] => {
            Some(format!("No request succeeded at {} points, the first with {first}.", names.len()))
        }
    }
}

/// The labels that ran the first workload, at the highest load that they all have.
fn comparison(all: &[Series<'_>]) -> Option<String> {
    let workload = &all.first()?.workload;
    let alike = all.iter().filter(|series| series.workload == *workload);
    let rivals: Vec<_> = alike.map(|series| (&series.label, loads(series))).collect();
    if !(2..=MAX_DESCRIBED).contains(&rivals.len()) {
        return None;
    }
    let outputs_with = |shared: plan::Load| -> Option<Vec<String>> {
        let output = |(label, loads): &(&String, Vec<Load<'_>>)| {
            let load = loads.iter().find(|load| load.at == shared && load.points[0].is_finished())?;
            Some(format!("{} tokens/s for {label}", load.output()?))
        };
        rivals.iter().map(output).collect()
    };
    let (shared, outputs) =
        rivals[0].1.iter().rev().find_map(|load| Some((load.at, outputs_with(load.at)?)))?;
    let place = if rivals.len() < all.len() { format!(" on {workload}") } else { String::new() };
    Some(format!(
        "With {}, the highest load that they share{place}, output was {}.",
        shared,
        listed(&outputs)
    ))
}

fn outcomes(curves: &[Curve]) -> String {
    let points = || curves.iter().flat_map(|curve| &curve.joined.points);
    let sum = |count: fn(&Requests) -> u64| total(points().map(|point| count(&point.requests)));
    let (sent, ok, suspect) = (sum(|of| of.sent), sum(|of| of.ok), sum(|of| of.suspect));
    let (failed, cut_off) = (sum(|of| of.failed), sum(|of| of.cut_off));
    let were = |count| if count == 1 { "was" } else { "were" };
    let losses = [(failed, "failed".to_owned()), (cut_off, format!("{} cut off", were(cut_off)))];
    let losses: Vec<String> =
        losses.iter().filter(|loss| loss.0 > 0).map(|(count, how)| format!("{count} {how}")).collect();
    let mut sentence = match (sent, ok) {
        (0, _) => return "No request was measured.".to_owned(),
        (_, 0) => {
            format!("No request succeeded, so there are no latencies: of {sent} sent, {}.", listed(&losses))
        }
        (1, _) => "The one request succeeded.".to_owned(),
        _ if losses.is_empty() => format!("All {sent} requests succeeded."),
        _ => format!(
            "Of {}, {}; latencies cover only the {ok} that succeeded.",
            counted(sent, "request"),
            listed(&losses)
        ),
    };
    if suspect > 0 {
        sentence += &format!(" The output of {suspect} of those looks corrupt or is empty.");
    }
    let barren = curves.iter().filter(|curve| curve.joined.points.iter().all(|point| point.requests.ok == 0));
    let barren: Vec<String> = barren.map(|curve| words::name(&curve.joined.run.label)).collect();
    if ok > 0 && !barren.is_empty() {
        sentence += &format!(" None succeeded for {}.", listed(&barren));
    }
    sentence
}
