//! The page that every archive holds: one file, with nothing to fetch.
//!
//! It is a function of the curves alone, since `verify` renders it again and compares the bytes.
//! All their text may come from an untrusted archive. Each part is absent if it has nothing to show.

mod blocks;
mod by_load;
mod by_point;
mod chart;
mod comparison;
mod distributions;
mod document;
mod samples;
mod series;
mod speculation;
mod tables;
#[cfg(test)]
mod tests;
mod timeline;
mod top;
mod workloads;

use maud::{Markup, html};

pub(super) use self::comparison::{PageOpening, comparison_page};
use super::campaign::{self, Campaign, Machines, PageOptions, Part, Section, sections};
use crate::analysis::Curve;
use crate::model::plan::RunKind;

pub(crate) fn html(curves: &[Curve], options: &PageOptions) -> String {
    let campaign = Campaign::new(curves, options);
    let body = html! {
        (chart::markers())
        main {
            (top::header(&campaign))
            @for one in &campaign.sections { (section(one)) }
            @for one in &campaign::results(&campaign) { (part(one)) }
            @for one in &campaign::appendices(&campaign, Machines::Named) { (part(one)) }
        }
    };
    document::document(&campaign.title(), body)
}

fn part(Part { id, title, blocks }: &Part) -> Markup {
    html! { @if !blocks.is_empty() { section id=(id) { h2 { (title) } (blocks::lay_out(blocks)) } } }
}

/// The charts that answer the section's question are open, and those that go into detail are folded.
fn section(section: &Section<'_>) -> Markup {
    let all = &section.series;
    let mut open = vec![
        workloads::accuracy(all),
        titled("Speed by context depth", workloads::depth(section)),
        by_load::section(all),
        titled("Tool calls and JSON", workloads::validity(all)),
        titled("Latency from the schedule", workloads::open_loop(all)),
        titled("Conversations", workloads::turns(all)),
        titled("Shared prefixes", workloads::sharing(all)),
    ];
    let mut distributions = distributions::section(all);
    let mut timeline = timeline::section(all);
    if section.kind == RunKind::Soak {
        open.insert(0, timeline.take());
    }
    if open.iter().all(Option::is_none) {
        open.push(distributions.take().or_else(|| timeline.take()));
    }
    let folded = [
        ("Latency distributions", distributions),
        ("Each point over time", timeline),
        ("Sample replies", samples::replies(all)),
    ];
    html! {
        section id=(section.noun().replace(' ', "-")) {
            h2 { (section.title()) }
            .setting { (blocks::lay_out(&sections::settings(section))) }
            @for charts in open.into_iter().flatten() { (charts) }
            (blocks::lay_out(&sections::caveats(section)))
            @if let Some(charts) = titled("Speculative decoding", speculation::section(all)) { (charts) }
            (blocks::lay_out(&sections::tables(section)))
            @if let Some(failures) = titled("Failed and suspect requests", samples::failures(all)) { (failures) }
            @for (caption, content) in folded {
                @if let Some(content) = content { details.more { summary { (caption) } (content) } }
            }
        }
    }
}

fn titled(title: &str, content: Option<Markup>) -> Option<Markup> {
    content.map(|content| html! { h3 { (title) } (content) })
}

/// Says what the page leaves out to stay small, if it does.
fn left_out(shown: usize, all: usize, things: &str) -> Markup {
    html! { @if let Some(sentence) = super::words::left_out(shown, all, things) { p.left-out { (sentence) } } }
}
