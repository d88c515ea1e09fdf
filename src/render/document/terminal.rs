//! Lays a document out for a terminal. No control character in its text reaches the output.

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

use super::{Block, ChecklistItem, Medium, TextTable, finding_sentence, with_blank_lines, without_emphasis};
use crate::base::text::printable;
use crate::render::grid::{Grid, GridColumn};

const WIDTH: u16 = 80;
/// Of the lines after a bullet's first, which has no marker.
const BULLET_INDENT: usize = 2;
/// Room for the longest status of a check, and a gap.
const STATUS_WIDTH: usize = 11;

pub(crate) fn for_terminal(blocks: &[Block]) -> String {
    with_blank_lines(blocks, lay_out)
}

fn lay_out(block: &Block) -> String {
    match block {
        Block::Title(text)
        | Block::Heading(text)
        | Block::Subheading(text)
        | Block::Strong(text)
        | Block::Text(text) => wrapped(text, 0),
        Block::RichText(parts) => wrapped(&without_emphasis(parts), 0),
        Block::Preformatted(lines) => lines.iter().map(|line| printable(line) + "\n").collect(),
        Block::Bullets(items) => {
            items.iter().map(|item| wrapped(&without_emphasis(item), BULLET_INDENT)).collect()
        }
        Block::List(items) | Block::Facts(items) => tagged_list(items),
        Block::Checklist(items) => items.iter().map(checklist_item).collect(),
        Block::Findings(findings) => {
            lay_out(&Block::Bullets(findings.iter().map(finding_sentence).collect()))
        }
        Block::Grid(grid) if grid.columns.iter().all(|column| column.name.is_empty()) => {
            titled_grid(grid, GridColumn::heading)
        }
        Block::Grid(grid) | Block::TwoLineGrid(grid) => {
            titled_grid(grid, |column| format!("{}\n{}", column.name, column.detail))
        }
        Block::TextTable(table) => boxed_table(table),
        Block::Group(blocks) => blocks.iter().map(lay_out).collect(),
        Block::Folded(_, blocks) | Block::Only(Medium::Terminal, blocks) => for_terminal(blocks),
        Block::Only(Medium::Markdown, _) => String::new(),
    }
}

/// Broken between words, with every line after the first indented.
fn wrapped(text: &str, indent: usize) -> String {
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(WIDTH.into())
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options) + "\n"
}

fn tagged_list(items: &[(String, String)]) -> String {
    let indent = items.iter().map(|(tag, _)| tag.len()).max().unwrap_or(0) + 2;
    let mut list = String::new();
    for (tag, text) in items {
        // Padded with spaces that do not break, so that a long path stays beside its tag.
        let item = format!("{tag:\u{a0}<indent$}{text}");
        list += &wrapped(&item, indent).replace('\u{a0}', " ");
    }
    list
}

fn checklist_item(ChecklistItem { name, status, message, mismatches }: &ChecklistItem) -> String {
    let mut text = wrapped(&format!("{status:STATUS_WIDTH$}{name}: {message}"), STATUS_WIDTH);
    for mismatch in mismatches {
        text += &format!("{:STATUS_WIDTH$}{}\n", "", printable(mismatch));
    }
    text
}

fn titled_grid(grid: &Grid, heading: fn(&GridColumn) -> String) -> String {
    let mut table = unstyled_table(grid, grid.columns.iter().map(heading).collect());
    if content_width(&table) + grid.columns.len() - 1 > WIDTH.into() {
        table = unstyled_table(grid, narrow_headings(grid));
    }
    let content_width = content_width(&table);
    let fits_wide_gaps = content_width + 2 * (grid.columns.len() - 1) <= WIDTH.into();
    let gap = if fits_wide_gaps { 2 } else { 1 };
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { gap }, 0));
        column.set_cell_alignment(CellAlignment::Right);
    }
    format!("{}{}\n", wrapped(&grid.title, 0), table.trim_fmt())
}

fn unstyled_table(grid: &Grid, headings: Vec<String>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(headings);
    table.add_rows(grid.rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
    table
}

fn content_width(table: &Table) -> usize {
    table.column_max_content_widths().into_iter().map(usize::from).sum()
}

/// Each is wrapped to the width of its cells, or of its longest word, and all end on one line.
fn narrow_headings(grid: &Grid) -> Vec<String> {
    let lines_of = |(index, column): (usize, &GridColumn)| {
        let heading = column.heading();
        // Those with a name get a line for each word, so that names, statistics and units line up.
        let cells = grid.rows.iter().map(|row| row[index].as_str()).filter(|_| column.name.is_empty());
        let width = cells.chain(heading.split(' ')).map(|text| text.chars().count()).max().unwrap_or(0);
        let options = textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(&heading, options)
    };
    let headings: Vec<String> = grid.columns.iter().enumerate().map(lines_of).collect();
    let height = headings.iter().map(|heading| heading.lines().count()).max().unwrap_or(0);
    headings.iter().map(|heading| "\n".repeat(height - heading.lines().count()) + heading).collect()
}

fn boxed_table(source: &TextTable) -> String {
    let mut table = aligned_table(source, printable);
    table.load_style(presets::UTF8_FULL_CONDENSED);
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH);
    format!("{table}\n")
}

/// With its numbers on the right, and no style yet.
pub(super) fn aligned_table(source: &TextTable, escape: fn(&str) -> String) -> Table {
    let mut table = Table::new();
    table.set_header(source.header.iter().map(|cell| escape(cell)));
    table.add_rows(source.rows.iter().map(|row| row.iter().map(|cell| escape(cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        if source.is_numeric(index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
}
