//! The result for a forum post or a pull request.

use std::path::Path;

use super::grid::{Column, Grid, Width, grids};
use super::phrases;
use crate::analysis::{Finding, Summary};
use crate::text::{markdown_escaped, printable};

fn plain(text: &str) -> String {
    markdown_escaped(&printable(text))
}

pub(super) fn markdown(summary: &Summary) -> String {
    let run = &summary.run;
    let mut blocks = vec![format!("### {}", plain(&phrases::headline(run))), plain(&phrases::setting(run))];
    blocks.extend(phrases::caveats(summary).iter().map(|caveat| format!("**{}**", plain(caveat))));
    blocks.extend(grids(summary, Width::Wide).iter().map(table));
    blocks.push(summary.findings.iter().map(remark).collect::<Vec<_>>().join("\n"));
    let mut provenance = format!("Measured with {}.", plain(&phrases::tool(&run.tool)));
    if let Some(archive) = &summary.archive {
        let name = Path::new(&archive.path).file_name().unwrap_or_default().to_string_lossy();
        provenance += &format!(" Raw archive: {}, SHA-256 `{}`", plain(&name), archive.sha256);
    }
    blocks.push(provenance);
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

pub(super) fn table(grid: &Grid) -> String {
    let headings: Vec<String> = grid.columns.iter().map(Column::heading).collect();
    let rows: Vec<Vec<String>> =
        grid.rows.iter().map(|row| row.iter().map(|cell| plain(cell)).collect()).collect();
    let rule = vec!["--:".to_owned(); headings.len()];
    let rows = [&headings, &rule].into_iter().chain(&rows).map(|cells| format!("| {} |", cells.join(" | ")));
    format!("**{}**\n\n{}", plain(&grid.title), rows.collect::<Vec<_>>().join("\n"))
}

fn remark(finding: &Finding) -> String {
    let Finding { code, severity, message, advice, .. } = finding;
    format!("- **{}** (`{code}`): {} {}", phrases::severity(*severity), plain(message), plain(advice))
}
