//! The sentences and grids of a soak.

use std::collections::BTreeSet;

use super::grid::Grid;
use super::grid_builder::{GridBuilder, count, main_latencies};
use super::phrases;
use crate::analysis::{Drift, Incident, SoakResult, SoakVerdict, Summary, Window, hidden_loss};
use crate::base::text::counted;
use crate::base::units::{ABSENT, duration, latency, moment, number};
use crate::model::main_metrics::MainMetrics;
use crate::model::metric::Metric;
use crate::model::plan::SoakPlan;

/// More windows than this are shown at even steps.
const MAX_WINDOW_ROWS: usize = 40;
const MAX_INCIDENTS: usize = 12;
const MAX_GAPS: usize = 12;

/// The verdict, and then a sentence for each thing that it rests on.
pub(super) fn sentences(summary: &Summary, plan: &SoakPlan) -> Vec<String> {
    let Some(soak) = &summary.soak else { return Vec::new() };
    let mut sentences = vec![verdict(soak, summary.partial)];
    if soak.verdict == SoakVerdict::Pass
        && let Some(hidden) = hidden_loss(&soak.drift)
        && hidden > plan.max_drift
    {
        sentences.push(format!(
            "Its minimum detectable change in speed is {:.1}%, which is over the {} allowed. Longer windows see more.",
            100.0 * hidden,
            phrases::flag_percent(plan.max_drift)
        ));
    }
    if let Some(availability) = soak.availability
        && availability < 1.0
    {
        // Rounded down, so that an outage never reads as 100%.
        let percent = (availability * 1e4).floor() / 100.0;
        let downtime_s = (1.0 - availability) * soak.elapsed_s;
        sentences.push(format!(
            "Availability was {percent}%: the server gave no output for {} s in all.",
            number(Some(downtime_s))
        ));
    }
    let incidents = &soak.troubles;
    sentences.extend(incidents.iter().take(MAX_INCIDENTS).map(incident_sentence));
    if incidents.len() > MAX_INCIDENTS {
        sentences.push(format!("The JSON has all {} incidents.", incidents.len()));
    }
    sentences.extend(soak.drift.iter().filter_map(|drift| drift_remark(drift, soak, plan)));
    for gap in soak.gaps.iter().take(MAX_GAPS) {
        let length = gap.length_s.map(|length_s| format!(" of {}", duration(length_s))).unwrap_or_default();
        sentences.push(format!(
            "At {} there is a gap{length}, until the soak was resumed. No time or metric includes it, nor the requests that a kill left in flight or unsent.",
            moment(gap.at_s)
        ));
    }
    if let Some(baseline) = &plan.baseline
        && !baseline.differences.is_empty()
    {
        sentences.push(format!("The baseline differs from the soak in {}.", baseline.differences.join(", ")));
    }
    sentences
}

fn verdict(soak: &SoakResult, is_partial: bool) -> String {
    let elapsed = duration(soak.elapsed_s.round());
    let so_far =
        if is_partial { format!(", after {elapsed} of {}", duration(soak.planned_s)) } else { String::new() };
    match soak.verdict {
        SoakVerdict::Pass => {
            format!("Soak passed: it held steady for {elapsed}, with no stall, restart or burst of errors.")
        }
        SoakVerdict::Fail => format!("Soak FAILED{so_far}."),
        SoakVerdict::Undecided => {
            format!("The soak has no verdict{so_far}: {}.", soak.reason.as_deref().unwrap_or_default())
        }
    }
}

/// For a row of the drift table that would mislead by itself.
fn drift_remark(drift: &Drift, soak: &SoakResult, plan: &SoakPlan) -> Option<String> {
    let figure = &drift.figure;
    if let Some(last_seen_s) = drift.last_seen_s {
        return Some(format!(
            "{figure} was last measured at {}, and is not judged after that.",
            moment(last_seen_s)
        ));
    }
    let by_workload = drift.by_workload?;
    let is_explained = drift.change.abs() > plan.max_drift && by_workload / drift.change > 0.5;
    // After an incident, the queue that explains a latency may itself be the server's doing.
    (is_explained && soak.troubles.is_empty()).then(|| {
        format!(
            "{figure} changed by {}%, which the workload's own lengths and timing explain.",
            signed_percent(Some(drift.change))
        )
    })
}

fn incident_sentence(incident: &Incident) -> String {
    let when = match (incident.began_s.map(moment), incident.ended_s.map(moment)) {
        (Some(began), Some(ended)) if began == ended => format!("At {began}"),
        (Some(began), Some(ended)) => format!("From {began} to {ended}"),
        (Some(began), None) => format!("From {began}"),
        (None, _) => "Over all".to_owned(),
    };
    format!("{when} ({}): {}", incident.kind, incident.message)
}

