use super::*;
use crate::analysis::Severity;

const HOSTILE: &str = "\u{1b}[2J\u{9b}<b>\n# Hi";

fn text(words: &str) -> Block {
    Block::Text(words.to_owned())
}

fn grid(cell: &str) -> Grid {
    Grid::new(cell.to_owned(), &[("", "Name")], vec![vec![cell.to_owned()]])
}

#[test]
fn each_medium_shows_only_its_own_blocks() {
    let document = [
        Block::only(Medium::Markdown, text("before")),
        text("both"),
        Block::only(Medium::Terminal, text("after")),
    ];
    assert_eq!(for_terminal(&document), "both\n\nafter\n");
    assert_eq!(as_markdown(&document), "before\n\nboth\n");
}

#[test]
fn a_group_has_no_blank_lines_in_a_terminal() {
    let document = [Block::Group(vec![text("one"), text("two")])];
    assert_eq!(for_terminal(&document), "one\ntwo\n");
    assert_eq!(as_markdown(&document), "one\n\ntwo\n");
}

#[test]
fn an_empty_block_takes_no_room() {
    let document = [text("one"), Block::Findings(Vec::new()), Block::Preformatted(Vec::new()), text("two")];
    assert_eq!(for_terminal(&document), "one\n\ntwo\n");
    assert_eq!(as_markdown(&document), "one\n\ntwo\n");
}

#[test]
fn only_a_two_line_grid_keeps_a_blank_line_of_headings() {
    assert_eq!(for_terminal(&[Block::Grid(grid("x"))]), "x\nName\n   x\n");
    assert_eq!(for_terminal(&[Block::TwoLineGrid(grid("x"))]), "x\n\nName\n   x\n");
}

#[test]
fn no_block_lets_its_text_act() {
    let hostile = || HOSTILE.to_owned();
    let finding = Finding {
        code: "code".to_owned(),
        severity: Severity::Note,
        message: hostile(),
        advice: hostile(),
        points: Vec::new(),
    };
    let check = ChecklistItem { name: "name", status: "ok", message: hostile(), mismatches: vec![hostile()] };
    let document = [
        Block::Heading(hostile()),
        Block::Strong(hostile()),
        Block::Text(hostile()),
        Block::RichText(vec![Inline::Plain(hostile()), Inline::Strong(hostile())]),
        Block::Preformatted(vec![hostile()]),
        Block::plain_bullets(&[hostile()]),
        Block::List(vec![("tag".to_owned(), hostile())]),
        Block::Checklist(vec![check]),
        Block::Findings(vec![finding]),
        Block::Grid(grid(HOSTILE)),
        Block::TextTable(TextTable { header: vec![hostile()], rows: vec![vec![hostile()]] }),
    ];
    for output in [for_terminal(&document), as_markdown(&document)] {
        assert!(!output.contains(['\u{1b}', '\u{9b}']), "{output}");
        assert!(!output.contains("\n# Hi"), "{output}");
    }
    for line in as_markdown(&document).lines().filter(|line| !line.starts_with("    ")) {
        assert!(!line.contains("<b>"), "{line}");
    }
}
