//! Lays a document out for a page. It has what Markdown has.

use maud::{Markup, html};

use super::tables;
use crate::analysis::{Finding, Severity};
use crate::render::document::{Block, Inline, Medium};
use crate::render::phrases;
use crate::render::words::{self, passage};

pub(super) fn lay_out(blocks: &[Block]) -> Markup {
    html! { @for one in blocks { (block(one)) } }
}

fn block(block: &Block) -> Markup {
    match block {
        Block::Title(text) => html! { h1 { (passage(text)) } },
        Block::Subheading(text) => html! { h3 { (passage(text)) } },
        Block::Heading(text) => html! { h2 { (passage(text)) } },
        Block::Strong(text) => html! { p.result { b { (passage(text)) } } },
        Block::Text(text) => html! { p { (passage(text)) } },
        Block::RichText(parts) => html! { p { (rich_text(parts)) } },
        Block::Preformatted(lines) => {
            html! { @if !lines.is_empty() { pre { (passage(&lines.join("\n"))) } } }
        }
        Block::Bullets(items) => {
            html! { @if !items.is_empty() { ul { @for item in items { li { (rich_text(item)) } } } } }
        }
        Block::List(items) => {
            html! { ul { @for (tag, text) in items { li { b { (passage(tag)) } ": " (passage(text)) } } } }
        }
        Block::Facts(facts) => html! {
            @if !facts.is_empty() { dl { @for (name, value) in facts { dt { (words::name(name)) } dd { (passage(value)) } } } }
        },
        Block::Folded(caption, blocks) => html! { details.more { summary { (caption) } (lay_out(blocks)) } },
        Block::Checklist(items) => {
            html! { ul { @for item in items { li { (item.name) ", " (item.status) ": " (passage(&item.message)) } } } }
        }
        Block::Findings(findings) => {
            html! { @if !findings.is_empty() { ul.findings { @for finding in findings { (finding_item(finding)) } } } }
        }
        Block::Grid(grid) | Block::TwoLineGrid(grid) => {
            html! { .grid { h3 { (passage(&grid.title)) } (tables::table(grid)) } }
        }
        Block::TextTable(table) => html! {
            .scroll { table {
                tr { @for cell in &table.header { th { (cell) } } }
                @for row in &table.rows { tr { @for cell in row { td { (passage(cell)) } } } }
            } }
        },
        Block::Group(blocks) | Block::Only(Medium::Markdown, blocks) => lay_out(blocks),
        Block::Only(Medium::Terminal, _) => html! {},
    }
}

fn rich_text(parts: &[Inline]) -> Markup {
    html! {
        @for part in parts { @match part {
            Inline::Plain(text) => { (passage(text)) }
            Inline::Strong(text) => { b { (passage(text)) } }
            Inline::Code(text) => { code { (passage(text)) } }
        } }
    }
}

fn finding_item(finding: &Finding) -> Markup {
    html! {
        li.warning[finding.severity == Severity::Warning] {
            .kind { b { (phrases::severity(finding.severity)) } " " code { (finding.code) } }
            p { (passage(&finding.message)) " " span.advice { (passage(&finding.advice)) } }
        }
    }
}
