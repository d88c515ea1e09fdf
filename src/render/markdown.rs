//! The result for a forum post or a pull request.

use std::collections::HashSet;

use super::grid::{Column, Grid, Width, grids};
use super::{phrases, provenance, verdict};
use crate::analysis::{Finding, Summary};
use crate::base::text::{markdown_escaped, printable};
use crate::model::record::RunInfo;

/// What other lines say, and the names of machines, which do not belong in a public post.
const LEFT_OUT: [&str; 8] =
    ["Shards", "Engine", "Started", "Tool", "Server", "Client", "Client's GPU", "Resumed"];

pub(crate) fn plain(text: &str) -> String {
    markdown_escaped(&printable(text))
}

/// `runs` are those that the summary joins.
pub(crate) fn markdown(summary: &Summary, runs: &[Summary]) -> String {
    around(summary, runs, grids(summary, Width::Wide))
}

/// The grids, with all that has to travel with them.
pub(crate) fn around(summary: &Summary, runs: &[Summary], grids: Vec<Grid>) -> String {
    let run = &summary.run;
    let mut blocks = vec![format!("### {}", plain(&phrases::headline(run))), plain(&phrases::setting(run))];
    blocks.extend(phrases::caveats(summary).iter().map(|caveat| format!("**{}**", plain(caveat))));
    for sentences in runs.iter().map(verdict::sentences) {
        blocks.extend(sentences.first().map(|answer| format!("**{}**", plain(answer))));
        blocks.push(
            sentences
                .iter()
                .skip(1)
                .map(|sentence| format!("- {}", plain(sentence)))
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }
    blocks.extend(grids.iter().map(table));
    blocks.push(summary.findings.iter().map(remark).collect::<Vec<_>>().join("\n"));
    blocks.extend(sources(runs));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

fn set_up(run: &RunInfo) -> Vec<String> {
    let facts = provenance::facts(run)
        .into_iter()
        .filter(|(name, _)| run.meta.contains_key(name) || !LEFT_OUT.contains(&name.as_str()));
    facts.map(|(name, value)| plain(&format!("{name}: {value}."))).collect()
}

/// What all the runs have in common, and then each with what is its own.
fn sources(runs: &[Summary]) -> Vec<String> {
    let each: Vec<Vec<String>> = runs.iter().map(|summary| set_up(&summary.run)).collect();
    let is_common = |fact: &&String| each.iter().all(|facts| facts.contains(fact));
    let common: Vec<&str> = each.iter().take(1).flatten().filter(is_common).map(String::as_str).collect();
    let own = runs.iter().zip(&each).map(|(summary, facts)| {
        let mut loads: Vec<String> =
            summary.points.iter().map(|point| point.load().value().to_string()).collect();
        let mut seen = HashSet::new();
        loads.retain(|load| seen.insert(load.clone()));
        let first = summary.points.first().filter(|_| runs.len() > 1);
        let loads = first.map(|first| format!("{}: {}.", first.load().kind().heading(), loads.join(", ")));
        let facts = facts.iter().filter(|fact| !is_common(fact)).cloned();
        loads.into_iter().chain(facts).chain([source(summary)]).collect::<Vec<_>>().join(" ")
    });
    std::iter::once(common.join(" ")).chain(own).collect()
}

fn source(summary: &Summary) -> String {
    let archive = provenance::archive(summary)
        .map(|(name, sha256)| format!(" Raw archive SHA256: `{sha256}` ({}).", plain(&name)));
    format!("Measured with {}.{}", plain(&phrases::tool(&summary.run.tool)), archive.unwrap_or_default())
}

pub(crate) fn table(grid: &Grid) -> String {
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
