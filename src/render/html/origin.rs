//! The method and the provenance of each run. What all runs have in common is said once.

use maud::{Markup, html};

use super::words::{self, left_out, passage};
use super::{definitions, method};
use crate::analysis::{Curve, Summary};
use crate::base::text::shell_quoted;
use crate::render::{json, provenance};

const MAX_RUNS: usize = 24;
const MAX_FACTS: usize = 100;

/// Names with their values.
type FactList = Vec<(String, String)>;

struct NamedRun<'a> {
    name: String,
    summary: &'a Summary,
}

fn named_runs(curves: &[Curve]) -> Vec<NamedRun<'_>> {
    let mut runs = Vec::new();
    for curve in curves {
        for (index, summary) in curve.runs.iter().enumerate() {
            let number = if curve.runs.len() > 1 { format!(", run {}", index + 1) } else { String::new() };
            runs.push(NamedRun { name: words::name(&summary.run.label) + &number, summary });
        }
    }
    runs
}

/// Takes out the facts that every run has.
fn take_common(facts_by_run: &mut [FactList]) -> FactList {
    let mut common = facts_by_run.first().cloned().unwrap_or_default();
    common.retain(|fact| facts_by_run.iter().all(|facts| facts.contains(fact)));
    for facts in facts_by_run {
        facts.retain(|fact| !common.contains(fact));
    }
    common
}

fn fact_list(facts: &FactList) -> Markup {
    html! {
        @if !facts.is_empty() {
            dl { @for (name, value) in facts { dt { (words::name(name)) } dd { (passage(value)) } } }
        }
    }
}

pub(super) fn method(curves: &[Curve]) -> Option<Markup> {
    let runs = named_runs(curves);
    if runs.is_empty() {
        return None;
    }
    let mut facts_by_run: Vec<FactList> =
        runs.iter().take(MAX_RUNS).map(|run| method::statements(run.summary)).collect();
    let common = take_common(&mut facts_by_run);
    Some(html! {
        (fact_list(&common))
        @for (run, facts) in runs.iter().zip(&facts_by_run) {
            @if !facts.is_empty() { h3 { (run.name) } (fact_list(facts)) }
        }
        (left_out(MAX_RUNS, runs.len(), "runs"))
        h3 { "Definitions" }
        (definitions::glossary(curves))
    })
}

pub(super) fn provenance(curves: &[Curve]) -> Option<Markup> {
    let runs = named_runs(curves);
    let mut facts_by_run: Vec<FactList> =
        runs.iter().take(MAX_RUNS).map(|run| provenance::facts(&run.summary.run)).collect();
    let longest_list = facts_by_run.iter().map(Vec::len).max()?;
    for facts in &mut facts_by_run {
        facts.truncate(MAX_FACTS);
    }
    let common = take_common(&mut facts_by_run);
    Some(html! {
        (fact_list(&common))
        (left_out(MAX_FACTS, longest_list, "facts"))
        @for (run, facts) in runs.iter().zip(&facts_by_run) {
            @if runs.len() > 1 { h3 { (run.name) } }
            (fact_list(facts))
            (how_to_reproduce(run.summary))
        }
        (left_out(MAX_RUNS, runs.len(), "runs"))
    })
}

/// What it takes to check a run or to repeat it.
fn how_to_reproduce(summary: &Summary) -> Markup {
    let run = &summary.run;
    let archive = provenance::archive(summary);
    let verify_arguments = match &archive {
        Some((name, sha256)) => format!("{} --sha256 {sha256}", file_argument(name)),
        None => "ARCHIVE".to_owned(),
    };
    html! {
        dl {
            @if let Some((name, sha256)) = &archive {
                dt { "Raw archive" } dd { (name) }
                dt { "Raw archive SHA-256" } dd { code { (sha256) } }
            }
            dt { "To verify" }
            dd {
                pre { "bench-serving verify " (verify_arguments) }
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
                        summary { "The first request's body" }
                        pre { (passage(json(&run.example_request).trim_end())) }
                    }
                }
            }
        }
    }
}

/// A file's name as one word of a command, which cannot be taken for a flag.
fn file_argument(name: &str) -> String {
    let prefix = if name.starts_with('-') { "./" } else { "" };
    shell_quoted(&format!("{prefix}{name}"))
}
