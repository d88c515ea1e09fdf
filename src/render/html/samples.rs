//! Failures by kind with samples of each, and a few ordinary replies.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::series::{Point, Series};
use super::words::{self, left_out, passage, total};
use crate::analysis::Example;
use crate::base::text::{counted, shortened};

const MAX_KINDS: usize = 24;
const SAMPLES_A_KIND: usize = 3;
const MAX_LOG_LINES: usize = 20;
const MAX_REPLIES: usize = 6;

struct Sample<'a> {
    place: String,
    example: &'a Example,
}

/// One kind of trouble under one label.
#[derive(Default)]
struct Trouble<'a> {
    requests: u64,
    points: u64,
    samples: Vec<Sample<'a>>,
}

impl<'a> Trouble<'a> {
    /// The same error again would tell nothing new.
    fn offer(&mut self, sample: Sample<'a>) {
        let message = &sample.example.message;
        let is_new = message.is_none() || self.samples.iter().all(|kept| kept.example.message != *message);
        if is_new && self.samples.len() < SAMPLES_A_KIND {
            self.samples.push(sample);
        }
    }
}

fn place(all: &[Series<'_>], series: &Series<'_>, point: &Point<'_>) -> String {
    if all.len() > 1 { format!("{}, {}", series.name, point.name) } else { point.name.clone() }
}

fn samples<'a>(
    all: &'a [Series<'_>],
    series: &'a Series<'_>,
    point: &'a Point<'_>,
) -> impl Iterator<Item = Sample<'a>> {
    let examples = point.details.into_iter().flat_map(|details| &details.examples);
    examples.map(|example| Sample { place: place(all, series, point), example })
}

pub(super) fn failures(all: &[Series<'_>]) -> Option<Markup> {
    let points = || all.iter().flat_map(|series| series.points.iter().map(move |point| (series, point)));
    let mut troubles: BTreeMap<(&str, &str, &str), Trouble<'_>> = BTreeMap::new();
    for (series, point) in points() {
        for (outcome, counts) in [("failed", &point.figures.failures), ("suspect", &point.figures.suspects)] {
            for (kind, &count) in counts.iter().filter(|(_, count)| **count > 0) {
                let trouble = troubles.entry((outcome, &series.label, kind)).or_default();
                trouble.requests = trouble.requests.saturating_add(count);
                trouble.points += 1;
                samples(all, series, point)
                    .filter(|sample| sample.is_of(kind))
                    .for_each(|sample| trouble.offer(sample));
            }
        }
    }
    let mut troubles: Vec<_> = troubles.into_iter().collect();
    troubles.sort_by_key(|((outcome, ..), trouble)| (*outcome, std::cmp::Reverse(trouble.requests)));
    let has_labels = all.iter().any(|series| series.label != all[0].label);
    let sent = |label: &str| {
        total(
            points()
                .filter(|(series, _)| series.label == label)
                .map(|(_, point)| point.figures.requests.sent),
        )
    };
    let log = server_log(all);
    (!troubles.is_empty() || log.is_some()).then(|| {
        html! {
            @for ((outcome, label, kind), trouble) in troubles.iter().take(MAX_KINDS) {
                h3 {
                    @if has_labels { (label) ": " }
                    code { (words::name(kind)) } " "
                    span.hint {
                        (trouble.requests) " of " (sent(label)) " " (outcome)
                        ", at " (counted(trouble.points, "point"))
                    }
                }
                @for sample in &trouble.samples { (sample.render()) }
            }
            (left_out(MAX_KINDS, troubles.len(), "kinds of failure"))
            @if let Some(log) = log { (log) }
        }
    })
}

fn server_log(all: &[Series<'_>]) -> Option<Markup> {
    let mut lines = Vec::new();
    for (series, point) in
        all.iter().flat_map(|series| series.points.iter().map(move |point| (series, point)))
    {
        let logged = point.figures.server_log.iter().flat_map(|log| &log.lines);
        lines.extend(logged.map(|line| (series, point, line)));
    }
    (!lines.is_empty()).then(|| {
        html! {
            h3 { "From the server's log" }
            @for (series, point, line) in lines.iter().take(MAX_LOG_LINES) {
                p.hint { (place(all, series, point)) ", at " (words::amount(line.at_s)) " s" }
                pre { (passage(&line.text)) }
            }
            (left_out(MAX_LOG_LINES, lines.len(), "sampled lines"))
        }
    })
}

/// From each series' highest load, where corrupt output is likeliest.
pub(super) fn replies(all: &[Series<'_>]) -> Option<Markup> {
    let each = (MAX_REPLIES / all.len().max(1)).clamp(1, SAMPLES_A_KIND);
    let mut chosen = Vec::new();
    for series in all.iter().take(MAX_REPLIES) {
        let mut prompts = BTreeSet::new();
        let ordinary = series.points.iter().rev().flat_map(|point| samples(all, series, point));
        let ordinary = ordinary.filter(|sample| sample.example.trouble.is_none());
        chosen.extend(ordinary.filter(|sample| prompts.insert(&sample.example.prompt_id)).take(each));
    }
    (!chosen.is_empty()).then(|| {
        html! {
            p.hint {
                "A few ordinary replies, to check that the server wrote sense. Long texts are shortened."
            }
            @for sample in chosen { (sample.render()) }
        }
    })
}

impl Sample<'_> {
    /// A parser error's trouble also names which one it was, as in `harmony: unexpected_token`.
    fn is_of(&self, kind: &str) -> bool {
        self.example.trouble.as_ref().is_some_and(|trouble| trouble.split(": ").next() == Some(kind))
    }

    fn render(&self) -> Markup {
        let Example { trouble, message, prompt_id, text } = self.example;
        let mut parts: Vec<(&str, &String)> = message.iter().map(|message| ("Error", message)).collect();
        if let Some(text) = text {
            parts.extend([
                ("Answer", &text.answer),
                ("Reasoning", &text.reasoning),
                ("Prompt", &text.prompt),
            ]);
        }
        parts.retain(|(_, text)| !text.is_empty());
        let gist = parts.first().filter(|(name, _)| *name != "Prompt").map_or("(no text)", |(_, text)| text);
        html! {
            details.sample {
                summary { span.gist { (shortened(gist, 200)) } span.place { (self.place) } }
                dl {
                    @for (name, text) in parts.iter().rev() { dt { (name) } dd { pre { (text) } } }
                    @if let Some(trouble) = trouble { dt { "Kind" } dd { (trouble) } }
                    dt { "Prompt id" } dd { (prompt_id) }
                }
            }
        }
    }
}
