//! How a series' throughput goes with its load, and what that costs in tail latency.

use crate::analysis::OpenLoop;
use crate::base::text::counted;
use crate::base::units;
use crate::model::metric::{Latency, Metric};
use crate::render::campaign::series::{LoadRepeats, WorkloadSeries, fastest};
use crate::render::words::{ValueRange, amount, joined_with_and, saturating_sum, valid_percent};

/// A lower load that has this share of the peak is worth naming.
const NEAR_PEAK_SHARE: f64 = 0.9;
const MIN_NOTABLE_GAIN: f64 = 1.1;
/// A latency between the ends that is this many times both of theirs is worth naming.
const NOTABLE_SPIKE: f64 = 1.5;
const MIN_REQUESTS_FOR_P95: u64 = 20;

pub(super) fn sentences(series: &WorkloadSeries<'_>) -> Vec<String> {
    let loads = series.successful_loads();
    let [throughput, latency] = match loads.as_slice() {
        [] => [None, None],
        [only] => [throughput_at(only), latency_at(only)],
        _ => [throughput_over(&loads), latency_over(&loads)],
    };
    let is_unfinished = loads.first().is_some_and(|first| !first.points[0].is_finished());
    let unfinished = is_unfinished.then(|| "These measurements were cut short.".to_owned());
    [throughput, latency, not_served(&loads), open_loop(&loads), loads_without_success(series), unfinished]
        .into_iter()
        .flatten()
        .collect()
}

/// What a terminal has in its tables and notes.
pub(super) fn remarks(series: &WorkloadSeries<'_>) -> Vec<String> {
    let loads = series.successful_loads();
    let range = |metric: Metric, write: fn(f64) -> String| {
        ValueRange::of(loads.iter().flat_map(|repeats| repeats.values(metric)), write)
    };
    let speeds = range(Metric::PrefillSpeed, amount).zip(range(Metric::GenerationSpeed, amount));
    let valid = range(Metric::ValidShare, valid_percent);
    let acceptance = match range(Metric::AcceptanceLength, amount) {
        Some(length) => Some(format!("Acceptance length is {length}.")),
        None => range(Metric::AcceptanceRate, |share| amount(100.0 * share))
            .map(|rate| format!("Acceptance rate is {rate}%.")),
    };
    let ends = loads.first().into_iter().chain(loads.last()).flat_map(|repeats| &repeats.points);
    let fewest =
        ends.map(|point| point.summary.requests.ok).min().filter(|&fewest| fewest < MIN_REQUESTS_FOR_P95);
    let remarks = [
        speeds.map(|(prefill, generation)| {
            format!("Prefill runs at {prefill} tok/s, and generation at {generation}.")
        }),
        acceptance,
        valid.map(|percent| format!("Of the tool calls and JSON replies, {percent}% are valid.")),
        fewest
            .filter(|_| !series.warnings().iter().any(|code| code == "few_samples"))
            .map(|fewest| format!("A p95 here rests on as few as {}.", counted(fewest, "request"))),
    ];
    remarks.into_iter().flatten().collect()
}

pub(super) fn accuracy(series: &WorkloadSeries<'_>) -> Option<String> {
    let scores = series.points.iter().filter_map(|point| point.summary.accuracy.as_ref()?.marks.percent);
    Some(match ValueRange::of(scores, amount) {
        Some(percent) => format!("Of the answers that could be graded, {percent}% are right."),
        None => "No answer could be graded.".to_owned(),
    })
}

/// With its unit.
pub(super) fn throughput(repeats: &LoadRepeats<'_>) -> Option<String> {
    Some(format!("{} {}", ValueRange::of(repeats.throughputs(), amount)?, repeats.main_metrics().unit))
}

fn throughput_at(repeats: &LoadRepeats<'_>) -> Option<String> {
    Some(format!("{} is {} at {}.", repeats.main_metrics().title, throughput(repeats)?, repeats.load))
}

fn latency_at(repeats: &LoadRepeats<'_>) -> Option<String> {
    let p95 = |name: &str, metric| Some(format!("{name} {}", repeats.range(metric, units::latency)?));
    let e2e = if repeats.main_metrics().latency == Latency::E2e { "E2E is" } else { "E2E" };
    let parts = [p95("TTFT is", Metric::TTFT_P95), p95("TPOT", Metric::TPOT_P95), p95(e2e, Metric::E2E_P95)];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| format!("At p95, {}.", joined_with_and(&parts)))
}

