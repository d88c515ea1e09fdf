//! Failures by kind with samples of each, and a few ordinary replies.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::left_out;
use crate::analysis::Example;
use crate::base::text::{counted, shortened};
use crate::render::campaign::{SeriesPoint, WorkloadSeries};
use crate::render::words::{self, passage, saturating_sum};

const MAX_KINDS: usize = 24;
const MAX_SAMPLES_PER_KIND: usize = 3;
/// The Harmony errors are one group with several kinds.
const MAX_SAMPLES_PER_GROUP: usize = 12;
const MAX_LOG_LINES: usize = 20;
const MAX_REPLIES: usize = 6;
const MAX_REPLIES_PER_SERIES: usize = 3;
const MAX_PREVIEW_BYTES: usize = 200;

struct RequestSample<'a> {
    /// Its point, with the series if the page has several.
    location: String,
    example: &'a Example,
}

/// Failures are listed first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BadOutcome {
    Failed,
    Suspect,
}

/// One kind of failure or of suspect reply, under one label.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FailureGroupKey<'a> {
    outcome: BadOutcome,
    label: &'a str,
    kind: &'a str,
}

#[derive(Default)]
struct FailureGroup<'a> {
    requests: u64,
    points: u64,
    samples: Vec<RequestSample<'a>>,
}

impl BadOutcome {
    fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Suspect => "suspect",
        }
    }
}

impl<'a> FailureGroup<'a> {
    /// Keeps the sample if there is room and its error message is new.
    fn offer(&mut self, sample: RequestSample<'a>) {
        let message = &sample.example.message;
        let is_new = message.is_none() || self.samples.iter().all(|kept| kept.example.message != *message);
        let of_kind = self.samples.iter().filter(|kept| kept.example.kind == sample.example.kind);
        if is_new && of_kind.count() < MAX_SAMPLES_PER_KIND && self.samples.len() < MAX_SAMPLES_PER_GROUP {
            self.samples.push(sample);
        }
    }
}

fn location(all: &[WorkloadSeries<'_>], series: &WorkloadSeries<'_>, point: &SeriesPoint<'_>) -> String {
    if all.len() > 1 { format!("{}, {}", series.name, point.name) } else { point.name.clone() }
}

fn samples<'a>(
    all: &'a [WorkloadSeries<'_>],
    series: &'a WorkloadSeries<'_>,
    point: &'a SeriesPoint<'_>,
) -> impl Iterator<Item = RequestSample<'a>> {
    let examples = point.details.into_iter().flat_map(|details| &details.examples);
    examples.map(|example| RequestSample { location: location(all, series, point), example })
}

