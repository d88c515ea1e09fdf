//! The top of the page: what was measured, the caveats, the result and the findings.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::opening;
use super::series::{MAIN_LATENCIES, SeriesPoint, WorkloadSeries, common_workload};
use super::words::{self, abbreviation, amount, left_out, passage};
use crate::analysis::setup::{self, Aspect};
use crate::analysis::{AccuracyVerdict, Curve, Finding, Severity, SoakVerdict, Summary};
use crate::base::text::shortened;
use crate::base::units;
use crate::model::metric::Metric;
use crate::model::plan::GoalKind;
use crate::render::{phrases, provenance, verdict};

const MAX_NAMED_CURVES: usize = 4;
const MAX_FINDINGS: usize = 60;
const MAX_HEADLINE_BYTES: usize = 200;

pub(super) fn title(curves: &[Curve]) -> String {
    match curves {
        [] => "No runs".to_owned(),
        [only] => shortened(&phrases::headline(&only.joined.run), MAX_HEADLINE_BYTES),
        _ if curves.len() > MAX_NAMED_CURVES => format!("{} configurations compared", curves.len()),
        _ => curves.iter().map(label).collect::<Vec<_>>().join(" vs "),
    }
}

fn label(curve: &Curve) -> String {
    words::name(&curve.joined.run.label)
}

pub(super) fn header(curves: &[Curve], all: &[WorkloadSeries<'_>]) -> Markup {
    html! {
        header {
            h1 { (title(curves)) }
            @if curves.len() <= MAX_NAMED_CURVES { (settings(curves, all)) }
            @for caveat in caveats(curves) { p.caveat { (caveat) } }
            @for curve in curves {
                @let prefix = if curves.len() > 1 { label(curve) + ": " } else { String::new() };
                @for run in &curve.runs { (verdict_box(run, &prefix)) }
            }
            @if let Some(sentence) = different_work(curves) { p.caveat { (passage(&sentence)) } }
            .result { @for paragraph in opening::paragraphs(curves, all) {
                p { @if let Some(subject) = paragraph.subject { b { (subject) ": " } } (paragraph.text) }
            } }
            @if let [WorkloadSeries { points, .. }] = all {
                @if let [only] = points.as_slice() { (tiles(only)) }
            }
            @if let [only] = curves { @if let Some((_, sha256)) = provenance::archive(&only.joined) {
                p.setting { "Raw archive SHA-256: " code { (sha256) } }
            } }
        }
    }
}

fn settings(curves: &[Curve], all: &[WorkloadSeries<'_>]) -> Markup {
    html! {
        @for run in curves.iter().map(|curve| &curve.joined.run) {
            p.setting {
                @if curves.len() > 1 { (passage(&phrases::headline(run))) " · " }
                @if let Some(workload) = common_workload(all) { (workload) " · " }
                (passage(&phrases::setting(run)))
            }
        }
    }
}

/// Empty for a run without a verdict.
fn verdict_box(run: &Summary, prefix: &str) -> Markup {
    let sentences = verdict::sentences(run);
    html! {
        @if let Some((answer, details)) = sentences.split_first() {
            .verdict.bad[!has_passed(run)] {
                b { (prefix) (passage(answer)) }
                @for sentence in details { p { (passage(sentence)) } }
            }
        }
    }
}

fn has_passed(run: &Summary) -> bool {
    match run.run.plan.goal.kind() {
        GoalKind::Sweep => false,
        GoalKind::Search => run.capacity.is_some(),
        GoalKind::Soak => run.soak.as_ref().is_some_and(|soak| soak.verdict == SoakVerdict::Pass),
        GoalKind::Accuracy => {
            !run.partial && verdict::of_accuracy(run).is_some_and(|(worst, _)| worst == AccuracyVerdict::Pass)
        }
    }
}

/// Lines side by side invite a comparison, which is unfair if their servers were asked for different work.
fn different_work(curves: &[Curve]) -> Option<String> {
    let (first, others) = curves.split_first()?;
    for other in others {
        let differences: Vec<String> = setup::differences(&first.joined.run, &other.joined.run)
            .iter()
            .filter(|difference| difference.aspect == Aspect::Work)
            .map(ToString::to_string)
            .collect();
        if !differences.is_empty() {
            return Some(format!(
                "{} and {} did not do the same work: they differ in {}.",
                label(first),
                label(other),
                differences.join(", ")
            ));
        }
    }
    None
}

/// A caveat that holds for every label is said once.
fn caveats(curves: &[Curve]) -> Vec<String> {
    let by_curve: Vec<Vec<String>> = curves.iter().map(|curve| phrases::caveats(&curve.joined)).collect();
    let mut lines = Vec::new();
    for (index, (curve, caveats)) in curves.iter().zip(&by_curve).enumerate() {
        for caveat in caveats {
            let is_common = by_curve.iter().all(|others| others.contains(caveat));
            if !is_common {
                lines.push(format!("{}: {}", label(curve), passage(caveat)));
            } else if index == 0 {
                lines.push(passage(caveat));
            }
        }
    }
    lines
}

/// A single point has no curve to look at, so its main metrics stand here instead.
fn tiles(point: &SeriesPoint<'_>) -> Markup {
    let throughputs = point.value(Metric::OutputThroughput).zip(point.value(Metric::RequestThroughput));
    html! {
        .tiles {
            @if point.summary.requests.ok > 0 { @if let Some((tokens, requests)) = throughputs {
                (tile("Output tokens/s", &amount(tokens), &format!("{} requests/s", amount(requests))))
            } }
            @for latency in MAIN_LATENCIES { @if let Some(distribution) = point.latency_from_schedule(latency) {
                @let name = format!("Median {}", abbreviation(latency));
                @let p95 = format!("p95 {}", units::latency(distribution.p95));
                (tile(&name, &units::latency(distribution.p50), &p95))
            } }
        }
    }
}

fn tile(name: &str, value: &str, detail: &str) -> Markup {
    html! { div { span { (name) } b { (value) } span { (detail) } } }
}

pub(super) fn findings(curves: &[Curve]) -> Option<Markup> {
    let mut all: Vec<(&Curve, &Finding)> = curves
        .iter()
        .flat_map(|curve| curve.joined.findings.iter().map(move |finding| (curve, finding)))
        .collect();
    if all.is_empty() {
        return None;
    }
    all.sort_by_key(|(_, finding)| Reverse(finding.severity));
    Some(html! {
        ul.findings { @for (curve, finding) in all.iter().take(MAX_FINDINGS) {
            (finding_item(finding, (curves.len() > 1).then(|| label(curve))))
        } }
        (left_out(MAX_FINDINGS, all.len(), "findings"))
    })
}

pub(super) fn finding_item(finding: &Finding, subject: Option<String>) -> Markup {
    html! {
        li.warning[finding.severity == Severity::Warning] {
            .kind { b { (phrases::severity(finding.severity)) } " " code { (finding.code) } }
            p {
                @if let Some(subject) = subject { b { (subject) ": " } }
                (passage(&finding.message)) " " span.advice { (passage(&finding.advice)) }
            }
        }
    }
}
