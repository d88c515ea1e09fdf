//! The top of the page: what was measured, the caveats, the result and the findings.

use maud::{Markup, html};

use super::opening;
use super::series::{Point, Series};
use super::words::{self, amount, left_out, passage, time};
use crate::analysis::setup::{self, Aspect};
use crate::analysis::{AccuracyVerdict, Curve, Distribution, Finding, Severity, SoakVerdict, Summary};
use crate::render::{phrases, provenance, verdict};

const MAX_NAMED: usize = 4;
const MAX_FINDINGS: usize = 60;

pub(super) fn title(curves: &[Curve]) -> String {
    match curves {
        [] => "No runs".to_owned(),
        [only] => crate::base::text::shortened(&phrases::headline(&only.joined.run), 200),
        _ if curves.len() > MAX_NAMED => format!("{} configurations compared", curves.len()),
        _ => curves.iter().map(label).collect::<Vec<_>>().join(" vs "),
    }
}

fn label(curve: &Curve) -> String {
    words::name(&curve.joined.run.label)
}

pub(super) fn header(curves: &[Curve], all: &[Series<'_>]) -> Markup {
    let only_workload = all
        .first()
        .map(|first| &first.workload)
        .filter(|&first| all.iter().all(|other| other.workload == *first));
    html! {
        header {
            h1 { (title(curves)) }
            @for run in curves.iter().map(|curve| &curve.joined.run).filter(|_| curves.len() <= MAX_NAMED) {
                p.setting {
                    @if curves.len() > 1 { (passage(&phrases::headline(run))) " · " }
                    @if let Some(workload) = only_workload { (workload) " · " }
                    (passage(&phrases::setting(run)))
                }
            }
            @for caveat in caveats(curves) { p.caveat { (caveat) } }
            @for curve in curves { @for run in &curve.runs { (verdict(run, (curves.len() > 1).then(|| label(curve)))) } }
            @if let Some(sentence) = unlike_work(curves) { p.caveat { (passage(&sentence)) } }
            .result { @for paragraph in opening::paragraphs(curves, all) {
                p { @if let Some(subject) = paragraph.subject { b { (subject) ": " } } (paragraph.text) }
            } }
            @if let [Series { points, .. }] = all { @if let [only] = points.as_slice() { (tiles(only)) } }
            @if let [only] = curves { @if let Some((_, sha256)) = provenance::archive(&only.joined) {
                p.setting { "Raw archive SHA-256: " code { (sha256) } }
            } }
        }
    }
}

/// Of a search, a soak or an accuracy test.
fn verdict(run: &Summary, label: Option<String>) -> Markup {
    let sentences = verdict::sentences(run);
    let is_good = run.capacity.is_some()
        || run.soak.as_ref().is_some_and(|soak| soak.verdict == SoakVerdict::Pass)
        || verdict::of_accuracy(run).is_some_and(|(worst, _)| worst == AccuracyVerdict::Pass && !run.partial);
    html! {
        @if let Some((answer, more)) = sentences.split_first() {
            .verdict.bad[!is_good] {
                b { @if let Some(label) = label { (label) ": " } (passage(answer)) }
                @for sentence in more { p { (passage(sentence)) } }
            }
        }
    }
}

/// Lines side by side invite a comparison, which is unfair if their servers were asked for other work.
fn unlike_work(curves: &[Curve]) -> Option<String> {
    let (first, others) = curves.split_first()?;
    others.iter().find_map(|other| {
        let differences = setup::differences(&first.joined.run, &other.joined.run);
        let of_work: Vec<String> =
            differences.iter().filter(|one| one.aspect == Aspect::Work).map(ToString::to_string).collect();
        (!of_work.is_empty()).then(|| {
            format!(
                "{} and {} did not do the same work: they differ in {}.",
                label(first),
                label(other),
                of_work.join(", ")
            )
        })
    })
}

/// One that holds for every label is said once.
fn caveats(curves: &[Curve]) -> Vec<String> {
    let of_each: Vec<Vec<String>> = curves.iter().map(|curve| phrases::caveats(&curve.joined)).collect();
    let mut lines = Vec::new();
    for (index, (curve, caveats)) in curves.iter().zip(&of_each).enumerate() {
        for caveat in caveats {
            if !of_each.iter().all(|others| others.contains(caveat)) {
                lines.push(format!("{}: {}", label(curve), passage(caveat)));
            } else if index == 0 {
                lines.push(passage(caveat));
            }
        }
    }
    lines
}

/// A single point has no curve to look at, so its main figures stand here instead.
fn tiles(point: &Point<'_>) -> Markup {
    let (rates, latencies) = (point.figures.rates, point.felt());
    let output =
        rates.output_tokens_per_s.zip(rates.requests_per_s).filter(|_| point.figures.requests.ok > 0);
    let latency =
        |name, of: Option<Distribution>| of.map(|of| (name, time(of.p50), format!("p95 {}", time(of.p95))));
    let tiles = [
        output.map(|(tokens, requests)| {
            ("Output tokens/s", amount(tokens), format!("{} requests/s", amount(requests)))
        }),
        latency("Median TTFT", latencies.ttft_ms),
        latency("Median TPOT", latencies.tpot_ms),
        latency("Median E2E", latencies.e2e_ms),
    ];
    html! {
        .tiles {
            @for (name, value, more) in tiles.into_iter().flatten() {
                div { span { (name) } b { (value) } span { (more) } }
            }
        }
    }
}

pub(super) fn findings(curves: &[Curve]) -> Option<Markup> {
    let mut all: Vec<(&Curve, &Finding)> = curves
        .iter()
        .flat_map(|curve| curve.joined.findings.iter().map(move |finding| (curve, finding)))
        .collect();
    all.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.severity));
    (!all.is_empty()).then(|| {
        html! {
            ul.findings { @for (curve, finding) in all.iter().take(MAX_FINDINGS) {
                li.warning[finding.severity == Severity::Warning] {
                    .kind { b { (phrases::severity(finding.severity)) } " " code { (finding.code) } }
                    p {
                        @if curves.len() > 1 { b { (label(curve)) ": " } }
                        (passage(&finding.message)) " " span.advice { (passage(&finding.advice)) }
                    }
                }
            } }
            (left_out(MAX_FINDINGS, all.len(), "findings"))
        }
    })
}
