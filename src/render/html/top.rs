//! The top of the page: what was measured, the caveats, the author's notes, the takeaways and the table at a glance.

use maud::{Markup, html};

use super::blocks;
use crate::render::campaign::takeaways::{self, Takeaway};
use crate::render::campaign::{Campaign, glance};
use crate::render::document::Block;

pub(super) fn header(campaign: &Campaign<'_>) -> Markup {
    let at_a_glance = glance::tables(campaign);
    html! {
        header {
            (title(&campaign.title(), &campaign.facts(), &campaign.caveats(), &campaign.notes()))
            ul.takeaways { @for one in takeaways::for_page(campaign) { (takeaway(&one)) } }
        }
        @if !at_a_glance.is_empty() {
            section #glance { h2 { "At a glance" } (blocks::lay_out(&at_a_glance)) }
        }
    }
}

/// With all that stands right under it.
pub(super) fn title(title: &str, facts: &[(String, String)], caveats: &[String], notes: &[Block]) -> Markup {
    html! {
        h1 { (title) }
        p.facts { @for (name, value) in facts { span { (name) ": " b { (value) } } " " } }
        @for caveat in caveats { p.caveat { (caveat) } }
        @if !notes.is_empty() { .notes tabindex="0" { (blocks::lay_out(notes)) } }
    }
}

fn takeaway(takeaway: &Takeaway) -> Markup {
    html! {
        li.failed[takeaway.is_bad] {
            @if let Some(subject) = &takeaway.subject { b { (subject) ". " } }
            (takeaway.text())
            @if let Some(warnings) = takeaway.warnings_sentence() { " " span.warnings { "⚠\u{a0}" (warnings) } }
        }
    }
}
