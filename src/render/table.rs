//! The result for a terminal.

use comfy_table::{CellAlignment, Table, presets};

use super::grid::{Grid, Width, grids};
use super::{phrases, verdict};
use crate::analysis::{Finding, Summary};
use crate::base::text::printable;

const WIDTH: usize = 80;
/// More would be a wall of text, which nobody reads.
const MAX_FINDINGS: usize = 5;

/// `runs` are those that the summary joins.
pub(crate) fn table(summary: &Summary, runs: &[Summary]) -> String {
    let run = &summary.run;
    let opening =
        [phrases::headline(run), phrases::setting(run)].into_iter().chain(phrases::caveats(summary));
    let mut blocks = vec![opening.map(|line| wrapped(&line, "")).collect::<String>()];
    blocks.extend(grids(summary, Width::Narrow).iter().map(grid_text));
    blocks.push(findings_text(&summary.findings));
    blocks.extend(
        runs.iter()
            .map(|run| verdict::sentences(run).iter().map(|sentence| wrapped(sentence, "  ")).collect()),
    );
    let archives = runs.iter().filter_map(|run| run.archive.as_ref());
    blocks.push(
        archives.map(|one| format!("Archive  {}\nSHA-256  {}\n", printable(&one.path), one.sha256)).collect(),
    );
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

pub(crate) fn grid_text(grid: &Grid) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(grid.columns.iter().map(|column| format!("{}\n{}", column.name, column.detail)));
    table.add_rows(grid.rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
    let content: usize = table.column_max_content_widths().into_iter().map(usize::from).sum();
    let gap = if content + 2 * (grid.columns.len() - 1) <= WIDTH { 2 } else { 1 };
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { gap }, 0));
        column.set_cell_alignment(CellAlignment::Right);
    }
    format!("{}{}\n", wrapped(&grid.title, ""), table.trim_fmt())
}

pub(crate) fn findings_text(findings: &[Finding]) -> String {
    let paragraph = |finding: &Finding| {
        let Finding { code, severity, message, advice, .. } = finding;
        wrapped(&format!("{} ({code}): {message} {advice}", phrases::severity(*severity)), "  ")
    };
    let (shown, others) = findings.split_at(findings.len().min(MAX_FINDINGS));
    let codes: Vec<String> = others
        .iter()
        .map(|finding| format!("{} ({})", finding.code, phrases::severity(finding.severity).to_lowercase()))
        .collect();
    let rest = (!codes.is_empty())
        .then(|| wrapped(&format!("Also: {}. --format markdown has them in full.", codes.join(", ")), "  "));
    shown.iter().map(paragraph).chain(rest).collect()
}

pub(crate) fn wrapped(text: &str, indent: &str) -> String {
    let options = textwrap::Options::new(WIDTH).subsequent_indent(indent).break_words(false);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}
