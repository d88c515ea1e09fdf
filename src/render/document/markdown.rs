//! Lays a document out for a forum post or a pull request. None of its text can turn into markup.

use comfy_table::presets;

use super::terminal::aligned_table;
use super::{Block, ChecklistItem, Inline, Medium, finding_sentence, with_blank_lines};
use crate::analysis::Finding;
use crate::base::text::{markdown_escaped, printable};
use crate::render::grid::{Grid, GridColumn};

pub(crate) fn as_markdown(blocks: &[Block]) -> String {
    with_blank_lines(blocks, lay_out)
}

fn lay_out(block: &Block) -> String {
    match block {
        Block::Title(text) => format!("## {}\n", escaped(text).replace('#', "\\#")),
        Block::Heading(text) => format!("### {}\n", escaped(text)),
        Block::Subheading(text) => format!("#### {}\n", escaped(text)),
        Block::Strong(text) => format!("**{}**\n", escaped(text)),
        Block::Text(text) => format!("{}\n", at_line_start(&escaped(text))),
        Block::RichText(parts) => format!("{}\n", rich_text(parts)),
        Block::Preformatted(lines) => lines.iter().map(|line| code_line(line)).collect(),
        Block::Bullets(items) => {
            items.iter().map(|item| format!("- {}\n", at_line_start(&rich_text(item)))).collect()
        }
        Block::List(items) => {
            items.iter().map(|(tag, text)| format!("- **{tag}**: {}\n", escaped(text))).collect()
        }
        Block::Facts(items) => items
            .iter()
            .map(|(name, value)| format!("- {}: {}\n", at_line_start(&escaped(name)), escaped(value)))
            .collect(),
        Block::Checklist(items) => items.iter().map(checklist_item).collect(),
        Block::Findings(findings) => findings.iter().map(finding_item).collect(),
        Block::Grid(grid) | Block::TwoLineGrid(grid) => titled_grid(grid),
        Block::TextTable(table) => {
            format!("{}\n", aligned_table(table, escaped).load_style(presets::ASCII_MARKDOWN))
        }
        Block::Group(blocks) | Block::Folded(_, blocks) | Block::Only(Medium::Markdown, blocks) => {
            as_markdown(blocks)
        }
        Block::Only(Medium::Terminal, _) => String::new(),
    }
}

fn escaped(text: &str) -> String {
    markdown_escaped(&printable(text))
}

/// At the start of a line, more signs than elsewhere open a heading, a list, a rule or code.
fn at_line_start(text: &str) -> String {
    let text = text.trim_start();
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let is_marker = if digits.is_empty() {
        rest.starts_with(['#', '-', '+', '='])
    } else {
        rest.starts_with(". ") || rest.starts_with(") ")
    };
    if is_marker { format!("{digits}\\{rest}") } else { text.to_owned() }
}

fn rich_text(parts: &[Inline]) -> String {
    let marked_up = |part: &Inline| match part {
        Inline::Plain(text) => escaped(text),
        Inline::Strong(text) => format!("**{}**", escaped(text)),
        Inline::Code(text) => format!("`{}`", printable(text)),
    };
    parts.iter().map(marked_up).collect()
}

/// An indented code block has no fence that its text could close.
fn code_line(line: &str) -> String {
    format!("    {}", printable(line)).trim_end().to_owned() + "\n"
}

fn checklist_item(ChecklistItem { name, status, message, mismatches }: &ChecklistItem) -> String {
    let mut text = format!("- {name}, {status}: {}\n", escaped(message));
    for mismatch in mismatches {
        text += &format!("  - at {}\n", escaped(mismatch));
    }
    text
}

fn finding_item(finding: &Finding) -> String {
    format!("- {}\n", rich_text(&finding_sentence(finding)))
}

/// The headings are this program's own words, and are not escaped, so that `est_ppt` reads as in llama-benchy.
fn titled_grid(grid: &Grid) -> String {
    let mut text = format!("**{}**\n\n", escaped(&grid.title));
    text += &table_row(grid.columns.iter().map(GridColumn::heading));
    text += &table_row(
        (0..grid.columns.len()).map(|column| if grid.is_text(column) { ":--" } else { "--:" }.to_owned()),
    );
    for row in &grid.rows {
        text += &table_row(row.iter().map(|cell| escaped(cell)));
    }
    text
}

fn table_row(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |\n", cells.collect::<Vec<_>>().join(" | "))
}