fn throughput_over(loads: &[LoadRepeats<'_>]) -> Option<String> {
    let (first, last, peak) = (loads.first()?, loads.last()?, fastest(loads)?);
    let at = |repeats: &LoadRepeats<'_>| Some(format!("{} at {}", throughput(repeats)?, repeats.load));
    let subject = first.main_metrics().title;
    if peak.load == first.load {
        return Some(format!(
            "{subject} is highest at the lowest load, {}, and is {}.",
            at(first)?,
            at(last)?
        ));
    }
    let factor = peak.mean_throughput() / first.mean_throughput();
    let mut sentence = if factor.is_finite() && factor >= MIN_NOTABLE_GAIN {
        format!("{subject} rises {factor:.1}x, from {} to {}", at(first)?, at(peak)?)
    } else {
        format!("{subject} gains little with load, from {} to {}", at(first)?, at(peak)?)
    };
    if peak.load != last.load {
        sentence += &format!(", and is {}", at(last)?);
    }
    let share = |repeats: &LoadRepeats<'_>| repeats.mean_throughput() / peak.mean_throughput();
    let near_peak = loads.iter().find(|repeats| share(repeats) >= NEAR_PEAK_SHARE)?;
    if near_peak.load != first.load && near_peak.load != peak.load {
        sentence += &format!(
            "; {} already has {:.0}% of the peak",
            near_peak.load,
            (100.0 * share(near_peak)).floor()
        );
    }
    Some(sentence + ".")
}

fn latency_over(loads: &[LoadRepeats<'_>]) -> Option<String> {
    let main = loads.first()?.main_metrics();
    let change = latency_change(loads, main.latency_p95())?;
    let tpot = latency_change(loads, Metric::TPOT_P95).map(|tpot| format!(", and TPOT p95 {tpot}"));
    Some(format!("{} p95 goes {change}{}.", main.latency.title(), tpot.unwrap_or_default()))
}

/// From the lowest load to the highest.
fn latency_change(loads: &[LoadRepeats<'_>], metric: Metric) -> Option<String> {
    let (first, last) = (loads.first()?, loads.last()?);
    let range = |repeats: &LoadRepeats<'_>| repeats.range(metric, units::latency);
    let mut change = format!("from {} to {}", range(first)?, range(last)?);
    let highest = |repeats: &LoadRepeats<'_>| repeats.values(metric).fold(0.0, f64::max);
    let worst = loads.iter().max_by(|a, b| highest(a).total_cmp(&highest(b)))?;
    if highest(worst) > NOTABLE_SPIKE * highest(first).max(highest(last)) {
        change += &format!(" ({} at {})", range(worst)?, worst.load);
    }
    Some(change)
}

/// The throughput of such a load reads like any other's.
fn not_served(loads: &[LoadRepeats<'_>]) -> Option<String> {
    let worst = loads.iter().max_by(|a, b| a.failed_share().total_cmp(&b.failed_share()))?;
    if worst.has_failures() && loads.len() > 1 {
        return Some(format!(
            "At {}, {}% of the requests failed.",
            worst.load,
            amount(100.0 * worst.failed_share())
        ));
    }
    let overloaded = loads.iter().find(|repeats| !repeats.was_served() && !repeats.has_failures())?;
    let was_held_back = overloaded.points.iter().any(|point| point.summary.significant_hold_s().is_some());
    let who = if was_held_back { "The client" } else { "The server" };
    Some(format!("{who} did not keep up with {}.", overloaded.load))
}

fn open_loop(loads: &[LoadRepeats<'_>]) -> Option<String> {
    let points = loads.iter().flat_map(|repeats| &repeats.points);
    let open_loops: Vec<&OpenLoop> = points.filter_map(|point| point.summary.open_loop.as_ref()).collect();
    if open_loops.is_empty() {
        return None;
    }
    let unsent = match saturating_sum(open_loops.iter().map(|open_loop| open_loop.unsent)) {
        0 => String::new(),
        count => format!(", and {} never got sent", counted(count, "request")),
    };
    Some(format!("These times count from when a request was due{unsent}."))
}

/// The other sentences leave these points out.
fn loads_without_success(series: &WorkloadSeries<'_>) -> Option<String> {
    let points: Vec<_> = series
        .points
        .iter()
        .filter(|point| {
            point.is_finished() && point.summary.requests.ok == 0 && point.summary.requests.sent > 0
        })
        .collect();
    match points.as_slice() {
        [] => None,
        [only] => Some(format!("No request succeeded at {}.", only.name)),
        [first, ..] => Some(format!("No request succeeded at {} points, from {}.", points.len(), first.name)),
    }
}
