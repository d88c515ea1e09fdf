//! A result as blocks of plain text, laid out for a terminal or as Markdown. Only this file escapes.

use crate::analysis::Finding;
use crate::render::grid::Grid;
use crate::render::markdown::{self, plain};
use crate::render::phrases;
use crate::render::table::{grid_text, wrapped};

pub(crate) enum Block {
    Heading(String),
    /// What must not be overlooked.
    Strong(String),
    Text(String),
    /// Each with a short tag before it.
    List(Vec<(String, String)>),
    Grid(Grid),
    Findings(Vec<Finding>),
}

pub(crate) fn for_terminal(blocks: &[Block]) -> String {
    let text = |block: &Block| match block {
        Block::Heading(text) | Block::Strong(text) | Block::Text(text) => wrapped(text, ""),
        Block::List(items) => {
            let width = items.iter().map(|(tag, _)| tag.len()).max().unwrap_or(0);
            let indent = " ".repeat(width + 2);
            // Joined by spaces that do not break, so that a long path stays beside its tag.
            let line = |(tag, text): &(String, String)| format!("{tag:\u{a0}<0$}{text}", width + 2);
            items.iter().map(|item| wrapped(&line(item), &indent).replace('\u{a0}', " ")).collect()
        }
        Block::Grid(grid) => {
            grid_text(grid).lines().filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
        }
        Block::Findings(findings) => findings.iter().map(|one| wrapped(&sentence(one), "  ")).collect(),
    };
    blocks.iter().map(text).filter(|text: &String| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

pub(crate) fn as_markdown(blocks: &[Block]) -> String {
    let text = |block: &Block| match block {
        Block::Heading(text) => format!("### {}\n", plain(text)),
        Block::Strong(text) => format!("**{}**\n", plain(text)),
        Block::Text(text) => format!("{}\n", plain(text)),
        Block::List(items) => {
            items.iter().map(|(tag, text)| format!("- **{tag}**: {}\n", plain(text))).collect()
        }
        Block::Grid(grid) => markdown::table(grid) + "\n",
        Block::Findings(findings) => {
            findings.iter().map(|one| format!("- {}\n", plain(&sentence(one)))).collect()
        }
    };
    blocks.iter().map(text).filter(|text: &String| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

pub(crate) fn sentence(Finding { code, severity, message, advice, .. }: &Finding) -> String {
    format!("{} ({code}): {message} {advice}", phrases::severity(*severity)).trim_end().to_owned()
}