/// By outcome, and then from the most frequent.
fn failure_groups<'a>(all: &'a [WorkloadSeries<'_>]) -> Vec<(FailureGroupKey<'a>, FailureGroup<'a>)> {
    let mut groups: BTreeMap<FailureGroupKey<'_>, FailureGroup<'_>> = BTreeMap::new();
    for series in all {
        for point in &series.points {
            let failed = point.summary.failures.iter().map(|counted| (BadOutcome::Failed, counted));
            let suspect = point.summary.suspects.iter().map(|counted| (BadOutcome::Suspect, counted));
            for (outcome, (kind, &count)) in failed.chain(suspect) {
                if count == 0 {
                    continue;
                }
                let group =
                    groups.entry(FailureGroupKey { outcome, label: &series.curve.name, kind }).or_default();
                group.requests = group.requests.saturating_add(count);
                group.points += 1;
                for sample in samples(all, series, point).filter(|sample| sample.has_kind(kind)) {
                    group.offer(sample);
                }
            }
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(key, group)| (key.outcome, Reverse(group.requests)));
    groups
}

pub(super) fn failures(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    let groups = failure_groups(all);
    let log = server_log(all);
    if groups.is_empty() && log.is_none() {
        return None;
    }
    let has_several_labels = all.iter().any(|series| series.curve.name != all[0].curve.name);
    let sent_under = |label: &str| {
        let points = all.iter().filter(|series| series.curve.name == label).flat_map(|series| &series.points);
        saturating_sum(points.map(|point| point.summary.requests.sent))
    };
    Some(html! {
        @for (FailureGroupKey { outcome, label, kind }, group) in groups.iter().take(MAX_KINDS) {
            h4 {
                @if has_several_labels { (label) ": " }
                code { (words::name(kind)) } " "
                span.hint {
                    (group.requests) " of " (sent_under(label)) " " (outcome.name())
                    ", at " (counted(group.points, "point"))
                }
            }
            @for sample in &group.samples { (sample.render()) }
        }
        (left_out(MAX_KINDS, groups.len(), "kinds of failure"))
        @if let Some(log) = log { (log) }
    })
}

fn server_log(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    let mut lines = Vec::new();
    for series in all {
        for point in &series.points {
            let Some(log) = &point.summary.server_log else { continue };
            lines.extend(log.lines.iter().map(|line| (series, point, line)));
        }
    }
    if lines.is_empty() {
        return None;
    }
    Some(html! {
        h4 { "From the server's log" }
        @for (series, point, line) in lines.iter().take(MAX_LOG_LINES) {
            p.hint { (location(all, series, point)) ", at " (words::amount(line.at_s)) " s" }
            pre { (passage(&line.text)) }
        }
        (left_out(MAX_LOG_LINES, lines.len(), "sampled lines"))
    })
}

pub(super) fn replies(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    let per_series = (MAX_REPLIES / all.len().max(1)).clamp(1, MAX_REPLIES_PER_SERIES);
    let chosen: Vec<RequestSample<'_>> =
        all.iter().take(MAX_REPLIES).flat_map(|series| ordinary_replies(all, series, per_series)).collect();
    if chosen.is_empty() {
        return None;
    }
    Some(html! {
        p.hint { "A few ordinary replies, to check that the server wrote sense. Long texts are shortened." }
        @for sample in chosen { (sample.render()) }
    })
}

/// To different prompts, and from the highest load down, since corrupt output is likeliest there.
fn ordinary_replies<'a>(
    all: &'a [WorkloadSeries<'_>],
    series: &'a WorkloadSeries<'_>,
    max_replies: usize,
) -> Vec<RequestSample<'a>> {
    if series.run().plan.is_pooling() {
        return Vec::new();
    }
    let mut seen_prompts = BTreeSet::new();
    let mut replies = Vec::new();
    let from_highest_load = series.points.iter().rev().flat_map(|point| samples(all, series, point));
    for sample in from_highest_load.filter(|sample| sample.example.kind.is_none()) {
        if replies.len() == max_replies {
            break;
        }
        let is_new_prompt = seen_prompts.insert(&sample.example.prompt_id);
        if is_new_prompt {
            replies.push(sample);
        }
    }
    replies
}

impl RequestSample<'_> {
    /// A parser error's kind goes on to name which one it was, as in `harmony: unexpected_token`.
    fn has_kind(&self, kind: &str) -> bool {
        let Example { kind: first_kind, suspects, .. } = self.example;
        first_kind.as_ref().is_some_and(|full_kind| full_kind.split(": ").next() == Some(kind))
            || suspects.iter().any(|suspect| suspect == kind)
    }

    fn render(&self) -> Markup {
        let Example { kind, message, prompt_id, text, .. } = self.example;
        let error = message.as_deref().unwrap_or_default();
        let [prompt, reasoning, answer] = match text {
            Some(text) => [text.prompt.as_str(), &text.reasoning, &text.answer],
            None => [""; 3],
        };
        let preview =
            [error, answer, reasoning].into_iter().find(|text| !text.is_empty()).unwrap_or("(no text)");
        let parts = [("Prompt", prompt), ("Reasoning", reasoning), ("Answer", answer), ("Error", error)];
        html! {
            details.sample {
                summary { span.gist { (shortened(preview, MAX_PREVIEW_BYTES)) } span.place { (self.location) } }
                dl {
                    @for (name, text) in parts { @if !text.is_empty() { dt { (name) } dd { pre { (text) } } } }
                    @if let Some(kind) = kind { dt { "Kind" } dd { (kind) } }
                    dt { "Prompt id" } dd { (prompt_id) }
                }
            }
        }
    }
}
