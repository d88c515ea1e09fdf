//! The author's notes, which are plain text: paragraphs, lists, and commands whose lines must stay as they are.

use crate::render::document::{Block, Inline};
use crate::render::words;

const CODE_INDENT: &str = "    ";
const CODE_FENCE: &str = "```";

pub(in crate::render) fn notes_blocks(notes: &str) -> Vec<Block> {
    let mut blocks = Vec::new();
    // Whether the next line may continue the last block.
    let mut is_open = false;
    let mut is_fenced = false;
    for whole_line in words::passage(notes).lines() {
        let line = whole_line.trim();
        if line.starts_with(CODE_FENCE) || (line.is_empty() && !is_fenced) {
            is_fenced ^= line.starts_with(CODE_FENCE);
            is_open = false;
            continue;
        }
        let last = blocks.last_mut().filter(|_| is_open);
        let item = line
            .strip_prefix("- ")
            .or(line.strip_prefix("* "))
            .map(|item| vec![Inline::Plain(item.to_owned())]);
        let is_code = is_fenced || line.ends_with('\\') || (whole_line.starts_with(CODE_INDENT) && !is_open);
        match (last, item) {
            (Some(Block::Preformatted(lines)), _) => lines.push(whole_line.to_owned()),
            _ if is_code => blocks.push(Block::Preformatted(vec![whole_line.to_owned()])),
            (Some(Block::Bullets(items)), Some(item)) => items.push(item),
            (_, Some(item)) => blocks.push(Block::Bullets(vec![item])),
            _ if is_numbered(line) => blocks.push(Block::Text(line.to_owned())),
            (Some(Block::Bullets(items)), None) => {
                items.last_mut().into_iter().for_each(|item| item.push(Inline::Plain(format!(" {line}"))));
            }
            (Some(Block::Text(text)), None) => *text += &format!(" {line}"),
            (_, None) => blocks.push(Block::Text(line.to_owned())),
        }
        is_open = true;
    }
    blocks
}

fn is_numbered(line: &str) -> bool {
    line.split_once(". ").is_some_and(|(number, _)| number.parse::<u8>().is_ok())
}
