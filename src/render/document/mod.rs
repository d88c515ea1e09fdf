//! What a command shows to people, as blocks of plain text. Only the two back ends lay it out, wrap it and escape it.

pub(super) mod last_screen;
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
    /// Of the whole document.
    Title(String),
    Heading(String),
    Subheading(String),
    /// A paragraph that must not be overlooked.
    Strong(String),
    Text(String),
    RichText(Vec<Inline>),
    /// Lines that are never wrapped, so that they can be copied.
    Preformatted(Vec<String>),
    Bullets(Vec<Vec<Inline>>),
    /// Pairs of a short tag and its text.
    List(Vec<(String, String)>),
    /// Pairs of a name, which may be a user's, and its value.
    Facts(Vec<(String, String)>),
    Checklist(Vec<ChecklistItem>),
    /// All of them, in full and without emphasis.
    Findings(Vec<Finding>),
    Grid(Grid),
    /// A grid whose headings take two lines of a terminal, even if the upper one is blank.
    TwoLineGrid(Grid),
    TextTable(TextTable),
    /// Blocks that a terminal shows without blank lines between them.
    Group(Vec<Block>),
    /// Blocks that a page shows only when their caption is clicked.
    Folded(String, Vec<Block>),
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

    /// Changes every text that may have come from a user or a server.
    pub fn change_text(&mut self, change: &dyn Fn(&mut String)) {
        let in_parts = |parts: &mut Vec<Inline>| {
            for Inline::Plain(text) | Inline::Strong(text) | Inline::Code(text) in parts {
                change(text);
            }
        };
        match self {
            Self::Title(text)
            | Self::Heading(text)
            | Self::Subheading(text)
            | Self::Strong(text)
            | Self::Text(text) => change(text),
            Self::RichText(parts) => in_parts(parts),
            Self::Preformatted(lines) => lines.iter_mut().for_each(change),
            Self::Bullets(items) => items.iter_mut().for_each(in_parts),
            Self::List(items) | Self::Facts(items) => items.iter_mut().for_each(|(_, text)| change(text)),
            Self::Checklist(items) => items.iter_mut().for_each(|item| change(&mut item.message)),
            Self::Findings(findings) => {
                findings
                    .iter_mut()
                    .flat_map(|finding| [&mut finding.message, &mut finding.advice])
                    .for_each(change);
            }
            Self::Grid(grid) | Self::TwoLineGrid(grid) => {
                grid.rows.iter_mut().flatten().chain([&mut grid.title]).for_each(change);
            }
            Self::TextTable(table) => table.rows.iter_mut().flatten().for_each(change),
            Self::Group(blocks) | Self::Folded(_, blocks) | Self::Only(_, blocks) => {
                blocks.iter_mut().for_each(|block| block.change_text(change));
            }
        }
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
        Inline::Plain(format!("): {} {}", finding.message, finding.advice).trim_end().to_owned()),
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
