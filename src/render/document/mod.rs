//! What a command shows to people, as blocks of plain text. Only the two back ends lay it out, wrap it and escape it.

mod markdown;
mod terminal;
#[cfg(test)]
mod tests;

pub(crate) use self::markdown::as_markdown;
pub(crate) use self::terminal::for_terminal;
use super::grid::Grid;
use super::phrases;
use crate::analysis::Finding;

/// A blank line separates the blocks. One without content takes no room.
pub(crate) type Document = Vec<Block>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Medium {
    Terminal,
    Markdown,
}

pub(crate) enum Block {
    Heading(String),
    /// A paragraph that must not be overlooked.
    Strong(String),
    Text(String),
    RichText(Vec<Inline>),
    /// Lines that are never wrapped, so that they can be copied.
    Preformatted(Vec<String>),
    Bullets(Vec<Vec<Inline>>),
    /// Pairs of a short tag and its text.
    List(Vec<(String, String)>),
    Checklist(Vec<ChecklistItem>),
    /// All of them, in full and without emphasis.
    Findings(Vec<Finding>),
    Grid(Grid),
    /// A grid whose headings take two lines of a terminal, even if the upper one is blank.
    TwoLineGrid(Grid),
    TextTable(TextTable),
    /// Blocks that a terminal shows without blank lines between them.
    Group(Vec<Block>),
    /// Blocks that every other medium leaves out.
    Only(Medium, Vec<Block>),
}

/// A part of a paragraph. A terminal shows all kinds alike.
pub(crate) enum Inline {
    Plain(String),
    Strong(String),
    /// An identifier or a hash of this program's own making: Markdown cannot escape inside code.
    Code(String),
}

pub(crate) struct ChecklistItem {
    pub name: &'static str,
    pub status: &'static str,
    pub message: String,
    /// What the check found wrong. Each starts with its location.
    pub mismatches: Vec<String>,
}

/// A table whose cells may hold long text. Unlike a grid, it has borders and no title.
pub(crate) struct TextTable {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Block {
    pub fn only(medium: Medium, block: Self) -> Self {
        Self::Only(medium, vec![block])
    }

    pub fn plain_bullets(items: &[String]) -> Self {
        Self::Bullets(items.iter().map(|item| vec![Inline::Plain(item.clone())]).collect())
    }
}

impl TextTable {
    fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().all(|row| row[column].parse::<f64>().is_ok())
    }
}

pub(super) fn finding_sentence(finding: &Finding) -> Vec<Inline> {
    vec![
        Inline::Strong(phrases::severity(finding.severity).to_owned()),
        Inline::Plain(" (".to_owned()),
        Inline::Code(finding.code.clone()),
        Inline::Plain(format!("): {} {}", finding.message, finding.advice)),
    ]
}

fn without_emphasis(parts: &[Inline]) -> String {
    let mut whole = String::new();
    for Inline::Plain(text) | Inline::Strong(text) | Inline::Code(text) in parts {
        whole += text;
    }
    whole.trim_end().to_owned()
}

/// `lay_out` gives a block as whole lines.
fn with_blank_lines(blocks: &[Block], lay_out: fn(&Block) -> String) -> String {
    let texts: Vec<String> = blocks.iter().map(lay_out).filter(|text| !text.is_empty()).collect();
    texts.join("\n")
}
