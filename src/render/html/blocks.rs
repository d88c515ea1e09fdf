//! Lays a document out for a page. It has what Markdown has.

use maud::{Markup, html};

use super::words::passage;
use super::{tables, top};
use crate::render::document::{Block, Inline, Medium};

pub(super) fn lay_out(blocks: &[Block]) -> Markup {
    html! { @for one in blocks { (block(one)) } }
}

fn block(block: &Block) -> Markup {
    match block {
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
            html! { ul { @for (tag, text) in items { li { b { (tag) } ": " (passage(text)) } } } }
        }
        Block::Checklist(items) => {
            html! { ul { @for item in items { li { (item.name) ", " (item.status) ": " (passage(&item.message)) } } } }
        }
        Block::Findings(findings) => {
            html! { @if !findings.is_empty() { ul.findings { @for finding in findings { (top::finding_item(finding, None)) } } } }
        }
        Block::Grid(grid) | Block::TwoLineGrid(grid) => {
            html! { h3 { (passage(&grid.title)) } (tables::table(grid)) }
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
