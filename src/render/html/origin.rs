//! The method and the provenance of each run. What all runs have in common is said once.

use maud::{Markup, html};

use super::words::{self, left_out, passage};
use super::{definitions, method};
use crate::analysis::{Curve, Summary};
use crate::render::{json, provenance};

const MAX_RUNS: usize = 24;
const MAX_FACTS: usize = 100;

type Facts = Vec<(String, String)>;

struct Run<'a> {
    name: String,
    summary: &'a Summary,
}

fn runs(curves: &[Curve]) -> Vec<Run<'_>> {
    let mut runs = Vec::new();
    for curve in curves {
        for (index, summary) in curve.runs.iter().enumerate() {
            let number = if curve.runs.len() > 1 { format!(", run {}", index + 1) } else { String::new() };
            runs.push(Run { name: words::name(&summary.run.label) + &number, summary });
        }
    }
    runs
}

/// Takes out the facts that every run has.
fn take_common(of_each: &mut [Facts]) -> Facts {
    let first = of_each.first().cloned().unwrap_or_default();
    let common: Facts =
        first.into_iter().filter(|fact| of_each.iter().all(|facts| facts.contains(fact))).collect();
    of_each.iter_mut().for_each(|facts| facts.retain(|fact| !common.contains(fact)));
    common
}

fn list(facts: &Facts) -> Markup {
    html! {
        @if !facts.is_empty() {
            dl { @for (name, value) in facts { dt { (words::name(name)) } dd { (passage(value)) } } }
        }
    }
}

pub(super) fn method(curves: &[Curve]) -> Option<Markup> {
    let runs = runs(curves);
    let shown = &runs[..runs.len().min(MAX_RUNS)];
    let mut own: Vec<Facts> = shown.iter().map(|run| method::statements(run.summary)).collect();
    let common = take_common(&mut own);
    (!runs.is_empty()).then(|| {
        html! {
            (list(&common))
            @for (run, facts) in shown.iter().zip(&own).filter(|(_, facts)| !facts.is_empty()) {
                h3 { (run.name) } (list(facts))
            }
            (left_out(MAX_RUNS, runs.len(), "runs"))
            h3 { "Definitions" }
            (definitions::list(curves))
        }
    })
}

pub(super) fn provenance(curves: &[Curve]) -> Option<Markup> {
    let runs = runs(curves);
    let shown = &runs[..runs.len().min(MAX_RUNS)];
    let mut own: Vec<Facts> = shown.iter().map(|run| provenance::facts(&run.summary.run)).collect();
    let most_facts = own.iter().map(Vec::len).max()?;
    own.iter_mut().for_each(|facts| facts.truncate(MAX_FACTS));
    let common = take_common(&mut own);
    Some(html! {
        (list(&common))
        (left_out(MAX_FACTS, most_facts, "facts"))
        @for (run, facts) in shown.iter().zip(&own) {
            @if runs.len() > 1 { h3 { (run.name) } }
            (list(facts))
            (evidence(run.summary))
        }
        (left_out(MAX_RUNS, runs.len(), "runs"))
    })
}

/// What it takes to check a run or to repeat it.
fn evidence(summary: &Summary) -> Markup {
    let (run, archive) = (&summary.run, provenance::archive(summary));
    let file = archive.as_ref().map_or_else(
        || "ARCHIVE".to_owned(),
        |(name, sha256)| format!("{} --sha256 {sha256}", argument(name)),
    );
    html! {
        dl {
            @if let Some((name, sha256)) = &archive {
                dt { "Raw archive" } dd { (name) }
                dt { "Raw archive SHA-256" } dd { code { (sha256) } }
            }
            dt { "To verify" }
            dd {
                pre { "bench-serving verify " (file) }
                span.hint {
                    "Checks a sealed archive's hashes, and recomputes every figure from its records."
                }
            }
            @if let Some(command) = provenance::command(run) {
                dt { "To repeat" } dd { pre { (passage(&command)) } }
            }
            @if !run.example_request.is_null() {
                dt { "Example request" }
                dd {
                    details {
                        summary { "The first request's body" } pre {
                            (passage(json(&run.example_request).trim_end()))
                        }
                    }
                }
            }
        }
    }
}

/// A file's name as one word of a command, which cannot be taken for a flag.
fn argument(name: &str) -> String {
    crate::base::text::shell_quoted(&format!("{}{name}", if name.starts_with('-') { "./" } else { "" }))
}