/// What is printed as each window ends. `misses` are those of the soak so far.
pub(crate) fn window_line(window: &Window, planned_s: f64, misses: &[String]) -> String {
    let measurements = window.measurements();
    let main = MainMetrics::of(window.rates.inputs_per_s.is_some());
    let parts = [
        measurements.value(main.throughput).map(|rate| format!("{} {}", number(Some(rate)), main.unit)),
        measurements.value(main.latency_p50()).map(|ms| format!("{} {}", main.latency.title(), latency(ms))),
        measurements.value(Metric::TPOT_P50).map(|ms| format!("TPOT {}", latency(ms))),
        measurements.value(Metric::AcceptanceLength).map(|length| format!("AL {length:.2}")),
        Some(format!("{} ok", window.ok)),
        (window.failed > 0).then(|| format!("{} failed", window.failed)),
        misses.first().map(|missed| format!("so far missing {missed}")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    format!("[{}/{}] {}", moment(window.start_s + window.duration_s), moment(planned_s), parts.join(", "))
}

/// The drift and the distance from a baseline. Empty for any other goal.
pub(super) fn grids(summary: &Summary) -> Vec<Grid> {
    let Some(plan) = summary.run.plan.goal.soak() else { return Vec::new() };
    let Some(soak) = &summary.soak else { return Vec::new() };
    let mut grids = vec![drift_grid(soak, plan)];
    if let Some(baseline) = &plan.baseline {
        grids.push(baseline_grid(soak, &baseline.name));
    }
    grids.retain(|grid| !grid.rows.is_empty());
    grids
}

fn drift_grid(soak: &SoakResult, plan: &SoakPlan) -> Grid {
    let title = format!(
        "Drift over {}, where {} is allowed",
        counted(soak.judged_windows, "steady window"),
        phrases::flag_percent(plan.max_drift)
    );
    let headings = [
        ("", "Metric"),
        ("At the", "start"),
        ("At the", "end"),
        ("Change", "%"),
        ("Minimum detectable", "change %"),
    ];
    let rows = soak.drift.iter().map(|drift| {
        let has_end = drift.last_seen_s.is_none();
        vec![
            drift.figure.clone(),
            number(Some(drift.start)),
            number(has_end.then_some(drift.end)),
            signed_percent(has_end.then_some(drift.change)),
            format!("{:.1}", 100.0 * drift.detectable),
        ]
    });
    Grid::new(title, &headings, rows.collect())
}

fn baseline_grid(soak: &SoakResult, baseline_name: &str) -> Grid {
    let title = format!("The steady state against the baseline, {baseline_name}");
    let headings = [("", "Metric"), ("", "Baseline"), ("", "Soak"), ("Change", "%")];
    let rows = soak.baseline.iter().map(|delta| {
        vec![
            delta.figure.clone(),
            number(Some(delta.baseline)),
            number(delta.soak),
            signed_percent(delta.change),
        ]
    });
    Grid::new(title, &headings, rows.collect())
}

pub(super) fn signed_percent(share: Option<f64>) -> String {
    match share.map(|share| 100.0 * share) {
        None => ABSENT.to_owned(),
        Some(percent) if percent.abs() < 0.05 => "0.0".to_owned(),
        Some(percent) => format!("{percent:+.1}"),
    }
}

pub(super) fn window_grid(summary: &Summary) -> Option<Grid> {
    let soak = summary.soak.as_ref()?;
    let windows = &summary.points.first().filter(|point| !point.windows.is_empty())?.windows;
    let step = windows.len().div_ceil(MAX_WINDOW_ROWS).max(1);
    let title = if step > 1 { format!("One window in {step}") } else { "Each window".to_owned() };
    let rows = windows.iter().step_by(step).map(|window| (moment(window.start_s), Some(window)));
    let main = summary.run.plan.main_metrics();
    GridBuilder::new(&title, "From", rows)
        .column("", "OK", |window| count(window.ok))
        .column("", "Fail", |window| count(window.failed))
        .column(main.title, main.unit, |window| Some(number(window.rates.main())))
        .fixed_latency_columns(main_latencies(summary.run.plan.is_pooling()), |window| &window.latencies)
        .column("", "Began", |window| Some(began_within(window, step, soak)))
        .finish()
}

/// The kinds of incident, and any gap, that began in this many windows from `first` on.
fn began_within(first: &Window, windows: usize, soak: &SoakResult) -> String {
    let span_s = first.start_s..first.start_s + first.duration_s * windows as f64;
    let mut kinds = BTreeSet::new();
    for incident in &soak.troubles {
        if incident.began_s.is_some_and(|began_s| span_s.contains(&began_s)) {
            kinds.insert(incident.kind.as_str());
        }
    }
    if soak.gaps.iter().any(|gap| span_s.contains(&gap.at_s)) {
        kinds.insert("gap");
    }
    Vec::from_iter(kinds).join(", ")
}
